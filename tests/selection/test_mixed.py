"""Sources, centres, distances, adjacency, scores and optional rows, several at once."""

import mixed
import numpy as np
import pytest

import knowclust as kc
from knowclust.backends.selection.relaxation import Relaxation
from knowclust.support.budget import Budget


@pytest.mark.parametrize("seed", [71, 97, 920053, *range(200, 212)])
def test_no_backend_claims_more_than_is_true(seed):
    case = mixed.random_case(seed)
    statuses = {case.judge(backend) for backend in ("auto", "sat")}
    assert "unknown" not in statuses


@pytest.mark.parametrize("seed", [920069, 920146])
def test_the_search_takes_a_radius_with_optional_rows(seed):
    assert mixed.random_case(seed).judge("kmeans") != "refused"


def test_separation_as_a_later_objective_takes_two_clusters_where_it_can():
    result = mixed.random_case(930253).problem.solve()
    assert (result.status, result.clusters) == ("optimal", 2)
    assert result.verdict.objectives == pytest.approx([0, 8**0.5])


def test_the_most_connected_clusters_of_a_source():
    data = {"x": np.arange(40), "y": np.zeros(40)}
    result = kc.compile(
        "features x, y; clusters 2..6 from x >= 30; Connected(); maximize clusters", data=data
    )
    assert result.solve(effort=0.02).clusters == 6


def test_a_sample_of_the_rows_bounds_nothing_that_others_could_save():
    rng, before = np.random.default_rng(0), np.full(1500, None)
    before[[3, 500, 700, 900, 1100, 1300]] = "0"
    source = 'clusters any from "v"; previous before; each cluster: sum(kg) <= cluster.kg; minimize moved'
    data, vans = {"kg": rng.random(1500), "before": before}, {"kg": 60 + np.arange(30)}
    model = kc.compile(source, data=data, tables={"v": vans}).program.model
    relaxation = Relaxation.of(model.optimising(model.objectives[0]), Budget())
    assert not relaxation.is_exact and relaxation.solve().bound <= 0


def test_few_of_many_rows_are_left_out_for_a_diameter():
    rng = np.random.default_rng(0)
    points = rng.normal(20 * np.eye(3, 2)[np.arange(36_000) % 3], 1)
    result = kc.compile("clusters 3; Diameter(6); optional rows", data=points).solve("kmeans", effort=0.02)
    assert result.unassigned <= 1.2 * np.exp(-(3**2) / 2) * len(points)


def test_medoids_are_judged_without_a_table_of_rows_by_rows():
    model = kc.compile("clusters 2 at rows", data=np.arange(100_000.0)).program.model
    labels = np.where(np.arange(model.n) < 50_000, 7, 60_000)
    assert model.is_met_by(model.clustering(labels))
    assert not model.is_met_by(model.clustering(labels[::-1]))
