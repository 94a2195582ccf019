"""Why a program is infeasible, and what would make it feasible.

`mus` finds a minimal unsatisfiable subset of the statements, `narrowing` one of their entries, and `story` tells it.
`ways_out` looks for the nearest feasible bound or k, and for a minimum correction set, which `mcs` finds.
"""

from knowclust.backends.conflict.explanation import Conflict, explain
from knowclust.backends.conflict.ways_out import WayOut

__all__ = ["Conflict", "WayOut", "explain"]
