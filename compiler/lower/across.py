"""Lowers the rules that look across clusters: separation, nearest and spread."""

import math

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bind.scope import MAX_EXPANSION
from knowclust.compiler.bound import TOLERANCE, Rule, each_turn
from knowclust.compiler.formulas import HARD
from knowclust.compiler.lower.forest import origins_of, weights_of
from knowclust.compiler.lower.pairs import never
from knowclust.compiler.normal import NormalForm
from knowclust.compiler.parts import Links, Reach, Spreads
from knowclust.grammar.errors import Error
from knowclust.support.arrays import Bools, Floats, Ints, Sets
from knowclust.support.geometry.queries import spanning_links


def greatest_allowed(bounds: Floats, strict: bool) -> Floats:
    """The greatest value that is at most a bound, or below it, with rounding allowed for."""
    slack = TOLERANCE * np.abs(bounds)
    return np.nextafter(bounds - slack, -np.inf) if strict else bounds + slack


def first_of_each(chosen: Bools, *keys: Ints) -> Bools:
    """The chosen items, less those whose keys repeat an earlier one's. A loop over rows meets each group many times."""
    which = np.flatnonzero(chosen)
    which = which[np.lexsort([key[which] for key in keys])]
    first = chosen.copy()
    first[which[1:][np.all([key[which[1:]] == key[which[:-1]] for key in keys], axis=0)]] = False
    return first


def check_listing(sizes: Ints, n: int) -> None:
    """Turns share their sets when they are bound, but each lists its own from here on."""
    if (listed := int(sizes.sum())) > max(MAX_EXPANSION, 2 * n):
        message = f"a loop's sets expand to {listed:,} rows in all, and the limit is {MAX_EXPANSION:,}"
        raise Error(
            message, help="say it once of whole sets, or loop over `values(COLUMN)` and not over rows"
        )


def together(sets: Sets, origin: Ints) -> Links:
    """Must-links from the first row of each set to its others."""
    owners = sets.owners
    first = sets.members[sets.starts[owners]]
    return Links(first, sets.members, origin[owners]).take(first != sets.members)


def lower_reach(rule: Rule, body: bound.Separation | bound.Nearest, n: int, k: int | None) -> NormalForm:
    is_separation, origin = isinstance(body, bound.Separation), int(rule.origin[0])
    # Rows are too close for `separation >= D` where they are below D apart.
    limits, which = np.unique(
        greatest_allowed(each_turn(body.bound.at(k), rule.turns), body.strict != is_separation),
        return_inverse=True,
    )
    if rule.weight is None:
        limits, weights = limits[[-1 if is_separation else 0]], np.array([HARD])
    else:
        weights = np.bincount(which, each_turn(rule.weight, rule.turns))
    reaches = tuple(
        Reach(body.space, body.space.to_line(limit), weight, origin)
        for limit, weight in zip(limits.tolist(), weights.tolist(), strict=True)
        if weight > 0 and (limit >= 0 or not is_separation)
    )
    if not is_separation:
        return NormalForm(n, neighbours=tuple(reach for reach in reaches if not math.isinf(reach.reach)))
    if rule.weight is not None or not reaches:
        return NormalForm(n, separations=reaches)
    a, b = spanning_links(body.space.dense, reaches[0].reach)
    return NormalForm(n, must=Links(a, b, np.full(len(a), origin)))


def lower_spread(rule: Rule, body: bound.Spread, n: int, k: int | None) -> NormalForm:
    turns = np.arange(rule.turns)
    limit = each_turn(body.bound.at(k), rule.turns)
    most = np.clip(np.floor(greatest_allowed(limit, body.strict)), -1, n).astype(np.int64)
    weight, sizes = weights_of(rule, turns), each_turn(body.rows.sizes, rule.turns)
    of_turn, matters = each_turn(body.rows.of_turn, rule.turns), (sizes > most) & (weight > 0)
    if rule.weight is None:
        matters = first_of_each(matters, origins_of(rule, turns), of_turn, most)
    turns = turns[matters]
    check_listing(sizes[turns], n)
    rows = body.rows.sets.take(of_turn[turns])
    spreads = Spreads(rows, most[turns], limit[turns] - body.strict, weight[turns], origins_of(rule, turns))
    if rule.weight is not None:
        return NormalForm(n, spreads=spreads)
    blocks = spreads.take(spreads.most == 1)
    return NormalForm(
        n,
        count_rules=never(spreads.origin[spreads.most < 1]),
        must=together(blocks.rows, blocks.origin),
        spreads=spreads.take(spreads.most > 1),
    )
