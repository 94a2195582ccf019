"""Computed columns and features mean on partitions what they mean on one table."""

import numpy as np
import pandas as pd
import pytest

import knowclust as kc

N = 2000
LABELS = np.arange(N) % 3


@pytest.fixture(scope="module")
def table():
    rng, at = np.random.default_rng(0), np.arange(N)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, N), "D")
    return pd.DataFrame(
        {
            "x": rng.uniform(1, 9, N),
            "y": np.where((at < 5) | (at % 50 == 0), np.nan, rng.normal(size=N)),
            "g": np.where(at == 1999, "rare", rng.choice(["a", "A", "b"], N)),
            "day": day.strftime("%Y-%m-%d").where(at > 5, None),
            "took": pd.to_timedelta(rng.integers(1, 90, N), "min"),
            "friends": np.where(at == 7, "900;1500", None),
        }
    )


@pytest.mark.parametrize(
    "source",
    [
        "features log(x), 2 * onehot(g), x * y; missing mean; scale standard",
        "features (x - overall(mean(x))) ^ 2 / overall(mean(x / total(x))), onehot(floor(x))",
        "features day, 24 * took; missing mean; Span(took, minutes(80))",
        "features x; weight max(x - 8.9, 0); soft: BalancedBy(took * x, 0.1%); Fair(floor(x / 3), 0.01)",
        "features x; each cluster: sum(x ^ 2) <= overall(sum(x ^ 2, g = a)) / 2",
        "features x; soft: each cluster: mean(y, filled(y)) > 0 and mean(x, g = rare) < 0",
        'features x; for p in filled(friends) { Together(p, split(p.friends, ";")) }',
    ],
)
def test_partitions_agree_with_the_whole(spread, table, source):
    whole, parts = (
        kc.compile(f"{source}; clusters 3; penalty 1", data).verify(LABELS) for data in (table, spread(table))
    )
    assert parts.objective == pytest.approx(whole.objective)
    assert [v.miss for v in parts.violations] == pytest.approx([v.miss for v in whole.violations])


def test_a_mean_over_a_set_is_met(spread, table):
    source = "features log(x), onehot(g); clusters 3; Even(g); each cluster: mean(x, g = b) >= 4"
    assert kc.compile(source, spread(table)).solve(effort=0.1).status == "feasible"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("features x, y; missing median", "`missing median` cannot be distributed"),
        ("features x; Together(nearest(0, 3))", "`nearest(0, 3)` cannot be distributed"),
        ("features x / overall(span(x))", "`span(x)` cannot be distributed"),
        ("features x; Alike(x, 0.1)", "`std(x)` cannot be put together"),
        ("features x; each cluster: max(x) <= 8", "`max(x)` cannot be put together"),
        ("features x; range(size) <= 3", "`range(size) <= 3` cannot be distributed"),
        ("features x; previous g", "`previous g` cannot be distributed"),
        (
            "features x; minimize sse then range(size)",
            "`minimize sse then range(size)` cannot be distributed",
        ),
        ("features log(x - 1.01)", "is not a finite number in row"),
    ],
)
def test_the_rest_is_refused_by_name(spread, table, source, words):
    with pytest.raises(kc.Error) as caught:
        kc.compile(f"{source}; clusters 3", spread(table))
    assert words in str(caught.value)
