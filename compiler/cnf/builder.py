"""Clauses gathered an array at a time. Literals are DIMACS numbers, and every argument is broadcast."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.normal import DERIVED
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Floats, Ints, offsets, runs
from knowclust.support.geometry.queries import Expired, never, poll

MAX_CLAUSES = 20_000_000
MAX_LITERALS = 4 * MAX_CLAUSES
TRUE, FALSE = 1, -1  # Variable 1 always holds, so that constants can stand wherever literals do.
_PIECE = 1 << 20  # Clauses made between two looks at the clock.

Literals = NDArray[np.integer[Any]] | int
Flat = NDArray[np.int32]  # Clauses end to end, each closed by 0.


class TooLarge(Error):
    """The formula would pass the limit on its size."""


class Builder:
    """A growing formula. With `traced`, it also keeps the statement that each clause came from."""

    def __init__(self, expired: Expired = never, traced: bool = False, limit: int = MAX_CLAUSES) -> None:
        self.expired, self.traced, self.limit = expired, traced, limit
        self.variables = self.clauses = self.literals = 1
        self.pieces: list[Flat] = [np.array([TRUE, 0], np.int32)]
        self.origins: list[Ints] = [np.array([DERIVED])]
        self.costs: list[tuple[Ints, Floats, Ints]] = []  # Literals, what each costs when true, and origins.
        self.blur = 0.0  # How far the costs may be off, because soft sums were rounded to whole numbers.

    def expect(self, clauses: float, literals: float = 0) -> None:
        """Refuse before this much more is made."""
        poll(self.expired)
        size = max(self.clauses + clauses, (self.literals + literals) * MAX_CLAUSES / MAX_LITERALS)
        if size > self.limit:
            raise TooLarge(
                f"as a SAT formula these rules come to {int(size):,} clauses or more, "
                f"and the limit is {self.limit:,}",
                help="fix the number of clusters or use fewer rows; the `auto` backend has no such limit",
            )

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

    def charge(self, origin: Literals, literals: Literals, weights: Floats | float) -> None:
        """Each of these literals costs its weight when it is true."""
        literal, weight, source = (part.ravel() for part in np.broadcast_arrays(literals, weights, origin))
        kept = (weight > 0) & (literal != FALSE)
        self.costs.append((literal[kept], weight[kept], source[kept]))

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
