"""Experts that find all k classes by themselves: k-means under the evidence, in several spaces.

They are seeded k-means (Basu, Banerjee and Mooney), its like after shrunk linear discriminant analysis or relevant
component analysis (Bar-Hillel, Hertz, Shental and Weinshall), and both of those on a spectral embedding.
"""

import numpy as np

from knowclust.compiler.learning.evidence import Folds
from knowclust.compiler.learning.numerics import (
    Array,
    hardmax,
    shrunk,
    softmax,
    squared_distances,
    transposed,
    typical_margin,
    whiteners,
)
from knowclust.support.arrays import Ints
from knowclust.support.geometry.seeds import kmeans_plus_plus


def discriminant_axes(points: Array, folds: Folds, is_cautious: bool) -> Array:
    """For each fold, the axes along which rows vary most in proportion to the variance within classes."""
    named, weights, links = (
        points[: folds.named],
        folds.label_weights[:, : folds.labelled_classes],
        folds.links,
    )
    sizes = weights.sum(axis=2)
    means = weights @ named / np.maximum(sizes, 1e-9)[..., None]
    between = transposed(means * sizes[..., None]) @ means
    differences, trust = (
        named[links.a[links.same]] - named[links.b[links.same]],
        folds.link_trust[:, links.same],
    )
    within = (named.T * weights.sum(axis=1)[:, None]) @ named - between
    within += (differences.T * trust[:, None] / 2) @ differences
    freedom = np.maximum(sizes - 1, 0).sum(axis=1) + trust.sum(axis=1)
    total, d = points.T @ points / len(points), points.shape[1]
    # One row's worth of the identity, for folds that have no two rows of a class.
    within = (within + np.trace(total) / d * np.eye(d) / (1 + freedom[:, None, None])) / (freedom + 1)[
        :, None, None
    ]
    whitener = whiteners(shrunk(within, freedom, is_cautious))
    if folds.labelled_classes == folds.k:
        spread, count = between / sizes.sum(axis=1)[:, None, None] + 0.02 * total, folds.k - 1
    else:
        spread, count = total, folds.k + folds.k // 2
    axes = whitener @ np.linalg.eigh(transposed(whitener) @ spread @ whitener)[1][..., -count:]
    variances = np.einsum("fij,fij->f", total @ axes, axes)
    return (axes / np.sqrt(variances + 1e-30)[:, None, None]).astype(np.float32)


def guided_kmeans(points: Array, folds: Folds, rng: np.random.Generator) -> tuple[Array, Array]:
    """The slopes and offsets of each fold's scores. `points` may have a first axis for the folds.

    It runs from two starts: Ward's clusters as the points alone give them, and as the evidence would have them.
    """
    tuning, named = folds.tuning, folds.named
    columns = np.ascontiguousarray(transposed(points))
    centres = _starts(points, folds, rng)
    weights = np.where(folds.is_named, tuning.named_row_weight, 1).astype(np.float32)[:, None]
    for iteration in range(tuning.lloyd_iterations):
        scores = _nearness(centres, columns)
        if iteration < 2:
            precision = np.float32(tuning.typical_margin / typical_margin(scores))
        inside, own = hardmax(scores), scores[..., :named] * precision
        inside[..., :named] = weights * softmax(own + folds.messages(own, 1))
        centres = _means(inside, points, centres)
    scores = _nearness(centres, columns)
    squares = np.square(points).sum(axis=(-2, -1)) - 2 * scores.max(axis=-2).sum(axis=-1)
    merits = folds.agreement(scores[..., :named].argmax(axis=-2))
    best = (
        (merits - tuning.sse_nats * np.log(np.maximum(squares, 1e-6))).argmax(axis=0),
        np.arange(folds.count),
    )
    centres = centres[best]
    return centres, _doubts(hardmax(scores[best]), folds) / precision - np.square(centres).sum(axis=-1) / 2


def _doubts(inside: Array, folds: Folds) -> Array:
    """Log odds against each class without a label, where its cluster holds as many labelled rows as any would."""
    labelled = folds.label_weights.sum(axis=1, keepdims=True)
    found, expected = (
        (inside[..., : folds.named] * labelled).sum(axis=2),
        inside.mean(axis=2) * labelled.sum(axis=2),
    )
    rate = 1.5 * folds.tuning.error_rate
    odds = found * np.log(rate) + (1 - rate) * expected  # Of two Poisson counts.
    return 2 * np.minimum(odds + 2, 0) * (np.arange(folds.k) >= folds.labelled_classes)


def _nearness(centres: Array, columns: Array) -> Array:
    scores = centres @ columns
    scores -= np.square(centres).sum(axis=-1, keepdims=True) / 2
    return scores


def _means(inside: Array, points: Array, centres: Array) -> Array:
    """A centre that has no row stays where it is."""
    return (inside @ points + 1e-3 * centres) / (inside.sum(axis=-1, keepdims=True) + 1e-3)


def lloyd(points: Array, centres: Array, iterations: int) -> tuple[Array, Array]:
    """The centres, and the rows of each."""
    for _ in range(iterations):
        inside = hardmax(_nearness(centres, transposed(points)))
        centres = _means(inside, points, centres)
    return centres, inside


def cells_of(points: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """A rough k-means. With several times more centres than classes, it seldom misses one."""
    first = points.reshape(-1, *points.shape[-2:])[0]

    def squares_to(chosen: Ints) -> Array:
        return squared_distances(first[chosen], first).min(axis=0).astype(np.float64)

    return lloyd(
        points, points[..., kmeans_plus_plus(squares_to, np.ones(len(first)), count, rng, growth=0.3), :], 3
    )


def ward(centres: Array, sizes: Array, count: int, bonuses: Array) -> Array:
    """Merge each of a batch of sets of cells down to `count`, by Ward's method.

    `bonuses` are taken off the costs of pairs of cells, in units of a typical first merger, and add up as cells merge.
    """
    (batches, cells), every = bonuses.shape[:2], np.arange(len(bonuses))
    centres = np.broadcast_to(centres, (batches, *centres.shape[-2:])).astype(np.float64)
    sizes = np.broadcast_to(sizes, (batches, cells)) + 1e-6
    costs = squared_distances(centres, centres) / (1 / sizes[:, None] + 1 / sizes[:, :, None])
    costs[:, np.arange(cells), np.arange(cells)] = np.inf
    bonuses = bonuses * np.median(costs.min(axis=2), axis=1)[:, None, None]
    is_left = np.ones((batches, cells), np.bool_)
    for _ in range(cells - count):
        a, b = np.divmod((costs - bonuses).reshape(batches, -1).argmin(axis=1), cells)
        one, other = sizes[every, a, None], sizes[every, b, None]
        centres[every, a] = (one * centres[every, a] + other * centres[every, b]) / (one + other)
        # Lance and Williams's update.
        merged = (
            (sizes + one) * costs[every, a]
            + (sizes + other) * costs[every, b]
            - sizes * costs[every, a, b, None]
        )
        costs[every, a] = costs[every, :, a] = merged / (sizes + one + other)
        bonuses[every, a] = bonuses[every, :, a] = bonuses[every, a] + bonuses[every, b]
        costs[every, b] = costs[every, :, b] = np.inf
        sizes[every, a], is_left[every, b] = (one + other)[:, 0], False
    return centres[is_left].reshape(batches, count, -1)


def _starts(points: Array, folds: Folds, rng: np.random.Generator) -> Array:
    """Starts by folds by classes."""
    from scipy.optimize import linear_sum_assignment

    k, count, named = folds.k, folds.labelled_classes, points[..., : folds.named, :]
    cells, inside = cells_of(points, folds.tuning.cells_per_class * k + 4, rng)
    sizes = inside.sum(axis=-1)
    bonuses = _link_bonuses(inside, sizes / points.shape[-2], folds)
    starts = np.array([ward(cells, sizes, k, each) for each in (0 * bonuses, bonuses)], np.float32)
    if not count:
        return starts
    starts = lloyd(points, starts, 2)[0]
    weights = folds.label_weights[:, :count]
    means = weights @ named / weights.sum(axis=2, keepdims=True)
    shared = weights @ transposed(hardmax(_nearness(starts, transposed(named))))
    costs = 0.1 * squared_distances(means, starts) - shared
    for at in np.ndindex(costs.shape[:2]):
        matched = linear_sum_assignment(costs[at])[1]
        starts[at] = starts[at][np.r_[matched, np.delete(np.arange(k), matched)]]
    starts[1, :, :count] = means
    return starts


def _link_bonuses(inside: Array, shares: Array, folds: Folds) -> Array:
    """For each fold and pair of cells, about what their merger adds to the links' log likelihood."""
    links, odds = folds.links, 1 / folds.tuning.error_rate - 1
    gains = folds.link_trust * np.where(links.same, np.log(odds * folds.k), -np.log(odds)).astype(np.float32)
    bonuses = (inside[..., links.a] * gains[:, None]) @ transposed(inside[..., links.b])
    # A larger class makes each must-link less of a coincidence, and each cannot-link more of one.
    rates = folds.link_trust @ np.where(links.same, folds.k, -1.0)
    return bonuses + transposed(bonuses) - 2 * rates[:, None, None] * shares[..., None] * shares[..., None, :]
