"""Exact feasibility: whether the hard rules can be met, by whichever method settles it."""

from knowclust.backends.exact.cluster_counts import Counts, feasible_counts
from knowclust.backends.exact.packing import refute_by_geometry
from knowclust.backends.exact.quick_refutations import refute_quickly
from knowclust.backends.exact.portfolio import decide, decide_cheaply, decide_lightly

__all__ = [
    "Counts",
    "decide",
    "decide_cheaply",
    "decide_lightly",
    "feasible_counts",
    "refute_by_geometry",
    "refute_quickly",
]
