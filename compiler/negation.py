"""The ways in which a bound rule can fail, each as a rule of its own."""

from collections.abc import Iterator

import numpy as np

from knowclust.compiler import bound
from knowclust.compiler.bind.arithmetic import NEGATED
from knowclust.compiler.bound import TOLERANCE, Amount, Compare, Fact, Formula, Junction, Link, Over, Rule

_MOST_ROWS_PAIRED = 2000


class NoNegation(Exception):
    """The language cannot say that this rule fails."""


def negated(formula: Formula) -> Formula:
    match formula:
        case Junction(every=every, parts=parts):
            return Junction(not every, tuple(map(negated, parts)))
        case Over(every=every, owners=owners, body=body):
            return Over(not every, owners, negated(body))
        case Link(a=a, b=b, same=same):
            return Link(a, b, not same)
        case Fact(truth=truth):
            return Fact(Amount(lambda k: (truth.at(k) == 0).astype(np.float64), truth.uses_k))
        case Compare(left=left, operator="=", right=right):
            return Junction(False, (Compare(left, "<", right), Compare(left, ">", right)))
        case Compare(left=left, operator=operator, right=right):
            return Compare(left, NEGATED[operator], right)
    raise NoNegation


def failures(rule: Rule, interchangeable: int) -> Iterator[Rule]:
    """The rule fails exactly where one of these holds. Clusters from `interchangeable` on are alike to the program."""
    everywhere = np.zeros(rule.turns, np.int64)

    def holding(body: bound.Body) -> Rule:
        return Rule(body, 1, rule.origin[:1], None)

    match body := rule.body:
        case bound.OnPairs(formula=formula):
            yield holding(bound.OnPairs(Over(False, everywhere, negated(formula))))
        case bound.Separation() | bound.OnClusters(Junction(parts=(bound.Within(),)), None):
            yield holding(
                bound.OnPairs(
                    _some_pair(body if isinstance(body, bound.Separation) else bound.leaves(body.formula)[0])
                )
            )
        case bound.OnClusters(formula=formula, number=number) if number is None or len(number) == 1:
            for cluster in range(interchangeable + 1) if number is None else number.tolist():
                yield holding(
                    bound.OnClusters(Over(False, everywhere, negated(formula)), np.array([cluster]))
                )
            if number is not None:  # It also fails where that cluster does not exist.
                too_few = Amount(lambda k: np.atleast_1d(k <= number[0]).astype(np.float64), True)
                yield holding(bound.OnPairs(Fact(too_few)))
        case _:
            raise NoNegation


def _some_pair(limit: Formula | bound.Separation) -> Formula:
    """Two rows too far apart are together, or two rows too close are apart."""
    from scipy.spatial.distance import pdist

    assert isinstance(limit, bound.Within | bound.Separation)
    points, is_width = limit.space.dense, isinstance(limit, bound.Within)
    if (
        len(points) > _MOST_ROWS_PAIRED
        or limit.bound.uses_k
        or len(limit.bound.at(None)) != 1
        or limit.bound.at(None)[0] <= 0
    ):
        raise NoNegation
    line = limit.space.to_line(float(limit.bound.at(None)[0]))
    operator = (">" if is_width else "<") + "=" * limit.strict
    a, b = (
        side[bound.compare(pdist(points), operator, line, TOLERANCE * line)]
        for side in np.triu_indices(len(points), 1)
    )
    return Over(False, np.zeros(len(a), np.int64), Link(a, b, is_width))
