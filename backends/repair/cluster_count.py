"""Repair, beginning with the choice of how many clusters there are to be, and which of the old ones stay."""

import heapq
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends import exact
from knowclust.backends.answer import Answer, Refutation, noting_unconfirmed
from knowclust.backends.repair.bounds import lower_bound
from knowclust.backends.repair.instance import Instance
from knowclust.backends.repair.portfolio import repair_at
from knowclust.backends.repair.tuning import RepairTuning
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import SumOfSquares
from knowclust.support.arrays import Ints, offsets
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped

NAME = "repair"


@dataclass(frozen=True, eq=False)
class _Result:
    labels: Ints | None  # Of rows.
    was: Ints  # Each cluster's old number.
    moved: float
    bound: float


def repair(model: Model, labels: Ints, budget: Budget, keeps_numbers: bool | None = None) -> Answer:
    """Meet the hard rules by moving the fewest rows of `labels`, and with that at the least cost.

    A row labelled -1 is new, and never counts. The number of clusters changes only where that saves a move, and then by as
    little as it can. With `keeps_numbers`, the default where rules speak of clusters by number, only the last are dissolved.
    `details` has `moved`, the number of rows; `least`, whether no fewer would do; `at_least`, a proved bound on it;
    and `was`, each cluster's old number, which differs only where the last ones fill the place of dissolved ones.
    """
    budget, labels = budget.for_exact_search(), np.asarray(labels, np.int64)
    model, tuning = model.optimising(SumOfSquares(model.metric, model.weights)), budget.tuned(RepairTuning)
    count, counts = int(labels.max()) + 1, model.counts[model.counts <= model.components.count]
    nearest = counts[np.argsort(np.abs(counts - count), kind="stable")]
    # A new cluster takes a row at least, and a dissolved one gives up all of its own.
    # Until the answer, new rows count as moved wherever they go.
    new, given_up = int(np.count_nonzero(labels < 0)), offsets(np.sort(np.bincount(labels[labels >= 0])))
    at_least = np.maximum(new + given_up[np.maximum(count - nearest, 0)], nearest - count)
    keeps_numbers = model.is_numbered if keeps_numbers is None else keeps_numbers
    results, witness, untried = list[_Result](), None, np.ones(len(nearest), np.bool_)

    def may_save(at: int, fewest: float) -> bool:
        """Whether the bounds leave room for fewer moves at this count. New clusters often need many rows."""
        if at_least[at] < fewest < math.inf and nearest[at] > count:
            at_least[at] = max(at_least[at], _bound_with_more(model.at(int(nearest[at])), labels, budget))
        return at_least[at] < fewest

    for at, k in enumerate(nearest[: tuning.nearest_counts].tolist()):
        fewest = min((result.moved for result in results), default=math.inf)
        is_open = any(result.bound < math.inf for result in results)
        if is_open and (
            budget.expired() or (fewest - new > tuning.nearest_counts and model.n > tuning.dissolved_rows)
        ):
            break
        if may_save(at, fewest):
            results.append(_with_count(model.at(k), labels, budget, keeps_numbers))
            untried[at] = False
        if not is_open and results[-1].bound == math.inf and witness is None and len(counts) > 1:
            witness = exact.decide(model.hard(), budget)
            if witness.labels is None:
                return witness
    if all(result.bound == math.inf for result in results):
        if witness is None or witness.labels is None:
            return exact.refute_quickly(model, budget) or Answer("infeasible", NAME, refutation=Refutation())
        results.append(_with_count(model.at(int(witness.labels.max()) + 1), labels, budget, keeps_numbers))
    best = min(results, key=lambda result: result.moved)  # The first of them is the nearest.
    unsettled = np.flatnonzero(untried & (at_least < best.moved))
    for at in unsettled.tolist() if len(unsettled) * model.n <= tuning.bounded_rows else ():
        if budget.expired():
            break
        may_save(at, best.moved)
    bound = min(at_least[untried].min(initial=model.n), *(result.bound for result in results))
    answer = _answer(replace(best, moved=best.moved - new), max(bound - new, 0))
    return answer if answer.details.get("least") else noting_unconfirmed(answer, budget)


def _bound_with_more(model: Model, labels: Ints, budget: Budget) -> int:
    """Where no cluster is dissolved."""
    with suppress(Stopped):
        return (
            int(min(lower_bound(Instance(model, labels, budget)), model.n)) if len(model.counts) else model.n
        )
    return 0


def _answer(best: _Result, bound: float) -> Answer:
    if best.labels is None:
        return Answer("unknown", NAME, note="the search was stopped before it had found a repair")
    moved, at_least = int(best.moved), int(bound)
    details = {"moved": moved, "least": moved <= at_least, "at_least": at_least, "was": best.was}
    return Answer("feasible", NAME, best.labels, details=details)


def _with_count(model: Model, labels: Ints, budget: Budget, keeps_numbers: bool) -> _Result:
    if not len(model.counts) or model.components.count < model.k:
        return _Result(None, np.arange(0), math.inf, math.inf)
    sizes, results, bound = np.bincount(labels[labels >= 0], minlength=model.k), list[_Result](), math.inf
    new, surplus = len(labels) - int(sizes.sum()), len(sizes) - model.k
    for tries, dissolved in enumerate(_choices(sizes, surplus, keeps_numbers or model.is_numbered)):
        dissolved_rows = new + int(sizes[dissolved].sum())
        if results and (
            dissolved_rows > min(r.moved for r in results)
            or tries * (model.n + 500) > budget.tuned(RepairTuning).dissolved_rows
            or budget.expired()
        ):
            bound = min(bound, dissolved_rows)
            break
        was, gone = np.arange(model.k), np.isin(np.arange(len(sizes)), dissolved)
        was[gone[: model.k]] = model.k + np.flatnonzero(~gone[model.k :])
        number = np.full(len(sizes) + 1, -1)
        number[was] = np.arange(model.k)
        instance = Instance(model, number[labels] if dissolved else labels, budget)
        done = repair_at(instance)
        rows = None if done.labels is None else instance.clustering(done.labels).labels
        moved = math.inf if done.labels is None else instance.moved(done.labels)
        results.append(_Result(rows, was, moved, done.bound))
        bound = min(bound, done.bound)
        if rows is None:
            if dissolved and done.bound < math.inf:  # The untried choices might move fewer rows.
                bound = min(bound, dissolved_rows)
            break
    if surplus and model.is_numbered and not keeps_numbers and bound < math.inf:  # Other choices were open.
        bound = min(bound, new + int(np.sort(sizes)[:surplus].sum()))
    fewest = min(result.moved for result in results)
    best, *tied = (result for result in results if result.moved == fewest)
    if tied and fewest < math.inf:
        best = min(best, *tied, key=lambda result: model.cost(Clustering.of(np.asarray(result.labels))))
    return replace(best, bound=bound)


def _choices(sizes: Ints, surplus: int, keeps_numbers: bool) -> Iterator[list[int]]:
    """The sets of clusters that could be dissolved, from the fewest rows up."""
    if not surplus or keeps_numbers:
        yield list(range(len(sizes) - surplus, len(sizes)))
        return
    order, first = np.argsort(sizes, kind="stable"), tuple(range(surplus))
    waiting, seen = [(0, first)], {first}
    while waiting:
        _, ranks = heapq.heappop(waiting)
        yield order[list(ranks)].tolist()
        for place, (rank, after) in enumerate(zip(ranks, (*ranks[1:], len(sizes)), strict=True)):
            if rank + 1 < after and (larger := (*ranks[:place], rank + 1, *ranks[place + 1 :])) not in seen:
                seen.add(larger)
                heapq.heappush(waiting, (int(sizes[order[list(larger)]].sum()), larger))
