"""What each cluster is like: its mean or commonest value of each column behind the features."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from knowclust.compiler.features.pipeline import Features
from knowclust.compiler.tables.dimensions import NUMBER, Dimension
from knowclust.compiler.tables.keys import Keys
from knowclust.compiler.tables.table import Table
from knowclust.compiler.verify.sse import cluster_means
from knowclust.grammar.errors import Error
from knowclust.outcome import Outcome, plain_values
from knowclust.support.arrays import Floats, Ints

_WORDS_SHOWN = 5


@dataclass(frozen=True, eq=False)
class Trait:
    """One column of a profile. Each array has an entry for each cluster, and a last one for the whole table."""

    name: str
    values: np.ndarray  # Means, or texts.
    dimension: Dimension = NUMBER
    shares: Floats | None = None  # Of the rows that hold a commonest value.
    deviation: float = 0.0  # The column's standard deviation, where `values` are means.

    @property
    def is_text(self) -> bool:
        return self.values.dtype == object


def traits(result: Outcome) -> Iterator[Trait]:
    """Rows count equally, whatever their weights, and empty cells do not count."""
    dataset, k = result.program.dataset, result.clusters
    if (features := dataset.features) is None or not k or not result.has_all_rows:
        return
    table, labels = dataset.table, np.where(result.row_clusters < 0, k, result.row_clusters)
    if features.kind == "text":
        yield _commonest_words(features, dataset.cells, labels, k)
        return
    if table.given.matrix is not None and not isinstance(dataset.cells, np.ndarray) and not features.computed:
        yield from _sparse_means(features, dataset.cells, labels, k)
        return
    one_hot = (each for each in features.computed if each.values and not each.computation.operations)
    categories = {each.computation.sources[0].column: each.matching for each in one_hot}
    for name in features.columns:
        if name in categories:
            yield _commonest(Keys(table.column(name), categories[name]), labels, k)
        else:
            is_longitude = features.kind == "geo" and not features.computed and name == features.columns[1]
            yield _mean(table, name, labels, k, is_longitude)


def _mean(table: Table, name: str, labels: Ints, k: int, is_longitude: bool) -> Trait:
    column = table.column(name)
    cells = table.measures(column)
    if (gaps := np.isnan(cells)).any():
        cells, labels = cells[~gaps], labels[~gaps]
    wraps = is_longitude and np.ptp(cells % 360) < np.ptp(cells) - 1  # Across the date line.
    cells = cells % 360 if wraps else cells
    with np.errstate(invalid="ignore"):
        means = np.bincount(labels, cells, k + 1) / np.bincount(labels, minlength=k + 1)
    means[k] = cells.mean()
    means = (means + 180) % 360 - 180 if wraps else means
    return Trait(name, means, column.dimension, deviation=float(cells.std()))


def _commonest(keys: Keys, labels: Ints, k: int) -> Trait:
    codes, width = keys.codes[keys.codes >= 0], len(keys.texts)
    owners = np.r_[labels[keys.codes >= 0], np.full(len(codes), k + 1)]
    cells, counts = np.unique(owners * width + np.tile(codes, 2), return_counts=True)
    order = np.lexsort((-counts, cells // width))
    filled, firsts = np.unique(cells[order] // width, return_index=True)
    values, shares = np.full(k + 2, None, object), np.zeros(k + 2)
    values[filled] = np.array(keys.texts, object)[cells[order[firsts]] % width]
    shares[filled] = counts[order[firsts]] / np.bincount(owners)[filled]
    return Trait(keys.column.name, np.delete(values, k), shares=np.delete(shares, k))


def _means_of_matrix(cells: Any, labels: Ints, k: int) -> Any:
    from scipy.sparse import vstack

    whole = cluster_means(cells, None, np.zeros_like(labels), 1)
    return vstack([cluster_means(cells, None, labels, k + 1)[:k], whole], "csr")


def _sparse_means(features: Features, cells: Any, labels: Ints, k: int) -> Iterator[Trait]:
    means = _means_of_matrix(cells, labels, k).tocsc()
    for at, name in enumerate(features.columns):
        yield Trait(name, means[:, [at]].toarray().ravel())


def _commonest_words(features: Features, weights: Any, labels: Ints, k: int) -> Trait:
    """Those of greatest mean TF-IDF weight."""
    means, words = _means_of_matrix(weights, labels, k), []
    for start, end in zip(means.indptr[:-1], means.indptr[1:], strict=True):
        best = means.indices[start:end][np.argsort(-means.data[start:end], kind="stable")[:_WORDS_SHOWN]]
        words.append(", ".join(features.terms[term] for term in best))
    return Trait(features.columns[0], np.array(words, object))


def profile_columns(result: Outcome) -> dict[str, Any]:
    """A row for each cluster. Beside each column is the whole table's value, as `overall(COLUMN)`."""
    if result.verdict is None:
        raise Error(f"there is no clustering to describe: the status is `{result.status}`")
    k = result.clusters or 0
    columns: dict[str, Any] = {"cluster": result.shown_clusters, "size": result.verdict.clustering.sizes[:k]}
    for trait in traits(result):
        name = f"mean({trait.name})" if trait.name in ("cluster", "size") else trait.name
        values = trait.values if trait.dimension is NUMBER else plain_values(trait.values, trait.dimension)
        for heading, cells in ((name, values[:k]), (f"overall({trait.name})", values[k:].repeat(k))):
            columns[heading] = cells.tolist() if trait.is_text else cells
    return columns
