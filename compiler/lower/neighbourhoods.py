"""Lowers the bounds on `nearest`, `separation` and `dispersion`."""

from typing import TypeVar

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import Rule, each_iteration
from knowclust.compiler.lower.entries import greatest_allowed
from knowclust.compiler.model.formulas import HARD
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import Term
from knowclust.compiler.terms.links import CannotLinks, MustLinks, SoftLinks
from knowclust.compiler.terms.neighbourhoods import Nearest, Neighbourhoods, SoftSeparation
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Floats
from knowclust.support.geometry.pairs import MAX_PAIRS

N = TypeVar("N", bound=Neighbourhoods)


def lower_nearest(rule: Rule, body: bound.Nearest, n: int, k: int | None) -> Model:
    radii = greatest_allowed(body.bound.at(k), body.strict)
    term = _neighbourhoods(Nearest, rule, body.metric, radii, radii.min())
    return Model(n, (term.take(np.isfinite(term.radius)),))


def lower_separation(rule: Rule, body: bound.Separation, n: int, k: int | None, may_omit: bool) -> Model:
    # Rows are too close for `separation >= D` where they are below D apart.
    radii = greatest_allowed(body.bound.at(k), not body.strict)
    term = _neighbourhoods(SoftSeparation, rule, body.metric, radii, radii.max())
    term = term.take(term.radius >= 0)
    if rule.weight is not None or may_omit or not len(term):
        return Model(n, (term,))
    a, b = body.metric.spanning_links(float(term.radius[0]))
    return Model(n, (MustLinks(a, b, np.full(len(a), term.origin[0])),))


def lower_dispersion(rule: Rule, body: bound.Dispersion, n: int, k: int | None) -> Model:
    """A cannot-link between each two rows that are too near."""
    radii, terms = greatest_allowed(body.bound.at(k), not body.strict), list[Term]()
    each = _neighbourhoods(Nearest, rule, body.metric, radii, radii.max())
    for radius, weight in zip(each.radius.tolist(), each.weight.tolist(), strict=True):
        if (count := body.metric.estimate_within(np.arange(n), radius) // 2) > MAX_PAIRS:
            message = f"about {count:,} pairs of rows are nearer than this `dispersion`, and the limit is {MAX_PAIRS:,}"
            raise Error(message, help="lower the bound")
        a, b, _ = body.metric.near_pairs(radius)
        ends = a, b, np.full(len(a), rule.origin[0])
        terms.append(
            CannotLinks(*ends)
            if weight == HARD
            else SoftLinks(*ends, np.zeros(len(a), np.bool_), np.full(len(a), weight))
        )
    return Model(n, tuple(terms))


def _neighbourhoods(kind: type[N], rule: Rule, metric: Metric, radii: Floats, strictest: float) -> N:
    """One entry for each different radius of a soft rule, and for the strictest of a hard one."""
    if rule.weight is None:
        radii, weights = np.array([strictest]), np.array([HARD])
    else:
        radii, which = np.unique(each_iteration(radii, rule.iterations), return_inverse=True)
        weights = np.bincount(which, each_iteration(rule.weight, rule.iterations)).astype(np.float64)
    lines = np.array([metric.to_line(radius) for radius in radii.tolist()])
    term = kind(np.full(len(lines), metric), lines, weights, np.full(len(lines), rule.origin[0]))
    return term.take(weights > 0)
