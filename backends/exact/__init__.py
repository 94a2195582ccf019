"""The strong check: whether the hard rules can be met, by whichever method settles it."""

from knowclust.backends.exact.counts import Counts, feasible_counts
from knowclust.backends.exact.packing import refute_by_geometry
from knowclust.backends.exact.quick import refute_quickly
from knowclust.backends.exact.strategy import decide, decide_cheaply, decide_lightly

__all__ = [
    "Counts",
    "decide",
    "decide_cheaply",
    "decide_lightly",
    "feasible_counts",
    "refute_by_geometry",
    "refute_quickly",
]
