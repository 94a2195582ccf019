"""Deciding many parts of one program."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from knowclust.backends import exact
from knowclust.backends.answer import Answer
from knowclust.compiler.bound import Rule, UndefinedError
from knowclust.compiler.lower import lower
from knowclust.compiler.lower.entries import never
from knowclust.compiler.lower.pairs import is_about_k
from knowclust.compiler.misses import find_misses
from knowclust.compiler.normal import DERIVED, NormalForm, Pending
from knowclust.compiler.parts import CountRule
from knowclust.compiler.program import Program
from knowclust.support.arrays import Ints, distinct
from knowclust.support.budget import Budget

_FEW_ROWS = 200


def share(budget: Budget, fraction: float) -> Budget:
    return budget.within(fraction * budget.remaining())


def _waits_for_k(rule: Rule) -> bool:
    return rule.weight is None and rule.uses_k and not is_about_k(rule)


def uses_k(program: Program) -> bool:
    return any(map(_waits_for_k, program.rules))


def any_k_form(program: Program) -> NormalForm:
    """The hard rules with no value of k folded into them, so that what fixes k can be dropped or changed."""
    if not uses_k(program):
        return program.form.hard()

    def at(rule: Rule, k: int) -> NormalForm:
        try:
            return NormalForm.of(lower(program.n, [rule], CountRule(k, k, DERIVED), program.objective))
        except UndefinedError:  # A k at which the rule divides by zero does not meet it.
            return NormalForm(program.n, count_rules=never(rule.origin))

    waiting = [
        Pending(partial(at, rule), int(rule.origin[0]), True) for rule in program.rules if _waits_for_k(rule)
    ]
    rest = [rule for rule in program.rules if not _waits_for_k(rule)]
    whole = NormalForm.of(lower(program.n, rest, program.clusters, program.objective))
    return replace(whole.hard(), pending=tuple(waiting))


def only_pairs(form: NormalForm) -> bool:
    """Whether the rules are all links, clauses and limits on k."""
    return not (len(form.cluster_rules) or len(form.spreads) or form.neighbours or form.pending)


def only_links(form: NormalForm) -> bool:
    return only_pairs(form) and not len(form.clauses)


def judge(form: NormalForm, budget: Budget, hint: Ints | None = None) -> Answer:
    """Decide a hard form. A few links among many rows take as long as the links do, not the rows."""
    if budget.expired():
        return Answer("unknown", "exact")
    budget = budget.silent()
    if form.n <= _FEW_ROWS or not only_pairs(form) or not len(form.counts):
        return exact.decide(form.model, budget, hint)
    linked: tuple[Any, ...] = (form.must, form.cannot, form.clauses.pairs)
    kept = np.zeros(form.n, np.bool_)
    for part in linked:
        kept[part.a] = kept[part.b] = True
    # Rows that no rule names matter only for filling clusters, so keep enough of them to fill all that are needed.
    enough = form.counts[min(np.searchsorted(form.counts, kept.sum()), len(form.counts) - 1)]
    kept[np.flatnonzero(~kept)[:enough]] = True
    rows = np.flatnonzero(kept)
    if 2 * len(rows) > form.n:
        return exact.decide(form.model, budget, hint)
    number = np.cumsum(kept) - 1
    must, cannot, pairs = (replace(part, a=number[part.a], b=number[part.b]) for part in linked)
    small = NormalForm(
        len(rows),
        count_rules=form.count_rules,
        must=must,
        cannot=cannot,
        clauses=replace(form.clauses, pairs=pairs),
    )
    answer = exact.decide(small.model, budget)
    if answer.labels is not None:
        return replace(answer, labels=np.where(kept, answer.labels[number], 0))
    if answer.refutation is not None:
        return replace(answer, refutation=replace(answer.refutation, rows=rows[answer.refutation.rows]))
    return answer


def broken_origins(form: NormalForm, labels: Ints) -> Ints:
    """The statements of a hard form that a clustering breaks."""
    k = int(labels.max()) + 1
    form = form.at(k)
    misses = find_misses(form, labels)
    singles = [rule.origin for rule in form.count_rules if not rule.low <= k <= rule.high or k in rule.banned]
    singles += [
        rule.origin for rule, rows in zip(form.neighbours, misses.neighbours, strict=True) if len(rows)
    ]
    return distinct(
        np.r_[
            form.must.origin[misses.must],
            form.cannot.origin[misses.cannot],
            form.clauses.formulas.origin[misses.clauses > 0],
            form.cluster_rules.formulas.origin[misses.rules.owners],
            form.spreads.origin[misses.spreads > 0],
            np.array(singles, np.int64),
        ]
    )


def itemised(form: NormalForm, statements: Ints) -> tuple[NormalForm, Ints]:
    """The form with each link, clause and formula of these statements as a statement of its own.

    Everything else gets the origin DERIVED, and so is never dropped. Also returns each new origin's old one.
    """
    old: list[Ints] = []

    def renumber(origin: Ints) -> Ints:
        chosen, first = np.isin(origin, statements), sum(map(len, old))
        old.append(origin[chosen])
        return np.where(chosen, first + np.cumsum(chosen) - 1, DERIVED)

    clauses, rules = form.clauses, form.cluster_rules
    items = replace(
        form,
        must=replace(form.must, origin=renumber(form.must.origin)),
        cannot=replace(form.cannot, origin=renumber(form.cannot.origin)),
        clauses=replace(
            clauses, formulas=replace(clauses.formulas, origin=renumber(clauses.formulas.origin))
        ),
        cluster_rules=replace(
            rules, formulas=replace(rules.formulas, origin=renumber(rules.formulas.origin))
        ),
        spreads=replace(form.spreads, origin=renumber(form.spreads.origin)),
        count_rules=tuple(replace(rule, origin=DERIVED) for rule in form.count_rules),
        neighbours=tuple(replace(rule, origin=DERIVED) for rule in form.neighbours),
        pending=tuple(Pending(partial(_derived, rule), DERIVED, True) for rule in form.pending),
    )
    return items, np.concatenate(old)


def _derived(rule: Pending, k: int) -> NormalForm:
    return itemised(rule.lower(k), np.zeros(0, np.int64))[0]
