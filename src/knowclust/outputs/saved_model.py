"""A clustering as a nearest-prototype classifier, which places new rows and can be saved."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from knowclust.compiler.features.pipeline import Features, times_row_by_row
from knowclust.compiler.learning.space import Space
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.site_metric import Coordinates
from knowclust.compiler.tables.frames import as_table
from knowclust.compiler.tables.table import Table
from knowclust.grammar.errors import Error
from knowclust.labels import UNCLUSTERED
from knowclust.outputs import model_file
from knowclust.outputs.atomic import write_text
from knowclust.support.arrays import Floats, Ints
from knowclust.support.geometry.neighbours import TREE_COLUMNS

if TYPE_CHECKING:
    from knowclust.compiler.program import Program
    from knowclust.outcome import Outcome

_CHUNK_CELLS = 1_000_000
_PROTOTYPES_FOR_A_TREE = 200


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A new row goes through `features` and takes the cluster of its nearest prototype. Rules play no part."""

    features: Features
    prototypes: Any  # Dense or CSR: the clusters' centres or, for `single` and `dbscan`, some of their rows.
    labels: Ints  # Each prototype's cluster.
    radius: float | None = None  # A row that is farther than this from every prototype is noise.
    transform: Floats | None = None  # A learned metric: a factor for each column, or a matrix to multiply by.
    drops_gaps: bool = False  # Whether a row with an empty cell is left unclustered, or is a mistake.
    id_column: str | None = None
    array_width: int | None = None  # How many columns the data had, if it was a bare array.
    names: list[str] | None = None  # By label, where the clusters have names.
    # Under `metric learned`: where the prototypes are, and rows go after `features`.
    space: Space | None = None
    is_manhattan: bool = False

    @classmethod
    def of(cls, result: Outcome) -> Model:
        from knowclust.compiler.settings.outline import MISSING_POLICIES, Outline
        from knowclust.compiler.verify.sse import cluster_means

        program, details = result.program, result.details
        if result.labels is None or result.verdict is None:
            raise Error(f"there is no clustering to save: the status is `{result.status}`")
        features, metric, table = features_to_save(program), program.objective.metric, program.table
        assert metric is not None
        labels, norm = table.kept(result.labels), "euclidean"
        if (sites := program.objective.sites) is not None:
            lengths = sites.shaped or sites.metric
            if next(
                (
                    g.has("distance", "radius")
                    for g in program.objective.goals
                    if g.has("sse", "distance", "radius")
                ),
                False,
            ):
                lengths, features = sites.metric, features.without_reshaping()
            assert isinstance(lengths, Coordinates)
            prototypes = lengths.positions[result.verdict.clustering.source_rows].astype(np.float64)
            labels, norm = result.cluster_numbers, lengths.norm
        elif "core" in details or result.backend == "single":  # Their clusters are not round a centre.
            rows = np.flatnonzero(details.get("core", labels >= 0))
            rows = rows[np.argsort(labels[rows], kind="stable")]
            prototypes, labels = metric.points[rows].astype(np.float64), labels[rows]
        else:
            labels, own = np.unique(labels, return_inverse=True)
            weights = details.get("weights", program.objective.weights)
            prototypes = cluster_means(metric.points, weights, own, len(labels))[labels >= 0]
            labels = labels[labels >= 0]
        whole = table.given
        missing = Outline.of(program.inputs.statements).choice("missing", MISSING_POLICIES, "error")
        return cls(
            features,
            prototypes,
            labels,
            metric.to_line(details["eps"]) if "eps" in details else None,
            details.get("stretch"),
            missing == "drop" or features.kind == "text",  # New texts often hold no known word.
            None if whole.id_column is None else whole.id_column.name,
            None if whole.matrix is None else len(whole.names),
            result.names,
            program.learned.space if program.learned else None,
            is_manhattan=norm == "manhattan",
        )

    @property
    def clusters(self) -> int:
        return len(np.unique(self.labels))

    def __repr__(self) -> str:
        return f"Model(clusters={self.clusters}, features={len(self.features.names)})"

    def save(self, path: str | os.PathLike[str]) -> None:
        write_text(path, model_file.as_text(vars(self)))

    def table_of(self, data: Any) -> Table:
        """The new rows, under their ids where they have the id column. A bare array's columns go by position."""
        table, columns = as_table(data, self.features.columns), self.features.columns
        if table.matrix is not None:
            if len(table.names) != (width := self.array_width or len(columns)):
                message = f"the model takes an array of {width} columns, and this has {len(table.names)}"
                raise Error(message, help="one row by itself is written `[[1.0, 2.0]]`")
            return table if self.array_width else replace(table, names=columns)
        if self.id_column is not None and table.has_column(self.id_column):
            return replace(table, id_column=table.column(self.id_column))
        return table

    def predict(self, data: Any) -> Ints:
        """Each row's cluster, whatever else is in the batch; -1 for noise, or a row that `missing drop` drops."""
        table = data if isinstance(data, Table) else self.table_of(data)
        labels, features = np.full(table.n, UNCLUSTERED), self.features
        if not table.n:
            return labels
        (cells, gaps), rows = features.read(table), np.arange(table.n)
        if gaps is not None and features.fill is None:
            if not self.drops_gaps:
                raise features.empty_cell(table, cells, gaps, None)
            rows = rows[~gaps]
            cells, table = cells[rows], table.take(rows)
        if len(rows) and len(self.labels):
            points = features.objective_metric(features.filled(cells), table, row_by_row=True).points
            points = points if self.space is None else self.space.place(points)
            nearest, lengths = _nearest(
                self._transformed(points), self._transformed(self.prototypes), self.is_manhattan
            )
            labels[rows] = np.where(lengths <= (self.radius or np.inf), self.labels[nearest], UNCLUSTERED)
        return labels

    def _transformed(self, points: Any) -> Any:
        if self.transform is None:
            return points
        points = points if isinstance(points, np.ndarray) else points.toarray()
        is_diagonal = self.transform.ndim == 1
        return points * self.transform if is_diagonal else times_row_by_row(points, self.transform)


def features_to_save(program: Program) -> Features:
    sites = program.objective.sites
    if sites is not None and not isinstance(sites.metric, Coordinates):
        message = (
            "a model places rows by their features, but the program measures by `distances` or `metric path`"
        )
        raise Error(
            message, help="add the new rows to the data, and keep the others where they are with `previous`"
        )
    if program.dataset.features is None:
        message = "a model places rows by their features, but the program names none"
        raise Error(message, help=program.dataset.features_hint())
    return program.dataset.features


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read what `result.save` or `kc run --save` wrote. Nothing in the file is run."""
    return Model(**model_file.read(path))


def _nearest(points: Any, prototypes: Any, is_manhattan: bool = False) -> tuple[Ints, Floats]:
    """Each point's nearest prototype and the distance to it, in ways that round a row the same in any batch."""
    (n, d), count = points.shape, prototypes.shape[0]
    if is_manhattan:
        return Coordinates(Metric(points).coordinates, Metric(prototypes).coordinates, "manhattan").nearest()
    is_dense = isinstance(points, np.ndarray) and isinstance(prototypes, np.ndarray)
    if is_dense and count > _PROTOTYPES_FOR_A_TREE and d <= TREE_COLUMNS:
        from scipy.spatial import cKDTree

        lengths, nearest = cKDTree(prototypes).query(points)
        return nearest.clip(max=count - 1), lengths
    from scipy.sparse import csr_array
    from scipy.spatial.distance import cdist

    if not is_dense:
        points, prototypes = (csr_array(matrix, dtype=np.float64) for matrix in (points, prototypes))
        own, theirs = (matrix.power(2).sum(axis=1) for matrix in (points, prototypes))
        columns = prototypes.T.tocsr()
    nearest, squares, step = np.empty(n, np.int64), np.empty(n), max(1, _CHUNK_CELLS // count)
    for first in range(0, n, step):
        part = slice(first, first + step)
        if is_dense:
            every = cdist(points[part], prototypes, "sqeuclidean")
        else:
            every = own[part, None] + theirs - 2 * (points[part] @ columns).toarray()
        nearest[part], squares[part] = every.argmin(axis=1), every.min(axis=1)
    return nearest, np.sqrt(np.maximum(squares, 0))
