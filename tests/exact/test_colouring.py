import itertools

import numpy as np
import pytest
from pysat.solvers import Solver
from scipy.spatial.distance import pdist, squareform

import knowclust as kc
from knowclust.backends import exact
from knowclust.backends.exact.as_colouring import decide_colouring
from knowclust.backends.exact.colouring import set_cover
from knowclust.backends.exact.colouring.cliques import mycielski_base
from knowclust.backends.exact.colouring.solve import colour
from knowclust.backends.sat import solver
from knowclust.support.budget import Budget
from knowclust.support.graphs import from_edges


def is_colourable(adjacent, k):
    """By the textbook encoding, in which the i-th busiest vertex has one of the first i colours."""
    order = np.argsort(-adjacent.sum(axis=1)).tolist()
    clauses = [[v * k + c + 1 for c in range(min(k, i + 1))] for i, v in enumerate(order)]
    for a, b in np.argwhere(np.triu(adjacent)).tolist():
        clauses += [[-(a * k + c + 1), -(b * k + c + 1)] for c in range(k)]
    with Solver(name="cadical153", bootstrap_with=clauses) as plain:
        return plain.solve()


def chromatic_number(adjacent):
    return next(k for k in itertools.count(1) if is_colourable(adjacent, k))


def random_graph(rng, n, density):
    upper = np.triu(rng.random((n, n)) < density, 1)
    return upper | upper.T


def mycielskian(adjacent):
    n = len(adjacent)
    grown = np.zeros((2 * n + 1, 2 * n + 1), bool)
    grown[:n, :n] = grown[n:-1, :n] = grown[:n, n:-1] = adjacent
    grown[-1, n:-1] = grown[n:-1, -1] = True
    return grown


def coloured(adjacent, k, **settings):
    return colour(from_edges(len(adjacent), *np.nonzero(adjacent)), k, Budget(**settings))


def assert_proper(adjacent, colours, k):
    assert 0 <= colours.min() <= colours.max() < k
    assert not (adjacent & (colours[:, None] == colours)).any()


@pytest.mark.parametrize("brief", [True, False])
def test_random_graphs_at_and_below_their_chromatic_number(brief):
    tunings = () if brief else (solver.SatTuning(brief_literals=0),)
    rng = np.random.default_rng(brief)
    for turn in range(60 if brief else 12):
        adjacent = random_graph(rng, int(rng.integers(15, 36)), rng.uniform(0.1, 0.5))
        k = chromatic_number(adjacent)
        assert_proper(adjacent, coloured(adjacent, k, threads=1 + turn % 2, tunings=tunings).colours, k)
        uncolourable = coloured(adjacent, k - 1, threads=1 + turn % 2, tunings=tunings).uncolourable
        assert not is_colourable(adjacent[np.ix_(uncolourable, uncolourable)], k - 1)


def test_a_planted_colouring_is_the_same_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    planted = rng.integers(0, 10, 200)
    adjacent = random_graph(rng, 200, 0.33) & (planted[:, None] != planted)
    one, two = (coloured(adjacent, 10, threads=threads).colours for threads in (1, 2))
    assert_proper(adjacent, one, 10)
    assert np.array_equal(one, two)


def test_mycielski_graphs_have_no_triangle_yet_need_many_colours():
    adjacent = ~np.eye(2, dtype=bool)
    for _ in range(5):
        adjacent = mycielskian(adjacent)
    order = np.random.default_rng(0).permutation(len(adjacent))
    adjacent = adjacent[np.ix_(order, order)]
    assert coloured(adjacent, 6).uncolourable is not None
    assert_proper(adjacent, coloured(adjacent, 7).colours, 7)


def test_a_mycielski_base_needs_fewer_colours_than_its_graph():
    rng = np.random.default_rng(0)
    for _ in range(60):
        adjacent = random_graph(rng, 11, rng.uniform(0.2, 0.7))
        base, shadows, apex = mycielski_base(adjacent)
        if len(base):
            whole = np.unique(np.r_[base, shadows, apex])
            assert chromatic_number(adjacent[np.ix_(base, base)]) < chromatic_number(
                adjacent[np.ix_(whole, whole)]
            )


def test_covering_agrees_with_colouring():
    rng = np.random.default_rng(0)
    for _ in range(40):
        adjacent = random_graph(rng, int(rng.integers(6, 13)), rng.uniform(0.3, 0.7))
        k = chromatic_number(adjacent)
        assert_proper(
            adjacent, set_cover.cover(set_cover.useful_classes(adjacent, k, Budget()), k, Budget(), 10), k
        )
        assert (
            set_cover.cover(set_cover.useful_classes(adjacent, k - 1, Budget()), k - 1, Budget(), 10) is False
        )


@pytest.mark.parametrize(
    "rules", ["", "FeaturesApart(g = 0, g = 1)\nCL(3, 4)\nApart(5, 6, 7)", "ML(0, 1)\nML(1, 2)"]
)
def test_growing_subsets_agree_with_the_whole_graph(rules):
    rng, verdicts = np.random.default_rng(0), set()
    for _ in range(25):
        points, group, k = rng.random((60, 3)), rng.integers(0, 20, 60), int(rng.integers(3, 6))
        points[1:3], group[:8] = points[0] + rng.normal(size=(2, 3)) / 20, np.arange(8)
        limit = rng.uniform(0.7, 1.1)
        adjacent = squareform(pdist(points)) > limit
        if "Apart" in rules:
            adjacent |= np.outer(group == 0, group == 1)
            adjacent[[3, 5, 5, 6], [4, 6, 7, 7]] = True
        adjacent |= adjacent.T
        if "ML" in rules:
            adjacent[:3] = adjacent[:3].any(axis=0)
            adjacent |= adjacent.T
        data = {"x": points[:, 0], "y": points[:, 1], "z": points[:, 2], "g": group}
        problem = kc.compile(f"features x, y, z\nclusters {k}\nDiameter({limit})\n{rules}", data=data)
        answer = decide_colouring(problem.program.model, Budget(), None, None)
        verdicts.add(answer.status)
        if answer.labels is None:
            rows = answer.refutation.rows
            assert not is_colourable(adjacent[np.ix_(rows, rows)], k)
        else:
            assert problem.verify(answer.labels).status == "feasible"
    assert verdicts == {"feasible", "infeasible"}


def test_a_small_odd_wheel_is_found_inside_a_large_easy_graph():
    path = np.column_stack([np.arange(5, 20_000 - 1), np.arange(6, 20_000)])
    wheel = [(i, (i + 1) % 5) for i in range(5)] + [(i, 5) for i in range(5)]
    model = kc.compile("points 20000\nclusters 3", cannot_link=np.r_[path, wheel]).program.model
    assert sorted(exact.decide(model, Budget()).refutation.rows) == list(range(6))
