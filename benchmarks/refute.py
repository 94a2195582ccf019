"""Infeasible programs: the seconds to load, refute and explain them.

A city of a million households is made infeasible by one bound at a time. Then come long programs and noisy pairs.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import knowclust as kc
from benchmarks.harness import Report, timed

MAKE_CITY = Path(__file__).parents[1] / "examples" / "pandemic" / "make_city.py"


def city(settings, rows, scratch):
    if settings.cities is not None and (found := sorted(settings.cities.glob(f"{rows}-*"))):
        return found[0]
    subprocess.run([sys.executable, MAKE_CITY, scratch, "--rows", str(rows), "--clusters", "100"], check=True)
    return scratch


def spoiled(folder):
    """The city's program with one bound at a time tightened."""
    source = (folder / "districts.kc").read_text()
    source = source.replace('"households.csv"', json.dumps((folder / "households.csv").resolve().as_posix()))
    planted = json.loads((folder / "planted.json").read_text())
    people = pl.read_csv(folder / "households.csv", columns=["people"])["people"].sum()
    changes = {
        "schools": (r"NotMoreThanCTogether\(", 1),
        "hospitals": (r"AtLeast\(", 2),
        "capacity": (r"Capacity\(people, ", int(0.99 * people / planted["clusters"])),
        "half the diameter": (r"Diameter\(", planted["diameter"] // 2),  # Some cities can still meet this.
        "a quarter of the diameter": (r"Diameter\(", planted["diameter"] // 4),
    }
    return {name: re.sub(rf"(?<={call})\d+", str(value), source) for name, (call, value) in changes.items()}


def long_programs(count):
    rng = np.random.default_rng(0)
    chain = [f"ML({i}, {i + 1})" for i in range(count - 1)] + [f"CL(0, {count - 1})"]
    yield "one long chain", "\n".join([f"points {count}", *rng.permutation(chain)]), {}
    pairs = rng.integers(0, count, (count, 2))
    wheel = [(0, i) for i in range(1, 8)] + [(i, i % 7 + 1) for i in range(1, 8)]
    lines = [f"CL({a}, {b})" for a, b in [*pairs, *wheel] if a != b]
    yield (
        "a wheel among many lines",
        "\n".join([f"points {count}", "clusters 3", *rng.permutation(lines)]),
        {},
    )
    truth, pairs = rng.integers(0, 4, 500), rng.integers(0, 500, (3000, 2))
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    same = (truth[pairs[:, 0]] == truth[pairs[:, 1]]) ^ (np.arange(len(pairs)) < 30)
    yield "30 wrong pairs", "points 500\nclusters 4", {"must_link": pairs[same], "cannot_link": pairs[~same]}


def measure(report, name, source, keywords):
    problem, loading = timed(kc.compile, source, **keywords)
    result, refuting = timed(problem.check)
    told, explaining = timed(getattr, result, "explanation")
    report.add(
        case=name,
        status=result.status,
        statements=len(result.conflict),
        minimal=told is not None and told.minimal,
        ways_out=len(result.ways_out),
        load_s=loading,
        refute_s=refuting,
        explain_s=explaining,
        total_s=loading + refuting + explaining,
    )
    for line in (*told.story[:3], *(way.sentence for way in told.ways_out)) if told else ():
        print(f"    {line}")


def run(settings):
    report = Report("refute", settings)
    warm = kc.load(MAKE_CITY.with_name("districts.kc"))  # Loads the kernels.
    warm.solve(effort=0.05)
    with tempfile.TemporaryDirectory() as scratch:
        rows = 100_000 if settings.quick else 1_000_000
        for name, source in spoiled(city(settings, rows, Path(scratch))).items():
            measure(report, f"{rows:,} households, {name}", source, {})
    feasible = sum(row["status"] == "feasible" for row in report.rows)
    slowest = max(row["total_s"] for row in report.rows if row["status"] != "feasible")
    for case in long_programs(5000 if settings.quick else 50_000):
        measure(report, *case)
    report.finish(
        cases=len(report.rows),
        minimal=sum(r["minimal"] for r in report.rows),
        feasible_cities=feasible,
        slowest_other_city_s=slowest,
    )
