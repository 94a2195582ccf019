"""Rules that very many rows may break at once, each mended or bounded as if it stood alone.

Bounds count only blocks that have one home, so they come on top of the moves that are `forced`.
"""

import numpy as np

from knowclust.backends.repair.layout import Origin
from knowclust.support.arrays import Ints, Sets, offsets
from knowclust.support.budget import Budget
from knowclust.support.geometry import queries as geometry
from knowclust.support.interrupt import poll

_CHUNK_CELLS = 1 << 21
_MOST_SPREADS = 1000


def part_cliques(origin: Origin, budget: Budget) -> tuple[Ints, int]:
    """Labels of blocks, and a bound. In cliques that share no block, each cluster keeps its largest one."""
    rows, blocks, labels = origin.form.cliques.rows, origin.blocks, origin.gathered()
    members, first = blocks.of_row[rows.members], np.full(blocks.count, -1)
    first[members[::-1]] = rows.owners[::-1]
    is_free = (first[members] == rows.owners) & (origin.homes[members] >= 0)
    cliques = Sets.from_pairs(len(rows), rows.owners[is_free], members[is_free])
    homes = Sets.from_pairs(len(cliques), cliques.owners, labels[cliques.members])
    broken, bound = np.flatnonzero((homes.sizes < cliques.sizes) & (cliques.sizes <= origin.k)), origin.forced
    for which in np.array_split(broken, 1 + int(cliques.sizes[broken].sum()) * origin.k // _CHUNK_CELLS):
        poll(budget.expired)
        bound += _part(origin, cliques.take(which), labels) if len(which) else 0
    return labels, bound


def _part(origin: Origin, cliques: Sets, labels: Ints) -> int:
    """Blocks leave in turns, one from each clique, for the nearest cluster that it lacks. Returns the rows moved."""
    blocks, owners, sizes = cliques.members, cliques.owners, origin.blocks.sizes[cliques.members]
    squares, homes = origin.squares(blocks), labels[blocks]
    taken = np.zeros((len(cliques), origin.k), np.bool_)
    taken[owners, homes] = True
    regret = np.where(taken[owners], np.inf, squares).min(axis=1) - squares[np.arange(len(blocks)), homes]
    order = np.lexsort((-regret, -sizes, cells := owners * origin.k + homes))
    leaving = order[np.diff(cells[order], prepend=-1) == 0]
    turn = np.arange(len(leaving)) - offsets(np.bincount(owners[leaving]))[owners[leaving]]
    turns = Sets.grouping(turn, int(turn.max()) + 1)
    for now in (leaving[turns[index]] for index in range(len(turns))):
        labels[blocks[now]] = targets = np.where(taken[owners[now]], np.inf, squares[now]).argmin(axis=1)
        taken[owners[now], targets] = True
    return int(sizes[leaving].sum())


def gather_spreads(origin: Origin, labels: Ints, budget: Budget) -> tuple[Ints, int]:
    """Labels of blocks, and a bound. A set keeps the clusters that hold most of it, and the rest join the nearest."""
    spreads, labels, needed = origin.form.hard().spreads, labels.copy(), 0
    sets = Sets.from_pairs(len(spreads), spreads.rows.owners, origin.blocks.of_row[spreads.rows.members])
    held = Sets.from_pairs(len(sets), sets.owners, labels[sets.members]).sizes
    for spread in np.flatnonzero((held > spreads.most) & (spreads.most > 0))[:_MOST_SPREADS].tolist():
        blocks, most = sets[spread], spreads.most[spread]
        sizes = origin.blocks.sizes[blocks]
        at_home = np.bincount(origin.homes[blocks] + 1, sizes, origin.k + 1)[1:]
        needed = max(needed, int(np.sort(at_home)[:-most].sum()))
        kept = np.argsort(-np.bincount(labels[blocks], sizes, origin.k), kind="stable")[:most]
        strays = blocks[~np.isin(labels[blocks], kept)]
        for part in np.array_split(strays, 1 + len(strays) * origin.k // _CHUNK_CELLS) if len(strays) else ():
            poll(budget.expired)
            labels[part] = kept[origin.prices(part)[:, kept].argmin(axis=1)]
    return labels, origin.forced + needed


def fill_empty(origin: Origin, labels: Ints) -> Ints:
    """Each empty cluster takes one block: a loose one if there are enough, and far from its centre."""
    counts = np.bincount(labels, minlength=origin.k)
    if counts.all():
        return labels
    gaps = origin.points[origin.first_row] - origin.clusters[0][labels]
    saving = np.einsum("ij,ij,i->i", gaps, gaps, origin.weights[origin.first_row])
    order = np.lexsort((-saving, ~origin.loose, origin.blocks.sizes))
    last = np.zeros(origin.k, np.int64)
    last[labels[order]] = order  # No cluster gives up its last block.
    empty, filled = np.flatnonzero(counts == 0), labels.copy()
    filled[order[last[labels[order]] != order][: len(empty)]] = empty
    return filled


def width_bound(origin: Origin, budget: Budget) -> int:
    """Seen along its widest pair, a cluster keeps no more rows than one window of the width holds."""
    rows, needed = np.flatnonzero(origin.homes[origin.blocks.of_row] >= 0), 0
    for width, _ in origin.form.diameters:
        points, homes, leaving = width.space.dense[rows], origin.home[rows], 0
        ends = geometry.widest_pairs(points, homes, origin.k, width.limit, budget.expired)
        clusters = Sets.grouping(homes, origin.k)
        for a, b, length in zip(*ends, strict=True):
            along = np.sort((points[clusters[homes[a]]] - points[a]) @ ((points[b] - points[a]) / length))
            reached = np.searchsorted(along, along + width.limit + 1e-9 * length, "right")
            leaving += len(along) - int((reached - np.arange(len(along))).max())
        needed = max(needed, leaving)
    return origin.forced + needed
