"""Every kind of rule as a model for OR-Tools' CP-SAT, which is imported only once a model is built."""

from knowclust.backends.cpsat.api import decide, fits, solve
from knowclust.backends.cpsat.export import export

__all__ = ["decide", "export", "fits", "solve"]
