"""Two tight mixes of rules, against CP-SAT models written for each and given a minute."""

import math
import time

import numpy as np

import knowclust as kc
from benchmarks.harness import Report, Settings, timed

STOPS, CAPACITY = 600, 200
PUPILS, CLASSES, TOLERANCE = 120, 5, 0.05

LOADS = f"""
features x, y
minimize clusters
Load(demand, {CAPACITY * 4 // 5}, {CAPACITY})
"""

SCHOOL = f"""
clusters {CLASSES}
Size({PUPILS // CLASSES - 1}, {PUPILS // CLASSES + 1})
ApartBy(family)
Fair(sex, {TOLERANCE})
Fair(level, {TOLERANCE})
Share(support = yes, 0.1, 0.2)
for p in rows {{
    soft 2: WithOneOf(p, p.first, p.second, p.third)
    soft: ML(p, p.first)
}}
"""


def stops(seed: int) -> dict:
    """Stops around a dozen towns, whose demands fill the fewest loads to over 99%."""
    rng = np.random.default_rng(seed)
    towns = rng.uniform(0, 100, (12, 2))
    places = towns[rng.integers(12, size=STOPS)] + rng.normal(0, 7, (STOPS, 2))
    demand = np.clip(rng.lognormal(2, 0.7, STOPS), 1, 60).astype(int)
    short = -demand.sum() % CAPACITY
    np.add.at(demand, rng.integers(STOPS, size=max(0, short - 30)), 1)
    return {"x": places[:, 0], "y": places[:, 1], "demand": demand}


def pupils(seed: int) -> dict:
    """Pupils with three wishes each, mostly for others of their own sex and circle; twelve pairs are twins."""
    rng = np.random.default_rng(seed)
    sex, circle = rng.integers(2, size=PUPILS), rng.integers(8, size=PUPILS)
    liking = np.where(sex[:, None] == sex, 4.0, 1.0) * np.where(circle[:, None] == circle, 6.0, 1.0)
    np.fill_diagonal(liking, 0)
    wishes = np.array([rng.choice(PUPILS, 3, replace=False, p=row / row.sum()) for row in liking])
    return {
        "family": np.r_[np.arange(24) // 2, np.arange(24, PUPILS)],
        "sex": np.array(["girl", "boy"])[sex],
        "level": np.array(["low", "middle", "high"])[rng.integers(3, size=PUPILS)],
        "support": np.where(rng.permutation(PUPILS) < 17, "yes", "no"),
        **dict(zip(("first", "second", "third"), wishes.T, strict=True)),
    }


def _assignment(rows: int, k: int):
    from ortools.sat.python import cp_model

    model = cp_model.CpModel()
    chosen = np.array([[model.new_bool_var("") for _ in range(k)] for _ in range(rows)])
    for row in chosen:
        model.add_exactly_one(row.tolist())
    return model, chosen


def _solved(model, chosen, seconds: float):
    from ortools.sat.python import cp_model

    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds, solver.parameters.num_workers = seconds, 8
    if solver.solve(model) not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return None
    return np.array([[solver.value(cell) for cell in row] for row in chosen]).argmax(axis=1)


def cpsat_loads(data: dict, seconds: float):
    """It is told the fewest loads. It assigns stops to k-means centres, which move after each third of the time."""
    from sklearn.cluster import KMeans

    places, demand = np.column_stack([data["x"], data["y"]]), data["demand"]
    k, end, labels = math.ceil(demand.sum() / CAPACITY), time.monotonic() + seconds, None
    centres = KMeans(k, n_init=10, random_state=0).fit(places, sample_weight=demand).cluster_centers_
    for turns_left in (3, 2, 1):
        model, chosen = _assignment(STOPS, k)
        for column in chosen.T:
            model.add_linear_constraint(sum(column * demand.tolist()), CAPACITY * 4 // 5, CAPACITY)
        squares = np.square(places[:, None] - centres).sum(axis=2)
        model.minimize(sum(chosen.ravel() * (10 * squares).astype(int).ravel().tolist()))
        for row, label in enumerate([] if labels is None else labels):
            for c in range(k):
                model.add_hint(chosen[row, c], c == label)
        found = _solved(model, chosen, max(0.1, (end - time.monotonic()) / turns_left))
        if found is not None:
            labels, centres = found, np.array([places[found == c].mean(axis=0) for c in range(k)])
    return labels


def cpsat_school(data: dict, seconds: float):
    model, chosen = _assignment(PUPILS, CLASSES)
    shares = [(data["support"] == "yes", 0.1, 0.2)]
    for column in (data["sex"], data["level"]):
        for members in (column == value for value in np.unique(column)):
            shares.append((members, members.mean() - TOLERANCE, members.mean() + TOLERANCE))
    for column in chosen.T:
        size = sum(column)
        model.add_linear_constraint(size, PUPILS // CLASSES - 1, PUPILS // CLASSES + 1)
        for members, low, high in shares:
            model.add(PUPILS * sum(column[members]) >= round(PUPILS * low) * size)
            model.add(PUPILS * sum(column[members]) <= round(PUPILS * high) * size)
        for family in np.unique(data["family"]):
            model.add_at_most_one(column[data["family"] == family].tolist())
    costs = []
    for pupil in range(PUPILS):
        granted = [model.new_bool_var("") for _ in range(3)]
        for together, wish in zip(granted, ("first", "second", "third"), strict=True):
            for mine, theirs in zip(chosen[pupil], chosen[data[wish][pupil]], strict=True):
                model.add_bool_or([~together, ~mine, theirs])
                model.add_bool_or([~together, mine, ~theirs])
        friendless = model.new_bool_var("")
        model.add_bool_or([friendless, *granted])
        costs += [2 * friendless, 1 - granted[0]]
    model.minimize(sum(costs))
    return _solved(model, chosen, seconds)


def run(settings: Settings) -> None:
    report, seconds, ahead = Report("tight", settings), 6.0 if settings.quick else 60.0, 0
    for name, source, data, peer, measure in (
        ("loads", LOADS, stops(0), cpsat_loads, "sse"),
        ("school", SCHOOL, pupils(0), cpsat_school, "objective"),
    ):
        problem = kc.compile(source, data=data)
        problem.solve(effort=0.01)
        ours, our_seconds = timed(lambda source=source, data=data: kc.compile(source, data=data).solve())
        labels, peer_seconds = timed(peer, data, seconds)
        theirs = None if labels is None else problem.verify(labels)
        peer_cost = getattr(theirs, measure) if theirs and theirs.status == "feasible" else math.inf
        ahead += ours.labels is not None and getattr(ours, measure) <= peer_cost
        report.add(
            job=name,
            status=ours.status,
            clusters=0 if ours.labels is None else int(ours.labels.max()) + 1,
            cost=getattr(ours, measure),
            seconds=our_seconds,
            cpsat_cost=peer_cost,
            cpsat_seconds=peer_seconds,
        )
    report.finish(jobs=len(report.rows), no_worse_than_cpsat=ahead)
