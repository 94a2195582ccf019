"""Changes that make an infeasible program feasible. Each is offered only with a verified clustering behind it.

A bound, or k, is moved in two galloping searches. The first finds how far it must move before the conflict alone is
no longer refuted, and the second goes on from there until the whole program has a witness.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from knowclust.backends import exact
from knowclust.backends.conflict.adjustments import Adjustment, adjustments, bisection, galloping_search
from knowclust.backends.conflict.mcs import minimum_correction_set
from knowclust.backends.conflict.mus import Core
from knowclust.backends.conflict.subsets import (
    Edge,
    HardLinks,
    at_any_k,
    decide,
    itemised,
    only_links,
    share,
    violated_origins,
)
from knowclust.backends.conflict.tuning import ConflictTuning
from knowclust.backends.conflict.words import citing, link, listing, place, quoted
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.model.term import DERIVED, counted
from knowclust.compiler.program import Program, build
from knowclust.compiler.verify import verify
from knowclust.grammar.errors import Error
from knowclust.grammar.tree import Setting
from knowclust.support.arrays import Ints, distinct
from knowclust.support.budget import Budget

_MOST_SINGLE_DROPS = 3

Search = Callable[[Budget], None]


@dataclass(frozen=True)
class WayOut:
    """One change after which the whole program is feasible."""

    kind: Literal["bound", "clusters", "pairs", "statements"]
    sentence: str
    is_least: bool  # Proved: no nearer value, or no fewer to drop, would do.
    rewrite: tuple[int, str] | None = None  # A statement's origin, and its new text.
    statements: tuple[int, ...] = ()  # The origins of statements to drop.
    pairs: tuple[Edge, ...] = ()  # Pairs to drop: two rows, whether it is a must-link, and the origin.


class WaysOut:
    """Collects ways out in `found`, gentlest first, and in `proved_limits` what is proved about others."""

    def __init__(self, program: Program, model: Model, core: Core, tuning: ConflictTuning) -> None:
        self.program, self.model, self.core, self.tuning = program, model, core.origins, tuning
        self.origins, self.is_large = model.origins(), model.n > tuning.large_rows
        self.count_line = DERIVED if program.clusters is None else program.clusters.origin
        self.found: list[WayOut] = []
        self.proved_limits: dict[Adjustment | int, str] = {}  # By adjustment, or by the direction of k.
        self._closed: set[int] = set()  # The directions in which no other number of clusters can help.
        self._witnesses: list[Clustering] = []
        self._all_but: dict[int, Ints] = {}  # For some statements, a clustering that violates no other.

    def search(self, budget: Budget) -> None:
        """Cheap proofs say where to look. Then each search gets a share of the time that the last one left."""
        most, statements = self.tuning.adjustments, self.program.statements
        rules = [origin for origin in self.core[:most].tolist() if statements[origin].kind == "rule"]
        coarse: list[Search] = []
        searches: list[Search] = []
        if any(statements[origin].kind == "pairs" for origin in self.core.tolist()):
            searches.append(self._drop_pairs)
        for change in [change for origin in rules for change in adjustments(self.program, origin)][:most]:
            if not budget.expired() and (start := self._first_unrefuted_step(change, share(budget, 0.2))):
                (coarse if change.is_coarse(start[0]) else searches).append(
                    partial(self._adjust, change, *start)
                )
        if self.count_line in self.core:
            self._closed = {way for way in (1, -1) if self._is_closed(way, share(budget, 0.2))}
            for direction in (1, -1):
                if direction not in self._closed and not budget.expired():
                    first = self._first_unrefuted_count(direction, share(budget, 0.2))
                    searches.append(partial(self._change_k, direction, first))
        for search in [*coarse, self._drop_statements, *searches]:
            search(share(budget, 0.8 if self.is_large else 0.6))
            self.found.sort(key=lambda way: way.kind)
        if budget.remaining() > 0:
            self._drop_others(share(budget, 0.5))

    def _verified(self, labels: Ints, excused: set[int]) -> bool:
        """Whether the verifier finds only these statements violated."""
        if len(excused) == 1 and self._all_but.get(min(excused)) is labels:
            return True
        if any(violation.origin not in excused for violation in verify(self.program, labels).violations):
            return False
        self._witnesses.insert(0, Clustering.of(labels))
        if len(excused) == 1:
            self._all_but[min(excused)] = labels
        return True

    def _apart_from(self, origin: int, origins: Ints) -> Model:
        return self.model.hard(origins[origins != origin])

    def _is_refuted(self, model: Model, budget: Budget) -> bool:
        """Whether it is soon proved infeasible."""
        answer = exact.refute_quickly(model, budget) if self.is_large else decide(model, share(budget, 0.3))
        return answer is not None and answer.status == "infeasible"

    def _witness(self, model: Model, budget: Budget) -> Ints | Literal[False] | None:
        """A clustering, False if there is none, or None if undecided."""
        hint = next((witness for witness in self._witnesses if witness.k in model.counts), None)
        if hint is not None and self.is_large and len(violated_origins(model, hint)):
            hint = (
                None  # It would be taken for the best that the local search can do, which would be left out.
            )
        budget = budget if self.is_large else share(budget, 0.5)
        answer = decide(model, budget, None if hint is None else hint.labels)
        return False if answer.status == "infeasible" else answer.labels

    # ---- Another bound.

    def _first_unrefuted_step(self, change: Adjustment, budget: Budget) -> tuple[int, bool] | None:
        """Where to start looking, if anywhere, and whether every step before it is proved to fail."""
        others = self._apart_from(change.origin, self.core)

        def may_help(step: int) -> bool:
            changed = change.at(step)
            return changed is not None and not self._is_refuted(others.plus(at_any_k(changed)), budget)

        if not may_help(change.last):  # Then only an equality with a value nearby can, as in `size = 4`.
            steps = range(change.whole_step, min(change.last, 3 * change.whole_step) + 1, change.whole_step)
            return (
                None if self.is_large else next(((step, step == 1) for step in steps if may_help(step)), None)
            )
        step, proved = galloping_search(may_help, 1, change.last, change.stride, budget) or (1, False)
        if not proved or change.is_equality:
            return 1, True
        if 1 < step < change.last:
            self.proved_limits[change] = (
                f"no smaller change to that number than {quoted(change.text(step))} can help"
            )
        return step, True

    def _adjust(self, change: Adjustment, first: int, none_before: bool, budget: Budget) -> None:
        others, passed = self._apart_from(change.origin, self.origins), {}
        spare = self._all_but.get(change.origin)

        def works(step: int, by_search: bool = True) -> bool | None:
            if (changed := change.at(step)) is None:
                return False
            rule = at_any_k(changed)
            labels: Ints | Literal[False] | None = spare
            if spare is None or len(violated_origins(rule, Clustering.of(spare))):
                labels = self._witness(others.plus(rule), budget) if by_search else None
            if not isinstance(labels, np.ndarray):
                return labels
            passed[step] = changed, labels
            return True

        if budget.expired():
            return
        if spare is not None and self.is_large:
            # Searches near the threshold are the slowest, so start from what a known clustering achieves.
            found = galloping_search(
                partial(works, by_search=False), first, change.last, change.stride, budget
            )
            found = found and bisection(works, first - 1, found[0], True, budget)
        elif spare is None and self._is_refuted(others, budget):  # Another conflict would remain.
            self.proved_limits.pop(change, None)
            return
        else:
            found = galloping_search(works, first, change.last, change.stride, budget)
        if found is None:
            return
        (changed, labels), text = passed[found[0]], change.text(found[0])
        if self._verified(labels, {change.origin}) and not verify(changed, labels).violations:
            sentence = f"{quoted(text)} would do, on {place(self.program, change.origin)}"
            is_least = found[1] and none_before and (found[0] == 1 or not change.is_equality)
            sentence += "" if is_least else "; a nearer value may too"
            self.found.append(WayOut("bound", sentence, is_least, (change.origin, text)))
            if is_least:
                self.proved_limits.pop(change, None)

    # ---- Another number of clusters.

    def _count_at(self, direction: int, step: int) -> int:
        assert self.program.clusters is not None
        low, high = min(self.program.clusters.low, self.model.n + 1), self.program.clusters.high
        return high + step if direction > 0 else low - step

    def _count_steps(self, direction: int) -> int:
        return self.model.n - self._count_at(1, 0) if direction > 0 else self._count_at(-1, 0) - 1

    def _with_counts(self, model: Model, direction: int, first: int, last: int) -> Model:
        low, high = sorted(self._count_at(direction, step) for step in (first, last))
        return model.plus(CountRule(low, high))

    def _count_may_help(self, direction: int, budget: Budget, step: int) -> bool:
        others = self._apart_from(self.count_line, self.core)
        return not self._is_refuted(self._with_counts(others, direction, 1, step), budget)

    def _is_closed(self, direction: int, budget: Budget) -> bool:
        last = self._count_steps(direction)
        return last < 1 or not (budget.expired() or self._count_may_help(direction, budget, last))

    def _first_unrefuted_count(self, direction: int, budget: Budget) -> int:
        may_help, last = partial(self._count_may_help, direction, budget), self._count_steps(direction)
        step, proved = galloping_search(may_help, 1, last, 1, budget) or (1, False)
        if proved and step > 1:
            k = counted(self._count_at(direction, step), "cluster")
            need, move = ("need at least", "rise") if direction > 0 else ("allow at most", "fall")
            if -direction in self._closed:
                self.proved_limits[direction] = f"as they stand, these rules {need} {k}"
            else:
                self.proved_limits[direction] = f"no smaller {move} than to {k} can help"
        return step if proved else 1

    def _change_k(self, direction: int, first: int, budget: Budget) -> None:
        others, passed = self._apart_from(self.count_line, self.origins), {}

        def works(step: int) -> bool | None:
            labels = self._witness(self._with_counts(others, direction, first, step), budget)
            if not isinstance(labels, np.ndarray):
                return labels
            passed[step] = labels
            return True

        if budget.expired() or self._is_refuted(others, budget):
            return
        found = galloping_search(works, first, self._count_steps(direction), 1, budget)
        if found is None or not self._verified(labels := passed[found[0]], {self.count_line}):
            return
        text = f"clusters {Clustering.of(labels).k}"
        if -direction in self._closed:
            extreme = f", and no {'fewer' if direction > 0 else 'more'}"
        else:  # The numbers that work need not be consecutive, and some may lie the other way.
            extreme = f", the nearest number {'above' if direction > 0 else 'below'}"
        sentence = f"`{text}` would do{extreme if found[1] else ''}"
        self.found.append(WayOut("clusters", sentence, found[1], (self.count_line, text)))
        if found[1]:
            self.proved_limits.pop(direction, None)

    # ---- Dropping.

    def _drop_statements(self, budget: Budget) -> None:
        """The `clusters` line is changed rather than dropped, unless it is infeasible by itself."""
        for origin, labels in self._all_but.items():
            return self._offer_drop([origin], labels, True, budget)
        alone = self.core.tolist() == [self.count_line]
        droppable = self.origins if alone else self.origins[self.origins != self.count_line]
        drop = minimum_correction_set(self.model, droppable, [self.core], budget)
        if drop is not None:
            self._offer_drop(drop.origins.tolist(), drop.witness, drop.is_minimum, budget)

    def _drop_others(self, budget: Budget) -> None:
        """Where dropping one statement is enough, there is often a choice."""
        offered = [way.statements[0] for way in self.found if len(way.statements) == 1]
        others = [origin for origin in self.core.tolist() if origin not in (*offered, self.count_line)]
        for origin in others[::-1][: _MOST_SINGLE_DROPS - 1] if offered else ():
            if origin not in self._all_but:
                labels = self._witness(self._apart_from(origin, self.origins), budget)
                if not (isinstance(labels, np.ndarray) and self._verified(labels, {origin})):
                    continue
            self._offer_drop([origin], self._all_but[origin], True, budget)

    def _offer_drop(self, origins: list[int], witness: Ints, is_least: bool, budget: Budget) -> None:
        if self._verified(witness, set(origins)):
            sentence = f"drop {listing(origins, partial(citing, self.program), 5)}"
            sentence += "; no fewer rules will do" if is_least and len(origins) > 1 else ""
            if self._takes_rows_away(origins, budget):
                sentence += ", but keep every row by listing them with `points`"
            self.found.append(WayOut("statements", sentence, is_least, statements=tuple(origins)))

    def _takes_rows_away(self, origins: list[int], budget: Budget) -> bool:
        """Where the rows are just the names that rules mention: whether too few would be left."""
        program, inputs = self.program, self.program.inputs
        settings = {statement.name for statement in inputs.statements if isinstance(statement, Setting)}
        if inputs.data is not None or settings & {"data", "points"}:
            return False
        if (
            len(inputs.statements) > self.tuning.large_rows
        ):  # Too many to bind again, so go by the rows still linked.
            rest = self.model.hard(np.setdiff1d(self.origins, origins))
            links = HardLinks.of(rest)
            rows = distinct(np.r_[links.a, links.b])
            return len(rows) < program.n and (len(rest.counts) < program.n or not only_links(rest))
        dropped = {id(program.statements[origin].syntax) for origin in origins}
        try:
            left = build(replace(inputs, statements=[s for s in inputs.statements if id(s) not in dropped]))
        except Error:
            return True
        return left.n < program.n and (not left.n or decide(left.model.hard(), budget).labels is None)

    def _drop_pairs(self, budget: Budget) -> None:
        program = self.program
        files = [origin for origin, statement in enumerate(program.statements) if statement.kind == "pairs"]
        items, origin = itemised(self.model, np.array(files))
        drop = minimum_correction_set(items, np.arange(len(origin)), [], budget)
        if drop is None or not self._verified(drop.witness, set(origin[drop.origins].tolist())):
            return
        links = HardLinks.of(items)
        dropped = links.take(np.isin(links.origin, drop.origins))
        pairs = tuple(replace(dropped, origin=origin[dropped.origin]).edges())
        sources = listing(sorted({pair[3] for pair in pairs}), partial(citing, program))
        sentence = f"drop {counted(len(pairs), 'pair')} of {sources}"
        if len(pairs) > 1:
            sentence += ", the fewest that will do" if drop.is_minimum else ", though fewer may do"
        sentence += f": {listing(pairs, lambda pair: link(program, *pair[:3]), 5)}"
        self.found.append(WayOut("pairs", sentence, drop.is_minimum, pairs=pairs))
