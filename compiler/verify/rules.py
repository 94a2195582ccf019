"""One check for each kind of bound rule. A violation is 0 exactly where the rule holds."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import each_iteration
from knowclust.compiler.verify.criteria import measure
from knowclust.compiler.verify.formulas import EmptyClusterChecker, FormulaChecker, has_loop, required_leaves
from knowclust.compiler.verify.leaves import TINY, LeafCheck, Margin, in_words, look_up, meets
from knowclust.compiler.verify.pair_sums import dispersion, distances_inside
from knowclust.support.arrays import Bools, Floats, Ints, distinct, no_ints

Body = TypeVar("Body")


class Evidence(NamedTuple):
    """How a rule is broken, and the rows and clusters at fault."""

    words: str = ""
    rows: Ints = no_ints()
    clusters: Ints = no_ints()


class RuleCheck(ABC, Generic[Body]):
    def __init__(self, body: Body, count: int, checker: FormulaChecker) -> None:
        self.body: Body = body
        self.iterations = np.arange(count)
        self.checker, self.measured, self.k = checker, checker.measured, checker.measured.k
        self.dense_cells = self.measured.tuning.dense_cells

    @abstractmethod
    def violations(self) -> Floats:
        """One for each iteration."""

    @abstractmethod
    def evidence(self, iteration: int) -> Evidence:
        """For an iteration that is broken."""

    @abstractmethod
    def margins(self) -> Iterator[Margin]:
        """The room that each of its bounds leaves. Links and either-or formulas just hold or fail, so have none."""

    def places(self, iteration: int, amount: float) -> Iterator[tuple[float, Evidence]]:
        """The parts of an iteration's violation that are each worth a line."""
        yield amount, self.evidence(iteration)

    def _for_each(self, values: np.ndarray) -> np.ndarray:
        return each_iteration(values, len(self.iterations))


class PairsCheck(RuleCheck[bound.OnPairs]):
    def violations(self) -> Floats:
        return self.checker.violation(self.body.formula, self.iterations, self.iterations)

    def evidence(self, iteration: int) -> Evidence:
        return Evidence(rows=self.checker.rows_of_broken_links(self.body.formula, np.array([iteration])))

    def margins(self) -> Iterator[Margin]:
        return iter(())


class ClustersCheck(RuleCheck[bound.OnClusters]):
    @cached_property
    def numbers(self) -> Ints | None:
        """For each iteration, the cluster that it is about, unless that is each. From k on, there is no such cluster."""
        return None if self.body.number is None else self._for_each(self.body.number)

    def violations(self) -> Floats:
        if (numbers := self.numbers) is not None:
            return np.where(numbers < self.k, self._at(self.iterations, np.minimum(numbers, self.k - 1)), 1.0)
        if len(self.iterations) * self.k <= self.dense_cells or has_loop(self.body.formula):
            return self._over_grid(np.arange(self.k), np.ones(self.k), False)[0]
        return self._over_touched_clusters()

    def _at(self, iterations: Ints, clusters: Ints, blank: bool = False) -> Floats:
        return self.checker.violation(self.body.formula, iterations, clusters, blank)

    def _over_grid(self, clusters: Ints, copies: np.ndarray, blank: bool) -> tuple[Floats, Floats]:
        """For each iteration, the total violation and how many clusters have any, each counted `copies` times."""
        totals, broken = [], []
        cells = len(self.iterations) * len(clusters)
        for chunk in np.array_split(self.iterations, 1 + cells // self.dense_cells):
            grid = self._at(np.repeat(chunk, len(clusters)), np.tile(clusters, len(chunk)), blank)
            grid = grid.reshape(len(chunk), len(clusters))
            totals.append((grid * copies).sum(axis=1))
            broken.append(((grid > 0) * copies).sum(axis=1))
        return np.concatenate(totals), np.concatenate(broken)

    def _over_touched_clusters(self) -> Floats:
        """Many small sets over many clusters. Those that an iteration's sets do not touch fall into a few classes."""
        shared, touched, count = [np.zeros(self.k)], [no_ints()], len(self.iterations)
        for leaf in bound.leaves(self.body.formula):
            numbers, sets = self.checker.check(leaf).inputs()
            shared += numbers
            touched += [self.measured.cells_of(rows)[0] for rows in sets]
        _, examples, copies = np.unique(
            np.column_stack(shared), axis=0, return_index=True, return_counts=True
        )
        totals, broken = self._over_grid(examples, copies, True)
        iteration, cluster = np.divmod(distinct(np.concatenate(touched)), self.k)
        assumed, real = self._at(iteration, cluster, True), self._at(iteration, cluster)
        is_still_broken = broken - np.bincount(iteration, assumed > 0, count) > 0
        untouched = np.where(
            is_still_broken, np.maximum(totals - np.bincount(iteration, assumed, count), TINY), 0
        )
        return untouched + np.bincount(iteration, real, count)

    def evidence(self, iteration: int) -> Evidence:
        formula, here = self.body.formula, np.array([iteration])
        clusters = np.arange(self.k) if self.numbers is None else self.numbers[here]
        if clusters[0] >= self.k:
            return Evidence(f"there is no cluster {clusters[0]}")
        clusters = clusters[self._at(np.full(len(clusters), iteration), clusters) > 0]
        values, rows = dict[str, str](), [no_ints()]
        for check in map(self.checker.check, [] if has_loop(formula) else bound.leaves(formula)):
            if check.violation(here, clusters[:1])[0] > 0:
                own_values, own_rows = check.evidence(iteration, int(clusters[0]))
                values |= own_values
                rows.append(own_rows)
        words = " and ".join(f"{label} is {value}" for label, value in values.items())
        return Evidence(words, np.concatenate(rows), clusters)

    def places(self, iteration: int, amount: float) -> Iterator[tuple[float, Evidence]]:
        """One for each cluster that breaks a bound. Alternatives, as in `Together`, are broken by several at once."""
        whole, here = self.evidence(iteration), np.array([iteration])
        if not len(clusters := whole.clusters):
            yield amount, whole
            return
        leaves = required_leaves(self.body.formula, True)
        is_either_or = not all(is_required for _, is_required in leaves)
        amounts, rows = self._at(np.full(len(clusters), iteration), clusters), [no_ints()]
        for cluster, own_amount in zip(clusters[:, None], amounts.tolist(), strict=True):
            parts, first = dict[str, str](), len(rows)
            for leaf, is_required in leaves:
                if (check := self.checker.check(leaf)).violation(here, cluster)[0] > 0:
                    values, own_rows = check.evidence(iteration, int(cluster[0]))
                    excess = _excess(check, here, cluster) if is_required and len(values) == 1 else ""
                    parts |= {label: f"{label} is {value}{excess}" for label, value in values.items()}
                    rows.append(own_rows)
            evidence = Evidence(
                " and ".join(parts.values()), np.concatenate([no_ints(), *rows[first:]]), cluster
            )
            if not is_either_or or len(clusters) == 1:
                yield own_amount, evidence
        if is_either_or and len(clusters) > 1:
            yield amount, Evidence("", np.concatenate(rows), clusters)

    def margins(self) -> Iterator[Margin]:
        if len(self.iterations) * self.k > self.dense_cells:
            return
        iterations, clusters = np.divmod(np.arange(len(self.iterations) * self.k), self.k)
        if self.numbers is not None:
            kept = clusters == self.numbers[iterations]
            iterations, clusters = iterations[kept], clusters[kept]
        for leaf, is_required in required_leaves(self.body.formula, len(iterations) > 0):
            if is_required and (margin := self.checker.check(leaf).margin(iterations, clusters)):
                yield margin


class SourceCheck(ClustersCheck):
    body: bound.OnSource

    @cached_property
    def numbers(self) -> Ints:
        used, wanted = self.measured.source_rows, self._for_each(self.body.number)
        assert used is not None
        return np.where(np.isin(wanted, used), np.searchsorted(used, wanted), self.k)

    def violations(self) -> Floats:
        found, in_use = np.zeros(len(self.iterations)), self.numbers < self.k
        found[in_use] = self._at(self.iterations[in_use], self.numbers[in_use])
        if self.body.is_by_name and not in_use.all():
            unused = self.iterations[~in_use]
            found[unused] = EmptyClusterChecker(self.measured).violation(self.body.formula, unused, unused)
        return found

    def evidence(self, iteration: int) -> Evidence:
        is_in_use = self.numbers[iteration] < self.k
        return (
            super().evidence(iteration) if is_in_use else Evidence("the cluster that it names is not in use")
        )


def _excess(check: LeafCheck[Any], iteration: Ints, cluster: Ints) -> str:
    if (margin := check.margin(iteration, cluster)) is None or not -np.inf < margin.room < 0:
        return ""
    side = {"<": "over", ">": "under"}.get(check.leaf.operator[0], "off")
    return f", which is {in_words(float(f'{-margin.room:.6g}'), margin.dimension)} {side}"


class SpreadCheck(RuleCheck[bound.Spread]):
    @cached_property
    def _spreads(self) -> Floats:
        return self._for_each(self.measured.spreads(self.body.rows)).astype(np.float64)

    def violations(self) -> Floats:
        limits, strict = self.body.bound.at(self.k), self.body.strict
        holds = meets(self._spreads, "<" if strict else "<=", limits)
        return np.where(holds, 0.0, np.abs(self._spreads - limits) + strict)

    def evidence(self, iteration: int) -> Evidence:
        rows = self.body.rows.sets[self._for_each(self.body.rows.of_iteration)[iteration]]
        return Evidence(f"they are in {self._spreads[iteration]:.0f} clusters", rows)

    def margins(self) -> Iterator[Margin]:
        yield Margin(float((self.body.bound.at(self.k) - self._spreads).min()), "spread")


class CriterionCheck(RuleCheck[bound.CriterionBound]):
    @cached_property
    def _criteria(self) -> list[bound.Criterion]:
        return [self.body.criterion.take(iteration) for iteration in self.iterations[:, None]]

    @cached_property
    def _values(self) -> Floats:
        return np.array([measure(criterion, self.measured) for criterion in self._criteria])

    def violations(self) -> Floats:
        limits, strict, n = self.body.bound.at(self.k), self.body.strict, len(self.measured.labels)
        slack = bound.TOLERANCE * np.abs(limits) + [each.cancellation_error(n) for each in self._criteria]
        holds = bound.compare(self._values, "<" if strict else "<=", limits, slack)
        return np.where(holds, 0.0, np.abs(self._values - limits) * self.body.criterion.unit + strict)

    def evidence(self, iteration: int) -> Evidence:
        criterion = self.body.criterion
        return Evidence(f"{criterion.label} is {in_words(self._values[iteration], criterion.dimension)}")

    def margins(self) -> Iterator[Margin]:
        room = float((self.body.bound.at(self.k) - self._values).min())
        yield Margin(room, self.body.criterion.label, self.body.criterion.dimension)


class _RowsCheck(RuleCheck[bound.OnRows]):
    """Each row meets the bound or breaks it, and the violation is how many break it."""

    words: str

    @cached_property
    def _limits(self) -> Floats:
        return self._for_each(self.body.bound.at(self.k))

    @abstractmethod
    def _rows_meeting(self, limit: float) -> Bools: ...

    def violations(self) -> Floats:
        limits, which = np.unique(self._limits, return_inverse=True)
        return np.array([np.count_nonzero(~self._rows_meeting(limit)) for limit in limits], np.float64)[which]

    def evidence(self, iteration: int) -> Evidence:
        return Evidence(self.words, np.flatnonzero(~self._rows_meeting(self._limits[iteration])))


class SeparationCheck(_RowsCheck):
    words = "too near another cluster"

    @cached_property
    def _distances(self) -> Floats:
        return self.measured.to_other_clusters(self.body.metric, float(self._limits.max()))

    def _rows_meeting(self, limit: float) -> Bools:
        return meets(self._distances, ">" if self.body.strict else ">=", np.array([limit]))

    def margins(self) -> Iterator[Margin]:
        yield Margin(self.measured.separation(self.body.metric) - float(self._limits.max()), "separation")


class DispersionCheck(_RowsCheck):
    words = "too near another row of their cluster"

    @cached_property
    def _distances(self) -> Floats:
        return self.measured.to_own_cluster(self.body.metric, max(float(self._limits.max()), 0.0))

    def _is_enough(self, distances: Floats, limit: float) -> Bools:
        return meets(distances, ">" if self.body.strict else ">=", np.array([limit]))

    def _rows_meeting(self, limit: float) -> Bools:
        return self._is_enough(self._distances, limit) | (self.measured.labels < 0)

    def violations(self) -> Floats:
        """The pairs that are too near."""
        (limits, which), counts = np.unique(self._limits, return_inverse=True), []
        for limit in limits.tolist():
            suspects = ~self._rows_meeting(limit)
            chunks = distances_inside(self.body.metric, self.measured, suspects) if suspects.any() else ()
            counts.append(sum(np.count_nonzero(~self._is_enough(lengths, limit)) for lengths in chunks))
        return np.array(counts, np.float64)[which]

    def margins(self) -> Iterator[Margin]:
        yield Margin(dispersion(self.body.metric, self.measured) - float(self._limits.max()), "dispersion")


class NearestCheck(_RowsCheck):
    words = "no other member is near enough"

    @cached_property
    def _distances(self) -> Floats:
        limits = self._limits
        return self.measured.to_own_cluster(self.body.metric, float(limits.max()), float(limits.min()))

    @property
    def _is_singleton(self) -> Bools:
        """Or left out."""
        return np.r_[self.measured.sizes, 1][self.measured.labels] == 1

    def _rows_meeting(self, limit: float) -> Bools:
        is_near = meets(self._distances, "<" if self.body.strict else "<=", np.array([limit]))
        return is_near | self._is_singleton

    def margins(self) -> Iterator[Margin]:
        limit = float(self._limits.min())
        distances = self.measured.to_own_cluster(self.body.metric, limit)[~self._is_singleton]
        yield Margin(limit - float(distances.max(initial=0)), "nearest")


RULE_CHECKS: dict[type, type[RuleCheck[Any]]] = {
    bound.OnPairs: PairsCheck,
    bound.OnClusters: ClustersCheck,
    bound.OnSource: SourceCheck,
    bound.Spread: SpreadCheck,
    bound.CriterionBound: CriterionCheck,
    bound.Separation: SeparationCheck,
    bound.Dispersion: DispersionCheck,
    bound.Nearest: NearestCheck,
}


def check_of(rule: bound.Rule, checker: FormulaChecker) -> RuleCheck[Any]:
    return look_up(RULE_CHECKS, type(rule.body))(rule.body, rule.iterations, checker)
