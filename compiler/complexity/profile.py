"""What a form's hard rules come to: the facts that classification and the polynomial algorithms both use."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from knowclust.compiler import graph, views
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import SIZE, Links, Shape, Width
from knowclust.support.arrays import Bools, Floats, Ints, Sets, distinct, no_floats, no_ints
from knowclust.support.geometry import queries as geometry

_MAX_IMPLIED_PAIRS = 2_000_000  # Beyond this the cannot-link graph is not built.
_MAX_MEASURED_ROWS = 1000
_MAX_SIGNATURE_RULES = 31
_MAX_PINNED_CLUSTERS = 1000


@dataclass(frozen=True, eq=False)
class Kinds:
    """Masks over the cluster rules. One that always holds is in none of them."""

    apart: Bools  # Cliques, bicliques and diameters, which stand for cannot-links.
    counts: Bools  # Bounds on the size, or on the count of one set. Cliques are here too.
    sizes: Bools
    sums: Bools
    other: Bools
    broken_by_splitting: Bools
    broken_by_merging: Bools

    @property
    def active(self) -> Bools:
        return self.apart | self.counts | self.sums | self.other


@dataclass(frozen=True, eq=False)
class Nesting:
    """Bounds on the counts of sets that are disjoint or nested. The first set is all the rows."""

    sizes: Ints
    low: Floats
    high: Floats
    place: Ints  # For each row: sorting by this makes every set contiguous.


class Profile:
    """Of a form with only hard rules and nothing pending. Each fact is worked out when first asked for."""

    def __init__(self, form: NormalForm, expired: geometry.Expired = geometry.never) -> None:
        # Pins become links, and `anchors` holds a row of each of the `pinned` clusters.
        self.form, self.pinned, self.anchors, self.pin_origins = _without_pins(form)
        self.expired = expired
        self.block_count = self.form.blocks.count if len(self.form.must) else form.n
        self.counts = form.counts[: np.searchsorted(form.counts, self.block_count, "right")]

    def poll(self) -> None:
        geometry.poll(self.expired)

    @property
    def least(self) -> int:
        return int(self.counts[0])

    @property
    def most(self) -> int:
        return int(self.counts[-1])

    @property
    def has_must(self) -> bool:
        return self.block_count < self.form.n

    @cached_property
    def diameters(self) -> list[tuple[Width, int]]:
        """Those that some pair of rows exceeds."""
        return [(width, origin) for width, origin in self.form.diameters if self._binds(width)]

    def _binds(self, width: Width) -> bool:
        points = width.space.dense
        if (np.ptp(points[:: max(1, len(points) // 500)], axis=0) > width.limit * (1 + 1e-12)).any():
            return True
        together = np.zeros(len(points), np.int64)
        return len(geometry.widest_pairs(points, together, 1, width.limit, self.expired)[0]) > 0

    @cached_property
    def axis(self) -> tuple[Floats, float] | None:
        """The column and the limit, if there are diameters and all lie along one column."""
        spaces = [width.space.dense for width, _ in self.diameters]
        if not spaces or not all(s.shape[1] == 1 and np.array_equal(s, spaces[0]) for s in spaces):
            return None
        return spaces[0][:, 0], min(width.limit for width, _ in self.diameters)

    @cached_property
    def kinds(self) -> Kinds:
        rules = self.form.cluster_rules
        if not len(rules):
            return Kinds(*np.zeros((7, 0), np.bool_))
        atoms, tallies, formulas = rules.atoms, rules.tallies, rules.formulas
        least, greatest, totals = (
            np.ones(len(tallies)),
            np.ones(len(tallies)),
            tallies.sizes.astype(np.float64),
        )
        filled = np.flatnonzero(tallies.sizes[1:]) + 1  # Tally SIZE is all ones, and may be long.
        if len(filled):
            for extreme, how in ((least, np.minimum), (greatest, np.maximum), (totals, np.add)):
                extreme[filled] = how.reduceat(tallies.values, tallies.starts[filled])
        lone = atoms.terms.sizes == 1
        tally = np.zeros(len(atoms), np.int64)
        tally[lone] = atoms.terms.members[atoms.terms.starts[:-1][lone]]
        grows = lone & (least[tally] >= 0)
        no_floor = (atoms.width >= 0) | grows & (atoms.low <= (tally == SIZE))
        no_ceiling = grows & (atoms.high >= totals[tally])

        def any_leaf(flags: Bools) -> Bools:
            leaves = formulas.node >= 0
            return np.bincount(formulas.owners[leaves], flags[formulas.node[leaves]], len(rules)) > 0

        root, is_leaf = np.maximum(formulas.roots, 0), formulas.roots >= 0
        idle = is_leaf & (no_floor & no_ceiling)[root]
        widths = np.flatnonzero(rules.shape == Shape.DIAMETER)
        binding = [width for width, _ in self.diameters]
        idle[widths] = [rules.widths[w] not in binding for w in atoms.width[root[widths]]]
        apart = ~idle & views.stand_for_pairs(rules)
        limits = ~idle & is_leaf & lone[root]
        counts = limits & ((least == 1) & (greatest == 1))[tally[root]]
        numbered = rules.cluster >= 0
        return Kinds(
            apart,
            counts,
            sizes=counts & (tallies.sizes[tally[root]] == self.form.n),
            sums=limits & ~counts,
            other=~(idle | apart | limits),
            broken_by_splitting=~idle & (any_leaf(~no_floor) | numbered),
            broken_by_merging=~idle & (any_leaf(~no_ceiling) | numbered),
        )

    @property
    def is_numbered(self) -> bool:
        return bool((self.form.cluster_rules.cluster[self.kinds.active] >= 0).any())

    def only(self, rules: Bools) -> bool:
        """Whether every cluster rule that matters is under this mask."""
        return not (self.kinds.active & ~rules).any()

    @property
    def has_apart(self) -> bool:
        return bool(len(self.form.cannot) or self.kinds.apart.any())

    @property
    def survives_splitting(self) -> bool:
        """Whether a valid clustering stays valid when it is split into its blocks."""
        form = self.form
        return not (
            self.kinds.broken_by_splitting.any()
            or form.clauses.pairs.same.any()
            or len(form.spreads)
            or (form.neighbours and self.has_must)
        )

    @property
    def survives_merging(self) -> bool:
        form = self.form
        return bool(form.clauses.pairs.same.all()) and not (
            self.kinds.broken_by_merging.any() or len(form.cannot) or form.neighbours
        )

    def size_limits(self) -> tuple[Floats, Floats]:
        """The least and greatest size of the numbered clusters from 0 on, and last, of any other."""
        return self.limits(self.kinds.sizes, 1, self.form.n)

    def limits(self, which: Bools, least: int, most: int) -> tuple[Floats, Floats]:
        """Likewise for these rules, which bound one count that lies from `least` to `most` anyway."""
        rules = self.form.cluster_rules
        cluster, atoms = rules.cluster[which], rules.formulas.roots[which]
        low, high = (np.full(cluster.max(initial=-1) + 2, float(end)) for end in (least, most))
        np.maximum.at(low, cluster, np.ceil(rules.atoms.low[atoms]))
        np.minimum.at(high, cluster, np.floor(rules.atoms.high[atoms]))
        return np.maximum(low, low[-1]), np.minimum(high, high[-1])

    @cached_property
    def counted(self) -> Ints | None:
        """The set whose count is bounded, if there is just one besides the cliques."""
        rules = self.form.cluster_rules
        sets = rules.counted(rules.formulas.roots[self.kinds.counts & ~self.kinds.apart])
        if not len(sets) or np.ptp(sets.sizes) or (sets.members.reshape(len(sets), -1) != sets[0]).any():
            return None
        return sets[0]

    @cached_property
    def nesting(self) -> Nesting | None:
        """The counted sets, or None if two of them overlap without one holding the other."""
        rules, n = self.form.cluster_rules, self.form.n
        atoms = rules.formulas.roots[self.kinds.counts & ~self.kinds.sizes]
        sets = rules.counted(atoms) if len(atoms) else Sets()
        rank = np.argsort(-sets.sizes, kind="stable")
        sets, atoms = sets.take(rank), atoms[rank]
        low, high = self.size_limits()
        sizes = np.r_[n, sets.sizes]
        bounds = (
            np.r_[low[-1], np.ceil(rules.atoms.low[atoms])],
            np.r_[high[-1], np.floor(rules.atoms.high[atoms])],
        )
        if not len(sets):
            return Nesting(sizes, *bounds, no_ints())
        # Each row's sets, largest first. They nest if all rows of a set agree on the set before it.
        rows, inner = np.divmod(np.sort(sets.members * len(sizes) + sets.owners + 1), len(sizes))
        outer = np.where(np.diff(rows, prepend=-1) == 0, np.r_[0, inner[:-1]], 0)
        parent = np.zeros(len(sizes), np.int64)
        parent[inner] = outer
        if (parent[inner] != outer).any():
            return None
        siblings = 1 + np.argsort(parent[1:], kind="stable")
        before = np.cumsum(sizes[siblings]) - sizes[siblings]
        start = np.zeros(len(sizes), np.int64)
        start[siblings] = before - before[np.searchsorted(parent[siblings], parent[siblings])]
        while parent.any():
            start, parent = start + start[parent], parent[parent]
        innermost = np.zeros(n, np.int64)
        np.maximum.at(innermost, rows, inner)
        return Nesting(sizes, *bounds, (start + sizes)[innermost])

    def _signatures(self, left: bool) -> Ints | None:
        """For each block, a bit for the right side of each biclique that it meets, and if asked, the left."""
        bicliques, blocks = self.form.bicliques, self.form.blocks
        if len(bicliques) > _MAX_SIGNATURE_RULES:
            return None
        bits = np.zeros(blocks.count, np.int64)
        for i in range(len(bicliques)):
            bits[blocks.of_row[bicliques.right[i]]] |= 1 << i
            if left:
                bits[blocks.of_row[bicliques.left[i]]] |= 1 << i + _MAX_SIGNATURE_RULES
        return bits

    @cached_property
    def sides(self) -> Ints | None:
        """A colour for each block by its side of each biclique, where nothing else keeps rows apart."""
        form = self.form
        bits = None if len(form.cannot) or len(form.cliques) or self.diameters else self._signatures(False)
        return None if bits is None else np.searchsorted(distinct(bits), bits)

    @cached_property
    def apart_graph(self) -> tuple[Sets, Ints] | None:
        """The whole cannot-link graph and each block's vertex in it, or None if it has too many edges to list.

        Blocks that are only in bicliques, and on the same sides of them, share one vertex.
        """
        form = self.form
        too_many = views.pair_count(form.cliques.rows) > _MAX_IMPLIED_PAIRS
        if too_many or (self.diameters and form.n > _MAX_MEASURED_ROWS):
            return None
        pairs = [(form.cannot.a, form.cannot.b), views.pairs_within(form.cliques.rows)]
        pairs += [
            views.far_pairs(width.space.dense, width.limit, self.expired) for width, _ in self.diameters
        ]
        a, b = (form.blocks.of_row[np.concatenate(ends)] for ends in zip(*pairs, strict=True))
        vertex = np.arange(self.block_count)
        if len(form.bicliques):
            if (bits := self._signatures(True)) is not None:
                bits[a], bits[b] = -1 - a, -1 - b
                vertex = np.searchsorted(distinct(bits), bits)
            left, right = (
                Sets.from_pairs(len(side), side.owners, vertex[form.blocks.of_row[side.members]])
                for side in (form.bicliques.left, form.bicliques.right)
            )
            if left.sizes @ right.sizes > _MAX_IMPLIED_PAIRS:
                return None
            lefts, rights = views.pairs_across(left, right)
            a, b = np.r_[vertex[a], lefts], np.r_[vertex[b], rights]
        self.poll()
        return graph.from_edges(int(vertex.max()) + 1, a, b), vertex

    @cached_property
    def peeling(self) -> graph.Peeling | None:
        if self.apart_graph is None:
            return None
        self.poll()
        return graph.peel(self.apart_graph[0])

    @cached_property
    def neighbourhood(self) -> tuple[Floats, float] | None:
        """The points and the reach, if all neighbour rules measure the same points."""
        spaces = [rule.space.dense for rule in self.form.neighbours]
        if not spaces or not all(
            points is spaces[0] or np.array_equal(points, spaces[0]) for points in spaces
        ):
            return None
        return spaces[0], min(rule.reach for rule in self.form.neighbours)

    def lonely(self, labels: Ints | None = None) -> Bools:
        """The rows with no other row within reach, or none with their label."""
        points, reach = self.neighbourhood or (no_floats(), 0.0)
        return geometry.lonely(points, reach, labels, self.expired)


def _without_pins(form: NormalForm) -> tuple[NormalForm, Ints, Ints, Ints]:
    """If every numbered rule pins a set to its cluster: links that say the same but for the numbers."""
    rules = form.cluster_rules
    numbered = rules.cluster >= 0
    unchanged = form, no_ints(), no_ints(), no_ints()
    atoms = rules.formulas.roots[numbered]
    if not len(atoms) or (atoms < 0).any() or (rules.atoms.terms.sizes[atoms] != 1).any():
        return unchanged
    terms = rules.atoms.terms
    sizes = rules.tallies.sizes[terms.members[terms.starts[atoms]]]
    low, high = rules.atoms.low[atoms], rules.atoms.high[atoms]
    if not ((sizes > 0) & (np.ceil(low) == sizes) & (high >= sizes)).all():
        return unchanged
    sets = rules.tallies.take(terms.members[terms.starts[atoms]])
    pinned, first, which = np.unique(rules.cluster[numbered], return_index=True, return_inverse=True)
    if (sets.values != 1).any() or len(pinned) > _MAX_PINNED_CLUSTERS:
        return unchanged
    anchors, origins = sets.members[sets.starts[first]], rules.formulas.origin[numbered]
    must = Links(anchors[which][sets.owners], sets.members, origins[sets.owners])
    a, b = np.triu_indices(len(pinned), 1)
    links = NormalForm(form.n, must=must, cannot=Links(anchors[a], anchors[b], origins[first][a]))
    return (
        replace(form, cluster_rules=rules.take(~numbered)).plus([links]),
        pinned,
        anchors,
        distinct(origins),
    )
