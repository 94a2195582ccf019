"""Changing a clustering so that it meets the hard rules, by moving the fewest rows."""

from knowclust.backends.repair.cluster_count import repair
from knowclust.backends.repair.move_bounds import decide

__all__ = ["decide", "repair"]
