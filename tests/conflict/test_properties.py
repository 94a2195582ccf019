"""Conflicts and ways out of random programs, against enumeration."""

import itertools
from collections import Counter

import numpy as np
import pytest
from oracle import partitions, random_case

import knowclust as kc
from knowclust.compiler.verify import verify


def infeasible_cases(seeds, **options):
    for seed in seeds:
        case = random_case(seed, n=4 + seed % 2, **options)
        if not case.feasible:
            yield case


def check(case, seen):
    problem = kc.compile(case.source, data=case.data)
    result, statements = problem.check(), problem.program.statements
    told, lines = result.explanation, {statement.line for statement in result.conflict}
    assert told.minimal and told.story[0]
    assert not case.only_lines(lines).feasible
    assert all(case.only_lines(lines - {line}).feasible for line in lines)
    every_line = {statement.line for statement in statements}
    seen.update([told.kind, *(way.kind for way in told.ways_out)])
    assert any(way.kind == "statements" for way in told.ways_out)
    for way in told.ways_out:
        if way.kind == "statements":
            assert case.only_lines(every_line - {statements[o].line for o in way.statements}).feasible
            rules = {statement.line for statement in statements if statement.kind != "clusters"}
            fewer = itertools.combinations(rules, len(way.statements) - 1)
            assert way.is_least and not any(case.only_lines(every_line - set(f)).feasible for f in fewer)
            continue
        origin, text = way.rewrite
        others = case.only_lines(every_line - {statements[origin].line})
        if way.kind == "clusters":
            k, old = int(text.split()[1]), problem.program.clusters
            counts = {max(labels) + 1 for labels in others.feasible}
            above, below = (c for c in counts if c > old.high), (c for c in counts if c < old.low)
            assert way.is_least and k == (min(above) if k > old.high else max(below))
        else:
            changed = problem.program.rewritten(origin, text)
            candidates = (labels for labels in case.candidates if others.holds(labels))
            assert any(not verify(changed, np.array(labels)).violations for labels in candidates)


@pytest.mark.parametrize("first", range(120, 240, 40))
def test_any_rules(first):
    seen = Counter()
    for case in infeasible_cases(range(first, first + 40), rules=4):
        print(case.source)
        check(case, seen)
    assert seen["statements"] and seen["bound"]


def test_links_have_a_shape():
    seen = Counter()
    kinds = ["ml", "cl", "cl", "cl", "cl", "apart", "diameter", "features_apart", "loop"]
    for case in infeasible_cases(range(60), kinds=kinds, soft=False, rules=6):
        check(case, seen)
    assert seen["chain"] and seen["cycle"] and seen["clique"] and seen["clusters"]


@pytest.mark.parametrize("seed", range(25))
def test_fewest_pairs(seed):
    rng, n, k = np.random.default_rng(seed), 7, 2 + seed % 2
    pairs = np.array([rng.choice(n, 2, replace=False) for _ in range(22)])
    same = np.arange(len(pairs)) < seed % 8
    labels = np.array([labels for labels in partitions(n) if max(labels) + 1 == k])
    broken = (labels[:, pairs[:, 0]] == labels[:, pairs[:, 1]]) != same
    result = kc.compile(f"points {n}\nclusters {k}", must_link=pairs[same], cannot_link=pairs[~same]).check()
    assert (result.status == "infeasible") == broken.any(axis=1).all()
    if result.status == "feasible":
        return
    (way,) = (way for way in result.ways_out if way.kind == "pairs")
    assert way.is_least and len(way.pairs) == broken.sum(axis=1).min()
    dropped = np.array(
        [(a, b, s) in {p[:3] for p in way.pairs} for (a, b), s in zip(pairs, same, strict=True)]
    )
    assert not broken[:, ~dropped].any(axis=1).all()
    # The links that it shows are a conflict, and each is needed.
    a, b, together, _ = np.array(result.explanation.edges).T
    shown = (labels[:, a] == labels[:, b]) != together
    assert shown.any(axis=1).all()
    if result.explanation.kind != "chain":
        assert shown[shown.sum(axis=1) == 1].any(axis=0).all()
