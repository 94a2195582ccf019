"""Over partitions, a program means what it does in one process, which is the oracle here."""

import gc
from dataclasses import replace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import knowclust as kc
from knowclust.compiler import bound
from knowclust.distributed import accepted, binding
from knowclust.distributed.nodes import Labelling
from knowclust.distributed.partitions import PartitionTable
from knowclust.distributed.tuning import DaskTuning
from knowclust.support.budget import Budget

HEAD = 'data "unused" id id\nclusters 4\n'
PLANE = HEAD + "features x, y\n"

EVERY_KIND = """
FeaturesApart(Elevation = High, Elevation = Low)
NotMoreThanCTogether(2, Kind = School)
AtLeast(2, Kind = hospital)
Balanced()
Diameter(72)
Diameter(69, x, y, people)
Diameter(700, geo(lat, lon))
Span(x, 50)
Fair(Sex, 0.005)
BalancedBy(people, 1%)
each cluster: mean(debt) <= 0
each cluster: sum(debt, Sex = F) - sum(debt, Sex = M) >= 0 or span(y) < 50
each cluster: count(people > total(people) / total(rows)) <= total(x > total(x) / total(rows)) / k
cluster 2: share(people in {1, 2}) >= 0.34
for v in values(people) { each cluster: count(people = v) <= 510 }
spread(Elevation = High) <= 1
spread({h1, h5000, h11000}) <= 1
ML(h1, H11999) or CL(h2, h6000)
Apart(h3, h7000, h9000)
ApartBy(family)
for p in Kind = School { Apart(p, p.avoid) }
WithOneOf(h8, Kind = Hospital and x > 50)
"""
SOFTLY = "penalty 2\n" + "".join(
    f"soft: {line}\n" for line in EVERY_KIND.strip().splitlines() if line[:4] != "for "
)


def told(violations):
    return [(v.line, v.message, v.clusters, v.places, pytest.approx(v.miss)) for v in violations]


@pytest.mark.parametrize("rules", [EVERY_KIND, SOFTLY], ids=["hard", "soft"])
@pytest.mark.parametrize("order", ["id", "y"])
def test_verdicts_are_those_of_one_process(town, spread, rules, order):
    table = town.sort_values(order)  # By y, most values are missing from most partitions.
    here, there = (kc.compile(PLANE + rules, data) for data in (table, spread(table)))
    assert [w.message for w in there.warnings] == [w.message for w in here.warnings]
    quarters = (2 * (table.x > 50) + (table.y > 50)).to_numpy()
    for labels in (quarters, np.random.default_rng(1).integers(4, size=len(table))):
        expected, found = here.verify(labels), there.verify(da.from_array(labels, 5000))
        assert len(expected.violations + expected.soft_violations) > 8
        assert found.status == expected.status
        assert told(found.violations) == told(expected.violations)
        assert told(found.soft_violations) == told(expected.soft_violations)
        assert found.objective == pytest.approx(expected.objective, rel=1e-9)
        assert found.centres == pytest.approx(expected.centres)
        assert list(found.summary) == list(expected.summary)
        for name, column in expected.summary.items():
            assert found.summary[name] == pytest.approx(column, rel=1e-9)


@pytest.mark.parametrize(
    "settings",
    [
        "features x, patchy; missing mean; scale standard; weight people",
        "features x, patchy; missing drop; scale minmax; Balanced()",
        "features geo(lat, lon); soft: ML(h0, h1); soft: MaxSize(10)",
        "features x, y, debt; metric cosine",
    ],
)
def test_features_are_learned_from_all_the_rows(town, spread, settings):
    labels = np.arange(len(town)) % 4 * 10
    expected, found = (kc.compile(HEAD + settings, data).verify(labels) for data in (town, spread(town)))
    assert found.sse == pytest.approx(expected.sse, rel=1e-9)
    assert found.objective == pytest.approx(expected.objective, rel=1e-6)
    assert told(found.violations) == told(expected.violations)
    assert found.to_dict().get("dropped") == expected.to_dict().get("dropped")


@pytest.mark.parametrize(
    "rules",
    [
        "features x, y; FeaturesApart(Elevation = High, Elevation = Low); NotMoreThanCTogether(2, Kind = School)\n"
        "AtLeast(1, Kind = Hospital); Diameter(80); Capacity(people, 10800)",
        "features x, y; Balanced(); ApartBy(family)",
        "features x, y; Span(people, 2); Together(x < 10 and y < 10 and people = 1); Pin(3, h5)",
        "features geo(lat, lon); Diameter(750); Share(Sex = M, 0.3, 0.36)",
        "features x, patchy; missing drop; weight people; soft: MaxSize(2500); ML(h1, h2) or ML(h1, h3)",
    ],
)
def test_solutions_meet_the_rules_on_the_rows(town, spread, rules):
    table = town.sort_values("x")
    found = kc.compile(HEAD + rules, spread(table)).solve(effort=0.03)
    assert found.status == "feasible"
    assert isinstance(found.labels, da.Array)
    here = kc.compile(HEAD + rules, table)
    checked, best = here.verify(np.asarray(found.labels)), here.solve(effort=0.03)
    assert checked.status == "feasible"
    assert np.array_equal(checked.labels, np.asarray(found.labels))
    assert found.sse == pytest.approx(checked.sse, rel=1e-9)
    assert checked.objective <= 1.02 * best.objective


def test_like_statements_are_batched_alike_where_some_partitions_leave_their_sets_empty(town, spread):
    table = town.sort_values("y")
    source = PLANE + "".join(
        f"each cluster: count(y > {4 * i}) <= total(y > {4 * i}) / 5\n" for i in range(20)
    )
    labels = np.arange(len(table)) % 4
    expected, found = (kc.compile(source, data).verify(labels) for data in (table, spread(table)))
    assert len(expected.violations) == 20 and told(found.violations) == told(expected.violations)


def test_many_features(spread):
    rng = np.random.default_rng(3)
    points = 0.7 * rng.normal(size=(12, 10))[rng.integers(12, size=30_000)] + rng.normal(size=(30_000, 10))
    table, source = pd.DataFrame(points).add_prefix("c"), "features all; clusters 8; MaxSize(4200); CL(0, 1)"
    here, there = (kc.compile(source, data).solve(effort=0.03) for data in (table, spread(table)))
    assert there.sse <= 1.02 * here.sse


def test_links_cross_partitions(town, spread, tmp_path):
    rng = np.random.default_rng(2)
    must, cannot, listed = rng.permutation(len(town))[:600].reshape(3, 100, 2)
    pd.DataFrame({"a": listed[:, 0], "b": listed[:, 1], "kind": ["ML", "CL"] * 50}).to_csv(
        tmp_path / "pairs.csv"
    )
    (tmp_path / "p.kc").write_text('features x, y; clusters 4; pairs "pairs.csv"; CL(0, 11999)')
    result = kc.load(tmp_path / "p.kc", spread(town), must_link=must, cannot_link=cannot).solve(effort=0.03)
    labels = np.asarray(result.labels)
    together, apart = np.r_[must, listed[::2]], np.r_[cannot, listed[1::2], [[0, 11999]]]
    assert (labels[together[:, 0]] == labels[together[:, 1]]).all()
    assert (labels[apart[:, 0]] != labels[apart[:, 1]]).all()
    assert list(dict.fromkeys(labels)) == [0, 1, 2, 3]


@pytest.mark.parametrize("rows", [5, 300])
def test_few_rows(town, spread, rows):
    here, there = (
        kc.compile(PLANE + "Balanced()", data).solve() for data in (town[:rows], spread(town[:rows]))
    )
    assert there.sse == pytest.approx(here.sse, rel=0.02)
    assert f"4 clusters of {rows} rows" in str(there)


@pytest.mark.parametrize(
    ("rules", "lines", "story"),
    [
        ("MinSize(10)\nAtLeast(3, Kind = School)", [2, 5], "8 rows, 4 clusters, at least 3 each"),
        ("MaxSize(2999)", [2, 4], "12,000 rows, 4 clusters, at most 2,999 each"),
        ("ML(h1, h9000)\nML(h9000, h5000)\nCL(h1, h5000)", [4, 5, 6], ""),
    ],
)
def test_proofs_on_exact_totals_and_links(town, spread, rules, lines, story):
    result = kc.compile(PLANE + rules, spread(town)).solve()
    assert (result.status, result.labels) == ("infeasible", None)
    assert [statement.line for statement in result.conflict] == lines
    assert story in str(result)


def test_links_alone_are_classified_and_their_conflict_is_shrunk(town, spread):
    rules = "CL(h7, h8)\n" + "".join(f"CL(h{a}000, h{b}000)\n" for a in range(1, 6) for b in range(1, a))
    here, there = (kc.compile(PLANE + rules + "ML(h8, h1000)", data).solve() for data in (town, spread(town)))
    assert there.status == "infeasible" and there.explanation.minimal
    assert there.conflict == here.conflict and len(there.conflict) == 11
    assert there.complexity == here.complexity == "NP-complete"


def test_a_k_too_great_to_distribute_is_not_called_infeasible(town, spread):
    for count in ("k = 6000", "clusters 6000", "clusters 4..9000; k > 8000"):
        with pytest.raises(kc.Error, match="no number of clusters up to 5,000"):
            kc.compile(f"features x, y; {count}", spread(town)).solve()
    assert (
        kc.compile("features x, y; k = 4 or k = 8000; MaxSize(10)", spread(town)).solve().status == "unknown"
    )


def test_more_clusters_than_rows(town, spread):
    result = kc.compile("features x, y\nclusters 200\nML(0, 1)", spread(town[:200])).solve()
    assert [statement.line for statement in result.conflict] == [2, 3] and "infeasible" in str(result)


def test_coarse_nodes_that_fail_prove_nothing(town, spread):
    problem = kc.compile(PLANE + "each cluster: mean(x) <= 40 or mean(y) >= 101", spread(town))
    budget = Budget(effort=0.01, tunings=(DaskTuning(most_refinements=1),))
    result = problem.answered(lambda budget: problem._solve("auto", budget), budget)
    assert (result.status, result.labels) == ("unknown", None)


def test_no_time(town, spread):
    result = kc.compile(PLANE, spread(town)).solve(time_limit=0)
    assert (result.status, result.labels) == ("unknown", None)


def test_wrong_labels_never_leave(town, spread, monkeypatch):
    honest = Labelling.labels

    def one_row_astray(self, local, membership):
        labels = honest(self, local, membership)
        labels[0] = (labels[0] + (local.first == 0)) % 4
        return labels

    monkeypatch.setattr(Labelling, "labels", one_row_astray)
    result = kc.compile(PLANE + "Balanced()", spread(town)).solve(effort=0.03)
    assert (result.status, result.labels) == ("unknown", None)
    assert "the verifier refused it" in result.note


def test_rows_that_change_are_noticed(town, spread):
    rng = np.random.default_rng(0)
    frame = spread(town).map_partitions(lambda part: part.iloc[rng.permutation(len(part))])
    with pytest.raises(kc.Error, match="changed between two readings"):
        kc.compile(PLANE, frame)


@pytest.mark.parametrize(
    "statement",
    [
        "Separation(1)",
        "Neighbour(5)",
        "each cluster: distinct(people) <= 3",
        "Diameter(9, x, y, people, debt)",
        "outliers 5%",
        "reduce 1",
        "minimize diameter",
        "minimize sse then range(size)",
        "range(sum(people)) <= 9",
        "previous people",
        "TogetherBy(id)",
        "for p in rows { CL(p, h0) or ML(p, h1) }",
    ],
)
def test_refused_by_name(town, spread, monkeypatch, statement):
    monkeypatch.setattr(binding, "MOST_REPLICATED", 8000)  # More than any one partition has.
    with pytest.raises(kc.Error) as raised:
        kc.compile(PLANE + statement, spread(town))
    assert f"`{statement}` cannot be distributed" in str(raised.value)


def test_a_new_kind_of_rule_leaf_or_aggregate_is_refused_by_name(town):
    program = kc.compile(PLANE + "each cluster: sum(people) <= 9", town[:20]).program
    (rule,) = program.rules
    leaf = bound.leaves(rule.body.formula)[0]
    ((factor, total),) = leaf.terms
    median = replace(leaf, left=replace(leaf.left, terms=((factor, replace(total, kind="median")),)))
    accepted.check_rules(program, True)
    for body in (
        object(),
        bound.OnClusters(object(), None),
        bound.OnPairs(leaf),
        bound.OnClusters(median, None),
    ):
        with pytest.raises(kc.Error, match=r"`each cluster: sum\(people\) <= 9` cannot be distributed"):
            accepted.check_rules(replace(program, rules=(replace(rule, body=body),)), True)


def test_calls_that_need_one_process(town, spread):
    problem = kc.compile("features x, y; clusters 3..5", spread(town))
    with pytest.raises(kc.Error, match=r"`clusters 3\.\.5` cannot be distributed"):
        problem.solve()
    with pytest.raises(kc.Error, match="`ward` cannot be distributed"):
        problem.solve("ward")
    with pytest.raises(kc.Error, match="`repair` needs all the rows in one process"):
        problem.repair([])
    with pytest.raises(kc.Error, match="there are 2 labels for 12000 rows"):
        problem.verify([0, 1])


@pytest.mark.parametrize(
    ("rule", "cell", "message"),
    [
        ("AtLeast(1, Kind = Hospitl)", None, "did you mean `Hospital`"),
        ("ML(h1, h12000)", None, "no row has the id `h12000`"),
        ("Capacity(peple, 3)", None, "did you mean `people`"),
        ("", ("id", "h3"), "duplicate id `h3` in column `id`: at position 3 and at position 9000"),
        ("", ("id", None), "empty at position 9000"),
        ("", ("x", np.nan), "empty feature cell: row `h9000`, column `x`"),
        ("Capacity(debt, 3)", ("debt", np.nan), "empty cell: row `h9000`, column `debt`"),
    ],
)
def test_mistakes_anywhere_are_found(town, spread, rule, cell, message):
    table = town.copy()
    if cell:
        table.loc[9000, cell[0]] = cell[1]
    with pytest.raises(kc.Error, match=message):
        kc.compile(PLANE + rule, spread(table))


def test_files_stay_partitions_when_few_columns_are_read(town, spread, tmp_path):
    dd.from_pandas(town, npartitions=12).to_parquet(tmp_path)
    problem = kc.compile("features x, y", dd.read_parquet(tmp_path))
    assert repr(problem) == "DaskProblem(rows=12000, partitions=12)"
    labels = (town.x > 50).to_numpy(int)
    assert problem.verify(labels).sse == pytest.approx(kc.compile("features x, y", town).verify(labels).sse)


def test_a_small_frame_with_no_cluster_is_gathered(town):
    problem = kc.compile(PLANE + "Neighbour(60)", dd.from_pandas(town[:30], npartitions=3))
    assert isinstance(problem, kc.Problem)
    assert problem.check().status == "feasible"


def test_no_partition_outlives_its_task(spread):
    frame = spread(pd.DataFrame({"x": np.arange(500_000.0)}), cuts=[0.5])
    gc.disable()
    try:
        kc.compile("features x; clusters 2; MinSize(5)", data=frame)
        assert not [each for each in gc.get_objects() if type(each) is PartitionTable and each.n >= 250_000]
    finally:
        gc.enable()
