"""Heuristic colouring: DSATUR, then tabu search over colourings that have clashes."""

import numpy as np

from knowclust.compiler.arrays import Ints, Sets
from knowclust.compiler.geometry import Expired, Stopped
from knowclust.compiler.jit import plain_kernel

_STEPS_A_CALL = 10_000_000


def dsatur(graph: Sets, k: int, expired: Expired) -> Ints:
    """Colour next the vertex that sees the most colours. One that sees all k takes the rarest, and clashes."""
    n = len(graph)
    seen, colours = np.zeros((n, k), np.int32), np.zeros(n, np.int64)
    urgency = graph.sizes.astype(np.float64)
    for turn in range(n):
        if turn % 256 == 0 and expired():
            raise Stopped
        vertex = int(urgency.argmax())
        colours[vertex] = colour = seen[vertex].argmin()
        urgency[vertex], near = -np.inf, graph[vertex]
        urgency[near] += n * (seen[near, colour] == 0) - 1
        seen[near, colour] += 1
    return colours


def is_proper(graph: Sets, colours: Ints) -> bool:
    return not (np.repeat(colours, graph.sizes) == colours[graph.members]).any()


class Tabu:
    """A search that can be taken up again. `colours` is proper once `run` has returned True."""

    def __init__(self, graph: Sets, k: int, colours: Ints, seed: int) -> None:
        n = len(graph)
        self.colours, self._graph = colours.astype(np.int64), graph
        seen = np.bincount(graph.owners * k + colours[graph.members], minlength=n * k)
        self._seen = seen.astype(np.int32).reshape(n, k)
        self._banned_until = np.zeros((n, k), np.int32)
        clashing = np.flatnonzero(self._seen[np.arange(n), colours])
        self._clashing, self._place = np.zeros(n, np.int64), np.full(n, -1)
        self._clashing[: len(clashing)], self._place[clashing] = clashing, np.arange(len(clashing))
        self._state = np.array([len(clashing), 0, seed % 2**31])

    def run(self, steps: int, expired: Expired) -> bool:
        graph, search = self._graph, _search.sized(steps)
        for _ in range(0, steps, _STEPS_A_CALL):
            if expired() or not self._state[0]:
                break
            tables = (self.colours, self._seen, self._banned_until, self._clashing, self._place)
            search(graph.starts, graph.members, *tables, self._state, min(steps, _STEPS_A_CALL))
        return not self._state[0]


@plain_kernel()
def _search(
    starts: Ints,
    members: Ints,
    colours: Ints,
    seen: np.ndarray,
    banned_until: np.ndarray,
    clashing: Ints,
    place: Ints,
    state: Ints,
    steps: int,
) -> None:
    """`seen[v, c]` counts v's neighbours of colour c, and `clashing[:count]` lists the vertices that see their own."""
    count, turn, random, k = state[0], state[1], state[2], seen.shape[1]
    while count and steps > 0:
        turn += 1
        if turn > 2_000_000_000:
            turn, banned_until[:] = 1, 0
        best, ties, vertex, colour = 1 << 30, 0, -1, -1
        looked = min(count, 200)  # With many clashes, a stretch of them holds a good enough move.
        random = (random * 1103515245 + 12345) & 0x7FFFFFFF
        first = (random * (count - looked + 1)) >> 31
        for index in range(first, first + looked):
            v = clashing[index]
            own = seen[v, colours[v]]
            for c in range(k):
                change = seen[v, c] - own
                if change <= best and c != colours[v] and banned_until[v, c] < turn:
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
        spread = 10 << ((turn >> 14) & 3)
        banned_until[vertex, old] = turn + ((random * spread) >> 31) + (6 * looked) // 10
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
                clashing[count], place[v] = v, count
                count += 1
            elif not seen[v, colours[v]] and place[v] >= 0:
                count -= 1
                clashing[place[v]], place[clashing[count]] = clashing[count], place[v]
                place[v] = -1
    state[0], state[1], state[2] = count, turn, random
