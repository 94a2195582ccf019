"""A diameter or window along one axis: by a greedy sweep, or with sizes by dynamic programming over the sorted rows."""

import numpy as np

from knowclust.backends.answer import Refutation
from knowclust.backends.poly.links import apart_inside_component
from knowclust.backends.poly.outcome import Outcome, split_up
from knowclust.compiler.complexity.profile import Profile
from knowclust.compiler.terms.window import Intervals, Window
from knowclust.support.arrays import Floats, Ints
from knowclust.support.jit import kernel


def sweep(profile: Profile) -> Outcome:
    if refutation := apart_inside_component(profile):
        return refutation
    assert profile.axis is not None
    (values, limit), component = profile.axis, profile.model.components.of_row
    return _swept(Intervals(values, values).grouped(component, profile.component_count), limit, profile)


def sweep_intervals(profile: Profile) -> Outcome:
    window, component = profile.model[Window], profile.model.components.of_row
    each, limit = window.intervals[0].grouped(component, profile.component_count), float(window.limit[0])
    return Refutation() if each.longer_than(limit).any() else _swept(each, limit, profile)


def _swept(each: Intervals, limit: float, profile: Profile) -> Outcome:
    """Components in order of their starts, with a new window whenever one overshoots the last."""
    colours = np.empty(len(each.start), np.int64)
    _open_windows.sized(len(colours))(np.argsort(each.start), each.start, each.end, float(limit), colours)
    return split_up(colours, profile)


def cut_into_runs(profile: Profile) -> Outcome:
    """The numbers of runs that a prefix of the sorted rows can be cut into form an interval."""
    assert profile.axis is not None
    (values, limit), (low, high), n = profile.axis, profile.size_limits(), profile.model.n
    if low[0] > high[0]:
        return Refutation(kind="counting")
    order, (fewest, most) = np.argsort(values), np.zeros((2, n + 1), np.int64)
    _count_runs.sized(4 * n)(values[order], float(limit), int(low[0]), int(high[0]), fewest, most)
    fitting = profile.counts[(profile.counts >= fewest[n]) & (profile.counts <= most[n])]
    if not len(fitting):
        return Refutation()
    labels = np.empty(n, np.int64)
    _cut_runs.sized(2 * n)(order, int(fitting[0]), int(low[0]), fewest, most, labels)
    return labels


@kernel
def _open_windows(order: Ints, low: Floats, high: Floats, limit: float, colours: Ints) -> None:
    window, start = 0, low[order[0]]
    for component in order:
        if high[component] - start > limit:
            window, start = window + 1, low[component]
        colours[component] = window


@kernel
def _count_runs(values: Floats, limit: float, low: int, high: int, fewest: Ints, most: Ints) -> None:
    """Both counts rise along the prefixes that can be cut at all; the others get `most` = -1."""
    first, last = 0, -1
    for end in range(1, len(values) + 1):
        if end >= low and most[end - low] >= 0:
            last = end - low
        while first <= last and (
            most[first] < 0 or end - first > high or values[end - 1] - values[first] > limit
        ):
            first += 1
        if first <= last:
            fewest[end], most[end] = fewest[first] + 1, most[last] + 1
        else:
            most[end] = -1


@kernel
def _cut_runs(order: Ints, k: int, low: int, fewest: Ints, most: Ints, labels: Ints) -> None:
    end = len(order)
    for run in range(k - 1, -1, -1):
        start = end - low
        while not fewest[start] <= run <= most[start]:
            start -= 1
        for place in range(start, end):
            labels[order[place]] = run
        end = start
