"""The entry point: two chains make runs of growing length, and then reheat the best clusterings that they have found.

Where the work would not pay for a run, there is only a descent from a constructed start.
"""

import math
from functools import partial

import numpy as np
from numpy.random import Generator

from knowclust.backends.search.annealing import starts
from knowclust.backends.search.annealing.chain import Chain, Found, Shape
from knowclust.backends.search.annealing.moves import PROPOSALS
from knowclust.backends.search.annealing.problem import Problem
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import Moved
from knowclust.compiler.model.pair_costs import ListedPairCost
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool

_CHAINS = 2


def anneal(model: Model, budget: Budget, start: Ints | None, first_feasible: bool = False) -> Ints:
    """Labels for the rows, which may break rules. Where k is open it is a range, and there must be a start within it.

    A start that meets the rules is not bettered by labels that do not, as far as the kernels can tell.
    """
    problem, rng = Problem.of(model, budget), np.random.default_rng([budget.seed, 1])
    tuning, count, components, points = problem.tuning, problem.count, model.components, problem.alike_points
    order = np.arange(count) if points is None else _outermost_first(points)
    exact_work = starts.assignment_work(count, int(model.counts[0]), tuning)
    quick_work = budget.effort * max(
        tuning.work / 2 * min(1.0, tuning.many_items / count) ** 2, tuning.exact_share * exact_work
    )
    labels = _constructed(problem, order, quick_work, rng) if start is None else start[components.first_rows]
    first = Clustering.of(labels[components.of_row])
    new_chain = partial(Chain, problem, shape := _shape(problem, first, order), first)
    chain = new_chain(int(rng.integers(2**47)))
    best, before = chain.load(labels), chain.work
    best = _better(best, chain.descend(min(quick_work / 10, tuning.slice_work)))
    sweep_work = count * (chain.work - before) / max(chain.state.totals[PROPOSALS], 1)
    allowance = budget.effort * (tuning.work if chain.window else tuning.move_work)
    # A run would melt a constructed start, and among many items never get back to one as good.
    is_constructed = points is not None and count > tuning.matrix_items
    if first_feasible and not best.violation:
        pass
    elif allowance >= _CHAINS * tuning.least_sweeps * sweep_work and not is_constructed:
        chains = [chain, *(new_chain(int(rng.integers(2**47))) for _ in range(_CHAINS - 1))]
        allowance = min(allowance, budget.effort * tuning.most_sweeps * count * sweep_work)
        best = _runs(chains, best, allowance / (10 if first_feasible else 1), sweep_work, rng)
    elif points is not None and shape.rules is None:
        best = _better(best, _descent_on_tails(chain, quick_work * (1 if start is None else 2)))
    else:
        best = _better(best, chain.descend(max(allowance, tuning.least_sweeps * sweep_work)))
    labels = np.unique(best.labels, return_inverse=True)[1] if len(model.counts) > 1 else best.labels
    return labels[components.of_row]


def _outermost_first(points: Floats) -> Ints:
    """Roughly, by a radix sort."""
    lengths = np.sqrt(np.einsum("ij,ij->i", points, points))
    return np.argsort((lengths * (-(2**15 - 1) / (lengths.max() or 1.0))).astype(np.int16), kind="stable")


def _better(one: Found, other: Found) -> Found:
    return other if other.rank < one.rank else one


def _constructed(problem: Problem, order: Ints, work: float, rng: Generator) -> Ints:
    model, count, k = problem.model, problem.count, problem.model.k
    low, high = problem.size_bounds(k) if count == model.n else (np.ones(k, np.int64), np.full(k, count))
    attraction = -sum(
        price * part.costs.sum() for price, part in problem.parts if isinstance(part, ListedPairCost)
    )
    if model.previous is not None and model[ObjectiveBounds].involves(Moved).any():
        homes = model.previous.pinned(k).previous[model.components.first_rows]
        labels = np.where((homes >= 0) & (homes < k), homes, rng.integers(k, size=count))
        if np.bincount(labels, minlength=k).all():
            return labels
    if (points := problem.alike_points) is not None:
        return starts.alike(points, order, starts.even_sizes(low, high, count), work, problem.budget)
    is_uneven = attraction > 0 and high.max() < count
    sizes = starts.uneven_sizes(low, high, count, rng) if is_uneven else starts.even_sizes(low, high, count)
    return rng.permutation(np.repeat(np.arange(k), sizes))


def _shape(problem: Problem, start: Clustering, order: Ints) -> Shape:
    """Bounds on sizes are kept at every step if the start meets them, and single moves and swaps can get anywhere."""
    model, count = problem.model, problem.count
    slots = min(int(model.counts[-1]), count, 2 * start.k + problem.tuning.spare_clusters)
    order = np.arange(count) if problem.costs(1).is_dense else order
    low, high = problem.size_bounds(slots)
    bounded = Shape(slots, low, high, problem.beside_sizes(True), order)
    is_free = low.max() <= 1 and high.min() >= model.n
    can_move = count == model.n and (len(model.counts) == 1 or low.max() <= 1)
    is_within = ((low[: start.k] <= start.sizes) & (start.sizes <= high[: start.k])).all()
    if (is_free or can_move) and is_within:
        return bounded
    return Shape(slots, np.ones(slots, np.int64), np.full(slots, model.n), problem.beside_sizes(False), order)


def _descent_on_tails(chain: Chain, work: float) -> Found:
    """The last gains come from swaps among the most central items. So the work goes to the tail that has lately gained most."""
    count, least = len(chain.labels), chain.tuning.focus_items
    firsts = [count - (count >> shift) for shift in range(0, 40, 2) if count >> shift >= least or not shift]
    gains, end, best = np.full(len(firsts), np.inf), chain.work + work, chain.descend(0.0)
    step = work / chain.tuning.focus_stages
    while chain.work < end and gains.max() >= 0 and not chain.expired():
        place, before = int(gains.argmax()), chain.work
        found = chain.descend(step, firsts[place])
        gain = max(best.cost - found.cost, 0.0)
        gains[gains < 0] = gain / len(firsts) if gain else -1.0
        gains[place] = gain if gain or chain.work - before >= step else -1.0
        best = _better(best, found)
    return best


def _runs(chains: list[Chain], best: Found, allowance: float, sweep_work: float, rng: Generator) -> Found:
    """A reheated clustering competes with its parent only, so that no one family takes over too soon."""
    tuning, budget = chains[0].tuning, chains[0].problem.budget
    work, repeats, began = tuning.first_sweeps * sweep_work, 0, sum(chain.work for chain in chains)
    elite, rounding = [best], 1e-11 * chains[0].scale
    with Pool(budget.threads) as pool:
        while repeats < tuning.repeats * budget.effort and not budget.expired():
            spent = (sum(chain.work for chain in chains) - began) / allowance
            late = (spent - tuning.fresh_share) / (1 - tuning.fresh_share)
            length = (
                work if late < 0 else max(tuning.reheated_share * allowance, tuning.first_sweeps * sweep_work)
            )
            if (left := (1 - spent) * allowance / _CHAINS) < length / 3 and spent:
                break
            budget.progress("annealing", spent)
            # Stopping while hot would leave noise, so a run is shortened to fit a time limit.
            length = min(length, left, 2e8 * budget.remaining())
            elite = elite[: math.ceil(tuning.elite * (1 - max(late, 0.0)))]
            parents = [elite[rng.integers(len(elite)) * (late >= 0)] for _ in chains]
            # Even a hot run may not melt a good clustering. Only rules can mind a shuffle.
            shuffles = late < 0 and chains[0].rules is None
            runs = [
                partial(
                    chain.anneal,
                    rng.permutation(parent.labels) if shuffles else parent.labels,
                    length,
                    rng.uniform(*tuning.reheated) * (late >= 0),
                )
                for chain, parent in zip(chains, parents, strict=True)
            ]
            for parent, found in zip(parents, pool.map(lambda run: run(), runs), strict=True):
                is_same = [
                    one.violation == found.violation and abs(one.cost - found.cost) <= rounding
                    for one in elite
                ]
                repeats = repeats + (late < 0) if is_same[0] else 0 if found.rank < elite[0].rank else repeats
                if not any(is_same) and (late < 0 or found.rank < parent.rank):
                    others = [one for one in elite if one is not parent or late < 0]
                    elite = sorted([*others, found], key=lambda one: one.rank)
            work = max(work, min(2 * work, tuning.longest_share * allowance))
    return elite[0]
