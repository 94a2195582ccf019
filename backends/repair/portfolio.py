"""One repair with k fixed: the methods in order, from the quickest to the most general.

Each relaxation gives a bound, and labels that are the answer if they happen to meet the other rules too. Whatever
labels a method gives are judged by every term, so none is ever left out.
"""

import math
from contextlib import suppress
from functools import cached_property

import numpy as np

from knowclust.backends import cpsat, exact
from knowclust.backends.repair import aggregated, forest, integer_program, regions, transportation
from knowclust.backends.repair.bounds import lower_bound
from knowclust.backends.repair.instance import Finding, Instance
from knowclust.backends.repair.search_tree import SearchTree
from knowclust.compiler.terms.linear import Linear
from knowclust.support.arrays import Ints
from knowclust.support.interrupt import Stopped


def repair_at(instance: Instance) -> Finding:
    portfolio = _Portfolio(instance)
    with suppress(Stopped):
        portfolio.run()
    labels = portfolio.witness if portfolio.labels is None else portfolio.labels
    return Finding(labels, portfolio.bound)


class _Portfolio:
    def __init__(self, instance: Instance) -> None:
        self.instance, self.hard = instance, instance.hard
        self.budget, self.tuning = instance.budget, instance.tuning
        self.cells = instance.components.count * instance.k
        self.labels: Ints | None = None  # The best repair so far.
        self.moved, self.bound = math.inf, float(instance.forced)
        self.is_cheapest = False
        self.near_miss = instance.start  # Where the search starts, while there is no repair.
        self.witness: Ints | None = None  # Any valid labels, in case time runs out.
        self.is_aggregated = self.is_searched = self.is_solved = False

    def run(self) -> None:
        quick = [self._by_search_tree, self._by_links_and_sizes, self._refute]
        # On a tiny table CP-SAT ends before the search's kernels have loaded.
        is_tiny = self.cells <= self.tuning.tiny_cells
        slower = [self._by_aggregation, self._by_cpsat if is_tiny else self._by_regional_search]
        witness = [self._find_witness]
        is_short = self.budget.remaining() < self.tuning.short_seconds
        last = [self._by_search, self._decide]
        self.bound = lower_bound(self.instance)
        for method in quick + (witness + slower if is_short else slower + witness) + last:
            if self.labels is None and self.bound < math.inf and not self.budget.expired():
                method()
        # Then fewer moves, or a proof that there are none.
        for method in (self._by_aggregation, self._by_search, self._by_cpsat):
            if self.bound < self.moved < math.inf and not self.budget.expired():
                method()
        has_ties = self.moved > 0 and not self.is_cheapest
        if self.labels is not None and has_ties and not self.budget.expired() and self._is_small:
            self.labels = integer_program.least_cost(self.instance, self.labels)

    @cached_property
    def _is_small(self) -> bool:
        return self.cells <= self.tuning.cpsat_terms and cpsat.fits(
            self.instance.model, self.tuning.cpsat_terms
        )

    @property
    def _is_near(self) -> bool:
        return self.bound - self.instance.forced <= self.tuning.few_moves

    def _take(self, finding: Finding) -> None:
        """Its labels must meet the rules."""
        self.bound = max(self.bound, finding.bound)
        if finding.labels is not None and (moved := self.instance.moved(finding.labels)) < self.moved:
            self.labels, self.moved, self.is_cheapest = finding.labels, moved, finding.is_cheapest

    def _offer(self, labels: Ints) -> None:
        """Labels that may break rules."""
        if self.hard.is_met_by(self.instance.clustering(labels)):
            # With many components, and no soft rule, CP-SAT too would go by the previous centres.
            is_plain = not self.instance.model.has_soft and len(labels) > self.tuning.exact_components
            self._take(Finding(labels, self.bound, is_plain))
        else:
            self.near_miss = labels

    def _by_search_tree(self) -> None:
        instance, few = self.instance, self.tuning.few_violations
        violations = len(instance.divided) + sum(map(len, instance.violated_at_start))
        if violations <= few and self.bound - instance.forced <= few * instance.components.sizes.max():
            self._take(SearchTree(instance).search(self.bound))

    def _by_links_and_sizes(self) -> None:
        """The polynomial cases."""
        self.budget.progress("repairing links and sizes", None)
        instance, limits = self.instance, self.hard[Linear]
        a, b = forest.cannot_links(instance)
        has_sizes, candidates = bool(limits.is_size.any()), [instance.start]
        if (a == b).any():
            self.bound = math.inf
            return
        if instance.k > 1 and (len(a) or instance.components.count < self.hard.n):
            relaxations = [(np.zeros(instance.k), 0.0), *([transportation.multipliers(instance)] * has_sizes)]
            found = [(forest.repair_links(instance, a, b, prices), paid) for prices, paid in relaxations]
            self.bound = max(self.bound, *(bound - paid for (_, bound), paid in found))
            candidates = [labels for (labels, _), _ in found]
        for labels in reversed(candidates):
            labels = transportation.repair_sizes(instance, labels) if has_sizes else labels
            self._offer(instance.with_none_empty(labels))

    def _refute(self) -> None:
        if exact.refute_quickly(self.hard, self.budget):
            self.bound = math.inf

    def _by_aggregation(self) -> None:
        if not (self.is_aggregated or (self.labels is None and self._is_near)):
            self.is_aggregated = True
            self.budget.progress("counting what must move", None)
            start = self.instance.start if self.instance.is_free.all() else self.near_miss
            finding = aggregated.repair_sums(self.instance, start)
            self.bound = max(self.bound, finding.bound)
            if finding.labels is not None:
                self._offer(finding.labels)

    def _by_cpsat(self) -> None:
        if self._is_small and not self.is_solved:
            self.is_solved = True
            self.budget.progress("looking for the fewest moves", None)
            hint = self.near_miss if self.labels is None else self.labels
            self._take(integer_program.fewest_moves(self.instance, hint, self.bound))

    def _by_regional_search(self) -> None:
        """If a few moves may do, the rules alone show where: before the search if that is quick, else if it fails."""
        instance, start = self.instance, self.near_miss
        clusters = regions.neighbouring_clusters(instance, start)
        is_quick = self._is_near and instance.k <= self.tuning.first_clusters
        if not is_quick and len(clusters) < instance.k:
            self._offer(regions.improved(instance, start, clusters))
        if (
            self.labels is None
            and self._is_near
            and (first := regions.first_repair(instance, start)) is not None
        ):
            clusters = np.union1d(clusters, [start[first != start], first[first != start]])
            self._offer(regions.improved(instance, first, clusters))
        elif is_quick and len(clusters) < instance.k:
            self._offer(regions.improved(instance, start, clusters))
        self.is_searched = self.labels is not None

    def _by_search(self) -> None:
        if not self.is_searched:
            self.budget.progress("moving rows", None)
            start = self.near_miss if self.labels is None else self.labels
            self._offer(regions.improved(self.instance, start, np.arange(self.instance.k)))
            self.is_searched = self.labels is not None

    def _find_witness(self) -> None:
        """What follows takes long on a large table, so first meet the rules in any way that comes easily."""
        if answer := exact.decide_lightly(self.hard, self.budget.share(self.tuning.witness_time)):
            if answer.labels is None:
                self.bound = math.inf
            else:
                self.witness = regions.matched(self.instance, answer.labels)

    def _decide(self) -> None:
        """Meet the rules by whatever means, or prove that none will."""
        hint = self.near_miss if self.witness is None else self.witness
        answer = exact.decide(self.hard, self.budget, self.instance.clustering(hint).labels)
        if answer.labels is not None:
            self._take(Finding(regions.matched(self.instance, answer.labels), self.bound))
        elif answer.status == "infeasible":
            self.bound = math.inf
