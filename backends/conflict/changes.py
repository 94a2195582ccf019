"""Changes to a number in a statement, in steps, and galloping (exponential) search for the least step that works."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from knowclust.backends.conflict.subsets import at_any_k
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.program import Program, WrittenNumber
from knowclust.grammar.errors import Error
from knowclust.grammar.tree import Statement
from knowclust.support.budget import Budget

_FIGURES = 3
_MOST_STEPS = 10**12
_TINIEST = 1e-300  # A smaller number has more decimal places than a float can scale away.

Test = Callable[[int], bool | None]  # None where it could not be decided.


def galloping_search(
    test: Test, first: int, last: int, stride: int, budget: Budget
) -> tuple[int, bool] | None:
    """The least step found to pass from `first` to `last`, and whether the one before it is known to fail."""
    bad, good, proved = first - 1, first, True
    while not (passed := test(good)):
        if good == last or budget.expired():
            return None
        bad, good, stride, proved = good, min(last, good + stride), 2 * stride, passed is False
    if good - bad > 1 and not budget.expired():  # A whole-number bound often makes this value the nearest.
        if not (passed := test(good - 1)):
            return good, passed is False
        good -= 1
    return bisection(test, bad, good, proved, budget)


def bisection(test: Test, bad: int, good: int, proved: bool, budget: Budget) -> tuple[int, bool]:
    """The same between a step that passes and one that does not, which is `proved` to fail or undecided."""
    while good - bad > 1 and not budget.expired():
        if passed := test(step := (bad + good) // 2):
            good = step
        else:
            bad, proved = step, passed is False
    return good, proved and good - bad == 1


@dataclass(frozen=True)
class CountChange:
    """The `clusters` line, moved one way past its range."""

    n: int
    line: CountRule
    direction: int
    stride = 1
    is_equality = False
    nearby_steps = range(0)

    @property
    def origin(self) -> int:
        return self.line.origin

    @property
    def last(self) -> int:
        return self.n - self.k(0) if self.direction > 0 else self.k(0) - 1

    def k(self, step: int) -> int:
        return self.line.high + step if self.direction > 0 else min(self.line.low, self.n + 1) - step

    def rules(self, first: int, step: int) -> Model:
        """Any k from the first step to this one, since the values that work need not be consecutive."""
        low, high = sorted([self.k(first), self.k(step)])
        return Model(self.n, count_rules=(CountRule(low, high),))


@dataclass(frozen=True)
class BoundChange:
    """One number of a statement, moved one way in steps of its third figure, or of 1 if that is finer."""

    program: Program
    origin: int
    number: WrittenNumber
    direction: int
    places: int  # Decimal places.

    @property
    def _start(self) -> int:
        scaled = round(self.number.value * 10**self.places, 6)
        return math.floor(scaled) if self.direction > 0 else math.ceil(scaled)

    @property
    def last(self) -> int:
        """A positive number stays at 0 or above."""
        return self._start if self.direction < 0 < self.number.value else _MOST_STEPS

    @property
    def nearby_steps(self) -> range:
        """Whole units. Where the last step is refuted, only an equality such as `size = 4` can be met, nearby."""
        unit = 10**self.places
        return range(unit, min(self.last, 3 * unit) + 1, unit)

    @property
    def stride(self) -> int:
        return max(1, abs(self._start) // 8)

    @property
    def is_equality(self) -> bool:
        """Whether the number stands beside `=`, so that a value which fails says nothing of those before it."""
        text = self.program.statements[self.origin].text
        return bool(
            re.search(r"(?<![<>])=[\s(-]*$", text[: self.number.start])
            or re.match(r"[\s)]*=", text[self.number.end :])
        )

    @property
    def must_be_whole(self) -> bool:
        """Whether a fraction is refused here, or one under 1 is, as in a bound on a number of rows."""
        return self.at(1) is None or self._alone(self._with("0.5")) is None

    def is_coarse(self, step: int) -> bool:
        """Whether this is a whole unit from a small number, as from 1 to 2, which tends to leave room to spare."""
        return step == 10**self.places >= self.stride

    def text(self, step: int) -> str:
        value = f"{(self._start + self.direction * step) / 10**self.places:.{self.places}f}"
        value = value.rstrip("0").rstrip(".") if "." in value else value
        return self._with(value)

    def _with(self, value: str) -> str:
        old = self.program.statements[self.origin].text
        return old[: self.number.start] + value + old[self.number.end :]

    def rules(self, first: int, step: int) -> Model | None:
        if (changed := self.at(step)) is None:
            return None
        return at_any_k(replace(changed, clusters=None))

    def at(self, step: int) -> Program | None:
        """The statement alone with the new value, or None if that is invalid or is about other clusters."""
        changed = self._alone(self.text(step))
        return changed if _cluster_numbers(changed) == self._numbers else None

    @cached_property
    def _numbers(self) -> set[int]:
        return _cluster_numbers(self._alone(self.program.statements[self.origin].text))

    def _alone(self, text: str) -> Program | None:
        alone = replace(self.program.inputs, statements=self._kept, must_link=None, cannot_link=None)
        try:
            return replace(self.program, inputs=alone).rewritten(self.origin, text)
        except Error:
            return None

    @cached_property
    def _kept(self) -> list[Statement]:
        # The rules cannot be read without these.
        settings = ("optional", *["clusters"] * (self.program.source is not None))
        statements = enumerate(self.program.statements)
        others = {
            id(s.syntax) for origin, s in statements if origin != self.origin and s.kind not in settings
        }
        return [statement for statement in self.program.inputs.statements if id(statement) not in others]


Change = CountChange | BoundChange


def _cluster_numbers(program: Program | None) -> set[int]:
    numbers = (rule.cluster_numbers for rule in (program.rules if program else ()))
    return {number for some in numbers if some is not None for number in some.tolist()}


def bound_changes(program: Program, origin: int) -> Iterator[BoundChange]:
    """Each number of a statement both ways, but for those that pick rows, as in `age < 18`."""
    statement = program.statements[origin]
    for number in program.numbers(origin):
        before = re.search(r"(\w+|`[^`]*`)\s*[<>=!]+\s*-?$", statement.text[: number.start])
        name = before[1].strip("`") if before else "size"
        picks_rows = name.lower() not in ("size", "k", "diameter") and program.table.has_column(name)
        if (not number.value or _TINIEST < abs(number.value) < math.inf) and not picks_rows:
            places = max(0, _FIGURES - 1 - math.floor(math.log10(abs(number.value) or 1)))
            if places and BoundChange(program, origin, number, 1, places).must_be_whole:
                places = 0
            both = (BoundChange(program, origin, number, direction, places) for direction in (1, -1))
            yield from (change for change in both if places or change.at(1) is not None)
