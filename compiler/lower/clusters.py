"""Lowers cluster formulas: a lone comparison becomes an entry of its term, and the rest become disjunctions."""

from dataclasses import replace

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import Rule, for_iterations
from knowclust.compiler.lower import named, recognise
from knowclust.compiler.lower.entries import never, origins_of, weights_of
from knowclust.compiler.lower.forest import FALSE, TRUE, truth_of, unroll
from knowclust.compiler.lower.linear import LinearLeaves
from knowclust.compiler.lower.quantities import lower_quantity
from knowclust.compiler.model.formulas import Formulas
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import EACH, ClusterTerm
from knowclust.compiler.terms.diameter import GivenDiameter
from knowclust.compiler.terms.disjunctions import Disjunctions
from knowclust.compiler.terms.linear import Linear
from knowclust.support.arrays import Ints, Sets, no_bools


def lower(rule: Rule, body: bound.OnClusters, n: int, k: int | None) -> Model:
    if not (isinstance(body, bound.OnSource) and body.is_by_name):
        return _in_use(rule, body, n, k)
    if (pins := named.soft_pins(rule, body, n, k)) is not None:
        return Model(n, (pins,))
    return _in_use(rule, body, n, k).plus(named.needed_clusters(rule, body, k))


def _in_use(rule: Rule, body: bound.OnClusters, n: int, k: int | None) -> Model:
    """What the rule says of clusters that hold a row."""
    leaves = _Leaves(n, k, is_hard=rule.weight is None)
    forest = unroll(rule, body.formula, leaves.add, leaves.add_false)
    formulas, iterations, falsehoods = forest.formulas, forest.iteration, forest.false_iterations
    if rule.weight is not None and len(falsehoods):  # Each cluster pays for these.
        extra = Formulas.of_leaves(weights_of(rule, falsehoods), origins_of(rule, falsehoods))
        extra = extra.with_leaves(np.full(len(extra), leaves.add_false()))
        formulas = Formulas.join([formulas, extra], [0, 0])
        iterations, falsehoods = np.r_[iterations, falsehoods], falsehoods[:0]
    cluster = for_iterations(np.array([EACH]) if body.number is None else body.number, iterations)
    every, is_lone = leaves.under(formulas, cluster), formulas.sizes == 1
    terms = *every.take(is_lone).conditions, every.take(~is_lone)
    if isinstance(body, bound.OnSource):  # A cluster that can never meet it stays out of use.
        closed = _emptied(n, for_iterations(body.number, falsehoods), origins_of(rule, falsehoods))
        terms, falsehoods = (*terms, closed), falsehoods[:0]
    model = Model(n, terms, never(origins_of(rule, falsehoods)))
    if len(given := model[GivenDiameter]):
        model = model.without(GivenDiameter).plus(*given.as_links())
    return recognise.links_in_counts(model)


def _emptied(n: int, clusters: Ints, origins: Ints) -> Linear:
    """`size <= 0` in these clusters."""
    one = Linear.counting(n, Sets.one(np.arange(n)), -np.inf, 0) if len(clusters) else Linear()
    return replace(one.take(np.zeros_like(clusters)), cluster=clusters.copy(), origin=origins)


class _Leaves:
    """Collects the leaves of one rule, each as an entry of a cluster term, and numbers them as they come."""

    def __init__(self, n: int, k: int | None, is_hard: bool) -> None:
        self._k, self._is_hard = k, is_hard
        self._linear = LinearLeaves(n, k)
        self._others: list[ClusterTerm] = []
        self._is_linear = no_bools()

    def add(self, leaf: bound.Formula, iterations: Ints) -> Ints:
        if isinstance(leaf, bound.Fact):
            return truth_of(leaf, iterations, self._k)
        if isinstance(leaf, bound.Compare):
            is_true, is_false = self._linear.add(leaf, iterations)
            is_false &= self._is_hard  # A soft leaf that never holds still has a violation to measure.
        else:
            term, is_true, is_false = lower_quantity(leaf, iterations, self._k, self._is_hard)
            self._others.append(term)
        numbers = self._numbered(len(iterations), isinstance(leaf, bound.Compare))
        return np.where(is_true, TRUE, np.where(is_false, FALSE, numbers))

    def add_false(self) -> int:
        self._linear.add_false()
        return int(self._numbered(1, True)[0])

    def under(self, formulas: Formulas, cluster: Ints) -> Disjunctions:
        """These formulas over the leaves, in no normal form yet: a root may be a leaf."""
        position = np.argsort(np.argsort(~self._is_linear, kind="stable"))
        formulas = formulas.with_leaves(position[formulas.leaves[1]])
        return Disjunctions(formulas, (self._linear.term(), *self._others), cluster)

    def _numbered(self, count: int, is_linear: bool) -> Ints:
        first = len(self._is_linear)
        self._is_linear = np.r_[self._is_linear, np.full(count, is_linear)]
        return first + np.arange(count)
