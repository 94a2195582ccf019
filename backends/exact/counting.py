"""Counting arguments: pigeonhole bounds on the number of clusters, and the bin-packing bounds of Martello and Toth.

They take a SAT solver exponential time. Each reads a few hard rules, so it holds whatever other rules there are.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.argument import either
from knowclust.backends.exact.proofs import count_origins, figure, must_origins, refuted
from knowclust.backends.exact.sum_bounds import ROUNDING, SumBounds
from knowclust.compiler.model.model import Model
from knowclust.compiler.model.term import EACH, CountBound, counted
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.spread import Spread
from knowclust.support.arrays import Ints
from knowclust.support.budget import Budget

_MOST_CELLS = 5_000_000  # Of sums by clusters.


@dataclass(frozen=True)
class CountingTuning:
    entries: int = 32  # So many linear entries, and as many bicliques, get the arguments that read each row.
    crossed_entries: int = 6  # Likewise for the argument that reads each row for each entry and biclique.
    most_per_cluster: int = 7  # An item counts as large if no more than so many of its size fit in a cluster.


def counts_left(model: Model, budget: Budget) -> Ints:
    """The allowed numbers of clusters that counting does not rule out."""
    if model.is_selective:
        return model.counts[model.counts <= model.components.count]
    lower, upper = _tightest(SumBounds(model.hard()), budget.tuned(CountingTuning))
    return model.counts[(model.counts >= lower.least) & (model.counts <= upper.most)]


def refute_by_counting(sums: SumBounds, budget: Budget) -> Answer | None:
    counts, asked, tuning = sums.model.counts, count_origins(sums.model), budget.tuned(CountingTuning)
    lower, upper = _tightest(sums, tuning)
    if lower.least > counts[-1]:
        return refuted("counting", lower.origins + asked, lower.rows, lower.words(counts[-1]))
    if upper.most < counts[0]:
        return refuted("counting", upper.origins + asked, upper.rows, upper.words(counts[0]))
    if counts[np.searchsorted(counts, lower.least)] > upper.most:
        words = (
            f"{lower.have}, {lower.need}, need {counted(int(lower.least), 'cluster')} or more, and "
            f"{upper.have}, {upper.need}, allow {figure(upper.most)} or fewer"
        )
        origins = lower.origins + upper.origins + (asked if lower.least <= upper.most else [])
        return refuted("counting", origins, words=words)
    return _overfull_spread(sums, tuning) or _needed_side(sums, tuning) or _numbered_totals(sums)


def _tightest(sums: SumBounds, tuning: CountingTuning) -> tuple[CountBound, CountBound]:
    """The best proofs from below and from above. Of equals, the first is the plainest."""
    model = sums.model
    bounds = [CountBound(1, model.n, [], counted(model.n, "row"), "at least 1 each")]
    if sums.has_must_links:
        have = f"{counted(model.components.count, 'group')} of rows that must stay together"
        bounds.append(CountBound(1, model.components.count, must_origins(model), have, "at least 1 each"))
    bounds += [bound for term in model.terms for bound in term.count_bounds(model.n)]
    bounds += _from_totals(sums)
    for entry in np.flatnonzero(sums.is_increasing & sums.is_for_each)[: tuning.entries].tolist():
        bounds += [*_from_bin_packing(sums, entry, tuning), *_from_bicliques(sums, entry, tuning)]
    top, bottom = (int(model.counts[-1]), int(model.counts[0])) if len(model.counts) else (model.n, 1)
    lower = max(bounds, key=lambda bound: min(bound.least, top + 1))
    return lower, min(bounds, key=lambda bound: max(bound.most, bottom - 1))


def _from_totals(sums: SumBounds) -> Iterator[CountBound]:
    """The k clusters' values add up to the total. For rules on each cluster, no linear relaxation says more."""
    each = sums.is_for_each
    for sign, bounds, word in ((1, sums.high, "most"), (-1, sums.low, "least")) if len(each) else ():
        total, bound = sign * sums.total - sums.slack, sign * bounds  # total <= k * bound
        with np.errstate(all="ignore"):
            least = np.where(bound > 0, np.ceil(total / bound), np.where(total > 0, math.inf, 1))
            most = np.where(bound < 0, np.floor(total / bound), math.inf)
        least, most = np.where(each, least, 1), np.where(each, most, math.inf)
        for entry in {int(least.argmax()), int(most.argmin())}:
            if sums.linear.lone_sum[entry] >= 0:
                have, names_k = sums.amount(entry, sums.total[entry]), True
                need = f"at {word} {sums.shown(entry, bounds[entry])} each"
            else:
                have, names_k = "all the rows together break the bound", bool(least[entry] <= sums.model.n)
                need = "so one of those must too" if names_k else "so some cluster must too"
            origins, rows = [int(sums.origin[entry])], sums.named_rows(entry)
            yield CountBound(least[entry], most[entry], origins, have, need, rows, names_k)


def _from_bin_packing(sums: SumBounds, entry: int, tuning: CountingTuning) -> Iterator[CountBound]:
    """Components cannot be cut: few large ones fit together, a surplus is wasted, and sums go in steps."""
    low, high, heaviest, total = sums.low[entry], sums.high[entry], sums.heaviest[entry], sums.total[entry]
    if sums.linear.is_count[entry] and heaviest <= 1:
        return
    values, noun = sums.component_values(entry), "group" if sums.has_must_links else "row"
    have, origins = sums.amount(entry, total), [int(sums.origin[entry]), *must_origins(sums.model)]
    above = "of more than" if sums.is_size(entry) else either("of more than", "with {what} above")
    for fit in range(1, tuning.most_per_cluster + 1):
        if heaviest > (large := high / (fit + 1) * (1 + ROUNDING)) > 0:
            count = int((values > large).sum())
            many = f"{counted(count, noun)} {above} {figure(high / (fit + 1))}"
            yield CountBound(math.ceil(count / fit), math.inf, origins, many, f"at most {fit} each")
    if heaviest > low > 0:
        most = math.floor(np.minimum(values, low).sum() / low * (1 + ROUNDING))
        need = f"at least {sums.shown(entry, low)} each, and enough to go round only {most:,}"
        yield CountBound(1, most, origins, have, need, sums.named_rows(entry))
    if 1 < heaviest < 2**53 and all(
        (part == np.rint(part)).all() and (step := int(np.gcd.reduce(part.astype(np.int64)))) > 1
        for part in (values[:64], values)
    ):
        have = f"{have} in multiples of {step:,}"
        if step <= high < math.inf:
            top = high // step * step
            least = math.ceil(total / top * (1 - ROUNDING))
            yield CountBound(least, math.inf, origins, have, f"at most {figure(top)} each")
        if 0 < low < math.inf:
            bottom = -(-low // step) * step
            most = math.floor(total / bottom * (1 + ROUNDING))
            yield CountBound(1, most, origins, have, f"at least {figure(bottom)} each")


def _from_bicliques(sums: SumBounds, entry: int, tuning: CountingTuning) -> Iterator[CountBound]:
    """The two sides of a biclique fill clusters of their own, and each may leave one part empty."""
    counts, bicliques, high = sums.model.counts, sums.model[Bicliques], sums.high[entry]
    is_tight = 0 < high < math.inf and len(counts) and sums.total[entry] / high + 1 > counts[-1]
    if not (is_tight and len(bicliques)):
        return
    values = sums.row_values(entry)
    for index in range(min(len(bicliques), tuning.entries)):
        totals = [float(values[side[index]].sum()) for side in (bicliques.left, bicliques.right)]
        least = sum(max(1, math.ceil(total / high * (1 - ROUNDING))) for total in totals)
        have = f"{sums.amount(entry, totals[0])} apart from {sums.amount(entry, totals[1])}"
        origins = [int(sums.origin[entry]), int(bicliques.origin[index])]
        yield CountBound(least, math.inf, origins, have, f"at most {sums.shown(entry, high)} each")


def _overfull_spread(sums: SumBounds, tuning: CountingTuning) -> Answer | None:
    """A set that may be in only a few clusters must fit into them."""
    spread, is_cap = sums.model[Spread], sums.is_increasing & sums.is_for_each & (sums.high < math.inf)
    for entry in np.flatnonzero(is_cap)[: tuning.entries].tolist() if len(spread) else ():
        values, high = sums.row_values(entry), sums.high[entry]
        totals = np.bincount(spread.rows.owners, values[spread.rows.members], len(spread))
        for over in np.flatnonzero((totals - sums.slack[entry] > spread.most * high) & (totals > 0))[:1]:
            words = (
                f"{sums.amount(entry, totals[over])} to go in {counted(spread.most[over], 'cluster')}, "
                f"at most {sums.shown(entry, high)} each"
            )
            return refuted("counting", [sums.origin[entry], spread.origin[over]], spread.rows[over], words)
    return None


def _needed_side(sums: SumBounds, tuning: CountingTuning) -> Answer | None:
    """A cluster with a row from one side of a biclique must meet each bound with no row from the other."""
    bicliques, studied = sums.model[Bicliques], tuning.crossed_entries
    needs_rows = sums.is_for_each & ~sums.linear.is_size & (~sums.is_increasing | (sums.low > 0))
    for entry in np.flatnonzero(needs_rows)[:studied].tolist() if len(bicliques) else ():
        values, slack, sides = sums.row_values(entry), sums.slack[entry], (bicliques.left, bicliques.right)
        for index, side in itertools.product(range(min(len(bicliques), studied)), sides):
            rest = np.delete(values, side[index])
            most = rest[rest > 0].sum() or rest.max(initial=-math.inf)
            least = rest[rest < 0].sum() or rest.min(initial=math.inf)
            if most + slack < sums.low[entry] or least - slack > sums.high[entry]:
                words = "every cluster needs rows from a set that some other rows must be apart from"
                return refuted("counting", [sums.origin[entry], bicliques.origin[index]], words=words)
    return None


def _numbered_totals(sums: SumBounds) -> Answer | None:
    """With a bound of its own on each of k clusters, the bounds must still add up around the total."""
    model, cluster = sums.model, sums.linear.cluster
    if len(model.counts) > 1 or sums.is_for_each.all():
        return None
    k, of_same_sum = model.k, defaultdict(list)
    for entry in np.flatnonzero(sums.is_increasing & (cluster < k)).tolist():
        key = () if sums.is_size(entry) else (sums.rows(entry).tobytes(), sums.coefficients(entry).tobytes())
        of_same_sum[key].append(entry)
    # Where each of many clusters has a sum of its own, those that several share say the most.
    for key, entries in sorted(of_same_sum.items(), key=lambda each: -len(each[1]))[: 1 + _MOST_CELLS // k]:
        first, total, slack = entries[0], sums.total[entries[0]], sums.slack[entries[0]]
        low, high = np.full(k, 0.0 if key else 1.0), np.full(k, total + slack)
        for entry in entries:
            where = slice(None) if cluster[entry] == EACH else cluster[entry]
            low[where] = np.maximum(low[where], sums.low[entry])
            high[where] = np.minimum(high[where], sums.high[entry])
        if low.sum() > total + slack:
            need = f"at least {figure(low.sum())} in all"
        elif high.sum() < total - slack:
            need = f"room for {figure(high.sum())} in all"
        elif (crossed := np.flatnonzero(low > high)).size:
            need = f"at least {figure(low[crossed[0]])} and at most {figure(high[crossed[0]])} in cluster {crossed[0]}"
        else:
            continue
        words = f"{sums.amount(first, total)}, {counted(k, 'cluster')}, {need}"
        origins = [*sums.origin[entries], *count_origins(model)]
        return refuted("counting", origins, sums.named_rows(first), words)
    return None
