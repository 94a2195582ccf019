"""The `scores` line and the objectives over pairs, as a user writes them."""

import math

import numpy as np
import pytest

import knowclust as kc

PEOPLE = {"name": ["ana", "bo", "cy", "di"], "source": ["x", "y", "y", "x"], "age": [20, 23, 41, None]}
SCORES = "a,b,score\nana,bo,0.9\nana,cy,0.8\ncy,di,0.6\nbo,di,0.1\n"


def compiled(folder, lines, scores=SCORES, data=PEOPLE):
    (folder / "scores.csv").write_text(scores)
    return kc.compile(f'scores "scores.csv" {lines}', data=data, id="name" if data is PEOPLE else None)


def test_the_score_is_the_default_objective_and_takes_rules(folder):
    result = compiled(folder, "threshold 0.5; ApartBy(source)").solve()
    assert (result.status, result.labels.tolist()) == ("optimal", [0, 0, 1, 1])
    assert result.objective == pytest.approx(0.5) and "maximize score" in str(result)
    assert compiled(folder, "threshold 50%").solve().labels.tolist() == [0, 0, 0, 1]


def test_it_follows_an_objective_that_only_counts(folder):
    result = compiled(folder, "threshold 0.5; MaxSize(2); minimize clusters").solve()
    assert result.status == "optimal" and result.objectives == pytest.approx([2, 0.5])


def test_a_repeat_counts_once_and_a_row_with_itself_not_at_all(folder):
    assert compiled(folder, "", "a,b,score\nana,bo,2\nbo,ana,2\ncy,cy,5\ncy,cy,1\n").solve().objective == 2


def test_the_pairs_may_be_the_only_rows_or_name_dropped_ones(folder):
    assert len(compiled(folder, "threshold 0.5", data=None).solve().labels) == 4
    result = compiled(folder, "threshold 0.5; features age; missing drop; maximize score").solve()
    assert result.labels.tolist() == [0, 0, 0, -1]


def test_scores_that_nothing_uses_get_a_warning(folder):
    (warning,) = compiled(folder, "; features age; missing drop; clusters 2").warnings
    assert "maximize score" in warning.help


@pytest.mark.parametrize(
    ("scores", "words"),
    [
        ("a,b,score\nana,bo,1\ncy,di,1\nbo,ana,2\n", ["`bo`, `ana`", "line 4", "line 2"]),
        ("a,b,score\nana,bo,1\nana,eve,1\n", ["`eve`", "line 3"]),
        ("a,b,score\nana,bo,1\nana,cy,high\n", ["high", "line 3"]),
        ("a,b,score\nana,bo,\n", ["line 2"]),
        ("a,b,score\nana,bo,1e200\n", ["too large", "line 2"]),
        ("a,b,weight\nana,bo,1\n", ["score"]),
    ],
)
def test_a_bad_pair_is_named_by_its_line(folder, scores, words):
    with pytest.raises(kc.Error) as caught:
        compiled(folder, "", scores)
    assert all(word in str(caught.value) for word in words), str(caught.value)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("maximize score", 'add `scores "FILE"`'),
        ("maximize diversity", "features"),
        ("features x; minimize dispersion", "write `maximize dispersion`"),
        ("features x; maximize dispersion + sse", "put `then`"),
        ("features x; dispersion <= 2", "only a lower bound"),
        ("features x; maximize diversity(x)", "takes no arguments"),
    ],
)
def test_misuse_shows_what_to_write(lines, words):
    with pytest.raises(kc.Error) as caught:
        kc.compile(lines, data={"x": [1, 2, 3]})
    assert words in str(caught.value)


def test_the_new_words_can_still_be_names():
    data = {"x": [0, 1, 5, 6], "score": [9, 9, 1, 1]}
    source = "let scores = {0, 2}; rule Scores(S) { Together(S) }; Scores(scores); Apart(score > 5); features x; clusters 2"
    labels = kc.compile(source, data=data).solve().labels
    assert labels[0] == labels[2] != labels[1]


def test_distances_are_in_the_tables_units():
    source, data = "features x; scale standard; clusters 2; Balanced(); maximize ", {"x": [0, 10, 30, 70]}
    assert kc.compile(source + "diversity", data=data).solve().objective == pytest.approx(90)
    assert kc.compile(source + "dispersion", data=data).solve().objective == pytest.approx(30)
    assert kc.compile("features x; maximize dispersion", data=data).solve().objective == math.inf


def test_a_bound_on_dispersion_has_a_conflict_and_a_way_out():
    problem = kc.compile("features x; clusters 2\ndispersion >= 5", data={"x": [0, 1, 3, 9]})
    assert "dispersion >= 3" in str(problem.check())
    (violation,) = (
        kc.compile("features x; dispersion >= 2", data={"x": [0, 1, 3, 9]}).verify([0, 0, 0, 1]).violations
    )
    assert list(map(int, violation.rows)) == [0, 1]


def test_the_greatest_dispersion_is_proved_on_many_rows():
    """On a line, rows that are k apart in order can always share a cluster, and nothing does better."""
    x = np.random.default_rng(0).random(400)
    result = kc.compile("features x; clusters 4; Balanced(); maximize dispersion", data={"x": x}).solve()
    assert result.status == "optimal" and result.objective == pytest.approx(
        (np.sort(x)[4:] - np.sort(x)[:-4]).min()
    )


def planted_pairs(people, rng):
    person = np.repeat(np.arange(people), 3)
    a, b = (
        side.ravel() for side in np.broadcast_arrays(np.arange(len(person) - 4)[:, None], np.arange(1, 5))
    )
    b = a + b
    return person, a, b, np.where(person[a] == person[b], 3.0, -3.0) + rng.normal(0, 1.5, len(a))


@pytest.mark.parametrize(
    "rules", ["", "ApartBy(source)", "MaxSize(2)", "MinSize(2); ApartBy(source)", "clusters 100..140"]
)
def test_moves_choose_k(folder, rules):
    person, a, b, scores = planted_pairs(150, np.random.default_rng(0))
    np.savetxt("scores.csv", np.column_stack([a, b, scores]), "%d,%d,%.6f", header="a,b,score", comments="")
    problem = kc.compile(f'scores "scores.csv"; {rules}', data={"source": np.arange(450) % 3})
    result = problem.solve(effort=0.1 if "Min" in rules or "clusters" in rules else 1)
    assert "moves choose k" in str(problem.explain())
    planted = scores[person[a] == person[b]].sum()
    assert result.objective >= planted * (
        0.33 if "Max" in rules else 0.93 if "clusters" in rules else 1 - 1e-6
    )
    assert result.status == "optimal" or "Min" in rules or "clusters" in rules


def test_soft_links_with_no_features_take_the_same_path(folder):
    _, a, b, scores = planted_pairs(150, np.random.default_rng(1))
    lines = (f"{i},{j},{'ML' if s > 0 else 'CL'},{abs(s)}" for i, j, s in zip(a, b, scores, strict=True))
    (folder / "links.csv").write_text("\n".join(["a,b,kind,weight", *lines]))
    problem = kc.compile('points 450; pairs "links.csv"')
    assert "moves choose k" in str(problem.explain()) and problem.solve().status == "optimal"


def test_the_labels_depend_on_the_seed_and_not_on_the_threads():
    problem = kc.compile(
        "clusters 6; Balanced(); maximize sse", data=np.random.default_rng(0).normal(size=(90, 4))
    )
    one, two, other = (
        problem.solve(seed=s, threads=t, effort=0.03).labels for s, t in ((0, 1), (0, 2), (1, 1))
    )
    assert (one == two).all() and (one != other).any()
