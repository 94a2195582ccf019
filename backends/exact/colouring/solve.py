"""Colouring a graph with at most k colours, or proving that it cannot be done.

The graph is reduced to its k-core and split into components. Then heuristics look for a colouring or a clique,
beside SAT with the clique precoloured (Van Gelder) and, where it suits, set covering.
"""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from knowclust.backends.exact.colouring import set_cover
from knowclust.backends.exact.colouring.cliques import greedy_clique, improve_clique, mycielski_base
from knowclust.backends.exact.colouring.heuristics import ColouringSearch, dsatur, is_proper
from knowclust.backends.exact.colouring.tuning import ColouringTuning
from knowclust.backends.sat.solver import Outcome, Solver
from knowclust.compiler.boolean.cnf import MAX_CLAUSES, CnfFormula
from knowclust.compiler.boolean.formula import FALSE, TRUE, UNTRACED, values
from knowclust.support.arrays import Bools, Ints, Sets, connected_components
from knowclust.support.budget import Budget
from knowclust.support.graphs import colour_greedily, peel, subgraph
from knowclust.support.interrupt import poll


@dataclass(frozen=True, eq=False)
class Colouring:
    """Colours, or else vertices that cannot be coloured, or else neither."""

    colours: Ints | None = None
    uncolourable: Ints | None = None
    kind: str = "search"


def colour(
    graph: Sets, k: int, budget: Budget, hint: Ints | None = None, rounds: int | None = None
) -> Colouring:
    """Search for so many rounds, or until the budget raises `Stopped`. The answer keeps near `hint` if it can."""
    if hint is not None:  # A few evictions may be enough.
        steps = min(len(graph.members) + 2000, budget.tuned(ColouringTuning).hinted_steps)
        if (colours := ColouringSearch(graph, k, hint, budget.seed).run(steps, budget.expired)) is not None:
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
    part_count, part_of = connected_components(len(core), core.owners[once], core.members[once])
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
        if result.uncolourable is not None:
            return replace(result, uncolourable=inside[result.uncolourable])
        if result.colours is None:
            undecided = True
        else:
            colours[inside] = result.colours
    return Colouring(None if undecided else colour_greedily(graph, order, np.where(hard, colours, -1)))


def _colour_core(graph: Sets, k: int, budget: Budget, start: Ints, rounds: int | None) -> Colouring:
    """A connected graph in which every vertex has k neighbours or more."""
    n, tuning = len(graph), budget.tuned(ColouringTuning)
    if is_proper(graph, start):
        return Colouring(start)
    clique = greedy_clique(graph, k + 1)
    poll(budget.expired)
    if len(clique) > k:
        return Colouring(uncolourable=clique, kind="clique")
    if n * k > tuning.most_cells:
        return Colouring()
    if n <= tuning.dsatur_vertices and is_proper(graph, first := dsatur(graph, k, budget.expired)):
        return Colouring(first)
    adjacent = None
    if n <= tuning.dense_vertices:
        adjacent = np.zeros((n, n), np.bool_)
        adjacent[graph.owners, graph.members] = True
        clique = improve_clique(adjacent, clique, k + 1, min(10 * n, 5000), budget.seed, budget.expired)
        if len(clique) > k:
            return Colouring(uncolourable=clique, kind="clique")
    return _search(
        graph, adjacent if n <= tuning.product_vertices else None, k, budget, clique, start, rounds
    )


def _search(
    graph: Sets, adjacent: Bools | None, k: int, budget: Budget, clique: Ints, start: Ints, rounds: int | None
) -> Colouring:
    """SAT in a child beside local search here. Rounds are counted work, so speed never picks the winner."""
    formula, everything = CnfFormula(budget.expired), Colouring(uncolourable=np.arange(len(graph)))
    tuning = budget.tuned(ColouringTuning)
    heuristics, clauses = ColouringSearch(graph, k, start, budget.seed), len(graph.members) // 2 * k
    # A large formula takes long just to load, and local search may be done by then.
    if clauses > tuning.brief_clauses and rounds != 0:
        steps = tuning.steps_a_clause * min(clauses, MAX_CLAUSES)
        if (colours := heuristics.run(steps, budget.expired)) is not None:
            return Colouring(colours)
    member = (
        _encode(formula, graph, k, clique, tuning.ordered_vertices) if clauses < MAX_CLAUSES // 2 else None
    )

    def settled(truth: Outcome) -> Colouring:
        if member is None or not isinstance(truth, np.ndarray):
            return everything
        return Colouring(values(truth, member).argmax(axis=1))

    with Solver(formula, budget) as solver:
        if member is not None and (truth := solver.solve_briefly()) is not None:
            return settled(truth)
        if adjacent is not None:
            base, shadows, apex = mycielski_base(adjacent)
            if (inner := colour(subgraph(graph, base), k - 1, budget, rounds=0).uncolourable) is not None:
                return Colouring(uncolourable=np.unique(np.r_[base[inner], shadows[inner], apex]))
        classes, beside = None, member is not None and budget.threads > 1
        for iteration in count() if rounds is None else range(rounds):
            length = 1 << min(iteration, 16)
            conflicts = length * max(100, tuning.sat_work // max(tuning.sat_variables, formula.variables))
            if beside:
                solver.start(conflicts)
            colours = heuristics.run(
                length * tuning.local_steps, lambda: budget.expired() or solver.has_refuted()
            )
            if colours is not None:
                return Colouring(colours)
            if solver.has_refuted():
                return settled(solver.finish())
            poll(budget.expired)
            if adjacent is not None and iteration == 1:
                classes = set_cover.useful_classes(adjacent, k, budget)
            if classes is not None and iteration % 2:
                found = set_cover.cover(classes, k, budget, length * tuning.cover_work)
                if found is not None:
                    return everything if found is False else Colouring(found)
            if member is not None:
                if not beside:
                    solver.start(conflicts)
                if (truth := solver.finish()) is not None:
                    return settled(truth)
    return Colouring()


def _encode(out: CnfFormula, graph: Sets, k: int, clique: Ints, ordered: int) -> Ints:
    """Vertices by colours. The clique takes the first colours; a vertex may take several, of which any will do."""
    member = out.new(len(graph), k)
    member[clique] = FALSE
    for place, vertex in enumerate(clique):
        member[graph[vertex], place] = FALSE
        member[vertex, place] = TRUE
    out.add_columns(UNTRACED, FALSE, member.T)
    once = graph.owners < graph.members
    out.add(UNTRACED, -member[graph.owners[once]], -member[graph.members[once]])
    options = (member != FALSE).sum(axis=1)
    order = np.lexsort((-graph.sizes, options))[len(clique) :][:ordered]
    out.add_value_precedence(member[order, len(clique) :])
    return member
