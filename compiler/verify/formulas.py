"""The violation of a formula: the sum of its parts' under `and`, and the least of them under `or`."""

from typing import Any

import numpy as np

from knowclust.compiler.bound import Formula, Junction, Link, Quantifier
from knowclust.compiler.verify.leaves import LEAF_CHECKS, LeafCheck, look_up
from knowclust.compiler.verify.measurements import Measurements
from knowclust.support.arrays import Floats, Ints, no_ints, runs


class FormulaChecker:
    """Evaluates formulas on one clustering."""

    def __init__(self, measured: Measurements) -> None:
        self.measured = measured
        self._checks: dict[Formula, LeafCheck[Any]] = {}

    def check(self, leaf: Formula) -> LeafCheck[Any]:
        if leaf not in self._checks:
            self._checks[leaf] = look_up(LEAF_CHECKS, type(leaf))(leaf, self.measured)
        return self._checks[leaf]

    def violation(self, formula: Formula, iterations: Ints, clusters: Ints, blank: bool = False) -> Floats:
        """At each (iteration, cluster). A formula over pairs ignores the clusters."""
        match formula:
            case Junction(every=False) | Quantifier(every=False):
                least = self._least(formula, iterations, clusters, blank)
                return np.where(np.isinf(least), 1.0, least)
            case Junction(parts=parts):
                each = (self.violation(part, iterations, clusters, blank) for part in parts)
                return sum(each, np.zeros(len(iterations)))
            case Quantifier(owners=owners, body=body):
                inner, outer = _inner_iterations(owners, iterations)
                amounts = self.violation(body, inner, clusters[outer])
                return np.bincount(outer, amounts, len(iterations)).astype(np.float64)
        return self._of_leaf(formula, iterations, clusters, blank)

    def _of_leaf(self, leaf: Formula, iterations: Ints, clusters: Ints, blank: bool) -> Floats:
        return self.check(leaf).violation(iterations, clusters, blank)

    def _least(self, formula: Formula, iterations: Ints, clusters: Ints, blank: bool) -> Floats:
        """The best alternative's violation, and infinity where there is none, as in an `any` over no rows."""
        least = np.full(len(iterations), np.inf)
        match formula:
            case Junction(every=every, parts=parts) if not every or len(parts) == 1:
                each = (self._least(part, iterations, clusters, blank) for part in parts)
                return np.min([least, *each], axis=0)
            case Quantifier(every=False, owners=owners, body=body):
                inner, outer = _inner_iterations(owners, iterations)
                np.minimum.at(least, outer, self._least(body, inner, clusters[outer], False))
                return least
        return self.violation(formula, iterations, clusters, blank)

    def rows_of_broken_links(self, formula: Formula, iterations: Ints) -> Ints:
        iterations = iterations[self.violation(formula, iterations, iterations) > 0]
        match formula:
            case Junction(parts=parts):
                each = (self.rows_of_broken_links(part, iterations) for part in parts)
                return np.concatenate([no_ints(), *each])
            case Quantifier(owners=owners, body=body):
                return self.rows_of_broken_links(body, _inner_iterations(owners, iterations)[0])
            case Link(a=a, b=b):
                return np.column_stack([a[iterations], b[iterations]]).ravel()
        return no_ints()


class EmptyClusterChecker(FormulaChecker):
    """Evaluates formulas about a cluster that holds no row, whichever clusters it is given."""

    def _of_leaf(self, leaf: Formula, iterations: Ints, clusters: Ints, blank: bool) -> Floats:
        return self.check(leaf).violation_if_empty(iterations)


def _inner_iterations(owners: Ints, iterations: Ints) -> tuple[Ints, Ints]:
    """The iterations of a loop inside each of these, and the position in `iterations` that each belongs to."""
    firsts = np.searchsorted(owners, iterations)
    counts = np.searchsorted(owners, iterations, side="right") - firsts
    return runs(firsts, counts), np.repeat(np.arange(len(iterations)), counts)


def has_loop(formula: Formula) -> bool:
    if isinstance(formula, Junction):
        return any(map(has_loop, formula.parts))
    return isinstance(formula, Quantifier)


def required_leaves(formula: Formula, is_required: bool) -> list[tuple[Formula, bool]]:
    """Each leaf outside any loop, and whether it must hold by itself."""
    if not isinstance(formula, Junction):
        return [] if isinstance(formula, Quantifier) else [(formula, is_required)]
    is_required = is_required and (formula.every or len(formula.parts) == 1)
    return [leaf for part in formula.parts for leaf in required_leaves(part, is_required)]
