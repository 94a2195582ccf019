"""Proved optima: the least sum of squares where that is cheap, and the other objectives under any rules."""

from knowclust.backends.optima.dispatch import optimise
from knowclust.backends.optima.sum_of_squares import least_sse

__all__ = ["least_sse", "optimise"]
