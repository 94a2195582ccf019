"""Agglomeration along edges, by Ward's criterion or by heavy-edge matching. It gives coarse nodes, and starts."""

import math

import numpy as np
from numpy.random import Generator

from knowclust.backends.memetic import distances
from knowclust.support.arrays import Floats, Ints, Sets, Sparse
from knowclust.support.jit import kernel

_GROUP = 3  # The most nodes that become one in a round, but for those with no other neighbour.
_LEAST_PROGRESS = 0.02  # Coarsening ends with a round that merges a smaller share of the nodes.


def agglomerate(
    neighbours: Sets,
    points: Floats,
    weights: Floats,
    target: int,
    share: float,
    rng: Generator,
    noise: float = 0.0,
    classes: Ints | None = None,
) -> tuple[Ints, Sets]:
    """Each node's group, and the graph of those: `target` connected groups, or as few as islands and `classes` allow.

    In each round, the `share` of the nodes whose mergers are cheapest join their best neighbours. With points of no
    columns, light nodes that share many edges go first.
    """
    graph = Sparse(neighbours.starts, neighbours.members, np.ones(len(neighbours.members)))
    rounds, points = [np.arange(len(graph))], np.array(points, np.float64, order="C")
    weights, keys = (
        np.array(weights, np.float64),
        np.zeros(len(graph), np.int64) if classes is None else classes,
    )
    while (count := len(graph)) > target:
        partner, cost, luck = np.full(count, -1), np.full(count, np.inf), rng.lognormal(0, noise, count)
        _best_neighbours(
            graph.starts, graph.members, graph.values, points, weights, keys, luck, partner, cost
        )
        able = int((partner >= 0).sum())
        order, group = np.argsort(cost)[: math.ceil(share * able)].copy(), np.arange(count)
        merged = _join(graph.starts, order, partner, count - target, group)
        if not merged or (classes is not None and merged < _LEAST_PROGRESS * count):
            break
        is_head = group == np.arange(count)
        group, keys = (np.cumsum(is_head) - 1)[group], keys[is_head]
        members, starts = Sets.grouping(group, count - merged).members, np.zeros(count - merged + 1, np.int64)
        other, edges = np.empty_like(graph.members), np.empty_like(graph.values)
        _contract(graph.starts, graph.members, graph.values, members, group, starts, other, edges)
        graph = Sparse(starts, other[: starts[-1]], edges[: starts[-1]])
        if points.shape[1]:
            points = np.ascontiguousarray(distances.means(points, weights, group, count - merged))
        else:
            points = np.zeros((count - merged, 0))
        weights = np.bincount(group, weights).astype(np.float64)
        rounds.append(group)
    group = rounds.pop()
    for earlier in reversed(rounds):
        group = group[earlier]
    return group, graph


@kernel
def _best_neighbours(
    starts: Ints,
    other: Ints,
    edges: Floats,
    points: Floats,
    weights: Floats,
    classes: Ints,
    luck: Floats,
    partner: Ints,
    least: Floats,
) -> None:
    for v in range(len(weights)):
        for e in range(starts[v], starts[v + 1]):
            u, square = other[e], 0.0
            if classes[u] != classes[v]:
                continue
            for j in range(points.shape[1]):
                square += (points[u, j] - points[v, j]) ** 2
            total = weights[u] + weights[v]
            cost = (
                square * weights[u] * weights[v] / total + 1e-30 * total
                if points.shape[1]
                else total / edges[e]
            )
            if cost * luck[u] * luck[v] < least[v]:
                partner[v], least[v] = u, cost * luck[u] * luck[v]


@kernel
def _join(starts: Ints, order: Ints, partner: Ints, most: int, group: Ints) -> int:
    """Each node that is still alone joins its partner's group. Returns how many did."""
    sizes, merged = np.ones(len(group), np.int64), 0
    for v in order:
        head = group[partner[v]]
        is_alone = group[v] == v and sizes[v] == 1
        if merged < most and is_alone and (sizes[head] < _GROUP or starts[v + 1] - starts[v] == 1):
            group[v] = head
            sizes[head] += 1
            merged += 1
    return merged


@kernel
def _contract(
    starts: Ints,
    other: Ints,
    edges: Floats,
    members: Ints,
    group: Ints,
    new_starts: Ints,
    new_other: Ints,
    new_edges: Floats,
) -> None:
    """`members` are the nodes in order of group. Parallel edges add up."""
    place, count = np.full(len(new_starts), -1), 0
    for v in members:
        own = group[v]
        for e in range(starts[v], starts[v + 1]):
            theirs = group[other[e]]
            if theirs != own and place[theirs] < new_starts[own]:
                place[theirs], new_other[count], new_edges[count] = count, theirs, 0.0
                count += 1
            if theirs != own:
                new_edges[place[theirs]] += edges[e]
        new_starts[own + 1] = count
