"""Corners where a rule could be switched off, misread or refused."""

import datetime
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import knowclust as kc
from knowclust.compiler.terms.clauses import Clauses
from knowclust.compiler.terms.linear import Cliques
from knowclust.compiler.terms.links import MustLinks, SoftLinks
from knowclust.compiler.terms.spread import Spread

TABLE = {
    "name": ["ana", "bo", "cy", "di"],
    "x": [0, 1, 2, 10],
    "y": [1, 0, 2, None],
    "kind": ["A", "A", "B", "C"],
    "first": [None, "ana", None, None],
    "second": ["di", None, None, None],
    "day": ["2024-01-05", "2024-01-06", "2024-02-01", "2024-02-02"],
}


def compiled(rules, **keywords):
    return kc.compile(f'data "unused.csv" id name\n{rules}', data=TABLE, **keywords)


@pytest.mark.parametrize(
    ("rules", "met", "broken"),
    [
        ("rule F(a, S...) { any(ML(a, s) for s in S) }; F(ana, ana.first, ana.second)", "0110", "0011"),
        ("Apart(x / y <= 2.5)", "0011", "0101"),
        ("Apart(x / y > 0.5)", "0010", "0110"),
        ("k in {2, 4}", "0123", "0122"),
        ("k not in {2, 4}", "0122", "0011"),
        ("each cluster: size in {1, 3}", "0111", "0011"),
        ("each cluster: not count(kind = A) in {1}", "0011", "0111"),
        ("for p in rows { p.first in (kind = A) implies CL(p, di) }", "0100", "0101"),
        ("total(rows) / (k - 1) <= 2", "0122", "0011"),
        ("features x, y; missing drop; Apart(kind in {A, C})", "0111", "0011"),
    ],
)
def test_meanings(rules, met, broken):
    problem = compiled(rules)
    assert problem.verify(list(map(int, met))).status == "feasible"
    assert problem.check().status == "feasible"
    assert problem.verify(list(map(int, broken))).status == "infeasible"


def test_a_k_that_divides_by_zero_is_ruled_out():
    assert compiled("total(rows) / (k - 1) <= 2").model.counts.tolist() == [3, 4]
    assert (
        compiled("each cluster: size <= total(rows) / (k - 1); Together(rows)").check().status == "infeasible"
    )


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ("for p in rows { not ML(p, p.second) }", "its negation could never be met"),
        ("for p in rows { ML(p, p.first) or ML(p, p.second) }", "the other alternatives would not count"),
        ("any(ML(p, p.first) for p in rows)", "the other alternatives would not count"),
        ("let size = 1; each cluster: size <= 2", "`size` is a constant here"),
    ],
)
def test_what_would_change_the_meaning_of_a_rule_is_refused(rules, words):
    with pytest.raises(kc.Error, match=words):
        compiled(rules)


@pytest.mark.parametrize(
    "rules",
    [
        "for p in rows { p.x > 1 implies ML(p, p.second) }",
        "for p in rows { p in filled(second) implies not ML(p, p.second) }",
        "for p in rows { p.x < 1 and p.kind = A implies ML(p, p.second) or ML(p, cy) }",
        "all(ML(ana, p) for p in kind = A) or ML(cy, di)",
    ],
)
def test_a_link_to_an_empty_cell_that_decides_nothing_is_allowed(rules):
    assert not compiled(rules).warnings


def test_a_misspelt_name_does_not_quietly_become_a_row():
    for rules, line in (
        ("let schools = {a, b}; Apart(shcools)", "points shcools"),
        ("CL(Bo, bo)", "points Bo, bo"),
    ):
        with pytest.raises(kc.Error, match=f"list the rows: `{line}`"):
            kc.compile(rules)
        assert kc.compile(f"{line}; {rules}").ids == line.removeprefix("points ").split(", ")
    assert kc.compile("let anas = {ana, bo}; Apart(anas)").ids == ["ana", "bo"]


def doubling(first, use):
    return f"let a0 = {first}\n" + "".join(f"let a{i + 1} = a{i} + a{i}\n" for i in range(40)) + use


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ("features x; let diameter = 3; each cluster: diameter <= diameter", "with itself"),
        ("rule Cap(size) { each cluster: size <= size }; Cap(2)", "with itself"),
        ("let x = 5; features x", "put the column in backticks"),
        (doubling("k", "MaxSize(a40)"), "expands to more than"),
        (doubling("x", "Apart(a40 < 3)"), "expands to more than"),
        (doubling("size", "each cluster: a40 < 3"), "expands to more than"),
        (
            "".join(f"rule R{i}(a) {{ R{i + 1}(a + a) }}\n" for i in range(40))
            + "rule R40(a) { MaxSize(a) }; R0(k)",
            "expands to more than",
        ),
        ("".join(f"rule R{i}(a...) {{ R{i + 1}(a, a) }}\n" for i in range(40)) + "R0(ana)", "this list has"),
    ],
    ids=range(8),
)
def test_mistakes(rules, words):
    with pytest.raises(kc.Error, match=words):
        compiled(rules)


@pytest.mark.parametrize("since", ["2024-02-01", datetime.date(2024, 2, 1)])
def test_a_date_as_a_parameter(since):
    problem = compiled('let since = "2020-01-01"; Apart(day >= since)', params={"since": since})
    assert problem.cannot_link.tolist() == [[2, 3]]


@pytest.mark.parametrize("most", [2, 2.0, "2", np.array(2), np.float32(2), Decimal(2), Fraction(4, 2)])
def test_a_number_as_a_parameter(most):
    problem = compiled("let most = 0; Apart(0 < x <= most)", params={"most": most})
    assert problem.cannot_link.tolist() == [[1, 2]]


def test_named_clusters_have_no_numbers():
    assert compiled("MaxSize(2)").verify(list("aabb")).status == "feasible"
    assert "no row is in cluster 0" in compiled("Pin(0, ana)").verify(list("aabb")).violations[0].message


def test_a_misspelt_weight_column_is_pointed_out(folder):
    (folder / "p.csv").write_text("a,b,kind,weights\nana,bo,ML,2\n")
    with pytest.raises(kc.Error, match="every link is hard"):
        compiled('pairs "p.csv"')


def test_a_loop_over_rows_lists_each_group_once():
    data = {"g": np.arange(20_000) % 2}
    model = kc.compile(
        "for p in rows { Together(g = p.g); Apart(g = p.g); spread(g = p.g) <= 2 }", data
    ).model
    assert (len(model[MustLinks]), len(model[Cliques]), len(model[Spread])) == (19_998, 2, 2)
    for rule in ("soft: spread(g = p.g) <= 2", "FeaturesApart(p, g = 1)"):
        with pytest.raises(kc.Error, match="sets expand to"):
            kc.compile(f"for p in rows {{ {rule} }}", data)


def test_words_with_separate_accents_and_vowel_signs():
    data = {"kind": ["Café", "Café", "दिल्ली", "दिल्ली"]}
    problem = kc.compile("for p in kind = Cafe\u0301 { Apart(p, kind = दिल्ली) }", data)
    assert len(problem.cannot_link) == 5


def test_links_and_parameters_outlast_what_they_were_given_in():
    problem = kc.compile("features x; outliers 25%", TABLE, cannot_link=zip([0], [1], strict=True))
    assert problem.cannot_link.tolist() == [[0, 1]]
    pairs = np.array([[0, 1]])
    problem = kc.compile("points 4; let s = 0; Apart(s)", cannot_link=pairs, params={"s": iter([2, 3])})
    pairs[0, 1] = 2
    assert problem.can("ML(0, 1) or ML(2, 3)").answer == "impossible"


def test_a_soft_choice_among_falsehoods_costs_one():
    model = compiled("for p in {ana, bo} { soft: p.x > 5 or (p.x < 5 and p.x > 5) }").model
    assert (model.fixed_violation, len(model[SoftLinks]), len(model[Clauses])) == (2, 0, 0)


@pytest.mark.parametrize("operator", ["<=", "<", "=", ">=", ">"])
@pytest.mark.parametrize("off", [-2e-9, -7e-10, 0, 7e-10, 2e-9])
@pytest.mark.parametrize(
    ("quantity", "value", "cells"),
    [
        ("mean(v)", 1000, [1, 1999]),
        ("mean(v)", 2**0.5, [1, 2 * 2**0.5 - 1] * 3),
        ("share(v = 1)", 1 / 3, [1, 0, 0] * 9),
    ],
)
def test_a_ratio_is_forgiven_the_same_rounding_at_any_size(quantity, value, cells, off, operator):
    relation = "=" if abs(off) < 1e-9 else "<" if off > 0 else ">"
    problem = kc.compile(
        f"clusters 1; each cluster: {quantity} {operator} {value * (1 + off)!r}", {"v": cells}
    )
    expected = "feasible" if relation in operator else "infeasible"
    assert problem.verify([0] * len(cells)).status == problem.check().status == expected
