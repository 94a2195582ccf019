"""Capacities, and other bounds on what a site serves."""

from typing import NamedTuple

from knowclust.support.arrays import Floats


class Loads(NamedTuple):
    """Bounds on sums over the rows of each site in use."""

    amounts: Floats  # Rows by sums.
    low: Floats  # Sites by sums.
    high: Floats
