"""Each kind of cell gives its value, or a message that names it."""

import datetime
import io
from operator import ge, gt, le, lt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import knowclust as kc
from knowclust.compiler.tables.frames import as_table
from knowclust.compiler.tables.text import decode


def together(rule, data):
    """The rows that a rule links to others."""
    return sorted(set(kc.compile(rule, data=data).must_link.ravel().tolist()))


def numbers(data, name="v"):
    table = as_table(data)
    return table.numbers(table.column(name)).tolist()


def message(call, *arguments):
    with pytest.raises(kc.Error) as caught:
        call(*arguments)
    return str(caught.value)


@pytest.fixture
def file(folder):
    def write(content, name="t.csv"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return write


@pytest.mark.parametrize("separator", ",;\t|")
def test_a_decimal_comma_anywhere_makes_points_thousands(file, separator):
    rows = ["v|w", *["2.500|7"] * 1500, '40|"0,25"']
    assert numbers(file("\n".join(rows).replace("|", separator)))[-2:] == [2500, 40]


def test_points_with_nothing_to_settle_them(file):
    assert numbers({"v": ["2.500", "40"], "w": ["0,25", "1"]}) == [2500, 40]
    assert numbers(file("v\tw\n2.500\t1\n3.125\t2\n")) == [2.5, 3.125]
    assert numbers(file("v,w\n2.500,1\n40,2\n")) == [2.5, 40]
    for text in ("v\tw\n2.500\t1\n40\t2\n", "v\tw\tz\n2.125\t1,5\t1.5\n"):
        assert "could have a thousands separator" in message(numbers, file(text))


def test_negative_numbers_in_brackets(file):
    assert numbers(file("v;w\n(1.200,5);a\n3;b\n")) == [-1200.5, 3]


def test_one_day_in_two_spellings():
    days = ["2024-02-03", "3 Feb 2024", None, "2024-03-02", datetime.date(2024, 2, 3)]
    assert together('Together(v = "2024-02-03")', {"v": days}) == [0, 1, 4]


def test_percentages(file):
    assert numbers(file("v;w\n85%;a\n7,5 %;b\n0;c\n")) == [0.85, 0.075, 0]
    assert "`80` stands among percentages" in message(numbers, file("v\n85%\n80\n"))


KEYS = [10**17 + 1, 10**17 + 2, None, 10**17 + 1]


@pytest.mark.parametrize(
    "cells",
    [
        KEYS,
        [pd.NA if key is None else key for key in KEYS],
        pd.Series(KEYS, dtype="Int64"),
        pd.Series(KEYS, dtype="int64[pyarrow]"),
        pd.Series(KEYS, dtype="Int64").astype("category"),
        pa.array(KEYS),
        pl.Series(KEYS),
        pl.Series([key and key * 10**10 + 1 for key in KEYS], dtype=pl.Int128),
    ],
)
def test_long_keys_with_a_gap_are_exact(cells):
    assert together("TogetherBy(v)", {"v": cells}) == [0, 3]


@pytest.mark.parametrize("kind", [int, str])
def test_long_keys_are_exact_against_another_column_or_a_number(kind):
    offsets = {"a": [1, 2, 3, 4], "b": [2, 2, 5, 4]}
    data = {name: [kind(10**17 + offset) for offset in cells] for name, cells in offsets.items()}
    assert together("Together(a = b)", data) == [1, 3]
    assert together("Together(a != b)", data) == [0, 2]
    assert together("for p in {2} { Together(p, a = p.b) }", data) == []
    with pytest.warns(kc.ProgramWarning, match="no cell of `b` holds|no row"):
        assert together(f"Together(0, b = {10**17 + 3})", data) == []


@pytest.mark.parametrize("kind", [int, str, "{:,}".format])
@pytest.mark.parametrize("base", [2**53 - 2, 10**17, -(10**17), 10**25])
@pytest.mark.parametrize(("sign", "test"), [("<", lt), ("<=", le), (">", gt), (">=", ge)])
def test_long_whole_numbers_are_ordered_exactly(kind, base, sign, test):
    a, b = ([base + offset for offset in cells] for cells in ([0, 1, 2, 3, 4, 5, 6], [1, 2, 2, 3, 3, 4, 6]))
    data = {"a": [*map(kind, a), None], "b": [*map(kind, b), kind(base)]}
    against_number = [row for row, cell in enumerate(a) if test(cell, base + 3)]
    assert together(f"Together(a {sign} {base + 3})", data) == against_number
    assert together(f"let most = {base + 3}\nTogether(a {sign} most)", data) == against_number
    assert together(f"for p in {{3}} {{ Together(a {sign} p.b) }}", data) == against_number
    assert together(f"Together(a {sign} b)", data) == [row for row in range(7) if test(a[row], b[row])]


def test_long_bounds_are_exact_in_statements_that_are_bound_together():
    data = {"a": [10**17 + offset for offset in range(60)]}
    lines = [f"Together(a > {10**17 + offset})" for offset in range(5, 55)]
    assert together("\n".join(lines), data) == list(range(6, 60))


def test_distances_in_an_array_of_narrow_floats_are_between_their_decimals():
    problem = kc.compile("clusters 2; Diameter(0.3)", np.array([[0.1], [0.4], [5], [5.3]], np.float32))
    assert problem.check().labels.tolist() == [0, 0, 1, 1]


def test_truth_values_with_a_word_for_a_gap(file):
    assert np.array_equal(numbers(file("v,w\nNA,1\nTRUE,2\nFALSE,3\n")), [np.nan, 1, 0], equal_nan=True)


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
def test_a_narrow_float_means_the_decimal_that_it_prints_as(frame):
    data = frame({"v": np.array([0.3, 0.7, 0.1, 0.9], np.float32)})
    assert together("Together(v >= 0.7)", data) == [1, 3]
    assert kc.compile("clusters 2; Capacity(v, 1)", data=data).check().labels.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("dtype", [object, "boolean", "bool[pyarrow]", "string"])
def test_truth_values_with_a_gap(dtype):
    data = pd.DataFrame({"v": pd.Series([True, None, False, True], dtype=dtype)})
    assert together("Together(v = 1)", data) == together("Together(v = true)", data) == [0, 3]


def test_dates_with_a_time_zone_go_by_their_own_clock():
    days = pd.DataFrame(
        {"v": pd.to_datetime(["2024-03-05", "2024-07-01", "2024-03-05"]).tz_localize("Asia/Tokyo")}
    )
    for data in (days, pl.from_pandas(days)):
        assert (
            together('Together(v = "2024-03-05")', data)
            == together('Together(v < "2024-04-01")', data)
            == [0, 2]
        )


@pytest.mark.parametrize(
    "spelling", ["%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%Y", "%d.%m.%Y", "%m/%d/%Y", "%m/%d/%Y %I:%M %p"]
)
def test_spellings_of_dates(spelling):
    days = [datetime.date(2024, *day).strftime(spelling) for day in ((2, 3), (3, 2), (1, 25), (2, 3))]
    assert together('Together(v < "2024-03-01")', {"v": days}) == [0, 2, 3]
    assert together('Together(v = "2024-02-03")', {"v": days}) == [0, 3]


@pytest.mark.parametrize(
    ("days", "words"),
    [
        (["3/4/2024", "5/6/2024"], "neither order"),
        (["13/4/2024", "4/13/2024"], "both orders"),
        (["2024/02/30"], "not a date"),
    ],
)
def test_dates_that_are_not_guessed(days, words):
    assert words in message(together, 'Together(v < "2024-03-01")', {"v": days})


def test_a_spreadsheet_error_in_a_text_file(file):
    data = file("g,other\nu,#DIV/0!\n#N/A,1\n#N/A,2\nu,3\n")
    assert 'empty "#N/A" in g' in message(together, "TogetherBy(g)", data)
    assert together('empty "#N/A" in g\nTogetherBy(g)', data) == [0, 3]


def test_only_blank_cells_are_empty_once_that_is_said(file):
    assert together('empty "" in g\nTogetherBy(g)', file("g,x\n1,0\nNA,0\nNA,0\n2,0\n")) == [1, 2]


def test_valid_text_is_never_taken_for_another_encoding():
    rng = np.random.default_rng(0)
    for _ in range(150):
        text = "".join(
            rng.choice(list("ab,;1\n\x1b" + rng.choice(["é", "ÉÖß€°", "©±", "夯丢👩"])), rng.integers(1, 40))
        )
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            assert decode(text.encode(encoding), "t")[0] == text


BODY = "ann,3\nbob,5\ncat,4\ndan,9\n"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("name,v\nZoë,1\n".encode() + b"b\xa0,2\n", "line 3, is not text in UTF-8"),
        ("name,v\n" + BODY + "Mean,5.3\n", "line 6, is a row of totals or averages"),
        ("name,v\nGrand total,21\n" + BODY, "line 2, is a row of totals"),
        ("name,v\n" + BODY + "All,21\n", "line 6, is a row of totals"),
        ("name,v\n" + BODY + "Total:,\n", "line 6, is a row of totals"),
        ("name,v,w\na,3,1\nb,5,2\nc,4,7\nd,9,8\n合計,21,18\n", "line 6, is a row of totals"),
        ("name,v,w\na,3,1\nb,5,\nc,4,7\nd,9,8\nCount,4,3\n", "line 6, is a row of totals"),
        ("name,v\n" + BODY + ",21\n", "line 6, is a row of totals"),
        ("name,v\n" + BODY * 3 + "North total,63\n" + BODY * 3, "line 14, is a row of totals"),
        ("name,v\n" + BODY + "\nConfidential\n", "line 7, seems to be a note"),
        ("name,v\n" + BODY + "Source: census,\n", "line 6, seems to be a note"),
        ("name,v\n,kg\n" + BODY, "line 2, is a row of units"),
        (BODY, "add a header row"),
        ("ann,red\nbob,blue\ncat,red\n", "add a header row"),
        ('name\tv\n"ann\t1\nbob\t2\n', "line 2, has a quote that is never closed"),
        ('name\tv\n"ann\t1\nbob\t2\ncat"\t3\n', "line 2, has a quote that takes in the next lines"),
        ('name,v\n"a\nb",1\nc,2,,,,,,,3\n', "line 4, has more cells"),
    ],
)
def test_what_is_not_a_row_is_named(file, content, words):
    assert words in message(as_table, file(content))


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("name,v\n" + BODY + "Total,7\n", "ann bob cat dan Total"),
        ("name,v,w\na,3,1\nb,5,2\nc,4,7\nCount,3,5\n", "a b c Count"),
        ("name,v,w\na,9,1\nb,5,2\nc,4,7\nMax,9,7\n", "a b c Max"),
        ("name,v\n" + BODY + "\u3000, \n~,1\né,2\n", "ann bob cat dan ~ é"),
        ("name,v\n" + BODY + "All Saints,21\n", "ann bob cat dan All Saints"),
        ("name,v\n" + BODY + "Summa Rao,\n", "ann bob cat dan Summa Rao"),
        ("name,v,w\na,0,0\nb,1,1\nc,2,2\nd,3,3\n", "a b c d"),
        ("name,v\n" + BODY + "Eve Ray,\n", "ann bob cat dan Eve Ray"),
        ("name,v\n" + BODY + "name,v\n\neve,1\n", "ann bob cat dan eve"),
        ('"two\nlines",name\n1,a\n2,b\n\x1a', "a b"),
        ("name,400,410,420\na,1,2,3\nb,3,4,5\n", "a b"),
        ("name,1990,2000\na,1,2\nb,3,4\n", "a b"),
        ('name\tv\n"Big" Al\t1\n5" pipe\t2\n', '"Big" Al 5" pipe'),
        ('name,v\r\n"a\r\nb, c",1\r\nd,2\r\n', "a\r\nb, c d"),
    ],
)
def test_what_is_a_row_is_kept(file, content, names):
    assert " ".join(as_table(file(content)).column("name").texts()) == names


def test_arrays_and_json_columns(file):
    np.save(stream := io.BytesIO(), [[1.5, 2], [3, 4]])
    assert numbers(file(stream.getvalue(), "t.npy"), "x1") == [2, 4]
    for text in ('{"v": [1, 2]}', '{"v": {"0": 1, "1": 2}}', '{"rows": [{"v": 1}, {"v": 2, "w": [3]}]}'):
        assert numbers(file(text, "t.json")) == [1, 2]
    assert "line 2, is not JSON" in message(as_table, file('{"v": 1}\n{"v": \n', "t.jsonl"))
    assert "cannot read" in message(as_table, file(b"\x1f\x8b\x08", "t.csv.gz"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.arff", "@relation r\n@attribute x numeric\n@attribute y numeric\n@data\n1,2\n3,4\n"),
        ("t.dbf", b"\x03\x7c\x01\x05\x02\0\0\0\x41\0\x0b\0" + b"\0" * 20 + b"X\0\0\0N 1 2"),
        ("t.vrp", "NAME : tiny\nDIMENSION : 2\nNODE_COORD_SECTION\n1 0 0\n2 3 4\nEOF\n"),
        ("t.html", "<table>\n<tr><td>1</td></tr>\n</table>\n"),
    ],
)
@pytest.mark.parametrize("wanted", [(), ("x", "y")])
def test_other_formats_are_named_as_such(file, name, content, wanted):
    assert "not a format that knowclust reads" in message(as_table, file(content, name), wanted)


@pytest.mark.parametrize("kinds", [("1", "-1"), ("+1.0", "-1.0"), ("must-link", "Cannot Link")])
def test_kinds_of_pairs(file, kinds):
    file("a,b,kind\n0,1,{}\n1,2,{}\n".format(*kinds))
    problem = kc.compile('points 3\npairs "t.csv"')
    assert (problem.must_link.tolist(), problem.cannot_link.tolist()) == ([[0, 1]], [[1, 2]])


def test_a_word_for_a_weight_and_a_graph_cut_short(file):
    file("a,b,kind,weight\n0,1,ML,2\n1,2,CL,n/a\n")
    assert "`n/a` is not a number" in message(kc.compile, 'points 3\npairs "t.csv"')
    file("p edge 3 3\ne 1 2\ne 2 3\n", "g.col")
    assert "announces 3 edges, but has 2" in message(kc.compile, 'pairs "g.col"')
