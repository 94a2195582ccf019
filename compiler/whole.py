"""Superseded by `Linear.contract` and `Linear.row_values`."""

import numpy as np

from knowclust.compiler.normal import Blocks
from knowclust.compiler.parts import ClusterRules
from knowclust.support.arrays import Ints, Sparse, offsets


def block_values(rules: ClusterRules, atoms: Ints, blocks: Blocks) -> Sparse:
    """Atoms by blocks: what each block adds to the value of each of these atoms."""
    terms = rules.atoms.terms.take(atoms)
    tallies = rules.tallies.take(terms.members)
    values = tallies.values * np.repeat(terms.values, tallies.sizes)
    owners = np.repeat(terms.owners, tallies.sizes)
    members, cells = blocks.of_row[tallies.members], len(atoms) * blocks.count
    if cells > 8 * len(values):
        return Sparse.summing(len(atoms), owners, members, values)
    table = np.bincount(owners * blocks.count + members, values, cells).reshape(len(atoms), blocks.count)
    filled = table != 0  # Nearly dense, so nothing need be sorted.
    return Sparse(offsets(filled.sum(axis=1)), np.nonzero(filled)[1], table[filled].astype(np.float64))
