"""What a program's rules measure on a cluster, listed in an order that every process agrees on."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from knowclust.compiler import bound
from knowclust.compiler.bound import Aggregate, Family
from knowclust.compiler.program import Program
from knowclust.compiler.space import Space
from knowclust.support.arrays import Floats, Sets


class Tally(NamedTuple):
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


class Measured:
    def __init__(self, program: Program) -> None:
        self.tallies: list[Tally] = []
        self.origins: list[int] = []  # For each tally, the first statement that uses it.
        self.measures: list[Aggregate] = []
        self.rulers: list[Space] = []  # The spaces that widths are taken in.
        self._places: dict[Hashable, int] = {}
        self._add(Tally(None, None), 0)  # The size.
        for rule, leaf in leaves_of(program):
            if isinstance(leaf, bound.Bounded) and leaf.data not in self.rulers:
                self.rulers.append(leaf.data)
            for _, measure in leaf.terms if isinstance(leaf, bound.Compare) else ():
                self.measures.append(measure)
                self._add(Tally(measure.rows, measure.cells), int(rule.origin[0]))
        for rule in program.rules:
            if isinstance(rule.body, bound.Spread):
                self._add(Tally(rule.body.rows, None), int(rule.origin[0]))

    def _add(self, tally: Tally, origin: int) -> None:
        if self._places.setdefault(_key(*tally), len(self.tallies)) == len(self.tallies):
            self.tallies.append(tally)
            self.origins.append(origin)

    def place(self, rows: Family | None, cells: Floats | None = None) -> int:
        return self._places[_key(rows, cells)]


def _key(rows: Family | None, cells: Floats | None) -> Hashable:
    return rows and (id(rows.sets), rows.of_iteration.tobytes()), id(cells)
