"""Finds the rows that a rule counts and that were given to a cluster which lies elsewhere on the map."""

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.program import Program
from knowclust.support.arrays import Ints, distinct, no_ints

_NEIGHBOURS = 6  # An enclave has none of so many nearest rows in its cluster,
_LEAST_CLUSTER = 20  # although that has at least so many rows.
_MOST_SHARE = 1 / 8  # A set with more of the rows is a kind of row, and not a list of places.
_MOST_ROWS = 20_000


def enclaves(program: Program, labels: Ints) -> Ints:
    """None where the program speaks of pieces. `labels` has -1 for a row that is in no cluster."""
    bodies = [rule.body for rule in program.rules if isinstance(rule.body, bound.OnClusters)]
    leaves = [leaf for body in bodies for leaf in bound.leaves(body.formula)]
    if any(isinstance(leaf, bound.Bounded) and leaf.quantity == "pieces" for leaf in leaves):
        return no_ints()
    sums = [each for leaf in leaves if isinstance(leaf, bound.Compare) for _, each in leaf.terms]
    families = [each.rows.sets for each in sums if each.rows is not None]
    few = (sets.take(np.flatnonzero(sets.sizes <= _MOST_SHARE * program.n)).members for sets in families)
    rows = distinct(np.concatenate([no_ints(), *few]))
    rows = rows[(labels[rows] >= 0) & (np.bincount(labels + 1)[labels[rows] + 1] >= _LEAST_CLUSTER)]
    if not 0 < len(rows) <= _MOST_ROWS:
        return no_ints()
    from scipy.spatial import cKDTree

    points = program.dataset.own_metric.coordinates
    near = cKDTree(points, balanced_tree=False, compact_nodes=False).query(points[rows], _NEIGHBOURS + 1)[1]
    return rows[~((labels[near] == labels[rows, None]) & (near != rows[:, None])).any(axis=1)]
