"""Writes the tables of the examples again. Each is named by its folder.

python examples/generate.py lanes delivery classes
python examples/generate.py airfields        # needs the package airportsdata
"""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl


def lanes(rng):
    """Forty drives along 300 m of a four-lane road. Each keeps to a lane 3.5 m wide, with drift and noise."""
    lane = rng.choice(4, 40, p=[0.35, 0.3, 0.2, 0.15]).repeat(12)
    along = np.sort(rng.uniform(0, 300, (40, 12))).ravel()
    wander = rng.normal(0, 0.45, 40).repeat(12) + rng.normal(0, 0.45, len(lane))
    return "traces.csv", {
        "trace": [f"t{trace}" for trace in np.arange(40).repeat(12)],
        "along": along.round(1),
        "across": (3.5 * lane + wander.clip(-1.4, 1.4)).round(2),
        "lane": lane,
    }


def delivery(rng):
    villages = rng.uniform(0, 40, (9, 2))
    x, y = rng.normal(villages[rng.integers(9, size=200)], 2.5).round(2).T
    chilled = rng.random(200) < 0.15
    return "stops.csv", {
        "stop": [f"s{stop:03}" for stop in range(200)],
        "x_km": x,
        "y_km": y,
        "kg": rng.lognormal(3.6, 0.6, 200).round().astype(int),
        "goods": np.where(chilled, "chilled", "dry"),
    }


def fleet(rng):
    """Stops that need about all the vans there are, with a prize that is lost where one is not served."""
    stops = delivery(rng)[1]
    kg = rng.lognormal(2.7, 0.6, 200).round().astype(int)
    return "stops.csv", {
        "stop": stops["stop"],
        "x": stops["x_km"],
        "y": stops["y_km"],
        "kg": kg,
        "litres": (kg * rng.uniform(3, 8, 200)).round().astype(int),
        "prize": rng.integers(4, 40, 200),
    }


def classes(rng):
    ids = np.array([f"p{pupil:02}" for pupil in range(90)])
    circle = rng.permutation(90) // 6
    friends = np.array(
        [rng.choice(ids[(circle == circle[p]) & (ids != ids[p])], 2, replace=False) for p in range(90)]
    )
    family, avoid = np.full(90, "", object), np.full(90, "", object)
    family[rng.choice(90, 10, replace=False)] = [f"f{twins}" for twins in np.arange(5).repeat(2)]
    quarrels = rng.choice(90, (6, 2), replace=False)
    avoid[quarrels[:, 0]] = ids[quarrels[:, 1]]
    return "pupils.csv", {
        "pupil": ids,
        "sex": rng.choice(["F", "M"], 90),
        "reading": rng.normal(100, 15, 90).round().astype(int),
        "support": np.where(rng.random(90) < 0.14, "yes", "no"),
        "family": [cell or None for cell in family],
        "avoid": [cell or None for cell in avoid],
        "friend1": friends[:, 0],
        "friend2": friends[:, 1],
    }


def batches(rng):
    subject = np.arange(30).repeat(2)
    return "samples.csv", {
        "sample": [f"{sample:03}" for sample in range(1, 61)] + ["ref_a", "ref_b", "ref_c"],
        "subject": [f"u{s}" for s in subject] + [None] * 3,
        "arm": [*rng.permutation(["treated", "control"] * 15)[subject].tolist(), *["reference"] * 3],
        "concentration": np.r_[
            rng.lognormal(3, 0.5, 30)[subject] * rng.uniform(0.8, 1.2, 60), 20, 20, 20
        ].round(1),
    }


def glass(rng):
    """Fragments of three kinds of glass, by their oxides in percent. One in six is contaminated."""
    recipes = {
        "window": [13.3, 3.6, 1.2, 0.5, 8.7, 0.0, 0.06],
        "container": [12.7, 0.4, 1.7, 0.5, 11.6, 0.0, 0.06],
        "headlamp": [14.4, 0.2, 2.2, 0.2, 8.5, 1.3, 0.01],
    }
    kind = np.repeat(list(recipes), [130, 44, 40])
    noise = rng.normal(0, [0.3, 0.2, 0.15, 0.1, 0.35, 0.08, 0.02], (len(kind), 7))
    noise *= np.where(rng.random(len(kind)) < 1 / 6, 4, 1)[:, None]
    oxides = (np.array([recipes[name] for name in kind]) + noise).clip(0).round(2)
    na, mg, al, k, ca, ba, fe = oxides.T
    return "glass.csv", {
        "fragment": [f"g{fragment + 1}" for fragment in range(len(kind))],
        "RI": (1.518 + 0.0017 * (ca - 9) + rng.normal(0, 0.0006, len(kind))).round(5),
        **{"Na": na, "Mg": mg, "Al": al, "Si": (100 - oxides.sum(axis=1)).round(2)},
        **{"K": k, "Ca": ca, "Ba": ba, "Fe": fe, "Type": kind},
    }


def territories(rng):
    """Also writes last year's plan: three bands from west to east, each cut in two, with equal orders as they then were."""
    x, y = rng.normal(rng.uniform(0, 100, (12, 2))[rng.integers(12, size=420)], 9).round(1).T
    shop, orders = np.array([f"s{number:03}" for number in range(420)]), rng.integers(20, 200, 420)
    was_open, is_open = np.arange(420) < 400, np.arange(420) % 35 != 7

    def cut(along, among, parts):
        order = np.argsort(along)
        loads = (orders * among)[order]
        return ((loads.cumsum() - loads / 2) * parts // loads.sum()).clip(0, parts - 1)[np.argsort(order)]

    band = cut(x, was_open, 3).astype(int)
    half = np.choose(band, [cut(y, was_open & (band == each), 2) for each in range(3)]).astype(int)
    names = np.array([["South-west", "South", "South-east"], ["North-west", "North", "North-east"]])[
        half, band
    ]
    plan = pl.DataFrame({"shop": shop[was_open], "cluster": names[was_open]})
    plan.write_csv(Path(__file__).parent / "territories" / "last_year.csv")
    grown = (orders * rng.normal(1 + x / 250, 0.08)).round().astype(int)
    return "shops.csv", {"shop": shop[is_open], "x": x[is_open], "y": y[is_open], "orders": grown[is_open]}


def segments(rng):
    """Customers of four kinds. Some share a household, and so a mailing."""
    kind = rng.choice(4, 1200, p=[0.4, 0.3, 0.22, 0.08])
    household = np.arange(1200)
    for members in (np.flatnonzero(kind == each) for each in range(4)):
        household[members[1::8]] = members[0::8][: len(members[1::8])]
    chances = np.array([[0.1, 0.2, 0.7], [0.2, 0.7, 0.1], [0.8, 0.15, 0.05], [0.3, 0.5, 0.2]])
    return "customers.csv", {
        "customer": [f"c{customer:04}" for customer in range(1200)],
        "household": [f"h{home:04}" for home in household],
        "age": rng.normal(np.array([27, 41, 66, 48])[kind], 6).clip(18).round().astype(int),
        "spend": rng.lognormal(np.log([180, 900, 420, 4200])[kind], 0.35).round().astype(int),
        "visits": rng.poisson(np.array([5, 14, 30, 9])[kind]) + 1,
        "channel": [rng.choice(["shop", "web", "app"], p=chances[each]) for each in kind],
    }


def folds(rng):
    """Scans of patients, from one to eight of each. The disease is rare, and the clinics differ in size."""
    patient = np.arange(160).repeat(rng.integers(1, 9, 160))
    is_ill = (rng.random(160) < 0.15)[patient]
    return "scans.csv", {
        "scan": [f"s{scan:03}" for scan in range(len(patient))],
        "patient": [f"p{each:03}" for each in patient],
        "clinic": rng.choice(["east", "north", "west"], 160, p=[0.5, 0.3, 0.2])[patient],
        "density": (rng.normal(is_ill * 1.2, 0.6) + rng.normal(0, 0.5, 160)[patient]).round(2),
        "diagnosis": np.where(is_ill, "ill", "well"),
    }


def wards(rng):
    """A coast of 160 wards as Voronoi cells, smaller in three towns; and an island of a few more. It needs Shapely."""
    import shapely

    towns = np.array([[0.25, 0.3], [0.7, 0.25], [0.5, 0.75]])
    seats = np.vstack([rng.random((130, 2)), rng.normal(towns.repeat(20, axis=0), 0.07)]).clip(0.01, 0.99)
    for _ in range(3):
        cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seats), ordered=True))
        cells = shapely.intersection(cells, shapely.box(0, 0, 1, 1))
        seats = shapely.get_coordinates(shapely.centroid(cells))
    offshore = np.hypot(*(seats - [1, 1]).T)
    is_land = (offshore < 0.2) | (offshore > 0.4)
    cells = shapely.transform(cells[is_land], lambda xy: (xy * [1.6, 1] + [-32, 44]).round(4))
    seats, names = seats[is_land], [f"w{ward:03}" for ward in range(is_land.sum())]
    to_town = np.linalg.norm(seats[:, None] - towns, axis=2).min(axis=1)
    customers = rng.poisson(60 + 400 * np.exp(-np.square(to_town / 0.12)))
    features = [
        {
            "type": "Feature",
            "properties": {"ward": name, "customers": count},
            "geometry": cell.__geo_interface__,
        }
        for name, count, cell in zip(names, customers.tolist(), cells, strict=True)
    ]
    lines = ",\n".join(json.dumps(feature, separators=(",", ":")) for feature in features)
    (Path(__file__).parent / "wards" / "wards.geojson").write_text(
        f'{{"type":"FeatureCollection","features":[\n{lines}\n]}}\n'
    )
    island, mainland = (np.flatnonzero(side) for side in (offshore[is_land] < 0.2, offshore[is_land] > 0.4))
    crossings = np.linalg.norm(seats[island, None] - seats[mainland], axis=2)
    a, b = np.unravel_index(crossings.argmin(), crossings.shape)
    return "ferries.csv", {"a": [names[island[a]]], "b": [names[mainland[b]]]}


def parts(rng):
    """A part's size and the room's warmth move all six gauges far more than any fault does."""
    kind, names = rng.integers(4, size=900), np.array(["sound", "warped", "worn tool"])
    shared = rng.normal(size=(900, 2)) @ rng.normal(0, 3, (2, 6))
    gauges = 50 + shared + 1.5 * np.eye(4, 6)[kind] + rng.normal(0, 0.25, (900, 6))
    seen, fault = rng.choice(np.flatnonzero(kind < 3), 60, replace=False), np.full(900, None)
    fault[seen] = names[(kind[seen] + (np.arange(60) < 3)) % 3]
    columns = {f"gauge{at + 1}": cells.round(2) for at, cells in enumerate(gauges.T)}
    return "parts.csv", {"part": [f"p{part:03}" for part in range(900)], **columns, "fault": fault.tolist()}


def records(rng):
    """Three hundred people, each in some of three systems, and a matcher's scores for the records that look alike."""
    person, source = np.nonzero(rng.random((300, 3)) < 0.75)
    names = np.array([f"r{number:03}" for number in rng.permutation(len(person))])
    a, b = np.nonzero(np.triu(person[:, None] // 3 == person // 3, 1))
    odds = rng.normal(np.where(person[a] == person[b], 2.5, -3.0), 1.6)
    listed = rng.permutation(np.flatnonzero(odds > -3))
    scores = {
        "a": names[a[listed]],
        "b": names[b[listed]],
        "score": (1 / (1 + np.exp(-odds[listed]))).round(3),
    }
    pl.DataFrame(scores).write_csv(Path(__file__).parent / "records" / "candidates.csv")
    order, systems = np.argsort(names), np.array(["billing", "shop", "support"])
    return "records.csv", {"record": names[order], "source": systems[source[order]], "person": person[order]}


def arms(rng):
    """Patients of a trial at four sites."""
    age = rng.integers(35, 80, n := 240)
    return "patients.csv", {
        "patient": [f"p{number:03}" for number in range(n)],
        "sex": rng.choice(["f", "m"], n),
        "site": rng.choice(["north", "south", "east", "west"], n, p=[0.4, 0.3, 0.2, 0.1]),
        "age": age,
        "bmi": rng.normal(27, 4, n).round(1),
        "systolic": rng.normal(105 + age / 2, 12).round().astype(int),
        "crp": rng.lognormal(0.8, 0.7, n).round(1),
    }


def clinics(rng):
    valleys = rng.uniform(5, 45, (7, 2))
    (x, y), people = (
        rng.normal(valleys[rng.integers(7, size=150)], 3.5).round(1).T,
        rng.integers(40, 400, 150),
    )
    at = rng.choice(150, 14, replace=False)
    halls = {"hall": [f"hall_{name}" for name in "abcdefghijklmn"], "x_km": x[at] + 0.5, "y_km": y[at]}
    halls["places"] = rng.choice([6000, 7500, 9000], 14)
    pl.DataFrame(halls).write_csv(Path(__file__).parent / "clinics" / "halls.csv", float_precision=1)
    return "villages.csv", {
        "village": [f"v{at:03}" for at in range(150)],
        "x_km": x,
        "y_km": y,
        "people": people,
    }


def airfields(rng):
    import airportsdata

    fields = pl.DataFrame([field for field in airportsdata.load().values() if field["country"] == "NZ"])
    return "airfields.csv", fields.filter(pl.col("lon") > 0, pl.col("lat").is_between(-48, -34)).select(
        "icao",
        "name",
        "lat",
        "lon",
        elevation_ft=pl.col("elevation").round().cast(int),
        iata=pl.col("iata").replace("", None),
    )


if __name__ == "__main__":
    for name in sys.argv[1:]:
        file, columns = globals()[name](np.random.default_rng(0))
        pl.DataFrame(columns).write_csv(Path(__file__).parent / name / file)
