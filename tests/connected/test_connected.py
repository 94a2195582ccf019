"""Connected clusters and cuts: the search at some size, the refutations, and what the summary says."""

import numpy as np
import pytest
from oracle import random_case

import knowclust as kc
from knowclust.backends.search.connected.tuning import ConnectedTuning
from knowclust.backends.search.solve import search
from knowclust.backends.search.tuning import Tuning
from knowclust.compiler.model.clustering import Clustering
from knowclust.support.budget import Budget

QUICK = {"effort": 0.02, "threads": 1}


def grid(side, **columns):
    y, x = np.divmod(np.arange(side * side), side)
    return {"x": x, "y": y, "z": np.random.default_rng(0).normal(size=side * side), **columns}


def test_the_least_cut_of_a_grid_is_straight():
    result = kc.compile(
        "adjacent voronoi(x, y); clusters 4; Balanced(); Connected(); minimize cut", data=grid(8)
    ).solve(effort=0.1)
    assert result.objective == 16


def test_a_connected_region_need_not_be_compact():
    data = grid(12)
    is_ring = (np.maximum(np.abs(data["x"] - 5.5), np.abs(data["y"] - 5.5)) // 2) == 1
    result = kc.compile(
        "features ring; adjacent voronoi(x, y); clusters 3; Connected()", data=data | {"ring": is_ring * 1.0}
    ).solve(**QUICK)
    assert result.sse == 0


@pytest.mark.parametrize(
    "rules",
    [
        "Connected(); ML(0, 99); CL(0, 1); BalancedBy(z ^ 2 + 1, 10%)",
        "Connected(); AtLeast(1, {0, 1, 2, 13})",
        "Connected(); Pin(2, 0); Pin(2, 9); Diameter(10)",
        "each cluster: pieces <= 2; Together(0, 99); MaxSize(26)",
        "each cluster: pieces <= 1 or size <= 3; MinSize(2)",
        "soft 5: Connected(); Balanced()",
        "cut <= 24; MinSize(20)",
        "Connected(); MinSize(22); previous old; minimize moved",
        "Connected(); minimize range(sum(z)) + cut",
    ],
)
def test_the_search_meets_any_mix_of_rules(rules):
    data = grid(10, old=np.minimum(np.arange(100) // 30, 3))
    assert (
        kc.compile(f"features x, y; clusters 4; {rules}", data=data).solve("kmeans", **QUICK).status
        != "unknown"
    )


@pytest.mark.parametrize("features", ["x, y", "z"])
def test_coarse_nodes_keep_clusters_connected(features):
    model = kc.compile(
        f"features {features}; adjacent voronoi(x, y); clusters 5; Connected(); MinSize(160)", data=grid(30)
    ).model
    tunings = Tuning(coarse_nodes=100, coarse_nodes_a_cluster=20), ConnectedTuning(few_strays=-1.0)
    attempt = search(model, Budget(tunings=tunings, **QUICK))
    assert attempt.feasible and model.is_met_by(Clustering(attempt.labels, 5))


@pytest.mark.parametrize("seed", range(12))
def test_the_annealing_agrees_with_enumeration(seed):
    case = random_case(
        seed, kinds=["pieces", "pieces", "cut", "ml", "cl", "cluster_formula"], k=2 + seed % 2, n=6
    )
    if len((model := kc.compile(case.source, data=case.data).model).counts):
        budget = Budget(effort=0.05, threads=1, tunings=(Tuning(tiny_items=0),))
        attempt = search(model.at(model.k), budget) if model.at(model.k).counts.size else None
        assert bool(attempt and attempt.feasible) == bool(case.feasible), case.source
        assert not case.feasible or case.cost(attempt.labels) == pytest.approx(case.least_cost(model.k)), (
            case.source
        )


def test_the_most_regions_above_a_floor():
    result = kc.compile(
        "features z; adjacent voronoi(x, y); Connected(); MinSize(7); maximize clusters", data=grid(8)
    ).solve(effort=0.2)
    assert (result.clusters, result.status) == (9, "optimal")


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ("clusters 1", ["2 parts that no adjacent pair joins", "the rows are e and f"]),
        ("clusters 2; MinSize(3)", ["an island has 2 rows, under the 3", "the rows are e and f"]),
        ("clusters 2; ML(a, f)", ["no path of adjacent rows joins them", "the rows are a and f"]),
        (
            "clusters 3; Load(pop, 9, 10)",
            ["b has a total of 8 in `pop`", "over 10 with even its lightest neighbour"],
        ),
    ],
)
def test_a_conflict_names_the_island_or_the_row(tmp_path, rules, words):
    (tmp_path / "e.csv").write_text("a,b\na,b\nb,c\nc,d\ne,f\n")
    data = {"name": list("abcdef"), "pop": [3, 8, 3, 6, 2, 7]}
    result = kc.compile(
        f'data "t.csv" id name; adjacent "{tmp_path}/e.csv"; Connected(); {rules}', data=data
    ).check()
    assert result.status == "infeasible" and all(part in str(result) for part in words), str(result)


def test_cut_by_length_needs_every_length(tmp_path):
    (tmp_path / "e.csv").write_text("a,b,length\n0,1,5\n1,2,1\n2,3,4\n")
    (tmp_path / "f.csv").write_text("a,b\n0,3\n")
    program = f'points 4; clusters 2; minimize cut(length); adjacent "{tmp_path}/e.csv"\n'
    result = kc.compile(program).solve()
    assert (result.status, result.objective) == ("optimal", 1)
    with pytest.raises(kc.Error, match="`0` and `3` are adjacent, but nothing gives their length"):
        kc.compile(program + f'adjacent "{tmp_path}/f.csv"')


def test_the_summary_tells_of_enclaves():
    data = grid(10)
    labels = (data["x"] >= 5).astype(int)
    labels[22] = 1
    text = "features x, y; clusters 2; AtLeast(1, {22, 0})"
    assert "add the line `Connected()`" in str(kc.compile(text, data=data).verify(labels))
    assert "enclave" not in str(kc.compile(f"{text}; soft: Connected()", data=data).verify(labels))
