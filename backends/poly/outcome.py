"""What each algorithm returns, and the steps that they share on the way there."""

import numpy as np

from knowclust.backends.answer import Refutation
from knowclust.compiler.complexity.profile import Profile
from knowclust.support.arrays import Ints, renumbered

Outcome = Ints | Refutation  # A label for each row, or why there is none.


def merge_down(groups: Ints, profile: Profile) -> Outcome:
    """Rows' labels at the least allowed k, from the finest valid groups of components. Merging must do no harm."""
    groups = renumbered(groups)
    if groups.max() + 1 < profile.least:
        return Refutation(kind="counting", words=f"the rules leave at most {groups.max() + 1:,} clusters")
    return (groups % profile.least)[profile.model.components.of_row]


def split_up(colours: Ints, profile: Profile) -> Outcome:
    """Rows' labels at the least allowed k that this colouring of components fits. Splitting must do no harm."""
    colours = renumbered(colours)
    used = int(colours.max()) + 1
    if used > profile.most:
        return Refutation(kind="counting", words=f"the rules need at least {used:,} clusters")
    k = int(profile.counts[np.searchsorted(profile.counts, used)])
    stays = np.empty(used, np.int64)
    stays[colours] = np.arange(len(colours))
    colours[np.delete(np.arange(len(colours)), stays)[: k - used]] = np.arange(used, k)
    return colours[profile.model.components.of_row]
