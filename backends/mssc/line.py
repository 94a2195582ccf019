"""The least sum of squares in one dimension, by dynamic programming over runs of the sorted points (Fisher).

The best clusters are such runs for weighted points, so under must-links; under a diameter on the same axis; and, with
equal weights, under bounds on size that all clusters share. Each is a relaxation of the model, so an answer that
happens to meet the other rules at no soft cost is the model's optimum too.

The cost of the best k runs is convex in k. So a Lagrange multiplier, paid for each run, takes the place of their
number (Aggarwal, Schieber and Tokuyama), and each value of it costs one near-linear pass, whatever k is.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.mssc import line_kernels as kernels
from knowclust.backends.mssc.means import ComponentMeans, is_mssc, near_zero
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import TOLERANCE
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.implied import pairwise_diameters
from knowclust.compiler.terms.linear import Linear
from knowclust.compiler.terms.links import MustLinks
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget

NAME = "dynamic-programme"
_ROWS_PER_CALL = 250_000
_SUM_PRECISION = 1e-31


@dataclass(frozen=True)
class LineTuning:
    relaxed_rows: int = 20_000  # Up to here a relaxation is tried even if it leaves rules out.


@dataclass(frozen=True, eq=False)
class _Line:
    """Sorted points. A run that ends before position j starts at `first[j]` or later, and has `least` or more."""

    x: Floats
    weights: Floats
    position: Ints  # Of each row.
    first: Ints
    least: int = 1

    @property
    def noise(self) -> float:
        """How much of a cost the running sums can lose. One point very far from the rest makes it large."""
        return _SUM_PRECISION * float(self.weights.sum()) * float(np.abs(near_zero(self.x)).max()) ** 2


@dataclass(frozen=True, eq=False)
class _Runs:
    cuts: Ints  # From 0 to the number of points.
    cost: float

    @property
    def count(self) -> int:
        return len(self.cuts) - 1


def least_on_line(model: Model, budget: Budget, start: Ints | None) -> Answer | None:
    """The optimum of a model with k fixed. None unless it has one feature, and some relaxation gives it."""
    if not is_mssc(model) or model.is_selective or model.metric is None or model.metric.points.shape[1] != 1:
        return None
    k, squares, floor = model.k, model.objectives[-1].value, model.fixed_cost
    for line in _relaxations(model, model.metric, budget.tuned(LineTuning)):
        guess = math.inf if start is None else squares(Clustering(start, k))
        if (cuts := _best_cuts(line, k, guess, budget)) is None:
            return None
        best = Clustering(np.repeat(np.arange(k), np.diff(cuts))[line.position], k)
        bound = squares(best) + floor
        if bound > floor and line.noise > bound * TOLERANCE:
            return None
        if start is not None and guess + floor <= bound * (1 + TOLERANCE / 1000):
            best = Clustering(start, k)
        if model.is_met_by(best) and model.soft_cost(best) - floor <= bound * TOLERANCE / 2:
            return Answer("optimal", NAME, best.labels, bound)
    return None


def _relaxations(model: Model, metric: Metric, tuning: LineTuning) -> Iterator[_Line]:
    x, weights, n, linear = metric.coordinates[:, 0], model.weights, model.n, model[Linear]
    low, high = linear.size_bounds(n, model.k)
    bounds = pairwise_diameters(model).distinct_bounds()
    limits = [limit for m, limit, _ in bounds if np.array_equal(m.coordinates, x[:, None])]
    is_covered = model.only(MustLinks, Linear, Diameter) and linear.is_size.all() and not model.has_soft
    if n > tuning.relaxed_rows and not (
        is_covered and len(limits) == len(list(model[Diameter].distinct_bounds()))
    ):
        return
    has_sizes = (low.min() > 1 or high.max() < n) and (weights is None or np.ptp(weights) == 0)
    if has_sizes or limits:
        order = np.argsort(x)
        x, position = x[order], np.empty(n, np.int64)
        position[order] = np.arange(n)
        mass = np.ones(n) if weights is None else weights[order]
    if has_sizes and model.k * low.min() <= n <= model.k * high.max():
        yield _Line(x, mass, position, np.maximum(np.arange(n + 1) - int(high.max()), 0), int(low.min()))
    if limits:
        first = np.searchsorted(x, x - min(limits))
        while (beyond := x - x[first] > min(limits)).any():  # Where the subtraction above rounded down.
            first[beyond] = np.searchsorted(x, x[first[beyond]], "right")
        while (within := (first > 0) & (x - x[first - 1] <= min(limits))).any():
            first[within] = np.searchsorted(x, x[first[within] - 1])
        yield _Line(x, mass, position, np.r_[0, first])
    if model.k <= model.components.count and (model.components.count < n or not (has_sizes or limits)):
        means = ComponentMeans.of(model)
        order = np.argsort(means.points[:, 0])
        position = np.empty(len(order), np.int64)
        position[order] = np.arange(len(order))
        first = np.zeros(len(order) + 1, np.int64)
        yield _Line(means.points[order, 0], means.weights[order], position[model.components.of_row], first)


def _best_cuts(line: _Line, k: int, guess: float, budget: Budget) -> Ints | None:
    """The cheapest k runs, or None if there are none or the budget ran out. `guess` is near their cost."""
    n = len(line.x)
    x = near_zero(line.x)
    guess *= _unit_scale(x) * _unit_scale(x) * _unit_scale(line.weights)
    x, weights = (values * _unit_scale(values) for values in (x, line.weights))
    sums = np.zeros((n + 1, 6))
    kernels.accumulate.sized(1000 * n)(x, weights, sums)
    ample = 2 * float(weights.sum()) * float(x[-1] - x[0]) ** 2 + 1e-300  # More than any cuts cost.
    multiplier = 2 * guess / k if 0 < guess < ample else ample / k**3 / 12
    fewer = more = None
    for iteration in range(1000):
        runs = _lagrangian_runs(line, sums, multiplier, budget)
        if runs is None or runs.count == k:
            return None if runs is None else runs.cuts
        # At the multiplier that makes the two equally good, finding nothing better shows that both are best.
        if (
            fewer
            and more
            and fewer.cost - runs.cost + multiplier * (fewer.count - runs.count) <= 1e-12 * fewer.cost
        ):
            return _splice(fewer.cuts, more.cuts, k)
        fewer, more = (runs, more) if runs.count < k else (fewer, runs)
        if fewer and more:
            multiplier = (fewer.cost - more.cost) / (more.count - fewer.count)
        elif abs(multiplier) == ample:
            return None
        # Smooth data has about multiplier ** (-1 / 3) runs. Overshoot a little, to pass k.
        elif iteration < 4:
            multiplier *= (runs.count / k) ** 3.3
        else:
            multiplier = ample if more else -ample
    return None


def _unit_scale(values: Floats) -> float:
    return math.ldexp(1.0, min(1000, -math.frexp(float(np.abs(values).max()))[1]))


def _lagrangian_runs(line: _Line, sums: Floats, multiplier: float, budget: Budget) -> _Runs | None:
    """The runs of least cost plus `multiplier` for each."""
    n = len(line.x)
    best = np.zeros((n + 1, 2))
    before, queue, ends = np.full(n + 1, -1), np.zeros((n + 1, 2), np.int64), np.zeros(2, np.int64)
    before[0] = 0
    for done in range(0, n, _ROWS_PER_CALL):
        if budget.expired():
            return None
        last = min(n, done + _ROWS_PER_CALL)
        kernels.extend_runs.sized(1000 * n)(
            sums, line.first, line.least, multiplier, best, before, queue, ends, done, last
        )
    if before[n] < 0:
        return None
    cuts, previous = [n], before.item
    while cuts[-1]:
        cuts.append(previous(cuts[-1]))
    return _Runs(np.array(cuts[::-1]), float(best[n, 0]))


def _splice(fewer: Ints, more: Ints, k: int) -> Ints:
    """k runs as good as two equally good lots: cross over where a run of `more` lies inside one of `fewer`."""
    shift = k - (len(fewer) - 1)
    inner = more[shift : shift + len(fewer)]
    place = int(np.flatnonzero((fewer[:-1] <= inner[:-1]) & (inner[1:] <= fewer[1:]))[0])
    return np.r_[more[: shift + place + 1], fewer[place + 1 :]]
