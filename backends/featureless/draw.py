"""A valid clustering drawn at random, for a program with rules but nothing to minimise.

Rejection sampling is exactly uniform. Where the rules are too tight for it, a Markov chain whose
stationary distribution is uniform walks away from a witness. The witness is found on shuffled rows, so that even
what the chain cannot reach owes nothing to their order.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends import heuristic
from knowclust.backends.answer import Answer
from knowclust.backends.selection.subproblems import on_clusters, on_rows
from knowclust.compiler.model.clustering import UNASSIGNED, Clustering, Region
from knowclust.compiler.model.model import CountRule, Model
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget

Find = Callable[[Model, Budget], Answer]

NOTE = "there is nothing to minimise, so this clustering was drawn at random, by seed {}"


@dataclass(frozen=True)
class DrawTuning:
    most_samples: int = 200  # Of rejection sampling,
    sampled_rows: int = 1_000_000  # which labels no more rows than this in all, past its first sample.
    least_k_share: float = 0.8  # Of the time left.


def draw(model: Model, budget: Budget, witness: Find, least_k: Find) -> Answer:
    """`witness` decides a model, and `least_k` finds a clustering with the fewest clusters that one allows."""
    # A stream of its own: the plain seed may have generated the table, and it drives the search for a witness.
    rng = np.random.default_rng([budget.seed, zlib.crc32(b"draw")])
    budget, tuning = budget.for_exact_search(), budget.tuned(DrawTuning)
    note, least = NOTE.format(budget.seed), None
    if len(model.counts) > 1:
        least = _least_from_two(model, budget, witness, least_k, tuning)
        if least.labels is None:
            return least
        note += "" if least.status == "optimal" else "; k is not proved to be the least"
        model = model.at(least.k)
    model = model.at(model.k)
    if model.is_selective:
        return _within_a_selection(model, least or witness(model, budget), budget, witness, least_k)
    shuffled, order = _shuffled(model, rng)
    start = witness(shuffled, budget)
    if start.labels is None and least is not None and least.labels is not None:
        start = replace(least, labels=least.labels[order])
    if start.labels is None:
        refutation = start.refutation and replace(start.refutation, rows=order[start.refutation.rows])
        return replace(start, refutation=refutation)
    if (labels := _by_rejection(model, rng, budget, tuning)) is None:
        labels = np.empty(model.n, np.int64)
        labels[order] = _walked(shuffled, start.labels, rng, budget)
        note += "; the random walk was cut short" if budget.expired() else ""
    return Answer("feasible", start.backend, labels, note=note)


def _within_a_selection(model: Model, found: Answer, budget: Budget, witness: Find, least_k: Find) -> Answer:
    """A draw among the clusterings that use the clusters and the rows of this one."""
    if found.labels is None:
        return found
    used, rows, labels = (
        Clustering.of(found.labels).used,
        np.flatnonzero(found.labels >= 0),
        found.labels.copy(),
    )
    inside = on_clusters(model, used) if model.chooses_clusters else model
    if (inside := inside and on_rows(inside, rows)) and (
        drawn := draw(inside, budget, witness, least_k)
    ).labels is not None:
        labels[rows] = used[drawn.labels]
    is_valid = model.is_met_by(model.clustering(labels))
    return Answer(
        "feasible", found.backend, labels if is_valid else found.labels, note=NOTE.format(budget.seed)
    )


def _least_from_two(model: Model, budget: Budget, witness: Find, least_k: Find, tuning: DrawTuning) -> Answer:
    """It is `optimal` if no smaller k from 2 is feasible. One cluster is the answer only where nothing else is."""
    if (found := witness(model, budget)).labels is None:
        return found
    k, least = found.k, int(model.counts[model.counts > 1][0])
    if k == least:
        return replace(found, status="optimal")
    share = budget.share(tuning.least_k_share)
    fewer = least_k(model.plus(CountRule(least, k if k > 1 else model.n)), share)
    if fewer.labels is None:
        return replace(found, status="optimal" if fewer.status == "infeasible" else "feasible")
    return fewer


def _by_rejection(model: Model, rng: np.random.Generator, budget: Budget, tuning: DrawTuning) -> Ints | None:
    components, k = model.components, model.k
    for _ in range(min(tuning.most_samples, 1 + tuning.sampled_rows // model.n)):
        if budget.expired():
            break
        labels = rng.integers(k, size=components.count)[components.of_row]
        if model.is_met_by(Clustering(labels, k)):
            return labels
    return None


def _walked(model: Model, start: Ints, rng: np.random.Generator, budget: Budget) -> Ints:
    if model.has_one_clustering or heuristic.refuses(model):
        return start
    from knowclust.backends.featureless.random_walk import random_walk  # It loads Numba.

    return random_walk(model, start, rng, budget)


def _shuffled(model: Model, rng: np.random.Generator) -> tuple[Model, Ints]:
    """The model in which row i is row `order[i]`, and that order. A loop over rows orders its rules, so they are mixed too."""
    if not len(model.counts):
        return model, np.arange(model.n)
    order, nothing_fixed = rng.permutation(model.n), Clustering(np.full(model.n, UNASSIGNED), model.k)
    if (shuffled := model.restrict(Region(order, np.arange(model.k), nothing_fixed))) is None:
        return model, np.arange(model.n)
    terms = tuple(term.take(rng.permutation(len(term))) for term in shuffled.terms)
    return replace(shuffled, terms=terms, count_rules=model.count_rules), order
