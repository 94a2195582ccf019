"""A model as CP-SAT's own text format, for another program to solve."""

import math
from typing import Any

import numpy as np

from knowclust.backends.cpsat import squares
from knowclust.backends.cpsat.search import Costs, CpSatSearch
from knowclust.backends.mssc.means import ComponentMeans
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import ClusterCount, SumOfSquares
from knowclust.grammar.errors import Error
from knowclust.support.budget import Budget

MAP_VERSION = 1


def export(model: Model) -> tuple[str, dict[str, Any]]:
    """The text of a CpModelProto, and a map from its variables to rows and clusters.

    Row i is in cluster c when variable `variables[block_of_row[i]][c]` is 1. The program's cost is about
    `offset + objective / scale`, over the parts that `objective` lists.
    """
    if model.pending and len(model.counts) > 1:
        raise Error(
            "a rule's bound depends on k, so each number of clusters has its own model",
            help="fix the number with a line such as `clusters 3`",
        )
    model = model.lowered()
    search, first = CpSatSearch(model, Budget(), lazy=False), model.objectives[0]
    costs, offset = search.soft_costs, model.fixed_cost
    parts = ["soft cost"] if len(costs.variables) else []
    is_small = model.components.count <= squares.MAX_COMPONENTS
    if len(model.counts) and isinstance(first, ClusterCount):
        used, times = np.unique(np.abs(search.encoding.used), return_counts=True)
        costs, parts, offset = Costs(used, times.astype(np.float64)), ["clusters"], 0.0
    elif len(model.counts) and isinstance(first, SumOfSquares) and first.metric and is_small:
        means = ComponentMeans.of(model)
        costs = costs.plus(squares.sum_of_squares(search, means, math.inf))
        parts, offset = ["sum of squares", *parts], means.floor
    scale = search.set_objective(costs, for_export=True) if len(costs.variables) else 1.0
    return str(search.formula.solver_model().proto), {
        "format": "knowclust-cpsat",
        "version": MAP_VERSION,
        "block_of_row": model.components.of_row.tolist(),
        "variables": (search.encoding.member - 1).tolist(),
        "objective": {"parts": parts, "scale": scale, "offset": offset},
        "exact": search.encoding.is_exact,
    }
