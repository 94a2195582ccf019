"""The verifier's own distances between rows. Each is exact; bounds only skip pairs that cannot matter.

Diameters prune by the triangle inequality and the convex hull. Nearest neighbours use k-d trees (Bentley), or matrix
products where there are many columns; across clusters, a grid filters the rows and the clusters are halved recursively.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from knowclust.compiler.verify.tuning import DEFAULT_TUNING, VerifierTuning
from knowclust.support.arrays import Bools, Floats, Ints, Sets

_GRID_SIDE = 2**20


@dataclass(frozen=True)
class Distances:
    tuning: VerifierTuning = DEFAULT_TUNING
    threads: int = 1

    def _all_distances(self, points: Floats) -> Floats:
        if points.shape[1] > self.tuning.tree_columns:
            return np.array([_lengths(points - point) for point in points])
        return _lengths(points[:, None] - points)

    def _nearest_site(self, points: Floats, sites: Floats, radius: float, own: Ints | None = None) -> Floats:
        """Each point's distance to the nearest of these distinct sites but its `own`; beyond `radius`, perhaps infinity."""
        if points.shape[1] <= self.tuning.tree_columns:
            from scipy.spatial import KDTree

            tree, rank = KDTree(sites, balanced_tree=False), 1 if own is None else 2
            workers = self.threads if len(points) > self.tuning.rows_worth_threads else 1
            return tree.query(points, [rank], distance_upper_bound=radius, workers=workers)[0][:, 0]
        # Products only pick the sites to measure. `rounding` bounds their relative error.
        middle, rounding = np.median(sites[:: 1 + len(sites) // 100], axis=0), 1e-15 * (points.shape[1] + 8)
        centred, found = sites - middle, np.full(len(points), np.inf)
        theirs = np.square(_lengths(centred))
        for at in np.array_split(
            np.arange(len(points)), 1 + len(points) // max(64, self.tuning.chunk_cells // len(sites))
        ):
            mine = np.square(_lengths(these := points[at] - middle))
            least = (-2 * these) @ centred.T
            least += (1 - rounding) * theirs
            least += (1 - rounding) * mine[:, None]
            if own is not None:
                least[np.arange(len(at)), own[at]] = np.inf
            guess = least.argmin(axis=1)
            best = np.where(np.isinf(least.min(axis=1)), np.inf, _lengths(points[at] - sites[guess]))
            rows, rivals = np.nonzero(least < np.square(np.minimum(best, radius))[:, None])
            for some in np.array_split(
                np.arange(len(rows)), 1 + len(rows) * points.shape[1] // self.tuning.chunk_cells
            ):
                np.minimum.at(best, rows[some], _lengths(points[at[rows[some]]] - sites[rivals[some]]))
            found[at] = best
        return found

    def farthest_pair(self, points: Floats, at_least: float = 0.0) -> tuple[float, int, int]:
        """The diameter and its ends, if it is `at_least` or more; otherwise some smaller distance."""
        if points.shape[1] <= 3:  # NumPy is quick along a long axis, and slow along a short one.
            points = np.asfortranarray(points)
        a = int(_lengths(points - points[0]).argmax())
        b = int(_lengths(points - points[a]).argmax())
        best = float(_lengths(points[a] - points[b]))
        # Two rows are no farther apart than the sum of their distances from any centre.
        centred = points - (points.mean(axis=0) if points.shape[1] > 3 else (points[a] + points[b]) / 2)
        from_centre = _lengths(centred)
        outer = np.flatnonzero((from_centre + from_centre.max()) * (1 + 1e-12) >= max(best, at_least))
        outer = outer[np.argsort(-from_centre[outer])]
        if points.shape[1] in (2, 3) and len(outer) > self.tuning.hull_rows:
            outer = _on_hull(centred, outer)
        centred, from_centre, at = centred[outer], from_centre[outer], 0
        while at < len(outer) and 2 * from_centre[at] * (1 + 1e-12) > max(best, at_least * (1 - 1e-12)):
            end = at + int(
                np.count_nonzero((from_centre[at:] + from_centre[at]) * (1 + 1e-12) >= max(best, at_least))
            )
            chunk = slice(at, at + max(1, self.tuning.chunk_cells // max(1, end - at)))
            squares = (
                from_centre[chunk, None] ** 2
                + from_centre[at:end] ** 2
                - 2 * centred[chunk] @ centred[at:end].T
            )
            if squares.size:
                i, j = (outer[at + index] for index in np.unravel_index(squares.argmax(), squares.shape))
                if (length := float(_lengths(points[i] - points[j]))) > best:
                    best, a, b = length, int(i), int(j)
            at = chunk.stop
        return best, a, b

    def diameters(self, points: Floats, clusters: Sets, low: float, high: float) -> Floats:
        """Each cluster's diameter, exactly where it is from `low` to `high`, and otherwise on the right side of them."""
        # `take` gathers short rows several times faster than indexing does.
        ordered, starts = points.take(clusters.members, axis=0), clusters.starts[:-1]
        extent = np.maximum.reduceat(ordered, starts) - np.minimum.reduceat(ordered, starts)
        least, most = extent.max(axis=1), _lengths(extent)
        found = np.where((least > high) | (points.shape[1] == 1), least, most)
        for cluster in np.flatnonzero(
            (most >= low) & (least <= high) & (most > least) & (clusters.sizes > 2)
        ):
            own = ordered[clusters.starts[cluster] : clusters.starts[cluster + 1]]
            found[cluster] = self.farthest_pair(own, low)[0]
        return found

    def nearest_inside(self, points: Floats, labels: Ints, radius: float, enough: float = -1.0) -> Floats:
        """Each row's distance to the nearest other of its cluster; beyond `radius`, perhaps infinity.

        A distance below `enough` may be to some other row of the cluster that is not the nearest.
        """
        if len(points) <= self.tuning.few_rows:
            distances = np.where(labels[:, None] == labels, self._all_distances(points), np.inf)
            np.fill_diagonal(distances, np.inf)
            return distances.min(axis=1)
        found, order = np.full(len(points), np.inf), np.lexsort((points[:, 0], labels))
        # With many columns a tree is no quicker than trying every pair, so first try the rows that are next in line.
        unsettled = np.arange(len(points))
        for step in (1, -1, 2, -2, 3, -3, 4, -4) if enough > 0 and points.shape[1] > 4 else ():
            rows, others = order[unsettled], order[(unsettled + step) % len(points)]
            for at in np.array_split(np.arange(len(rows)), 1 + points.size // self.tuning.chunk_cells):
                apart = _lengths(points[rows[at]] - points[others[at]])
                found[rows[at]] = np.where(labels[rows[at]] == labels[others[at]], apart, np.inf)
            unsettled = unsettled[~(found[rows] < enough)]
        if not len(rows := order[unsettled]):
            return found
        radius = min(radius, 2 * float(_lengths(np.ptp(points, axis=0)))) * 1.001 + 1e-150
        # One more axis sets the clusters further apart than the radius. Copies of a point would slow the tree.
        unique, which, copies = _unique_rows(np.column_stack([points, labels * 2 * radius]))
        nearest = self._nearest_site(unique[asked := which[rows]], unique, radius, asked)
        found[rows] = np.where(copies[asked] > 1, 0.0, np.where(nearest <= radius, nearest, np.inf))
        return found

    def nearest_outside(self, points: Floats, labels: Ints, radius: float) -> Floats:
        """Each row's distance to the nearest row of another cluster; beyond `radius`, perhaps infinity."""
        found, radius = np.full(len(points), np.inf), radius * 1.001 + 1e-150
        pending, is_open = [self._near_other_clusters(points, labels, radius)], np.ones(len(points), np.bool_)
        if (
            len(rows := pending[0]) > self.tuning.few_rows
            and labels.max() > self.tuning.few_rows
            and points.shape[1] <= 4
        ):
            found[rows], is_open[rows] = self._among_nearest(points[rows], labels[rows], radius)
        while pending:  # Halve the clusters, measure between the halves, and go on inside each.
            rows = pending.pop()
            if not is_open[rows].any():
                continue
            if len(rows) <= self.tuning.few_rows:
                apart = np.where(
                    labels[rows, None] != labels[rows], self._all_distances(points[rows]), np.inf
                )
                found[rows] = np.minimum(found[rows], apart.min(axis=1))
                continue
            _, first, which = np.unique(labels[rows], return_index=True, return_inverse=True)
            if len(first) == 1:
                continue
            examples = points[rows[first]]
            rank = np.argsort(np.argsort(examples[:, np.ptp(examples, axis=0).argmax()]))
            in_first_half = (rank < len(first) // 2)[which]
            halves = [rows[in_first_half], rows[~in_first_half]]
            pending += halves
            near = [
                _near_box(points, mine, points[theirs], radius) for mine, theirs in (halves, halves[::-1])
            ]
            for mine, theirs in (near, near[::-1]) if all(map(len, near)) else ():
                lengths = self._nearest_site(points[mine], _unique_rows(points[theirs])[0], radius)
                found[mine] = np.minimum(found[mine], lengths)
        return found

    def _among_nearest(self, points: Floats, labels: Ints, radius: float) -> tuple[Floats, Bools]:
        """The distance to another cluster where a row's few nearest sites show it, and the rows where they do not."""
        from scipy.spatial import KDTree

        sites, which, _ = _unique_rows(points)
        label = np.full(len(sites) + 1, -1)  # -1 stands for several clusters, and for the tree's "no more".
        label[which] = labels
        label[which[label[which] != labels]] = -1
        found, is_open = np.zeros(len(sites)), np.zeros(len(sites), np.bool_)
        tree, single = KDTree(sites, balanced_tree=False), np.flatnonzero(label[:-1] >= 0)
        for asked in np.array_split(
            single, 1 + len(single) * self.tuning.neighbours // self.tuning.chunk_cells
        ):
            lengths, near = tree.query(
                sites[asked], self.tuning.neighbours, distance_upper_bound=radius, workers=self.threads
            )
            differs = label[near] != label[asked, None]
            found[asked], is_open[asked] = (
                np.where(differs, lengths, np.inf).min(axis=1),
                ~differs.any(axis=1),
            )
        return found[which], is_open[which]

    def _near_other_clusters(self, points: Floats, labels: Ints, radius: float) -> Ints:
        """Only a row with another cluster in its own or a touching cell of a grid can have one within the radius."""
        if len(points) <= self.tuning.few_rows or np.isinf(radius):
            return np.arange(len(points))
        keys, axes = np.zeros(len(points), np.int64), np.argsort(-np.ptp(points[::97], axis=0))[:3]
        for axis in axes:
            along = points[:, axis] - points[:, axis].min()
            keys = (
                keys * _GRID_SIDE + 1 + (along / max(radius, along.max() / (_GRID_SIDE - 4))).astype(np.int64)
            )
        order = np.argsort(keys)
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        cells = keys[order[starts]]
        low, high = np.minimum.reduceat(labels[order], starts), np.maximum.reduceat(labels[order], starts)
        is_mixed = low != high
        for steps in itertools.product((-1, 0, 1), repeat=len(axes)):
            if (step := sum(s * _GRID_SIDE**at for at, s in enumerate(steps))) > 0:
                other = np.minimum(np.searchsorted(cells, cells + step), len(cells) - 1)
                meets = np.flatnonzero(
                    (cells[other] == cells + step) & ((low != high[other]) | (high != low[other]))
                )
                is_mixed[meets] = is_mixed[other[meets]] = True
        return order[np.repeat(is_mixed, np.diff(starts, append=len(points)))]

    def least_separation(self, points: Floats, labels: Ints) -> float:
        sample = np.r_[
            np.arange(0, len(points), max(1, len(points) // 2000)), labels.argmin(), labels.argmax()
        ]
        rough = float(self.nearest_outside(points[sample], labels[sample], np.inf).min())
        return (
            rough if len(sample) > len(points) else float(self.nearest_outside(points, labels, rough).min())
        )


class TableDistances(Distances):
    """The same questions, where the `points` are the table of the rows' distances."""

    def farthest_pair(self, points: Floats, at_least: float = 0.0) -> tuple[float, int, int]:
        return float(points.max()), *divmod(int(points.argmax()), len(points))

    def diameters(self, points: Floats, clusters: Sets, low: float, high: float) -> Floats:
        return np.array([points[np.ix_(clusters[c], clusters[c])].max() for c in range(len(clusters))])

    def nearest_inside(self, points: Floats, labels: Ints, radius: float, enough: float = -1.0) -> Floats:
        is_other = (labels[:, None] == labels) & ~np.eye(len(labels), dtype=np.bool_)
        return points.min(axis=1, where=is_other, initial=np.inf)

    def nearest_outside(self, points: Floats, labels: Ints, radius: float) -> Floats:
        return points.min(axis=1, where=labels[:, None] != labels, initial=np.inf)

    def least_separation(self, points: Floats, labels: Ints) -> float:
        return float(self.nearest_outside(points, labels, np.inf).min())


def _lengths(offsets: Floats) -> Floats:
    return np.sqrt(np.einsum("...i,...i->...", offsets, offsets))


def _on_hull(points: Floats, among: Ints) -> Ints:
    from scipy.spatial import ConvexHull, QhullError

    try:
        return among[np.sort(ConvexHull(points[among]).vertices)]
    except QhullError:  # They lie on a line or a plane.
        return among


def _unique_rows(points: Floats) -> tuple[Floats, Ints, Ints]:
    order = np.argsort(points @ np.sqrt(np.arange(2, points.shape[1] + 2)))  # Copies end up side by side.
    ordered = points[order]
    is_new = np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1)]
    which = np.empty(len(points), np.int64)
    which[order] = np.cumsum(is_new) - 1
    return ordered[is_new], which, np.bincount(which)


def _near_box(points: Floats, rows: Ints, others: Floats, radius: float) -> Ints:
    for axis in range(min(points.shape[1], 8)):
        values = points[rows, axis]
        rows = rows[(values >= others[:, axis].min() - radius) & (values <= others[:, axis].max() + radius)]
    return rows
