"""The SAT backend."""

from knowclust.backends.sat.search import decide, solve

__all__ = ["decide", "solve"]
