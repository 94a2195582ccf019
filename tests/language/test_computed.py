"""Computed columns, dates and times, and a row's own sets. The oracle's programs cover their meaning in rules."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import knowclust as kc
from knowclust.grammar.formatter import format_program
from knowclust.grammar.source import Source
from knowclust.support.geometry.neighbours import nearest_in_order

DATA = {
    "x": [0.0, 1.0, 2.0, 3.0, 8.0, 10.0],
    "y": [1.0, 4.0, None, 2.0, 2.0, 9.0],
    "job": ["b", "a", "B", "c", "a", "a"],
    "day": ["2024-02-28", "2024-02-29", "2024-03-01", "2024-03-01", "2024-03-10", "2024-03-11"],
    "start": ["8:00", "09:30", "1:15 pm", "08:00:30", "23:00", "12:00 am"],
    "took": ["1:00", "0:30", "PT2H", "1 day, 0:00:00", "36:00", "0:00:01"],
    "friends": ["1;2", None, " 0 ; ;5", "3", "0", "9"],
}
X = np.array(DATA["x"])
HALVES = [0, 0, 0, 1, 1, 1]


def points(source, data=DATA):
    return kc.compile(source, data=data).program.objective.metric.points


def rows_in(condition, data=DATA, **more):
    program = kc.compile(f"features x; spread({condition}) <= 1", data=data, **more).program
    return program.rules[0].body.rows.sets[0].tolist()


def holds(rules, data=DATA):
    return not kc.compile(f"features x\n{rules}", data=data).verify(HALVES).violations


@pytest.mark.parametrize(
    ("feature", "expected"),
    [
        ("1 + -x ^ 2", 1 - X**2),
        ("2 ^ x ^ 0.5", 2 ** np.sqrt(X)),
        ("exp(-x) + log(1 + x)", np.exp(-X) + np.log1p(X)),
        ("(x - overall(mean(x))) / total(x ^ 2)", (X - 4) / (X @ X)),
        ("x - overall(sum(x, job = a) / 2 + size)", X - 15.5),
        ("x + overall(span(x)) + overall(distinct(job)) + overall(share(job = a))", X + 13.5),
        ("3 / (x + 1) * 2", 6 / (X + 1)),
        ("day", 19781 + np.array([0, 1, 2, 2, 11, 12])),
        ("start / hours(1)", [8, 9.5, 13.25, 8 + 1 / 120, 23, 0]),
        ("24 * took", [1, 0.5, 2, 24, 36, 1 / 3600]),
        ('(day + start - "2024-02-28 08:00") / minutes(1)', [0, 1530, 3195, 2880.5, 16740, 16800]),
    ],
)
def test_features_are_computed(feature, expected):
    assert points(f"features {feature}")[:, 0] == pytest.approx(expected)


def test_a_factor_follows_scaling_and_rules_ignore_it():
    source = "let big = 3 * x; features big, onehot(job) / 2; scale minmax"
    indicators = np.eye(3)[[1, 0, 1, 2, 0, 0]]
    assert points(source) == pytest.approx(np.c_[0.3 * X, indicators / 2])
    for limit, is_met in ((7.2, True), (7.1, False)):
        verdict = kc.compile(f"{source}; Diameter({limit})", data=DATA).verify(HALVES)
        assert (not verdict.violations) == is_met


def test_empty_cells_stay_empty():
    assert points("features y ^ 0 + y; missing median")[:, 0].tolist() == [2, 5, 3, 3, 3, 10]
    assert len(points("features x + y; missing drop")) == 5
    assert rows_in("filled(x * y)") == [0, 1, 3, 4, 5]
    assert holds("each cluster: sum(log(x), x > 0) >= 0.5")


def test_the_median_of_sparse_features():
    from scipy.sparse import csr_array

    cells = np.array([[0, 1, np.nan], [0, np.nan, 0], [5, 3, 0], [np.nan, 4, 7], [0, 0, 9]])
    program = kc.compile("missing median", data=csr_array(cells)).program
    assert program.dataset.features.fill.tolist() == np.nanmedian(cells, axis=0).tolist()


def test_weights_and_groups_are_computed():
    assert kc.compile("features x; weight 1 + x ^ 2", data=DATA).program.objective.weights == pytest.approx(
        1 + X**2
    )
    assert holds("TogetherBy(floor(min(x, 3) / 3))") and not holds("TogetherBy(floor(x / 2))")
    assert holds("let half = ceil(x / 2.5); for p in rows { p.half <= 4 }")
    assert rows_in("1 / x > 0.6") == [0, 1]


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ('start < "09:30"', [0, 3, 5]),
        ('start = "13:15"', [2]),
        ("took = minutes(30)", [1]),
        ("took > start", [3, 4, 5]),
        ("start + took > days(1)", [3, 4]),
        ('day - "2024-02-28" <= days(2)', [0, 1, 2, 3]),
        ('day >= "2024-03-01" + days(x)', [4, 5]),
    ],
)
def test_conditions_on_times(condition, rows):
    assert rows_in(condition) == rows


def test_times_as_parameters():
    program = "let most = hours(1); features x; Capacity(took, most)"
    for most, is_met in ((dt.timedelta(hours=61), True), ("60:00", False)):
        assert (not kc.compile(program, data=DATA, params={"most": most}).verify(HALVES).violations) == is_met


@pytest.mark.parametrize("form", ["polars", "pandas", "values", "csv", "zoned"])
def test_times_are_exact_in_every_format(form, tmp_path):
    at = [dt.datetime(2031, 5, 1, 12) + dt.timedelta(seconds=s) for s in (0, 1, 2, 10, 11, 12)]
    data = {"x": X, "at": at, "clock": [t.time() for t in at], "took": [t - at[0] for t in at]}
    if form == "csv":
        pd.DataFrame(data).to_csv(data := tmp_path / "times.csv", index=False)
    elif form == "zoned":
        data = pl.DataFrame(data).with_columns(pl.col("at").dt.replace_time_zone("Asia/Tokyo"))
    else:
        data = {"polars": pl.DataFrame, "pandas": pd.DataFrame, "values": dict}[form](data)
    assert holds("Span(at, seconds(2)); Span(clock, seconds(2)); Capacity(took, seconds(33))", data)
    for broken in ("span(at) < seconds(2)", "span(clock) < seconds(2)", "sum(took) <= seconds(32.9)"):
        assert not holds(f"each cluster: {broken}", data)
    assert rows_in('at + seconds(0.5) > "2031-05-01 12:00:10"', data) == [3, 4, 5]


def test_times_are_shown_as_times():
    problem = kc.compile("features day; Span(day, days(3)); Capacity(took, hours(70))", data=DATA)
    assert problem.verify(HALVES).violations[0].message == "in cluster 1, span(day) is 10 days"
    assert "3:30:00" in str(problem.verify(HALVES))
    assert problem.verify(HALVES).summary["sum(took)"][0] == np.timedelta64(210, "m")
    assert (
        kc.compile("features day; Diameter(hours(48))", data=DATA).verify([0, 0, 0, 0, 1, 1]).status
        == "feasible"
    )


@pytest.mark.parametrize(
    ("source", "message", "help"),
    [
        ("features log(x)", "`log(x)` is not a finite number in row `0`, where `x` is 0", "log(1 + x)"),
        ("Capacity(1 / x, 3)", "`1 / x` is not a finite number in row `0`", "max(x, 1)"),
        ("Apart(sqrt(x - 2) > 1)", "not a finite number in row `0`", "sqrt(max("),
        ("MaxSize(log(0))", "not a finite number", "positive"),
        ("features x / 0", "divides by zero", ""),
        ("features log(jbo)", "nothing is called `jbo`", "`job`"),
        ("features x + y", "empty feature cell: row `2`, column `y`", "missing"),
        ("features x, 2 * x", "given twice", ""),
        ("features x ** 2", "did not expect", "x ^ 2"),
        ("let x = log(x); features x", "in terms of itself", "backticks"),
        ("Capacity(onehot(job), 1)", "can only be a feature", "features onehot(job)"),
        ("Capacity(x / k, 1)", "`k` cannot be used here", ""),
        ("for p in rows { Capacity(x - p.x, 1) }", "would change from one iteration", "constants"),
        ("each cluster: size ^ 2 <= 9", "only by constants", ""),
        ("MaxSize(overall(3))", "takes a quantity", "overall(mean(COLUMN))"),
        ("Span(day, 3)", "expected a length of time, but `3` is a number", "`days(3)`"),
        ("Capacity(took, 8)", "expected a length of time", "`hours(8)`"),
        ("Apart(start > 9)", "expected a length of time", "`hours(9)`"),
        ("Apart(day > 2024)", "expected a date", '"2024-01-05"'),
        ("Span(day + 1, days(3))", "`+` cannot take a date and a number", "`days(N)`"),
        ("Span(x, days(3))", "expected a number", "hours("),
        ("features x; Diameter(days(3))", "expected a number", ""),
        ("Capacity(day, days(3))", "dates, which have no sum", "finish - start"),
        ("features log(took)", "`log` cannot take a length of time", "hours(1)"),
        ("features x; weight took", "expected a number", "/ hours(1)"),
        ('Apart(split(friends, ";"))', "one row's cell", "for p in rows"),
        (
            'for p in rows { Apart(split(p.friends, ";")) }',
            "no row `9`, named in row `5`, column `friends`",
            "",
        ),
        ("features x; Apart(nearest(0, 1.5))", "must be whole", "within"),
        ("Apart(within(0, 1))", "needs distances", "features"),
    ],
)
def test_misuse_is_explained(source, message, help):
    with pytest.raises(kc.Error) as caught:
        kc.compile(source, data=DATA)
    (mistake,) = caught.value.diagnostics
    assert message in mistake.message and help in (mistake.help or "")
    assert mistake.span.text in source


def test_a_conflict_changes_a_bound_and_never_a_column():
    program = kc.compile("features x; Capacity(2 * x, 5)", data=DATA).program
    assert [number.value for number in program.numbers(0)] == [5]


def test_many_statements_of_one_shape():
    assert holds("\n".join(f"each cluster: sum(x + {i}) <= {21 + 3 * i}" for i in range(20)))
    assert not holds("\n".join(f"each cluster: sum(x + {i}) <= {min(21 + 3 * i, 77)}" for i in range(20)))


def test_the_layout_of_powers():
    assert format_program(Source("a", "features -x^-2,(a+b)/2\n")) == "features -x ^ -2, (a + b) / 2\n"


def test_a_saved_model_computes_its_features(tmp_path):
    source = "features log(1 + x) - overall(mean(x)), 5 * onehot(job), onehot(floor(x / 8)), 0.1 * day"
    result = kc.compile(f"{source}; scale standard; clusters 3", data=DATA).solve()
    result.save(file := tmp_path / "model.json")
    model = kc.load_model(file)
    for row, label in enumerate(result.labels):
        assert model.predict({name: DATA[name][row : row + 1] for name in ("day", "job", "x")}) == [label]
    new = {"x": [9.0], "job": ["unheard of"], "day": ["March 10, 2024"]}
    assert model.features.read(model.table_of(new))[0].tolist() == [[np.log(10) - 4, 0, 0, 0, 0, 1, 19792]]
    with pytest.raises(kc.Error, match="is not a date"):
        model.predict(new | {"day": [3]})
    for damage in (["+"], [1.0], [{"column": "z", "as": "number"}], ["__import__"], [[]]):
        entries = json.loads(file.read_text())
        entries["features"]["computed"][0]["steps"] = damage
        (broken := tmp_path / "broken.json").write_text(json.dumps(entries))
        with pytest.raises(kc.Error, match="damaged"):
            kc.load_model(broken)


@pytest.mark.parametrize(("n", "d", "side"), [(60, 2, 4), (3000, 2, 6), (3000, 2, 70), (500, 20, 2)])
def test_earlier_rows_win_ties_among_the_nearest(n, d, side):
    cells = np.random.default_rng(0).integers(side, size=(n, d))
    for rows in (np.arange(n), np.arange(n)[::-7]):
        squares = np.array([np.square(cells - cells[row]).sum(axis=1) for row in rows[:300]])
        squares[np.arange(len(squares)), rows[:300]] = -1
        expected = np.argsort(squares, kind="stable")[:, 1:6]
        assert (nearest_in_order(cells / 10 + 3, rows, 5, 1e-9)[:300] == expected).all()
