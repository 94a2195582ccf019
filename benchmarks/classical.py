"""The classical methods beside SciPy, scikit-learn, constrained-linkage and active-semi-supervised-clustering.

Our times include compiling the program and verifying the answer. The last two peers are skipped unless installed.
"""

import math
import time
from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_digits, make_blobs

import knowclust as kc
from benchmarks.harness import Report, Settings, timed
from knowclust.measures import adjusted_rand

LINKAGES = ("single", "complete", "average", "centroid", "ward")
# A k-means peer is stopped after the pass that goes beyond this, so its ratio is a lower bound.
PEER_SECONDS = 12.0


def true_links(truth, count, seed=0):
    """Random pairs of different rows, each labelled by their true classes, as keywords of `kc.compile`."""
    rng = np.random.default_rng(seed)
    first = rng.integers(len(truth), size=count)
    pairs = np.column_stack([first, (first + rng.integers(1, len(truth), count)) % len(truth)])
    agree = truth[pairs[:, 0]] == truth[pairs[:, 1]]
    return {"must_link": pairs[agree], "cannot_link": pairs[~agree]}


def broken(labels, links):
    together = {kind: labels[pairs[:, 0]] == labels[pairs[:, 1]] for kind, pairs in links.items()}
    return int((~together["must_link"]).sum() + together["cannot_link"].sum())


def quickest(*functions, runs=3):
    """Each function's result and least time, over turns that alternate. The first warms the kernels."""
    turns = [[timed(function) for function in functions] for _ in range(runs)]
    return [min(column, key=lambda turn: turn[1]) for column in zip(*turns, strict=True)]


def ours(backend, source, data, links=None, **options):
    return kc.compile(source, data=data, **links or {}).solve(backend, **options)


def without_rules(report, quick):
    digits = load_digits().data
    for name, data in [("digits", digits), ("blobs-5000x2", make_blobs(5000, random_state=0)[0])][
        : 2 - quick
    ]:
        for method in LINKAGES:
            (result, seconds), (matrix, peer) = quickest(
                partial(ours, method, "clusters 10", data), partial(linkage, data, method)
            )
            equal = np.array_equal(result.linkage, matrix)
            report.add(
                method=method, data=name, equal=equal, seconds=seconds, peer=peer, time_ratio=seconds / peer
            )
    flat, wide = (make_blobs(n, d, centers=10, random_state=0)[0] for n, d in ((100_000, 2), (20_000, 32)))
    cases = [("digits", digits, 20), ("blobs-100000x2", flat, 0.1), ("blobs-20000x32", wide, 5.5)]
    for name, data, eps in cases[: 2 if quick else 3]:
        (result, seconds), (labels, peer) = quickest(
            partial(ours, "dbscan", "", data, eps=eps), partial(DBSCAN(eps).fit_predict, data)
        )
        equal = np.array_equal(result.labels, labels)
        report.add(
            method="dbscan", data=name, equal=equal, seconds=seconds, peer=peer, time_ratio=seconds / peer
        )
    return {
        "all_equal": all(row["equal"] for row in report.rows),
        "worst_time_ratio": max(row["time_ratio"] for row in report.rows),
    }


def average_with_links(report):
    data, truth = load_digits(return_X_y=True)
    links = true_links(truth, 1000)
    [(result, seconds)] = quickest(partial(ours, "average", "clusters 10", data, links))
    row = {
        "seconds": seconds,
        "broken": broken(result.labels, links),
        "ari": adjusted_rand(truth, result.labels),
    }
    if find_spec("constrained_linkage"):
        from constrained_linkage import constrained_linkage

        def peer():
            penalties = np.zeros((len(data), len(data)))
            for pairs, penalty in ((links["must_link"], -1.0), (links["cannot_link"], 1.0)):
                penalties[pairs[:, 0], pairs[:, 1]] = penalties[pairs[:, 1], pairs[:, 0]] = penalty
            gaps = squareform(pdist(data))
            return constrained_linkage(gaps, "average", constraint_matrix=penalties, normalize_distances=True)

        matrix, slow = timed(peer)
        labels = fcluster(matrix, 10, "maxclust")
        row |= {"peer": slow, "peer_broken": broken(labels, links), "peer_ari": adjusted_rand(truth, labels)}
    report.add(method="average", data="digits, 1000 links", **row)
    return {"average_broken": row["broken"], "average_speedup": row.get("peer", math.nan) / seconds}


class OutOfTimeError(Exception):
    pass


def kmeans_peer(backend, data, k, links, seconds):
    """Its labels, and whether it ran to its end."""
    from active_semi_clustering.semi_supervised.pairwise_constraints import COPKMeans, PCKMeans

    deadline = time.perf_counter() + seconds

    class Capped(COPKMeans if backend == "cop-kmeans" else PCKMeans):
        def _get_cluster_centers(self, points, labels):
            if time.perf_counter() > deadline:
                raise OutOfTimeError(labels)
            return super()._get_cluster_centers(points, labels)

    np.random.seed(0)  # The peer has no seed of its own.
    must, cannot = (list(map(tuple, pairs.tolist())) for pairs in links.values())
    try:
        return np.asarray(Capped(k).fit(data, ml=must, cl=cannot).labels_), True
    except OutOfTimeError as stopped:
        return np.asarray(stopped.args[0]), False


def kmeans_with_links(report, quick):
    speedups = {"cop-kmeans": [], "pck-means": []}
    for d, k in [(2, 5), (16, 10)][: 2 - quick]:
        data, truth = make_blobs(10_000, d, centers=k, cluster_std=d**0.5, random_state=0)
        links = true_links(truth, 1000)
        for backend, found in speedups.items():
            [(result, seconds)] = quickest(partial(ours, backend, f"clusters {k}", data, links))
            row = {"seconds": seconds, "ari": adjusted_rand(truth, result.labels)}
            if find_spec("active_semi_clustering"):
                (labels, ended), peer = timed(kmeans_peer, backend, data, k, links, PEER_SECONDS)
                found.append(peer / seconds)
                row |= {"peer": peer, "peer_ended": ended, "peer_ari": adjusted_rand(truth, labels)}
                row |= {"peer_broken": broken(labels, links), "speedup": found[-1]}
            report.add(method=backend, data=f"blobs-10000x{d}, k={k}, 1000 links", **row)
    return {f"{name[:3]}_least_speedup": min(found, default=math.nan) for name, found in speedups.items()}


def run(settings: Settings) -> None:
    report = Report("classical", settings)
    summary = without_rules(report, settings.quick) | average_with_links(report)
    report.finish(**summary, **kmeans_with_links(report, settings.quick))
