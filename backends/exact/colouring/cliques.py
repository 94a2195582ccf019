"""Lower bounds on the chromatic number: cliques, by greedy and tabu search, and Mycielski's construction."""

import numpy as np

from knowclust.support.arrays import Bools, Ints, Sets, no_ints
from knowclust.support.interrupt import Expired, Stopped

_TENURE = 7
_STALL = 1000  # Swaps without a gain, after which the search is perturbed.
_APEXES = 8


def greedy_clique(graph: Sets, goal: int, starts: int = 8) -> Ints:
    """From each of the vertices of highest degree, keep adding the highest that fits. Stops at `goal` vertices."""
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
    """Tabu search: add a vertex that fits, or else swap in one that is adjacent to all members but one."""
    n, rng, non_adjacent = len(adjacent), np.random.default_rng(seed), (~adjacent).view(np.int8)
    members, best, gained = set(start.tolist()), start, 0
    # Members not adjacent to each vertex, itself included.
    missing = non_adjacent[start].sum(axis=0, dtype=np.int16)
    free_at = np.zeros(n, np.int32)
    free_at[start] = moves
    for move, chance in enumerate(rng.random(moves).tolist()):
        if len(best) >= goal:
            break
        if move % 512 == 0 and expired():
            raise Stopped
        near = np.flatnonzero(missing <= 1)
        near = near[free_at[near] <= move]
        if len(fitting := near[missing[near] == 0]):
            near = fitting
        elif not len(near) or move - gained > _STALL:
            near, gained = np.flatnonzero(free_at <= move), move
            if not len(near):
                continue
        vertex = int(near[int(chance * len(near))])
        for member in (
            [member for member in members if not adjacent[vertex, member]] if missing[vertex] else ()
        ):
            members.remove(member)
            missing -= non_adjacent[member]
            free_at[member] = move + _TENURE
        members.add(vertex)
        missing += non_adjacent[vertex]
        free_at[vertex] = moves
        if len(members) > len(best):
            best, gained = np.array(sorted(members)), move
    return best


def mycielski_base(adjacent: Bools) -> tuple[Ints, Ints, int]:
    """Vertices that need one colour fewer than the graph does at most, with their shadows and the apex.

    A vertex's shadow is next to the apex, and to all that vertex's neighbours in the base. In any colouring, the base
    can do without the apex's colour, since each vertex that has it may take its shadow's. Of a few apexes, this
    takes the one whose base has the most edges.
    """
    best, most = (no_ints(), no_ints(), 0), 0
    for apex in np.argsort(-adjacent.sum(axis=1), kind="stable")[:_APEXES].tolist():
        near, far = np.flatnonzero(adjacent[apex]), np.flatnonzero(~adjacent[apex])
        far = far[far != apex]
        lacking = adjacent[np.ix_(far, far)].astype(np.float32) @ ~adjacent[np.ix_(far, near)]
        is_shadow = lacking == 0
        base = far[found := is_shadow.any(axis=1)]
        if (edges := adjacent[np.ix_(base, base)].sum()) > most:
            best, most = (base, near[is_shadow[found].argmax(axis=1)], apex), edges
    return best
