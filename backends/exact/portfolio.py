"""A sequential portfolio for the feasibility question: cheap methods before costly ones, and complete ones last."""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import count

import numpy as np

from knowclust.backends import cpsat, heuristic, poly
from knowclust.backends.answer import Answer, Refutation, gave_up
from knowclust.backends.exact import reach, selective
from knowclust.backends.exact.aggregation import decide_by_aggregation
from knowclust.backends.exact.as_colouring import decide_colouring, is_colouring
from knowclust.backends.exact.counting import counts_left
from knowclust.backends.exact.packing import refute_by_geometry
from knowclust.backends.exact.proofs import BACKEND
from knowclust.backends.exact.quick_refutations import refute_quickly
from knowclust.backends.exact.round_robin import assign_round_robin
from knowclust.backends.sat import search as sat
from knowclust.compiler.complexity.presolve import without_redundant
from knowclust.compiler.complexity.profile import APART
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import Closure, ClusterTerm
from knowclust.compiler.terms.deviation import Deviation
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.disjunctions import Bicliques, Disjunctions
from knowclust.compiler.terms.linear import Cliques, Linear
from knowclust.compiler.terms.links import MustLinks
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.compiler.terms.radius import Radius
from knowclust.support.arrays import Ints, distinct
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped, poll


@dataclass(frozen=True)
class PortfolioTuning:
    """Cells are must-link components times clusters: the variables of the direct encoding."""

    # Up to here SAT gets a short try first, and the local search is not worth loading.
    brief_cells: int = 1500
    open_cells: int = 5000  # Up to here one formula holds every k.
    # Up to here a diameter is decided by colouring before the local search is tried.
    subgraph_cells: int = 200_000
    solver_cells: int = 500_000
    summed_components: int = 200  # With more, SAT is slow to add up sums.
    aggregated_components: int = 20_000  # Up to here, aggregation is quicker than a try of the local search.
    round_robin_sums: int = 15
    light_effort: float = 0.05  # Of the local search, when the work is bounded; likewise:
    light_rounds: int = 2  # Of colouring.
    light_counts: int = 6  # Values of k.


class _Depth(IntEnum):
    """How far down the list of methods to go."""

    CHEAP = 0  # Those that come before the local search.
    LIGHT = 1  # Those that do a bounded amount of work.
    FULL = 2


def decide(model: Model, budget: Budget, hint: Ints | None = None) -> Answer:
    """Whether the hard rules can be met, with k open or fixed. `hint` is a clustering that nearly meets them."""
    budget = budget.for_exact_search()
    try:
        return _decide(model, budget, hint, _Depth.FULL) or gave_up(BACKEND, budget)
    except (Stopped, ChildProcessError) as reason:
        return gave_up(BACKEND, budget, reason)


def decide_lightly(model: Model, budget: Budget) -> Answer | None:
    """The answer, if the methods that do a bounded amount of work find it."""
    with suppress(Stopped, ChildProcessError):
        return _decide(model, budget, None, _Depth.LIGHT)
    return None


def decide_cheaply(model: Model, budget: Budget, with_witnesses: bool = True) -> Answer | None:
    """The answer, if the methods that come before the local search find it."""
    if not with_witnesses:
        return refute_quickly(model, budget) or refute_by_geometry(model.lowered(), budget)
    with suppress(Stopped, ChildProcessError):
        return _decide(model, budget, None, _Depth.CHEAP)
    return None


def monotony(model: Model, budget: Budget) -> tuple[bool, bool]:
    """Whether a feasible k makes each greater one feasible, up to a cluster for each component, and each smaller one."""
    if model.pending or model.is_numbered or model.is_selective:
        return False, False
    model = without_redundant(model, budget.expired)
    return model.without(MustLinks).closed_under(Closure.SPLIT), model.closed_under(Closure.MERGE)


def _decide(model: Model, budget: Budget, hint: Ints | None, depth: _Depth) -> Answer | None:
    """None where the methods down to this depth leave it undecided."""
    if answer := refute_quickly(model := model.lowered().hard(), budget):
        return answer
    poll(budget.expired)
    is_fixed = model.sites is not None and not model.chooses_clusters
    if is_fixed and len(model[Radius]) and (answer := reach.witness_at(model, np.arange(model.width))):
        return answer
    if model.is_selective:
        return _selective(model, budget, hint, depth)
    if answer := _decided(poly.decide(model, budget)):
        return answer
    poll(budget.expired)
    if len(model.counts) > 1:
        return _open_count(model, budget, hint, depth)
    if hint is not None and not np.array_equal(distinct(hint), np.arange(model.k)):
        hint = None
    if hint is not None and model.is_met_by(Clustering(hint, model.k)):
        return Answer("feasible", BACKEND, hint)
    answer = _before_local_search(model, budget, hint, depth)
    return answer if answer or depth == _Depth.CHEAP else _from_local_search_on(model, budget, hint, depth)


def _decided(answer: Answer | None) -> Answer | None:
    return None if answer is None or answer.status == "unknown" else answer


def _has(model: Model, kind: type[ClusterTerm]) -> bool:
    return bool(len(model[kind]) or len(model[Disjunctions].condition(kind)[0]))


def _cells(model: Model) -> int:
    """A bound on a standard deviation has a variable for each pair of components too."""
    count = model.components.count
    return (count * (count + 1) // 2 if _has(model, Deviation) else count) * min(count, int(model.counts[-1]))


def _has_sums(model: Model) -> bool:
    """A pending rule is taken for one. This only chooses among complete methods."""
    return bool(model.pending or len(model[ObjectiveBounds])) or _has(model, Linear) or _has(model, Deviation)


# ---- With k fixed.


def _colours_first(model: Model, tuning: PortfolioTuning) -> bool:
    return is_colouring(model) and (not len(model[Diameter]) or _cells(model) <= tuning.subgraph_cells)


def _before_local_search(model: Model, budget: Budget, hint: Ints | None, depth: _Depth) -> Answer | None:
    tuning, size = budget.tuned(PortfolioTuning), model.components.count
    is_small = _cells(model) <= tuning.brief_cells
    is_last = depth == _Depth.FULL and (is_small or not len(model[Diameter]))  # No later method is better.
    rounds = None if is_last else 0 if depth == _Depth.CHEAP else tuning.light_rounds
    if _colours_first(model, tuning) and (answer := decide_colouring(model, budget, hint, rounds)):
        return answer
    only_sums = _has_sums(model) and model.only(MustLinks, Linear, Cliques, Bicliques, Disjunctions)
    if only_sums and (not is_small or size > tuning.summed_components):
        if (labels := assign_round_robin(model, tuning.round_robin_sums)) is not None:
            return Answer("feasible", BACKEND, labels)
        if size <= tuning.aggregated_components and (answer := decide_by_aggregation(model, budget, True)):
            return answer
    if is_small and (answer := sat.decide_briefly(model, budget, hint)):
        return answer
    return refute_by_geometry(model, budget)


def _from_local_search_on(model: Model, budget: Budget, hint: Ints | None, depth: _Depth) -> Answer | None:
    tuning, answer = budget.tuned(PortfolioTuning), None
    is_searched = _cells(model) > tuning.brief_cells and not heuristic.refuses(model)
    if hint is None and is_searched:
        hint, answer = _by_local_search(model, budget, tuning.light_effort, 0)
    if answer or depth < _Depth.FULL:
        return answer
    budget.progress("looking for a proof", None)
    if any(len(model[kind]) for kind in APART) and not _colours_first(model, tuning):
        answer = decide_colouring(model, budget, hint, tuning.light_rounds)
    if answer or (_has_sums(model) and (answer := decide_by_aggregation(model, budget))):
        return answer
    for attempt in count(1) if is_searched else ():
        hint, answer = _by_local_search(model, budget, 2.0 ** min(attempt - 1, 10), attempt)
        if answer is None and attempt == 1 and _cells(model) <= tuning.solver_cells:
            answer = _decided(_by_solver(model, budget, hint))
        if answer:
            return answer
    return _by_solver(model, budget, hint)


def _by_local_search(model: Model, budget: Budget, effort: float, attempt: int) -> tuple[Ints, Answer | None]:
    """Its labels, which guide the later methods, and an answer if they meet the rules."""
    poll(budget.expired)
    budget = replace(budget, effort=budget.effort * effort, seed=budget.seed + attempt)
    found = heuristic.attempt(model, budget, first_feasible=True)
    assert found is not None
    return found.labels, Answer("feasible", "kmeans", found.labels) if found.feasible else None


def _by_solver(model: Model, budget: Budget, hint: Ints | None) -> Answer | None:
    """CP-SAT has a linear relaxation, which sums need; on clauses alone CaDiCaL is the quicker."""
    poll(budget.expired)
    is_diameter = len(model[Diameter]) and not model.is_selective and is_colouring(model)
    if is_diameter and (answer := decide_colouring(model, budget, hint, None)):
        return answer
    if _has_sums(model) and cpsat.fits(model):
        return _decided(cpsat.decide(model, budget, hint))
    return sat.decide(model, budget, hint)


# ---- With clusters or rows to choose.


def _selective(model: Model, budget: Budget, hint: Ints | None, depth: _Depth) -> Answer | None:
    tuning, counts = budget.tuned(PortfolioTuning), counts_left(model, budget)
    if not len(counts):
        return Answer("infeasible", BACKEND, refutation=Refutation())
    if hint is not None and model.is_met_by(model.clustering(hint)):
        return Answer("feasible", BACKEND, hint)
    if answer := selective.by_construction(model):
        return answer
    cells = model.components.count * min(model.width, model.candidates or model.components.count)
    if cells <= tuning.brief_cells and (answer := sat.decide_briefly(model, budget, hint)):
        return answer
    if model.sites is not None and model.chooses_clusters:
        if len(model[Radius]):
            answer, is_settled = reach.by_covering(model, budget, 1 + depth), False
        else:
            answer, is_settled = reach.by_any_sites(model, lambda plain: _decide(plain, budget, None, depth))
        if answer or is_settled:
            return answer
    answer, selection = selective.relaxed(model, budget)
    if answer or depth == _Depth.CHEAP:
        return answer
    likely = [] if selection is None or selection.clusters is None else [len(selection.clusters)]
    likely = list(dict.fromkeys(k for k in (*likely, int(counts[-1]), int(counts[0])) if k in counts))
    is_searched = cells > tuning.brief_cells and not heuristic.refuses(model)
    for attempt in count() if is_searched else ():
        for k in filter(lambda k: len(model.at(k).counts), likely):
            effort = tuning.light_effort if not attempt else 2.0 ** min(attempt - 1, 10)
            hint, answer = _by_local_search(model.at(k).hard(), budget, effort, attempt)
            if answer:
                return answer
        if depth < _Depth.FULL or (attempt and cells <= tuning.solver_cells):
            break
        poll(budget.expired)
    return _by_solver(model, budget, hint) if depth == _Depth.FULL else None


# ---- With k open.


def _open_count(model: Model, budget: Budget, hint: Ints | None, depth: _Depth) -> Answer | None:
    allowed = model.counts[model.counts <= model.components.count]
    upwards, downwards = monotony(model, budget)
    if upwards or downwards:  # Then one k is feasible if any is.
        answer = _decide(model.at(k := int(allowed[-1 if upwards else 0])), budget, hint, depth)
        if answer and answer.refutation and upwards and k < model.counts[-1]:
            # The must-links that rule the larger counts out are part of the proof, and it does not cite them.
            return replace(answer, refutation=Refutation())
        return answer
    counts, tuning = _worth_trying(model, counts_left(model, budget), budget), budget.tuned(PortfolioTuning)
    if _cells(model) <= tuning.brief_cells and (answer := sat.decide_briefly(model, budget, hint)):
        return answer
    if answer := refute_by_geometry(model, budget):
        return answer
    left = dict.fromkeys(counts.tolist())
    for k in _likely_counts(model, budget, counts, hint):
        answer = _decide(model.at(k), budget, hint, min(depth, _Depth.LIGHT))
        if answer and answer.status == "feasible":
            return answer
        if answer:
            del left[k]
    if left and depth < _Depth.FULL:
        return None
    if len(left) > 1 and _cells(model) <= tuning.open_cells and not _has_sums(model):
        return _by_solver(model, budget, hint)
    share = 0.125  # Of the time left, so that one hard k cannot hide an easy one.
    while left:
        for k in list(left):
            poll(budget.expired)
            part = budget.share(share) if len(left) > 1 else budget
            answer = decide(model.at(k), part, hint)
            if answer.status == "infeasible":
                del left[k]
            elif answer.status == "feasible" or budget.expired() or not part.expired():
                return answer
        share = min(1.0, 2 * share)
    return Answer("infeasible", BACKEND, refutation=Refutation())


def _worth_trying(model: Model, counts: Ints, budget: Budget) -> Ints:
    """If only numbered clusters mind a merger, the others may as well be as few as `counts` allow."""
    others = model.with_terms(t.for_each_cluster if isinstance(t, ClusterTerm) else t for t in model.terms)
    if not (model.is_numbered and monotony(others, budget)[1]):
        return counts
    return counts[: np.searchsorted(counts, model.numbered_clusters[-1] + 2) + 1]


def _likely_counts(model: Model, budget: Budget, counts: Ints, hint: Ints | None) -> list[int]:
    """A few of the counts, spread out: first the hint's and any that leave just one clustering to check."""
    first = [1, model.components.count, *([] if hint is None else [Clustering.of(hint).k])]
    tried = budget.tuned(PortfolioTuning).light_counts
    places = np.geomspace(1, min(len(counts), 1000), tried).astype(np.int64)
    return list(dict.fromkeys([*(k for k in first if k in counts), *counts[places - 1].tolist()]))
