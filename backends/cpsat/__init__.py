"""Every kind of rule as a model for OR-Tools' CP-SAT, which is imported only once a model is built."""

from knowclust.backends.cpsat.export import export
from knowclust.backends.cpsat.feasibility import build, decide, fits
from knowclust.backends.cpsat.optimisation import better, minimise, solve

__all__ = ["better", "build", "decide", "export", "fits", "minimise", "solve"]
