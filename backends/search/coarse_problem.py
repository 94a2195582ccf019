"""The coarse problem: which rows may share a node, and which rules the nodes are held to."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from knowclust.backends.memetic import distances
from knowclust.backends.memetic.items import Items
from knowclust.backends.search import coarsening, starts, terms
from knowclust.backends.search.layout import Layout
from knowclust.compiler.model.model import Model
from knowclust.compiler.terms.disjunctions import Disjunctions
from knowclust.compiler.terms.links import MustLinks
from knowclust.compiler.terms.neighbourhoods import SoftSeparation
from knowclust.support.arrays import Bools, Ints, no_ints
from knowclust.support.threads import Pool

_NODES_A_CLUSTER = 4  # At the least.
_MOST_DIAMETERS = 8
_MOST_CLASSES = 256  # Of one term. Further ones do not keep rows apart.


@dataclass(frozen=True, eq=False)
class Contraction:
    model: Model  # Without the statements on few rows, if those have too many between them.
    items: Items  # The coarse nodes.
    of_item: Ints  # The node of each of the finer items.


# From a key for each item's class: how many nodes there are, and each item's.
Nodes = Callable[[Model, Layout, Ints, Pool, np.random.Generator], tuple[int, Ints]]


def contract(
    model: Model, layout: Layout, alone: Ints, pool: Pool, seed: int, nodes: Nodes | None = None
) -> Contraction:
    """Rows that are close, and that the rules count alike, become one node. The rows in `alone` stay as they are."""
    items, target = layout.items, layout.tuning.coarse_size(layout.k)
    model, is_single = _without_small_statements(model.without(MustLinks, SoftSeparation), layout, target)
    is_single[alone] = True
    classes = _row_classes(model, layout)
    if model.previous is not None:
        classes = coarsening.mixed_in(classes, model.previous.previous)
    classes[is_single] = coarsening.own_keys(np.flatnonzero(is_single))
    if len(items) < model.n:
        classes, of_rows = np.zeros(len(items), np.int64), classes
        np.add.at(classes, items.of_row, of_rows)
    count, of_item = (nodes or _nodes)(model, layout, classes, pool, np.random.default_rng(seed))
    sums, weights = distances.sums(items.points, items.weights, of_item, count, pool)
    of_row = items.row_labels(of_item)
    return Contraction(
        model, Items(sums / weights[:, None], weights, np.bincount(of_row), of_row, items.penalty), of_item
    )


def _nodes(
    model: Model, layout: Layout, classes: Ints, pool: Pool, rng: np.random.Generator
) -> tuple[int, Ints]:
    items, k, target = layout.items, layout.k, layout.tuning.coarse_size(layout.k)
    sample = np.sort(rng.integers(len(items), size=min(len(items), coarsening.SAMPLE_A_LEAF * target)))
    some_rows = slice(None) if len(items) == model.n else items.item_labels(np.arange(model.n))
    diameters = starts.widths(_conditions(model))

    def place(tree: coarsening.Tree) -> tuple[tuple[int, Ints], int, int]:
        cut = whole = coarsening.numbered(coarsening.mixed_in(classes, tree.place(items.points, pool)))
        for metric, limit, _ in islice(diameters.distinct_bounds(), _MOST_DIAMETERS):
            cut = coarsening.narrowed(*cut, metric.coordinates[some_rows], limit)
        return cut if cut[0] <= 8 * target else whole, whole[0], cut[0]

    sampled = items.points[sample], items.weights[sample], classes[sample]
    count, of_item = coarsening.first_nodes(sampled, k, target, place)
    # No cut divides copies of one point, yet linear constraints need them in pieces as fine as the other nodes.
    parts = np.where(coarsening.are_copies(items.points, count, of_item), target // 2, _NODES_A_CLUSTER * k)
    return coarsening.sliced(count, of_item, np.maximum(len(items) // parts, 1))


def _without_small_statements(model: Model, layout: Layout, most: int) -> tuple[Model, Bools]:
    """The model with as many statements on few rows as have at most `most` rows between them; and those rows."""
    few = layout.tuning.few_rows_a_cluster * layout.k
    supports = [(term, terms.support(term, layout)) for term in model.terms]
    origins = np.concatenate([no_ints(), *(term.origin[support < few] for term, support in supports)])
    statements, which = np.unique(origins, return_inverse=True)
    sizes = np.bincount(
        which, np.concatenate([no_ints(), *(support[support < few] for _, support in supports)])
    )
    order = np.argsort(sizes, kind="stable")
    dropped = statements[order[np.cumsum(sizes[order]) > most]]
    is_single, kept = np.zeros(model.n, np.bool_), []
    for term, support in supports:
        is_kept = ~(np.isin(term.origin, dropped) & (support < few))
        kept.append(term if is_kept.all() else term.take(is_kept))
        if (is_small := is_kept & (support < few)).any() and (scope := term.take(is_small).scope) is not None:
            is_single[scope.members] = True
    return model.with_terms(kept), is_single


def _conditions(model: Model) -> list:
    """The terms, with the leaves of disjunctions in place of those."""
    return [
        part
        for term in model.terms
        for part in (term.conditions if isinstance(term, Disjunctions) else [term])
    ]


def _row_classes(model: Model, layout: Layout) -> Ints:
    """A key for each row, the same for rows that the rules count alike."""
    each = (islice(terms.row_classes(term, layout), _MOST_CLASSES) for term in _conditions(model))
    return coarsening.class_keys(model.n, (rows for sets in each for rows in sets if len(rows) < model.n))
