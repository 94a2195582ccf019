"""What a term writes its encoding to: the variables that put rows in clusters, and the steps that terms share."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from knowclust.compiler.boolean.formula import FALSE, TRUE, UNTRACED, Excess, Formula, values
from knowclust.compiler.boolean.scaling import integer_sum
from knowclust.compiler.model.clustering import UNASSIGNED, Clustering
from knowclust.compiler.model.formulas import ANY, HARD, Formulas
from knowclust.support.arrays import Bools, Floats, Ints, Sets


class Bound(NamedTuple):
    """`low <= value <= high`. If soft, a value outside costs `weight * (|value - target| * unit + step)`."""

    low: float
    high: float
    target: float
    unit: float = 1.0
    step: float = 0.0
    weight: float = HARD


class LinearForm(NamedTuple):
    """A constant, plus the coefficients of the true literals.

    For any clustering the solver can make it as low as the quantity that it stands for and, if it is exact, no lower.
    """

    literals: Ints
    coefficients: Floats
    constant: float = 0.0
    is_exact: bool = True


class RoundedConstraint(Protocol):
    def add_violated(self, truth: Bools) -> bool:
        """Add a no-good against this solution if only rounding let it through, and say if it did."""


class LazyConstraint(Protocol):
    """Clauses that may be too many to state until a solution breaks them."""

    def add_all(self) -> None: ...

    def add_violated(self, clustering: Clustering, truth: Bools | None) -> bool:
        """Add some that this solution breaks, and say if there were any. With no `truth`, all count as in force."""


@dataclass(eq=False)
class Refinements:
    """What is left to check on each solution."""

    is_lazy: bool  # If not, lazy constraints are stated in full at once.
    lazy: list[LazyConstraint] = field(default_factory=list)
    rounded: list[RoundedConstraint] = field(default_factory=list)
    is_exact: bool = True  # Whether every sum scaled to integers with nothing lost.


@dataclass(frozen=True, eq=False)
class Encoder:
    """A formula has no negation, so a rule need only hold when its literal says so, and is free otherwise."""

    formula: Formula
    component: Ints  # For each row, its line of `member`.
    member: Ints  # Must-link components by clusters: the literal that puts one in the other.
    used: Ints  # For each cluster: true if it holds a row and `guard` is true.
    guard: int = TRUE  # The rules are in force only when this is true.
    refinements: Refinements = field(default_factory=lambda: Refinements(is_lazy=False))
    # For each component, the literal that puts it in no cluster; if any row is optional.
    left_out: Ints | None = None

    def is_left_out(self, rows: Ints) -> Ints:
        return np.full(len(rows), FALSE) if self.left_out is None else self.left_out[self.component[rows]]

    @property
    def choices(self) -> Ints:
        """`member`, with a last column for being left out if any row is optional. Just one of each line is true."""
        return self.member if self.left_out is None else np.column_stack([self.member, self.left_out])

    def labels(self, truth: Bools) -> Ints:
        """Of a solution, given each variable's value by its number."""
        labels = values(truth, self.choices).argmax(axis=1)
        return np.where(labels < self.member.shape[1], labels, UNASSIGNED)[self.component]

    def of_rows(self, rows: Ints) -> Ints:
        """Rows by clusters."""
        return self.member[self.component[rows]]

    def lazily(self, constraint: LazyConstraint) -> None:
        if self.refinements.is_lazy:
            self.refinements.lazy.append(constraint)
        else:
            constraint.add_all()

    def branches(self, formulas: Formulas, roots: Ints) -> Ints:
        """For each of `formulas.leaves` and each column of `roots`, a literal that puts the leaf in force.

        This is the encoding of Plaisted and Greenbaum. An ANY in force puts a child of the solver's choice in force,
        so a soft one pays for its cheapest.
        """
        node, parent, owners = formulas.node, formulas.parent, formulas.owners
        self.formula.expect(len(node) * roots.shape[1])
        active = roots[owners]
        is_choice = (parent >= 0) & (node[parent] == ANY)
        active[is_choice] = self.formula.new(int(is_choice.sum()), roots.shape[1])
        is_part = (parent >= 0) & ~is_choice
        active[is_part] = active[parent[is_part]]
        anys = np.flatnonzero(node == ANY)
        children = Sets.grouping(np.where(is_choice, parent, -1), len(node)).take(anys)
        origin = formulas.origin[owners[anys], None]
        self.formula.add_runs(origin, [-active[anys]], children.sizes, active[children.members])
        return active[node >= 0]

    def unless_paid(self, origin: Ints, active: Ints, weight: Floats) -> Ints:
        """Literals that are true where `active` is, unless a soft rule's weight is paid."""
        is_soft = np.isfinite(weight)
        if not is_soft.any():
            return active
        kept, paid = active.copy(), self.formula.new(int(is_soft.sum()))
        kept[is_soft] = -paid
        if (is_guarded := is_soft & (active != TRUE)).any():
            kept[is_guarded] = self.formula.new(int(is_guarded.sum()))
            self.formula.add(
                origin[is_guarded], -active[is_guarded], kept[is_guarded], paid[is_guarded[is_soft]]
            )
        self.formula.charge(origin[is_soft], paid, weight[is_soft])
        return kept

    def pairs(self, a: Ints, b: Ints, same: Bools, origin: Ints, active: Ints, weight: Floats) -> None:
        """Each pair of rows shares a cluster, or does not, when its literal in `active` is true."""
        is_open = (
            ~same | (self.component[a] != self.component[b]) | ((self.is_left_out(a) != FALSE) & (a != b))
        )
        a, b, same, origin, active, weight = (each[is_open] for each in (a, b, same, origin, active, weight))
        self.formula.expect(len(a) * len(self.used))
        off, origin = -self.unless_paid(origin, active, weight)[:, None], origin[:, None]
        first, second = self.of_rows(a), self.of_rows(b)
        self.formula.add(origin, off, -first, np.where(same[:, None], second, -second))
        self.formula.add(origin[same], off[same], first[same], -second[same])
        if self.left_out is not None:  # A row that is left out is with no other, though still with itself.
            fails = same | (a == b)
            self.formula.add(origin[fails, 0], off[fails, 0], -self.is_left_out(a[fails]))

    def together(self, origin: int, a: Ints, b: Ints) -> Ints:
        """For each pair of rows, a literal that is true just where they share a cluster."""
        formula = self.formula
        formula.expect(3 * len(a) * len(self.used))
        same, first, second = formula.new(len(a)), self.of_rows(a), self.of_rows(b)
        formula.add(origin, -same[:, None], -first, second)
        formula.add(origin, -same[:, None], first, -second)
        formula.add(origin, same[:, None], -first, -second)
        formula.add_columns(origin, -same, first.T)  # Two rows that are left out share none.
        return same

    def bound(
        self,
        origin: Ints,
        active: Ints,
        literals: Ints,
        coefficients: Floats,
        bound: Bound,
        is_never_empty: bool = False,
    ) -> None:
        """Bound the sum of the coefficients of the true literals, in each column that is `active`."""
        formula, is_soft = self.formula, bound.weight != HARD
        whole = integer_sum(coefficients, bound.low, bound.high, is_never_empty, formula.tops(literals))
        counted = literals[whole.positions]
        self.refinements.is_exact &= whole.is_exact
        if is_soft:
            errors = coefficients.copy()
            errors[whole.positions] -= whole.weights / whole.scale
            error = float(np.abs(errors).sum()) + (0.0 if whole.is_exact else 1 / whole.scale)
            formula.cost_error += len(active) * bound.weight * bound.unit * error
        for sign, limit, sure, most, real_limit in (
            (1, whole.high, whole.sure_high, whole.most, bound.high),
            (-1, -whole.low, -whole.sure_low, -whole.least, -bound.low),
        ):
            over = np.full(len(active), FALSE)
            if limit < most and is_soft:
                gap = (limit + 1) / whole.scale - sign * bound.target
                first = bound.step + bound.unit * (gap if gap > 1e-9 * abs(bound.target) else 0.0)
                excess = Excess(bound.weight * first, bound.weight * bound.unit / whole.scale, most - limit)
                over = formula.at_most_or_pay(origin, active, counted, sign * whole.weights, limit, excess)
            elif limit < most:
                formula.at_most(origin, active, counted, sign * whole.weights, limit)
            if sure < limit and (bound.step or not is_soft):
                holds = active
                if is_soft:  # A sum that only rounding lets through is past its bound, and pays the step.
                    holds, paid = formula.new(2, len(active))
                    formula.add(origin, -active, holds, over, paid)
                    formula.charge(origin, paid, bound.weight * bound.step)
                self.refinements.rounded.append(
                    RoundedSum(formula, holds, literals, sign * coefficients, real_limit)
                )


@dataclass(frozen=True, eq=False)
class RoundedSum:
    """An upper bound whose integer form lets through a sum that is slightly too great."""

    formula: Formula
    guard: Ints
    literals: Ints
    coefficients: Floats
    high: float

    def add_violated(self, truth: Bools) -> bool:
        """Add a no-good against each choice of literals that did get through."""
        chosen = values(truth, self.literals)
        over = values(truth, self.guard) & (self.coefficients @ chosen > self.high)
        self.formula.add_columns(
            UNTRACED, -self.guard[over], np.where(chosen, -self.literals, self.literals)[:, over]
        )
        return bool(over.any())
