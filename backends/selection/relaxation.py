"""The aggregated linear relaxation, with whole numbers only for how many clusters of each type are in use.

Rows that the linear rules and costs count alike form a *class*, and clusters that they treat alike a *type*. A variable says
how many rows of a class go to the clusters of a type, which share them evenly. For a fleet this asks whether the vans that
are taken could carry the load between them. A second run without presolve confirms each bound.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from knowclust.backends.selection.costs import LinearCosts, hard_bounds
from knowclust.backends.selection.mixed_integer import MixedIntegerProgram
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import EACH, Term
from knowclust.compiler.terms.linear import Linear
from knowclust.compiler.terms.named import InUse, SoftPins
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.support.arrays import Bools, Floats, Ints, Sets, signatures
from knowclust.support.budget import Budget

_NOISE = 1e-6  # Relative. The solvers' own tolerances are finer.


@dataclass(frozen=True)
class RelaxationTuning:
    # Classes times types. With more, a sample of the rows stands in, which proves nothing,
    cells: int = 12_000
    least_sample: int = 300  # and with a smaller sample than this there is no relaxation.
    entries: int = 5000  # Of the linear rules: those on the most rows are kept, up to so many,
    sums: int = 200  # over so many different sums.
    nodes: int = 300  # Of branch and bound.


@dataclass(frozen=True, eq=False)
class Selection:
    """What the relaxation says. With no `clusters` it found no solution, and `bound` is infinite if there is none."""

    bound: float
    clusters: Ints | None = None
    left_out: Bools | None = None


class Relaxation:
    """Of a model with one objective. Its pending rules, and those that are not linear, are left out."""

    def __init__(
        self, model: Model, budget: Budget, linear: Linear, bounds: list[tuple[LinearCosts, float]]
    ) -> None:
        self.model, self.budget, self.tuning = model, budget, budget.tuned(RelaxationTuning)
        self.linear, self.bounds = linear, bounds
        self.costs = LinearCosts.of_model(model)
        self.forms = [self.costs or LinearCosts.zero(model), *(form for form, _ in bounds)]
        components, needed = model.components, model[InUse]
        self.may_leave = (
            np.zeros(model.n, np.bool_)
            if components.is_optional is None
            else components.is_optional[components.of_row]
        )
        self.is_needed = np.isin(np.arange(model.width), needed.cluster[needed.is_hard])
        _, self.examples, self.type_of = np.unique(
            self._cluster_keys(), return_index=True, return_inverse=True
        )
        self.is_exact, self.rows, self.sizes, self.class_of = self._classes()

    @classmethod
    def of(cls, model: Model, budget: Budget) -> Self | None:
        """None where it would say nothing, or be too large."""
        tuning, linear = budget.tuned(RelaxationTuning), model[Linear]
        if not len(model.counts) or not (model.chooses_clusters or linear.is_hard.any()):
            return None
        support = linear.factors.totals(linear.coefficients.sizes[linear.factors.members])
        longest = np.argsort(-linear.coefficients.sizes, kind="stable")[: tuning.sums]
        is_kept = linear.is_hard & (linear.factors.totals(~np.isin(linear.factors.members, longest)) == 0)
        kept = np.flatnonzero(is_kept)[np.argsort(-support[is_kept], kind="stable")[: tuning.entries]]
        relaxation = cls(model, budget, linear.take(kept), hard_bounds(model))
        return relaxation if relaxation.is_exact or len(relaxation.rows) >= tuning.least_sample else None

    @property
    def is_indifferent(self) -> bool:
        """Whether all its solutions cost the same."""
        return not self._vector(self.forms[0]).any()

    def knows(self, term: Term) -> bool:
        """Whether clusters of one type are alike to a term."""
        if isinstance(term, Linear):
            return len(term) == len(self.linear)
        return isinstance(term, InUse | SoftPins) or (
            isinstance(term, ObjectiveBounds) and self.costs is not None
        )

    # ---- Aggregation.

    def _cluster_keys(self) -> Ints:
        width, linear = self.model.width, self.linear
        numbered = linear.take((linear.cluster != EACH) & (linear.cluster < width))
        factors, everyone = numbered.factors, np.arange(width)
        entries = signatures(len(numbered), factors.owners, factors.members, factors.values)
        keys = signatures(width, numbered.cluster, entries, numbered.bounds.low, numbered.bounds.high)
        keys += signatures(width, everyone, self.is_needed, *(form.in_use for form in self.forms))
        for place, form in enumerate(self.forms):
            keys += signatures(width, form.placed.owners, form.placed.members, form.placed.values, place)
        return keys

    def _classes(self) -> tuple[bool, Ints, Floats, Ints | None]:
        """Whether they are exact; a row of each; their sizes; and each row's class, unless they are a sample."""
        n, sums, most = self.model.n, self.linear.coefficients, self.tuning.cells // len(self.examples)
        keys = signatures(n, sums.members, sums.owners, sums.values)
        keys += signatures(n, np.arange(n), self.may_leave, *(form.left_out for form in self.forms))
        for place, form in enumerate(self.forms):
            keys += signatures(n, form.placed.members, form.placed.owners, form.placed.values, place)
        if len(np.unique(keys[: 4 * most + 1])) <= most:
            _, rows, class_of, sizes = np.unique(
                keys, return_index=True, return_inverse=True, return_counts=True
            )
            if len(rows) <= most:
                return True, rows, sizes.astype(np.float64), class_of
        rows = np.sort(np.random.default_rng(0).choice(n, most, replace=False))
        return False, rows, np.full(most, n / max(most, 1)), None

    # ---- The program. Its variables are types by classes, then the classes left out, then the types in use.

    def _vector(self, form: LinearCosts) -> Floats:
        placed = form.placed.take(self.examples).columns(self.rows).dense(len(self.rows))
        return np.r_[placed.ravel(), form.left_out[self.rows], form.in_use[self.examples]]

    def _constraints(self, margin: float) -> tuple[Any, Floats, Floats]:
        """A matrix, and the least and the most for each of its lines."""
        from scipy.sparse import csr_array, eye_array, hstack, kron, vstack

        types, classes, linear = len(self.examples), len(self.rows), self.linear
        values = (
            linear.factors.dense(len(linear.coefficients))
            @ linear.coefficients.columns(self.rows).dense(classes)
            if len(linear)
            else np.zeros((0, classes))
        )
        # Every cluster in use holds a row, and no other cluster does.
        values, cluster = np.vstack([values, np.ones(classes)]), np.r_[linear.cluster, EACH]
        low, high = np.r_[linear.bounds.low, 1.0], np.r_[linear.bounds.high, self.model.n]
        with np.errstate(invalid="ignore"):
            room = margin * np.minimum(np.minimum(np.abs(low), np.abs(high)), high - low)
        room[-1] = 0.0
        entry, kind = np.nonzero((cluster[:, None] == EACH) | (cluster[:, None] == self.examples))
        lines = []
        for sign, limits in ((1, high - room), (-1, low + room)):
            own, of = entry[np.isfinite(limits[entry])], kind[np.isfinite(limits[entry])]
            scale = np.abs(values[own]).max(axis=1, initial=0.0)
            scale = np.where(scale > 0, scale, 1.0)[:, None]
            limit = (sign * limits[own] + _NOISE / 100 * np.abs(limits[own]))[:, None]
            data = np.hstack([sign * values[own], -limit]) / scale
            columns = np.column_stack(
                [of[:, None] * classes + np.arange(classes), (types + 1) * classes + of]
            )
            shape = len(own), (types + 1) * classes + types
            lines.append(
                csr_array((data.ravel(), columns.ravel(), np.arange(len(own) + 1) * (classes + 1)), shape)
            )
        supply = hstack([kron(np.ones((1, types + 1)), eye_array(classes)), csr_array((classes, types))])
        overall = [self._vector(form) for form, _ in self.bounds]
        scales = [np.abs(vector).max() or 1.0 for vector in overall]
        most = [
            (high - form.constant + _NOISE / 100 * abs(high)) / scale
            for (form, high), scale in zip(self.bounds, scales, strict=True)
        ]
        others = [csr_array(vector[None] / scale) for vector, scale in zip(overall, scales, strict=True)]
        count = sum(line.shape[0] for line in lines)
        return (
            vstack([supply, *lines, *others], "csr"),
            np.r_[self.sizes, np.full(count + len(most), -np.inf)],
            np.r_[self.sizes, np.zeros(count), most],
        )

    def _run(
        self, objective: Floats, extra: list[Any], clusters: Ints | None, margin: float, presolve: bool
    ) -> tuple[float, Floats | None]:
        """A lower bound on the objective, and the best solution found."""
        from scipy.sparse import csr_array, vstack

        if self.budget.expired():
            return -math.inf, None
        types, classes, counts = len(self.examples), len(self.rows), self.model.counts
        least, most = (np.bincount(self.type_of, each, types) for each in (self.is_needed, None))
        if clusters is not None:
            least = most = np.bincount(self.type_of[clusters], minlength=types)
        low = np.r_[np.zeros((types + 1) * classes), least]
        high = np.r_[np.tile(self.sizes, types), self.sizes * self.may_leave[self.rows], most]
        is_count, scale = self._is_count, float(np.abs(objective).max()) or 1.0
        lines = [self._constraints(margin), (is_count[None], counts[:1], counts[-1:]), *extra]
        matrices, lowest, highest = zip(*lines, strict=True)
        matrix = vstack([csr_array(part) for part in matrices], "csr")
        integers = np.flatnonzero(is_count * (least < most).any())
        program = MixedIntegerProgram(
            objective / scale, matrix, np.concatenate(lowest), np.concatenate(highest), low, high, integers
        )
        bound, solution = program.solve(
            min(self.budget.remaining(), 1e6), self.tuning.nodes, _NOISE, presolve
        )
        return scale * (bound - _NOISE * (abs(bound) + 1)) if math.isfinite(bound) else bound, solution

    @property
    def _is_count(self) -> Floats:
        types = len(self.examples)
        return np.r_[np.zeros((types + 1) * len(self.rows)), np.ones(types)]

    def _proved(self, objective: Floats, extra: list[Any]) -> tuple[float, Floats | None]:
        bound, solution = self._run(objective, extra, None, 0.0, presolve=True)
        if not self.is_exact or bound == -math.inf or (bound <= 0 and objective.min() >= 0):
            return 0.0 if objective.min() >= 0 else -math.inf, solution
        again, other = self._run(objective, extra, None, 0.0, presolve=False)
        return min(bound, again), other if solution is None else solution

    # ---- What it is asked.

    def solve(self) -> Selection:
        """With a bound that is proved."""
        bound, solution = self._proved(self._vector(self.forms[0]), [])
        # A sample may miss the rows whose costs are negative.
        return self._selection(
            bound if self.is_exact or self.forms[0].is_non_negative else -math.inf, solution
        )

    def suggest(self, margin: float = 0.0, clusters: Ints | None = None) -> Selection:
        """With every bound drawn in by this share, and perhaps the clusters fixed. Its bound is only an estimate."""
        return self._selection(*self._run(self._vector(self.forms[0]), [], clusters, margin, presolve=True))

    def counts_within(self, most: float) -> tuple[float, float]:
        """Proved: the least and the greatest k of any clustering that costs at most so much."""
        vector, extra = self._vector(self.forms[0]), []
        if self.costs is not None and vector.any():
            scale = np.abs(vector).max()
            extra.append((vector[None] / scale, [-np.inf], [(most - self.costs.constant) / scale + _NOISE]))
        least, greatest = (sign * self._proved(sign * self._is_count, extra)[0] for sign in (1, -1))
        return float(np.ceil(least)), float(np.floor(greatest))

    def _selection(self, bound: float, solution: Floats | None) -> Selection:
        if math.isfinite(bound):
            costs = self.costs
            bound = (
                -math.inf
                if costs is None
                else costs.constant + (math.ceil(bound) if costs.is_integral else bound)
            )
        if solution is None:
            return Selection(bound)
        types, classes = len(self.examples), len(self.rows)
        members, counts = Sets.grouping(self.type_of, types), np.rint(solution[-types:])
        place = np.arange(self.model.width) - members.starts[members.owners]
        clusters = np.sort(members.members[place < counts[members.owners]])
        return Selection(bound, clusters, self._left_out(solution[types * classes : -types]))

    def _left_out(self, amounts: Floats) -> Bools:
        """So many rows of each class. In place of a sample, as many rows in all, spread evenly."""
        n = self.model.n
        if self.class_of is None:
            optional, chosen = np.flatnonzero(self.may_leave), np.zeros(n, np.bool_)
            count = min(len(optional), math.ceil(1.05 * amounts.sum() - _NOISE))
            chosen[optional[np.arange(count) * len(optional) // max(count, 1)]] = True
            return chosen
        members, chosen = Sets.grouping(self.class_of, len(self.rows)), np.zeros(n, np.bool_)
        place = np.arange(n) - members.starts[members.owners]
        chosen[members.members[place < np.ceil(amounts - 1e-4)[members.owners]]] = True
        return chosen & self.may_leave
