"""Bound rules: the program with every name resolved against the table. Lowering and the verifier each start here.

A rule inside a loop is bound once for all the loop's turns. So each array below has one entry for each turn, or a
single entry that stands for every turn.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.space import Space
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Floats, Ints, Sets

TOLERANCE = 1e-9  # A value this near its bound, relatively, equals it.


class UndefinedError(Error):
    """An `Amount` has no value, as where it divides by zero."""


def at_turns(values: NDArray[Any], turns: Ints) -> NDArray[Any]:
    """The entries for these turns, or the one entry that stands for all."""
    return values if len(values) == 1 else values[turns]


def each_turn(values: NDArray[Any], count: int) -> NDArray[Any]:
    return np.broadcast_to(values, count)


def compare(left: Any, operator: str, right: Any, slack: Any) -> Bools:
    """Sides that differ by no more than `slack` are equal. NaN meets no comparison."""
    with np.errstate(invalid="ignore"):
        difference = left - right
    below, above = difference < -slack, difference > slack
    equal = np.abs(difference) <= slack
    return (
        (below & (operator in ("<", "<=", "!=")))
        | (above & (operator in (">", ">=", "!=")))
        | (equal & (operator in ("=", "<=", ">=")))
    )


@dataclass(frozen=True, eq=False)
class Amount:
    """A number for each turn, which may depend on k. Given a column of ks, `at` gives a row for each."""

    at: Callable[[Any], Floats]
    uses_k: bool = False
    depth: int = 0  # How many steps of arithmetic wait for k, one upon another.

    @classmethod
    def of(cls, values: Any) -> Amount:
        fixed = np.atleast_1d(np.asarray(values, np.float64))
        return cls(lambda k: fixed)

    def take(self, turns: Ints) -> Amount:
        if not self.uses_k:
            return Amount.of(at_turns(self.at(None), turns))
        return Amount(
            lambda k: values if (values := self.at(k)).shape[-1] == 1 else values[..., turns],
            True,
            self.depth,
        )


@dataclass(frozen=True, eq=False)
class Family:
    """A set of rows for each turn: `sets[of_turn[turn]]`, in order of row. Turns share sets where they can."""

    sets: Sets
    of_turn: Ints

    @classmethod
    def one(cls, rows: Ints) -> Family:
        return cls(Sets.one(rows), np.zeros(1, np.int64))

    @property
    def is_shared(self) -> bool:
        return len(self.of_turn) == 1

    @property
    def sizes(self) -> Ints:
        return self.sets.sizes[self.of_turn]

    def take(self, turns: Ints) -> Family:
        return self if self.is_shared else Family(self.sets, self.of_turn[turns])


@dataclass(frozen=True, eq=False)
class Measure:
    """Something about one cluster. `rows` is None for every row; `cells` is a column, for `sum` and `mean`."""

    kind: Literal["count", "sum", "mean", "share"]
    rows: Family | None
    cells: Floats | None
    label: Callable[[int], str]  # As the user would write it, in a turn.

    @cached_property
    def typical(self) -> float:
        """The column's mean absolute value: what one row is worth."""
        return 1.0 if self.cells is None else float(np.nanmean(np.abs(self.cells))) or 1.0

    @cached_property
    def least(self) -> float:
        """The least that a row can add. Rounding is judged against it where a bound is zero."""
        return (
            1.0
            if self.cells is None
            else float(np.abs(self.cells).min(where=np.abs(self.cells) > 0, initial=self.typical))
        )

    def take(self, turns: Ints) -> Measure:
        if self.rows is None or self.rows.is_shared:
            return self
        return Measure(self.kind, self.rows.take(turns), self.cells, lambda turn: self.label(turns[turn]))


CLUSTER_SIZE = Measure("count", None, None, lambda turn: "size")


@dataclass(frozen=True, eq=False)
class Linear:
    terms: tuple[tuple[Amount, Measure], ...]
    constant: Amount

    @property
    def uses_k(self) -> bool:
        return self.constant.uses_k or any(factor.uses_k for factor, _ in self.terms)


# ---- Formulas. Negation has been pushed into the leaves.


@dataclass(frozen=True, eq=False)
class Junction:
    """`and` where `every`, else `or`."""

    every: bool
    parts: tuple[Formula, ...]


@dataclass(frozen=True, eq=False)
class Over:
    """`all` where `every`, else `any`. The body has its own turns, and `owners` (sorted) gives each one's outer turn."""

    every: bool
    owners: Ints
    body: Formula


@dataclass(frozen=True, eq=False)
class Link:
    a: Ints
    b: Ints
    same: bool


@dataclass(frozen=True, eq=False)
class Fact:
    """Depends on nothing but the table and k. It holds where `truth` is not 0, and otherwise misses by 1."""

    truth: Amount


@dataclass(frozen=True, eq=False)
class Compare:
    """About one cluster. A `mean` or `share` is the only term, with factor 1, on the left."""

    left: Linear
    operator: str
    right: Linear

    @property
    def terms(self) -> tuple[tuple[Amount, Measure], ...]:
        return self.left.terms + self.right.terms

    @property
    def is_plain(self) -> bool:
        """Whether this is one bare measure on the left, and a constant on the right."""
        if len(self.terms) != 1 or not self.left.terms or self.left.uses_k:
            return False
        return bool((self.left.terms[0][0].at(None) == 1).all() and not self.left.constant.at(None).any())

    @property
    def unit(self) -> float:
        """How many rows a difference of 1 stands for."""
        return 1 / max(
            (measure.typical for _, measure in self.terms if measure.cells is not None), default=1.0
        )


@dataclass(frozen=True, eq=False)
class Within:
    """The cluster's diameter is at most `bound`, or below it where `strict`."""

    space: Space
    bound: Amount
    strict: bool
    label: str


Formula = Junction | Over | Link | Fact | Compare | Within


def leaves(formula: Formula) -> list[Formula]:
    match formula:
        case Junction(parts=parts):
            return [leaf for part in parts for leaf in leaves(part)]
        case Over(body=body):
            return leaves(body)
    return [formula]


# ---- What a statement can say.


@dataclass(frozen=True, eq=False)
class OnPairs:
    """Over Link and Fact."""

    formula: Formula


@dataclass(frozen=True, eq=False)
class OnClusters:
    """Over Compare, Within and Fact: for each cluster, or for the one numbered, which must exist."""

    formula: Formula
    number: Ints | None


@dataclass(frozen=True, eq=False)
class Separation:
    space: Space
    bound: Amount
    strict: bool


@dataclass(frozen=True, eq=False)
class Nearest:
    space: Space
    bound: Amount
    strict: bool


@dataclass(frozen=True, eq=False)
class Spread:
    rows: Family
    bound: Amount
    strict: bool


Body = OnPairs | OnClusters | Separation | Nearest | Spread


@dataclass(frozen=True, eq=False)
class Rule:
    body: Body
    turns: int
    origin: Ints
    weight: Floats | None  # None for a hard rule.

    @property
    def cluster_numbers(self) -> Ints | None:
        """The clusters that it speaks of by number, if it does."""
        return self.body.number if isinstance(self.body, OnClusters) else None

    @property
    def uses_k(self) -> bool:
        if not isinstance(self.body, OnPairs | OnClusters):
            return self.body.bound.uses_k
        return any(_uses_k(leaf) for leaf in leaves(self.body.formula))


def _uses_k(leaf: Formula) -> bool:
    match leaf:
        case Fact(truth=amount) | Within(bound=amount):
            return amount.uses_k
        case Compare(left=left, right=right):
            return left.uses_k or right.uses_k
    return False
