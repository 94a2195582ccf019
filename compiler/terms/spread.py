"""An upper bound on the number of clusters that hold rows of a set."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from knowclust.compiler.model.clustering import Clustering, Region
from knowclust.compiler.model.encoder import Bound, Encoder
from knowclust.compiler.model.term import LEAST_VIOLATION, Closure, CountBound, Term, counted
from knowclust.support.arrays import Columns, Floats, Ints, Sets, alike, distinct, no_floats, no_ints


@dataclass(frozen=True, eq=False)
class Spread(Columns, Term):
    """At most `most` clusters hold any of `rows`. Past that, the violation is the number that do, less `target`."""

    name = "spread bound"
    allows_unassigned = True
    rows: Sets = field(default_factory=Sets)
    most: Ints = field(default_factory=no_ints)
    target: Floats = field(default_factory=no_floats)
    weight: Floats = field(default_factory=no_floats)
    origin: Ints = field(default_factory=no_ints)

    def violation(self, clustering: Clustering) -> Floats:
        spread = clustering.touched(self.rows).sizes
        return np.where(spread > self.most, np.maximum(spread - self.target, LEAST_VIOLATION), 0.0)

    def encode(self, out: Encoder) -> None:
        formula, owners, k = out.formula, self.rows.owners, len(out.used)
        formula.expect(len(owners) * k)
        is_present = formula.new(len(self), k)
        formula.add(self.origin[owners, None], -out.of_rows(self.rows.members), is_present[owners])
        for (most, target, weight), entries in alike(self.most, self.target, self.weight):
            bound, active = Bound(-np.inf, most, target, weight=weight), np.full(len(entries), out.guard)
            out.bound(self.origin[entries], active, is_present[entries].T, np.ones(k), bound)

    @property
    def closed_under(self) -> Closure:
        return Closure.MERGE

    def count_bounds(self, n: int) -> Iterator[CountBound]:
        """Sets that may be in only a few clusters leave the other clusters to the other rows."""
        if not len(tight := self.take(self.most < self.rows.sizes)):
            return
        for some in (tight.take(np.array([(tight.most - tight.rows.sizes).argmin()])), tight):
            free, held = n - len(distinct(some.rows.members)), int(some.most.sum())
            have = f"{counted(n - free, 'row')} in at most {counted(held, 'cluster')}"
            have += f" and {counted(free, 'other row')}" * (free > 0)
            yield CountBound(1, held + free, distinct(some.origin).tolist(), have, "at least 1 each")

    @property
    def scope(self) -> Sets:
        return self.rows

    def restrict(self, region: Region) -> Self:
        outside, rows = region.fixed.touched(self.rows).sizes, self.rows.renamed(region.position)
        inside = replace(self, rows=rows, most=self.most - outside, target=self.target - outside)
        return inside.take((rows.sizes > 0) & (rows.sizes > inside.most))

    def contract(self, group: Ints) -> Self:
        return replace(self, rows=self.rows.renamed(group))

    def describe(self) -> str:
        return f"{super().describe()}, on how many clusters hold a set"
