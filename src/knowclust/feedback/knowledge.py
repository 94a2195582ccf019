"""What the hard rules and the answers so far imply about a pair of rows."""

from collections.abc import Sized
from dataclasses import replace

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.compiler.normal import DERIVED, NormalForm
from knowclust.compiler.parts import Links, Shape
from knowclust.support.arrays import Bools, Floats, Ints, Sets, Sparse
from knowclust.support.budget import Budget

_DECIDED_ROWS = 100  # Up to here a pair is put to the exact check, and up to the next to its cheap proofs.
_REFUTED_ROWS = 5000
_SECONDS_FOR_A_PAIR = 0.5
_MEASURED_MEMBERS = 32


class Contradiction(Exception):
    """The rules and the answers cannot all hold."""


class Knowledge:
    def __init__(self, form: NormalForm, budget: Budget) -> None:
        hard = form.hard()
        self.form = form = hard.at(hard.k) if len(hard.counts) == 1 else hard
        self.component = form.blocks.of_row.copy()  # Rows that must be together share a number.
        self._components, self._budget = form.blocks.count, budget
        self._must, self._cannot = Links(), Links()
        self._caps, self._highs = _caps(form)
        self._witnesses: list[Ints] = []
        kinds: list[Sized] = [
            form.cannot,
            form.clauses,
            form.cluster_rules,
            form.spreads,
            form.neighbours,
            form.pending,
        ]
        # Whether anything can follow beyond what a walk through groups that all differ already sees.
        self.is_tangled = any(map(len, kinds))

    def add(self, row: int, others: Ints, same: bool) -> None:
        links = _links(row, others)
        if same:
            self._must = Links.join([self._must, links])
            joined = np.setdiff1d(self.component[others], self.component[row])
            self.component[np.isin(self.component, joined)] = self.component[row]
            self._components -= len(joined)
        else:
            self._cannot = Links.join([self._cannot, links])
        self._witnesses = [w for w in self._witnesses if ((w[others] == w[row]) == same).all()]

    def degrees(self) -> Ints:
        """For each row, roughly how many links keep its component from others."""
        ends = [side for links in (self.form.cannot, self._cannot) for side in (links.a, links.b)]
        ends = self.component[np.concatenate([*ends, self.form.cliques.rows.members])]
        return np.bincount(ends, minlength=self.form.n)[self.component]

    def apart(self, row: int, others: Ints) -> Bools:
        """Which of `others` a link, a cap or a diameter keeps out of the row's cluster."""
        form, component = self.form, self.component
        inside, barred = component == component[row], np.zeros(form.n, np.bool_)
        for links in (form.cannot, self._cannot):
            barred[component[links.b[inside[links.a]]]] = True
            barred[component[links.a[inside[links.b]]]] = True
        if barred[component[row]]:
            raise Contradiction
        if len(sides := form.bicliques):
            for near, far in ((sides.left, sides.right), (sides.right, sides.left)):
                barred[component[far.members[far.entries(_touched(near, inside))]]] = True
        if len(caps := self._caps):
            room = self._highs - caps.totals(caps.values * inside[caps.members])
            barred[component[caps.members[caps.values > np.repeat(room, caps.sizes)]]] = True
        for width, _ in form.diameters:
            points = width.space.dense
            for member in np.flatnonzero(inside)[:_MEASURED_MEMBERS]:
                lengths = np.linalg.norm(points[others] - points[member], axis=1)
                barred[component[others[lengths > width.limit]]] = True
        return (barred[component[others]] | (self._components <= form.counts[0])) & ~inside[others]

    def implied(self, a: int, b: int) -> bool | None:
        """True or False where the two rows can only be together, or only apart."""
        if self.component[a] == self.component[b] or self.form.counts[-1] == 1:
            return True
        if self.apart(a, np.array([b]))[0]:
            return False
        if not self.is_tangled or self.form.n > _REFUTED_ROWS:
            return None
        together, apart = self._may_be(a, b, True), self._may_be(a, b, False)
        if not (together or apart):
            raise Contradiction
        return None if together and apart else together

    def _may_be(self, a: int, b: int, same: bool) -> bool:
        if any((witness[a] == witness[b]) == same for witness in self._witnesses):
            return True
        link, form = _links(a, np.array([b])), self.form
        must = Links.join([form.must, self._must, link if same else Links()])
        cannot = Links.join([form.cannot, self._cannot, Links() if same else link])
        answer = _settled(replace(form, must=must, cannot=cannot), self._budget.within(_SECONDS_FOR_A_PAIR))
        if answer is not None and answer.labels is not None:
            self._witnesses = [answer.labels, *self._witnesses[:15]]
        return answer is None or answer.status != "infeasible"


def _settled(form: NormalForm, budget: Budget) -> Answer | None:
    from knowclust.backends import exact, poly

    if form.n <= _DECIDED_ROWS:
        return exact.decide(form, budget)
    return poly.decide(form.model, budget) or exact.refute_quickly(form, budget)


def _links(row: int, others: Ints) -> Links:
    return Links(np.full(len(others), row), others, np.full(len(others), DERIVED))


def _touched(sets: Sets, inside: Bools) -> Ints:
    return np.flatnonzero(np.bincount(sets.owners[inside[sets.members]], minlength=len(sets)))


def _caps(form: NormalForm) -> tuple[Sparse, Floats]:
    """The tallies that only grow with a cluster and that every cluster must keep under a bound; and the bounds."""
    rules = form.cluster_rules
    atoms = rules.formulas.roots[np.isin(rules.shape, (Shape.LIMIT, Shape.CLIQUE)) & (rules.cluster < 0)]
    terms = rules.atoms.terms
    atoms = atoms[(terms.sizes[atoms] == 1) & np.isfinite(rules.atoms.high[atoms])]
    tallies = rules.tallies.take(terms.members[terms.starts[atoms]])
    growing = np.flatnonzero(tallies.totals(tallies.values < 0) == 0)
    high = rules.atoms.high[atoms[growing]]
    return tallies.take(growing), high + 1e-9 * np.abs(high)
