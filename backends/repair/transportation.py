"""The fewest moves that bring every cluster within its bounds on size: a transportation problem.

As many rows move as the clusters have too many, or as they have too few, whichever is more. So each cluster only
gives or only takes. Which rows go where is a flow of least cost, to the old centres.
"""

import numpy as np

from knowclust.backends.repair.instance import Instance
from knowclust.compiler.terms.linear import Linear
from knowclust.support.arrays import Floats, Ints, Sets, distinct
from knowclust.support.flows import minimum_cost_flow


def multipliers(instance: Instance) -> tuple[Floats, float]:
    """A Lagrange multiplier of 0 or 1 on each cluster's rows, and the most that they come to when sizes are right.

    Moves plus multipliers less that sum is still a bound on the moves, and it favours those that also help the sizes.
    """
    low, high = instance.hard[Linear].size_bounds(instance.model.n, instance.k)
    sizes = np.bincount(instance.previous + 1, minlength=instance.k + 1)[1:]
    over, under = sizes > high, sizes < low
    if (sizes - high)[over].sum() >= (low - sizes)[under].sum():
        return over.astype(float), float(high[over].sum())
    return (~under).astype(float), float(instance.model.n - low[under].sum())


def repair_sizes(instance: Instance, labels: Ints) -> Ints:
    """These labels of components, after moving only free ones. Unchanged if those are too few."""
    k, groups = instance.k, instance.free_by_cluster(labels)
    low, high = instance.hard[Linear].size_bounds(instance.model.n, k)
    sizes = np.bincount(labels, instance.components.sizes, k) - np.bincount(labels[groups[k]], minlength=k)
    over, under = np.r_[np.maximum(sizes - high, 0), groups.sizes[k]], np.maximum(low - sizes, 0)
    if over.sum() >= under.sum():
        give, take = np.array([over, over]), np.array([under, np.maximum(high - sizes, 0)])
    else:
        give, take = np.array([over, np.r_[np.maximum(sizes - low, 0), over[-1]]]), np.array([under, under])
    give[1] = np.minimum(give[1], groups.sizes)
    total = int(max(over.sum(), under.sum()))
    if (
        not total
        or (give[0] > give[1]).any()
        or (low > high).any()
        or min(give[1].sum(), take[1].sum()) < total
    ):
        return labels
    return transport(instance, labels, groups, give.astype(np.int64), take.astype(np.int64))


def transport(instance: Instance, labels: Ints, groups: Sets, give: Ints, take: Ints) -> Ints:
    """Move as few components as these quotas allow, from the `groups` to the clusters, at the least cost.

    `give` and `take` each have a row of least and a row of most. The last group is of dissolved clusters.
    """
    givers, takers = np.flatnonzero(give[1]).tolist(), np.flatnonzero(take[1])
    give, take = give[:, givers], take[:, takers]
    total = int(max(give[0].sum(), take[0].sum()))

    def costs(components: Ints, targets: Ints) -> Floats:
        homes = distinct(labels[components])
        squares = instance.squares(components, np.r_[targets, homes])
        own = squares[np.arange(len(components)), len(targets) + np.searchsorted(homes, labels[components])]
        return squares[:, : len(targets)] - own[:, None]

    # First, how many go from each giver to each taker: from a sample, if there are many rows.
    share = max(2, instance.tuning.arcs // (len(givers) * len(takers)))
    samples = [_sample(groups[giver], share) for giver in givers]
    components, stands_for = (np.concatenate(column) for column in zip(*samples, strict=True))
    owners = np.repeat(np.arange(len(givers)), [len(sample[0]) for sample in samples])
    flow = _least_cost_flow(costs(components, takers), stands_for, owners, give, take, total)
    repaired = labels.copy()
    for index, giver in enumerate(givers):
        if instance.budget.expired():
            return labels
        rows, sent = groups[giver], flow[owners == index]
        if len(sent) == len(rows):
            repaired[rows[sent.any(axis=1)]] = takers[sent.argmax(axis=1)[sent.any(axis=1)]]
        elif (used := np.flatnonzero(sent.any(axis=0))).size:
            parts = np.array_split(rows, 1 + len(rows) * len(used) // instance.tuning.chunk_cells)
            prices = np.vstack([costs(part, takers[used]) for part in parts])
            choice = _fill_quotas(prices, sent.sum(axis=0)[used])
            repaired[rows[choice >= 0]] = takers[used][choice[choice >= 0]]
    return repaired


def _sample(components: Ints, count: int) -> tuple[Ints, Ints]:
    """Up to `count` of these components, and how many each stands for."""
    if len(components) <= count:
        return components, np.ones(len(components), np.int64)
    chosen = np.random.default_rng(0).choice(components, count, replace=False)
    return chosen, np.diff(np.arange(count + 1) * len(components) // count)


def _least_cost_flow(costs: Floats, supply: Ints, owners: Ints, give: Ints, take: Ints, total: int) -> Ints:
    """Items by takers: how much goes each way. `give` and `take` hold the least and the most for each."""
    (items, takers), givers = costs.shape, give.shape[1]
    item, taker, giver = np.arange(items), items + np.arange(takers), items + takers + np.arange(givers)
    source, sink = giver[-1] + 1, giver[-1] + 2
    tails = np.r_[np.repeat(item, takers), giver[owners], np.full(givers, source), taker]
    heads = np.r_[np.tile(taker, items), item, giver, np.full(takers, sink)]
    room = np.r_[np.repeat(supply, takers), supply, give[1] - give[0], take[1] - take[0]]
    prices = np.zeros(len(tails), np.int64)
    prices[: costs.size] = ((costs - costs.min()) / (np.ptp(costs) or 1.0) * 2**28).ravel()
    supplies = np.r_[
        np.zeros(items, np.int64), -take[0], give[0], total - give[0].sum(), take[0].sum() - total
    ]
    flows = minimum_cost_flow(tails, heads, room, prices, supplies)
    assert flows is not None  # The total lies between the least and the most of each side.
    return flows[: costs.size].reshape(costs.shape)


def _fill_quotas(costs: Floats, quotas: Ints) -> Ints:
    """A column for each row, or -1 for one that stays at no cost, so that each column has its quota cheaply.

    Coordinate ascent on the dual: each column's price is set to what would just fill it, and in the last iteration it
    takes its rows.
    """
    priced, choice = np.ascontiguousarray(costs.T), np.full(len(costs), -1)
    stay = np.inf if quotas.sum() == len(costs) else 0.0
    if not stay:  # No column takes a row that is not among its cheapest.
        last = np.partition(priced, quotas.sum(), axis=1)[:, quotas.sum(), None]
        priced -= last
    iterations = int(np.clip(2e7 // (costs.size * len(quotas)), 2, 12))
    for iteration in range(iterations if len(quotas) > 1 else 1):
        for column, quota in enumerate(quotas):
            is_last = iteration == iterations - 1 or len(quotas) == 1
            others = priced[column + 1 :] if is_last else np.delete(priced, column, axis=0)
            other = others.min(axis=0, initial=stay) if len(others) else 0.0
            regret = np.where(choice < 0, priced[column] - other, np.inf)
            taken = np.argpartition(regret, quota - 1)[:quota]
            priced[column] -= regret[taken[-1]]
            if is_last:
                choice[taken] = column
    return choice
