"""A guess for rules about sums: like blocks are dealt out in turn, so that each cluster gets its share of all."""

import numpy as np

from knowclust.compiler.misses import find_misses
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import SIZE
from knowclust.support.arrays import Ints

_MOST_TALLIES = 16


def dealt(form: NormalForm) -> Ints | None:
    """For a hard form with k fixed: labels that meet it, or None, which says nothing."""
    rules, blocks, k = form.cluster_rules, form.blocks, form.k
    if len(rules.tallies) > _MOST_TALLIES:
        return None
    tallies = sorted(
        range(SIZE + 1, len(rules.tallies)), key=lambda t: (rules.tallies.values_of(t) == 1).all()
    )
    keys = [
        np.bincount(blocks.of_row[rules.tallies[t]], rules.tallies.values_of(t), blocks.count)
        for t in tallies
    ]
    # The last key leads, so counts are shared out before sums. The largest go first, and the deal turns at each end.
    order = np.lexsort([*keys, blocks.sizes])[::-1]
    lap, seat = np.divmod(np.arange(blocks.count), k)
    labels = np.empty(blocks.count, np.int64)
    labels[order] = np.where(lap % 2 == 0, seat, k - 1 - seat)
    labels = labels[blocks.of_row]
    return None if blocks.count < k or find_misses(form, labels).broken else labels
