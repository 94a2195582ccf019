"""A formula for CP-SAT, which has integer variables and states sums natively. OR-Tools is loaded only to solve it.

CP-SAT's presolve can lose solutions once coefficients pass about 2^30, and an exported model is solved without our
parameters. So large coefficients are split into digits joined by carry variables, which changes no solution.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from knowclust.compiler.boolean.formula import (
    FALSE,
    TRUE,
    UNTRACED,
    Excess,
    Formula,
    Literals,
    TooLarge,
    as_lists,
)
from knowclust.support.arrays import Ints, Sets
from knowclust.support.interrupt import Expired, never, poll

MAX_TERMS = 3_000_000
MAX_COEFFICIENTS = 2**30  # What the absolute values in one constraint may add up to.
_BASE = 2**15
_POLL_EVERY = 4096


class CpSatFormula(Formula):
    """Variable v is CP-SAT's v - 1, and runs from 0 to its top. A negative literal has the same number in both."""

    def __init__(self, expired: Expired = never, limit: float = MAX_TERMS) -> None:
        super().__init__(expired)
        self.limit = limit
        self._tops = np.ones(64, np.int64)
        self._waiting: list[Callable[[Any], None]] = []  # Each writes what the solver has not yet seen.
        self._model: Any = None

    def expect(self, clauses: float, literals: float = 0) -> None:
        poll(self.expired)
        if (terms := self.literals + max(clauses, literals)) > self.limit:
            raise TooLarge(
                f"the CP-SAT model would have {int(terms):,} terms or more, and the limit is {int(self.limit):,}",
                help="use the default backend, or fewer rows or clusters",
            )

    def new(self, *shape: int) -> Ints:
        variables = super().new(*shape)
        if self.variables >= len(self._tops):
            self._tops = np.r_[self._tops, np.ones(self.variables, np.int64)]
        return variables

    def integers(self, tops: Ints) -> Ints:
        """Fresh variables, each from 0 to its top."""
        variables = self.new(*tops.shape)
        self._tops[variables] = tops
        return variables

    def tops(self, literals: Ints) -> Ints:
        tops = self._tops[np.abs(literals)]
        return tops if tops.ndim == 1 else tops.max(axis=1, initial=0)

    def cap(self, variables: Ints, tops: Ints) -> None:
        """Lower the tops of these variables."""
        self._tops[variables] = tops

        def write(proto: Any) -> None:
            for variable, top in zip(variables.tolist(), tops.tolist(), strict=True):
                proto.variables[variable - 1].domain[1] = top

        self._waiting.append(write)

    def at_most_one(self, origin: Literals, guard: Literals, literals: Ints) -> None:
        if (np.asarray(guard) != TRUE).any():
            return self.at_most(origin, guard, literals, np.ones(len(literals), np.int64), 1)

        def write(proto: Any) -> None:
            for column in self._polling(_references(literals.T).tolist()):
                proto.constraints.add().at_most_one.literals.extend([one for one in column if one != FALSE])

        return self._add(literals.size, write)

    def at_most(self, origin: Literals, guard: Literals, literals: Ints, weights: Ints, bound: int) -> None:
        while not are_small(weights):
            high, low = np.divmod(weights + _BASE // 2, _BASE)
            low -= _BASE // 2
            bound, low_bound = divmod(bound, _BASE)
            ends = low * self.tops(literals)
            least, most = (-((low_bound - int(ends[side].sum())) // _BASE) for side in (ends < 0, ends > 0))
            # The carry.
            literals = np.vstack([literals, self.integers(np.full(literals.shape[1], most - least))])
            self.linear(TRUE, literals, np.r_[low, -_BASE], None, low_bound + least * _BASE)
            weights, bound = np.r_[high, 1], bound - least
        self.linear(guard, literals, weights, None, bound)

    def at_most_or_pay(
        self, origin: Ints, guard: Ints, literals: Ints, weights: Ints, bound: int, excess: Excess
    ) -> Ints:
        over, further = self.new(len(guard)), self.integers(np.full(len(guard), excess.most - 1))
        self.linear(-over, further[None], np.ones(1, np.int64), None, 0)
        self.charge(origin, over, excess.first)
        self.charge(origin, further, excess.further)
        self.at_most(origin, guard, np.vstack([literals, over, further]), np.r_[weights, -1, -1], bound)
        return over

    def linear(self, guard: Literals, literals: Ints, weights: Ints, low: int | None, high: int) -> None:
        """`low <= sum <= high` in each column whose guard is true. The weights must be small."""
        if low is not None and low > high:
            self.add(UNTRACED, -guard)
            return
        # The negation of x is 1 - x, and constants go over to the bounds.
        constants = weights @ ((literals == TRUE) | (literals < FALSE))
        signed = np.where(np.abs(literals) == TRUE, 0, np.sign(literals) * weights[:, None])
        guards = np.broadcast_to(guard, literals.shape[1])

        def write(proto: Any) -> None:
            for column in self._polling(np.flatnonzero(guards != FALSE).tolist()):
                constraint = proto.constraints.add()
                used, constant = signed[:, column] != 0, int(constants[column])
                if guards[column] != TRUE:
                    constraint.enforcement_literal.append(int(_references(guards[column])))
                constraint.linear.vars.extend((np.abs(literals[used, column]) - 1).tolist())
                constraint.linear.coeffs.extend(signed[used, column].tolist())
                constraint.linear.domain.extend(
                    [-(2**63) if low is None else low - constant, high - constant]
                )

        self._add(int(np.count_nonzero(signed)), write)

    def add_reachability(self, origin: int, is_root: Ints, a: Ints, b: Ints, is_open: Ints) -> None:
        """By a single-commodity flow on the open edges, of which each vertex but a root consumes a unit."""
        n, ends = len(is_root), np.r_[b, a]
        self.expect(0, 6 * len(a))
        flow = self.integers(np.full((2, len(a)), n - 1))
        self.linear(-is_open, flow, np.ones(2, np.int64), None, 0)
        arcs, inward, outward = Sets.grouping(ends, n), flow.ravel(), flow[::-1].ravel()
        self.add_runs(origin, [is_root[:, None]], arcs.sizes, np.r_[is_open, is_open][arcs.members, None])
        for vertex in self._polling(list(range(n))):
            own = arcs[vertex]
            if len(own):
                both = np.r_[inward[own], outward[own]][:, None]
                self.linear(-is_root[vertex], both, np.repeat([1, -1], len(own)), 1, 1)

    def multiply(self, product: int, left: int, right: int) -> None:
        def write(proto: Any) -> None:
            constraint = proto.constraints.add().int_prod
            sides = constraint.target, constraint.exprs.add(), constraint.exprs.add()
            for side, variable in zip(sides, (product, left, right), strict=True):
                side.vars.append(variable - 1)
                side.coeffs.append(1)

        self._add(3, write)

    def minimise(self, variables: Ints, weights: Ints, most: int | None = None) -> None:
        """In place of any objective so far. Only solutions whose objective is at most `most` are allowed."""

        def write(proto: Any) -> None:
            proto.clear_objective()
            proto.objective.vars.extend((variables - 1).tolist())
            proto.objective.coeffs.extend(weights.tolist())
            proto.objective.scaling_factor = 1
            proto.objective.domain.extend([] if most is None else [min(0, most), most])

        self._waiting.append(write)

    def hint(self, variables: Ints, values: Ints) -> None:
        """In place of any hint so far."""

        def write(proto: Any) -> None:
            proto.clear_solution_hint()
            proto.solution_hint.vars.extend((variables - 1).tolist())
            proto.solution_hint.values.extend(values.tolist())

        self._waiting.append(write)

    def solver_model(self) -> Any:
        """OR-Tools' `CpModel`, brought up to date. After `Stopped`, the formula is of no further use."""
        from ortools.sat.python.cp_model import CpModel

        if self._model is None:
            self._model = CpModel()
            self._model.proto.variables.add().domain.extend([1, 1])
        proto = self._model.proto
        for top in self._polling(self._tops[len(proto.variables) + 1 : self.variables + 1].tolist()):
            proto.variables.add().domain.extend([0, top])
        pieces, self.pieces, waiting, self._waiting = self.pieces, [], self._waiting, []
        for piece in pieces:
            for clause in self._polling(as_lists(piece)):
                proto.constraints.add().bool_or.literals.extend(
                    [one - 1 if one > 0 else one for one in clause]
                )
        for write in waiting:
            write(proto)
        return self._model

    def _add(self, terms: int, write: Callable[[Any], None]) -> None:
        self.expect(0, terms)
        self.literals += terms
        self._waiting.append(write)

    def _polling(self, items: list[Any]) -> Iterator[Any]:
        for first in range(0, len(items), _POLL_EVERY):
            poll(self.expired)
            yield from items[first : first + _POLL_EVERY]


def are_small(weights: Ints) -> bool:
    sizes = np.abs(weights)
    return bool(sizes.sum(dtype=np.float64) <= MAX_COEFFICIENTS or sizes.max() <= _BASE)


def _references(literals: Any) -> Any:
    return np.where(literals > 0, literals - 1, literals)
