"""A neighbour rule, alone or with must-links whose blocks meet it."""

import numpy as np

from knowclust.backends.answer import Refutation
from knowclust.backends.argument import ONE_ROW, Argument
from knowclust.backends.poly.outcome import Outcome, compact
from knowclust.compiler import graph
from knowclust.compiler.complexity.profile import Profile
from knowclust.support.arrays import components
from knowclust.support.geometry import queries as geometry


def split_forest(profile: Profile) -> Outcome:
    """Each tree of neighbouring blocks is a cluster. Trees merge for fewer, and shed leaves for more."""
    assert profile.neighbourhood is not None
    blocks = profile.form.blocks
    a, b = geometry.spanning_links(*profile.neighbourhood, profile.expired)
    isolated = np.ones(profile.form.n, np.bool_)
    isolated[a] = isolated[b] = False
    if (stuck := isolated & (blocks.sizes[blocks.of_row] > 1)).any():
        words = f"{ONE_ROW} has no neighbour within reach, and a must-link keeps it from being alone"
        return Argument.of(None, np.flatnonzero(stuck)[:1], "reach", words)
    alone = blocks.of_row[isolated]
    fewest = len(alone) + (not isolated.all())
    if fewest > profile.most:
        words = f"{len(alone):,} rows have no neighbour and must be alone, so {fewest:,} clusters are needed"
        return Refutation(rows=np.flatnonzero(isolated)[: profile.most], kind="counting", words=words)
    k = int(profile.counts[np.searchsorted(profile.counts, fewest)])
    a, b = blocks.of_row[a], blocks.of_row[b]
    trees, labels = components(blocks.count, a, b)
    if k < trees:
        shared = np.delete(np.arange(blocks.count), alone)
        labels[shared] = len(alone) + compact(labels[shared]) % (k - len(alone))
        labels[alone] = np.arange(len(alone))
    elif k > trees:
        order, parent = graph.breadth_first(graph.from_edges(blocks.count, a, b), np.arange(blocks.count))
        labels[order[parent[order] != order][trees - k :]] = np.arange(trees, k)
    return labels[blocks.of_row]
