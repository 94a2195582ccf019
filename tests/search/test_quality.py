"""The cost that default settings reach under tight rules, closely enough to notice a loss of 5%."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import knowclust as kc
from knowclust.backends.memetic.items import Items
from knowclust.backends.search.coarse_problem import contract
from knowclust.backends.search.coarsening import boxes
from knowclust.backends.search.layout import Layout
from knowclust.backends.search.solve import search
from knowclust.backends.search.tuning import Tuning
from knowclust.backends.search.warm_start import with_groups_merged
from knowclust.compiler.terms.links import MustLinks
from knowclust.support.arrays import no_ints
from knowclust.support.budget import Budget
from knowclust.support.threads import INLINE

TOLERANCE = 1.045


def towns(n):
    rng = np.random.default_rng(n)
    town = rng.integers(9, size=n)
    points = rng.uniform(0, 100, (9, 2))[town] + rng.uniform(3, 9, (9, 1))[town] * rng.normal(size=(n, 2))
    home = np.arange(n) // 3
    return {
        "x": points[:, 0],
        "y": points[:, 1],
        "kg": rng.lognormal(3, 0.7, n).round(),
        "litres": rng.integers(1, 30, n),
        "east": (points[:, 0] + rng.normal(0, 25, n) > 50).astype(int),
        "home": home,
        "friend": rng.integers(n, size=n),
        "other": rng.integers(n, size=n),
        "role": rng.permutation(n),
    }


def solve(rules, data, k, **options):
    return kc.compile(f"features x, y\nclusters {k}\n{rules}", data=data).solve(**options)


MIXES = {
    "two loads": "Capacity(kg, 1.04 * total(kg) / k)\nCapacity(litres, 1.04 * total(litres) / k)",
    "fair": "Fair(east, 0.05)\nSize(0.9 * total(rows) / k, 1.1 * total(rows) / k)",
    "narrow": "Diameter(70)\nBalancedBy(kg, 0.03)",
    "homes apart": "ApartBy(home)\nBalanced()",
    "soft homes": "soft 5: TogetherBy(home)\nSize(0.9 * total(rows) / k, 1.1 * total(rows) / k)",
    "soft wishes": "for p in rows { soft: WithOneOf(p, p.friend, p.other) }\nSize(0.9 * total(rows) / k, 1.1 * total(rows) / k)",
}
# The lesser cost of two runs, one at effort 8. The sizes are those of the memetic algorithm, regions and multilevel refinement.
BEST_KNOWN = {
    ("two loads", 600, 30): 22192.6,
    ("two loads", 8000, 20): 363756,
    ("fair", 600, 30): 375118,
    ("fair", 8000, 20): 4049360,
    ("narrow", 600, 30): 21247.3,
    ("narrow", 8000, 20): 365357,
    ("homes apart", 200, 8): 39855.9,
    ("soft homes", 600, 12): 825527,
    ("soft wishes", 200, 8): 198635,
}


@pytest.mark.parametrize(("mix", "n", "k"), BEST_KNOWN)
def test_close_to_the_best_known(mix, n, k):
    assert solve(MIXES[mix], towns(n), k).objective <= TOLERANCE * BEST_KNOWN[mix, n, k]


def test_one_to_one_is_close_to_the_exact_matching():
    data = towns(600)
    points, side = np.column_stack([data["x"], data["y"]]), data["role"] % 2
    halved = cdist(points[side == 0], points[side == 1], "sqeuclidean") / 2
    result = solve("Size(2, 2)\neach cluster: count(side = 0) = 1", data | {"side": side}, 300)
    assert result.sse <= 1.01 * halved[linear_sum_assignment(halved)].sum()


def test_a_roster_beats_alternating_exact_assignment():
    data = towns(400)
    points, role = np.column_stack([data["x"], data["y"]]), data["role"] % 8
    teams = np.stack([points[role == r] for r in range(8)])
    for r in list(range(8)) * 10:
        others = (teams.sum(axis=0) - teams[r]) / 7
        teams[r] = teams[r][linear_sum_assignment(cdist(others, teams[r], "sqeuclidean"))[1]]
    result = solve("ApartBy(role)", data | {"role": role}, 50)
    assert result.sse <= np.square(teams - teams.mean(axis=0)).sum()


def test_one_more_row_past_the_change_to_multilevel_costs_no_more():
    data = towns(6001)
    under, over = (solve(MIXES["fair"], {c: v[:n] for c, v in data.items()}, 15).sse for n in (6000, 6001))
    assert over == pytest.approx(under, rel=TOLERANCE - 1)


@pytest.mark.parametrize(
    ("rules", "groups"),
    [
        ("soft 100: TogetherBy(home)", 40),
        ("\n".join(f"soft 100: Together(home = {home})" for home in range(12)), 120 - 2 * 12),
        ("soft 1e-6: TogetherBy(home)", None),
        ("soft 100: ApartBy(home)", None),
        ("for v in values(home) { spread(home = v) <= 2 }", 80),
    ],
    ids=["one statement", "many statements", "cheap to break", "apart", "spread"],
)
def test_the_warm_start_merges_only_rows_that_are_wanted_together(rules, groups):
    model = kc.compile(f"features x, y\nclusters 5\n{rules}", data=towns(120)).model
    merged = with_groups_merged(model, Items.of(model))
    assert (merged and merged.components.count) == groups
    assert not len(model[MustLinks])


def test_hundreds_of_nearly_full_clusters_are_met_from_a_polished_bisection():
    data = towns(3000)
    model = kc.compile(
        "features x, y\nclusters 200\nCapacity(litres, 1.02 * total(litres) / k)", data=data
    ).model.at(200)
    budget = Budget().retuned(Tuning, long_sweep=0.0, most_allowance=0.0)
    assert search(model, budget).feasible


def test_a_span_on_another_column_leaves_few_coarse_nodes():
    n, k = 100_000, 100
    data = towns(n) | {"minute": np.random.default_rng(0).uniform(0, 900, n)}
    model = kc.compile(f"features x, y\nclusters {k}\nSpan(minute, 100)", data=data).model.at(k)
    nodes = contract(model, Layout(Items.of(model), k), no_ints(), INLINE, 0)
    low, high = boxes(data["minute"][:, None], nodes.of_item, len(nodes.items))
    assert len(nodes.items) < n / 3 and (high - low).max() < 10
