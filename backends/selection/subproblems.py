"""A model with k fixed, once its clusters or its rows are chosen. Its costs differ from the whole's by a constant.

Rules that the choice alone settles are left out, so only the whole model can judge a result.
"""

from dataclasses import replace

import numpy as np

from knowclust.compiler.model.clustering import UNASSIGNED, Clustering, Region
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.model.objectives import Objective
from knowclust.compiler.model.selection import Unassigned
from knowclust.compiler.model.term import ClusterTerm, Term, all_or_none
from knowclust.compiler.terms.links import MustLinks, Ties
from knowclust.compiler.terms.named import InUse
from knowclust.compiler.terms.neighbourhoods import SoftSeparation
from knowclust.compiler.terms.objective_bounds import ObjectiveBounds
from knowclust.support.arrays import Ints


def _region(model: Model, rows: Ints, clusters: Ints) -> Region:
    return Region(rows, clusters, Clustering(np.full(model.n, UNASSIGNED), model.width))


def on_clusters(model: Model, clusters: Ints) -> Model | None:
    """With just these clusters of the source, in order and all in use. None if some rule has no restriction."""
    region, k = _region(model, np.arange(model.n), clusters), len(clusters)

    def renumbered(term: Term) -> Term | None:
        if not len(term.numbered_clusters):
            return term
        if not isinstance(term, ClusterTerm):
            return term.restrict(region)
        return term.on_clusters(clusters)

    terms = all_or_none([renumbered(term) for term in model.without(InUse).terms])
    objectives = all_or_none(
        [goal.restrict(region) if len(goal.numbered_clusters) else goal for goal in model.objectives]
    )
    if terms is None or objectives is None:
        return None
    previous = model.previous and model.previous.restrict(region)
    inside = Model(
        model.n,
        terms,
        (CountRule(k, k),),
        objectives,
        model.penalty,
        previous=previous,
        optional=model.optional,
    )
    return without_constants(inside)


def on_rows(model: Model, rows: Ints) -> Model | None:
    """Of a model that has no clusters to choose: with just these rows, all placed. None as for `on_clusters`."""
    if len(rows) == model.n:
        return with_all_placed(model)
    region = _region(model, rows, np.arange(model.k))
    if (inside := with_all_placed(model, keeps_amounts=True).restrict(region)) is None:
        return None
    previous = model.previous and model.previous.pinned(model.k).restrict(region)
    return with_all_placed(replace(inside, previous=previous))


def with_all_placed(model: Model, keeps_amounts: bool = False) -> Model:
    """With no optional rows. With `keeps_amounts`, it is still to be restricted to those that are placed."""
    ties, gaps = model[Ties], model[SoftSeparation]
    whole = replace(model.without(Ties).plus(MustLinks(ties.a, ties.b, ties.origin)), optional=None)
    if keeps_amounts:
        return whole
    hard, links = gaps.take(gaps.is_hard), []
    for metric, radius, origin in zip(hard.metric, hard.radius, hard.origin, strict=True):
        a, b = metric.spanning_links(float(radius))
        links.append(MustLinks(a, b, np.full(len(a), origin)))
    return without_constants(whole.without(SoftSeparation).plus(gaps.take(~gaps.is_hard), *links))


def without_constants(model: Model) -> Model:
    """With the parts of overall bounds that cannot vary as numbers, and without the bounds that are met and have no other."""

    def constant(part: Objective) -> float | None:
        if isinstance(part, Unassigned):
            return 0.0 if model.optional is None else None
        return part.constant_at(model.k) if len(model.counts) == 1 and not model.chooses_clusters else None

    term, goals = model[ObjectiveBounds], []
    for goal in term.objective:
        values = [constant(part) for _, part in goal.parts]
        known = sum(factor * (value or 0.0) for (factor, _), value in zip(goal.parts, values, strict=True))
        parts = tuple(part for part, value in zip(goal.parts, values, strict=True) if value is None)
        goals.append(replace(goal, parts=parts, constant=goal.constant + known))
    if not goals:
        return model
    is_open = np.array([bool(goal.parts) for goal in goals])
    return model.without(ObjectiveBounds).plus(
        replace(term, objective=np.array(goals, np.object_)).take(is_open)
    )


def presolved(model: Model) -> Model:
    """As a model with no optional rows, if a hard bound on `unassigned` alone lets none be left out. It is equivalent."""
    term = model[ObjectiveBounds]
    if model.optional is None or model.pending:
        return model
    for goal, high in zip(term.objective[term.is_hard], term.bounds.high[term.is_hard], strict=True):
        (factor, part), *others = goal.parts
        if isinstance(part, Unassigned) and not others and goal.constant <= high:
            least = part.amounts.min(where=model.optional, initial=np.inf)
            if goal.constant + factor * least > high:
                return _keeping_costs(model)
    return model


def _keeping_costs(model: Model) -> Model:
    """Only bounds that say nothing but that are dropped, so that no cost changes."""
    term = model[ObjectiveBounds]
    is_idle = np.array(
        [all(isinstance(part, Unassigned) for _, part in goal.parts) for goal in term.objective]
    )
    is_idle &= np.array([goal.constant for goal in term.objective]) <= term.bounds.high
    return with_all_placed(model.without(ObjectiveBounds)).plus(term.take(~is_idle))
