"""Where each block is, where its rows came from, and what moving it would cost."""

from functools import cached_property

import numpy as np

from knowclust.backends.mssc.means import cluster_means as centres
from knowclust.backends.mssc.means import product
from knowclust.compiler import views
from knowclust.compiler.normal import NormalForm
from knowclust.support.arrays import Bools, Floats, Ints, Sets, Sparse

_KEPT_COLUMNS = 200
_CLIQUE_PAIRS = 5_000_000


class Origin:
    """A form with k fixed, and each row's `home`: its cluster before the repair, or -1 if that was dissolved."""

    def __init__(self, form: NormalForm, home: Ints) -> None:
        self.form, self.home, self.k, self.blocks = form, home, form.k, form.blocks
        self.weights = np.ones(form.n) if form.objective.weights is None else form.objective.weights
        self.points, blocks = _features(form), form.blocks
        self.first_row = blocks.first_rows
        homes = home[self.first_row]
        torn = homes < 0
        torn[blocks.of_row[home != homes[blocks.of_row]]] = True
        # Blocks whose rows have no one home: they cost some moves wherever they go.
        self.torn = np.flatnonzero(torn)
        rows = blocks.rows.take(self.torn)
        known = home[rows.members] >= 0
        self._votes = Sparse.summing(
            len(rows), rows.owners[known], home[rows.members][known], np.ones(known.sum())
        )
        self._kept = np.zeros(len(self.torn))
        np.maximum.at(self._kept, self._votes.owners, self._votes.values)
        self.forced = int(rows.sizes.sum() - self._kept.sum())  # No repair moves fewer rows.
        self.homes = np.where(torn, -1, homes)  # Of blocks.

    @cached_property
    def clusters(self) -> tuple[Floats, Floats]:
        """The centres and weights of the clusters before the repair. A new one is centred on some row."""
        labels = np.where(self.home < 0, self.k, self.home) if len(self.torn) else self.home
        middles, mass = centres(self.points, self.weights, labels, self.k + 1)
        new = np.flatnonzero(np.bincount(labels, minlength=self.k + 1) == 0)
        middles[new] = self.points[np.arange(len(new)) * len(labels) // max(1, len(new))]
        return middles[:-1], mass[:-1]

    def moved(self, labels: Ints) -> int:
        """How many rows these labels of rows take from home."""
        return int(np.count_nonzero(labels != self.home))

    def extra(self, blocks: Ints) -> Floats:
        """Blocks by clusters: how many more rows move if the block goes there than if it goes where most are."""
        homes = self.homes[blocks]
        extra = self.blocks.sizes[blocks, None] * (homes[:, None] != np.arange(self.k)).astype(np.float64)
        torn = np.flatnonzero(homes < 0)
        if len(torn):
            places = np.searchsorted(self.torn, blocks[torn])
            votes, extra[torn] = self._votes.take(places), self._kept[places, None]
            extra[torn[votes.owners], votes.members] -= votes.values
        return extra

    def means(self, blocks: Ints) -> tuple[Floats, Floats]:
        """These blocks' means and weights."""
        if (self.blocks.sizes[blocks] == 1).all():
            return self.points[self.first_row[blocks]], self.weights[self.first_row[blocks]]
        rows = self.blocks.rows.take(blocks)
        return centres(self.points[rows.members], self.weights[rows.members], rows.owners, len(blocks))

    def squares(self, blocks: Ints) -> Floats:
        """Blocks by clusters: the sum of squares about the old centres, up to a constant for each block."""
        points, weights = self.means(blocks)
        return squared_distances(points, self.clusters[0]) * weights[:, None]

    def prices(self, blocks: Ints, tolls: Floats | float = 0.0) -> Floats:
        """`extra` plus a toll on each row, with ties broken by `squares`, which come to under half a move."""
        squares = self.squares(blocks)
        squares /= 2 * squares.max(axis=1).sum() + 1e-300
        return self.extra(blocks) + self.blocks.sizes[blocks, None] * tolls + squares

    def gathered(self, tolls: Floats | float = 0.0) -> Ints:
        """Each block where its price is least. With no tolls, that moves only the `forced` rows."""
        labels, step = self.homes.copy(), 1 + 2**21 // self.k
        for first in range(0, len(self.torn), step):
            part = self.torn[first : first + step]
            labels[part] = self.prices(part, tolls).argmin(axis=1)
        return labels

    @cached_property
    def rivals(self) -> tuple[Ints, Ints]:
        """Pairs of blocks that must be apart: the cannot-links, and those of cliques unless they are too many."""
        cannot, cliques = self.form.cannot, self.form.cliques.rows
        a, b = views.pairs_within(cliques if views.pair_count(cliques) <= _CLIQUE_PAIRS else Sets())
        return self.blocks.of_row[np.r_[cannot.a, a]], self.blocks.of_row[np.r_[cannot.b, b]]

    @cached_property
    def loose(self) -> Bools:
        """The blocks that are single rows, and that no cannot-link, clause or spread names."""
        form, loose = self.form.hard(), self.blocks.sizes == 1
        pairs = form.clauses.pairs
        named = np.r_[form.cannot.a, form.cannot.b, pairs.a, pairs.b, form.spreads.rows.members]
        loose[self.blocks.of_row[named]] = False
        return loose

    def loose_groups(self, labels: Ints, among: Bools | bool = True) -> Sets:
        """The loose blocks of each cluster, and last those with no home."""
        groups = np.where(self.home[self.first_row] < 0, self.k, labels)
        return Sets.grouping(np.where(self.loose & among, groups, -1), self.k + 1)


class Layout:
    """Labels that change a block at a time, with the centres that follow them."""

    def __init__(self, origin: Origin, labels: Ints) -> None:
        self.origin, self.k, self.blocks = origin, origin.k, origin.blocks
        self.labels, self.row_labels = labels.copy(), labels[origin.blocks.of_row]
        self.sizes = np.bincount(self.row_labels, minlength=self.k)
        self.locked = np.zeros(len(labels), np.bool_)  # Blocks that are to move no more.
        self._first_labels = labels
        self._arrivals: list[dict[int, None]] = [{} for _ in range(self.k)]
        self.centres, self.mass = centres(origin.points, origin.weights, self.row_labels, self.k)

    @cached_property
    def _first_members(self) -> Sets:
        return Sets.grouping(self._first_labels, self.k)

    def members(self, cluster: int) -> Ints:
        first = self._first_members[cluster]
        return np.concatenate(
            [first[self.labels[first] == cluster], np.fromiter(self._arrivals[cluster], np.int64)]
        )

    def rows(self, blocks: Ints) -> Ints:
        return self.blocks.rows.members[self.blocks.rows.entries(blocks)]

    def put(self, block: int, target: int) -> None:
        source, rows = int(self.labels[block]), self.blocks.rows[block]
        self._arrivals[source].pop(block, None)
        if target != self._first_labels[block]:
            self._arrivals[target][block] = None
        self.labels[block] = self.row_labels[rows] = target
        (point,), (weight,) = self.origin.means(np.array([block]))
        for cluster, sign in ((source, -1), (target, 1)):
            self.sizes[cluster] += sign * len(rows)
            mass = self.mass[cluster] + sign * weight
            self.mass[cluster] = mass if self.sizes[cluster] and mass > 1e-12 * weight else 0.0
            if self.mass[cluster]:
                self.centres[cluster] += (point - self.centres[cluster]) * (sign * weight / mass)

    def changes(self, blocks: Ints, targets: Ints) -> Floats:
        """Blocks by targets: what that one move would add to the sum of squares."""
        (points, weights), sources = self.origin.means(blocks), self.labels[blocks]
        left, joined = self.mass[sources] - weights, self.mass[targets] + weights[:, None]
        saved = np.square(points - self.centres[sources]).sum(axis=1) * weights * self.mass[sources]
        saved = np.where(left > 1e-12 * weights, saved, 0.0) / np.maximum(left, 1e-300)
        added = squared_distances(points, self.centres[targets]) * np.outer(weights, self.mass[targets])
        return np.where(sources[:, None] == targets, 0.0, added / np.maximum(joined, 1e-300) - saved[:, None])


def squared_distances(points: Floats, others: Floats) -> Floats:
    """By a matrix product where there are many, from an origin among them so that little is lost."""
    if 0 < points.size * len(others) <= 1 << 16:
        return np.square(views.distances(points, others))
    points, others = points - others[0], others - others[0]
    squares = product(points, -2 * others.T)
    squares += np.square(others).sum(axis=1)
    squares += np.einsum("ij,ij->i", points, points)[:, None]
    return np.maximum(squares, 0, out=squares)


def _features(form: NormalForm) -> np.ndarray:
    """They only break ties, so a wide sparse matrix is folded into a few columns, with random signs."""
    space = form.objective.space
    if space is None:
        return np.zeros((form.n, 0))
    if not space.is_sparse or form.n * space.points.shape[1] <= 1 << 24:
        return space.dense
    signs = np.random.default_rng(0).choice([-1.0, 1.0], space.points.shape[1])
    entries, folded = space.points.tocoo(), np.zeros((form.n, _KEPT_COLUMNS))
    np.add.at(folded, (entries.row, entries.col % _KEPT_COLUMNS), entries.data * signs[entries.col])
    return folded
