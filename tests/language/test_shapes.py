"""Statements of one shape are parsed once and bound together. Each must mean just what it does alone."""

import pickle
import random
import re

import numpy as np
import pytest
from fuzz.odd_programs import TABLE, odd_program
from language.test_meaning import model_violations

import knowclust as kc
from knowclust.grammar.parser import parse, pieces
from knowclust.grammar.source import Source

WORDS = ["a", "long_one", "é", "nota", "not", "IN", "\u017foft", "3a", "1e", "7", "007", "2.50", ".5", "1e-5", "5%",
         '"x"', '"a""b, #"', "'or'", "“é”", "`c`", "p.x"]  # fmt: skip
FORMS = ["ML({}, {})", "soft {}: ML(a, {}) or not  CL(b, c)", "({} - {})", "{}-{}", "{}{}", "{}.{}", "clusters {}..{}",
         "let {} = {}", "for {} in {} {{\n  Own(a) # Why.\n}}", "rule R({}, {}...) {{ }}", "cluster {}: size <= {};"]  # fmt: skip


def reading(text):
    try:
        source = Source("t", text)
        return repr(parse(source)[-1]).replace(repr(source), ""), list(pieces(source))[-3:]
    except kc.Error as error:
        return str(error)


@pytest.mark.parametrize("form", FORMS)
def test_a_statement_reads_the_same_after_another_of_its_shape(form):
    rng, compared = random.Random(0), 0
    for _ in range(60):
        first = [rng.choice(["b", "12", '"y"']) for _ in range(2)]
        before = form.format(*first) + "\n"
        if not isinstance(reading(before), str):
            line = form.format(*(rng.choice([word, rng.choice(WORDS)]) for word in first))
            alone, after = reading(re.sub(".", " ", before) + line), reading(before + line)
            assert after[0] == alone[0] and after[1][-1] == alone[1][-1], before + line
            compared += 1
    assert compared or form == "{}{}"


def test_statements_can_be_sent_to_a_worker_before_they_are_spelt_out():
    statements = parse(Source("t", "ML(a, b)\nML(cy, dee)"))
    assert [word.text for word in pickle.loads(pickle.dumps(statements))[1].formula.arguments] == [
        "cy",
        "dee",
    ]


def judged(source, data, labels):
    try:
        problem = kc.compile(source, data=data)
        result = problem.verify(labels)
        model = problem.model.at((clustering := result.verdict.clustering).k)
    except kc.Error as error:
        return str(error)
    misses = list(model_violations(model, clustering.labels))
    return (
        [
            (v.line, v.rows, pytest.approx(v.miss), v.message)
            for v in result.violations + result.soft_violations
        ],
        sorted(warning.render() for warning in problem.warnings),
        [problem.program.numbers(origin) for origin in range(len(problem.program.statements))][:5],
        not len(model.counts) or any(miss for weight, miss in misses if np.isinf(weight)),
        pytest.approx(sum(weight * miss for weight, miss in misses if np.isfinite(weight))),
    )


def assert_batches_change_nothing(monkeypatch, source, data, labels):
    monkeypatch.setattr("knowclust.compiler.bind.batches.LEAST_BATCH", 3)
    batched = judged(source, data, labels)
    monkeypatch.setattr("knowclust.compiler.bind.batches.LEAST_BATCH", 10**9)
    assert batched == judged(source, data, labels), source
    return batched


@pytest.mark.parametrize(
    "line",
    ["CL({0}, {1})", 'CL("{0}", "{1}")', "soft {2}.5: ML({0}, {1}) or not CL({1}, {2})", "Together({0}, {1}, {2})",
     "Pin({3}, {0})", "WithOneOf({0}, {1}, {2})", "NotMoreThanCTogether({3}, {{{0}, {1}}}, {2})", "MaxSize({0})",
     "cluster {3}: size <= {3}", "each cluster: count(kind = v{3}) <= {3}", "AtLeast({3}, x > {0})", "Own({0}, v{3})",
     "spread({{{0}, {1}, {2}}}) <= {3}", "any(ML({0}, s) for s in {{{1}, {2}}})",
     "let g{4} = {{{0}, {1}, {2}}}; Apart(g{4})"],
)  # fmt: skip
def test_everyday_statements_are_bound_together_and_mean_what_they_do_alone(line, monkeypatch):
    rng = np.random.default_rng(0)
    lines = [line.format(*rng.choice(40, 3, replace=False), rng.integers(1, 4), at) for at in range(40)]
    source = "\n".join([*lines, "rule Own(p, v) { FeaturesApart(p, kind = v) }"])
    data, labels = (
        {"x": np.arange(1, 41), "kind": ["v1", "v2", "v3", "v4"] * 10},
        [0, 1, 2, 3, *rng.integers(0, 4, 36)],
    )
    assert len(kc.compile(source, data).program.rules) == 1
    assert assert_batches_change_nothing(monkeypatch, source, data, labels)[0]


def test_odd_statements_mean_the_same_in_a_batch(monkeypatch):
    rng = random.Random(0)
    swaps = [["a", "b", "c", "c", "p", "q"], ["0", "1", "2", "3", "7"], ["u", "v"], ["s", "r"]]

    def swapped(word):
        return rng.choice(
            next((alike for alike in swaps if word[0] in alike and rng.random() < 0.4), [word[0]])
        )

    for _ in range(80):
        lines = odd_program(rng.choice).split("\n")
        lines[4:5] = [re.sub(r"\b\w\b", swapped, lines[4]) for _ in range(8)]
        assert_batches_change_nothing(
            monkeypatch, "\n".join(['data "t" id name', *lines]), TABLE, [0, 1, 1, 0]
        )


def test_rows_that_are_only_mentioned_come_in_the_order_written_and_are_found_in_batches(monkeypatch):
    source = "\n".join(f'ML(a{i}, "b {i}") or CL(c{i}, a0); WithOneOf(d{i}, e{i}, a0)' for i in range(30))
    monkeypatch.setattr("knowclust.compiler.program.bind", None)  # Nothing is bound alone.
    assert kc.compile(source).ids == [f"{name}{i}" for i in range(30) for name in ("a", "b ", "c", "d", "e")]


def test_a_mistake_or_a_warning_in_a_batch_is_found_on_its_line():
    lines = [f"CL({row}, {999 if row == 300 else row + 1})" for row in range(500)]
    with pytest.raises(kc.Error, match=r"no row `999`\n +--> <string>:302:9"):
        kc.compile("points 600\n" + "\n".join(lines))
    problem = kc.compile("\n".join(f"Apart(x > {row})" for row in range(100)), {"x": np.arange(100)})
    assert [(w.message, w.span.line) for w in problem.warnings] == [("no row is in `x > 99`", 100)]


def test_a_statement_among_many_like_it_gets_its_nearest_bound():
    lines = [f"NotMoreThanCTogether({9 if row else 2}, {row}, {row + 1}, {row + 2})" for row in range(100)]
    result = kc.compile("\n".join(["points 102; clusters 1", *lines])).check()
    assert "NotMoreThanCTogether(3, 0, 1, 2)" in str(result.to_dict())
