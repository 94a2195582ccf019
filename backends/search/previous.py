"""An earlier clustering as a start for the search."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from knowclust.backends.memetic import distances
from knowclust.backends.memetic.items import Items
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import Moved, Objective
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.support.arrays import Floats, Ints


def counted_moves(model: Model) -> Moved | None:
    """One that the model minimises or bounds, if there is any."""
    parts = (part for goal in model[ObjectiveBounds].objective for _, part in goal.parts)
    return next((part for part in (model.objectives[0], *parts) if isinstance(part, Moved)), None)


def with_names_settled(model: Model, near: Ints | None) -> Model:
    """Where there are fewer clusters than before, the kernels need to know which have been dissolved."""
    k, term = model.k, model[ObjectiveBounds]
    if (moved := counted_moves(model)) is None or moved.is_pinned_at(k):
        return model

    def settled(part: Objective) -> Objective:
        return part.pinned(k, near) if isinstance(part, Moved) else part

    goals = [
        replace(goal, parts=tuple((f, settled(part)) for f, part in goal.parts)) for goal in term.objective
    ]
    return model.without(ObjectiveBounds).plus(replace(term, objective=np.array(goals, np.object_)))


def homes(items: Items, previous: Ints, k: int) -> Ints:
    """For each item, the previous cluster of one of its rows, or -1."""
    home, rows = np.full(len(items), -1), np.flatnonzero((previous >= 0) & (previous < k))
    home[items.of_row[rows]] = previous[rows]
    return home


def carried_over(items: Items, home: Ints, k: int, rng: Generator) -> tuple[Ints, Floats]:
    """Each item at home, or else at the nearest centre; and those centres. A new cluster is centred on any item."""
    has_home, points, labels = home >= 0, items.points, home.copy()
    centres = distances.means(points, items.weights * has_home, home * has_home, k)
    is_empty = np.bincount(home[has_home], minlength=k) == 0
    centres[is_empty] = points[rng.integers(len(points), size=is_empty.sum())]
    if not has_home.all():
        labels[~has_home] = distances.nearest(points[~has_home], centres)[0]
    distances.fill_empty(labels, rng.random(len(labels)) + ~has_home, k)
    return labels, centres
