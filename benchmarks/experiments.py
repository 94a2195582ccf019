"""The classical experiments of constrained clustering, rerun. With --out, each is also drawn there.

The faces and the newsgroups need --data, a folder that holds real/faces.csv and real/newsgroups.csv.
"""

from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from sklearn.datasets import load_iris
from sklearn.metrics.cluster import contingency_matrix

import knowclust as kc
from benchmarks.harness import Report, Settings
from knowclust.measures import nmi

LANES = Path(__file__).parents[1] / "examples" / "lanes"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
MARKERS = "os^Dvx"
TEXTBOOK = {"init": "random", "restarts": 1}


def curves(report, axes, x_name, xs, trial, trials, y_names):
    """`trial(x, seed)` gives each method's values, one for each of `axes`. Draws their means and standard errors."""
    runs = [[trial(x, seed) for seed in range(trials)] for x in xs]
    for panel, (plot, y_name) in enumerate(zip(axes, y_names, strict=True)):
        means = {}
        for number, method in enumerate(runs[0][0]):
            values = np.array([[run[method][panel] for run in at_x] for at_x in runs], float)
            means[method], error = values.mean(axis=1), values.std(axis=1, ddof=1) / trials**0.5
            plot.plot(xs, means[method], color=COLOURS[number], marker=MARKERS[number], ms=4, label=method)
            plot.fill_between(
                xs, means[method] - error, means[method] + error, color=COLOURS[number], alpha=0.15, lw=0
            )
        plot.set(xlabel=x_name, ylabel=y_name)
        plot.spines[["top", "right"]].set_visible(False)
        plot.grid(axis="y", alpha=0.3)
        for at, x in enumerate(xs):
            report.add(
                measure=y_name, **{x_name: x}, **{name: round(mean[at], 3) for name, mean in means.items()}
            )
    axes[0].figure.legend(
        *axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=2 + len(means) % 2,
        frameon=False,
    )


def cross_table(plot, truth, labels):
    """How many rows of each class each cluster holds, with clusters in the order that best fills the diagonal."""
    counts = contingency_matrix(labels, truth)
    counts = counts[linear_sum_assignment(counts.T, maximize=True)[1]]
    plot.imshow(counts, cmap="Blues", vmin=0)
    plot.set(xticks=[], yticks=[])
    if len(counts) <= 5:
        plot.set_xticks(range(len(counts)), np.unique(truth))
        for (row, column), count in np.ndenumerate(counts):
            ink = "white" if count > 0.6 * counts.max() else "black"
            plot.text(column, row, count, ha="center", va="center", color=ink)


def cop_success(report, figure, settings):
    data, truth = load_iris(return_X_y=True)
    apart = np.argwhere(np.triu(truth[:, None] != truth))

    def trial(count, seed):
        links = np.random.default_rng(seed).permutation(apart)[:count]
        problem = kc.compile("clusters 3", data=data, cannot_link=links)
        results = {
            "COP-k-means, random order": problem.solve("cop-kmeans", seed, order="random", **TEXTBOOK),
            "COP-k-means, inductive order": problem.solve("cop-kmeans", seed, **TEXTBOOK),
            "cop-kmeans, default options": problem.solve("cop-kmeans", seed),
            "the engine": problem.solve("kmeans", seed),
        }
        return {name: [100 * (result.labels is not None)] for name, result in results.items()}

    counts, plot = [25, 50, 100, 150, 200, 300, 500, 1000, 2000, 3000], figure.subplots()
    curves(
        report, [plot], "cannot-links", counts, trial, 4 if settings.quick else 40, ["% of runs that succeed"]
    )
    plot.set_xscale("log")
    plot.set_xticks(counts, map(str, counts), minor=False)
    plot.minorticks_off()


def newsgroups(report, figure, settings):
    table = pl.read_csv(settings.data / "real" / "newsgroups.csv", infer_schema_length=None)
    data, truth = table.drop("newsgroup").to_numpy().astype(float), table["newsgroup"].to_numpy()

    def trial(questions, seed):
        held, seen = np.split(np.random.default_rng(seed).permutation(len(data)), [len(data) // 3])
        problem = kc.compile("clusters 3; metric cosine", data=data[seen])

        def asked(strategy):
            return problem.ask(
                lambda a, b: truth[seen[a]] == truth[seen[b]], questions, strategy, seed, backend="pck-means"
            )

        results = {
            "k-means": problem.solve("pck-means", seed),  # With no links it is k-means.
            "PCKMeans, random questions": asked("random"),
            "PCKMeans, explore and consolidate": asked("explore"),
        }
        return {
            name: [nmi(truth[seen], result.labels), nmi(truth[held], kc.Model.of(result).predict(data[held]))]
            for name, result in results.items()
        }

    names, budgets = (
        ["NMI of the 200 clustered posts", "NMI of the 100 held-out posts"],
        [0, 25, 50, 100, 150, 200, 300, 400, 500],
    )
    curves(
        report,
        figure.subplots(1, 2, sharey=True),
        "questions",
        budgets,
        trial,
        2 if settings.quick else 10,
        names,
    )


def faces(report, figure, settings):
    table = pl.read_csv(settings.data / "real" / "faces.csv")
    pixels, person, pose = (
        table.drop("person", "pose", "expression", "eyes").to_numpy(),
        table["person"],
        table["pose"],
    )
    pose, points = pose.to_numpy(), kc.compile("reduce 20", data=pixels).program.objective.metric.points

    def steered(count, seed):
        """The problem with so many images' poses given, and which images those are not."""
        given = np.isin(
            np.arange(len(pose)), np.random.default_rng(seed).choice(len(pose), count, replace=False)
        )
        columns = {f"c{i}": column for i, column in enumerate(points.T)} | {"pose": np.where(given, pose, "")}
        return kc.compile(
            f"features all except pose; clusters 4; {'Labels(pose)' * bool(count)}", data=columns
        ), ~given

    def trial(count, seed):
        problem, others = steered(count, seed)
        results = {
            "the engine": problem.solve("kmeans", seed),
            "pck-means": problem.solve("pck-means", seed),
            "mpck-means, full matrix": problem.solve("mpck-means", seed, matrix="full"),
        }
        return {name: [nmi(pose[others], result.labels[others])] for name, result in results.items()}

    shown = [
        ("20 clusters, no rules", kc.compile("clusters 20", data=points).solve(), "person"),
        ("4 clusters, no rules", steered(0, 0)[0].solve(), "pose"),
        ("4 clusters, 40 poses given", steered(40, 0)[0].solve("mpck-means", matrix="full"), "pose"),
    ]
    figure.set_size_inches(8, 6.8)
    plots = figure.subplot_mosaic("abc;ddd")
    for (title, result, column), plot in zip(shown, plots.values(), strict=False):
        scores = {"person": nmi(person, result.labels), "pose": nmi(pose, result.labels)}
        cross_table(plot, table[column].to_numpy(), result.labels)
        title_and_scores = f"{title}\nNMI: person {scores['person']:.2f}, pose {scores['pose']:.2f}"
        plot.set_title(title_and_scores, size=10)
        plot.set(xlabel=column, ylabel="cluster")
        report.add(shown=title, **scores)
    counts, trials = [0, 12, 20, 40, 80, 160], 2 if settings.quick else 10
    curves(
        report,
        [plots["d"]],
        "images whose pose is given",
        counts,
        trial,
        trials,
        ["NMI with pose, of the other images"],
    )


def lanes(report, figure, settings):
    table, ruled = pl.read_csv(LANES / "traces.csv"), kc.load(LANES / "lanes.kc").solve()
    count, rules = f"clusters {ruled.clusters}", "minimize clusters; TogetherBy(trace); Span(across, 3)"
    results = {
        "both coordinates, no rules, k given": kc.compile(
            f"features along, across; {count}", data=table
        ).solve(),
        "both coordinates, the rules, k found": kc.compile(
            f"features along, across; {rules}", data=table
        ).solve(),
        "across only, no rules, k given": kc.compile(f"features across; {count}", data=table).solve(),
        "across only, the rules, k found": ruled,
    }
    figure.set_size_inches(8, 4.6)
    plots = figure.subplots(2, 2, sharex=True, sharey=True).flat
    for (title, result), plot in zip(results.items(), plots, strict=True):
        spread = table.with_columns(cluster=result.labels).group_by("trace").agg(pl.col("cluster").n_unique())
        score, torn = result.measures(table["lane"])["ari"], int((spread["cluster"] > 1).sum())
        rank = np.argsort(
            np.argsort(np.bincount(result.labels, table["across"]) / np.bincount(result.labels))
        )
        plot.scatter(table["along"], table["across"], s=4, c=np.array(COLOURS)[rank[result.labels]], lw=0)
        plot.set_title(f"{title}\nadjusted Rand {score:z.2f}; {torn} of {len(spread)} drives split", size=10)
        report.add(method=title, clusters=result.clusters, ari=score, drives_split=torn, drives=len(spread))
    figure.supxlabel("along the road (m)", size=10)
    figure.supylabel("across (m)", size=10)


def outliers(report, figure, settings):
    centres, truth = np.array([[0, 0], [6, 0], [0, 6], [6, 6]]), np.arange(400) % 4

    def trial(percent, seed):
        rng = np.random.default_rng(seed)
        inliers = centres[truth] + rng.normal(size=(400, 2))
        problem = kc.compile("clusters 4", data=np.r_[inliers, rng.uniform(-27, 33, (4 * percent, 2))])
        results = {
            # With no links it is k-means.
            "k-means": problem.solve("cop-kmeans", seed, init="random", restarts=10),
            "LOFIWKM": problem.solve("lofiwkm", seed, restarts=10),
            "ILOFIWKM": problem.solve("ilofiwkm", seed, restarts=10),
            "the engine": problem.solve("kmeans", seed),
        }

        def error(result):
            return (
                np.linalg.norm(centres[:, None] - kc.Model.of(result).prototypes, axis=2).min(axis=1).mean()
            )

        return {name: [nmi(truth, result.labels[:400]), error(result)] for name, result in results.items()}

    names, shares = ["NMI of the inliers", "mean error of a centre"], [0, 1, 2, 5, 10, 15, 20, 30]
    curves(
        report, figure.subplots(1, 2), "outliers added (%)", shares, trial, 2 if settings.quick else 10, names
    )


def rerun(experiment, settings):
    name = experiment.__name__.replace("_", "-")
    report, figure = Report(f"experiments-{name}", settings), Figure((8, 4), layout="constrained")
    experiment(report, figure, settings)
    report.finish(rows=len(report.rows))
    if settings.out is not None:
        figure.savefig(settings.out / f"{name}.png", dpi=90)


def run(settings: Settings) -> None:
    for experiment in (cop_success, newsgroups, faces, lanes, outliers):
        if settings.data is None and experiment in (newsgroups, faces):
            print(f"\n== {experiment.__name__}: skipped, since it needs --data")
        else:
            rerun(experiment, settings)
