"""Whole jobs on maps: sales territories on counties, hospital districts in Vermont, and a city in connected districts.

MAPS_PARTS (of `territories`, `vermont` and `city`) narrows a run. The first two read `jobs/` in the folder of `--data`.
Times include reading, compiling and any triangulation.
"""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import knowclust as kc
from benchmarks.city import LARGE_ROWS, generated
from benchmarks.harness import Report, Settings, peak_mb, timed

TERRITORIES = """
data "{jobs}/counties.csv" id fips
features geo(lat, lon)
weight {pop}
clusters at filled(office) named office
adjacent "{jobs}/county_borders.csv"
Connected()
BalancedBy({pop}, 5%)
Radius(1800)
"""
NEXT_YEAR = TERRITORIES + 'previous "{jobs}/territories_2010.csv"; minimize moved then sse'
VERMONT = """
data "{jobs}/vermont.parquet" id id
features geo(lat, lon)
weight people
clusters at Kind = Hospital
minimize distance
Connected()
NotMoreThanCTogether(4, Kind = School)
Capacity(people, 60000)
for school in Kind = School {{ Together(school, nearest(school, 20)) }}
"""


def run(settings: Settings) -> None:
    report = Report("maps", settings)
    for part in os.environ.get("MAPS_PARTS", "territories,vermont,city").split(","):
        globals()[part](report, settings)
    report.finish(peak_mb=peak_mb())


def solved(source, **options):
    return timed(lambda: kc.compile(source).solve(**options))


def territories(report, settings):
    jobs = settings.data / "jobs"
    for source, pop in ((TERRITORIES, "pop"), (NEXT_YEAR, "pop2018")):
        people, source = pl.read_csv(jobs / "counties.csv")[pop].sum(), source.format(jobs=jobs, pop=pop)
        solved(source, effort=0.02)  # It loads the kernels.
        for seed in range(3):
            result, seconds = solved(source, seed=seed)
            km = np.sqrt((result.sse or np.nan) / people)
            report.add(job=pop, seed=seed, status=result.status, km=km, moved=result.moved, seconds=seconds)


def vermont(report, settings):
    jobs = settings.data / "jobs"
    people = pl.read_parquet(jobs / "vermont.parquet")["people"].sum()
    for seed in range(1 if settings.quick else 3):
        result, seconds = solved(VERMONT.format(jobs=jobs), seed=seed)
        km = (result.objective or np.nan) / people
        report.add(job="vermont", seed=seed, status=result.status, km=km, seconds=seconds)


def city(report, settings):
    """`--cities` gives the first city of a folder instead."""
    with tempfile.TemporaryDirectory() as scratch:
        if settings.cities is None:
            folder = generated(100_000 if settings.quick else LARGE_ROWS, 100, settings.seed, Path(scratch))
        else:
            folder = min(settings.cities.glob("*/planted.json")).parent
        result, seconds = solved(f'import "{folder}/districts.kc"; Connected()')
        ratio = (result.sse or np.nan) / json.loads((folder / "planted.json").read_text())["sse"]
    report.add(job="city", status=result.status, of_planted=ratio, seconds=seconds, peak_mb=peak_mb())
