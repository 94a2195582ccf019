"""`metric learned`, on generated tables whose classes plain k-means does not find."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score

import knowclust as kc
from knowclust.compiler.learning.evidence import Evidence, Folds, Labels, Links
from knowclust.compiler.learning.learner import learn
from knowclust.compiler.learning.numerics import nearest_anchors, softmax
from knowclust.compiler.learning.stacking import Validation
from knowclust.compiler.learning.tuning import DEFAULT, LearningTuning
from knowclust.compiler.supervision import evidence_of

LEARNED = "metric learned; soft: Labels(y)"


def stripes(n=300, k=3, seed=0, noise=0.12):
    """Thin classes side by side, which k-means cuts across."""
    rng, classes = np.random.default_rng(seed), np.arange(n) % k
    along, across = 8 * rng.normal(size=n), classes + noise * rng.normal(size=n)
    return np.column_stack([along + across, along - across]), classes


def labelled(classes, count):
    return np.where(np.arange(len(classes)) < count, classes, np.nan)


def solve(source, points, y=None, **more):
    return kc.compile(source, points, params=None if y is None else {"y": y}, **more).solve(effort=0.1)


@pytest.fixture(scope="module")
def result():
    points, classes = stripes()
    y = labelled(classes, 60)
    y[[3, 10]] = 2
    return solve(f"clusters 3; {LEARNED}", points, y)


def test_labels_carry_over_and_the_wrong_ones_are_suspected(result):
    points, classes = stripes()
    assert adjusted_rand_score(classes, solve("clusters 3", points).labels) < 0.1
    assert adjusted_rand_score(classes, result.labels) > 0.98
    assert result.labels[[3, 10]].tolist() == result.labels[[0, 1]].tolist()
    assert {each.rows[0] for each in result.suspects[:2]} == {"3", "10"}
    assert {(each.kind, each.text) for each in result.suspects} == {("label", "soft: Labels(y)")}
    assert "learned from 60 labels" in str(result) and json.dumps(result.to_dict()["suspects"])


def test_links_carry_over_and_a_wrong_one_is_suspected():
    points, classes = stripes()
    pairs = np.random.default_rng(0).permutation(300)[:200].reshape(-1, 2)
    same = (classes[pairs[:, 0]] == classes[pairs[:, 1]]) != (np.arange(100) == 0)
    lines = [f"soft: {'ML' if each else 'CL'}({a}, {b})" for (a, b), each in zip(pairs, same, strict=True)]
    for count in ("clusters 3", "clusters 2..4"):
        found = solve("\n".join([count, "metric learned", *lines]), points)
        assert adjusted_rand_score(classes, found.labels) > 0.9
        assert found.suspects[0].positions == pairs[0].tolist() and found.suspects[0].line == 3


def test_curved_classes():
    points, classes = datasets.make_circles(400, noise=0.04, factor=0.5, random_state=0)
    found = solve("clusters 2; metric learned; Labels(y)", points, labelled(classes, 12))
    assert adjusted_rand_score(classes, found.labels) > 0.98


def test_classes_that_have_no_label_are_found():
    points, classes = datasets.make_blobs(400, 6, centers=6, random_state=0)
    y = np.where(classes < 3, labelled(classes, 100), np.nan)
    assert adjusted_rand_score(classes, solve(f"clusters 6; {LEARNED}", points, y).labels) > 0.98


def test_a_spare_cluster_does_not_split_a_labelled_class():
    points, classes = stripes(noise=0.2)
    found = solve(f"clusters 4; {LEARNED}", points, labelled(classes, 90))
    assert np.sort(np.bincount(found.labels))[1] > 85 and adjusted_rand_score(classes, found.labels) > 0.85


def test_a_spare_cluster_takes_wrong_labels_without_the_rest_of_their_class():
    points, classes = stripes()
    y = labelled(classes, 90)
    y[[0, 3, 6]] = 1
    assert adjusted_rand_score(classes[90:], solve(f"clusters 4; {LEARNED}", points, y).labels[90:]) > 0.97


def test_optional_rows_and_named_clusters():
    points, classes = stripes()
    source = f'clusters from "kinds.csv" id kind; optional rows; MaxSize(99); {LEARNED}; Pin("b", 0)'
    found = solve(source, points, labelled(classes, 45), tables={"kinds.csv": {"kind": [*"abc"]}})
    assert (found.labels < 0).sum() == 3 and adjusted_rand_score(classes, found.labels) > 0.95


def test_rules_hold_in_the_tables_units():
    points, classes = stripes()
    data = {"a": points[:, 0], "b": points[:, 1], "g": np.arange(300) // 7 % 2, "y": labelled(classes, 45)}
    found = solve(f"features a, b; scale standard; clusters 3; {LEARNED}; Balanced(); Fair(g, 5%)", data)
    assert (
        np.bincount(found.labels).tolist() == [100] * 3 and adjusted_rand_score(classes, found.labels) > 0.9
    )
    problem = kc.compile(f"features a, b; clusters 3; {LEARNED}; Diameter(5)", data)
    assert problem.verify(classes).violations and problem.check().conflict


def test_a_saved_model_places_rows_as_the_program_did(result, tmp_path):
    result.save(path := tmp_path / "model.json")
    model, (new, classes) = kc.load_model(path), stripes(seed=1)
    assert np.array_equal(model.space.place(stripes()[0])[:, :-1], result.program.learned.points[:, :-1])
    assert adjusted_rand_score(classes, model.predict(new)) > 0.95
    assert [model.predict(new[[row]])[0] for row in range(20)] == model.predict(new)[:20].tolist()
    assert model.predict([[1e99, -1e99]])[0] in range(3)
    assert pickle.loads(pickle.dumps(result)).suspects == result.suspects


def test_a_damaged_space_is_refused(result, tmp_path):
    result.save(path := tmp_path / "model.json")
    whole = json.loads(path.read_text())
    space = whole["space"]
    for entries in space, space["views"][0], space["experts"][0], space["experts"][0]["coefficients"]:
        for key, value in list(entries.items()):
            for damage in ("x", -1, [], {}) if key != "centres" else ():
                entries[key] = damage
                path.write_text(json.dumps(whole))
                with pytest.raises(kc.Error, match="damaged"):
                    kc.load_model(path)
            entries[key] = value


def test_text_and_dropped_rows(tmp_path):
    rng, classes = np.random.default_rng(0), np.arange(90) % 2
    texts = [
        " ".join([*(f"w{w}" for w in rng.integers(200, size=6)), *[("refund", "login")[c]] * 2])
        for c in classes
    ]
    y = labelled(classes, 24)
    texts[0], y[5] = "", 0
    found = solve(f"features text(t); missing drop; clusters 2; {LEARNED}", {"t": texts, "y": y})
    assert adjusted_rand_score(classes[24:], found.labels[24:]) == 1 and found.suspects[0].positions == [5]
    found.save(path := tmp_path / "model.json")
    assert (
        kc.load_model(path).predict({"t": ["refund w1", "login w2"]}).tolist() == found.labels[30:32].tolist()
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_estimator_learns_from_y(form):
    (points, classes), (new, new_classes) = stripes(), stripes(seed=1)
    y = np.where(np.arange(300) < 45, classes, -1)
    model = kc.ConstrainedKMeans(3, metric="learned", effort=0.1).fit(form(points), y)
    assert (
        adjusted_rand_score(classes, model.labels_)
        > 0.95
        < adjusted_rand_score(new_classes, model.predict(form(new)))
    )
    assert adjusted_rand_score(classes, kc.ConstrainedKMeans(3, effort=0.1).fit_predict(points, y)) < 0.1


def test_the_estimator_matches_text_labels_by_index():
    points, classes = stripes()
    frame = pd.DataFrame(points, columns=["x", "y"], index=np.arange(300) + 1000)
    y = pd.Series(np.array(["NA", "b", "c"])[classes], frame.index).where(np.arange(300) < 45)[::-1]
    model = kc.ConstrainedKMeans(3, metric="learned", rules="features x, y", effort=0.1)
    assert adjusted_rand_score(classes, model.fit_predict(frame, y)) > 0.95
    for wrong, message in (
        (None, "nothing to learn"),
        ([-1] * 300, "nothing to learn"),
        ([0, 1], "300 rows"),
    ):
        with pytest.raises(kc.Error, match=message):
            model.fit(frame, wrong)


@pytest.mark.parametrize(
    ("rules", "labels", "links"),
    [
        ("Labels(y)", [[0, 3], [1, 4], [2]], []),
        ("soft 2: Labels(y); soft: CL(5, 6); soft 0: ML(6, 7)", [[0, 3], [1, 4], [2]], [(5, 6, False)]),
        ("Labels(two)", [[0, 2], [1]], []),
        ("Pin(1, 0, 1); soft: Pin(0, 5)", [[0, 1], [5]], []),
        ("soft: Apart(0, 1, 2)", [[0], [1], [2]], []),
        ("soft: Together(0, 1); ML(2, 3) and CL(3, 4); ML(5, 6) or ML(5, 7)", [[2, 3], [4]], [(0, 1, True)]),
        ("FeaturesApart(two = 0, two = 1); ML(1, 1)", [], [(0, 1, False), (1, 2, False)]),
        ("Balanced(); Fair(two, 30%); each cluster: count(two = 0) <= 2", [], []),
    ],
)
def test_what_rules_count_as_evidence(rules, labels, links):
    data = {"x": range(8), "y": [*"abcab", "", "", ""], "two": ["0", "1", "0", *[""] * 5]}
    found = evidence_of(kc.compile(f"features x; clusters 3; {rules}", data).program.rules, 8)
    assert [found.labels.row[found.labels.label == c].tolist() for c in range(found.class_count)] == labels
    a, b, same = found.links.a, found.links.b, found.links.same
    assert list(zip(np.minimum(a, b), np.maximum(a, b), same, strict=True)) == links


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("clusters 3; Balanced()", "nothing to learn from"),
        ("clusters 3; soft 0: ML(0, 1)", "nothing to learn from"),
        ("clusters 3; ML(0, 1); minimize diameter", "shapes `sse`"),
        ("clusters 257; ML(0, 1)", "at most 256"),
    ],
)
def test_mistakes(source, message):
    with pytest.raises(kc.Error, match=message):
        kc.compile(f"metric learned; {source}", stripes()[0])


@pytest.mark.parametrize(
    ("points", "rules"),
    [
        ([0.0, 1.0], "clusters 2; CL(0, 1)"),
        ([0.0, 1.0, 5.0], "clusters 1; ML(0, 1)"),
        (np.zeros((20, 3)), "clusters 3; ML(0, 1); CL(1, 2)"),
        (np.zeros((6, 200)), "clusters 2; Pin(0, 1)"),
        (1e90 * stripes(30)[0], "ML(0, 3); Apart(0, 1, 2)"),
        (1e-90 * np.repeat(stripes(4)[0], 20, axis=0), "clusters 2; soft: Apart(0, 25, 45, 65)"),
    ],
)
def test_odd_tables(points, rules):
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        found = solve(f"metric learned; {rules}", points)
    assert found and np.isfinite(found.program.learned.points).all()


def test_the_line_is_suggested_once_where_few_rows_are_named():
    points, classes = stripes()

    def told(source, count):
        problem = kc.compile(f"clusters 3; {source}", points, params={"y": labelled(classes, count)})
        return sum("metric learned" in warning.help for warning in problem.warnings)

    assert told("Labels(y); ML(40, 43)", 30) == told("soft: Labels(y)", 30) == 1
    assert told("Labels(y)", 200) == told("Labels(y); metric euclidean", 30) == told(LEARNED, 30) == 0
    assert not kc.compile("clusters 3", points).ask(lambda a, b: classes[a] == classes[b], 10).warnings


def test_suspects_need_no_metric_line():
    points, classes = stripes()
    y = labelled(classes, 60)
    y[3] = 2
    assert solve("clusters 3; soft: Labels(y)", points, y).suspects[0].rows == ["3"]
    assert solve("clusters 3", points).suspects == []


def test_what_is_beyond_the_sample_is_placed_and_judged_on_any_threads():
    points, classes = stripes(5000)
    rows, given = np.arange(600), (classes + (np.arange(5000) % 40 == 0))[:600] % 3
    a, b = np.arange(1000, 1400).reshape(2, -1)
    evidence = Evidence(
        Labels(rows, given, np.ones(600), rows), Links(a, b, classes[a] == classes[b], np.ones(200), a)
    )
    tuning = LearningTuning(sample_rows=(400, 400), most_named_rows=120)
    one, two = (learn(points, evidence, range(3, 4), threads, tuning=tuning) for threads in (1, 2))
    assert (
        np.array_equal(one.points, two.points) and np.mean(one.points[:, :3].argmax(axis=1) == classes) > 0.98
    )
    assert len(set(one.doubted[:20].tolist()) & set(range(0, 600, 40))) >= 14
    hurried = learn(points, evidence, range(3, 4), expired=lambda: True, tuning=tuning)
    assert len(hurried.space.experts) == 1


def test_nearest_anchors_are_exact():
    points, anchors = np.split(np.random.default_rng(0).normal(size=(1050, 5)), [47])
    squares = ((points[:, None] - anchors) ** 2).sum(axis=2)
    assert np.allclose(np.sort(nearest_anchors(points, anchors, 11)[1]), np.sort(squares)[:, :11])


def test_the_gradient_of_the_held_out_likelihood():
    rng, rows = np.random.default_rng(0), np.arange(12)
    evidence = Evidence(
        Labels(rows, rows % 3, rng.random(12), rows),
        Links(rows, rows + 12, rows % 2 == 0, rng.random(12), rows),
    )
    validation = Validation(Folds(evidence, 4, 30, rng, DEFAULT))
    probabilities = softmax(validation.cases(rng.normal(size=(DEFAULT.folds + 1, 4, 30))))
    step = 1e-7 * rng.normal(size=probabilities.shape)
    (before, gradient), (after, _) = map(validation.log_likelihood, (probabilities, probabilities + step))
    assert after - before == pytest.approx((gradient * step).sum(), rel=1e-3)
