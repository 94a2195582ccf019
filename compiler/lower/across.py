"""Lowers the rules that look across clusters: separation, nearest and spread."""

from typing import TypeVar

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import Rule, each_iteration
from knowclust.compiler.lower.entries import (
    check_listing,
    first_of_each,
    greatest_allowed,
    never,
    origins_of,
    together,
    weights_of,
)
from knowclust.compiler.model.formulas import HARD
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import Model
from knowclust.compiler.terms.links import MustLinks
from knowclust.compiler.terms.neighbourhoods import Nearest, Neighbourhoods, SoftSeparation
from knowclust.compiler.terms.spread import Spread
from knowclust.support.arrays import Floats
from knowclust.support.geometry.queries import spanning_links

N = TypeVar("N", bound=Neighbourhoods)


def lower_nearest(rule: Rule, body: bound.Nearest, n: int, k: int | None) -> Model:
    radii = greatest_allowed(body.bound.at(k), body.strict)
    term = _neighbourhoods(Nearest, rule, body.space, radii, radii.min())
    return Model(n, (term.take(np.isfinite(term.radius)),))


def lower_separation(rule: Rule, body: bound.Separation, n: int, k: int | None) -> Model:
    # Rows are too close for `separation >= D` where they are below D apart.
    radii = greatest_allowed(body.bound.at(k), not body.strict)
    term = _neighbourhoods(SoftSeparation, rule, body.space, radii, radii.max())
    term = term.take(term.radius >= 0)
    if rule.weight is not None or not len(term):
        return Model(n, (term,))
    a, b = spanning_links(body.space.coordinates, float(term.radius[0]))
    return Model(n, (MustLinks(a, b, np.full(len(a), term.origin[0])),))


def _neighbourhoods(kind: type[N], rule: Rule, metric: Metric, radii: Floats, strictest: float) -> N:
    """One entry for each different radius of a soft rule, and for the strictest of a hard one."""
    if rule.weight is None:
        radii, weights = np.array([strictest]), np.array([HARD])
    else:
        radii, which = np.unique(each_iteration(radii, rule.iterations), return_inverse=True)
        weights = np.bincount(which, each_iteration(rule.weight, rule.iterations)).astype(np.float64)
    lines = np.array([metric.to_line(radius) for radius in radii.tolist()])
    return kind(np.full(len(lines), metric), lines, weights, np.full(len(lines), rule.origin[0])).take(
        weights > 0
    )


def lower_spread(rule: Rule, body: bound.Spread, n: int, k: int | None) -> Model:
    iterations = np.arange(rule.iterations)
    limit = each_iteration(body.bound.at(k), rule.iterations)
    most = np.clip(np.floor(greatest_allowed(limit, body.strict)), -1, n).astype(np.int64)
    weight, sizes = weights_of(rule, iterations), each_iteration(body.rows.sizes, rule.iterations)
    of_iteration, matters = (
        each_iteration(body.rows.of_iteration, rule.iterations),
        (sizes > most) & (weight > 0),
    )
    if rule.weight is None:
        matters = first_of_each(matters, origins_of(rule, iterations), of_iteration, most)
    iterations = iterations[matters]
    check_listing(sizes[iterations], n)
    rows = body.rows.sets.take(of_iteration[iterations])
    spread = Spread(
        rows,
        most[iterations],
        limit[iterations] - body.strict,
        weight[iterations],
        origins_of(rule, iterations),
    )
    if rule.weight is not None:
        return Model(n, (spread,))
    undivided = spread.take(spread.most == 1)
    terms = together(undivided.rows, undivided.origin), spread.take(spread.most > 1)
    return Model(n, terms, never(spread.origin[spread.most < 1]))
