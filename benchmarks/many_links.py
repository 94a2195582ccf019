"""A million generated rows with half a million links, against scikit-learn's KMeans with no links."""

import numpy as np

from benchmarks.harness import Report, Settings, timed
from benchmarks.pairs import meets_links, solve_links, sum_of_squares, unconstrained

ROWS, LINKS = 1_000_000, 500_000
# Columns, clusters, the share of hidden labels that ignore the geometry, and the share of must-links.
# With None for the last, pairs are drawn evenly, so that about 1 in k is a must-link.
CASES = [
    (2, 100, 0.0, None),
    (2, 100, 0.1, 0.5),
    (16, 100, 0.1, None),
    (8, 10, 0.0, 0.5),
    (8, 10, 0.1, None),
    (32, 30, 0.3, 0.5),
    (8, 3, 1.0, None),
    (8, 2, 0.1, None),
]


def generate(rows, links, d, k, astray, must_share):
    """Overlapping Gaussian clusters, and links that a hidden labelling meets."""
    rng = np.random.default_rng([d, k])
    hidden = rng.integers(k, size=rows)
    points = rng.normal(size=(rows, d)) + (rng.normal(size=(k, d)) * k ** (1 / d))[hidden]
    hidden = np.where(rng.random(rows) < astray, rng.integers(k, size=rows), hidden)
    pairs = rng.integers(rows, size=(links, 2))
    if must_share is not None:
        order, sizes = np.argsort(hidden), np.bincount(hidden)
        together = pairs[: int(must_share * links)]
        group = hidden[together[:, 0]]
        together[:, 1] = order[(np.cumsum(sizes) - sizes)[group] + rng.integers(sizes[group])]
    same = hidden[pairs[:, 0]] == hidden[pairs[:, 1]]
    return points, hidden, pairs[same], pairs[~same]


def run(settings: Settings) -> None:
    report = Report("many_links", settings)
    shrink = 10 if settings.quick else 1
    points, _, must, cannot = generate(ROWS // 10, LINKS // 10, 2, 3, 0.0, None)
    solve_links(points, 3, must, cannot)  # Loads the kernels.
    unconstrained(points, 3)
    for d, k, astray, must_share in CASES:
        points, hidden, must, cannot = generate(ROWS // shrink, LINKS // shrink, d, k, astray, must_share)
        result, seconds = timed(solve_links, points, k, must, cannot)
        met = meets_links(result, must, cannot)
        _, peer_seconds = timed(unconstrained, points, k)
        report.add(
            d=d,
            k=k,
            astray=astray,
            must_links=len(must),
            met=met,
            sse_over_hidden=result.sse / sum_of_squares(points, hidden) if met else float("nan"),
            seconds=seconds,
            sklearn_seconds=peer_seconds,
            ratio=seconds / peer_seconds,
        )
    ratios = np.array([row["ratio"] for row in report.rows])
    report.finish(
        cases=len(ratios),
        all_links_met=sum(row["met"] for row in report.rows),
        within_twice=int((ratios <= 2).sum()),
        worst_ratio=float(ratios.max()),
        mean_ratio=float(np.exp(np.log(ratios).mean())),
    )
