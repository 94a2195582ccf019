"""Lowers the linear comparisons of a cluster formula."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.boolean.scaling import scales
from knowclust.compiler.bound import TOLERANCE, Aggregate, at_iterations, for_iterations
from knowclust.compiler.lower.entries import values_of
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import Term, unplaced
from knowclust.compiler.terms.disjunctions import Disjunctions
from knowclust.compiler.terms.linear import SIZE, Bounds, Linear, size_coefficients
from knowclust.support.arrays import Bools, Floats, Ints, Sets, Sparse


class LinearLeaves:
    """Collects the linear entries of one rule, and the sums that they share."""

    def __init__(self, n: int, k: int | None) -> None:
        self.n, self.k = n, k
        self._bounds: list[Bounds] = []
        self._factors = [Sparse()]
        self._coefficients: list[Sparse] = []
        # For each sum: the least and the most that a cluster can hold, and whether that is always whole.
        self.least, self.most, self.whole = np.ones(1), np.full(1, float(n)), np.ones(1, np.bool_)
        self._known: list[tuple[Sets | None, Floats | None, Ints]] = []

    def term(self) -> Linear:
        """Sum SIZE is as long as the table, so a rule that does not use it leaves it for `with_sizes` to fill."""
        factors = Sparse.stack(self._factors)
        sizes = size_coefficients(self.n if (factors.members == SIZE).any() else 0)
        coefficients = Sparse.stack([sizes, *self._coefficients])
        return Linear(Bounds.join(self._bounds), factors, coefficients, **unplaced(len(factors)))

    def add_false(self) -> None:
        """An entry with a violation of 1 in every cluster."""
        one = np.ones(1)
        self._bounds.append(Bounds(one, one, np.zeros(1), one, one))
        self._factors.append(Sparse(np.zeros(2, np.int64)))

    def _sums_of(self, aggregate: Aggregate, iterations: Ints) -> Ints:
        family, cells = aggregate.rows, aggregate.cells
        if family is None and cells is None:
            return np.full(len(iterations), SIZE)
        sets = None if family is None else family.sets
        of_iteration = for_iterations(
            np.zeros(1, np.int64) if family is None else family.of_iteration, iterations
        )
        for known_sets, known_cells, numbers in self._known:
            if known_cells is cells and _same_sets(known_sets, sets):
                return numbers[of_iteration]
        rows = Sets.one(np.arange(self.n)) if sets is None else sets
        values = (
            np.ones(len(rows.members)) if cells is None else np.nan_to_num(cells[rows.members], copy=False)
        )
        coefficients = Sparse(rows.starts, rows.members, values).without_zeros()
        numbers = len(self.least) + np.arange(len(rows))
        if cells is None:
            numbers[rows.sizes == self.n] = SIZE
        self._coefficients.append(coefficients)
        self.least = np.r_[self.least, coefficients.totals(np.minimum(coefficients.values, 0))]
        self.most = np.r_[self.most, coefficients.totals(np.maximum(coefficients.values, 0))]
        fractions = coefficients.totals(coefficients.values != np.round(coefficients.values))
        self.whole = np.r_[self.whole, fractions == 0]
        self._known.append((sets, cells, numbers))
        return numbers[of_iteration]

    def add(self, leaf: bound.Compare, iterations: Ints) -> tuple[Bools, Bools]:
        """Add an entry for each iteration. Says which always hold, and which never do."""
        count, strict = len(iterations), leaf.operator in ("<", ">")
        left, right = (values_of(side.constant, iterations, self.k) for side in (leaf.left, leaf.right))
        target = right - left
        products = [
            (sign * values_of(factor, iterations, self.k), aggregate)
            for sign, side in ((1, leaf.left), (-1, leaf.right))
            for factor, aggregate in side.terms
        ]
        scale, sizes = np.maximum(np.abs(left), np.abs(right)), np.ones(count)
        operator, ratio = leaf.operator, products[0][1]
        # With no row of the set both sides are 0, and it must hold. So the strictness goes into c alone.
        is_strict_by_limit = strict and ratio.is_partial
        if ratio.is_ratio:  # It is at most c where sum - c * count <= 0.
            if is_strict_by_limit:
                tolerance = TOLERANCE * np.where(target == 0, ratio.least / self.n, np.abs(target))
                limit, operator = target + (tolerance if operator == ">" else -tolerance), operator + "="
            else:
                limit, sizes = _ratio_limits(target, operator, ratio.cells, self.n)
            products, target = [products[0], (-limit, ratio.divisor)], np.zeros(count)
        smallest = np.min(
            [np.where(factor == 0, np.inf, np.abs(factor) * m.least) for factor, m in products], axis=0
        )
        slack = TOLERANCE * sizes * np.where(scale > 0, scale, np.where(np.isinf(smallest), 0, smallest))
        slack += at_iterations(leaf.cancellation_error(self.n, self.k), iterations)
        slack *= not is_strict_by_limit
        factors = Sparse.summing(
            count,
            np.tile(np.arange(count), len(products)),
            np.concatenate([self._sums_of(aggregate, iterations) for _, aggregate in products]),
            np.concatenate([factor for factor, _ in products]),
        )
        is_used = (self.least[factors.members] != 0) | (self.most[factors.members] != 0)
        factors = replace(factors, values=factors.values * is_used).without_zeros()
        low = {"=": target - slack, ">=": target - slack, ">": np.nextafter(target + slack, np.inf)}
        high = {"=": target + slack, "<=": target + slack, "<": np.nextafter(target - slack, -np.inf)}
        bounds = Bounds(
            low.get(operator, np.full(count, -np.inf)),
            high.get(operator, np.full(count, np.inf)),
            target,
            np.full(count, leaf.unit),
            np.full(count, float(strict)),
        )
        bounds, factors = _with_unit_factors(bounds, factors)
        bounds, never = self._tightened(bounds, factors)
        self._bounds.append(bounds)
        self._factors.append(factors)
        return np.isinf(bounds.low) & np.isinf(bounds.high), never

    def _tightened(self, bounds: Bounds, factors: Sparse) -> tuple[Bounds, Bools]:
        """Whole bounds on whole values, and no bound that cannot be passed. Also which entries never hold.

        An entry that only asks for more than the rows have is kept, so that a counting argument can say so.
        """
        ends = factors.values * self.least[factors.members], factors.values * self.most[factors.members]
        least, most = factors.totals(np.minimum(*ends)), factors.totals(np.maximum(*ends))
        whole = factors.totals(~self.whole[factors.members] | (factors.values % 1 != 0)) == 0
        low = np.where(whole, np.ceil(bounds.low), bounds.low)
        high = np.where(whole, np.floor(bounds.high), bounds.high)
        never = (low > high) | ((factors.sizes == 0) & ((low > 0) | (high < 0)))
        low = np.where((low <= least) & ~never, -np.inf, low)
        high = np.where((high >= most) & ~never, np.inf, high)
        return replace(bounds, low=low + 0.0, high=high + 0.0), never


def with_sizes(model: Model) -> Model:
    """The model with sum SIZE filled in, wherever `LinearLeaves` left it empty."""

    def filled(term: Term) -> Term:
        if isinstance(term, Disjunctions):
            return replace(term, conditions=tuple(map(filled, term.conditions)))  # type: ignore[arg-type]
        if not isinstance(term, Linear) or term.coefficients.sizes[SIZE]:
            return term
        others = term.coefficients.take(np.arange(1, len(term.coefficients)))
        return replace(term, coefficients=Sparse.stack([size_coefficients(model.n), others]))

    return model.with_terms(map(filled, model.terms))


def _ratio_limits(limits: Floats, operator: str, cells: Floats | None, n: int) -> tuple[Floats, Floats]:
    """The c of `sum - c * count`, and how many rows' worth of rounding its bound must still allow.

    Rounding is forgiven in the ratio, so in the sum it grows with the size. Moving c allows for that exactly, but
    exact solvers need c simple. So it becomes a nearby fraction where no cluster can have another ratio as near.
    """
    values = np.ones(1) if cells is None else np.nan_to_num(cells)
    scale = next(scales(values))
    scaled = values * scale
    is_whole = np.abs(scaled - np.rint(scaled)).max() <= 1e-12 * np.abs(scaled).max()

    def fraction(limit: float) -> float:
        slack = TOLERANCE * abs(limit * scale)
        if not is_whole or not 0 < 2 * slack * n < 1:
            return limit if limit == 0 else np.nan
        near = float(Fraction(limit * scale).limit_denominator(int(min(1 / (2 * slack * n), 1e300))))
        return near / scale if abs(near - limit * scale) <= slack else np.nan

    each, which = np.unique(limits, return_inverse=True)
    simple = np.array([fraction(limit) for limit in each.tolist()])[which]
    way = {"<=": 1, ">": 1, "=": 0, ">=": -1, "<": -1}[operator]
    moved = limits + way * TOLERANCE * np.abs(limits)
    # One c cannot move both ways, so `=` allows what the largest cluster would be allowed.
    return np.where(np.isnan(simple), moved, simple), np.where(np.isnan(simple), 0.0 if way else n, 1.0)


def _same_sets(one: Sets | None, other: Sets | None) -> bool:
    if one is None or other is None or (one.members is other.members and one.starts is other.starts):
        return (one is None) == (other is None)
    return np.array_equal(one.starts, other.starts) and np.array_equal(one.members, other.members)


def _with_unit_factors(bounds: Bounds, factors: Sparse) -> tuple[Bounds, Sparse]:
    """Each entry that has one factor, divided by it."""
    divisor, is_lone = np.ones(len(bounds)), factors.sizes == 1
    divisor[is_lone] = factors.values[factors.starts[:-1][is_lone]]
    low, high = bounds.low / divisor, bounds.high / divisor
    low, high = np.where(divisor > 0, low, high), np.where(divisor > 0, high, low)
    scaled = Bounds(low, high, bounds.target / divisor, bounds.unit * np.abs(divisor), bounds.step)
    return scaled, replace(factors, values=factors.values / divisor[factors.owners])
