"""Constrained clustering: write the rules, get a verified clustering or the rules that conflict."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from knowclust.support import forks as _forks  # noqa: F401  (It must be loaded before any fork.)

if TYPE_CHECKING:
    from knowclust.estimator import ConstrainedKMeans
    from knowclust.feedback.answers import Stop
    from knowclust.grammar.errors import Error
    from knowclust.model import Model, load_model
    from knowclust.problem import Problem, compile, load
    from knowclust.result import NoClustering, Result

__version__ = "0.1.0"
__all__ = [
    "ConstrainedKMeans",
    "Error",
    "Model",
    "NoClustering",
    "Problem",
    "Result",
    "Stop",
    "compile",
    "load",
    "load_model",
]

# Each name is imported when it is first used, so that the command starts quickly.
_HOMES = {
    "ConstrainedKMeans": "estimator",
    "Error": "grammar.errors",
    "Model": "model",
    "NoClustering": "result",
    "Problem": "problem",
    "Result": "result",
    "Stop": "feedback.answers",
    "compile": "problem",
    "load": "problem",
    "load_model": "model",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'knowclust' has no attribute '{name}'")
    return getattr(import_module(f"knowclust.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
