"""Colouring a graph with at most k colours, or proving that it cannot be done."""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from knowclust.backends.exact import covers
from knowclust.backends.exact.cliques import greedy_clique, improve_clique, mycielski_base
from knowclust.backends.exact.local import LocalSearch, dsatur, is_proper, mend
from knowclust.backends.sat.solver import Outcome, Solver
from knowclust.compiler.boolean.cnf import MAX_CLAUSES, CnfFormula
from knowclust.compiler.boolean.formula import FALSE, TRUE, values
from knowclust.compiler.graph import colour_greedily, peel, subgraph
from knowclust.compiler.normal import DERIVED
from knowclust.support.arrays import Bools, Ints, Sets, components
from knowclust.support.budget import Budget
from knowclust.support.interrupt import poll

_DENSE_VERTICES = 4000  # Up to here a graph is also kept as a matrix,
_MATRIX_PRODUCT_VERTICES = 1000  # and up to here such matrices are multiplied.
_DSATUR_VERTICES = 20_000
_MOST_CELLS = 100_000_000  # Vertices times colours.
_ORDERED_VERTICES = 200
# The first round of search. Each later one is twice as long.
_LOCAL_STEPS = 50_000_000
_SAT_WORK = 10_000_000  # Conflicts times variables, of which there count as being at least this many:
_SAT_VARIABLES = 2000
_COVER_WORK = 2.5
_BRIEF_CLAUSES = 100_000
_STEPS_A_CLAUSE = 200


@dataclass(frozen=True, eq=False)
class Colouring:
    """Colours, or else vertices that cannot be coloured, or else neither."""

    colours: Ints | None = None
    culprits: Ints | None = None
    kind: str = "search"


def colour(
    graph: Sets, k: int, budget: Budget, hint: Ints | None = None, rounds: int | None = None
) -> Colouring:
    """Search for so many rounds, or until the budget raises `Stopped`. The answer keeps near `hint` if it can."""
    if hint is not None and (colours := mend(graph, k, hint, budget.seed, budget.expired)) is not None:
        return Colouring(colours)
    peeling = peel(graph)
    poll(budget.expired)
    order, hard = peeling.order[::-1], peeling.hard_part(k)
    colours = colour_greedily(graph, order)
    poll(budget.expired)
    if colours.max(initial=0) < k:
        return Colouring(colours)
    vertices = np.flatnonzero(hard)
    core = subgraph(graph, vertices)
    poll(budget.expired)
    once = core.owners < core.members
    part_count, part_of = components(len(core), core.owners[once], core.members[once])
    parts = Sets.grouping(part_of, part_count)
    failed = np.unique(part_of[colours[vertices] >= k])
    undecided = False
    for part in failed[np.argsort(parts.sizes[failed], kind="stable")]:
        poll(budget.expired)
        inside = vertices[parts[part]]
        start = np.minimum(colours[inside] if hint is None else hint[inside], k - 1)
        result = _colour_core(
            subgraph(core, parts[part]) if part_count > 1 else core, k, budget, start, rounds
        )
        if result.culprits is not None:
            return replace(result, culprits=inside[result.culprits])
        if result.colours is None:
            undecided = True
        else:
            colours[inside] = result.colours
    return Colouring(None if undecided else colour_greedily(graph, order, np.where(hard, colours, -1)))


def _colour_core(graph: Sets, k: int, budget: Budget, start: Ints, rounds: int | None) -> Colouring:
    """A connected graph in which every vertex has k neighbours or more."""
    n = len(graph)
    if is_proper(graph, start):
        return Colouring(start)
    clique = greedy_clique(graph, k + 1)
    poll(budget.expired)
    if len(clique) > k:
        return Colouring(culprits=clique, kind="clique")
    if n * k > _MOST_CELLS:
        return Colouring()
    if n <= _DSATUR_VERTICES and is_proper(graph, first := dsatur(graph, k, budget.expired)):
        return Colouring(first)
    adjacent = None
    if n <= _DENSE_VERTICES:
        adjacent = np.zeros((n, n), np.bool_)
        adjacent[graph.owners, graph.members] = True
        clique = improve_clique(adjacent, clique, k + 1, min(10 * n, 5000), budget.seed, budget.expired)
        if len(clique) > k:
            return Colouring(culprits=clique, kind="clique")
    if adjacent is None or n > _MATRIX_PRODUCT_VERTICES:
        return _search(graph, None, k, budget, clique, start, rounds)
    leader = _leaders(adjacent)
    kept = np.flatnonzero(leader == np.arange(n))
    if len(kept) == n:
        return _search(graph, adjacent, k, budget, clique, start, rounds)
    result = colour(subgraph(graph, kept), k, budget, start[kept], rounds)
    if result.colours is not None:
        return Colouring(result.colours[np.searchsorted(kept, leader)])
    return result if result.culprits is None else replace(result, culprits=kept[result.culprits])


def _leaders(adjacent: Bools) -> Ints:
    """For each vertex the busiest one, perhaps itself, that has all its neighbours and so can lend its colour."""
    n, leader = len(adjacent), np.arange(len(adjacent))
    edges = adjacent.astype(np.float32)
    for _ in range(50):  # Taking vertices away lets more go.
        kept = np.flatnonzero(leader == np.arange(n))
        inner = edges[np.ix_(kept, kept)]
        better = np.where(inner @ (1 - inner) == 0, inner.sum(axis=1), -1).argmax(axis=1)
        if (better == np.arange(len(kept))).all():
            break
        leader = kept[better[np.searchsorted(kept, leader)]]
        if (better != np.arange(len(kept))).sum() * 50 < len(kept):
            break
    return leader


def _search(
    graph: Sets, adjacent: Bools | None, k: int, budget: Budget, clique: Ints, start: Ints, rounds: int | None
) -> Colouring:
    """SAT in a child beside local search here. Rounds are counted work, so speed never picks the winner."""
    formula, everything = CnfFormula(budget.expired), Colouring(culprits=np.arange(len(graph)))
    heuristics, clauses = LocalSearch(graph, k, start, budget.seed), len(graph.members) // 2 * k
    # A large formula takes long just to load, and local search may be done by then.
    if clauses > _BRIEF_CLAUSES and rounds != 0:
        steps = _STEPS_A_CLAUSE * min(clauses, MAX_CLAUSES)
        if (colours := heuristics.run(steps, budget.expired)) is not None:
            return Colouring(colours)
    member = _encode(formula, graph, k, clique) if clauses < MAX_CLAUSES // 2 else None

    def settled(truth: Outcome) -> Colouring:
        if member is None or not isinstance(truth, np.ndarray):
            return everything
        return Colouring(values(truth, member).argmax(axis=1))

    with Solver(formula, budget) as solver:
        if member is not None and (truth := solver.solve_briefly()) is not None:
            return settled(truth)
        if adjacent is not None:
            base, stand_ins, hub = mycielski_base(adjacent)
            if (inner := colour(subgraph(graph, base), k - 1, budget, rounds=0).culprits) is not None:
                return Colouring(culprits=np.unique(np.r_[base[inner], stand_ins[inner], hub]))
        classes, beside = None, member is not None and budget.threads > 1
        for turn in count() if rounds is None else range(rounds):
            length = 1 << min(turn, 16)
            conflicts = length * max(100, _SAT_WORK // max(_SAT_VARIABLES, formula.variables))
            if beside:
                solver.start(conflicts)
            colours = heuristics.run(length * _LOCAL_STEPS, lambda: budget.expired() or solver.has_refuted())
            if colours is not None:
                return Colouring(colours)
            if solver.has_refuted():
                return settled(solver.finish())
            poll(budget.expired)
            if adjacent is not None and turn == 1:
                classes = covers.useful_classes(adjacent, k, budget)
            if classes is not None and turn % 2:
                found = covers.cover(classes, k, budget, length * _COVER_WORK)
                if found is not None:
                    return everything if found is False else Colouring(found)
            if member is not None:
                if not beside:
                    solver.start(conflicts)
                if (truth := solver.finish()) is not None:
                    return settled(truth)
    return Colouring()


def _encode(out: CnfFormula, graph: Sets, k: int, clique: Ints) -> Ints:
    """Vertices by colours. The clique takes the first colours; a vertex may take several, of which any will do."""
    member = out.new(len(graph), k)
    member[clique] = FALSE
    for place, vertex in enumerate(clique):
        member[graph[vertex], place] = FALSE
        member[vertex, place] = TRUE
    out.add_columns(DERIVED, FALSE, member.T)
    once = graph.owners < graph.members
    out.add(DERIVED, -member[graph.owners[once]], -member[graph.members[once]])
    options = (member != FALSE).sum(axis=1)
    order = np.lexsort((-graph.sizes, options))[len(clique) :][:_ORDERED_VERTICES]
    out.add_value_precedence(member[order, len(clique) :])
    return member
