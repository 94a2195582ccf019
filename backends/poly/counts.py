"""Sizes and laminar counts by round robin, and the sizes of numbered clusters by adding up their bounds."""

import numpy as np

from knowclust.backends.answer import Refutation
from knowclust.backends.poly.outcome import Outcome
from knowclust.compiler.complexity.profile import Profile


def round_robin(profile: Profile) -> Outcome:
    """Assigning rows in rotation gives each cluster its even share of every contiguous set, rounded up or down."""
    laminar, n = profile.laminar, profile.model.n
    assert laminar is not None
    sizes, low, high = laminar.sizes, laminar.low, laminar.high
    if (high < (sizes > 0)).any():
        return Refutation(kind="counting")
    fewest = np.ceil(sizes / np.maximum(high, 1)).max()
    most = np.floor(sizes[low > 0] / low[low > 0]).min()
    fitting = profile.counts[(profile.counts >= fewest) & (profile.counts <= most)]
    if not len(fitting):
        return Refutation(kind="counting")
    labels = np.arange(n) % fitting[0]
    if len(sizes) > 1:
        labels[np.argsort(laminar.place, kind="stable")] = labels.copy()
    return labels


def fill_numbered(profile: Profile) -> Outcome:
    """Each cluster gets its least size, and the rows left over fill them in order."""
    (low, high), n = profile.size_limits(), profile.model.n
    others = profile.counts - (len(low) - 1)
    fits = (others >= 0) & (low[:-1] <= high[:-1]).all() & ((others == 0) | (low[-1] <= high[-1]))
    fits &= (low[:-1].sum() + others * low[-1] <= n) & (n <= high[:-1].sum() + others * high[-1])
    if not fits.any():
        return Refutation(kind="counting")
    clusters = np.arange(profile.counts[fits.argmax()])
    least, most = (bound[np.minimum(clusters, len(bound) - 1)].astype(np.int64) for bound in (low, high))
    extra = np.diff(np.minimum(np.cumsum(most - least), n - least.sum()), prepend=0)
    return np.repeat(clusters, least + extra)
