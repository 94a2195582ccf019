"""Real coefficients as integers, for solvers that take no others, with a bound on what rounding changed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from knowclust.support.arrays import Floats, Ints

MAX_TOTAL = 2**40  # The weights' absolute values add up to no more than about this.
_NOISE = 1e-14  # Relative differences this small come from floating point, not from the data.


@dataclass(frozen=True, eq=False)
class IntegerSum:
    """Real bounds on a sum as integer bounds on a sum of `weights`, over the variables at `positions`.

    A sum that meets the real bounds has `low <= sum <= high`, so a refutation under these is a proof. One that has
    `sure_low <= sum <= sure_high` meets the real bounds. Where the two differ the scaling is not exact: solve under
    `low` and `high`, then check the solution.

    Bounds are finite. One that says nothing equals `least` or `most`, and one that nothing meets lies just past them.
    """

    positions: Ints
    weights: Ints  # None is zero.
    least: int
    most: int
    low: int
    high: int
    sure_low: int
    sure_high: int
    scale: float  # The sum is about this many times the real one.

    @property
    def is_exact(self) -> bool:
        return (self.low, self.high) == (self.sure_low, self.sure_high)


def integer_sum(
    values: Floats, low: float, high: float, is_never_empty: bool, tops: Ints | int = 1
) -> IntegerSum:
    """`low <= values . x <= high`, where each x is from 0 to its top, and if `is_never_empty`, not all are 0."""
    for scale in scales(values, tops):
        scaled = _scaled(values, low, high, scale, is_never_empty, tops)
        if scaled.is_exact:
            break
    return scaled


def integer_weights(values: Floats) -> tuple[Ints, float, bool]:
    """Costs as integers, with the scale that made them so and whether nothing was lost beyond 1e-9 of each."""
    for scale in scales(values):
        scaled = values * scale
        if exact := bool((np.abs(scaled - np.rint(scaled)) <= 1e-9 * np.abs(scaled)).all()):
            break
    return np.rint(scaled).astype(np.int64), scale, exact


def scales(values: Floats, tops: Ints | int = 1) -> Iterator[float]:
    """A small factor that makes these numbers integers, if one is found, and then the finest that is safe."""
    finest = min(MAX_TOTAL / (float(np.abs(values * tops).sum()) or 1.0), 1e300)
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


def _scaled(
    values: Floats, low: float, high: float, scale: float, is_never_empty: bool, tops: Ints | int
) -> IntegerSum:
    scaled = values * scale
    weights = np.rint(scaled).astype(np.int64)
    errors = scaled - weights
    errors[np.abs(errors) <= _NOISE * np.abs(scaled)] = 0
    # What rounding can have taken from the sum, at most and at least.
    over, under = (float((errors * tops)[side].sum()) for side in (errors > 0, errors < 0))
    if is_never_empty and len(errors):
        over, under = over or float(errors.max()), under or float(errors.min())

    divisor = int(np.gcd.reduce(weights)) or 1
    weights //= divisor
    least, most = (int((weights * tops)[side].sum()) for side in (weights < 0, weights > 0))

    def at_least(error: float) -> int:
        return math.ceil(min(max((low * scale - error) / divisor, least), most + 1))

    def at_most(error: float) -> int:
        return math.floor(min(max((high * scale - error) / divisor, least - 1), most))

    bounds = at_least(over), at_most(under), at_least(under), at_most(over)
    positions = np.flatnonzero(weights)
    return IntegerSum(positions, weights[positions], least, most, *bounds, scale / divisor)
