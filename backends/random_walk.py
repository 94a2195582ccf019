"""A Markov chain on the valid clusterings, whose stationary distribution is uniform.

Its units are must-link components. Each kind of step is symmetric, and is kept only if it ends on a valid clustering:

- a move or a swap;
- an excursion: a Metropolis chain of those through invalid clusterings, up to the first valid one;
- an exchange of Kempe chains between two clusters (Wang, Swendsen and Kotecký), a few chains at a time.
"""

import math
from dataclasses import dataclass

import numpy as np

from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import ClusterTerm
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.linear import Cliques
from knowclust.support.arrays import Ints, Sets, offsets
from knowclust.support.budget import Budget
from knowclust.support.graphs import components_within


@dataclass(frozen=True)
class WalkTuning:
    rounds: int = 8
    measured_rows: int = 5_000_000
    longest_excursion: int = 20
    temperature: float = 1.0


def random_walk(
    model: Model, labels: Ints, rng: np.random.Generator, budget: Budget, tuning: WalkTuning
) -> Ints:
    """From the labels of a valid clustering. The model is hard, with k fixed."""
    components, k = model.components, model.k
    related = [
        scope.renamed(components.of_row)
        for term in model.terms
        if (not isinstance(term, ClusterTerm) or isinstance(term, Cliques | Bicliques))
        and (scope := term.scope) is not None
    ]
    ties, labels, count = Sets.join(related), labels[components.first_rows], components.count
    proposals = min(4 * count, max(1, tuning.measured_rows // (tuning.rounds * model.n)))

    def violation(labels: Ints) -> float:
        clustering = Clustering(labels[components.of_row], k)
        violated = sum(np.count_nonzero(term.violation(clustering)) for term in model.terms)
        return float(violated + np.count_nonzero(clustering.sizes == 0))

    for _ in range(tuning.rounds):
        partner = _matching(k, rng)
        exchanges = _exchanges(ties, np.minimum(labels, partner[labels]), rng, tuning)
        for exchange in range(min(len(exchanges), proposals)):
            proposal = labels.copy()
            proposal[exchanges[exchange]] = partner[labels[exchanges[exchange]]]
            labels = labels if budget.expired() or violation(proposal) else proposal
        for _ in range(proposals):
            if budget.expired():
                break
            current, before = labels, 0.0
            for _ in range(tuning.longest_excursion if count < 100 else 1):
                proposal, (one, other) = current.copy(), rng.integers(count, size=2)
                if rng.random() < 0.5:
                    proposal[one] = rng.integers(k)
                else:
                    proposal[[one, other]] = current[[other, one]]
                after = violation(proposal)
                if after - before <= -tuning.temperature * math.log(1 - rng.random()):
                    current, before = proposal, after
                if not before:
                    labels = current
                    break
        proposal = rng.permutation(k)[labels]
        labels = labels if violation(proposal) else proposal
    return labels[components.of_row]


def _matching(k: int, rng: np.random.Generator) -> Ints:
    """Each cluster's partner in a random perfect matching. With k odd, one is its own."""
    order, partner = rng.permutation(k), np.empty(k, np.int64)
    partner[order] = order[::-1]
    return partner


def _exchanges(ties: Sets, pair_of: Ints, rng: np.random.Generator, tuning: WalkTuning) -> Sets:
    """Disjoint sets of items, each a few Kempe chains of one pair of clusters. No exchange alters the chains."""
    count, chain = components_within(pair_of, ties)
    pair = np.empty(count, np.int64)
    pair[chain] = pair_of
    order = rng.permutation(count)
    order = order[np.argsort(pair[order], kind="stable")]
    opens = (rng.random(count) < 0.5) | (np.diff(pair[order], prepend=-1) != 0)
    exchange = np.empty(count, np.int64)
    exchange[order] = np.cumsum(opens) - 1
    chosen = rng.random(int(opens.sum())) < 0.5
    return Sets.grouping(np.where(chosen, offsets(chosen)[:-1], -1)[exchange[chain]], int(chosen.sum()))
