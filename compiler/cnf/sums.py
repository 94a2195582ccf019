"""Bounds on weighted sums of literals, for many sums at once: one in each column."""

import numpy as np

from knowclust.compiler.cnf.builder import FALSE, TRUE, Builder, Literals
from knowclust.support.arrays import Ints

_PAIRWISE = 6  # Up to this many literals, "at most one" lists every pair.
# Unary counters propagate best, so they may be this large where adders are smaller.
_UNARY_CLAUSES = 1_000_000
_ADDER_CLAUSES = 14


def at_most(
    out: Builder, origin: Literals, guard: Literals, literals: Ints, weights: Ints, bound: int
) -> None:
    """In each column whose guard holds, the weights of the true literals add up to `bound` or less."""
    bound -= int(weights[weights < 0].sum())
    literals, weights = np.where(weights[:, None] < 0, -literals, literals), np.abs(weights)
    if bound < 0:
        out.add(origin, -guard)
        return
    if (heavy := weights > bound).any():
        out.add(origin, -guard, -literals[heavy])
        literals, weights = literals[~heavy], weights[~heavy]
    excess = int(weights.sum()) - bound  # The false literals must weigh this much.
    if excess <= 0:
        return
    if weights.min() >= excess:
        out.add_columns(origin, -guard, -literals)
    elif 2 * weights.min() > bound:
        at_most_one(out, origin, guard, literals)
    elif not _suits_unary(weights, min(bound + 1, excess), literals.shape[1]):
        _compare(out, origin, guard, _add_up(out, origin, literals, weights), bound)
    elif bound < excess:
        out.add(origin, -guard, -_count(out, origin, literals, weights, bound + 1, forced=True))
    else:
        out.add(origin, -guard, _count(out, origin, -literals, weights, excess, forced=False))


def at_most_one(out: Builder, origin: Literals, guard: Literals, literals: Ints) -> None:
    if len(literals) <= _PAIRWISE:
        places = np.arange(len(literals))
        first, second = np.nonzero(places[:, None] < places)
        out.add(origin, -guard, -literals[first], -literals[second])
        return
    seen = out.new(len(literals) - 1, literals.shape[1])
    out.add(origin, -literals[:-1], seen)
    out.add(origin, -seen[:-1], seen[1:])
    out.add(origin, -guard, -seen, -literals[1:])


def in_order_of_first_use(out: Builder, origin: int, member: Ints) -> None:
    """Of interchangeable columns, a row takes one only after an earlier row has taken the one before."""
    rows, columns = member.shape
    if columns < 2 or not rows:
        return
    taken = np.vstack([np.full(columns - 1, FALSE), out.new(rows - 1, columns - 1)])  # By an earlier row.
    out.add(origin, -taken[1:], taken[:-1], member[:-1, :-1])
    out.add(origin, -member[:, 1:], taken)


def _suits_unary(weights: Ints, top: int, columns: int) -> bool:
    unary = len(weights) * min(int(weights.max()), top) * top
    binary = _ADDER_CLAUSES * int(np.bitwise_count(weights).sum())
    return unary <= binary or (unary <= 30 * binary and unary * columns <= _UNARY_CLAUSES)


def _count(out: Builder, origin: Literals, literals: Ints, weights: Ints, top: int, forced: bool) -> Ints:
    """A totalizer's literal for "the sum reaches `top`": `forced` by such a sum, or else forcing one."""
    columns = literals.shape[1]
    places = np.arange(min(int(weights.max()), top))
    out.expect(literals.size * len(places))
    digits = np.where(places[None, :, None] < weights[:, None, None], literals[:, None, :], FALSE)
    while len(digits) > 1:
        pairs, width = len(digits) // 2, digits.shape[1]
        edge = np.full((len(digits), 1, columns), TRUE)
        padded = np.concatenate([edge, digits, -edge], axis=1)  # Place p says "at least p".
        left, right = padded[0 : 2 * pairs : 2], padded[1 : 2 * pairs : 2]
        sums = out.new(pairs, min(2 * width, top), columns)
        both = np.add.outer(np.arange(width + 1), np.arange(width + 1))
        i, j = np.nonzero((both >= forced) & (both < sums.shape[1] + forced))
        out.expect(pairs * len(i) * columns)
        if forced:
            out.add(origin, -left[:, i], -right[:, j], sums[:, i + j - 1])
        else:
            out.add(origin, left[:, i + 1], right[:, j + 1], -sums[:, i + j])
        odd = np.full((len(digits) % 2, sums.shape[1], columns), FALSE)
        odd[:, :width] = digits[2 * pairs :]
        digits = np.concatenate([sums, odd])
    return digits[0, top - 1]


def _add_up(out: Builder, origin: Literals, literals: Ints, weights: Ints) -> list[Ints]:
    """The sum's binary digits, lowest first."""
    out.expect(_ADDER_CLAUSES * int(np.bitwise_count(weights).sum()) * literals.shape[1])
    zero = np.full((1, literals.shape[1]), FALSE)
    bits: list[Ints] = []
    carries: list[Ints] = []
    while carries or weights.any():
        addends, carries = np.concatenate([literals[weights & 1 == 1], *carries]), []
        while len(addends) > 1:
            if len(addends) == 2:
                addends = np.concatenate([addends, zero])
            used = len(addends) // 3 * 3
            total, carry = _full_adders(out, origin, addends[0:used:3], addends[1:used:3], addends[2:used:3])
            addends = np.concatenate([addends[used:], total])
            carries.append(carry)
        bits.append(addends[0] if len(addends) else zero[0])
        weights = weights >> 1
    return bits


def _full_adders(out: Builder, origin: Literals, a: Ints, b: Ints, c: Ints) -> tuple[Ints, Ints]:
    total, carry = out.new(2, *a.shape)
    sign = np.array([1, -1]).reshape(2, 1, 1, 1)  # Each clause also holds with every literal negated.
    first, second, third = np.stack([a, b, c]), np.stack([b, c, a]), np.stack([c, a, b])
    out.add(origin, -sign * first, -sign * second, sign * carry)
    out.add(origin, -sign * first, sign * second, sign * third, sign * total)
    out.add(origin, -sign * a, -sign * b, -sign * c, sign * total)
    return total, carry


def _compare(out: Builder, origin: Literals, guard: Literals, bits: list[Ints], bound: int) -> None:
    """No digit is set where the bound's is not, unless a higher one falls short of the bound's."""
    higher: list[Ints] = []
    for place in reversed(range(len(bits))):
        if bound >> place & 1:
            higher.append(-bits[place])
        else:
            out.add_columns(origin, -guard, np.stack([-bits[place], *higher]))
