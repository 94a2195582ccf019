"""What a user reads, on conflicts whose explanation is known."""

import threading

import numpy as np
import pytest

import knowclust as kc
from knowclust.backends import exact
from knowclust.backends.answer import Refutation
from knowclust.backends.conflict import explain, mus
from knowclust.backends.conflict.anneal import anneal
from knowclust.support.budget import Budget


def sentences(result):
    return [way.sentence for way in result.ways_out]


def test_a_triangle_leaves_out_what_plays_no_part():
    result = kc.compile("clusters 2\nCL(a, b)\nCL(b, c)\nCL(a, c)\nML(d, e)").check()
    assert [statement.line for statement in result.conflict] == [1, 2, 3, 4]
    assert result.explanation.kind == "cycle"
    assert "`clusters 3` would do, and no fewer" in sentences(result)


def test_a_chain_skips_the_rest_of_a_set():
    result = kc.compile("Together(a, b, c, e)\nML(c, d)\nCL(b, d)").check()
    assert result.explanation.story == (
        "b and d must be both together and apart",
        "b must be with c (line 1)",
        "c must be with d (line 2)",
        "b must be apart from d (line 3)",
    )
    assert [statement.rows for statement in result.conflict] == [["b", "c"], ["c", "d"], ["b", "d"]]


def test_a_set_that_must_be_apart_is_narrowed_to_a_clique():
    told = kc.compile("clusters 3\nApart(a, b, c, d, e, f)").check().explanation
    assert (told.kind, len(told.rows), len(told.edges)) == ("clique", 4, 6)


def test_schools_are_counted_by_name():
    data = {"Kind": ["School"] * 81 + ["Home"] * 119}
    result = kc.compile("clusters 40\nNotMoreThanCTogether(2, Kind = School)", data=data).check()
    assert result.explanation.story[0] == "81 rows of `Kind = School`, 40 clusters, at most 2 each"
    assert len(result.conflict[1].rows) == 81
    assert [way.rewrite for way in result.ways_out[:2]] == [
        (1, "NotMoreThanCTogether(3, Kind = School)"),
        (0, "clusters 41"),
    ]


def test_a_loop_is_narrowed_to_its_one_bad_iteration():
    data = {"team": ["red"] * 4 + ["blue"] * 12 + ["green"] * 9}
    result = kc.compile("clusters 10\nApartBy(team)", data=data).check()
    assert result.explanation.story[0] == "12 rows of `team = blue`, 10 clusters, at most 1 each"
    assert result.conflict[1].rows == [str(row) for row in range(4, 16)]


def test_more_clusters_than_rows():
    result = kc.compile("points 3\nclusters 5").check()
    assert result.explanation.story[0] == "there are more clusters than rows: 5 clusters, 3 rows"
    assert result.ways_out[0].rewrite == (0, "clusters 3")


@pytest.mark.parametrize("rule", ["Diameter(5000)", "let d = 5000\nDiameter(d)"])
def test_the_nearest_diameter(rule):
    data = {"x": [0, 10, 6400, 20_000, 20_100], "y": [0] * 5}
    result = kc.compile(f"features x, y\nclusters 2\n{rule}", data=data).check()
    way = result.ways_out[0]
    assert way.is_least and way.rewrite[1] == "Diameter(6400)"
    assert any("apart, too far" in line for line in result.explanation.story)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("width", ["1e-299", "1e-320"])
def test_a_tiny_bound_still_has_ways_out(width):
    result = kc.compile(f"clusters 2\nSpan(x, {width})", data={"x": [0, 1, 2]}).check()
    assert (0, "clusters 3") in [way.rewrite for way in result.ways_out]


def test_a_number_that_picks_rows_is_left_alone():
    result = kc.compile("clusters 2\nAtLeast(2, age > 60)", data={"age": [20, 30, 59, 61, 70, 80]}).check()
    assert [way.rewrite[1] for way in result.ways_out if way.kind == "bound"] == ["AtLeast(1, age > 60)"]


def test_a_rule_that_uses_k_follows_the_new_k():
    result = kc.compile("points 6\nclusters 3\nBalanced()\nTogether(0, 1, 2)").check()
    assert [statement.line for statement in result.conflict] == [2, 3, 4]
    assert "`clusters 2` would do, and no more" in sentences(result)


def test_a_pairs_file_is_narrowed_to_its_pairs(tmp_path):
    rows = ["a,b,kind", *(f"p{i},p{i + 1},ML" for i in range(300)), "p100,p103,CL", "p101,p102,CL"]
    (tmp_path / "links.csv").write_text("\n".join(rows))
    (tmp_path / "program.kc").write_text('pairs "links.csv"')
    result = kc.load(tmp_path / "program.kc").check()
    assert set(result.conflict[0].rows) <= {"p100", "p101", "p102", "p103"}
    assert sentences(result)[0] == 'drop 1 pair of `pairs "links.csv"` (line 1): ML(p101, p102)'


@pytest.mark.parametrize("link", ["ML", "CL"])
def test_a_long_conflict_takes_few_questions(link, monkeypatch):
    count, asked, decide = 1001, [], mus.decide
    ring = [f"{link}({i}, {i + 1})" for i in range(count - 1)] + [f"CL(0, {count - 1})"]
    noise = [f"CL({i}, {count + i})" for i in range(count)]
    lines = np.random.default_rng(0).permutation(ring + noise)
    program = kc.compile("\n".join([f"points {2 * count}", "clusters 2", *lines])).program
    monkeypatch.setattr(mus, "decide", lambda *arguments: asked.append(1) or decide(*arguments))
    told = explain(program, Refutation(), Budget())
    texts = {program.statements[origin].text for origin, _ in told.statements}
    assert told.minimal and texts == {*ring, *["clusters 2"] * (link == "CL")}
    assert len(told.rows) == count and len(told.story) < 15 and len(asked) < 60


def test_a_stopped_explanation_is_still_a_conflict():
    program, stop = (
        kc.compile("clusters 2\nCL(a, b)\nCL(b, c)\nCL(a, c)\nML(d, e)").program,
        threading.Event(),
    )
    stop.set()
    told = explain(program, Refutation(), Budget(stop=stop))
    assert not told.minimal and not told.ways_out and told.story
    assert [origin for origin, _ in told.statements] == [0, 1, 2, 3, 4]
    assert explain(program, Refutation(), Budget()).minimal


def test_a_proof_that_cites_too_little_is_not_believed():
    program = kc.compile("ML(a, b)\nML(b, c)\nCL(a, c)").program
    told = explain(program, Refutation(frozenset([0, 2])), Budget())
    assert [origin for origin, _ in told.statements] == [0, 1, 2]


@pytest.mark.parametrize("clusters", ["clusters 3", ""])
def test_wrong_pairs_are_found_among_right_ones(clusters):
    rng = np.random.default_rng(0)
    truth, pairs = rng.integers(0, 3, 60), np.array([rng.choice(60, 2, replace=False) for _ in range(500)])
    same = (truth[pairs[:, 0]] == truth[pairs[:, 1]]) ^ (np.arange(500) < 12)
    problem = kc.compile(f"points 60\n{clusters}", must_link=pairs[same], cannot_link=pairs[~same])
    way = problem.check(effort=10).ways_out[0]
    assert way.is_least and {pair[:2] for pair in way.pairs} == set(map(tuple, pairs[:12].tolist()))


def test_a_drop_says_when_it_would_take_needed_rows_with_it():
    result = kc.compile("clusters 3\nML(a, b)\nML(c, d)").check()
    assert "drop `ML(c, d)` (line 3), but keep every row by listing them with `points`" in sentences(result)
    assert "drop `ML(c, d)` (line 4)" in sentences(
        kc.compile("points a, b, c, d\nclusters 3\nML(a, b)\nML(c, d)").check()
    )


def test_no_fewer_is_said_only_where_no_smaller_count_works():
    result = kc.compile("points 12\nclusters 3\neach cluster: size = 6 or size = 2").check()
    assert [way.sentence for way in result.ways_out if way.kind == "clusters"] == [
        "`clusters 4` would do, the nearest number above",
        "`clusters 2` would do, the nearest number below",
    ]


def test_a_count_at_which_a_rule_divides_by_zero_is_no_way_out():
    result = kc.compile("points 12\nclusters 3\neach cluster: size <= 6 / (k - 1)").check()
    assert [statement.line for statement in result.conflict] == [2, 3]
    assert "`clusters 2` would do, and no more" in sentences(result)


def test_a_chain_skips_the_rest_of_a_set_among_many_like_statements():
    sets = "\n".join(f"Together({i}, {i + 1}, {i + 2})" for i in range(0, 280, 4))
    result = kc.compile(f"points 280\n{sets}\nCL(41, 42)").check()
    assert result.explanation.rows.tolist() == [41, 42]


@pytest.mark.parametrize("few", [2, 3])
def test_a_proof_cites_the_must_links_that_rule_out_larger_counts(few):
    ring = [(i, i % 5 + 1) for i in range(1, 6)] + [(0, i) for i in range(1, 6) if few == 3]
    links = "; ".join(f"CL({a}, {b})" for a, b in ring)
    problem = kc.compile(f"points 8\nML(6, 7)\nk = {few} or k = 8\n{links}")
    cited = exact.decide(problem.program.model, Budget()).refutation.statements
    assert exact.decide(problem.program.model.hard(cited), Budget()).status == "infeasible"


def test_only_what_a_rule_counts_takes_its_name():
    data = {"w": [5, 5, 5, 5], "g": ["a", "a", "a", "b"]}
    told = kc.compile("clusters 1\nCapacity(w, 9)", data=data).check().explanation
    assert told.story[0].endswith("at most 9 each") and "`w`" in told.story[0]
    told = kc.compile("MinSize(2)\nApart(g = a)", data=data).check().explanation
    assert told.story[0].startswith("3 rows of `g = a`") and told.story[0].count("`g = a`") == 1


def test_annealing_breaks_no_more_pairs_than_were_wrong_in_a_large_sparse_file():
    rng, n, wrong = np.random.default_rng(0), 40_000, 2000
    truth, pairs = rng.integers(0, 4, n), rng.integers(0, n, (5 * n, 2))
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    same = (truth[pairs[:, 0]] == truth[pairs[:, 1]]) ^ (np.arange(len(pairs)) < wrong)
    problem = kc.compile(f"points {n}\nclusters 4", must_link=pairs[same], cannot_link=pairs[~same])
    model = problem.program.model
    labels = anneal(model, model.origins(), np.arange(n) % 4, Budget())
    assert ((labels[pairs[:, 0]] == labels[pairs[:, 1]]) != same).sum() <= wrong


def test_an_exact_figure_is_not_called_the_nearest_when_values_were_skipped():
    source = """clusters 2
    cluster 0: count(g = a) = 390
    cluster 0: count(g = a) <= 0 or 380 <= count(g = a) <= 380"""
    ways = kc.compile(source, data={"g": ["a"] * 400 + ["b"] * 10}).check().ways_out
    changes = [way for way in ways if way.kind == "bound" and way.rewrite[0] == 1]
    assert changes and all(way.rewrite[1].endswith("= 380") or not way.is_least for way in changes)
