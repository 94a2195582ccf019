"""Changes that make an infeasible program feasible. Each is offered only with a verified clustering behind it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from knowclust.backends import exact
from knowclust.backends.conflict.fewest import fewest_to_drop
from knowclust.backends.conflict.judge import any_k_form, broken_origins, itemised, judge, only_links, share
from knowclust.backends.conflict.narrow import Edge
from knowclust.backends.conflict.nearest import Dial, bisected, dials, first_passing
from knowclust.backends.conflict.shrink import Core
from knowclust.backends.conflict.words import citing, link, listing, place, quoted
from knowclust.backends.exact.proofs import counted
from knowclust.compiler.normal import DERIVED, NormalForm
from knowclust.compiler.parts import CountRule, Links
from knowclust.compiler.program import Program, build
from knowclust.compiler.verify import verify
from knowclust.grammar.errors import Error
from knowclust.grammar.tree import Setting
from knowclust.support.arrays import Ints, distinct
from knowclust.support.budget import Budget

_MOST_SINGLE_DROPS = 3
_MOST_DIALS = 12
_LARGE = 5000  # With more rows, a question may take seconds, and only the quick proofs guide the search.


@dataclass(frozen=True)
class WayOut:
    """One change after which the whole program is feasible."""

    kind: Literal["bound", "clusters", "pairs", "statements"]
    sentence: str
    is_least: bool  # Proved: no nearer value, or no fewer to drop, would do.
    rewrite: tuple[int, str] | None = None  # A statement's origin, and its new text.
    statements: tuple[int, ...] = ()  # The origins of statements to drop.
    pairs: tuple[Edge, ...] = ()  # Pairs to drop: two rows, whether it is a must-link, and the origin.


class Ways:
    """Collects ways out in `found`, gentlest first, and in `leads` what is proved about others."""

    def __init__(self, program: Program, form: NormalForm, core: Core) -> None:
        self.program, self.form, self.core = program, form, core
        self.units = form.origins()
        self.count_line = DERIVED if program.clusters is None else program.clusters.origin
        self.found: list[WayOut] = []
        self.leads: dict[object, str] = {}
        self._thresholds: set[Dial] = set()  # Those whose steps before the first hope are proved to fail.
        self._closed: set[int] = set()  # The directions in which no other number of clusters can help.
        self._witnesses: list[Ints] = []
        self._all_but: dict[int, Ints] = {}  # For some statements, a clustering that breaks no other.

    def search(self, budget: Budget) -> None:
        """Cheap proofs say where to look. Then each search gets a share of the time that the last one left."""
        rules = [
            o for o in self.core.units[:_MOST_DIALS].tolist() if self.program.statements[o].kind == "rule"
        ]
        turnable = [dial for origin in rules for dial in dials(self.program, origin)][:_MOST_DIALS]
        starts = [
            (dial, self._first_hope(dial, share(budget, 0.2))) for dial in turnable if not budget.expired()
        ]
        leaps: list[Callable[[Budget], None]] = [
            partial(self._turn, dial, step) for dial, step in starts if step and dial.is_leap(step)
        ]
        searches: list[Callable[[Budget], None]] = [
            partial(self._turn, dial, step) for dial, step in starts if step and not dial.is_leap(step)
        ]
        if self.count_line in self.core.units:
            self._closed = {way for way in (1, -1) if self._is_closed(way, share(budget, 0.2))}
            hopes = {way: self._first_count(way, share(budget, 0.2)) for way in (1, -1)}
            searches += [
                partial(self._recount, direction, k) for direction, k in hopes.items() if k is not None
            ]
        if any(self.program.statements[origin].kind == "pairs" for origin in self.core.units.tolist()):
            searches.insert(0, self._drop_pairs)
        for search in [*leaps, self._drop_statements, *searches]:
            search(share(budget, 0.8 if self.form.n > _LARGE else 0.6))
            self.found.sort(key=lambda way: way.kind)
        if budget.remaining() > 0:
            self._drop_others(share(budget, 0.5))

    def _verified(self, labels: Ints, excused: set[int]) -> bool:
        """Whether the verifier finds only these statements broken."""
        if len(excused) == 1 and self._all_but.get(min(excused)) is labels:
            return True
        if any(breach.origin not in excused for breach in verify(self.program, labels).violations):
            return False
        self._witnesses.insert(0, labels)
        if len(excused) == 1:
            self._all_but[min(excused)] = labels
        return True

    def _apart_from(self, origin: int, units: Ints) -> NormalForm:
        return self.form.hard(units[units != origin])

    def _hopeless(self, form: NormalForm, budget: Budget) -> bool:
        """Whether a part of the conflict is soon refuted."""
        answer = (
            exact.refute_quickly(form.model, budget) if form.n > _LARGE else judge(form, share(budget, 0.3))
        )
        return answer is not None and answer.status == "infeasible"

    def _witness(self, form: NormalForm, budget: Budget) -> Ints | Literal[False] | None:
        """A clustering, False if there is none, or None if undecided."""
        hint = next((labels for labels in self._witnesses if labels.max() + 1 in form.counts), None)
        if hint is not None and form.n > _LARGE and len(broken_origins(form, hint)):
            hint = None  # It would be taken for the engine's near miss, and the engine's quick try left out.
        answer = judge(form, budget if form.n > _LARGE else share(budget, 0.5), hint)
        return False if answer.status == "infeasible" else answer.labels

    # ---- Another bound.

    def _first_hope(self, dial: Dial, budget: Budget) -> int | None:
        """The first step at which this conflict is no longer refuted."""
        others = self._apart_from(dial.origin, self.core.units)

        def hopeful(step: int) -> bool:
            turned = dial.turned(step)
            return turned is not None and not self._hopeless(others.plus([any_k_form(turned)]), budget)

        if not hopeful(dial.last):  # Then only an exact figure nearby can help, as in `size = 4`.
            steps = range(dial.whole_step, min(dial.last, 3 * dial.whole_step) + 1, dial.whole_step)
            return next(filter(hopeful, steps), None) if self.form.n <= _LARGE else None
        step, proved = first_passing(hopeful, 1, dial.last, dial.stride, budget) or (1, False)
        proved &= not dial.is_exact_figure
        if proved:
            self._thresholds.add(dial)
        if proved and 1 < step < dial.last:
            self.leads[dial] = f"no smaller change to that number than {quoted(dial.text(step))} can help"
        return step if proved else 1

    def _turn(self, dial: Dial, first: int, budget: Budget) -> None:
        others, passed = self._apart_from(dial.origin, self.units), {}
        spare = self._all_but.get(dial.origin)

        def works(step: int, by_search: bool = True) -> bool | None:
            if (turned := dial.turned(step)) is None:
                return False
            rule = any_k_form(turned)
            labels: Ints | Literal[False] | None = spare
            if spare is None or len(broken_origins(rule, spare)):
                labels = self._witness(others.plus([rule]), budget) if by_search else None
            if not isinstance(labels, np.ndarray):
                return labels
            passed[step] = turned, labels
            return True

        if budget.expired():
            return
        if spare is not None and self.form.n > _LARGE:
            # Searches near the threshold are the slowest, so start from what a known clustering achieves.
            found = first_passing(partial(works, by_search=False), first, dial.last, dial.stride, budget)
            found = found and bisected(works, first - 1, found[0], True, budget)
        elif spare is None and self._hopeless(others, budget):  # Another conflict would remain.
            self.leads.pop(dial, None)
            return
        else:
            found = first_passing(works, first, dial.last, dial.stride, budget)
        if found is None:
            return
        (turned, labels), text = passed[found[0]], dial.text(found[0])
        if self._verified(labels, {dial.origin}) and not verify(turned, labels).violations:
            sentence = f"{quoted(text)} would do, on {place(self.program, dial.origin)}"
            is_least = found[1] and (first == 1 or dial in self._thresholds)
            is_least &= found[0] == 1 or not dial.is_exact_figure
            sentence += "" if is_least else "; a nearer value may too"
            self.found.append(WayOut("bound", sentence, is_least, (dial.origin, text)))
            if is_least:
                self.leads.pop(dial, None)

    # ---- Another number of clusters.

    def _count_at(self, direction: int, step: int) -> int:
        assert self.program.clusters is not None
        low, high = min(self.program.clusters.low, self.form.n + 1), self.program.clusters.high
        return high + step if direction > 0 else low - step

    def _count_steps(self, direction: int) -> int:
        return self.form.n - self._count_at(1, 0) if direction > 0 else self._count_at(-1, 0) - 1

    def _with_counts(self, form: NormalForm, direction: int, first: int, last: int) -> NormalForm:
        low, high = sorted(self._count_at(direction, step) for step in (first, last))
        return replace(form, count_rules=(*form.count_rules, CountRule(low, high, DERIVED)))

    def _count_may_help(self, direction: int, budget: Budget, step: int) -> bool:
        others = self._apart_from(self.count_line, self.core.units)
        return not self._hopeless(self._with_counts(others, direction, 1, step), budget)

    def _is_closed(self, direction: int, budget: Budget) -> bool:
        last = self._count_steps(direction)
        return last < 1 or not (budget.expired() or self._count_may_help(direction, budget, last))

    def _first_count(self, direction: int, budget: Budget) -> int | None:
        if direction in self._closed or budget.expired():
            return None
        hopeful, last = partial(self._count_may_help, direction, budget), self._count_steps(direction)
        step, proved = first_passing(hopeful, 1, last, 1, budget) or (1, False)
        if proved and step > 1:
            k = counted(self._count_at(direction, step), "cluster")
            if -direction in self._closed:
                lead = (
                    f"as they stand, these rules {'need at least' if direction > 0 else 'allow at most'} {k}"
                )
            else:
                lead = f"no smaller {'rise' if direction > 0 else 'fall'} than to {k} can help"
            self.leads[direction] = lead
        return step if proved else 1

    def _recount(self, direction: int, first: int, budget: Budget) -> None:
        others, passed = self._apart_from(self.count_line, self.units), {}

        def works(step: int) -> bool | None:
            labels = self._witness(self._with_counts(others, direction, first, step), budget)
            if not isinstance(labels, np.ndarray):
                return labels
            passed[step] = labels
            return True

        if budget.expired() or self._hopeless(others, budget):
            return
        found = first_passing(works, first, self._count_steps(direction), 1, budget)
        if found is None or not self._verified(labels := passed[found[0]], {self.count_line}):
            return
        text = f"clusters {int(labels.max()) + 1}"
        if -direction in self._closed:
            extreme = f", and no {'fewer' if direction > 0 else 'more'}"
        else:  # The numbers that work need not be consecutive, and some may lie the other way.
            extreme = f", the nearest number {'above' if direction > 0 else 'below'}"
        sentence = f"`{text}` would do{extreme if found[1] else ''}"
        self.found.append(WayOut("clusters", sentence, found[1], (self.count_line, text)))
        if found[1]:
            self.leads.pop(direction, None)

    # ---- Dropping.

    def _drop_statements(self, budget: Budget) -> None:
        """The `clusters` line is changed rather than dropped, unless it is infeasible by itself."""
        for origin, labels in self._all_but.items():
            return self._offer_drop([origin], labels, True, budget)
        alone = self.core.units.tolist() == [self.count_line]
        droppable = self.units if alone else self.units[self.units != self.count_line]
        drop = fewest_to_drop(self.form, droppable, [self.core.units], budget)
        if drop is not None:
            self._offer_drop(drop.units.tolist(), drop.witness, drop.is_fewest, budget)

    def _drop_others(self, budget: Budget) -> None:
        """Where dropping one statement is enough, there is often a choice."""
        offered = [way.statements[0] for way in self.found if len(way.statements) == 1]
        others = [origin for origin in self.core.units.tolist() if origin not in (*offered, self.count_line)]
        for origin in others[::-1][: _MOST_SINGLE_DROPS - 1] if offered else ():
            if origin not in self._all_but:
                labels = self._witness(self._apart_from(origin, self.units), budget)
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
        if len(inputs.statements) > _LARGE:  # Too many to bind again, so go by the rows still linked.
            rest = self.form.hard(np.setdiff1d(self.units, origins))
            rows = distinct(np.r_[rest.must.a, rest.must.b, rest.cannot.a, rest.cannot.b])
            return len(rows) < program.n and (len(rest.counts) < program.n or not only_links(rest))
        dropped = {id(program.statements[origin].syntax) for origin in origins}
        try:
            left = build(replace(inputs, statements=[s for s in inputs.statements if id(s) not in dropped]))
        except Error:
            return True
        return left.n < program.n and (not left.n or judge(left.form.hard(), budget).labels is None)

    def _drop_pairs(self, budget: Budget) -> None:
        program = self.program
        files = [origin for origin, statement in enumerate(program.statements) if statement.kind == "pairs"]
        items, origin = itemised(self.form, np.array(files))
        drop = fewest_to_drop(items, np.arange(len(origin)), [], budget)
        if drop is None or not self._verified(drop.witness, set(origin[drop.units].tolist())):
            return
        links = Links.join([items.must, items.cannot])
        dropped = np.flatnonzero(np.isin(links.origin, drop.units))
        columns = links.a[dropped], links.b[dropped], dropped < len(items.must), origin[links.origin[dropped]]
        pairs = tuple(zip(*(column.tolist() for column in columns), strict=True))
        sources = listing(sorted({pair[3] for pair in pairs}), partial(citing, program))
        sentence = f"drop {counted(len(pairs), 'pair')} of {sources}"
        if len(pairs) > 1:
            sentence += ", the fewest that will do" if drop.is_fewest else ", though fewer may do"
        sentence += f": {listing(pairs, lambda pair: link(program, *pair[:3]), 5)}"
        self.found.append(WayOut("pairs", sentence, drop.is_fewest, pairs=pairs))
