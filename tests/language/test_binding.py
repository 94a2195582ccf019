"""What words mean, and what happens to mistakes."""

import numpy as np
import pytest

import knowclust as kc
from knowclust.compiler.terms.disjunctions import Bicliques
from knowclust.compiler.terms.linear import Cliques, Linear
from knowclust.compiler.terms.links import MustLinks, SoftLinks

TABLE = {
    "name": ["ana", "bo", "cy", "Di", "007", "P-17"],
    "x": [0, 1, 2, 10, 11, 12],
    "kind": ["School", " school", "Clinic", None, "HOME", "Home"],
    "day": ["2024-01-05", "2024-01-06", "2024-02-01", "2023-12-31", "", "2024-01-05"],
    "income per head": [1.5, 2.5, None, 4.0, 0.1 + 0.2, 6.0],
    "friend": ["bo", None, "ANA", "007", None, None],
    "weight": [1, 1, 1, 1, 1, 2],
}


def compiled(rules, **keywords):
    return kc.compile(f'data "unused.csv" id name\n{rules}', data=TABLE, **keywords)


def members(rows, lets=""):
    (rule,) = compiled(f"{lets}\nspread({rows}) <= 1").program.rules
    return [TABLE["name"][row] for row in rule.body.rows.sets[rule.body.rows.of_iteration[0]]]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("kind = SCHOOL", "ana bo"),
        ("KIND != school", "cy 007 P-17"),
        ("not kind = School", "cy Di 007 P-17"),
        ("kind in {Clinic, home}", "cy 007 P-17"),
        ("kind not in {Clinic, home}", "ana bo"),
        ("1 <= x < 11", "bo cy Di"),
        ("10 < x", "007 P-17"),
        ("x * 2 > weight + 20", "007 P-17"),
        ("abs(x - Di.x) <= 1", "Di 007"),
        ("x > total(x) / total(rows)", "Di 007 P-17"),
        ("`income per head` < 2", "ana 007"),
        ("`income per head` = 0.3", "007"),
        ("`income per head` != 4", "ana bo 007 P-17"),
        ('day = "2024-01-05"', "ana P-17"),
        ('day > "2024-01-05"', "bo cy"),
        ('{di, 007, "P-17", ana.friend, bo.friend}', "bo Di 007 P-17"),
        ("rows except kind = Home except ana", "bo cy Di"),
        ("kind = bo.kind", "ana bo"),
        ("filled(friend)", "ana cy Di"),
        ("weight = 2", "P-17"),
    ],
)
def test_sets(rows, expected):
    assert members(rows) == expected.split()


def test_a_name_means_what_its_use_needs():
    assert members("column = wanted", "let column = kind; let wanted = Clinic") == ["cy"]
    assert members("kind in public", "let public = {School, Clinic}") == ["ana", "bo", "cy"]
    assert members("early", "let early = x < limit; let limit = 2") == ["ana", "bo"]


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ("Apart(knid = School)", ["no column `knid`", "did you mean `kind`", ":2:7"]),
        ("Apart(kind = Shcool)", ["no cell of `kind` holds `Shcool`", "did you mean `School`"]),
        ("Apart(kind in {School, Clinc})", ["did you mean `Clinic`"]),
        (
            "ML(anna, bo)\nCL(cy, dii)\nAprt(ana)",
            ["did you mean `ana`", "did you mean `Di`", "did you mean `Apart`"],
        ),
        ("ML(7, bo)", ["no row has the id `7`"]),
        ("ML(P-17, bo)", ['"P-17"']),
        ("Apart(day = 2024-01-05)", ["text or dates", "quotes"]),
        ("Apart(day > 2024-01-05)", ["text or dates"]),
        ("let school = 3\nApart(kind = school)", ["could be the `let` name or a value"]),
        ("let bo = ana\nML(bo, cy)", ["could be the `let` name or the row"]),
        ("Capacity(kind, 3)", ["`School` is not a number", "row `ana`"]),
        ("Capacity(`income per head`, 3)", ["empty cell", "row `cy`", ":2:10"]),
        ("Span(`income per head`, 3)", ["empty cell"]),
        ("for p in rows { Apart(p, p.kind) }", ["no row has the id `School`", "row `ana`"]),
        ("for p in x > 99 { Apart(p, p.frend) }", ["did you mean `friend`"]),
        ("Diameter(3)", ["names no features", "features x, `income per head`, weight", ":2:1"]),
        ("minimize diameter", ["names no features"]),
        ("clusters 2\nclusters 3", ["given twice"]),
        ("let a = 1\nlet a = 2", ["given twice"]),
        ("clusters 2.5", ["whole number"]),
        ("clusters 0", ["at least one"]),
        ("rule A() { B() }\nrule B() { A() }\nA()", ["calls itself"]),
        ("let a = b + 1\nlet b = a\nMaxSize(a)", ["in terms of itself"]),
        ("let f = f or ML(ana, bo)\nf", ["in terms of themselves"]),
        ("MaxSize(1 / 0)", ["divides by zero"]),
        ("Size(3)", ["Size(lo, hi)"]),
        ("size <= 3", ["each cluster:"]),
        ("each cluster: ML(ana, bo)", ["cannot be part of a cluster formula"]),
        ("each cluster: span(x) >= 3", ["only an upper bound"]),
        ("each cluster: mean(x) + size <= 3", ["stand alone"]),
        ("each cluster: size * size <= 3", ["only by constants"]),
        ("each cluster: x <= 3", ["sum(x)"]),
        ("Together(ana, bo) or ML(ana, cy)", ["cannot stand under `or`"]),
        ("soft -1: ML(ana, bo)", ["negative"]),
        ("features x, `income per head`", ["empty feature cell", "row `cy`, column `income per head`"]),
        ("features kind", ["`School` is not a number"]),
        ("features x\nminimize dimeter", ["did you mean `diameter`"]),
        ('pairs "absent.csv"', ["no file absent.csv", ":2:1"]),
        ("features geo(x, x)\nscale standard", ["cannot be scaled"]),
    ],
)
def test_mistakes_name_their_cause_and_place(rules, words):
    with pytest.raises(kc.Error) as caught:
        compiled(rules)
    assert all(word in str(caught.value) for word in words), str(caught.value)
    assert "stdlib" not in str(caught.value)


def test_what_may_switch_a_rule_off_is_warned_of():
    assert "no cell of `kind` holds `Shop`" in compiled('Apart(kind = "Shop")').warnings[0].message
    assert "no row is in `x > 99`" in compiled("Apart(x > 99)").warnings[0].message
    assert not compiled("for p in rows { Apart(p, p.friend) }\nTogetherBy(kind)").warnings
    for rule in ("Apart(g = Home)", "ApartBy(g)"):
        assert "`Home.`" in kc.compile(rule, data={"g": ["Home", "Home.", "Home"]}).warnings[0].message


def test_the_order_of_statements_does_not_matter():
    lines = [
        "Pair(ana, other)",
        "let other = bo",
        "rule Pair(a, b) { CL(a, b) }",
        "clusters count",
        "let count = 2",
    ]
    for order in (lines, lines[::-1]):
        problem = compiled("\n".join(order))
        assert (problem.cannot_link.tolist(), problem.model.k) == ([[0, 1]], 2)


def test_parameters_override_lets():
    rules = "let most = 9; let who = ana; let some = {ana}\nMaxSize(most); CL(who, cy); Together(some)"
    problem = compiled(rules, params={"most": 2, "who": "bo", "some": ["Di", "007"]})
    assert (problem.cannot_link.tolist(), problem.must_link.tolist()) == ([[1, 2]], [[3, 4]])
    assert problem.model.at(3)[Linear].size_bounds(6, 3)[1].tolist() == [2, 2, 2]
    with pytest.raises(kc.Error, match="did you mean `most`"):
        compiled(rules, params={"mots": 2})


def test_lists_keep_order_and_duplicates():
    assert compiled("Sizes(2, 2, 1, 1)").model[Linear].size_bounds(6, 4)[0].tolist() == [2, 2, 1, 1]
    problem = compiled(
        "rule Avoid(a, others...) { for o in others { CL(a, o) } }\nAvoid(Di, kind = School, cy)"
    )
    assert problem.cannot_link.tolist() == [[0, 3], [1, 3], [2, 3]]


def test_pair_rules_and_cells_in_formulas():
    problem = compiled("for p in rows { p.kind = School and p != ana implies WithOneOf(p, cy) }")
    assert problem.must_link.tolist() == [[1, 2]]


def test_rows_can_be_just_the_names_mentioned():
    assert kc.compile("CL(b, a)\nApart(c, a, 7)").ids == ["b", "a", "c", "7"]
    assert kc.compile("points 3\nML(0, 2)").must_link.tolist() == [[0, 2]]
    with pytest.raises(kc.Error, match="no rows yet"):
        kc.compile("clusters 2").check()


def test_imports_are_relative_and_a_cycle_is_harmless(folder):
    (folder / "lib").mkdir()
    (folder / "lib/a.kc").write_text(
        'import "../main.kc"\nlet most = 1\nrule Split(a, b) { CL(a, b) }\nML(b, c)'
    )
    (folder / "main.kc").write_text('import "lib/a.kc"\nimport "lib/a.kc"\npoints a, b, c\nSplit(a, b)')
    problem = kc.load("main.kc")
    assert (problem.cannot_link.tolist(), problem.must_link.tolist()) == ([[0, 1]], [[1, 2]])


def test_pairs_files(folder):
    (folder / "links.csv").write_text("A;B;Kind;weight\nana;BO;ml;\ncy;007;Cannot-Link;2,5\ncy;cy;CL;1\n")
    model = compiled('pairs "links.csv"').model
    assert (model[MustLinks].a.tolist(), model[SoftLinks].weight.tolist(), model.fixed_violation) == (
        [0],
        [2.5],
        1,
    )
    (folder / "g.col").write_text("c a path\np edge 4 3\ne 1 2\ne 2 2\ne 2 3\n")
    for rows in ("", "points 4"):
        problem = kc.compile(f'{rows}\npairs "g.col"')
        assert (len(problem.ids), problem.cannot_link.tolist()) == (4, [[0, 1], [1, 2]])
    (folder / "links.csv").write_text("a,b,kind\nana,bo,ML\nana,zed,CL\n")
    with pytest.raises(kc.Error, match=r"`zed`, named in links.csv, line 3"):
        compiled('pairs "links.csv"')


@pytest.mark.parametrize("pairs", [[(0, 6)], [(-1, 2)], [(0.5, 1)], [0, 1], [("ana", "bo")], 3])
def test_links_from_python_are_positions(pairs):
    with pytest.raises(kc.Error, match="must_link"):
        compiled("", must_link=pairs)


def test_dropped_rows_leave_sets_and_totals_but_named_ones_stay():
    rules = "features `income per head`\nmissing drop\nclusters 1\neach cluster: size = total(rows) and sum(x) = 34"
    assert compiled(rules).check().labels.tolist() == [0, 0, -1, 0, 0, 0]
    for keywords, more in (({}, "ML(cy, bo)"), ({"must_link": [(1, 2)]}, "")):
        with pytest.raises(kc.Error, match="row `cy` has an empty feature cell"):
            compiled(f"{rules}\n{more}", **keywords)
    x = np.r_[np.arange(28.0), 500, 900]
    assert np.flatnonzero(kc.compile("outliers 7%", data=x).check().labels < 0).tolist() == [28, 29]
    assert kc.compile("outliers 7%\nCL(29, 3)", data=x).check().labels[29] >= 0


@pytest.mark.parametrize(
    ("rule", "holds"),
    [("sum(v) <= 0.3", True), ("sum(v) < 0.3", False), ("sum(v) > 0.3", False), ("sum(v) = 0.3", True),
     ("sum(v) <= 0.2999999", False), ("mean(v) >= 0.1", True), ("span(v) <= 0.2", True), ("span(v) < 0.2", False),
     ("sum(z) <= 0", True), ("sum(z) > 0", False), ("mean(z) = 0", True)],
)  # fmt: skip
def test_a_bound_met_up_to_rounding(rule, holds):
    problem = kc.compile(
        f"clusters 1\neach cluster: {rule}", data={"v": [0.1, 0.2, 0], "z": [0.1, 0.2, -0.3]}
    )
    expected = "feasible" if holds else "infeasible"
    assert (problem.verify([0, 0, 0]).status, problem.check().status) == (expected, expected)


def test_shapes_are_recognised_whatever_they_were_called():
    model = compiled(
        "each cluster: 2 > count(x < 3)\neach cluster: count(ana) > 0 implies count(x > 9) < 1"
    ).model
    assert (model[Cliques].rows[0].tolist(), model[Bicliques].right[0].tolist()) == ([0, 1, 2], [3, 4, 5])
    model = compiled("Labels(kind)").model
    assert (
        model.components.count,
        sum(len(term) for term in model.without(MustLinks).terms),
        model[Cliques].rows[0].tolist(),
    ) == (4, 1, [0, 2, 4])


def test_groups_in_bulk_stay_sparse():
    n = 200_000
    problem = kc.compile(
        "TogetherBy(a); ApartBy(b)", data={"a": np.arange(n) // 2, "b": np.arange(n) % 50_000}
    )
    assert len(problem.model[MustLinks]) == n // 2
    assert len(problem.model[Cliques].coefficients.members) == 2 * n
    assert problem.verify(np.arange(n) // 2).status == "feasible"
    assert [violation.text for violation in problem.verify(np.arange(n) // 2 % 25_000).violations] == [
        "ApartBy(b)"
    ]


def test_rows_that_are_only_mentioned_can_be_counted_and_divided_by():
    problem = kc.compile("each cluster: count({a, b}) / total(rows) <= 0.25; CL(c, d)")
    assert [problem.verify(labels).status for labels in ([0, 1, 0, 1], [0, 0, 0, 1])] == [
        "feasible",
        "infeasible",
    ]


@pytest.mark.parametrize("backend", ["auto", "sat", "cpsat"])
def test_the_total_of_a_centred_column_is_zero(backend):
    problem = kc.compile("clusters 1; each cluster: sum(w) = total(w) / k", data={"w": [2, -8 / 3, 2 / 3]})
    assert problem.check(backend=backend).status == "feasible"
