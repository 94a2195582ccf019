"""The first centres of a start."""

import numpy as np
from numpy.random import Generator

from knowclust.backends.kmeans import distances
from knowclust.backends.kmeans.items import Items
from knowclust.compiler.arrays import Floats, Ints, Sets, components
from knowclust.compiler.normal import NormalForm


def random_items(items: Items, k: int, rng: Generator) -> Floats:
    """k different items, each drawn in proportion to its weight."""
    waits = rng.exponential(size=len(items)) / items.weights
    return items.points[np.argpartition(waits, k - 1)[:k]].astype(np.float64)


def from_neighbourhoods(form: NormalForm, items: Items, rng: Generator, far_apart: bool) -> Floats | None:
    """The means of the groups that must-links, hard or soft, tie together; None if there is no such group.

    Of more than k, the largest are taken, or with `far_apart` those of a size-weighted farthest-first walk.
    """
    soft, k = form.soft_links, form.k
    ties = soft.same & (soft.weight > 0)
    count, group = components(len(items), items.of_row[soft.a[ties]], items.of_row[soft.b[ties]])
    of_row = group[items.of_row]
    sizes = np.bincount(of_row)
    chosen = np.flatnonzero(sizes > 1)
    if not len(chosen):
        return None
    chosen = chosen[np.argsort(-sizes[chosen], kind="stable")]
    if len(chosen) < k:
        chosen = np.r_[chosen, _apart_from_all(form, of_row, sizes > 1)]
    means = distances.means(items.points, items.weights, group, count)[chosen]
    if len(chosen) > k:
        return _farthest_first(means, sizes[chosen], k) if far_apart else means[:k].copy()
    return _topped_up(items, means, k, rng)


def _apart_from_all(form: NormalForm, group: Ints, is_neighbourhood: np.ndarray) -> Ints:
    """One row's own group, if some row has a cannot-link to every neighbourhood."""
    soft = form.soft_links.take(~form.soft_links.same)
    a, b = group[np.r_[form.cannot.a, soft.a]], group[np.r_[form.cannot.b, soft.b]]
    a, b = np.r_[a, b], np.r_[b, a]
    wanted = ~is_neighbourhood[a] & is_neighbourhood[b]
    reached = Sets.from_pairs(len(is_neighbourhood), a[wanted], b[wanted]).sizes
    return np.flatnonzero(reached == is_neighbourhood.sum())[:1]


def _farthest_first(means: Floats, sizes: Ints, k: int) -> Floats:
    chosen, closest = [0], np.full(len(means), np.inf)
    while len(chosen) < k:
        np.minimum(closest, np.linalg.norm(means - means[chosen[-1]], axis=1), out=closest)
        closest[chosen[-1]] = -1.0
        chosen.append(int((closest * sizes).argmax()))
    return means[chosen]


def _topped_up(items: Items, centres: Floats, k: int, rng: Generator) -> Floats:
    """The missing centres are drawn as k-means++ draws them, in batches that grow by half."""
    while len(centres) < k:
        chances = distances.nearest(items.points, centres)[1] * items.weights + 1e-300
        count = min(k - len(centres), (len(centres) + 1) // 2)
        centres = np.r_[centres, items.points[rng.choice(len(items), count, p=chances / chances.sum())]]
    return centres
