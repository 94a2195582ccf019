"""Counting arguments. They are pigeonhole formulas to a SAT solver, and arithmetic here."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from knowclust.backends.answer import Answer
from knowclust.backends.argument import either
from knowclust.backends.exact.limits import ROUNDING, Limits
from knowclust.backends.exact.proofs import count_origins, counted, figure, must_origins, refuted
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import SIZE
from knowclust.support.arrays import Ints, distinct

_STUDIED = 32  # Only so many limits, and as many bicliques, get the arguments that look at each block.
_SIDED = 6  # Likewise for the argument that looks at each row for each limit and biclique.
_SHARES = 8  # Blocks are counted as large down to this fraction of a cluster.


@dataclass(frozen=True, eq=False)
class Bound:
    """A proof that k is from `least` to `most`. It reads "`have`, k clusters, `need`"."""

    least: float
    most: float
    origins: list[int]
    have: str
    need: str
    rows: Ints | None = None
    names_k: bool = True

    def words(self, k: int) -> str:
        return ", ".join([self.have, *[counted(k, "cluster")] * self.names_k, self.need])


def tightest(form: NormalForm, limits: Limits | None) -> tuple[Bound, Bound]:
    """The best proofs from below and from above. Of equals, the first is the plainest."""
    bounds = [Bound(1, form.n, [], counted(form.n, "row"), "at least 1 each")]
    if len(form.must):
        have = f"{counted(form.blocks.count, 'group')} of rows that must stay together"
        bounds.append(Bound(1, form.blocks.count, must_origins(form), have, "at least 1 each"))
    bounds += _from_confined(form)
    if limits is not None:
        bounds += _from_totals(limits)
        for limit in np.flatnonzero(limits.additive & (limits.cluster < 0))[:_STUDIED].tolist():
            bounds += _from_blocks(limits, limit)
            bounds += _from_sides(limits, limit)
    top, bottom = (int(form.counts[-1]), int(form.counts[0])) if len(form.counts) else (form.n, 1)
    floor = max(bounds, key=lambda bound: min(bound.least, top + 1))
    return floor, min(bounds, key=lambda bound: max(bound.most, bottom - 1))


def counts_left(form: NormalForm) -> Ints:
    """The allowed numbers of clusters that counting does not rule out."""
    floor, ceiling = tightest(form, Limits.of(form) if len(form.cluster_rules) else None)
    return form.counts[(form.counts >= floor.least) & (form.counts <= ceiling.most)]


def refute_by_counting(form: NormalForm, limits: Limits | None) -> Answer | None:
    counts, asked = form.counts, count_origins(form)
    floor, ceiling = tightest(form, limits)
    if floor.least > counts[-1]:
        return refuted("counting", floor.origins + asked, floor.rows, floor.words(counts[-1]))
    if ceiling.most < counts[0]:
        return refuted("counting", ceiling.origins + asked, ceiling.rows, ceiling.words(counts[0]))
    if counts[np.searchsorted(counts, floor.least)] > ceiling.most:
        words = (
            f"{floor.have}, {floor.need}, need {counted(floor.least, 'cluster')} or more, and "
            f"{ceiling.have}, {ceiling.need}, allow {figure(ceiling.most)} or fewer"
        )
        origins = floor.origins + ceiling.origins + (asked if floor.least <= ceiling.most else [])
        return refuted("counting", origins, words=words)
    if limits is None:
        return None
    answer = _from_spreads(limits) or _from_one_side(limits)
    return answer or (_from_numbered(limits, form.k) if len(counts) == 1 else None)


def plain_amount(limits: Limits, limit: int, value: float) -> str:
    return counted(value, "row") if limits.of_rows[limit] else f"a total of {figure(value)}"


def amount(limits: Limits, limit: int, value: float) -> str:
    """The same, with a place for the name of what the limit counts."""
    named = (
        ""
        if limits.tally[limit] == SIZE
        else either("", " of {what}" if limits.of_rows[limit] else " in {what}")
    )
    return plain_amount(limits, limit, value) + named


def shown_bound(limits: Limits, limit: int, bound: float) -> str:
    """A bound without the tolerance that was folded into it."""
    target = limits.form.cluster_rules.atoms.target[limits.atom[limit]]
    return figure(target if abs(target - bound) <= 1e-6 * abs(target) else bound)


def _from_totals(limits: Limits) -> Iterator[Bound]:
    """The k clusters' values add up to the total. For rules on each cluster, no linear relaxation says more."""
    each = limits.cluster < 0
    for sign, bounds, word in ((1, limits.high, "most"), (-1, limits.low, "least")):
        total, bound = sign * limits.total - limits.slack, sign * bounds  # total <= k * bound
        with np.errstate(all="ignore"):
            least = np.where(bound > 0, np.ceil(total / bound), np.where(total > 0, math.inf, 1))
            most = np.where(bound < 0, np.floor(total / bound), math.inf)
        least, most = np.where(each, least, 1), np.where(each, most, math.inf)
        for limit in {int(least.argmax()), int(most.argmin())} if len(each) else ():
            names_k = limits.tally[limit] >= 0 or least[limit] <= limits.form.n
            have = "all the rows together break the bound"
            need = "so one of those must too" if names_k else "so some cluster must too"
            if limits.tally[limit] >= 0:
                have = amount(limits, limit, limits.total[limit])
                need = f"at {word} {shown_bound(limits, limit, bounds[limit])} each"
            origins = [int(limits.origin[limit])]
            yield Bound(
                least[limit], most[limit], origins, have, need, limits.named_rows(limit), bool(names_k)
            )


def _from_confined(form: NormalForm) -> Iterator[Bound]:
    """Sets that may reach only a few clusters leave the other clusters to the other rows."""
    spreads = form.spreads.take(np.isinf(form.spreads.weight) & (form.spreads.most < form.spreads.rows.sizes))
    if not len(spreads):
        return
    tightest_one = spreads.take(np.array([(spreads.most - spreads.rows.sizes).argmin()]))
    for some in (tightest_one, spreads):
        is_free = np.ones(form.n, np.bool_)
        is_free[some.rows.members] = False
        free, reached = int(is_free.sum()), int(some.most.sum())
        have = f"{counted(form.n - free, 'row')} in at most {counted(reached, 'cluster')}"
        have += f" and {counted(free, 'other row')}" * (free > 0)
        yield Bound(1, reached + free, distinct(some.origin).tolist(), have, "at least 1 each")


def _from_blocks(limits: Limits, limit: int) -> Iterator[Bound]:
    """Blocks cannot be cut: few large ones fit together, a surplus is wasted, and sums go in steps."""
    form, low, high, heaviest = limits.form, limits.low[limit], limits.high[limit], limits.heaviest[limit]
    if limits.of_rows[limit] and heaviest <= 1:
        return
    values, total, noun = (
        limits.block_values(limit),
        limits.total[limit],
        "group" if len(form.must) else "row",
    )
    have, origins = amount(limits, limit, total), [int(limits.origin[limit]), *must_origins(form)]
    above = "of more than" if limits.tally[limit] == SIZE else either("of more than", "with {what} above")
    for fit in range(1, _SHARES):
        if heaviest > (large := high / (fit + 1) * (1 + ROUNDING)) > 0:
            count = int((values > large).sum())
            many = f"{counted(count, noun)} {above} {figure(high / (fit + 1))}"
            yield Bound(math.ceil(count / fit), math.inf, origins, many, f"at most {fit} each")
    if heaviest > low > 0:
        most = math.floor(np.minimum(values, low).sum() / low * (1 + ROUNDING))
        need = f"at least {shown_bound(limits, limit, low)} each, and enough to go round only {most:,}"
        yield Bound(1, most, origins, have, need, limits.named_rows(limit))
    if 1 < heaviest < 2**53 and all(
        (part == np.rint(part)).all() and (step := int(np.gcd.reduce(part.astype(np.int64)))) > 1
        for part in (values[:64], values)
    ):
        have = f"{have} in multiples of {step:,}"
        if step <= high < math.inf:
            top = high // step * step
            yield Bound(
                math.ceil(total / top * (1 - ROUNDING)),
                math.inf,
                origins,
                have,
                f"at most {figure(top)} each",
            )
        if 0 < low < math.inf:
            bottom = -(-low // step) * step
            yield Bound(
                1,
                math.floor(total / bottom * (1 + ROUNDING)),
                origins,
                have,
                f"at least {figure(bottom)} each",
            )


def _from_sides(limits: Limits, limit: int) -> Iterator[Bound]:
    """The two sides of a biclique fill clusters of their own, and each may leave one part empty."""
    form, high = limits.form, limits.high[limit]
    if not (0 < high < math.inf and len(form.counts) and limits.total[limit] / high + 1 > form.counts[-1]):
        return
    values, sides = np.zeros(form.n), form.bicliques
    values[limits.rows(limit)] = limits.row_values(limit)
    for index in range(min(len(sides), _STUDIED)):
        totals = [float(values[side[index]].sum()) for side in (sides.left, sides.right)]
        least = sum(max(1, math.ceil(total / high * (1 - ROUNDING))) for total in totals)
        have = f"{amount(limits, limit, totals[0])} apart from {amount(limits, limit, totals[1])}"
        origins = [int(limits.origin[limit]), int(sides.origin[index])]
        yield Bound(least, math.inf, origins, have, f"at most {shown_bound(limits, limit, high)} each")


def _from_spreads(limits: Limits) -> Answer | None:
    """A set that may reach only a few clusters must fit into them."""
    form, spreads = limits.form, limits.form.spreads
    capped = limits.additive & (limits.cluster < 0) & (limits.high < math.inf)
    for limit in np.flatnonzero(capped)[:_STUDIED].tolist() if len(spreads) else ():
        values, high = np.zeros(form.n), limits.high[limit]
        values[limits.rows(limit)] = limits.row_values(limit)
        totals = np.bincount(spreads.rows.owners, values[spreads.rows.members], len(spreads))
        over = np.isinf(spreads.weight) & (totals - limits.slack[limit] > spreads.most * high)
        for spread in np.flatnonzero(over & (totals > 0))[:1]:
            words = (
                f"{amount(limits, limit, totals[spread])} to go in {counted(spreads.most[spread], 'cluster')}, "
                f"at most {shown_bound(limits, limit, high)} each"
            )
            return refuted(
                "counting", [limits.origin[limit], spreads.origin[spread]], spreads.rows[spread], words
            )
    return None


def _from_one_side(limits: Limits) -> Answer | None:
    """A cluster with a row from one side of a biclique must meet each bound with no row from the other."""
    form, sides = limits.form, limits.form.bicliques
    tallies, terms = form.cluster_rules.tallies, form.cluster_rules.atoms.terms
    needy = (limits.cluster < 0) & (limits.tally != SIZE) & (~limits.additive | (limits.low > 0))
    for limit in np.flatnonzero(needy)[:_SIDED].tolist() if len(sides) else ():
        values, atom, slack = np.zeros(form.n), limits.atom[limit], limits.slack[limit]
        for tally, factor in zip(terms[atom], terms.values_of(atom), strict=True):
            values[tallies[tally]] += factor * tallies.values_of(tally)
        for index, side in itertools.product(range(min(len(sides), _SIDED)), (sides.left, sides.right)):
            rest = np.delete(values, side[index])
            most = rest[rest > 0].sum() or rest.max(initial=-math.inf)
            least = rest[rest < 0].sum() or rest.min(initial=math.inf)
            if most + slack < limits.low[limit] or least - slack > limits.high[limit]:
                words = "every cluster needs rows from a set that some other rows must be apart from"
                return refuted("counting", [limits.origin[limit], sides.origin[index]], words=words)
    return None


def _from_numbered(limits: Limits, k: int) -> Answer | None:
    """With a bound of its own on each cluster, the bounds must still add up around the total."""
    form = limits.form
    if not (limits.cluster >= 0).any():
        return None
    alike = defaultdict(list)
    for limit in np.flatnonzero(limits.additive & (limits.cluster < k)).tolist():
        key = (
            ()
            if limits.tally[limit] == SIZE
            else (limits.rows(limit).tobytes(), limits.row_values(limit).tobytes())
        )
        alike[key].append(limit)
    for key, group in alike.items():
        first, total, slack = group[0], limits.total[group[0]], limits.slack[group[0]]
        low, high = np.full(k, 0.0 if key else 1.0), np.full(k, total + slack)
        for limit in group:
            where = slice(None) if limits.cluster[limit] < 0 else limits.cluster[limit]
            low[where] = np.maximum(low[where], limits.low[limit])
            high[where] = np.minimum(high[where], limits.high[limit])
        if low.sum() > total + slack:
            need = f"at least {figure(low.sum())} in all"
        elif high.sum() < total - slack:
            need = f"room for {figure(high.sum())} in all"
        elif (crossed := np.flatnonzero(low > high)).size:
            need = f"at least {figure(low[crossed[0]])} and at most {figure(high[crossed[0]])} in cluster {crossed[0]}"
        else:
            continue
        words = f"{amount(limits, first, total)}, {counted(k, 'cluster')}, {need}"
        return refuted(
            "counting", [*limits.origin[group], *count_origins(form)], limits.named_rows(first), words
        )
    return None
