"""Times computed columns, dates, a row's own sets and the further quantities, each beside the nearest older form.

python benchmarks/columns.py forms [ROWS,ROWS] [NAME...]    # compiling and solving, in seconds
python benchmarks/columns.py arms [ROWS]                    # the arms of a trial, drawn at random and by features
"""

import sys
import time

import numpy as np
import polars as pl

import knowclust as kc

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
    "within": ("for p in rare = 1 { WithOneOf(p, within(p, 60 / root)) }", "Neighbour(3000 / root)"),
    "mean over a set": ("each cluster: mean(age, side = left) <= 51", "each cluster: mean(age) <= 51"),
    "max": ("cluster 0: max(age) <= 60", "cluster 0: count(age > 60) = 0"),
    "max less min": ("each cluster: max(days + load) - min(days) <= 45", "Span(days, 40)"),
    "std": ("each cluster: std(days) <= 12", "Span(days, 40)"),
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


def timed(source: str, data: pl.DataFrame, seed: int = 0) -> tuple[float, str]:
    began = time.perf_counter()
    result = kc.compile(source, data=data).solve(seed=seed, time_limit=15)
    return time.perf_counter() - began, result.status + ("" if result.sse is None else f" {result.sse:.5g}")


def forms(sizes: list[int], names: list[str]) -> None:
    timed("features x, y; clusters 10; Fair(side, 0.2); Span(days, 40)", table(20_000))  # Loads the kernels.
    for n in sizes:
        data = table(n)
        for name in names or FORMS:
            (new, found), (old, before) = (
                timed(
                    f"clusters 10; let root = {n**0.5}; {'features x, y;' * ('features' not in rules)} {rules}",
                    data,
                )
                for rules in FORMS[name]
            )
            print(f"{n:>9,} {name:18} {new:6.2f} {old:6.2f} {new / old:5.1f}x  {found}; {before}", flush=True)


def arms(n: int) -> None:
    rules = "clusters 4; Balanced(); Even(site); Even(sex); " + "; ".join(
        f"Alike({c}, 0.05)" for c in "abcdef"
    )
    for features in ("", "features u, v; ", "features a, b, c, d, e, f; scale standard; "):
        for seed in (0, 0, 1, 2):  # The first loads the kernels.
            rng = np.random.default_rng(seed)
            cells = [
                *rng.normal(size=(5, n)),
                rng.lognormal(size=n),
                rng.exponential(size=n),
                rng.poisson(2, n),
            ]
            groups = {"site": rng.integers(8, size=n), "sex": rng.integers(2, size=n)}
            seconds, found = timed(
                features + rules, pl.DataFrame(dict(zip("uvabcdef", cells, strict=True)) | groups), seed
            )
            print(f"{features or 'no features':45} seed {seed} {seconds:6.2f}  {found}", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "arms":
        arms(int(sys.argv[2]) if sys.argv[2:] else 600)
    else:
        forms(
            [int(n) for n in (sys.argv[2] if sys.argv[2:] else "100,10000,1000000").split(",")], sys.argv[3:]
        )
