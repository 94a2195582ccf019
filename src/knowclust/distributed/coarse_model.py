"""The program over nodes, as a model that the local search takes like any other.

Its rows are the replicated rows, and then a few proxy rows for each node, which are must-linked. They share the node's
weight and sums equally, lie at its mean for the objective, and at the corners of its box for diameters. So the sums of
whole nodes are exact, and diameters err on the safe side: what meets the rules here meets them on the rows.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import Aggregate, Amount, Compare, Family, LinearExpression, Rule
from knowclust.compiler.lower import lower
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.model.site_metric import Coordinates
from knowclust.compiler.model.sites import Sites
from knowclust.compiler.terms.links import MustLinks
from knowclust.distributed.compiled import Compiled
from knowclust.distributed.nodes import LEAST_WEIGHT, Nodes, RowClasses, columns_of
from knowclust.support.arrays import Floats, Ints, Sets, offsets, runs


class CoarseModel:
    def __init__(self, compiled: Compiled, classes: RowClasses, nodes: Nodes) -> None:
        self.compiled, self.classes, self.nodes = compiled, classes, nodes
        program, self.quantities = compiled.program, compiled.quantities
        self.replicated = program.n
        self.columns = columns_of(program, self.quantities)[1]
        corners = 2 ** max((part.stop - part.start for part in self.columns), default=0)
        self.copies: Ints = np.where(nodes.sizes > 1, corners, 1)
        self.leaders: Ints = self.replicated + offsets(self.copies)[:-1]
        self.node_of: Ints = np.repeat(np.arange(len(nodes)), self.copies)
        self.n = self.replicated + len(self.node_of)
        # Lowering tells by identity which sums and metrics are the same.
        self._family, self._cells = cache(self._family_of), cache(self._cells_of)
        self._metric = cache(self._metric_of)

    def model(self, k: int) -> Model:
        program, nodes = self.compiled.program, self.nodes
        objective = program.objective
        assert objective.metric is not None
        masses = np.where(nodes.masses > 2 * LEAST_WEIGHT * nodes.sizes, nodes.masses, 0.0)
        metric = Metric(np.concatenate([objective.metric.coordinates, nodes.means[self.node_of]]))
        objective = replace(objective, metric=metric, weights=self._shared_out(objective.weights, masses))
        if (sites := objective.sites) is not None:
            lengths = (sites.metric if objective.goals[0].has("distance") else sites.shaped) or sites.metric
            assert isinstance(lengths, Coordinates)
            objective = replace(objective, sites=Sites(replace(lengths, points=metric.points)))
        rows, leaders = np.arange(self.replicated, self.n), self.leaders[self.node_of]
        model = lower(
            self.n,
            list(map(self._rule, program.rules)),
            CountRule(k, k),
            objective,
            None if sites is None else k,
        )
        return model.plus(MustLinks.derived(leaders, rows).take(leaders != rows))

    def row_labels(self, of_replicated: Ints, of_node: Ints) -> Ints:
        return np.r_[of_replicated, of_node[self.node_of]]

    def _shared_out(self, of_replicated: Floats | None, of_nodes: Floats) -> Floats:
        """The copies are a power of two, so nothing is rounded."""
        own = np.ones(self.replicated) if of_replicated is None else of_replicated
        return np.r_[own, (of_nodes / self.copies)[self.node_of]]

    def _rule(self, rule: Rule) -> Rule:
        body = rule.body
        if isinstance(body, bound.Spread):
            return replace(rule, body=replace(body, rows=self._family(self.quantities.place(body.rows))))
        if not isinstance(body, bound.OnClusters):
            return rule
        if rule.weight is None and body.number is None and (at := self._kept_together(body.formula)):
            return replace(rule, body=bound.Spread(self._family(at), Amount.of(1), False))
        # A soft violation costs by the data's rows. The search weighs a hard one against moving one of this model's.
        scale = self.compiled.n / self.n if rule.weight is None else 1.0
        return replace(rule, body=replace(body, formula=self._formula(body.formula, scale)))

    def _kept_together(self, formula: bound.Formula) -> int | None:
        """The sum of S, if this is `count(S) = 0 or count(S) = total(S)`, which lowering cannot tell from sums."""
        leaves = bound.leaves(formula)
        if not isinstance(formula, bound.Junction) or formula.every:
            return None
        if not len(formula.parts) == len(leaves) == 2:
            return None
        places, targets = set(), []
        for part, leaf in zip(formula.parts, leaves, strict=True):
            is_bare = part is leaf or (isinstance(part, bound.Junction) and part.parts[:1] == (leaf,))
            if not (is_bare and isinstance(leaf, Compare) and leaf.is_plain and leaf.operator == "="):
                return None
            if (measure := leaf.terms[0][1]).kind != "count" or leaf.right.uses_k:
                return None
            places.add(self.quantities.place(measure.rows))
            targets.append(leaf.right.constant.at(None))
        at = places.pop()
        holds = not places and not targets[0].any() and (targets[1] == self.compiled.whole[at].rows).all()
        return at if holds else None

    def _formula(self, formula: bound.Formula, scale: float) -> bound.Formula:
        match formula:
            case bound.Junction(parts=parts):
                return replace(formula, parts=tuple(self._formula(part, scale) for part in parts))
            case bound.Quantifier(body=body):
                return replace(formula, body=self._formula(body, scale))
            case bound.Bounded(data=metric):
                return replace(formula, data=self._metric(self.quantities.metrics.index(metric)))
            case Compare(left=left, operator=operator, right=right):
                if (first := left.terms[0][1]).is_ratio:  # A ratio is c where sum - c * count is 0.
                    ratio = right.constant
                    less = Amount(lambda k: -ratio.at(k), ratio.uses_k)
                    left = LinearExpression((*left.terms, (less, first.divisor)), left.constant)
                    right = LinearExpression((), left.constant)
                typical = scale / formula.unit
                return Compare(self._side(left, typical), operator, self._side(right, typical))
        return formula

    def _side(self, side: LinearExpression, typical: float) -> LinearExpression:
        return replace(side, terms=tuple((factor, self._measure(m, typical)) for factor, m in side.terms))

    def _measure(self, measure: Aggregate, typical: float) -> Aggregate:
        at = self.quantities.place(measure.rows, measure.cells)
        rows, cells = None if measure.rows is None else self._family(at), self._cells(at)
        made = Aggregate("count" if cells is None else "sum", rows, cells, measure.label)
        vars(made).update(typical=typical, least=measure.least)  # Where `cached_property` keeps them.
        return made

    def _sets_of(self, at: int) -> dict[int, Ints]:
        """The nodes in each of a sum's sets that has any."""
        listed = enumerate(self.classes.sets)
        return {
            which: np.flatnonzero(self.nodes.member[:, i]) for i, (row_sum, which) in listed if row_sum == at
        }

    def _family_of(self, at: int) -> Family:
        row_sum, inside = self.quantities.row_sums[at], self._sets_of(at)
        assert row_sum.rows is not None
        if not inside:
            return row_sum.rows
        sets = row_sum.sets
        parts = [Sets.one(sets[which]) for which in range(len(sets))]
        for which, nodes in inside.items():
            parts[which] = Sets.one(np.r_[sets[which], runs(self.leaders[nodes], self.copies[nodes])])
        return Family(Sets.join(parts), np.arange(len(sets)))

    def _cells_of(self, at: int) -> Floats | None:
        """None where each of the sum's rows here is one of the data's, and counts as 1."""
        row_sums, sizes = self.quantities.row_sums, self.nodes.sizes
        if row_sums[at].cells is not None:
            column = sum(row_sum.cells is not None for row_sum in row_sums[:at])
            return self._shared_out(row_sums[at].cells, self.nodes.sums[:, column])
        groups = [slice(None)] if row_sums[at].rows is None else self._sets_of(at).values()
        return None if all((sizes[nodes] == 1).all() for nodes in groups) else self._shared_out(None, sizes)

    def _metric_of(self, at: int) -> Metric:
        metric, columns = self.quantities.metrics[at], self.columns[at]
        corner = np.arange(self.replicated, self.n) - self.leaders[self.node_of]
        is_high = corner[:, None] >> np.arange(columns.stop - columns.start) & 1
        low, high = self.nodes.low[self.node_of, columns], self.nodes.high[self.node_of, columns]
        return Metric(np.concatenate([metric.coordinates, np.where(is_high, high, low)]), metric.kind)
