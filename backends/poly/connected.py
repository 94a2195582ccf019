"""Contiguity alone: each island is a cluster, and a spanning forest sheds leaves for more."""

import numpy as np

from knowclust.backends.answer import Refutation
from knowclust.backends.poly.outcome import Outcome
from knowclust.compiler.complexity.profile import Profile
from knowclust.compiler.terms.pieces import Pieces
from knowclust.support import graphs


def split_islands(profile: Profile) -> Outcome:
    graph = profile.model[Pieces].graph[0]
    labels, islands = graph.component.copy(), int(graph.component.max()) + 1
    if islands > profile.most:
        words = f"the rows fall into {islands:,} parts that no adjacent pair joins, and each needs a cluster"
        return Refutation(rows=graph.outside_largest_component, kind="counting", words=words)
    k = int(profile.counts[np.searchsorted(profile.counts, islands)])
    if k > islands:
        order, parent = graphs.breadth_first(graph.neighbours, np.arange(graph.n))
        labels[order[parent[order] != order][islands - k :]] = np.arange(islands, k)
    return labels
