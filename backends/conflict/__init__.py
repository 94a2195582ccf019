"""Why a program is infeasible, and what would make it feasible."""

from knowclust.backends.conflict.explanation import Conflict, explain
from knowclust.backends.conflict.ways import WayOut

__all__ = ["Conflict", "WayOut", "explain"]
