"""The hard rules that are a single bound on a sum, which is what counting arguments use."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import SIZE
from knowclust.compiler.whole import block_values
from knowclust.support.arrays import Bools, Floats, Ints, Sparse, no_floats

ROUNDING = 1e-12  # Relative. A proof leaves this much room for floating-point sums.


def per_set(reduce: np.ufunc, sets: Sparse) -> Floats:
    """Each set's values reduced to one; 0 for an empty set."""
    result, filled = np.zeros(len(sets)), sets.sizes > 0
    result[filled] = reduce.reduceat(sets.values, sets.starts[:-1][filled]) if filled.any() else no_floats()
    return result


@dataclass(frozen=True, eq=False)
class Limits:
    """Parallel arrays, with an entry for each such rule."""

    form: NormalForm
    atom: Ints
    cluster: Ints
    origin: Ints
    low: Floats
    high: Floats
    tally: Ints  # The atom's only tally, or -1.
    total: Floats  # The atom's value over all rows.
    slack: Floats  # What rounding may have done to that.
    largest: Floats  # With one tally: the most that a row brings.
    additive: Bools  # One tally, never negative: the value only grows as rows join.
    of_rows: Bools  # One tally, which counts rows.

    @classmethod
    def of(cls, form: NormalForm) -> "Limits":
        rules = form.cluster_rules
        roots, atoms, tallies = rules.formulas.roots, rules.atoms, rules.tallies
        which = np.flatnonzero(rules.formulas.hard & (roots >= 0))
        which = which[atoms.width[roots[which]] < 0]
        atom = roots[which]
        terms = atoms.terms.take(atom)
        total, least, most = (per_set(reduce, tallies) for reduce in (np.add, np.minimum, np.maximum))
        magnitude = total - 2 * np.minimum(least, 0) * tallies.sizes
        tally = np.full(len(atom), -1)
        tally[terms.sizes == 1] = terms.members[terms.starts[:-1][terms.sizes == 1]]
        return cls(
            form,
            atom,
            rules.cluster[which],
            rules.formulas.origin[which],
            atoms.low[atom],
            atoms.high[atom],
            tally,
            terms.totals(terms.values * total[terms.members]),
            terms.totals(np.abs(terms.values) * magnitude[terms.members]) * ROUNDING,
            most[tally],
            (tally >= 0) & (least[tally] >= 0),
            (tally >= 0) & (least[tally] == most[tally]) & (most[tally] == 1) | (tallies.sizes[tally] == 0),
        )

    @cached_property
    def by_block(self) -> Sparse:
        """What each block brings to each additive limit."""
        rules, sizes = self.form.cluster_rules, np.zeros(len(self.atom), np.int64)
        table = block_values(rules, self.atom[self.additive], self.form.blocks)
        sizes[self.additive] = table.sizes
        return Sparse(np.r_[0, np.cumsum(sizes)], table.members, table.values)

    @cached_property
    def heaviest(self) -> Floats:
        """For each additive limit, the most that one block brings."""
        return per_set(np.maximum, self.by_block) if len(self.form.must) else self.largest

    def rows(self, limit: int) -> Ints:
        """The rows that a limit with one tally counts."""
        return self.form.cluster_rules.tallies[self.tally[limit]]

    def row_values(self, limit: int) -> Floats:
        return self.form.cluster_rules.tallies.values_of(self.tally[limit])

    def block_values(self, limit: int) -> Floats:
        return self.by_block.values_of(limit) if len(self.form.must) else self.row_values(limit)

    def named_rows(self, limit: int) -> Ints | None:
        """Those rows, where they are a set worth naming."""
        return self.rows(limit) if self.of_rows[limit] and self.tally[limit] > SIZE else None
