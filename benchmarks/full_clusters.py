"""Clusters that are exactly full, against exact assignment and matching; and the cost as the rows pass each threshold."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import Delaunay, cKDTree
from scipy.spatial.distance import cdist

import knowclust as kc
from benchmarks.harness import Report, Settings, timed

ONE_TO_ONE = "features x, y\nclusters {k}\nSize(2, 2)\neach cluster: count(role = 0) = 1"
PAIRS = "features x, y\nclusters {k}\nSize(2, 2)"
ROSTER = "features x, y\nclusters {k}\nApartBy(role)"
# The numbers of items past which the search changes its method, at k = 30.
THRESHOLDS = (1000, 3000, 6000, 30_000)
MIXES = {
    "fair": "Fair(side, 0.03)\nSize(0.98 * total(rows) / k, 1.02 * total(rows) / k)",
    "loads": "BalancedBy(kg, 0.02)",
    "narrow": "Diameter(60)\nSize(0.95 * total(rows) / k, 1.05 * total(rows) / k)",
}


def villages(rows: int, rng: np.random.Generator) -> np.ndarray:
    middles, spreads = rng.uniform(0, 100, (12, 2)), rng.uniform(2, 8, 12)
    village = rng.integers(12, size=rows)
    return middles[village] + spreads[village, None] * rng.normal(size=(rows, 2))


def _solve(text: str, points: np.ndarray, k: int, **columns):
    table = {"x": points[:, 0], "y": points[:, 1], **columns}
    return timed(lambda: kc.compile(text.format(k=k), data=table).solve())


def _best_pairs(points: np.ndarray) -> float:
    """By Edmonds's blossom algorithm, on each row's 16 nearest and on the Delaunay edges, which join the villages."""
    import rustworkx

    graph, nearest = rustworkx.PyGraph(), cKDTree(points).query(points, 17)[1][:, 1:]
    starts, adjacent = Delaunay(points).vertex_neighbor_vertices
    graph.add_nodes_from(range(len(points)))
    edges = {
        (min(a, b), max(a, b))
        for a in range(len(points))
        for b in (*nearest[a].tolist(), *adjacent[starts[a] : starts[a + 1]].tolist())
    }
    graph.add_edges_from([(a, b, np.square(points[a] - points[b]).sum()) for a, b in edges])
    pairs = rustworkx.max_weight_matching(graph, True, lambda square: round(1e4 * (1e5 - square)))
    assert 2 * len(pairs) == len(points)
    return sum(np.square(points[a] - points[b]).sum() for a, b in pairs) / 2


def _alternating(points: np.ndarray, role: np.ndarray, k: int) -> float:
    """An exact assignment of one role at a time to the means of the others, until none gains."""
    teams = np.stack([points[role == r] for r in range(role.max() + 1)])
    cost, before = np.inf, None
    while before is None or cost < before * (1 - 1e-9):
        for r in range(len(teams)):
            means = (teams.sum(axis=0) - teams[r]) / (len(teams) - 1)
            teams[r] = teams[r][linear_sum_assignment(cdist(means, teams[r], "sqeuclidean"))[1]]
        cost, before = np.square(teams - teams.mean(axis=0)).sum(), cost
    return float(cost)


def run(settings: Settings) -> None:
    report, rng = Report("full_clusters", settings), np.random.default_rng(settings.seed)
    _solve(ROSTER, villages(400, rng), 40, role=np.arange(400) % 10)  # Loads the kernels.
    for rows in (300, 3000) if settings.quick else (300, 3000, 12_000):
        points, role = villages(rows, rng), rng.permutation(rows) % 2
        points[role == 0] += rng.normal(0, 3, 2)
        squares = cdist(points[role == 0], points[role == 1], "sqeuclidean")
        result, seconds = _solve(ONE_TO_ONE, points, rows // 2, role=role)
        report.add(
            job="one-to-one",
            rows=rows,
            seconds=seconds,
            ratio=result.sse / (squares[linear_sum_assignment(squares)].sum() / 2),
        )
        result, seconds = _solve(PAIRS, points, rows // 2)
        report.add(job="pairs", rows=rows, seconds=seconds, ratio=result.sse / _best_pairs(points))
    for rows, k in ((300, 30), (3000, 300), (20_000, 200))[: 2 if settings.quick else 3]:
        points, role = villages(rows, rng), rng.permutation(rows) % (rows // k)
        result, seconds = _solve(ROSTER, points, k, role=role)
        cost, peer_seconds = timed(_alternating, points, role, k)
        report.add(
            job="roster", rows=rows, seconds=seconds, ratio=result.sse / cost, peer_seconds=peer_seconds
        )
    points = villages(max(THRESHOLDS) + 1, rng)
    columns = {
        "side": points[:, 0] + rng.normal(0, 25, len(points)) > 50,
        "kg": rng.lognormal(3, 0.8, len(points)),
    }
    for name, rules in MIXES.items():
        for rows in THRESHOLDS:
            under, over = (
                _solve(
                    "features x, y\nclusters {k}\n" + rules,
                    points[:n],
                    30,
                    **{c: v[:n] for c, v in columns.items()},
                )[0].sse
                / n
                for n in (rows, rows + 1)
            )
            report.add(job="step", rules=name, rows=rows, ratio=max(over / under, under / over))
    report.finish(
        **{
            f"worst_{job}": max(row["ratio"] for row in report.rows if row["job"] == job)
            for job in ("one-to-one", "pairs", "roster", "step")
        }
    )
