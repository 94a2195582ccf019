"""Constrained clustering: write the rules, get a verified clustering or the rules that conflict."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from knowclust.grammar.errors import Error
    from knowclust.problem import Problem, compile, load
    from knowclust.result import Result

__version__ = "0.1.0"
__all__ = ["Error", "Problem", "Result", "compile", "load"]

# Each name is imported when it is first used, so that the command starts quickly.
_HOMES = {
    "Error": "grammar.errors",
    "Problem": "problem",
    "compile": "problem",
    "load": "problem",
    "Result": "result",
    "NoClustering": "result",
    "ConstrainedKMeans": "estimator",
    "Model": "model",
    "load_model": "model",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'knowclust' has no attribute '{name}'")
    return getattr(import_module(f"knowclust.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
