"""Formulas of clauses alone. Sums become sequential counters (Sinz), totalizers (Bailleux and Boufkhad) or adders
(Eén and Sörensson).
"""

from dataclasses import dataclass

import numpy as np

from knowclust.compiler.boolean.formula import FALSE, TRUE, Excess, Formula, Literals, TooLarge
from knowclust.support.arrays import Ints
from knowclust.support.interrupt import Expired, never, poll

MAX_CLAUSES = 20_000_000
_LITERALS_A_CLAUSE = 4  # Longer clauses count for more towards the limit.
_ADDER_CLAUSES = 14


@dataclass(frozen=True)
class CnfTuning:
    pairwise_literals: int = 6  # Up to this many, "at most one" lists every pair.
    # Totalizers propagate best, so they may be this large where adders are smaller.
    unary_clauses: int = 1_000_000


class CnfFormula(Formula):
    def __init__(
        self,
        expired: Expired = never,
        traced: bool = False,
        limit: int = MAX_CLAUSES,
        tuning: CnfTuning | None = None,
    ) -> None:
        super().__init__(expired, traced)
        self.limit, self.tuning = limit, tuning or CnfTuning()

    def expect(self, clauses: float, literals: float = 0) -> None:
        poll(self.expired)
        size = max(self.clauses + clauses, (self.literals + literals) / _LITERALS_A_CLAUSE)
        if size > self.limit:
            raise TooLarge(
                f"as a SAT formula these rules come to {int(size):,} clauses or more, and the limit is {self.limit:,}",
                help="fix the number of clusters or use fewer rows; the `auto` backend has no such limit",
            )

    def at_most(self, origin: Literals, guard: Literals, literals: Ints, weights: Ints, bound: int) -> None:
        bound -= int(weights[weights < 0].sum())
        literals, weights = np.where(weights[:, None] < 0, -literals, literals), np.abs(weights)
        if bound < 0:
            self.add(origin, -guard)
            return
        if (heavy := weights > bound).any():
            self.add(origin, -guard, -literals[heavy])
            literals, weights = literals[~heavy], weights[~heavy]
        excess = int(weights.sum()) - bound  # The false literals must weigh this much.
        if excess <= 0:
            return
        if weights.min() >= excess:
            self.add_columns(origin, -guard, -literals)
        elif 2 * weights.min() > bound:
            self.at_most_one(origin, guard, literals)
        elif not self._suits_unary(weights, min(bound + 1, excess), literals.shape[1]):
            _compare(self, origin, guard, _add_up(self, origin, literals, weights), bound)
        elif bound < excess:
            self.add(origin, -guard, -_count(self, origin, literals, weights, bound + 1, forced=True))
        else:
            self.add(origin, -guard, _count(self, origin, -literals, weights, excess, forced=False))

    def at_most_one(self, origin: Literals, guard: Literals, literals: Ints) -> None:
        if len(literals) <= self.tuning.pairwise_literals:
            places = np.arange(len(literals))
            first, second = np.nonzero(places[:, None] < places)
            self.add(origin, -guard, -literals[first], -literals[second])
            return
        seen = self.new(len(literals) - 1, literals.shape[1])
        self.add(origin, -literals[:-1], seen)
        self.add(origin, -seen[:-1], seen[1:])
        self.add(origin, -guard, -seen, -literals[1:])

    def at_most_or_pay(
        self, origin: Ints, guard: Ints, literals: Ints, weights: Ints, bound: int, excess: Excess
    ) -> Ints:
        within, over = self.new(2, len(guard))
        self.add(origin, -guard, within, over)
        self.at_most(origin, within, literals, weights, bound)
        self.charge(origin, over, excess.first)
        worth = 1 << np.arange((excess.most - 1).bit_length())  # Binary digits pay for the further units.
        digits = self.new(len(worth), len(guard))
        self.charge(origin, digits, worth[:, None] * excess.further)
        self.at_most(origin, guard, np.concatenate([literals, digits]), np.r_[weights, -worth], bound + 1)
        return over

    def _suits_unary(self, weights: Ints, top: int, columns: int) -> bool:
        unary = len(weights) * min(int(weights.max()), top) * top
        binary = _ADDER_CLAUSES * int(np.bitwise_count(weights).sum())
        return unary <= binary or (unary <= 30 * binary and unary * columns <= self.tuning.unary_clauses)


def _count(out: Formula, origin: Literals, literals: Ints, weights: Ints, top: int, forced: bool) -> Ints:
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


def _add_up(out: Formula, origin: Literals, literals: Ints, weights: Ints) -> list[Ints]:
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


def _full_adders(out: Formula, origin: Literals, a: Ints, b: Ints, c: Ints) -> tuple[Ints, Ints]:
    total, carry = out.new(2, *a.shape)
    sign = np.array([1, -1]).reshape(2, 1, 1, 1)  # Each clause also holds with every literal negated.
    first, second, third = np.stack([a, b, c]), np.stack([b, c, a]), np.stack([c, a, b])
    out.add(origin, -sign * first, -sign * second, sign * carry)
    out.add(origin, -sign * first, sign * second, sign * third, sign * total)
    out.add(origin, -sign * a, -sign * b, -sign * c, sign * total)
    return total, carry


def _compare(out: Formula, origin: Literals, guard: Literals, bits: list[Ints], bound: int) -> None:
    """No digit is set where the bound's is not, unless a higher one falls short of the bound's."""
    higher: list[Ints] = []
    for place in reversed(range(len(bits))):
        if bound >> place & 1:
            higher.append(-bits[place])
        else:
            out.add_columns(origin, -guard, np.stack([-bits[place], *higher]))
