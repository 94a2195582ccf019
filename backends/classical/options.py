"""A method's parameters, from text or from Python values."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

from knowclust.grammar.errors import Error, did_you_mean


class Option(NamedTuple):
    default: Any
    help: str


_RUNS = {
    "restarts": Option("auto", "how many starts to keep the best of; auto is up to 10, fewer on many rows"),
    "max_iter": Option(100, "the most passes of one start"),
}
_INIT = "the first centres: neighbourhoods (of must-links), spread (k-means++, merged down) or random (rows)"
_NEIGHBOURS = {"neighbours": Option(20, "how many neighbours the local outlier factor looks at")}
HIERARCHIES = ("single", "complete", "average", "centroid", "ward", "divisive")

OPTIONS: dict[str, dict[str, Option]] = {
    "cop-kmeans": {
        "order": Option("inductive", "the order in which rows are assigned: inductive, random or given"),
        "init": Option("spread", _INIT),
        **_RUNS,
    },
    "pck-means": {"init": Option("neighbourhoods", _INIT), **_RUNS},
    "mpck-means": {
        "matrix": Option("diagonal", "the learned metric: diagonal (a weight for each feature) or full"),
        "init": Option("neighbourhoods", _INIT),
        **_RUNS,
    },
    "lofiwkm": {**_NEIGHBOURS, **_RUNS},
    "ilofiwkm": {**_NEIGHBOURS, **_RUNS, "max_iter": _RUNS["max_iter"]._replace(default=30)},
    **{name: {} for name in HIERARCHIES},
    "dbscan": {
        "eps": Option("auto", "the radius of a neighbourhood; auto makes nine rows in ten core rows"),
        "min_samples": Option(5, "the rows within eps, itself included, that make a row a core row"),
    },
}

MOST = 1_000_000_000
_CHOICES = {
    "order": ("inductive", "random", "given"),
    "init": ("neighbourhoods", "spread", "random"),
    "matrix": ("diagonal", "full"),
}


def read_options(backend: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every parameter of the backend, with None for `auto`."""
    known = OPTIONS.get(backend, {})
    values = {name: option.default for name, option in known.items()}
    for written, value in given.items():
        name = written.strip().lower().replace("-", "_")
        if name not in known:
            listed = f"its options are {', '.join(known)}" if known else "it has none"
            raise Error(f"`{backend}` has no option `{written}`", help=did_you_mean(name, known) or listed)
        values[name] = values[name] if value is None else value
    return {name: _value(name, value, known[name].default == "auto") for name, value in values.items()}


def _value(name: str, given: Any, may_be_auto: bool) -> Any:
    word = given.strip().lower() if isinstance(given, str) else None
    if may_be_auto and word == "auto":
        return None
    if choices := _CHOICES.get(name):
        if word not in choices:
            hint = did_you_mean(word or "", choices)
            raise Error(f"`{name}` must be one of {', '.join(choices)}, not `{given}`", help=hint)
        return word
    is_number = isinstance(given, numbers.Real) and not isinstance(given, bool)
    try:
        number = float(given) if word or is_number else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if name == "eps":
        if not 0 < number < math.inf:
            raise Error(f"`eps` must be a number above 0, not `{given}`")
        return number
    if not (1 <= number <= MOST and number.is_integer()):
        raise Error(f"`{name}` must be a whole number from 1 to {MOST:,}, not `{given}`")
    return int(number)
