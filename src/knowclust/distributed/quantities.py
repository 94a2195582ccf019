"""What a program's rules measure on a cluster, listed in an order that every process agrees on."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from knowclust.compiler import bound
from knowclust.compiler.bound import Aggregate, Family
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.program import Program
from knowclust.support.arrays import Floats, Sets


class RowSum(NamedTuple):
    """A count or a sum: over one set for each iteration of its rule, or with no `rows`, over every row."""

    rows: Family | None
    cells: Floats | None

    @property
    def sets(self) -> Sets:
        assert self.rows is not None
        return self.rows.sets.take(self.rows.of_iteration)


def leaves_of(program: Program) -> Iterator[tuple[bound.Rule, bound.Formula]]:
    for rule in program.rules:
        if isinstance(rule.body, bound.OnClusters):
            yield from ((rule, leaf) for leaf in bound.leaves(rule.body.formula))


class Quantities:
    def __init__(self, program: Program) -> None:
        self.row_sums: list[RowSum] = []
        self.origins: list[int] = []  # For each sum, the first statement that uses it.
        self.aggregates: list[Aggregate] = []
        self.metrics: list[Metric] = []  # Those that diameters are taken in.
        self._places: dict[Hashable, int] = {}
        self._add(RowSum(None, None), 0)  # The size.
        for rule, leaf in leaves_of(program):
            if isinstance(leaf, bound.Bounded) and leaf.data not in self.metrics:
                self.metrics.append(leaf.data)
            for _, measure in leaf.terms if isinstance(leaf, bound.Compare) else ():
                for each in (measure, measure.divisor) if measure.is_partial else (measure,):
                    self.aggregates.append(each)
                    self._add(RowSum(each.rows, each.cells), int(rule.origin[0]))
        for rule in program.rules:
            if isinstance(rule.body, bound.Spread):
                self._add(RowSum(rule.body.rows, None), int(rule.origin[0]))

    def _add(self, row_sum: RowSum, origin: int) -> None:
        if self._places.setdefault(_key(*row_sum), len(self.row_sums)) == len(self.row_sums):
            self.row_sums.append(row_sum)
            self.origins.append(origin)

    def place(self, rows: Family | None, cells: Floats | None = None) -> int:
        return self._places[_key(rows, cells)]


def _key(rows: Family | None, cells: Floats | None) -> Hashable:
    return rows and (id(rows.sets), rows.of_iteration.tobytes()), id(cells)
