"""Cannot-links and soft links, as a graph with a weight on each edge."""

from typing import NamedTuple

import numpy as np

from knowclust.backends.search import partition
from knowclust.backends.search.activity import Activity, wake
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.partition import Deltas, Partition
from knowclust.backends.search.schedule import Iteration
from knowclust.backends.search.weights import Totals, Weights, counted, leak_pair_weights, raise_pair_weight
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.links import CannotLinks, SoftLinks
from knowclust.support.arrays import Bools, Floats, Ints, distinct
from knowclust.support.jit import inline, kernel

MUTABLE = ("is_suspect",)
_HARD, _APART, _TOGETHER, _KINDS = 0, 1, 2, 3


class Links(NamedTuple):
    """Item i's links of one kind are the entries from `starts[3 * i + kind]`. A link has an entry at either end."""

    starts: np.ndarray
    other: np.ndarray
    weights: Weights
    # For each item: its weight over a typical item's, at least 1. Heavy ones need larger steps.
    heaviness: Floats
    is_suspect: Bools  # Whether it may have a violated link whose weight can still rise.
    fixed_violation: float  # Of the links inside items.
    fixed_cost: float


def list_small(term: Bicliques, layout: Layout) -> tuple[CannotLinks, Bicliques]:
    """The cannot-links of the bicliques that stand for few pairs of items, and the other bicliques."""
    if not len(term):
        return CannotLinks(), term
    over_items = layout.contracted(term)
    left, right = over_items.left.sizes, over_items.right.sizes
    is_small = left * right <= layout.tuning.listed_degree * (left + right)
    a, b, origin = over_items.take(is_small).cannot_links()
    row = layout.items.item_labels(np.arange(layout.row_count))
    return CannotLinks(row[a], row[b], origin), term.take(~is_small)


def build(hard: CannotLinks, soft: SoftLinks, layout: Layout) -> Links:
    """Links of one kind between the same two items become one."""
    hard, soft, count = layout.contracted(hard), layout.contracted(soft), len(layout.items)

    def keys(a: Ints, b: Ints) -> Ints:
        return np.minimum(a, b) * count + np.maximum(a, b)

    hard_keys = distinct(keys(hard.a, hard.b))
    soft_keys, which = np.unique(2 * keys(soft.a, soft.b) + soft.same, return_inverse=True)
    a, b = np.divmod(np.r_[hard_keys, soft_keys >> 1], count)
    kind = np.r_[np.full(len(hard_keys), _HARD), _APART + (soft_keys & 1)]
    price = np.r_[np.full(len(hard_keys), np.inf), layout.items.penalty * np.bincount(which, soft.weight)]
    fixed = (
        float(np.count_nonzero((a == b) & (kind == _HARD))),
        float(price[(a == b) & (kind == _APART)].sum()),
    )
    if not (is_open := a != b).all():
        a, b, kind, price = a[is_open], b[is_open], kind[is_open], price[is_open]

    starts, other = np.zeros(_KINDS * count + 1, np.uint32), np.empty(2 * len(a), np.uint32)
    weights = Weights(np.empty(len(other)), np.zeros(len(other)))
    _connect(a, b, kind, price, starts, other, weights.price)
    layout.degree += np.diff(starts[::_KINDS])
    masses = layout.items.weights
    heaviness = np.maximum(masses / max(np.median(masses[:: 1 + count // 1000]), 1e-3 * masses.mean()), 1.0)
    return Links(starts, other, weights, heaviness, np.ones(count, np.bool_), *fixed)


@kernel
def _connect(
    a: Ints, b: Ints, kind: Ints, price: Floats, starts: np.ndarray, other: np.ndarray, prices: Floats
) -> None:
    """A counting sort, into `starts` that are zero."""
    for link in range(len(a)):
        starts[_KINDS * a[link] + kind[link]] += 1
        starts[_KINDS * b[link] + kind[link]] += 1
    for place in range(1, len(starts)):
        starts[place] += starts[place - 1]
    for link in range(len(a)):
        for i, j in ((a[link], b[link]), (b[link], a[link])):
            starts[_KINDS * i + kind[link]] -= 1
            e = starts[_KINDS * i + kind[link]]
            other[e], prices[e] = j, price[link]


@inline
def _entries(t: Links, i: int, first_kind: int, last_kind: int) -> range:
    return range(t.starts[_KINDS * i + first_kind], t.starts[_KINDS * i + last_kind + 1])


@inline
def _is_violated(t: Links, p: Partition, i: int, e: int) -> bool:
    return partition.is_shared(p, p.labels[t.other[e]], p.labels[i]) == (e < t.starts[_KINDS * i + _TOGETHER])


@inline
def propose(t: Links, p: Partition, i: int, out: Deltas, count: int) -> int:
    for e in _entries(t, i, _TOGETHER, _TOGETHER):
        count = partition.propose(out, count, p.labels[t.other[e]])
    return count


@inline
def add_deltas(t: Links, p: Partition, i: int, clusters: Ints, out: Deltas) -> float:
    a, weight = p.labels[i], t.weights.current
    penalty, objective = out.penalty[a], out.objective[a]
    for e in _entries(t, i, _HARD, _HARD):
        out.penalty[p.labels[t.other[e]]] += weight[e]
    for e in _entries(t, i, _APART, _APART):
        out.objective[p.labels[t.other[e]]] += weight[e]
    for e in _entries(t, i, _TOGETHER, _TOGETHER):
        out.objective[p.labels[t.other[e]]] -= weight[e]
    if p.outside >= 0:  # No other term has added to these yet.
        out.penalty[p.outside] = out.objective[p.outside] = 0.0
    forgone = objective - out.objective[a]
    if forgone:
        for c in clusters:
            out.objective[c] += forgone
    p.work[0] += 4 + 0.7 * len(_entries(t, i, _HARD, _TOGETHER))
    return penalty - out.penalty[a]


@inline
def conflict(t: Links, p: Partition, i: int, least_weight: float) -> int:
    p.work[0] += 4 + 0.7 * len(_entries(t, i, _HARD, _TOGETHER))
    for e in _entries(t, i, _HARD, _TOGETHER):
        if _is_violated(t, p, i, e) and t.weights.price[e] > least_weight and not p.locked[t.other[e]]:
            return t.other[e]
    return -1


@inline
def notify(t: Links, p: Partition, active: Activity, i: int, a: int) -> None:
    for e in _entries(t, i, _HARD, _TOGETHER):
        j = t.other[e]
        if _is_violated(t, p, i, e):
            t.is_suspect[i] = t.is_suspect[j] = True
            wake(active, j)
        elif active.preferred[j] == a or active.watched[j] == a:
            wake(active, j)
    p.work[0] += 4 + 1.5 * len(_entries(t, i, _HARD, _TOGETHER))


@inline
def recompute(t: Links) -> None:
    for i in range(len(t.is_suspect)):
        t.is_suspect[i] = True


@inline
def update(t: Links, p: Partition, active: Activity, step: Iteration, totals: Totals) -> Totals:
    leak_pair_weights(t.weights, step)
    work = (0.2 * len(t.other) if step.leak else 0.0) + 0.5 * len(p.labels)
    for i in range(len(p.labels)):
        if t.is_suspect[i] or step.measures:
            can_rise = False
            for e in _entries(t, i, _HARD, _TOGETHER):
                if _is_violated(t, p, i, e):
                    can_rise |= raise_pair_weight(
                        t.weights, e, step, min(t.heaviness[i], t.heaviness[t.other[e]])
                    )
                    totals = counted(totals, t.weights, e, 0.5)
            t.is_suspect[i] = can_rise
            if can_rise:
                wake(active, i)
            work += 5 + len(_entries(t, i, _HARD, _TOGETHER))
    p.work[0] += work
    return Totals(totals.violation + t.fixed_violation, totals.soft_cost + t.fixed_cost, totals.unsettled)
