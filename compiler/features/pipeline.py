"""From a table's columns to the points that are clustered. What is learned here is kept, to place new rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from knowclust.compiler.features.computed import ComputedFeature
from knowclust.compiler.model.metric import Metric, on_sphere
from knowclust.compiler.tables.empty import EmptyCells, with_empty_cells
from knowclust.compiler.tables.table import Table
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span
from knowclust.support.arrays import Bools, Floats, Ints

LARGEST_FEATURE = 1e100  # Sums of squares of larger numbers could overflow.
_CHUNK_CELLS = 100_000


@dataclass(frozen=True, eq=False)
class Features:
    """The steps in order: read, fill, `in_own_units` (where rules measure), scale, multiply, project, normalise."""

    kind: Literal["columns", "geo", "text"]
    columns: tuple[str, ...]  # Those that are read. Unless some feature is computed, each is one coordinate.
    cosine: bool = False
    terms: tuple[str, ...] = ()  # For text: the vocabulary, and each term's inverse document frequency.
    rarity: Floats | None = None
    fill: Floats | None = None
    shift: Floats | None = None  # None for sparse features, which a shift would fill.
    divisor: Floats | None = None
    centre: Floats | None = None
    axes: Floats | None = None  # (components, columns)
    empty: EmptyCells = field(default_factory=dict)  # What the `empty` lines say of these columns.
    computed: tuple[ComputedFeature, ...] = ()  # All the features, if any is more than a column of numbers.
    factors: Floats | None = None  # For each coordinate.

    @classmethod
    def of(
        cls, kind: Literal["columns", "geo"], features: Sequence[ComputedFeature], cosine: bool = False
    ) -> "Features":
        columns = [source.column for feature in features for source in feature.computation.sources]
        if all(feature.is_plain for feature in features):
            return cls(kind, tuple(columns), cosine)
        return cls(kind, tuple(dict.fromkeys(columns)), cosine, computed=tuple(features))

    @property
    def names(self) -> tuple[str, ...]:
        """Of the columns that `read` gives, unless they are words."""
        return tuple(name for feature in self.computed for name in feature.names) or self.columns

    @property
    def has_times(self) -> bool:
        return any(feature.is_in_days for feature in self.computed)

    def read(self, table: Table, span: Span | None = None) -> tuple[Any, Bools | None]:
        """The cells as a matrix, and the rows that have an empty one if any do."""
        table = with_empty_cells(table, self.empty)
        if self.kind == "text":
            return self._term_weights(table, span)
        if self.computed:
            cells = np.hstack([feature.read(table, span) for feature in self.computed])
        elif table.matrix is not None and self.columns == tuple(table.names) and not self.empty:
            cells = _as_floats(table.matrix)
        else:
            cells = np.empty((table.n, len(self.columns)))
            for at, name in enumerate(self.columns):
                cells[:, at] = table.numbers(table.column(name, span), span)
        if _all_ordinary(cells if isinstance(cells, np.ndarray) else cells.data):
            return cells, None
        rows, columns = _where(cells, lambda values: np.abs(values.astype(np.float64)) > LARGEST_FEATURE)
        if len(rows):
            place = self._place(table, int(rows[0]), int(columns[0]))
            raise Error(f"a feature is infinite or beyond {LARGEST_FEATURE:g}: {place}", span)
        return cells, np.isin(np.arange(table.n), _where(cells, np.isnan)[0])

    def _place(self, table: Table, row: int, coordinate: int) -> str:
        """Of the cell behind a coordinate; of several, an empty one."""
        if not self.computed:
            return table.place(row, table.column(self.columns[coordinate]))
        feature = [feature for feature in self.computed for _ in feature.names][coordinate]
        columns = [table.column(source.column) for source in feature.computation.sources]
        return table.place(row, max(columns, key=lambda column: bool(column.empty[row])))

    def _term_weights(self, table: Table, span: Span | None) -> tuple[Any, Bools | None]:
        from knowclust.compiler.features.tfidf import term_weights

        assert self.rarity is not None
        weights = term_weights(table.column(self.columns[0], span).texts(), self.terms, self.rarity)
        wordless = np.diff(weights.indptr) == 0
        return weights, wordless if wordless.any() else None

    def empty_cell(self, table: Table, cells: Any, gaps: Bools, span: Span | None) -> Error:
        row = int(gaps.argmax())
        if self.kind == "text":
            place = table.place(row, table.column(self.columns[0]))
            return Error(f"no word to measure: {place}", span, "`missing drop` leaves such rows out")
        place = self._place(table, row, int(_where(cells[[row]], np.isnan)[1][0]))
        help = "`missing drop` leaves such rows out, and `missing mean` fills them in"
        return Error(f"empty feature cell: {place}", span, help)

    def filled(self, cells: Any) -> Any:
        if self.fill is None:
            return cells
        if isinstance(cells, np.ndarray):
            return np.where(np.isnan(cells), self.fill.astype(cells.dtype), cells)
        cells = cells.copy()
        cells.data = np.where(np.isnan(cells.data), self.fill[cells.indices], cells.data)
        return cells

    def in_own_units(self, cells: Any, table: Table, span: Span | None = None) -> Metric:
        if self.kind == "geo":
            latitude, longitude = cells.astype(np.float64).T
            return Metric(on_sphere(latitude, longitude, table.place, span), "geo")
        return Metric(_unit_rows(cells, table, span), "cosine") if self.cosine else Metric(cells)

    @property
    def reshapes(self) -> bool:
        return self.divisor is not None or self.factors is not None or self.axes is not None

    def without_reshaping(self) -> "Features":
        return replace(self, shift=None, divisor=None, centre=None, axes=None, factors=None)

    def scaled(self, cells: Any, table: Table, span: Span | None = None) -> Any:
        """And then multiplied by the factors."""
        points = self._standardised(cells, table, span)
        if self.factors is None:
            return points
        return (
            points * self.factors if isinstance(points, np.ndarray) else points.multiply(self.factors).tocsr()
        )

    def _standardised(self, cells: Any, table: Table, span: Span | None) -> Any:
        if self.divisor is None:
            return self.in_own_units(cells, table, span).points
        if self.shift is not None:
            cells = cells if isinstance(cells, np.ndarray) else cells.toarray()
            return ((cells - self.shift) / self.divisor).astype(cells.dtype, copy=False)
        if isinstance(cells, np.ndarray):
            return cells * (1 / self.divisor)
        return cells.multiply(1 / self.divisor).tocsr()

    def objective_metric(
        self, cells: Any, table: Table, span: Span | None = None, row_by_row: bool = False
    ) -> Metric:
        if not self.reshapes:
            return self.in_own_units(cells, table, span)
        points = self.scaled(cells, table, span)
        if self.axes is not None and self.centre is not None:
            times = times_row_by_row if row_by_row else lambda rows, matrix: rows @ matrix
            if isinstance(points, np.ndarray):
                points = times(points - self.centre, self.axes.T)
            else:
                points = np.ascontiguousarray(points @ self.axes.T - self.centre @ self.axes.T)
        return Metric(_unit_rows(points, table, span), "cosine") if self.cosine else Metric(points)

    def points_of(self, table: Table) -> Any:
        """Where new rows lie, each by itself."""
        cells, gaps = self.read(table)
        if gaps is not None and self.fill is None:
            raise self.empty_cell(table, cells, gaps, None)
        return self.objective_metric(self.filled(cells), table, row_by_row=True).points

    # ---- Learning the steps

    def with_vocabulary(self, table: Table, span: Span) -> "Features":
        from knowclust.compiler.features.tfidf import vocabulary

        terms, rarity = vocabulary(table.column(self.columns[0], span).texts())
        if not terms:
            raise Error(f"column `{self.columns[0]}` holds no words", span)
        return replace(self, terms=terms, rarity=rarity)

    def with_fill(self, cells: Any, average: str, span: Span) -> "Features":
        gaps = np.bincount(_where(cells, np.isnan)[1], minlength=cells.shape[1])
        if (gaps == cells.shape[0]).any():
            raise Error(f"column `{self.names[int(gaps.argmax())]}` is empty, so it has no {average}", span)
        if average == "median":
            return replace(self, fill=_medians(cells))
        sums = replace(self, fill=np.zeros(len(gaps))).filled(cells).sum(axis=0, dtype=np.float64)
        return replace(self, fill=np.asarray(sums).ravel() / (cells.shape[0] - gaps))

    def with_scale(self, cells: Any, how: str) -> "Features":
        def by_column(result: Any) -> Floats:
            return np.asarray(result.toarray() if hasattr(result, "toarray") else result, np.float64).ravel()

        low, high = by_column(cells.min(axis=0)), by_column(cells.max(axis=0))
        if how == "minmax":
            shift, spread = low, high - low
        elif isinstance(cells, np.ndarray):
            shift, spread = cells.mean(axis=0, dtype=np.float64), cells.std(axis=0, dtype=np.float64)
        else:
            from sklearn.utils.sparsefuncs import mean_variance_axis

            shift, variance = mean_variance_axis(cells.astype(np.float64), axis=0)
            spread = np.sqrt(variance)
        divisor = np.where((high > low) & (spread > 0), spread, 1.0)
        return replace(self, shift=shift if isinstance(cells, np.ndarray) else None, divisor=divisor)

    def with_projection(self, points: Any, count: int, span: Span) -> "Features":
        """Principal components, each with its largest entry positive."""
        (n, d), is_dense = points.shape, isinstance(points, np.ndarray)
        if not 1 <= count <= min(n, d):
            message = f"these features can be reduced to between 1 and {min(n, d)} components, not {count}"
            raise Error(message, span)
        points = points if is_dense or count < min(n, d) else points.toarray()
        centre = np.asarray(points.astype(np.float64, copy=False).mean(axis=0)).ravel()
        axes = _principal_axes(points, centre, count)
        signs = np.sign(axes[np.arange(count), np.abs(axes).argmax(axis=1)])
        return replace(self, centre=centre, axes=np.ascontiguousarray(axes * signs[:, None]))


def _medians(cells: Any) -> Floats:
    if isinstance(cells, np.ndarray):
        return np.array([np.nanmedian(column) for column in cells.T], np.float64)
    columns, medians = cells.tocsc(), np.zeros(cells.shape[1])
    # In the others, most cells are 0.
    for at in np.flatnonzero(2 * np.diff(columns.indptr) >= cells.shape[0]):
        medians[at] = np.nanmedian(columns[:, [at]].toarray())
    return medians


def _principal_axes(points: Any, centre: Floats, count: int) -> Floats:
    n, d = points.shape
    if isinstance(points, np.ndarray):
        # First, since products of numbers far from zero lose the digits that matter.
        points = points - centre
        if d <= min(n, 2000):
            return np.linalg.eigh(points.T @ points)[1].T[::-1][:count]
        if n <= 1000 or 3 * count > min(n, d):
            return np.linalg.svd(points, full_matrices=False)[2][:count]
    if not abs(points.max(axis=0) - points.min(axis=0)).sum():  # The solver finds no axis in equal rows.
        return np.eye(count, d)
    from sklearn.decomposition import PCA

    with np.errstate(all="ignore"):
        return PCA(count, svd_solver="arpack", random_state=0).fit(points).components_.astype(np.float64)


def times_row_by_row(rows: Floats, matrix: Floats) -> Floats:
    """`rows @ matrix`, with each row rounded the same in any batch, which BLAS does not promise."""
    product, step = np.zeros((len(rows), matrix.shape[1])), max(1, _CHUNK_CELLS // matrix.shape[1])
    for first in range(0, len(rows), step):
        for column, factors in zip(rows[first : first + step].T, matrix, strict=True):
            product[first : first + step] += column[:, None] * factors
    return product


def _as_floats(matrix: Any) -> Any:
    dtype = matrix.dtype if matrix.dtype in (np.float32, np.float64) else np.float64
    if isinstance(matrix, np.ndarray):
        return np.ascontiguousarray(matrix, dtype)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix.astype(dtype, copy=False)


def _all_ordinary(values: np.ndarray) -> bool:
    flat = values.reshape(-1)
    # Each is read from memory once.
    chunks = (flat[at : at + _CHUNK_CELLS] for at in range(0, len(flat), _CHUNK_CELLS))
    return all(float(c.max()) <= LARGEST_FEATURE and float(c.min()) >= -LARGEST_FEATURE for c in chunks)


def _where(cells: Any, test: Any) -> tuple[Ints, Ints]:
    if isinstance(cells, np.ndarray):
        rows, columns = np.nonzero(test(cells))
        return rows, columns
    entries = cells.tocoo()
    found = test(entries.data)
    return entries.row[found], entries.col[found]


def _unit_rows(points: Any, table: Table, span: Span | None) -> Any:
    dense = isinstance(points, np.ndarray)
    squares = (
        np.einsum("ij,ij->i", points, points, dtype=np.float64) if dense else points.power(2).sum(axis=1)
    )
    lengths = np.sqrt(np.asarray(squares)).reshape(-1, 1).astype(points.dtype)
    if not lengths.all():
        place = table.place(int(lengths.argmin()))
        raise Error(f"{place} is all zeros, so it has no direction for `metric cosine`", span)
    return points / lengths if dense else points.multiply(1 / lengths).tocsr()
