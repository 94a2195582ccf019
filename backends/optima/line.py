"""The least sum of squares in one dimension, where the best clusters are runs of the sorted points.

That holds for weighted points, so under must-links; under a diameter on the same axis; and, with equal weights, under
bounds on size that all clusters share. Each is a relaxation of the form, so an answer that happens to meet the other
rules at no soft cost is the form's optimum too.

The cost of the best k runs is convex in k. So a price for each run takes the place of their number, and each price
costs one near-linear pass, whatever k is.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.optima import line_kernels as kernels
from knowclust.backends.optima.means import BlockMeans, near_zero
from knowclust.compiler.misses import TOLERANCE, find_misses, sum_of_squares
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import Shape
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget

NAME = "dynamic-programme"
_HOPEFUL_ROWS = 20_000  # Up to here a relaxation is tried even if it leaves rules out.
_ROWS_PER_CALL = 250_000
_SUM_PRECISION = 1e-31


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


def least_on_line(form: NormalForm, budget: Budget, start: Ints | None) -> Answer | None:
    """The optimum of a form with one feature and k fixed, or None if no relaxation gives it."""
    for line in _relaxations(form):
        guess = math.inf if start is None else sum_of_squares(form.objective, start)
        cuts = _best_cuts(line, form.k, guess, budget)
        if cuts is None:
            return None
        labels = np.repeat(np.arange(form.k), np.diff(cuts))[line.position]
        floor = form.fixed_miss * form.objective.penalty
        bound = sum_of_squares(form.objective, labels) + floor
        if bound > floor and line.noise > bound * TOLERANCE:
            return None
        if start is not None and guess + floor <= bound * (1 + TOLERANCE / 1000):
            labels = start
        misses = find_misses(form, labels)
        if not misses.broken and misses.soft_cost - floor <= bound * TOLERANCE / 2:
            return Answer("optimal", NAME, labels, bound)
    return None


def _relaxations(form: NormalForm) -> Iterator[_Line]:
    space, weights, rules, n = form.objective.space, form.objective.weights, form.cluster_rules, form.n
    assert space is not None
    x = space.dense[:, 0]
    low, high, about_size = form.size_limits()
    limits = [w.limit for w, _ in form.diameters if np.array_equal(w.space.dense, space.dense)]
    others = len(form.cannot) + len(form.soft_links) + len(form.clauses) + len(form.spreads)
    is_covered = (about_size | (rules.shape == Shape.DIAMETER)).all() and len(limits) == len(form.diameters)
    if n > _HOPEFUL_ROWS and (others or form.neighbours or form.separations or not is_covered):
        return
    has_sizes = (low.min() > 1 or high.max() < n) and (weights is None or np.ptp(weights) == 0)
    if has_sizes or limits:
        order = np.argsort(x)
        x, position = x[order], np.empty(n, np.int64)
        position[order] = np.arange(n)
        mass = np.ones(n) if weights is None else weights[order]
    if has_sizes and form.k * low.min() <= n <= form.k * high.max():
        yield _Line(x, mass, position, np.maximum(np.arange(n + 1) - int(high.max()), 0), int(low.min()))
    if limits:
        first = np.searchsorted(x, x - min(limits))
        while (beyond := x - x[first] > min(limits)).any():  # Where the subtraction above rounded down.
            first[beyond] = np.searchsorted(x, x[first[beyond]], "right")
        while (within := (first > 0) & (x - x[first - 1] <= min(limits))).any():
            first[within] = np.searchsorted(x, x[first[within] - 1])
        yield _Line(x, mass, position, np.r_[0, first])
    if form.k <= form.blocks.count and (form.blocks.count < n or not (has_sizes or limits)):
        means = BlockMeans.of(form)
        order = np.argsort(means.points[:, 0])
        position = np.empty(len(order), np.int64)
        position[order] = np.arange(len(order))
        first = np.zeros(len(order) + 1, np.int64)
        yield _Line(means.points[order, 0], means.weights[order], position[form.blocks.of_row], first)


def _best_cuts(line: _Line, k: int, guess: float, budget: Budget) -> Ints | None:
    """The cheapest k runs, or None if there are none or the budget ran out. `guess` is near their cost."""
    n = len(line.x)
    x = near_zero(line.x)
    guess *= _unit_scale(x) * _unit_scale(x) * _unit_scale(line.weights)
    x, weights = (values * _unit_scale(values) for values in (x, line.weights))
    sums = np.zeros((n + 1, 6))
    kernels.accumulate.sized(1000 * n)(x, weights, sums)
    ample = 2 * float(weights.sum()) * float(x[-1] - x[0]) ** 2 + 1e-300  # More than any cuts cost.
    price = 2 * guess / k if 0 < guess < ample else ample / k**3 / 12
    fewer = more = None
    for turn in range(1000):
        runs = _priced_runs(line, sums, price, budget)
        if runs is None or runs.count == k:
            return None if runs is None else runs.cuts
        # At the price that makes the two equally good, finding nothing better shows that both are best.
        if (
            fewer
            and more
            and fewer.cost - runs.cost + price * (fewer.count - runs.count) <= 1e-12 * fewer.cost
        ):
            return _splice(fewer.cuts, more.cuts, k)
        fewer, more = (runs, more) if runs.count < k else (fewer, runs)
        if fewer and more:
            price = (fewer.cost - more.cost) / (more.count - fewer.count)
        elif abs(price) == ample:
            return None
        elif turn < 4:  # Smooth data has about price ** (-1 / 3) runs. Overshoot a little, to pass k.
            price *= (runs.count / k) ** 3.3
        else:
            price = ample if more else -ample
    return None


def _unit_scale(values: Floats) -> float:
    return math.ldexp(1.0, min(1000, -math.frexp(float(np.abs(values).max()))[1]))


def _priced_runs(line: _Line, sums: Floats, price: float, budget: Budget) -> _Runs | None:
    """The runs of least cost plus `price` for each."""
    n = len(line.x)
    best = np.zeros((n + 1, 2))
    before, queue, ends = np.full(n + 1, -1), np.zeros((n + 1, 2), np.int64), np.zeros(2, np.int64)
    before[0] = 0
    for done in range(0, n, _ROWS_PER_CALL):
        if budget.expired():
            return None
        last = min(n, done + _ROWS_PER_CALL)
        kernels.extend_runs.sized(1000 * n)(
            sums, line.first, line.least, price, best, before, queue, ends, done, last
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
