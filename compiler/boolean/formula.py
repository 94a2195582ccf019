"""A formula that grows an array at a time. Literals are DIMACS numbers, and every argument is broadcast."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Floats, Ints, Sets, no_floats, no_ints, offsets, runs
from knowclust.support.interrupt import Expired, never

TRUE, FALSE = 1, -1  # Variable 1 always holds, so that constants can stand wherever literals do.
UNTRACED = -1  # The origin of a clause that no statement made.
_PIECE = 1 << 20  # Clauses made between two looks at the clock.

Literals = NDArray[np.integer[Any]] | int
Flat = NDArray[np.int32]  # Clauses end to end, each closed by 0.


class TooLarge(Error):
    """The formula would pass the limit on its size."""


class Excess(NamedTuple):
    """What a sum pays for passing its bound: `first` for the first unit, and `further` for each one after."""

    first: float
    further: float
    most: int  # How many units it can be over.


class Formula(ABC):
    """Clauses, bounds on sums, and costs. A subclass states the sums in the way that suits its solver.

    A sum comes in columns, each a constraint of its own that is in force when the column's guard is true. With
    `traced`, the formula also keeps the statement that each clause came from.
    """

    def __init__(self, expired: Expired = never, traced: bool = False) -> None:
        self.expired, self.traced = expired, traced
        self.variables = self.clauses = self.literals = 1
        self.pieces: list[Flat] = [np.array([TRUE, 0], np.int32)]
        self.origins: list[Ints] = [np.array([UNTRACED])]
        self._costs: list[tuple[Ints, Floats, Ints]] = [(no_ints(), no_floats(), no_ints())]
        self.cost_error = 0.0  # How far the costs may be off, because soft sums were rounded to integers.

    @abstractmethod
    def expect(self, clauses: float, literals: float = 0) -> None:
        """Raise `TooLarge` before this much more is made, or `Stopped` if time has run out."""

    @abstractmethod
    def at_most_one(self, origin: Literals, guard: Literals, literals: Ints) -> None: ...

    @abstractmethod
    def at_most(self, origin: Literals, guard: Literals, literals: Ints, weights: Ints, bound: int) -> None:
        """The weights of the true literals add up to `bound` or less."""

    @abstractmethod
    def at_most_or_pay(
        self, origin: Ints, guard: Ints, literals: Ints, weights: Ints, bound: int, excess: Excess
    ) -> Ints:
        """As `at_most`, or the excess is charged. Gives each column's literal that admits to an excess."""

    def tops(self, literals: Ints) -> Ints | int:
        """The greatest value in each line of a sum. Only some solvers have variables that pass 1."""
        return 1

    def costs(self) -> tuple[Ints, Floats, Ints]:
        """The variables that cost something, what a unit of each costs, and their origins."""
        variables, weights, origins = map(np.concatenate, zip(*self._costs, strict=True))
        return variables, weights, origins

    def new(self, *shape: int) -> Ints:
        """Fresh variables."""
        count = math.prod(shape)
        self.expect(count)
        self.variables += count
        return np.arange(self.variables - count + 1, self.variables + 1).reshape(shape)

    def add(self, origin: Literals, *literals: Literals) -> None:
        """One clause of these literals at each position of their common shape."""
        shape = np.broadcast(origin, *literals).shape
        count = math.prod(shape)
        if not count:
            return
        self.expect(count, count * len(literals))
        if count > _PIECE:
            whole, axis = np.broadcast_arrays(origin, *literals), int(np.argmax(shape))
            for half in zip(*(np.array_split(part, 2, axis) for part in whole), strict=True):
                self.add(*half)
            return
        table = np.zeros((*shape, len(literals) + 1), np.int32)
        for place, literal in enumerate(literals):
            table[..., place] = literal
        self._keep(table.ravel(), origin, shape)

    def add_runs(self, origin: Literals, heads: list[Literals], sizes: Ints, tails: Ints) -> None:
        """Clauses of any length: for run r and column c, each head's [r, c] and that run of `tails[:, c]`."""
        shape = (len(sizes), tails.shape[1])
        if not math.prod(shape):
            return
        self.expect(math.prod(shape), tails.size)
        starts = offsets(sizes + len(heads) + 1)
        table = np.zeros((starts[-1], shape[1]), np.int32)
        for place, head in enumerate(heads):
            table[starts[:-1] + place] = head
        table[runs(starts[:-1] + len(heads), sizes)] = tails
        self._keep(table.T.ravel(), np.broadcast_to(origin, shape).T, shape[::-1])

    def add_columns(self, origin: Literals, head: Literals, literals: Ints) -> None:
        """One clause for each column: its head, or any literal in it."""
        self.add_runs(origin, [head], np.array([len(literals)]), literals)

    def add_value_precedence(self, member: Ints) -> None:
        """Break the symmetry of the columns (Law and Lee): a row takes one only after an earlier row took the one before."""
        rows, columns = member.shape
        if columns > 1 and rows:
            taken = np.vstack([np.full(columns - 1, FALSE), self.new(rows - 1, columns - 1)])  # Earlier.
            self.add(UNTRACED, -taken[1:], taken[:-1], member[:-1, :-1])
            self.add(UNTRACED, -member[:, 1:], taken)

    def add_reachability(self, origin: int, is_root: Ints, a: Ints, b: Ints, is_open: Ints) -> None:
        """Each vertex is reached from a root along open edges: it has a parent of lower rank, in binary digits."""
        tails, heads, digits = np.r_[a, b], np.r_[b, a], len(is_root).bit_length()
        self.expect(3 * len(tails) * digits)
        rank, is_lower = self.new(len(is_root), digits), self.new(len(tails), digits)
        is_parent, rest = is_lower[:, 0], np.column_stack([is_lower[:, 1:], np.full(len(tails), FALSE)])
        self.add(origin, -is_lower, -rank[tails], rank[heads])
        self.add(origin, -is_lower, -rank[tails], rest)
        self.add(origin, -is_lower, rank[heads], rest)
        self.add(origin, -is_parent, np.r_[is_open, is_open])
        self.add(origin, -is_parent[: len(a)], -is_parent[len(a) :])
        arcs = Sets.grouping(heads, len(is_root))
        self.add_runs(origin, [is_root[:, None]], arcs.sizes, is_parent[arcs.members, None])

    def charge(self, origin: Literals, literals: Literals, weights: Floats | float) -> None:
        """Each of these literals costs its weight when it is true."""
        literal, weight, source = (part.ravel() for part in np.broadcast_arrays(literals, weights, origin))
        kept = (weight > 0) & (literal != FALSE)
        self._costs.append((literal[kept], weight[kept], source[kept]))

    def _keep(self, flat: Flat, origin: Literals, shape: tuple[int, ...]) -> None:
        """Store clauses, less their constants."""
        origins = np.broadcast_to(origin, shape).ravel() if self.traced else None
        if (np.abs(flat) == TRUE).any():
            ends = flat == 0
            clause = np.cumsum(ends) - ends
            needed = np.ones(math.prod(shape), np.bool_)
            needed[clause[flat == TRUE]] = False
            has_variable = np.zeros_like(needed)
            has_variable[clause[np.abs(flat) > TRUE]] = True
            # Some readers reject an empty clause, so one that is all FALSE is left as it is.
            flat = flat[needed[clause] & ((flat != FALSE) | ~has_variable[clause])]
            origins = None if origins is None else origins[needed]
        literals = int(np.count_nonzero(flat))
        self.clauses += len(flat) - literals
        self.literals += literals
        self.pieces.append(flat)
        if origins is not None:
            self.origins.append(origins)


def as_lists(flat: Flat) -> list[list[int]]:
    numbers, ends = flat.tolist(), np.flatnonzero(flat == 0).tolist()
    return [numbers[after + 1 : end] for after, end in zip([-1, *ends], ends, strict=False)]


def values(truth: Bools, literals: Literals) -> Bools:
    """Which literals hold, given each variable's value by its number."""
    return truth[np.abs(literals)] == (np.asarray(literals) > 0)
