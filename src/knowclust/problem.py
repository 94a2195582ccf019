"""A compiled program, and the questions that can be put to it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from knowclust.backends.routing.description import PlanDescription, describe
from knowclust.backends.routing.methods import method_named
from knowclust.backends.routing.plan import plan_to_solve
from knowclust.compiler.terms.implied import all_cannot_links, all_must_links
from knowclust.compiler.terms.links import Links
from knowclust.outcome import ComplexityClass
from knowclust.result import Result
from knowclust.solver import Solver
from knowclust.support.arrays import Ints

if TYPE_CHECKING:
    from knowclust.compiler.encoding.dimacs import Cnf
    from knowclust.whatif import Possibility


class Problem(Solver):
    """Made by `compile` and `load`. It does not change, so it may be shared between threads."""

    def __repr__(self) -> str:
        return f"Problem(rows={self.program.n}, statements={len(self.program.statements)})"

    @property
    def ids(self) -> list[str]:
        """The rows' ids, in the order of `labels`."""
        return self.program.table.given.row_names()

    @cached_property
    def complexity(self) -> ComplexityClass:
        return ComplexityClass.of(self.explain().complexity, self.program)

    def explain(self, backend: str = "auto") -> PlanDescription:
        """What the rules reduce to, their class, and which backend will run and why."""
        self._need_rows()
        return describe(plan_to_solve(method_named(backend, self.program), self.model))

    @cached_property
    def must_link(self) -> Ints:
        """Pairs of positions whose closure is all that the hard rules keep together."""
        return self._as_pairs(all_must_links(self.model))

    @cached_property
    def cannot_link(self) -> Ints:
        """Every pair of positions that a hard rule keeps apart outright."""
        return self._as_pairs(all_cannot_links(self.model))

    def _as_pairs(self, links: Links) -> Ints:
        return self.program.table.given_rows(np.column_stack([links.a, links.b]))

    def to_cnf(self, soft: bool = False) -> Cnf:
        """The hard rules as CNF; with `soft`, the soft ones too, as weighted clauses."""
        from knowclust.compiler.encoding.dimacs import encode

        self._need_rows()
        return encode(self.model, soft=soft)

    def ask(
        self,
        oracle: Callable[[int, int], bool | None],
        budget: int = 50,
        strategy: str = "auto",
        seed: int = 0,
        **more: Any,
    ) -> Result:
        """Put the most useful same-or-different questions to `oracle`, and cluster by its answers."""
        from knowclust.feedback.ask import ask

        return ask(self, oracle, budget, strategy, seed, **more)

    def can(self, rule: str, time_limit: float | None = None) -> Possibility:
        """Whether one more rule is `possible`, `forced` or `impossible`, and which statements make it so."""
        from knowclust.whatif import can

        return can(self, rule, time_limit=time_limit)
