"""Steps that turn a rule's iterations into the entries of a term, whatever its kind."""

import numpy as np

from knowclust.compiler.bind.scope import MAX_EXPANSION
from knowclust.compiler.bound import TOLERANCE, Amount, Rule, for_iterations
from knowclust.compiler.model.formulas import HARD
from knowclust.compiler.model.model import CountRule
from knowclust.compiler.terms.links import MustLinks
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Floats, Ints, Sets, distinct


def weights_of(rule: Rule, iterations: Ints) -> Floats:
    if rule.weight is None:
        return np.full(len(iterations), HARD)
    return for_iterations(rule.weight, iterations).copy()


def origins_of(rule: Rule, iterations: Ints) -> Ints:
    return for_iterations(rule.origin, iterations).copy()


def values_of(amount: Amount, iterations: Ints, k: int | None) -> Floats:
    return for_iterations(amount.at(k), iterations)


def greatest_allowed(bounds: Floats, strict: bool) -> Floats:
    """The greatest value that is at most a bound, or below it, with rounding allowed for."""
    slack = TOLERANCE * np.abs(bounds)
    return np.nextafter(bounds - slack, -np.inf) if strict else bounds + slack


def never(origins: Ints) -> tuple[CountRule, ...]:
    """For statements that nothing meets."""
    return tuple(CountRule(1, 0, int(origin)) for origin in distinct(origins))


def first_of_each(chosen: Bools, *keys: Ints) -> Bools:
    """The chosen items, less those whose keys repeat an earlier one's. A loop over rows meets each group many times."""
    which = np.flatnonzero(chosen)
    which = which[np.lexsort([key[which] for key in keys])]
    first = chosen.copy()
    first[which[1:][np.all([key[which[1:]] == key[which[:-1]] for key in keys], axis=0)]] = False
    return first


def check_listing(sizes: Ints, n: int) -> None:
    """Iterations share their sets when they are bound, but each lists its own from here on."""
    if (listed := int(sizes.sum())) > max(MAX_EXPANSION, 2 * n):
        message = f"a loop's sets expand to {listed:,} rows in all, and the limit is {MAX_EXPANSION:,}"
        help = "say it once of whole sets, or loop over `values(COLUMN)` and not over rows"
        raise Error(message, help=help)


def together(sets: Sets, origin: Ints) -> MustLinks:
    """Must-links from the first row of each set to its others."""
    owners = sets.owners
    first = sets.members[sets.starts[owners]]
    return MustLinks(first, sets.members, origin[owners]).take(first != sets.members)
