"""Set algebra on a set of rows for each iteration, without listing more than it must."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from knowclust.compiler.bind.scope import Scope, check_expansion
from knowclust.compiler.bound import Family, at_iterations, each_iteration
from knowclust.compiler.tables.table import UNKNOWN
from knowclust.grammar.source import Span
from knowclust.support.arrays import Bools, Ints, Sets, no_ints

RowTest = Callable[[Ints, Ints], Bools]  # Of each (iteration, row).


@dataclass(frozen=True, eq=False)
class Predicate:
    """A set known by a test. Listing it costs iterations times rows, so it filters others if it can."""

    holds: RowTest

    def take(self, iterations: Ints) -> "Predicate":
        return Predicate(lambda inner, rows: self.holds(iterations[inner], rows))


RowSet = Family | Predicate


def singletons(rows: Ints) -> Family:
    named = rows != UNKNOWN
    return Family(Sets(np.r_[0, np.cumsum(named)], rows[named]), np.arange(len(rows)))


def chosen_groups(groups: Sets, choice: Ints) -> Family:
    """For each iteration the chosen group, or no rows where the choice is UNKNOWN."""
    with_empty = Sets(np.r_[groups.starts, groups.starts[-1]], groups.members)
    return Family(with_empty, np.where(choice == UNKNOWN, len(groups), choice))


def where(holds: RowTest, varies: bool, n: int) -> RowSet:
    if varies:
        return Predicate(holds)
    return Family.one(np.flatnonzero(holds(np.zeros(n, np.int64), np.arange(n))))


def members(family: Family, iterations: int, span: Span) -> tuple[Ints, Ints]:
    """Every (iteration, row) of a family, in order."""
    of_iteration = each_iteration(family.of_iteration, iterations)
    check_expansion(int(family.sets.sizes[of_iteration].sum()) if iterations > 1 else 0, span)
    listed = family.sets.take(of_iteration)
    return listed.owners, listed.members


def contains(rowset: RowSet, iterations: Ints, rows: Ints, n: int) -> Bools:
    if isinstance(rowset, Predicate):
        return rowset.holds(iterations, rows)
    if rowset.is_shared:
        inside = np.zeros(n, np.bool_)
        inside[rowset.sets[rowset.of_iteration[0]]] = True
        return inside[rows]
    keys = np.r_[rowset.sets.owners * n + rowset.sets.members, np.iinfo(np.int64).max]
    asked = at_iterations(rowset.of_iteration, iterations) * n + rows
    return keys[np.searchsorted(keys, asked)] == asked


def _varies(rowset: RowSet) -> bool:
    return isinstance(rowset, Predicate) or not rowset.is_shared


def complement(rowset: RowSet, n: int) -> RowSet:
    return where(lambda iterations, rows: ~contains(rowset, iterations, rows, n), _varies(rowset), n)


def listed(rowset: RowSet, scope: Scope, span: Span) -> Family:
    if isinstance(rowset, Family):
        return rowset
    return _filtered(Family.one(np.arange(scope.table.n)), [rowset], scope, span)


def _filtered(family: Family, tests: Sequence[RowSet], scope: Scope, span: Span) -> Family:
    count = scope.iterations if _varies(family) or any(map(_varies, tests)) else 1
    iterations, rows = members(family, count, span)
    for test in tests:
        kept = contains(test, iterations, rows, scope.table.n)
        iterations, rows = iterations[kept], rows[kept]
    return Family(Sets(np.searchsorted(iterations, np.arange(count + 1)), rows), np.arange(count))


def _joined(join: np.ufunc, parts: Sequence[RowSet], n: int) -> Predicate:
    return Predicate(lambda iterations, rows: join.reduce([contains(p, iterations, rows, n) for p in parts]))


def intersection(parts: Sequence[RowSet], scope: Scope, span: Span) -> RowSet:
    families = [part for part in parts if isinstance(part, Family)]
    if not families:
        return _joined(np.logical_and, parts, scope.table.n)
    smallest = min(families, key=lambda family: int(each_iteration(family.sizes, scope.iterations).sum()))
    return _filtered(smallest, [part for part in parts if part is not smallest], scope, span)


def union(parts: Sequence[RowSet], scope: Scope, span: Span) -> RowSet:
    families = [part for part in parts if isinstance(part, Family)]
    if len(parts) == 1:
        return parts[0]
    if len(families) < len(parts):
        return _joined(np.logical_or, parts, scope.table.n)
    count = scope.iterations if any(map(_varies, parts)) else 1
    pairs = [(no_ints(), no_ints()), *(members(family, count, span) for family in families)]
    iterations, rows = (np.concatenate(side) for side in zip(*pairs, strict=True))
    return Family(Sets.from_pairs(count, iterations, rows), np.arange(count))
