"""Maximum-weight bipartite matching, for the clusters of two clusterings."""

import numpy as np

from knowclust.support.arrays import Floats, Ints, Sparse

_DENSE_CELLS = 4_000_000


def heaviest_matching(left: int, right: int, a: Ints, b: Ints, weights: Floats) -> Ints:
    """For each left vertex its partner on the right, or -1. Repeated edges add up, and none is negative.

    It is as large as can be, so vertices with no edge between them may be partners.
    """
    partner = np.full(left, -1)
    if left * right <= _DENSE_CELLS:
        table = np.bincount(a * right + b, weights, left * right).reshape(left, right)
        if len(set((best := table.argmax(axis=1)).tolist())) == left:  # So SciPy need not be loaded.
            return best
        from scipy.optimize import linear_sum_assignment

        matched, partners = linear_sum_assignment(table, maximize=True)
        partner[matched] = partners
        return partner
    from scipy.sparse import csr_array, hstack, identity
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    edges = Sparse.summing(left, a, b, weights)
    graph = csr_array((edges.values + 1, edges.members, edges.starts), (left, right))
    # Each left vertex also has a partner of its own, which stands for none.
    matched, partners = min_weight_full_bipartite_matching(hstack([graph, identity(left)], "csr"), True)
    partner[matched] = np.where(partners < right, partners, -1)
    lone, spare = np.flatnonzero(partner < 0), np.setdiff1d(np.arange(right), partner)
    partner[lone[: len(spare)]] = spare[: len(lone)]
    return partner
