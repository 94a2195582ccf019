"""Generate a city, and rules for it that are known to be feasible.

    python make_city.py FOLDER --rows 3000 --clusters 12 --seed 0

The folder gets households.csv, districts.kc and planted.json. The bounds in the rules are those of a hidden set
of districts, and planted.json has that set's sum of squares, which a good search goes below.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import polars as pl
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

WIDTH = 24_000  # Metres.

RULES = """\
# Containment districts for a generated city. Positions are in metres.
data "households.csv" id household
features x, y
clusters {clusters}

let schools = (Kind = School)

FeaturesApart(Elevation = High, Elevation = Low)  # Floods cut the valley off from the hills.
NotMoreThanCTogether(2, schools)
AtLeast(1, Kind = Hospital)
Diameter({diameter})
MinSize({min_size})
Capacity(people, {capacity})
"""


def river(x, phase):
    return WIDTH * (0.5 + 0.18 * np.sin(5 * x / WIDTH + phase))


def settle(rng, rows):
    """Towns of very different sizes, with one household in twelve out in the country."""
    towns = rng.uniform(0.08 * WIDTH, 0.92 * WIDTH, (30, 2))
    size = rng.lognormal(0, 0.7, len(towns))
    town = rng.choice(len(towns), rows, p=size / size.sum())
    places = rng.normal(towns[town], 0.04 * WIDTH * np.sqrt(size[town, None]))
    scattered = (rng.random(rows) < 1 / 12) | (np.abs(places - WIDTH / 2) > WIDTH / 2).any(axis=1)
    return np.where(scattered[:, None], rng.uniform(0, WIDTH, (rows, 2)), places).round(1)


def divide(places, is_upland, count):
    """From the valley and the hills, halve one district at a time: the widest twice, then the fullest."""
    districts = [np.flatnonzero(is_upland), np.flatnonzero(~is_upland)]
    widths = [np.inf, np.inf]
    while len(districts) < count:
        by_size = len(districts) % 3 == 0
        at = int(
            np.argmax(
                [len(d) if by_size else w * (len(d) >= 16) for d, w in zip(districts, widths, strict=True)]
            )
        )
        members, _ = districts.pop(at), widths.pop(at)
        along = places[members, np.ptp(places[members], axis=0).argmax()]
        below = np.count_nonzero(along < (along.min() + along.max()) / 2)
        cut = len(members) // 2 if by_size else np.clip(below, len(members) // 4, 3 * len(members) // 4)
        for half in np.split(members[np.argsort(along)], [cut]):
            districts.append(half)
            widths.append(np.hypot(*np.ptp(places[half], axis=0)))
    return districts


def make_city(folder, rows, clusters, seed):
    rng = np.random.default_rng(seed)
    places = settle(rng, rows)
    height = np.abs(places[:, 1] - river(places[:, 0], rng.uniform(0, 2 * np.pi)))
    low, middle, high = np.quantile(height, [0.4, 0.5, 0.6])
    districts = divide(places, height > middle, clusters)
    people, kind = 1 + rng.binomial(5, 0.3, rows), np.full(rows, "Home", object)
    for members in districts:
        sites = ["Hospital"] * rng.choice([1, 1, 1, 2]) + ["School"] * rng.choice([1, 2, 2])
        kind[rng.choice(members, len(sites), replace=False)] = sites
    outlines = (places[members][ConvexHull(places[members]).vertices] for members in districts)
    planted = {
        "clusters": clusters,
        "diameter": int(max(pdist(outline).max() for outline in outlines)) + 1,
        "min_size": min(map(len, districts)),
        "capacity": max(int(people[members].sum()) for members in districts),
        "sse": sum(float(len(members) * places[members].var(axis=0).sum()) for members in districts),
    }
    table = pl.DataFrame({"x": places[:, 0], "y": places[:, 1], "people": people}).with_columns(
        Elevation=pl.Series(np.select([height < low, height > high], ["Low", "High"], "Mid")),
        Kind=pl.Series(kind.tolist()),
    )
    folder.mkdir(parents=True, exist_ok=True)
    table.select(pl.format("h{}", pl.int_range(rows)).alias("household"), pl.all()).write_csv(
        folder / "households.csv"
    )
    (folder / "districts.kc").write_text(RULES.format(**planted))
    (folder / "planted.json").write_text(json.dumps(planted, indent=2) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--clusters", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    make_city(**vars(parser.parse_args()))
