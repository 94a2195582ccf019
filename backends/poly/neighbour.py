"""A neighbour rule, alone or with must-links whose components meet it: by a spanning forest (Davidson and Ravi)."""

import numpy as np

from knowclust.backends.answer import Refutation
from knowclust.backends.argument import ONE_ROW, Argument
from knowclust.backends.poly.outcome import Outcome
from knowclust.compiler.complexity.profile import Profile
from knowclust.support import graphs
from knowclust.support.arrays import connected_components, renumbered
from knowclust.support.geometry import queries


def split_forest(profile: Profile) -> Outcome:
    """Each tree of neighbouring components is a cluster. Trees merge for fewer, and shed leaves for more."""
    assert profile.neighbourhood is not None
    components = profile.model.components
    a, b = queries.spanning_links(*profile.neighbourhood, profile.expired)
    isolated = np.ones(profile.model.n, np.bool_)
    isolated[a] = isolated[b] = False
    if (stuck := isolated & (components.sizes[components.of_row] > 1)).any():
        words = f"{ONE_ROW} has no neighbour within reach, and a must-link keeps it from being alone"
        return Argument.of(None, np.flatnonzero(stuck)[:1], "reach", words)
    alone = components.of_row[isolated]
    fewest = len(alone) + (not isolated.all())
    if fewest > profile.most:
        words = f"{len(alone):,} rows have no neighbour and must be alone, so {fewest:,} clusters are needed"
        return Refutation(rows=np.flatnonzero(isolated)[: profile.most], kind="counting", words=words)
    k = int(profile.counts[np.searchsorted(profile.counts, fewest)])
    a, b = components.of_row[a], components.of_row[b]
    trees, labels = connected_components(components.count, a, b)
    if k < trees:
        shared = np.delete(np.arange(components.count), alone)
        labels[shared] = len(alone) + renumbered(labels[shared]) % (k - len(alone))
        labels[alone] = np.arange(len(alone))
    elif k > trees:
        order, parent = graphs.breadth_first(
            graphs.from_edges(components.count, a, b), np.arange(components.count)
        )
        labels[order[parent[order] != order][trees - k :]] = np.arange(trees, k)
    return labels[components.of_row]
