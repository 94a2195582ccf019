"""`clusters at "FILE"` over partitions gives what one process verifies."""

import numpy as np
import polars as pl
import pytest

import knowclust as kc

DEPOTS = {
    "name": list("abcd"),
    "x": [10, 30, 80, 60],
    "y": [20, 80, 70, 10],
    "room": [8000, 12_000, 12_000, 12_000],
}
TABLES = {"depots.csv": DEPOTS}
AT = 'features x, y; clusters at "depots.csv" id name\n'


@pytest.mark.parametrize("goal", ["minimize distance; weight people", "scale standard"])
def test_capacities_are_met_at_about_the_cost_of_one_process(town, spread, tmp_path, goal):
    source = f"{AT}each cluster: sum(people) <= cluster.room; {goal}"
    problem, whole = (kc.compile(source, data=data, tables=TABLES) for data in (spread(town), town))
    result = problem.solve(effort=0.1)
    labels = np.asarray(result.labels)
    checked = whole.verify(names := np.array(result.names)[labels])
    assert result.names == DEPOTS["name"] and checked.status == "feasible"
    assert result.objective == pytest.approx(checked.objective) == problem.verify(labels).objective
    assert result.objective <= 1.02 * whole.solve(effort=0.1).objective
    assert result.centres == pytest.approx(checked.centres) and "depots" not in str(result)
    result.write_labels(tmp_path / "labels")
    assert pl.read_parquet(tmp_path / "labels")["cluster"].to_list() == names.tolist()


@pytest.mark.parametrize(
    ("source", "statement"),
    [
        (AT.replace("clusters", "clusters 2"), "clusters 2 at"),
        ("features x, y; clusters 3 at rows", "clusters 3 at rows"),
        (f"{AT}Radius(70)", "Radius"),
        (f"{AT}metric manhattan", "metric manhattan"),
        (f"{AT}scale standard; minimize distance", "minimize distance"),
    ],
)
def test_what_merged_rows_cannot_do_is_refused_by_name(town, spread, source, statement):
    with pytest.raises(kc.Error, match=f"`{statement}.*cannot be distributed"):
        kc.compile(source, data=spread(town), tables=TABLES if "depots" in source else None)
