"""How much room each hard statement leaves: the least margin of any of its bounds, in the bound's own units."""

from collections.abc import Iterator

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import Rule, at_turns, each_turn
from knowclust.compiler.program import Program
from knowclust.compiler.verify import distances
from knowclust.compiler.verify.clustering import DENSE_CELLS, Clustering
from knowclust.compiler.verify.misses import Evaluator
from knowclust.compiler.verify.quantities import required_leaves

Margin = tuple[float, str]  # And the quantity that it is a margin on.


def slacks(program: Program, clustering: Clustering) -> dict[int, Margin]:
    """By origin. Links and either-or formulas just hold or fail, so they have none."""
    evaluator = Evaluator(clustering)
    least: dict[int, Margin] = {}
    for rule in program.rules:
        if rule.weight is None and len(rule.origin) == 1:
            for margin in _margins(rule, evaluator):
                least[int(rule.origin[0])] = min(margin, least.get(int(rule.origin[0]), margin))
    return least


def _margins(rule: Rule, evaluator: Evaluator) -> Iterator[Margin]:
    clustering, k, body = evaluator.clustering, evaluator.k, rule.body
    if isinstance(body, bound.Separation):
        gap = body.space.from_line(distances.narrowest_gap(body.space.dense, clustering.labels))
        yield gap - float(body.bound.at(k).max()), "separation"
    elif isinstance(body, bound.Nearest):
        limit = float(body.bound.at(k).min())
        nearest = distances.nearest_inside(body.space.dense, clustering.labels, body.space.to_line(limit))
        yield (
            limit
            - body.space.from_line(float(nearest[clustering.sizes[clustering.labels] > 1].max(initial=0))),
            "nearest",
        )
    elif isinstance(body, bound.Spread):
        yield (
            float((body.bound.at(k) - clustering.spreads(body.rows)).min()),
            "spread",
        )
    elif isinstance(body, bound.OnClusters) and rule.turns * k <= DENSE_CELLS:
        turns, clusters = np.divmod(np.arange(rule.turns * k), k)
        if body.number is not None:
            kept = clusters == each_turn(at_turns(body.number, turns), len(turns))
            turns, clusters = turns[kept], clusters[kept]
        for leaf, is_required in required_leaves(body.formula, len(turns) > 0):
            if is_required and isinstance(leaf, bound.Within):
                room = evaluator.amount(leaf.bound, turns) - clustering.diameters(leaf.space)[clusters]
                yield float(room.min()), leaf.label
            elif is_required and isinstance(leaf, bound.Compare):
                over = evaluator.side(leaf.left, turns, clusters) - evaluator.side(
                    leaf.right, turns, clusters
                )
                room = {"<": -over, ">": over, "=": -np.abs(over)}[leaf.operator[0]]
                yield float(room.min()) + 0.0, leaf.terms[0][1].label(int(turns[room.argmin()]))
