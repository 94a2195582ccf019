"""The first centres of a start."""

from functools import cached_property

import numpy as np
from numpy.random import Generator

from knowclust.backends.memetic import distances
from knowclust.backends.memetic.items import Items
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.views import listed_cannot_links
from knowclust.support.arrays import Bools, Floats, Ints, Sets, components


def random_items(items: Items, k: int, rng: Generator) -> Floats:
    """k different items, each drawn in proportion to its weight."""
    waits = rng.exponential(size=len(items)) / items.weights
    return items.points[np.argpartition(waits, k - 1)[:k]].astype(np.float64)


class Neighbourhoods:
    """The groups of two rows or more that must-links, hard or soft, tie together."""

    def __init__(self, form: NormalForm) -> None:
        self.form, block = form, form.blocks.of_row
        self._soft = soft = form.soft_links.take(form.soft_links.weight * form.objective.penalty > 0)
        ties = soft.same
        self.count, self.of_block = components(form.blocks.count, block[soft.a[ties]], block[soft.b[ties]])
        self.of_row = self.of_block[block]
        self.sizes = np.bincount(self.of_row)
        several = np.flatnonzero(self.sizes > 1)
        self.largest = several[np.argsort(-self.sizes[several], kind="stable")]

    def _apart_from_all(self, groups: Ints) -> Bools:
        """Which groups, lone rows among them, have a cannot-link to each of these but themselves."""
        a, b = self._apart
        wanted = np.isin(b, groups) & (a != b)
        reached = Sets.from_pairs(self.count, a[wanted], b[wanted]).sizes.copy()
        reached[groups] += 1
        return reached == len(groups)

    @cached_property
    def _apart(self) -> tuple[Ints, Ints]:
        listed = listed_cannot_links(self.form)
        soft = self._soft.take(~self._soft.same)
        a, b = self.of_row[np.r_[listed.a, soft.a]], self.of_row[np.r_[listed.b, soft.b]]
        return np.r_[a, b], np.r_[b, a]

    @cached_property
    def seed_every_cluster(self) -> bool:
        """Whether the k largest all have cannot-links to each other, so that each stands for one cluster."""
        first = self.largest[: self.form.k]
        return len(first) == self.form.k and bool(self._apart_from_all(first)[first].all())

    def centres(self, items: Items, rng: Generator, far_apart: bool) -> Floats:
        """Their means. Of more than k: the largest, or with `far_apart` a size-weighted farthest-first walk."""
        chosen, k = self.largest, self.form.k
        if len(chosen) < k:
            chosen = np.r_[chosen, np.flatnonzero(self._apart_from_all(chosen) & (self.sizes == 1))[:1]]
        means = distances.means(items.points, items.weights, self.of_block, self.count)[chosen]
        if len(chosen) > k and far_apart and not self.seed_every_cluster:
            return _farthest_first(means, self.sizes[chosen], k)
        return _topped_up(items, means[:k].copy(), k, rng)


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
