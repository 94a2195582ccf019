"""The operators and functions on numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from knowclust.compiler.bound import TOLERANCE, compare
from knowclust.support.arrays import Bools


def nearly_whole(values: Any) -> Any:
    """So that floor(0.3 / 0.1) is 3."""
    whole = np.round(values)
    return np.where(np.abs(values - whole) <= 1e-12 * np.abs(whole), whole, values)


OPERATORS: dict[str, Callable[..., Any]] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
# Each with how many arguments it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    "abs": (np.abs, 1),
    "floor": (lambda values: np.floor(nearly_whole(values)), 1),
    "ceil": (lambda values: np.ceil(nearly_whole(values)), 1),
    "min": (np.minimum, 2),
    "max": (np.maximum, 2),
}


def compare_long_numbers(left: tuple[Any, Any], operator: str, right: tuple[Any, Any]) -> Bools:
    """Each side is floats, and their remainders or NaN. Rounding keeps order, so remainders only settle ties."""
    difference = left[1] - right[1]
    is_tie = (left[0] == right[0]) & ~np.isnan(difference)
    return np.where(is_tie, compare(difference, operator, 0, 0), compare_numbers(left[0], operator, right[0]))


def compare_numbers(left: Any, operator: str, right: Any) -> Bools:
    """Whole numbers have no rounding to forgive: two timestamps a second apart are different."""
    exact = ((left == np.round(left)) & (right == np.round(right))) | np.isinf(left) | np.isinf(right)
    return compare(
        left, operator, right, np.where(exact, 0.0, TOLERANCE * np.maximum(np.abs(left), np.abs(right)))
    )
