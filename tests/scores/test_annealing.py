"""Each form of cost in the annealer's kernels: what its steps add up to is what the model's own terms say."""

from dataclasses import replace

import numpy as np
import pytest

import knowclust as kc
from knowclust.backends.routing.lexicographic import Priced
from knowclust.backends.search.annealing import solve, starts
from knowclust.backends.search.annealing.chain import Chain
from knowclust.backends.search.annealing.problem import Problem
from knowclust.backends.search.annealing.tuning import AnnealingTuning
from knowclust.compiler.model.clustering import Clustering
from knowclust.support.budget import Budget

N = 170  # Too many for distances to be listed as links.
FORMS = {  # The objective, the tuning, and the arrays that must then be in use.
    "whole matrix": ("maximize score", {}, ["narrow_matrix"]),
    "matrix": ("maximize diversity - 0.3 * score", {}, ["matrix"]),
    "graph": ("maximize score", {"matrix_items": 0, "local_clusters": 2}, ["starts"]),
    "distances": ("maximize diversity + score", {"matrix_items": 0}, ["table", "row_starts", "starts"]),
    "untabled distances": ("minimize diversity", {"matrix_items": 0, "table_cells": 0}, ["row_starts"]),
    "squares": ("maximize sse", {}, ["points"]),
    "both": ("minimize sse - score + 2 * clusters", {}, ["points", "narrow_matrix"]),
}
RULES = [
    "features x, y; clusters 5; Balanced()",
    "features geo(x, y); weight w; clusters 2..12; ML(0, 1); ML(1, 2)",
    "features x, y; metric cosine; clusters 2..9; soft: MinSize(25); soft 2: Apart(3, 4, 5); soft: Fair(g, 0.05)",
]


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("form", FORMS)
def test_the_steps_add_up_to_the_models_cost(form, rules, folder):
    (objective, tuning, arrays), rng = FORMS[form], np.random.default_rng(0)
    a, b = (side[::9] for side in np.triu_indices(N, 1))
    table = np.column_stack([a, b, rng.integers(-5, 6, len(a))])
    np.savetxt("scores.csv", table, "%d", ",", header="a,b,score", comments="")
    data = {
        "x": rng.normal(size=N),
        "y": rng.normal(size=N),
        "w": rng.random(N),
        "g": rng.integers(2, size=N),
    }
    model = kc.compile(f'scores "scores.csv"; penalty 1; {rules}; {objective}', data=data).program.model
    model = Priced.of(model).model
    problem = Problem.of(model, Budget(tunings=(replace(AnnealingTuning(), **tuning),)))
    of_row, items = model.components.of_row, np.arange(problem.count)
    start = Clustering((items % 5)[of_row], 5)
    chain = Chain(problem, solve._shape(problem, start, items), start, 0)
    assert all(len(getattr(chain.state.costs, name)) for name in arrays)

    def cost(labels):
        return model.cost(Clustering.of(np.unique(labels, return_inverse=True)[1][of_row]))

    constant = cost(items % 5) - chain.load(items % 5).cost
    for temperature in (chain.scale, chain.scale / 300, 0.0):
        found = chain.stage(temperature, 1e6, 1.0)[0]
        assert found.cost + constant == pytest.approx(cost(found.labels), rel=1e-9)
        assert chain.pair_cost == pytest.approx(
            (chain.load(chain.labels.copy()), chain.pair_cost)[1], abs=1e-9 * chain.scale
        )
    assert cost(found.labels) < cost(items % 5)


def test_sizes_are_within_their_bounds():
    low, high, rng = np.array([2, 5, 1, 3]), np.array([4, 9, 3, 12]), np.random.default_rng(0)
    assert starts.even_sizes(low, high, 18).tolist() == [4, 6, 3, 5]
    assert starts.uneven_sizes(low, high, 20, rng).tolist() == [2, 5, 1, 12]


@pytest.mark.parametrize("work", [0.0, 1e9])
def test_a_constructed_start_has_its_sizes_and_alike_means(work):
    points, sizes = np.random.default_rng(0).normal(size=(1003, 3)), np.array([100, 101] * 3 + [100] * 4)
    points -= points.mean(axis=0)
    labels = starts.alike(
        points, np.argsort(-np.square(points).sum(axis=1)), sizes, work, Budget(effort=work / 1e9)
    )
    assert np.bincount(labels).tolist() == sizes.tolist()
    assert max(np.abs(points[labels == c].mean(axis=0)).max() for c in range(10)) < 0.02  # At random, 0.2.
