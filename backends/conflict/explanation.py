"""From a proof of infeasibility to a conflict that a person can act on."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.answer import Refutation
from knowclust.backends.conflict.mus import Core, shrink
from knowclust.backends.conflict.narrowing import narrow
from knowclust.backends.conflict.story import tell
from knowclust.backends.conflict.subsets import Edge, at_any_k, decide
from knowclust.backends.conflict.tuning import ConflictTuning
from knowclust.backends.conflict.ways_out import WayOut, WaysOut
from knowclust.compiler.bound import OnClusters, Spread
from knowclust.compiler.model.model import Model
from knowclust.compiler.program import Program
from knowclust.support.arrays import Ints, no_ints
from knowclust.support.budget import EXACT_SECONDS, Budget
from knowclust.support.interrupt import Stopped


@dataclass(frozen=True, eq=False)
class Conflict:
    """Statements that are infeasible together. Rows are positions among the program's rows."""

    statements: tuple[tuple[int, Ints], ...]  # Each one's origin, and its rows that matter.
    minimal: bool  # Whether dropping any one is proved to leave the rest feasible.
    kind: str  # "chain", "cycle", "clique", "graph", "counting", "reach" or "search".
    rows: Ints  # A chain or a cycle in order; otherwise all the rows that matter.
    edges: tuple[Edge, ...]
    story: tuple[str, ...]  # The first line is the headline.
    ways_out: tuple[WayOut, ...]


def explain(program: Program, refutation: Refutation, budget: Budget, with_ways_out: bool = True) -> Conflict:
    """Explain an infeasible program. Out of time, it returns a larger conflict and fewer ways out."""
    budget, tuning, model = budget.for_exact_search(), budget.tuned(ConflictTuning), at_any_k(program)
    scale = budget.effort * max(1.0, budget.remaining() / EXACT_SECONDS)
    budget.progress("shrinking the conflict", None)
    core = shrink(model, _first_core(model, refutation, budget), budget)
    if refutation.words and not core.refutation.words and _rests_on(refutation, core, program):
        core = replace(core, refutation=refutation)
    set_rules = (rule for rule in program.rules if isinstance(rule.body, OnClusters | Spread))
    about_sets = np.concatenate([no_ints(), *(rule.origin for rule in set_rules)])
    narrowed = narrow(model, core, about_sets, budget.share(0.5).within(scale * tuning.narrowing_seconds))
    budget.progress("looking for ways out", None)
    ways = WaysOut(program, model, core, tuning)
    with suppress(Stopped):
        if with_ways_out:
            ways.search(budget.within(scale * tuning.ways_out_seconds))
    return Conflict(
        tuple(zip(core.origins.tolist(), narrowed.rows_of(core.origins), strict=True)),
        core.minimal,
        narrowed.shape.kind,
        narrowed.shape.rows,
        tuple(narrowed.shape.edges),
        (*tell(program, core.origins, narrowed), *ways.proved_limits.values()),
        tuple(ways.found),
    )


def _rests_on(refutation: Refutation, core: Core, program: Program) -> bool:
    """Whether it cites only the core and the `clusters` line. A core may fail at every k, for a different reason at each."""
    allowed = {*core.origins.tolist(), program.clusters and program.clusters.origin}
    return refutation.statements is not None and refutation.statements <= allowed


def _first_core(model: Model, refutation: Refutation, budget: Budget) -> Core:
    """What the proof cited, unless that soon proves feasible by itself."""
    everything = model.origins()
    everything = everything[everything >= 0]
    core = (
        Core.cited(model, everything, refutation) if refutation.statements else Core(everything, refutation)
    )
    if len(core.origins) < len(everything):
        briefly = budget.share(0.25).within(budget.tuned(ConflictTuning).confirming_seconds)
        if decide(model.hard(core.origins), briefly).status == "feasible":
            return Core(everything, Refutation())
    return core
