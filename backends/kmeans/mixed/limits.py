"""Linear rules over many rows, gathered into tables by cluster so that they can be steered by prices."""

from dataclasses import dataclass, replace

import numpy as np

from knowclust.backends.kmeans.mixed.state import HARD_STEP
from knowclust.compiler.parts import ClusterRules, Shape
from knowclust.support.arrays import Bools, Floats, Ints, Sparse

_MOST_RULES = 4000
_ENTRIES = 20_000_000  # In all, or this many for each row if that is more. Other rules are left as formulas.
_ENTRIES_A_ROW = 24


@dataclass(frozen=True, eq=False)
class Limits:
    """The tables of `Model` that bear these names."""

    taken: Bools  # Which of the cluster rules these are.
    keys: list[bytes]  # Tell a limit apart from others, whichever other rules are there.
    rows: Sparse  # What each row adds to each limit.
    low: Floats
    high: Floats
    rate: Floats
    under: Floats
    over: Floats
    grain: Floats


def is_large(rows: Ints, k: int) -> Bools:
    """Whether a tally of so many rows may have a sum kept for every cluster."""
    return 4 * rows >= k


def gather_limits(rules: ClusterRules, n: int, k: int, penalty: float) -> Limits:
    """Hard rules on one quantity share a limit, and so do soft ones on different clusters."""
    atoms, roots = rules.atoms, rules.formulas.roots
    support = np.zeros(len(rules), np.int64)
    single = roots >= 0
    support[single] = np.minimum(atoms.terms.totals(rules.tallies.sizes[atoms.terms.members]), n)[
        roots[single]
    ]
    fit = single & is_large(support, k) & ((rules.shape != Shape.CLIQUE) | (support > k))
    fit[fit] = atoms.unit[roots[fit]] > 0
    chosen = np.flatnonzero(fit)
    chosen = chosen[np.argsort(-support[chosen], kind="stable")[:_MOST_RULES]]

    taken, room = np.zeros(len(rules), np.bool_), max(_ENTRIES, _ENTRIES_A_ROW * n)
    places: dict[tuple[bytes, bytes, bool], int] = {}
    rows: list[Sparse] = []
    keys: list[bytes] = []
    tables: list[Floats] = []
    for f in chosen:
        atom, weight = roots[f], rules.formulas.weight[f]
        where = slice(None) if rules.cluster[f] < 0 else slice(rules.cluster[f], rules.cluster[f] + 1)
        hard = bool(np.isinf(weight))
        key = (atoms.terms[atom].tobytes(), atoms.terms.values_of(atom).tobytes(), hard)
        if key not in places or (not hard and tables[places[key]][2, where].any()):
            if support[f] > room:
                continue
            room, places[key] = room - support[f], len(rows)
            rows.append(_combined(rules, atom))
            keys.append(
                np.r_[rules.formulas.origin[f], rows[-1].members[:64], rows[-1].values[:64]].tobytes()
            )
            tables.append(
                np.repeat([[-np.inf], [np.inf], [weight if hard else 0.0], [0.0], [0.0]], k, axis=1)
            )
        taken[f] = True
        low, high, rate, under, over = tables[places[key]][:, where]
        np.maximum(low, atoms.low[atom], out=low)
        np.minimum(high, atoms.high[atom], out=high)
        if not hard:
            target, step = atoms.target[atom], atoms.step[atom] / atoms.unit[atom]
            rate[:] = weight * penalty * atoms.unit[atom]
            under[:] = step + (target - atoms.low[atom] if np.isfinite(atoms.low[atom]) else 0.0)
            over[:] = step + (atoms.high[atom] - target if np.isfinite(atoms.high[atom]) else 0.0)

    grain = np.array([np.abs(row.values).mean() if len(row.values) else 1.0 for row in rows])
    low, high, rate, under, over = np.stack(tables, axis=1) if tables else np.zeros((5, 0, k))
    under, over = (np.where(np.isinf(rate), HARD_STEP * grain[:, None], side) for side in (under, over))
    limits = Limits(taken, keys, Sparse.stack(rows), low, high, rate, under, over, grain)
    return limits if (np.abs(np.log10(grain)) < 30).all() else _in_grains(limits)


@np.errstate(over="ignore")
def _in_grains(limits: Limits) -> Limits:
    """Scaled by powers of two, which round nothing. Prices square the amounts, and extreme ones would not bear it."""
    power = 1 - np.frexp(limits.grain)[1]
    rows = replace(limits.rows, values=np.ldexp(limits.rows.values, power[limits.rows.owners]))
    tables = {
        name: np.ldexp(getattr(limits, name), power[:, None]) for name in ("low", "high", "under", "over")
    }
    rate = np.ldexp(limits.rate, -power[:, None])
    return replace(limits, rows=rows, rate=rate, grain=np.ldexp(limits.grain, power), **tables)


def _combined(rules: ClusterRules, atom: int) -> Sparse:
    """What each row adds to an atom's value."""
    terms, coefficients, tallies = rules.atoms.terms[atom], rules.atoms.terms.values_of(atom), rules.tallies
    if len(terms) == 1:
        rows, values = tallies[terms[0]], tallies.values_of(terms[0]) * coefficients[0]
    else:
        parts = tallies.take(terms)
        sums = np.bincount(parts.members, parts.values * np.repeat(coefficients, parts.sizes))
        rows = np.flatnonzero(sums)
        values = sums[rows]
    return Sparse(np.array([0, len(rows)]), rows, values)
