"""Political districts on counties and census tracts: connected, and within a band of population.

The references are the best published (Validi, Buchanan and Lykhovyd, on Gurobi) or known values. Where it is installed,
GerryChain runs short bursts of ReCom for PEER_SECONDS on the census tracts, under the sum of squares and the cut.
"""

import statistics
import time
from importlib.util import find_spec

import numpy as np
import polars as pl

import knowclust as kc
from benchmarks.harness import Report, Settings, capped, timed
from benchmarks.regions import neighbours

PEER_SECONDS = 5.0

LINES = {
    "sse": "clusters {k}",
    "feasibility": "clusters {k}",
    "cut": "clusters {k}; minimize cut",
    "moi": "clusters {k} at rows",
}


def program(instance: dict) -> str:
    return f"""
        data "{instance["data"]}" id id
        adjacent "{instance["edges"]}"
        features x, y
        weight pop
        {LINES[instance["objective"]].format(k=instance["k"])}
        Connected()
        Load(pop, {instance["lower"]}, {instance["upper"]})
    """


def solve(instance: dict):
    """Reading, solving and, for an infeasible one, explaining."""
    result = kc.compile(program(instance)).solve()
    return result, str(result)


def by_gerrychain(instance: dict):
    import networkx
    from gerrychain import Graph, Partition, updaters
    from gerrychain.optimization import SingleMetricOptimizer
    from gerrychain.proposals import build_recom_proposal_fn

    table, k = pl.read_csv(instance["data"]), int(instance["k"])
    people, points = table["pop"].to_numpy(), table.select("x", "y").to_numpy()
    ideal, total = people.sum() / k, people @ np.square(points).sum(axis=1)
    tolerance = min(int(instance["upper"]) - ideal, ideal - int(instance["lower"])) / ideal
    graph, columns = (
        networkx.Graph(neighbours(instance)),
        {"pop": people, "x": people * points[:, 0], "y": people * points[:, 1]},
    )
    for name, column in columns.items():
        networkx.set_node_attributes(graph, dict(enumerate(column.tolist())), name)

    def cost(plan):
        if instance["objective"] == "cut":
            return len(plan["cut_edges"])
        return total - sum(
            (plan["x"][part] ** 2 + plan["y"][part] ** 2) / size for part, size in plan["pop"].items()
        )

    def search():
        end, tallies = time.perf_counter() + PEER_SECONDS, {name: updaters.Tally(name) for name in columns}
        start = Partition.from_random_assignment(
            Graph.from_networkx(graph), k, tolerance, "pop", tallies, rng=0
        )
        proposal = build_recom_proposal_fn("pop", ideal, tolerance)
        optimizer = SingleMetricOptimizer(proposal, [], start, cost, maximize=False, rng=0)
        for _ in optimizer.short_bursts(10, 10**6):
            if time.perf_counter() > end:
                break
        return optimizer.best_score

    return search


def measure(instance: dict) -> dict:
    (result, _), seconds = timed(solve, instance)
    row = {"instance": instance["instance"], "status": result.status, "seconds": seconds}
    if result.labels is not None:
        row["percent_above"] = 100 * (result.objective / float(instance["reference"]) - 1)
    if find_spec("gerrychain") and "tract" in instance["instance"] and instance["objective"] != "moi":
        value, row["gerrychain_seconds"] = capped(4 * PEER_SECONDS, by_gerrychain, instance)
        if value is not None:
            row["gerrychain_percent_above"] = 100 * (value / float(instance["reference"]) - 1)
    return row


def run(settings: Settings) -> None:
    report, instances = (
        Report("districts", settings),
        settings.suite("districts")[:: 4 if settings.quick else 1],
    )
    for objective in ("sse", "moi"):  # Loads the kernels.
        small = next(
            one
            for one in settings.suite("districts")
            if one["objective"] == objective and int(one["n"]) > 200
        )
        kc.compile(program(small)).solve(effort=0.05)
    for instance in instances:
        report.add(**measure(instance))
    gaps = [row["percent_above"] for row in report.rows if "percent_above" in row]
    report.finish(
        feasible=sum(one["objective"] != "feasibility" for one in instances),
        solved=len(gaps),
        infeasible=sum(one["objective"] == "feasibility" for one in instances),
        refuted=sum(row["status"] == "infeasible" for row in report.rows),
        mean_percent_above=statistics.mean(gaps),
        most_percent_above=max(gaps),
        median_seconds=statistics.median(row["seconds"] for row in report.rows),
    )
