"""Lays the normal form's rules out over items, for the kernels."""

import numpy as np

from knowclust.backends.kmeans.mixed.coarsen import boxes
from knowclust.backends.kmeans.mixed.limits import Limits, is_large
from knowclust.backends.kmeans.mixed.lists import by_item, lines, unions
from knowclust.backends.kmeans.mixed.state import EACH, LOCAL, Model
from knowclust.backends.kmeans.mixed.votes import Poll, is_flat
from knowclust.backends.memetic.items import Items
from knowclust.compiler.formulas import HARD, Formulas
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import Clauses, ClusterRules, Shape, Width
from knowclust.support.arrays import Floats, Ints, Sets, Sparse, no_floats, offsets
from knowclust.support.geometry import queries as geometry

FEW_A_CLUSTER = 16  # A tally with fewer rows than this for each cluster needs them to move one by one.
_RARE = 8  # A rule over less than this part of the rows has its items looked at in every sweep.
BOX_DIMENSIONS = 3  # Above this, the corners of a coarse block's box are much farther out than its rows.


def build_model(form: NormalForm, items: Items, limits: Limits, poll: Poll, exact: bool = True) -> Model:
    """The links, flat clauses and rules of reach are those of `poll`. Unless `exact`, widths go by boxes alone."""
    m, rules = Model(), form.cluster_rules
    (m.n, m.d), m.rows = items.points.shape, form.n
    m.k, m.masses, m.is_narrow = form.k, items.weights, items.points.dtype == np.float32
    if m.is_narrow:
        m.narrow_points = items.points
    else:
        m.points = items.points
    m.restless = np.zeros(m.n, np.int64)

    is_clique = (rules.shape == Shape.CLIQUE) & ~limits.taken
    cliques = rules.counted(rules.formulas.roots[is_clique])
    formulas = _ordered(rules.take(~limits.taken & ~is_clique), form.n)
    clauses = form.clauses.take(~is_flat(form.clauses))
    weights = [_add_trees(m, formulas, clauses, items, limits)]
    _add_tallies(m, limits, formulas, form.spreads.rows, items)
    _add_widths(m, formulas.widths, items, exact)

    m.vote_seat = len(weights[0])
    weights.append(_add_votes(m, poll.between(items.of_row)))
    m.cliques, m.clique_seat = len(cliques), m.vote_seat + m.votes
    m.mate_starts, m.mate = cliques.starts, items.of_row[cliques.members]
    lists = by_item(Sets(cliques.starts, cliques.members), items.of_row, m.n)
    m.clique_starts, m.clique = lists.starts, lists.members
    m.spreads, m.spread_seat = len(form.spreads), m.clique_seat + m.cliques
    m.spread_most, m.spread_target = form.spreads.most, form.spreads.target
    m.restless[items.of_row[form.spreads.rows.members]] = 1
    price = np.concatenate([*weights, np.full(m.cliques, HARD), form.spreads.weight])
    m.price = np.multiply(price, items.penalty, out=price, where=np.isfinite(price))
    return m


def formula_tallies(rules: ClusterRules) -> Sets:
    """For each formula, the tallies in its atoms."""
    formulas = rules.formulas
    leaves = formulas.node >= 0
    atoms = Sets(offsets(np.bincount(formulas.owners[leaves], minlength=len(rules))), formulas.node[leaves])
    return unions(rules.atoms.terms, atoms)


def _any_atom(rules: ClusterRules, flags: np.ndarray) -> np.ndarray:
    """For each formula, whether one of its atoms is flagged."""
    leaves = rules.formulas.node >= 0
    return np.bincount(rules.formulas.owners[leaves], flags[rules.formulas.node[leaves]], len(rules)) > 0


def _reach(rules: ClusterRules, n: int) -> Ints:
    """For each formula: 0 if it concerns some rows, 1 if all, and 2 if it has a width too."""
    terms = rules.atoms.terms
    of_all = _any_atom(rules, terms.totals(rules.tallies.sizes[terms.members] == n) > 0)
    return np.where(_any_atom(rules, rules.atoms.width >= 0), 2, of_all)


def _ordered(rules: ClusterRules, n: int) -> ClusterRules:
    """With the common formulas last, and of those the dearest to work out."""
    reach = _reach(rules, n)
    return rules if (np.diff(reach) >= 0).all() else rules.take(np.argsort(reach, kind="stable"))


def _add_trees(m: Model, rules: ClusterRules, clauses: Clauses, items: Items, limits: Limits) -> Floats:
    """Returns the weight of each of their seats."""
    atoms, tallies, of_row = rules.atoms, rules.tallies, items.of_row
    m.formulas, m.clauses = len(rules), len(clauses)
    trees = Formulas.join([rules.formulas, clauses.formulas], [0, 0])
    m.node_starts, m.node, m.parent = trees.starts, trees.node, trees.parent
    m.largest_tree = int(trees.sizes.max(initial=0))
    m.atom_low, m.atom_high, m.atom_target = atoms.low, atoms.high, atoms.target
    m.atom_unit, m.atom_step, m.atom_width = atoms.unit, atoms.step, atoms.width
    m.term_starts, m.term = atoms.terms.starts, atoms.terms.members + len(limits.rows)
    m.coefficient = atoms.terms.values

    reach = _reach(rules, len(of_row))
    common, m.wide = reach > 0, int((reach == 2).sum())
    large = _any_atom(rules, atoms.terms.totals(is_large(tallies.sizes, m.k)[atoms.terms.members]) > 0)
    m.scope = np.where(rules.cluster >= 0, rules.cluster, np.where(large | common, EACH, LOCAL))
    signed = np.zeros(len(tallies), np.bool_)
    signed[np.searchsorted(tallies.starts, np.flatnonzero(tallies.values < 0), "right") - 1] = True
    falls = atoms.terms.totals(signed[atoms.terms.members] | (atoms.terms.values < 0)) > 0
    m.eases = _any_atom(rules, (falls | (atoms.low > 0)) & (atoms.width < 0)).astype(np.int64)

    m.common = int(common.sum())
    rows = unions(tallies, formula_tallies(rules).take(np.flatnonzero(~common)))
    lists = by_item(rows, of_row, m.n)
    m.formula_starts, m.formula = lists.starts, lists.members
    m.restless[of_row[rows.take(np.flatnonzero(rows.sizes * _RARE < len(of_row))).members]] = 1

    m.pair_a, m.pair_b = of_row[clauses.pairs.a], of_row[clauses.pairs.b]
    m.pair_same = clauses.pairs.same.astype(np.int64)
    leaves = clauses.formulas.node >= 0
    pairs = Sets(
        offsets(np.bincount(clauses.formulas.owners[leaves], minlength=len(clauses))),
        clauses.formulas.node[leaves],
    )
    lists = by_item(unions(lines(clauses.pairs.a, clauses.pairs.b), pairs), of_row, m.n)
    m.clause_starts, m.clause = lists.starts, lists.members
    m.restless[m.pair_a] = m.restless[m.pair_b] = 1

    seats = np.r_[np.where(m.scope == EACH, m.k, 1), np.ones(len(clauses), np.int64)]
    m.seat = offsets(seats)
    return np.repeat(trees.weight, seats)


def _add_tallies(m: Model, limits: Limits, rules: ClusterRules, spreads: Sets, items: Items) -> None:
    plain = rules.tallies
    if len(plain) and not (rules.atoms.terms.members == 0).any():  # Size is always there, though seldom used.
        skipped = plain.starts[1]
        plain = Sparse(np.maximum(plain.starts - skipped, 0), plain.members[skipped:], plain.values[skipped:])
    counted = Sparse(spreads.starts, spreads.members, np.ones(len(spreads.members)))
    tallies = Sparse.stack([limits.rows, plain, counted])
    m.limits, m.tallies = len(limits.rows), len(tallies)
    lists = by_item(tallies, items.of_row, m.n)
    m.brought_starts, m.brought, m.amount = lists.starts, lists.members, lists.values

    kept = is_large(tallies.sizes, m.k)
    kept[: m.limits] = True
    m.load_at, m.loads = np.where(kept, (np.cumsum(kept) - 1) * m.k, -1), int(kept.sum()) * m.k
    small = tallies.take(np.flatnonzero(~kept))
    m.holder_starts = offsets(np.where(kept, 0, tallies.sizes))
    m.holder, m.holder_amount = items.of_row[small.members], small.values

    m.low, m.high, m.rate, m.under, m.over = limits.low, limits.high, limits.rate, limits.under, limits.over
    support, m.leeway = limits.rows.sizes, np.zeros(limits.low.size)
    rare = support * _RARE < len(items.of_row)
    m.grain, m.crowd = limits.grain, support / m.k
    m.leverage = np.where(rare, 0.0, limits.grain * len(items.of_row) / items.weights.sum())
    few = limits.rows.take(np.flatnonzero(rare))
    m.restless[items.of_row[few.members]] = 1
    held = Sparse.summing(m.limits, np.flatnonzero(rare)[few.owners], items.of_row[few.members], few.values)
    carried = (held.values == 1) & (m.crowd < FEW_A_CLUSTER)[held.owners]
    m.carrier_starts, m.carrier = offsets(carried)[held.starts], held.members[carried]


def _add_votes(m: Model, poll: Poll) -> Floats:
    votes, pairs = poll.votes, poll.pairs
    m.votes, m.quorum = len(votes), votes.quorum
    ends, itself = lines(pairs.a, pairs.b), np.arange(m.n)
    m.voter_starts, m.voter = 2 * offsets(votes.size), ends.members
    ballots = by_item(ends, itself, m.n)
    m.ballot_starts, m.ballot = ballots.starts, np.repeat(np.arange(len(votes)), votes.size)[ballots.members]
    m.ballot_other = (pairs.a + pairs.b)[ballots.members] - (ballots.owners if len(pairs) else 0)
    m.ballot_same = pairs.same[ballots.members].astype(np.int64)
    m.tied = np.zeros(m.n, np.uint8)
    ties = pairs.same & np.repeat(np.isinf(votes.weight), votes.size)
    m.tied[pairs.a[ties]] = m.tied[pairs.b[ties]] = 1

    waived = votes.excused >= 0
    m.excuses = len(votes) - int(waived.argmax()) if waived.any() else 0
    m.excused = votes.excused[len(votes) - m.excuses :]
    lists = by_item(Sets(offsets(m.excused >= 0), m.excused[m.excused >= 0]), itself, m.n)
    m.excuse_starts, m.excuse = lists.starts, lists.members
    m.hermit = np.zeros(m.n, np.uint8)
    m.hermit[votes.excused[waived & (votes.size == 0) & np.isinf(votes.weight)]] = 1
    return votes.weight


def _add_widths(m: Model, widths: tuple[Width, ...], items: Items, exact: bool) -> None:
    m.widths, m.bulge = len(widths), np.zeros(len(widths) * m.n, np.int64)
    m.width_limit = np.array([width.limit for width in widths])
    if not widths:
        m.box_low = m.box_high = no_floats()
        return
    spaces = list({id(width.space): width.space.dense for width in widths}.items())
    edges = offsets(np.array([points.shape[1] for _, points in spaces]))
    place = np.array([[key for key, _ in spaces].index(id(width.space)) for width in widths])
    m.columns, m.column_starts, m.column_ends = int(edges[-1]), edges[place], edges[place + 1]
    spots = spaces[0][1] if len(spaces) == 1 else np.hstack([points for _, points in spaces])
    if m.n == len(spots):
        m.box_low = m.box_high = spots
        return
    low, high = boxes(spots, items.of_row, m.n)
    if exact:
        rows = Sets.grouping(items.of_row, m.n)
        m.by_rows, m.row_starts, m.row_spots = True, rows.starts, spots[rows.members]
        for w, width in enumerate(widths):
            wide = geometry.widest_pairs(width.space.dense, items.of_row, m.n, width.limit)[0]
            m.bulge[w * m.n + items.of_row[wide]] = 1
    else:
        dimensions = np.repeat(np.diff(edges), np.diff(edges))
        trim = (high - low) / 2 * (1 - np.minimum(BOX_DIMENSIONS / dimensions, 1.0) ** 0.7)
        low, high = low + trim, high - trim
    m.box_low, m.box_high = low, high
