"""The fewest moves that meet the must-links and cannot-links, leaving other rules aside.

Only the links that get violated matter, so they are added lazily. They nearly always form a forest, where dynamic
programming from the leaves finds the cheapest colouring. With two clusters, each connected part has just two.
"""

import numpy as np

from knowclust.backends.repair.instance import Instance
from knowclust.compiler.terms.implied import listed_cannot_links, listed_pair_count
from knowclust.compiler.terms.links import CannotLinks
from knowclust.support.arrays import Floats, Ints, connected_components, distinct
from knowclust.support.graphs import from_edges
from knowclust.support.jit import inline, kernel

_FORBIDDEN = 1e9  # The price of a neighbour's colour.


def cannot_links(instance: Instance) -> tuple[Ints, Ints]:
    """Pairs of components: the cannot-links, with those of cliques and bicliques unless they are too many."""
    model = instance.hard
    is_listed = listed_pair_count(model) <= instance.tuning.listed_pairs
    links = listed_cannot_links(model) if is_listed else model[CannotLinks]
    return instance.components.of_row[links.a], instance.components.of_row[links.b]


def repair_links(instance: Instance, a: Ints, b: Ints, multipliers: Floats) -> tuple[Ints, float]:
    """Labels that keep these pairs apart; and a bound on the moves plus the multiplier of each row's cluster.

    The labels may still break a link, or leave a cluster empty.
    """
    start, k = instance.cheapest_labels(multipliers), instance.k
    labels, is_added = start.copy(), np.zeros(len(a), np.bool_)

    def total(labels: Ints) -> float:
        return instance.moved(labels) + float(np.bincount(labels, instance.components.sizes, k) @ multipliers)

    bound = total(labels)
    for iteration in range(instance.tuning.link_iterations):
        is_violated = labels[a] == labels[b]
        if not (is_violated & ~is_added).any():
            break
        is_added |= is_violated | (k == 2)
        linked = distinct(np.r_[a[is_added], b[is_added]])
        if instance.budget.expired() or len(linked) * k > instance.tuning.link_cells:
            break
        ends = np.searchsorted(linked, [a[is_added], b[is_added]])
        prices = instance.prices(linked, multipliers)
        labels[linked], is_exact = _two_colour(prices, *ends) if k == 2 else _colour(prices.copy(), *ends)
        if is_exact:
            bound = max(bound, total(labels))
        elif iteration == 0:  # A spanning forest of the links still gives a bound.
            relaxed = start.copy()
            relaxed[linked] = _colour(prices, *_forest(len(linked), *ends))[0]
            bound = max(bound, total(relaxed))
    return labels, bound


def _forest(count: int, a: Ints, b: Ints) -> tuple[Ints, Ints]:
    """A forest among these links. Each vertex picks its first in one random order, which closes no cycle."""
    rank, best = np.random.default_rng(0).permutation(len(a)), np.full(count, len(a))
    np.minimum.at(best, np.r_[a, b], np.r_[rank, rank])
    picked = (best[a] == rank) | (best[b] == rank)
    return a[picked], b[picked]


def _two_colour(prices: Floats, a: Ints, b: Ints) -> tuple[Ints, bool]:
    """Vertex v in cluster c is node 2v + c of a graph whose edges say "if and only if"."""
    count, side = connected_components(prices.size, np.r_[2 * a, 2 * a + 1], np.r_[2 * b + 1, 2 * b])
    totals, side = np.bincount(side, prices.ravel(), count), side.reshape(-1, 2)
    rank = np.argsort(np.argsort(totals, kind="stable"))
    return rank[side].argmin(axis=1), bool((side[:, 0] != side[:, 1]).all())


def _colour(prices: Floats, a: Ints, b: Ints) -> tuple[Ints, bool]:
    graph, count = from_edges(len(prices), a, b), len(prices)
    labels, order, parent = np.full((3, count), -1)
    busiest = np.argsort(-graph.sizes, kind="stable")
    fold = _fold_leaves.sized(4 * prices.shape[1] * len(graph.members))
    guesses = fold(graph.starts, graph.members, graph.sizes.copy(), busiest, prices, labels, order, parent)
    return labels, guesses == 0


@inline
def _two_cheapest(prices: Floats, vertex: int) -> tuple[int, int]:
    best, second = 0, -1
    for colour in range(1, prices.shape[1]):
        if prices[vertex, colour] < prices[vertex, best]:
            best, second = colour, best
        elif second < 0 or prices[vertex, colour] < prices[vertex, second]:
            second = colour
    return best, second


@kernel
def _fold_leaves(
    starts: Ints,
    members: Ints,
    degree: Ints,
    busiest: Ints,
    prices: Floats,
    labels: Ints,
    order: Ints,
    parent: Ints,
) -> int:
    """Colour a graph cheaply. Where no leaf is left, a busy vertex is coloured by a guess; returns how many were.

    A vertex that has been taken out has degree -1. `order` doubles as the queue of leaves.
    """
    count, done, queued, next_busiest, guesses = len(degree), 0, 0, 0, 0
    for vertex in range(count):
        if degree[vertex] <= 1:
            order[queued], queued = vertex, queued + 1
    while done < count:
        if done == queued:
            while degree[busiest[next_busiest]] < 0:
                next_busiest += 1
            vertex, guesses = busiest[next_busiest], guesses + 1
            order[queued], queued = vertex, queued + 1
            for other in members[starts[vertex] : starts[vertex + 1]]:
                # What each neighbour would lose, shared among those it may lose it to.
                if degree[other] >= 0:
                    best, second = _two_cheapest(prices, other)
                    loss = prices[other, second] - prices[other, best]
                    prices[vertex, best] += loss if loss > _FORBIDDEN / 2 else loss / np.sqrt(degree[other])
            labels[vertex] = _two_cheapest(prices, vertex)[0]
        vertex, done = order[done], done + 1
        best, second = _two_cheapest(prices, vertex)
        degree[vertex] = -1
        for other in members[starts[vertex] : starts[vertex + 1]]:
            if degree[other] >= 0:
                parent[vertex] = other
                prices[other, best] += (
                    _FORBIDDEN if labels[vertex] >= 0 else prices[vertex, second] - prices[vertex, best]
                )
                degree[other] -= 1
                if degree[other] == 1:
                    order[queued], queued = other, queued + 1
    for vertex in order[::-1]:
        if labels[vertex] < 0:
            best, second = _two_cheapest(prices, vertex)
            labels[vertex] = second if parent[vertex] >= 0 and labels[parent[vertex]] == best else best
    return guesses
