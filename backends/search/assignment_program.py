"""A start for fixed sites under bounds on sums, which is a generalised assignment problem.

Its linear relaxation is nearly whole. The items of least reduced cost are the core, and an integer program places those.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from knowclust.backends.search.level import Level
from knowclust.backends.search.serving import Serving
from knowclust.backends.selection.mixed_integer import MixedIntegerProgram
from knowclust.compiler.terms.radius import Radius
from knowclust.support.arrays import Floats, Ints


@dataclass(frozen=True)
class AssignmentTuning:
    items: tuple[int, int] = (
        200,
        12_000,
    )  # The local search does better with fewer, and is sooner with more.
    cells: int = 20_000_000  # Rows times sites.
    sums: int = 4
    shortlists: tuple[int, ...] = (
        4,
        12,
    )  # Sites for each item. A longer one is tried if there is no solution.
    core: int = 150  # Pairs of an item and a site, besides those that the relaxation uses.
    nodes: int = 30
    gap: float = 0.01  # At effort 1, a clustering so near the relaxation's value ends the search.


class Assignment(NamedTuple):
    labels: Ints  # Of the items. They may break any rule.
    good_enough: float  # A cost, in the items' units.


def assign_by_program(level: Level) -> Assignment | None:
    """None where the level is no such problem, or its relaxation has no solution."""
    model, items, k, constraints, budget = (
        level.model,
        level.items,
        level.k,
        level.constraints,
        level.layout.budget,
    )
    serving, tuning = model.objectives[0], budget.tuned(AssignmentTuning)
    hard = np.flatnonzero(np.isinf(constraints.bounds.price).all(axis=1) & (constraints.rows.sizes > 0))
    is_sized = tuning.items[0] <= len(items) <= tuning.items[1] and model.n * k <= tuning.cells
    if not (isinstance(serving, Serving) and serving.is_fixed and is_sized and 0 < len(hard) <= tuning.sums):
        return None
    if level.layout.is_coarse or level.layout.outside >= 0:
        return None
    costs, is_near = np.zeros((len(items), k)), serving.cost.sites.metric.table() <= model[Radius].reach(k)
    np.add.at(
        costs, items.of_row, np.where(is_near, serving.cost.table * (items.penalty / serving.penalty), np.inf)
    )
    unit = constraints.unit[hard, None]
    amounts = constraints.rows.take(hard).renamed(items.of_row).dense(len(items)) / unit
    least, most = (np.ravel(side[hard] / unit) for side in (constraints.bounds.low, constraints.bounds.high))
    for length in sorted({min(length, k) for length in tuning.shortlists}):
        item, site = np.arange(len(items)).repeat(length), np.argsort(costs, axis=1)[:, :length].ravel()
        item, site = (ends[np.isfinite(costs[item, site])] for ends in (item, site))
        if len(item) and (scale := costs[item, site].mean()) > 0 and not budget.expired():
            program = _Program(item, site, costs[item, site] / scale, amounts, k)
            if (solved := program.solve(least, most, tuning, min(budget.remaining(), 1e6))) is not None:
                labels, value = solved
                return Assignment(labels, scale * value * (1 + tuning.gap / max(budget.effort, 1.0)))
    return None


@dataclass(frozen=True, eq=False)
class _Program:
    """It has a variable for each of these pairs of an item and a site."""

    item: Ints
    site: Ints
    costs: Floats
    amounts: Floats  # Sums by items.
    k: int

    def _matrices(self) -> tuple[Any, Any]:
        """Items by pairs, and the clusters' sums by pairs."""
        from scipy.sparse import csc_array, vstack

        pairs = np.arange(len(self.item))
        once = csc_array((np.ones(len(pairs)), (self.item, pairs)), (self.amounts.shape[1], len(pairs)))
        sums = [
            csc_array((line[self.item], (self.site, pairs)), (self.k, len(pairs))) for line in self.amounts
        ]
        return once, vstack(sums, "csr")

    def solve(
        self, least: Floats, most: Floats, tuning: AssignmentTuning, seconds: float
    ) -> tuple[Ints, float] | None:
        """The items' labels, and the relaxation's value."""
        from scipy.optimize import linprog
        from scipy.sparse import vstack

        (once, sums), limits = self._matrices(), np.r_[most, -least]
        sides, ones = vstack([sums, -sums], "csr")[np.isfinite(limits)], np.ones(once.shape[0])
        relaxed = linprog(
            self.costs, sides, limits[np.isfinite(limits)], once, ones, options={"time_limit": seconds}
        )
        if relaxed.status:
            return None
        shares = relaxed.x
        is_kept = shares > 1e-9
        is_kept[
            np.argsort(relaxed.lower.marginals - is_kept, kind="stable")[: is_kept.sum() + tuning.core]
        ] = True
        is_free = np.bincount(self.item[is_kept], minlength=len(ones)) > 1
        core = np.flatnonzero(is_kept & is_free[self.item])
        held, free = sums @ (is_kept & ~is_free[self.item]), ones[is_free]
        matrix = vstack([once[:, core].tocsr()[is_free], sums[:, core]], "csr")
        bounds = np.r_[free, least - held], np.r_[free, most - held], np.zeros(len(core)), np.ones(len(core))
        program = MixedIntegerProgram(self.costs[core], matrix, *bounds, np.arange(len(core)))
        if len(core) and (whole := program.solve(seconds, tuning.nodes, 1e-4, presolve=True)[1]) is not None:
            shares[core] = whole
        labels, order = np.zeros(len(ones), np.int64), np.argsort(shares, kind="stable")
        labels[self.item[order]] = self.site[order]
        return labels, float(relaxed.fun)
