"""The fewest moves under rules about sums, such as fair shares or capacities, on any number of rows.

Rows that bring the same to every sum are of one kind. A small integer program settles how many of each kind each
cluster keeps, and then a flow for each kind picks the rows.
"""

import math
from typing import Any

import numpy as np

from knowclust.backends.cpsat.formula import CpSatFormula
from knowclust.backends.cpsat.runner import run
from knowclust.backends.exact.aggregation import Aggregation
from knowclust.backends.repair.layout import Origin
from knowclust.backends.repair.sizes import hand_over
from knowclust.backends.repair.tree import Finding
from knowclust.compiler.boolean.formula import TRUE
from knowclust.support.arrays import Ints, Sets
from knowclust.support.budget import Budget

_WORK = 1.0  # In CP-SAT's units.
_ROUTES = 2000
_SHARES = np.array([0.1, 0.3, 0.6])  # A route's first rows are the ones nearest its end, and cost less.
_SAMPLE_ROWS = 200


def mend_counts(origin: Origin, labels: Ints, budget: Budget) -> Finding:
    """Move loose blocks until as many of the rules hold as leave few kinds. The others are not looked at.

    If every block is loose, `labels` must be `Origin.gathered`, and the bound holds for the whole form.
    """
    aggregation = Aggregation.of(origin.form.hard().model, budget)
    if not aggregation.terms:
        return Finding(None, 0)
    k, formula, blocks = origin.k, CpSatFormula(), aggregation.types
    kind = np.empty(len(blocks.members), np.int64)
    kind[blocks.members] = blocks.owners
    groups = [origin.loose_groups(labels, kind == index) for index in range(len(blocks))]
    loose = np.array([group.sizes for group in groups]).T  # Clusters, and last no cluster, by kinds.
    held = np.bincount((labels * len(blocks) + kind)[~origin.loose], minlength=k * len(blocks)).reshape(k, -1)
    taken, given = aggregation.encode(formula).T, formula.integers(loose[:k])
    for place in np.ndindex(taken.shape):
        _bound(formula, [taken[place]], [], held[place], held[place] + loose[:, place[1]].sum())
        _bound(formula, [], [taken[place], given[place]], None, -(held + loose[:k])[place])
    formula.minimise(given.ravel(), np.ones(given.size, np.int64))
    fewest = run(formula, budget, _WORK * budget.effort, prove_bound=True, linearization_level=2)
    bound = math.inf if fewest.status == "infeasible" else origin.forced + fewest.bound
    bound = bound if origin.loose.all() else 0
    if fewest.values is None:
        return Finding(None, bound)

    _bound(formula, given.ravel().tolist(), [], None, fewest.values[given].sum())
    formula.hint(np.arange(1, len(fewest.values)), fewest.values[1:])
    _price_routes(formula, origin, groups, taken, given, held + loose[:k])
    nearest = run(formula, budget, _WORK * budget.effort / 4, linearization_level=2, relative_gap_limit=0.01)
    gains = (fewest.values if nearest.values is None else nearest.values)[taken] - held - loose[:k]
    for group, gain in zip(groups, gains.T, strict=True):
        give, take = np.r_[np.maximum(-gain, 0), group.sizes[k]], np.maximum(gain, 0)
        if take.any():
            labels = hand_over(origin, labels, group, np.array([give, give]), np.array([take, take]), budget)
    return Finding(labels, bound)


def _bound(formula: CpSatFormula, added: list[Any], subtracted: list[Any], low: Any, high: Any) -> None:
    weights = np.repeat([1, -1], [len(added), len(subtracted)])
    formula.linear(
        TRUE, np.array([*added, *subtracted])[:, None], weights, None if low is None else int(low), int(high)
    )


def _price_routes(
    formula: CpSatFormula, origin: Origin, groups: list[Sets], taken: Ints, given: Ints, had: Ints
) -> None:
    """Minimise about what the moves add to the sum of squares. Only routes to near clusters have their own price."""
    k, terms = origin.k, []
    near = min(k - 1, _ROUTES // max(1, sum(np.count_nonzero(group.sizes[:k]) for group in groups)))
    for index, group in enumerate(groups):
        arrivals: list[list[Any]] = [[] for _ in range(k)]
        for home in np.flatnonzero(group.sizes[:k]).tolist():
            squares = origin.squares(group[home][:: 1 + group.sizes[home] // _SAMPLE_ROWS])
            prices = np.quantile(squares - squares[:, home, None], _SHARES.cumsum() - _SHARES / 2, axis=0)
            targets = [target for target in np.argsort(prices[0], kind="stable").tolist() if target != home]
            usual, flows = prices[1, targets[near:]].mean() if targets[near:] else prices.max(), []
            for target in targets[:near]:
                for share, price in zip(_SHARES, prices[:, target], strict=True):
                    flows.append(
                        flow := formula.integers(np.array([math.ceil(share * group.sizes[home])]))[0]
                    )
                    arrivals[target].append(flow)
                    terms.append((price - usual, flow))
            _bound(formula, flows, [given[home, index]], None, 0)
            terms.append((usual, given[home, index]))
        for target, flows in enumerate(arrivals):
            _bound(formula, flows, [taken[target, index], given[target, index]], None, -had[target, index])
    largest = max((abs(price) for price, _ in terms), default=0.0) or 1.0
    formula.minimise(
        np.array([v for _, v in terms], np.int64),
        np.array([round(1e4 * p / largest) for p, _ in terms], np.int64),
    )
