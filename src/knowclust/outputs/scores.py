"""Scores of a clustering: the silhouette (Rousseeuw), normalised mutual information, the adjusted Rand index
(Hubert and Arabie) and pairwise F."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from knowclust.backends.routing.silhouette import Silhouette
from knowclust.compiler.tables.alignment import by_index, in_row_order, index_of
from knowclust.compiler.tables.frames import as_column
from knowclust.compiler.tables.keys import Keys
from knowclust.grammar.errors import Error
from knowclust.outcome import Outcome
from knowclust.support.arrays import Ints


def of_result(result: Outcome, truth: Any = None) -> dict[str, float]:
    """Dropped rows count in no measure. Noise has no silhouette, and each noise row is a cluster in the others."""
    if result.verdict is None:
        raise Error(f"there is no clustering to measure: the status is `{result.status}`")
    program, labels = result.program, result.verdict.clustering.labels
    found, table = {}, program.table
    if (space := program.objective.space) is not None:
        rows = np.flatnonzero(~result.details["noise"]) if "noise" in result.details else slice(None)
        found["silhouette"] = Silhouette(space.points[rows]).score(labels[rows]) if result.clusters else 0.0
    if truth is None:
        return found
    is_column = isinstance(truth, str)
    classes = (
        Keys(table.column(truth)).codes
        if is_column
        else table.kept(
            _codes("the true labels", in_row_order(table, truth, "the true labels"), table.given.n)
        )
    )
    counts = Contingency.of(classes, labels)
    return found | {"nmi": counts.nmi, "ari": counts.adjusted_rand, "pairwise_f": counts.pairwise_f}


def nmi(truth: Any, labels: Any) -> float:
    """Mutual information over the mean of the two entropies: from 0 to 1."""
    return _compared(truth, labels).nmi


def adjusted_rand(truth: Any, labels: Any) -> float:
    """Agreement over pairs of rows: 1 if perfect, and about 0 by chance."""
    return _compared(truth, labels).adjusted_rand


def pairwise_f(truth: Any, labels: Any) -> float:
    """The harmonic mean of precision and recall over the pairs that share a cluster."""
    return _compared(truth, labels).pairwise_f


def _compared(truth: Any, labels: Any) -> Contingency:
    classes = _codes("the true labels", truth)
    labels = by_index(index_of(truth), labels, "the labels")
    return Contingency.of(classes, _codes("the labels", labels, len(classes)))


def _codes(what: str, values: Any, n: int | None = None) -> Ints:
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise Error(f"{what} must be a list or an array, with one for each row")
    if n is not None and len(values) != n:
        raise Error(f"{what} have {len(values):,} entries, but there are {n:,} rows")
    return Keys(as_column(what, values)).codes


@dataclass(frozen=True, eq=False)
class Contingency:
    """How many rows are in each class, each cluster, and each pair of them that has any."""

    classes: Ints
    clusters: Ints
    cells: Ints

    @classmethod
    def of(cls, classes: Ints, clusters: Ints) -> Contingency:
        """Rows with no label on either side are left out."""
        if not (known := (classes >= 0) & (clusters >= 0)).any():
            raise Error("no clustered row has a true label")
        classes, clusters = classes[known], clusters[known]
        sides = classes, clusters, classes * (clusters.max() + 1) + clusters
        return cls(*(np.unique(side, return_counts=True)[1] for side in sides))

    @property
    def nmi(self) -> float:
        shares = (counts / counts.sum() for counts in (self.classes, self.clusters, self.cells))
        a, b, joint = (-float(share @ np.log(share)) for share in shares)
        return 1.0 if a + b == 0 else min(1.0, max(0.0, 2 * (a + b - joint) / (a + b)))

    @property
    def _pairs(self) -> list[int]:
        return [int(counts @ (counts - 1)) // 2 for counts in (self.classes, self.clusters, self.cells)]

    @property
    def adjusted_rand(self) -> float:
        (a, b, both), n = self._pairs, int(self.cells.sum())
        every = n * (n - 1) // 2
        return 1.0 if a == b == both else 2 * (both * every - a * b) / ((a + b) * every - 2 * a * b)

    @property
    def pairwise_f(self) -> float:
        a, b, both = self._pairs
        return 2 * both / (a + b) if a + b else 1.0
