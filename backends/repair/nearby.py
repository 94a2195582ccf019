"""Repair by CP-SAT: of every block if there are few, else of a neighbourhood, with the other blocks held still."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from knowclust.backends import cpsat
from knowclust.backends.cpsat.search import CpSatSearch
from knowclust.backends.mssc.means import ComponentMeans
from knowclust.backends.repair.layout import Origin
from knowclust.backends.repair.tree import Finding
from knowclust.compiler.boolean.formula import TRUE, TooLarge
from knowclust.compiler.graph import from_edges
from knowclust.compiler.misses import find_misses, total_cost
from knowclust.compiler.normal import DERIVED, NormalForm
from knowclust.compiler.parts import Links
from knowclust.support.arrays import Bools, Ints, distinct
from knowclust.support.budget import Budget

MAX_TERMS = 150_000
_NEAR_CLUSTERS = 6
EXACT_BLOCKS = 24  # Up to here, ties are broken by the true sum of squares, and not by the old centres.


def is_small(form: NormalForm) -> bool:
    return cpsat.fits(form.model, MAX_TERMS)


def around(origin: Origin, labels: Ints, seeds: Ints, count: int) -> Bools:
    """About `count` blocks: the seeds, those that links and clauses tie to them, and those cheapest to move."""
    form, blocks = origin.form, origin.blocks
    free = np.zeros(blocks.count, np.bool_)
    free[seeds[:: 1 + len(seeds) // count]] = True
    a, b = np.r_[form.cannot.a, form.clauses.pairs.a], np.r_[form.cannot.b, form.clauses.pairs.b]
    ties, edge = from_edges(blocks.count, blocks.of_row[a], blocks.of_row[b]), np.flatnonzero(free)
    has_tallies = bool(len(form.cluster_rules) or len(form.spreads) or form.neighbours)
    while len(edge) and (room := count // (1 + has_tallies) - int(free.sum())) > 0:
        edge = distinct(ties.take(edge).members)
        edge = edge[~free[edge]][:room]
        free[edge] = True
    if (room := count - int(free.sum())) > 0:
        others = np.flatnonzero(~free)
        others = others[:: 1 + len(others) * origin.k // 2**22]
        squares = origin.squares(others)
        squares -= squares[np.arange(len(others)), labels[others], None]
        squares[np.arange(len(others)), labels[others]] = np.inf
        free[others[np.argsort(squares.min(axis=1), kind="stable")[:room]]] = True
    return free


class Neighbourhood:
    """The repairs that keep `labels` for every block that is not `free`."""

    def __init__(self, origin: Origin, labels: Ints, free: Bools, budget: Budget, work: float) -> None:
        self.origin, self.budget, self.work, self.is_whole = origin, budget, work, bool(free.all())
        self.form = origin.form if self.is_whole else _held_still(origin, labels, free)
        old = origin.blocks.of_row[self.form.blocks.first_rows]
        self.squares, self.extra = origin.squares(old), origin.extra(old) * free[old, None]
        self.allowed = free[old, None] | (labels[old, None] == np.arange(origin.k))
        if not self.is_whole and origin.k > _NEAR_CLUSTERS:
            near = self.squares <= np.sort(self.squares, axis=1)[:, _NEAR_CLUSTERS - 1, None]
            self.allowed &= near | (self.extra == 0) | (labels[old, None] == np.arange(origin.k))
        self.floor = origin.moved(np.where(free, origin.gathered(), labels)[origin.blocks.of_row])

    def fewest_moves(self, start: Ints, bound: float) -> Finding:
        """`start` labels the blocks, and may break rules. `bound` is one that is known already."""
        origin, hard = self.origin, self.origin.form.hard()

        def moved(labels: Ints) -> float:
            is_full = np.bincount(labels, minlength=origin.k).all()
            return origin.moved(labels) if is_full and not find_misses(hard, labels).broken else math.inf

        if (model := self._model(self.form.hard(), bound, math.inf)) is None:
            return Finding(None, bound)
        answer = model.minimise(
            model.assignment_costs(self.extra), moved, start[origin.blocks.of_row], self.floor
        )
        if self.is_whole:
            proved = math.inf if answer.status == "infeasible" else math.ceil((answer.bound or 0) - 1e-6)
            bound = max(bound, proved)
        return Finding(None if answer.labels is None else answer.labels[origin.first_row], bound)

    def least_cost(self, start: Ints) -> Ints:
        """Of the repairs that move no more rows than `start`, a cheap one; with few blocks, the cheapest."""
        from knowclust.backends.cpsat.squares import sum_of_squares

        origin, rows = self.origin, start[self.origin.blocks.of_row]
        if (model := self._model(self.form, 0, origin.moved(rows))) is None:
            return start
        cost_of = partial(total_cost, origin.form)
        found = model.improve(model.assignment_costs(self.squares), rows).labels
        rows = found if found is not None and cost_of(found) < cost_of(rows) else rows
        if self.is_whole and origin.blocks.count <= EXACT_BLOCKS and not self.budget.expired():
            means = ComponentMeans.of(self.form.model)
            costs = sum_of_squares(model, means, cost_of(rows) - means.floor)
            found = model.minimise(costs, cost_of, rows, means.floor).labels
            rows = rows if found is None else found
        return rows[origin.first_row]

    def _model(self, form: NormalForm, least: float, most: float) -> CpSatSearch | None:
        """With from `least` to `most` rows moved."""
        try:
            model = cpsat.build(form.model, self.budget, allowed=self.allowed, work=self.work)
        except TooLarge:
            return None
        if model is not None:
            variables, moves = model.assignment_costs(self.extra)
            low, high = int(least) - self.floor, int(min(most, form.n)) - self.floor
            model.formula.linear(TRUE, variables[:, None], moves.astype(np.int64), low, high)
        return model


def _held_still(origin: Origin, labels: Ints, free: Bools) -> NormalForm:
    """The form with each cluster's other blocks linked into one, less the links that can no longer change."""
    form, held = origin.form, np.flatnonzero(~free)
    anchor = np.zeros(origin.k, np.int64)
    anchor[labels[held]] = origin.first_row[held]
    links = Links(origin.first_row[held], anchor[labels[held]], np.full(len(held), DERIVED))
    loose, rows, cannot, soft = (
        free[form.blocks.of_row],
        labels[form.blocks.of_row],
        form.cannot,
        form.soft_links,
    )
    return replace(
        form,
        must=Links.join([form.must, links]),
        cannot=cannot.take(loose[cannot.a] | loose[cannot.b] | (rows[cannot.a] == rows[cannot.b])),
        soft_links=soft.take(loose[soft.a] | loose[soft.b]),
    )
