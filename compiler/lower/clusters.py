"""Lowers cluster formulas, and recognises the shapes among them that are really links."""

from dataclasses import replace

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import Rule, at_turns, each_turn
from knowclust.compiler.formulas import HARD, Formulas
from knowclust.compiler.lower.across import check_listing, first_of_each, together
from knowclust.compiler.lower.atoms import AtomTable
from knowclust.compiler.lower.forest import grow, origins_of, weights_of
from knowclust.compiler.lower.pairs import never
from knowclust.compiler.normal import NormalForm, size_tally
from knowclust.compiler.parts import Atoms, ClusterRules, Links, Shape
from knowclust.support.arrays import Bools, Ints, Sets, Sparse, components, distinct


def lower(rule: Rule, body: bound.OnClusters, n: int, k: int | None) -> NormalForm:
    table = AtomTable(n, k, is_hard=rule.weight is None)
    forest = grow(rule, body.formula, table.add_leaves, table.add_false)
    formulas, turns, falsehoods = forest.formulas, forest.turn, forest.false_turns
    if rule.weight is not None and len(
        falsehoods
    ):  # Each cluster pays for these, so their cost depends on k.
        extra = Formulas.of_leaves(weights_of(rule, falsehoods), origins_of(rule, falsehoods))
        formulas = Formulas.join(
            [formulas, replace(extra, node=np.full(len(extra), table.add_false()))], [0, 0]
        )
        turns, falsehoods = np.r_[turns, falsehoods], falsehoods[:0]
    cluster = (
        np.full(len(turns), -1)
        if body.number is None
        else each_turn(at_turns(body.number, turns), len(turns))
    )
    rules = ClusterRules(
        formulas,
        cluster,
        np.zeros(len(turns), np.int64),
        atoms := Atoms.join(table.atom_parts),
        table.tallies(atoms),
        tuple(table.widths),
    )
    return replace(
        _recognised(rules.take(np.arange(len(rules))), n), count_rules=never(origins_of(rule, falsehoods))
    )


class _Counts:
    """Which atoms are plain statements about how many rows of one set a cluster has."""

    def __init__(self, rules: ClusterRules) -> None:
        atoms, tallies = rules.atoms, rules.tallies
        self.counts_rows = tallies.totals(tallies.values != 1) == 0
        lone = atoms.terms.sizes == 1
        self.tally = np.full(len(atoms), -1)
        self.tally[lone] = atoms.terms.members[atoms.terms.starts[:-1][lone]]
        is_count = lone & self.counts_rows[self.tally]
        self.total = tallies.sizes[self.tally]
        self.none = is_count & np.isinf(atoms.low) & (atoms.high == 0)
        self.at_most_one = is_count & np.isinf(atoms.low) & (atoms.high == 1)
        self.all = is_count & np.isinf(atoms.high) & (atoms.low == self.total)


def _either_of_two(rules: ClusterRules) -> tuple[Ints, Ints, Ints]:
    """The hard formulas for each cluster that are one atom or another, with those atoms."""
    formulas = rules.formulas
    which = np.flatnonzero(formulas.hard & (rules.cluster < 0) & (formulas.sizes == 3))
    return which, formulas.node[formulas.starts[which] + 1], formulas.node[formulas.starts[which] + 2]


def _recognised(rules: ClusterRules, n: int) -> NormalForm:
    if not len(rules):
        return NormalForm(n)
    formulas, counts = rules.formulas, _Counts(rules)
    shape, kept = np.full(len(rules), Shape.OTHER.value), np.ones(len(rules), np.bool_)
    single = np.flatnonzero(formulas.sizes == 1)
    atom, everywhere = formulas.roots[single], (formulas.hard & (rules.cluster < 0))[single]
    is_width = rules.atoms.width[atom] >= 0
    shape[single[~is_width]] = Shape.LIMIT
    shape[single[is_width & everywhere]] = Shape.DIAMETER
    is_clique = everywhere & counts.at_most_one[atom]
    shape[single[is_clique]] = Shape.CLIQUE
    kept[single[is_clique]] = False
    is_clique = first_of_each(is_clique, formulas.origin[single], counts.tally[atom])
    is_pair = is_clique & (counts.total[atom] == 2)
    kept[single[is_clique & ~is_pair]] = True
    ends = rules.counted(atom[is_pair]).members
    cannot = Links(ends[::2].copy(), ends[1::2].copy(), formulas.origin[single[is_pair]])

    double, left, right = _either_of_two(rules)
    is_biclique = counts.none[left] & counts.none[right]
    shape[double[is_biclique]] = Shape.BICLIQUE
    kept[double[is_biclique]] = False
    is_biclique = first_of_each(is_biclique, formulas.origin[double], counts.tally[left], counts.tally[right])
    check_listing(counts.total[np.r_[left[is_biclique], right[is_biclique]]], n)
    is_link = is_biclique & (counts.total[left] == 1) & (counts.total[right] == 1)
    ends_a, ends_b = (rules.counted(side[is_link]).members for side in (left, right))
    cannot = Links.join([cannot, Links(ends_a, ends_b, formulas.origin[double[is_link]])])
    all_or_none = (counts.none[left] & counts.all[right]) | (counts.all[left] & counts.none[right])
    is_block = all_or_none & (counts.tally[left] == counts.tally[right])
    kept[double[is_biclique & ~is_link]] = True
    kept[double[is_block]] = False
    is_block = first_of_each(is_block, formulas.origin[double], counts.tally[left])
    must = together(rules.counted(left[is_block]), formulas.origin[double[is_block]])
    rules = replace(rules, shape=shape)
    return NormalForm(n, must=must, cannot=cannot, cluster_rules=rules if kept.all() else rules.take(kept))


def recognise_labels(form: NormalForm) -> NormalForm:
    """Turn "each of these groups is apart from the rest of F" into one clique, where the groups are blocks.

    That is `count(A) = 0 or count(A) = count(F)` for groups A that split F and that the same statement keeps
    together. It is how partial labels are said without listing pairs.
    """
    rules = form.cluster_rules
    if not len(rules):
        return form
    double, left, right = _either_of_two(rules)
    terms, atoms = rules.atoms.terms, rules.atoms
    is_difference = (
        (terms.sizes[right] == 2)
        & (atoms.target[right] == 0)
        & (atoms.low[right] == 0)
        & (atoms.high[right] == 0)
    )
    if not is_difference.any():
        return form
    counts = _Counts(rules)
    chosen = is_difference & counts.none[left]
    double, group, first = double[chosen], counts.tally[left[chosen]], terms.starts[right[chosen]]
    one, other = terms.members[first], terms.members[first + 1]
    whole = one + other - group
    fits: Bools = (
        ((one == group) | (other == group))
        & (terms.values[first] == -terms.values[first + 1])
        & counts.counts_rows[whole]
    )
    origins, kept, cliques = rules.formulas.origin[double], np.ones(len(rules), np.bool_), []
    for origin, tally in sorted(set(zip(origins[fits].tolist(), whole[fits].tolist(), strict=True))):
        these = fits & (origins == origin) & (whole == tally)
        groups, links = rules.tallies.take(group[these]), form.must.take(form.must.origin == origin)
        block = components(form.n, links.a, links.b)[1]
        leaders = groups.members[groups.starts[:-1]]
        splits = np.array_equal(np.sort(groups.members), rules.tallies[tally])
        if splits and (block[groups.members] == block[leaders][groups.owners]).all():
            kept[double[these]] = False
            cliques.append(_apart(distinct(leaders), origin, form.n))
    return replace(form, cluster_rules=rules.take(kept)).plus(cliques) if cliques else form


def _apart(rows: Ints, origin: int, n: int) -> NormalForm:
    one, count = np.ones(1), Sets.one(rows)
    atoms = Atoms(
        -np.inf * one, one, one, one, 0 * one, np.full(1, -1), Sparse(np.arange(2), np.ones(1, np.int64), one)
    )
    tallies = Sparse.stack([size_tally(n), Sparse(count.starts, rows, np.ones(len(rows)))])
    formulas = Formulas.of_leaves(np.array([HARD]), np.array([origin]))
    return _recognised(ClusterRules(formulas, np.full(1, -1), np.zeros(1, np.int64), atoms, tallies), n)
