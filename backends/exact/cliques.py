"""Lower bounds on the number of colours: cliques, and graphs grown from them by Mycielski's construction."""

import numpy as np

from knowclust.compiler.arrays import Bools, Ints, Sets, no_ints
from knowclust.compiler.geometry import Expired, Stopped

_TENURE = 7
_STALL = 1000  # Swaps without a gain, after which the search is shaken.
_MYCIELSKI_WORK = 3e9  # Multiplications.


def greedy_clique(graph: Sets, goal: int, starts: int = 8) -> Ints:
    """From each of the busiest vertices, keep adding the busiest that fits. Stops at `goal` vertices."""
    best, degree = no_ints(), graph.sizes
    for start in np.argsort(-degree, kind="stable")[:starts]:
        if degree[start] < len(best) or len(best) >= goal:
            break
        clique, fitting = [start], graph[start]
        while len(fitting) and len(clique) < goal:
            clique.append(fitting[degree[fitting].argmax()])
            fitting = np.intersect1d(fitting, graph[clique[-1]], assume_unique=True)
        best = max(best, np.array(clique), key=len)
    return best


def improve_clique(adjacent: Bools, start: Ints, goal: int, moves: int, seed: int, expired: Expired) -> Ints:
    """Tabu search: add a vertex that fits, or else swap in one that a single member stands against."""
    n, rng, strangers = len(adjacent), np.random.default_rng(seed), (~adjacent).view(np.int8)
    members, best, gained = set(start.tolist()), start, 0
    against = strangers[start].sum(axis=0, dtype=np.int16)  # A member counts against itself.
    free_at = np.zeros(n, np.int32)
    free_at[start] = moves
    for move, chance in enumerate(rng.random(moves).tolist()):
        if len(best) >= goal:
            break
        if move % 512 == 0 and expired():
            raise Stopped
        near = np.flatnonzero(against <= 1)
        near = near[free_at[near] <= move]
        if len(fitting := near[against[near] == 0]):
            near = fitting
        elif not len(near) or move - gained > _STALL:
            near, gained = np.flatnonzero(free_at <= move), move
            if not len(near):
                continue
        vertex = int(near[int(chance * len(near))])
        for member in (
            [member for member in members if not adjacent[vertex, member]] if against[vertex] else ()
        ):
            members.remove(member)
            against -= strangers[member]
            free_at[member] = move + _TENURE
        members.add(vertex)
        against += strangers[vertex]
        free_at[vertex] = moves
        if len(members) > len(best):
            best, gained = np.array(sorted(members)), move
    return best


def mycielski_subgraph(adjacent: Bools, clique: Ints, goal: int, seed: int, expired: Expired) -> Ints | None:
    """Vertices that need `goal` colours, if a few tries find some.

    Say a subgraph needs c colours, and a hub is next to a stand-in for each of its vertices: one that has all that
    vertex's neighbours in the subgraph. With c colours in all, every vertex of the hub's colour could take its
    stand-in's, and the subgraph would need only c - 1. So with hub and stand-ins it needs c + 1.
    """
    n, rng, degree = len(adjacent), np.random.default_rng(seed), adjacent.sum(axis=1)
    edges, gaps = adjacent.astype(np.float32), (~adjacent).astype(np.float32)
    work = 0.0
    for attempt in range(200):
        liking = degree * rng.uniform(1 - min(attempt / 20, 1), 1, n)
        inside = clique if attempt == 0 else _some_clique(adjacent, liking)
        needs, used = len(inside), np.zeros((n, n), np.float32)
        used[np.ix_(inside, inside)] = edges[np.ix_(inside, inside)]
        while needs < goal:
            if expired():
                raise Stopped
            if (work := work + 2.0 * len(inside) * n * n) > _MYCIELSKI_WORK:
                return None
            stands_in = used[inside] @ gaps == 0
            hubs = (stands_in.astype(np.float32) @ edges > 0).all(axis=0)
            if not hubs.any():
                break
            hub = np.where(hubs, liking, -1).argmax()
            # A stand-in already inside keeps the subgraph small, and so easier to grow again.
            preference = liking + n * used.any(axis=1)
            stand_ins = np.where(stands_in & adjacent[hub], preference, -1).argmax(axis=1)
            np.maximum.at(used, stand_ins, used[inside])
            used[hub, stand_ins] = 1
            used = np.maximum(used, used.T)
            inside, needs = np.flatnonzero(used.any(axis=1)), needs + 1
        else:
            return inside
    return None


def _some_clique(adjacent: Bools, liking: np.ndarray) -> Ints:
    clique, fitting = [], np.ones(len(adjacent), np.bool_)
    while fitting.any():
        clique.append(int(np.where(fitting, liking, -1).argmax()))
        fitting &= adjacent[clique[-1]]
    return np.array(clique)
