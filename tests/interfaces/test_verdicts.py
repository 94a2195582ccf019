"""Random small programs of every kind get the verdict of exhaustive enumeration, through the public calls."""

import itertools
import math

import pytest
from oracle import PENALTY, partitions, random_case

import knowclust as kc


def check_case(case, backends=("auto", "sat", "cpsat")):
    problem = kc.compile(case.source, data=case.data)
    for result in (problem.check(), *(problem.solve(backend) for backend in backends)):
        context = (case.source, case.data, result)
        assert (result.status in ("feasible", "optimal")) == bool(case.feasible), context
        assert (result.status == "infeasible") == (not case.feasible), context
        if result.labels is not None:
            assert case.holds(result.labels), context
            assert result.objective == pytest.approx(case.cost(result.labels)), context
        if result.status == "optimal":
            assert result.objective == pytest.approx(min(map(case.cost, case.feasible))), context


@pytest.mark.parametrize("batch", range(6))
def test_every_way_in_agrees_with_enumeration(batch):
    for seed in range(7000 + 20 * batch, 7020 + 20 * batch):
        check_case(random_case(seed, k="fixed" if seed % 3 else None))


def test_with_only_soft_costs_k_is_whatever_costs_least():
    for seed in range(40):
        case = random_case(seed, kinds=["ml", "cl", "clause", "apart", "size", "balanced"], k="open", rules=5)
        result = kc.compile(f"points {case.n}\n" + case.source.removeprefix("features x, y")).solve()
        least = min((PENALTY * case.soft_miss(labels) for labels in case.feasible), default=None)
        assert result.objective == (None if least is None else pytest.approx(least)), case.source


def test_can_agrees_with_enumeration():
    answers = set()
    for seed in range(120):
        case = random_case(seed, soft=False, k=2 + seed % 2, n=5, rules=3)
        *before, asked = case.rules
        base = type(case)(case.n, case.data, before)
        every = [y for y in itertools.product(range(2 + seed % 2), repeat=5) if base.holds(y)]
        meeting = sum(map(case.holds, every))
        found = kc.compile(base.source, data=case.data).can(asked.text)
        expected = "impossible" if not meeting else "forced" if meeting == len(every) else "possible"
        assert found.answer == expected or (expected, found.answer, bool(found.note)) == (
            "forced",
            "possible",
            True,
        ), case.source
        answers.add(found.answer)
    assert answers == {"possible", "forced", "impossible"}


def test_a_backend_that_lies_is_caught(monkeypatch):
    import numpy as np

    from knowclust.backends.answer import Answer
    from knowclust.backends.routing import router

    monkeypatch.setattr(router, "solve", lambda *_: Answer("optimal", "kmeans", np.array([0, 0, 1])))
    result = kc.compile("clusters 2; CL(0, 1)", data=[0, 1, 9]).solve()
    assert (result.status, result.labels) == ("unknown", None)
    assert "CL(0, 1)" in result.note


def test_the_separation_of_one_cluster_is_infinite_and_json_has_no_such_number():
    result = kc.compile("clusters 1; maximize separation", data=[0, 1, 9]).solve()
    assert (result.objective, result.to_dict()["objective"]) == (math.inf, None)


def test_separation_takes_one_cluster_only_as_a_last_resort():
    assert kc.compile("maximize separation", data=[0, 1, 9]).solve().labels.tolist() == [0, 0, 1]
    assert kc.compile("maximize separation; MinSize(2)", data=[0, 1, 9]).solve().clusters == 1


def test_repair_moves_the_fewest_rows_over_every_allowed_k():
    for seed in range(60):
        case = random_case(seed, soft=False, k=["range", "open"][seed % 2], n=5)
        given = partitions(5)[seed * 7 % 52]
        result = kc.compile(case.source, data=case.data).repair(given)
        # Numbers may have gaps, unless a rule speaks of them.
        numbered = any(rule.numbered for rule in case.rules)
        moves = [
            sum(names[new] != old for new, old in zip(labels, given, strict=True))
            for labels in case.feasible
            for names in ([range(5)] if numbered else itertools.permutations(range(5), max(labels) + 1))
        ] or [None]
        assert result.moved == min(moves), case.source
        assert result.moved is None or result.details["least"]
