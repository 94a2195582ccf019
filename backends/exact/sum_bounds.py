"""A model's linear constraints, with the totals and extremes that counting arguments read."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from knowclust.backends.argument import either
from knowclust.backends.exact.proofs import figure
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import EACH, counted
from knowclust.compiler.terms.linear import SIZE, Cliques, Linear
from knowclust.support.arrays import Floats, Ints, Sparse, offsets

ROUNDING = 1e-12  # Relative. A proof leaves this much room for floating-point sums.


class SumBounds:
    """Of a model with only hard rules. Each array has an element for each linear entry or clique."""

    def __init__(self, model: Model) -> None:
        linear = Linear.join([model[Linear], model[Cliques]]) if len(model[Cliques]) else model[Linear]
        self.model, self.linear, self.origin = model, linear, linear.origin
        self.low, self.high, self.is_for_each = linear.bounds.low, linear.bounds.high, linear.cluster == EACH
        factors, coefficients, lone = linear.factors, linear.coefficients, linear.lone_sum
        totals, least = coefficients.totals(), _per_line(np.minimum, coefficients)
        magnitudes = totals - 2 * np.minimum(least, 0) * coefficients.sizes
        self.total = factors.totals(factors.values * totals[factors.members])  # Over all rows.
        # What rounding may have done to that.
        self.slack = factors.totals(np.abs(factors.values) * magnitudes[factors.members]) * ROUNDING
        self.is_increasing = (lone >= 0) & (least[lone] >= 0)  # One sum, with no negative coefficient.
        self.has_must_links = model.components.count < model.n

    @cached_property
    def _by_component(self) -> Sparse:
        """Entries by must-link components, or by rows if that is the same. Only increasing entries are filled."""
        table = self.linear.counted_rows(np.flatnonzero(self.is_increasing))
        table = table.renamed(self.model.components.of_row)
        sizes = np.zeros(len(self.linear), np.int64)
        sizes[self.is_increasing] = table.sizes
        return replace(table, starts=offsets(sizes))

    @cached_property
    def heaviest(self) -> Floats:
        """For each increasing entry, the most that one component adds."""
        if self.has_must_links:
            return _per_line(np.maximum, self._by_component)
        return _per_line(np.maximum, self.linear.coefficients)[self.linear.lone_sum]

    def component_values(self, entry: int) -> Floats:
        return self._by_component.values_of(entry) if self.has_must_links else self.coefficients(entry)

    def rows(self, entry: int) -> Ints:
        """The rows in an entry's lone sum."""
        return self.linear.coefficients[self.linear.lone_sum[entry]]

    def coefficients(self, entry: int) -> Floats:
        """Of those rows."""
        return self.linear.coefficients.values_of(self.linear.lone_sum[entry])

    def row_values(self, entry: int) -> Floats:
        """What every row adds to an entry."""
        return self.linear.take(np.array([entry])).row_values().dense(self.model.n)[0]

    # ---- For the words of a proof.

    def named_rows(self, entry: int) -> Ints | None:
        """The rows that an entry counts, where they are a set worth naming."""
        return self.rows(entry) if self.linear.is_count[entry] and not self.is_size(entry) else None

    def is_size(self, entry: int) -> bool:
        return bool(self.linear.lone_sum[entry] == SIZE)

    def plain_amount(self, entry: int, value: float) -> str:
        return counted(round(value), "row") if self.linear.is_count[entry] else f"a total of {figure(value)}"

    def amount(self, entry: int, value: float) -> str:
        """The same, with a place for the name of what the entry sums."""
        name = either("", " of {what}" if self.linear.is_count[entry] else " in {what}")
        return self.plain_amount(entry, value) + ("" if self.is_size(entry) else name)

    def shown(self, entry: int, bound: float) -> str:
        """A bound without the tolerance that was folded into it."""
        target = self.linear.bounds.target[entry]
        return figure(target if abs(target - bound) <= 1e-6 * abs(target) else bound)


def _per_line(reduce: np.ufunc, matrix: Sparse) -> Floats:
    """Each line's values reduced to one; 0 for an empty line."""
    result, filled = np.zeros(len(matrix)), matrix.sizes > 0
    result[filled] = reduce.reduceat(matrix.values, matrix.starts[:-1][filled])
    return result
