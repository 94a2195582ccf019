"""Runs a classical method by name. Only that method's module is loaded."""

from collections.abc import Callable
from importlib import import_module

from knowclust.backends.answer import Answer
from knowclust.backends.classical.call import Call, ChooseK
from knowclust.backends.classical.options import HIERARCHIES, read_options
from knowclust.backends.classical.rules import refuses
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import SumOfSquares
from knowclust.compiler.program import Program
from knowclust.grammar.errors import Error
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped
from knowclust.support.threads import Pool

_MODULES = {
    "cop-kmeans": "cop_kmeans",
    "pck-means": "pck_means",
    "mpck-means": "mpck_means",
    "lofiwkm": "lofiwkm",
    "ilofiwkm": "lofiwkm",
    "dbscan": "dbscan",
    **dict.fromkeys(HIERARCHIES, "hierarchy"),
}


def settles_k(name: str, model: Model) -> bool:
    """Whether the method takes this model with k open."""
    return name == "dbscan" or (name in HIERARCHIES and not model.pending)


def solve(
    name: str, program: Program, model: Model, budget: Budget, choose_k: ChooseK | None = None
) -> Answer:
    """The program is only quoted in refusals. A hierarchy with k open needs `choose_k`."""
    for objective in model.objectives:
        if type(objective) is not SumOfSquares:
            raise Error(f"`{name}` cannot optimise the {objective.name}", help="`auto` can")
    if refused := refuses(name, program, model):
        raise refused
    options = read_options(name, budget.options)
    method: Callable[[Call], Answer] = import_module(f"{__package__}.{_MODULES[name]}").solve
    try:
        with Pool(budget.threads) as pool:
            return method(Call(name, program, model, budget, options, choose_k, pool))
    except Stopped:
        return Answer("unknown", name, note=f"`{name}` was stopped before it had a clustering")
