"""The linear constraints on many rows, gathered into tables by cluster for the augmented Lagrangian.

A constraint is one weighted sum of rows, with a lower and an upper bound in each cluster. "Many" is `Layout.is_large`.
`kernels/lagrangian.py` prices them, and the term's other entries go to `kernels/formulas.py`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knowclust.backends.search.layout import Layout
from knowclust.backends.search.weights import HARD_STEP
from knowclust.compiler.model.term import EACH
from knowclust.compiler.terms import linear
from knowclust.compiler.terms.linear import Linear
from knowclust.support.arrays import Bools, Floats, Ints, Sparse


class Bounds(NamedTuple):
    """Tables of constraints by clusters. Beyond a bound, the cost is `price` times the excess plus a step."""

    low: Floats
    high: Floats
    price: Floats  # Infinite if hard.
    step_under: Floats
    step_over: Floats
    tolerance: Floats  # An excess up to this is penalised, but is no violation.


@dataclass(frozen=True, eq=False)
class LinearConstraints:
    taken: Bools  # Which entries of the term are here. The others are left to the formulas.
    origin: Ints
    rows: Sparse  # Each constraint's coefficients.
    unit: Floats  # A typical one of those.
    bounds: Bounds
    rows_a_cluster: Floats  # How many rows of each an average cluster holds.

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def is_count(self) -> Bools:
        return self.rows.totals(self.rows.values != 1) == 0

    @property
    def keys(self) -> list[tuple[int, int]]:
        """They tell the constraints apart, whichever other statements there are."""
        return [(int(origin), int((self.origin[:q] == origin).sum())) for q, origin in enumerate(self.origin)]


def support(term: Linear, n: int) -> Ints:
    """How many rows each entry depends on, at most."""
    return np.minimum(term.factors.totals(term.coefficients.sizes[term.factors.members]), n).astype(np.int64)


def gather(term: Linear, layout: Layout) -> LinearConstraints:
    """Hard entries on one quantity become one constraint, and so do soft ones on different clusters."""
    k, tuning, stated, sizes = layout.k, layout.tuning, term.bounds, support(term, layout.row_count)
    chosen = np.flatnonzero(layout.is_large(sizes) & (stated.unit > 0))
    chosen = chosen[np.argsort(-sizes[chosen], kind="stable")[: tuning.most_constraints]]
    taken, room = (
        np.zeros(len(term), np.bool_),
        max(tuning.coefficients, tuning.coefficients_a_row * layout.row_count),
    )
    places: dict[tuple[bytes, bytes, bool], int] = {}
    firsts: list[int] = []
    tables: list[Floats] = []
    for entry, cluster, is_hard in zip(
        chosen.tolist(), term.cluster[chosen], term.is_hard[chosen], strict=True
    ):
        where = slice(k - (layout.outside >= 0)) if cluster == EACH else slice(cluster, cluster + 1)
        key = term.factors[entry].tobytes(), term.factors.values_of(entry).tobytes(), bool(is_hard)
        if key not in places or (not is_hard and Bounds(*tables[places[key]]).price[where].any()):
            if sizes[entry] > room:
                continue
            room, places[key] = room - sizes[entry], len(firsts)
            firsts.append(entry)
            tables.append(np.outer([-np.inf, np.inf, np.inf if is_hard else 0, 0, 0, 0], np.ones(k)))
        taken[entry], line = True, Bounds(*tables[places[key]][:, where])
        low, high, target, unit = (x[entry] for x in (stated.low, stated.high, stated.target, stated.unit))
        line.low[:], line.high[:] = np.maximum(line.low, low), np.minimum(line.high, high)
        if not is_hard:
            line.price[:] = term.weight[entry] * layout.items.penalty * unit
            line.step_under[:] = stated.step[entry] / unit + (target - low if np.isfinite(low) else 0.0)
            line.step_over[:] = stated.step[entry] / unit + (high - target if np.isfinite(high) else 0.0)

    first_entries = term.take(np.array(firsts, np.int64))
    rows = Sparse.stack([first_entries.take(np.array([q])).row_values() for q in range(len(firsts))])
    typical = np.array([np.abs(rows.values_of(q)).mean() if rows.sizes[q] else 1.0 for q in range(len(rows))])
    bounds = Bounds(*(np.stack(tables, axis=1) if tables else np.zeros((len(Bounds._fields), 0, k))))
    for step in (bounds.step_under, bounds.step_over):
        np.copyto(step, HARD_STEP * typical[:, None], where=np.isinf(bounds.price))
    constraints = LinearConstraints(taken, first_entries.origin, rows, typical, bounds, rows.sizes / k)
    _tighten(constraints)
    return constraints if (np.abs(np.log10(typical)) < 30).all() else _rescaled(constraints)


def with_total(
    constraints: LinearConstraints, stated: linear.Bounds, price: float, unit: float, origin: int
) -> LinearConstraints:
    """With one more, on a total over all the clusters. It has no rows, and another kernel keeps its sum in cluster 0."""
    line = Bounds(*np.outer([-np.inf, np.inf, price, 0, 0, 0], np.ones(constraints.bounds.low.shape[1])))
    high, target, step = stated.high[0], stated.target[0], stated.step[0] / stated.unit[0]
    line.high[0], line.step_over[0] = high, HARD_STEP * unit if np.isinf(price) else step + high - target
    return LinearConstraints(
        constraints.taken,
        np.r_[constraints.origin, origin],
        Sparse.stack([constraints.rows, Sparse(np.zeros(2, np.int64))]),
        np.r_[constraints.unit, unit],
        Bounds(*map(np.vstack, zip(constraints.bounds, line, strict=True))),
        np.r_[constraints.rows_a_cluster, max(high / unit, 1.0)],
    )


@np.errstate(over="ignore", invalid="ignore")
def _tighten(constraints: LinearConstraints) -> None:
    """Bound propagation on hard counts: a cluster holds at least what the others cannot, and at most what they leave.

    So where one cluster has too many, another is penalised for too few, and attracts them.
    """
    bounds, rows = constraints.bounds, constraints.rows
    is_count = constraints.is_count[:, None] & np.isinf(bounds.price)
    low, high = np.ceil(bounds.low).clip(0), np.floor(bounds.high).clip(None, rows.sizes[:, None])
    least, most = (rows.sizes[:, None] - x.sum(axis=1, keepdims=True) + x for x in (high, low))
    np.copyto(bounds.low, least, where=is_count & (low < least) & (least <= high))
    np.copyto(bounds.high, most, where=is_count & (low <= most) & (most < high))


@np.errstate(over="ignore")
def _rescaled(constraints: LinearConstraints) -> LinearConstraints:
    """By powers of two, which round nothing. Penalties square the amounts, which could overflow or vanish."""
    power = 1 - np.frexp(constraints.unit)[1]
    rows = replace(constraints.rows, values=np.ldexp(constraints.rows.values, power[constraints.rows.owners]))
    bounds = Bounds(*(np.ldexp(table, power[:, None]) for table in constraints.bounds))
    bounds = bounds._replace(price=np.ldexp(constraints.bounds.price, -power[:, None]))
    return replace(constraints, rows=rows, unit=np.ldexp(constraints.unit, power), bounds=bounds)
