"""Hard links: the four public suites against their published values, and scikit-learn's KMeans beside them.

Then small generated instances, against the same search at 100 times the effort.
Published times come from other hardware. KMeans knows nothing of the links, so its SSE is only a yardstick.
"""

from decimal import Decimal
from functools import cache

import numpy as np
import polars as pl
from sklearn.cluster import KMeans

import knowclust as kc
from benchmarks.harness import Report, Settings, timed

# Each suite, and how many times quicker than its published total it is to be solved.
SUITES = {"pairs-small": 10, "pairs-many-clusters": 20, "pairs-synthetic": 20, "pairs-large": 20}


@cache
def read_data(path):
    """The features, and the true classes where there are any."""
    table = pl.read_csv(path, infer_schema_length=None)
    points = np.ascontiguousarray(table.select(pl.col(r"^f\d+$")).to_numpy(), np.float64)
    return points, table["label"].to_numpy() if "label" in table.columns else None


def read_links(path):
    if not path:
        return np.zeros((0, 2), int), np.zeros((0, 2), int)
    table = pl.read_csv(path)
    pairs, must = table.select("a", "b").to_numpy().astype(int), (table["kind"] == "ML").to_numpy()
    return pairs[must], pairs[~must]


def broken_links(labels, must, cannot):
    split, joined = labels[must[:, 0]] != labels[must[:, 1]], labels[cannot[:, 0]] == labels[cannot[:, 1]]
    return int(split.sum() + joined.sum())


def solve_links(points, k, must, cannot, **options):
    return kc.compile(f"clusters {k}", data=points, must_link=must, cannot_link=cannot).solve(**options)


def meets_links(result, must, cannot):
    return result.labels is not None and not broken_links(result.labels, must, cannot)


def unconstrained(points, k):
    return KMeans(k, n_init=1, random_state=0).fit(points)


def sum_of_squares(points, labels):
    sums = np.stack([np.bincount(labels, column) for column in points.T], axis=1)
    return float(np.square(points).sum() - (np.square(sums).sum(axis=1) / np.bincount(labels)).sum())


def rounded_up(published: str) -> float:
    """The most that a value can be and still be printed so."""
    return float(published) + 0.5 * 10.0 ** Decimal(published).as_tuple().exponent


def measure(instance):
    (points, _), k = read_data(instance["data"]), int(instance["k"])
    must, cannot = read_links(instance["pairs"])
    result, seconds = timed(solve_links, points, k, must, cannot)
    peer, peer_seconds = timed(unconstrained, points, k)
    met, most = meets_links(result, must, cannot), rounded_up(instance["reference"])
    return {
        "instance": instance["instance"],
        "met": met,
        "sse": result.sse if met else float("inf"),
        "reference": float(instance["reference"]),
        "best_published": float(instance["best_published"]),
        "reached": met and result.sse <= most,
        "seconds": seconds,
        "published_seconds": float(instance["published_seconds"] or 0),
        "sklearn_sse": float(peer.inertia_),
        "sklearn_broken": broken_links(peer.labels_, must, cannot),
        "sklearn_seconds": peer_seconds,
    }


def small_instance(seed):
    """Gaussian clusters, from well apart to one cloud, and links from labels that follow them or do not."""
    rng = np.random.default_rng([1, seed])
    n, k, d = rng.choice([60, 150, 300, 500]), int(rng.integers(2, 9)), rng.choice([2, 2, 5, 20])
    hidden, apart = rng.permutation(n) % k, rng.choice([0, 1, 2, 4]) * np.sqrt(2 / d)
    points = rng.normal(size=(n, d)) + apart * rng.normal(size=(k, d))[hidden]
    hidden = np.where(rng.random(n) < rng.choice([0, 0, 0.2, 1]), rng.integers(k, size=n), hidden)
    pairs = rng.integers(n, size=(int(n * rng.choice([0.2, 0.5, 1, 2, 4])), 2))
    same = hidden[pairs[:, 0]] == hidden[pairs[:, 1]]
    return points, k, pairs[same & (rng.random() < 2 / 3)], pairs[~same]


def run_small(settings):
    report = Report("small-links", settings)
    for seed in range(3 if settings.quick else 20):
        points, k, must, cannot = instance = small_instance(seed)
        result, seconds = timed(solve_links, *instance)
        best = result if result.status == "optimal" else solve_links(*instance, backend="kmeans", effort=100)
        report.add(
            rows=len(points),
            d=points.shape[1],
            k=k,
            links=len(must) + len(cannot),
            met=meets_links(result, must, cannot),
            over_effort_100=result.sse / best.sse - 1,
            seconds=seconds,
        )
    gaps, seconds = (np.array([row[key] for row in report.rows]) for key in ("over_effort_100", "seconds"))
    report.finish(
        instances=len(gaps),
        reached=int((gaps < 1e-9).sum()),
        worst_gap=float(gaps.max()),
        mean_seconds=float(seconds.mean()),
        most_seconds=float(seconds.max()),
    )


def run(settings: Settings) -> None:
    points = np.random.default_rng(0).normal(size=(30_000, 2))
    for rows, k in ((300, 2), (30_000, 5)):  # Loads the kernels.
        for cannot in ([[2, 3]], []):
            solve_links(points[:rows], k, [[0, 1]], cannot)
    unconstrained(points, 3)
    for name, speed_up in SUITES.items():
        report = Report(name, settings)
        for instance in settings.suite(name)[:: 7 if settings.quick else 1]:
            report.add(**measure(instance))
        column = {key: np.array([row[key] for row in report.rows]) for key in report.rows[0]}
        report.finish(
            instances=len(report.rows),
            all_links_met=int(column["met"].sum()),
            at_or_below_reference=int(column["reached"].sum()),
            mean_over_best_published=float((column["sse"] / column["best_published"]).mean()),
            seconds=float(column["seconds"].sum()),
            target_seconds=float(column["published_seconds"].sum() / speed_up),
            published_seconds_on_other_hardware=float(column["published_seconds"].sum()),
            sklearn_seconds=float(column["sklearn_seconds"].sum()),
            sklearn_met_all_links=int((column["sklearn_broken"] == 0).sum()),
        )
    run_small(settings)
