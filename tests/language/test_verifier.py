"""The verifier refuses what it does not know, keeps to its threads, and takes a new quantity from one table."""

from dataclasses import replace

import numpy as np
import pytest

import knowclust as kc
from knowclust.compiler import bound
from knowclust.compiler.bind import quantities as binder
from knowclust.compiler.bind.atoms import filled_numbers
from knowclust.compiler.bound.negation import negated
from knowclust.compiler.program import Inputs, build
from knowclust.compiler.verify import quantities as verifier
from knowclust.compiler.verify import verify
from knowclust.compiler.verify.summary import slacks, summary_columns
from knowclust.grammar.parser import parse
from knowclust.grammar.source import Source

LABELS = np.array([0, 0, 1, 1])


def program_of(text):
    return build(Inputs(parse(Source("p", text)), {"x": [1, 4, 2, 9]}))


def with_body(program, body):
    return replace(program, rules=(replace(program.rules[0], body=body),))


class Novelty:
    pass


def test_an_unknown_kind_is_never_passed():
    program = program_of("Span(x, 99)")
    (leaf,) = bound.leaves(program.rules[0].body.formula)
    novel_goal = replace(program.objective.goals[0], parts=((1.0, bound.Criterion("novelty", None, "")),))
    for changed in (
        with_body(program, Novelty()),
        with_body(program, bound.OnPairs(Novelty())),
        with_body(program, bound.OnClusters(bound.Junction(False, (leaf, Novelty())), None)),
        with_body(program, bound.OnClusters(replace(leaf, quantity="novelty"), None)),
        replace(program, objective=replace(program.objective, goals=(novel_goal,))),
    ):
        with pytest.raises(AssertionError, match=r"no check for .*[Nn]ovelty"):
            verify(changed, LABELS)


@pytest.fixture
def with_peak(monkeypatch):
    """A quantity that the language does not have, added as a real one would be."""

    class Greatest(verifier.ClusterQuantity):
        def values(self):
            return np.array([self.data[self.measured.rows[c]].max() for c in range(self.measured.k)])

    def read(columns, scope, span):
        return binder.Operand(filled_numbers(columns[0].expression, columns[0].scope))

    monkeypatch.setitem(
        binder.QUANTITIES,
        "peak",
        binder.Quantity("peak", 1, read, lambda cells, *_: cells.max(), is_two_sided=True),
    )
    monkeypatch.setitem(verifier.QUANTITIES, "peak", Greatest)


@pytest.mark.parametrize(
    ("formula", "amount"),
    [("peak(x) <= max(2, 6)", 3), ("5 <= peak(x)", 1), ("not peak(x) >= 9", 1), ("peak(x) = 5", 5), ("peak(x) != 4", 1),
     ("peak(x) in {4, 9}", 0), ("peak(x) <= 3 or size > 2", 2)],
)  # fmt: skip
def test_a_new_quantity_is_bound_judged_and_negated(with_peak, formula, amount):
    program = program_of(f"each cluster: {formula}")
    assert sum(violation.amount for violation in verify(program, LABELS).violations) == amount
    for cluster in np.arange(2)[:, None]:
        formula = program.rules[0].body.formula
        either = (with_body(program, bound.OnClusters(f, cluster)) for f in (formula, negated(formula)))
        assert sorted(len(verify(each, LABELS).violations) for each in either) == [0, 1]


def test_a_new_quantity_is_described_and_summarised(with_peak):
    program = program_of("each cluster: 3 <= peak(x) <= 12\ncluster 1: peak(x) < 8")
    verdict = verify(program, LABELS)
    assert [violation.words for violation in verdict.violations] == ["peak(x) is 9"]
    assert slacks(program, verdict.clustering)[0][:2] == (1, "peak(x)")
    column = summary_columns(program, verdict.clustering)[1]
    assert np.array([column.values, column.low, column.high]).tolist() == [[4, 9], [3, 3], [12, 8]]


@pytest.mark.parametrize("threads", [1, 2])
def test_the_verifier_keeps_to_its_threads(monkeypatch, threads):
    import scipy.spatial
    from threadpoolctl import threadpool_info

    used = []

    class Tree(scipy.spatial.KDTree):
        def query(self, *arguments, workers=1, **keywords):
            used.append(workers)
            assert all(
                pool["num_threads"] <= threads for pool in threadpool_info() if pool["user_api"] == "blas"
            )
            return super().query(*arguments, workers=workers, **keywords)

    monkeypatch.setattr(scipy.spatial, "KDTree", Tree)
    points = np.random.default_rng(0).random((8000, 2))
    problem = kc.compile("clusters 1; Neighbour(0.1)", points)
    assert problem.verify(np.zeros(8000, int), threads=threads).status == "feasible"
    assert problem.check(threads=threads).status == "feasible"
    assert used.count(threads) >= 2 and min(used) >= 1 and max(used) == threads
    with pytest.raises(kc.Error, match="threads"):
        problem.verify(np.zeros(8000, int), threads=0)
