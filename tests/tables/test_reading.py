"""However a table was saved, it reads the same, or the message says why not."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import xlsxwriter

import knowclust as kc
from knowclust.compiler.terms.links import MustLinks

CLEAN = "id,x,y,kind\n007,1234.5,2,Café\n7,-0.25,30,Shop\nb,3,4,café\n"
RULES = "features x, y\nTogetherBy(kind)"


def read(path, rules=RULES):
    problem = kc.compile(f'data "{path}" id id\n{rules}')
    return problem.ids, problem.model.metric.points.tolist(), problem.must_link.tolist()


EXPECTED = (["007", "7", "b"], [[1234.5, 2], [-0.25, 30], [3, 4]], [[0, 2]])
SEMICOLONS = CLEAN.replace(",", ";")
VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1234", "1\xa0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("-0.25", '"\N{MINUS SIGN}0,25"'),
    "title": "Homes, by x and y; 2024\n\nExported,today\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("\nb", "\n\n  \n,,,\nb") + ",,,\n\n",
    "padding": CLEAN.replace(",", " , "),
    "space before quotes": CLEAN.replace(",Shop", ', "Shop, large"'),
    "stray quote": CLEAN.replace("Shop", '5" pipe'),
    "line break in a cell": CLEAN.replace("Shop", '"Big\nshop"'),
    "capitals": CLEAN.replace("id,x,y,kind", "ID,X,Y,Kind"),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("kind,", "kind"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "separate accents": CLEAN.replace("café", "cafe\u0301"),
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_text_variants(folder, name):
    content = VARIANTS[name]
    (folder / "d[1].csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert read("d[1].csv") == EXPECTED
    assert read("d[1].csv", "features all except kind\nTogether(kind = Café)") == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_programs_in_other_encodings(folder, encoding):
    (folder / "p.kc").write_bytes("POINTS Zoë, André\r\nCL(zoë, “André”)  # é\r\n".encode(encoding))
    assert kc.load("p.kc").ids == ["Zoë", "André"]


def test_workbooks_and_parquet(folder):
    with xlsxwriter.Workbook("d.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "Read me")
        sheet = book.add_worksheet("Data")
        rows = [
            ["Homes"],
            [],
            ["id", "x", "y", "kind"],
            ["007", 1234.5, 2, "Café"],
            [],
            [7, -0.25, 30, "Shop"],
            ["b", 3, 4e-12, "café"],
        ]
        for at, row in enumerate(rows):
            sheet.write_row(at + 1, 1, row)
    assert read("d.xlsx") == (EXPECTED[0], [[1234.5, 2], [-0.25, 30], [3, 4e-12]], EXPECTED[2])
    pl.read_csv(CLEAN.encode()).write_parquet("d.parquet")
    assert read("d.parquet") == EXPECTED


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            'id,x,y,kind\na,"1,234",2,u\nb,5,6,u\n',
            "`1,234` could have a thousands separator or a decimal mark",
        ),
        ("id;x;y;kind\na;1.234;2;u\nb;5;6;u\n", "`1.234` could have a thousands separator"),
        ("id;x;y;kind\na;1,5;2;u\nb;5.5;6;u\n", "another decimal mark"),
        ("id,x,y,kind\na,1,5,2,u\n", "line 2, has more cells than the header's 4"),
        ("id,x,y,kind\na,1,2,u\nb,1,5,2,5,7,5,u\n", "line 3, has more cells"),
        ('id,x,y,kind\na,1,2,"u\nb,3,4,v\n', "quote that is never closed"),
        (CLEAN + "Total,1237.25,36,\n", "line 5, is a row of totals"),
        (CLEAN + "\nb,0,0,\n", "duplicate id `b` in column `id`: at d.csv, line 4 and at d.csv, line 6"),
        (CLEAN + ",0,0,\n", "`id` is empty at d.csv, line 5"),
        (CLEAN.replace("30", "3O"), "`3O` is not a number: row `7`, column `y` (d.csv, line 3)"),
        (CLEAN.replace("30", "NA"), "empty feature cell: row `7`, column `y`"),
        (CLEAN.replace("30", "inf"), "not a finite number"),
        (CLEAN.replace("kind", "x"), "two columns called `x`"),
        ("1.5,2.5\n3,4\n", "add a header row"),
        ("id,x,y,kind\n", "has no rows"),
        ("\n\n", "is empty"),
    ],
)
def test_what_cannot_be_read_is_named(folder, content, words):
    (folder / "d.csv").write_text(content)
    with pytest.raises(kc.Error) as caught:
        read("d.csv")
    assert words in str(caught.value)


@pytest.mark.parametrize("name", ["d.xlsx", "d.parquet", "d.csv"])
def test_a_damaged_file_is_an_error(folder, name):
    (folder / name).write_bytes(np.random.default_rng(0).bytes(3000))
    with pytest.raises(kc.Error, match=name):
        read(name)


def test_another_column_settles_an_ambiguous_one(folder):
    (folder / "d.csv").write_text("id;x;y;kind\na;1.234;2,5;u\nb;5;1,125;u\n")
    assert read("d.csv")[1] == [[1234, 2.5], [5, 1.125]]


def test_a_late_decimal_is_not_lost(folder):
    (folder / "d.csv").write_text("x\n" + "1\n" * 60_000 + "1.6\n")
    assert kc.compile('data "d.csv"\nfeatures x').model.metric.points[-1, 0] == 1.6


def test_frames_and_arrays_agree_and_are_left_alone():
    columns = {"x0": [0.0, 1.0, 5.0], "x1": [2, 0, 1]}
    array = np.asfortranarray(np.column_stack(list(columns.values())))
    array.flags.writeable = False
    frame = pd.DataFrame(columns, index=[7, 8, 9])
    for data in (
        columns,
        frame,
        pl.DataFrame(columns),
        pl.LazyFrame(columns),
        array,
        array.tolist(),
        scipy.sparse.coo_array(array),
    ):
        model = kc.compile("features all\nTogether(x1 < 2)", data=data).model
        assert (model.metric.coordinates.tolist(), model[MustLinks].b.tolist()) == (array.tolist(), [2])
    assert frame.equals(pd.DataFrame(columns, index=[7, 8, 9]))


def test_typed_columns_of_a_frame():
    frame = pd.DataFrame({
        "flag": [True, False, True],
        "group": pd.Categorical(["a", None, "a"]),
        "count": pd.array([1, None, 1], "Int64"),
        "when": pd.to_datetime(["2024-01-05", None, "2024-01-05"]),
        "friend": [2, np.nan, np.nan],
    })  # fmt: skip
    for rule in (
        "Together(flag = true)",
        "TogetherBy(group)",
        "Together(count = 1)",
        'Together(when = "2024-01-05")',
        "for p in rows { ML(p, p.friend) }",
    ):
        assert kc.compile(rule, data=frame).must_link.tolist() == [[0, 2]], rule


@pytest.mark.parametrize(
    "data",
    [
        3,
        {"a": [1], "b": [1, 2]},
        [[1], [1, 2]],
        np.zeros((2, 2, 2)),
        np.zeros((0, 2)),
        [["a"]],
        [1j],
        [1e200],
    ],
)
def test_what_is_not_a_table_is_an_error(data):
    with pytest.raises(kc.Error):
        kc.compile("", data=data)


@pytest.mark.parametrize(
    "text",
    [
        'name,x\n"Smith, J",1\n"Doe, K",2\nz,3\n',
        ",name,x\n0,a,1\n1,b,2\n2,c,3\n",
        "tags,x\na|b|c,1\nd;e;f,2\nz,3\n",
        "Homes, by street, 2026\nname;x\nSmith, J, jr;1\nDoe, K;2\nz;3\n",
    ],
)
def test_the_header_is_found_when_no_column_is_named(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    table = kc.compile("", data=tmp_path / "t.csv").program.table
    assert table.column("x").numbers.tolist() == [1, 2, 3]


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
def test_truth_values_are_numbers_and_words(frame):
    data = frame({"flag": [True, False, True]})
    for rule in ("Apart(flag = TRUE)", "Apart(flag = 1)", "Apart(flag != false)"):
        problem = kc.compile(f"features all; {rule}", data=data)
        assert problem.cannot_link.tolist() == [[0, 2]]
    assert problem.model.metric.points.tolist() == [[1], [0], [1]]


def test_masked_cells_are_empty():
    cells = np.ma.masked_equal([1, -999, 3], -999)
    for data in (cells, {"x0": cells}):
        assert kc.compile("features x0; missing drop", data=data).verify([0, 0, 0]).sse == 2


def test_a_column_of_lists_is_refused():
    with pytest.raises(kc.Error, match="one cell in each row"):
        kc.compile("features x", data={"x": [[1, 2], [3]]})
