"""Mistakes that would otherwise pass in silence, or end in a traceback."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline, make_union

import knowclust as kc
from knowclust import measures

X = np.array([0.0, 1, 2, 3, 20, 21, 22, 23])[:, None]
LABELS = [0, 0, 0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize("resampling", [lambda model: CalibratedClassifierCV(model, cv=2), BaggingClassifier])
def test_positions_are_refused_under_any_tool_that_resamples(resampling):
    model = make_pipeline(kc.ConstrainedKMeans(2, rules="CL(2, 3)"), LogisticRegression())
    with pytest.raises(kc.Error, match="names rows by position"):
        resampling(model).fit(X, LABELS)


def test_positions_hold_under_tools_that_keep_every_row():
    columns = make_column_transformer((kc.ConstrainedKMeans(2, rules="CL(2, 3)"), [0]))
    make_pipeline(make_union(columns), LogisticRegression()).fit(X, LABELS)
    labels = columns.transformers_[0][1].labels_
    assert labels[2] != labels[3]


def test_a_frame_whose_names_scikit_learn_cannot_read_still_goes_by_them():
    batch = pa.RecordBatch.from_pydict({"shop": list("abcdabcd"), "x": X.ravel()})
    assert kc.ConstrainedKMeans(2, rules="ApartBy(shop)").fit(batch).predict(batch).tolist() == LABELS


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_a_table_of_labels_gets_a_message(form):
    problem, table = kc.compile("clusters 2", data=X), form({"cluster": LABELS})
    for call in (problem.verify, problem.repair, problem.solve().measures, lambda t: measures.nmi(LABELS, t)):
        with pytest.raises(kc.Error, match="must be a list or an array"):
            call(table)


def test_scores_of_many_small_clusters_raise_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for score in (measures.nmi, measures.adjusted_rand, measures.pairwise_f):
            assert score(np.arange(100), np.arange(100)) == pytest.approx(1)


def test_a_rule_that_cannot_hold_is_false():
    problem = kc.compile("clusters 2; CL(a, b); CL(b, c)")
    assert problem.can("ML(a, c)") and not problem.can("ML(a, b)")


@pytest.fixture
def program(folder):
    (folder / "d.csv").write_text("name,x\nzoé,0\nb,1\nc,8\nd,9\n", encoding="utf-8")
    (folder / "p.kc").write_text('data "d.csv" id name\nfeatures x\nclusters 2\n')
    return "p.kc"


@pytest.mark.parametrize("output", ["--report r.pdf", "--report r.CSV", "--save m.xlsx", "--save m.json.gz"])
def test_text_is_not_written_under_another_formats_ending(command, folder, program, output):
    done = command("run", program, "--out", "labels.csv", *output.split())
    assert done.exit_code == 2 and "give it another ending" in done.output
    assert sorted(path.name for path in folder.iterdir()) == ["d.csv", "p.kc"]


def test_nor_is_a_session_or_a_formula(command, folder, program):
    assert command("repl", program, input=":solve\n:save result.xlsx\n").exit_code == 2
    assert command("compile", program, "--to", "cnf", "--out", "f.cnf.gz").exit_code == 2
    assert sorted(path.name for path in folder.iterdir()) == ["d.csv", "p.kc"]


def test_a_model_without_features_is_refused_before_the_search(command, folder):
    (folder / "p.kc").write_text("CL(a, b)")
    done = command("run", "p.kc", "--out", "labels.csv", "--save", "m.json")
    assert done.exit_code == 2 and "names none" in done.output and not (folder / "labels.csv").exists()


def test_answers_are_not_added_in_a_second_encoding(command, folder, program):
    (folder / "p.pairs.csv").write_bytes(content := "a,b,kind\nzoé,b,ML\n".encode("cp1252"))
    done = command("ask", program, input="d\nd\n")
    assert done.exit_code == 2 and "UTF-8" in done.output
    assert (folder / "p.pairs.csv").read_bytes() == content


def test_a_wrong_number_of_threads_is_refused_before_compiling(command, program):
    with pytest.raises(kc.Error, match="number of threads"):
        kc.ConstrainedKMeans(2, rules="outliers 20%", n_jobs="all").fit(X)
    done = command("explain", program, "--threads", "-1")
    assert done.exit_code == 2 and "number of threads" in done.output


@pytest.mark.parametrize("rule", ["ML(p, p.friend)", "WithOneOf(p, p.friend)", "soft: CL(p, p.friend)"])
def test_a_column_of_positions_is_refused_in_a_fold(rule):
    frame = pd.DataFrame({"x": X.ravel(), "friend": [1, 0] + [None] * 6})
    model = kc.ConstrainedKMeans(2, rules=f"features x; for p in filled(friend) {{ {rule} }}")
    model.fit(frame)
    with pytest.raises(kc.Error, match="names rows by position"):
        cross_validate(model, frame, cv=[([4, 5, 0, 1, 6], [7])], error_score="raise")


LINE = {"x": [0, 1, 10, 11]}


@pytest.mark.parametrize(
    ("lines", "warns"),
    [("", True), ("minimize unassigned", True), ("clusters 2", False), ("minimize clusters", False)],
)
def test_optional_rows_with_no_clusters_line(lines, warns):
    told = kc.compile(f"features x; optional rows\n{lines}", data=LINE).program.warnings
    assert ["`clusters 5`" in warning.help for warning in told] == [True] * warns


def test_a_table_of_pairs_is_told_its_columns():
    with pytest.raises(kc.Error, match="needs the columns `a`, `b`, `score`"):
        kc.compile('points 2; scores "p"', tables={"p": {"left": [0], "right": [1], "prob": [0.9]}})


def test_numbers_do_not_name_centres_at_rows():
    problem = kc.compile("features x; clusters 2 at rows", data=LINE)
    result = problem.solve(effort=0.1)
    with pytest.raises(kc.Error, match="named_labels"):
        problem.verify(result.labels)
    assert problem.verify(result.named_labels).sse == result.sse


def test_scale_does_not_shape_the_diameter():
    data = {"x": [0, 0, 100, 100], "y": [0, 1, 0, 1]}
    problem = kc.compile("features x, y; scale standard; clusters 2; minimize diameter", data=data)
    (warning,) = problem.program.warnings
    assert "`scale` shapes only `sse`" in warning.message
    assert [problem.verify(labels).objective for labels in ([0, 0, 1, 1], [0, 1, 0, 1])] == [1, 100]


def test_sse_is_not_maximised_at_given_centres():
    with pytest.raises(kc.Error, match="maximised only where a cluster's centre is its mean"):
        kc.compile("features x; clusters 2 at rows; maximize sse", data=LINE)


def test_a_near_miss_with_optional_rows():
    data = {"x": [0, 1, 2, 3], "kg": [6, 6, 6, 6]}
    problem = kc.compile("features x; clusters 2; optional x = 3; Capacity(kg, 10)", data=data)
    result = problem.solve("kmeans", effort=0.1)
    assert result.status == "unknown" and result.near_miss.violations
    assert problem.verify(result.near_miss.labels).violations == result.near_miss.violations
