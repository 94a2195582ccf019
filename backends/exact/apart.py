"""Which of some rows may not share a cluster, worked out on demand so that no pair is ever listed."""

import math

import numpy as np

from knowclust.compiler.graph import from_edges
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.views import distance_chunks, distances
from knowclust.support.arrays import Bools, Floats, Ints, Sets, distinct, no_ints, offsets
from knowclust.support.geometry.queries import widest_pairs
from knowclust.support.interrupt import Expired, never


def separates(form: NormalForm) -> bool:
    """Whether any rule comes down to cannot-links."""
    return bool(len(form.cannot) or len(form.cliques) or len(form.bicliques) or form.diameters)


class Apart:
    """Cannot-links, cliques, bicliques and diameters among `rows`, which are then known by their positions."""

    def __init__(self, form: NormalForm, rows: Ints, expired: Expired = never) -> None:
        self.rows, self._expired = rows, expired
        place = np.full(form.n, -1)
        place[rows] = np.arange(len(rows))
        a, b = place[form.cannot.a], place[form.cannot.b]
        here = (a >= 0) & (b >= 0)
        self._links, self._link_origins = from_edges(len(rows), a[here], b[here]), form.cannot.origin[here]

        cliques, sides = form.cliques, form.bicliques
        groups = Sets.join([cliques.rows, sides.left, sides.right])
        kept = place[groups.members] >= 0
        owners = np.searchsorted(groups.starts, np.flatnonzero(kept), side="right") - 1
        self._groups = Sets(offsets(np.bincount(owners, minlength=len(groups))), place[groups.members[kept]])
        self._groups_of = Sets.from_pairs(len(rows), self._groups.members, owners)
        left = len(cliques) + np.arange(len(sides))
        self._rival = np.r_[np.arange(len(cliques)), left + len(sides), left]  # The group each is apart from.
        self._group_origins = np.r_[cliques.origin, sides.origin, sides.origin]
        self._widths = [
            (np.asfortranarray(width.space.dense[rows]), width.limit, origin)
            for width, origin in form.diameters
            if width.limit < math.inf
        ]

    def strain(self, these: Ints) -> Floats:
        """For each row, how near it is to clashing with one of these: from -1, and above 0 if it does."""
        strain = np.full(len(self.rows), -1.0)
        for points, limit, _ in self._widths:
            for _, lengths in distance_chunks(points[these], points, self._expired):
                np.maximum(strain, (lengths.max(axis=0) - limit) / (limit or 1.0), out=strain)
        if len(self._links.members) or len(self._groups.members):
            rivals = self._rivals(these)
            strain[rivals] = np.maximum(strain[rivals], 1.0)
        strain[these] = -1.0
        return strain

    def clashing(self, labels: Ints, k: int) -> Ints:
        """Rows that clash within their clusters: some, if there are any, and both ends of one clash at least."""
        links, groups = self._links, self._groups
        found = [links.members[np.repeat(labels, links.sizes) == labels[links.members]]]
        owners = groups.owners
        held = owners * k + labels[groups.members]
        ordered, wanted = np.sort(held), self._rival[owners] * k + labels[groups.members]
        rivals = np.searchsorted(ordered, wanted, side="right") - np.searchsorted(ordered, wanted)
        found.append(groups.members[rivals > (wanted == held)])
        clusters = Sets.grouping(labels, k)
        for points, limit, _ in self._widths:
            for cluster in np.flatnonzero(clusters.sizes > 1).tolist():
                rows = clusters[cluster]
                ends = np.array([0])
                for _ in range(
                    2
                ):  # Two sweeps find a far pair for far less than the search that rules one out.
                    lengths = distances(points[rows[ends[-1:]]], points[rows])[0]
                    ends = np.array([ends[-1], lengths.argmax()])
                if lengths.max() > limit:
                    found.append(rows[ends])
        if not sum(map(len, found)):
            for points, limit, _ in self._widths:
                found += widest_pairs(points, labels, k, limit, self._expired)[:2]
        return np.concatenate(found)

    def matrix(self) -> Bools:
        """Whether each two rows clash."""
        clash = np.zeros((len(self.rows), len(self.rows)), np.bool_)
        for points, limit, _ in self._widths:
            for first, lengths in distance_chunks(points, points, self._expired):
                clash[first : first + len(lengths)] |= lengths > limit
        clash[self._links.owners, self._links.members] = True
        for group in np.flatnonzero(self._groups.sizes * self._groups.sizes[self._rival]).tolist():
            clash[np.ix_(self._groups[group], self._groups[self._rival[group]])] = True
        np.fill_diagonal(clash, False)
        return clash

    def origins(self) -> list[int]:
        """The statements that keep some two of the rows apart."""
        sizes, own = self._groups.sizes, self._rival == np.arange(len(self._rival))
        found = [self._link_origins, self._group_origins[sizes * (sizes[self._rival] - own) > 0]]
        for points, limit, origin in self._widths:
            if any((lengths > limit).any() for _, lengths in distance_chunks(points, points)):
                found.append(np.array([origin]))
        return distinct(np.concatenate([no_ints(), *found])).tolist()

    def _rivals(self, these: Ints) -> Ints:
        groups = distinct(self._rival[self._groups_of.take(these).members])
        return np.r_[self._links.take(these).members, self._groups.take(groups).members]
