"""The entry point: two chains make runs of growing length, and then reheat the best clusterings that they have found.

Where the work would not pay for a run, there is only a descent from a constructed start.
"""

import numpy as np
from numpy.random import Generator

from knowclust.backends.search.annealing import starts
from knowclust.backends.search.annealing.chain import Chain, Found, Shape
from knowclust.backends.search.annealing.moves import LOOKS
from knowclust.backends.search.annealing.problem import Problem
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.pair_costs import ListedPairCost
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget
from knowclust.support.threads import Pool

_CHAINS = 2


def anneal(model: Model, budget: Budget, start: Ints | None, first_feasible: bool = False) -> Ints:
    """Labels for the rows, which may break rules. Where k is open it is a range, and there must be a start within it.

    A start that meets the rules is not bettered by labels that do not, as far as the kernels can tell.
    """
    problem, rng = Problem.of(model, budget), np.random.default_rng([budget.seed, 1])
    tuning, count, of_row, points = (
        problem.tuning,
        problem.count,
        model.components.of_row,
        problem.alike_points,
    )
    order = (
        np.arange(count)
        if points is None
        else np.argsort(-np.einsum("ij,ij->i", points, points).astype(np.float32))
    )
    descent_work = tuning.work * min(1.0, tuning.many_items / count) ** 2
    descent_work = budget.effort * max(
        descent_work, tuning.cell_work * count * min(int(model.counts[0]), 1000)
    )
    labels = None if start is None else start[model.components.first_rows]
    starting = [] if labels is None else [labels]
    if labels is None or (points is not None and len(model.counts) == 1):
        starting.append(_constructed(problem, order, descent_work / 2, rng))
    first = Clustering.of(starting[0][of_row])
    shape = _shape(problem, first, order)
    chain = Chain(problem, shape, first, int(rng.integers(2**47)))
    loaded = [chain.load(one) for one in starting if _is_within(np.bincount(one[of_row]), shape)]
    if (best := min(loaded, key=lambda one: one.rank)) is not loaded[-1]:
        chain.load(best.labels)
    allowance = budget.effort * (tuning.work if chain.window else tuning.move_work)
    before = chain.work
    best = _better(best, chain.descend(min(descent_work / 20, tuning.slice_work)))
    sweep_work = count * (chain.work - before) / max(chain.state.totals[LOOKS], 1)
    if first_feasible and not best.violation:
        pass
    elif allowance >= _CHAINS * tuning.least_sweeps * sweep_work and (
        points is None or chain.state.costs.is_dense or count <= tuning.matrix_items
    ):
        chains = [
            chain,
            *(Chain(problem, shape, first, int(rng.integers(2**47))) for _ in range(_CHAINS - 1)),
        ]
        allowance = min(allowance, budget.effort * tuning.most_sweeps * count * sweep_work)
        best = _runs(chains, best, allowance / (10 if first_feasible else 1), sweep_work, rng)
    else:
        work = descent_work if points is not None and shape.rules is None else max(allowance, 8 * sweep_work)
        best = _better(best, _descent(chain, work * (0.5 if points is not None else 1), points is not None))
    return (
        np.unique(best.labels, return_inverse=True)[1][of_row]
        if len(model.counts) > 1
        else best.labels[of_row]
    )


def _better(one: Found, other: Found) -> Found:
    return other if other.rank < one.rank else one


def _constructed(problem: Problem, order: Ints, work: float, rng: Generator) -> Ints:
    model, count, k = problem.model, problem.count, problem.model.k
    low, high = problem.size_bounds(k) if count == model.n else (np.ones(k, np.int64), np.full(k, count))
    attraction = -sum(
        price * part.costs.sum() for price, part in problem.parts if isinstance(part, ListedPairCost)
    )
    if (points := problem.alike_points) is not None:
        return starts.alike(points, order, starts.even_sizes(low, high, count), work, problem.budget.expired)
    is_uneven = attraction > 0 and high.max() < count
    sizes = starts.uneven_sizes(low, high, count, rng) if is_uneven else starts.even_sizes(low, high, count)
    return rng.permutation(np.repeat(np.arange(k), sizes))


def _is_within(sizes: Ints, shape: Shape) -> bool:
    return bool(((shape.low[: len(sizes)] <= sizes) & (sizes <= shape.high[: len(sizes)])).all())


def _shape(problem: Problem, start: Clustering, order: Ints) -> Shape:
    """Bounds on sizes are kept at every step if the start meets them, and single moves and swaps can get anywhere."""
    model, count = problem.model, problem.count
    slots = min(int(model.counts[-1]), count, 2 * start.k + problem.tuning.spare_clusters)
    order = np.arange(count) if problem.costs(1).is_dense else order
    low, high = problem.size_bounds(slots)
    bounded = Shape(slots, low, high, problem.beside_sizes(True), order)
    is_free = low.max() <= 1 and high.min() >= model.n
    can_move = count == model.n and (len(model.counts) == 1 or low.max() <= 1)
    if (is_free or can_move) and _is_within(start.sizes, bounded):
        return bounded
    return Shape(slots, np.ones(slots, np.int64), np.full(slots, model.n), problem.beside_sizes(False), order)


def _descent(chain: Chain, work: float, focuses: bool) -> Found:
    """The last gains come from swaps among the most central items. So the work goes to whichever tail has lately gained most."""
    count, least = len(chain.labels), chain.tuning.focus_items
    firsts = [
        count - (count >> shift)
        for shift in range(0, 40 if focuses else 1, 2)
        if count >> shift >= least or not shift
    ]
    gains, end, best = np.full(len(firsts), np.inf), chain.work + work, chain.descend(0.0)
    while chain.work < end and not chain.expired():
        place = int(gains.argmax())
        before = chain.work
        found = chain.descend(work / (30 if focuses else 1), firsts[place])
        is_stuck = chain.work - before < work / 40 and found.rank >= best.rank
        gains[place] = (
            -np.inf
            if is_stuck
            else np.inf
            if found.violation < best.violation
            else max(best.cost - found.cost, 0.0)
        )
        gains[gains == 0] += 1e-300 * np.arange(len(gains), 0, -1)[gains == 0]
        best = _better(best, found)
        if gains.max() == -np.inf or not focuses:
            break
    return best


def _runs(chains: list[Chain], best: Found, allowance: float, sweep_work: float, rng: Generator) -> Found:
    tuning, budget = chains[0].tuning, chains[0].problem.budget
    work, repeats, began = tuning.first_sweeps * sweep_work, 0, sum(chain.work for chain in chains)
    elite, scale = [best], 1e-11 * chains[0].scale
    with Pool(budget.threads) as pool:
        while repeats < tuning.repeats * budget.effort and not budget.expired():
            spent = sum(chain.work for chain in chains) - began
            if (left := (allowance - spent) / _CHAINS) < max(work / 3, 0.0) and spent:
                break
            budget.progress("annealing", spent / allowance)
            # Stopping while hot would leave noise, so a run is shortened to fit a time limit.
            length = min(work, left, 2e8 * budget.remaining())
            is_fresh = spent < tuning.fresh_share * allowance
            plans = [
                (
                    chain,
                    elite[min(number, len(elite) - 1) * (not is_fresh)].labels,
                    0.0 if is_fresh else rng.uniform(*tuning.reheated),
                )
                for number, chain in enumerate(chains)
            ]
            for found in pool.map(
                lambda plan, length=length: plan[0].anneal(plan[1], length, plan[2]), plans
            ):  # type: ignore[misc]
                is_same = [
                    one.violation == found.violation and abs(one.cost - found.cost) <= scale for one in elite
                ]
                repeats = repeats + is_fresh if is_same[0] else 0 if found.rank < elite[0].rank else repeats
                elite = elite if any(is_same) else sorted([*elite, found], key=lambda one: one.rank)[:_CHAINS]
            work = max(work, min(2 * work, tuning.longest_share * allowance))
    return elite[0]
