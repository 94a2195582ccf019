"""The one list of the terms that the search takes, and the only place that calls their kernels.

Numba cannot dispatch on a protocol, so each function below names the kernels that take part in it. A kernel module has
a named tuple for its state, `build` to make that from its term, and `MUTABLE` for the fields that each run needs its
own copy of. A term that the model lacks has a state of empty arrays.

A *condition* is a rule about one cluster that can stand in a formula. Its module needs only `profile`, `row_classes`,
`violation`, `apply` and `recompute`: `formulas` does its weighting and prices its moves. To add one, give it a field of
`State`, an entry in CONDITIONS, and a line in each of `formula_violation`, `apply` and `recompute`.
"""

import math
from collections.abc import Iterator, Sequence, Sized
from types import ModuleType
from typing import NamedTuple

import numpy as np

from knowclust.backends.search import partition
from knowclust.backends.search.activity import Activity, wake
from knowclust.backends.search.cut_links import with_priced_cuts_as_links
from knowclust.backends.search.kernels import (
    assignment,
    cardinality,
    clauses,
    cliques,
    deviation,
    diameter,
    distinct,
    formulas,
    lagrangian,
    linear,
    links,
    pieces,
    sites,
    spread,
    squares,
)
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.linear_constraints import gather
from knowclust.backends.search.partition import Deltas, Partition, Workspace, covers_all, draw
from knowclust.backends.search.schedule import Iteration
from knowclust.backends.search.serving import Serving, with_radii_counted
from knowclust.backends.search.trees import fold, neutral
from knowclust.backends.search.weights import Totals
from knowclust.backends.search.windows import with_windows_as_diameters
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import Moved, SumOfSquares
from knowclust.compiler.model.term import ClusterTerm, Term
from knowclust.compiler.terms.clauses import Clauses
from knowclust.compiler.terms.deviation import Deviation
from knowclust.compiler.terms.diameter import Diameter, GivenDiameter
from knowclust.compiler.terms.disjunctions import Bicliques, Disjunctions
from knowclust.compiler.terms.distinct import Distinct
from knowclust.compiler.terms.linear import Cliques, Linear
from knowclust.compiler.terms.links import CannotLinks, MustLinks, SoftLinks, Ties
from knowclust.compiler.terms.named import InUse, SoftPins
from knowclust.compiler.terms.neighbourhoods import Nearest, SoftSeparation
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.compiler.terms.pieces import Pieces
from knowclust.compiler.terms.radius import Radius
from knowclust.compiler.terms.spread import Spread
from knowclust.compiler.terms.window import Window
from knowclust.support.arrays import Ints
from knowclust.support.jit import inline, kernel


class State(NamedTuple):
    """One run's."""

    partition: Partition
    deltas: Deltas
    activity: Activity
    workspace: Workspace
    squares: squares.Squares
    sites: sites.SiteState
    assignment: assignment.Assignment
    links: links.Links
    cliques: cliques.Cliques
    cardinality: cardinality.Cardinality
    clauses: clauses.NestedClauses
    spread: spread.Spreads
    lagrangian: lagrangian.Lagrangian
    formulas: formulas.Formulas
    linear: linear.Sums
    distinct: distinct.Counts
    deviation: deviation.Deviations
    pieces: pieces.PieceCounts
    diameter: diameter.Diameters


# The cheapest to evaluate come first. Each module's field of `State` has its name.
CONDITIONS: dict[type[ClusterTerm], ModuleType] = {
    Linear: linear,
    Distinct: distinct,
    Deviation: deviation,
    Diameter: diameter,
    Pieces: pieces,
}
_ON_PAIRS = (MustLinks, CannotLinks, SoftLinks, Cliques, Bicliques, Clauses, Nearest, SoftSeparation)
ACCEPTED = (
    *_ON_PAIRS,
    Ties,
    InUse,
    SoftPins,
    Spread,
    ObjectiveBounds,
    Disjunctions,
    Window,
    GivenDiameter,
    Radius,
    *CONDITIONS,
)
OBJECTIVES = ((SumOfSquares,), (Serving,), (Moved,), (Moved, SumOfSquares))


def inputs(model: Model, layout: Layout) -> dict[ModuleType, Sequence[Sized]]:
    """What each kernel module's `build` is given. Must-links are already contracted into the items."""
    model = with_radii_counted(with_windows_as_diameters(model))
    is_counted = cliques.is_large(model[Cliques], layout)
    sums = (
        Linear.join([model[Linear], model[Cliques].take(is_counted)]) if is_counted.any() else model[Linear]
    )
    model = with_priced_cuts_as_links(model)
    costs, constraints = assignment.gather(model, gather(sums, layout), layout)
    listed, bicliques = links.list_small(model[Bicliques], layout)
    is_flat = model[Clauses].formulas.is_flat
    alone = [sums.take(~constraints.taken) if kind is Linear else model[kind] for kind in CONDITIONS]
    trees = formulas.joined([model[Disjunctions], bicliques], alone)
    leaves = {type(condition): condition for condition in trees.conditions}
    return {
        squares: [layout.items],
        sites: [[goal for goal in model.objectives if isinstance(goal, Serving)], model[Radius]],
        assignment: [costs],
        links: [CannotLinks.join([model[CannotLinks], listed]), model[SoftLinks]],
        cliques: [model[Cliques].take(~is_counted) if is_counted.any() else model[Cliques]],
        cardinality: [model[Clauses].take(is_flat), model[Nearest], model[SoftSeparation]],
        clauses: [model[Clauses].take(~is_flat)],
        spread: [model[Spread]],
        lagrangian: [constraints],
        formulas: [formulas.Forest.of(trees, CONDITIONS, layout)],
        **{module: [leaves.get(kind, kind())] for kind, module in CONDITIONS.items()},
        diameter: [leaves.get(Diameter, Diameter()), model[Diameter].take(model[Diameter].is_hard)],
    }


def _condition_module(term: Term) -> ModuleType | None:
    return next((module for kind, module in CONDITIONS.items() if isinstance(term, kind)), None)


def support(term: Term, layout: Layout) -> Ints:
    """How many rows each entry depends on, at most. It lists no scope that may be long."""
    if isinstance(term, Disjunctions):
        return formulas.Forest.of(term, CONDITIONS, layout).profile.support
    if module := _condition_module(term):
        return module.profile(term, layout).support
    return np.full(len(term), layout.row_count) if (scope := term.scope) is None else scope.sizes


def row_classes(term: Term, layout: Layout) -> Iterator[Ints]:
    """Sets of rows that a coarse node should not mix with others, the most important first."""
    if module := _condition_module(term):
        yield from module.row_classes(term)
    elif (scope := term.scope) is not None:
        yield from (
            scope[entry]
            for entry in np.flatnonzero(scope.sizes >= layout.tuning.few_rows_a_cluster * layout.k).tolist()
        )


@kernel
def formula_violation(s: State, f: int, c: int, i: int, sign: int, enough: float) -> float:
    """In cluster c, with item i added (1), taken out (-1) or left as it is (0). It is exact if under `enough`."""
    p, t = s.partition, s.formulas
    if c == p.outside:
        return 0.0
    first, end = t.trees.starts[f], t.trees.starts[f + 1]
    for at in range(first, end):
        node = t.trees.node[at]
        if node < 0:
            violation = neutral(node)
        elif t.kind[node] == 0:  # By place in CONDITIONS.
            violation = linear.violation(s.linear, p, t.entry[node], c, i, sign)
        elif t.kind[node] == 1:
            violation = distinct.violation(s.distinct, p, t.entry[node], c, i, sign)
        elif t.kind[node] == 2:
            violation = deviation.violation(s.deviation, p, t.entry[node], c, i, sign)
        elif t.kind[node] == 3:
            violation = diameter.violation(s.diameter, p, t.entry[node], c, i, sign, enough)
        else:
            violation = pieces.violation(s.pieces, p, t.entry[node], c, i, sign)
        t.trees.partial[at - first] = violation
    p.work[0] += 5 + 3 * (end - first)
    return fold(t.trees, f)


@inline
def has_formulas(s: State) -> bool:
    return len(s.formulas.starts) > 0


@inline
def propose(s: State, i: int, count: int) -> int:
    """Add to `count` candidates the clusters that draw item i from afar. Returns how many there are then."""
    p, out = s.partition, s.deltas
    if p.outside >= 0:
        count = partition.propose(out, count, p.outside)
    if len(s.sites.starts):
        count = sites.propose(s.sites, i, out, count)
    if len(s.assignment.starts):
        count = assignment.propose(s.assignment, p, i, out, count)
    if len(s.links.starts):
        count = links.propose(s.links, p, i, out, count)
    if len(s.cardinality.starts):
        count = cardinality.propose(s.cardinality, p, i, out, count)
    if len(s.clauses.starts):
        count = clauses.propose(s.clauses, p, i, out, count)
    if len(s.spread.starts):
        count = spread.propose(s.spread, i, out, count)
    return count


@kernel
def evaluate(s: State, i: int, clusters: Ints, temperature: float) -> float:
    """Fill in the deltas of moving item i to these clusters, all but `remaining_delta`. Returns the penalty on leaving."""
    p, out = s.partition, s.deltas
    a, leaving, dense = p.labels[i], 0.0, len(clusters) * covers_all(out, clusters)
    out.objective[a] = out.penalty[a] = 0.0
    for c in range(dense):
        out.objective[c] = out.penalty[c] = 0.0
    for c in clusters[dense:]:
        out.objective[c] = out.penalty[c] = 0.0
    # Links come first, so that dear soft ones cancel exactly.
    if len(s.links.starts):
        leaving += links.add_deltas(s.links, p, i, clusters, out)
    if len(s.assignment.starts):
        assignment.add_deltas(s.assignment, s.lagrangian, p, i, clusters, out)
    if len(s.cliques.starts):
        leaving += cliques.add_deltas(s.cliques, p, i, out)
    if len(s.cardinality.starts):
        leaving += cardinality.add_deltas(s.cardinality, p, i, clusters, out)
    if len(s.clauses.starts):
        clauses.add_deltas(s.clauses, p, i, clusters, out)
    if len(s.spread.starts):
        leaving += spread.add_deltas(s.spread, p, i, clusters, out)
    if len(s.lagrangian.starts):
        leaving += lagrangian.add_deltas(s.lagrangian, p, i, clusters, out)
    if has_formulas(s):
        leaving += formulas.add_deltas(s.formulas, s, formula_violation, i, a, clusters, out)
    if len(s.sites.starts):
        leaving += sites.add_deltas(s.sites, s.squares, p, i, clusters, out)
    if not s.sites.is_priced:
        squares.add_deltas(s.squares, p, i, clusters, out)
    if p.outside >= 0 and not p.may_leave[i]:
        out.objective[p.outside] = partition.BARRED
    if temperature:  # With Gumbel noise, taking the least is a draw from the Boltzmann distribution.
        noise = s.workspace.noise[draw(p) & (partition.NOISE_STARTS - 1) :]
        own = noise[a]
        for c in range(dense):
            out.objective[c] += temperature * (own - noise[c])
        for c in clusters[dense:]:
            out.objective[c] += temperature * (own - noise[c])
    for c in range(dense):
        out.total[c] = out.objective[c] + (out.penalty[c] + leaving)
    for c in clusters[dense:]:
        out.total[c] = out.objective[c] + (out.penalty[c] + leaving)
    out.total[a] = out.objective[a] = math.inf
    p.work[0] += 20 + 1.5 * len(clusters)
    return leaving


@kernel
def remaining_delta(s: State, i: int, c: int, enough: float) -> float:
    """What `evaluate` left out of the penalty on joining cluster c: never negative, and exact if under `enough`."""
    return (
        formulas.remaining_delta(s.formulas, s, formula_violation, i, c, enough) if has_formulas(s) else 0.0
    )


@kernel
def apply(s: State, i: int, b: int) -> None:
    """Move item i to cluster b, perhaps only on trial."""
    p = s.partition
    a = p.labels[i]
    partition.apply(p, i, a, b)
    squares.apply(s.squares, p, i, a, b)
    if len(s.sites.positions):
        sites.apply(s.sites, p, a, b)
    if len(s.cardinality.starts):
        cardinality.apply(s.cardinality, p, i, a, b)
    if len(s.spread.starts):
        spread.apply(s.spread, p, i, a, b)
    if len(s.lagrangian.starts):
        lagrangian.apply(s.lagrangian, p, i, a, b)
        if len(s.assignment.starts):
            assignment.apply(s.assignment, s.lagrangian, p, i, a, b)
    if len(s.linear.starts):
        linear.apply(s.linear, i, a, b)
    if len(s.distinct.starts):
        distinct.apply(s.distinct, p, i, a, b)
    if len(s.deviation.column):
        deviation.apply(s.deviation, p, i, a, b)
    if len(s.diameter.limit):
        diameter.apply(s.diameter, p, i, a, b)
    if len(s.pieces.high):
        pieces.apply(s.pieces, p, i, a, b)
    if has_formulas(s):
        formulas.apply(s.formulas, s, formula_violation, i, a, b)
    p.work[0] += 25


@inline
def notify(s: State, i: int, a: int) -> None:
    """Item i has left cluster a for good: wake the items that this concerns."""
    p, active = s.partition, s.activity
    wake(active, i)
    if len(s.links.starts):
        links.notify(s.links, p, active, i, a)
    if len(s.cliques.starts):
        cliques.notify(s.cliques, p, active, i, a)
    if len(s.cardinality.starts):
        cardinality.notify(s.cardinality, active, i)


@kernel
def conflict(s: State, i: int) -> int:
    """An unlocked item that violates a pair constraint with item i, which is hard or dear; or -1."""
    p, least_price, found = s.partition, s.workspace.margin, -1
    if len(s.links.starts):
        found = links.conflict(s.links, p, i, least_price)
    if found < 0 and len(s.cliques.starts):
        found = cliques.conflict(s.cliques, p, i)
    if found < 0 and len(s.cardinality.starts):
        found = cardinality.conflict(s.cardinality, p, i, least_price)
    return found


@inline
def update(s: State, step: Iteration) -> Totals:
    """End an iteration: find what is violated, raise its penalty, and wake the items that may repair it."""
    p, active, zeros, totals = (
        s.partition,
        s.activity,
        s.deltas.scratch,
        Totals(0.0, 0.0, 0),
    )
    squares.update(s.squares, p, active, step)
    if len(s.sites.starts):
        totals = sites.update(s.sites, s.squares, p, active, step, totals)
    if len(s.links.starts):
        totals = links.update(s.links, p, active, step, totals)
    if len(s.cliques.starts):
        totals = cliques.update(s.cliques, p, active, step, zeros, totals)
    if len(s.cardinality.starts):
        totals = cardinality.update(s.cardinality, p, active, step, totals)
    if len(s.clauses.starts):
        totals = clauses.update(s.clauses, p, step, totals)
    if len(s.lagrangian.starts):
        totals = lagrangian.update(s.lagrangian, p, active, step, totals)
    if len(s.spread.starts):
        totals = spread.update(s.spread, p, step, totals)
    if has_formulas(s):
        totals = formulas.update(s.formulas, s, formula_violation, p, active, step, zeros, totals)
    if len(s.assignment.starts):
        totals = assignment.update(s.assignment, s.lagrangian, p, active, step, totals)
    if len(s.diameter.limit):
        diameter.update(s.diameter, p)
    return totals


@inline
def recompute(s: State, first: int, most_work: float) -> int:
    """Work every term's state out from the labels, free of the rounding that moves leave.

    Diameters can take long, so call it from item 0, and again from the item that it returns, until that is the end. A
    call from the end redoes only the other terms.
    """
    p = s.partition
    count, reached = len(p.labels), len(p.labels)
    if first in (0, count):
        partition.recompute(p)
        squares.recompute(s.squares, p)
        sites.recompute(s.sites, s.squares, p)
        links.recompute(s.links)
        if len(s.cardinality.starts):
            cardinality.recompute(s.cardinality, p)
        if len(s.spread.starts):
            spread.recompute(s.spread, p)
        if len(s.lagrangian.starts):
            lagrangian.recompute(s.lagrangian, p)
            assignment.recompute(s.assignment, s.lagrangian, p)
        if len(s.linear.starts):
            linear.recompute(s.linear, p)
        if len(s.distinct.starts):
            distinct.recompute(s.distinct, p)
        if len(s.deviation.column):
            deviation.recompute(s.deviation, p)
        if len(s.pieces.high):
            pieces.recompute(s.pieces, p)
    if len(s.diameter.limit):
        reached = diameter.recompute(s.diameter, p, first, most_work)
    if reached == count:
        formulas.recompute(s.formulas, s, formula_violation)
    return reached
