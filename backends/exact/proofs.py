"""Infeasible answers that say what they rest on."""

from collections.abc import Iterable

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.argument import Argument
from knowclust.compiler.normal import DERIVED, NormalForm
from knowclust.support.arrays import Ints, distinct, no_ints

BACKEND = "exact"


def refuted(kind: str, origins: Iterable[int], rows: Ints | None = None, words: str = "") -> Answer:
    statements = frozenset(map(int, origins)) - {DERIVED}
    rows = no_ints() if rows is None else rows
    return Answer("infeasible", BACKEND, refutation=Argument.of(statements, rows, kind, words))


def count_origins(form: NormalForm) -> list[int]:
    return [rule.origin for rule in form.count_rules]


def must_origins(form: NormalForm, rows: Ints | None = None) -> list[int]:
    """The statements that make the blocks of these rows, or of all."""
    if rows is None or not len(form.must):
        return distinct(form.must.origin).tolist()
    wanted = np.zeros(form.blocks.count, np.bool_)
    wanted[form.blocks.of_row[rows]] = True
    return distinct(form.must.origin[wanted[form.blocks.of_row[form.must.a]]]).tolist()


def counted(count: float, noun: str) -> str:
    return f"{figure(count)} {noun}{'' if count == 1 else 's'}"


def figure(value: float) -> str:
    return f"{int(value):,}" if float(value).is_integer() and abs(value) < 1e15 else f"{value:,.8g}"


def apart_words(count: int, k: int) -> str:
    return f"{count:,} rows that must all be apart, {counted(k, 'cluster')}"
