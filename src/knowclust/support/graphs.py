"""Graphs as adjacency lists: the smallest-last order (Matula and Beck), greedy colouring, breadth-first search and
strongly connected components.
"""

from dataclasses import dataclass

import numpy as np

from knowclust.support.arrays import Bools, Ints, Sets, connected_components, offsets, runs
from knowclust.support.jit import kernel


def from_edges(n: int, a: Ints, b: Ints) -> Sets:
    """Each vertex's neighbours, in order. Repeated edges count once, and loops are left out."""
    a, b = a[a != b], b[a != b]
    return Sets.from_pairs(n, np.r_[a, b], np.r_[b, a])


def clique_edge_count(cliques: Sets) -> int:
    return int(cliques.sizes @ (cliques.sizes - 1)) // 2


def clique_edges(cliques: Sets) -> tuple[Ints, Ints]:
    """Each two members of each set."""
    here = np.arange(len(cliques.members))
    later = cliques.starts[cliques.owners + 1] - here - 1
    return np.repeat(cliques.members, later), cliques.members[runs(here + 1, later)]


def biclique_edges(left: Sets, right: Sets) -> tuple[Ints, Ints]:
    """Each member of `left[i]` with each member of `right[i]`."""
    return np.repeat(left.members, right.sizes[left.owners]), right.members[right.entries(left.owners)]


def components_within(labels: Ints, sets: Sets) -> tuple[int, Ints]:
    """Connected components, where two vertices are joined if they share both a set and a label."""
    keys = sets.owners * (int(labels.max()) + 1) + labels[sets.members]
    order = np.argsort(keys, kind="stable")
    members, is_joined = sets.members[order], np.diff(keys[order]) == 0
    return connected_components(len(labels), members[:-1][is_joined], members[1:][is_joined])


def label_pieces(graph: Sets, labels: Ints) -> tuple[Ints, Ints]:
    """Each vertex's connected component among those of its label, numbered in order of first vertex; and their labels."""
    labels, piece = np.array(labels, np.int64), np.full(len(graph), -1)
    firsts, stack = np.empty((2, len(graph)), np.int64)
    fill = _flood_fill.sized(len(graph) + len(graph.members))
    return piece, labels[firsts[: fill(graph.starts, graph.members, labels, piece, firsts, stack)]]


def subgraph(graph: Sets, vertices: Ints) -> Sets:
    """The graph among these vertices, each renumbered by its position."""
    number = np.full(len(graph), -1)
    number[vertices] = np.arange(len(vertices))
    part = graph.take(vertices)
    neighbours = number[part.members]
    kept = neighbours >= 0
    return Sets(offsets(np.bincount(part.owners[kept], minlength=len(vertices))), neighbours[kept])


@dataclass(frozen=True, eq=False)
class Peeling:
    """The vertices in the order that they go when one of least degree is deleted, again and again."""

    order: Ints
    core: Ints  # For each vertex: the greatest least degree of a subgraph that holds it. It rises along `order`.

    @property
    def degeneracy(self) -> int:
        """With more colours than this, colouring in reverse order never gets stuck."""
        return int(self.core.max(initial=0))

    def hard_part(self, k: int) -> Bools:
        """The vertices left once those of degree below k are gone. Any k-colouring of these extends to all."""
        return self.core >= k


def peel(graph: Sets) -> Peeling:
    core = graph.sizes.copy()
    order = np.argsort(core, kind="stable")
    position = np.empty_like(order)
    position[order] = np.arange(len(order))
    if len(graph.members):
        steps = len(graph) + 4 * len(graph.members)
        _peel.sized(steps)(graph.starts, graph.members, core, order, position, offsets(np.bincount(core)))
    return Peeling(order, core)


def colour_greedily(graph: Sets, order: Ints, colours: Ints | None = None) -> Ints:
    """Give each uncoloured (-1) vertex of `order` the least colour that no neighbour has."""
    colours = np.full(len(graph), -1) if colours is None else colours.astype(np.int64)
    taken = np.full(max(graph.sizes.max(initial=0), colours.max(initial=0)) + 2, -1)
    steps = len(order) + 2 * len(graph.members)
    _colour.sized(steps)(graph.starts, graph.members, np.ascontiguousarray(order), colours, taken)
    return colours


def breadth_first(graph: Sets, sources: Ints) -> tuple[Ints, Ints]:
    """Search from each source not yet reached: the vertices in order, and each one's parent.

    A source that starts a tree is its own parent, and a vertex never reached has -1. The graph may be directed.
    """
    order, parent = np.empty(len(graph), np.int64), np.full(len(graph), -1)
    search = _search.sized(len(sources) + 2 * len(graph.members))
    return order[: search(graph.starts, graph.members, np.ascontiguousarray(sources), order, parent)], parent


def shortest_path(graph: Sets, start: int, end: int) -> Ints | None:
    """The vertices from `start` to `end`, or None if nothing joins them."""
    _, parent = breadth_first(graph, np.array([start]))
    if parent[end] < 0:
        return None
    path = [end]
    while path[-1] != start:
        path.append(int(parent[path[-1]]))
    return np.array(path[::-1])


def strong_components(graph: Sets) -> Ints:
    """Of a directed graph, numbered from 0 so that no arc leads to a higher number."""
    from scipy.sparse import csgraph, csr_array

    arcs = csr_array((np.ones(len(graph.members)), graph.members, graph.starts), (len(graph), len(graph)))
    number = csgraph.connected_components(arcs, connection="strong")[1].astype(np.int64)
    # A depth-first method numbers them in this order, but SciPy does not promise it, and proofs rest on it.
    if (number[graph.owners] < number[graph.members]).any():
        raise AssertionError("the strong components are not in reverse topological order")
    return number


@kernel
def _peel(starts: Ints, members: Ints, degree: Ints, order: Ints, position: Ints, first: Ints) -> None:
    """The rest of `order` stays sorted by degree, with degree d from `first[d]` on. Leaves core numbers in `degree`."""
    core = 0
    for rank in range(len(order)):
        vertex = order[rank]
        degree[vertex] = core = max(core, degree[vertex])
        for entry in range(starts[vertex], starts[vertex + 1]):
            other = members[entry]
            if position[other] > rank:
                front = max(first[degree[other]], rank + 1)
                displaced = order[front]
                order[front], order[position[other]] = other, displaced
                position[displaced], position[other] = position[other], front
                first[degree[other]] = front + 1
                degree[other] -= 1


@kernel
def _flood_fill(starts: Ints, members: Ints, labels: Ints, piece: Ints, firsts: Ints, stack: Ints) -> int:
    count = 0
    for first in range(len(labels)):
        if piece[first] >= 0:
            continue
        piece[first], firsts[count], stack[0], height = count, first, first, 1
        while height:
            height -= 1
            vertex = stack[height]
            for entry in range(starts[vertex], starts[vertex + 1]):
                other = members[entry]
                if piece[other] < 0 and labels[other] == labels[first]:
                    piece[other], stack[height] = count, other
                    height += 1
        count += 1
    return count


@kernel
def _colour(starts: Ints, members: Ints, order: Ints, colours: Ints, taken: Ints) -> None:
    for vertex in order:
        if colours[vertex] < 0:
            for entry in range(starts[vertex], starts[vertex + 1]):
                if colours[members[entry]] >= 0:
                    taken[colours[members[entry]]] = vertex
            colour = 0
            while taken[colour] == vertex:
                colour += 1
            colours[vertex] = colour


@kernel
def _search(starts: Ints, members: Ints, sources: Ints, order: Ints, parent: Ints) -> int:
    done = count = 0
    for source in sources:
        if parent[source] < 0:
            parent[source] = order[count] = source
            count += 1
        while done < count:
            vertex = order[done]
            done += 1
            for entry in range(starts[vertex], starts[vertex + 1]):
                if parent[members[entry]] < 0:
                    parent[members[entry]], order[count] = vertex, members[entry]
                    count += 1
    return count
