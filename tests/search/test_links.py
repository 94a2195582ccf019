import itertools
import threading

import numpy as np
import pytest
from scipy import sparse

import knowclust as kc
from knowclust.backends.search.solve import search
from knowclust.compiler.model.metric import Metric
from knowclust.compiler.model.model import CountRule, Model
from knowclust.compiler.model.objectives import SumOfSquares
from knowclust.compiler.terms.links import CannotLinks, MustLinks, SoftLinks
from knowclust.support.budget import Budget

NONE = np.zeros((0, 2), int)


def model_of(n, k, points=None, must=NONE, cannot=NONE, soft=None, weights=None, penalty=1.0):
    def ends(pairs):
        return np.array(pairs, np.int64).reshape(-1, 2).T.copy()

    terms = MustLinks.derived(*ends(must)), CannotLinks.derived(*ends(cannot)), soft or SoftLinks()
    objective = SumOfSquares(None if points is None else Metric(points), weights)
    return Model(n, terms, (CountRule(k, k),), (objective,), penalty)


def values(model, labellings):
    """The objective of each labelling; infinite where it breaks a link or leaves a cluster empty."""
    labellings, soft = np.atleast_2d(labellings), model[SoftLinks]

    def together(links):
        return labellings[:, links.a] == labellings[:, links.b]

    total = model.penalty * ((together(soft) != soft.same) * soft.weight).sum(axis=1)
    allowed = together(model[MustLinks]).all(axis=1) & ~together(model[CannotLinks]).any(axis=1)
    weights = np.ones(model.n) if model.weights is None else model.weights
    for cluster in range(model.k):
        allowed &= (labellings == cluster).any(axis=1)
        if model.metric is not None:
            points, inside = (
                model.metric.coordinates - model.metric.coordinates[0],
                (labellings == cluster) * weights,
            )
            total += inside @ np.square(points).sum(axis=1)
            total -= np.square(inside @ points).sum(axis=1) / np.maximum(inside.sum(axis=1), 1e-300)
    return np.where(allowed, total, np.inf)


def planted(rng, hidden, count):
    pairs = rng.integers(len(hidden), size=(count, 2))
    same = hidden[pairs[:, 0]] == hidden[pairs[:, 1]]
    return {"must": pairs[same], "cannot": pairs[~same]}


def wishes(rng, n, count, scale):
    a = rng.integers(n, size=count)
    b = (a + rng.integers(1, n, size=count)) % n
    return SoftLinks(a, b, np.zeros_like(a), rng.random(count) < 0.5, scale * rng.exponential(size=count))


def blobs(rng, n, d, k, astray=0.0):
    hidden = rng.integers(k, size=n)
    points = rng.normal(size=(n, d)) + 3 * rng.normal(size=(k, d))[hidden]
    return points, np.where(rng.random(n) < astray, rng.integers(k, size=n), hidden)


@pytest.mark.parametrize("seed", range(100))
def test_small_models_reach_the_enumerated_optimum(seed):
    rng = np.random.default_rng(seed)
    k = int(rng.integers(1, 5))
    n = int(rng.integers(max(k, 2), (6, 13, 10, 8)[k - 1]))
    points = rng.normal(size=(n, rng.integers(1, 4))) * 3
    model = model_of(
        n,
        k,
        points=(points, points.round(), points + 1.7e9, None)[rng.integers(4)],
        must=rng.integers(n, size=(rng.integers(3), 2)),
        cannot=[rng.choice(n, 2, replace=False) for _ in range(rng.integers(n) if k > 1 else 0)],
        soft=wishes(rng, n, rng.choice([1, n, 3 * n]), rng.choice([0.1, 5, 1e4])) if seed % 2 else None,
        weights=rng.choice([0, 0.5, 1, 30], n) if seed % 3 == 0 else None,
    )
    best = values(model, np.array(list(itertools.product(range(k), repeat=n)))).min()
    attempt = search(model, Budget(effort=0.5, threads=1))
    assert attempt.feasible == np.isfinite(best)
    if attempt.feasible:
        assert values(model, attempt.labels)[0] == pytest.approx(best, rel=1e-7, abs=1e-5)


@pytest.mark.parametrize(
    "xs, must, cannot, sse",
    [
        ([0, 1, 3, 10, 11], [], [(0, 2)], 38.5),
        ([0, 1, 10, 12], [(1, 2)], [(0, 3)], 182 / 3),
        ([0, 20, 9, 1], [], [(0, 2), (1, 2)], 232),  # Where greedy assignment meets a dead end.
    ],
)
def test_known_answers(xs, must, cannot, sse):
    model = model_of(len(xs), 2, np.array(xs, float)[:, None], must, cannot)
    assert values(model, search(model, Budget()).labels)[0] == pytest.approx(sse)


@pytest.mark.parametrize(
    "n, k, links, astray",
    [(600, 20, 9000, 0.0), (400, 3, 1200, 1.0), (20_000, 2, 15_000, 0.5), (300_000, 6, 150_000, 0.2)],
)
def test_planted_links_are_met_at_no_more_than_the_planted_cost(n, k, links, astray):
    rng = np.random.default_rng(n)
    points, hidden = blobs(rng, n, 2, k, astray)
    model = model_of(n, k, points, **planted(rng, hidden, links))
    found, given = values(model, [search(model, Budget(effort=0.3)).labels, hidden])
    assert found <= given * (1 + 1e-12)


def test_a_queens_graph_is_coloured_without_features():
    squares = list(itertools.product(range(7), repeat=2))
    attacks = [
        (i, j)
        for (i, (a, b)), (j, (c, d)) in itertools.combinations(enumerate(squares), 2)
        if a == c or b == d or abs(a - c) == abs(b - d)
    ]
    model = model_of(49, 7, cannot=attacks)
    assert values(model, search(model, Budget()).labels)[0] == 0


@pytest.mark.parametrize("penalty", [1.0, 1e12])
def test_dear_wishes_do_as_well_as_hard_links(penalty):
    rng = np.random.default_rng(1)
    points, hidden = blobs(rng, 200, 2, 4, 0.2)
    links = planted(rng, hidden, 300)
    a, b = np.r_[links["must"], links["cannot"]].T
    soft = SoftLinks(a, b, np.zeros_like(a), np.arange(300) < len(links["must"]), np.full(300, 1e4))
    hard, wished = (
        model_of(200, 4, points, **links),
        model_of(200, 4, points, soft=soft.take(a != b), penalty=penalty),
    )
    best, found = values(hard, [search(model, Budget()).labels for model in (hard, wished)])
    assert found <= best * 1.001


@pytest.mark.parametrize("convert", [np.float32, sparse.csr_array])
def test_other_kinds_of_features(convert):
    rng = np.random.default_rng(2)
    points, hidden = blobs(rng, 4000, 300, 4)
    points = np.maximum(points - 3, 0)
    model = model_of(4000, 4, convert(points), **planted(rng, hidden, 50))
    found, given = values(model, [search(model, Budget(effort=0.05)).labels, hidden])
    assert found <= given * (1 + 1e-9)


def test_a_weightless_row_takes_the_nearest_cluster_allowed():
    points = np.array([0, 1, 10, 11, 30, 31, 2, 29.0])[:, None]
    model = model_of(8, 3, points, cannot=[(0, 6)], weights=np.array([1, 1, 1, 1, 1, 1, 0, 0.0]))
    labels = search(model, Budget()).labels
    assert labels[6] == labels[2] == labels[3] and labels[7] == labels[4] == labels[5]


@pytest.fixture
def rugged():
    rng = np.random.default_rng(3)
    points, hidden = blobs(rng, 800, 3, 12, 0.5)
    return model_of(800, 12, points, soft=wishes(rng, 800, 300, 5), **planted(rng, hidden, 1500)), hidden


def test_one_seed_gives_one_answer_on_any_number_of_threads(rugged):
    first, *others = (search(rugged[0], Budget(seed=5, effort=0.3, threads=t)).labels for t in (1, 2, 3))
    assert all(np.array_equal(first, other) for other in others)


def test_more_effort_is_never_worse(rugged):
    costs = values(rugged[0], [search(rugged[0], Budget(effort=e)).labels for e in (0.01, 0.1, 0.5)])
    assert np.isfinite(costs).all() and (np.diff(costs) <= 1e-9).all()


@pytest.mark.parametrize("stopped", [False, True])
def test_a_start_that_meets_the_links_is_kept_or_bettered(rugged, stopped):
    (model, hidden), stop = rugged, threading.Event()
    if stopped:
        stop.set()
    found, given = values(model, [search(model, Budget(effort=0.01, stop=stop), hidden).labels, hidden])
    assert found <= given < np.inf


@pytest.mark.parametrize("k", [1, 2, 3])
def test_links_that_cannot_hold_give_a_near_miss(k):
    points = np.random.default_rng(4).normal(size=(30, 2))
    model = model_of(30, k, points, cannot=list(itertools.combinations(range(k + 1), 2)))
    attempt = search(model, Budget(effort=0.05))
    assert not attempt.feasible and len(set(attempt.labels)) == k
    assert (attempt.labels[model[CannotLinks].a] == attempt.labels[model[CannotLinks].b]).sum() == 1
    assert not search(
        model.plus(MustLinks.derived(model[CannotLinks].a, model[CannotLinks].b)), Budget()
    ).feasible


@pytest.mark.parametrize("n, k, links", [(1500, 5, 9000), (1000, 10, 15_000)])
def test_crowded_cannot_links_that_defy_the_geometry_are_met(n, k, links):
    rng = np.random.default_rng(k)
    points, hidden = blobs(rng, n, 2, k, 0.3)
    model = model_of(n, k, points, cannot=planted(rng, hidden, links)["cannot"])
    found, given = values(model, [search(model, Budget(effort=0.2)).labels, hidden])
    assert found < given


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("rule", ["ApartBy(team)", "Labels(tag)", 'FeaturesApart(tag = "a", tag = "b")'])
def test_cliques_and_bicliques_reach_the_enumerated_optimum(rule, seed):
    x, team, tag = (
        np.random.default_rng(seed).normal(size=9),
        np.arange(9) // 3,
        np.array([*"aabbc", *[""] * 4]),
    )
    problem = kc.compile(f"features x\nclusters 3\n{rule}", data={"x": x, "team": team, "tag": tag})
    a, b = np.triu_indices(9, 1)
    both, pairs = (tag[a] != "") & (tag[b] != ""), np.c_[a, b]
    must, cannot = {
        "A": (NONE, pairs[team[a] == team[b]]),
        "L": (pairs[both & (tag[a] == tag[b])], pairs[both & (tag[a] != tag[b])]),
        "F": (NONE, pairs[(tag[a] == "a") & (tag[b] == "b")]),
    }[rule[0]]
    listed = model_of(9, 3, x[:, None], must, cannot)
    best = values(listed, np.array(list(itertools.product(range(3), repeat=9)))).min()
    assert values(listed, problem.solve(backend="kmeans").labels)[0] == pytest.approx(best)
