"""Times computed columns, dates, a row's own sets and the further quantities, each beside the nearest older form.

COLUMNS_ROWS and COLUMNS_FORMS (a regular expression) narrow a run.
"""

import os
import re

import numpy as np
import polars as pl

import knowclust as kc
from benchmarks.harness import Report, Settings, timed

# The new form, and the older one: mostly the same rule on a column that was worked out beforehand.
FORMS = {
    "computed column": ("BalancedBy(load * sqrt(age), 5%)", "BalancedBy(product, 5%)"),
    "computed features": (
        "features x, log(age), onehot(side); scale standard",
        "features x, logged, left, right, middle; scale standard",
    ),
    "missing median": ("features x, y, patchy; missing median", "features x, y, patchy; missing mean"),
    "overall": (
        "each cluster: mean(age) <= 1.01 * overall(mean(age))",
        "each cluster: mean(age) <= 1.01 * total(age) / total(rows)",
    ),
    "dates": ("features x, day; Span(day, days(40))", "features x, days; Span(days, 40)"),
    "durations": ("BalancedBy(took, 5%)", "BalancedBy(load, 5%)"),
    "split": (
        'for p in rare = 1 { WithOneOf(p, split(p.friends, ";")) }',
        "for p in rare = 1 { WithOneOf(p, p.friend, p.other) }",
    ),
    "nearest": (
        "for p in rare = 1 { WithOneOf(p, nearest(p, 2)) }",
        "for p in rare = 1 { WithOneOf(p, p.friend, p.other) }",
    ),
    "within": (
        "for p in rare = 1 { WithOneOf(p, within(p, 60 / root)) }",
        "for p in rare = 1 { WithOneOf(p, p.friend, p.other) }",
    ),
    "mean over a set": ("each cluster: mean(age, side = left) <= 51", "each cluster: mean(age) <= 51"),
    "max": ("cluster 0: max(age) <= 60", "cluster 0: count(age > 60) = 0"),
    "max less min": ("each cluster: max(days + load) - min(days) <= 45", "Span(days, 40)"),
    "std": ("each cluster: std(days) <= 12", "Span(days, 40)"),
    "distinct": ("cluster 0: distinct(side) <= 2", "cluster 0: count(side = left) = 0"),
    "Even": ("Even(side)", "for v in values(side) { AtLeast(floor(total(side = v) / k), side = v) }"),
    "Alike": ("Alike(age, 0.05)", "each cluster: 49.4 <= mean(age) <= 50.6"),
}


def table(n: int) -> pl.DataFrame:
    """Ten blobs. Dates follow `x`, and a row's friends are in its blob."""
    rng = np.random.default_rng(n)
    blob = rng.integers(10, size=n)
    x, y = (
        np.random.default_rng(1).uniform(0, 75, (10, 2))[blob] + 5 * rng.normal(size=(n, 2)).clip(-3, 3)
    ).T
    order, friends = np.argsort(blob, kind="stable"), np.empty((2, n), int)
    friends[:, order] = np.roll(order, 1), np.roll(order, -1)
    age, load = rng.permutation(np.linspace(30, 70, n)), rng.integers(1, 10, n)
    side, days = rng.choice(["left", "right", "middle"], n), (2 * x + rng.uniform(0, 30, n)).astype(int)
    frame = {"x": x, "y": y, "age": age, "load": load, "side": side, "days": days, "rare": np.arange(n) % 9}
    frame |= {
        "product": load * np.sqrt(age),
        "logged": np.log(age),
        "friend": friends[0],
        "other": friends[1],
    }
    frame |= {name: side == name for name in ("left", "right", "middle")}
    return pl.DataFrame(frame | {"patchy": np.where(rng.random(n) < 0.1, np.nan, load)}).with_columns(
        day=(pl.col("days") + 20_000).cast(pl.Date).cast(pl.String),
        took=pl.format("{}:00", "load"),
        friends=pl.format("{};{}", "friend", "other"),
    )


def run(settings: Settings) -> None:
    report, wanted = Report("columns", settings), os.environ.get("COLUMNS_FORMS", "")
    sizes = os.environ.get("COLUMNS_ROWS", "100,10000" if settings.quick else "100,10000,1000000")
    forms = {name: pair for name, pair in FORMS.items() if re.search(wanted, name)}
    for data in (table(100), table(20_000)):  # To load the kernels and libraries.
        for new, _ in forms.values():
            solved(new, data, effort=0.02)
    for n in map(int, sizes.split(",")):
        data = table(n)
        older = {old: solved(old, data) for old in dict.fromkeys(old for _, old in forms.values())}
        for name, (new, old) in forms.items():
            (result, seconds), (before, old_seconds) = solved(new, data), older[old]
            found = {"status": result.status, "old_status": before.status}
            report.add(form=name, rows=n, **found, seconds=seconds, times=seconds / old_seconds)
    report.finish(most_times=max(row["times"] for row in report.rows))


def solved(rules: str, data: pl.DataFrame, effort: float = 1):
    """With the time of compiling."""
    source = (
        f"clusters 10; let root = {len(data) ** 0.5}; {'features x, y;' * ('features' not in rules)} {rules}"
    )
    return timed(lambda: kc.compile(source, data=data).solve(effort=effort, time_limit=30))
