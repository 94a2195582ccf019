"""Splits the clusters that nothing holds together, where k is open and only soft costs are at stake.

A proposal names parts that leave their clusters, each for a new one. Every change in a rule's violation is charged
to the parts that may have caused it, and those that would do harm stay. So all clusters are tried at once, by whole
passes over the rules. First each cluster falls into the connected components of the rules that need it. Then random
bisections, and random single components, find what lower bounds and either-or rules still allow.
"""

import math
from dataclasses import dataclass
from itertools import cycle, product

import numpy as np

from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import TOLERANCE
from knowclust.compiler.model.term import EACH, ClusterTerm
from knowclust.compiler.terms.links import CannotLinks, MustLinks, SoftLinks
from knowclust.support.arrays import Bools, Floats, Ints, Sets, offsets
from knowclust.support.budget import Budget
from knowclust.support.graphs import components_within


@dataclass(frozen=True)
class RefineTuning:
    # It ends after so many proposals in a row that split nothing: as many as handle `idle_rows`, within these limits.
    least_idle: int = 8
    most_idle: int = 60
    idle_rows: int = 2_000_000


def loosest(model: Model) -> Ints | None:
    """The components of the rules that ask for rows to be together, if as clusters they break no rule at all."""
    whole = Clustering(np.zeros(model.n, np.int64), 1)
    clustering = Clustering.of(_held_together(model, whole)[0])
    is_flawless = model.is_met_by(clustering) and _is_at_no_cost(model, clustering)
    return clustering.labels if is_flawless else None


def useful_counts(model: Model) -> Ints:
    """The values of k among which the least cost is found, before the clusters are refined.

    Under links alone, clusters with no cannot-link between them merge at no cost, and m links keep apart fewer
    than sqrt(2m) + 2 clusters.
    """
    if not model.only(MustLinks, CannotLinks, SoftLinks):
        return model.counts
    cannot_links = len(model[CannotLinks]) + np.count_nonzero(~model[SoftLinks].same)
    return model.counts[: np.searchsorted(model.counts, math.isqrt(2 * cannot_links) + 1) + 1]


def refine(model: Model, labels: Ints, budget: Budget) -> Ints:
    """A clustering that joins no more rows than this valid one, breaks no hard rule, and costs no more."""
    clustering, rng = Clustering.of(labels), np.random.default_rng(budget.seed)
    if clustering.k == model.counts[-1]:
        return labels
    held, is_pinned, by_links_alone = _held_together(model.at(clustering.k), clustering)
    clustering = _split(model, clustering, _singles(clustering, held, is_pinned, rng, share=1.0))
    # A part that only unbroken links hold together has no cut that is free.
    is_cut_dear = by_links_alone and _is_at_no_cost(model, clustering)
    units = [held] if is_cut_dear else [held, model.components.of_row]
    tuning = budget.tuned(RefineTuning)
    patience = int(
        np.clip(tuning.idle_rows // (model.n + len(model[SoftLinks])), tuning.least_idle, tuning.most_idle)
    )
    idle = 0
    for unit, propose in cycle(product(units, (_halves, _singles))):
        if idle >= patience or clustering.k >= min(model.counts[-1], units[-1].max() + 1) or budget.expired():
            break
        parts = propose(clustering, _within(clustering, unit), is_pinned, rng)
        before, clustering = clustering.k, _split(model, clustering, parts)
        idle = idle + 1 if clustering.k == before else 0
    return clustering.labels


def _is_at_no_cost(model: Model, clustering: Clustering) -> bool:
    return model.soft_cost(clustering) <= model.fixed_violation * model.penalty


def _held_together(model: Model, clustering: Clustering) -> tuple[Ints, Bools, bool]:
    """Each row's component under the rules that would suffer if its cluster fell apart.

    Also the rows that a rule about their cluster's number counts, and whether no rule but a link holds any together.
    """
    labels, held = clustering.labels, model.components.of_row
    ties, is_pinned = [model.components.rows], np.zeros(model.n, np.bool_)
    scoped = [(term, scope) for term in model.terms if (scope := term.scope) is not None]
    by_links_alone = True
    # Links first: they may satisfy a longer rule, which then holds nothing more together.
    for term, scope in sorted(scoped, key=lambda pair: pair[1].sizes.max()):
        may_tie = np.ones(len(term), np.bool_)
        if isinstance(term, ClusterTerm):
            is_partial = scope.sizes < model.n
            is_inside = labels[scope.members] == term.cluster[scope.owners]
            is_pinned[scope.members[is_inside & is_partial[scope.owners]]] = True
            may_tie = is_partial & (term.cluster == EACH)
        suffers = may_tie & (term.violation(Clustering.of(held)) > term.violation(clustering))
        if suffers.any():
            ties.append(scope.take(np.flatnonzero(suffers)))
            held = components_within(labels, Sets.join(ties))[1]
            by_links_alone &= bool(ties[-1].sizes.max() <= 2) and not isinstance(term, ClusterTerm)
    if is_pinned.any():
        held = components_within(labels, Sets.join([*ties, Sets.one(np.flatnonzero(is_pinned))]))[1]
    return held, is_pinned, by_links_alone and not is_pinned.any()


def _within(clustering: Clustering, unit: Ints) -> Ints:
    """These units, divided where they lie in several clusters, and numbered from 0."""
    return np.unique(unit * clustering.k + clustering.labels, return_inverse=True)[1]


def _in_random_order(clustering: Clustering, unit: Ints, is_pinned: Bools, rng: np.random.Generator) -> Sets:
    """The units of each cluster. A pinned one comes first, since the first stays and keeps the cluster's number."""
    cluster = np.empty(unit.max() + 1, np.int64)
    cluster[unit] = clustering.labels
    order = rng.permutation(len(cluster))
    order = order[np.argsort(np.bincount(unit, is_pinned)[order] == 0, kind="stable")]
    grouped = Sets.grouping(cluster[order], clustering.k)
    return Sets(grouped.starts, order[grouped.members])


def _singles(
    clustering: Clustering, unit: Ints, is_pinned: Bools, rng: np.random.Generator, share: float | None = None
) -> Ints:
    """A proposal in which this share of the units, or a random one, leave alone. A row that stays has part -1."""
    units = _in_random_order(clustering, unit, is_pinned, rng)
    leaves = rng.random(len(units.members)) < (share or rng.random())
    leaves[units.members[units.starts[:-1]]] = False
    return np.where(leaves[unit], unit, -1)


def _halves(clustering: Clustering, unit: Ints, is_pinned: Bools, rng: np.random.Generator) -> Ints:
    """A proposal in which some units leave each cluster together: half of its rows, or else any number."""
    units = _in_random_order(clustering, unit, is_pinned, rng)
    before = offsets(np.bincount(unit)[units.members])
    earlier_rows = before[:-1] - before[units.starts[units.owners]]
    share = np.where(rng.random(clustering.k) < 0.5, 0.5, 1 - rng.random(clustering.k))
    leaves = np.empty(len(units.members), np.bool_)
    leaves[units.members] = earlier_rows >= np.ceil(share * (clustering.sizes - 1))[units.owners].clip(1)
    return np.where(leaves[unit], clustering.labels, -1)


def _split(model: Model, clustering: Clustering, parts: Ints) -> Clustering:
    """The clustering once the harmless ones of these parts have left, as far as k allows."""
    k, counts, leaves = clustering.k, model.counts, np.bincount(parts + 1)[1:] > 0
    while allowed := int(counts[np.searchsorted(counts, k + leaves.sum(), "right") - 1]) - k:
        leaves[np.flatnonzero(leaves)[allowed:]] = False
        number = np.r_[np.where(leaves, k + offsets(leaves)[:-1], -1), -1][parts]
        proposal = Clustering(np.where(number < 0, clustering.labels, number), k + allowed)
        is_harmful = _harm(model.at(proposal.k), clustering, proposal) > 0
        if not is_harmful.any():
            # A rule that uses k may have changed for the clusters that were left alone.
            is_worse = model.pending and model.cost(proposal) > model.cost(clustering) * (1 + TOLERANCE)
            return clustering if is_worse else proposal
        leaves[np.flatnonzero(leaves)[is_harmful]] = False
    return clustering


def _harm(model: Model, before: Clustering, after: Clustering) -> Floats:
    """For each new cluster, a share of the rise in weighted violation. The shares add up to the rise, or more."""
    parent = np.empty(after.k, np.int64)
    parent[after.labels] = before.labels
    new = np.arange(before.k, after.k)
    siblings = Sets.grouping(parent[new], before.k)
    rises, falls = np.zeros((2, after.k))

    def charge(suspects: Sets, change: Floats) -> None:
        """A rise counts in full against each suspect, and a fall is shared among them."""
        owners = suspects.owners
        rises[:] += np.bincount(suspects.members, change.clip(0)[owners], after.k)
        falls[:] += np.bincount(suspects.members, (-change).clip(0)[owners] / suspects.sizes[owners], after.k)

    for term in model.terms:
        if isinstance(term, ClusterTerm):
            # A new cluster answers for its own violations, and with its siblings for those of the rest.
            was, now = (_by_cluster(term, clustering, after.k) for clustering in (before, after))
            rises[new] += now[new]
            charge(Sets(siblings.starts, new[siblings.members]), (now - np.nan_to_num(was))[: before.k])
            continue
        change = term.violation(after) - term.violation(before)
        changed = np.flatnonzero(change)
        if not len(changed):
            continue
        scope, change = term.take(changed).scope, change[changed] * term.weight[changed]
        if scope is None:
            charge(Sets.one(new), change.sum(keepdims=True))
        else:
            charge(scope.renamed(np.where(after.labels < before.k, -1, after.labels)), change)
    return (rises / (1 + TOLERANCE) - falls)[new]


def _by_cluster(term: ClusterTerm, clustering: Clustering, k: int) -> Floats:
    violations = term.violation_by_cluster(clustering)
    return np.bincount(violations.members, violations.values * term.weight[violations.owners], k).astype(
        np.float64
    )
