"""Deciding, solving and exporting with CP-SAT."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from knowclust.backends.answer import Answer, Refutation, is_overruled
from knowclust.backends.cpsat.size import check_size, count_terms
from knowclust.backends.optima import branch
from knowclust.backends.optima.means import BlockMeans, centres
from knowclust.backends.ranges import by_count
from knowclust.compiler.misses import TOLERANCE, total_cost
from knowclust.compiler.normal import NormalForm
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Floats, Ints
from knowclust.support.budget import Budget
from knowclust.support.geometry.queries import Stopped

if TYPE_CHECKING:
    from knowclust.backends.cpsat.model import Model

MAP_VERSION = 1
_STOPPED = Answer("unknown", "cpsat", note="the search was stopped before CP-SAT had decided")
_INFEASIBLE = Answer("infeasible", "cpsat", refutation=Refutation())
_BRANCH_WORK = 10e9
_DESCENT_WORK = 3.0  # In CP-SAT's units.
_PROOF_WORK = 3.0
_DESCENTS = 5


def build(form: NormalForm, budget: Budget, **options: Any) -> "Model | None":
    """The form's model, or None if the budget ran out first. Raises an Error if it would be too large."""
    check_size(count_terms(form, int(form.counts[-1])))
    from knowclust.backends.cpsat.model import Model

    try:
        return Model(form, budget, **options)
    except Stopped:
        return None


def decide(form: NormalForm, budget: Budget, hint: Ints | None = None) -> Answer:
    """A clustering that meets the hard rules, with any allowed k, or a proof that none does."""
    budget = budget.for_exact_search()
    for part in by_count(form.hard()):
        model = build(part, budget)
        answer = _STOPPED if model is None else model.satisfy(hint)
        if answer.status != "infeasible":
            return answer
    return _INFEASIBLE


def solve(form: NormalForm, budget: Budget, start: Ints | None = None) -> Answer:
    """The least sum of squares plus soft cost, with k fixed: proved if the form is small, else with a bound.

    CP-SAT finds a clustering, and improves it by assigning blocks exactly to fixed centres. Its own bounds on a
    sum of squares are weak, so branch and bound tries for the proof first.
    """
    budget = budget.for_exact_search()
    if not len(form.counts) or form.k > form.blocks.count:
        return _INFEASIBLE
    form = form.at(form.k)
    check_size(count_terms(form, form.k))
    if start is None or total_cost(form, start) == math.inf:
        answer = decide(form, budget, start)
        if answer.labels is None:
            return answer
        start = answer.labels
    means = BlockMeans.of(form)
    best = Answer("feasible", "cpsat", start, means.bound(form.k))
    if branch.fits(form):
        best = better(form, best, branch.least_cost(form, budget, start, _BRANCH_WORK / 50))
    if best.status != "optimal" and means.has_squares:
        best = better(form, best, _descend(form, budget, means, best.labels))
        if branch.fits(form):
            best = better(
                form, best, branch.least_cost(form, budget, best.labels, _BRANCH_WORK * budget.effort)
            )
    if best.status != "optimal":
        work = _PROOF_WORK * budget.effort if means.has_squares else math.inf
        best = better(form, best, minimise(form, budget, best.labels, work))
    return best


def minimise(form: NormalForm, budget: Budget, start: Ints | None, work: float) -> Answer:
    """The whole objective as one model, with k open or fixed. `unknown` if it has squares and over 64 blocks."""
    from knowclust.backends.cpsat import squares

    means = BlockMeans.of(form)
    if means.has_squares and form.blocks.count > squares.MAX_BLOCKS:
        return _STOPPED
    if (model := build(form, budget, work=work)) is None:
        return _STOPPED
    ceiling = math.inf if start is None else total_cost(form, start) - means.floor
    costs = squares.sum_of_squares(model.cells, means, ceiling) if means.has_squares else []
    return model.minimise(costs, partial(total_cost, form), start, means.floor)


def better(form: NormalForm, best: Answer, other: Answer) -> Answer:
    """The cheaper labels of two answers, the first of which has some, with the stronger bound."""
    found = [(total_cost(form, a.labels), a.labels) for a in (best, other) if a.labels is not None]
    cost, labels = min(found, key=lambda pair: pair[0])
    standing = [answer for answer in (best, other) if not is_overruled(answer, cost)]
    bound = max((answer.bound or 0.0 for answer in standing), default=0.0)
    if any(answer.status == "optimal" for answer in standing) or bound >= cost * (1 - TOLERANCE):
        return Answer("optimal", "cpsat", labels, cost)
    return Answer("feasible", "cpsat", labels, bound)


def _descend(form: NormalForm, budget: Budget, means: BlockMeans, start: Any) -> Answer:
    """Lloyd's iteration with an exact assignment step: from `start`, and then from fresh centres."""
    allowed = np.ones((form.blocks.count, form.k), np.bool_)
    if (model := build(form, budget, allowed=allowed, work=_DESCENT_WORK * budget.effort)) is None:
        return _STOPPED
    firsts = form.blocks.first_rows
    rng, best, least = np.random.default_rng(budget.seed), start, total_cost(form, start)
    for attempt in range(math.ceil(_DESCENTS * budget.effort)):
        budget.progress("assigning with CP-SAT", None)
        labels, last = best, math.inf
        middles = _fresh_centres(means, form.k, rng)
        if attempt == 1:
            middles = centres(means.points, means.weights, start[firsts], form.k)[0]
        while True:
            prices = means.squared_distances(middles) * means.weights[:, None]
            hint = prices.argmin(axis=1)[form.blocks.of_row] if last == math.inf else labels
            labels = model.lower(model.cells.priced(prices), hint).labels
            if labels is None:
                return Answer("feasible", "cpsat", best)
            if (cost := total_cost(form, labels)) < least:
                best, least = labels, cost
            if cost >= last * (1 - 1e-6):
                break
            last, middles = cost, centres(means.points, means.weights, labels[firsts], form.k)[0]
    return Answer("feasible", "cpsat", best)


def _fresh_centres(means: BlockMeans, k: int, rng: np.random.Generator) -> Floats:
    """k-means++ and a few of Lloyd's steps, with no regard to the rules."""
    chosen, nearest = [], np.ones(len(means.points))
    for turn in range(k):
        chances = nearest * means.weights + 1e-300
        chosen.append(means.points[rng.choice(len(chances), p=chances / chances.sum())])
        gaps = means.squared_distances(chosen[-1][None])[:, 0]
        nearest = np.minimum(nearest, gaps) if turn else gaps
    middles = np.array(chosen)
    for _ in range(10):
        moved, mass = centres(means.points, means.weights, means.squared_distances(middles).argmin(axis=1), k)
        middles[mass > 0] = moved[mass > 0]
    return middles


def export(form: NormalForm) -> tuple[str, dict[str, Any]]:
    """The model as the text of a CpModelProto, and a map from its variables to rows and clusters.

    Row i is in cluster c when variable `variables[block_of_row[i]][c]` is 1. The program's cost is about
    `offset + objective / scale`, over the parts that `objective` lists.
    """
    if form.pending and len(form.counts) > 1:
        raise Error(
            "a rule's bound depends on k, so each number of clusters has its own model",
            help="fix the number with a line such as `clusters 3`",
        )
    form = form.at(form.k) if len(form.counts) == 1 else form
    possible = len(form.counts) > 0
    model = build(form if possible else NormalForm(1), Budget(), every_distance=True)
    assert model is not None  # This budget never runs out.
    from knowclust.backends.cpsat import squares

    cells, costs, parts = model.cells, list(model.cells.costs), ["soft cost"] if model.cells.costs else []
    offset = form.fixed_miss * form.objective.penalty
    if not possible:
        cells.clause()
    elif form.objective.goal == "clusters":
        costs, parts, offset = [(1.0, used) for used in cells.used], ["clusters"], 0.0
    elif form.objective.goal == "sse" and form.objective.space and form.blocks.count <= squares.MAX_BLOCKS:
        means = BlockMeans.of(form)
        costs += squares.sum_of_squares(cells, means, math.inf)
        parts, offset = ["sum of squares", *parts], means.floor
    scale = model.set_objective(costs, for_export=True) if costs else 1.0
    return str(cells.model.proto), {
        "format": "knowclust-cpsat",
        "version": MAP_VERSION,
        "block_of_row": form.blocks.of_row.tolist() if possible else [],
        "variables": [[holds.index for holds in choices.values()] for choices in cells.holds if possible],
        "objective": {"parts": parts, "scale": scale, "offset": offset},
        "exact": model.rules.is_exact,
    }
