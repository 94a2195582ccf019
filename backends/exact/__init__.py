"""Exact feasibility: whether the hard rules can be met, by whichever method settles it."""

from knowclust.backends.exact.cluster_counts import Counts, feasible_counts
from knowclust.backends.exact.packing import refute_by_geometry
from knowclust.backends.exact.portfolio import decide, decide_cheaply, decide_lightly
from knowclust.backends.exact.quick_refutations import refute_quickly

__all__ = [
    "Counts",
    "decide",
    "decide_cheaply",
    "decide_lightly",
    "feasible_counts",
    "refute_by_geometry",
    "refute_quickly",
]
