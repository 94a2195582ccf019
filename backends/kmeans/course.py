"""The state of a descent, as the tile kernels take it."""

from typing import NamedTuple

import numpy as np

from knowclust.support.arrays import Floats, Ints

# The entries of `Course.dials`.
SLACK = 0  # Positive if the next sweep is a thorough one.
STREAK = 1  # Sweeps since momentum last overshot.
UNCHECKED = 2  # Points looked at since the last thorough sweep.
ENOUGH = 3  # A sweep that gains no more than this is quiet.
LOOK_WORK = 4  # Of looking at one point.
WORK = 5
SETBACK = 6  # How far momentum has left the cost above its least so far.
DONE = 7


class Course(NamedTuple):
    """The clusters. Points are judged by `centres`, which run ahead of `means`."""

    centres: Floats
    masses: Floats
    counts: Ints
    means: Floats  # As they were before the sweep, like `old_masses`.
    ahead: Floats
    old_masses: Floats
    drift: Floats  # How far each centre has travelled.
    dials: Floats

    @classmethod
    def at(cls, centres: Floats, masses: Floats, counts: Ints, enough: float) -> "Course":
        """A course that ends once a sweep gains no more than `enough`."""
        dials, drift, ahead = np.zeros(DONE + 1), np.zeros(len(masses)), np.zeros(centres.shape)
        dials[ENOUGH] = enough
        return cls(centres.copy(), masses, counts, centres.copy(), ahead, masses.copy(), drift, dials)


class Members(NamedTuple):
    """Points, and where they stand in a descent under no rules."""

    points: np.ndarray
    weights: Floats
    labels: Ints
    rivals: np.ndarray  # The next best cluster,
    due: np.ndarray  # and how far the two centres must have drifted, in all, before it is worth another look.


class Market(NamedTuple):
    """Prices that follow the clusters' sizes: a base, plus a slope times how far the size is past a bound."""

    prices: Floats
    bases: Floats
    slopes: Floats
    errors: Floats  # How far each size was off after the last pass.
    low: Ints
    high: Ints
