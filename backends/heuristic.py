"""The local search as the exact methods and the router call it: loaded only when it is needed, since it loads Numba."""

from typing import TYPE_CHECKING

from knowclust.compiler.model.model import Model
from knowclust.compiler.model.objectives import Moved
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget

if TYPE_CHECKING:
    from knowclust.backends.search.solve import Attempt


def refuses(model: Model) -> str | None:
    """Why it cannot take a model's rules, or None if it can."""
    from knowclust.backends.search import solve

    return solve.refuses(solve.for_sum_of_squares(model))


def attempt(model: Model, budget: Budget, start: Ints | None = None, **options: bool) -> "Attempt | None":
    """With k fixed. It minimises the sum of squares, after the moves if those come first. None if it refuses."""
    from knowclust.backends.search import solve

    model = model if isinstance(model.objectives[0], Moved) else solve.for_sum_of_squares(model)
    found = None if solve.refuses(model) else solve.search(model, budget, start, **options)
    if found and not found.feasible:
        budget.failed_attempts.append(found.labels)
    return found


def improved(model: Model, budget: Budget, start: Ints) -> Ints:
    """Labels that meet the hard rules and are no worse than `start`, or else `start` itself."""
    found = attempt(model, budget, start)
    return found.labels if found and found.feasible else start
