"""Lower bounds on the number of moves, from each violated term as if it stood alone.

Any term has the bound of a packing of its violated entries, or of the clusters that violate it, and some kinds have a
sharper one. Where taking rows out cannot break a rule, a bound counts only undivided components, and so comes on top
of the moves that are forced.
"""

from functools import singledispatch

import numpy as np

from knowclust.backends.repair.instance import Instance
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.term import EACH, ClusterTerm, Term
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.linear import Cliques, Linear
from knowclust.compiler.terms.spread import Spread
from knowclust.support.arrays import Bools, Floats, Ints, Sets, Sparse, distinct, no_ints
from knowclust.support.geometry.queries import diametral_pairs
from knowclust.support.interrupt import poll

_ROUNDING = 1 - 1e-9  # An excess is taken to be a little less, so that rounding never adds a move.


def lower_bound(instance: Instance) -> float:
    violated = (_bound(found.term, instance) for found in instance.violated_at_start)
    return max(instance.forced, _size_bound(instance), _cluster_bound(instance), *violated)


def _size_bound(instance: Instance) -> int:
    """As many rows move as the clusters have too many, or as they have too few."""
    low, high = instance.hard[Linear].size_bounds(instance.model.n, instance.k)
    dissolved, *sizes = np.bincount(instance.previous + 1, minlength=instance.k + 1)
    return int(max(dissolved + np.maximum(sizes - high, 0).sum(), np.maximum(low - sizes, 0).sum()))


def _cluster_bound(instance: Instance) -> int:
    """Any violation takes a move. A cluster that violates a cluster term must change, and a move changes two."""
    if len(instance.divided) or not instance.violated_at_start:  # The divided move at no further cost.
        return 0
    violating = (found.clusters.members for found in instance.violated_at_start if found.clusters is not None)
    return max(1, (len(distinct(np.concatenate([no_ints(), *violating]))) + 1) // 2)


@singledispatch
def _bound(term: Term, instance: Instance) -> float:
    """Violated entries that share no component each need one of theirs to move."""
    if isinstance(term, ClusterTerm) or (scope := term.scope) is None:
        return 0
    sets = scope.renamed(instance.components.of_row)
    sets = sets.take(np.flatnonzero(sets.sizes))
    extra = instance.components.sizes * (instance.homes >= 0)
    cheapest = np.minimum.reduceat(extra[sets.members], sets.starts[:-1])
    return instance.forced + int(cheapest @ _packing(sets, instance))


def _packing(sets: Sets, instance: Instance) -> Bools:
    """Some of these sets of components that are disjoint."""
    return np.bincount(sets.owners, _first_owners(sets, instance) != sets.owners, len(sets)) == 0


def _first_owners(sets: Sets, instance: Instance) -> Ints:
    """For each entry of these sets of components, the first set that has that component."""
    first = np.full(instance.components.count, len(sets))
    np.minimum.at(first, sets.members, sets.owners)
    return first[sets.members]


def _undivided(instance: Instance) -> Clustering:
    return instance.clustering(instance.homes)


@_bound.register
def _of_cliques(term: Cliques, instance: Instance) -> float:
    """With each component in one clique only, a cluster keeps the largest of each clique's."""
    sets = Sets(term.rows.starts, term.rows.members).renamed(instance.components.of_row)
    counts = (_first_owners(sets, instance) == sets.owners) & (instance.homes[sets.members] >= 0)
    members, sizes = sets.members[counts], instance.components.sizes[sets.members[counts]]
    cell = np.unique(sets.owners[counts] * instance.k + instance.homes[members], return_inverse=True)[1]
    kept = np.zeros(len(members), np.int64)
    np.maximum.at(kept, cell, sizes)
    return instance.forced + int(sizes.sum() - kept.sum())


@_bound.register
def _of_spread(term: Spread, instance: Instance) -> float:
    """A set keeps the clusters that hold most of it."""
    held = _undivided(instance).sparse_sums(
        Sparse(term.rows.starts, term.rows.members, np.ones(len(term.rows.members)))
    )
    order = np.lexsort((-held.values, held.owners))
    rank = np.arange(len(order)) - held.starts[held.owners]
    leaving = held.totals(held.values[order] * (rank >= term.most[held.owners]))
    is_packed = _packing(term.rows.renamed(instance.components.of_row), instance)
    return instance.forced + int(max(leaving.max(), leaving @ is_packed))


@_bound.register
def _of_diameter(term: Diameter, instance: Instance) -> float:
    """Projected on its widest pair, a cluster keeps no more rows than one window as long as the bound holds."""
    undivided, needed = _undivided(instance), 0
    homes = undivided.labels[undivided.assigned]
    clusters = Sets.grouping(homes, instance.k)
    for metric, limit, entries in term.distinct_bounds():
        points, leaving, about = metric.coordinates[undivided.assigned], 0, term.cluster[entries]
        for a, b, length in zip(
            *diametral_pairs(points, homes, instance.k, limit, instance.budget.expired), strict=True
        ):
            if EACH in about or homes[a] in about:
                along = np.sort((points[clusters[homes[a]]] - points[a]) @ ((points[b] - points[a]) / length))
                reached = np.searchsorted(along, along + limit + 1e-9 * length, "right")
                leaving += len(along) - int((reached - np.arange(len(along))).max())
        needed = max(needed, leaving)
    return instance.forced + needed


@_bound.register
def _of_linear(term: Linear, instance: Instance) -> float:
    """The rows of largest coefficient go first, as in a knapsack of unit profits."""
    previous, needed = Clustering(instance.previous, instance.k), 0
    for entry in np.flatnonzero(~term.is_size)[: instance.tuning.bounded_entries]:
        poll(instance.budget.expired)
        one = term.take(np.array([entry]))
        rows, (values,) = one.row_values(), one.values(previous)
        applies = (one.cluster == EACH) | (one.cluster == np.arange(instance.k))
        for sign, excess in ((1, values - one.bounds.high), (-1, one.bounds.low - values)):
            excess = np.where(applies, excess * _ROUNDING - 1e-12 * np.abs(rows.values).sum(), 0.0)
            if (excess > 0).any():
                needed = max(needed, _to_shed(sign * rows.values, previous.labels[rows.members], excess))
    return needed


def _to_shed(values: Floats, labels: Ints, excess: Floats) -> int:
    """How many rows must move for each cluster's sum of these values to fall by its excess."""
    over: list[int] = np.flatnonzero(excess > 0).tolist()
    is_over = np.r_[excess > 0, False][labels]
    # Each cluster's own, if only leaving helps. No row leaves two clusters.
    if values.min(initial=0) >= 0:
        clusters = Sets.grouping(np.where(is_over, labels, -1), len(excess))
        return sum(_fewest(values[clusters[cluster]], excess[cluster]) for cluster in over)
    # Else all together: a positive row helps by leaving one of them, and a negative one by entering.
    helps = np.where(values > 0, values * is_over, -values * ~is_over)
    worst = int(excess.argmax())
    return max(
        _fewest(helps, excess[over].sum()), _fewest(np.where(labels == worst, values, -values), excess[worst])
    )


def _fewest(values: Floats, total: float) -> int:
    """How many of these it takes to reach a positive total."""
    return 1 + int(np.searchsorted(np.sort(values[values > 0])[::-1].cumsum(), total))
