"""Lowers the comparisons of a cluster formula to atoms over tallies."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import TOLERANCE, Amount, Measure, at_turns, each_turn
from knowclust.compiler.lower.across import greatest_allowed
from knowclust.compiler.lower.forest import FALSE, TRUE
from knowclust.compiler.lower.pairs import truth_of
from knowclust.compiler.normal import size_tally
from knowclust.compiler.parts import SIZE, Atoms, Width
from knowclust.compiler.whole import scales
from knowclust.support.arrays import Bools, Floats, Ints, Sets, Sparse


class AtomTable:
    """Collects the atoms, tallies and widths of one rule."""

    def __init__(self, n: int, k: int | None, is_hard: bool) -> None:
        self.n, self.k, self.is_hard = n, k, is_hard
        self.atom_parts: list[Atoms] = []
        self.tally_parts: list[Sparse] = []
        self.widths: list[Width] = []
        # For each tally: the least and the most that a cluster can hold, and whether that is always whole.
        self.least, self.most, self.whole = np.ones(1), np.full(1, float(n)), np.ones(1, np.bool_)
        self._known: list[tuple[Sets | None, Floats | None, Ints]] = []

    def add_leaves(self, leaf: bound.Formula, turns: Ints) -> Ints:
        if isinstance(leaf, bound.Fact):
            return truth_of(leaf, turns, self.k)
        if isinstance(leaf, bound.Within):
            return self._add_widths(leaf, turns)
        assert isinstance(leaf, bound.Compare)
        return self._add_comparisons(leaf, turns)

    def tallies(self, atoms: Atoms) -> Sparse:
        """The size tally is as long as the table, so a rule that does not use it leaves it for the whole form to fill."""
        size = size_tally(self.n if (atoms.terms.members == SIZE).any() else 0)
        return Sparse.stack([size, *self.tally_parts])

    def add_false(self) -> int:
        one = np.ones(1)
        return int(
            self._append(Atoms(one, one, 0 * one, one, one, np.full(1, -1), Sparse(np.zeros(2, np.int64))))[0]
        )

    def _append(self, atoms: Atoms) -> Ints:
        first = sum(map(len, self.atom_parts))
        self.atom_parts.append(atoms)
        return first + np.arange(len(atoms))

    def _values(self, amount: Amount, turns: Ints) -> Floats:
        return each_turn(at_turns(amount.at(self.k), turns), len(turns))

    def _add_widths(self, leaf: bound.Within, turns: Ints) -> Ints:
        limits, which = np.unique(
            greatest_allowed(self._values(leaf.bound, turns), leaf.strict), return_inverse=True
        )
        lines = np.array([leaf.space.to_line(limit) for limit in limits.tolist()])
        # No two rows are farther apart than the corners of the box around them all.
        points = leaf.space.dense
        widest = np.linalg.norm(
            [np.ptp(points[:, axis]) for axis in range(points.shape[1])]
            if points.shape[1] < 8
            else np.ptp(points, axis=0)
        )
        zero = np.zeros(len(turns))
        atoms = Atoms(
            zero,
            zero,
            zero,
            zero,
            zero + 1,
            len(self.widths) + which,
            Sparse(np.zeros(len(turns) + 1, np.int64)),
        )
        self.widths += [Width(leaf.space, line) for line in lines.tolist()]
        return np.where(lines[which] < 0, FALSE, np.where(lines[which] >= widest, TRUE, self._append(atoms)))

    def _tallies_of(self, measure: Measure, turns: Ints) -> Ints:
        family, cells = measure.rows, measure.cells
        if family is None and cells is None:
            return np.full(len(turns), SIZE)
        sets = None if family is None else family.sets
        of_turn = (
            np.zeros(len(turns), np.int64)
            if family is None
            else each_turn(at_turns(family.of_turn, turns), len(turns))
        )
        for known_sets, known_cells, numbers in self._known:
            if known_cells is cells and _same_sets(known_sets, sets):
                return numbers[of_turn]
        rows = Sets.one(np.arange(self.n)) if sets is None else sets
        values = np.ones(len(rows.members)) if cells is None else np.nan_to_num(cells[rows.members])
        if values.all():
            tallies = Sparse(rows.starts, rows.members, values)
        else:
            nonzero = values != 0
            tallies = Sparse(
                np.r_[0, np.cumsum(nonzero)][rows.starts], rows.members[nonzero], values[nonzero]
            )
        numbers = len(self.least) + np.arange(len(rows))
        if cells is None:
            numbers[rows.sizes == self.n] = SIZE
        self.tally_parts.append(tallies)
        self.least = np.r_[self.least, tallies.totals(np.minimum(tallies.values, 0))]
        self.most = np.r_[self.most, tallies.totals(np.maximum(tallies.values, 0))]
        self.whole = np.r_[self.whole, tallies.totals(tallies.values != np.round(tallies.values)) == 0]
        self._known.append((sets, cells, numbers))
        return numbers[of_turn]

    def _add_comparisons(self, leaf: bound.Compare, turns: Ints) -> Ints:
        count, strict = len(turns), leaf.operator in ("<", ">")
        left, right = self._values(leaf.left.constant, turns), self._values(leaf.right.constant, turns)
        target = right - left
        products = [
            (sign * self._values(factor, turns), measure)
            for sign, side in ((1, leaf.left), (-1, leaf.right))
            for factor, measure in side.terms
        ]
        scale, sizes = np.maximum(np.abs(left), np.abs(right)), np.ones(count)
        if (ratio := products[0][1]).kind in ("mean", "share"):  # It is at most c where sum - c * size <= 0.
            limit, sizes = _ratio_limits(target, leaf.operator, ratio.cells, self.n)
            products, target = [products[0], (-limit, bound.CLUSTER_SIZE)], np.zeros(count)
        smallest = np.min(
            [np.where(factor == 0, np.inf, np.abs(factor) * m.least) for factor, m in products], axis=0
        )
        slack = TOLERANCE * sizes * np.where(scale > 0, scale, np.where(np.isinf(smallest), 0, smallest))
        terms = Sparse.summing(
            count,
            np.tile(np.arange(count), len(products)),
            np.concatenate([self._tallies_of(measure, turns) for _, measure in products]),
            np.concatenate([factor for factor, _ in products]),
        )
        terms = self._without_empty_tallies(terms)
        low = {"=": target - slack, ">=": target - slack, ">": np.nextafter(target + slack, np.inf)}
        high = {"=": target + slack, "<=": target + slack, "<": np.nextafter(target - slack, -np.inf)}
        atoms = Atoms(
            low.get(leaf.operator, np.full(count, -np.inf)),
            high.get(leaf.operator, np.full(count, np.inf)),
            target,
            np.full(count, leaf.unit),
            np.full(count, float(strict)),
            np.full(count, -1),
            terms,
        )
        atoms, always, never = self._tightened(_with_unit_factors(atoms))
        return np.where(always, TRUE, np.where(never & self.is_hard, FALSE, self._append(atoms)))

    def _without_empty_tallies(self, terms: Sparse) -> Sparse:
        used = (self.least[terms.members] != 0) | (self.most[terms.members] != 0)
        return Sparse(np.r_[0, np.cumsum(used)][terms.starts], terms.members[used], terms.values[used])

    def _tightened(self, atoms: Atoms) -> tuple[Atoms, Bools, Bools]:
        """Whole bounds on whole values, and no bound that cannot be passed. Also which atoms always and never hold.

        An atom that only asks for more than the rows have is kept, so that a counting argument can say so.
        """
        terms = atoms.terms
        ends = terms.values * self.least[terms.members], terms.values * self.most[terms.members]
        least, most = terms.totals(np.minimum(*ends)), terms.totals(np.maximum(*ends))
        whole = terms.totals(~self.whole[terms.members] | (terms.values != np.round(terms.values))) == 0
        low, high = (
            np.where(whole, np.ceil(atoms.low), atoms.low),
            np.where(whole, np.floor(atoms.high), atoms.high),
        )
        never = (low > high) | ((terms.sizes == 0) & ((low > 0) | (high < 0)))
        low, high = (
            np.where((low <= least) & ~never, -np.inf, low),
            np.where((high >= most) & ~never, np.inf, high),
        )
        return replace(atoms, low=low + 0.0, high=high + 0.0), np.isinf(low) & np.isinf(high), never


def _ratio_limits(limits: Floats, operator: str, cells: Floats | None, n: int) -> tuple[Floats, Floats]:
    """The c of `sum - c * size`, and how many rows' worth of rounding its bound must still allow.

    Rounding is forgiven in the ratio, so in the sum it grows with the size. Moving c allows for that exactly, but
    exact solvers need c simple. So it becomes a nearby fraction where no cluster can have another ratio as near.
    """
    values = np.ones(1) if cells is None else cells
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


def _with_unit_factors(atoms: Atoms) -> Atoms:
    terms = atoms.terms
    factor, lone = np.ones(len(atoms)), terms.sizes == 1
    factor[lone] = terms.values[terms.starts[:-1][lone]]
    low, high = atoms.low / factor, atoms.high / factor
    return replace(
        atoms,
        low=np.where(factor > 0, low, high),
        high=np.where(factor > 0, high, low),
        target=atoms.target / factor,
        unit=atoms.unit * np.abs(factor),
        terms=replace(terms, values=terms.values / factor[terms.owners]),
    )
