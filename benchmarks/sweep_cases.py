"""The programs and tables of the sweep: every rule, setting, objective and backend, and awkward shapes of input."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from knowclust.backends.routing.methods import BACKENDS


@dataclass(frozen=True)
class Case:
    """In `rules`, `n` is the number of rows and `root` its square root. `shape` picks the table."""

    rules: str = ""
    k: int | None = 10
    backend: str = "auto"
    shape: str = "blobs"
    most_rows: int = 1_000_000


_LINKS = "CL(0, 10); ML(1, 2)"
# These refuse a million rows: the solvers for the size of their model, and the linkages for its memory.
_MOST_ROWS = {"sat": 100_000, "cpsat": 10_000}
_MOST_ROWS |= dict.fromkeys(("single", "complete", "average", "centroid", "ward"), 20_000)

CASES = {
    "no rules": Case(),
    "ML and CL": Case("ML(0, 1); CL(0, 10); ML(2, 3) or CL(4, 14)"),
    "Together": Case("Together(rare = yes)"),
    "Apart": Case("Apart(0, 10, 20, 30, 40)"),
    "TogetherBy": Case("TogetherBy(family)"),
    "ApartBy": Case("ApartBy(family)", k=12),
    "Labels": Case("Labels(label)"),
    "FeaturesApart": Case("FeaturesApart(side = left, side = right)"),
    "NotMoreThanCTogether": Case("NotMoreThanCTogether(ceil(1.1 * total(rare = yes) / k), rare = yes)"),
    "AtLeast": Case("AtLeast(floor(0.9 * total(rare = yes) / k), rare = yes)"),
    "WithOneOf": Case("for p in rare = yes { WithOneOf(p, p.friend, p.rival) }"),
    "ApartFromOneOf": Case("for p in rare = yes { ApartFromOneOf(p, p.friend, p.rival) }"),
    "Diameter": Case("Diameter(62)"),
    "Span": Case("Span(x, 18)"),
    "Separation": Case("Separation(0.5 / root)"),
    "Neighbour": Case("Neighbour(3000 / root)"),
    "Size": Case("Size(0.09 * n, 0.11 * n)"),
    "Balanced": Case("Balanced()"),
    "Sizes": Case("Sizes(0.5 * n, 0.3 * n, 0.2 * n)", k=3),
    "MaxSizes": Case("MaxSizes(0.5 * n, 0.4 * n, 0.2 * n)", k=3),
    "Capacity": Case("Capacity(load, 0.11 * total(load))"),
    "Load": Case("Load(load, 0.08 * total(load), 0.12 * total(load))"),
    "BalancedBy": Case("BalancedBy(load, 0.05)"),
    "Share": Case("Share(side = left, 0.2, 0.4)"),
    "Fair": Case("Fair(side, 0.1)"),
    "Even": Case("Even(side)"),
    "Alike": Case("Alike(load, 0.2)"),
    "std": Case("each cluster: std(x) <= 8"),
    "max and min": Case("cluster 0: max(load) <= 5 and min(load) <= 1"),
    "max less min": Case("each cluster: max(x + load / 3) - min(x) <= 21"),
    "mean over a set": Case("each cluster: mean(load, side = left) <= 5.5"),
    "computed column": Case("BalancedBy(load ^ 2 / overall(mean(load)), 0.1)"),
    "computed features": Case("features x, y, 3 * log(load), 5 * onehot(side), label; missing median"),
    "durations": Case("BalancedBy(minutes(load), 0.05)"),
    "nearest": Case("for p in rare = yes { WithOneOf(p, nearest(p, 3)) }"),
    "within": Case("for p in rare = yes { WithOneOf(p, within(p, 60 / root)) }"),
    "split": Case('for p in rare = yes { WithOneOf(p, split(p.friend, ";")) }'),
    "Pin": Case("Pin(3, 0, 1); Pin(0, 10)"),
    "spread": Case("spread(rare = yes) <= 3"),
    "either or": Case("each cluster: size <= 0.05 * n or mean(load) >= 0.98 * total(load) / n"),
    "soft links": Case("for p in rows { soft: ML(p, p.friend) }"),
    "soft size": Case("soft: MaxSize(0.11 * n)"),
    "soft Diameter": Case("soft 50: Diameter(40)"),
    "weight": Case("weight load"),
    "geo": Case("features geo(x, y); Diameter(7000)"),
    "text": Case("features text(words)", shape="words"),
    "cosine": Case("metric cosine; MaxSize(0.15 * n)"),
    "scale and reduce": Case("features x, y, load; scale standard; reduce 2"),
    "missing": Case("features x, y, label; missing mean"),
    "outliers": Case("outliers 5%"),
    "open k": Case(k=None),
    "minimize clusters": Case("minimize clusters; Capacity(load, 0.13 * total(load))", k=None),
    "minimize diameter": Case("minimize diameter", k=3),
    "maximize separation": Case("maximize separation"),
    "maximize clusters": Case("maximize clusters; MinSize(8%)", k=None),
    "minimize largest": Case("minimize largest(sum(load))"),
    "minimize range then sse": Case("minimize range(sum(load)) then sse"),
    "sse and range": Case("minimize sse + 20 * range(sum(load))"),
    "range": Case("range(sum(load)) <= 0.01 * total(load)"),
    "previous": Case("previous hidden; BalancedBy(load, 0.05)"),
    "moved": Case("previous hidden; BalancedBy(load, 0.05); moved <= 30%"),
    "minimize moved": Case("previous hidden; BalancedBy(load, 0.05); minimize moved"),
    "optional": Case("optional rows; unassigned <= 1%"),
    "from": Case('clusters any from "sites.csv"; MaxSize(cluster.room); minimize total(cluster.room)', None),
    "at fixed sites": Case('clusters at "sites.csv"; MaxSize(cluster.room); minimize distance', None),
    "at chosen sites": Case('clusters 8 at "sites.csv"; minimize distance; Radius(70)', None),
    "at rows": Case("clusters 10 at rows; minimize distance", None),
    "minimize radius": Case('clusters 8 at "sites.csv"; minimize radius', None),
    "manhattan": Case("metric manhattan; minimize distance"),
    "path": Case("metric path; minimize distance", most_rows=10_000),
    "Connected": Case("Connected(); BalancedBy(load, 10%)"),
    "minimize cut": Case("adjacent nearest(6); Size(8%, 12%); minimize cut"),
    "scores": Case('scores "scores.csv" threshold 0.5; maximize score; ApartBy(side)', None, shape="scores"),
    "maximize sse": Case("Balanced(); maximize sse"),
    "maximize diversity": Case("Balanced(); maximize diversity", most_rows=10_000),
    "maximize dispersion": Case("Balanced(); maximize dispersion"),
    "learned": Case("metric learned; soft: Labels(label)"),
    "heavy tails": Case("MinSize(0.01 * n)", shape="tails"),
    "duplicates": Case("MaxSize(0.15 * n)", shape="duplicates"),
    "k = 1,000": Case(k=1000),
    "k = 1,000 with Capacity": Case("Capacity(load, 0.0015 * total(load))", k=1000),
    "500 columns": Case("MaxSize(0.15 * n)", shape="wide", most_rows=100_000),
    "pairs file": Case('pairs "pairs.csv"', shape="pairs"),
    "50,000 statements": Case(shape="statements"),
    **{name: Case(_LINKS, {"cpsat": 2, "dbscan": None}.get(name, 10), name, most_rows=_MOST_ROWS.get(name, 1_000_000)) for name in BACKENDS[1:]},
}  # fmt: skip


def table(case: Case, n: int) -> pl.DataFrame:
    """Fourteen blobs of unequal size. A family is ten rows of a blob, and `hidden` is a clustering that meets the links."""
    rng = np.random.default_rng(n)
    blob = rng.choice(14, n, p=np.arange(7, 21) / np.arange(7, 21).sum())
    d = 500 if case.shape == "wide" else 2
    noise = rng.standard_t(1.5, (n, d)) if case.shape == "tails" else rng.normal(size=(n, d)).clip(-3, 3)
    points = np.random.default_rng(1).uniform(0, 75, (14, d))[blob] + 5 * noise
    if case.shape == "duplicates":
        points = (points / 20).round()
    columns = dict(zip(["x", "y", *(f"f{at}" for at in range(2, d))], points.T, strict=True))
    by_blob = np.argsort(blob, kind="stable")
    family, friend = np.empty(n, int), np.empty(n, int)
    family[by_blob], friend[by_blob] = np.arange(n) // 10, np.roll(by_blob, 1)
    if case.shape == "words":
        numbers = pl.DataFrame(rng.zipf(1.5, (n, 8)).clip(max=300) + 50 * blob[:, None])
        columns["words"] = numbers.select(pl.lit("w") + pl.concat_str(pl.all(), separator=" w")).to_series()
    return pl.DataFrame(columns).with_columns(
        load=pl.Series(rng.integers(1, 10, n)),
        family=pl.Series(family),
        friend=pl.Series(friend),
        rival=pl.Series(rng.integers(0, n, n)),
        side=pl.Series(rng.choice(["left", "right", "middle"], n, p=[0.3, 0.3, 0.4])),
        rare=pl.Series(np.where(np.arange(n) % 9 == 0, "yes", "no")),
        label=pl.Series(np.where(np.arange(n) % 20 == 0, blob % 10, np.nan), nan_to_null=True),
        hidden=pl.Series(blob % 10),
    )


def program(case: Case, frame: pl.DataFrame) -> str:
    """The program's text. A file of pairs, sites or scores is written into the working directory."""
    n, rules = frame.height, case.rules
    if case.shape in ("pairs", "statements"):
        a, b = np.random.default_rng(2).integers(0, n, (2, n if case.shape == "pairs" else n // 20))
        hidden = frame["hidden"].to_numpy()
        pairs = pl.DataFrame({"a": a, "b": b, "kind": np.where(hidden[a] == hidden[b], "ML", "CL")})
        pairs.write_csv(Path("pairs.csv"))
        shapes = ("{0}({1}, {2})", "soft 2: {0}({1}, {2})", "{0}({1}, {2}) or ML({2}, 0)")
        rules = rules or "\n".join(shapes[a % 3].format(kind, a, b) for a, b, kind in pairs.iter_rows())
    if "sites.csv" in rules:
        room = np.resize([0.06, 0.1], 20) * n
        frame[:20].select("x", "y", room=room.round()).write_csv(Path("sites.csv"))
    if case.shape == "scores":
        score = np.random.default_rng(3).random(n).round(2)
        pl.DataFrame({"a": np.arange(n), "b": frame["friend"], "score": score}).write_csv(Path("scores.csv"))
    names = ", ".join(name for name in frame.columns if re.fullmatch(r"x|y|f\d+", name))
    features = "" if "features " in rules else f"features {names}\n"
    count = "" if case.k is None else f"clusters {case.k}\n"
    return f"{features}{count}let n = {n}\nlet root = {n**0.5}\n{rules}\n"
