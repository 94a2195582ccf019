"""The quantities that a program's rules bound, measured on each cluster, for summaries and reports."""

from dataclasses import dataclass

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import CLUSTER_SIZE, Formula, Measure, at_turns
from knowclust.compiler.program import Program
from knowclust.compiler.verify.clustering import Clustering
from knowclust.compiler.verify.misses import Evaluator
from knowclust.support.arrays import Floats

_MOST_TURNS = 6  # A loop with more has too many quantities to show.
_MOST_QUANTITIES = 24


@dataclass(eq=False)
class Quantity:
    """One number for each cluster, with the bounds that hard rules put on it there (infinite where none do)."""

    label: str
    values: Floats
    low: Floats
    high: Floats
    origins: list[int]


def quantities(program: Program, clustering: Clustering) -> list[Quantity]:
    evaluator, k = Evaluator(clustering), clustering.k
    found: dict[str, Quantity] = {}

    def of(label: str, measure: Measure | bound.Within, turn: int) -> Quantity:
        if label not in found:
            if isinstance(measure, Measure):
                values = clustering.value(measure, np.full(k, turn), np.arange(k))
            else:
                values = clustering.diameters(measure.space)
            found[label] = Quantity(label, values, np.full(k, -np.inf), np.full(k, np.inf), [])
        return found[label]

    of("size", CLUSTER_SIZE, 0)
    for rule in program.rules:
        if not isinstance(body := rule.body, bound.OnClusters) or rule.turns > _MOST_TURNS:
            continue
        for turn in range(rule.turns):
            turns = np.array([turn])
            where = slice(None) if body.number is None else np.arange(k) == at_turns(body.number, turns)[0]
            for leaf, is_required in required_leaves(body.formula, rule.weight is None):
                if len(found) >= _MOST_QUANTITIES:
                    break
                if isinstance(leaf, bound.Within):
                    shown, operator, limit = [of(leaf.label, leaf, turn)], "<=", leaf.bound
                elif isinstance(leaf, bound.Compare) and not any(
                    _names_rows(measure, clustering) for _, measure in leaf.terms
                ):
                    shown = [of(measure.label(turn), measure, turn) for _, measure in leaf.terms]
                    operator, limit = leaf.operator, leaf.right.constant
                    is_required = is_required and leaf.is_plain
                else:
                    continue
                for quantity in shown:
                    quantity.origins += [int(rule.origin[0])] * (rule.origin[0] not in quantity.origins)
                value, first = evaluator.amount(limit, turns)[0], shown[0]
                if is_required and operator in ("<", "<=", "="):
                    first.high[where] = np.minimum(first.high[where], value)
                if is_required and operator in (">", ">=", "="):
                    first.low[where] = np.maximum(first.low[where], value)
    return list(found.values())


def _names_rows(measure: Measure, clustering: Clustering) -> bool:
    """A count of a row or two, as in `Pin` and `Apart`, says where rows are and not what a cluster is like."""
    return measure.kind == "count" and measure.rows is not None and clustering.largest(measure) <= 2


def required_leaves(formula: Formula, is_required: bool) -> list[tuple[Formula, bool]]:
    """Each leaf outside any loop, and whether it must hold by itself."""
    if not isinstance(formula, bound.Junction):
        return [(formula, is_required)]
    is_required = is_required and (formula.every or len(formula.parts) == 1)
    return [leaf for part in formula.parts for leaf in required_leaves(part, is_required)]
