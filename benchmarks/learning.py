"""How far a few labels or pairs improve the other rows under `metric learned`, beside the usual baselines."""

import json
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score

import knowclust as kc
from benchmarks.harness import Report, Settings, peak_mb, timed
from benchmarks.learning_cases import DEVELOPMENT, HELD_OUT, Case, conditions, load

DRAWS = int(os.environ.get("LEARNING_DRAWS", 3))
EFFORT = 0.1  # The learned space is easy to cluster, and there are hundreds of cases.


def solved(case: Case):
    """With the labels or pairs as soft rules."""
    source, params = f"clusters {case.table.k}; metric learned\n", None
    if case.kind != "pairs":
        source, params = source + "soft: Labels(y)", {"y": np.where(case.y < 0, np.nan, case.y)}
    else:
        links = zip(case.rows.tolist(), case.same.tolist(), strict=True)
        source += "\n".join(f"soft: {'ML' if same else 'CL'}({a}, {b})" for (a, b), same in links)
    return kc.compile(source, case.table.points, params=params).solve(effort=EFFORT)


def measure(case: Case, known: dict) -> dict:
    """`known` keeps the baselines' scores."""
    if case.key not in known:
        with warnings.catch_warnings(action="ignore"):
            known[case.key] = case.baselines()
    (result, seconds), table = timed(solved, case), case.table
    with tempfile.TemporaryDirectory() as folder:
        result.save(path := Path(folder) / "model.json")
        new = adjusted_rand_score(table.new_classes, kc.load_model(path).predict(table.new_points))
    found = {"learned": case.index(result.labels), "new": new, "seconds": seconds} | known[case.key]
    if (case.kind, case.count) == ("labels", 400) and case.wrong:
        first = [suspect.positions[0] for suspect in result.suspects[:60]]
        found["suspects"] = np.isin(case.rows[case.is_wrong], first).mean()
    return found


def compare(name: str, tables: list[str], draws: int, settings: Settings) -> None:
    """A line is the mean over the draws of one condition. Its `gap` is to the baseline with the best mean there."""
    cache = settings.out and settings.out / "learning-baselines.json"
    known = json.loads(cache.read_text()) if cache and cache.exists() else {}
    report = Report(name, settings)
    for table in (load(each, settings.data) for each in tables):
        for kind, count, wrong in conditions(table):
            cases = [Case(table, kind, count, wrong, settings.seed + draw) for draw in range(draws)]
            found = [measure(case, known) for case in cases]
            means = {key: float(np.mean([each[key] for each in found])) for key in found[0]}
            gap = means["learned"] - max(means[key] for key in known[cases[0].key])
            report.add(data=table.name, kind=kind, count=count, wrong=wrong, gap=gap, **means)
    report.finish(**summary(report.rows))
    if cache:
        cache.write_text(json.dumps(known))


def summary(rows: list[dict]) -> dict:
    gaps, recalls = (
        np.array([row["gap"] for row in rows]),
        [row["suspects"] for row in rows if "suspects" in row],
    )
    return {
        "conditions": len(rows),
        "mean_gap": float(gaps.mean()),
        "worst_gap": float(gaps.min()),
        "far_below": int((gaps < -0.05).sum()),
        "new_less_unlabelled": float(np.mean([row["new"] - row["learned"] for row in rows])),
        "suspects": float(np.mean(recalls)) if recalls else None,
    }


def at_scale(settings: Settings, rules=("", "Balanced()", "Fair(group, 5%)")) -> None:
    """Ten classes under a stronger nuisance, with a tenth of 1,000 labels wrong."""
    rng, n, report = np.random.default_rng(settings.seed), 100_000, Report("learning-scale", settings)
    classes, points = rng.permutation(n) % 10, rng.standard_normal((n, 384), np.float32)
    hidden = np.hstack([0.15 * np.eye(10)[classes], 0.3 * rng.normal(size=(n, 8))])
    points += hidden.astype(np.float32) @ rng.standard_normal((18, 384), np.float32)
    y = np.where(np.arange(n) < 1000, (classes + (np.arange(n) < 100)) % 10, np.nan)
    group = (rng.random(n) < 0.4 + 0.02 * classes).astype(int)
    for rule in rules:
        params = {"y": y} | ({"group": group} if "group" in rule else {})
        source = f"clusters 10; metric learned; soft: Labels(y); {rule}"
        problem, learning = timed(kc.compile, source, points, params=params)
        result, solving = timed(problem.solve)
        index = adjusted_rand_score(classes[1000:], result.labels[1000:])
        report.add(
            rule=rule or "none", ari=index, learning=learning, seconds=learning + solving, peak_mb=peak_mb()
        )
    report.finish(slowest=max(row["seconds"] for row in report.rows), peak_mb=peak_mb())


def run(settings: Settings) -> None:
    at_scale(settings)  # First, so that the peak is its own.
    if settings.data is None:
        raise SystemExit("the rest needs --data, a folder that holds learning/, real/ and the pairs suites")
    for name, tables in ("learning", DEVELOPMENT), ("learning-held-out", HELD_OUT):
        compare(
            name, tables.split()[: 2 if settings.quick else None], 1 if settings.quick else DRAWS, settings
        )
