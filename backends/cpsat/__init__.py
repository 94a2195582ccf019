"""Every kind of rule as a model for OR-Tools' CP-SAT, which is imported only once a model is built."""

from knowclust.backends.cpsat.api import better, decide, fits, minimise, solve
from knowclust.backends.cpsat.export import export

__all__ = ["better", "decide", "export", "fits", "minimise", "solve"]
