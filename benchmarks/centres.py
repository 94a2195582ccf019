"""Centres at sites: p-median, p-centre and capacitated suites, FasterPAM, and many rows with a choice of sites.

CENTRES_PARTS (of `pmed`, `peer`, `tsplib`, `capacitated` and `sites`), CENTRES_INSTANCES (a regular expression) and CENTRES_ROWS
narrow a run. `peer` needs the package kmedoids. Times include compiling, from tables in memory, once the kernels are loaded.
"""

import os
import re

import numpy as np
import polars as pl

import knowclust as kc
from benchmarks.harness import Report, Settings, peak_mb, timed

GOALS = {"median": "minimize distance", "centre": "minimize radius"}
LOW_EFFORT = 0.02
SITES = 'features x, y; minimize distance; clusters {} at "sites.csv"; each cluster: sum(demand) <= {}'


def run(settings: Settings) -> None:
    for part in os.environ.get("CENTRES_PARTS", "pmed,peer,tsplib,capacitated,sites").split(","):
        report = Report(f"centres-{part}", settings)
        if part == "sites":
            many_rows(
                report,
                int(os.environ.get("CENTRES_ROWS", 100_000 if settings.quick else 1_000_000)),
                settings.seed,
            )
        elif part == "peer":
            against_fasterpam(
                report, [row for row in instances(settings, "pmed") if row["objective"] == "median"]
            )
        else:
            against_records(report, instances(settings, part))


def instances(settings, suite):
    rows = [
        row
        for row in settings.suite(suite)
        if re.search(os.environ.get("CENTRES_INSTANCES", ""), row["instance"])
    ]
    return rows[::5] if settings.quick else rows


def solver(row):
    """A function that compiles and solves an instance."""
    source = f"clusters {row['k']} at rows; {GOALS[row.get('objective', 'median')]}; "
    source += 'adjacent "edges.csv"; metric path' if "edges" in row else "features x, y"
    source += f"; Capacity(demand, {row['capacity']})" if "capacity" in row else ""
    data, tables = (
        pl.read_csv(row["data"]),
        {"edges.csv": pl.read_csv(row["edges"])} if "edges" in row else None,
    )
    return lambda **options: kc.compile(source, data=data, id="id", tables=tables).solve(**options)


def against_records(report, rows):
    for row in {row.get("objective"): row for row in rows[::-1]}.values():
        solver(row)(effort=LOW_EFFORT)  # It loads the kernels.
    for row in rows:
        result, seconds = timed(solver(row))
        gap = 100 * (result.objective / float(row["reference"]) - 1)
        report.add(
            instance=row["instance"],
            status=result.status,
            gap_percent=round(gap, 4),
            seconds=round(seconds, 2),
        )
    gaps = np.array([row["gap_percent"] for row in report.rows])
    report.finish(
        instances=len(gaps),
        at_record=int((gaps <= 0).sum()),
        proved=sum(row["status"] == "optimal" for row in report.rows),
        mean_gap_percent=gaps.mean(),
        mean_seconds=np.mean([row["seconds"] for row in report.rows]),
    )


def fasterpam(edges, n, k):
    import kmedoids
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import shortest_path

    a, b, lengths = (edges[name].to_numpy() for name in ("a", "b", "length"))
    matrix = shortest_path(csr_array((lengths, (a - 1, b - 1)), shape=(n, n)), directed=False)
    return kmedoids.fasterpam(matrix, k, random_state=0, n_cpu=1).loss


def against_fasterpam(report, rows):
    """One start, with SciPy's shortest paths."""
    for row in [rows[0], *rows]:
        result, seconds = timed(solver(row), effort=LOW_EFFORT, threads=1)
        loss, peer_seconds = timed(fasterpam, pl.read_csv(row["edges"]), int(row["n"]), int(row["k"]))
        gap, peer_gap = (100 * (value / float(row["reference"]) - 1) for value in (result.objective, loss))
        report.add(
            instance=row["instance"], gap=gap, peer_gap=peer_gap, seconds=seconds, peer_seconds=peer_seconds
        )
    del report.rows[0]  # It loaded the kernels.
    report.finish(
        **{
            key: np.mean([row[key] for row in report.rows])
            for key in ("gap", "peer_gap", "seconds", "peer_seconds")
        }
    )


def many_rows(report, rows, seed):
    """Against the distance to the nearest of the chosen sites, which ignores their capacities."""
    from scipy.spatial import KDTree

    rng = np.random.default_rng(seed)
    points = rng.normal(rng.uniform(0, 100, (40, 2))[rng.integers(40, size=rows)], 6)
    data = {"x": points[:, 0], "y": points[:, 1], "demand": rng.integers(1, 7, rows)}
    places, share = points[rng.choice(rows, 1000, replace=False)], data["demand"].sum() / 100
    sites = {"x": places[:, 0], "y": places[:, 1], "room": (share * rng.uniform(0.8, 1.5, 1000)).round()}

    def solved(source, data, sites, **options):
        return kc.compile(source, data=data, tables={"sites.csv": sites}).solve(**options)

    solved(
        SITES.format(100, "cluster.room"),
        {name: cells[:15_000] for name, cells in data.items()},
        sites,
        effort=LOW_EFFORT,
    )
    for capacity in (round(1.1 * share), "cluster.room"):
        result, seconds = timed(solved, SITES.format(100, capacity), data, sites, time_limit=60)
        nearest = KDTree(result.centres).query(points)[0].mean()
        found = {"status": result.status, "mean_distance": result.objective / rows, "to_nearest": nearest}
        report.add(rows=rows, capacity=capacity, **found, seconds=seconds)
    report.finish(peak_mb=peak_mb())
