"""The fewest moves under rules about sums, such as fair shares or capacities, on any number of rows.

Rows that bring the same to every sum are of one kind. A small integer program settles how many of each kind each
cluster keeps, and then a flow for each kind picks the rows.
"""

import math
from typing import Any

import numpy as np

from knowclust.backends.exact.kinds import few_kinds, state_rules
from knowclust.backends.repair.layout import Origin
from knowclust.backends.repair.sizes import hand_over
from knowclust.backends.repair.tree import Finding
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
    rules, kind, values = few_kinds(origin.form.hard(), budget)
    if not len(rules):
        return Finding(None, 0)
    from ortools.sat.python import cp_model

    from knowclust.backends.cpsat.runner import run

    k, model, blocks = origin.k, cp_model.CpModel(), Sets.grouping(kind, int(kind.max()) + 1)
    groups = [origin.loose_groups(labels, kind == index) for index in range(len(blocks))]
    loose = np.array([group.sizes for group in groups]).T  # Clusters, and last no cluster, by kinds.
    held = np.bincount((labels * len(blocks) + kind)[~origin.loose], minlength=k * len(blocks)).reshape(k, -1)
    taken = _integers(model, held, held + loose.sum(axis=0))
    given = _integers(model, 0 * held, loose[:k])
    for cluster, gifts, had in zip(taken, given, (held + loose[:k]).tolist(), strict=True):
        for count, gift, before in zip(cluster, gifts, had, strict=True):
            model.add(count + gift >= before)
    state_rules(model, rules, values, blocks, taken)
    model.minimize(moves := cp_model.LinearExpr.sum(given.ravel().tolist()))
    fewest = run(model, budget, _WORK * budget.effort, prove_bound=True, linearization_level=2)
    bound = math.inf if fewest.status == "infeasible" else origin.forced + fewest.bound
    bound = bound if origin.loose.all() else 0
    if fewest.solution is None:
        return Finding(None, bound)

    model.add(moves <= int(fewest.solution[taken.size : 2 * taken.size].sum()))
    for index, value in enumerate(fewest.solution.tolist()):
        model.add_hint(model.get_int_var_from_proto_index(index), value)
    _price_routes(model, origin, groups, taken - held - loose[:k] + given, given)
    nearest = run(model, budget, _WORK * budget.effort / 4, linearization_level=2, relative_gap_limit=0.01)
    solution = fewest.solution if nearest.solution is None else nearest.solution
    gains = solution[: taken.size].reshape(taken.shape) - held - loose[:k]
    for group, gain in zip(groups, gains.T, strict=True):
        give, take = np.r_[np.maximum(-gain, 0), group.sizes[k]], np.maximum(gain, 0)
        if take.any():
            labels = hand_over(origin, labels, group, np.array([give, give]), np.array([take, take]), budget)
    return Finding(labels, bound)


def _integers(model: Any, least: Ints, most: Ints) -> np.ndarray:
    bounds = zip(least.ravel().tolist(), most.ravel().tolist(), strict=True)
    return np.array([model.new_int_var(low, high, "") for low, high in bounds]).reshape(least.shape)


def _price_routes(
    model: Any, origin: Origin, groups: list[Sets], gained: np.ndarray, given: np.ndarray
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
                    flows.append(flow := model.new_int_var(0, math.ceil(share * group.sizes[home]), ""))
                    arrivals[target].append(flow)
                    terms.append((price - usual, flow))
            model.add(sum(flows) <= given[home, index])
            terms.append((usual, given[home, index]))
        for target, flows in enumerate(arrivals):
            model.add(sum(flows) <= gained[target, index])
    largest = max((abs(price) for price, _ in terms), default=0.0) or 1.0
    model.minimize(sum(round(1e4 * price / largest) * variable for price, variable in terms))
