"""Which models the fast paths accept, and which outer search suits their size."""

import numpy as np

from knowclust.backends.kmeans.bounded import BoundedDescent
from knowclust.backends.kmeans.hartigan import Hartigan
from knowclust.backends.kmeans.progressive import by_samples
from knowclust.backends.kmeans.regions import by_regions
from knowclust.backends.kmeans.size_constrained import SizeConstrained
from knowclust.backends.memetic.descent import Candidate, Descent
from knowclust.backends.memetic.items import Items
from knowclust.backends.memetic.population import evolve
from knowclust.backends.memetic.sparse import OnSparse
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import SumOfSquares
from knowclust.compiler.terms.linear import Linear
from knowclust.compiler.terms.links import MustLinks
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool


def fast_path(model: Model, items: Items, pool: Pool, budget: Budget) -> BoundedDescent | None:
    """The descent for a model with k fixed and at least k items, or None if it needs the general search."""
    if [type(objective) for objective in model.objectives] != [SumOfSquares]:
        return None
    if model.only(MustLinks):
        return Hartigan(items, model.k, pool, budget)
    n, limits = model.n, model[Linear]
    if not model.only(MustLinks, Linear) or len(items) < n or not (limits.is_size & limits.is_hard).all():
        return None
    least, most = limits.size_bounds(n, model.k)
    low, high = np.ceil(least.clip(1, n + 1)).astype(np.int64), most.clip(0, n).astype(np.int64)
    can_hold = (low <= high).all() and low.sum() <= n <= high.sum()
    return SizeConstrained(items, low, high, pool, budget) if can_hold else None


def needs_exchanges(descent: BoundedDescent) -> bool:
    """Whether the general search should go on from this descent's result."""
    tuning, k = descent.tuning, descent.k
    has_tiny_clusters = descent.has_bounds and len(descent.items) <= tuning.least_per_cluster * k
    return has_tiny_clusters and k <= tuning.most_handed_over and descent.items.sparse is None


def solve(descent: BoundedDescent, start: Ints | None = None, *, first_feasible: bool = False) -> Candidate:
    """The best candidate found, which is feasible. On dense rows it is no worse than feasible item labels in `start`."""
    budget, is_sparse = descent.budget, descent.items.sparse is not None
    if not is_sparse and descent.k > descent.tuning.most_clusters:
        return by_regions(descent, start)
    searched: Descent = OnSparse(descent, budget) if is_sparse else descent
    improved = None if start is None else searched.improve(start, budget.seed)
    if is_sparse or first_feasible:
        return evolve(searched, descent.pool, budget, improved, first_feasible=first_feasible)
    return by_samples(descent, improved)
