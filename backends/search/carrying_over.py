"""A previous clustering of many rows is improved where it stands, by one descent, and no search starts afresh."""

from knowclust.backends.memetic.descent import Candidate
from knowclust.backends.memetic.items import Items
from knowclust.backends.search.coarse_problem import contract
from knowclust.backends.search.descent import LocalOptimum
from knowclust.backends.search.fewest_moves import FewestMoves
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.level import Level
from knowclust.backends.search.multilevel import Multilevel, isolated_rows
from knowclust.compiler.model.model import Model
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool

_COARSE_DESCENTS = 4


def descend(
    model: Model, previous: Ints, items: Items, pool: Pool, budget: Budget, start: Ints | None
) -> Candidate:
    """From `start` if there is one. Otherwise from `previous`, on coarse nodes first, which finds the multipliers cheaply."""
    layout = Layout(items, model.k, budget)
    if start is None:
        coarse = contract(model, layout, isolated := isolated_rows(model, layout), pool, budget.seed)
        if 2 * len(coarse.items) < len(items):
            descent = _FromPrevious(model, layout, coarse, isolated, pool, budget)
            descent.coarse = FewestMoves(descent.coarse.level, previous, pool, descent.budget)
            return descent.restart(budget.seed)
    single = FewestMoves(Level(model, layout), previous, pool, budget)
    return single.restart(budget.seed) if start is None else single.improve(start, budget.seed)


class _FromPrevious(Multilevel):
    def _coarse_search(self, start: LocalOptimum | None, seed: int) -> LocalOptimum:
        seeds = range(_COARSE_DESCENTS * seed, _COARSE_DESCENTS * (seed + 1))
        return min(self.pool.map(self.coarse.restart, list(seeds)), key=lambda one: one.rank)
