"""A folder's files give Dask the values that one process reads from their rows."""

import gzip

import numpy as np
import polars as pl
import pytest

import knowclust as kc
from knowclust.distributed import sources
from knowclust.distributed.sources import Folder

PROGRAM = 'data "unused" id id\nfeatures x\nclusters 2\n'
ROWS = [(f"r{i}", i % 10, 1000 + 25 * i) for i in range(120)]
LABELS = np.arange(120) % 2

pytestmark = pytest.mark.usefixtures("spread")


def lines(rows, form="{},{},{}", header="id,x,w"):
    return "\n".join([header, *(form.format(*row) for row in rows), ""])


def verdict(data, rules="Capacity(w, 1000)"):
    result = kc.compile(PROGRAM + rules, data).verify(LABELS)
    return pytest.approx(result.sse), [(violation.message, violation.miss) for violation in result.violations]


def folder_of(path, files):
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Folder.of(path)


THOUSANDS = [(name, x, f"{w // 1000}.{w % 1000:03}") for name, x, w in ROWS]
FOLDERS = {
    "rows end in a separator": {"a.csv": lines(ROWS, "{},{},{},")},
    "a title": {"a.csv": "Made in May\n\n" + lines(ROWS)},
    "another order": {"a.csv": lines(ROWS[:50]), "b.csv": lines(ROWS[50:], "{2},{0},{1}", "W,id,x")},
    "thousands that another file's unused column settles": {
        "a.csv": lines(THOUSANDS[:50], "{};{};{};1", "id;x;w;z"),
        "b.csv": lines(THOUSANDS[50:], "{};{};{};0,5", "id;x;w;z"),
    },
    "other programs' folders": {
        name: lines(ROWS) for name in ("a.csv", ".ipynb_checkpoints/a.csv", "_temporary/0/a.csv")
    },
    "gzip": {"a.csv": lines(ROWS[:50]), "b.csv.gz": gzip.compress(lines(ROWS[50:]).encode())},
    "brackets": {"a1.csv": lines(ROWS[:50]), "a[1].csv": lines(ROWS[50:])},
    "utf-16": {"a.csv": lines(ROWS).encode("utf-16")},
}


@pytest.mark.parametrize("name", FOLDERS)
def test_text_files(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sources, "PARTITION_BYTES", 700)
    clean = pl.DataFrame(ROWS, ["id", "x", "w"], orient="row")
    assert verdict(folder_of(tmp_path, FOLDERS[name])) == verdict(clean)


def test_parquet_with_long_keys_and_columns_in_folder_names(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PARTITION_BYTES", 700)
    keys = [None if i == 3 else 10**17 + i % 2 for i in range(120)]
    clean = pl.DataFrame(ROWS, ["id", "x", "w"], orient="row").with_columns(key=pl.Series(keys))
    for year, rows in ((2023, clean[:61]), (2024, clean[61:])):
        (tmp_path / f"year={year}").mkdir()
        rows.write_parquet(tmp_path / f"year={year}" / "a[1].parquet", row_group_size=30)
    rules = "TogetherBy(key)\neach cluster: count(year = 2023) <= 30"
    expected = verdict(clean.with_columns(year=pl.Series([2023] * 61 + [2024] * 59)), rules)
    assert verdict(Folder.of(tmp_path), rules) == expected and len(expected[1]) == 1


def test_one_partition_shows_the_order_of_dates_for_all(tmp_path):
    days = [(name, x, "25/01/2024" if name == "r100" else "03/02/2024") for name, x, _ in ROWS]
    rules = 'each cluster: count(w < "2024-02-15") <= 5'
    folder = folder_of(tmp_path, {"a.csv": lines(days[:50]), "b.csv": lines(days[50:])})
    assert verdict(folder, rules) == verdict(pl.DataFrame(days, ["id", "x", "w"], orient="row"), rules)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a.csv": lines(THOUSANDS, "{};{};{}", "id;x;w")}, "could have a thousands separator"),
        ({"a.csv": lines(ROWS[:50]), "b.csv": lines(ROWS[50:], "{},{}", "id,x")}, "has no column `w`"),
        ({"a.csv": lines(ROWS), "b.csv.bz2": "BZh"}, "not a format that knowclust reads"),
        ({"a.csv": lines([*ROWS[:-1], ("z", 1, "#REF!")])}, "spreadsheet's error"),
    ],
)
def test_messages(tmp_path, files, words):
    with pytest.raises(kc.Error, match=words):
        verdict(folder_of(tmp_path, files))
