"""The negation of a bound rule, as rules of which one must hold."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bound import NEGATED, Amount, Compare, Fact, Formula, Junction, Link, Quantifier, Rule
from knowclust.compiler.model.metric import Metric

_MOST_ROWS_PAIRED = 2000


class NoNegation(Exception):
    """The language cannot say that this rule fails."""


def negated(formula: Formula) -> Formula:
    match formula:
        case Junction(every=every, parts=parts):
            return Junction(not every, tuple(map(negated, parts)))
        case Quantifier(every=every, owners=owners, body=body):
            return Quantifier(not every, owners, negated(body))
        case Link(a=a, b=b, same=same):
            return Link(a, b, not same)
        case Fact(truth=truth):
            return Fact(Amount(lambda k: (truth.at(k) == 0).astype(np.float64), truth.uses_k))
        case Compare(operator=operator, premises=premises):
            ways = tuple(
                replace(formula, operator=way) for way in ("<>" if operator == "=" else [NEGATED[operator]])
            )
            return Junction(True, (*premises, Junction(False, ways)))
        case bound.Bounded(is_two_sided=True):
            return replace(formula, operator=NEGATED[formula.operator])
    raise NoNegation


def failures(rule: Rule, interchangeable: int) -> Iterator[Rule]:
    """The rule fails exactly where one of these holds. Clusters from `interchangeable` on are alike to the program."""
    everywhere = np.zeros(rule.iterations, np.int64)

    def holding(body: bound.Body) -> Rule:
        return Rule(body, 1, rule.origin[:1], None)

    match rule.body:
        case bound.OnPairs(formula=formula):
            yield holding(bound.OnPairs(Quantifier(False, everywhere, negated(formula))))
        case bound.Separation() | bound.Dispersion() as body:
            same = isinstance(body, bound.Dispersion)
            yield holding(_some_pair(body.metric, "<=" if body.strict else "<", body.bound, same))
        case bound.OnClusters(Junction(parts=(bound.Bounded(quantity="diameter") as leaf,)), None):
            yield holding(_some_pair(leaf.data, NEGATED[leaf.operator], leaf.bound, same=True))
        case bound.OnClusters(formula=formula, number=number) if number is None or len(number) == 1:
            for cluster in range(interchangeable + 1) if number is None else number.tolist():
                somewhere = Quantifier(False, everywhere, negated(formula))
                yield holding(bound.OnClusters(somewhere, np.array([cluster])))
            if number is not None:  # It also fails where that cluster does not exist.
                too_few = Amount(lambda k: np.atleast_1d(k <= number[0]).astype(np.float64), True)
                yield holding(bound.OnPairs(Fact(too_few)))
        case _:
            raise NoNegation


def _some_pair(metric: Metric, operator: str, limit: Amount, same: bool) -> bound.OnPairs:
    """Of the pairs whose distance compares so with the limit, one is together (where `same`) or apart."""
    n = metric.points.shape[0]
    if n > _MOST_ROWS_PAIRED or limit.uses_k or len(limit.at(None)) != 1 or limit.at(None)[0] <= 0:
        raise NoNegation
    line = metric.to_line(float(limit.at(None)[0]))
    a, b = np.triu_indices(n, 1)
    chosen = bound.compare(metric.between(a, b), operator, line, bound.TOLERANCE * line)
    a, b = a[chosen], b[chosen]
    return bound.OnPairs(Quantifier(False, np.zeros(len(a), np.int64), Link(a, b, same)))
