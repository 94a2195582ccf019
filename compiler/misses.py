"""How far one clustering is from each rule of a normal form, and its objective. For backends: not the verifier."""

import math
from dataclasses import dataclass

import numpy as np

from knowclust.compiler import views
from knowclust.compiler.formulas import ANY, Formulas
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import Atoms, ClusterRules, Reach, Spreads, Width
from knowclust.compiler.space import Objective
from knowclust.support.arrays import Bools, Floats, Ints, Sets, Sparse, distinct, no_floats, no_ints

TOLERANCE = 1e-9  # Objective values that differ by less than this, relatively, are equal.
_DENSE_CELLS = 1 << 21
_FEW_ROWS = 1500
_LEAST_MISS = 1e-300  # A broken atom never misses by 0, whatever its unit.


class Folding:
    """Turns the misses of leaves into those of formulas, a level of the forest at a time."""

    def __init__(self, formulas: Formulas, join_all: np.ufunc = np.add) -> None:
        self._formulas = formulas
        self._levels = []
        parent = formulas.parent
        level = (parent < 0) & (formulas.node < 0)
        while level.any():
            children = np.flatnonzero(level[parent] & (parent >= 0))
            children = children[np.argsort(parent[children], kind="stable")]
            firsts = np.flatnonzero(np.diff(parent[children], prepend=-1))
            join = np.minimum if formulas.node[level.argmax()] == ANY else join_all
            self._levels.append((join, children, firsts, parent[children[firsts]]))
            level = np.zeros_like(level)
            level[children] = formulas.node[children] < 0

    def __call__(self, leaves: Floats) -> Floats:
        """`leaves` has one entry for each leaf along its first axis, and the result one for each formula."""
        values = leaves[np.maximum(self._formulas.node, 0)]
        for join, children, firsts, parents in reversed(self._levels):
            values[parents] = join.reduceat(values[children], firsts)
        return values[self._formulas.starts[:-1]] if self._levels else values


def atom_misses(atoms: Atoms, which: Ints, least: Floats, most: Floats | None = None) -> Floats:
    """The misses of linear atoms at these values, or the least at any value up to `most`. `which` broadcasts."""
    most = least if most is None else most
    target = atoms.target[which]
    miss = np.abs(np.clip(target, least, most) - target) * atoms.unit[which] + atoms.step[which]
    broken = (most < atoms.low[which]) | (least > atoms.high[which])
    return np.where(broken, np.maximum(miss, _LEAST_MISS), 0.0)


def sums_by_cluster(table: Sparse, labels: Ints, k: int) -> Floats:
    """Each set's sum in each cluster, as a dense array."""
    if len(table) > 64:
        cells = table.owners * k + labels[table.members]
        return np.bincount(cells, table.values, len(table) * k).astype(np.float64).reshape(len(table), k)
    sums = np.zeros((len(table), k))
    for i in range(len(table)):
        whole = table.sizes[i] == len(labels)  # Members are in order, so these are all the rows.
        sums[i] = np.bincount(labels if whole else labels[table[i]], table.values_of(i), k)
    return sums


def atom_values(rules: ClusterRules, labels: Ints, k: int) -> Floats:
    """Atoms by clusters: the value of each linear atom, and 0 for a width."""
    terms = rules.atoms.terms
    values = np.zeros((len(terms), k))
    parts = sums_by_cluster(rules.tallies, labels, k)[terms.members] * terms.values[:, None]
    np.add.at(values, terms.owners, parts)
    return values


def too_wide(width: Width, labels: Ints, k: int) -> Bools:
    """Which clusters break a width."""
    points, wide = width.space.dense, np.zeros(k, np.bool_)
    if len(labels) > _FEW_ROWS:
        from knowclust.support.geometry.queries import widest_pairs

        wide[labels[widest_pairs(points, labels, k, width.limit)[0]]] = True
        return wide
    clusters = Sets.grouping(labels, k)
    for cluster in np.flatnonzero(clusters.sizes > 1).tolist():
        wide[cluster] = len(views.broken_far_pairs(points, width.limit, clusters[cluster], 1)[0]) > 0
    return wide


def crowded_rows(rule: Reach, labels: Ints) -> Ints:
    """The rows that break a separation: a row of another cluster is within reach."""
    points, crowded = rule.space.dense, [no_ints()]
    if len(points) <= _FEW_ROWS:
        for first, lengths in views.distance_chunks(points, points):
            other = labels[first : first + len(lengths), None] != labels
            crowded.append(first + np.flatnonzero((other & (lengths <= rule.reach)).any(axis=1)))
    elif rule.reach >= 0:
        from scipy.spatial import cKDTree

        # Two different labels differ in some bit, so a few trees do for any number of clusters.
        for bit in range(int(labels.max()).bit_length()):
            for side in (0, 1):
                here = (labels >> bit & 1) == side
                tree = cKDTree(points[~here], balanced_tree=False)
                gaps = tree.query(points[here], distance_upper_bound=rule.reach * (1 + 1e-9) + 1e-150)[0]
                crowded.append(np.flatnonzero(here)[gaps <= rule.reach])
    return distinct(np.concatenate(crowded))


@dataclass(frozen=True, eq=False)
class Misses:
    """What a clustering breaks, hard and soft. Links are given by position in the form's arrays."""

    form: NormalForm
    must: Ints
    cannot: Ints
    soft_links: Ints
    clauses: Floats  # For each clause.
    rules: Sparse  # Cluster rules by clusters.
    spreads: Floats  # For each spread.
    neighbours: tuple[Ints, ...]  # For each rule, the rows that break it.
    separations: tuple[Ints, ...]

    def _weighed(self) -> tuple[Floats, Floats]:
        """The misses other than of hard links, and their weights."""
        form = self.form
        reaches = (*form.neighbours, *form.separations)
        counts = [len(rows) for rows in (*self.neighbours, *self.separations)]
        misses = np.r_[np.ones(len(self.soft_links)), self.clauses, self.rules.values, self.spreads, counts]
        weights = np.r_[
            form.soft_links.weight[self.soft_links],
            form.clauses.formulas.weight,
            form.cluster_rules.formulas.weight[self.rules.owners],
            form.spreads.weight,
            [rule.weight for rule in reaches],
        ]
        return misses[misses > 0], weights[misses > 0]

    @property
    def broken(self) -> int:
        """How many times a hard rule is broken, leaving aside the number of clusters."""
        return len(self.must) + len(self.cannot) + int(np.isinf(self._weighed()[1]).sum())

    @property
    def soft_cost(self) -> float:
        misses, weights = self._weighed()
        soft = np.isfinite(weights)
        return (math.fsum(misses[soft] * weights[soft]) + self.form.fixed_miss) * self.form.objective.penalty


def find_misses(form: NormalForm, labels: Ints) -> Misses:
    """Of a form with nothing pending."""
    k, soft, pairs = int(labels.max()) + 1, form.soft_links, form.clauses.pairs
    leaves = ((labels[pairs.a] == labels[pairs.b]) != pairs.same).astype(np.float64)
    return Misses(
        form,
        np.flatnonzero(labels[form.must.a] != labels[form.must.b]),
        np.flatnonzero(labels[form.cannot.a] == labels[form.cannot.b]),
        np.flatnonzero((labels[soft.a] == labels[soft.b]) != soft.same),
        Folding(form.clauses.formulas)(leaves),
        _rule_misses(form.cluster_rules, labels, k),
        _spread_misses(form.spreads, labels),
        tuple(views.lonely_rows(rule.space.dense, rule.reach, labels) for rule in form.neighbours),
        tuple(crowded_rows(rule, labels) for rule in form.separations),
    )


def soft_cost(form: NormalForm, labels: Ints) -> float:
    form = form.at(int(labels.max()) + 1) if form.pending else form
    return find_misses(form, labels).soft_cost if form.has_soft else form.fixed_miss * form.objective.penalty


def total_cost(form: NormalForm, labels: Ints) -> float:
    """Sum of squares plus soft cost, or infinity if a hard rule is broken."""
    misses = find_misses(form, labels)
    return math.inf if misses.broken else sum_of_squares(form.objective, labels) + misses.soft_cost


def sum_of_squares(objective: Objective, labels: Ints) -> float:
    space = objective.space
    if space is None:
        return 0.0
    weights = np.ones(len(labels)) if objective.weights is None else objective.weights
    clusters, total = Sets.grouping(labels, int(labels.max()) + 1), 0.0
    for cluster in range(len(clusters)):
        rows = clusters[cluster][weights[clusters[cluster]] > 0]
        if len(rows) < 2:
            continue
        points, mass = space.points[rows].astype(np.float64), weights[rows]
        if space.is_sparse:
            squares = (points.power(2).T @ mass).sum()
            total += max(0.0, squares - np.square(points.T @ mass).sum() / mass.sum())
        else:
            points -= points[0]
            points -= mass @ points / mass.sum()
            total += np.einsum("i,ij,ij->", mass, points, points)
    return float(total)


def _spread_misses(spreads: Spreads, labels: Ints) -> Floats:
    held = Sets.from_pairs(len(spreads), spreads.rows.owners, labels[spreads.rows.members]).sizes
    return np.where(held > spreads.most, np.maximum(held - spreads.target, _LEAST_MISS), 0.0)


def _rule_misses(rules: ClusterRules, labels: Ints, k: int) -> Sparse:
    if len(rules.formulas.node) * k <= _DENSE_CELLS:
        return Sparse.summing(len(rules), *_dense_misses(rules, labels, k))
    # A lone count that holds at 0 can only be broken in a cluster that holds one of its rows.
    atoms, roots = rules.atoms, np.maximum(rules.formulas.roots, 0)
    lone = (rules.formulas.roots >= 0) & (atoms.terms.sizes[roots] == 1) & (rules.cluster < 0)
    lone &= (atoms.low[roots] <= 0) & (atoms.high[roots] >= 0)
    which, rest = np.flatnonzero(lone), np.flatnonzero(~lone)
    tallies = rules.tallies.take(atoms.terms.members[atoms.terms.starts[roots[which]]])
    sums = Sparse.summing(len(which), tallies.owners, labels[tallies.members], tallies.values)
    formulas = which[sums.owners]
    found = [(formulas, sums.members, atom_misses(atoms, roots[formulas], sums.values))]
    for part in np.array_split(rest, 1 + int(rules.formulas.sizes[rest].sum()) * k // _DENSE_CELLS):
        formulas, clusters, misses = _dense_misses(rules.take(part), labels, k)
        found.append((part[formulas], clusters, misses))
    formulas, clusters, misses = (np.concatenate(column) for column in zip(*found, strict=True))
    return Sparse.summing(len(rules), formulas[misses > 0], clusters[misses > 0], misses[misses > 0])


def _dense_misses(rules: ClusterRules, labels: Ints, k: int) -> tuple[Ints, Ints, Floats]:
    if not len(rules):
        return no_ints(), no_ints(), no_floats()
    atoms = rules.atoms
    leaves = atom_misses(atoms, np.arange(len(atoms))[:, None], atom_values(rules, labels, k))
    for index, width in enumerate(rules.widths):
        leaves[atoms.width == index] = too_wide(width, labels, k)
    misses = Folding(rules.formulas)(leaves)
    scope = rules.cluster[:, None]
    formulas, clusters = np.nonzero((misses > 0) & ((scope < 0) | (scope == np.arange(k))))
    return formulas, clusters, misses[formulas, clusters]
