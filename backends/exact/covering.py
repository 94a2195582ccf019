"""Whether k sites can reach every row: the set covering problem. What is refuted for some rows is refuted for all.

Rows and sites that others dominate are dropped first. Then come a packing of rows that share no site, a dual solution of
the linear relaxation, which is checked here whatever found it, and CP-SAT.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knowclust.backends.cpsat.formula import CpSatFormula
from knowclust.backends.cpsat.runner import run
from knowclust.compiler.boolean.formula import TRUE, UNTRACED
from knowclust.support.arrays import Bools, Ints, Sets, no_ints
from knowclust.support.budget import Budget


@dataclass(frozen=True)
class CoveringTuning:
    reduced_products: float = 3e10  # Dominance is looked for if that takes no more multiplications.
    entries: int = 60_000  # With more pairs of a row and a site left, no solver is tried.
    relaxation_seconds: float = 10.0


class CoverResult(NamedTuple):
    """Neither `is_refuted` nor `sites` where it is undecided."""

    is_refuted: bool = False
    rows: Ints = no_ints()  # Those that the refutation rests on,
    are_apart: bool = False  # and whether no two of them share a site.
    sites: Ints | None = None  # At most k that cover the rows.


def decide_cover(lists: Sets, k: int, budget: Budget, work: float) -> CoverResult:
    """`lists` has each row's sites. `work` is for CP-SAT, in its own units."""
    tuning = budget.tuned(CoveringTuning)
    if not lists.sizes.all():
        return CoverResult(True, np.flatnonzero(lists.sizes == 0)[:1], True)
    if len(apart := _packing(lists)) > k:
        return CoverResult(True, apart[: k + 1], True)
    rows, sites = np.arange(len(lists)), np.unique(lists.members)
    if len(rows) * len(sites) * (len(rows) + len(sites)) <= tuning.reduced_products:
        table = np.zeros((len(rows), len(sites)), np.bool_)
        table[lists.owners, np.searchsorted(sites, lists.members)] = True
        rows, kept = _undominated(table)
        sites = sites[kept]
    number = np.full(int(lists.members.max()) + 1, -1)
    number[sites] = np.arange(len(sites))
    lists = lists.take(rows).renamed(number)
    if len(lists.members) > tuning.entries or budget.expired():
        return CoverResult()
    if len(heavy := _dual_certificate(lists, len(sites), k, budget.within(tuning.relaxation_seconds))):
        return CoverResult(True, rows[heavy])
    formula = CpSatFormula(budget.expired)
    is_open = formula.new(len(sites))
    formula.add_runs(UNTRACED, [], lists.sizes, is_open[lists.members][:, None])
    formula.at_most(UNTRACED, TRUE, is_open[:, None], np.ones(len(sites), np.int64), k)
    found = run(formula, budget, work, linearization_level=2)
    if found.values is not None:
        return CoverResult(sites=sites[found.values[is_open] > 0])
    return CoverResult(True, rows) if found.status == "infeasible" else CoverResult()


def _packing(lists: Sets) -> Ints:
    """Greedily, from the rows with the fewest sites."""
    is_taken, found = np.zeros(int(lists.members.max()) + 1, np.bool_), []
    for row in np.argsort(lists.sizes, kind="stable").tolist():
        if not is_taken[lists[row]].any():
            is_taken[lists[row]] = True
            found.append(row)
    return np.array(found)


def _undominated(table: Bools) -> tuple[Ints, Ints]:
    """A site that covers only some of another's rows is of no use, and a row with all of another's sites is covered with it."""
    rows, sites = np.arange(table.shape[0]), np.arange(table.shape[1])
    while True:
        is_useful = ~_is_inside(table.T).any(axis=1)
        table, sites = table[:, is_useful], sites[is_useful]
        is_needed = ~_is_inside(table).any(axis=0)
        table, rows = table[is_needed], rows[is_needed]
        if is_needed.all():
            return rows, sites


def _is_inside(sets: Bools) -> Bools:
    """Whether each set is part of each other. Of equal sets, the later is inside the earlier."""
    numbers = sets.astype(np.float32)  # Its counts are exact.
    sizes, order = numbers.sum(axis=1), np.arange(len(sets))
    return (numbers @ numbers.T == sizes[:, None]) & ((sizes[:, None] < sizes) | (order[:, None] > order))


def _dual_certificate(lists: Sets, m: int, k: int, budget: Budget) -> Ints:
    """Rows with weights that add up to more than any k sites cover, or none."""
    from scipy.optimize import linprog
    from scipy.sparse import csr_array

    covers = csr_array((np.ones(len(lists.members)), lists.members, lists.starts), (len(lists), m)).T
    found = linprog(-np.ones(len(lists)), covers, np.ones(m), options={"time_limit": budget.remaining()})
    weights = np.zeros(len(lists)) if found.x is None else found.x.clip(0)
    is_refuted = weights.sum() > np.sort(covers @ weights)[-k:].sum() * (1 + 1e-9)
    return np.flatnonzero(weights) if is_refuted else no_ints()
