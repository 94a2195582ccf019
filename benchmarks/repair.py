"""Repair: one new link on many rows and on a city, and plain k-means labels under sizes, links and fair shares."""

import json
import statistics
import tempfile
from pathlib import Path

import numpy as np

import knowclust as kc
from benchmarks.harness import Report, Settings, timed
from benchmarks.refute import city

LINKS = 10


def run(settings: Settings) -> None:
    report, rng, shrink = Report("repair", settings), np.random.default_rng(0), 10 if settings.quick else 1
    points = blobs(rng, 200_000 // shrink, 16)
    labels = kc.compile("clusters 20", data=points).solve(effort=0.1).labels
    problems = (kc.compile("clusters 20", data=points, **link) for link in new_links(rng, labels, points))
    table_seconds = single_links(report, "table", problems, labels)

    with tempfile.TemporaryDirectory() as scratch:
        folder = city(settings, 1_000_000 // shrink, Path(scratch))
        problem = kc.load(folder / "districts.kc")
        labels, places = problem.solve(effort=0.1).labels, problem.model.metric.coordinates
        problems = (kc.load(folder / "districts.kc", **link) for link in new_links(rng, labels, places))
        city_seconds = single_links(report, "city", problems, labels)

    many_moves(report, rng, 100_000 // shrink)
    report.finish(slowest_link_on_table=table_seconds, slowest_link_on_city=city_seconds)


def blobs(rng, rows, columns):
    centres = rng.normal(size=(20, columns)) * 3
    return centres[rng.choice(20, rows, p=rng.dirichlet(np.full(20, 3.0)))] + rng.normal(size=(rows, columns))


def new_links(rng, labels, points):
    """Links that the labels break: to a row of the same cluster, or to one of the nearest in another."""
    for turn, row in enumerate(rng.integers(len(labels), size=LINKS + 1)):
        if turn % 2:
            yield {
                "cannot_link": [(row, rng.choice(np.setdiff1d(np.flatnonzero(labels == labels[row]), row)))]
            }
        else:
            gaps = np.where(labels == labels[row], np.inf, np.square(points - points[row]).sum(axis=1))
            yield {"must_link": [(row, rng.choice(np.argpartition(gaps, 1000)[:1000]))]}


def single_links(report, name, problems, labels):
    _warm_up, *runs = (timed(problem.repair, labels) for problem in problems)
    results, seconds = zip(*runs, strict=True)
    report.add(
        case=f"one link, {name}",
        rows=len(labels),
        moved=json.dumps([result.moved for result in results], separators=(",", ":")),
        proved=sum(bool(result.details.get("least")) or result.status == "infeasible" for result in results),
        median_seconds=statistics.median(seconds),
        most_seconds=max(seconds),
    )
    return max(seconds)


def many_moves(report, rng, rows):
    x, y = blobs(rng, rows, 2).T
    group = np.where(rng.random(rows) < 1 / (1 + np.exp(-x / 3)), "A", "B")
    data, start = (
        {"x": x, "y": y, "load": rng.integers(1, 7, rows), "group": group},
        "features x, y\nclusters 10\n",
    )
    plain = kc.compile(start, data=data).solve(effort=0.1)
    truth = np.where(rng.random(rows) < 0.3, rng.integers(0, 10, rows), plain.labels)

    def links(count):
        pairs = rng.integers(0, rows, (count, 2))
        same = truth[pairs[:, 0]] == truth[pairs[:, 1]]
        return {"must_link": pairs[same], "cannot_link": pairs[~same]}

    cases = {
        "Balanced()": ("Balanced()", {}),
        f"{rows // 20} links": ("", links(rows // 20)),
        f"{rows // 2} links": ("", links(rows // 2)),
        f"Balanced() and {rows // 20} links": ("Balanced()", links(rows // 20)),
        "BalancedBy(load, 0.1)": ("BalancedBy(load, 0.1)", {}),
        "Fair(group, 0.1)": ("Fair(group, 0.1)", {}),
    }
    for name, (rule, pairs) in cases.items():
        problem = kc.compile(start + rule, data=data, **pairs)
        problem.repair(plain.labels)
        result, seconds = timed(problem.repair, plain.labels)
        moves = {"moved": result.moved, "at_least": result.details["at_least"]}
        report.add(case=name, rows=rows, **moves, sse_ratio=result.sse / plain.sse, seconds=seconds)
