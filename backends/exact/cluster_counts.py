"""Which numbers of clusters are feasible: by bisection where feasibility is monotone in k, else one k at a time."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from knowclust.backends.exact.counting import counts_left
from knowclust.backends.exact.portfolio import decide, decide_lightly, monotony
from knowclust.backends.exact.quick_refutations import refute_quickly
from knowclust.compiler.model.model import Model
from knowclust.support.arrays import Bools
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped

Ranges = tuple[tuple[int, int], ...]  # Inclusive, in order.

_SHARES = (1 / 16, 1 / 4, 1.0)  # Of the time left, for one k, on each further try.


@dataclass(frozen=True)
class Counts:
    """Each k from 1 to the number of rows is in just one of these. The feasible ones need not be consecutive."""

    feasible: Ranges
    infeasible: Ranges
    unknown: Ranges

    def to_dict(self) -> dict[str, list[list[int]]]:
        return {name: [list(span) for span in ranges] for name, ranges in vars(self).items()}

    def __str__(self) -> str:
        def listed(ranges: Ranges) -> str:
            return ", ".join(f"{low}" if low == high else f"{low}..{high}" for low, high in ranges)

        return "; ".join(f"{name} for k = {listed(ranges)}" for name, ranges in vars(self).items() if ranges)


def feasible_counts(model: Model, budget: Budget) -> Counts:
    """Under all the hard rules. To look past a `clusters` line, leave it out with `model.hard(statements)`."""
    model, budget = model.hard(), budget.for_exact_search()
    feasible, unknown = np.zeros((2, model.n + 1), np.bool_)
    if refute_quickly(model, budget) is None:
        unknown[counts_left(model, budget)] = True
    upwards = downwards = False
    with suppress(Stopped):
        upwards, downwards = monotony(model, budget)
    for share in (None, *_SHARES):  # The easy values first, so that the hard ones cannot use up their time.
        untried = unknown.copy()
        while untried.any() and not budget.expired():
            k = _next_count(untried, upwards or downwards)
            untried[k], fixed = False, model.at(k).hard()
            answer = decide_lightly(fixed, budget) if share is None else decide(fixed, budget.share(share))
            if answer is not None and answer.status != "unknown":
                holds = answer.status == "feasible"
                above, below = (upwards, downwards) if holds else (downwards, upwards)
                same = slice(0 if below else k, None if above else k + 1)
                feasible[same] |= unknown[same] & holds
                unknown[same] = untried[same] = False
    return Counts(_ranges(feasible), _ranges(~feasible & ~unknown), _ranges(unknown))


def _next_count(untried: Bools, monotone: bool) -> int:
    """The least k, or where one answer settles many a bisection that leans to few clusters, which cost less."""
    if not monotone:
        return int(untried.argmax())
    counts = np.flatnonzero(untried)
    return int(counts[min(len(counts) // 2, counts[0])])


def _ranges(chosen: Bools) -> Ranges:
    edges = np.flatnonzero(np.diff(np.r_[False, chosen[1:], False])).tolist()
    return tuple((low + 1, high) for low, high in zip(edges[::2], edges[1::2], strict=True))
