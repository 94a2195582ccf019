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
from knowclust.backends.answer import Answer
from knowclust.backends.conflict.changes import (
    BoundChange,
    Change,
    CountChange,
    bisection,
    bound_changes,
    galloping_search,
)
from knowclust.backends.conflict.mcs import minimum_correction_set
from knowclust.backends.conflict.mus import Core
from knowclust.backends.conflict.subsets import (
    Edge,
    HardLinks,
    decide,
    itemised,
    only_links,
    violated_origins,
)
from knowclust.backends.conflict.tuning import ConflictTuning
from knowclust.backends.conflict.words import citing, link, listing, place, quoted
from knowclust.backends.repair.move_bounds import bounded_moves, fewest_moves, settled_by
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import DERIVED, counted
from knowclust.compiler.program import Program, build
from knowclust.compiler.verify import verify
from knowclust.grammar.errors import Error
from knowclust.grammar.tree import Option, Setting
from knowclust.support.arrays import Ints, distinct
from knowclust.support.budget import Budget

_MOST_SINGLE_DROPS = 3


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
        self.proved_limits: dict[Change, str] = {}
        self._closed: set[int] = set()  # The directions in which no other number of clusters can help.
        self._witnesses: list[Clustering] = []
        self._all_but: dict[int, Ints] = {}  # For some statements, a clustering that violates no other.
        self._repairs: dict[Model, Answer] = {}

    def search(self, budget: Budget) -> None:
        """Cheap proofs say where to look. Then each search gets a share of the time that the last one left."""
        starts = {}
        for change in self._changes():
            if budget.expired():
                break
            if (start := self._first_unrefuted(change, budget.share(0.2))) is not None:
                starts[change] = start
            elif isinstance(change, CountChange):
                self._closed.add(change.direction)
        searches: list[Callable[[Budget], None]] = [self._drop_statements]
        if any(self.program.statements[origin].kind == "pairs" for origin in self.core.tolist()):
            searches.append(self._drop_pairs)
        for change, start in starts.items():
            self._note_limit(change, *start)
            is_easy = isinstance(change, BoundChange) and change.is_coarse(start[0])
            position = searches.index(self._drop_statements) if is_easy else len(searches)
            searches.insert(position, partial(self._find_nearest, change, *start))
        for search in searches:
            search(budget.share(0.8 if self.is_large else 0.6))
            self.found.sort(key=lambda way: way.kind)
        if budget.remaining() > 0:
            self._drop_others(budget.share(0.5))

    def _verified(self, labels: Ints, waived: set[int]) -> bool:
        """Whether the verifier finds only these statements violated."""
        if len(waived) == 1 and self._all_but.get(min(waived)) is labels:
            return True
        if any(violation.origin not in waived for violation in verify(self.program, labels).violations):
            return False
        self._witnesses.insert(0, Clustering.of(labels))
        if len(waived) == 1:
            self._all_but[min(waived)] = labels
        return True

    def _apart_from(self, origin: int, origins: Ints) -> Model:
        """Of the `clusters` line only the count goes: rows still have to reach their centres."""
        others = self.model.hard(origins[origins != origin])
        return (
            others.with_terms(self.model.hard([*origins, origin]).terms)
            if origin == self.count_line
            else others
        )

    def _is_refuted(self, model: Model, budget: Budget) -> bool:
        """Whether it is soon proved infeasible."""
        answer = exact.refute_quickly(model, budget) if self.is_large else decide(model, budget.share(0.3))
        return answer is not None and answer.status == "infeasible"

    def _by_repair(self, others: Model, rules: Model, budget: Budget) -> Answer | None:
        """Where the rules bound the moves, one repair of the others answers for every value of the bound."""
        if (
            not (bounds := bounded_moves(rules))
            or others.components.count <= self.tuning.unrepaired_components
        ):
            return None
        if others not in self._repairs:
            self._repairs[others] = fewest_moves(others, bounds[0][0], budget.silent())
        return settled_by(self._repairs[others], others.plus(rules))

    def _witness(self, model: Model, budget: Budget) -> Ints | Literal[False] | None:
        """A clustering, False if there is none, or None if undecided."""
        hint = next((witness for witness in self._witnesses if witness.count in model.counts), None)
        if hint is not None and self.is_large and len(violated_origins(model, hint)):
            hint = None  # It would stand in for the local search, which should run.
        budget = budget if self.is_large else budget.share(0.5)
        answer = decide(model, budget, None if hint is None else hint.labels)
        return False if answer.status == "infeasible" else answer.labels

    # ---- Another bound, or another number of clusters.

    def _changes(self) -> list[Change]:
        program, most = self.program, self.tuning.bound_changes
        rules = [origin for origin in self.core[:most].tolist() if program.statements[origin].kind == "rule"]
        changes: list[Change] = [change for origin in rules for change in bound_changes(program, origin)]
        if program.clusters is None or self.count_line not in self.core:
            return changes[:most]
        return changes[:most] + [
            CountChange(min(program.n, self.model.candidates or program.n), program.clusters, way)
            for way in (1, -1)
        ]

    def _first_unrefuted(self, change: Change, budget: Budget) -> tuple[int, bool] | None:
        """The step to start from, if any may help, and whether every step before it is proved to fail."""
        others = self._apart_from(change.origin, self.core)

        def may_help(step: int) -> bool:
            if (rules := change.rules(1, step)) is None:
                return False
            if repaired := self._by_repair(others, rules, budget):
                return repaired.status != "infeasible"
            return not self._is_refuted(others.plus(rules), budget)

        if change.last < 1 or not may_help(change.last):
            nearby = next(filter(may_help, () if self.is_large else change.nearby_steps), None)
            return None if nearby is None else (nearby, nearby == 1)
        step, proved = galloping_search(may_help, 1, change.last, change.stride, budget) or (1, False)
        return step if proved and not change.is_equality else 1, True

    def _note_limit(self, change: Change, step: int, none_before: bool) -> None:
        if step == 1 or not none_before or (isinstance(change, BoundChange) and step == change.last):
            return
        if isinstance(change, BoundChange):
            limit = f"no smaller change to that number than {quoted(change.text(step))} can help"
        else:
            k = counted(change.k(step), "cluster")
            need, move = ("need at least", "rise") if change.direction > 0 else ("allow at most", "fall")
            limit = f"no smaller {move} than to {k} can help"
            if -change.direction in self._closed:
                limit = f"as they stand, these rules {need} {k}"
        self.proved_limits[change] = limit

    def _find_nearest(self, change: Change, first: int, none_before: bool, budget: Budget) -> None:
        others, witnesses = self._apart_from(change.origin, self.origins), {}
        spare = self._all_but.get(change.origin) if isinstance(change, BoundChange) else None

        def works(step: int, by_search: bool = True) -> bool | None:
            if (rules := change.rules(first, step)) is None:
                return False
            labels: Ints | Literal[False] | None = spare
            if repaired := self._by_repair(others, rules, budget):
                labels = False if repaired.status == "infeasible" else repaired.labels
            elif spare is None or len(violated_origins(rules, Clustering.of(spare))):
                labels = self._witness(others.plus(rules), budget) if by_search else None
            if not isinstance(labels, np.ndarray):
                return labels
            witnesses[step] = labels
            return True

        if budget.expired():
            return
        if spare is None and self._is_refuted(others, budget):  # Another conflict would remain.
            if isinstance(change, BoundChange):
                self.proved_limits.pop(change, None)
            return
        # Searches near the threshold are the slowest, so start from what a known clustering achieves.
        from_spare = spare is not None and self.is_large
        test = partial(works, by_search=not from_spare)
        found = galloping_search(test, first, change.last, change.stride, budget)
        if found and from_spare:
            found = bisection(works, first - 1, found[0], True, budget)
        if found and self._verified(labels := witnesses[found[0]], {change.origin}):
            is_least = found[1] and none_before and (found[0] == 1 or not change.is_equality)
            self._offer_change(change, found[0], labels, is_least)

    @property
    def _source_words(self) -> str:
        """What follows the count on the `clusters` line."""
        line = self.program.statements[self.count_line].syntax
        options = [value.span for value in getattr(line, "values", ()) if isinstance(value, Option)]
        return f" {options[0].to(options[-1]).text}" if options else ""

    def _offer_change(self, change: Change, step: int, witness: Ints, is_least: bool) -> None:
        if isinstance(change, CountChange):
            text = f"clusters {Clustering.of(witness).count}{self._source_words}"
            beyond, side = ("fewer", "above") if change.direction > 0 else ("more", "below")
            extreme = (
                f", and no {beyond}" if -change.direction in self._closed else f", the nearest number {side}"
            )
            way = WayOut("clusters", f"`{text}` would do{extreme if is_least else ''}", is_least)
        elif (changed := change.at(step)) is not None and not verify(changed, witness).violations:
            text, doubt = change.text(step), "" if is_least else "; a nearer value may too"
            way = WayOut(
                "bound", f"{quoted(text)} would do, on {place(self.program, change.origin)}{doubt}", is_least
            )
        else:
            return
        self.found.append(replace(way, rewrite=(change.origin, text)))
        if is_least:
            self.proved_limits.pop(change, None)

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
            sentence = f"drop {citing(self.program, origins, 5)}"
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
        if len(inputs.statements) > self.tuning.large_rows:  # Too many to bind again, so go by the links.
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
        sources = citing(program, sorted({pair[3] for pair in pairs}), 8)
        sentence = f"drop {counted(len(pairs), 'pair')} of {sources}"
        if len(pairs) > 1:
            sentence += ", the fewest that will do" if drop.is_minimum else ", though fewer may do"
        sentence += f": {listing(pairs, lambda pair: link(program, *pair[:3]), 5)}"
        self.found.append(WayOut("pairs", sentence, drop.is_minimum, pairs=pairs))
