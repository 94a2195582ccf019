"""The p-median and uncapacitated facility location problems: swaps, in turn with a Lagrangian bound and its heuristic."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from knowclust.backends.location.bound import LagrangianBound
from knowclust.backends.location.costs import Costs, boxed, cheapest, cost
from knowclust.backends.location.swaps import Lists, Swaps
from knowclust.backends.location.tuning import LocationTuning
from knowclust.compiler.model.objectives import TOLERANCE
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.jit import kernel
from knowclust.support.reference import Box, borrowed

_SLICE_WORK = 2e8  # How long a kernel may keep Ctrl-C waiting.
_STEPS_A_HEURISTIC = 25


class Opened(NamedTuple):
    sites: Ints
    cost: float
    bound: float | None = None


def spread_sites(costs: Costs, anchors: Ints, count: int, rng: Generator) -> Ints:
    """As k-means++ (Arthur and Vassilvitskii), by the costs. `anchors` has a row near each site."""
    sites = np.empty(count, np.int64)
    _draw_sites(boxed(costs), anchors, rng.random(count), sites)
    return sites


@kernel
def _draw_sites(box: Box, anchors: Ints, draws: Floats, sites: Ints) -> None:
    costs: Costs = borrowed(box)
    odds = np.full(len(anchors), costs.far)
    for place in range(len(sites)):
        left, j = draws[place] * odds.sum(), 0
        for other in range(len(odds)):
            if odds[other] > 0 and left >= 0:
                j, left = other, left - odds[other]
        sites[place], odds[j] = j, 0.0
        for other in range(len(odds)):
            odds[other] = min(odds[other], cost(costs, anchors[other], j) + 1e-30 * costs.far)


def least_median(
    costs: Costs, opening: Floats, counts: tuple[int, int], start: Ints, budget: Budget, grain: float | None
) -> Opened:
    """From so many sites to so many, each at its `opening` cost.

    Every cost is a whole multiple of `grain`, which may be 0. With None, the caller has no use for a bound.
    """
    tuning, rng, (n, m) = budget.tuned(LocationTuning), np.random.default_rng(budget.seed), costs.shape
    # Low effort is for speed, so the work falls faster than it does.
    effort = budget.effort * min(budget.effort, 1.0)
    allowance = min(tuning.swap_work, tuning.swap_work_a_pair * n * m) * effort
    rounds = max(1, round(tuning.swap_rounds * min(budget.effort, 1.0)))
    best, bound, floor, listed = Opened(start, math.inf), None, -math.inf, start[:0]

    lowest = float(
        np.sort(opening)[: counts[0]].sum() + np.sort(opening)[counts[0] : counts[1]].clip(max=0).sum()
    )

    def offer(sites: Ints, work: float) -> None:
        nonlocal best
        best = min(
            best, Opened(*swaps.improve(sites, work, tuning.swap_temperature, rng)), key=lambda x: x.cost
        )

    def is_done() -> bool:
        return max(floor, lowest) >= best.cost - TOLERANCE * abs(best.cost) or budget.expired()

    for done in range(rounds):
        budget.progress("swapping centres", done / rounds)
        if not np.array_equal(listed, best.sites):
            lists = Lists.of(costs, listed := best.sites, tuning.listed_rank)
            swaps = Swaps(costs, lists, opening, counts)
        # The first rounds are short, since the bound may soon end the search.
        work = allowance * 2 * (done + 0.5) / rounds**2 * (1.0 if done or rounds == 1 else 0.2)
        for _ in range(slices := math.ceil(work / _SLICE_WORK) or 1):
            if best.cost == math.inf or not is_done():
                offer(best.sites, work / slices)
        if is_done():
            break
        if grain is None or budget.effort < tuning.bound_effort or best.cost >= costs.far:
            continue
        if bound is None:
            first, second = (np.minimum(cheapest(costs, best.sites, rank)[1], costs.far) for rank in (1, 2))
            middle = np.minimum((first + second) / 2, first + abs(best.cost) / n)
            bound = LagrangianBound(middle, opening, counts, tuning.bound_patience)
        affordable = (allowance / rounds + 1e7) / (2 * len(lists.rows) + 3e4)
        for _ in range(math.ceil(min(tuning.bound_iterations, affordable) / _STEPS_A_HEURISTIC)):
            if not (bound.has_converged or is_done()):
                before = best.cost
                offer(bound.iterate(lists, best.cost, _STEPS_A_HEURISTIC), 0.0)
                floor = max(floor, math.ceil(bound.value / grain) * grain if grain else bound.value)
                if best.cost < before:
                    bound.step = max(bound.step, 0.05)
        if is_done():
            break
    return best._replace(bound=max(floor, lowest))
