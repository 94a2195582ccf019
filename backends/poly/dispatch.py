"""Sends a model to its family's algorithm."""

from collections.abc import Callable
from dataclasses import replace

from knowclust.backends.answer import Answer, Refutation, gave_up
from knowclust.backends.poly import choice_sets, connected, counts, links, neighbour, one_axis, two_clusters
from knowclust.backends.poly.outcome import Outcome
from knowclust.compiler.complexity import Family
from knowclust.compiler.complexity.profile import Profile, ProfileLimits
from knowclust.compiler.complexity.recognise import easy_family
from knowclust.compiler.model.model import Model
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped, poll

_ALGORITHMS: dict[Family, Callable[[Profile], Outcome | None]] = {
    Family.NO_COUNT: links.no_count,
    Family.ONE_CLUSTER: links.one_cluster,
    Family.FINEST: links.finest_partition,
    Family.NO_RULES: links.merge_components,
    Family.MUST_LINKS: links.merge_components,
    Family.SIDES: links.colour,
    Family.LOW_DEGREE: links.colour,
    Family.INDUCTIVE: links.colour,
    Family.ML_DNF: links.try_alternatives,
    Family.TWO_CLUSTERS: two_clusters.by_parity,
    Family.TWO_SIZES: two_clusters.with_sizes,
    Family.TWO_COUNTS: two_clusters.with_counts,
    Family.TWO_DNF: two_clusters.try_alternatives,
    Family.TWO_SAT: two_clusters.by_implications,
    Family.TWO_XOR: two_clusters.by_elimination,
    Family.NESTED_COUNTS: counts.round_robin,
    Family.NUMBERED_SIZES: counts.fill_numbered,
    Family.ONE_AXIS: one_axis.sweep,
    Family.ONE_AXIS_SIZES: one_axis.cut_into_runs,
    Family.ONE_WINDOW: one_axis.sweep_intervals,
    Family.NEIGHBOUR: neighbour.split_forest,
    Family.CONNECTED: connected.split_islands,
    Family.ML_CHOICE: choice_sets.gather_round_cycles,
    Family.CL_CHOICE: choice_sets.colour_one_choice,
    Family.CL_CHOICE_TWO: choice_sets.alternate,
}
_ROWS_OVER_ALL_COUNTS = 50_000_000  # Rules that use k are lowered anew for each k, up to this much work.


def decide(model: Model, budget: Budget) -> Answer | None:
    """Whether the hard rules can be met, with k open or fixed. None outside the polynomial families."""
    if (model := model.hard()).is_selective:
        return None
    model = model if model.candidates is None else model.lowered()
    try:
        return _for_each_count(model, budget) if model.pending else _decide(model, budget)
    except Stopped:
        return gave_up("poly", budget)


def _decide(model: Model, budget: Budget) -> Answer | None:
    profile = Profile(model, budget.expired, budget.tuned(ProfileLimits))
    family = easy_family(profile)
    outcome = None if family is None else _ALGORITHMS[family](profile)
    if outcome is None:
        return None
    if not isinstance(outcome, Refutation):
        return Answer("feasible", "poly", profile.pins.renumbered(outcome))
    if outcome.statements is not None:
        statements = outcome.statements.union(profile.pins.origins.tolist())
        outcome = replace(outcome, statements=frozenset(origin for origin in statements if origin >= 0))
    return Answer("infeasible", "poly", refutation=outcome)


def _for_each_count(model: Model, budget: Budget) -> Answer | None:
    if len(model.counts) == 1:
        return _decide(model.at(model.k), budget)
    relaxed = _decide(model.relaxed(), budget)
    if relaxed is not None and relaxed.status == "infeasible":
        return relaxed
    for tried, k in enumerate(model.counts):
        poll(budget.expired)
        answer = _decide(model.at(int(k)), budget) if tried * model.n <= _ROWS_OVER_ALL_COUNTS else None
        if answer is None or answer.status == "feasible":
            return answer
    return Answer("infeasible", "poly", refutation=Refutation())
