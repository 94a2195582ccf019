"""The sum of squares. A move is priced exactly, with both centres following it (Hartigan's rule)."""

import math
from typing import NamedTuple

import numpy as np

from knowclust.backends.memetic.items import Items
from knowclust.backends.search.activity import Activity
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.partition import Deltas, Partition, covers_all
from knowclust.backends.search.schedule import Iteration
from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import REORDER, inline, kernel

MUTABLE = ("point", "mass", "centres", "columns", "earlier")
_LEAST_SHARE = 1e-13  # Of an item's weight, what rounding may leave of its cluster's.


class Squares(NamedTuple):
    points: Floats  # One of these two has no rows. Holding both spares compiling the search twice.
    narrow_points: np.ndarray
    weights: Floats
    point: Floats  # The item in hand.
    mass: Floats
    centres: Floats
    columns: Floats  # The centres, transposed.
    earlier: Floats  # The centres at the last update.


def build(items: Items, layout: Layout) -> Squares:
    points, k = items.points, layout.k
    d = points.shape[1]
    wide, narrow = (
        points if points.dtype == kind else np.zeros((0, d), kind) for kind in (np.float64, np.float32)
    )
    tables = np.zeros((k, d)), np.zeros((d, k)), np.zeros((k, d))
    return Squares(wide, narrow, items.weights, np.zeros(d), np.zeros(k), *tables)


@inline
def _take(t: Squares, i: int) -> None:
    if len(t.points):
        for j in range(len(t.point)):
            t.point[j] = t.points[i, j]
    else:
        for j in range(len(t.point)):
            t.point[j] = t.narrow_points[i, j]


@kernel(fastmath=REORDER, forceinline=True)
def _square(point: Floats, centres: Floats, c: int) -> float:
    total = 0.0
    for j in range(len(point)):
        total += (point[j] - centres[c, j]) * (point[j] - centres[c, j])
    return total


@inline
def add_deltas(t: Squares, p: Partition, i: int, clusters: Ints, out: Deltas) -> None:
    (d, k), a, weight = t.columns.shape, p.labels[i], t.weights[i]
    _take(t, i)
    own = out.squares[a] = _square(t.point, t.centres, a)
    saving = own * weight * t.mass[a] / max(t.mass[a] - weight, _LEAST_SHARE * weight) * (a != p.outside)
    left_out = out.objective[max(p.outside, 0)] - saving
    if covers_all(out, clusters):
        for c in range(k):
            out.squares[c] = 0.0
        for j in range(d):
            x = t.point[j]
            for c in range(k):
                out.squares[c] += (x - t.columns[j, c]) * (x - t.columns[j, c])
        for c in range(k):
            out.objective[c] += out.squares[c] * (weight * t.mass[c] / (t.mass[c] + weight)) - saving
        p.work[0] += 2 * d + k * (0.4 + 0.1 * d)
    else:
        for c in clusters:
            square = out.squares[c] = _square(t.point, t.centres, c)
            out.objective[c] += square * (weight * t.mass[c] / (t.mass[c] + weight)) - saving
        p.work[0] += len(clusters) * (2 + 0.2 * d)
    if p.outside >= 0:
        out.objective[p.outside] = left_out


@inline
def apply(t: Squares, p: Partition, i: int, a: int, b: int) -> None:
    weight = t.weights[i]
    _take(t, i)
    t.mass[a], t.mass[b] = max(t.mass[a] - weight, _LEAST_SHARE * weight), t.mass[b] + weight
    leaving, joining = weight / t.mass[a], weight / t.mass[b]
    for j in range(len(t.point)):
        t.centres[a, j] += leaving * (t.centres[a, j] - t.point[j])
        t.centres[b, j] += joining * (t.point[j] - t.centres[b, j])
    for j in range(len(t.point)):
        t.columns[j, a], t.columns[j, b] = t.centres[a, j], t.centres[b, j]
    p.work[0] += 2 * len(t.point)


@inline
def recompute(t: Squares, p: Partition) -> None:
    d, k = t.columns.shape
    for c in range(k):
        t.mass[c] = 0.0
        for j in range(d):
            t.centres[c, j] = 0.0
    for i in range(len(p.labels)):
        c, weight = p.labels[i], t.weights[i]
        _take(t, i)
        t.mass[c] += weight
        for j in range(d):
            t.centres[c, j] += weight * t.point[j]
    for c in range(k):
        for j in range(d):
            t.columns[j, c] = t.centres[c, j] = t.centres[c, j] / t.mass[c] if p.sizes[c] else 0.0
    p.work[0] += len(p.labels) * (3 + 0.5 * d)


@inline
def update(t: Squares, p: Partition, active: Activity, step: Iteration) -> None:
    d, k = t.columns.shape
    for c in range(k):
        travel = (
            math.sqrt(_square(t.earlier[c], t.centres, c)) if step.tracks_centres and c != p.outside else 0.0
        )
        active.drift[c] += travel + step.extra_drift
        for j in range(d):
            t.earlier[c, j] = t.centres[c, j]
    p.work[0] += k * (5 + d)
