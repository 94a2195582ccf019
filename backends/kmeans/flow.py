"""The cheapest assignment of items to clusters of bounded size, as a minimum-cost flow between the clusters.

Successive shortest paths with node potentials, by Dijkstra's algorithm on pairing heaps. Each cluster has a dual
variable, and each item takes its least cost plus dual. While a cluster has too many, one is passed along the
shortest augmenting path to a cluster with too few. A last node, the sink, takes from each cluster any number within
its bounds. With good duals to begin with, few paths are needed.
"""

from typing import NamedTuple

import numpy as np

from knowclust.backends.kmeans.bounded import Sizes
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.jit import inline, kernel

_POLL_WORK = 3e7

CHILD, SIBLING, BEFORE = range(3)  # A heap node's links. BEFORE is its parent if it is a first child.
PAIR, TARGET, ROOT, NEXT = range(4)  # An arc's fields. NEXT is another arc from the same cluster.
FIRST_ARC, FLOW, EXCESS, FROM, VIA, SEEN, ORDER = range(7)  # A cluster's fields.


class Network(NamedTuple):
    """An arc from one cluster to another is a pairing heap of the items that could move so, cheapest on top."""

    choices: Ints  # (items, m). An item's choice is a heap node; so is each cluster, for Dijkstra's queue.
    costs: Floats
    keys: Floats
    links: np.ndarray
    arcs: Ints  # In order of first use. Few of those that could arise do, and the rest is never touched.
    table: np.ndarray  # A hash table of arcs, by pair of clusters. Its last entry counts them.
    clusters: Ints
    labels: Ints


def reassigned(
    choices: Ints, costs: Floats, duals: Floats, sizes: Sizes, budget: Budget
) -> tuple[Ints, float]:
    """The best choice for each item, and the counted work. `duals` and `sizes.counts` are brought up to date.

    Each item's first choice is the cluster that it is in, and the sizes, which may count other items, are within
    the bounds: so there is always a solution, and it is no worse. A choice of -1 is none. If the budget runs out,
    nothing changes.
    """
    (n, m), k, (counts, low, high) = choices.shape, len(duals), sizes
    most_arcs = min(k * k, n * m * m)
    slots = 1 << most_arcs.bit_length()
    network = Network(
        choices,
        costs,
        np.empty(n * m + k + 1),
        np.empty((n * m + k + 1, 3), np.int32),
        np.empty((most_arcs + 1, 4), np.int64),
        np.zeros(slots + 1, np.int32),
        np.full((k + 1, 7), -1),
        np.empty(n, np.int64),
    )
    potentials, flows, clusters = np.append(duals, 0.0), counts.copy(), network.clusters
    _choose(network, potentials, flows)
    # Complementary slackness: a cluster whose dual is not 0 is at the bound that the dual is for.
    clusters[:k, FLOW] = np.where(duals > 0, high, np.where(duals < 0, low, flows.clip(low, high)))
    clusters[:k, EXCESS] = flows - clusters[:k, FLOW]
    clusters[k, EXCESS] = -clusters[:k, EXCESS].sum()
    work = slots / 8 + 10.0 * n * m
    while clusters[:, EXCESS].any():
        if work > _POLL_WORK and budget.expired():
            return choices[:, 0], work
        work += _augment(network, potentials, low, high)
    counts[:], new = clusters[:k, FLOW], potentials[:k] - potentials[k]
    duals[:] = np.where(counts == np.where(new > 0, high, low), new, 0.0)
    return network.labels, work


@inline
def _meld(keys: Floats, links: np.ndarray, a: int, b: int) -> int:
    if a < 0 or b < 0:
        return a if b < 0 else b
    if keys[b] < keys[a]:
        a, b = b, a
    sibling = links[a, CHILD]
    if sibling >= 0:
        links[sibling, BEFORE] = b
    links[b, SIBLING], links[b, BEFORE], links[a, CHILD] = sibling, a, b
    return a


@inline
def _without(keys: Floats, links: np.ndarray, root: int, node: int) -> int:
    """The heap's root once the node is taken out."""
    if node != root:
        before, after = links[node, BEFORE], links[node, SIBLING]
        links[before, CHILD if links[before, CHILD] == node else SIBLING] = after
        if after >= 0:
            links[after, BEFORE] = before
    else:
        root = -1
    pairs, a = -1, links[node, CHILD]
    while a >= 0:
        b = links[a, SIBLING]
        rest = links[b, SIBLING] if b >= 0 else -1
        a = _meld(keys, links, a, b)
        links[a, SIBLING], pairs, a = pairs, a, rest
    children = -1
    while pairs >= 0:
        rest = links[pairs, SIBLING]
        children, pairs = _meld(keys, links, children, pairs), rest
    return _meld(keys, links, root, children)


@inline
def _update_arcs(network: Network, item: int, cost: float, present: bool) -> None:
    """Put the item, which costs this much where it is, into its cluster's arcs; or take it out of them."""
    choices, costs, keys, links, arcs, table, clusters, labels = network
    a, m, k, mask = labels[item], choices.shape[1], len(clusters) - 1, len(table) - 2
    for choice in range(m):
        b, node = choices[item, choice], item * m + choice
        if b < 0 or b == a:
            continue
        slot = (a * k + b) & mask
        while table[slot] and arcs[table[slot], PAIR] != a * k + b:
            slot = (5 * slot + 1) & mask
        arc = table[slot]
        if not arc:
            arc = table[slot] = table[-1] = table[-1] + 1
            arcs[arc, PAIR], arcs[arc, TARGET], arcs[arc, ROOT] = a * k + b, b, -1
            arcs[arc, NEXT], clusters[a, FIRST_ARC] = clusters[a, FIRST_ARC], arc
        if present:
            keys[node], links[node, CHILD] = costs[item, choice] - cost, -1
            arcs[arc, ROOT] = _meld(keys, links, arcs[arc, ROOT], node)
        else:
            arcs[arc, ROOT] = _without(keys, links, arcs[arc, ROOT], node)


@inline
def _relax(network: Network, queue: int, a: int, b: int, via: int, length: float, search: int) -> int:
    """Offer a path of this length to b, from a. Returns the queue's root."""
    keys, links, clusters = network.keys, network.links, network.clusters
    node = network.choices.size + b
    if clusters[b, SEEN] == search:
        queue = _without(keys, links, queue, node)
    clusters[b, SEEN], clusters[b, FROM], clusters[b, VIA] = search, a, via
    keys[node], links[node, CHILD] = length, -1
    return _meld(keys, links, queue, node)


@inline
def _shortest_path(
    network: Network, duals: Floats, low: Ints, high: Ints, source: int, search: int
) -> tuple[int, int]:
    """The nearest node that has too few, and the steps taken. Raises the duals so that the path costs nothing."""
    keys, arcs, clusters = network.keys, network.arcs, network.clusters
    base, sink = network.choices.size, len(low)
    a, queue, length, settled, steps = source, -1, 0.0, 0, 0
    clusters[a, SEEN], keys[base + a] = search, 0.0
    while clusters[a, EXCESS] >= 0:
        clusters[settled, ORDER], settled = a, settled + 1
        # From the sink every cluster is tried; from a cluster, each arc and then the sink.
        arc, b = clusters[a, FIRST_ARC], -1
        while b < (sink - 1 if a == sink else sink):
            via, cost = -1, 0.0
            if a == sink:
                b += 1
                is_open = clusters[b, FLOW] > low[b]
            elif arc < 0:
                b, is_open = sink, clusters[a, FLOW] < high[a]
            else:
                b, via, arc = arcs[arc, TARGET], arcs[arc, ROOT], arcs[arc, NEXT]
                is_open, cost = via >= 0, keys[via]
            cost += duals[b] - duals[a]
            total = length + cost if cost > 0 else length
            if is_open and (clusters[b, SEEN] != search or total < keys[base + b]):
                queue, steps = _relax(network, queue, a, b, via, total, search), steps + 4
            steps += 1
        a, length = queue - base, keys[queue]
        queue = _without(keys, network.links, queue, queue)
    for place in range(settled):
        c = clusters[place, ORDER]
        duals[c] += length - keys[base + c]
    return a, steps + 8 * settled


@kernel
def _choose(network: Network, duals: Floats, counts: Ints) -> None:
    """Each item takes its least cost plus dual."""
    choices, costs, labels, (n, m) = network.choices, network.costs, network.labels, network.choices.shape
    for item in range(n):
        best, least = 0, costs[item, 0] + duals[choices[item, 0]]
        least -= 1e-12 * (costs[item, 0] + abs(duals[choices[item, 0]]))  # A tie stays where it is.
        for choice in range(1, m):
            if choices[item, choice] >= 0 and costs[item, choice] + duals[choices[item, choice]] < least:
                best, least = choice, costs[item, choice] + duals[choices[item, choice]]
        labels[item] = choices[item, best]
        counts[choices[item, 0]] -= 1
        counts[labels[item]] += 1
        _update_arcs(network, item, costs[item, best], True)


@kernel
def _augment(network: Network, duals: Floats, low: Ints, high: Ints) -> float:
    """Augment until nothing is in excess, or it is time to look at the budget. Returns the work."""
    choices, costs, _, _, _, _, clusters, labels = network
    m, sink, work, search = choices.shape[1], len(low), 0.0, 0
    for c in range(sink + 1):
        clusters[c, SEEN] = -1
    # The sink goes last: a search from it has every cluster to look at.
    for source in range(sink + 1):
        while clusters[source, EXCESS] > 0 and work < _POLL_WORK:
            b, steps = _shortest_path(network, duals, low, high, source, search)
            work, search = work + 3 * steps, search + 1
            clusters[source, EXCESS] -= 1
            clusters[b, EXCESS] += 1
            while b != source:
                a, via = clusters[b, FROM], clusters[b, VIA]
                if via < 0:
                    clusters[a if b == sink else b, FLOW] += 1 if b == sink else -1
                else:
                    for present in (False, True):
                        labels[via // m] = b if present else a
                        _update_arcs(network, via // m, costs[via // m, via % m], present)
                    work += 50 * m
                b = a
    return work
