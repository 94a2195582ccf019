"""Features that are more than a column of numbers: arithmetic, dates and times, and one-hot encodings."""

from dataclasses import dataclass

import numpy as np

from knowclust.compiler.tables.cells import text_of
from knowclust.compiler.tables.columns import Column
from knowclust.compiler.tables.computed import Computation
from knowclust.compiler.tables.dimensions import NUMBER, in_days, time_text
from knowclust.compiler.tables.keys import Keys, Matching
from knowclust.compiler.tables.table import Table
from knowclust.grammar.source import Span
from knowclust.support.arrays import Floats


@dataclass(frozen=True)
class ComputedFeature:
    """One coordinate; or with `values`, one for each of those, which is 1 in the rows that hold it and otherwise 0."""

    label: str
    computation: Computation
    values: tuple[str, ...] | tuple[float, ...] = ()  # Texts are compared by `matching`.
    matching: Matching = "default"

    @property
    def names(self) -> list[str]:
        dimension = self.computation.dimension
        texts = (
            text_of(value) if isinstance(value, str) or dimension is NUMBER else time_text(value, dimension)
            for value in self.values
        )
        return [f"{self.label} = {text}" for text in texts] or [self.label]

    @property
    def is_plain(self) -> bool:
        """Whether it is just a column of numbers."""
        return not (self.values or self.computation.operations) and self.computation.dimension is NUMBER

    @property
    def is_in_days(self) -> bool:
        return not self.values and self.computation.dimension is not NUMBER

    def read(self, table: Table, span: Span | None) -> Floats:
        """Rows by coordinates, with NaN for an empty cell. A value that is not listed has 0 in all."""
        column, dimension = self._column(table, span), self.computation.dimension
        if self.values and isinstance(self.values[0], str):
            keys = Keys(column, self.matching)
            cells = np.where(keys.codes < 0, np.nan, keys.codes)
            wanted = np.array([keys.code_of(str(text)) for text in self.values])
        else:
            cells, wanted = table.measures(column, span, dimension), np.array(self.values)
        if not self.values:
            return in_days(cells, dimension)[:, None]
        return np.where(np.isnan(cells)[:, None], np.nan, cells[:, None] == wanted)

    def _column(self, table: Table, span: Span | None) -> Column:
        if not self.computation.operations:
            return table.column(self.computation.sources[0].column, span)
        column = self.computation.column(self.label, table, span)
        column.require_finite(table, span)
        return column
