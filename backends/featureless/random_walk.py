"""A Markov chain on the valid clusterings whose stationary distribution is uniform, on the local search's kernels.

Each kind of step is proposed as often as its reverse, and is kept only if it ends on a valid clustering:

- a move or a swap of must-link components;
- an excursion, which is a Metropolis chain of those through invalid clusterings, up to the first valid one;
- an exchange of a few Kempe chains between two clusters (Wang, Swendsen and Kotecký), so that a part with two
  colourings flips as one, and a large component trades places with several small ones;
- a renumbering of the clusters, where rules name some by number.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from knowclust.backends.search import terms
from knowclust.backends.search.featureless import featureless_run
from knowclust.backends.search.moves import exact_delta
from knowclust.backends.search.partition import draw, draw_below
from knowclust.backends.search.run import Run
from knowclust.backends.search.terms import State
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import ClusterTerm
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.linear import Cliques
from knowclust.support.arrays import Ints, Sets, no_ints, offsets
from knowclust.support.budget import Budget
from knowclust.support.graphs import components_within
from knowclust.support.jit import inline, kernel
from knowclust.support.reference import Box, borrowed

_ROUNDING = 1e-4  # A violation is at least `HARD_STEP`, so a total under this is none.
_WORK_AN_ITEM = 1000  # The most that an exchange may spend, on average.


@dataclass(frozen=True)
class WalkTuning:
    """Work is counted as in the local search."""

    iterations: int = 24  # Each has every kind of step.
    work: float = 1.5e9  # No further iteration begins after this much,
    most_work: float = 4e9  # and one is cut short here.
    excursions_an_item: int = 8  # In one iteration,
    most_excursions: int = 400
    longest_excursion: int = 200
    temperatures: tuple[float, ...] = (0.3, 0.6, 1.2, 2.4)  # In violations of about one row. They take turns.


class _Trail(NamedTuple):
    """The moves that may yet be undone, each with the cluster that it left; then those proposed, with their targets."""

    items: Ints
    clusters: Ints
    unit: float  # What the search charges for a violation of 1.


_SWEEP, _EXCHANGE, _EXCURSION = range(3)


class _Steps(NamedTuple):
    """A number of steps of one kind. A sweep has a move and a swap for each item."""

    kind: int
    length: int
    starts: Ints = no_ints()  # Each exchange's items are `items[starts[i] : starts[i + 1]]`,
    items: Ints = no_ints()
    partner: Ints = no_ints()  # and each goes to the partner of its cluster.
    longest: int = 1  # Of an excursion.
    temperature: float = 0.0


def random_walk(model: Model, start: Ints, rng: Generator, budget: Budget) -> Ints:
    """From the labels of a valid clustering. The model is hard, with k fixed."""
    tuning = budget.tuned(WalkTuning)
    run = featureless_run(model, Clustering(start, model.k), int(rng.integers(2**47)), budget)
    count, items, ties = len(run.labels), run.level.items, _ties(model)
    moved, clusters = np.empty((2, count + 2 * tuning.longest_excursion), np.int64)
    trail = _Trail(moved, clusters, run.hard_weight)
    most_work = run.work + tuning.most_work * budget.effort

    def take(steps: _Steps) -> None:
        done = 0
        while done < steps.length and run.work < most_work and not budget.expired():
            done = _take_steps(run.box, trail, steps, done, run.work + run.tuning.slice_work)

    enough = run.work + tuning.work * budget.effort
    excursions = min(tuning.excursions_an_item * count, tuning.most_excursions)
    for iteration in range(tuning.iterations):
        if run.work > enough or budget.expired():
            break
        take(_Steps(_SWEEP, 2 * count))
        partner = _matching(model.k, rng)
        exchanges = _exchanges(ties, np.minimum(run.labels, partner[run.labels]), rng)
        run.add_work(150 * (count + len(ties.members)))
        take(_Steps(_EXCHANGE, len(exchanges), exchanges.starts, exchanges.members, partner))
        temperature = tuning.temperatures[iteration % len(tuning.temperatures)]
        take(_Steps(_EXCURSION, excursions, longest=tuning.longest_excursion, temperature=temperature))
        if model.is_numbered:
            _renumber(run, model, rng)
    # The search only approximates some rules on very many rows.
    labels = items.row_labels(run.labels)
    return labels if model.is_met_by(Clustering(labels, model.k)) else start


def _ties(model: Model) -> Sets:
    """The sets of components that a rule relates. It holds as before if those in two clusters all change sides."""
    related = (t for t in model.terms if not isinstance(t, ClusterTerm) or isinstance(t, Cliques | Bicliques))
    ties = Sets.join([scope for term in related if (scope := term.scope) is not None])
    return Sets(ties.starts, model.components.of_row[ties.members])


def _matching(k: int, rng: Generator) -> Ints:
    """Each cluster's partner in a random perfect matching. With k odd, one is its own."""
    order, partner = rng.permutation(k), np.empty(k, np.int64)
    partner[order] = order[::-1]
    return partner


def _exchanges(ties: Sets, pair_of: Ints, rng: Generator) -> Sets:
    """Disjoint sets of items, each a few Kempe chains of one pair of clusters. No exchange alters the chains."""
    count, chain = components_within(pair_of, ties)
    pair = np.empty(count, np.int64)
    pair[chain] = pair_of
    order = rng.permutation(count)
    order = order[Sets.grouping(pair[order], int(pair.max()) + 1).members]
    is_first = (rng.random(count) < 0.5) | (np.diff(pair[order], prepend=-1) != 0)
    exchange = np.empty(count, np.int64)
    exchange[order] = np.cumsum(is_first) - 1
    # Were all tried and kept, the clusters would only swap names.
    is_tried = rng.random(int(is_first.sum())) < 0.5
    return Sets.grouping(np.where(is_tried, offsets(is_tried)[:-1], -1)[exchange[chain]], int(is_tried.sum()))


def _renumber(run: Run, model: Model, rng: Generator) -> None:
    """Shuffle the clusters that no rule names, and try to swap one that is named with any other."""
    number, unnamed = np.arange(model.k), np.setdiff1d(np.arange(model.k), model.numbered_clusters)
    number[unnamed] = rng.permutation(unnamed)
    labels, one, other = number[run.labels], rng.choice(model.numbered_clusters), rng.integers(model.k)
    swapped = np.where(labels == one, other, np.where(labels == other, one, labels))
    is_valid = model.is_met_by(Clustering(run.level.items.row_labels(swapped), model.k))
    run.move_to(swapped if is_valid else labels)


@inline
def _propose(s: State, trail: _Trail, length: int, steps: _Steps, step: int) -> int:
    """Write a step's moves after the first `length` of the trail. Returns where they end."""
    p = s.partition
    if steps.kind == _EXCHANGE:
        items = steps.items[steps.starts[step] : steps.starts[step + 1]]
        for place, i in enumerate(items):
            trail.items[length + place], trail.clusters[length + place] = i, steps.partner[p.labels[i]]
        end = length + len(items)
    else:
        i, is_swap = step // 2, step % 2 == 1
        if steps.kind == _EXCURSION:
            i, is_swap = draw_below(s.partition, len(p.labels)), draw_below(s.partition, 2) == 1
        j = draw_below(s.partition, len(p.labels))
        trail.items[length], trail.clusters[length] = (
            i,
            p.labels[j] if is_swap else draw_below(s.partition, len(p.sizes)),
        )
        trail.items[length + 1], trail.clusters[length + 1] = j, p.labels[i]
        end = length + 1 + is_swap
    return length if trail.clusters[length] == p.labels[trail.items[length]] else end


@kernel
def _take_steps(box: Box, trail: _Trail, steps: _Steps, first: int, most_work: float) -> int:
    """From `first` on, until the end or `most_work`. Returns the next.

    All kinds of step share one loop, since each further place that prices or makes a move adds seconds to compiling.
    """
    s = borrowed(box)
    p = s.partition
    for step in range(first, steps.length):
        length, violation = 0, 0.0
        for left in range(steps.longest, 0, -1):
            most = _ROUNDING - steps.temperature * math.log((draw(p) + 1) / 2**31)
            kept, end, change = length, _propose(s, trail, length, steps, step), 0.0
            # Under a diameter bound the way through an exchange may be very dear.
            while length < end and p.work[0] < most_work + _WORK_AN_ITEM * (1000 + end):
                i, b = trail.items[length], trail.clusters[length]
                objective, penalty = exact_delta(s, i, b)
                emptied = int(p.sizes[p.labels[i]] == 1) - int(p.sizes[b] == 0)  # An empty cluster counts 1.
                change += (objective + penalty) / trail.unit + emptied
                if length == end - 1 and change >= most:
                    break
                trail.clusters[length], length = p.labels[i], length + 1
                terms.apply(s, i, b)
            if length == end:
                kept, violation = length, violation + change
            is_valid = violation < _ROUNDING
            while length > (kept if is_valid or left > 1 else 0):
                length -= 1
                terms.apply(s, trail.items[length], trail.clusters[length])
            if is_valid:
                break
        if p.work[0] > most_work:
            return step + 1
    return steps.length
