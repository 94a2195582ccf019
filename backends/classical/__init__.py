"""The classical methods, each as a backend. This module loads none of them."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from knowclust.backends.classical.options import HIERARCHIES, OPTIONS

if TYPE_CHECKING:
    from knowclust.backends.answer import Answer
    from knowclust.compiler.normal import NormalForm
    from knowclust.compiler.program import Program
    from knowclust.support.budget import Budget


__all__ = ["HIERARCHIES", "OPTIONS", "solve", "solve_open"]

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
