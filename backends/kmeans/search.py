"""The engine's way in: pick the descent that fits the rules, and search with it."""

from dataclasses import dataclass
from importlib import import_module

import numpy as np

from knowclust.backends.kmeans import fast_paths
from knowclust.backends.memetic.descent import Descent
from knowclust.backends.memetic.items import Items
from knowclust.backends.memetic.population import evolve
from knowclust.backends.memetic.sparse import OnSparse
from knowclust.compiler.misses import total_cost
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import SumOfSquares
from knowclust.compiler.normal import NormalForm
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool


@dataclass(frozen=True, eq=False)
class Attempt:
    """The engine's best labels for the rows. A near miss is not an answer, but it guides the exact side."""

    labels: Ints
    feasible: bool


def refuses(model: Model) -> str | None:
    """Why the search cannot take a model, or None if it can."""
    leaves = [leaf for term in model.terms for leaf in getattr(term, "conditions", ())]
    others = [term for term in (*model.terms, *leaves) if ".compiler.terms." not in type(term).__module__]
    return f"the local search takes no {others[0].name}" if others else None


def search(
    form: NormalForm | Model, budget: Budget, start: Ints | None = None, *, first_feasible: bool = False
) -> Attempt:
    """The least sum of squares plus soft cost found, for a form with k fixed, whatever its goal.

    If `start` labels the rows within the hard rules, the result is feasible and no worse.
    """
    form = NormalForm.of(form) if isinstance(form, Model) else form
    k, blocks = form.k, form.blocks
    if blocks.count < k:
        return Attempt(np.arange(form.n) % k, False)
    if k in (1, blocks.count) and not (_has_other_rules(form) or len(form.cluster_rules)):
        return Attempt(blocks.of_row % k, True)
    with Pool(budget.threads) as pool:
        model = form.model.optimising(SumOfSquares(form.objective.space, form.objective.weights))
        items, any_will_do = Items.of(model, pool, budget), first_feasible or "first_valid" in budget.options
        given = None if start is None else items.item_labels(start)
        if fast := fast_paths.fast_path(model, items, pool, budget):
            best = fast_paths.solve(fast, given, first_feasible=any_will_do)
        else:
            descent = _descent(form, items, pool, budget)
            descent = descent if items.sparse is None else OnSparse(descent, budget)
            first = None if given is None else descent.improve(given, budget.seed)
            best = evolve(descent, pool, budget, first, first_feasible=any_will_do)
        labels = items.row_labels(best.labels)
    if items.sparse is not None and start is not None and total_cost(form, start) < total_cost(form, labels):
        return Attempt(start, True)
    return Attempt(labels, best.violation == 0)


def _has_other_rules(form: NormalForm) -> bool:
    """Whether there are rules besides must-links and those on clusters."""
    return bool(
        len(form.cannot) + len(form.soft_links) + len(form.clauses) + len(form.spreads)
        or form.neighbours
        or form.separations
    )


def _descent(form: NormalForm, items: Items, pool: Pool, budget: Budget) -> Descent:
    links = import_module("knowclust.backends.kmeans.links.descent")
    module = links if links.handles(form) else import_module("knowclust.backends.kmeans.mixed.descent")
    descent: Descent = module.descent(form, items, pool, budget)
    return descent
