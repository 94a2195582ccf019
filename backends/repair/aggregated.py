"""The fewest moves under rules about sums, such as fair shares or capacities, on any number of rows.

Rows with the same coefficients in every sum are of one type. A small integer program settles how many of each type
each cluster keeps, and then a transportation problem for each type picks the rows.
"""

import math
from typing import Any

import numpy as np

from knowclust.backends.cpsat.formula import CpSatFormula
from knowclust.backends.cpsat.runner import run
from knowclust.backends.exact.aggregation import Aggregation
from knowclust.backends.repair.instance import Finding, Instance
from knowclust.backends.repair.transportation import transport
from knowclust.compiler.boolean.formula import TRUE
from knowclust.compiler.terms.linear import Linear
from knowclust.support.arrays import Ints, Sets


def repair_sums(instance: Instance, labels: Ints) -> Finding:
    """Move free components until as many of the rules hold as leave few types. The labels may break the others.

    If every component is free, `labels` must be the instance's `start`, and the bound holds for the whole model.
    """
    budget, work = instance.budget, instance.tuning.cpsat_work * instance.budget.effort
    aggregation = Aggregation.of(instance.hard, budget)
    if all(isinstance(term, Linear) and term.is_size.all() for term in aggregation.terms):
        return Finding(None, 0)  # The transportation problem alone does as well.
    k, formula, types = instance.k, CpSatFormula(), aggregation.types
    type_of = np.empty(len(types.members), np.int64)
    type_of[types.members] = types.owners
    groups = [instance.free_by_cluster(labels, type_of == index) for index in range(len(types))]
    free = np.array([group.sizes for group in groups]).T  # Clusters, and last no cluster, by types.
    cells = (labels * len(types) + type_of)[~instance.is_free]
    held = np.bincount(cells, minlength=k * len(types)).reshape(k, -1)
    taken, given = aggregation.encode(formula).T, formula.integers(free[:k])
    for place in np.ndindex(taken.shape):
        _add_sum(formula, [taken[place]], [], held[place], held[place] + free[:, place[1]].sum())
        _add_sum(formula, [], [taken[place], given[place]], None, -(held + free[:k])[place])
    formula.minimise(given.ravel(), np.ones(given.size, np.int64))
    fewest = run(formula, budget, work, prove_bound=True, linearization_level=2)
    bound = math.inf if fewest.status == "infeasible" else instance.forced + fewest.bound
    bound = bound if instance.is_free.all() else 0
    if fewest.values is None:
        return Finding(None, bound)

    counts = fewest.values
    if near := min(k - 1, instance.tuning.routes // max(1, int(np.count_nonzero(free[:k])))):
        _add_sum(formula, given.ravel().tolist(), [], None, counts[given].sum())
        formula.hint(np.arange(1, len(counts)), counts[1:])
        _price_routes(formula, instance, groups, taken, given, held + free[:k], near)
        nearest = run(formula, budget, work / 4, linearization_level=2, relative_gap_limit=0.01)
        counts = counts if nearest.values is None else nearest.values
    gains = counts[taken] - held - free[:k]
    for group, gain in zip(groups, gains.T, strict=True):
        give, take = np.r_[np.maximum(-gain, 0), group.sizes[k]], np.maximum(gain, 0)
        if take.any():
            labels = transport(instance, labels, group, np.array([give, give]), np.array([take, take]))
    return Finding(labels, bound)


def _add_sum(formula: CpSatFormula, added: list[Any], subtracted: list[Any], low: Any, high: Any) -> None:
    weights = np.repeat([1, -1], [len(added), len(subtracted)])
    formula.linear(
        TRUE, np.array([*added, *subtracted])[:, None], weights, None if low is None else int(low), int(high)
    )


def _price_routes(
    formula: CpSatFormula,
    instance: Instance,
    groups: list[Sets],
    taken: Ints,
    given: Ints,
    had: Ints,
    near: int,
) -> None:
    """Minimise about what the moves add to the sum of squares. Only routes to the `near` nearest have their own price."""
    k, terms, shares = instance.k, [], np.array(instance.tuning.route_shares)
    for index, group in enumerate(groups):
        arrivals: list[list[Any]] = [[] for _ in range(k)]
        for home in np.flatnonzero(group.sizes[:k]).tolist():
            squares = instance.squares(group[home][:: 1 + group.sizes[home] // instance.tuning.route_sample])
            prices = np.quantile(squares - squares[:, home, None], shares.cumsum() - shares / 2, axis=0)
            targets = [target for target in np.argsort(prices[0], kind="stable").tolist() if target != home]
            usual, flows = prices[1, targets[near:]].mean() if targets[near:] else prices.max(), []
            for target in targets[:near]:
                for share, price in zip(shares, prices[:, target], strict=True):
                    flow = formula.integers(np.array([math.ceil(share * group.sizes[home])]))[0]
                    flows.append(flow)
                    arrivals[target].append(flow)
                    terms.append((price - usual, flow))
            _add_sum(formula, flows, [given[home, index]], None, 0)
            terms.append((usual, given[home, index]))
        for target, flows in enumerate(arrivals):
            _add_sum(formula, flows, [taken[target, index], given[target, index]], None, -had[target, index])
    largest = max((abs(price) for price, _ in terms), default=0.0) or 1.0
    formula.minimise(
        np.array([v for _, v in terms], np.int64),
        np.array([round(1e4 * p / largest) for p, _ in terms], np.int64),
    )
