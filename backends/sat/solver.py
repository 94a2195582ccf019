"""A SAT solver that follows a growing formula: in this process while that is brief, then in a child.

"No model" is claimed only once a second solver agrees: Glucose confirms MiniSat, and CaDiCaL 1.5 confirms 1.9.
"""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from knowclust.backends.sat.child import Child
from knowclust.compiler.boolean.formula import Formula, as_lists
from knowclust.support.arrays import Bools, Ints
from knowclust.support.budget import Budget
from knowclust.support.interrupt import Stopped

FOREVER = 2**60

# Each variable's value by its number; False if there is no model; None if the search ran out first.
Outcome = Bools | Literal[False] | None


@dataclass(frozen=True)
class SatTuning:
    # What is tried in this process, where it cannot be stopped: under a tenth of a second.
    brief_clauses: int = 60_000
    brief_literals: int = 200_000
    brief_conflicts: int = 2_000
    brief_propagations: int = 1_000_000
    guided_conflicts: int = 20_000  # How long given phases are kept to.
    confirming_work: int = 4  # How many times the first solver's allowance the second gets.
    literals_a_call: int = 200  # Of the soft ones, in the greedy pass before MaxSAT.


class Solver:
    """Raises `Stopped` once the formula's `expired` says so. Use it in a `with` block."""

    def __init__(self, formula: Formula, budget: Budget, phases: list[int] | None = None) -> None:
        self._formula, self._budget, self._phases = formula, budget, phases or []
        self._tuning = budget.tuned(SatTuning)
        self._locals: dict[
            type, tuple[Any, int]
        ] = {}  # Each solver in this process, and how many pieces it has.
        self._child: Child | None = None
        self._loaded = 0  # How many of the formula's pieces the child has.
        self._brief = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for local, _loaded in self._locals.values():
            local.delete()
        if self._child is not None:
            self._child.close()

    def solve_briefly(self) -> Outcome:
        """A short try that starts no process. Once one has run out, so do all later ones."""
        if not self._brief or self._formula.literals > self._tuning.brief_literals:
            self._formula.expect(0)
            return None
        from pysat.solvers import Glucose4, Minisat22

        found = self._solve_here(Minisat22, 1)
        found = self._solve_here(Glucose4, self._tuning.confirming_work) if found is False else found
        self._brief = found is not None
        return found

    def _solve_here(self, kind: type, times: int) -> Outcome:
        self._formula.expect(0)
        local, loaded = self._locals.get(kind) or (kind(), 0)
        self._locals[kind] = local, len(self._formula.pieces)
        if pieces := self._formula.pieces[loaded:]:
            local.append_formula(as_lists(np.concatenate(pieces)))
        if self._phases and not loaded and times == 1:
            local.set_phases(self._phases)
        local.conf_budget(times * self._tuning.brief_conflicts)
        local.prop_budget(times * self._tuning.brief_propagations)
        found = local.solve_limited(expect_interrupt=True)  # So it frees the GIL and leaves SIGINT alone.
        return self._truth(np.array(local.get_model())) if found else found

    def solve(self, conflicts: int = FOREVER) -> Outcome:
        if (found := self.solve_briefly()) is not None:
            return found
        if self._phases:
            self.start(min(conflicts, self._tuning.guided_conflicts))
            if (found := self.finish()) is not None or conflicts <= self._tuning.guided_conflicts:
                return found
            self._phases = []
            self._call(("restart", []))
        self.start(conflicts)
        return self.finish()

    def start(self, conflicts: int) -> None:
        """Search in the child while the caller does something else."""
        self._send(("solve", conflicts))

    def has_refuted(self) -> bool:
        return self._child is not None and self._child.peek() is False

    def finish(self) -> Outcome:
        found = self._receive()
        return self._confirming(("confirm",)) if found is False else found

    def _confirming(self, call: tuple[Any, ...]) -> Outcome:
        self._send(call)
        try:
            return self._receive()
        except Stopped:
            self._budget.unconfirmed.set()
            raise

    def _receive(self) -> Outcome:
        assert self._child is not None
        reply = self._child.receive(self._formula.expired)
        return self._truth(np.frombuffer(reply, np.int32)) if isinstance(reply, bytes) else reply

    def satisfy_greedily(self, preferred: Ints) -> Outcome:
        """A model with as many of the literals true as come easily, earlier ones first. They then stay true."""
        if (found := self._call(("solve", FOREVER))) is False:
            return found
        return self._call(("satisfy_greedily", preferred.tolist()))

    def optimise(self, preferred: Ints, weights: Ints) -> Outcome:
        """A model in which the false literals weigh least, by one solver's word. The formula must have one."""
        return self._call(("optimise", preferred.tolist(), weights.tolist(), "glucose4"))

    def optimise_again(self, preferred: Ints, weights: Ints) -> Outcome:
        """The same by another solver, to confirm the weight."""
        return self._confirming(("optimise", preferred.tolist(), weights.tolist(), "cadical195"))

    def _call(self, call: tuple[Any, ...]) -> Outcome:
        self._send(call)
        return self.finish()

    def _send(self, call: tuple[Any, ...]) -> None:
        first: list[tuple[Any, ...]] = []
        if self._child is None:
            self._child, self._brief = Child(), False
            first = [("restart", self._phases)]
        pieces, self._loaded = self._formula.pieces[self._loaded :], len(self._formula.pieces)
        self._child.send([*first, *(("add", piece.tobytes()) for piece in pieces), call])

    def _truth(self, model: Any) -> Bools:
        truth = np.zeros(self._formula.variables + 1, np.bool_)
        truth[model[(model > 0) & (model < len(truth))]] = True
        return truth
