"""Generated cities under six rules, beside scikit-learn's KMeans under none.

Each city is measured in a process of its own, so that the peak memory is that city's.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness import Report, Settings, peak_mb, timed

GENERATOR = Path(__file__).parents[1] / "examples" / "pandemic" / "make_city.py"
LARGE_ROWS = 1_000_000
PEER_SEEDS = 4
# Rows, clusters and the generator's seed.
CITIES = [
    *((100_000, k, seed) for k in (60, 100, 140) for seed in range(5)),
    *((LARGE_ROWS, 100, seed) for seed in range(10)),
]


def measure(folder: Path, large_seeds: int) -> list[dict]:
    """A row for each seed of the search. The time takes in reading the table, compiling and verifying."""
    import knowclust as kc

    planted, program = json.loads((folder / "planted.json").read_text()), folder / "districts.kc"
    problem = kc.load(program)
    problem.solve("kmeans", effort=0.01)  # Loads the kernels.
    rows, points = problem.model.n, problem.model.metric.coordinates
    del problem
    seeds, results = large_seeds if rows >= LARGE_ROWS else 1, []
    for seed in range(seeds):
        problem, compiling = timed(kc.load, program)
        result, solving = timed(problem.solve, seed=seed)
        results.append(
            {
                "city": folder.name,
                "rows": rows,
                "seed": seed,
                "status": result.status,
                "of_planted": (result.sse or float("inf")) / planted["sse"],
                "compile_seconds": compiling,
                "seconds": compiling + solving,
                "peak_mb": peak_mb(),
            }
        )
        del problem, result

    from sklearn.cluster import KMeans

    for row in results[:PEER_SEEDS]:
        fit, seconds = timed(KMeans(planted["clusters"], n_init=1, random_state=row["seed"]).fit, points)
        row |= {"sklearn_of_planted": fit.inertia_ / planted["sse"], "sklearn_seconds": seconds}
    return results


def generated(rows: int, k: int, seed: int, scratch: Path) -> Path:
    folder = scratch / f"{rows}-{k}-{seed}"
    options = ["--rows", rows, "--clusters", k, "--seed", seed]
    subprocess.run([sys.executable, *map(str, [GENERATOR, folder, *options])], check=True)
    return folder


def run(settings: Settings) -> None:
    report = Report("city", settings)
    with tempfile.TemporaryDirectory() as scratch:
        if settings.cities is None:
            wanted = CITIES[5:6] if settings.quick else CITIES
            folders = [generated(*city, Path(scratch)) for city in wanted]
        else:
            folders = sorted(path.parent for path in settings.cities.glob("*/planted.json"))
        # Ten runs in all on the large cities, which are told by the size of their tables.
        large = sum((folder / "households.csv").stat().st_size > 20 * LARGE_ROWS for folder in folders)
        seeds = 2 if settings.quick else -(-10 // max(1, large))
        for folder in folders[:1] if settings.quick else folders:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                for row in process.submit(measure, folder, seeds).result():
                    report.add(**row)

    summary = {}
    for rows in sorted({row["rows"] for row in report.rows}):
        runs = [row for row in report.rows if row["rows"] == rows]
        summary |= {
            f"feasible_{rows}": f"{sum(row['status'] == 'feasible' for row in runs)}/{len(runs)}",
            **{
                f"{total.__name__}_{column}_{rows}": total(row[column] for row in runs if column in row)
                for total, column in (
                    (statistics.mean, "of_planted"),
                    (max, "of_planted"),
                    (statistics.mean, "seconds"),
                    (statistics.mean, "sklearn_seconds"),
                    (max, "peak_mb"),
                )
            },
        }
    report.finish(**summary)
