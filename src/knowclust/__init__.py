"""Constrained clustering: write the rules, get a verified clustering or the rules that conflict."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from knowclust.support import forks as _forks  # noqa: F401  (It must be loaded before any fork.)
from knowclust.version import __version__ as __version__

if TYPE_CHECKING:
    from knowclust.estimator import ConstrainedKMeans
    from knowclust.feedback.answers import Stop
    from knowclust.folds import links_by_row
    from knowclust.grammar.errors import Error
    from knowclust.loading import ProgramWarning, compile, load
    from knowclust.outputs.saved_model import Model, load_model
    from knowclust.problem import Problem
    from knowclust.result import NoClustering, Result
    from knowclust.splitter import ConstrainedKFold

__all__ = [
    "ConstrainedKFold",
    "ConstrainedKMeans",
    "Error",
    "Model",
    "NoClustering",
    "Problem",
    "ProgramWarning",
    "Result",
    "Stop",
    "compile",
    "links_by_row",
    "load",
    "load_model",
]

# Each name is imported when it is first used, so that the command starts quickly.
_HOMES = {
    "ConstrainedKFold": "splitter",
    "ConstrainedKMeans": "estimator",
    "Error": "grammar.errors",
    "Model": "outputs.saved_model",
    "NoClustering": "result",
    "Problem": "problem",
    "ProgramWarning": "loading",
    "Result": "result",
    "Stop": "feedback.answers",
    "compile": "loading",
    "links_by_row": "folds",
    "load": "loading",
    "load_model": "outputs.saved_model",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'knowclust' has no attribute '{name}'")
    return getattr(import_module(f"knowclust.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
