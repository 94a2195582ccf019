"""Regionalisation: connected clusters that are alike in their attributes, with k given or as many as reach a floor.

Where they are installed, pygeoda (REDCAP with Ward's linkage, and max-p by annealing) and spopt (max-p) run beside us with
their defaults, pygeoda on one thread because it can crash on more. Their times leave out the reading, and end at CAP seconds.
"""

import statistics
import tempfile
from importlib.util import find_spec

import numpy as np
import polars as pl

import knowclust as kc
from benchmarks.harness import Report, Settings, capped, timed
from benchmarks.plain import sse_of

CAP = 30.0


def features(instance: dict) -> pl.DataFrame:
    return pl.read_csv(instance["data"]).select("^z_.*$")


def program(instance: dict) -> str:
    most = f"each cluster: sum(pop) >= {instance['threshold']}; maximize clusters"
    return f"""
        data "{instance["data"]}" id id
        adjacent "{instance["edges"]}"
        features {", ".join(features(instance).columns)}
        Connected()
        {most if instance["objective"] == "maxp" else f"clusters {instance['k']}"}
    """


def neighbours(instance: dict) -> dict[int, list[int]]:
    position = {name: row for row, name in enumerate(pl.read_csv(instance["data"])["id"])}
    found = {row: [] for row in position.values()}
    for a, b in pl.read_csv(instance["edges"]).rows():
        found[position[a]].append(position[b])
        found[position[b]].append(position[a])
    return found


def by_pygeoda(instance: dict):
    import pygeoda

    graph, columns = neighbours(instance), features(instance).to_numpy().T.tolist()
    with tempfile.NamedTemporaryFile("w", suffix=".gal") as file:
        print(f"0 {len(graph)} rows id", file=file)
        for row, others in graph.items():
            print(f"{row} {len(others)}\n{' '.join(map(str, others))}", file=file, flush=True)
        weights = pygeoda.read_gal(file.name, list(map(str, graph)))
    if instance["objective"] == "sse":
        return lambda: pygeoda.redcap(
            int(instance["k"]), weights, columns, "fullorder-wardlinkage", cpu_threads=1
        )["Clusters"]
    people = pl.read_csv(instance["data"])["pop"].to_list()
    return lambda: pygeoda.maxp_sa(weights, columns, people, float(instance["threshold"]), cpu_threads=1)[
        "Clusters"
    ]


def by_spopt(instance: dict):
    from libpysal.weights import W
    from spopt.region import MaxPHeuristic

    table, names = pl.read_csv(instance["data"]).to_pandas(), features(instance).columns
    model = MaxPHeuristic(table, W(neighbours(instance)), names, "pop", float(instance["threshold"]))

    def solve():
        model.solve()
        return model.labels_

    return solve


def measure(instance: dict) -> dict:
    source, reference = program(instance), float(instance["reference"])
    result, seconds = timed(lambda: kc.compile(source).solve())
    row = {"instance": instance["instance"], "k": result.clusters, "seconds": seconds}
    row["reference_k"] = int(instance["reference_p"] or instance["k"])
    row["percent_above"] = 100 * (result.sse / reference - 1)
    peers = {"pygeoda": by_pygeoda} | ({"spopt": by_spopt} if instance["objective"] == "maxp" else {})
    for name in filter(find_spec, peers):
        labels, row[f"{name}_seconds"] = capped(CAP, peers[name], instance)
        if labels is not None:
            regions, labels = np.unique(labels, return_inverse=True)
            row[f"{name}_k"] = len(regions)
            row[f"{name}_percent_above"] = 100 * (
                sse_of(features(instance).to_numpy(), labels) / reference - 1
            )
    return row


def run(settings: Settings) -> None:
    report, instances = Report("regions", settings), settings.suite("regions")
    kc.compile(program(instances[0])).solve(effort=0.05)  # Loads the kernels.
    for instance in instances[:: 3 if settings.quick else 1]:
        report.add(**measure(instance))
    report.finish(
        instances=len(report.rows),
        short_of_reference_k=sum(row["k"] < row["reference_k"] for row in report.rows),
        mean_percent_above=statistics.mean(row["percent_above"] for row in report.rows),
        most_seconds=max(row["seconds"] for row in report.rows),
    )
