"""Infeasible answers that cite the statements and rows on which they rest."""

from collections.abc import Iterable

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.argument import Argument
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import DERIVED, counted
from knowclust.compiler.terms.links import MustLinks
from knowclust.support.arrays import Ints, distinct, no_ints

BACKEND = "exact"


def refuted(kind: str, origins: Iterable[int], rows: Ints | None = None, words: str = "") -> Answer:
    statements = frozenset(map(int, origins)) - {DERIVED}
    rows = no_ints() if rows is None else rows
    return Answer("infeasible", BACKEND, refutation=Argument.of(statements, rows, kind, words))


def count_origins(model: Model) -> list[int]:
    return [rule.origin for rule in model.count_rules]


def must_origins(model: Model, rows: Ints | None = None) -> list[int]:
    """The statements that make the must-link components of these rows, or of all."""
    must, component = model[MustLinks], model.components.of_row
    own = must.origin if rows is None else must.origin[np.isin(component[must.a], component[rows])]
    others = [term.origin for term in model.terms if term is not must and len(term.must_links[0])]
    return distinct(np.concatenate([own, *others])).tolist()


def figure(value: float) -> str:
    return f"{int(value):,}" if float(value).is_integer() and abs(value) < 1e15 else f"{value:,.8g}"


def clique_words(count: int, k: int) -> str:
    return f"{count:,} rows that must all be apart, {counted(k, 'cluster')}"
