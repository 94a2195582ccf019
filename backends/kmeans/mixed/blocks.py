"""The coarse problem: which rows may share a block, and which rules the blocks are held to."""

import math
from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.kmeans.mixed import coarsen
from knowclust.backends.kmeans.mixed.limits import Limits
from knowclust.backends.kmeans.mixed.lists import lines, unions
from knowclust.backends.kmeans.mixed.model import FEW_A_CLUSTER, formula_tallies
from knowclust.backends.memetic import distances
from knowclust.backends.memetic.items import Items
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import SIZE
from knowclust.support.arrays import Bools, Floats, Ints, Sets, distinct, offsets
from knowclust.support.threads import Pool

_LEEWAY = 0.06
_BLOCKS_A_CLUSTER = 4  # At the least.
_MOST_WIDTHS = 8
_MOST_KINDS = 256  # Tallies beyond so many do not keep blocks apart.


@dataclass(frozen=True, eq=False)
class Coarse:
    form: NormalForm  # Without the rules of reach, nor the rules on few rows if those have too many between them.
    items: Items
    of_item: Ints  # The block of each of the finer items.

    @classmethod
    def of(cls, form: NormalForm, items: Items, count: int, of_item: Ints, pool: Pool) -> "Coarse":
        points, weights = distances.sums(items.points, items.weights, of_item, count, pool)
        of_row = items.row_labels(of_item)
        return cls(
            form,
            Items(points / weights[:, None], weights, np.bincount(of_row), of_row, items.penalty),
            of_item,
        )

    def without(self, rows: Ints, items: Items, pool: Pool) -> "Coarse":
        """With each of these rows taken out into a block of its own."""
        if not len(rows):
            return self
        keys = self.of_item.copy()
        keys[items.of_row[rows]] = -1 - rows
        return Coarse.of(self.form, items, *coarsen.numbered(keys), pool)


def coarse_problem(form: NormalForm, items: Items, target: int, pool: Pool, seed: int) -> Coarse:
    """About `target` blocks, where the rules allow."""
    form, single = _fitting(form, target)
    kinds = _kinds(form)
    kinds[single] = coarsen.mixed_in(np.flatnonzero(single) + 1, np.ones(1, np.int64))
    if len(items) < form.n:
        kinds, of_rows = np.zeros(len(items), np.int64), kinds
        np.add.at(kinds, items.of_row, of_rows)

    rng = np.random.default_rng(seed)
    sample = np.sort(rng.integers(len(items), size=min(len(items), coarsen.SAMPLE_A_LEAF * target)))
    shares = np.bincount(coarsen.numbered(kinds[sample])[1]) / len(sample)
    variety = math.exp(-float((shares * np.log(shares)).sum()))
    some_rows = slice(None) if len(items) == form.n else items.item_labels(np.arange(form.n))

    def merged(leaves: float) -> list[tuple[int, Ints]]:
        """By place and kind; and then cut small enough for the widths."""
        tree = coarsen.Tree.grown(items.points[sample], items.weights[sample], max(int(leaves), 12 * form.k))
        cut = whole = coarsen.numbered(coarsen.mixed_in(kinds, tree.place(items.points, pool)))
        for width in form.cluster_rules.widths[:_MOST_WIDTHS]:
            cut = coarsen.narrowed(*cut, width.space.dense[some_rows], width.limit)
        return [whole, cut]

    whole, cut = merged(leaves := target / variety**0.7)
    if cut[0] > max(4 * target, whole[0]):  # A width runs across the features, so they get fewer cuts.
        cut = merged(leaves * 2 * target / cut[0])[1]
    count, of_item = cut if cut[0] <= 8 * target else whole
    # No cut divides a heap of equal rows, yet limits need it in pieces as fine as the other blocks.
    parts = np.where(coarsen.are_heaps(items.points, count, of_item), target // 2, _BLOCKS_A_CLUSTER * form.k)
    return Coarse.of(form, items, *coarsen.sliced(count, of_item, np.maximum(len(items) // parts, 1)), pool)


def leeway(limits: Limits, sizes: Ints) -> Floats:
    """How far blocks may overstep each hard bound on many rows. So little is easily put right on the rows."""
    crowd = (limits.rows.sizes / limits.low.shape[1])[:, None]
    bound = np.minimum(np.abs(limits.low), np.abs(limits.high))
    usual = np.where(bound > limits.grain[:, None], bound, crowd * limits.grain[:, None])
    most = np.minimum(2 * np.average(sizes, weights=sizes) * limits.grain[:, None], _LEEWAY * usual)
    return np.where((crowd >= FEW_A_CLUSTER) & np.isinf(limits.rate), most, 0.0)


def _fitting(form: NormalForm, most: int) -> tuple[NormalForm, Bools]:
    """The form with as many statements on few rows as keep those rows under `most`, and the rows."""
    rules, clauses, spreads, few = form.cluster_rules, form.clauses, form.spreads, FEW_A_CLUSTER * form.k
    tallies = formula_tallies(rules)
    small = rules.tallies.sizes[tallies.members] < few
    counted = Sets(offsets(small)[tallies.starts], tallies.members[small])
    leaves = clauses.formulas.node >= 0
    pairs = clauses.pairs.take(clauses.formulas.node[leaves])
    narrow = np.flatnonzero(spreads.rows.sizes < few)
    families = [
        (lines(form.cannot.a, form.cannot.b), form.cannot.origin),
        (lines(form.soft_links.a, form.soft_links.b), form.soft_links.origin),
        (lines(pairs.a, pairs.b), clauses.formulas.origin[clauses.formulas.owners[leaves]]),
        (unions(rules.tallies, counted), rules.formulas.origin),
        (spreads.rows.take(narrow), spreads.origin[narrow]),
    ]
    rows, origins = Sets.join([sets for sets, _ in families]), np.concatenate([o for _, o in families])
    statements, which = np.unique(origins, return_inverse=True)
    sizes = np.bincount(which, rows.sizes, len(statements))
    order = np.argsort(sizes, kind="stable")
    dropped = statements[order[np.cumsum(sizes[order]) > most]]
    single = np.zeros(form.n, np.bool_)
    single[rows.take(np.flatnonzero(~np.isin(origins, dropped))).members] = True
    form = replace(form, neighbours=(), separations=())
    if not len(dropped):
        return form, single
    minor = np.isin(rules.formulas.origin, dropped) & (counted.sizes > 0)
    return replace(
        form,
        cannot=form.cannot.take(~np.isin(form.cannot.origin, dropped)),
        soft_links=form.soft_links.take(~np.isin(form.soft_links.origin, dropped)),
        clauses=clauses.take(~np.isin(clauses.formulas.origin, dropped)),
        cluster_rules=rules.take(~minor),
        spreads=spreads.take(~np.isin(spreads.origin, dropped) | (spreads.rows.sizes >= few)),
    ), single


def _kinds(form: NormalForm) -> Ints:
    """A key for each row, the same for rows that the rules over many rows count alike."""
    rules, kinds = form.cluster_rules, np.zeros(form.n, np.int64)
    atoms, tallies = rules.atoms, rules.tallies
    # Where a sum has to be made up, and not only kept down, the large values are of another kind than the small.
    steered = set(
        distinct(atoms.terms.take(np.flatnonzero((atoms.terms.sizes > 1) | (atoms.low > 0))).members)
    )
    sets = [
        form.spreads.rows[int(i)] for i in np.flatnonzero(form.spreads.rows.sizes >= FEW_A_CLUSTER * form.k)
    ]
    for t in np.argsort(-tallies.sizes, kind="stable")[:_MOST_KINDS]:
        if t != SIZE and tallies.sizes[t] < form.n:
            sets.append(tallies[t])
        values = tallies.values_of(t)
        if t in steered and len(values) and values.min() < values.max():
            sets.append(tallies[t][values > values.mean()])
    codes = np.random.default_rng(0).integers(2**62, size=_MOST_KINDS)
    for rows, code in zip(sets, codes, strict=False):
        kinds[rows] ^= code
    return kinds
