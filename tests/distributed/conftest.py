from importlib.util import find_spec
from itertools import pairwise

import numpy as np
import pytest

collect_ignore_glob = [] if all(map(find_spec, ("dask", "distributed", "pyarrow"))) else ["test_*.py"]


@pytest.fixture(scope="session")
def town():
    """More rows than the search would take one by one, with columns of every kind."""
    import pandas as pd

    rng, n = np.random.default_rng(0), 12_000
    x, y = rng.uniform(0, 100, (2, n)).round(2)
    kind, family, avoid = np.full(n, "Home", object), np.full(n, None), np.full(n, None)
    kind[rng.choice(n, 16, replace=False)] = ["School", "Hospital"] * 8
    family[rng.choice(n, 600, replace=False)] = [f"f{i // 2}" for i in range(600)]
    avoid[kind == "School"] = [f"h{1000 * i + 7}" for i in range(8)]
    return pd.DataFrame(
        {
            "id": [f"h{i}" for i in range(n)],
            "x": x,
            "y": y,
            "lat": 40 + y / 10,
            "lon": x / 10,
            "people": rng.integers(1, 7, n),
            "debt": rng.normal(0, 5, n),
            "patchy": np.where((rng.random(n) < 0.02) & (np.arange(n) > 100), np.nan, y),
            "Elevation": np.select([y < 35, y > 65], ["Low", "High"], "Mid"),
            "Sex": rng.choice(["F", "f ", "M"], n),
            "Kind": kind,
            "family": family,
            "avoid": avoid,
        }
    )


@pytest.fixture
def spread(monkeypatch):
    """Makes a Dask frame whose partitions are uneven, or empty. Without a cluster, this process runs the tasks."""
    import dask
    import dask.dataframe as dd

    def make(table, cuts=(0.001, 0.4, 0.4)):
        edges = [0, *(int(cut * len(table)) for cut in cuts), len(table)]
        parts = [table.iloc[a:b] for a, b in pairwise(edges)]
        return dd.from_map(lambda at: parts[at], range(len(parts)), meta=table.iloc[:0])

    monkeypatch.setattr("knowclust.distributed.problem.GATHERED_ROWS", 0)
    with dask.config.set(scheduler="sync"):
        yield make
