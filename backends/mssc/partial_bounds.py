"""Lower bounds on the terms' violations under a partial assignment, for many such assignments at once.

Must-link components are numbered in order of branching, so a partial assignment is a row of labels for the first few.
Each bound holds for every completion, and is exact for a complete assignment. A term that has no such bound here
prunes nothing: its own `violation` judges each complete assignment.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from knowclust.backends.mssc.means import product
from knowclust.compiler.model.clustering import UNASSIGNED, Clustering
from knowclust.compiler.model.formulas import Evaluator
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import ClusterCount, Largest, Moved, Objective
from knowclust.compiler.model.pair_costs import DistanceCost, Pairwise
from knowclust.compiler.model.selection import FixedCosts, Unassigned
from knowclust.compiler.model.term import EACH, ClusterTerm, Term
from knowclust.compiler.terms.clauses import Clauses
from knowclust.compiler.terms.diameter import Diameter, GivenDiameter
from knowclust.compiler.terms.disjunctions import Bicliques, Disjunctions
from knowclust.compiler.terms.linear import Cliques, Linear
from knowclust.compiler.terms.named import InUse, SoftPins
from knowclust.compiler.terms.neighbourhoods import Nearest, Neighbourhoods, SoftSeparation
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.compiler.terms.spread import Spread
from knowclust.support.arrays import Floats, Ints, Sets


class _Bound(NamedTuple):
    """From memberships (assignments by clusters by components so far) to entries by clusters by assignments.

    A term that is not about one cluster at a time has an axis of length 1 for the clusters.
    """

    least: Callable[[Floats], Floats]
    cells: int  # About how many numbers it works out for one assignment and cluster.


class PartialBounds:
    """For the terms of a model with k fixed. Row i is in the component that is branched on `of_row[i]`-th."""

    def __init__(self, model: Model, of_row: Ints) -> None:
        self.model, self.of_row, terms = model, of_row, model.terms
        self.bounded = [(term, self._bound(term)) for term in terms if has_bound(term, model.k)]
        self.unbounded = [term for term in terms if not has_bound(term, model.k)]
        self.cells = model.width * sum(bound.cells for _, bound in self.bounded)

    def _bound(self, term: Term) -> _Bound:
        if isinstance(term, ObjectiveBounds):
            return _objective_bounds(term, self.of_row, self.model)
        if isinstance(term, Linear):
            return _linear(term, self.of_row, not self.model.chooses_clusters)
        return _BOUNDS[type(term)](term, self.of_row)

    def row_labels(self, labels: np.ndarray) -> Ints:
        """Of a complete assignment."""
        return np.where(labels < self.model.width, labels, UNASSIGNED).astype(np.int64)[self.of_row]

    def least_cost(self, labels: Ints) -> Floats:
        """The soft cost of the bounded terms that each assignment cannot escape, or infinity for a hard violation."""
        clusters, cost = np.arange(self.model.width), np.zeros(len(labels))
        inside = (labels[:, None, :] == clusters[:, None]).astype(np.float64)
        for term, bound in self.bounded:
            scope = term.cluster[:, None] if isinstance(term, ClusterTerm) else np.full((len(term), 1), EACH)
            least = bound.least(inside)
            if self.model.chooses_clusters and isinstance(term, ClusterTerm):  # An empty one may stay so.
                least = least * inside.any(axis=2).T
            applies = (scope == EACH) | (scope == clusters[: least.shape[1]])
            cost += self._cost(term, np.einsum("eca,ec->ea", least, applies))
        return cost

    def other_cost(self, labels: Ints) -> float:
        """That of the other terms, for one complete assignment."""
        clustering = Clustering(self.row_labels(labels), self.model.width)
        return sum(self._cost(term, term.violation(clustering)[:, None]).item() for term in self.unbounded)

    def _cost(self, term: Term, violations: Floats) -> Floats:
        hard = term.is_hard
        soft = np.einsum("e,ea->a", term.weight[~hard] * self.model.penalty, violations[~hard])
        return np.where((violations[hard] > 0).any(axis=0), np.inf, soft)


def has_bound(term: Term, k: int) -> bool:
    if isinstance(term, ObjectiveBounds):
        return all(_has_partial_value(part, k) for objective in term.objective for _, part in objective.parts)
    leaves = term.conditions if isinstance(term, Disjunctions) else ()
    return type(term) in _BOUNDS and all(has_bound(leaf, k) for leaf in leaves)


def set_up_cells(term: Term, model: Model) -> int:
    """About how many numbers its bound starts from. A rule about distance compares every two rows."""
    if isinstance(term, Disjunctions):
        return sum(set_up_cells(leaves, model) for leaves in term.conditions)
    if isinstance(term, Diameter | Neighbourhoods) or (
        isinstance(term, ObjectiveBounds) and term.involves(DistanceCost).any()
    ):
        return model.n**2
    return len(term.pairs if isinstance(term, Clauses) else term) * model.components.count


def far_components(term: Diameter, entry: int, of_row: Ints) -> Floats:
    """1 for two components, or one with itself, that hold rows which an entry keeps apart."""
    far = np.zeros((of_row.max() + 1,) * 2)
    a, b = term.metric[entry].far_pairs(term.limit[entry])
    far[of_row[a], of_row[b]] = far[of_row[b], of_row[a]] = 1
    return far


def _linear(term: Linear, of_row: Ints, binds_all: bool = True) -> _Bound:
    """Interval arithmetic: a sum can still gain the positive coefficients that are left, or lose the negative."""
    values = np.ascontiguousarray(term.contract(of_row).row_values().dense(of_row.max() + 1).T)
    gains, losses = (np.cumsum(part[::-1], axis=0)[::-1] for part in (values.clip(min=0), values.clip(max=0)))
    noise, nothing = 1e-13 * np.abs(values).sum(axis=0), np.zeros(len(term))
    gains, losses = np.vstack([gains + noise, nothing]), np.vstack([losses - noise, nothing])
    entries, low = np.arange(len(term))[:, None, None], term.bounds.low
    shared = np.flatnonzero(term.is_hard & (term.cluster == EACH) & (low > 0) & binds_all)

    def least(inside: Floats) -> Floats:
        sums, depth = np.ascontiguousarray(_sums(inside, values).T), inside.shape[2]
        found = term.bounds.violation(entries, sums + losses[depth][entries], sums + gains[depth][entries])
        # The clusters compete for the components that are left, so their shortfalls add up.
        for entry in shared:
            found[entry, 0] += np.maximum(low[entry] - sums[entry], 0).sum(axis=0) > gains[depth, entry]
        return found

    return _Bound(least, len(term))


def _diameter(term: Diameter, of_row: Ints) -> _Bound:
    bounds = [(entries, far_components(term, entries[0], of_row)) for *_, entries in term.distinct_bounds()]

    def least(inside: Floats) -> Floats:
        found = np.zeros((len(term), inside.shape[1], len(inside)))
        for entries, far in bounds:
            found[entries] = (inside * _sums(inside, far[:, : inside.shape[2]])).any(axis=2).T
        return found

    return _Bound(least, len(term) + len(bounds) * (of_row.max() + 1))


def _disjunctions(term: Disjunctions, of_row: Ints) -> _Bound:
    evaluate = Evaluator(term.formulas)
    parts = [
        _linear(leaves, of_row, False)
        if isinstance(leaves, Linear)
        else _BOUNDS[type(leaves)](leaves, of_row)
        for leaves in term.conditions
    ]
    cells = len(term) + sum(part.cells for part in parts)
    return _Bound(lambda inside: evaluate(np.concatenate([part.least(inside) for part in parts])), cells)


def _clauses(term: Clauses, of_row: Ints) -> _Bound:
    """A link with an unassigned end may still hold."""
    evaluate, pairs = Evaluator(term.formulas), term.contract(of_row).pairs
    is_one_row = term.pairs.a == term.pairs.b

    def least(inside: Floats) -> Floats:
        labels, known = inside.argmax(axis=1).T, np.maximum(pairs.a, pairs.b) < inside.shape[2]
        leaves = np.zeros((len(pairs), len(inside)))
        a, b, is_placed = pairs.a[known], pairs.b[known], inside.sum(axis=1).T > 0
        is_together = ((labels[a] == labels[b]) & is_placed[a] & is_placed[b]) | is_one_row[known, None]
        leaves[known] = is_together != pairs.same[known, None]
        return evaluate(leaves)[:, None]

    return _Bound(least, 1 + len(term.formulas.node) // 2)


def _spread(term: Spread, of_row: Ints) -> _Bound:
    """The number of clusters that hold a set only grows."""
    incidence = _incidence(term.rows, of_row)

    def least(inside: Floats) -> Floats:
        held = (_sums(inside, incidence) > 0).sum(axis=1)
        return np.where(held > term.most, held - term.target, 0.0).T[:, None]

    return _Bound(least, len(term))


def _neighbourhoods(term: Neighbourhoods, of_row: Ints) -> _Bound:
    """Counts the rows whose violation is already certain. Rows of one component with the same neighbours count as one."""
    sizes, entries = np.bincount(of_row).astype(np.float64), []
    for metric, radius in zip(term.metric, term.radius, strict=True):
        near = _incidence(metric.within(np.arange(len(of_row)), radius), of_row)
        kinds, rows = np.unique(np.vstack([of_row, near]), axis=1, return_counts=True)
        entries.append((kinds[0].astype(np.int64), kinds[1:], rows))

    def violating(inside: Floats, own: Ints, near: Floats, rows: Ints) -> Floats:
        depth, is_nearest = inside.shape[2], isinstance(term, Nearest)
        known = (own < depth) & ~(is_nearest & near[depth:].any(axis=0))
        member = inside[:, :, own[known]]
        beside = (member * _sums(inside, near[:, known])).sum(axis=1)
        if not is_nearest:
            placed = _sums(inside, near[:, known]).sum(axis=1) * member.any(axis=1)
            return ((beside < placed) * rows[known]).sum(axis=1)
        is_alone = (member * (inside @ sizes[:depth] <= 1)[:, :, None]).any(axis=1)
        return (((beside == 0) & ~is_alone & member.any(axis=1)) * rows[known]).sum(axis=1)

    cells = sum(len(own) for own, _, _ in entries)
    return _Bound(
        lambda inside: np.array([violating(inside, *entry) for entry in entries], float)[:, None], cells
    )


def _has_partial_value(part: Objective, k: int) -> bool:
    if isinstance(part, Moved):
        return part.is_pinned_at(k)
    if isinstance(part, Pairwise):
        return True
    return type(part) in (ClusterCount, Unassigned, FixedCosts) or (
        isinstance(part, Largest) and not part.is_mean
    )


def _in_use(term: InUse, of_row: Ints) -> _Bound:
    def least(inside: Floats) -> Floats:
        return ((inside.sum(axis=2).T[term.cluster, None] == 0) & (inside.shape[2] > of_row.max())).astype(
            np.float64
        )

    return _Bound(least, len(term))


def _soft_pins(term: SoftPins, of_row: Ints) -> _Bound:
    component = of_row[term.row]

    def least(inside: Floats) -> Floats:
        is_known = component < inside.shape[2]
        return ((1 - inside[:, term.cluster, component * is_known]) * is_known).T[:, None]

    return _Bound(least, len(term))


def _objective_bounds(term: ObjectiveBounds, of_row: Ints, model: Model) -> _Bound:
    """Rows that have moved or been left out stay so, and a cluster's sum can still lose only the negative values that are left."""

    def partial_value(part: Objective) -> Callable[[Floats], Floats]:
        if isinstance(part, Pairwise):
            return part.partial_values(of_row)
        if isinstance(part, Largest):
            values = np.bincount(of_row, part.values).astype(np.float64)
            losses = np.r_[np.cumsum(values.clip(max=0)[::-1])[::-1], 0.0]

            def largest(inside: Floats) -> Floats:
                sums, counts = (
                    _sums(inside, values[:, None])[:, :, 0],
                    inside.any(axis=2) | (not model.chooses_clusters),
                )
                reached = sums.max(axis=1, where=counts, initial=losses[0] - losses[inside.shape[2]])
                return np.maximum(reached + losses[inside.shape[2]], part.outside)

            return largest
        if isinstance(part, Unassigned):
            amounts = np.bincount(of_row, part.amounts).astype(np.float64)
            return lambda inside: (~inside.any(axis=1) * amounts[: inside.shape[2]]).sum(axis=1)
        if isinstance(part, FixedCosts):
            costs = part.costs

            def total(inside: Floats) -> Floats:
                is_used = inside.any(axis=2)
                cheapest = np.where(is_used, costs.max(), costs).min(axis=1)
                return (is_used * costs).sum(axis=1) + (model.k - is_used.sum(axis=1)) * cheapest

            return total
        if not isinstance(part, Moved):
            return lambda inside: np.full(len(inside), float(model.k))
        stays = np.zeros((part.previous.max() + 2, of_row.max() + 1))
        np.add.at(stays, (part.previous, of_row), part.amounts)

        def moved(inside: Floats) -> Floats:
            k, depth = min(inside.shape[1], len(stays)), inside.shape[2]
            return stays[:, :depth].sum() - np.einsum("acd,cd->a", inside[:, :k], stays[:k, :depth])

        return moved

    sums = [[(factor, partial_value(part)) for factor, part in goal.parts] for goal in term.objective]

    def least(inside: Floats) -> Floats:
        found = np.array([sum(factor * value(inside) for factor, value in parts) for parts in sums])
        found += np.array([goal.constant for goal in term.objective])[:, None]
        return term.bounds.violation(np.arange(len(term))[:, None], found)[:, None]

    return _Bound(least, sum(map(len, sums)))


_BOUNDS: dict[type[Term], Callable[[Any, Ints], _Bound]] = {
    Linear: _linear,
    Cliques: _linear,
    Diameter: _diameter,
    GivenDiameter: _diameter,
    Disjunctions: _disjunctions,
    Bicliques: _disjunctions,
    Clauses: _clauses,
    Spread: _spread,
    InUse: _in_use,
    SoftPins: _soft_pins,
    Nearest: _neighbourhoods,
    SoftSeparation: _neighbourhoods,
}


def _incidence(rows: Sets, of_row: Ints) -> Floats:
    """Components by sets: 1 where the component holds a row of the set."""
    matrix = np.zeros((of_row.max() + 1, len(rows)))
    matrix[of_row[rows.members], rows.owners] = 1
    return matrix


def _sums(inside: Floats, matrix: Floats) -> Floats:
    """Assignments by clusters by columns: the sums of a matrix over the components assigned so far."""
    count, k, depth = inside.shape
    return product(inside.reshape(-1, depth), matrix[:depth]).reshape(count, k, matrix.shape[1])
