"""At most two clusters: two-colouring, subset sum, 2-SAT (Aspvall, Plass and Tarjan) and Gaussian elimination.

Each row is a bit, and a link says what the sum of two bits is, modulo 2.
"""

from dataclasses import dataclass

import numpy as np

from knowclust.backends.answer import Refutation
from knowclust.backends.poly.links import apart_inside_component, find_links
from knowclust.backends.poly.outcome import Outcome
from knowclust.compiler.complexity import clauses as shapes
from knowclust.compiler.complexity.profile import Profile
from knowclust.compiler.terms.clauses import Clauses
from knowclust.compiler.terms.diameter import Diameter
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.linear import Cliques, Linear
from knowclust.compiler.terms.links import CannotLinks, Links, MustLinks
from knowclust.support import graphs
from knowclust.support.arrays import Floats, Ints, Sets, connected_components, distinct
from knowclust.support.geometry import queries


@dataclass(frozen=True, eq=False)
class Parity:
    """All solutions of the links: a row's label is its `side` plus a free bit for its `group`, modulo 2."""

    count: int
    group: Ints
    side: Ints

    def labels(self, flips: Ints) -> Ints:
        return self.side ^ flips[self.group]


def solve_links(profile: Profile) -> Parity | Refutation:
    """A spanning forest of each rule's implied pairs fixes the same parities as all of them would."""
    model = profile.model
    if refutation := apart_inside_component(profile):
        return refutation
    cliques, bicliques, apart = model[Cliques], model[Bicliques], [model[CannotLinks]]
    diameter = model[Diameter]
    diameters = list(zip(diameter.metric, diameter.limit.tolist(), diameter.origin.tolist(), strict=True))
    if len(cliques):
        three = cliques.rows[0][:3]
        apart.append(CannotLinks(three, np.roll(three, 1), np.full(3, cliques.origin[0])))
    for one, other in ((bicliques.left, bicliques.right), (bicliques.right, bicliques.left)):
        apart.append(
            CannotLinks(one.members, other.members[other.starts[one.owners]], bicliques.origin[one.owners])
        )
    for metric, limit, origin in diameters:
        a, b = queries.spanning_far_links(metric.coordinates, limit, profile.expired)
        apart.append(CannotLinks(a, b, np.full(len(a), origin)))
    cannot = CannotLinks.join(apart)
    parity = _parity(model.n, model[MustLinks].a, model[MustLinks].b, cannot.a, cannot.b)
    for metric, limit, origin in diameters:
        if isinstance(parity, Parity):  # A far pair outside the forest may close an odd cycle.
            a, b, _ = queries.diametral_pairs(metric.coordinates, parity.side, 2, limit, profile.expired)
            if len(a):
                cannot = CannotLinks.join([cannot, CannotLinks(a, b, np.full(len(a), origin))])
                parity = int(a[0])
    return parity if isinstance(parity, Parity) else _odd_cycle(profile, cannot, parity)


def _double_cover(same_a: Ints, same_b: Ints, a: Ints, b: Ints) -> tuple[Ints, Ints]:
    """Edges between 2v, "v is in cluster 0", and 2v + 1, "v is in cluster 1", that hold together."""
    tails, heads = 2 * np.r_[same_a, a], np.r_[2 * same_b, 2 * b + 1]
    return np.r_[tails, tails ^ 1], np.r_[heads, heads ^ 1]


def _parity(n: int, same_a: Ints, same_b: Ints, a: Ints, b: Ints) -> Parity | int:
    """The solutions, or a row that is linked to an odd cycle."""
    _, part = connected_components(2 * n, *_double_cover(same_a, same_b, a, b))
    zero, one = part[0::2], part[1::2]
    if (odd := zero == one).any():
        return int(odd.argmax())
    # Components are numbered by first vertex, so a group's two have the numbers 2g and 2g + 1.
    return Parity(int(part.max()) // 2 + 1, zero // 2, zero % 2)


def _odd_cycle(profile: Profile, cannot: Links, row: int) -> Refutation:
    model = profile.model
    cover = graphs.from_edges(
        2 * model.n, *_double_cover(model[MustLinks].a, model[MustLinks].b, cannot.a, cannot.b)
    )
    for _ in range(2):  # The first walk may be a long way round from its start; the second starts on a cycle.
        path = graphs.shortest_path(cover, 2 * row, 2 * row + 1)
        assert path is not None
        seen: dict[int, int] = {}
        end = next(i for i, v in enumerate((path // 2).tolist()) if seen.setdefault(v, i) != i)
        walk = path[seen[int(path[end] // 2)] : end + 1]
        row = int(walk[len(walk) // 2] // 2)
    a, b, crosses = walk[:-1] // 2, walk[1:] // 2, np.diff(walk % 2) != 0
    origins = [rule.origin for rule in model.count_rules]
    if model.counts[-1] > 2:  # Only the must-links rule the larger counts out.
        origins += distinct(model[MustLinks].origin).tolist()
    for links, which in ((model[MustLinks], ~crosses), (cannot, crosses)):
        origins += links.origin[find_links(links, a[which], b[which], model.n)].tolist()
    return Refutation(frozenset(origins), a, "cycle")


def _fitting(labels: Ints, profile: Profile) -> Ints | None:
    """These labels, if they make an allowed number of clusters."""
    if labels.min() < labels.max():
        return labels
    return np.zeros_like(labels) if profile.least == 1 else None


def _any_labels(parity: Parity, profile: Profile) -> Ints | None:
    labels = _fitting(parity.side, profile)
    return _fitting(parity.group % 2, profile) if labels is None else labels


def _or_refuted(labels: Ints | None) -> Outcome:
    return Refutation() if labels is None else labels


def by_parity(profile: Profile) -> Outcome:
    parity = solve_links(profile)
    return parity if isinstance(parity, Refutation) else _or_refuted(_any_labels(parity, profile))


def try_alternatives(profile: Profile) -> Outcome:
    parity, clauses = solve_links(profile), profile.model[Clauses]
    if isinstance(parity, Refutation):
        return parity
    disjuncts = shapes.alternatives(clauses)
    assert disjuncts is not None
    for index in range(len(disjuncts)):
        profile.poll()
        pairs = clauses.pairs.take(disjuncts[index])
        same = pairs.same == (parity.side[pairs.a] == parity.side[pairs.b])
        a, b = parity.group[pairs.a], parity.group[pairs.b]
        groups = _parity(parity.count, a[same], b[same], a[~same], b[~same])
        if isinstance(groups, Parity):
            both = Parity(groups.count, groups.group[parity.group], parity.labels(groups.side))
            if (labels := _any_labels(both, profile)) is not None:
                return labels
    return Refutation()


def with_sizes(profile: Profile) -> Outcome:
    return _by_subset_sum(profile, np.arange(profile.model.n), *profile.size_limits())


def with_counts(profile: Profile) -> Outcome:
    rows = profile.counted
    assert rows is not None
    return _by_subset_sum(profile, rows, *profile.limits(profile.model[Linear].is_count, 0, len(rows)))


def _by_subset_sum(profile: Profile, rows: Ints, low: Floats, high: Floats) -> Outcome:
    """Over how many of these rows flipping each group adds to cluster 0, with equal amounts taken in powers of two."""
    parity, n = solve_links(profile), len(rows)
    if isinstance(parity, Refutation):
        return parity
    if profile.least == 1 and not parity.side.any() and low[0] <= n <= high[0]:
        return parity.side
    second, group, side = min(1, len(low) - 1), parity.group[rows], parity.side[rows]
    zeros, ones = (np.bincount(group[side == s], minlength=parity.count) for s in (0, 1))
    base, gain = int(np.minimum(zeros, ones).sum()), np.abs(zeros - ones)
    flips = (zeros > ones).astype(np.int64)
    # Where no link fills both clusters, a group that counts for nothing can, or else each needs a counted row.
    low = low if parity.side.any() or not gain.all() else np.maximum(low, 1)
    least, most = max(low[0], n - high[second], base) - base, min(high[0], n - low[second]) - base
    if least > most:
        return Refutation(kind="counting")
    by_gain, bundles = Sets.grouping(gain, int(gain.max()) + 1), []
    for amount in (np.flatnonzero(by_gain.sizes[1:]) + 1).tolist():
        groups = by_gain[amount]
        bundles += [(amount, groups[(1 << i) - 1 : (2 << i) - 1]) for i in range(len(groups).bit_length())]
    reachable = [1]  # Bit s of entry i: the first i bundles can add exactly s.
    for amount, groups in bundles:
        profile.poll()
        reachable.append(reachable[-1] | reachable[-1] << amount * len(groups))
    total = (reachable[-1] & (2 << int(most)) - 1).bit_length() - 1
    if total < least:
        return Refutation()
    for (amount, groups), before in zip(bundles[::-1], reachable[-2::-1], strict=True):
        if not before >> total & 1:
            total -= amount * len(groups)
            flips[groups] ^= 1
    if not parity.side.any() and flips.min() == flips.max():
        flips[gain.argmin()] ^= 1
    return parity.labels(flips)


def by_implications(profile: Profile) -> Outcome:
    """2-SAT over the groups' flips, with the anchor in cluster 0. Literal 2g + f says that group g has flip f."""
    parity, clauses = solve_links(profile), profile.model[Clauses]
    if isinstance(parity, Refutation):
        return parity
    anchor, flat = shapes.anchor(clauses), shapes.flat_leaves(clauses)
    assert anchor is not None and flat is not None
    rows = flat[0].a + flat[0].b - anchor
    literals = 2 * parity.group[rows] + (parity.side[rows] ^ ~flat[0].same)
    fixed = 2 * parity.group[anchor] + parity.side[anchor]
    p, q = np.r_[literals[0::2], fixed], np.r_[literals[1::2], fixed]
    tails, heads = np.r_[p, q] ^ 1, np.r_[q, p]
    strong = graphs.strong_components(Sets.from_pairs(2 * parity.count, tails, heads))
    if (strong[0::2] == strong[1::2]).any():
        return Refutation()
    labels = _fitting(parity.labels((strong[1::2] < strong[0::2]).astype(np.int64)), profile)
    if labels is not None:
        return labels
    # All zeros is a solution. The least other one sets a strong component that implies no other, nor its own end.
    blocked = (tails % 2 == 1) & np.where(
        heads % 2 == 1, strong[tails] != strong[heads], strong[tails] == strong[heads ^ 1]
    )
    free = np.setdiff1d(strong[1::2], strong[tails[blocked]])
    return parity.labels((strong[1::2] == free[0]).astype(np.int64)) if len(free) else Refutation()


def by_elimination(profile: Profile) -> Outcome:
    """Gaussian elimination on whole numbers: bit 0 is an equation's right side, and bit i + 1 is unknown i."""
    parity, equations = solve_links(profile), shapes.equations(profile.model[Clauses])
    if isinstance(parity, Refutation):
        return parity
    assert equations is not None
    unknowns = distinct(parity.group[[row for rows, _ in equations for row in rows]])
    pivots: dict[int, int] = {}
    for rows, equation in equations:
        profile.poll()
        for row in rows:
            equation ^= 2 << int(np.searchsorted(unknowns, parity.group[row])) | int(parity.side[row])
        while (top := equation.bit_length() - 1) in pivots:
            equation ^= pivots[top]
        if top == 0:
            return Refutation()
        if top > 0:
            pivots[top] = equation
    free = np.delete(np.arange(parity.count), unknowns[[top - 1 for top in pivots]])
    for raised in (free[:0], free[:1], free[1:2]):  # At most two solutions are constant.
        flips = np.zeros(parity.count, np.int64)
        flips[raised] = 1
        values = 1 + sum(2 << int(i) for i in np.flatnonzero(flips[unknowns]))
        for top in sorted(pivots):
            flips[unknowns[top - 1]] = bit = (pivots[top] & values).bit_count() % 2
            values |= bit << top
        if (labels := _fitting(parity.labels(flips), profile)) is not None:
            return labels
    return Refutation()
