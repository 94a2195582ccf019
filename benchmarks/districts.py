"""Political districts on counties and census tracts: connected, and within a band of population.

The references are the best published (Validi, Buchanan and Lykhovyd, on Gurobi) or known values. GerryChain's are read
from the suite's index.
"""

import statistics

import knowclust as kc
from benchmarks.harness import Report, Settings, timed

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


def measure(instance: dict) -> dict:
    (result, _), seconds = timed(solve, instance)
    row = {"instance": instance["instance"], "status": result.status, "seconds": seconds}
    if result.labels is not None:
        row["percent_above"] = 100 * (result.objective / float(instance["reference"]) - 1)
    if instance["gerrychain"][:1].isdigit():
        row["gerrychain_percent_above"] = 100 * (
            float(instance["gerrychain"]) / float(instance["reference"]) - 1
        )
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
