"""Serpentine round-robin assignment: must-link components, sorted by their coefficients, take the clusters in turn."""

import numpy as np

from knowclust.compiler.model.clustering import Clustering
from knowclust.compiler.model.model import Model
from knowclust.compiler.terms.disjunctions import Disjunctions
from knowclust.compiler.terms.linear import SIZE, Linear
from knowclust.support.arrays import Ints


def assign_round_robin(model: Model, most_sums: int) -> Ints | None:
    """With k fixed: labels that meet the hard rules, or None, which says nothing."""
    components, k = model.components, model.k
    terms = [term.condition(Linear)[0] if isinstance(term, Disjunctions) else term for term in model.terms]
    matrices = [term.coefficients for term in terms if isinstance(term, Linear) and len(term)]
    if components.count < k or sum(len(matrix) - 1 for matrix in matrices) > most_sums:
        return None
    sums = [(matrix[i], matrix.values_of(i)) for matrix in matrices for i in range(SIZE + 1, len(matrix))]
    sums.sort(key=lambda line: (line[1] == 1).all())  # The last key leads, so counts are shared out first.
    keys = [np.bincount(components.of_row[rows], values, components.count) for rows, values in sums]
    lap, place = np.divmod(np.arange(components.count), k)
    labels = np.empty(components.count, np.int64)
    labels[np.lexsort([*keys, components.sizes])[::-1]] = np.where(lap % 2 == 0, place, k - 1 - place)
    labels = labels[components.of_row]
    return labels if model.is_met_by(Clustering(labels, k)) else None
