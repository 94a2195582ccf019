"""A cut that has a fixed price is a soft must-link on each edge."""

from dataclasses import replace

import numpy as np

from knowclust.compiler.model.cut import Cut
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import Term
from knowclust.compiler.terms.links import SoftLinks
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds


def with_priced_cuts_as_links(model: Model) -> Model:
    term = model[ObjectiveBounds]
    if not (has_cut := term.involves(Cut)).any():
        return model
    parts: list[Term] = []
    for entry, goal in enumerate(term.objective):
        own = term.take(np.array([entry]))
        if has_cut[entry] and own.is_priced(0, model.components, model.k):
            for factor, cut in goal.parts_of(Cut):
                weights = own.weight[0] * own.bounds.unit[0] * factor * cut.amounts
                links = SoftLinks(
                    cut.a, cut.b, own.origin.repeat(len(weights)), np.ones(len(weights), np.bool_), weights
                )
                parts.append(links.take(weights > 0))
            rest = replace(goal, parts=tuple(part for part in goal.parts if not isinstance(part[1], Cut)))
            if not rest.parts and rest.constant == own.bounds.target[0]:
                continue
            own = replace(own, objective=np.array([rest]))
        parts.append(own)
    return model.without(ObjectiveBounds).plus(*parts)
