"""Scores of a clustering: the silhouette (Rousseeuw), normalised mutual information, the adjusted Rand index
(Hubert and Arabie) and pairwise F."""

from typing import Any

import numpy as np
from sklearn import metrics

from knowclust.backends.routing.silhouette import Silhouette
from knowclust.compiler.tables.alignment import by_index, in_row_order, index_of
from knowclust.compiler.tables.keys import Keys
from knowclust.grammar.errors import Error
from knowclust.labels import label_column
from knowclust.outcome import Outcome
from knowclust.support.arrays import Ints


def of_result(result: Outcome, truth: Any = None) -> dict[str, float]:
    """Rows dropped or left out count in no measure. Noise has no silhouette, and each noise row is a cluster in the others."""
    if result.verdict is None:
        raise Error(f"there is no clustering to measure: the status is `{result.status}`")
    program, labels = result.program, result.verdict.clustering.labels
    found, table = {}, program.table
    if (metric := program.objective.metric) is not None:
        rows = np.flatnonzero(result.row_clusters >= 0) if result.row_clusters.min() < 0 else slice(None)
        found["silhouette"] = Silhouette(metric.points[rows]).score(labels[rows]) if result.clusters else 0.0
    if truth is None:
        return found
    if isinstance(truth, str):
        column = table.column(truth)
    else:
        truth = in_row_order(table, truth, "the true labels")
        column = table.kept(label_column(truth, "true labels", table.given.n))
    sides = _known_on_both_sides(Keys(column).codes, labels)
    return found | {name: score(*sides) for name, score in _AGREEMENT.items()}


def nmi(truth: Any, labels: Any) -> float:
    """Mutual information over the mean of the two entropies: from 0 to 1."""
    return _agreement("nmi", truth, labels)


def adjusted_rand(truth: Any, labels: Any) -> float:
    """Agreement over pairs of rows: 1 if perfect, and about 0 by chance."""
    return _agreement("ari", truth, labels)


def pairwise_f(truth: Any, labels: Any) -> float:
    """The harmonic mean of precision and recall over the pairs that share a cluster."""
    return _agreement("pairwise_f", truth, labels)


def _pairwise_f(classes: Ints, clusters: Ints) -> float:
    (_, wrong), (missed, right) = metrics.pair_confusion_matrix(classes, clusters).tolist()
    return 2 * right / (2 * right + wrong + missed) if right + wrong + missed else 1.0


_AGREEMENT = {
    "nmi": metrics.normalized_mutual_info_score,
    "ari": metrics.adjusted_rand_score,
    "pairwise_f": _pairwise_f,
}


def _agreement(name: str, truth: Any, labels: Any) -> float:
    classes = Keys(label_column(truth, "true labels")).codes
    clusters = Keys(label_column(by_index(index_of(truth), labels, "the labels"), "labels", len(classes)))
    return _AGREEMENT[name](*_known_on_both_sides(classes, clusters.codes))


def _known_on_both_sides(classes: Ints, clusters: Ints) -> tuple[Ints, Ints]:
    if not (known := (classes >= 0) & (clusters >= 0)).any():
        raise Error("no clustered row has a true label")
    return classes[known], clusters[known]
