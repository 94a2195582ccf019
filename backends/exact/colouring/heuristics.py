"""Heuristic colouring: DSATUR (Brélaz), and a search over partial colourings (Morgenstern) with vertex weights."""

import numpy as np

from knowclust.support.arrays import Ints, Sets, distinct
from knowclust.support.interrupt import Expired, Stopped
from knowclust.support.jit import kernel

_STEPS_A_CALL = 5_000_000
_NOISE = 384  # In 256ths: the most by which a colour's cost is raised at random.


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


class ColouringSearch:
    """From a colouring with conflicts, in which one end of each loses its colour. It can be taken up again."""

    def __init__(self, graph: Sets, k: int, start: Ints, seed: int) -> None:
        n, owners = len(graph), graph.owners
        waiting = distinct(owners[(start[owners] == start[graph.members]) & (owners > graph.members)])
        self._graph, self._k, self._colours = graph, k, start.astype(np.int64)
        self._weights, self._queue = np.ones(n, np.int64), np.zeros(n, np.int64)
        self._colours[waiting], self._queue[: len(waiting)] = k, waiting
        self._state = np.array([len(waiting), 0, seed % 2**31])

    def run(self, steps: int, expired: Expired) -> Ints | None:
        """A proper colouring, if one is found in so many more steps."""
        graph, arrays = self._graph, (self._colours, self._weights, self._queue, self._state)
        for done in range(0, steps, _STEPS_A_CALL):
            if expired():
                break
            _evict.sized(steps)(
                graph.starts, graph.members, *arrays, self._k, min(steps - done, _STEPS_A_CALL)
            )
            if not self._state[0]:
                return self._colours
        return None


@kernel
def _evict(
    starts: Ints, members: Ints, colours: Ints, weights: Ints, queue: Ints, state: Ints, k: int, steps: int
) -> None:
    """A waiting vertex takes the colour whose holders next to it weigh least, give or take, and evicts them.

    Each eviction adds weight, so hard vertices settle first. The `count` vertices from `head` in the circular queue
    wait, with colour k.
    """
    count, head, random, n = state[0], state[1], state[2], len(queue)
    costs = np.zeros(k + 1, np.int64)
    while count and steps > 0:
        vertex, head, count = queue[head], (head + 1) % n, count - 1
        costs[:] = 0
        for entry in range(starts[vertex], starts[vertex + 1]):
            costs[colours[members[entry]]] += weights[members[entry]]
        best, colour = 1 << 62, 0
        for c in range(k):
            random = (random * 1103515245 + 12345) & 0x7FFFFFFF
            cost = costs[c] * (256 + (random * _NOISE >> 31))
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
