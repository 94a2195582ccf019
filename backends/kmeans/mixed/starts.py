"""The labels that a walk starts from."""

import numpy as np

from knowclust.backends.kmeans.mixed.state import Model
from knowclust.compiler.arrays import Floats, Ints, Sets
from knowclust.compiler.misses import Folding, atom_misses, atom_values
from knowclust.compiler.parts import ClusterRules

_MOST_RENUMBERED = 4_000_000  # Atoms by clusters.


def hermits(model: Model) -> Ints:
    """The items that a hard rule on neighbours lets be in no cluster but one of their own."""
    first = model.votes - model.excuses
    hard = np.isinf(model.price[model.vote_seat + first : model.vote_seat + model.votes])
    return np.unique(model.excused[hard & (np.diff(model.voter_starts[first:]) == 0) & (model.excused >= 0)])


def seclude(labels: Ints, alone: Ints, squares: Floats) -> None:
    """Give each of these items a cluster, and send its other items on. `squares` is items by clusters."""
    taken = np.zeros(squares.shape[1], np.bool_)
    counts = np.bincount(labels, minlength=len(taken))
    for item in alone[np.argsort(counts[labels[alone]], kind="stable")]:
        labels[item] = np.where(taken, np.inf, counts).argmin() if taken[labels[item]] else labels[item]
        taken[labels[item]] = True
    others = taken[labels]
    others[alone] = False
    labels[others] = np.where(taken, np.inf, squares[others]).argmin(axis=1)


def renumbering(rules: ClusterRules, row_labels: Ints, k: int, rng: np.random.Generator) -> Ints:
    """New numbers under which the clusters are about nearest to meeting `rules`, which are all numbered."""
    if len(rules.atoms) * k > _MOST_RENUMBERED:
        return np.arange(k)
    values = atom_values(rules, row_labels, k)
    leaves = atom_misses(rules.atoms, np.arange(len(rules.atoms))[:, None], values)
    leaves[rules.atoms.width >= 0] = 0.0
    misses = Folding(rules.formulas)(leaves)
    # A lone row counts for much in a rule on few rows, and squares match the largest with the largest.
    misses = np.square(misses / (misses.max(axis=1, keepdims=True) + 1e-300))
    costs = np.zeros((k, k))  # Numbers by clusters.
    np.add.at(costs, rules.cluster, misses * np.where(rules.formulas.hard, 1.0, 0.1)[:, None])
    number = rng.permutation(k)
    named = np.flatnonzero(Sets.grouping(rules.cluster, k).sizes)
    for _ in range(8):
        swapped = False
        for name in named:
            a, clusters = int((number == name).argmax()), np.arange(k)
            change = costs[name] + costs[number, a] - costs[name, a] - costs[number, clusters]
            b = int(change.argmin())
            if change[b] < -1e-12:
                number[a], number[b], swapped = number[b], number[a], True
        if not swapped:
            break
    return number
