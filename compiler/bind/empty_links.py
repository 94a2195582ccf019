"""A link to an empty cell holds. Under `not`, or as one of several alternatives, that is refused as ambiguous."""

from dataclasses import dataclass

import numpy as np

from knowclust.compiler.bound import Fact, Formula, Junction, Link, Quantifier, each_iteration, leaves
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Bools


@dataclass(frozen=True, eq=False)
class PartialLink(Quantifier):
    """A link in only the iterations where both its ends name a row."""

    span: Span


def refuse_deciding_empty_links(formula: Formula, is_open: Bools, is_alternative: bool = False) -> None:
    """`is_open` has the iterations in which no fact about the table settles the formula already."""
    match formula:
        case PartialLink(every=holds, owners=owners, span=span):
            if (is_alternative or not holds) and np.delete(is_open, owners).any():
                raise _refusal(holds, span)
        case Quantifier(every=every, owners=owners, body=body):
            refuse_deciding_empty_links(body, is_open[owners], is_alternative or not every)
        case Junction(every=every, parts=parts):
            linking = [part for part in parts if any(isinstance(leaf, Link) for leaf in leaves(part))]
            for part in parts:
                is_open = is_open & ~_is_known_to_be(not every, part, len(is_open))
            for part in linking:
                refuse_deciding_empty_links(part, is_open, is_alternative or (not every and len(linking) > 1))


def _is_known_to_be(truth: bool, formula: Formula, count: int) -> Bools:
    if isinstance(formula, Fact) and not formula.truth.uses_k:
        return each_iteration((formula.truth.at(None) != 0) == truth, count)
    if isinstance(formula, Junction) and formula.parts:
        known = [_is_known_to_be(truth, part, count) for part in formula.parts]
        return np.all(known, axis=0) if formula.every == truth else np.any(known, axis=0)
    return np.zeros(count, np.bool_)


def _refusal(holds: bool, span: Span) -> Error:
    if holds:
        message = "a link to an empty cell holds, so there the other alternatives would not count"
        help = "`WithOneOf(p, p.a, p.b)` and `any(ML(p, q) for q in {p.a, p.b})` leave empty cells out"
    else:
        message = "a link to an empty cell holds, so there its negation could never be met"
        help = "write `CL` for `not ML`, and `ML` for `not CL`; or loop over `filled(COLUMN)`"
    return Error(message, span, help)
