"""Linear constraints with only small coefficients, by positional decomposition with carry variables.

CP-SAT's presolve can lose solutions once coefficients pass about 2^30, and an exported model is solved without our
parameters. Rounding to fewer bits would blur tight bounds, whereas splitting into digits loses nothing.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from ortools.sat.python.cp_model import CpModel, LinearExpr

MAX_COEFFICIENTS = 2**30  # What the absolute values in one constraint may add up to.
_BASE = 2**15

Terms = Sequence[tuple[int, Any]]  # Coefficients and variables.


def are_small(terms: Terms) -> bool:
    sizes = [abs(coefficient) for coefficient, _ in terms]
    return sum(sizes) <= MAX_COEFFICIENTS or max(sizes) <= _BASE


def weighted_sum(terms: Terms) -> LinearExpr:
    return LinearExpr.weighted_sum([variable for _, variable in terms], [weight for weight, _ in terms])


def add_at_most(model: CpModel, terms: Terms, limit: int, conditions: Iterable[Any] = ()) -> None:
    """The sum of the terms is at most `limit`, if all the literals in `conditions` hold."""
    while not are_small(terms):
        digits = [(*divmod(weight + _BASE // 2, _BASE), variable) for weight, variable in terms]
        low = [(digit - _BASE // 2, variable) for _, digit, variable in digits]
        limit, low_limit = divmod(limit, _BASE)
        ends = [(weight * variable.domain.min(), weight * variable.domain.max()) for weight, variable in low]
        least, most = (-((low_limit - sum(map(end, ends))) // _BASE) for end in (min, max))
        carry = model.new_int_var(least, most, "")
        model.add(weighted_sum([*low, (-_BASE, carry)]) <= low_limit)
        terms = [(1, carry), *((high, variable) for high, _, variable in digits if high)]
    model.add(weighted_sum(terms) <= limit).only_enforce_if(list(conditions))
