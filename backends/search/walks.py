"""Two Markov chains on the search's kernels: a uniform walk over the feasible clusterings, and annealing with k free."""

import numpy as np

from knowclust.backends.memetic.items import Items
from knowclust.backends.search import terms
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.level import Level, Scale
from knowclust.backends.search.moves import exact_delta
from knowclust.backends.search.partition import can_leave, draw
from knowclust.backends.search.reference import Box, borrowed
from knowclust.backends.search.run import Run
from knowclust.backends.search.tuning import Tuning
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import SumOfSquares
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget
from knowclust.support.jit import kernel


def random_walk(model: Model, start: Clustering, steps: int, budget: Budget) -> Ints:
    """The rows' labels after so many proposals from a feasible start, by the Metropolis rule at no cost.

    Moves and swaps are proposed symmetrically and kept if the hard rules hold, so the walk tends to the uniform
    distribution over the feasible clusterings that it can reach.
    """
    run = _featureless_run(model.hard().at(start.k), start, budget)
    run.make_exact()
    while steps > 0 and not budget.expired():
        steps = _walk(run.box, steps, run.work + run.tuning.slice_work)
    return run.level.items.row_labels(run.labels)


def anneal(model: Model, start: Clustering, fewest: int, heats: np.ndarray, budget: Budget) -> Ints:
    """The rows' labels after a sweep at each of these temperatures, given in units of weighted violation.

    The model has only constraints on pairs, and its features are ignored. Hard ones that hold in `start` go on
    holding. Clusters may open and close, so that from `fewest` to `start.k` of them hold rows.
    """
    run = _featureless_run(model, start, budget)
    run.state.partition.spare[0] = np.count_nonzero(start.sizes) - fewest
    run.sample(heats * run.level.items.penalty)
    return run.level.items.row_labels(run.labels)


def _featureless_run(model: Model, start: Clustering, budget: Budget) -> Run:
    model = model.optimising(SumOfSquares())
    items = Items.of(model)
    level = Level(model, Layout(items, start.k, budget.tuned(Tuning)))
    return Run(level, Scale.of(level, np.zeros((start.k, 1))), items.item_labels(start.labels), budget.seed)


@kernel
def _walk(box: Box, steps: int, most_work: float) -> int:
    """Returns how many steps are left."""
    s = borrowed(box)
    p = s.partition
    count, least_penalty = len(p.labels), s.workspace.margin  # Any violation costs far more.
    while steps and p.work[0] < most_work:
        i, j, is_swap = draw(p) % count, draw(p) % count, draw(p) >> 30
        a, b = p.labels[i], p.labels[j] if is_swap else draw(p) % len(p.sizes)
        steps -= 1
        if a != b and not is_swap:
            if can_leave(p, i) and exact_delta(s, i, b)[1] < least_penalty:
                terms.apply(s, i, b)
        elif a != b and (can_leave(p, i) or can_leave(p, j)):
            i, j, a, b = (i, j, a, b) if can_leave(p, i) else (j, i, b, a)
            penalty = exact_delta(s, i, b)[1]
            terms.apply(s, i, b)
            is_kept = penalty + exact_delta(s, j, a)[1] < least_penalty
            terms.apply(s, j if is_kept else i, a)
    return steps
