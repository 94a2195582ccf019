"""Links, clauses, cluster rules and spreads, stated on an assignment.

Formulas have no negation, so a leaf need only hold when its literal says so. A soft formula picks one branch of
each ANY and pays for the picked leaves that fail; the least that it can pay is then its miss.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from knowclust.backends.cpsat.assignment import Assignment, Var
from knowclust.backends.cpsat.distances import Distances
from knowclust.backends.cpsat.linear import Terms, add_at_most
from knowclust.compiler.formulas import ANY, HARD, Formulas
from knowclust.compiler.whole import WholeSum, block_values, in_whole_numbers
from knowclust.support.arrays import Ints, Sets


class Rules:
    """All the rules of a form. Distances, and sums that do not scale exactly, are tightened by `cut_off`."""

    def __init__(self, cells: Assignment, every_distance: bool = False) -> None:
        self.cells, self._rules = cells, cells.form.cluster_rules
        self._values = block_values(self._rules, np.arange(len(self._rules.atoms)), cells.blocks)
        self._sums: dict[int, WholeSum] = {}
        self._rounded: list[
            tuple[int, int, Var]
        ] = []  # An atom, a cluster, and a literal that says it holds.
        self._distances = Distances(cells, every_distance)
        self._state_links()
        self._state_spreads()
        self._state(cells.form.clauses.formulas, lambda _: [(cells.true, self._state_pair)])
        self._state(self._rules.formulas, self._clusters_of)

    @property
    def is_exact(self) -> bool:
        """Whether every sum scaled to whole numbers with nothing lost."""
        return not self._rounded

    def cut_off(self, solution: Ints, labels: Ints) -> bool:
        """Forbid whatever this solution claims falsely, and say whether there was any such thing."""
        cells, atoms = self.cells, self._rules.atoms
        found = self._distances.cut_off(solution, labels)
        of_block = np.zeros(cells.blocks.count, np.int64)
        of_block[cells.blocks.of_row] = labels
        for atom, cluster, holds in self._rounded:
            blocks = self._values[atom]
            inside = of_block[blocks] == cluster
            value = self._values.values_of(atom)[inside].sum()
            if cells.is_true(holds, solution) and not atoms.low[atom] <= value <= atoms.high[atom]:
                literals = [cells.at(block, cluster) for block in blocks.tolist()]
                cells.clause(~holds, *(~x if on else x for x, on in zip(literals, inside, strict=True)))
                found = True
        return found

    def _state_links(self) -> None:
        cells, form = self.cells, self.cells.form
        of_row = cells.blocks.of_row
        a, b = of_row[form.cannot.a], of_row[form.cannot.b]
        rivals = Sets.from_pairs(cells.blocks.count, np.minimum(a, b), np.maximum(a, b))
        for one, other in zip(rivals.owners.tolist(), rivals.members.tolist(), strict=True):
            cells.poll()
            for cluster in sorted(cells.holds[one].keys() & cells.holds[other].keys()):
                cells.clause(~cells.at(one, cluster), ~cells.at(other, cluster))
        soft = form.soft_links
        columns = (of_row[soft.a], of_row[soft.b], soft.same, soft.weight)
        for one, other, same, weight in zip(*(column.tolist() for column in columns), strict=True):
            together = cells.same(one, other)
            cells.clause(together if same else ~together, cells.escape(weight))

    def _state_spreads(self) -> None:
        cells, spreads = self.cells, self.cells.form.spreads
        sets = Sets.from_pairs(len(spreads), spreads.rows.owners, cells.blocks.of_row[spreads.rows.members])
        for index, (most, weight) in enumerate(zip(spreads.most.tolist(), spreads.weight, strict=True)):
            cells.poll()
            holders: dict[int, list[Var]] = {}
            for block in sets[index].tolist():
                for cluster, holds in cells.holds[block].items():
                    holders.setdefault(cluster, []).append(holds)
            if len(holders) <= most:
                continue
            present = [cells.flag() for _ in holders]
            for flag, literals in zip(present, holders.values(), strict=True):
                cells.model.add_bool_and([~x for x in literals]).only_enforce_if(~flag)
            first = most + 1 - spreads.target[index]
            self._at_most([(1, flag) for flag in present], most, len(present), cells.true, weight, first, 1.0)

    def _state(self, formulas: Formulas, scopes: Callable[[int], list[tuple[Var, Callable]]]) -> None:
        """`scopes` gives, for each copy of a formula, when it applies and how its leaves are stated."""
        cells, node, starts = self.cells, formulas.node.tolist(), formulas.starts.tolist()
        children = Sets.grouping(formulas.parent, len(node))
        for index, weight in enumerate(formulas.weight.tolist()):
            for applies, state_leaf in scopes(index):
                cells.poll()
                picked = {starts[index]: applies}
                for place in range(starts[index], starts[index + 1]):
                    if node[place] >= 0:
                        state_leaf(node[place], picked[place], weight)
                        continue
                    below = children[place].tolist()
                    if node[place] == ANY:
                        picked |= {child: cells.flag() for child in below}
                        cells.clause(~picked[place], *(picked[child] for child in below))
                    else:
                        picked |= dict.fromkeys(below, picked[place])

    def _state_pair(self, leaf: int, picked: Var, weight: float) -> None:
        cells, pairs = self.cells, self.cells.form.clauses.pairs
        together = cells.same(
            int(cells.blocks.of_row[pairs.a[leaf]]), int(cells.blocks.of_row[pairs.b[leaf]])
        )
        cells.clause(~picked, together if pairs.same[leaf] else ~together, cells.escape(weight))

    def _clusters_of(self, formula: int) -> list[tuple[Var, Callable]]:
        named = int(self._rules.cluster[formula])
        clusters = range(self.cells.k) if named < 0 else range(named, min(named + 1, self.cells.k))
        return [(self.cells.used[cluster], partial(self._state_atom, cluster)) for cluster in clusters]

    def _state_atom(self, cluster: int, atom: int, picked: Var, weight: float) -> None:
        cells, atoms = self.cells, self._rules.atoms
        if atoms.width[atom] >= 0:
            cells.clause(~picked, self._distances.narrow(atoms.width[atom], cluster), cells.escape(weight))
            return
        if atom not in self._sums:
            row = self._values[atom], self._values.values_of(atom)
            self._sums[atom] = in_whole_numbers(*row, atoms.low[atom], atoms.high[atom], cells.blocks.count)
        whole = self._sums[atom]
        target, unit, step = atoms.target[atom], atoms.unit[atom], atoms.step[atom]
        excuses = []
        for sign, limit, most in ((1, whole.high, whole.most), (-1, -whole.low, -whole.least)):
            if limit < most:
                first = step + unit * max(0.0, (limit + 1) / whole.scale - sign * target)
                total = cells.terms(cluster, whole.blocks.tolist(), (sign * whole.weights).tolist())
                excuses.append(self._at_most(total, limit, most, picked, weight, first, unit / whole.scale))
        if not whole.exact:
            holds = cells.flag()
            # A sum that only rounding lets through is just past its bound, and misses by the step.
            cells.clause(~picked, holds, *excuses, cells.escape(weight if weight == HARD else weight * step))
            self._rounded.append((atom, cluster, holds))

    def _at_most(
        self,
        total: Terms,
        limit: int,
        most: int,
        picked: Var,
        weight: float,
        first: float,
        further: float,
    ) -> Var:
        """`total <= limit` if picked; or, if soft, miss by `first` for one more and `further` for each after.

        Returns the literal that admits to being over.
        """
        cells = self.cells
        over = cells.false
        if weight != HARD:
            over, beyond = cells.flag(), cells.model.new_int_var(0, most - limit - 1, "")
            cells.model.add(beyond == 0).only_enforce_if(~over)
            cells.charge(weight * first, over)
            cells.charge(weight * further, beyond)
            total = [*total, (-1, over), (-1, beyond)]
        add_at_most(cells.model, total, limit, [] if picked is cells.true else [picked])
        return over
