"""Scored pairs and alike groups: record linkage beside leidenalg, clique partitioning, diverse groups, anticlustering and trial arms.

SCORES_PARTS (of `linkage`, `cliques`, `groups`, `alike`, `arms` and `records`) and SCORES_ONLY (a regular expression on the
instances' names) narrow a run. Our times include reading and compiling. leidenalg is run where it is installed.
"""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

import knowclust as kc
from benchmarks.harness import Report, Settings, peak_mb, timed
from benchmarks.pairs import read_data

PARTS = "linkage,cliques,groups,alike,arms,records"
ARMS = """
clusters 3; Balanced(); Even(sex); Even(site)
soft: Alike(x0, 0); soft: Alike(x1, 0); soft: Alike(x2, 0); soft: Alike(x3, 0); soft: Alike(x4, 0); soft: Alike(x5, 0)
"""


def run(settings: Settings) -> None:
    for part in os.environ.get("SCORES_PARTS", PARTS).split(","):
        report = Report(f"scores-{part}", settings)
        report.finish(**globals()[part](report, settings))


def instances(settings, suite):
    rows = [
        row for row in settings.suite(suite) if re.search(os.environ.get("SCORES_ONLY", ""), row["instance"])
    ]
    return rows[:3] if settings.quick else rows


def solved(source, settings, **inputs):
    return timed(lambda: kc.compile(source, **inputs).solve(seed=settings.seed))


def warm_up(*lines):
    data = {"x": np.arange(70.0) ** 2, "source": np.arange(70) % 3}
    with tempfile.TemporaryDirectory() as folder:
        a, b = np.triu_indices(70, 1)
        pl.DataFrame({"a": a, "b": b, "score": (a * b) % 7 - 3}).write_csv(path := Path(folder) / "pairs.csv")
        for line in lines:
            kc.compile(line.replace("FILE", str(path)), data=data).solve(effort=0.1)


def pairwise_f1(labels, truth):
    def pairs(keys):
        sizes = np.unique(keys, return_counts=True)[1]
        return int(sizes @ (sizes - 1)) // 2

    return 2 * pairs(labels * (truth.max() + 1) + truth) / (pairs(labels) + pairs(truth))


def by_leidenalg(path, rows):
    """Its score and its seconds, without the reading: the constant Potts model at resolution 0, until nothing gains."""
    if importlib.util.find_spec("leidenalg") is None:
        return {}
    import igraph
    import leidenalg

    a, b, scores = pl.read_csv(path).to_numpy().T
    graph = igraph.Graph(rows, np.column_stack([a, b]).astype(np.int64))
    options = {
        "weights": scores.astype(float).tolist(),
        "resolution_parameter": 0,
        "n_iterations": -1,
        "seed": 0,
    }
    found, seconds = timed(leidenalg.find_partition, graph, leidenalg.CPMVertexPartition, **options)
    labels = np.array(found.membership)
    return {"leidenalg": int(scores[labels[a] == labels[b]].sum()), "leidenalg_seconds": seconds}


def linkage(report, settings):
    warm_up('scores "FILE"', 'scores "FILE"; ApartBy(source)')
    for row in instances(settings, "linkage"):
        rule = "ApartBy(source)" * (row["one_per_source"] == "1")
        result, seconds = solved(f'data "{row["data"]}"; scores "{row["pairs"]}"; {rule}', settings)
        f1 = pairwise_f1(result.labels, pl.read_csv(row["data"])["label"].to_numpy())
        report.add(
            instance=row["instance"],
            status=result.status,
            score=round(result.objective),
            over_reference=round(result.objective) - int(row["reference"]),
            f1=f1,
            reference_f1=float(row["reference_f1"]),
            seconds=seconds,
            **by_leidenalg(row["pairs"], int(row["rows"])),
        )
    return {"proved": sum(row["status"] == "optimal" for row in report.rows), **_means(report, "f1")}


def _means(report, *columns):
    return {f"mean_{column}": float(np.mean([row[column] for row in report.rows])) for column in columns}


def _add_shortfall(report, row, result, seconds, **more):
    short = 100 * (1 - result.objective / float(row["reference"]))
    report.add(
        instance=row["instance"], status=result.status, percent_short=round(short, 5), seconds=seconds, **more
    )


def cliques(report, settings):
    warm_up('scores "FILE"')
    for row in instances(settings, "clique-partitioning"):
        result, seconds = solved(f'points {row["rows"]}; scores "{row["pairs"]}"', settings)
        peer = {} if os.environ.get("SCORES_ONLY") else by_leidenalg(row["pairs"], int(row["rows"]))
        _add_shortfall(report, row, result, seconds, score=round(result.objective), **peer)
    shorts = [row["percent_short"] for row in report.rows]
    return {"reached": sum(short <= 0 for short in shorts), "of": len(shorts), "worst": max(shorts)}


def groups(report, settings):
    warm_up('scores "FILE"; clusters 5; Balanced()')
    for row in instances(settings, "diverse-groups"):
        bounds = enumerate(zip(row["min_sizes"].split(), row["max_sizes"].split(), strict=True))
        sizes = "\n".join(f"cluster {group}: {low} <= size <= {high}" for group, (low, high) in bounds)
        source = f'points {row["rows"]}; scores "{row["pairs"]}"; clusters {row["k"]}\n{sizes}'
        _add_shortfall(report, row, *solved(source, settings))
    return _means(report, "percent_short", "seconds")


def alike(report, settings):
    warm_up(
        *(
            f"features x; clusters 5; Balanced(); maximize {name}"
            for name in ("sse", "diversity", "dispersion")
        )
    )
    for row in instances(settings, "anticlustering"):
        shape, objective = (int(row["rows"]), int(row["features"])), row["objective"]
        points = read_data(row["data"])[0] if row["data"] else np.random.default_rng(0).normal(size=shape)
        if objective == "kplus":
            points = np.hstack([points, np.square(points - points.mean(axis=0))])
            points = (points - points.mean(axis=0)) / points.std(axis=0)
        is_share = objective in ("variance", "kplus")
        source = f"clusters {row['k']}; Balanced(); maximize {'sse' if is_share else objective}"
        result, seconds = solved(source, settings, data=points)
        value = between_share(points, result.labels) if is_share else result.objective
        peer = float(row["best_peer"] or "nan")
        is_behind = value > peer * (1 + 1e-8) if is_share else value < peer * (1 - 1e-6)
        figures = {
            "value": value,
            "best_peer": peer,
            "reference": float(row["reference"]),
            "behind": is_behind,
        }
        report.add(
            instance=row["instance"],
            status=result.status,
            **figures,
            seconds=seconds,
            aba_seconds=row["aba_cpu"],
        )
    return {"behind": sum(row["behind"] for row in report.rows), "of": len(report.rows)}


def between_share(points, labels):
    centred = points - points.mean(axis=0)
    sums = np.column_stack([np.bincount(labels, column) for column in centred.T])
    return float((np.square(sums).sum(axis=1) / np.bincount(labels)).sum() / np.square(centred).sum())


def imbalance(points, labels):
    """The widest gap between two arms in any column: of the means in standard deviations, and of those as a share."""
    arms = [points[labels == arm] / points.std(axis=0) for arm in range(labels.max() + 1)]
    return tuple(
        float(np.ptp([figure(arm, axis=0) for arm in arms], axis=0).max()) for figure in (np.mean, np.std)
    )


def arms(report, settings):
    rng, draws = np.random.default_rng(settings.seed), set()
    points = np.column_stack(
        [rng.normal(size=(600, 3)), rng.lognormal(0, 0.5, (600, 2)), rng.integers(18, 80, 600)]
    )
    data = {"sex": rng.choice(["f", "m"], 600), "site": rng.choice(list("abcde"), 600)}
    data |= {f"x{place}": column for place, column in enumerate(points.T)}
    kc.compile(ARMS, data=data).solve(effort=0.02)
    for seed in range(2 if settings.quick else 5):
        result, seconds = timed(lambda seed=seed: kc.compile(ARMS, data=data).solve(seed=seed))
        means, spreads = imbalance(points, result.labels)
        draws.add(result.labels.tobytes())
        report.add(seed=seed, means_apart=means, spreads_apart=spreads, seconds=seconds)
    return {"different_draws": len(draws), **_means(report, "means_apart", "spreads_apart", "seconds")}


def write_records(folder, rows, seed):
    """People with a record in some of five sources, and four scored pairs a record: their own, and lookalikes'."""
    rng = np.random.default_rng(seed)
    person, source = np.divmod(np.flatnonzero(rng.random(int(rows * 1.7) + 100) < 0.6)[:rows], 5)
    a = np.concatenate([np.arange(rows - step) for step in range(1, 7)])
    b = a + np.repeat(np.arange(1, 7), rows - np.arange(1, 7))
    kept = np.sort(np.argpartition(rng.random(len(a)) + (person[a] != person[b]), 4 * rows)[: 4 * rows])
    a, b = a[kept], b[kept]
    score = 1 / (1 + np.exp(-rng.normal(np.where(person[a] == person[b], 2.5, -3.5), 1.8)))
    ids, order = rng.permutation(rows), rng.permutation(rows)
    named = {name: "r" + pl.col(name).cast(pl.String) for name in ("record", "a", "b")}
    records = pl.DataFrame({"record": ids[order], "source": source[order]})
    records.with_columns(named["record"].alias("record")).write_csv(folder / "records.csv")
    pairs = pl.DataFrame({"a": ids[a], "b": ids[b], "score": score.round(3)}).sample(
        fraction=1, shuffle=True, seed=seed
    )
    pairs.with_columns(a=named["a"], b=named["b"]).write_csv(folder / "candidates.csv")
    (folder / "people.kc").write_text(
        'data "records.csv" id record\nscores "candidates.csv" threshold 0.5\nApartBy(source)\n'
    )
    return person[order]


def records(report, settings):
    """The whole command, from files with text ids to a file of labels."""
    rows = int(os.environ.get("SCORES_ROWS", 200_000 if settings.quick else 5_000_000))
    warm_up('scores "FILE"')
    with tempfile.TemporaryDirectory() as name:
        folder, out = Path(name), Path(name) / "labels.csv"
        # A child inherits its parent's peak of memory.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            truth = pool.submit(write_records, folder, rows, settings.seed).result()
        command = subprocess.Popen(
            [sys.executable, "-m", "knowclust", "run", folder / "people.kc", "--out", out]
        )
        (_, status, usage), seconds = timed(os.wait4, command.pid, 0)
        assert status == 0
        f1 = pairwise_f1(pl.read_csv(out)["cluster"].to_numpy(), truth)
    report.add(rows=rows, pairs=4 * rows, f1=f1, seconds=seconds, peak_mb=peak_mb(usage))
    return {"seconds": seconds}
