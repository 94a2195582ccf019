"""The order in which the methods are tried: cheap before dear, and complete ones last."""

from contextlib import suppress
from dataclasses import replace
from itertools import count

import numpy as np

from knowclust.backends import poly
from knowclust.backends.answer import Answer, Refutation
from knowclust.backends.exact.aggregation import decide_by_aggregation
from knowclust.backends.exact.apart import separates
from knowclust.backends.exact.counting import counts_left
from knowclust.backends.exact.dealing import dealt
from knowclust.backends.exact.graphs import decide_colouring, is_colouring
from knowclust.backends.exact.packing import refute_by_geometry
from knowclust.backends.exact.proofs import BACKEND
from knowclust.backends.exact.quick import refute_quickly
from knowclust.backends.sat import search as sat
from knowclust.compiler.complexity.profile import Profile
from knowclust.compiler.misses import find_misses
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import Shape
from knowclust.support.arrays import Ints, distinct
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped, poll

# Sizes, in blocks times clusters.
_BRIEF_CELLS = 1500  # Up to here SAT gets a short try first, and the engine is not worth loading.
_OPEN_CELLS = 5000  # Up to here one model holds every k.
_GROWN_CELLS = 200_000  # Up to here a diameter is decided on growing subsets before the engine is tried.
_SOLVER_CELLS = 500_000
_FEW_BLOCKS = 200  # With more, SAT is slow to add up sums.
_COUNTED_BLOCKS = 20_000  # Up to here, sorting blocks into kinds is quicker than a try of the engine.
_LIGHT_EFFORT = 0.05
_CHEAP_ROUNDS = 0
_LIGHT_ROUNDS = 2
_LIGHT_COUNTS = 6


def decide(form: NormalForm, budget: Budget, hint: Ints | None = None) -> Answer:
    """Whether the hard rules can be met, with k open or fixed. `hint` is a near miss of the engine."""
    budget = budget.for_exact_search()
    try:
        answer = _decide(form.hard(), budget, hint, thorough=True)
    except (Stopped, ChildProcessError) as reason:
        return sat.gave_up(BACKEND, budget, reason)
    return answer or sat.gave_up(BACKEND, budget)


def decide_lightly(form: NormalForm, budget: Budget) -> Answer | None:
    """For a hard form with k fixed: the answer, if the methods that do a bounded amount of work find it."""
    with suppress(Stopped, ChildProcessError):
        return _decide(form, budget, None, thorough=False)
    return None


def decide_cheaply(form: NormalForm, budget: Budget, with_witnesses: bool = True) -> Answer | None:
    """The answer, with k open or fixed, if one of the methods that come before the engine finds it."""
    form = form.at(form.k).hard() if len(form.counts) == 1 else form.hard()
    with suppress(Stopped, ChildProcessError):
        if answer := refute_quickly(form, budget):
            return answer
        if with_witnesses and (answer := _decided(poly.decide(form.model, budget))):
            return answer
        if with_witnesses and len(form.counts) == 1:
            return _before_engine(form, budget, None, _CHEAP_ROUNDS)
        if form.diameters and (answer := refute_by_geometry(form, budget)):
            return answer
        return _cheaply_at_some_count(form, budget) if with_witnesses else None
    return None


def _cheaply_at_some_count(form: NormalForm, budget: Budget) -> Answer | None:
    allowed, (upwards, downwards) = form.counts[form.counts <= form.blocks.count], directions(form, budget)
    if upwards or downwards:
        answer = decide_cheaply(form.at(int(allowed[-1 if upwards else 0])), budget)
        # `decide` tries the same k, and says what a refutation there rests on.
        return decide(form, budget) if answer and answer.labels is None else answer
    for k in _likely_counts(form, counts_left(form), None):
        poll(budget.expired)
        if (answer := decide_cheaply(form.at(k), budget)) and answer.labels is not None:
            return answer
    return None


def directions(form: NormalForm, budget: Budget) -> tuple[bool, bool]:
    """Whether a feasible k makes each greater one feasible, up to a cluster for each block, and each smaller one."""
    if form.pending or form.is_numbered or form.neighbours:
        return False, False
    profile = Profile(form.model, budget.expired)
    return profile.survives_splitting, profile.survives_merging


def _decide(form: NormalForm, budget: Budget, hint: Ints | None, thorough: bool) -> Answer | None:
    """None where the search ended undecided. Unless `thorough`, it ends after a bounded amount of work."""
    if len(form.counts) == 1:
        form = form.at(form.k).hard()
    if answer := refute_quickly(form, budget):
        return answer
    poll(budget.expired)
    if answer := _decided(poly.decide(form.model, budget)):
        return answer
    poll(budget.expired)
    if len(form.counts) > 1:
        return _open_count(form, budget, hint)
    if hint is not None and not np.array_equal(distinct(hint), np.arange(form.k)):
        hint = None
    if hint is not None and not find_misses(form, hint).broken:
        return Answer("feasible", BACKEND, hint)
    return _fixed_count(form, budget, hint, thorough)


def _colours_first(form: NormalForm) -> bool:
    return is_colouring(form) and (not form.diameters or form.blocks.count * form.k <= _GROWN_CELLS)


def _before_engine(form: NormalForm, budget: Budget, hint: Ints | None, rounds: int | None) -> Answer | None:
    cells = form.blocks.count * form.k
    if _colours_first(form) and (answer := decide_colouring(form, budget, hint, rounds)):
        return answer
    if (cells > _BRIEF_CELLS or form.blocks.count > _FEW_BLOCKS) and (answer := _by_shares(form, budget)):
        return answer
    if cells <= _BRIEF_CELLS and (answer := sat.decide_briefly(form.model, budget, hint)):
        return answer
    return refute_by_geometry(form, budget) if form.diameters else None


def _fixed_count(form: NormalForm, budget: Budget, hint: Ints | None, thorough: bool) -> Answer | None:
    cells, plain = form.blocks.count * form.k, is_colouring(form)
    rounds = None if thorough and (cells <= _BRIEF_CELLS or not form.diameters) else _LIGHT_ROUNDS
    if answer := _before_engine(form, budget, hint, rounds):
        return answer
    if hint is None and cells > _BRIEF_CELLS:
        hint, found = _run_engine(form, budget, _LIGHT_EFFORT, 0)
        if found:
            return Answer("feasible", "kmeans", hint)
    if not thorough:
        return None
    budget.progress("looking for a proof", None)
    if separates(form) and not _colours_first(form):
        answer = decide_colouring(form, budget, hint, _LIGHT_ROUNDS)
        if answer and (plain or answer.labels is None or not find_misses(form, answer.labels).broken):
            return answer
    if _has_sums(form) and (answer := decide_by_aggregation(form.model, budget)):
        return answer
    for turn in count(1) if cells > _BRIEF_CELLS else ():
        hint, found = _run_engine(form, budget, 2.0 ** min(turn - 1, 10), turn)
        if found:
            return Answer("feasible", "kmeans", hint)
        if turn == 1 and cells <= _SOLVER_CELLS and (answer := _run_solver(form, budget, hint)):
            return answer
    return _run_solver(form, budget, hint)


def _by_shares(form: NormalForm, budget: Budget) -> Answer | None:
    """Under sums alone, all that matters is how many blocks of each kind a cluster gets."""
    listed = len(form.cannot) + len(form.clauses) + len(form.spreads)
    if listed or form.neighbours or form.cluster_rules.widths or not _has_sums(form):
        return None
    if (labels := dealt(form)) is not None:
        return Answer("feasible", BACKEND, labels)
    return (
        decide_by_aggregation(form.model, budget, only_tiny=True)
        if form.blocks.count <= _COUNTED_BLOCKS
        else None
    )


def _open_count(form: NormalForm, budget: Budget, hint: Ints | None) -> Answer | None:
    allowed, (upwards, downwards) = form.counts[form.counts <= form.blocks.count], directions(form, budget)
    if upwards or downwards:
        k = int(allowed[-1 if upwards else 0])
        answer = _decide(form.at(k), budget, hint, thorough=True)
        if answer and answer.refutation and upwards and k < form.counts[-1]:
            # The must-links that rule the larger counts out are part of the proof, and it does not cite them.
            return replace(answer, refutation=Refutation())
        return answer
    counts, cells = _worth_trying(form, counts_left(form), budget), form.blocks.count * int(allowed[-1])
    if cells <= _BRIEF_CELLS and (answer := sat.decide_briefly(form.model, budget, hint)):
        return answer
    if form.diameters and (answer := refute_by_geometry(form, budget)):
        return answer
    left = dict.fromkeys(counts.tolist())
    for k in _likely_counts(form, counts, hint):
        answer = _decide(form.at(k), budget, hint, thorough=False)
        if answer and answer.status == "feasible":
            return answer
        if answer:
            del left[k]
    if len(left) > 1 and cells <= _OPEN_CELLS and not _has_sums(form):
        return _run_solver(form, budget, hint)
    share = 0.125  # Of the time left, so that one hard k cannot hide an easy one.
    while left:
        for k in list(left):
            poll(budget.expired)
            part = budget.within(share * budget.remaining()) if len(left) > 1 else budget
            answer = decide(form.at(k), part, hint)
            if answer.status == "feasible":
                return answer
            if answer.status == "infeasible":
                del left[k]
            elif budget.expired() or not part.expired():
                return answer
        share = min(1.0, 2 * share)
    return Answer("infeasible", BACKEND, refutation=Refutation())


def _worth_trying(form: NormalForm, counts: Ints, budget: Budget) -> Ints:
    """If only numbered clusters mind a merger, the others may as well be as few as `counts` allow."""
    if form.pending or not form.is_numbered:
        return counts
    rules = form.cluster_rules
    if not Profile(
        replace(form, cluster_rules=rules.take(rules.cluster < 0)).model, budget.expired
    ).survives_merging:
        return counts
    return counts[: np.searchsorted(counts, rules.cluster.max() + 2) + 1]


def _likely_counts(form: NormalForm, counts: Ints, hint: Ints | None) -> list[int]:
    """A few of the counts, spread out: first the hint's and any that leave just one clustering to check."""
    first = [1, form.blocks.count, *([] if hint is None else [int(hint.max()) + 1])]
    places = np.geomspace(1, min(len(counts), 1000), _LIGHT_COUNTS).astype(np.int64) - 1
    return list(dict.fromkeys([*(k for k in first if k in counts), *counts[places].tolist()]))


def _run_engine(form: NormalForm, budget: Budget, effort: float, turn: int) -> tuple[Ints, bool]:
    from knowclust.backends.kmeans.search import search

    poll(budget.expired)
    wanted = {"first_valid": True}  # Any valid clustering will do.
    attempt = search(
        form, replace(budget, effort=budget.effort * effort, seed=budget.seed + turn, options=wanted)
    )
    return attempt.labels, attempt.feasible


def _run_solver(form: NormalForm, budget: Budget, hint: Ints | None) -> Answer | None:
    """CP-SAT has a linear relaxation, which sums need; on clauses alone CaDiCaL is the quicker."""
    from knowclust.backends import cpsat

    poll(budget.expired)
    if form.diameters and is_colouring(form) and (answer := decide_colouring(form, budget, hint, None)):
        return answer
    if _has_sums(form) and cpsat.fits(form.model):
        return _decided(cpsat.decide(form.model, budget, hint))
    answer = sat.decide(form.model, budget, hint)
    return answer if form.blocks.count * int(form.counts[-1]) <= _BRIEF_CELLS else _decided(answer)


def _has_sums(form: NormalForm) -> bool:
    rules = form.cluster_rules
    shapes = rules.shape[rules.formulas.owners[rules.formulas.node >= 0]]
    linear = rules.atoms.width[rules.formulas.node[rules.formulas.node >= 0]] < 0
    return bool(form.pending) or bool((linear & (shapes != Shape.CLIQUE) & (shapes != Shape.BICLIQUE)).any())


def _decided(answer: Answer | None) -> Answer | None:
    return None if answer is None or answer.status == "unknown" else answer
