"""From a proof of infeasibility to a conflict that a person can act on."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from knowclust.backends.answer import Refutation
from knowclust.backends.conflict.judge import any_k_form, judge, share, uses_k
from knowclust.backends.conflict.narrow import narrow
from knowclust.backends.conflict.shrink import Core, shrink
from knowclust.backends.conflict.story import tell
from knowclust.backends.conflict.ways import WayOut, Ways
from knowclust.compiler.bound import OnClusters, Spread
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.program import Program
from knowclust.support.arrays import Ints, no_ints
from knowclust.support.budget import EXACT_SECONDS, Budget
from knowclust.support.interrupt import Stopped

# What follows the irreducible statements is a courtesy, and gets only so long at the default effort.
_NARROWING_SECONDS = 4.0
_WAYS_SECONDS = 5.0
_CONFIRMING_SECONDS = 0.25


@dataclass(frozen=True, eq=False)
class Conflict:
    """Statements that are infeasible together. Rows are positions among the program's rows."""

    statements: tuple[tuple[int, Ints], ...]  # Each one's origin, and its rows that matter.
    minimal: bool  # Whether dropping any one is proved to leave the rest feasible.
    kind: str  # "chain", "cycle", "clique", "graph", "counting", "reach" or "search".
    rows: Ints  # A chain or a cycle in order; otherwise all the rows that matter.
    edges: tuple[tuple[int, int, bool, int], ...]  # Two rows, whether they must be together, and the origin.
    story: tuple[str, ...]  # The first line is the headline.
    ways_out: tuple[WayOut, ...]


def explain(program: Program, refutation: Refutation, budget: Budget, with_ways_out: bool = True) -> Conflict:
    """Explain an infeasible program. Out of time, it returns a larger conflict and fewer ways out."""
    budget = budget.for_exact_search()
    scale = budget.effort * max(1.0, budget.remaining() / EXACT_SECONDS)
    form = any_k_form(program)
    budget.progress("shrinking the conflict", None)
    core = shrink(form, _first_core(program, form, refutation, budget), budget)
    about_sets = [rule.origin for rule in program.rules if isinstance(rule.body, OnClusters | Spread)]
    figure = narrow(
        form,
        core,
        np.concatenate([no_ints(), *about_sets]),
        share(budget, 0.5).within(scale * _NARROWING_SECONDS),
    )
    budget.progress("looking for ways out", None)
    ways = Ways(program, form, core)
    with suppress(Stopped):
        if with_ways_out:
            ways.search(budget.within(scale * _WAYS_SECONDS))
    return Conflict(
        tuple(zip(core.units.tolist(), figure.rows_of(core.units), strict=True)),
        core.minimal,
        figure.kind,
        figure.rows,
        tuple(figure.edges),
        (*tell(program, core.units, figure), *ways.leads.values()),
        tuple(ways.found),
    )


def _first_core(program: Program, form: NormalForm, refutation: Refutation, budget: Budget) -> Core:
    """What the proof cited, unless that soon proves feasible by itself."""
    everything = form.origins()
    everything = everything[everything >= 0]
    cited = set(refutation.statements or ())
    if cited and uses_k(program):  # The proof saw k as a plain number, and may not cite what fixed it.
        cited |= {rule.origin for rule in form.count_rules}
    units = np.intersect1d(everything, list(cited)).astype(np.int64) if cited else everything
    if len(units) < len(everything):
        answer = judge(form.hard(units), share(budget, 0.25).within(_CONFIRMING_SECONDS))
        if answer.status == "feasible":
            return Core(everything, Refutation())
    return Core(units, refutation)
