"""Don't-look bits (Bentley), which expire by drift as the bounds of Hamerly's k-means do; and shortlists of clusters.

A *look* prices one item's moves. An item *sleeps*, and gets no look, until its cluster and the one that it watches have
together drifted as far as its margin, or until a term wakes it. A look covers only the item's shortlist. Now and then a
*wide* look renews that from every cluster or, where there are many, from the neighbours of the item's own.
"""

import math
from typing import NamedTuple

import numpy as np

from knowclust.backends.search.layout import Layout
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.jit import inline

SURPLUS, SHORTAGE = 0, 1  # The lines of `recent_violations`.


class Activity(NamedTuple):
    # For each cluster.
    drift: Floats  # How far its centre has travelled in all. A change of multiplier counts as a distance too.
    woken: Ints  # For how many more iterations all its items, and those that watch it, are awake.
    changed: Bools
    # A decaying count of its violated hard rules: by holding too much, and too little.
    recent_violations: Floats
    neighbours: Ints  # The clusters nearest to it. With no columns where a wide look takes in all.
    # For each item.
    wake_at: Floats
    watched: Ints
    preferred: Ints  # The other cluster that it would like best, penalties aside.
    reluctance: Floats  # The least that moving cost when it last looked, before any penalty on joining.
    shortlist: np.ndarray  # With no columns where every look takes in all clusters.
    age: np.ndarray  # How many looks its shortlist has served.
    degree: Ints  # How many pairs tie it to others.
    is_volatile: Bools  # Its costs change in ways that drift does not track, so it never sleeps.
    radius: float  # Of a typical cluster.

    @classmethod
    def blank(cls, layout: Layout, shortlist: int, radius: float) -> "Activity":
        """With every item awake."""
        count, k, tuning = len(layout.items), layout.k, layout.tuning
        neighbours = tuning.neighbour_clusters if shortlist and k > 4 * tuning.neighbour_clusters else 0
        by_cluster = np.zeros(k), np.zeros(k, np.int64), np.zeros(k, np.bool_), np.zeros((2, k))
        watched, preferred = np.zeros((2, count), np.int64)
        by_item = np.full(count, -math.inf), watched, preferred, np.zeros(count)
        lists = np.zeros((count, shortlist), np.uint32), np.zeros(count, np.uint8)
        return cls(
            *by_cluster,
            np.zeros((k, neighbours), np.int64),
            *by_item,
            *lists,
            layout.degree,
            layout.is_volatile,
            radius,
        )


@inline
def wake(active: Activity, i: int) -> None:
    active.wake_at[i] = -math.inf


@inline
def wake_cluster(active: Activity, c: int) -> None:
    active.woken[c] = max(active.woken[c], 1)


@inline
def is_awake(active: Activity, i: int, a: int) -> bool:
    c = active.watched[i]
    return (active.drift[a] + active.drift[c] >= active.wake_at[i]) | (active.woken[a] + active.woken[c] > 0)
