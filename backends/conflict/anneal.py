"""A clustering that violates few links, by simulated annealing: for programs with too many conflicts to list."""

from dataclasses import dataclass

import numpy as np

from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.terms.links import CannotLinks, MustLinks, SoftLinks
from knowclust.support import clock
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget


@dataclass(frozen=True)
class CorrectionTuning:
    link_visits: int = 125_000_000  # Over all sweeps,
    sweeps: tuple[int, int] = (30, 3000)  # of which there are at least and at most so many.
    # In violated links. Clusters form between these, and sweeps outside them are wasted.
    temperatures: tuple[float, float] = (0.9, 0.13)
    stages: int = 30  # The schedule is fitted to the time left after each.
    spare_clusters: int = 200


def anneal(model: Model, droppable: Ints, start: Ints, budget: Budget) -> Ints:
    """Of a model with only hard links. Those that are not droppable hold in `start`, and go on holding."""
    from knowclust.backends.search.featureless import featureless_run

    tuning, counts, used = budget.tuned(CorrectionTuning), model.counts, Clustering.of(start).k
    fewest = most = used
    if len(counts) == counts[-1] - counts[0] + 1:
        fewest, most = int(counts[0]), min(int(counts[-1]), used + tuning.spare_clusters)
    softened = _softened(model, droppable).at(most)
    run = featureless_run(softened, Clustering(start, most), budget.seed, budget)
    run.state.partition.spare[0] = used - fewest
    sweeps = np.clip(tuning.link_visits // sum(map(len, model.terms)), *tuning.sweeps)
    stages = np.array_split(np.geomspace(*tuning.temperatures, sweeps), tuning.stages)
    stride = 1
    for done, temperatures in enumerate(stages, 1):
        began = clock.now()
        run.sample(temperatures[::stride] * run.level.items.penalty)
        # Stopping while hot would leave noise, so cool faster when time runs short.
        needed = 1.2 * (clock.now() - began) * stride * (len(stages) - done)
        stride = 1 + int(min(needed / max(budget.remaining(), 1e-9), sweeps))
    return np.unique(run.level.items.row_labels(run.labels), return_inverse=True)[1]


def _softened(model: Model, droppable: Ints) -> Model:
    """With each droppable link at a cost of 1, and any number of clusters."""
    terms: list[MustLinks | CannotLinks | SoftLinks] = []
    for links in (model[MustLinks], model[CannotLinks]):
        is_soft = np.isin(links.origin, droppable)
        soft = links.take(is_soft & (links.a != links.b))
        terms += [
            links.take(~is_soft),
            SoftLinks(soft.a, soft.b, soft.origin, soft.same.copy(), np.ones(len(soft))),
        ]
    return Model(model.n, tuple(terms))
