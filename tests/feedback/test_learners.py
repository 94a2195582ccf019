"""Each learner reaches the target within its bound, whatever valid requests the teacher picks."""

import copy
import itertools
import math
import random

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import knowclust as kc
from knowclust.feedback.learners import (
    Boxes,
    DynamicIntervals,
    Intervals,
    LocalEdits,
    Margin,
    Merge,
    Split,
    StrictSeparation,
    ThresholdSeparation,
    VersionSpace,
    teach,
)
from knowclust.feedback.terminal import terminal_teacher

HABITS = ["random", "split first", "merge first", "unhelpful"]
every_teacher = pytest.mark.parametrize(("habit", "seed"), list(itertools.product(HABITS, range(3))))


def log2_up(m):
    return math.ceil(math.log2(m))


def table_of(labels, target):
    table = np.zeros((labels.max() + 1, target.max() + 1), int)
    np.add.at(table, (labels, target), 1)
    return table


def valid_requests(labels, target, overlap=1.0, among=list):
    """`among` narrows down the clusters that could merge, since their pairs may be very many."""
    table = table_of(labels, target)
    splits = [Split(c) for c in np.flatnonzero((table > 0).sum(axis=1) > 1).tolist()]
    holds = table >= overlap * table.sum(axis=1, keepdims=True) - 1e-9
    mergeable = (among(np.flatnonzero(held).tolist()) for held in holds.T)
    return splits, [Merge(*pair) for clusters in mergeable for pair in itertools.combinations(clusters, 2)]


def teacher_of(target, habit, seed, overlap=1.0):
    rng = random.Random(seed)

    def unhelpful(labels):
        """The request about the fewest rows, and no merge while a split is left."""
        sizes = np.bincount(labels).tolist()
        splits, merges = valid_requests(
            labels, target, overlap, lambda c: sorted(c, key=sizes.__getitem__)[:2]
        )
        return min(splits or merges, key=lambda r: sum(sizes[c] for c in vars(r).values()), default=None)

    def teacher(labels):
        splits, merges = valid_requests(labels, target, overlap, lambda c: rng.sample(c, min(len(c), 3)))
        choices = {
            "random": splits + merges,
            "split first": splits or merges,
            "merge first": merges or splits,
        }
        return rng.choice(choices[habit]) if choices[habit] else None

    return unhelpful if habit == "unhelpful" else teacher


def taught(learner, target, habit, seed, overlap=1.0):
    lesson = teach(learner, teacher_of(target, habit, seed, overlap), 5000)
    table = table_of(lesson.labels, target) > 0
    assert lesson.accepted and table.sum(axis=0).max() == table.sum(axis=1).max() == 1
    return lesson


def worst_case(learner, target, overlap=1.0):
    """The most requests that any teacher can draw out, by trying every one."""
    labels, most = np.unique(learner.propose(), return_inverse=True)[1], 0
    for request in itertools.chain(*valid_requests(labels, target, overlap)):
        branch = copy.deepcopy(learner)
        (branch.split if isinstance(request, Split) else branch.merge)(
            *(labels == c for c in vars(request).values())
        )
        most = max(most, 1 + worst_case(branch, target, overlap))
    return most


def line(m, k, seed):
    """Skewed values, some of them equal, in k intervals."""
    rng = np.random.default_rng(seed)
    values = np.exp(3 * rng.normal(size=m).round(3))
    return values, np.searchsorted(np.sort(rng.choice(np.unique(values)[:-1], k - 1, replace=False)), values)


def interval_clusterings(m, k):
    return np.array(
        [np.searchsorted(cuts, np.arange(m)) for cuts in itertools.combinations(range(m - 1), k - 1)]
    )


@every_teacher
def test_version_space(habit, seed):
    rng = np.random.default_rng(seed)
    for candidates in (interval_clusterings(40, 4), rng.integers(0, 3, (500, 40))):
        lesson = taught(VersionSpace(candidates), rng.choice(candidates), habit, seed)
        assert lesson.requests <= math.floor(math.log2(len(candidates))) < 40 - 4


@every_teacher
@pytest.mark.parametrize("k", [1, 2, 6])
def test_intervals(habit, seed, k):
    values, target = line(1000, k, seed)
    assert (
        taught(Intervals(values), target, habit, seed).requests
        <= (k - 1) * (2 * log2_up(1000) - 1)
        < 1000 - k
    )


@every_teacher
@pytest.mark.parametrize("overlap", [0.3, 0.5, 0.9])
def test_noisy_intervals(habit, seed, overlap):
    m, k = 5000, 4
    values, target = line(m, k, seed)
    splits, turns = (k - 1) * log2_up(m), math.floor(math.log(m) / -math.log(1 - overlap)) + 1
    lesson = taught(Intervals(values, overlap), target, habit, seed, overlap)
    assert lesson.requests <= splits + (2 * splits + 1) * turns < m - k


@every_teacher
def test_dynamic_intervals(habit, seed):
    m, k, rng = 1000, 4, np.random.default_rng(seed)
    values, target = line(m, k, seed)
    learner, requests = DynamicIntervals(values), 0
    for size in [*rng.integers(1, 60, 60), 300, m]:
        learner.show(rows := rng.choice(m, size, replace=False))
        requests += taught(learner, target[rows], habit, seed).requests
    assert requests <= 2 * (k - 1) * log2_up(m) < m - k


def test_the_bounds_hold_against_every_possible_teacher():
    m, k = 12, 3
    candidates, values = interval_clusterings(m, k), np.arange(m)
    for target in candidates:
        assert worst_case(VersionSpace(candidates), target) <= math.floor(math.log2(len(candidates)))
    for target in interval_clusterings(16, 2):
        assert worst_case(Intervals(np.arange(16)), target) <= 2 * 4 - 1
    for target in interval_clusterings(m, 2):
        assert worst_case(DynamicIntervals(values), target) <= 2 * log2_up(m)
        assert worst_case(ThresholdSeparation(values + 100 * target), target) <= math.floor(math.log2(m))


@every_teacher
@pytest.mark.parametrize("normals", [None, [[1, 0], [1, 1], [1, -2]]])
def test_boxes_and_known_slopes(habit, seed, normals):
    m, k, rng = 1500, 3, np.random.default_rng(seed)
    points = rng.normal(size=(m, 2))
    along = points if normals is None else points @ np.transpose(normals)
    target = np.where(along[:, 0] < rng.normal() / 2, 0, 1 + (along[:, -1] < rng.normal() / 2))
    lesson = taught(Boxes(points, normals), target, habit, seed)
    d = along.shape[1]
    assert lesson.splits <= 2 * k * d * log2_up(m)
    assert lesson.merges <= min(m, (lesson.splits + 1) ** d) - k
    assert lesson.requests < (m - k) / 2


def separated(seed, radii, gap, m=300):
    """Balls along a line, with this many times the larger radius between one centre and the next."""
    rng, radii = np.random.default_rng(seed), np.array(radii, float)
    target = rng.permutation(m) % len(radii)
    points = rng.uniform(-0.7, 0.7, (m, 2)) * radii[target, None]
    points[:, 0] += np.r_[0, np.cumsum(gap * np.maximum(radii[1:], radii[:-1]))][target]
    return points, target


@every_teacher
def test_threshold_separation(habit, seed):
    points, target = separated(seed, [1] * 20, 4.1)
    assert taught(ThresholdSeparation(points), target, habit, seed).requests <= math.floor(math.log2(300))


@every_teacher
def test_strict_separation(habit, seed):
    points, target = separated(seed, [0.01, 0.01, 1, 100, 1, 0.1], 4.1)
    lengths, same = cdist(points, points), target[:, None] == target
    assert lengths[same].max() > lengths[~same].min()  # So no threshold separates them.
    lesson = taught(StrictSeparation(points), target, habit, seed)
    assert (lesson.splits, lesson.merges) == (5, 0)


@every_teacher
def test_margin(habit, seed):
    points = np.random.default_rng(seed).random((3000, 2))
    radius, margin = np.hypot(*(points - 0.5).T), 0.2
    points, target = points[abs(radius - 0.3) > margin / 2], (radius > 0.3)[abs(radius - 0.3) > margin / 2]
    lesson = taught(Margin(points, margin), target.astype(int), habit, seed)
    assert lesson.splits == 0 and lesson.merges <= math.ceil(math.sqrt(2) / margin) ** 2 - 2 < len(points) - 2


@every_teacher
@pytest.mark.parametrize("overlap", [0.6, 0.9])
def test_local_edits(habit, seed, overlap):
    m, k, rng = 1000, 4, np.random.default_rng(seed)
    points, target = separated(seed, [0.1, 0.1, 1, 10], 4.1, m)
    start = np.where(rng.random(m) < 0.3, rng.integers(0, 5, m), target)
    pieces, proposals, teacher = (
        np.count_nonzero(table_of(start, target)),
        [],
        teacher_of(target, habit, seed, overlap),
    )
    lesson = teach(
        LocalEdits(points, start, overlap), lambda y: proposals.append((y, teacher(y))) or proposals[-1][1]
    )
    assert np.count_nonzero(table_of(lesson.labels, target)) == k == lesson.labels.max() + 1
    assert lesson.splits <= pieces - 5
    assert lesson.merges <= 2 * pieces * math.log(m) / -math.log(1 - overlap) < m - k
    for (before, request), (after, _) in itertools.pairwise(proposals):
        others = ~np.isin(before, list(vars(request).values()))
        assert not np.isin(after[others], after[~others]).any()
        assert (
            len(set(zip(before[others], after[others], strict=True)))
            == len(set(before[others]))
            == len(set(after[others]))
        )


def test_a_lesson_ends_at_the_verifier():
    def lesson(source):
        return teach(
            Intervals([1, 2, 3, 4]),
            teacher_of(np.array([0, 0, 1, 1]), HABITS[0], 0),
            problem=kc.compile(source),
        )

    assert lesson("points 4; CL(1, 2)").labels.tolist() == [0, 0, 1, 1]
    refused = lesson("points 4; ML(1, 2)")
    assert refused.accepted and refused.labels is None
    assert [violation.text for violation in refused.result.violations] == ["ML(1, 2)"]
    with pytest.raises(kc.Error, match="4 labels for 5 rows"):
        teach(Intervals([1, 2, 3, 4]), pytest.fail, problem=kc.compile("points 5"))


def test_a_person_teaches_stops_and_goes_on():
    learner, shown = Intervals([1, 2, 3, 4]), []
    lines = iter(["split 7", "merge 0 0", "Split 0", "", "split 1", "quit", "merge 0 1", "ok"])
    teacher = terminal_teacher("abcd", lambda prompt: next(lines), shown.append)
    first, second = teach(learner, teacher), teach(learner, teacher)
    assert (first.accepted, first.splits, first.labels.tolist()) == (False, 2, [0, 0, 1, 2])
    assert (second.accepted, second.merges, second.labels.tolist()) == (True, 1, [0, 0, 0, 1])
    assert shown[0] == "   0: a, b, c, d" and "`split 7` is not" in shown[1]


@pytest.mark.parametrize(
    "make",
    [
        Intervals,
        DynamicIntervals,
        Boxes,
        ThresholdSeparation,
        StrictSeparation,
        lambda x: Margin(x, 1),
        lambda x: LocalEdits(x, [0, 0, 0]),
        lambda x: VersionSpace([x]),
    ],
)
def test_mistakes(make):
    for wrong in (Split(0), Split(9), Merge(0, 0), "split"):
        with pytest.raises(kc.Error):
            teach(make([1, 1, 2]), lambda labels, wrong=wrong: wrong)
    for points in ([], [1, np.nan, 2], ["a", "b", "c"]):
        with pytest.raises(kc.Error):
            make(points)
