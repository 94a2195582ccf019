"""From a table's columns to the points that are clustered. What is learned here is kept, to place new rows."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from knowclust.compiler.arrays import Bools, Floats, Ints
from knowclust.compiler.space import Metric, Space, on_sphere
from knowclust.compiler.tables.table import Table
from knowclust.grammar.errors import Error
from knowclust.grammar.source import Span

LARGEST_FEATURE = 1e100  # Sums of squares of larger numbers could overflow.
_OUTLIER_NEIGHBOURS = 20
_CHUNK_CELLS = 100_000


@dataclass(frozen=True, eq=False)
class Features:
    """The steps in order: read, fill, `in_own_units` (where rules measure), shift and divide, project, normalise."""

    kind: Literal["columns", "geo", "text"]
    columns: tuple[str, ...]
    cosine: bool = False
    terms: tuple[str, ...] = ()  # For text: the vocabulary, and each term's inverse document frequency.
    rarity: Floats | None = None
    fill: Floats | None = None
    shift: Floats | None = None
    divisor: Floats | None = None
    centre: Floats | None = None
    axes: Floats | None = None  # (components, columns)

    @property
    def metric(self) -> Metric:
        return "geo" if self.kind == "geo" else "cosine" if self.cosine else "euclidean"

    def read(self, table: Table, span: Span | None = None) -> tuple[Any, Bools | None]:
        """The cells as a matrix, and the rows that have an empty one if any do."""
        if self.kind == "text":
            return self._term_weights(table, span)
        if table.matrix is not None and self.columns == tuple(table.names):
            cells = _as_floats(table.matrix)
        else:
            cells = np.empty((table.n, len(self.columns)))
            for at, name in enumerate(self.columns):
                cells[:, at] = table.numbers(table.column(name, span), span)
        if _all_ordinary(cells if isinstance(cells, np.ndarray) else cells.data):
            return cells, None
        rows, columns = _where(cells, lambda values: np.abs(values.astype(np.float64)) > LARGEST_FEATURE)
        if len(rows):
            place = table.place(int(rows[0]), table.column(self.columns[columns[0]]))
            raise Error(f"a feature is infinite or beyond {LARGEST_FEATURE:g}: {place}", span)
        return cells, np.isin(np.arange(table.n), _where(cells, np.isnan)[0])

    def _term_weights(self, table: Table, span: Span | None) -> tuple[Any, Bools | None]:
        from sklearn.feature_extraction.text import CountVectorizer

        counts = CountVectorizer(vocabulary=self.terms).transform(table.column(self.columns[0], span).texts())
        wordless = np.diff(counts.indptr) == 0
        return counts.multiply(self.rarity).tocsr(), wordless if wordless.any() else None

    def empty_cell(self, table: Table, cells: Any, gaps: Bools, span: Span | None) -> Error:
        row = int(gaps.argmax())
        if self.kind == "text":
            place = table.place(row, table.column(self.columns[0]))
            return Error(f"no word to measure: {place}", span, "`missing drop` leaves such rows out")
        place = table.place(row, table.column(self.columns[_where(cells[[row]], np.isnan)[1][0]]))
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

    def in_own_units(self, cells: Any, table: Table, span: Span | None = None) -> Space:
        if self.kind == "geo":
            return Space(on_sphere(*cells.astype(np.float64).T, table.place, span), "geo")
        return Space(_unit_rows(cells, table, span) if self.cosine else cells, self.metric)

    @property
    def reshapes(self) -> bool:
        return self.divisor is not None or self.axes is not None

    def scaled(self, cells: Any, table: Table, span: Span | None = None) -> Any:
        if self.divisor is None:
            return self.in_own_units(cells, table, span).points
        if isinstance(cells, np.ndarray):
            return ((cells - self.shift) / self.divisor).astype(cells.dtype, copy=False)
        return cells.multiply(1 / self.divisor).tocsr()  # A shift would fill it, and moves no distance.

    def objective_space(self, cells: Any, table: Table, span: Span | None = None) -> Space:
        if not self.reshapes:
            return self.in_own_units(cells, table, span)
        points = self.scaled(cells, table, span)
        if self.axes is not None and self.centre is not None:
            points = np.ascontiguousarray(points @ self.axes.T - self.centre @ self.axes.T)
        return Space(_unit_rows(points, table, span), "cosine") if self.cosine else Space(points)

    def points_of(self, table: Table) -> Any:
        """Where new rows lie, each by itself."""
        cells, gaps = self.read(table)
        if gaps is not None and self.fill is None:
            raise self.empty_cell(table, cells, gaps, None)
        return self.objective_space(self.filled(cells), table).points

    # ---- Learning the steps

    def with_vocabulary(self, table: Table, span: Span) -> "Features":
        from sklearn.feature_extraction.text import TfidfVectorizer

        try:
            fitted = TfidfVectorizer().fit(table.column(self.columns[0], span).texts())
        except ValueError:
            raise Error(f"column `{self.columns[0]}` holds no words", span) from None
        return replace(self, terms=tuple(fitted.get_feature_names_out()), rarity=fitted.idf_)

    def with_means(self, cells: Any, span: Span) -> "Features":
        gaps = np.bincount(_where(cells, np.isnan)[1], minlength=cells.shape[1])
        if (gaps == cells.shape[0]).any():
            raise Error(f"column `{self.columns[int(gaps.argmax())]}` is empty, so it has no mean", span)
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
            shift = by_column(cells.mean(axis=0))
            spread = np.sqrt(np.maximum(by_column(cells.power(2).mean(axis=0)) - shift**2, 0))
        return replace(self, shift=shift, divisor=np.where((high > low) & (spread > 0), spread, 1.0))

    def with_projection(self, points: Any, count: int, span: Span) -> "Features":
        from sklearn.decomposition import PCA

        most = min(points.shape) - (0 if isinstance(points, np.ndarray) else 1)
        if not 1 <= count <= most:
            raise Error(
                f"these features can be reduced to between 1 and {most} components, not {count}", span
            )
        with np.errstate(all="ignore"):
            fitted = PCA(count, random_state=0).fit(points)
        return replace(
            self,
            centre=np.asarray(fitted.mean_, np.float64).ravel(),
            axes=fitted.components_.astype(np.float64),
        )


def local_outlier_factor(points: Any, neighbours: int = _OUTLIER_NEIGHBOURS) -> Floats:
    """About 1 for a row as dense as its neighbours, and more for an outlier."""
    import warnings

    from sklearn.neighbors import LocalOutlierFactor

    if points.shape[0] < 3:
        return np.ones(points.shape[0])
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # It warns of duplicates.
        fitted = LocalOutlierFactor(min(neighbours, points.shape[0] - 1), n_jobs=-1).fit(points)
    return -fitted.negative_outlier_factor_.astype(np.float64)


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
    chunks = (
        flat[at : at + _CHUNK_CELLS] for at in range(0, len(flat), _CHUNK_CELLS)
    )  # Each is read from memory once.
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
        raise Error(
            f"{table.place(int(lengths.argmin()))} is all zeros, so it has no direction for `metric cosine`",
            span,
        )
    return points / lengths if dense else points.multiply(1 / lengths).tocsr()
