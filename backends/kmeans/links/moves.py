"""The kernels: moves of one item, and of chains of linked items, with centres that follow every move.

A link has a price, which its two items pay for sharing a cluster. A soft link's limit is its true price,
negative for a must-link; a hard link's is FIRM. While a link is broken its price rises towards the limit.

Indices are unsigned, which spares a test for negative ones at every use. Nothing here allocates.
"""

from typing import Any, NamedTuple

import numpy as np

from knowclust.backends.memetic.simd import (
    WIDTH,
    add_squared_gap,
    broadcast,
    least,
    load,
    over,
    plus,
    store,
    times,
    where_less,
)
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.jit import kernel

FIRM = 1e30
NOISE = 4096  # Places at which a row of noise may start.
# A schedule has a row for each sweep, and HEAT is its temperature. Before the sweep, prices short of their
# limits are lifted to their floors, or KEEP that share of what they have over them; and each centre counts as
# having travelled HASTE further than it has. In the sweep, a broken link's price rises by STEP, or by
# STEP_BY_WEIGHT times its lighter item's weight if that is more. An item with under FEWEST links feels no
# heat, and rests until a neighbour wakes it. The sweep is the last if it raises no price and gains at most
# ENOUGH.
HEAT, HARD_FLOOR, SOFT_FLOOR, KEEP, HASTE, STEP, STEP_BY_WEIGHT, FEWEST, ENOUGH = range(9)
ROUND, ITEM, PRESSED, GAIN, WORK = range(5)  # The entries of `State.progress`.

_SLICE = 3e7  # The work after which a kernel returns, to be called again.
_ROUNDING = 1e-6  # Of a sum of float32 prices.
_LIGHTEST = 1e-30
_SHORT_CHAIN = 8

_unsigned: Any = np.uint32
_inlined = kernel(_nrt=False, forceinline=True, no_cpython_wrapper=True, fastmath={"reassoc", "contract"})


class Graph(NamedTuple):
    """Item i's links are the entries `starts[i] : starts[i + 1]`. Each link has an entry at either end."""

    starts: np.ndarray
    other: np.ndarray
    twin: np.ndarray  # The same link's entry at the other end.
    limits: np.ndarray


class Clusters(NamedTuple):
    sums: Floats  # (k, d), weighted.
    masses: Floats
    sizes: Ints
    # In float32 and padded to whole lanes: the centres as (d, k), and 1 / mass.
    columns: np.ndarray
    lightness: np.ndarray
    numbers: np.ndarray  # 0, 1, 2 and so on.
    pressure: np.ndarray  # Scratch: what the item in hand would pay for its links in each cluster.
    earlier: Floats  # The centres after the last sweep.
    travelled: Floats  # How far each centre has gone, sweep by sweep.


class State(NamedTuple):
    labels: np.ndarray
    prices: np.ndarray  # One for each entry of the graph.
    pressed: Bools  # The item may have a broken link whose price can still rise.
    # An item is passed over until its own centre and its `rival` have between them travelled as far as `due`.
    rival: np.ndarray
    due: np.ndarray
    progress: Floats


@_inlined
def _square(points: np.ndarray, i: int, clusters: Clusters, c: int) -> float:
    total, scale = 0.0, 1 / clusters.masses[c]
    for j in range(points.shape[1]):
        gap = points[i, j] - clusters.sums[c, j] * scale
        total += gap * gap
    return total


@_inlined
def _saving(square: float, weight: float, mass: float) -> float:
    """What an item at this squared distance adds to the sum of squares of its own cluster."""
    return square * weight * mass / max(mass - weight, 1e-12 * mass)


@_inlined
def _shift(points: np.ndarray, i: int, weight: float, clusters: Clusters, c: int) -> None:
    """Add item i to cluster c, or with a negative weight take it away."""
    clusters.sizes[c] += 1 if weight > 0 else -1
    clusters.masses[c] = max(clusters.masses[c] + weight, _LIGHTEST)
    for j in range(points.shape[1]):
        clusters.sums[c, j] += weight * points[i, j]


@_inlined
def _show(clusters: Clusters, c: int) -> None:
    """Bring the float32 copy of cluster c up to date."""
    scale = 1 / clusters.masses[c]
    clusters.lightness[c] = scale
    for j in range(clusters.sums.shape[1]):
        clusters.columns[j, c] = clusters.sums[c, j] * scale


@_inlined
def _cheapest(points: np.ndarray, i: int, weight: float, clusters: Clusters) -> tuple[int, float]:
    """The cluster that item i would add least to, with its `pressure`, and about how much that is."""
    d, padded = clusters.columns.shape
    best, where, light = broadcast(np.inf), broadcast(0.0), broadcast(1 / weight)
    for first in range(0, padded, WIDTH):
        squares = broadcast(0.0)
        for j in range(d):
            centres = load(clusters.columns, j * padded + first)
            squares = add_squared_gap(squares, centres, broadcast(points[i, j]))
        added = over(squares, plus(light, load(clusters.lightness, first)))
        scores = plus(added, load(clusters.pressure, first))
        where = where_less(scores, best, load(clusters.numbers, first), where)
        best = where_less(scores, best, scores, best)
    score = least(best)
    return _unsigned(least(where_less(broadcast(score), best, broadcast(np.inf), where))), score


@_inlined
def _press(i: int, weights: Floats, graph: Graph, state: State, schedule: Floats, turn: int) -> bool:
    """Raise the prices of item i's broken links. Whether any could rise."""
    rose = False
    for entry in range(graph.starts[i], graph.starts[i + 1]):
        other, limit = graph.other[entry], graph.limits[entry]
        if (state.labels[other] == state.labels[i]) == (limit > 0) and state.prices[entry] != limit:
            step = max(schedule[turn, STEP], schedule[turn, STEP_BY_WEIGHT] * min(weights[i], weights[other]))
            price = min(abs(state.prices[entry]) + step, abs(limit))
            state.prices[entry] = state.prices[graph.twin[entry]] = price if limit > 0 else -price
            state.pressed[other] = rose = True
            state.due[other] = -1.0
    return rose


@_inlined
def _leak(limits: np.ndarray, prices: np.ndarray, schedule: Floats, turn: int) -> None:
    hard_floor, soft_floor = np.float32(schedule[turn, HARD_FLOOR]), np.float32(schedule[turn, SOFT_FLOOR])
    keep = np.float32(schedule[turn, KEEP])
    for entry in range(len(prices)):
        limit, price = abs(limits[entry]), abs(prices[entry])
        floor = min(limit, hard_floor if limit > np.float32(FIRM / 2) else soft_floor)
        price = limit if price == limit else max(floor, floor + (price - floor) * keep)
        prices[entry] = price if limits[entry] > 0 else -price


@_inlined
def _wake(i: int, old: int, graph: Graph, state: State) -> None:
    """Item i has left `old`. Its neighbours look again if their link is broken, or `old` is their rival."""
    label = state.labels[i]
    state.due[i] = -1.0
    for entry in range(graph.starts[i], graph.starts[i + 1]):
        other = graph.other[_unsigned(entry)]
        together = state.labels[other] == label
        if together == (graph.limits[_unsigned(entry)] > 0):
            state.pressed[i] = state.pressed[other] = True
            state.due[other] = -1.0
        elif state.rival[other] == old:
            state.due[other] = -1.0


@_inlined
def _note_travel(clusters: Clusters, haste: float) -> None:
    for c in range(len(clusters.masses)):
        total = 0.0
        for j in range(clusters.sums.shape[1]):
            now = clusters.sums[c, j] / clusters.masses[c]
            total += (now - clusters.earlier[c, j]) ** 2
            clusters.earlier[c, j] = now
        clusters.travelled[c] += np.sqrt(total) + haste


@_inlined
def look_work(clusters: Clusters) -> float:
    """About how many nanoseconds it takes to score an item against every cluster, its links aside."""
    d, padded = clusters.columns.shape
    return 18 + 0.5 * d + padded * (0.06 + 0.025 * d)


@kernel(_nrt=False)
def sweep(
    points: np.ndarray,
    weights: Floats,
    graph: Graph,
    clusters: Clusters,
    state: State,
    schedule: Floats,
    noise: np.ndarray,
    draw: int,
) -> bool:
    """Offer each item in turn its cheapest cluster, once for each row of the schedule. False: call again.

    Gumbel `noise` times the heat makes that choice a draw from the Boltzmann distribution.
    """
    labels, prices, pressure, progress = state.labels, state.prices, clusters.pressure, state.progress
    look, work = look_work(clusters), 0.0
    for turn in range(int(progress[ROUND]), len(schedule)):
        heat, first = schedule[turn, HEAT], int(progress[ITEM])
        if first == 0:
            progress[PRESSED] = progress[GAIN] = 0.0
            _note_travel(clusters, schedule[turn, HASTE])
            if schedule[turn, KEEP] < 1:
                _leak(graph.limits, prices, schedule, turn)
                work += 0.1 * len(prices)
        for item in range(first, len(labels)):
            i = _unsigned(item)
            a = labels[i]
            if clusters.travelled[a] + clusters.travelled[state.rival[i]] <= state.due[i]:
                continue
            if work > _SLICE and item > first:
                progress[ROUND], progress[ITEM] = turn, item
                progress[WORK] += work
                return False
            weight, degree = weights[i], np.int64(graph.starts[i + 1]) - np.int64(graph.starts[i])
            is_warm = degree >= schedule[turn, FEWEST]
            if not is_warm and state.due[i] >= 0:
                continue
            work += look + 6 + 0.6 * degree
            if state.pressed[i]:
                state.pressed[i] = _press(i, weights, graph, state, schedule, turn)
                progress[PRESSED] += state.pressed[i]
                work += 5 + 0.6 * degree
            if clusters.sizes[a] == 1:
                continue

            draw = draw * 6364136223846793005 + 1442695040888963407
            row = (draw >> 40) & (NOISE - 1)
            for c in range(0, len(pressure), WIDTH):
                store(pressure, c, times(load(noise, row + c), broadcast(heat * is_warm)))
            for entry in range(graph.starts[i], graph.starts[i + 1]):
                pressure[labels[graph.other[_unsigned(entry)]]] += prices[_unsigned(entry)]
            held, pressure[a] = pressure[a], np.inf
            square = _square(points, i, clusters, a)
            stay = _saving(square, weight, clusters.masses[a])
            b, score = _cheapest(points, i, weight, clusters)
            gain = stay + held - score
            if gain > -_ROUNDING * stay:  # Close enough to be measured in float64.
                leave = _square(points, i, clusters, b) / (1 / weight + 1 / clusters.masses[b])
                gain = (stay - leave) + (np.float64(held) - pressure[b])
            if gain > 1e-11 * stay + 1e-24 * weight + _ROUNDING * abs(held):
                labels[i] = b
                _shift(points, i, -weight, clusters, a)
                _shift(points, i, weight, clusters, b)
                _show(clusters, a)
                _show(clusters, b)
                _wake(i, a, graph, state)
                progress[GAIN] += gain
                progress[PRESSED] += state.pressed[i]
                work += 20 + 3 * points.shape[1] + degree
            elif not state.pressed[i]:
                # The distance by which one centre must come closer, or the other go away, to close the gap.
                slack = np.sqrt(square + max(-gain, 0.0) / weight) - np.sqrt(square)
                state.rival[i] = b
                state.due[i] = clusters.travelled[a] + clusters.travelled[b] + slack
        progress[ITEM] = 0
        work += 1.5 * len(labels) + 2 * clusters.sums.size
        if progress[PRESSED] == 0 and progress[GAIN] <= schedule[turn, ENOUGH]:
            break
    progress[WORK] += work
    return True


@kernel(_nrt=False)
def chains(
    points: np.ndarray,
    weights: Floats,
    graph: Graph,
    clusters: Clusters,
    state: State,
    guide: np.ndarray,
    chain: np.ndarray,
    tried: np.ndarray,
    strong: float,
) -> bool:
    """From each item, try a move together with all that it forces, and keep it if it pays. False: call again.

    A neighbour is forced to move when its link breaks, if that is hard or priced over `strong`. Each item
    goes to its label in `guide`. With an empty guide these are Kempe chains: they swap the first item's
    cluster with the one that it would choose unlinked.

    `chain` is scratch, an (item, old label) for each place in the longest chain. `tried` starts out as k.
    """
    labels, pressure, progress = state.labels, clusters.pressure, state.progress
    k, guided, look, work = len(clusters.masses), len(guide) > 0, look_work(clusters), 0.0
    taken = k + 1
    for item in range(int(progress[ITEM]), len(labels)):
        if work > _SLICE:
            progress[ITEM] = item
            progress[WORK] += work
            return False
        a = labels[item]
        work += 2
        if guided:
            b = guide[item]
        elif graph.starts[item] == graph.starts[item + 1]:
            continue
        else:
            for c in range(0, len(pressure), WIDTH):
                store(pressure, c, broadcast(0.0))
            pressure[a] = np.inf
            b, score = _cheapest(points, item, weights[item], clusters)
            work += look
            stay = _saving(_square(points, item, clusters, a), weights[item], clusters.masses[a])
            if score > 2 * stay and k > 2:
                continue
        if a == b or tried[item] == b:
            continue

        chain[0, 0], tried[item] = item, taken
        # Soft prices are added up apart, so that dear ones cancel without taking the distances with them.
        done, length, rise, scale, charged = 0, 1, 0.0, 0.0, 0.0
        while done < length and rise < np.inf:
            i = chain[done, 0]
            old = chain[done, 1] = labels[i]
            new = labels[i] = guide[i] if guided else _unsigned(a + b - old)
            done += 1
            weight, saved, added = weights[i], 0.0, 0.0
            if clusters.sizes[old] > 1:
                saved = _saving(_square(points, i, clusters, old), weight, clusters.masses[old])
            if clusters.sizes[new] > 0:
                added = _square(points, i, clusters, new) / (1 / weight + 1 / clusters.masses[new])
            _shift(points, i, -weight, clusters, old)
            _shift(points, i, weight, clusters, new)
            rise += added - saved if clusters.sizes[old] or not guided else np.inf
            scale += added + saved + 1e-15 * weight
            for entry in range(graph.starts[i], graph.starts[i + 1]):
                other = graph.other[_unsigned(entry)]
                if labels[other] != old and labels[other] != new:
                    continue
                joined, limit = labels[other] == new, np.float64(graph.limits[entry])
                if limit < FIRM / 2:
                    charged += limit if joined else -limit
                if joined != (limit > 0) or abs(limit) <= strong:
                    continue
                if guided and guide[other] == labels[other]:
                    rise += 0.0 if limit < FIRM / 2 else np.inf
                elif tried[other] != taken and length == len(chain):
                    rise = np.inf
                elif tried[other] != taken:
                    chain[length, 0], tried[other] = other, taken
                    length += 1
            work += 30 + 4 * points.shape[1] + graph.starts[i + 1] - np.float64(graph.starts[i])

        rise += charged
        better = rise < -1e-9 * scale and clusters.sizes[a] > 0 and clusters.sizes[b] > 0
        for place in range(length - 1, -1, -1):
            i = chain[place, 0]
            if better:
                _wake(i, chain[place, 1], graph, state)
                _show(clusters, labels[i])
                _show(clusters, chain[place, 1])
            elif place < done:
                _shift(points, i, -weights[i], clusters, labels[i])
                labels[i] = chain[place, 1]
                _shift(points, i, weights[i], clusters, labels[i])
            # Part of a guided chain may pay where the whole did not, but long ones must not be run again.
            tried[i] = (guide[i] if length > _SHORT_CHAIN else k) if guided else a + b - labels[i]
        if better:
            progress[GAIN] -= rise
    progress[WORK] += work
    return True
