"""Questions, against enumeration of small programs and against data whose classes are known."""

import itertools
import random

import numpy as np
import pytest
from oracle import random_case
from scipy import sparse
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score

import knowclust as kc
from knowclust import Stop
from knowclust.feedback.active.ensemble import Ensemble
from knowclust.feedback.ask import STRATEGIES


def truthful(classes):
    return lambda i, j: classes[i] == classes[j]


def blobs(n=120, k=3, seed=0, spread=1.0, d=2):
    rng = np.random.default_rng(seed)
    classes = np.arange(n) % k
    return 10 * rng.normal(size=(k, d))[classes] + spread * rng.normal(size=(n, d)), classes


def keeps_answers(result):
    labels = result.labels
    return all(
        (labels[a] == labels[b]) == same for a, b, same in result.details["answers"] if same is not None
    )


@pytest.mark.parametrize(
    ("load", "settings", "budget", "target"),
    [
        (datasets.load_iris, "clusters 3", 50, 0.95),
        (datasets.load_wine, "clusters 3; scale standard", 50, 0.98),
        (datasets.load_digits, "clusters 10", 200, 0.85),
    ],
)
def test_few_answers_recover_published_classes(load, settings, budget, target):
    points, classes = load(return_X_y=True)
    problem = kc.compile(settings, data=points)
    results = [problem.ask(truthful(classes), budget, seed=seed) for seed in range(2)]
    assert all(len(result.details["answers"]) == budget and keeps_answers(result) for result in results)
    assert np.mean([adjusted_rand_score(classes, result.labels) for result in results]) >= target


@pytest.mark.parametrize("seed", range(80))
def test_nothing_implied_is_asked_and_the_rules_hold(seed):
    """The oracle answers at random. Any answer to an open question can be kept, so the result is feasible."""
    case, rng = random_case(seed), random.Random(seed)
    left, asked = list(case.feasible), set()

    def oracle(a, b):
        nonlocal left
        assert frozenset((a, b)) not in asked
        asked.add(frozenset((a, b)))
        assert {labels[a] == labels[b] for labels in left} == {True, False}
        same = rng.choice([True, False, False, None])
        left = [labels for labels in left if same in (None, labels[a] == labels[b])]
        return same

    result = kc.compile(case.source, data=case.data).ask(oracle, 20, STRATEGIES[seed % 4], seed, effort=0.05)
    if left:
        assert case.holds(result.labels) and keeps_answers(result)
        assert result.sse == pytest.approx(case.sse(result.labels))
    else:
        assert result.status == "infeasible" and result.conflict


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("line", ["clusters 3", "clusters 2..5", ""])
def test_each_strategy_finds_plain_groups_and_repeats_itself(strategy, line):
    points, classes = blobs(spread=0.3)
    first, second = (
        kc.compile(line, data=points).ask(truthful(classes), 30, strategy, effort=0.1) for _ in "12"
    )
    assert adjusted_rand_score(classes, first.labels) == 1
    assert first.details["answers"] == second.details["answers"]


@pytest.mark.parametrize("scale", [1e-120, 1e95])
def test_many_features_at_any_scale(scale):
    truth = np.arange(60) % 3
    points = scale * (np.random.default_rng(0).normal(size=(60, 70)) + 5 * truth[:, None])
    result = kc.compile("clusters 3", data=points).ask(lambda i, j: truth[i] == truth[j], 12)
    assert np.array_equal(result.labels, truth)


@pytest.mark.parametrize("backend", ["auto", "kmeans", "pck-means"])
def test_a_wrong_option_is_refused_before_any_question(backend):
    with pytest.raises(kc.Error, match="has no option `eps`"):
        kc.compile("clusters 2", data=[0, 1, 5, 6]).ask(pytest.fail, backend=backend, eps=1)


def test_explore_finds_separated_groups_in_the_least_questions():
    points = np.repeat(100 * np.eye(5), 20, axis=0) + np.random.default_rng(0).random((100, 5))
    result = kc.compile("clusters 5", data=points).ask(truthful(np.arange(100) // 20), 10, "explore")
    assert [same for *_, same in result.details["answers"]] == [False] * 10


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, lambda x: x + 1.7e9])
def test_answers_carry_beyond_the_sample_and_along_curves(form):
    points, classes = datasets.make_circles(6000, noise=0.04, factor=0.5, random_state=0)
    result = kc.compile("clusters 2", data=form(points)).ask(truthful(classes), 20)
    assert adjusted_rand_score(classes, result.labels) > 0.99


def test_wide_sparse_features():
    points, classes = blobs(90, d=300)
    result = kc.compile("clusters 3", data=sparse.csr_matrix(points * (points > 8))).ask(
        truthful(classes), 10
    )
    assert adjusted_rand_score(classes, result.labels) == 1


def test_answers_carry_over_under_rules_that_they_do_not_meet_alone():
    points, classes = datasets.make_circles(300, noise=0.04, factor=0.5, random_state=0)
    result = kc.compile("clusters 2; Sizes(145, 155)", data=points).ask(truthful(classes), 15)
    assert np.bincount(result.labels).tolist() == [145, 155] and keeps_answers(result)
    assert adjusted_rand_score(classes, result.labels) > 0.9 and result.status == "feasible"


@pytest.mark.parametrize(
    "rule", ["Diameter(9)", "FeaturesApart(g = 0, g = 1)", "NotMoreThanCTogether(1, rare = 1)"]
)
def test_large_programs_are_not_asked_what_a_rule_says(rule):
    points, classes = blobs(6000, seed=3, spread=0.5)
    rare = np.arange(6000) < 3
    data = {"x": points[:, 0], "y": points[:, 1], "g": classes, "rare": rare.astype(int)}
    result = kc.compile(f"features x, y; clusters 3; {rule}", data=data).ask(truthful(classes), 10)
    for a, b, _ in result.details["answers"]:
        assert not (rule[0] == "D" and np.linalg.norm(points[a] - points[b]) > 9)
        assert not (rule[0] == "F" and {classes[a], classes[b]} == {0, 1})
        assert not (rule[0] == "N" and rare[a] and rare[b])
    assert adjusted_rand_score(classes, result.labels) > 0.99


@pytest.mark.parametrize("reply", [True, False, None])
@pytest.mark.parametrize("points", [blobs(40)[0], np.zeros((40, 2)), np.zeros((3, 100))])
def test_an_oracle_with_one_answer(reply, points):
    result = kc.compile("clusters 3", data=points).ask(lambda i, j: reply, 60, effort=0.1)
    assert result.clusters == 3 and keeps_answers(result)


def test_shrugs_cost_questions_but_not_the_result():
    points, classes = datasets.load_iris(return_X_y=True)
    rng = random.Random(0)
    result = kc.compile("clusters 3", data=points).ask(
        lambda i, j: None if rng.random() < 0.3 else classes[i] == classes[j], 70
    )
    assert adjusted_rand_score(classes, result.labels) > 0.9


@pytest.mark.parametrize("ending", [Stop, KeyboardInterrupt, EOFError])
@pytest.mark.parametrize("after", [0, 7])
def test_stopping_keeps_the_answers(ending, after, tmp_path):
    points, classes = blobs()
    file, asked = tmp_path / "answers.csv", []

    def oracle(i, j):
        assert len(file.read_text().splitlines()) == len(asked) + 1 if asked else not file.exists()
        if len(asked) == after:
            raise ending
        asked.append((i, j, classes[i] == classes[j]))
        return asked[-1][2]

    result = kc.compile("clusters 3", data=points).ask(oracle, pairs=file)
    assert result.details["answers"] == asked and result.clusters == 3 and keeps_answers(result)


def test_a_pairs_file_is_continued_and_loads(tmp_path):
    points, classes = blobs(spread=4)
    points[0, 0] = np.nan
    data = {"name": [f'r,"{i}' for i in range(120)], "x": points[:, 0], "y": points[:, 1]}
    source, file = 'data "t.csv" id name; features x, y; missing drop; clusters 3', tmp_path / "it's.csv"
    file.write_text('kind,b,a,weight\nML,"r,""1","r,""4",')
    problem = kc.compile(source, data=data, cannot_link=[(1, 2)])
    first, second = (problem.ask(truthful(classes), 10, pairs=file) for _ in "12")
    answers = [*first.details["answers"], *second.details["answers"]]
    assert (
        len({frozenset(answer[:2]) for answer in answers}) == 20 and len(file.read_text().splitlines()) == 22
    )
    assert second.labels[0] == -1 and second.labels[1] == second.labels[4] != second.labels[2]
    assert all((second.labels[a] == second.labels[b]) == same for a, b, same in answers)
    loaded = kc.compile(f'{source}; pairs "{file}"', data=data)
    assert loaded.verify(classes).status == "feasible" and loaded.verify(np.arange(120) // 40).violations


def test_a_contradiction_is_a_conflict(tmp_path):
    (file := tmp_path / "answers.csv").write_text("a,b,kind\n0,1,ML\n1,2,ML\n")
    result = kc.compile("clusters 3\nCL(0, 2)", data=blobs()[0]).ask(pytest.fail, pairs=file)
    assert result.status == "infeasible" and result.labels is None
    assert {statement.text for statement in result.conflict} == {"CL(0, 2)", 'pairs "answers.csv"'}


def test_a_named_backend_clusters_at_the_end():
    points, classes = blobs()
    result = kc.compile("clusters 3", data=points).ask(truthful(classes), 10, backend="kmeans")
    assert result.backend == "kmeans" and keeps_answers(result)


@pytest.mark.parametrize(
    "wrong",
    [
        {"budget": -1},
        {"budget": 1.5},
        {"strategy": "best"},
        {"seed": -1},
        {"backend": "x"},
        {"colour": 1},
        {"pairs": 3},
    ],
)
def test_mistakes_are_refused_before_any_question(wrong):
    with pytest.raises(kc.Error):
        kc.compile("clusters 3", data=blobs()[0]).ask(pytest.fail, **wrong)


def test_other_mistakes(tmp_path):
    problem = kc.compile("clusters 3", data=blobs()[0])
    (other := tmp_path / "table.csv").write_text("x,y\n1,2\n")
    for file in (other, tmp_path / "none" / "a.csv", tmp_path / "a.parquet"):
        with pytest.raises(kc.Error, match=file.name):
            problem.ask(pytest.fail, pairs=file)
    assert other.read_text() == "x,y\n1,2\n"
    with pytest.raises(kc.Error, match="True, False or None"):
        problem.ask(lambda i, j: "no")
    with pytest.raises(kc.Error, match="features"):
        kc.compile("points 4").ask(pytest.fail)


def test_few_questions_about_many_groups_are_not_spent_on_telling_them_apart():
    points, classes = datasets.make_blobs(1500, 6, centers=15, cluster_std=1.5, random_state=3)
    problem = kc.compile("clusters 15", data=points @ np.random.default_rng(0).normal(size=(6, 6)))
    result = problem.ask(truthful(classes), 40)
    assert keeps_answers(result) and result.clusters == 15
    assert (
        adjusted_rand_score(classes, result.labels)
        > 0.95
        > adjusted_rand_score(classes, problem.solve().labels)
    )


@pytest.mark.parametrize("seed", range(30))
def test_presumed_groups_survive_any_answers(seed):
    rng, n = random.Random(seed), 12 + 5 * seed
    problem = kc.compile(
        rng.choice(["clusters 9", "clusters 9..11"]) + "; ML(0, 1); Apart(2, 3, 4)", data=blobs(n)[0]
    )
    result = problem.ask(lambda i, j: rng.choice([True, False, False, None]), 30, seed=seed, effort=0.05)
    assert 9 <= result.clusters <= 11 and keeps_answers(result)


def test_a_slip_is_kept_but_does_not_spread():
    points, classes = datasets.load_iris(return_X_y=True)
    problem, scores = kc.compile("clusters 3", data=points), []
    for slip in range(8, 48, 8):
        turns = itertools.count()
        result = problem.ask(lambda i, j, t=turns, s=slip: (classes[i] == classes[j]) != (next(t) == s), 50)
        assert keeps_answers(result)
        scores.append(adjusted_rand_score(classes, result.labels))
    assert min(scores) > 0.9


def test_an_interrupt_between_questions_loses_nothing(monkeypatch):
    points, classes = datasets.load_iris(return_X_y=True)
    learn, calls = Ensemble.learn, itertools.count()

    def interrupted(*arguments):
        if next(calls) == 30:
            raise KeyboardInterrupt
        learn(*arguments)

    monkeypatch.setattr(Ensemble, "learn", interrupted)
    result = kc.compile("clusters 3", data=points).ask(truthful(classes), 100)
    assert 30 <= len(result.details["answers"]) < 100 and keeps_answers(result)
    assert adjusted_rand_score(classes, result.labels) > 0.95


def test_several_sittings_do_as_well_as_one(tmp_path):
    points, classes = datasets.load_wine(return_X_y=True)
    problem = kc.compile("clusters 3", data=points)
    results = [problem.ask(truthful(classes), 10, pairs=tmp_path / "answers.csv") for _ in range(5)]
    assert adjusted_rand_score(classes, results[-1].labels) > 0.95


def test_kept_answers_about_many_groups_carry_over_again(tmp_path):
    points, classes = datasets.load_digits(return_X_y=True)
    problem = kc.compile("clusters 10", data=points)
    first, again = (problem.ask(truthful(classes), budget, pairs=tmp_path / "a.csv") for budget in (30, 0))
    assert adjusted_rand_score(classes, again.labels) > adjusted_rand_score(classes, first.labels) - 0.05


def test_a_few_answers_do_not_make_a_cluster_of_one_row():
    points, classes = blobs()
    result = kc.compile("clusters 3", data=points).ask(truthful(classes > 0), 3)
    assert np.bincount(result.labels).min() > 1 and keeps_answers(result)
