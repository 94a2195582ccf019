"""The fewest moves that bring every cluster within its bounds on size: a transportation problem.

As many rows move as the clusters have too many, or as they have too few, whichever is more. So each cluster only
gives or only takes. Which rows go where is a minimum-cost flow, by their distances to the old centres.
"""

import numpy as np

from knowclust.backends.repair.instance import Instance
from knowclust.compiler.terms.linear import Linear
from knowclust.support.arrays import Floats, Ints, Sets, filled, runs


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
    from knowclust.backends.kmeans.bounded import Sizes  # These load Numba.
    from knowclust.backends.kmeans.flow import reassigned

    givers, takers = np.flatnonzero(give[1]), np.flatnonzero(take[1])
    give, take, groups = give[:, givers], take[:, takers], groups.take(givers)
    total = int(max(give[0].sum(), take[0].sum()))
    # The network has a node for each giver, which holds those that stay, and then one for each taker.
    components, home, away = groups.members, groups.owners, len(givers) + np.arange(len(takers))
    given, taken = filled(give[0], give[1], total), filled(take[0], take[1], total)
    least, most = np.hstack([groups.sizes - give[::-1], take])
    sizes, duals = Sizes(np.r_[groups.sizes - given, taken], least, most), np.zeros(len(least))
    node = home.copy()  # Any solution will do to start from.
    node[runs(groups.starts[:-1], given)] = np.repeat(away, taken)
    # A sample gives the dual variables, after which each random part needs few augmenting paths.
    order, width = np.random.default_rng(0).permutation(len(node)), 1 + len(takers)
    parts = np.array_split(order, 1 + len(order) * instance.k // instance.tuning.chunk_cells)
    for part in [order[: instance.tuning.dual_sample // width], *parts]:
        if instance.budget.expired():
            break
        choices = np.column_stack([home[part], np.tile(away, (len(part), 1))])
        squares = instance.squares(components[part])
        costs = np.column_stack([squares[np.arange(len(part)), labels[components[part]]], squares[:, takers]])
        own_first = (np.arange(width) + (choices == node[part, None]).argmax(axis=1)[:, None]) % width
        choices, costs = (np.take_along_axis(table, own_first, axis=1) for table in (choices, costs))
        node[part] = reassigned(choices, costs, duals, sizes, instance.budget)[0]
    repaired, leaves = labels.copy(), node != home
    repaired[components[leaves]] = takers[node[leaves] - len(givers)]
    return repaired
