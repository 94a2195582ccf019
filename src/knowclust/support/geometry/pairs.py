"""Lists of the pairs of points that are near or far, within a limit on how many there may be."""

from collections.abc import Iterator

import numpy as np

from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Floats, Ints, Sets, distinct, no_ints
from knowclust.support.geometry.queries import diametral_pairs
from knowclust.support.interrupt import Expired, never, poll

MAX_PAIRS = 20_000_000  # No list is longer.
MAX_DISTANCES = 2_000_000_000  # Nor are more coordinates compared to make one.
_CHUNK_CELLS = 1 << 20
_BRUTE_FORCE_POINTS = 1500  # Up to this many, measuring every pair is quicker than loading a k-d tree.
_SAMPLE = 1000
_HELP = "solving and checking never list them; list them for a sample of the rows"


def distance_matrix(these: Floats, those: Floats) -> Floats:
    """From each of these points to each of those, rounded exactly as the k-d tree rounds them."""
    if len(these) * len(those) < 50 * these.shape[1]:  # A running sum rounds just as the loop below does.
        return np.sqrt(np.square(these[:, None, :] - those[None, :, :]).cumsum(axis=2)[:, :, -1])
    squares = np.zeros((len(these), len(those)))
    for axis in range(these.shape[1]):
        squares += np.square(these[:, axis, None] - those[None, :, axis])
    return np.sqrt(squares, out=squares)


def distance_chunks(these: Floats, those: Floats, expired: Expired = never) -> Iterator[tuple[int, Floats]]:
    """`distance_matrix` a few rows at a time, each chunk with the position of its first row."""
    step = max(1, _CHUNK_CELLS // max(1, those.size, 8 * len(those)))
    for first in range(0, len(these), step):
        poll(expired)
        yield first, distance_matrix(these[first : first + step], those)


def all_lengths(points: Floats) -> Iterator[Floats]:
    """Of each pair once, in chunks."""
    from scipy.spatial.distance import cdist, pdist

    step = max(1, _CHUNK_CELLS // len(points))
    for first in range(0, len(points), step):
        yield pdist(points[first : first + step])
        yield cdist(points[first : first + step], points[first + step :]).ravel()


def estimate_far_pairs(points: Floats, limit: float) -> int:
    """About how many pairs are more than `limit` apart: exactly, up to 1,000 points."""
    n = len(points)
    sample = points if n <= _SAMPLE else points[np.random.default_rng(0).choice(n, _SAMPLE, replace=False)]
    far = sum(int((lengths > limit).sum()) for _, lengths in distance_chunks(sample, sample))
    return far * n * (n - 1) // max(1, 2 * len(sample) * (len(sample) - 1))


def far_pairs(points: Floats, limit: float, expired: Expired = never) -> tuple[Ints, Ints]:
    """All pairs a < b that are more than `limit` apart."""
    radius = distance_matrix(points.mean(axis=0)[None], points)[0]
    rows = np.flatnonzero((radius + radius.max()) * (1 + 1e-9) > limit)  # No other row has a far partner.
    if len(rows) ** 2 * points.shape[1] > MAX_DISTANCES:
        message = f"listing the pairs behind a diameter would compare each two of {len(rows):,} rows"
        raise Error(message, help=_HELP)
    firsts, seconds, count = [no_ints()], [no_ints()], 0
    for first, lengths in distance_chunks(points[rows], points[rows], expired):
        a, b = np.nonzero(np.triu(lengths > limit, first + 1))
        check_pair_count(count := count + len(a), "pairs behind a diameter")
        firsts.append(rows[a + first])
        seconds.append(rows[b])
    return np.concatenate(firsts), np.concatenate(seconds)


def farthest_pairs(
    points: Floats, limit: float, rows: Ints, most: int = 64, expired: Expired = never
) -> tuple[Ints, Ints]:
    """Up to `most` pairs of `rows` that are more than `limit` apart, farthest first; none only if there is none."""
    members, ends = points[rows], np.arange(len(rows))
    if len(rows) > _BRUTE_FORCE_POINTS:
        a, b, _ = diametral_pairs(members, np.zeros(len(rows), np.int64), 1, limit, expired)
        ends = distinct(np.r_[a, b, members.argmin(axis=0)[:8], members.argmax(axis=0)[:8]]) if len(a) else a
    partner, length = np.zeros(len(ends), np.int64), np.zeros(len(ends))
    for first, lengths in distance_chunks(members[ends], members, expired):
        partner[first : first + len(lengths)] = lengths.argmax(axis=1)
        length[first : first + len(lengths)] = lengths.max(axis=1)
    widest = np.argsort(-length, kind="stable")[: min(most, int((length > limit).sum()))]
    return rows[ends[widest]], rows[partner[widest]]


def labels_wider_than(points: Floats, limit: float, labels: Ints, k: int) -> Bools:
    """Which of k labels two points share that are more than `limit` apart."""
    wide = np.zeros(k, np.bool_)
    if len(labels) > _BRUTE_FORCE_POINTS:
        wide[labels[diametral_pairs(points, labels, k, limit)[0]]] = True
        return wide
    groups = Sets.grouping(labels, k)
    for label in np.flatnonzero(groups.sizes > 1).tolist():
        wide[label] = len(farthest_pairs(points, limit, groups[label], 1)[0]) > 0
    return wide


def estimate_near_pairs(points: Floats, radius: float, rows: Ints) -> int:
    """About how many entries `within_radius` gives."""
    sample = rows[:: max(1, len(rows) * points.size // (10 * _CHUNK_CELLS), len(rows) // 200)]
    near = sum(int((lengths <= radius).sum()) for _, lengths in distance_chunks(points[sample], points))
    return max(0, near - len(sample)) * len(rows) // max(1, len(sample))


def within_radius(points: Floats, radius: float, rows: Ints | None = None, expired: Expired = never) -> Sets:
    """For each of `rows` (by default all), the other rows at distance <= `radius`, in order."""
    rows = np.arange(len(points)) if rows is None else rows
    owners, members = [no_ints()], [no_ints()]
    if len(rows) * len(points) <= _BRUTE_FORCE_POINTS**2:
        for first, lengths in distance_chunks(points[rows], points):
            a, b = np.nonzero(lengths <= radius)
            owners.append(a + first)
            members.append(b)
    elif radius >= 0:
        from scipy.spatial import cKDTree

        check_pair_count(estimate_near_pairs(points, radius, rows) // 2, "pairs within a radius")
        tree, step = cKDTree(points, balanced_tree=False), max(1, 64 * _CHUNK_CELLS // points.size)
        place = np.empty(len(points), np.int64)
        place[tree.indices] = np.arange(len(points))
        order = np.argsort(place[rows])  # A chunk of scattered rows would be compared with every point.
        for first in range(0, len(rows), step):
            poll(expired)
            some = cKDTree(points[rows[order[first : first + step]]])
            found = some.sparse_distance_matrix(tree, radius, output_type="ndarray")
            owners.append(order[first + found["i"]])
            members.append(found["j"].astype(np.int64))
    a, b = np.concatenate(owners), np.concatenate(members)
    return Sets.from_pairs(len(rows), a[rows[a] != b], b[rows[a] != b])


def near_another_label(points: Floats, radius: float, labels: Ints) -> Bools:
    """Which points have one of another label at distance <= `radius`."""
    near = np.zeros(len(points), np.bool_)
    if len(points) <= _BRUTE_FORCE_POINTS:
        for first, lengths in distance_chunks(points, points):
            here = slice(first, first + len(lengths))
            near[here] = ((labels[here, None] != labels) & (lengths <= radius)).any(axis=1)
    elif radius >= 0:
        from scipy.spatial import cKDTree

        # Two different labels differ in some bit, so a few trees do for any number of labels.
        for bit in range(int(labels.max()).bit_length()):
            for side in (0, 1):
                chosen = (labels >> bit & 1) == side
                tree = cKDTree(points[~chosen], balanced_tree=False)
                gaps = tree.query(points[chosen], distance_upper_bound=radius * (1 + 1e-9) + 1e-150)[0]
                near[chosen] |= gaps <= radius
    return near


def check_pair_count(count: int, what: str) -> None:
    if count > MAX_PAIRS:
        raise Error(
            f"the rules stand for about {count:,} {what}, and at most {MAX_PAIRS:,} can be listed", help=_HELP
        )
