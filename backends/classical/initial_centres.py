"""The first centres of a start: random items, or the means of must-link neighbourhoods (Basu, Banerjee and Mooney)."""

from functools import cached_property
from itertools import islice

import numpy as np
from numpy.random import Generator

from knowclust.backends.memetic import distances, seeding
from knowclust.backends.memetic.items import Items
from knowclust.compiler.model.model import Model
from knowclust.compiler.terms.implied import listed_cannot_links
from knowclust.compiler.terms.links import SoftLinks
from knowclust.support.arrays import Bools, Floats, Ints, Sets, connected_components
from knowclust.support.geometry.seeds import farthest_first


def random_items(items: Items, k: int, rng: Generator) -> Floats:
    """k different items, each drawn in proportion to its weight."""
    waits = rng.exponential(size=len(items)) / items.weights
    return items.points[np.argpartition(waits, k - 1)[:k]].astype(np.float64)


class Neighbourhoods:
    """The groups of two rows or more that must-links, hard or soft, tie together."""

    def __init__(self, model: Model) -> None:
        self.model, component = model, model.components.of_row
        self._soft = soft = model[SoftLinks].take(model[SoftLinks].weight * model.penalty > 0)
        a, b = component[soft.a[soft.same]], component[soft.b[soft.same]]
        self.count, self.of_component = connected_components(model.components.count, a, b)
        self.of_row = self.of_component[component]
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
        listed = listed_cannot_links(self.model)
        soft = self._soft.take(~self._soft.same)
        a, b = self.of_row[np.r_[listed.a, soft.a]], self.of_row[np.r_[listed.b, soft.b]]
        return np.r_[a, b], np.r_[b, a]

    @cached_property
    def seed_every_cluster(self) -> bool:
        """Whether the k largest all have cannot-links to each other, so that each stands for one cluster."""
        first = self.largest[: self.model.k]
        return len(first) == self.model.k and bool(self._apart_from_all(first)[first].all())

    def centres(self, items: Items, rng: Generator, far_apart: bool) -> Floats:
        """Their means. Of more than k: the largest, or with `far_apart` a size-weighted farthest-first traversal."""
        chosen, k = self.largest, self.model.k
        if len(chosen) < k:
            chosen = np.r_[chosen, np.flatnonzero(self._apart_from_all(chosen) & (self.sizes == 1))[:1]]
        means = distances.means(items.points, items.weights, self.of_component, self.count)[chosen]
        if len(chosen) > k and far_apart and not self.seed_every_cluster:
            order = farthest_first(lambda i: np.linalg.norm(means - means[i], axis=1), 0, self.sizes[chosen])
            return means[[group for group, _ in islice(order, k)]]
        more = seeding.plus_plus_points(items.points, items.weights, k - len(means[:k]), rng, means[:k])
        return np.r_[means[:k], items.points[more]]
