"""A SAT solver that follows a growing formula: in this process while that is brief, then in a child.

"No model" is claimed only once a second solver agrees: Glucose confirms MiniSat, and CaDiCaL 1.5 confirms 1.9.
"""

import heapq
from collections import Counter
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
    tiny_literals: int = 20_000  # Up to here MaxSAT is tried in this process too.
    tiny_tries: int = 500
    guided_conflicts: int = 20_000  # How long given phases are kept to.
    confirming_work: int = 4  # How many times the first solver's allowance the second gets.
    literals_a_call: int = 200  # Of the soft ones, in the greedy pass before MaxSAT.


class Solver:
    """Raises `Stopped` once the formula's `expired` says so. Use it in a `with` block."""

    def __init__(self, formula: Formula, budget: Budget, phases: list[int] | None = None) -> None:
        self._formula, self._budget, self._phases = formula, budget, phases or []
        self._tuning = budget.tuned(SatTuning)
        self._local: Any = None
        self._checker: Any = None  # The second solver in this process.
        self._checked = 0  # How many of the formula's pieces it has.
        self._child: Child | None = None
        self._loaded = 0  # How many of the formula's pieces the solver in use has.
        self._brief = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for local in (self._local, self._checker):
            if local is not None:
                local.delete()
        if self._child is not None:
            self._child.close()

    def solve_briefly(self) -> Outcome:
        """A short try that starts no process. Once one has run out, so do all later ones."""
        if not self._brief or self._formula.literals > self._tuning.brief_literals:
            self._formula.expect(0)
            return None
        found = self._try([], self._tuning.brief_propagations)
        self._brief = found is not None
        return found

    def optimise_briefly(self, preferred: Ints, weights: Ints) -> Outcome:
        """`optimise` with no process, for a tiny formula. Of literals that conflict each is given up in turn."""
        weight_of = Counter[int]()
        for literal, weight in zip(preferred.tolist(), weights.tolist(), strict=True):
            weight_of[literal] += weight
        waiting, seen = [(0, tuple[int, ...]())], set[tuple[int, ...]]()
        is_tiny = self._brief and self._formula.literals <= self._tuning.tiny_literals
        for _ in range(self._tuning.tiny_tries if is_tiny else 0):
            if not waiting:
                return False
            lost, dropped = heapq.heappop(waiting)
            kept = [literal for literal in weight_of if literal not in dropped]
            if (found := self._try(kept, self._tuning.tiny_literals)) is not False:
                return found
            for literal in self._local.get_core() or ():
                if (more := tuple(sorted((*dropped, literal)))) not in seen:
                    seen.add(more)
                    heapq.heappush(waiting, (lost + weight_of[literal], more))
        return None

    def _try(self, assumed: list[int], propagations: int) -> Outcome:
        from pysat.solvers import Glucose4, Minisat22

        self._formula.expect(0)
        fresh = self._local is None
        self._local = local = self._local or Minisat22()
        if pieces := self._unloaded():
            local.append_formula(as_lists(np.concatenate(pieces)))
        if fresh and self._phases:
            local.set_phases(self._phases)
        if (found := self._solve_here(local, assumed, propagations, 1)) is not False:
            return found
        self._checker = checker = self._checker or Glucose4()
        if pieces := self._formula.pieces[self._checked :]:
            checker.append_formula(as_lists(np.concatenate(pieces)))
        self._checked += len(pieces)
        core = (local.get_core() or []) if assumed else []
        found = self._solve_here(checker, core, propagations, self._tuning.confirming_work)
        return None if assumed and found is not False else found

    def _solve_here(self, local: Any, assumed: list[int], propagations: int, times: int) -> Outcome:
        local.conf_budget(times * self._tuning.brief_conflicts)
        local.prop_budget(times * propagations)
        # So it frees the GIL and leaves SIGINT alone.
        found = local.solve_limited(assumed, expect_interrupt=True)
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
            self._child, self._loaded, self._brief = Child(), 0, False
            first = [("restart", self._phases)]
        self._child.send([*first, *(("add", piece.tobytes()) for piece in self._unloaded()), call])

    def _unloaded(self) -> list[Any]:
        pieces = self._formula.pieces[self._loaded :]
        self._loaded += len(pieces)
        return pieces

    def _truth(self, model: Any) -> Bools:
        truth = np.zeros(self._formula.variables + 1, np.bool_)
        truth[model[(model > 0) & (model < len(truth))]] = True
        return truth
