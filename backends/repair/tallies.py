"""The hard cluster rules, kept up to date as blocks move. A breach is a formula and a cluster."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from knowclust.backends.repair.layout import Layout
from knowclust.backends.repair.watches import Needs, Place, Undo, Watch, Ways
from knowclust.compiler import views
from knowclust.compiler.misses import Folding, atom_values
from knowclust.compiler.parts import Shape, Width
from knowclust.support.arrays import Floats, Ints, Sets, Sparse, distinct, no_ints
from knowclust.support.geometry import queries as geometry

MAX_CELLS = 30_000_000  # Atoms times clusters.
_FEW_NODES = 64
_BROAD_SHARE = 1 / 16
_FEW_BLOCKS = 8
_MEASURED_PAIRS = 2_000_000
_WITNESSES = 16


@dataclass(frozen=True, eq=False)
class _Far:
    """Pairs of one cluster's blocks that a width keeps apart. If there are none listed, there are none."""

    a: Ints
    b: Ints
    is_all: bool


class _Widths:
    def __init__(self, layout: Layout, width: Width) -> None:
        self.layout, self.points, self.limit = layout, width.space.dense, width.limit
        self.far = [_Far(no_ints(), no_ints(), True)] * layout.k
        of_row = layout.blocks.of_row
        for a, b in zip(
            *geometry.widest_pairs(self.points, layout.row_labels, layout.k, self.limit)[:2], strict=True
        ):
            self.far[layout.row_labels[a]] = _Far(of_row[[a]], of_row[[b]], False)
        # Rows that have kept others out of their cluster before, and so may again. One of each, to begin with.
        self.witnesses = np.zeros((layout.k, _WITNESSES), np.int64)
        self.witnesses[layout.row_labels[::-7], 0] = np.arange(len(of_row))[::-7]
        self.known = 1

    def update(self, cluster: int, newcomer: int | None, undo: Undo) -> None:
        layout, far, of_row = self.layout, self.far[cluster], self.layout.blocks.of_row
        undo.append(partial(self.far.__setitem__, cluster, far))
        kept = (layout.labels[far.a] == cluster) & (layout.labels[far.b] == cluster)
        a, b, is_all = far.a[kept], far.b[kept], far.is_all
        if newcomer is not None and layout.blocks.sizes[newcomer] * layout.sizes[cluster] > _MEASURED_PAIRS:
            is_all = False
        elif newcomer is not None:
            rows = layout.rows(layout.members(cluster))
            lengths = views.distances(self.points[layout.blocks.rows[newcomer]], self.points[rows]).max(
                axis=0
            )
            others = distinct(of_row[rows[lengths > self.limit]])
            a, b = np.concatenate([a, others]), np.concatenate([b, np.full(len(others), newcomer)])
            if len(others):
                self.known = min(self.known + 1, _WITNESSES)
                self.witnesses[cluster] = np.r_[rows[lengths.argmax()], self.witnesses[cluster, :-1]]
        if not len(a) and not is_all and layout.sizes[cluster]:
            ends = views.broken_far_pairs(self.points, self.limit, layout.rows(layout.members(cluster)))
            a, b, is_all = of_row[ends[0]], of_row[ends[1]], not len(ends[0])
        self.far[cluster] = _Far(a, b, is_all)

    def need(self, cluster: int) -> float:
        far, locked = self.far[cluster], self.layout.locked
        if not len(far.a):
            return 0.0
        evicted = distinct(np.concatenate([far.a[locked[far.b]], far.b[locked[far.a]]]))
        return np.inf if locked[evicted].any() else max(1.0, float(self.layout.blocks.sizes[evicted].sum()))

    def harm(self, blocks: Ints, targets: Ints) -> Floats:
        layout, points = self.layout, self.points[self.layout.origin.first_row[blocks]]
        harm = np.zeros((len(blocks), len(targets)))
        for rows in self.witnesses[targets, : self.known].T:
            there = np.flatnonzero(layout.row_labels[rows] == targets)
            if len(there) * len(blocks):
                harm[:, there] = np.maximum(
                    harm[:, there], views.distances(points, self.points[rows[there]]) > self.limit
                )
        return harm


class _Group:
    """Some of the formulas, ready to be worked out together."""

    def __init__(self, watch: "RuleWatch", which: Ints) -> None:
        formulas, self.atoms = watch.rules.formulas.take(which)
        self.which, self.fold = which, Folding(formulas, np.maximum)
        self.terms, self.scope = watch.rules.atoms.terms.take(self.atoms), watch.rules.cluster[which]
        self.widths = watch.rules.atoms.width[self.atoms]


class RuleWatch(Watch):
    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.rules = rules = layout.origin.form.hard().cluster_rules
        tallies, terms, formulas = rules.tallies, rules.atoms.terms, rules.formulas
        self.values = atom_values(rules, layout.row_labels, layout.k)
        self.widths = [_Widths(layout, width) for width in rules.widths]
        (least, most), filled = np.zeros((2, len(tallies))), np.flatnonzero(tallies.sizes)
        least[filled] = np.minimum.reduceat(tallies.values, tallies.starts[filled])
        most[filled] = np.maximum.reduceat(tallies.values, tallies.starts[filled])
        largest = np.maximum(-least, most)
        # Atoms whose value no row lowers.
        self.is_one_way = terms.totals((terms.values < 0) | (least[terms.members] < 0)) == 0
        # The most that one row can change each atom's value.
        self.stride = np.maximum(terms.totals(np.abs(terms.values) * largest[terms.members]), 1e-300)

        # A move concerns the formulas over most rows, and of the many others only those that count the block.
        is_leaf = formulas.node >= 0
        owners, atoms = formulas.owners[is_leaf], formulas.node[is_leaf]
        counted = terms.totals(tallies.sizes[terms.members])[atoms]
        is_broad = np.full(len(formulas), len(formulas.node) <= _FEW_NODES)
        is_broad[
            owners[(counted > len(layout.row_labels) * _BROAD_SHARE) | (rules.atoms.width[atoms] >= 0)]
        ] = True
        self.broad = _Group(self, np.flatnonzero(is_broad))
        self.narrow = None
        if not is_broad.all():
            used = terms.take(atoms[~is_broad[owners]])
            rows = tallies.take(used.members)
            formula = owners[~is_broad[owners]][used.owners][rows.owners]
            self.narrow = Sets.from_pairs(layout.blocks.count, layout.blocks.of_row[rows.members], formula)

    def survey(self) -> Needs:
        everywhere, count = np.arange(self.layout.k), len(self.rules)
        for which in np.array_split(np.arange(count), min(count, 1 + self.values.size // 2**20)):
            needs = self._needs_in(_Group(self, which), everywhere)
            for formula, cluster in zip(*np.nonzero(needs), strict=True):
                yield (int(which[formula]), int(cluster)), float(needs[formula, cluster])

    def moved(self, block: int, source: int, target: int, undo: Undo) -> Needs:
        for widths in self.widths:
            widths.update(source, None, undo)
            widths.update(target, block if source != target else None, undo)
        group, both = self._concerned(np.array([block])), np.array([source, target])
        cells = np.ix_(group.atoms, both)
        undo.append(partial(self.values.__setitem__, cells, self.values[cells]))
        if source != target:
            self.values[cells] += self._shares(group.terms, np.array([block])) * [-1, 1]
        for formula, needs in zip(group.which.tolist(), self._needs_in(group, both).tolist(), strict=True):
            yield (formula, source), needs[0]
            yield (formula, target), needs[1]

    def ways(self, place: Place) -> Ways:
        layout, (formula, cluster), atoms = self.layout, place, self.rules.atoms
        leaving, entering = [no_ints()], [no_ints()]
        for atom in self.rules.formulas.take(np.array([formula]))[1].tolist():
            if atoms.width[atom] >= 0:
                far = self.widths[atoms.width[atom]].far[cluster]
                leaving += [far.a[-1:], far.b[-1:]]
            elif direction := self._direction(atom, cluster):
                terms, members = atoms.terms.take(np.array([atom])), layout.members(cluster)
                leaving.append(members[direction * self._shares(terms, members)[0] < 0])
                for tally, factor in zip(terms.members, terms.values, strict=True):
                    helps = direction * factor * self.rules.tallies.values_of(tally) > 0
                    entering.append(layout.blocks.of_row[self.rules.tallies[tally][helps]])
        return Ways(distinct(np.concatenate(leaving)), distinct(np.concatenate(entering)), cluster)

    def new_harm(self, blocks: Ints, targets: Ints) -> Floats | float:
        return self.harm(blocks, targets, only_new=True)

    def harm(self, blocks: Ints, targets: Ints, only_new: bool = False) -> Floats | float:
        group = self._concerned(blocks) if len(blocks) <= _FEW_BLOCKS else self.broad
        if not len(group.which):
            return 0.0
        sources, shares = self.layout.labels[blocks], self._shares(group.terms, blocks)
        values, stays = self.values[group.atoms], sources[:, None] == targets
        joined = self._atom_needs(group.atoms[:, None, None], values[:, None, targets] + shares[:, :, None])
        for index, widths in enumerate(self.widths):
            joined[group.widths == index] = widths.harm(blocks, targets)
        joined[group.widths < 0] *= ~stays
        left = self._atom_needs(group.atoms[:, None], values[:, sources] - shares)
        left[group.widths >= 0] = 0
        scope, joined, left = group.scope[:, None], group.fold(joined), group.fold(left)
        if only_new:
            now = self._needs_in(group, np.arange(self.layout.k))
            joined[joined <= now[:, None, targets]] = left[left <= now[:, sources]] = 0
        there = np.where(((scope < 0) | (scope == targets))[:, None], joined, 0).max(axis=0)
        here = np.where((scope < 0) | (scope == sources), left, 0).max(axis=0)
        return np.maximum(there, here[:, None] * ~stays)

    def relief(self, place: Place, blocks: Ints) -> Floats | float:
        formula, cluster = place
        if self.rules.shape[formula] != Shape.LIMIT:
            return 1.0
        atom = self.rules.formulas.node[self.rules.formulas.starts[formula : formula + 1]]
        value, atoms = self.values[atom, cluster], self.rules.atoms
        short = np.maximum(atoms.low[atom] - value, value - atoms.high[atom])
        return np.minimum(np.abs(self._shares(atoms.terms.take(atom), blocks)[0]), short) / self.stride[atom]

    def kind(self, place: Place) -> object:
        formula, cluster = place
        if self.rules.shape[formula] == Shape.LIMIT:
            atom = self.rules.formulas.node[self.rules.formulas.starts[formula]]
            if self.is_one_way[atom]:
                return self, formula, self._direction(atom, cluster)
        if self.rules.shape[formula] in (Shape.CLIQUE, Shape.BICLIQUE, Shape.DIAMETER):
            return self, formula, -1
        return self, place

    def _direction(self, atom: int, cluster: int) -> int:
        """Which way the atom's value must go, if any."""
        value, atoms = self.values[atom, cluster], self.rules.atoms
        return 1 if value < atoms.low[atom] else -1 if value > atoms.high[atom] else 0

    def _concerned(self, blocks: Ints) -> _Group:
        counting = no_ints() if self.narrow is None else self.narrow.take(blocks).members
        return _Group(self, np.r_[self.broad.which, distinct(counting)]) if len(counting) else self.broad

    def _shares(self, terms: Sparse, blocks: Ints) -> Floats:
        """Atoms by blocks: what each block adds to each value."""
        tallies, grouped = self.rules.tallies, self.layout.blocks.rows
        rows, shares = self.layout.rows(blocks), np.zeros((len(terms), len(blocks)))
        owners, known = np.repeat(np.arange(len(blocks)), grouped.sizes[blocks]), {}
        for atom, tally, factor in zip(
            terms.owners.tolist(), terms.members.tolist(), terms.values, strict=True
        ):
            if tallies.sizes[tally] and tally not in known:
                members = tallies[tally]
                places = np.minimum(members.searchsorted(rows), len(members) - 1)
                known[tally] = np.bincount(
                    owners, tallies.values_of(tally)[places] * (members[places] == rows), len(blocks)
                )
            shares[atom] += factor * known.get(tally, 0.0)
        return shares

    def _atom_needs(self, which: Ints, values: Floats) -> Floats:
        atoms = self.rules.atoms
        short = np.maximum(atoms.low[which] - values, values - atoms.high[which])
        with np.errstate(over="ignore"):
            return np.where(short > 0, np.ceil(short / self.stride[which] * (1 - 1e-12)), 0.0)

    def _needs_in(self, group: _Group, clusters: Ints) -> Floats:
        """Formulas by clusters."""
        leaves = self._atom_needs(group.atoms[:, None], self.values[np.ix_(group.atoms, clusters)])
        for index, widths in enumerate(self.widths):
            leaves[group.widths == index] = [widths.need(cluster) for cluster in clusters.tolist()]
        scope = group.scope[:, None]
        return np.where((scope < 0) | (scope == clusters), group.fold(leaves), 0.0)
