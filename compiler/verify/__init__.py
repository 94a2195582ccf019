"""The verifier. It evaluates the bound rules on the table, and shares no logic with lowering or any backend."""

from dataclasses import dataclass

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import each_turn
from knowclust.compiler.program import Program
from knowclust.compiler.verify import distances
from knowclust.compiler.verify.clustering import Clustering
from knowclust.compiler.verify.misses import Evaluator, Misses
from knowclust.compiler.verify.sse import sum_of_squares
from knowclust.support.arrays import Ints, no_ints

_MOST_DESCRIBED = 1000


@dataclass(frozen=True, eq=False)
class Breach:
    """One statement that does not hold. `words`, `rows` and `clusters` tell of the first place where it fails."""

    origin: int
    miss: float  # For a soft statement, with its weights.
    words: str
    rows: Ints
    clusters: Ints
    places: int = 1  # How many of its links or loop turns fail.


@dataclass(frozen=True, eq=False)
class Verdict:
    violations: list[Breach]  # Of hard rules.
    soft: list[Breach]
    sse: float | None  # None where there are no features.
    objective: float
    soft_cost: float
    clustering: Clustering


def verify(program: Program, labels: Ints) -> Verdict:
    """`labels` has one entry for each of the program's rows, and must use every number from 0 to its greatest."""
    labels = np.asarray(labels)
    if labels.shape != (program.n,) or labels.dtype.kind not in "iu" or labels.min() < 0:
        raise AssertionError("these are not labels for the program's rows")
    clustering = Clustering(labels.astype(np.int64, copy=False))
    if not clustering.sizes.all():
        raise AssertionError("a cluster is empty")
    space, weights = program.objective.space, program.objective.weights
    sse = None if space is None else sum_of_squares(space.points, weights, clustering.labels, clustering.k)
    return judge(program, clustering, sse)


def judge(program: Program, clustering: Clustering, sse: float | None) -> Verdict:
    """The verdict on whatever `clustering` measures."""
    evaluator = Evaluator(clustering)
    hard: dict[int, Breach] = {}
    soft: dict[int, Breach] = {}
    if (count := program.clusters) and not count.low <= clustering.k <= count.high:
        hard[count.origin] = Breach(
            count.origin, 1.0, f"the number of clusters is {clustering.k}", no_ints(), no_ints()
        )
    for rule in program.rules:
        misses = evaluator.misses(rule)
        _note(
            rule,
            misses,
            misses.by_turn * (1.0 if rule.weight is None else rule.weight),
            hard if rule.weight is None else soft,
        )
        if (
            rule.weight is not None
            and isinstance(rule.body, bound.OnClusters)
            and rule.body.number is not None
        ):
            # Even a preference about a numbered cluster needs that cluster to exist.
            _note(
                rule, misses, each_turn(rule.body.number >= clustering.k, rule.turns).astype(np.float64), hard
            )
    soft_cost = program.objective.penalty * sum(breach.miss for breach in soft.values())
    objective = _objective(program, clustering, sse, soft_cost)
    in_order = [[found[origin] for origin in sorted(found)] for found in (hard, soft)]
    return Verdict(in_order[0], in_order[1], sse, objective, soft_cost, clustering)


def _note(rule: bound.Rule, misses: Misses, amounts: np.ndarray, found: dict[int, Breach]) -> None:
    turns = np.flatnonzero(amounts > 0)
    origins, first, which = np.unique(
        each_turn(rule.origin, rule.turns)[turns], return_index=True, return_inverse=True
    )
    totals, places = np.bincount(which, amounts[turns]), np.bincount(which)
    for origin, turn, total, count in zip(
        origins.tolist(), turns[first].tolist(), totals.tolist(), places.tolist(), strict=True
    ):
        if earlier := found.get(origin):
            found[origin] = Breach(
                origin,
                earlier.miss + total,
                earlier.words,
                earlier.rows,
                earlier.clusters,
                earlier.places + count,
            )
        else:
            told = misses.describe(turn) if len(found) < _MOST_DESCRIBED else ("", no_ints(), no_ints())
            found[origin] = Breach(origin, total, *told, count)


def _objective(program: Program, clustering: Clustering, sse: float | None, soft_cost: float) -> float:
    objective, space = program.objective, program.objective.space
    if objective.goal == "clusters":
        return float(clustering.k)
    if objective.goal == "sse" or space is None:
        return (sse or 0.0) + soft_cost
    if objective.goal == "diameter":
        return float(clustering.diameters(space).max()) + soft_cost
    return space.from_line(distances.narrowest_gap(space.dense, clustering.labels)) - soft_cost
