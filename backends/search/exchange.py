"""Cyclic exchanges (Thompson and Psaraftis), found by solving an assignment problem.

Every cluster gives up one *bundle* of items, chosen so that the linear constraints count all the bundles about alike.
Each cluster then takes at most one back. Each bundle is priced by itself, so the best way is a least-cost assignment,
whose cycles and paths may be of any length. Each of those is then priced exactly, and kept if it gains. Clusters that
are all at their bounds have no feasible single move, but may have such a cycle.
"""

import math

import numpy as np
from numpy.random import Generator

from knowclust.backends.kmeans import flow
from knowclust.backends.kmeans.bounded import Sizes
from knowclust.backends.memetic import distances
from knowclust.backends.search import terms
from knowclust.backends.search.moves import exact_delta, push, settle
from knowclust.backends.search.schedule import Iteration, schedule
from knowclust.backends.search.solution import Solution
from knowclust.support.arrays import Bools, Floats, Ints, Sets, connected_components, offsets
from knowclust.support.jit import kernel
from knowclust.support.reference import Box, borrowed

_TRIES = 6  # For each cluster, at a bundle of several items.
_OVERHEAD = 1.5e5  # The interpreter's work for one assignment problem.
_SETTLED = 0.005  # Column generation ends with a round that brings less than this share of the gain.
_WAKING = schedule(Iteration(wakes_clusters=True))


def exchange(run: Solution, rng: Generator, most_items: int, pool: int | None = None) -> float:
    """One exchange of bundles of at most so many items, for one linear constraint. Returns the gain.

    The constraint is a key of `Level.exchange_items`: a violated one if there is any, or else `pool`, or else one at random.
    """
    labels, k = run.labels, run.level.k
    parking = int(rng.integers(k))  # Holds the bundles while they are priced, and takes no other part.
    excess = run.penalties.excess()
    if (
        violated := [q for q in np.flatnonzero(excess.any(axis=1)).tolist() if q in run.level.exchange_items]
    ) or pool is None:
        pool = int(rng.choice(violated or list(run.level.exchange_items)))
    bundles = _bundles(run, pool, excess, parking, most_items, rng)
    if len(bundles) < 2:
        return 0.0
    homes = labels[bundles.members[bundles.starts[:-1]]]
    run.state.partition.parking[0] = parking
    _shift(run.box, bundles.members, np.full(len(bundles.members), parking))
    clusters = _assignment(run, bundles, homes, np.count_nonzero(excess, axis=0) > 0, parking, rng)
    _shift(run.box, bundles.members, homes[bundles.owners])
    run.state.partition.parking[0] = -1
    is_moved = (clusters != homes)[bundles.owners]
    count, cycle = connected_components(k, homes, clusters)
    cycles = Sets.grouping(np.where(is_moved, cycle[homes][bundles.owners], -1), count)
    return try_moves(
        run, cycles.starts, bundles.members[cycles.members], clusters[bundles.owners][cycles.members]
    )


def try_moves(run: Solution, starts: Ints, items: Ints, clusters: Ints) -> float:
    """Make each of these compound moves that pays. Returns the gain."""
    return _try_moves(run.box, starts, items, clusters, _WAKING)


def _bundles(run: Solution, q: int, excess: Floats, parking: int, most_items: int, rng: Generator) -> Sets:
    """At most one bundle from each cluster, each as like a random template as can be.

    The template has an item that constraint q counts. Bundles are compared by the sums of their `Level.signatures`.
    """
    level, labels, k, t = run.level, run.labels, run.level.k, run.state.lagrangian
    items = pool = level.exchange_items[q]
    surplus = pool[excess[q, labels[pool]] > 0]
    first = rng.choice(surplus if len(surplus) else pool)
    if level.has_small_clusters and rng.random() < 0.5:
        items = np.arange(len(labels))
    members = Sets.grouping(labels[items], k)
    mates = items[members[labels[first]]]
    template = np.r_[first, rng.permutation(mates[mates != first])][
        : max(1, min(most_items, len(mates) // 2))
    ]
    # Among equals, those far from their centre are the likeliest to gain.
    squares = distances.own_squares(level.items.points[items], run.centres, labels[items])
    handicap = rng.exponential(size=len(items)) / (squares + 1e-100)
    # A cluster that gives nothing can end a path.
    has_room = t.sums[q] + t.unit[q] * len(template) <= t.bounds.high[q]
    most = np.minimum(run.state.partition.sizes - 1, most_items)
    most[rng.random(k) < np.where(excess[q] < 0, 0.7, rng.random() * 0.5 * has_room)] = most[parking] = 0
    chosen, noise = np.full((k, most_items), -1), rng.random((k, _TRIES, most_items))
    signatures, wanted = level.signatures[items], level.signatures[template].sum(axis=0)
    _choose(signatures, wanted, members.starts, members.members, most, handicap, noise, chosen)
    run.add_work(len(items) * (30 + (most_items > 1) * _TRIES * signatures.shape[1]) + _OVERHEAD)
    sizes = (chosen >= 0).sum(axis=1)
    return Sets(offsets(sizes[sizes > 0]), items[chosen[chosen >= 0]])


def _assignment(
    run: Solution, bundles: Sets, homes: Ints, is_violated: Bools, parking: int, rng: Generator
) -> Ints:
    """The best cluster for each parked bundle, by column generation: the duals say which clusters to price next."""
    level, k, count = run.level, run.level.k, len(bundles)
    items, length = level.items, level.tuning.exchange_shortlist
    totals, masses = distances.sums(
        items.points[bundles.members], items.weights[bundles.members], bundles.owners, count
    )
    points, left = totals / masses[:, None], run.state.squares.mass[homes]
    weights = masses * left / (masses + left)
    sizes = Sizes(np.bincount(homes, minlength=k), np.zeros(k, np.int64), np.ones(k, np.int64))
    duals, clusters, violated = np.zeros(k), homes, np.flatnonzero(is_violated)
    is_ranked, total_gain = level.has_features and k > length, 0.0
    near = distances.shortlists(run.centres, run.centres, length // 2)[0][:, 1:] if is_ranked else None
    for _ in range(level.tuning.pricing_rounds):
        if near is None:
            listed = (rng.integers(k, size=(count, 1)) + np.arange(min(k, length))) % k
        else:  # A bundle far from its centre has no hope of the nearest ones until the duals say so.
            best = distances.shortlists(
                points, run.centres, length - near.shape[1], duals=duals, weights=weights
            )[0]
            listed = np.hstack([best, near[clusters]])
        # One cluster's surplus may be just what another lacks, however far away.
        if len(violated) and k > length:
            listed[is_violated[homes], -3:] = rng.choice(violated, (is_violated[homes].sum(), 3))
        is_void = (listed == parking) | (listed == clusters[:, None])
        choices = np.column_stack([clusters, np.where(is_void, -1, listed)])
        costs = np.empty(choices.shape)
        _price(run.box, bundles.starts, bundles.members, choices, costs)
        after, work = flow.reassigned(choices, costs, duals, sizes, level.layout.budget)
        run.add_work(work + _OVERHEAD + count * distances.pass_work(points.shape[1], k, length))
        gain = float(
            (costs[:, 0] - costs[np.arange(count), (choices == after[:, None]).argmax(axis=1)]).sum()
        )
        clusters, total_gain = after, total_gain + gain
        if gain <= _SETTLED * total_gain or k <= 3 * length:
            break
    return clusters


@kernel
def _choose(
    signatures: Floats,
    wanted: Floats,
    starts: Ints,
    members: Ints,
    most: Ints,
    handicap: Floats,
    noise: Floats,
    chosen: Ints,
) -> None:
    """Each try takes some items at random, and then the one that best completes them."""
    dimensions = len(wanted)
    lacking, trial = np.empty(dimensions), np.empty(chosen.shape[1], np.int64)
    for c in range(len(chosen)):
        own, least = members[starts[c] : starts[c + 1]], math.inf
        for attempt in range(min(most[c], len(own), 1) * (noise.shape[1] if most[c] > 1 else 1)):
            drawn = int(noise[c, attempt, 0] * min(most[c], len(own)))
            for j in range(dimensions):
                lacking[j] = wanted[j]
            for place in range(drawn):
                other = place + int(noise[c, attempt, 1 + place] * (len(own) - place))
                own[place], own[other] = own[other], own[place]
                trial[place] = own[place]
                for j in range(dimensions):
                    lacking[j] -= signatures[own[place], j]
            last, nearest = -1, math.inf
            for i in own[drawn:]:
                gap = 0.0
                for j in range(dimensions):
                    gap += (lacking[j] - signatures[i, j]) ** 2
                if gap < nearest - 1e-9 or (gap < nearest + 1e-9 and handicap[i] < handicap[last]):
                    last, nearest = i, gap
            if nearest < least - 1e-9:
                least, trial[drawn] = nearest, last
                for place in range(len(trial)):
                    chosen[c, place] = trial[place] if place <= drawn else -1


@kernel
def _shift(box: Box, items: Ints, clusters: Ints) -> None:
    s = borrowed(box)
    for place in range(len(items)):
        terms.apply(s, items[place], clusters[place])


@kernel
def _price(box: Box, starts: Ints, items: Ints, choices: Ints, costs: Floats) -> None:
    """What it costs to move each bundle to each of its choices, less the least of those."""
    s = borrowed(box)
    for bundle in range(len(choices)):
        own, least = items[starts[bundle] : starts[bundle + 1]], math.inf
        parking = s.partition.labels[own[0]]
        for choice in range(choices.shape[1]):
            c, cost = choices[bundle, choice], 0.0
            for place in range(len(own) if c >= 0 else 0):
                if place:
                    terms.apply(s, own[place - 1], c)
                objective, penalty = exact_delta(s, own[place], c)
                cost += objective + penalty
            for place in range(len(own) - 1 if c >= 0 else 0):
                terms.apply(s, own[place], parking)
            costs[bundle, choice], least = cost, min(least, cost) if c >= 0 else least
        for choice in range(choices.shape[1]):
            costs[bundle, choice] -= least


@kernel
def _try_moves(box: Box, starts: Ints, items: Ints, clusters: Ints, steps: np.ndarray) -> float:
    s, gain, step = borrowed(box), 0.0, steps[0]
    p = s.partition
    for move in range(len(starts) - 1):
        length, delta, scale, spare = 0, 0.0, 0.0, p.spare[0]
        for place in range(starts[move], starts[move + 1]):
            objective, penalty = exact_delta(s, items[place], clusters[place])
            delta, scale = delta + objective + penalty, scale + abs(objective) + 1e-3 * abs(penalty)
            length = push(s, length, items[place], clusters[place])
        is_kept = delta < -1e-11 * scale and p.spare[0] >= spare
        settle(s, length, is_kept, step)
        gain -= delta if is_kept else 0.0
    return gain
