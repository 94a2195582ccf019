"""A short program or a small file that stands for huge work is refused, within 4 GB of memory."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import knowclust as kc
from knowclust.compiler.tables import shapes

LADDER = "points 3\nrule R0() { }\n" + "".join(f"rule R{i + 1}() {{ R{i}(); R{i}() }}\n" for i in range(60))
CASES = {
    "brackets": ("check", "(" * 5000 + "ML(a, b)" + ")" * 5000, "nested more than 100 deep"),
    "points": ("check", "points 99999999999999", "more than 100,000,000 rows"),
    "recursion": ("check", "rule R(p) { R(p) }\nR(a)", "calls itself"),
    "double loop": (
        "check",
        "points 200000\nfor p in rows { for q in rows { ML(p, q) or CL(p, 0) } }",
        "the limit is 30,000,000",
    ),
    "pairs": ("compile --to pairs", "points 100000\nApart(rows)", "4,999,950,000"),
    "calls": ("check", LADDER + "R60()", "more than 20,000 statements"),
    "arithmetic": ("check", "points 9\nMaxSize(" + " + ".join("k" * 1000) + ")", "100 steps of arithmetic"),
    "graph": ("check", 'pairs "vast.col"', "from 1 to 1000000"),
    "stray cell": ("check", 'data "stray.xlsx"', "17179869184 cells requested, max 100000000"),
    "edges": ("check", 'data "pile.csv"; features x, y; Connected()', "the limit is 100,000,000"),
    "sites": ("check", 'points 9; clusters 2 from "sites.csv"', "the limit is 1,000,000"),
    "ragged": ("check", 'data "ragged.csv"', "not enough memory"),
}
CAPPED = """
import json, resource, sys
from click.testing import CliRunner
from knowclust.cli.main import kc
resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, -1))
runs = (CliRunner().invoke(kc, arguments, catch_exceptions=False) for arguments in json.loads(sys.argv[1]))
print(json.dumps([(done.exit_code, done.stderr) for done in runs]))
"""


def sheet_with_far_cell(path, text):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", 1, 2, 3])
        sheet.write(1_048_575, 16_383, text, book.add_format({"bold": True}))


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
def test_input_past_a_limit_exits_2(folder, monkeypatch):
    (folder / "vast.col").write_text("p edge 10000000 1\ne 1 2\n")
    (folder / "ragged.csv").write_text(",".join(f"c{i}" for i in range(20_000)) + "\n1,2" * 50_000)
    (folder / "pile.csv").write_text("x,y\n" + "0,1\n" * 20_000)
    (folder / "sites.csv").write_text("x\n" + "1\n" * 1_000_001)
    sheet_with_far_cell("stray.xlsx", "oops")
    for name, (_, text, _) in CASES.items():
        (folder / f"{name}.kc").write_text(text)
    for pool in ("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"):  # Each thread's stack counts against the cap.
        monkeypatch.setenv(pool, "2")
    calls = json.dumps([[*command.split(), f"{name}.kc"] for name, (command, _, _) in CASES.items()])
    answers = json.loads(subprocess.check_output([sys.executable, "-c", CAPPED, calls], timeout=300))
    for (name, (_, _, words)), (code, message) in zip(CASES.items(), answers, strict=True):
        assert code == 2 and words in message, name


def test_a_cell_that_is_only_formatted_does_not_make_a_sheet_large(folder):
    sheet_with_far_cell("formatted.xlsx", None)
    assert len(kc.compile('data "formatted.xlsx"').ids) == 3


def test_parquet_is_measured_before_it_is_read(folder, monkeypatch):
    pl.DataFrame({"x": [0] * 100, "y": [0] * 100}).write_parquet("t.parquet")
    monkeypatch.setattr("knowclust.compiler.tables.table.MAX_CELLS", 199)
    with pytest.raises(kc.Error, match="spans 100 rows and 2 columns"):
        kc.compile('data "t.parquet"')


def test_rule_calls_are_also_counted_over_the_whole_program(monkeypatch):
    monkeypatch.setattr("knowclust.compiler.program.MAX_PROGRAM_STEPS", 300)
    assert kc.compile(LADDER + "R6()\n" * 2).program.n == 3
    with pytest.raises(kc.Error, match="the program's rule calls expand"):
        kc.compile(LADDER + "R6()\n" * 3)


@pytest.mark.parametrize("line", ["scores", "distances", "adjacent"])
def test_a_vast_matrix_is_refused_before_it_is_copied(line):
    matrix = np.broadcast_to(np.True_, (10_001, 10_001))
    with pytest.raises(kc.Error, match="the limit is 100,000,000"):
        kc.compile(f'points 10001; clusters 2; {line} "m"', tables={"m": matrix})


def test_shapes_that_all_overlap_are_refused(monkeypatch):
    import geopandas
    import shapely

    monkeypatch.setattr(shapes, "MAX_NEAR_SHAPES", 1000)
    frame = geopandas.GeoDataFrame(geometry=shapely.box(np.arange(60), 0, 99, 1))
    with pytest.raises(kc.Error, match="bounding boxes that meet"):
        kc.compile("clusters 2; Connected()", data=frame)
