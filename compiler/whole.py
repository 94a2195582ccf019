"""Linear atoms in whole numbers, for solvers that take no others."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from knowclust.compiler.normal import Blocks
from knowclust.compiler.parts import ClusterRules
from knowclust.support.arrays import Floats, Ints, Sparse, offsets

MAX_TOTAL = 2**40  # The weights' absolute values add up to no more than about this.
_NOISE = 1e-14  # Relative differences this small come from floating point, not from the data.


@dataclass(frozen=True, eq=False)
class WholeSum:
    """An atom as bounds on the sum of `weights` over those of `blocks` that a non-empty cluster holds.

    A cluster that meets the atom has `low <= sum <= high`, so a refutation under these bounds is a proof. One that
    has `sure_low <= sum <= sure_high` meets the atom. Where the two differ the scaling is not exact: solve under
    `low` and `high`, then check the model.

    Bounds are finite. One that says nothing equals `least` or `most`, and one that nothing meets lies just past them.
    """

    blocks: Ints
    weights: Ints  # None is zero.
    low: int
    high: int
    sure_low: int
    sure_high: int
    scale: float  # The sum is about this many times the atom's value.

    @property
    def exact(self) -> bool:
        return (self.low, self.high) == (self.sure_low, self.sure_high)

    @property
    def least(self) -> int:
        return int(self.weights[self.weights < 0].sum())

    @property
    def most(self) -> int:
        return int(self.weights[self.weights > 0].sum())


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


def in_whole_numbers(blocks: Ints, values: Floats, low: float, high: float, block_count: int) -> WholeSum:
    """`low <= sum of values <= high`, where the rest of the `block_count` blocks have value 0."""
    for scale in scales(values):
        whole = _scaled(blocks, values, low, high, scale, len(blocks) < block_count)
        if whole.exact:
            break
    return whole


def whole_weights(values: Floats) -> tuple[Ints, float, bool]:
    """Costs as whole numbers, with the scale that made them so and whether nothing was lost beyond 1e-9 of each."""
    for scale in scales(values):
        scaled = values * scale
        if exact := bool((np.abs(scaled - np.rint(scaled)) <= 1e-9 * np.abs(scaled)).all()):
            break
    return np.rint(scaled).astype(np.int64), scale, exact


def scales(values: Floats) -> Iterator[float]:
    """A small factor that makes these numbers whole, if one is found, and then the finest that is safe."""
    finest = min(MAX_TOTAL / (float(np.abs(values).sum()) or 1.0), 1e300)
    scale = 1
    while scale <= finest:
        scaled = values * scale
        off = np.abs(scaled - np.rint(scaled))
        if off.max(initial=0) <= 1e-12 * np.abs(scaled).max(initial=0):
            yield float(scale)
            break
        denominator = Fraction(float(scaled[off.argmax()])).limit_denominator(10**5).denominator
        scale *= max(2, denominator)
    yield 2.0 ** math.floor(math.log2(finest))


def _scaled(blocks: Ints, values: Floats, low: float, high: float, scale: float, gaps: bool) -> WholeSum:
    scaled = values * scale
    weights = np.rint(scaled).astype(np.int64)
    errors = scaled - weights
    errors[np.abs(errors) <= _NOISE * np.abs(scaled)] = 0
    if gaps or not len(errors):
        errors = np.append(errors, 0.0)
    # What rounding can have taken from the sum over a non-empty set of blocks, at most and at least.
    over = float(errors[errors > 0].sum() or errors.max())
    under = float(errors[errors < 0].sum() or errors.min())

    kept = weights != 0
    divisor = int(np.gcd.reduce(weights[kept])) or 1
    weights = weights[kept] // divisor
    least, most = int(weights[weights < 0].sum()), int(weights[weights > 0].sum())

    def at_least(error: float) -> int:
        return math.ceil(min(max((low * scale - error) / divisor, least), most + 1))

    def at_most(error: float) -> int:
        return math.floor(min(max((high * scale - error) / divisor, least - 1), most))

    bounds = at_least(over), at_most(under), at_least(under), at_most(over)
    return WholeSum(blocks[kept], weights, *bounds, scale / divisor)
