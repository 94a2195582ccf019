"""The engine's way in: pick the descent that fits the rules, and search with it."""

from importlib import import_module

import numpy as np

from knowclust.backends.kmeans import regions
from knowclust.backends.kmeans.contract import Attempt, Descent
from knowclust.backends.kmeans.evolve import evolve
from knowclust.backends.kmeans.items import Items
from knowclust.backends.kmeans.levels import Scalable, climb
from knowclust.backends.kmeans.plain import Plain
from knowclust.backends.kmeans.sized import Sized
from knowclust.backends.kmeans.sparse import OnSparse
from knowclust.compiler.misses import total_cost
from knowclust.compiler.normal import NormalForm
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool


def search(form: NormalForm, budget: Budget, start: Ints | None = None) -> Attempt:
    """The least sum of squares plus soft cost found, for a form with k fixed, whatever its goal.

    If `start` labels the rows within the hard rules, the result is feasible and no worse.
    """
    k, blocks = form.k, form.blocks
    if blocks.count < k:
        return Attempt(np.arange(form.n) % k, False)
    if k in (1, blocks.count) and not (_has_other_rules(form) or len(form.cluster_rules)):
        return Attempt(blocks.of_row % k, True)
    with Pool(budget.threads) as pool:
        items = Items.of(form, pool, budget)
        descent = _descent(form, items, pool, budget)
        if items.sparse is not None:
            descent = OnSparse(descent, items, k, budget)
        elif isinstance(descent, Scalable) and k > regions.MOST_AT_ONCE:
            best = regions.by_regions(descent, None if start is None else items.item_labels(start))
            return Attempt(descent.row_labels(best), True)
        first = None if start is None else descent.adopt(start, budget.seed)
        if isinstance(descent, Scalable) and not budget.options.get("first_valid"):
            best = climb(descent, first)
        else:
            best = evolve(descent, k, pool, budget, first, form.is_numbered)
        labels = descent.row_labels(best)
    if items.sparse is not None and start is not None and total_cost(form, start) < total_cost(form, labels):
        return Attempt(start, True)
    return Attempt(labels, best.broken == 0)


def _has_other_rules(form: NormalForm) -> bool:
    """Whether there are rules besides must-links and those on clusters."""
    return bool(
        len(form.cannot) + len(form.soft_links) + len(form.clauses) + len(form.spreads)
        or form.neighbours
        or form.separations
    )


def _descent(form: NormalForm, items: Items, pool: Pool, budget: Budget) -> Descent:
    if not _has_other_rules(form):
        if not len(form.cluster_rules):
            return Plain(items, form.k, pool, budget)
        least, most, about_size = form.size_limits()
        low, high = np.ceil(least.clip(1, form.n + 1)).astype(np.int64), most.clip(0, form.n).astype(np.int64)
        can_hold = (low <= high).all() and low.sum() <= form.n <= high.sum()
        if about_size.all() and len(items) == form.n and can_hold:
            return Sized(items, low, high, pool, budget)
    links = import_module("knowclust.backends.kmeans.links.descent")
    module = links if links.handles(form) else import_module("knowclust.backends.kmeans.mixed.descent")
    descent: Descent = module.descent(form, items, pool, budget)
    return descent
