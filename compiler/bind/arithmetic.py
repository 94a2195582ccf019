"""Comparing the numbers in cells."""

from typing import Any

import numpy as np

from knowclust.compiler.bound import TOLERANCE, compare
from knowclust.compiler.tables.dimensions import NUMBER, Dimension, comparable
from knowclust.support.arrays import Bools


def compare_long_numbers(left: tuple[Any, Any], operator: str, right: tuple[Any, Any]) -> Bools:
    """Each side is floats, and their remainders or NaN. Rounding keeps order, so remainders only settle ties."""
    difference = left[1] - right[1]
    is_tie = (left[0] == right[0]) & ~np.isnan(difference)
    return np.where(is_tie, compare(difference, operator, 0, 0), compare_numbers(left[0], operator, right[0]))


def compare_numbers(left: Any, operator: str, right: Any, dimension: Dimension = NUMBER) -> Bools:
    """Whole numbers have no rounding to forgive: two timestamps a second apart are different."""
    left, right = comparable(left, dimension), comparable(right, dimension)
    exact = ((left == np.round(left)) & (right == np.round(right))) | np.isinf(left) | np.isinf(right)
    return compare(
        left, operator, right, np.where(exact, 0.0, TOLERANCE * np.maximum(np.abs(left), np.abs(right)))
    )
