"""What the rules already cost, or forbid, once the first few blocks have clusters: for many such prefixes at once.

Blocks are named by their place in the order of search. A prefix is a row of labels, one for each place so far.
Each figure is a lower bound over all ways of going on, and is exact for a whole clustering.
"""

import numpy as np

from knowclust.backends.optima.means import product
from knowclust.compiler import views
from knowclust.compiler.formulas import HARD
from knowclust.compiler.misses import Folding, atom_misses
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import Reach, Shape, Width
from knowclust.compiler.whole import block_values
from knowclust.support.arrays import Bools, Floats, Ints, Sets


def far_blocks(width: Width, of_row: Ints, count: int) -> Bools:
    """Which blocks, or which one with itself, hold two rows that the width keeps apart."""
    far = np.zeros((count, count), np.bool_)
    a, b = views.far_pairs(width.space.dense, width.limit)
    far[of_row[a], of_row[b]] = True
    return far | far.T


def _after(values: Floats) -> Floats:
    """Row i is the sum of the rows from i on; one more row is zero."""
    return np.cumsum(np.vstack([values, np.zeros(values.shape[1])])[::-1], axis=0)[::-1]


class PrefixRules:
    """Every rule but links and hard diameters, which are about pairs and are left to the search itself."""

    def __init__(self, form: NormalForm, place: Ints) -> None:
        self.form, self.k, count = form, form.k, len(place)
        self.of_row = place[form.blocks.of_row]
        self.rules = rules = form.cluster_rules.take(form.cluster_rules.shape != Shape.DIAMETER)
        self.fold_rules, self.fold_clauses = Folding(rules.formulas), Folding(form.clauses.formulas)
        table = block_values(rules, np.arange(len(rules.atoms)), form.blocks)
        self.values = np.zeros((count, len(table)))
        self.values[place[table.members], table.owners] = table.values
        self.gains, self.losses = _after(np.maximum(self.values, 0)), _after(np.minimum(self.values, 0))
        self.noise = 1e-13 * np.abs(self.values).sum(axis=0)
        self.far = [far_blocks(width, self.of_row, count).astype(np.float64) for width in rules.widths]
        self.spreads = self._as_matrix(form.spreads.rows, count)
        self.sizes = np.bincount(self.of_row).astype(np.float64)
        self.neighbours = [self._surroundings(rule, count) for rule in form.neighbours]
        self.separations = [self._surroundings(rule, count) for rule in form.separations]
        per_cluster = len(rules.formulas.node) + len(form.spreads) + count * len(self.far)
        reaches = sum(len(home) for home, _, _ in self.neighbours + self.separations)
        # About how many numbers are worked out for one prefix.
        self.cells = self.k * (per_cluster + reaches) + len(form.clauses.formulas.node)

    def least_cost(self, prefixes: Ints) -> Floats:
        """The soft cost that each prefix cannot escape, or infinity where it cannot meet a hard rule."""
        form, depth = self.form, prefixes.shape[1]
        inside = (prefixes[:, None, :] == np.arange(self.k)[:, None]).astype(np.float64)
        found = []  # Misses by prefixes, with their weights.
        if len(form.clauses):
            a, b = self.of_row[form.clauses.pairs.a], self.of_row[form.clauses.pairs.b]
            known = np.maximum(a, b) < depth
            leaves = np.zeros((len(a), len(prefixes)))
            together = prefixes.T[a[known]] == prefixes.T[b[known]]
            leaves[known] = together != form.clauses.pairs.same[known, None]
            found.append((self.fold_clauses(leaves), form.clauses.formulas.weight))
        if len(self.rules):
            found.append((self._rule_misses(inside), self.rules.formulas.weight))
        if len(form.spreads):
            held = (_product(inside, self.spreads[:depth]) > 0).sum(axis=1)
            misses = np.where(held > form.spreads.most, held - form.spreads.target, 0.0)
            found.append((misses.T, form.spreads.weight))
        for (home, near, rows), rule in zip(self.neighbours, form.neighbours, strict=True):
            known = (home < depth) & ~near[depth:].any(axis=0)
            own = inside[:, :, home[known]] * (inside @ self.sizes[:depth] > 1)[:, :, None]
            lonely = (own * (_product(inside, near[:depth, known]) == 0)).sum(axis=1)
            found.append(((lonely * rows[known]).sum(axis=1)[None], np.array([rule.weight])))
        for (home, near, rows), rule in zip(self.separations, form.separations, strict=True):
            known = home < depth
            beside = (inside[:, :, home[known]] * _product(inside, near[:depth, known])).sum(axis=1)
            crowded = beside < near[:depth, known].sum(axis=0)
            found.append(((crowded * rows[known]).sum(axis=1)[None], np.array([rule.weight])))
        cost = np.zeros(len(prefixes))
        for misses, weights in found:
            hard = weights == HARD
            cost += np.einsum("f,fp->p", weights[~hard] * form.objective.penalty, misses[~hard])
            cost[(misses[hard] > 0).any(axis=0)] = np.inf
        return cost

    def _rule_misses(self, inside: Floats) -> Floats:
        rules, atoms, depth = self.rules, self.rules.atoms, inside.shape[2]
        values = np.ascontiguousarray(_product(inside, self.values[:depth]).T)  # Atoms, clusters, prefixes.
        noise = self.noise * (depth < len(self.values))
        gains, losses = self.gains[depth] + noise, self.losses[depth] - noise
        which = np.arange(len(atoms))[:, None, None]
        leaves = atom_misses(atoms, which, values + losses[which], values + gains[which])
        for index, far in enumerate(self.far):
            leaves[atoms.width == index] = (inside * _product(inside, far[:depth, :depth])).any(axis=2).T
        scope = rules.cluster[:, None]
        misses = np.einsum("fcp,fc->fp", self.fold_rules(leaves), (scope < 0) | (scope == np.arange(self.k)))
        # The clusters compete for the blocks that are left, so their shortfalls add up.
        for formula in np.flatnonzero(
            (rules.shape == Shape.LIMIT) & rules.formulas.hard & (rules.cluster < 0)
        ):
            atom = rules.formulas.node[rules.formulas.starts[formula]]
            if atoms.low[atom] > 0:
                misses[formula] += np.maximum(atoms.low[atom] - values[atom], 0).sum(axis=0) > gains[atom]
        return misses

    def _as_matrix(self, rows: Sets, count: int) -> Floats:
        """Places by sets: 1 where the block holds a row of the set."""
        matrix = np.zeros((count, len(rows)))
        matrix[self.of_row[rows.members], rows.owners] = 1
        return matrix

    def _surroundings(self, rule: Reach, count: int) -> tuple[Ints, Floats, Floats]:
        """For each kind of row: its own block, the blocks within its reach, and how many rows are like it."""
        near = self._as_matrix(views.within_reach(rule.space.dense, rule.reach), count)
        kinds, rows = np.unique(np.vstack([self.of_row, near]), axis=1, return_counts=True)
        return kinds[0].astype(np.int64), kinds[1:], rows.astype(np.float64)


def _product(inside: Floats, matrix: Floats) -> Floats:
    """`inside @ matrix` for all the prefixes together."""
    return product(inside.reshape(-1, inside.shape[2]), matrix).reshape(*inside.shape[:2], matrix.shape[1])
