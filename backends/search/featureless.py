"""A run for callers that steer the moves themselves: the random walk, and annealing with k free."""

import numpy as np

from knowclust.backends.memetic.items import Items
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.level import Level, Scale
from knowclust.backends.search.previous import with_names_settled
from knowclust.backends.search.run import Run
from knowclust.backends.search.thresholds import at_thresholds
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import SumOfSquares
from knowclust.support.budget import Budget


def featureless_run(model: Model, start: Clustering, seed: int, budget: Budget) -> Run:
    """Only the rules count, at their exact costs."""
    model = at_thresholds(with_names_settled(model, start.labels), start.labels).optimising(SumOfSquares())
    items = Items.of(model)
    level = Level(model, Layout(items, start.k, budget))
    run = Run(level, Scale.of(level, np.zeros((start.k, 1))), items.item_labels(start.labels), seed)
    run.make_exact()
    return run
