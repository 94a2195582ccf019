"""DBSCAN (Ester, Kriegel, Sander and Xu) with links.

A noise row is a cluster of its own: it keeps every cannot-link, and a row with a must-link is never noise.
"""

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.classical import fallback
from knowclust.backends.classical.call import Call, refusal
from knowclust.backends.classical.constrained_forest import ConstrainedForest
from knowclust.backends.classical.core_points import CorePoints, core_points
from knowclust.backends.classical.rules import cannot_pairs
from knowclust.compiler.model.metric import Metric
from knowclust.support.arrays import Bools, Floats, Ints
from knowclust.support.geometry.neighbours import nearest_rows
from knowclust.support.geometry.queries import distances


def solve(call: Call) -> Answer:
    call.need_neighbours()
    model, metric, component = call.model, call.metric, call.model.components.of_row
    a, b = cannot_pairs(call)
    if (a == b).any():
        return fallback.decided(model, call.budget)
    eps = call.options["eps"] or metric.from_line(_default_radius(call))
    found = core_points(call, radius := metric.to_line(eps))
    forest = ConstrainedForest.of(model.components.count)
    forest.join(component[found.links[:, 0]], component[found.links[:, 1]])
    if len(a):
        forest = _regrown(call, found, radius, forest.roots(), a, b)
    _attach(forest, component, found)
    labels, noise = _numbered(forest.roots()[component], found.is_core)
    _check_count(call, labels, noise)
    note = "" if call.options["eps"] else f"eps was set to {eps:.6g}"
    return call.found(labels, note, noise=noise, core=found.is_core, eps=eps)


def _default_radius(call: Call) -> float:
    n, others = call.model.n, min(call.options["min_samples"], call.model.n) - 1
    if n < 2:
        return 1.0
    count = max(1, min(n, call.tuning.eps_sample, call.tuning.chunk_pairs // (others + 1)))
    rows = np.random.default_rng(call.budget.seed).choice(n, count, replace=False)
    lengths = nearest_rows(call.metric.points, max(others, 1), call.budget.expired, rows=rows)[0]
    return float(np.quantile(lengths[:, -1], call.tuning.core_share)) * (1 + 1e-9) or 1e-100


def _regrown(
    call: Call, found: CorePoints, radius: float, roots: Ints, a: Ints, b: Ints
) -> ConstrainedForest:
    """Grow each cluster that holds a cannot-link again, closest pairs first, passing over those that break one.

    The pairs within the radius may be billions, so it goes by each core row's nearest, and by the links that span the cluster.
    """
    budget, component = call.budget, call.model.components.of_row
    forest = ConstrainedForest.of(len(roots), a, b)
    is_violated = np.isin(roots, roots[a][roots[a] == roots[b]])
    forest.join(np.flatnonzero(~is_violated), roots[~is_violated])
    if len(rows := found.cores[is_violated[component[found.cores]]]) < 2:
        return forest
    call.poll("dividing clusters")
    count = min(call.tuning.regrow_neighbours, len(rows) - 1)
    links = found.links[is_violated[component[found.links[:, 0]]]]
    lengths, nearest = nearest_rows(call.metric.points[rows], count, budget.expired, budget.threads)
    is_repeat = (nearest < np.arange(len(rows))[:, None]) & (lengths < lengths[:, -1][nearest])
    owners, ranks = np.nonzero((lengths <= radius) & ~is_repeat)
    these, those = np.r_[rows[owners], links[:, 0]], np.r_[rows[nearest[owners, ranks]], links[:, 1]]
    order = np.argsort(np.r_[lengths[owners, ranks], _lengths(call.metric, *links.T)], kind="stable")
    for first in range(0, len(order), call.tuning.chunk_pairs):
        call.poll("dividing clusters", first / len(order))
        pairs = order[first : first + call.tuning.chunk_pairs]
        forest.join(component[these[pairs]], component[those[pairs]])
    return forest


def _lengths(metric: Metric, a: Ints, b: Ints) -> Floats:
    if metric.is_sparse:
        return np.sqrt(np.asarray((metric.points[a] - metric.points[b]).power(2).sum(axis=1)).ravel())
    return distances(metric.coordinates, a, b)


def _first_core_rows(roots: Ints, is_core: Bools) -> Ints:
    """For each root that rows have: its first core row, or the number of rows."""
    first = np.full(len(roots), len(roots))
    np.minimum.at(first, roots[is_core], np.flatnonzero(is_core))
    return first


def _attach(forest: ConstrainedForest, component: Ints, found: CorePoints) -> None:
    """A component with no core row joins the first cluster within the radius that the links allow, as in scikit-learn."""
    roots, border, beside = forest.roots()[component], found.border, found.beside
    first = _first_core_rows(roots, found.is_core)
    order = np.argsort(first[roots[beside]], kind="stable")
    is_free = np.zeros(len(component), np.bool_)
    is_free[component] = first[roots] == len(component)
    forest.join(component[border[order]], component[beside[order]], is_free)


def _numbered(roots: Ints, is_core: Bools) -> tuple[Ints, Bools]:
    """Clusters by their first core row, then those that only must-links made, and last the noise rows."""
    n, sizes = len(roots), np.bincount(roots, minlength=len(roots))
    rank = _first_core_rows(roots, is_core)
    is_noise = (rank == n) & (sizes == 1)
    number = np.empty(n, np.int64)
    number[np.argsort(rank + is_noise + 2 * (sizes == 0), kind="stable")] = np.arange(n)
    return number[roots], is_noise[roots]


def _check_count(call: Call, labels: Ints, noise: Bools) -> None:
    k, noisy = int(labels.max()) + 1, int(noise.sum())
    for rule in call.model.count_rules:
        if not rule.low <= k <= rule.high or k in rule.banned:
            reason = f"it finds the number of clusters itself: here {k - noisy:,}"
            reason += f", and {noisy:,} noise rows that each count as one more" if noisy else ""
            help = "leave that line out, or change `eps`"
            raise refusal(call.name, call.program, rule.origin, reason, help)
