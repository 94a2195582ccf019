"""The classical methods, each as a backend. This module loads none of them."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from knowclust.backends.answer import Answer
    from knowclust.compiler.normal import NormalForm
    from knowclust.compiler.program import Program
    from knowclust.support.budget import Budget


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

_MODULES = {
    "cop-kmeans": "cop",
    "pck-means": "pck",
    "mpck-means": "mpck",
    "lofiwkm": "weighted",
    "ilofiwkm": "weighted",
    "dbscan": "dbscan",
    **dict.fromkeys(HIERARCHIES, "hierarchy"),
}


def solve_open(name: str, program: Program, budget: Budget) -> Answer | None:
    """The answer of a method that settles k itself. None leaves k to the caller."""
    if name == "dbscan" or (name in HIERARCHIES and not program.form.pending):
        return solve(name, program, program.form, budget)
    return None


def solve(name: str, program: Program, form: NormalForm, budget: Budget) -> Answer:
    from knowclust.backends.classical.call import Call
    from knowclust.support.geometry.queries import Stopped

    call = Call.of(name, program, form, budget)
    try:
        answer: Answer = import_module(f"{__name__}.{_MODULES[name]}").solve(call)
    except Stopped:
        return call.unknown(f"`{name}` was stopped before it had a clustering")
    return answer
