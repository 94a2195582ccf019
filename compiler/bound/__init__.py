"""Bound rules: the program with every name resolved against the table. Lowering and the verifier each start here.

A rule inside a loop is bound once for all the loop's iterations. So each array below has one entry for each iteration, or a
single entry that stands for every iteration.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from knowclust.compiler.model.metric import Metric
from knowclust.compiler.tables.dimensions import DATE, NUMBER, Dimension
from knowclust.grammar import tree
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Bools, Floats, Ints, Sets

TOLERANCE = 1e-9  # A value this near its bound, relatively, equals it.

MIRRORED = {"<": ">", "<=": ">=", "=": "=", "!=": "!=", ">=": "<=", ">": "<"}
NEGATED = {"<": ">=", "<=": ">", "=": "!=", "!=": "=", ">=": "<", ">": "<="}


class UndefinedError(Error):
    """An `Amount` has no value, as where it divides by zero."""


def at_iterations(values: NDArray[Any], iterations: Ints) -> NDArray[Any]:
    """The entries for these iterations, or the one entry that stands for all."""
    return values if len(values) == 1 else values[iterations]


def each_iteration(values: NDArray[Any], count: int) -> NDArray[Any]:
    return np.broadcast_to(values, count)


def for_iterations(values: NDArray[Any], iterations: Ints) -> NDArray[Any]:
    """An entry for each of these iterations, which may be a read-only view."""
    return each_iteration(at_iterations(values, iterations), len(iterations))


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
    """A number for each iteration, which may depend on k. Given a column of ks, `at` gives a row for each."""

    at: Callable[[Any], Floats]
    uses_k: bool = False
    depth: int = 0  # How many steps of arithmetic wait for k, one upon another.

    @classmethod
    def of(cls, values: Any) -> Amount:
        fixed = np.atleast_1d(np.asarray(values, np.float64))
        return cls(lambda k: fixed)

    def take(self, iterations: Ints) -> Amount:
        if not self.uses_k:
            return Amount.of(at_iterations(self.at(None), iterations))
        return replace(
            self, at=lambda k: each if (each := self.at(k)).shape[-1] == 1 else each[..., iterations]
        )


@dataclass(frozen=True, eq=False)
class Family:
    """Iteration i has the sorted rows `sets[of_iteration[i]]`. Iterations share sets where they can."""

    sets: Sets
    of_iteration: Ints

    @classmethod
    def one(cls, rows: Ints) -> Family:
        return cls(Sets.one(rows), np.zeros(1, np.int64))

    @property
    def is_shared(self) -> bool:
        return len(self.of_iteration) == 1

    @property
    def sizes(self) -> Ints:
        return self.sets.sizes[self.of_iteration]

    def take(self, iterations: Ints) -> Family:
        return self if self.is_shared else Family(self.sets, self.of_iteration[iterations])


@dataclass(frozen=True, eq=False)
class Aggregate:
    """A count or sum over one cluster, or its ratio to a count."""

    kind: Literal["count", "sum", "mean", "share"]
    rows: Family | None  # None is every row.
    cells: Floats | None  # A column, for `sum` and `mean`.
    label: Callable[[int], str]  # As the user would write it, in an iteration.
    dimension: Dimension = NUMBER

    @property
    def is_ratio(self) -> bool:
        return self.kind in ("mean", "share")

    @property
    def is_partial(self) -> bool:
        """Whether a cluster may have no value: it is a mean over a set. Any comparison then holds."""
        return self.kind == "mean" and self.rows is not None

    @cached_property
    def divisor(self) -> Aggregate:
        """The count that a ratio is divided by."""
        if not self.is_partial:
            return CLUSTER_SIZE
        return Aggregate("count", self.rows, None, lambda iteration: f"the count in {self.label(iteration)}")

    @cached_property
    def typical(self) -> float:
        """The column's mean absolute value: what one row is worth."""
        return 1.0 if self.cells is None else float(np.nanmean(np.abs(self.cells))) or 1.0

    @cached_property
    def least(self) -> float:
        """The least that a row can add. Rounding is judged against it where a bound is zero."""
        if self.cells is None:
            return 1.0
        sizes = np.abs(self.cells)
        return float(sizes.min(where=sizes > 0, initial=self.typical))

    @cached_property
    def signed_totals(self) -> tuple[float, float] | None:
        """The sum of the column's positive cells, and the absolute sum of its negative ones. None for a count."""
        if (cells := self.cells) is None:
            return None
        return float(cells.sum(where=cells > 0)), -float(cells.sum(where=cells < 0))

    def take(self, iterations: Ints) -> Aggregate:
        if self.rows is None or self.rows.is_shared:
            return self
        return replace(self, rows=self.rows.take(iterations), label=lambda at: self.label(iterations[at]))


CLUSTER_SIZE = Aggregate("count", None, None, lambda iteration: "size")


@dataclass(frozen=True, eq=False)
class LinearExpression:
    terms: tuple[tuple[Amount, Aggregate], ...]
    constant: Amount
    dimension: Dimension = NUMBER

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
class Quantifier:
    """`all` where `every`, else `any`. `owners` (sorted) has the outer iteration of each of the body's own."""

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
    """Depends on nothing but the table and k. It holds where `truth` is not 0, and otherwise its violation is 1."""

    truth: Amount


@dataclass(frozen=True, eq=False)
class Compare:
    """About one cluster. A `mean` or `share` is the only term, with factor 1, on the left."""

    left: LinearExpression
    operator: str
    right: LinearExpression

    @property
    def terms(self) -> tuple[tuple[Amount, Aggregate], ...]:
        return self.left.terms + self.right.terms

    @property
    def is_plain(self) -> bool:
        """Whether this is one bare aggregate on the left, and a constant on the right."""
        if len(self.terms) != 1 or not self.left.terms or self.left.uses_k:
            return False
        return bool((self.left.terms[0][0].at(None) == 1).all() and not self.left.constant.at(None).any())

    @property
    def premises(self) -> tuple[Compare, ...]:
        """What must hold for it to be able to fail, and so for its negation to hold."""
        zero, one = Amount.of(0), Amount.of(1)
        counts = (LinearExpression(((one, each.divisor),), zero) for _, each in self.terms if each.is_partial)
        return tuple(Compare(count, ">=", LinearExpression((), one)) for count in counts)

    @property
    def unit(self) -> float:
        """How many rows a difference of 1 stands for."""
        return 1 / max(
            (aggregate.typical for _, aggregate in self.terms if aggregate.cells is not None), default=1.0
        )

    def cancellation_error(self, n: int, k: int | None) -> Floats:
        """For each iteration, how far floating point can move the difference of the sides, where their sums cancel.

        No tolerance that is relative to the constants covers that. It grows with the root of n (Higham and Mary).
        """
        up = down = np.zeros(1)
        for sign, side in ((1, self.left), (-1, self.right)):
            for factor, aggregate in side.terms:
                times, (positive, negative) = sign * factor.at(k), aggregate.signed_totals or (n, 0)
                up = up + np.maximum(times * positive, -times * negative)
                down = down + np.maximum(times * negative, -times * positive)
        return 2 * np.finfo(np.float64).eps * np.sqrt(n) * np.minimum(up, down)


@dataclass(frozen=True, eq=False)
class Bounded:
    """A quantity of one cluster that is no sum over its rows, compared with a constant by `<`, `<=`, `>=` or `>`."""

    quantity: str  # Its name in the verifier's and the lowering's tables, such as `diameter`.
    data: Any  # What it is taken over: for a diameter, the metric.
    operator: str
    bound: Amount
    label: str  # As the user wrote it.
    is_two_sided: bool  # Whether the quantity takes lower bounds too, so that this can be negated.
    dimension: Dimension = NUMBER
    rounding: float = 0.0  # How far floating point can move its value, beyond the tolerance.

    def slack(self, bounds: Floats) -> Floats:
        """A value this near its bound equals it. A date is no larger for being late, so it has no relative tolerance."""
        return (0.0 if self.dimension is DATE else TOLERANCE) * np.abs(bounds) + self.rounding

    @property
    def strict(self) -> bool:
        return self.operator in ("<", ">")


Formula = Junction | Quantifier | Link | Fact | Compare | Bounded


def leaves(formula: Formula) -> list[Formula]:
    match formula:
        case Junction(parts=parts):
            return [leaf for part in parts for leaf in leaves(part)]
        case Quantifier(body=body):
            return leaves(body)
    return [formula]


# ---- What a statement can say.


@dataclass(frozen=True, eq=False)
class OnPairs:
    """Its leaves are Link and Fact."""

    formula: Formula


@dataclass(frozen=True, eq=False)
class OnClusters:
    """For each cluster, or for the one numbered, which must exist. Its leaves are Compare, Bounded and Fact."""

    formula: Formula
    number: Ints | None


@dataclass(frozen=True, eq=False)
class OnSource(OnClusters):
    """In each iteration, about the cluster that is row `number` of the source. It need not be in use."""

    number: Ints
    is_by_name: bool  # Whether it is then judged as empty. Otherwise the formula is not asked of it.


@dataclass(frozen=True, eq=False)
class OnRows:
    """A bound on each row's distance to its nearest row of some kind."""

    metric: Metric
    bound: Amount
    strict: bool


class Separation(OnRows):
    """From below, to a row of another cluster."""


class Dispersion(OnRows):
    """From below, to a row of its own cluster."""


class Nearest(OnRows):
    """From above, to a row of its own cluster."""


@dataclass(frozen=True, eq=False)
class Spread:
    rows: Family
    bound: Amount
    strict: bool


@dataclass(frozen=True, eq=False)
class Criterion:
    """A quantity of the whole clustering: a part of an objective, or what a rule bounds."""

    name: str  # In the binder's, the verifier's and the lowering's tables.
    data: Any  # What it is taken over: for `range`, a LinearExpression.
    label: str  # As the user wrote it.
    total: Floats | Ints | None = None  # What a percentage is a share of, if it takes one.
    unit: float = 1.0  # How many rows a difference of 1 stands for.
    counts_rows: bool = True  # Whether `total` is a number of rows.
    dimension: Dimension = NUMBER

    def take(self, iterations: Ints) -> Criterion:
        if not isinstance(linear := self.data, LinearExpression):
            return self
        terms = tuple((factor.take(iterations), each.take(iterations)) for factor, each in linear.terms)
        total = None if self.total is None else at_iterations(self.total, iterations)
        return replace(self, data=LinearExpression(terms, linear.constant.take(iterations)), total=total)

    def cancellation_error(self, n: int) -> float:
        """Of one iteration: how far floating point can move a difference between clusters."""
        size = 0.0
        for factor, each in self.data.terms if isinstance(self.data, LinearExpression) else ():
            size += abs(factor.at(None)[0]) * sum(each.signed_totals or (n,)) / (n if each.is_ratio else 1)
        return float(4 * np.finfo(np.float64).eps * np.sqrt(n) * size)


@dataclass(frozen=True, eq=False)
class CriterionBound:
    """From above."""

    criterion: Criterion
    bound: Amount
    strict: bool


Body = OnPairs | OnClusters | Separation | Dispersion | Nearest | Spread | CriterionBound


@dataclass(frozen=True, eq=False)
class Statement:
    """A top-level statement that limits the answer. An `origin` is its position among them."""

    file: str
    line: int
    text: str
    kind: Literal["rule", "clusters", "pairs", "optional"]
    syntax: tree.Statement | None = None  # None for links passed from Python.


@dataclass(frozen=True, eq=False)
class Rule:
    body: Body
    iterations: int
    origin: Ints
    weight: Floats | None  # None for a hard rule.
    # For messages: the statement inside any loops; and, in an iteration, their variables' values and the rows among those.
    span: Span | None = None
    subjects: Callable[[int], tuple[list[str], list[int]]] | None = None

    @property
    def cluster_numbers(self) -> Ints | None:
        """The clusters that it speaks of by number, if it does."""
        return self.body.number if type(self.body) is OnClusters else None

    @property
    def uses_k(self) -> bool:
        if not isinstance(self.body, OnPairs | OnClusters):
            return self.body.bound.uses_k
        return any(_uses_k(leaf) for leaf in leaves(self.body.formula))


def _uses_k(leaf: Formula) -> bool:
    match leaf:
        case Fact(truth=amount) | Bounded(bound=amount):
            return amount.uses_k
        case Compare(left=left, right=right):
            return left.uses_k or right.uses_k
    return False
