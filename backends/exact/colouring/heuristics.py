"""Heuristic colouring: DSATUR (Brélaz), TabuCol (Hertz and de Werra), and a search over partial colourings
(Morgenstern) with vertex weights.
"""

from typing import Any

import numpy as np

from knowclust.support.arrays import Ints, Sets, distinct
from knowclust.support.interrupt import Expired, Stopped, poll
from knowclust.support.jit import kernel

_STEPS_A_CALL = 5_000_000


def dsatur(graph: Sets, k: int, expired: Expired) -> Ints:
    """Colour next the vertex that sees the most colours. One that sees all k takes the rarest, and conflicts."""
    n = len(graph)
    seen, colours = np.zeros((n, k), np.int32), np.zeros(n, np.int64)
    saturation = graph.sizes.astype(np.float64)
    for iteration in range(n):
        if iteration % 256 == 0 and expired():
            raise Stopped
        vertex = int(saturation.argmax())
        colours[vertex] = colour = seen[vertex].argmin()
        saturation[vertex], near = -np.inf, graph[vertex]
        saturation[near] += n * (seen[near, colour] == 0) - 1
        seen[near, colour] += 1
    return colours


def is_proper(graph: Sets, colours: Ints) -> bool:
    return not (np.repeat(colours, graph.sizes) == colours[graph.members]).any()


def repair_colouring(graph: Sets, k: int, colours: Ints, seed: int, expired: Expired) -> Ints | None:
    """A proper colouring near this one, if a few evictions lead to one."""
    arguments = _eviction_from(graph, k, colours, seed)
    steps = min(len(graph.members) + 2000, _STEPS_A_CALL)
    _evict.sized(steps)(graph.starts, graph.members, *arguments, steps)
    poll(expired)
    return None if arguments[-1][0] else arguments[0]


def _eviction_from(graph: Sets, k: int, start: Ints, seed: int) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    n, owners = len(graph), graph.owners
    waiting = distinct(owners[(start[owners] == start[graph.members]) & (owners > graph.members)])
    colours, queue = start.astype(np.int64), np.zeros(n, np.int64)
    colours[waiting], queue[: len(waiting)] = k, waiting
    state = np.array([len(waiting), 0, seed % 2**31])
    return colours, np.ones(n, np.int64), queue, np.zeros(k + 1, np.int64), state


class ColouringSearch:
    """Two searches in turn, which can be taken up again. Each is a kernel's arguments: colours first, state last."""

    def __init__(self, graph: Sets, k: int, start: Ints, seed: int) -> None:
        n, owners, self._graph = len(graph), graph.owners, graph
        conflict = start[owners] == start[graph.members]
        self._eviction = _eviction_from(graph, k, start, seed)
        seen = np.bincount(owners * k + start[graph.members], minlength=n * k).astype(np.int32).reshape(n, k)
        first, conflicting, place = distinct(owners[conflict]), np.zeros(n, np.int64), np.full(n, -1)
        conflicting[: len(first)], place[first] = first, np.arange(len(first))
        state = np.array([len(first), 0, seed % 2**31])
        self._tabu = (start.astype(np.int64), seen, np.zeros_like(seen), conflicting, place, state)

    def run(self, steps: int, expired: Expired) -> Ints | None:
        """A proper colouring, if one is found in so many more steps."""
        graph = self._graph
        searches: list[tuple[Any, Any]] = [(_evict, self._eviction), (_tabu, self._tabu)]
        for _ in range(0, steps, 2 * _STEPS_A_CALL):
            for search, arguments in searches:
                if expired():
                    return None
                search.sized(steps)(graph.starts, graph.members, *arguments, _STEPS_A_CALL)
                if not arguments[-1][0]:
                    return arguments[0]
        return None


@kernel
def _tabu(
    starts: Ints,
    members: Ints,
    colours: Ints,
    seen: np.ndarray,
    tabu_until: np.ndarray,
    conflicting: Ints,
    place: Ints,
    state: Ints,
    steps: int,
) -> None:
    """Make the recolouring that leaves the fewest conflicts, and ban undoing it for a while.

    `seen[v, c]` counts v's neighbours of colour c, and `conflicting[:count]` lists those that see their own.
    """
    count, iteration, random, k = state[0], state[1], state[2], seen.shape[1]
    while count and steps > 0:
        iteration += 1
        if iteration > 2_000_000_000:
            iteration, tabu_until[:] = 1, 0
        best, ties, vertex, colour = 1 << 30, 0, -1, -1
        looked = min(count, 200)  # With many conflicts, a stretch of them holds a good enough move.
        random = (random * 1103515245 + 12345) & 0x7FFFFFFF
        first = (random * (count - looked + 1)) >> 31
        for index in range(first, first + looked):
            v = conflicting[index]
            own = seen[v, colours[v]]
            for c in range(k):
                change = seen[v, c] - own
                if change <= best and c != colours[v] and tabu_until[v, c] < iteration:
                    ties = ties + 1 if change == best else 1
                    random = (random * 1103515245 + 12345) & 0x7FFFFFFF
                    if (random * ties) >> 31 == 0:
                        best, vertex, colour = change, v, c
        steps -= looked * k + 20
        if vertex < 0:
            continue
        old, colours[vertex] = colours[vertex], colour
        random = (random * 1103515245 + 12345) & 0x7FFFFFFF
        # Now and then the tenure is long for a while, which leads out of wide plateaus.
        tenure = 10 << ((iteration >> 14) & 3)
        tabu_until[vertex, old] = iteration + ((random * tenure) >> 31) + (6 * looked) // 10
        steps -= starts[vertex + 1] - starts[vertex]
        for entry in range(starts[vertex], starts[vertex + 1] + 1):
            v = vertex
            if entry < starts[vertex + 1]:
                v = members[entry]
                seen[v, old] -= 1
                seen[v, colour] += 1
                if colours[v] != old and colours[v] != colour:
                    continue
            if seen[v, colours[v]] and place[v] < 0:
                conflicting[count], place[v] = v, count
                count += 1
            elif not seen[v, colours[v]] and place[v] >= 0:
                count -= 1
                conflicting[place[v]], place[conflicting[count]] = conflicting[count], place[v]
                place[v] = -1
    state[0], state[1], state[2] = count, iteration, random


@kernel
def _evict(
    starts: Ints,
    members: Ints,
    colours: Ints,
    weights: Ints,
    queue: Ints,
    costs: Ints,
    state: Ints,
    steps: int,
) -> None:
    """A waiting vertex takes the colour whose holders next to it weigh least, give or take, and evicts them.

    Each eviction adds weight, so hard vertices settle first. That suits structured graphs, on which tabu search
    stalls at its last few conflicts. The `count` vertices from `head` in the circular queue wait, with colour k.
    """
    count, head, random, k, n = state[0], state[1], state[2], len(costs) - 1, len(queue)
    while count and steps > 0:
        vertex, head, count = queue[head], (head + 1) % n, count - 1
        costs[:] = 0
        for entry in range(starts[vertex], starts[vertex + 1]):
            costs[colours[members[entry]]] += weights[members[entry]]
        best, colour = 1 << 62, 0
        for c in range(k):
            random = (random * 1103515245 + 12345) & 0x7FFFFFFF
            cost = costs[c] * (256 + (random >> 23))
            if cost < best:
                best, colour = cost, c
        colours[vertex] = colour
        for entry in range(starts[vertex], starts[vertex + 1]):
            if colours[members[entry]] == colour:
                colours[members[entry]], queue[(head + count) % n] = k, members[entry]
                weights[members[entry]] += 1
                count += 1
        steps -= 2 * (starts[vertex + 1] - starts[vertex] + k) + 20
    state[0], state[1], state[2] = count, head, random
