"""No rules, on generated data: against scikit-learn's KMeans with one start, and at low effort against faiss.

faiss (`pip install faiss-cpu`) runs with its defaults, and its time includes assigning every row. All three get the
same array, except that float64 data is first made float32, untimed, for the comparison with faiss.
"""

import time
from statistics import geometric_mean

import numpy as np
from sklearn.cluster import KMeans

import knowclust as kc
from benchmarks.harness import Report, Settings, timed

LOW_EFFORT = 0.1
EFFORTS = (LOW_EFFORT, 1, 2, 4, 16)
CASES = [  # Kind, rows, columns, k, type.
    ("apart", 100_000, 2, 10, "float64"),
    ("apart", 100_000, 128, 20, "float64"),
    ("apart", 300_000, 32, 50, "float32"),
    ("apart", 1_000_000, 8, 10, "float64"),
    ("apart", 1_000_000, 16, 100, "float32"),
    ("overlapping", 100_000, 16, 100, "float64"),
    ("overlapping", 300_000, 4, 20, "float32"),
    ("overlapping", 1_000_000, 2, 100, "float64"),
    ("overlapping", 1_000_000, 128, 30, "float32"),
    ("heavy-tailed", 100_000, 64, 10, "float32"),
    ("heavy-tailed", 500_000, 8, 30, "float64"),
    ("uniform", 100_000, 32, 50, "float32"),
    ("uniform", 1_000_000, 3, 30, "float64"),
]
PLOTTED = [CASES[5], CASES[7], CASES[10]]


def generate(kind, n, d, k, dtype="float64"):
    """k groups well apart, 3k unequal groups that overlap, k groups with heavy tails, or no groups."""
    rng = np.random.default_rng([1, n, d, k])
    if kind == "uniform":
        return rng.random((n, d), dtype)
    points = rng.standard_normal((n, d), dtype)
    if kind == "apart":
        centres, groups = rng.uniform(-10, 10, (k, d)), rng.integers(k, size=n)
    elif kind == "overlapping":
        centres = rng.normal(size=(3 * k, d)) * 4 / d**0.35
        groups = rng.choice(3 * k, n, p=rng.dirichlet(np.full(3 * k, 2.0)))
        points *= rng.uniform(0.5, 1.5, (3 * k, 1))[groups]
    else:
        centres, groups = 2 * rng.normal(size=(k, d)), rng.integers(k, size=n)
        points *= rng.lognormal(0, 0.7, (n, 1))
    points += centres.astype(dtype)[groups]
    return points


def solve(points, k, rules="", effort=1):
    return kc.compile(f"clusters {k}\n{rules}", data=points).solve(effort=effort).labels


def by_sklearn(points, k):
    return KMeans(k, n_init=1, random_state=0).fit(points).labels_


def by_faiss(points, k):
    import faiss

    model = faiss.Kmeans(points.shape[1], k)
    model.train(points)
    return model.index.search(points, 1)[1][:, 0]


def sse_of(points, labels):
    """The same float64 measure for everyone's labels."""
    return kc.compile("", data=points).verify(labels).sse


def measured(method, points, *arguments):
    """SSE and seconds. A short job counts the best of three runs."""
    runs = []
    while len(runs) < 3 and sum(runs) < 0.5:
        time.sleep(0.15)  # Idle threads of the last library go on spinning for a while.
        labels, seconds = timed(method, points, *arguments)
        runs.append(seconds)
    return sse_of(points, labels), min(runs)


def measure(case):
    kind, n, d, k, dtype = case
    points = generate(*case)
    narrow = points.astype(np.float32, copy=False)
    runs = {
        "": measured(solve, points, k),
        "sklearn_": measured(by_sklearn, points, k),
        "low_": measured(solve, narrow, k, "", LOW_EFFORT),
        "faiss_": measured(by_faiss, narrow, k),
    }
    row = {"kind": kind, "n": n, "d": d, "k": k, "dtype": dtype}
    for name, (sse, seconds) in runs.items():
        row |= {f"{name}sse": sse, f"{name}seconds": seconds}
    if case in PLOTTED:
        row["by_effort"] = [(effort, *measured(solve, points, k, "", effort)) for effort in EFFORTS]
    return row


def draw(rows, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.2 * len(rows), 3.6), layout="constrained")
    for axes, row in zip(figure.subplots(1, len(rows), squeeze=False)[0], rows, strict=True):
        efforts, costs, seconds = np.array(row["by_effort"]).T
        excess = 100 * (costs / costs.min() - 1)
        axes.plot(seconds, excess, "o-", label="knowclust, by effort")
        for effort, x, y in zip(efforts, seconds, excess, strict=True):
            axes.annotate(f"{effort:g}", (x, y), xytext=(4, 4), textcoords="offset points", fontsize=8)
        for key, name, marker in (("sklearn", "scikit-learn", "s"), ("faiss", "faiss", "^")):
            axes.plot(row[f"{key}_seconds"], 100 * (row[f"{key}_sse"] / costs.min() - 1), marker, label=name)
        title = f"{row['kind']}, {row['n']:,} by {row['d']}, k = {row['k']}"
        axes.set(xscale="log", xlabel="seconds", ylabel="SSE above the best (%)", title=title)
        axes.margins(0.1)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=110)


def run(settings: Settings) -> None:
    report = Report("plain", settings)
    for dtype in ("float64", "float32"):  # Loads the kernels.
        points = generate("overlapping", 100_000, 16, 8, dtype)
        for method in (solve, by_sklearn):
            method(points, 8)
    by_faiss(points, 8)
    for case in CASES:
        if case[1] == 100_000 or not settings.quick:
            report.add(**measure(case))

    def ratios(top, bottom):
        return [row[top] / row[bottom] for row in report.rows]

    report.finish(
        cases=len(report.rows),
        times_faster_than_sklearn=geometric_mean(ratios("sklearn_seconds", "seconds")),
        worst_sse_over_sklearn=max(ratios("sse", "sklearn_sse")),
        low_effort=LOW_EFFORT,
        times_faster_than_faiss=geometric_mean(ratios("faiss_seconds", "low_seconds")),
        worst_time_over_faiss=max(ratios("low_seconds", "faiss_seconds")),
        worst_sse_over_faiss=max(ratios("low_sse", "faiss_sse")),
    )
    if settings.out is not None:
        draw([row for row in report.rows if "by_effort" in row], settings.out / "quality-against-time.png")
