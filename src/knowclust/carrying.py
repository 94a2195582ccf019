"""Carrying the names and numbers of the `previous` clustering over to another.

`was` has, for each cluster of the new clustering, the earlier one whose name it takes, or -1.
"""

from collections.abc import Sequence
from itertools import count

import numpy as np

from knowclust.compiler.bound.objective import Moves, Previous
from knowclust.compiler.lower.objectives import lower_moves
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.program import Program
from knowclust.compiler.settings.goals import criteria_in
from knowclust.compiler.settings.previous import ways_of_counting
from knowclust.support.arrays import Ints


def matched(program: Program, previous: Previous, clustering: Clustering) -> Ints:
    """`was` for a backend's answer: the names that move least, unless the clusters' numbers already settle them."""
    ways = ways_of_counting(criteria_in(program.objective.goals, program.rules)) or [Moves(previous, None)]
    if previous.is_pinned or (ways[1:] and clustering.k >= len(previous.names)):
        return _by_number(previous, clustering.k)
    return lower_moves(ways[0]).matching(clustering)


def matched_by_name(
    program: Program, previous: Previous, clustering: Clustering, names: Sequence[str]
) -> Ints:
    """`was` for a user's labels: by their names if every earlier one is among them, and otherwise as `matched`."""
    if previous.is_pinned or set(previous.names) <= set(names):
        place = {name: at for at, name in enumerate(previous.names)}
        return np.array([place.get(name, -1) for name in names])
    return matched(program, previous, clustering)


def _by_number(previous: Previous, k: int) -> Ints:
    return np.where(np.arange(k) < len(previous.names), np.arange(k), -1)


def old_numbers(previous: Previous) -> Ints:
    """Names that are numbers are those. Others are numbered in order."""
    are_numbers = all(
        name.isdecimal() and len(name) < 18 and name == str(int(name)) for name in previous.names
    )
    return np.array([*map(int, previous.names)]) if are_numbers else np.arange(len(previous.names))


def keeping_numbers(numbers: Ints, was: Ints) -> Ints:
    """Each cluster's label, from 0 without gaps: the old one of `numbers` where it can be."""
    wanted = np.r_[numbers, len(was)][was]
    is_kept = wanted < len(was)
    # Those that lose their numbers keep their order, and new ones come last.
    others = np.flatnonzero(~is_kept)[np.argsort(was[~is_kept] % (len(numbers) + 1), kind="stable")]
    wanted[others] = np.setdiff1d(np.arange(len(was)), wanted[is_kept])
    return wanted


def carried_names(names: Sequence[str], was: Ints) -> list[str]:
    """A new cluster is called by its label, or else by the next number that is not a name."""
    taken, found = set(names), []
    for label, earlier in enumerate(was.tolist()):
        found.append(
            names[earlier] if earlier >= 0 else next(s for s in map(str, count(label)) if s not in taken)
        )
        taken.add(found[-1])
    return found
