"""The pairs that rules only imply, listed on request: all of them, or just those that a clustering breaks."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import Bicliques, Cliques, ClusterRules, Links, Shape, SoftLinks
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Floats, Ints, Sets, components, distinct, no_ints, runs
from knowclust.support.geometry.queries import isolated, widest_pairs
from knowclust.support.interrupt import Expired, never, poll

MAX_PAIRS = 20_000_000  # No view lists more.
MAX_DISTANCES = 2_000_000_000  # Nor does one measure more coordinates to find its pairs.
_CHUNK_CELLS = 1 << 20
_SMALL = 1500  # Up to this many rows, measuring every pair is quicker than importing a k-d tree.
_SAMPLE = 1000


def must_links(form: NormalForm) -> Links:
    """Every pair that some one hard statement puts together, once, with a < b and in order."""
    must = form.must
    ends, which = np.unique(np.tile(must.origin + 1, 2) * form.n + np.r_[must.a, must.b], return_inverse=True)
    count, group = components(len(ends), which[: len(must)], which[len(must) :])
    groups = Sets.grouping(group, count)
    _check_size(pair_count(groups), "must-links")
    a, b = pairs_within(groups)
    return _tidy(Links(ends[a] % form.n, ends[b] % form.n, ends[a] // form.n - 1), form.n)


def cannot_links(form: NormalForm) -> Links:
    """Every pair that some one hard statement keeps apart, once, with a <= b and in order."""
    widths = sum(estimate_far_pairs(width.space.dense, width.limit) for width, _ in form.diameters)
    _check_size(listed_pair_count(form) + widths, "cannot-links")
    parts = [listed_cannot_links(form)]
    for width, origin in form.diameters:
        a, b = far_pairs(width.space.dense, width.limit)
        parts.append(Links(a, b, np.full(len(a), origin)))
    return _tidy(Links.join(parts), form.n)


def stand_for_pairs(rules: ClusterRules) -> Bools:
    """Which rules say no more than some cannot-links do."""
    return np.isin(rules.shape, (Shape.CLIQUE, Shape.BICLIQUE, Shape.DIAMETER))


def beyond_pairs(form: NormalForm) -> Ints:
    """The statements that say something which no list of links, hard or soft, does."""
    rules = form.cluster_rules.take(~stand_for_pairs(form.cluster_rules))
    return replace(form, must=Links(), cannot=Links(), soft_links=SoftLinks(), cluster_rules=rules).origins()


def listed_pair_count(form: NormalForm) -> int:
    """How many links `listed_cannot_links` gives."""
    across = form.bicliques.left.sizes @ form.bicliques.right.sizes
    return len(form.cannot) + pair_count(form.cliques.rows) + int(across)


def listed_cannot_links(form: NormalForm) -> Links:
    """The cannot-links, with those of cliques and bicliques, but not of widths. A pair may repeat."""
    return Links.join([form.cannot, links_of_sets(form.cliques, form.bicliques)])


def links_of_sets(cliques: Cliques, bicliques: Bicliques) -> Links:
    sizes, left, right = cliques.rows.sizes, bicliques.left, bicliques.right
    within = Links(*pairs_within(cliques.rows), np.repeat(cliques.origin, sizes * (sizes - 1) // 2))
    across = Links(*pairs_across(left, right), np.repeat(bicliques.origin, left.sizes * right.sizes))
    return Links.join([within, across])


def pair_count(sets: Sets) -> int:
    return int(sets.sizes @ (sets.sizes - 1)) // 2


def pairs_within(sets: Sets) -> tuple[Ints, Ints]:
    """Each two members of each set."""
    here = np.arange(len(sets.members))
    later = sets.starts[sets.owners + 1] - here - 1
    return np.repeat(sets.members, later), sets.members[runs(here + 1, later)]


def pairs_across(left: Sets, right: Sets) -> tuple[Ints, Ints]:
    """Each member of `left[i]` with each member of `right[i]`."""
    return np.repeat(left.members, right.sizes[left.owners]), right.members[right.entries(left.owners)]


def distances(these: Floats, those: Floats) -> Floats:
    """From each of these points to each of those, rounded exactly as `geometry` rounds them."""
    if len(these) * len(those) < 50 * these.shape[1]:  # A running sum rounds just as the loop below does.
        return np.sqrt(np.square(these[:, None, :] - those[None, :, :]).cumsum(axis=2)[:, :, -1])
    squares = np.zeros((len(these), len(those)))
    for axis in range(these.shape[1]):
        squares += np.square(these[:, axis, None] - those[None, :, axis])
    return np.sqrt(squares, out=squares)


def distance_chunks(these: Floats, those: Floats, expired: Expired = never) -> Iterator[tuple[int, Floats]]:
    """`distances` a few rows at a time, each lot with the position of its first row."""
    step = max(1, _CHUNK_CELLS // max(1, those.size, 8 * len(those)))
    for first in range(0, len(these), step):
        poll(expired)
        yield first, distances(these[first : first + step], those)


def estimate_far_pairs(points: Floats, limit: float) -> int:
    """About how many pairs are more than `limit` apart: exactly, up to 1,000 rows."""
    n = len(points)
    sample = points if n <= _SAMPLE else points[np.random.default_rng(0).choice(n, _SAMPLE, replace=False)]
    far = sum(int((lengths > limit).sum()) for _, lengths in distance_chunks(sample, sample))
    return far * n * (n - 1) // max(1, 2 * len(sample) * (len(sample) - 1))


def far_pairs(points: Floats, limit: float, expired: Expired = never) -> tuple[Ints, Ints]:
    """All pairs a < b that are more than `limit` apart."""
    radius = distances(points.mean(axis=0)[None], points)[0]
    rows = np.flatnonzero((radius + radius.max()) * (1 + 1e-9) > limit)  # No other row has a far partner.
    if len(rows) ** 2 * points.shape[1] > MAX_DISTANCES:
        raise Error(
            f"listing the pairs behind a width would compare each two of {len(rows):,} rows",
            help="solving and checking never list them; list them for a sample of the rows",
        )
    firsts, seconds, count = [no_ints()], [no_ints()], 0
    for first, lengths in distance_chunks(points[rows], points[rows], expired):
        a, b = np.nonzero(np.triu(lengths > limit, first + 1))
        _check_size(count := count + len(a), "pairs behind a width")
        firsts.append(rows[a + first])
        seconds.append(rows[b])
    return np.concatenate(firsts), np.concatenate(seconds)


def estimate_near_pairs(points: Floats, reach: float, rows: Ints) -> int:
    """About how many entries `within_reach` gives."""
    sample = rows[:: max(1, len(rows) * points.size // (10 * _CHUNK_CELLS), len(rows) // 200)]
    near = sum(int((lengths <= reach).sum()) for _, lengths in distance_chunks(points[sample], points))
    return max(0, near - len(sample)) * len(rows) // max(1, len(sample))


def within_reach(points: Floats, reach: float, rows: Ints | None = None, expired: Expired = never) -> Sets:
    """For each of `rows` (by default all), the other rows at distance <= `reach`, in order."""
    rows = np.arange(len(points)) if rows is None else rows
    owners, members = [no_ints()], [no_ints()]
    if len(rows) * len(points) <= _SMALL**2:
        for first, lengths in distance_chunks(points[rows], points):
            a, b = np.nonzero(lengths <= reach)
            owners.append(a + first)
            members.append(b)
    elif reach >= 0:
        from scipy.spatial import cKDTree

        _check_size(estimate_near_pairs(points, reach, rows) // 2, "pairs within reach")
        tree, step = cKDTree(points, balanced_tree=False), max(1, 64 * _CHUNK_CELLS // points.size)
        for first in range(0, len(rows), step):
            poll(expired)
            some = cKDTree(points[rows[first : first + step]])
            found = some.sparse_distance_matrix(tree, reach, output_type="ndarray")
            owners.append(found["i"].astype(np.int64) + first)
            members.append(found["j"].astype(np.int64))
    a, b = np.concatenate(owners), np.concatenate(members)
    return Sets.from_pairs(len(rows), a[rows[a] != b], b[rows[a] != b])


def broken_far_pairs(
    points: Floats, limit: float, rows: Ints, most: int = 64, expired: Expired = never
) -> tuple[Ints, Ints]:
    """Up to `most` pairs of `rows`, one cluster's, that are more than `limit` apart, widest first.

    There are none only if the cluster keeps the width.
    """
    members, ends = points[rows], np.arange(len(rows))
    if len(rows) > _SMALL:
        a, b, _ = widest_pairs(members, np.zeros(len(rows), np.int64), 1, limit, expired)
        ends = distinct(np.r_[a, b, members.argmin(axis=0)[:8], members.argmax(axis=0)[:8]]) if len(a) else a
    partner, length = np.zeros(len(ends), np.int64), np.zeros(len(ends))
    for first, lengths in distance_chunks(members[ends], members, expired):
        partner[first : first + len(lengths)] = lengths.argmax(axis=1)
        length[first : first + len(lengths)] = lengths.max(axis=1)
    widest = np.argsort(-length, kind="stable")[: min(most, int((length > limit).sum()))]
    return rows[ends[widest]], rows[partner[widest]]


def lonely_rows(points: Floats, reach: float, labels: Ints, expired: Expired = never) -> Ints:
    """The rows in a cluster of two or more that have no other member within reach."""
    has_company = np.bincount(labels)[labels] > 1
    return np.flatnonzero(has_company & isolated(points, reach, labels, expired))


def _check_size(count: int, what: str) -> None:
    if count > MAX_PAIRS:
        raise Error(
            f"the rules stand for about {count:,} {what}, and at most {MAX_PAIRS:,} can be listed",
            help="solving and checking never list them; list them for a sample of the rows",
        )


def _tidy(links: Links, n: int) -> Links:
    """Each pair once, with the first statement that gave it."""
    keys = np.minimum(links.a, links.b) * n + np.maximum(links.a, links.b)
    order = np.lexsort((links.origin, keys))
    order = order[np.diff(keys[order], prepend=-1) != 0]
    return Links(keys[order] // n, keys[order] % n, links.origin[order])
