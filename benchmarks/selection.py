"""Sources and optional rows: a mixed fleet, ranked choices, trimming, and each form against the nearest old one.

SELECTION_PARTS (of `fleet`, `students`, `trimming` and `forms`), SELECTION_ROWS and SELECTION_FORMS (a regular expression) narrow
a run. The fleet is read from `jobs/` in the folder of `--data`, or else from the example.
"""

import os
import re
from pathlib import Path

import numpy as np
import polars as pl
from scipy.optimize import linear_sum_assignment

import knowclust as kc
from benchmarks.harness import Report, Settings, timed

FLEET = """
data "stops.csv" id stop
features x, y
clusters any from "vans.csv" id van
each cluster: sum(kg) <= cluster.kg and sum(litres) <= cluster.litres
optional rows
minimize unassigned(prize) + total(cluster.rent) then sse
"""
STUDENTS = """
clusters any from "projects.csv" id project
each cluster: size <= cluster.places
for s in rows { soft 3: Pin(s.first, s); soft 2: Pin(s.second, s); soft 1: Pin(s.third, s) }
"""
ALL, ANY = 'clusters from "ten.csv" id name', 'clusters any from "sixteen.csv" id name'
FITS, CAPACITY = "each cluster: sum(kg) <= cluster.kg", "clusters 10; Capacity(kg, 0.105 * total(kg))"
FORMS = {  # Each with the nearest form that has no source and no optional rows.
    ALL: "clusters 10",
    f"{ALL}; {FITS}": CAPACITY,
    f'{ALL}; cluster "c0": size <= 5%': "clusters 10; cluster 0: size <= 5%",
    f"{ALL}; for p in rows {{ soft: Pin(p.wish, p) }}": "clusters 10; previous wish; minimize sse + 100 * moved",
    f"{ANY.replace('any', '10')}; {FITS}": CAPACITY,
    f"{ANY}; {FITS}; minimize total(cluster.rent)": "Capacity(kg, 0.105 * total(kg)); minimize clusters",
    "clusters 10; optional rows; unassigned <= 1%": "clusters 10",
    "clusters 10; optional rows; minimize sse + 400 * unassigned": "clusters 10",
    f"{CAPACITY}; optional rows; unassigned <= 1%": CAPACITY,
    "clusters 10; Capacity(kg, 0.09 * total(kg)); optional rows": CAPACITY,
    "clusters 10; Diameter(30); optional rows": "clusters 10; Diameter(55)",
}


def run(settings: Settings) -> None:
    report = Report("selection", settings)
    parts = os.environ.get("SELECTION_PARTS", "fleet,students,trimming,forms")
    sizes = os.environ.get("SELECTION_ROWS", "100,10000" if settings.quick else "100,10000,1000000")
    if "fleet" in parts:
        fleet(report, settings)
    if "students" in parts:
        students(report, settings)
    if "trimming" in parts:
        trimming(report, 100_000 if settings.quick else 1_000_000, settings.seed)
    for rows in map(int, sizes.split(",")) if "forms" in parts else ():
        forms(report, rows, settings.seed)
    report.finish(rows=len(report.rows))


def solved(source, data=None, tables=None, **options):
    """With the time of compiling."""
    named = {name: table for name, table in (tables or {}).items() if name in source}
    return timed(lambda: kc.compile(source, data=data, tables=named).solve(**{"time_limit": 30} | options))


def fleet(report, settings):
    """Compactness is measured against k-means with no rules, on the same stops with as many clusters."""
    folder = settings.data / "jobs" if settings.data else Path(__file__).parents[1] / "examples" / "fleet"
    tables = {name: pl.read_csv(folder / name) for name in ("stops.csv", "vans.csv")}
    solved(FLEET, tables=tables, effort=0.02)  # It loads the kernels.
    for seed in range(2 if settings.quick else 5):
        result, seconds = solved(FLEET, tables=tables, seed=seed, time_limit=5)
        served = tables["stops.csv"].filter(result.labels >= 0)
        free = kc.compile(f"features x, y; clusters {result.clusters}", data=served).solve()
        found = {
            "cost": result.objective,
            "bound": result.bound,
            "vans": result.clusters,
            "left": result.unassigned,
        }
        report.add(seed=seed, **found, sse=result.sse, sse_to_free=result.sse / free.sse, seconds=seconds)


def students(report, settings, count=3000, projects=200):
    """The optimum is checked by SciPy's assignment of students to places."""
    rng = np.random.default_rng(settings.seed)
    for spread in (0.3, 1.0):  # Of the logarithms of the projects' popularity.
        ranked = np.argsort(-rng.normal(0, spread, projects) - rng.gumbel(size=(count, projects)))[:, :3]
        names, places = np.array([f"p{at}" for at in range(projects)]), rng.integers(10, 23, projects)
        data = dict(zip(("first", "second", "third"), names[ranked].T, strict=True))
        result, seconds = solved(STUDENTS, data, {"projects.csv": {"project": names, "places": places}})
        worth = np.zeros((count, projects))
        np.put_along_axis(worth, ranked, [3, 2, 1], axis=1)
        worth = worth.repeat(places, axis=1)
        least = 6 * count - worth[linear_sum_assignment(worth, maximize=True)].sum()
        report.add(students=count, status=result.status, cost=result.objective, least=least, seconds=seconds)


def stops(rows, seed):
    rng = np.random.default_rng(seed)
    town = rng.integers(10, size=rows)
    x, y = rng.normal(rng.uniform(0, 100, (10, 2))[town], 6).T
    wish = np.where(rng.random(rows) < 0.8, town, rng.integers(10, size=rows))
    return {
        "x": x,
        "y": y,
        "kg": rng.integers(1, 40, rows),
        "wish": np.array([f"c{c}" for c in range(10)])[wish],
    }


def trimming(report, rows, seed):
    """One row in 200 is up to a hundred times as far out as the others."""
    data, rng = stops(rows, seed), np.random.default_rng(seed)
    is_wild = rng.random(rows) < 0.005
    clean = solved("features x, y; clusters 10", data)[0]
    data["x"][is_wild], data["y"][is_wild] = rng.uniform(-5000, 5000, (2, is_wild.sum()))
    for _ in range(2):  # The first loads the kernels.
        plain_seconds = solved("features x, y; clusters 10", data)[1]
        result, seconds = solved("features x, y; clusters 10; optional rows; unassigned <= 1%", data)
    found = {
        "wild_left_out": float((result.labels[is_wild] < 0).mean()),
        "sse_to_clean": result.sse / clean.sse,
    }
    report.add(rows=rows, **found, seconds=seconds, times=seconds / plain_seconds)


def forms(report, rows, seed):
    data, older = stops(rows, seed), {}
    kg = (data["kg"].sum() * np.resize([0.07, 0.105, 0.14, 0.105], 16)).round()
    sixteen = pl.DataFrame(
        {"name": [f"c{c}" for c in range(16)], "kg": kg, "rent": np.resize([8, 10, 13, 11], 16)}
    )
    tables = {
        "ten.csv": sixteen[np.r_[:8, 9, 11]].with_columns(name=sixteen["name"][:10]),
        "sixteen.csv": sixteen,
    }
    for form, nearest in FORMS.items():
        if re.search(os.environ.get("SELECTION_FORMS", ""), form):
            for source in (form, nearest) if rows <= 100 else ():  # Each may load kernels and libraries.
                solved(f"features x, y; {source}", data, tables, effort=0.02)
            if nearest not in older:
                older[nearest] = solved(f"features x, y; {nearest}", data)
            (result, seconds), (old, old_seconds) = (
                solved(f"features x, y; {form}", data, tables),
                older[nearest],
            )
            found = {
                "status": result.status,
                "first": result.objective,
                "bound": result.bound,
                "left": result.unassigned,
            }
            ratio = (result.sse or np.nan) / (old.sse or np.nan)
            report.add(
                form=form, rows=rows, **found, sse_ratio=ratio, seconds=seconds, times=seconds / old_seconds
            )
