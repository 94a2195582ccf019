"""A country on Dask: time and memory from 5 to 50 million households, on two workers held to 2 GB each.

Each country is generated partition by partition on the workers, as Parquet in a temporary folder. The rules' bounds
are those of a hidden set of districts, so they can be met. One size is also solved in one process, for comparison.
"""

import multiprocessing
import os
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

import knowclust as kc
from benchmarks.harness import Report, Settings, peak_mb, timed

WIDTH, PIXELS = 30_000.0, 600  # Metres, and the cells of the map along each side.
DISTRICTS, DIRECTIONS = 100, 12
PARTITION_ROWS, WORKER_BYTES = 1_000_000, 2_000_000_000

RULES = """\
data "households" id household
features x, y
clusters {clusters}

FeaturesApart(Elevation = High, Elevation = Low)
NotMoreThanCTogether(2, Kind = School)
AtLeast(1, Kind = Hospital)
Diameter({diameter})
MinSize({min_size})
Capacity(people, {capacity})
"""


def settle(rng, rows):
    """Towns of very different sizes, which are the same whatever `rng` is, over a thin countryside."""
    plan = np.random.default_rng(0)
    towns, size = plan.uniform(0.1, 0.9, (40, 2)), plan.lognormal(0, 0.7, 40)
    town = rng.choice(len(towns), rows, p=size / size.sum())
    places = towns[town] + rng.standard_normal((rows, 2)) * 0.04 * np.sqrt(size)[town, None]
    rural = (rng.random(rows) < 0.08) | (np.abs(places - 0.5) >= 0.5).any(axis=1)
    places[rural] = rng.random((rural.sum(), 2))
    return places


def pixel(places):
    return (places[:, 0] * PIXELS).astype(np.int64) * PIXELS + (places[:, 1] * PIXELS).astype(np.int64)


def draw_map(clusters):
    """Each pixel's elevation (low, middling or high) and hidden district, which keeps to the valley or the hills."""
    from scipy.cluster.vq import kmeans2, vq

    rng = np.random.default_rng(1)
    pixels = (np.indices((PIXELS, PIXELS)).reshape(2, -1).T + 0.5) / PIXELS
    height = np.abs(pixels[:, 1] - 0.5 - 0.18 * np.sin(5 * pixels[:, 0]))
    homes = settle(rng, 20_000)
    low, middle, high = np.quantile(height[pixel(homes)], [0.42, 0.5, 0.58])
    sample, district = np.r_[homes, rng.random((10_000, 2))], np.zeros(len(pixels), np.int16)
    for first, count, side in (
        (0, clusters // 3, height <= middle),
        (clusters // 3, clusters - clusters // 3, height > middle),
    ):
        inside = sample[side[pixel(sample)]]
        district[side] = first + vq(pixels[side], kmeans2(inside, inside[:count].copy(), 3)[0])[0]
    return np.digitize(height, [low, high]).astype(np.int8), district


def write_partition(folder, at, parts, rows, elevation, district):
    """Writes one file, and returns each hidden district's size, people and extent in several directions."""
    rng = np.random.default_rng([2, at])
    places = settle(rng, rows)
    hidden, kind = district[pixel(places)], np.zeros(rows, np.int8)
    for number in range(at, district.max() + 1, parts):  # Each district gets its buildings in one partition.
        buildings = [1] * rng.choice([1, 2, 2]) + [2] * rng.choice([1, 1, 2])
        kind[np.flatnonzero(hidden == number)[: len(buildings)]] = buildings
    x, y = (WIDTH * places).round(1).T
    table = pl.DataFrame({"x": x, "y": y, "people": rng.integers(1, 7, rows)}).select(
        ("h" + pl.int_range(at * rows, (at + 1) * rows).cast(pl.String)).alias("household"),
        pl.all(),
        Elevation=pl.Series(["Low", "Mid", "High"]).gather(elevation[pixel(places)]),
        Kind=pl.Series(["Home", "School", "Hospital"]).gather(kind),
    )
    table.write_parquet(folder / f"part-{at}.parquet", compression="snappy")
    angles = np.arange(DIRECTIONS) * np.pi / DIRECTIONS
    along = [pl.col("x") * np.cos(angle) + pl.col("y") * np.sin(angle) for angle in angles]
    return table.group_by(pl.Series("district", hidden)).agg(
        pl.len(),
        pl.col("people").sum(),
        *(one.min().alias(f"low{i}") for i, one in enumerate(along)),
        *(one.max().alias(f"high{i}") for i, one in enumerate(along)),
    )


def make_country(folder, rows, clusters=DISTRICTS):
    """Writes `households/` and `districts.kc`."""
    import dask

    (households := folder / "households").mkdir()
    parts = max(2, rows // PARTITION_ROWS)
    elevation, district = map(dask.delayed, draw_map(clusters))
    write = dask.delayed(write_partition)
    found = dask.compute(
        *(write(households, at, parts, rows // parts, elevation, district) for at in range(parts))
    )
    whole = (
        pl.concat(found)
        .group_by("district")
        .agg(pl.col("len", "people").sum(), pl.col("^low.*$").min(), pl.col("^high.*$").max())
    )
    widest = max((whole[f"high{i}"] - whole[f"low{i}"]).max() for i in range(DIRECTIONS))
    diameter = int(widest / np.cos(np.pi / 2 / DIRECTIONS)) + 1  # Whichever way the farthest pair lies.
    bounds = {"diameter": diameter, "min_size": whole["len"].min(), "capacity": whole["people"].max()}
    (folder / "districts.kc").write_text(RULES.format(clusters=clusters, **bounds))


def warm_up():
    rng = np.random.default_rng(0)
    kc.compile("clusters 4; Diameter(1); MinSize(10); CL(0, 1)", rng.random((30_000, 2))).solve(effort=0.01)


def measure(rows, compare):
    """Runs in a process of its own, which is the coordinator and holds the scheduler too."""
    import dask.dataframe as dd
    from distributed import Client

    from knowclust.distributed.cluster import local_cluster

    warm_up()
    with (
        tempfile.TemporaryDirectory() as name,
        local_cluster(2, WORKER_BYTES) as cluster,
        Client(cluster) as client,
    ):
        folder, workers = Path(name), set(client.run(os.getpid).values())
        make_country(folder, rows)
        frame = dd.read_parquet(folder / "households", split_row_groups=False)
        problem, compiling = timed(kc.load, folder / "districts.kc", frame)
        start = resource.getrusage(resource.RUSAGE_SELF)
        result, solving = timed(problem.solve)
        end = resource.getrusage(resource.RUSAGE_SELF)
        writing = timed(result.write_labels, folder / "labels")[1] if result.labels is not None else 0.0
        row = {
            "households": rows,
            "status": result.status,
            "seconds": compiling + solving + writing,
            "compile": compiling,
            "solve": solving,
            "write": writing,
            "coordinator_cpu": end.ru_utime - start.ru_utime,
            "coordinator_mb": peak_mb(),
            "workers_mb": sorted(client.run(peak_mb).values()),
            "restarts": len(set(client.run(os.getpid).values()) - workers),
            "sse": result.sse,
        }
        if compare:
            alone, seconds = timed(
                kc.load(folder / "districts.kc", pl.read_parquet(folder / "households")).solve
            )
            row |= {"one_process": alone.status, "one_process_solve": seconds}
            row |= {"sse_ratio": result.sse / alone.sse} if result.sse and alone.sse else {}
    return row


def run(settings: Settings) -> None:
    report = Report("country", settings)
    compared, *sizes = (
        (400_000, 1_000_000, 3_000_000) if settings.quick else (3_000_000, 5_000_000, 15_000_000, 50_000_000)
    )
    for rows in (compared, *sizes):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            report.add(**process.submit(measure, rows, rows == compared).result())
    rows = report.rows[1:]
    a_million, fixed = np.polyfit(np.array(sizes) / 1e6, [row["seconds"] for row in rows], 1)
    report.finish(
        all_feasible=all(row["status"] == "feasible" for row in report.rows),
        sse_ratio=report.rows[0].get("sse_ratio"),
        fixed_seconds=fixed,
        seconds_a_million=a_million,
        coordinator_growth=rows[-1]["coordinator_mb"] / rows[0]["coordinator_mb"],
        most_mb=max(max(row["coordinator_mb"], *row["workers_mb"]) for row in rows),
    )
