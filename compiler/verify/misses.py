"""How far a clustering is from meeting one bound rule. A miss is 0 exactly where the rule holds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import TOLERANCE, Amount, Formula, Rule, at_turns, compare, each_turn
from knowclust.compiler.verify import distances
from knowclust.compiler.verify.clustering import DENSE_CELLS, Clustering, in_units
from knowclust.support.arrays import Floats, Ints, distinct, no_ints, runs


@dataclass(frozen=True)
class Misses:
    by_turn: Floats
    # For a turn that misses: words on how, the rows at fault, and the clusters at fault.
    describe: Callable[[int], tuple[str, Ints, Ints]] = field(repr=False)


def _meets(values: Floats, operator: str, bounds: Floats) -> np.ndarray:
    bounds = np.broadcast_to(bounds, values.shape)
    met = compare(values, operator, bounds, TOLERANCE * np.abs(bounds))
    return np.where(np.isinf(values), operator in (">", ">="), met)


class Evaluator:
    def __init__(self, clustering: Clustering) -> None:
        self.clustering, self.labels, self.k = clustering, clustering.labels, clustering.k

    def misses(self, rule: Rule) -> Misses:
        match rule.body:
            case bound.OnPairs(formula=formula):
                turns = np.arange(rule.turns)
                return Misses(
                    self.miss(formula, turns, turns),
                    lambda turn: ("", self._rows_in(formula, np.array([turn])), no_ints()),
                )
            case bound.OnClusters() as body:
                return Misses(self._over_clusters(body, rule.turns), partial(self._describe, body))
            case bound.Spread() as body:
                return self._spread(body, rule.turns)
        return self._by_row(rule.body, rule.turns)

    def amount(self, amount: Amount, turns: Ints) -> Floats:
        return at_turns(amount.at(self.k), turns)

    def miss(self, formula: Formula, turns: Ints, clusters: Ints, blank: bool = False) -> Floats:
        """At each (turn, cluster). A formula over pairs ignores the clusters."""
        match formula:
            case bound.Junction(every=False) | bound.Over(every=False):
                least = self._least(formula, turns, clusters, blank)
                return np.where(np.isinf(least), 1.0, least)
            case bound.Junction(parts=parts):
                return np.sum(
                    [np.zeros(len(turns)), *(self.miss(p, turns, clusters, blank) for p in parts)], axis=0
                )
            case bound.Over(owners=owners, body=body):
                inner, outer = _inner_turns(owners, turns)
                return np.bincount(outer, self.miss(body, inner, clusters[outer]), len(turns)).astype(
                    np.float64
                )
            case bound.Link(a=a, b=b, same=same):
                return ((self.labels[a[turns]] == self.labels[b[turns]]) != same).astype(np.float64)
            case bound.Fact(truth=truth):
                return each_turn(self.amount(truth, turns) == 0, len(turns)).astype(np.float64)
            case bound.Within(bound=limit, strict=strict):
                widths = self._widths(formula)[clusters]
                return 1.0 - _meets(widths, "<" if strict else "<=", self.amount(limit, turns))
        return self._comparison(formula, turns, clusters, blank)

    def _least(self, formula: Formula, turns: Ints, clusters: Ints, blank: bool) -> Floats:
        """The miss of the best alternative, and infinity where there is none, as in an `any` over no rows."""
        least = np.full(len(turns), np.inf)
        match formula:
            case bound.Junction(every=every, parts=parts) if not every or len(parts) == 1:
                return np.min([least, *(self._least(part, turns, clusters, blank) for part in parts)], axis=0)
            case bound.Over(every=False, owners=owners, body=body):
                inner, outer = _inner_turns(owners, turns)
                np.minimum.at(least, outer, self._least(body, inner, clusters[outer], False))
                return least
        return self.miss(formula, turns, clusters, blank)

    def _widths(self, leaf: bound.Within) -> Floats:
        limits = leaf.bound.at(self.k)
        low, high = max(limits.min(initial=np.inf), 0), limits.max(initial=0)
        return self.clustering.diameters(leaf.space, low * (1 - 1e-6), high * (1 + 1e-6))

    def side(self, side: bound.Linear, turns: Ints, clusters: Ints, blank: bool = False) -> Floats:
        total = self.amount(side.constant, turns) + np.zeros(len(turns))
        for factor, measure in side.terms:
            total += self.amount(factor, turns) * self.clustering.value(measure, turns, clusters, blank)
        return total

    def _comparison(self, leaf: bound.Compare, turns: Ints, clusters: Ints, blank: bool) -> Floats:
        left, right = (self.side(side, turns, clusters, blank) for side in (leaf.left, leaf.right))
        rows = self.clustering.sizes[clusters] if leaf.terms[0][1].kind in ("mean", "share") else 1
        # Nothing is relatively near zero. There, rounding is judged against the least that one row adds.
        factors = [
            np.abs(self.amount(factor, turns)) * measure.least + np.zeros(len(turns))
            for factor, measure in leaf.terms
        ]
        least = np.min([np.where(factor > 0, factor, np.inf) for factor in factors], axis=0)
        against_zero = (self.amount(leaf.left.constant, turns) == 0) & (
            self.amount(leaf.right.constant, turns) == 0
        )
        floor = np.where(against_zero & np.isfinite(least), least / rows, 0)
        holds = compare(
            left, leaf.operator, right, TOLERANCE * np.maximum(np.maximum(np.abs(left), np.abs(right)), floor)
        )
        return np.where(
            holds,
            0.0,
            np.maximum(np.abs(left - right) * rows * leaf.unit + (leaf.operator in ("<", ">")), 1e-300),
        )

    def _over_clusters(self, body: bound.OnClusters, count: int) -> Floats:
        turns = np.arange(count)
        if body.number is not None:
            numbers = each_turn(body.number, count)
            return np.where(
                numbers < self.k, self.miss(body.formula, turns, np.minimum(numbers, self.k - 1)), 1.0
            )
        if count * self.k <= DENSE_CELLS or _has_loop(body.formula):
            return self._over_grid(body.formula, turns, np.arange(self.k), np.ones(self.k), False)[0]
        return self._over_many(body.formula, turns)

    def _over_grid(
        self, formula: Formula, turns: Ints, clusters: Ints, copies: np.ndarray, blank: bool
    ) -> tuple[Floats, Floats]:
        """For each turn, the total miss and the number of clusters that miss, counting each cluster `copies` times."""
        totals, missing = [], []
        for chunk in np.array_split(turns, 1 + len(turns) * len(clusters) // DENSE_CELLS):
            grid = self.miss(formula, np.repeat(chunk, len(clusters)), np.tile(clusters, len(chunk)), blank)
            grid = grid.reshape(len(chunk), len(clusters))
            totals.append((grid * copies).sum(axis=1))
            missing.append(((grid > 0) * copies).sum(axis=1))
        return np.concatenate(totals), np.concatenate(missing)

    def _over_many(self, formula: Formula, turns: Ints) -> Floats:
        """Many small sets over many clusters. Clusters that a turn's sets do not touch are judged by kind."""
        everyone = np.arange(self.k)
        shared, touched = [np.zeros(self.k)], [no_ints()]
        for leaf in bound.leaves(formula):
            if isinstance(leaf, bound.Within):
                shared.append(self._widths(leaf))
            for _, measure in leaf.terms if isinstance(leaf, bound.Compare) else ():
                if measure.rows is None or measure.rows.is_shared:
                    shared.append(self.clustering.value(measure, everyone * 0, everyone))
                else:
                    rows = measure.rows.sets.take(measure.rows.of_turn)
                    touched.append(rows.owners * self.k + self.labels[rows.members])
                if measure.kind in ("mean", "share"):
                    shared.append(self.clustering.sizes.astype(np.float64))
        _, examples, copies = np.unique(
            np.column_stack(shared), axis=0, return_index=True, return_counts=True
        )
        totals, missing = self._over_grid(formula, turns, examples, copies, True)
        turn, cluster = np.divmod(distinct(np.concatenate(touched)), self.k)
        assumed, real = self.miss(formula, turn, cluster, True), self.miss(formula, turn, cluster)
        still_missing = missing - np.bincount(turn, assumed > 0, len(turns)) > 0
        untouched = np.where(
            still_missing, np.maximum(totals - np.bincount(turn, assumed, len(turns)), 1e-300), 0
        )
        return untouched + np.bincount(turn, real, len(turns))

    def _rows_in(self, formula: Formula, turns: Ints) -> Ints:
        """The rows of the broken links of a formula."""
        match formula:
            case bound.Junction(parts=parts):
                broken = (self._rows_in(part, turns[self.miss(part, turns, turns) > 0]) for part in parts)
                return np.concatenate([no_ints(), *broken])
            case bound.Over(owners=owners, body=body):
                inner = _inner_turns(owners, turns)[0]
                return self._rows_in(body, inner[self.miss(body, inner, inner) > 0])
            case bound.Link(a=a, b=b):
                return np.column_stack([a[turns], b[turns]]).ravel()
        return no_ints()

    def _describe(self, body: bound.OnClusters, turn: int) -> tuple[str, Ints, Ints]:
        clusters = np.arange(self.k) if body.number is None else at_turns(body.number, np.array([turn]))
        if clusters[0] >= self.k:
            return f"there is no cluster {clusters[0]}", no_ints(), no_ints()
        clusters = clusters[self.miss(body.formula, np.full(len(clusters), turn), clusters) > 0]
        turns, first = np.array([turn]), clusters[:1]
        facts, rows = {}, [no_ints()]
        for leaf in [] if _has_loop(body.formula) else bound.leaves(body.formula):
            if self.miss(leaf, turns, first)[0] == 0:
                continue
            if isinstance(leaf, bound.Within):
                length, ends = self.clustering.widest(leaf.space, int(first[0]))
                facts[leaf.label] = leaf.space.from_line(length)
                rows.append(ends)
            for _, measure in leaf.terms if isinstance(leaf, bound.Compare) else ():
                facts[measure.label(turn)] = self.clustering.value(measure, turns, first)[0]
                if measure.rows is not None:
                    counted = measure.rows.sets[at_turns(measure.rows.of_turn, turns)[0]]
                    rows.append(counted[self.labels[counted] == first[0]])
        words = " and ".join(f"{label} is {value:,.10g}" for label, value in facts.items())
        return words, np.concatenate(rows), clusters

    def _spread(self, body: bound.Spread, count: int) -> Misses:
        sets, turns = body.rows.sets, np.arange(count)
        of_turn, limit = each_turn(body.rows.of_turn, count), self.amount(body.bound, turns)
        spread = each_turn(self.clustering.spreads(body.rows), count).astype(np.float64)
        misses = np.where(
            _meets(spread, "<" if body.strict else "<=", limit), 0.0, np.abs(spread - limit) + body.strict
        )
        return Misses(
            misses, lambda turn: (f"they are in {spread[turn]:.0f} clusters", sets[of_turn[turn]], no_ints())
        )

    def _by_row(self, body: bound.Separation | bound.Nearest, count: int) -> Misses:
        limits, space = each_turn(body.bound.at(self.k), count), body.space
        is_separation = isinstance(body, bound.Separation)
        least, most = (max(space.to_line(float(limit)), 0.0) for limit in (limits.min(), limits.max()))
        if is_separation:
            lines = distances.nearest_outside(space.dense, self.labels, most)
        else:
            lines = distances.nearest_inside(space.dense, self.labels, most, least * (1 - 1e-6))
        found, exempt = in_units(space, lines), not is_separation and self.clustering.sizes[self.labels] == 1
        operator = (">" if is_separation else "<") + ("" if body.strict else "=")

        def at_fault(limit: float) -> Ints:
            return np.flatnonzero(~(_meets(found, operator, np.array([limit])) | exempt))

        bounds, which = np.unique(limits, return_inverse=True)
        words = "too near another cluster" if is_separation else "no other member is near enough"
        misses = np.array([len(at_fault(limit)) for limit in bounds], np.float64)[which]
        return Misses(misses, lambda turn: (words, at_fault(limits[turn]), no_ints()))


def _inner_turns(owners: Ints, turns: Ints) -> tuple[Ints, Ints]:
    """The turns of a loop inside each of these turns, and the position in `turns` that each belongs to."""
    firsts = np.searchsorted(owners, turns)
    counts = np.searchsorted(owners, turns, side="right") - firsts
    return runs(firsts, counts), np.repeat(np.arange(len(turns)), counts)


def _has_loop(formula: Formula) -> bool:
    return (
        any(map(_has_loop, formula.parts))
        if isinstance(formula, bound.Junction)
        else isinstance(formula, bound.Over)
    )
