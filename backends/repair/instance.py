"""One repair with k fixed: where each row was, and what it costs to put a must-link component anywhere."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knowclust.backends.mssc.means import cluster_means, product
from knowclust.backends.repair.tuning import RepairTuning
from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import ClusterTerm, Term
from knowclust.support.arrays import Bools, Floats, Ints, Sets, Sparse
from knowclust.support.budget import Budget
from knowclust.support.geometry.pairs import distance_matrix


@dataclass(frozen=True, eq=False)
class Finding:
    labels: Ints | None  # Of components.
    bound: float  # No repair moves fewer rows. Infinite if there is none.
    is_cheapest: bool = False  # Whether ties are broken as well as CP-SAT would break them.


@dataclass(frozen=True, eq=False)
class Violated:
    """The entries of one hard term that a clustering breaks."""

    term: Term
    clusters: Sets | None  # For a cluster term: where each is broken.

    @staticmethod
    def of(term: Term, clustering: Clustering) -> "Violated | None":
        if not isinstance(term, ClusterTerm):
            entries = np.flatnonzero(term.violation(clustering))
            return Violated(term.take(entries), None) if len(entries) else None
        clusters = term.violation_by_cluster(clustering)
        entries = np.flatnonzero(clusters.sizes)
        return Violated(term.take(entries), clusters.take(entries)) if len(entries) else None

    def __len__(self) -> int:
        return len(self.term) if self.clusters is None else len(self.clusters.members)


class Instance:
    """`previous` has each row's cluster before the repair, or -1 if that was dissolved or the row is new.

    Methods label components. One is *divided* if its rows have no one previous cluster, so that it costs some moves
    wherever it goes.
    """

    def __init__(self, model: Model, previous: Ints, budget: Budget) -> None:
        self.model, self.hard, self.previous, self.k = model, model.hard(), previous, model.k
        self.budget, self.tuning, self.components = budget, budget.tuned(RepairTuning), model.components
        self.weights = np.ones(model.n) if model.weights is None else model.weights
        self.points, components = _features(model, self.tuning), model.components
        homes = previous[components.first_rows]
        is_divided = homes < 0
        is_divided[components.of_row[previous != homes[components.of_row]]] = True
        self.divided, self.homes = np.flatnonzero(is_divided), np.where(is_divided, -1, homes)
        rows = components.rows.take(self.divided)
        # For each divided component: how many of its rows each cluster had, and the most that any had.
        self._shares = Clustering(previous, self.k).sparse_sums(
            Sparse(rows.starts, rows.members, np.ones(len(rows.members)))
        )
        self._largest_share = np.zeros(len(self.divided))
        np.maximum.at(self._largest_share, self._shares.owners, self._shares.values)
        self.forced = int(rows.sizes.sum() - self._largest_share.sum())  # No repair moves fewer rows.

    def clustering(self, labels: Ints) -> Clustering:
        return Clustering(labels if len(labels) == self.model.n else labels[self.components.of_row], self.k)

    def moved(self, labels: Ints) -> int:
        return int(np.count_nonzero(self.clustering(labels).labels != self.previous))

    def violated(self, labels: Ints) -> list[Violated]:
        clustering = self.clustering(labels)
        return [found for term in self.hard.terms if (found := Violated.of(term, clustering))]

    @cached_property
    def start(self) -> Ints:
        """The labels that move only the `forced` rows."""
        return self.cheapest_labels()

    @cached_property
    def violated_at_start(self) -> list[Violated]:
        return self.violated(self.start)

    def clusters_concerned(self, labels: Ints, violated: list[Violated]) -> Bools:
        """Those that are empty, or hold a divided component, or on which a violated entry depends."""
        is_concerned = np.bincount(labels, minlength=self.k) == 0
        is_concerned[labels[self.divided]] = True
        for found in violated:
            if found.clusters is not None:
                is_concerned[found.clusters.members] = True
            elif (scope := found.term.scope) is not None:
                is_concerned[labels[self.components.of_row[scope.members]]] = True
            else:
                is_concerned[:] = True
        return is_concerned

    # ---- Costs, as arrays of components by clusters.

    def extra_moves(self, components: Ints) -> Floats:
        """How many more rows move if a component goes there than if it goes where most of its rows were."""
        homes, sizes = self.homes[components], self.components.sizes[components]
        extra = sizes[:, None] * (homes[:, None] != np.arange(self.k)).astype(np.float64)
        if len(divided := np.flatnonzero(homes < 0)):
            places = np.searchsorted(self.divided, components[divided])
            shares, extra[divided] = self._shares.take(places), self._largest_share[places, None]
            extra[divided[shares.owners], shares.members] -= shares.values
        return extra

    @cached_property
    def centres(self) -> tuple[Floats, Floats]:
        """The means and weights of the previous clusters. A new one is centred on some row."""
        labels = np.where(self.previous < 0, self.k, self.previous) if len(self.divided) else self.previous
        means, weights = cluster_means(self.points, self.weights, labels, self.k + 1)
        new = np.flatnonzero(np.bincount(labels, minlength=self.k + 1) == 0)
        means[new] = self.points[np.arange(len(new)) * len(labels) // max(1, len(new))]
        return means[:-1], weights[:-1]

    def squares(self, components: Ints, clusters: Ints | slice = slice(None)) -> Floats:
        """The sum of squares about the previous centres, up to a constant for each component."""
        rows = self.components.first_rows[components]
        points, weights = self.points[rows], self.weights[rows]
        if (self.components.sizes[components] > 1).any():
            sets = self.components.rows.take(components)
            points, weights = cluster_means(
                self.points[sets.members], self.weights[sets.members], sets.owners, len(sets)
            )
        return _squared_distances(points, self.centres[0][clusters]) * weights[:, None]

    def single_move_costs(self, rows: Ints) -> Floats:
        """Rows by clusters: as `squares`, with Hartigan's correction, which makes it exact if no other row moves."""
        (means, masses), weights = self.centres, self.weights[rows, None]
        is_home = self.previous[rows, None] == np.arange(self.k)
        after = masses + np.where(is_home, -weights, weights)
        costs = _squared_distances(self.points[rows], means) * weights
        costs *= masses / np.where(after > 1e-12 * masses, after, np.inf)
        return costs - (costs * is_home).sum(axis=1, keepdims=True)

    def prices(self, components: Ints, multipliers: Floats | float = 0.0) -> Floats:
        """`extra_moves` plus a cluster's multiplier for each row. `squares` break ties, and come to under half a move."""
        squares = self.squares(components)
        squares /= 2 * squares.max(axis=1).sum() + 1e-300
        return self.extra_moves(components) + self.components.sizes[components, None] * multipliers + squares

    def cheapest_labels(self, multipliers: Floats | float = 0.0) -> Ints:
        """Each divided component where its price is least, and the others where they were."""
        labels, step = self.homes.copy(), 1 + self.tuning.chunk_cells // self.k
        for first in range(0, len(self.divided), step):
            chunk = self.divided[first : first + step]
            labels[chunk] = self.prices(chunk, multipliers).argmin(axis=1)
        return labels

    # ---- What flows may move.

    @cached_property
    def is_free(self) -> Bools:
        """The components that are single rows, and that only cluster terms speak of."""
        is_free = self.components.sizes == 1
        for term in self.hard.terms:
            if not isinstance(term, ClusterTerm) and (scope := term.scope) is not None:
                is_free[self.components.of_row[scope.members]] = False
        return is_free

    def free_by_cluster(self, labels: Ints, among: Bools | bool = True) -> Sets:
        """The free components of each cluster, and last those of dissolved clusters."""
        clusters = np.where(self.homes < 0, self.k, labels)
        return Sets.grouping(np.where(self.is_free & among, clusters, -1), self.k + 1)

    def with_none_empty(self, labels: Ints) -> Ints:
        """Each empty cluster takes one component: a small and free one if it can, and far from its centre."""
        counts, rows = np.bincount(labels, minlength=self.k), self.components.first_rows
        if counts.all():
            return labels
        offsets = self.points[rows] - self.centres[0][labels]
        saving = np.einsum("ij,ij,i->i", offsets, offsets, self.weights[rows])
        order = np.lexsort((-saving, ~self.is_free, self.components.sizes))
        last = np.zeros(self.k, np.int64)
        last[labels[order]] = order  # No cluster gives up its last component.
        empty, filled = np.flatnonzero(counts == 0), labels.copy()
        filled[order[last[labels[order]] != order][: len(empty)]] = empty
        return filled


def _squared_distances(points: Floats, others: Floats) -> Floats:
    """By a matrix product where there are many, from an origin among them so that little is lost."""
    if 0 < points.size * len(others) <= 1 << 16:
        return np.square(distance_matrix(points, others))
    points, others = points - others[0], others - others[0]
    squares = product(points, -2 * others.T)
    squares += np.square(others).sum(axis=1)
    squares += np.einsum("ij,ij->i", points, points)[:, None]
    return np.maximum(squares, 0, out=squares)


def _features(model: Model, tuning: RepairTuning) -> Floats:
    """They only break ties, so a wide sparse matrix is hashed into a few columns, with random signs."""
    if (metric := model.metric) is None:
        return np.zeros((model.n, 0))
    if not metric.is_sparse or model.n * metric.points.shape[1] <= 8 * tuning.chunk_cells:
        return metric.coordinates
    signs = np.random.default_rng(0).choice([-1.0, 1.0], metric.points.shape[1])
    entries, folded = metric.points.tocoo(), np.zeros((model.n, tuning.folded_columns))
    np.add.at(folded, (entries.row, entries.col % tuning.folded_columns), entries.data * signs[entries.col])
    return folded
