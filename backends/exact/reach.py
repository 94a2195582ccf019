"""Feasibility where clusters are at sites: rows beyond every radius, set covering, and rules that hold for any sites."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.argument import ONE_ROW
from knowclust.backends.exact.covering import decide_cover
from knowclust.backends.exact.proofs import BACKEND, count_origins, figure, refuted
from knowclust.backends.location.problem import with_own_rows, without_names
from knowclust.backends.location.reach import far_apart, nearest_in_reach
from knowclust.backends.location.tuning import LocationTuning
from knowclust.compiler.model.clustering import UNASSIGNED
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.site_metric import ALL, SiteMetric
from knowclust.compiler.model.term import counted
from knowclust.compiler.terms.radius import Radius
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget


def _required(model: Model) -> tuple[Ints, SiteMetric]:
    """The rows that may not be left out, and their distances to the sites."""
    metric = model[Radius].metric[0]
    if model.optional is None:
        return np.arange(model.n), metric
    return (rows := np.flatnonzero(~model.optional)), metric.take(rows)


def refute_by_reach(model: Model) -> Answer | None:
    """Of hard rules: a row that no site reaches."""
    if not len(radius := model[Radius]) or (
        model.sites is not None and model.sites.has_every_row and radius.limit.min() >= 0
    ):
        return None
    rows, metric = _required(model)
    reach = radius.reach(metric.shape[1])
    if not len(rows) or not len(lost := np.flatnonzero(np.isinf(nearest_in_reach(metric, reach)[1]))):
        return None
    lengths = metric.take(lost).nearest()[1]
    worst = int(lengths.argmax())
    if lengths[worst] == np.inf:
        why = "is infinitely far from every centre"
    elif (reach == reach[0]).all():
        why = f"is out of reach: the nearest centre is {figure(float(f'{lengths[worst]:.6g}'))} away"
    else:
        why = "is out of every centre's reach"
    is_cited = (radius.limit < lengths[worst]) | (reach != reach[0]).any()
    others = f"; so it is with {counted(len(lost) - 1, 'other row')}" * (len(lost) > 1)
    return refuted("reach", radius.origin[is_cited], rows[lost[[worst]]], f"{ONE_ROW} {why}{others}")


def at_nearest(model: Model, sites: Ints) -> Ints:
    """Each row at the nearest of these sites that reaches it. An optional row that none reaches is left out."""
    assert model.sites is not None
    reach = model[Radius].reach(len(model.sites))[sites]
    places, lengths = nearest_in_reach(model.sites.metric.take(ALL, sites), reach)
    labels = (
        sites[places]
        if model.optional is None
        else np.where(model.optional & np.isinf(lengths), UNASSIGNED, sites[places])
    )
    labels = with_own_rows(labels, model.sites, sites)
    for site in np.setdiff1d(sites, labels).tolist():
        is_free = (labels < 0) | (np.bincount(labels + 1)[labels + 1] > 1)
        lengths = model.sites.metric.take(ALL, np.array([site])).table()[:, 0]
        labels[np.lexsort((lengths, ~is_free))[0]] = site
    return labels


def witness_at(model: Model, sites: Ints) -> Answer | None:
    labels = at_nearest(model, sites)
    return Answer("feasible", BACKEND, labels) if model.is_met_by(model.clustering(labels)) else None


def by_covering(model: Model, budget: Budget, rounds: int) -> Answer | None:
    """Of hard rules with clusters to choose: a refutation of the bounds on the radius, or a cover that meets the rest too."""
    from knowclust.backends.location.covering import CoverSearch  # It loads Numba.

    radius, k, tuning = model[Radius], int(model.counts[-1]), budget.tuned(LocationTuning)
    rows, metric = _required(model)
    if not len(rows) or k >= len(rows):
        return None
    reach = radius.reach(model.width)
    search = CoverSearch(metric, reach, far_apart(metric, k)[1], limit := float(reach.max()), budget)
    for work, proof_work in list(zip(tuning.cover_work, tuning.proof_work, strict=True))[:rounds]:
        if search.cover(limit, work * budget.effort) is not None:
            return witness_at(model, np.sort(search.sites))
        verdict = decide_cover(search.within(limit), k, budget, proof_work * budget.effort)
        if verdict.is_refuted:
            found, clusters = rows[search.rows[verdict.rows]], counted(k, "cluster")
            words = f"no centre reaches two of {counted(len(found), 'row')}, and there are at most {clusters}"
            words = (
                words
                if verdict.are_apart
                else f"no {counted(k, 'centre')} can reach all of {counted(len(found), 'row')}"
            )
            return refuted("reach", [*radius.origin.tolist(), *count_origins(model)], np.sort(found), words)
        if verdict.sites is not None:
            search.take_up(verdict.sites)
    return None


def by_any_sites(model: Model, decide: Callable[[Model], Answer | None]) -> tuple[Answer | None, bool]:
    """Decides the rules that tell no site from another, if there are no others. Also returns whether that is so."""
    assert model.sites is not None
    plain, is_all = without_names(model)
    if not is_all:
        return None, False
    if (answer := decide(plain)) is None or answer.labels is None:
        return answer, True
    labels, own = answer.labels, model.sites.rows
    sites = np.arange(int(labels.max()) + 2)
    if own is not None:
        sites[labels[own]] = np.arange(len(own))
    sites[-1] = UNASSIGNED
    is_met = model.is_met_by(model.clustering(sites[labels]))
    return replace(answer, labels=sites[labels]) if is_met else None, is_met
