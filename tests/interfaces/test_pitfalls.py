"""Ways in which clustering tools have failed their users, each with the right answer, and a second case of its kind."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import knowclust as kc

FAR = 1_700_000_000
SQUARE = [[0, 0], [0, 1], [1, 0], [1, 1]]


def solved(x, rules, backend="auto", **columns):
    names = "abcdefgh"[: len(x)]
    result = kc.compile(
        f'data "t" id id\nfeatures x\n{rules}', data={"id": list(names), "x": x, **columns}
    ).solve(backend)
    groups = (
        []
        if result.labels is None
        else ["".join(np.array(list(names))[result.labels == c]) for c in range(result.clusters)]
    )
    return " ".join(sorted(groups)), result


@pytest.mark.parametrize("backend", ["auto", "kmeans", "cpsat"])
@pytest.mark.parametrize(
    ("x", "rules", "columns", "groups", "sse"),
    [
        pytest.param([0, 1, 3, 10, 11], "clusters 2; CL(a, c)", {}, "ab cde", 38.5, id="a cannot-link is not bypassed"),
        pytest.param([0, 1, 2, 3, 20], "clusters 2; Span(x, 18); ML(b, c)", {}, "abcd e", 5, id="nor is a diameter"),
        pytest.param([0, 1, 10, 12], "clusters 2; ML(b, c)", {}, "abc d", 182 / 3, id="a must-link is not a may-link"),
        pytest.param([0, 1, 10, 30], "clusters 2; ML(a, d); ML(d, b)", {}, "abd c", 1742 / 3, id="nor is a chain of them"),
        pytest.param([0, 1, 3], "clusters 2; ApartBy(s)", {"s": list("sst")}, "a bc", 2, id="one row of a sample in a cluster"),
        pytest.param([0, 1, 3, 4], "clusters 2; ApartBy(s)", {"s": ["s", " S", "t", "T"]}, "ac bd", 9, id="however it is typed"),
        pytest.param([0, 20, 9, 1], "clusters 2; CL(a, c); CL(b, c)", {}, "ab cd", 232, id="no greedy dead end"),
        pytest.param([9, 1, 20, 0], "clusters 2; CL(d, a); CL(c, a)", {}, "ab cd", 232, id="in another row order"),
        pytest.param([0, 1, 10, 11], "clusters 2; Capacity(w, 4)", {"w": [2, 1, 3, 2]}, "ad bc", 101, id="nor in packing"),
        pytest.param([3, 4], "clusters 1; MaxSize(5)", {}, "ab", 0.5, id="a harmless maximum"),
        pytest.param([3, 4], "clusters 1..1; Size(0, 1e12); Diameter(1e9)", {}, "ab", 0.5, id="other harmless bounds"),
        pytest.param([0, 1, 10, 11], "clusters 2; MinSize(2)", {}, "ab cd", 1, id="a minimum is inclusive"),
        pytest.param([0, 1, 2, 3], "clusters 2; Diameter(1); Separation(1)", {}, "ab cd", 1, id="so are distances"),
        pytest.param([FAR, FAR + 1, FAR + 10, FAR + 11], "clusters 2", {}, "ab cd", 1, id="far from zero"),
        pytest.param([0, 1e-20, 1e-19, 11e-20], "clusters 2", {}, "ab cd", 1e-40, id="close to zero"),
        pytest.param([0, 1e60, 1e61, 11e60], "clusters 2; MinSize(2)", {}, "ab cd", 1e120, id="no overflow"),
        pytest.param([5, 5, 5, 9], "clusters 3; CL(a, b); ML(b, c)", {}, "a bc d", 0, id="duplicates leave no cluster empty"),
        pytest.param([0, 4, 9], "clusters 2; weight w", {"w": [100, 100, 1]}, "a bc", 2500 / 101, id="weights count"),
        pytest.param([0, 1, 8, 10], "clusters 2; weight w; MinSize(2)", {"w": [1, 0, 0, 1]}, "ab cd", 0, id="but not in sizes"),
    ],
)  # fmt: skip
def test_the_right_clustering(x, rules, columns, groups, sse, backend):
    found, result = solved(x, rules, backend, **columns)
    assert (found, result.sse) == (groups, pytest.approx(sse, rel=1e-9, abs=0))


def test_a_row_of_no_weight_takes_the_nearest_cluster():
    for backend in ("auto", "kmeans", "cpsat"):
        assert (
            solved([0, 10, 9, 1, 8], "clusters 2; weight w; CL(b, e)", backend, w=[1, 1, 0, 0, 0])[0]
            == "ade bc"
        )


@pytest.mark.parametrize("rules", ["MinSize(3)", "Balanced(); Capacity(x0, 33)"])
def test_training_limits_do_not_bind_a_prediction(rules):
    model = kc.ConstrainedKMeans(2, rules=rules).fit([[0], [1], [2], [10], [11], [12]])
    assert model.cluster_centers_[model.predict([[9]])[0]] == 11
    assert model.predict([[9], [9], [9], [9], [0]]).tolist() == [1, 1, 1, 1, 0]


@pytest.mark.parametrize("backend", ["auto", "sat", "cpsat"])
@pytest.mark.parametrize(
    ("rules", "lines"),
    [("clusters 2\nCL(a, b)\nCL(b, c)\nCL(a, c)\nML(d, e)", [3, 4, 5, 6]), ("clusters 2\nML(a, b)\nMinSize(2)\nML(b, c)\nCL(a, c)", [4, 6, 7])],
)  # fmt: skip
def test_a_conflict_names_just_its_statements(rules, lines, backend):
    assert [statement.line for statement in solved([0, 1, 2, 3, 4], rules, backend)[1].conflict] == lines


def test_a_missing_value_is_an_error_unless_a_policy_is_chosen():
    with pytest.raises(kc.Error, match="row `b`, column `y`"):
        kc.compile(
            'data "t" id id; features x, y',
            data={"id": list("abcd"), "x": [0, 1, 1, 2], "y": [0, None, 90, 91]},
        )
    with pytest.raises(kc.Error, match="row `1`, column `x1`"):
        kc.compile("clusters 2", data=np.array([[0, 0], [1, np.nan], [1, 90]], np.float32))
    assert kc.compile(
        "clusters 2; missing drop", data=[[0, 0], [1, np.nan], [1, 90], [2, 91]]
    ).solve().labels.tolist() == [0, -1, 1, 1]


def test_single_precision_far_from_zero():
    x = np.float32(1_000_000) + np.tile(np.array([0, 1, 10, 11], np.float32), 500)
    assert kc.compile("clusters 2", data=np.column_stack([x, x])).solve().sse == pytest.approx(1000)


@pytest.mark.parametrize(
    ("columns", "km"),
    [({"lon": [10, 11], "lat": [60, 60]}, 55.6), ({"lon": [179.5, -179.5], "lat": [0, 0]}, 111.2), ({"lat": [0, 0], "lon": [0, 90]}, 10007.6)],
)  # fmt: skip
def test_geography(columns, km):
    statuses = [
        kc.compile(f"features geo(lat, lon); clusters 1; Diameter({d})", data=columns).solve().status
        for d in (km + 0.1, km - 0.1)
    ]
    assert statuses == ["optimal", "infeasible"]
    with pytest.raises(kc.Error, match="120 is not a latitude"):
        kc.compile("features geo(lon, lat)", data={"lat": [10, 11], "lon": [120, 121]})


def test_ids_are_not_positions():
    problem = kc.compile(
        'data "t" id id; features x; clusters 2; ML(0, 1)',
        data={"id": [3, 2, 1, 0], "x": [0, 1, 2, 9]},
        cannot_link=[(0, 1)],
    )
    assert (problem.must_link.tolist(), problem.cannot_link.tolist()) == ([[2, 3]], [[0, 1]])


@pytest.mark.parametrize(
    ("backend", "data", "rules"),
    [
        ("auto", SQUARE, "Size(2, 2)"),
        ("kmeans", SQUARE * 30, "Size(60, 60); CL(0, 3)"),
        ("cpsat", SQUARE, ""),
    ],
)
def test_one_seed_gives_one_answer(backend, data, rules):
    results = [
        kc.compile(f"clusters 2; {rules}", data=data).solve(backend, threads=1 + turn % 2)
        for turn in range(20)
    ]
    assert len({tuple(result.labels) for result in results}) == 1
    assert results[0].sse == pytest.approx(len(data) / 4)


@pytest.mark.parametrize("columns", [1, 50])
def test_many_rows_under_size_bounds(columns):
    i = np.arange(20_000)
    points = np.repeat((1000 * (i % 10) + i % 7)[:, None], columns, axis=1)
    assert (
        kc.compile("clusters 10; Size(1000, 4000)", data=points).solve().labels.tolist() == (i % 10).tolist()
    )


@pytest.mark.parametrize("backend", ["sat", "cpsat"])
def test_ctrl_c_in_a_hard_proof_is_survived(backend):
    pigeons = "\n".join(f"CL({a}, {b}) or ML(21, 22)" for a in range(21) for b in range(a))
    problem = kc.compile(f"points 24; clusters 20; CL(21, 23); ML(22, 23)\n{pigeons}")
    timer = threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT))
    try:
        result = problem.check(backend=backend, progress=lambda *_: timer.ident or timer.start())
    finally:
        timer.cancel()
    assert result.status == "infeasible" or (result.status, result.interrupted) == ("unknown", True)
    assert kc.compile("clusters 2; CL(a, b); CL(b, c)").check(backend=backend).labels.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "order", ["pandas, pyarrow, polars, sklearn", "ortools.sat.python.cp_model, numba, pandas"]
)
def test_the_order_of_imports_does_not_matter(order):
    script = f"import {order}, knowclust as kc; r = kc.compile('clusters 2', data=[0, 1, 9]).solve('cpsat'); import pyarrow; print(r.labels, r.sse)"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
        == "[0 0 1] 0.5\n"
    )
