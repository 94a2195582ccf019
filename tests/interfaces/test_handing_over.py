"""What the summary, the report and `--violations` tell the person who receives a result."""

import re

import numpy as np
import polars as pl
import pytest

import knowclust as kc

PUPILS = "pupil,x,kg,friend,was\nana,0,1,di,A\nbo,1,2,ana,A\ncy,2,3,ed,B\ndi,10,4,,B\ned,11,5,di,B\nflo,12,6,ana,B\n"
PROGRAM = """# Two <b>classes</b>. The rest is private.
data "pupils.csv" id pupil
features x
clusters 2
previous was
Together(ana, bo, cy); Balanced()
for p in rows {
  soft 2: WithOneOf(p, p.friend)
}
soft: Capacity(kg, 5)
"""


@pytest.fixture
def program(folder):
    (folder / "pupils.csv").write_text(PUPILS)
    (folder / "p.kc").write_text(PROGRAM)
    return folder / "p.kc"


def test_every_unmet_wish_has_a_row(command, program):
    assert command("run", "p.kc", "--violations", "v.csv").exit_code == 0
    found = pl.read_csv("v.csv")
    assert found.select("kind", "for", "message", "miss", "weight", "line").rows() == [
        ("soft", "ana", "ana is in cluster A; di is in cluster B", 1, 2, 8),
        ("soft", "cy", "cy is in cluster A; ed is in cluster B", 1, 2, 8),
        ("soft", "flo", "flo is in cluster B; ana is in cluster A", 1, 2, 8),
        ("soft", None, "in cluster A, sum(kg) is 6, which is 1 over", pytest.approx(1 / 3.5), 1, 10),
        ("soft", None, "in cluster B, sum(kg) is 15, which is 10 over", pytest.approx(10 / 3.5), 1, 10),
    ]
    result = kc.load(program).solve()
    assert result.unmet()["message"].to_list() == found["message"].to_list()
    assert (found["miss"] * found["weight"]).sum() == pytest.approx(
        sum(v.miss for v in result.soft_violations)
    )


def test_broken_rules_have_rows_and_no_input_is_written_over(command, program, folder):
    (folder / "l.csv").write_text("cluster\nA\nB\nC\nC\nC\nC\n")
    done = command("verify", "p.kc", "--labels", "l.csv", "--violations", "v.csv")
    hard = pl.read_csv("v.csv").filter(kind="hard")
    assert done.exit_code == 1 and set(hard["rule"]) == {"clusters 2", "Together(ana, bo, cy)", "Balanced()"}
    assert hard.filter(line=6, rule="Together(ana, bo, cy)")["rows"].to_list() == ["ana; bo; cy"]
    assert "the number of clusters is 3" in done.stdout and "size is 4, which is 2 over" in done.stdout
    for wrong in ("l.csv", "pupils.csv", "v.pdf"):
        assert command("verify", "p.kc", "--labels", "l.csv", "--violations", wrong).exit_code == 2


def test_the_summary_and_the_report_have_one_order(command, program, folder):
    done = command("run", "p.kc", "--report", "r.html")
    page = (folder / "r.html").read_text()
    assert "<h1>Two &lt;b&gt;classes&lt;/b&gt;</h1>" in page and "private" not in page
    assert "<td>cy</td><td>B</td><td>A</td>" in page
    for told in (done.stdout, re.sub(r'src="[^"]*"', "", page.partition("<body>")[2])):
        marks = [
            "3 rows each",
            "1 row moved, 3 of 7 wishes met",
            "achieved",
            "all rows",
            "flo is in",
            "route",
        ]
        places = [told.index(mark) for mark in marks]
        assert places == sorted(places)


def test_many_small_clusters_are_shown_by_their_sizes(folder):
    labels = np.r_[np.arange(2000), np.arange(500), np.arange(20)]
    result = kc.compile("points 2520; MaxSize(3)").verify(labels)
    rows = [line.split() for line in str(result).splitlines()]
    assert len(rows) < 20 and all(row in rows for row in (["1", "1,500", "1,500"], ["3", "20", "60"]))
    result.write_report("r.html")
    assert (folder / "r.html").read_text().count("<details") <= 30


def test_unknown_names_what_the_closest_attempt_broke(folder):
    problem = kc.compile(
        "features x; clusters 2; MinSize(1); Capacity(kg, 10)", {"x": [0, 1, 2], "kg": [6, 6, 6]}
    )
    result = problem.solve("kmeans", effort=0.1)
    assert result.status == "unknown" and result.labels is None and not result and not result.violations
    assert [violation.text for violation in result.near_miss.violations] == ["Capacity(kg, 10)"]
    assert problem.verify(result.near_miss.labels).violations == result.near_miss.violations
    assert result.to_dict()["near_miss"]["violations"] and len(result.unmet()) == 1
    result.write_report("r.html")
    for told in (str(result), (folder / "r.html").read_text()):
        assert "sum(kg) is 12, which is 2 over" in told and "soft:" in told


def test_a_row_that_is_not_where_it_is_pinned_is_named():
    result = kc.compile("points a, b, c; Pin(0, a, c)").verify([0, 0, 1])
    assert result.unmet()["rows"].to_list() == ["c"] and "c is in cluster 1" in str(result)


def test_a_fleet_is_told_by_name_with_what_is_left_out(folder):
    rules = 'features x; clusters any from "vans" id van; optional rows; each cluster: sum(kg) <= cluster.kg'
    tables = {"vans": {"van": ["red", "blue", "old"], "kg": [10, 4, 1]}}
    problem = kc.compile(rules, {"x": [0, 1, 5, 9], "kg": [4, 5, 3, 50]}, tables=tables)
    result = problem.verify(["red", "red", "blue", "-1"])
    result.write_report("r.html")
    for told in (str(result), (folder / "r.html").read_text()):
        assert all(
            words in told for words in ("2 of 3 possible", "1 row left out", "9 of 10", "90% of its", "old")
        )
    assert result.profile()["x"].to_list() == [0.5, 5] and result.to_frame()["cluster"][3] == "-1"


def test_a_table_of_polygons_is_drawn_as_shapes():
    shapely, geopandas = map(pytest.importorskip, ("shapely", "geopandas"))
    squares = [shapely.box(x, y, x + 1, y + 1) for x in range(3) for y in range(3)]
    result = kc.compile("Connected()", geopandas.GeoDataFrame(geometry=squares)).verify(
        [0] * 4 + [1] + [0] * 4
    )
    assert "All connected" in str(result)
    cells, outlines, *_ = result.plot().axes[0].collections
    assert len(cells.get_paths()) == 9 and [len(path.to_polygons()) for path in outlines.get_paths()] == [
        2,
        1,
    ]
