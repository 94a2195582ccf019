"""The built-in names. They are not keywords: a name of the user's hides one."""

from knowclust.compiler.bind.quantities import QUANTITIES
from knowclust.compiler.tables.computed import FUNCTIONS

AGGREGATES = ("count", "sum", "mean", "share")
BOUNDED_ALONE = (
    *QUANTITIES,
    "separation",
    "dispersion",
    "nearest",
    "spread",
    "moved",
    "cut",
    "unassigned",
    "range",
)

BUILT_IN_WORDS = (
    *("rows", "size", "k", "separation", "dispersion", "nearest", "moved", "cut", "unassigned"),
    *(name for name, quantity in QUANTITIES.items() if not quantity.columns),
)
BUILT_IN_FUNCTIONS = (
    *AGGREGATES,
    *(name for name, quantity in QUANTITIES.items() if quantity.columns != 0 and name not in FUNCTIONS),
    *("spread", "total", "length", "values", "filled", "exact", "loose", "any", "all", "geo", "text"),
    *("overall", "onehot", "split", "within"),
    *("largest", "smallest", "range"),
    *FUNCTIONS,
)
