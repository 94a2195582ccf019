import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.metrics import silhouette_score

import knowclust as kc
from knowclust.backends.routing.silhouette import Silhouette


def blobs(k, n=240, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 2)) + 12 * np.column_stack([np.arange(n) % k, np.arange(n) % k % 2])


def test_silhouette_equals_scikit_learns():
    points, labels = blobs(3), np.r_[np.random.default_rng(1).integers(0, 4, 239), 4]
    assert Silhouette(points).score(labels) == pytest.approx(silhouette_score(points, labels))


def test_an_open_k_is_chosen_among_the_ten_smallest_feasible():
    result = kc.compile("", data=blobs(4)).solve()
    assert (result.status, result.clusters, list(result.scores)) == ("feasible", 4, list(range(2, 12)))
    assert list(kc.compile("MaxSize(10)", data=blobs(4)).solve(effort=0.1).scores) == list(range(24, 34))
    assert list(kc.compile("clusters 2..6; MinSize(55)", data=blobs(4)).solve().scores) == [2, 3, 4]
    assert kc.compile("MinSize(200)", data=blobs(4)).solve().clusters == 1


def test_a_long_range_is_narrowed_around_its_best():
    result = kc.compile("clusters 2..200", data=blobs(9)).solve(effort=0.2)
    assert result.clusters == 9
    assert len(result.scores) < 30


def test_verify_takes_any_numbering_and_says_what_breaks():
    problem = kc.compile("clusters 2\nCL(0, 1)\nMaxSize(2)\nsoft 2: ML(0, 3)\npenalty 5", data=[0, 1, 10, 11])
    for labels in ([1, 2, 1, 2], ["u", "v", "U ", "v"], np.array([7.0, 3.0, 7.0, 3.0])):
        result = problem.verify(labels)
        assert (result.status, result.sse, result.objective) == ("feasible", 100, 110)
    result = problem.verify([5, 5, 5, 9])
    assert (result.status, result.labels) == ("infeasible", None)
    assert [(v.line, v.rows, v.message) for v in result.violations] == [
        (2, ["0", "1"], ""),
        (3, [], "in cluster 5, size is 3"),
    ]
    assert [v.line for v in problem.verify([0, 1, 2, -1]).violations] == [1]
    assert "no row is in cluster 0" in kc.compile("points 2; Pin(1, 0)").verify([1, 1]).violations[0].message
    for wrong in ([0, 1], [0, 1, None, 1], "0101", [[0, 1]] * 4):
        with pytest.raises(kc.Error):
            problem.verify(wrong)


def test_views_and_complexity():
    problem = kc.compile(
        "clusters 3; Together(0, 1); FeaturesApart({2, 3}, 4); Diameter(10.5)", data=[0, 1, 10, 11, 5]
    )
    assert problem.must_link.tolist() == [[0, 1]]
    assert sorted(problem.cannot_link.tolist()) == [[0, 3], [2, 4], [3, 4]]
    assert problem.complexity == "P"
    assert problem.complexity.reason


@pytest.mark.parametrize(
    "keywords",
    [{"seed": -1}, {"effort": 0}, {"time_limit": "soon"}, {"threads": 0}, {"backend": "kmean"}, {"eps": 1}],
)
def test_a_wrong_call_is_an_error(keywords):
    with pytest.raises(kc.Error):
        kc.compile("clusters 2", data=[0, 1, 9]).solve(**keywords)


def test_a_backend_that_cannot_honour_a_rule_names_it():
    with pytest.raises(kc.Error, match=r"Load\(x0, 20, 25\)"):
        kc.compile("clusters 3; Load(x0, 20, 25)", data=np.arange(12)).solve("poly")


def test_solves_in_threads_give_the_same_answers():
    problems = [
        kc.compile(f"clusters 4; {rule}", data=blobs(5))
        for rule in ("", "CL(0, 5)", "Balanced()", "Diameter(40); Capacity(x1, 900)")
    ]
    alone = [problem.solve().labels.tolist() for problem in problems]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda problem: problem.solve().labels.tolist(), problems * 2)) == alone * 2


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_solve():
    problem = kc.compile("clusters 5", data=blobs(5, 50_000))
    expected = problem.solve().sse
    if not (child := os.fork()):
        signal.alarm(120)
        os._exit(problem.solve().sse != expected)
    assert os.waitpid(child, 0)[1] == 0


def test_ctrl_c_gives_the_best_so_far_and_leaves_the_process_usable():
    problem = kc.compile("clusters 30", data=np.random.default_rng(0).random((3000, 8)))
    once = threading.Lock()

    def interrupt(stage, done):
        if once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)

    result = problem.solve(effort=1e5, progress=interrupt)
    assert (result.status, result.interrupted) == ("feasible", True)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert not problem.solve(effort=0.1).interrupted


def test_a_dendrogram_names_its_rows(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    figure = kc.compile("points a, b, c; clusters 2", data=[0, 9, 1]).solve("ward").plot()
    assert [label.get_text() for label in figure.axes[1].get_xticklabels()] == ["b", "a", "c"]


def test_an_unclustered_row_is_in_no_numbered_cluster():
    assert kc.compile("points 2; Pin(1, 1)").verify([0, -1]).status == "infeasible"
    assert kc.compile("points 2; Pin(0, 0)").verify([0, -1]).status == "feasible"


def test_a_forced_rule_names_all_its_reasons_though_they_share_a_line():
    found = kc.compile("clusters 2; CL(a, b); CL(b, c)").can("ML(a, c)")
    assert [statement.text for statement in found.because] == ["clusters 2", "CL(a, b)", "CL(b, c)"]


def test_a_path_or_a_rule_of_the_wrong_type_is_a_mistake():
    with pytest.raises(kc.Error, match="read from a path"):
        kc.load(None)
    with pytest.raises(kc.Error, match="one hard rule"):
        kc.compile("CL(a, b)").can(3)
