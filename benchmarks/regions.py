"""Regionalisation: connected clusters that are alike in their attributes, with k given or as many as reach a floor.

The peers' values (REDCAP and max-p in pygeoda) are read from the suite's index.
"""

import statistics

import knowclust as kc
from benchmarks.harness import Report, Settings, timed


def program(instance: dict) -> str:
    with instance["data"].open() as table:
        features = [name for name in table.readline().strip().split(",") if name.startswith("z_")]
    most = f"each cluster: sum(pop) >= {instance['threshold']}; maximize clusters"
    return f"""
        data "{instance["data"]}" id id
        adjacent "{instance["edges"]}"
        features {", ".join(features)}
        Connected()
        {most if instance["objective"] == "maxp" else f"clusters {instance['k']}"}
    """


def measure(instance: dict) -> dict:
    result, seconds = timed(lambda: kc.compile(program(instance)).solve())
    row = {"instance": instance["instance"], "k": result.clusters, "seconds": seconds}
    row["reference_k"] = int(instance["reference_p"] or instance["k"])
    row["percent_above"] = 100 * (result.sse / float(instance["reference"]) - 1)
    if instance["geoda_redcap"]:
        row["pygeoda_percent_above"] = 100 * (
            float(instance["geoda_redcap"]) / float(instance["reference"]) - 1
        )
    return row | ({"pygeoda_k": int(instance["geoda_maxp_sa_p"])} if instance["geoda_maxp_sa_p"] else {})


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
