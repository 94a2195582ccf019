"""Lowers a bound on `spread`. A hard bound of 1 is must-links, unless rows may be left out."""

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import Rule, each_iteration
from knowclust.compiler.lower import entries
from knowclust.compiler.model.model import Model
from knowclust.compiler.terms.spread import Spread


def lower(rule: Rule, body: bound.Spread, n: int, k: int | None, may_omit: bool) -> Model:
    iterations = np.arange(rule.iterations)
    limit = entries.values_of(body.bound, iterations, k)
    most = np.clip(np.floor(entries.greatest_allowed(limit, body.strict)), -1, n).astype(np.int64)
    weight, origin = entries.weights_of(rule, iterations), entries.origins_of(rule, iterations)
    sets, of_iteration = body.rows.sets, each_iteration(body.rows.of_iteration, rule.iterations)
    kept = (sets.sizes[of_iteration] > most) & (weight > 0)
    if rule.weight is None:
        kept = entries.first_of_each(kept, origin, of_iteration, most)
    entries.check_listing(sets.sizes[of_iteration[kept]], n)
    spread = Spread(
        sets.take(of_iteration[kept]), most[kept], limit[kept] - body.strict, weight[kept], origin[kept]
    )
    if rule.weight is not None or may_omit:
        return Model(n, (spread,))
    undivided = spread.take(spread.most == 1)
    terms = entries.together(undivided.rows, undivided.origin), spread.take(spread.most > 1)
    return Model(n, terms, entries.never(spread.origin[spread.most < 1]))
