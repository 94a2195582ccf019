"""How well a few same-or-different answers recover known classes, and how long a question keeps one waiting."""

import time

import numpy as np
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score

import knowclust as kc
from benchmarks.harness import Report, Settings

# Each strategy with its answers carried over; then Explore and Consolidate with its answers only as links.
METHODS = {name: {"strategy": name} for name in ("auto", "explore", "minmax", "random")}
METHODS["explore_links"] = {"strategy": "explore", "backend": "kmeans"}

# None of these, nor the generated sets below, played a part in choosing the method or its constants.
HELD_OUT = {
    "pairs-small": "appendicitis bupa haberman hayes-roth led7digit monk-2 movement_libras saheart sonar soybean "
    "spectfheart spiral tae zoo",
    "pairs-large": "banana letter shuttle",
}


def targets():
    yield "iris", *datasets.load_iris(return_X_y=True), 50, 0.95
    points, classes = datasets.load_wine(return_X_y=True)
    yield "wine", (points - points.mean(axis=0)) / points.std(axis=0), classes, 50, 0.98
    yield "digits", *datasets.load_digits(return_X_y=True), 200, 0.85


def held_out(settings):
    rng = np.random.default_rng(7)
    points, classes = datasets.make_blobs(900, 6, centers=6, cluster_std=2.0, random_state=7)
    yield "sheared", points @ rng.normal(size=(6, 6)), classes
    yield "uneven", *datasets.make_blobs([700, 200, 60, 20], 3, cluster_std=[3, 2, 1, 0.5], random_state=7)
    points, along = datasets.make_swiss_roll(1500, noise=0.3, random_state=7)
    yield "swiss roll", points, np.digitize(along, np.quantile(along, [0.25, 0.5, 0.75]))
    yield (
        "redundant",
        *datasets.make_classification(800, 20, n_informative=4, n_classes=3, class_sep=2, random_state=7),
    )
    for suite, names in HELD_OUT.items() if settings.data else ():
        for name in names.split():
            table = np.loadtxt(settings.data / suite / "data" / f"{name}.csv", delimiter=",", skiprows=1)
            yield name, table[:, :-1], table[:, -1]


def measure(points, classes, budget, seeds, **method):
    """The mean adjusted Rand index, and the longest wait for a question."""
    problem, scores, waits = kc.compile(f"clusters {len(set(classes))}", data=points), [], []
    for seed in range(seeds):
        times = [time.perf_counter()]

        def oracle(i, j, times=times):
            times.append(time.perf_counter())
            return classes[i] == classes[j]

        scores.append(adjusted_rand_score(classes, problem.ask(oracle, budget, seed=seed, **method).labels))
        waits.append(np.diff(times).max())
    return float(np.mean(scores)), float(max(waits))


def run(settings: Settings) -> None:
    seeds = 1 if settings.quick else 5
    report = Report("questions", settings)
    for name, points, classes, budget, target in targets():
        score, wait = measure(points, classes, budget, seeds)
        report.add(data=name, questions=budget, ari=score, target=target, longest_wait=wait)
    points, classes = datasets.make_blobs(100_000, 16, centers=10, cluster_std=5, random_state=0)
    score, wait = measure(points, classes, 100, 1)
    report.add(data="100,000 rows", questions=100, ari=score, longest_wait=wait)
    report.finish(
        targets_met=sum(row["ari"] >= row["target"] for row in report.rows[:-1]),
        longest_wait=max(row["longest_wait"] for row in report.rows),
    )

    report = Report("questions-held-out", settings)
    for name, points, classes in list(held_out(settings))[: 4 if settings.quick else None]:
        budget = 50 if len(set(classes)) < 7 else 200
        scores = {key: measure(points, classes, budget, seeds, **how)[0] for key, how in METHODS.items()}
        report.add(data=name, questions=budget, **scores)
    means = {key: float(np.mean([row[key] for row in report.rows])) for key in METHODS}
    losses = {f"below_{key}": sum(row["auto"] < row[key] for row in report.rows) for key in list(METHODS)[1:]}
    report.finish(sets=len(report.rows), **means, **losses)
