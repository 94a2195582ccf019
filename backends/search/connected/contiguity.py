"""Contiguity repair, which splits a cluster by spanning trees as in recombination (DeFord, Duchin and Solomon)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from knowclust.backends.search.connected.tuning import ConnectedTuning
from knowclust.backends.search.level import Level
from knowclust.support.arrays import Floats, Ints, Sets, distinct, roots
from knowclust.support.graphs import label_pieces, subgraph
from knowclust.support.jit import kernel
from knowclust.support.union_find import root_of

_MOST_LOADS = 8


@dataclass(frozen=True, eq=False)
class Contiguity:
    level: Level
    neighbours: Sets  # Of the level's items.

    @cached_property
    def island(self) -> Ints:
        return label_pieces(self.neighbours, np.zeros(len(self.neighbours), np.int64))[0]

    @cached_property
    def loads(self) -> tuple[Floats, Floats, Floats]:
        """Items by the hard bounds on sums, and those bounds by clusters, each in its own unit."""
        constraints, items = self.level.constraints, self.level.items
        hard = np.flatnonzero(np.isinf(constraints.bounds.price).all(axis=1) & (constraints.rows.sizes > 0))[
            :_MOST_LOADS
        ]
        unit = constraints.unit[hard, None]
        amounts = constraints.rows.take(hard).renamed(items.of_row).dense(len(items)) / unit
        return amounts.T, constraints.bounds.low[hard] / unit, constraints.bounds.high[hard] / unit

    def fullness(self, labels: Ints) -> Floats:
        """For each cluster, about how many clusters' worth it holds, by its tightest bound or else by its items."""
        (amounts, low, high), k = self.loads, self.level.k
        bound = np.where(np.isfinite(high), high, low)
        usable = np.flatnonzero(((bound > 0) & (bound < np.inf)).all(axis=1) & (amounts >= 0).all(axis=0))
        if not len(usable):
            return np.bincount(labels, minlength=k).astype(np.float64) * (k / len(labels))
        # An item cannot be divided, so what it has beyond a floor is of no use.
        capped = [
            np.bincount(labels, np.minimum(amounts[:, q], bound[q].max()), k) / bound[q] for q in usable
        ]
        return np.max(capped, axis=0)

    def extra_pieces(self, labels: Ints) -> int:
        """Of repaired labels, which have some only where there are more islands than clusters."""
        return len(label_pieces(self.neighbours, labels)[1]) - self.level.k if self.island.any() else 0

    def strays(self, labels: Ints) -> tuple[Ints, Ints]:
        """An item of each piece that is not its cluster's largest, and their numbers of items. The smallest are first."""
        piece, owner = label_pieces(self.neighbours, labels)
        sizes, item, main = (
            np.bincount(piece),
            np.zeros(len(owner), np.int64),
            np.zeros(self.level.k, np.int64),
        )
        order = np.argsort(sizes, kind="stable")
        item[piece], main[owner[order]] = np.arange(len(piece)), order
        order = order[main[owner[order]] != order]
        return item[order], sizes[order]

    def repaired(self, labels: Ints, rng: Generator) -> Ints:
        """With each cluster its largest piece, grown over the strays, and none empty."""
        k, (piece, owner) = self.level.k, label_pieces(self.neighbours, labels)
        sizes, main = np.bincount(piece, self.level.items.sizes).astype(np.float64), np.full(k, -1)
        order = np.argsort(sizes, kind="stable")
        main[owner[order]] = order
        if self.island.any():
            self._settle_islands(piece, sizes, main)
        cluster = np.full(len(owner), -1)
        cluster[main[main >= 0]] = np.flatnonzero(main >= 0)
        grown = cluster[piece]
        strays = np.flatnonzero(grown < 0)
        if len(strays):
            shore = distinct(self.neighbours.take(strays).members)
            shore = rng.permutation(shore[grown[shore] >= 0])
            _grow(self.neighbours.starts, self.neighbours.members, np.r_[shore, strays], len(shore), grown)
        grown = np.where(grown < 0, labels, grown)
        for empty in np.flatnonzero(np.bincount(grown, minlength=k) == 0).tolist():
            fullness = self.fullness(grown) * rng.lognormal(0, 0.05, k)
            self.split(
                grown, int(np.where(np.bincount(grown, minlength=k) > 1, fullness, -1).argmax()), empty, rng
            )
        return grown

    def _settle_islands(self, piece: Ints, sizes: Floats, main: Ints) -> None:
        """An island with no main piece takes an unused cluster, or the smallest of an island that has several."""
        island = np.zeros(len(sizes), np.int64)
        island[piece] = self.island
        for lacking in np.setdiff1d(island, island[main[main >= 0]])[: len(main)].tolist():
            held = np.bincount(island[main[main >= 0]], minlength=island.max() + 1)
            loss = np.where(main < 0, 0.0, np.where(held[island[main]] > 1, sizes[main], np.inf))
            if loss.min() < np.inf:
                main[loss.argmin()] = np.where(island == lacking, sizes, -1).argmax()

    def split(self, labels: Ints, cluster: int, empty: int, rng: Generator) -> None:
        """In place, at the edge of a random spanning tree that comes nearest to the bounds, and then gains the most."""
        members, items, (amounts, low, high) = np.flatnonzero(labels == cluster), self.level.items, self.loads
        graph, weights = subgraph(self.neighbours, members), items.weights[members, None]
        a, b = graph.owners, graph.members
        a, b = a[a < b], b[a < b]
        if not len(a):
            labels[members[0]] = empty
            return
        points, count = items.points[members].astype(np.float64), amounts.shape[1]
        points -= points.mean(axis=0)
        # Trees that avoid long edges follow the features, as SKATER's does.
        lengths = (np.square(points[a] - points[b]).sum(axis=1) + 1e-30) ** rng.random()
        values, best = np.hstack([amounts[members], weights, weights * points]), (np.inf, 0.0)
        whole, side = values.sum(axis=0), np.arange(len(members)) == 0
        for _ in range(self.level.layout.budget.tuned(ConnectedTuning).trees):
            order, sums, parent = (
                np.argsort(lengths * rng.random(len(a))),
                values.copy(),
                np.arange(len(members)),
            )
            _subtree_sums(a[order], b[order], sums, parent)
            below = np.flatnonzero(parent != np.arange(len(members)))
            excess, gain = np.zeros(len(below)), np.zeros(len(below))
            for part, c in ((sums[below], empty), (whole - sums[below], cluster)):
                held, mass = part[:, :count], np.maximum(part[:, count], 1e-12 * whole[count])
                excess += np.square(np.maximum(held - high[:, c], low[:, c] - held).clip(0)).sum(axis=1)
                squares = np.square(part[:, count + 1 :]).sum(axis=1)
                gain += squares / mass if self.level.has_features else -mass * mass
            at = np.lexsort((-gain, excess))[0]
            if (excess[at], -gain[at]) < best:
                best, parent[below[at]] = (excess[at], -gain[at]), below[at]
                side = roots(parent) == below[at]
            if not best[0]:
                break
        labels[members[side]] = empty


@kernel
def _grow(starts: Ints, other: Ints, queue: Ints, count: int, labels: Ints) -> None:
    """Breadth first from the first `count` of the queue, over the nodes labelled -1."""
    done = 0
    while done < count:
        v, done = queue[done], done + 1
        for u in other[starts[v] : starts[v + 1]]:
            if labels[u] < 0:
                labels[u], queue[count] = labels[v], u
                count += 1


@kernel
def _subtree_sums(a: Ints, b: Ints, sums: Floats, parent: Ints) -> None:
    """Kruskal's algorithm on the edges in their order. Leaves are then peeled off, and add their sums to their parents'."""
    degree, others = np.zeros(len(parent), np.int64), np.zeros(len(parent), np.int64)
    for e in range(len(a)):
        one, other = root_of(parent, a[e]), root_of(parent, b[e])
        if one != other:
            parent[one] = other
            for u, v in ((a[e], b[e]), (b[e], a[e])):
                degree[u] += 1
                others[u] ^= v  # So a leaf has its one neighbour here.
    for v in range(len(parent)):
        parent[v] = v
    for first in range(len(parent)):
        v = first
        while degree[v] == 1:
            u = parent[v] = others[v]
            degree[v], degree[u], others[u] = 0, degree[u] - 1, others[u] ^ v
            for j in range(sums.shape[1]):
                sums[u, j] += sums[v, j]
            v = u
