"""The process that CaDiCaL runs in, because nothing but a kill stops it. A script: it imports none of knowclust.

Its arguments are the parent's process id and module path. Requests and replies are marshalled, over the standard
streams.
"""

import marshal
import os
import signal
import sys
import threading
import time
from array import array
from collections.abc import Callable, Iterator
from typing import Any

_SET_PARENT_DEATH_SIGNAL = 1
_CONFLICTS_BETWEEN_CHECKS = 10_000
_CONFLICTS_A_LITERAL = 200


def _clauses(packed: bytes) -> Iterator[list[int]]:
    clause: list[int] = []
    for literal in array("i", packed):
        if literal:
            clause.append(literal)
        else:
            yield clause
            clause = []


class Server:
    def __init__(self, dies_with_parent: bool) -> None:
        self.slice = 2**30 if dies_with_parent else _CONFLICTS_BETWEEN_CHECKS
        self.loaded: list[bytes] = []
        self.restart([])

    def restart(self, phases: list[int]) -> None:
        """A fresh solver, since CaDiCaL keeps to given phases for good."""
        from pysat.solvers import Cadical195

        self.solver = Cadical195()
        for packed in self.loaded:
            self.solver.append_formula(_clauses(packed))
        if phases:
            self.solver.set_phases(phases)

    def add(self, packed: bytes) -> None:
        self.loaded.append(packed)
        self.solver.append_formula(_clauses(packed))

    def solve(self, conflicts: int) -> bytes | bool | None:
        """A model, False if there is none, or None if the conflicts ran out."""
        for done in range(0, conflicts, self.slice):
            self.solver.conf_budget(min(self.slice, conflicts - done))
            if (found := self.solver.solve_limited()) is not None:
                return found and array("i", self.solver.get_model()).tobytes()
        return None

    def confirm(self) -> bytes | bool | None:
        """Solve from the start with another solver, which then takes the place of the first."""
        from pysat.solvers import Cadical153

        self.solver = Cadical153()
        for packed in self.loaded:
            self.solver.append_formula(_clauses(packed))
        return self.solve(2**60)

    def satisfy_greedily(self, preferred: list[int]) -> bytes:
        """A model of a formula just solved, after making each of these literals hold for good if it easily can."""
        model = self.solver.get_model()
        for literal in preferred:
            if abs(literal) > len(model) or model[abs(literal) - 1] != literal:
                self.solver.conf_budget(_CONFLICTS_A_LITERAL)
                if not self.solver.solve_limited([literal]):
                    continue
                model = self.solver.get_model()
            self.solver.add_clause([literal])
        return array("i", model).tobytes()

    def optimise(self, preferred: list[int], weights: list[int], solver: str) -> bytes:
        """A model, of a formula that has one, in which the false soft literals weigh least."""
        from pysat.examples.rc2 import RC2, RC2Stratified
        from pysat.formula import WCNF

        formula = WCNF()
        for packed in self.loaded:
            formula.extend(_clauses(packed))
        formula.extend([[literal] for literal in preferred], weights)
        search = RC2Stratified if len(set(weights)) > 1 else RC2
        return array("i", search(formula, solver=solver, exhaust=True, minz=True).compute()).tobytes()

    def serve(self) -> None:
        with os.fdopen(os.dup(1), "wb") as replies:
            os.dup2(2, 1)  # Whatever a solver prints stays out of the replies.
            while True:
                reply: Any = None
                for name, *arguments in marshal.load(sys.stdin.buffer):
                    reply = getattr(self, name)(*arguments)
                marshal.dump(reply, replies)
                replies.flush()


def _die_with_parent() -> bool:
    if sys.platform != "linux":
        return False
    try:
        import ctypes
    except ImportError:
        return False
    return bool(ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0) == 0)


def _watch(parent: int) -> Callable[[], bool]:
    """Tells whether the parent is still running."""
    if os.name != "nt":
        return lambda: os.getppid() == parent
    # Windows gives an orphan no new parent, and uses a process id again.
    import psutil

    is_running: Callable[[], bool] = psutil.Process(parent).is_running
    return is_running


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent, sys.path[:] = int(sys.argv[1]), sys.argv[2:]
    parent_runs = _watch(parent)
    # Off the main thread, python-sat sets no SIGINT handler of its own.
    serving = threading.Thread(target=Server(_die_with_parent()).serve, daemon=True)
    serving.start()
    while serving.is_alive() and parent_runs():
        time.sleep(0.2)
    os._exit(0)


if __name__ == "__main__":
    main()
