"""A normal form as clauses over "this block is in that cluster"."""

from collections import defaultdict
from typing import Any

import numpy as np

from knowclust.compiler.cnf.builder import FALSE, TRUE, Builder, values
from knowclust.compiler.cnf.linear import Linear, Rounded, add_linear
from knowclust.compiler.cnf.nearness import Neighbours, Widths, add_separation
from knowclust.compiler.cnf.sums import at_most_one, in_order_of_first_use
from knowclust.compiler.formulas import ANY, HARD, Formulas
from knowclust.compiler.normal import DERIVED, NormalForm
from knowclust.compiler.parts import ClusterRules, Pairs, Spreads
from knowclust.compiler.whole import block_values
from knowclust.support.arrays import Bools, Floats, Ints, Sets, distinct

_EAGER_CLAUSES = 200_000  # A rule about distance that cannot need more than this is never left for later.
_ORDERED_CELLS = 50_000  # Symmetry is broken on the first blocks only, as far as this many variables.


class Encoder:
    """Writes a form into `out`. Soft rules, if the form has any, become costs.

    With `lazy`, large rules about distance are left out until `refine` sees a model that breaks them.
    """

    def __init__(self, form: NormalForm, out: Builder, soft: bool = False, lazy: bool = False) -> None:
        form = form.at(form.k) if len(form.counts) == 1 else form
        form = form if soft else form.hard()
        self.out, self.blocks = out, form.blocks
        counts = form.counts[form.counts <= form.blocks.count]
        slots = int(counts.max(initial=1))
        entries = 3 * self.blocks.count + len(form.cannot) + len(form.soft_links) + len(form.clauses.pairs)
        out.expect(entries * slots)
        self.member = out.new(self.blocks.count, slots)
        self.rounded: list[Rounded] = []
        self._later: list[Widths | Neighbours] = []
        self._lazy = lazy and form.n**2 * slots > _EAGER_CLAUSES
        self._interchangeable = np.ones(slots, np.bool_)
        self._order = self._busiest_first(form)[: max(slots, _ORDERED_CELLS // slots)]
        if not len(counts):
            out.add(DERIVED, FALSE)
            return
        used = self._partition(counts)
        self._rules(form, TRUE, used[:slots], soft)
        for k in counts.tolist() if form.pending else ():
            now = NormalForm(form.n).plus([rule.lower(k) for rule in form.pending])
            chosen = int(out.new(1)[0]) if k in now.counts else FALSE
            out.add(DERIVED, -used[k - 1], used[k], chosen)
            if chosen != FALSE:
                self._rules(now if soft else now.hard(), chosen, np.full(k, chosen), soft)
        in_order_of_first_use(out, DERIVED, self.member[self._order][:, self._interchangeable])

    def labels(self, truth: Bools) -> Ints:
        return values(truth, self.member).argmax(axis=1)[self.blocks.of_row]

    def refine(self, truth: Bools) -> bool:
        """Add clauses against whatever this model breaks. False means that it breaks nothing."""
        labels = self.labels(truth)
        checks: list[Widths | Neighbours | Rounded] = [*self._later, *self.rounded]
        return sum(check.refine(self.out, labels, truth) for check in checks) > 0

    def start_near(self, hint: Ints) -> list[int]:
        """Add the clauses that these labels of the rows break, and give the literals that come nearest to them."""
        slots = self.member.shape[1]
        labels = np.zeros(self.blocks.count, np.int64)
        labels[self.blocks.of_row] = np.clip(hint, 0, slots - 1)
        free = np.flatnonzero(self._interchangeable)
        first = np.full(slots, len(self._order))
        np.minimum.at(first, labels[self._order], np.arange(len(self._order)))
        renamed = np.arange(slots)
        renamed[free[np.argsort(first[free], kind="stable")]] = free
        labels = renamed[labels]
        for rule in self._later:
            rule.refine(self.out, labels[self.blocks.of_row], None)
        return np.where(labels[:, None] == np.arange(slots), self.member, -self.member).ravel().tolist()

    def _busiest_first(self, form: NormalForm) -> Ints:
        """Fixing the clusters of the most constrained blocks prunes the most."""
        rows = np.r_[form.cannot.a, form.cannot.b, form.cluster_rules.tallies.members]
        return np.argsort(-np.bincount(self.blocks.of_row[rows], minlength=self.blocks.count), kind="stable")

    def _partition(self, counts: Ints) -> Ints:
        """Each block is in one cluster, and an allowed number of the first clusters are used. Says which are."""
        out, least, slots = self.out, int(counts[0]), int(counts[-1])
        out.add_columns(DERIVED, FALSE, self.member.T)
        at_most_one(out, DERIVED, TRUE, self.member.T)
        used = np.r_[np.full(least, TRUE), out.new(slots - least), FALSE]
        out.add_columns(DERIVED, -used[:-1], self.member)
        if least < slots:
            out.add(DERIVED, -self.member[:, least:], used[least:-1])
            out.add(DERIVED, -used[1:], used[:-1])
            banned = np.setdiff1d(np.arange(least, slots), counts)
            out.add(DERIVED, -used[banned - 1], used[banned])
        return used

    def _rules(self, form: NormalForm, guard: int, used: Ints, soft: bool) -> None:
        """The form's rules, in force when `guard` holds. `used[c]` says that it does and cluster c exists."""
        out, member = self.out, self.member[:, : len(used)]
        if soft and form.fixed_miss:
            out.charge(DERIVED, guard, form.fixed_miss)
        for links, same in ((form.must, True), (form.cannot, False)):
            if len(links) and not (same and guard == TRUE):  # Those are the blocks.
                pairs = Pairs(links.a, links.b, np.full(len(links), same))
                self._pairs(
                    member, pairs, links.origin, np.full(len(links), guard), np.full(len(links), HARD)
                )
        if len(wishes := form.soft_links):
            pairs = Pairs(wishes.a, wishes.b, wishes.same)
            self._pairs(member, pairs, wishes.origin, np.full(len(wishes), guard), wishes.weight)
        if len(form.clauses):
            formulas = form.clauses.formulas
            leaves, owners, active = self._activate(formulas, np.full((len(formulas), 1), guard))
            pairs = form.clauses.pairs.take(leaves)
            self._pairs(member, pairs, formulas.origin[owners], active[:, 0], formulas.weight[owners])
        rules = form.cluster_rules
        if (each := rules.cluster < 0).any():
            slots = np.broadcast_to(np.arange(len(used)), (int(each.sum()), len(used)))
            self._cluster_rules(rules if each.all() else rules.take(each), slots, used)
        if (numbered := ~each & (rules.cluster < len(used))).any():
            self._interchangeable[rules.cluster[numbered]] = False
            self._cluster_rules(rules.take(numbered), rules.cluster[numbered, None], used)
        if len(form.spreads):
            self._spreads(member, form.spreads, guard)
        for rule in form.neighbours:
            self._now_or_later(Neighbours(out, member, self.blocks, rule, guard), rule.weight)
        for rule in form.separations:
            add_separation(out, member, self.blocks, rule, guard)

    def _now_or_later(self, rule: Widths | Neighbours, weight: float) -> None:
        if self._lazy and weight == HARD:
            self._later.append(rule)
        else:
            rule.add_all(self.out)

    def _activate(self, formulas: Formulas, roots: Ints) -> tuple[Ints, Ints, Ints]:
        """Each leaf, its formula, and in each column of `roots` a literal that puts it in force.

        An ANY in force puts a child of the solver's choice in force, so a soft one pays for its cheapest.
        """
        node, parent, owners = formulas.node, formulas.parent, formulas.owners
        self.out.expect(len(node) * roots.shape[1])
        active = roots[owners]
        choice = (parent >= 0) & (node[parent] == ANY)
        if choice.any():
            active[choice] = self.out.new(int(choice.sum()), roots.shape[1])
            part = (parent >= 0) & ~choice
            active[part] = active[parent[part]]
            anys = np.flatnonzero(node == ANY)
            children = Sets.grouping(np.where(choice, parent, -1), len(node)).take(anys)
            origin = formulas.origin[owners[anys], None]
            self.out.add_runs(origin, [-active[anys]], children.sizes, active[children.members])
        return node[node >= 0], owners[node >= 0], active[node >= 0]

    def _unless_paid(self, origin: Ints, active: Ints, weight: Floats) -> Ints:
        """Literals that hold where `active` does, unless a soft rule's weight is paid."""
        soft = np.isfinite(weight)
        if not soft.any():
            return active
        kept, paid = active.copy(), self.out.new(int(soft.sum()))
        kept[soft] = -paid
        if (both := soft & (active != TRUE)).any():
            kept[both] = self.out.new(int(both.sum()))
            self.out.add(origin[both], -active[both], kept[both], paid[both[soft]])
        self.out.charge(origin[soft], paid, weight[soft])
        return kept

    def _pairs(self, member: Ints, pairs: Pairs, origin: Ints, active: Ints, weight: Floats) -> None:
        self.out.expect(len(pairs) * member.shape[1])
        off, origin = -self._unless_paid(origin, active, weight)[:, None], origin[:, None]
        a, b, same = member[self.blocks.of_row[pairs.a]], member[self.blocks.of_row[pairs.b]], pairs.same
        self.out.add(origin, off, -a, np.where(same[:, None], b, -b))
        self.out.add(origin[same], off[same], a[same], -b[same])

    def _cluster_rules(self, rules: ClusterRules, slots: Ints, used: Ints) -> None:
        """Formula f holds for each cluster in `slots[f]`."""
        formulas, atoms, columns = rules.formulas, rules.atoms, slots.shape[1]
        leaves, owners, active = self._activate(formulas, used[slots])
        origin, weight, slots = formulas.origin[owners], formulas.weight[owners], slots[owners]
        width = atoms.width[leaves]
        for index in distinct(width[width >= 0]):
            here = width == index
            origins, weights = np.repeat(origin[here], columns), np.repeat(weight[here], columns)
            kept = self._unless_paid(origins, active[here].ravel(), weights)
            rule = Widths(self.member, self.blocks, rules.widths[index], origins, kept, slots[here].ravel())
            self._now_or_later(rule, float(weights.min()))

        linear = np.flatnonzero(width < 0)
        terms = atoms.terms.take(leaves[linear])
        self.out.expect(
            np.minimum(terms.totals(rules.tallies.sizes[terms.members]), self.blocks.count).sum()
            * columns
            / 2
        )
        table = block_values(rules, leaves[linear], self.blocks)
        numbers = np.column_stack([atoms.low, atoms.high, atoms.target, atoms.unit, atoms.step])[
            leaves[linear]
        ]
        # Atoms that differ only in their blocks, such as those of a loop's turns, are encoded together.
        alike: dict[Any, list[int]] = defaultdict(list)
        for place, key in enumerate(np.column_stack([numbers, weight[linear]]).tolist()):
            alike[table.values_of(place).tobytes(), *key].append(place)
        for (_, low, high, target, unit, step, price), places in alike.items():
            coefficients, here = table.values_of(places[0]), linear[places]
            held = table.members[table.entries(np.array(places))].reshape(len(places), len(coefficients))
            literals = self.member[held.T[:, :, None], slots[here]].reshape(
                len(coefficients), slots[here].size
            )
            complete = len(coefficients) == self.blocks.count
            atom = Linear(coefficients, low, high, target, unit, step, price, complete)
            origins = np.repeat(origin[here], columns)
            self.rounded += add_linear(self.out, origins, active[here].ravel(), literals, atom)

    def _spreads(self, member: Ints, spreads: Spreads, guard: int) -> None:
        out, owners, slots = self.out, spreads.rows.owners, member.shape[1]
        out.expect(len(owners) * slots)
        reaches = out.new(len(spreads), slots)
        out.add(
            spreads.origin[owners, None], -member[self.blocks.of_row[spreads.rows.members]], reaches[owners]
        )
        numbers = np.column_stack([spreads.most, spreads.target, spreads.weight])
        kinds, kind = np.unique(numbers, axis=0, return_inverse=True)
        for index, (most, target, weight) in enumerate(kinds.tolist()):
            here = kind.ravel() == index
            atom = Linear(np.ones(slots), -np.inf, most, target, 1.0, 0.0, weight)
            add_linear(out, spreads.origin[here], np.full(int(here.sum()), guard), reaches[here].T, atom)
