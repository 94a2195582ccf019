"""Workbooks are read cell by cell, as their users see them."""

import datetime
import gzip
import struct
import zipfile
from pathlib import Path

import odfdo
import openpyxl
import pytest
import xlsxwriter

import knowclust as kc
from knowclust.compiler.tables.frames import as_table

pytestmark = pytest.mark.usefixtures("folder")


def workbook(cells, edit=lambda book, sheet: None):
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet("Old")
        sheet.write_column(0, 0, ["id", *"pqrs"])
        sheet.write_column(0, 1, ["x", 0, 1, 8, 9])
        sheet.write_column(0, 2, ["v", *cells])
        edit(book, sheet)


def links(rule, options=""):
    return kc.compile(f'data "t.xlsx" id id {options}\nfeatures x\n{rule}').must_link.tolist()


def test_the_visible_sheet_is_read_unless_another_is_named():
    def add_current(book, old, names=("id", "x", "v")):
        sheet = book.add_worksheet("Current")
        for at, row in enumerate([names, ("p", 1, "u"), ("q", 2, "w"), ("r", 3, "u")]):
            sheet.write_row(at, 0, row)
        sheet.activate()
        old.hide()

    workbook("uuwz", add_current)
    assert (links("TogetherBy(v)"), links("TogetherBy(v)", 'sheet "old"')) == ([[0, 2]], [[0, 1]])
    with pytest.raises(kc.Error, match="did you mean `Current`"):
        links("", 'sheet "Curent"')
    workbook("uuwz", lambda book, old: add_current(book, old, "abc"))
    with pytest.raises(kc.Error, match='sheet "Old"'):
        links("")


def test_every_row_of_a_merged_range_has_its_value():
    workbook(["u"], lambda _, sheet: sheet.merge_range("C3:C5", "w"))
    assert links("TogetherBy(v)") == [[1, 2], [1, 3], [2, 3]]


def test_merged_ranges_in_an_opendocument_sheet():
    table = odfdo.Table("Sheet")
    rows = [["Families"], [], ["id", "v", "w"], ["p", "u", 1], ["q", "t"], ["r"], ["s", "z", 2]]
    table.set_values(rows, "B2")
    for merged in ("B2:D2", "C6:D7"):
        table.set_span(merged)
    table.append_row(odfdo.Row(repeated=1_000_000))  # As LibreOffice ends a sheet.
    document = odfdo.Document("spreadsheet")
    document.body.clear()
    document.body.append(table)
    document.save("t.ods")
    read = as_table("t.ods")
    assert {name: "".join(read.column(name).texts()) for name in read.names} == {
        "id": "pqrs",
        "v": "uttz",
        "w": "1tt2",
    }
    workbook([])
    with pytest.raises(kc.Error, match=r"cannot read t\.ods as a workbook"):
        as_table(Path("t.xlsx").replace("t.ods"))


def test_an_error_cell_matters_only_in_a_column_that_is_used():
    workbook("uuww", lambda _, sheet: sheet.write_formula("C4", "=1/0", None, "#DIV/0!"))
    assert links("") == []
    with pytest.raises(kc.Error, match=r"`#DIV/0!` is a spreadsheet's error.*cell C4"):
        links("TogetherBy(v)")
    assert links('empty "#DIV/0!" in v\nTogetherBy(v)') == [[0, 1]]


def test_a_formula_needs_its_result():
    workbook([5, 5, "=B4*2", 0])  # Its writer stores 0.
    with pytest.raises(kc.Error, match=r"never calculated.*cell C4"):
        links("Together(v > 1)")
    openpyxl.load_workbook("t.xlsx").save("t.xlsx")  # This one stores nothing.
    assert links("") == []
    with pytest.raises(kc.Error, match=r"never calculated.*cell C4"):
        links("Together(v > 1)")
    Path("t.xlsx.gz").write_bytes(gzip.compress(Path("t.xlsx").read_bytes()))
    with pytest.raises(kc.Error, match=r"never calculated.*cell C4"):
        as_table("t.xlsx.gz").column("v")
    workbook([], lambda _, sheet: [sheet.write_formula(row, 2, "=B2", None, row % 2) for row in range(1, 5)])
    assert links("Together(v = 0)") == [[1, 3]]


@pytest.mark.parametrize("cells", [[], [datetime.date(2024, 1, 5), datetime.timedelta(hours=30), "x", True]])
def test_an_unused_column_is_passed_over_in_silence(command, folder, capfd, cells):
    workbook(
        cells,
        lambda book, sheet: (
            sheet.write("C3", cells[1], book.add_format({"num_format": "[h]:mm"})) if cells else None
        ),
    )
    (folder / "p.kc").write_text('data "t.xlsx" id id\nfeatures x\nclusters 2')
    done = command("run", "p.kc", "--json")
    assert (done.exit_code, done.stderr, capfd.readouterr().err) == (0, "", "")


def test_text_among_numbers():
    workbook([1e-11, "2e-11", 1.125, "NA"])
    assert as_table("t.xlsx").column("v").numbers.tolist()[:3] == [1e-11, 2e-11, 1.125]
    workbook([2400, "1.300", 1.5, 7])
    with pytest.raises(kc.Error, match=r"`1.300` could have a thousands separator.*cell C3"):
        links("Capacity(v, 3000)")


def test_a_binary_workbook():
    def record(kind, body=b""):
        return (
            (bytes([kind]) if kind < 128 else bytes([kind & 127 | 128, kind >> 7]))
            + bytes([len(body)])
            + body
        )

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    cells = [record(6, bytes(8) + text("v")), *(record(5, bytes(8) + struct.pack("<d", v)) for v in (0.5, 7))]
    rows = b"".join(record(0, struct.pack("<I", at) + bytes(21)) + cell for at, cell in enumerate(cells))
    parts = {
        "xl/workbook.bin": record(131)
        + record(156, bytes(8) + text("rId1") + text("S"))
        + record(144)
        + record(157)
        + record(132),
        "xl/_rels/workbook.bin.rels": '<Relationships><Relationship Id="rId1" Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/worksheet" Target="worksheets/sheet1.bin"/></Relationships>',
        "xl/worksheets/sheet1.bin": record(129)
        + record(148, struct.pack("<4I", 0, 2, 0, 0))
        + record(145)
        + rows
        + record(146)
        + record(130),
    }
    with zipfile.ZipFile("t.xlsb", "w") as book:
        for name, content in parts.items():
            book.writestr(name, content)
    assert as_table("t.xlsb").column("v").numbers.tolist() == [0.5, 7]
