"""Truth, warnings, notes, pandas indexes and pickles."""

import pickle
import threading
import warnings
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from oracle import random_case

import knowclust as kc
from knowclust import measures
from knowclust.feedback.edits import merge
from knowclust.solver import Solver

FRAME = pd.DataFrame(
    {"who": list("uvwxyz"), "x": [0.0, 1, 2, 10, 11, 13], "job": ["cook", "vet"] * 3},
    index=[40, 10, 30, 60, 20, 50],
)
LABELS = [0, 0, 0, 1, 1, 1]
SHUFFLE = [3, 0, 4, 1, 5, 2]
SUSPECT = 'features x; clusters 2; Apart(job = "pilot")'


def test_a_result_is_true_only_with_labels():
    problem = kc.compile("clusters 2; CL(a, b); CL(b, c)")
    assert problem.check() and problem.verify([0, 1, 0])
    assert not problem.verify([0, 0, 1])
    assert not kc.compile("clusters 1; CL(a, b)").check()
    assert not replace(problem.check(), status="unknown", labels=None, verdict=None)


def shown(result, path):
    result.write_report(path)
    return [str(result), repr(result), str(result.to_dict()), result._repr_html_(), path.read_text()]


def test_a_warning_is_issued_and_shown_with_the_result(tmp_path):
    with pytest.warns(kc.ProgramWarning) as caught:
        result = kc.compile(SUSPECT, FRAME).check()
    assert {warning.filename for warning in caught} == {__file__}
    assert len(caught) == len(result.warnings)
    assert all("warning" in text and "holds `pilot`" in text for text in shown(result, tmp_path / "r.html"))
    with pytest.warns(kc.ProgramWarning):
        kc.ConstrainedKMeans(2, rules='Apart(job = "pilot")').fit(FRAME[["x", "job"]])


def test_the_command_warns_once_and_the_repl_with_each_result(command, folder):
    FRAME.to_csv("d.csv", index=False)
    (folder / "p.kc").write_text(f'data "d.csv"\n{SUSPECT}\n')
    with warnings.catch_warnings(action="error", category=kc.ProgramWarning):
        assert command("check", "p.kc").output.count("holds `pilot`") == 1
        assert command("repl", "p.kc", input=":check\n:solve\n").output.count("holds `pilot`") == 3


@pytest.mark.parametrize("clusters", [1, 2])
def test_a_note_is_shown_whatever_the_status(clusters, tmp_path, command, monkeypatch):
    note = "the proof is unconfirmed"
    result = replace(kc.compile(f"clusters {clusters}; CL(a, b)").check(), note=note)
    assert all(note in text for text in shown(result, tmp_path / "r.html"))
    monkeypatch.setattr(Solver, "check", lambda *_, **__: result)
    assert command("repl", input=f"clusters {clusters}; CL(a, b)\n:check\n").stdout.count(note) == 2


@pytest.mark.parametrize(
    ("data", "start", "index"),
    [
        (FRAME, "", FRAME.index),
        (FRAME.reset_index(drop=True), "", range(6)),
        (FRAME.iloc[:, 1:].set_index([FRAME.who, FRAME.index]), "", pd.MultiIndex.from_arrays([FRAME.who, FRAME.index])),
        (FRAME, 'data "d.csv" id who', FRAME.who),
        (FRAME.to_dict("list"), 'data "d.csv" id who', list("uvwxyz")),
        (FRAME.to_dict("list"), "", range(6)),
    ],
)  # fmt: skip
def test_a_series_is_matched_by_its_index(data, start, index):
    labels, weights = (pd.Series(values, index).iloc[SHUFFLE] for values in (LABELS, [1, 1, 1, 0, 0, 5]))
    problem = kc.compile(f"{start}\nfeatures x; clusters 2; Span(x, 4)", data, sample_weight=weights)
    result = problem.verify(labels)
    assert result.labels.tolist() == LABELS and result.centres.ravel().tolist() == [1, 13]
    assert problem.repair(labels).moved == 0
    assert result.measures(labels)["ari"] == 1
    assert measures.nmi(pd.Series(LABELS, index), labels) == pytest.approx(1)


def test_noise_in_a_series_stays_with_its_row_through_an_edit():
    labels = pd.Series([0, 0, 1, 2, 2, -1], FRAME.index).iloc[SHUFFLE]
    assert merge(kc.compile("features x", FRAME), labels, 0, 1).labels.tolist() == [0, 0, 0, 1, 1, -1]


def test_an_index_that_cannot_be_matched():
    problem = kc.compile("features x; Span(x, 4)", FRAME)
    assert problem.verify(pd.Series(LABELS))  # Pandas made this index up.
    # As read from a folder of label files.
    joined = pd.concat([pd.Series(LABELS[:4]), pd.Series(LABELS[4:])])
    assert problem.verify(joined) and kc.compile(
        'data "d.csv" id who; Span(x, 4)', FRAME.to_dict("list")
    ).verify(joined)
    with pytest.raises(kc.Error, match="lacks `50`"):
        problem.verify(pd.Series(LABELS, [10, 20, 30, 40, 60, 70]))
    with pytest.raises(kc.Error, match="repeats"):
        problem.verify(pd.Series(LABELS, [10, 10, 20, 30, 40, 50]))
    with pytest.raises(kc.Error, match="sort_index"):
        kc.compile("", FRAME[["x"]].to_numpy()).verify(pd.Series(LABELS, SHUFFLE))


PROGRAMS = [
    "features x; clusters 2; ApartBy(who); soft: TogetherBy(job)",
    "features x; clusters 2..3; each cluster: size >= 6 / k - 1; Balanced(); Capacity(x, 30)",
    "features x; scale standard; outliers 20%; clusters 2; Diameter(9); each cluster: count(job = cook) >= 1",
    "features x; clusters 2; " + "; ".join(["ML(u, v)"] * 20),
]


@pytest.mark.parametrize("text", PROGRAMS)
@pytest.mark.parametrize("kind", ["frame", "csv", "parquet", "xlsx"])
def test_problems_and_results_survive_pickling_without_their_files(text, kind, folder):
    import polars as pl

    data = FRAME if kind == "frame" else folder / f"d.{kind}"
    if kind != "frame":
        getattr(pl.DataFrame(FRAME.to_dict("list")), f"write_{kind.replace('xlsx', 'excel')}")(data)
    (folder / "links.csv").write_text("a,b,kind\nu,z,CL\n")
    problem = kc.compile(f'data "d.csv" id who\npairs "links.csv"\n{text}', data)
    lock = threading.Lock()  # As a progress bar holds.
    result = problem.solve(progress=lambda *_: lock.locked())
    packed = pickle.dumps((problem, result))
    for file in folder.iterdir():
        file.unlink()
    other_problem, other_result = pickle.loads(packed)
    assert other_result.program is other_problem.program
    assert str(other_result) == str(result) and other_result.to_dict() == result.to_dict()
    assert np.array_equal(other_problem.solve().labels, result.labels)
    assert str(pickle.loads(pickle.dumps(result))) == str(result)  # Now with all that it has worked out.


def test_joblib_passes_them_between_processes():
    problems = [
        kc.compile(f"clusters {k}; CL(a, b); CL(b, c); CL(a, c); MaxSize(3 / k + 1)") for k in ("2", "2..3")
    ]
    refuted, met = joblib.Parallel(2)(joblib.delayed(problem.check)() for problem in problems)
    assert [statement.text for statement in refuted.conflict][:2] == ["clusters 2", "CL(a, b)"]
    assert met.labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize("seed", range(30))
def test_a_generated_program_means_the_same_once_pickled(seed):
    case = random_case(seed)
    problem = kc.compile(case.source, data=case.data)
    result = problem.check()
    other_problem, other_result = pickle.loads(pickle.dumps((problem, result)))
    assert other_problem.check().status == ("feasible" if case.feasible else "infeasible")
    assert other_result.to_dict() == result.to_dict()


def test_distributed_rows_refuse_an_index(monkeypatch):
    frames = pytest.importorskip("dask.dataframe")
    monkeypatch.setattr("knowclust.distributed.problem.GATHERED_ROWS", 0)
    problem = kc.compile(
        "features x; clusters 2; Span(x, 4)", frames.from_pandas(FRAME.reset_index(drop=True), 2)
    )
    assert problem.verify(pd.Series(LABELS))
    with pytest.raises(kc.Error, match="by their index"):
        problem.verify(pd.Series(LABELS).iloc[SHUFFLE])
