"""A table gives the same values in every format, and `--table` gives them back."""

import csv
import datetime
import gzip
import json
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import knowclust as kc
from knowclust.compiler.tables.frames import as_table
from knowclust.compiler.tables.keys import Keys
from knowclust.outputs.label_files import table_file

WORDS = [
    "Łódź",
    "a, b",
    'say "hi"',
    '5" pipe',
    "two\nlines",
    "a;b",
    "tab\there",
    "NA",
    "=1+1",
    "-x",
    "@me",
    "007",
]
DAY = datetime.datetime(2024, 1, 5)


def random_columns(seed, n=12):
    rng = np.random.default_rng(seed)
    columns = {
        "small": rng.integers(-50, 5000, n).tolist(),
        "real": [float(f"{value:.14g}") for value in rng.normal(size=n) * 10.0 ** rng.integers(-12, 12)],
        "money": (rng.integers(0, 10**6, n) / 1000).tolist(),
        "key": (10**17 + rng.integers(0, 4, n)).tolist(),
        "flag": (rng.random(n) < 0.5).tolist(),
        "word": ["plain", *rng.choice(WORDS, n - 1).tolist()],
        "code": [f"+{value}.10" for value in rng.integers(0, 9, n)],
        "day": [DAY.date() + datetime.timedelta(int(days)) for days in rng.integers(0, 400, n)],
        "moment": [DAY + datetime.timedelta(hours=int(hours)) for hours in rng.integers(0, 5, n) * 12],
    }
    for cells in columns.values():
        for row in rng.integers(1, n, rng.integers(0, 3)):
            cells[row] = None
    return {"id": [f"r{row}" for row in range(n)], "x": rng.integers(0, 99, n).tolist()} | columns


def save(columns, path):
    """With other writers than the product's."""
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    if path.suffix == ".parquet":
        pq.write_table(pa.table(columns), path)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([str(c) if isinstance(c, int) and c > 2**53 else c for c in row])
        for cell in (cell for row in book.active for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
        book.save(path)
    elif path.suffix in (".json", ".jsonl"):
        records = [json.dumps(dict(zip(rows[0], row, strict=True)), default=str) for row in rows[1:]]
        path.write_text("\n".join(records) if path.suffix == ".jsonl" else f"[{','.join(records)}]")
    else:
        with (gzip.open if path.suffix == ".gz" else open)(path, "wt", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(rows)
    return path


def values(table):
    """What rules can see of each column: its gaps, which cells are equal, and its numbers, times or text."""
    seen = {}
    for name in table.names:
        column = table.column(name)
        codes = Keys(column).codes.tolist()
        if name in ("day", "moment"):
            cells = table.measures(column).tolist()
        else:
            cells = (
                column.texts() if name in ("id", "word", "key", "code") else table.numbers(column).tolist()
            )
        seen[name] = column.empty.tolist(), [codes.index(code) for code in codes], list(map(str, cells))
    return seen


def expected_values(columns):
    def seen(name, cell):
        if name in ("id", "word", "key", "code"):
            return "" if cell is None else str(cell)
        if cell is not None and name in ("day", "moment"):
            cell = np.datetime64(cell, "us").astype(np.int64) / 1e6
        return str(np.nan if cell is None else float(cell))

    return {
        name: (
            [cell is None for cell in cells],
            [cells.index(cell) for cell in cells],
            [seen(name, cell) for cell in cells],
        )
        for name, cells in columns.items()
    }


@pytest.mark.parametrize("seed", range(15))
def test_every_format_gives_the_same_values(tmp_path, seed):
    columns = random_columns(seed)
    arrow = pa.table(columns)
    backed_by_arrow = arrow.to_pandas(types_mapper=pd.ArrowDtype)
    objects = pd.DataFrame({name: pd.Series(cells, dtype=object) for name, cells in columns.items()})
    sources = {
        "dict": columns,
        "arrow": arrow,
        "polars": pl.DataFrame(columns),
        "pandas on arrow": backed_by_arrow,
        "pandas objects": objects,
        "pandas nullable": pd.DataFrame({name: pd.array(cells) for name, cells in columns.items()}),
        "pandas categories": objects.astype("category"),
    }
    for ending in ("csv", "tsv", "csv.gz", "parquet", "xlsx", "json", "jsonl"):
        sources[ending] = save(columns, tmp_path / f"t.{ending}")
    for name, source in sources.items():
        assert values(as_table(source)) == expected_values(columns), name


@pytest.mark.parametrize("seed", range(4))
def test_dask_gives_the_same_values(tmp_path, seed):
    dd = pytest.importorskip("dask.dataframe")
    from knowclust.distributed.sources import Folder, frame_of, source_of

    columns = random_columns(seed)
    sources = [dd.from_pandas(pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype), npartitions=3)]
    for ending in ("csv", "tsv", "parquet"):
        (folder := tmp_path / ending).mkdir()
        save({name: cells[:7] for name, cells in columns.items()}, folder / f"part-2.{ending}")
        save({name: cells[7:] for name, cells in reversed(columns.items())}, folder / f"part-10.{ending}")
        sources.append(Folder.of(folder))
    for source in sources:
        parts = source_of(source, ["id"]).partitions(list(columns))
        rows = pl.concat(frame_of(part.compute(scheduler="sync"), list(columns)) for part in parts)
        assert values(as_table(rows)) == expected_values(columns)


def cells_of(path):
    """With other readers than the product's."""
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pydict()
    if path.suffix == ".xlsx":
        rows = list(openpyxl.load_workbook(path).active.values)
    else:
        with path.open(encoding="utf-8", newline="") as file:
            rows = list(csv.reader(file, delimiter="\t" if path.suffix == ".tsv" else ","))
    return {name: list(cells) for name, *cells in zip(*rows, strict=True)}


def write_back(source, target):
    table = as_table(source)
    table_file(target, table).with_column("cluster", np.zeros(table.n, int)).write()
    return target


@pytest.mark.parametrize("seed", range(4))
def test_a_table_comes_back_unchanged(tmp_path, seed):
    columns, endings = random_columns(seed), ("csv", "tsv", "parquet", "xlsx")
    for ending in endings:
        source = save(columns, tmp_path / f"in.{ending}")
        given, back = cells_of(source), cells_of(write_back(source, tmp_path / f"out.{ending}"))
        if ending in ("csv", "tsv"):
            given["word"] = ["'" * cell.startswith(("=", "-", "@")) + cell for cell in given["word"]]
        assert back.pop("cluster") and back == given, ending
        for other in ("parquet", "xlsx") + ("tsv",) * (ending != "tsv"):
            expected = expected_values(columns)
            back = values(as_table(write_back(source, tmp_path / f"other.{other}")))
            if other == "tsv":
                back["word"][2][:] = [cell.removeprefix("'") for cell in back["word"][2]]
            assert back.pop("cluster") and back == expected, (ending, other)


PROGRAM = 'data "{}" id id\nfeatures x\nclusters 2\n'
TYPED = {
    "id": pa.array([10**17 + 1, 10**17 + 2, 10**17 + 3]),
    "x": pa.array([0.1, 0.7, 9], pa.float32()),
    "phone": ["+4412345", "250.10", "NA"],
    "price": [Decimal("250.10"), None, Decimal("3.00")],
    "count": pa.array([1, None, 3], pa.int16()),
    "ratio": [0.1 + 0.2, float("inf"), None],
    "day": [DAY.date(), None, DAY.date()],
    "zoned": pa.array([DAY] * 3, pa.timestamp("us", "Europe/Warsaw")),
    "wait": [datetime.timedelta(hours=30), None, datetime.timedelta(seconds=5)],
    "cluster": ["old", "old", "new"],
}


def run_with_table(command, folder, columns, target):
    pq.write_table(pa.table(columns), "in.parquet")
    (folder / "p.kc").write_text(PROGRAM.format("in.parquet"))
    return command("run", "p.kc", "--table", target)


def test_parquet_keeps_every_type(command, folder):
    columns = TYPED | {"list": [[1], [], None], "bytes": [b"\xff", b"", None], "record": [{"a": 1}] * 3}
    assert run_with_table(command, folder, columns, "out.parquet").exit_code == 0
    given, back = pl.read_parquet("in.parquet"), pl.read_parquet("out.parquet")
    assert back["cluster"].to_list() == [0, 0, 1]
    back = back.drop("cluster").rename({"cluster_before": "cluster"})
    assert back.schema == given.schema and back.equals(given)


def test_a_sheet_gets_text_for_what_it_cannot_hold(command, folder):
    assert run_with_table(command, folder, TYPED, "out.xlsx").exit_code == 0
    back = cells_of(folder / "out.xlsx")
    assert back["id"] == [str(10**17 + row) for row in (1, 2, 3)]
    assert (back["x"], back["phone"], back["price"]) == ([0.1, 0.7, 9], TYPED["phone"], [250.1, None, 3])
    assert (back["ratio"], back["day"], back["wait"]) == (
        [0.1 + 0.2, "inf", None],
        [DAY, None, DAY],
        TYPED["wait"],
    )
    assert back["zoned"] == ["2024-01-05 01:00:00+01:00"] * 3


@pytest.mark.parametrize(
    ("extra", "target", "words"),
    [
        ({"essay": ["", "x" * 40_000, ""]}, "out.xlsx", "position 1 of column `essay` has more characters"),
        ({"list": [[1], [], None]}, "out.csv", "column `list` holds lists"),
        ({"bytes": [b"\xff"] * 3}, "out.xlsx", "column `bytes` holds lists, records or bytes"),
        ({}, "out.ods", "does not write .ods"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_before_the_search(
    command, folder, monkeypatch, extra, target, words
):
    monkeypatch.setattr(kc.Problem, "solve", lambda *_, **__: pytest.fail("searched"))
    done = run_with_table(command, folder, TYPED | extra, target)
    assert done.exit_code == 2 and words in done.stderr and not (folder / target).exists()


def test_padded_headings_come_back_as_they_were(folder):
    for ending in ("csv", "parquet", "xlsx"):
        source = save({" id": ["a", "b"], "x ": [1, 2]}, folder / f"in.{ending}")
        assert list(cells_of(write_back(source, folder / f"out.{ending}"))) == [" id", "x ", "cluster"]


def test_text_becomes_numbers_only_where_they_print_the_same(folder):
    (folder / "t.csv").write_text("n;price;comma;phone;room\n1;2.50;0,5;+44;1.1\n20;3.10;12;+1;1.10\n")
    assert cells_of(write_back(folder / "t.csv", folder / "t.parquet")) == {
        "n": [1, 20],
        "price": [Decimal("2.50"), Decimal("3.10")],
        "comma": [0.5, 12],
        "phone": ["+44", "+1"],
        "room": ["1.1", "1.10"],
        "cluster": [0, 0],
    }


@pytest.mark.parametrize("encoding", ["cp1250", "cp1252", "utf-16", "utf-8-sig"])
def test_a_text_file_keeps_its_encoding(command, folder, encoding):
    names = ["Łódź", "Płock", "Gdańsk"] if encoding != "cp1252" else ["Zoë", "André", "Größe"]
    rows = [f"{name};{x}" for name, x in zip(names, (0, 1, 9), strict=True)]
    (folder / "t.csv").write_text("id;x\n" + "\n".join(rows), encoding)
    (folder / "p.kc").write_text(PROGRAM.format("t.csv"))
    assert command("run", "p.kc", "--table", "o.csv", "--out", "l.csv").exit_code == 0
    assert (folder / "o.csv").read_text(encoding) == f"id;x;cluster\n{rows[0]};0\n{rows[1]};0\n{rows[2]};1\n"
    assert command("verify", "p.kc", "--labels", "l.csv").exit_code == 0
    done = command("run", "p.kc", "--table", "o.xlsx")
    assert ('encoding "cp1252"' in done.stderr) == encoding.startswith("cp") == (done.exit_code == 2)
    (folder / "p.kc").write_text(PROGRAM.format("t.csv").replace("id id", f'id id encoding "{encoding}"'))
    assert command("run", "p.kc", "--table", "o.xlsx").exit_code == 0
    assert cells_of(folder / "o.xlsx")["id"] == names
    assert command("verify", "p.kc", "--labels", "o.csv").exit_code == 0


def test_outputs_never_take_the_place_of_what_they_are_not(command, folder):
    (folder / "t.csv").write_text("id,x\na,0\nb,1\nc,9\n")
    (folder / "p.kc").write_text(PROGRAM.format("t.csv"))
    (folder / "T2.csv").hardlink_to("t.csv")  # Another name for the file, as where case is ignored.
    save({"id": list("abc"), "cluster": [0, 0, 1]}, folder / "l.xlsx").rename("l.xlsm")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    for arguments, words in [
        ("run p.kc --out T2.csv", "is an input"),
        ("run p.kc --out o.csv --table O.csv", "is another output"),
        ("run p.kc --out x.pq", "does not write .pq"),
        ("run p.kc --summary x.json", "does not write .json"),
        ("check p.kc --out x.ods", "does not write .ods"),
        ("repair p.kc --labels l.xlsm --out l.xlsm", "does not write .xlsm"),
    ]:
        done = command(*arguments.split())
        assert done.exit_code == 2 and words in done.stderr, arguments
    assert before == {file: file.read_bytes() for file in folder.iterdir()}
