"""Empty cells, grouping keys, undeclared ids and percentages: what is ambiguous is refused, and a line settles it."""

import json
import re

import numpy as np
import pytest
from pygments.token import Keyword

import knowclust as kc
from knowclust.grammar.formatter import format_program
from knowclust.grammar.source import Source
from knowclust.lexer import KcLexer

X = [0, 1, 2, 10, 11, 12]


def compiled(rules, cells, **keywords):
    return kc.compile(f"features x\nclusters 2\n{rules}", {"x": X, "g": cells}, **keywords)


def refusal(rules, cells, **keywords):
    with pytest.raises(kc.Error) as caught:
        compiled(rules, cells, **keywords)
    return caught.value.diagnostics[0]


def shown_lines(diagnostic):
    return re.findall(r"`([^`]+)`", diagnostic.help)


def links(rules, cells):
    """The groups of rows that must be together."""
    first = list(range(len(cells)))
    for a, b in sorted(map(sorted, compiled(rules, cells).must_link.tolist())):
        first[b] = first[a]
    groups = ("".join(str(row) for row, f in enumerate(first) if f == head) for head in sorted(set(first)))
    return " ".join(group for group in groups if len(group) > 1)


@pytest.mark.parametrize(
    "cells",
    [
        *(["u", "u", word, word, "v", "v"] for word in ("-", "NA", "n/a", "None", "NULL", "?")),
        *(["u", "u", word, word, "v", "v"] for word in ("--", "\N{EN DASH}", "nan", "n.a.")),
        [4, 4, -1, -1, 0, 0],
        [4.0, 4.0, -1.0, -1.0, 0.0, 0.0],
        ["4", "4", "-1", "-1", "0", "0"],
        ["04", "04", "NA", "NA", "0", "0"],
    ],
)
def test_a_word_for_none_is_settled_by_either_line_shown(cells):
    for rule in (
        "ApartBy(g)",
        "Labels(g)",
        "Fair(g, 1)",
        "for p in rows { Together(g = p.g) }",
        "soft: ApartBy(exact(g))",
    ):
        assert "row `2`, column `g` and row `3`" in refusal(rule, cells).message
    empty, value = shown_lines(refusal("TogetherBy(g)", cells))
    assert links(f"TogetherBy(g)\n{empty}", cells) == "01 45"
    assert links(f"{value}\nTogetherBy(g)", cells) == "01 23 45"
    assert compiled(f"TogetherBy(g)\n{empty}", cells).solve().labels.tolist() == [0, 0, 0, 1, 1, 1]


def test_all_the_words_for_none_are_named_at_once():
    cells = ["7", "7", "-", "?", "-1", "-1"]
    line = shown_lines(refusal("TogetherBy(g)", cells))[0]
    assert (line, links(f"{line}; TogetherBy(g)", cells)) == ('empty "-", "?", -1 in g', "01")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["u", "u", "-", "w", "v", "v"], "01 45"),
        ([-2, 0, -1, -1, 1, 2], "23"),
        ([0.5, 0, -1, -1, 1, 2], "23"),
        (["1", "1", "NA", "NA", "2", "3"], "01"),
        (["1", "1.0", "2.0", "2", "3", "4"], "01 23"),
        (["007", "7", "1.1", "1.10", "3", "3"], "45"),
        (["4b", "4B", "Hospital", "HOSPITAL", "c", "d"], "01 23"),
    ],
)
def test_what_is_not_ambiguous(cells, expected):
    assert links("TogetherBy(g)", cells) == expected


def test_partial_labels_with_minus_one():
    data = {"x": [0, 1, 2, 10, 11, 12, 20, 21, 22], "y": [-1, 5, -1, -1, -1, 0, -1, -1, -1]}
    result = kc.compile("features x; clusters 3; Labels(y); empty -1 in y", data).solve()
    assert result.labels.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_empty_cells_are_empty_to_every_rule_and_lines_add_up():
    cells = ["5", "-999.0", "?", "unknown", "7", "7"]
    lines = 'let code = -999; empty code in g; empty "?", UNKNOWN in G\n'
    assert links(lines + "Together(filled(g))", cells) == "045"
    assert links(lines + "Together(g < 6 or x = 12)", cells) == "05"
    assert "empty cell" in refusal(lines + "Capacity(g, 9)", cells).message
    assert "did you mean" in refusal('empty "?" in gg', cells).help


def test_an_array_keeps_its_features():
    data = np.array([[0, 0], [1, -9], [10, 5], [11, 5.0]])
    assert kc.compile("clusters 2; empty -9 in x1; missing drop", data).solve().labels.tolist() == [
        0,
        -1,
        1,
        1,
    ]


def test_a_saved_model_reads_new_rows_by_the_same_lines(tmp_path):
    rules = 'features x; clusters 2; empty -99, "?" in x; missing drop'
    kc.compile(rules, {"x": [*X, -99]}).solve().save(path := tmp_path / "model.json")
    assert kc.load_model(path).predict({"x": ["11", "-99", "?", "-98"]}).tolist() == [1, -1, -1, 0]
    entries = json.loads(path.read_text())
    for damaged in ([], {"x": 1}, {"x": [None]}, {"y": []}):
        path.write_text(json.dumps(entries | {"features": entries["features"] | {"empty": damaged}}))
        with pytest.raises(kc.Error, match="`empty` is missing or wrong"):
            kc.load_model(path)


def test_the_estimator_reads_new_rows_by_the_same_lines():
    fitted = kc.ConstrainedKMeans(2, rules="empty 99 in x0; missing mean").fit(
        np.c_[[0, 1, 2, 3, 30, 31, 99]]
    )
    assert fitted.predict([[99], [98]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    "pair", [("3.1", "3.10"), ("1e3", "1000"), ("2", "2.00"), ("7Qx4mLp2", "7QX4MLP2")], ids=str
)
def test_codes_that_would_merge_are_settled_by_either_line_shown(pair):
    cells = ["8", "8", *pair, "9", "9"]
    for rule in (
        "TogetherBy(g)  # Rooms.",
        "let c = g; TogetherBy(c)",
        "for p in rows { Together(g = p.g) }",
    ):
        found = refusal(rule, cells)
        assert found.message.startswith(f"`{pair[0]}` and `{pair[1]}` may be one value or two: row `2`")
        assert [links(line, cells) for line in shown_lines(found)] == ["01 45", "01 23 45"]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("TogetherBy(exact(g))", ""),
        ("TogetherBy(loose(g))", "012 34"),
        ("for v in values(exact(g)) { Together(g = v) }", ""),
        ("rule By(c...) { for one in c { TogetherBy(one) } }; By(loose(g))", "012 34"),
        ("Together(loose(g) = 7)", "012"),
        ("Together(exact(g) in {7.0, ab})", "23"),
        ("Together(exact(g) != ab)", "01245"),
        ("for p in rows { for q in rows { loose(p.g) = q.g implies ML(p, q) } }", "012 34"),
    ],
)
def test_exact_and_loose(rule, expected):
    assert links(rule, ["007", "7", "7.0", "ab", "AB", "c"]) == expected


def test_loose_keeps_every_digit_and_exact_compares_two_columns():
    long = ["123456789012345678", "123456789012345679", "0123456789012345679", "1", "2", "3"]
    assert links("TogetherBy(loose(g))", long) == "12"
    data = {"a": ["1.1", "1.10", "2", "3"], "b": ["1.10", "1.10", "2", "4"]}
    for condition in ("exact(a) = b", "a = exact(b)"):
        assert kc.compile(f"Together({condition})", data).must_link.tolist() == [[1, 2]]


@pytest.mark.parametrize("rule", ["ML(2, 5)", "for p in filled(mate) { ML(p, p.mate) }", 'pairs "p.csv"'])
def test_an_id_column_that_is_not_declared(folder, rule):
    (folder / "d.csv").write_text("ID,x,mate\n1,0,\n2,1,5\n3,2,\n4,10,\n5,11,\n6,12,\n")
    (folder / "p.csv").write_text("a,b,kind\n2,5,ML\n")
    with pytest.raises(kc.Error, match="may be a cell of the column `ID`, or a position") as caught:
        kc.compile(f'data "d.csv"\n{rule}')
    by_id, by_position = shown_lines(caught.value.diagnostics[0])
    assert kc.compile(f"{by_id}\n{rule}").must_link.tolist() == [[1, 4]]
    assert kc.compile(f"{by_position}\n{rule}").must_link.tolist() == [[1 if "mate" in rule else 2, 5]]


def test_an_id_column_that_cannot_mislead():
    assert kc.compile("ML(1, 2)", {"id": [0, 1, 2]}).must_link.tolist() == [[1, 2]]
    assert kc.compile("ML(1, 2)", {"id": ["a", "b", "c"]}).must_link.tolist() == [[1, 2]]
    assert kc.compile("MaxSize(2)", {"id": [1, 2, 3]}, must_link=[(1, 2)]).must_link.tolist() == [[1, 2]]
    assert kc.compile('data "d" id none', {"none": ["u", "v"]}).ids == ["u", "v"]


def test_the_sheet_and_the_encoding(folder):
    import xlsxwriter

    with xlsxwriter.Workbook(folder / "d.xlsx") as book:
        for name, ids in (("Old", "ab"), ("New year", "cd")):
            book.add_worksheet(name).write_column(0, 0, ["sheet", *ids])
    assert kc.compile('data "d.xlsx" sheet "New year" id sheet').ids == ["c", "d"]
    (folder / "d.csv").write_bytes("town,x\nKraków,1\nPłock,2\n".encode("cp1250"))
    assert kc.compile('data "d.csv" id town encoding "cp1250"').ids == ["Kraków", "Płock"]
    with pytest.raises(kc.Error, match="`id` is given twice"):
        kc.compile('data "d.csv" id town id x')


FORTY = {"g": ["u"] * 10 + ["v"] * 30, "w": [0.125] * 40}


def sizes_allowed(rules, **keywords):
    """The sizes that the first of two clusters may have, where it holds the first rows."""
    problem = kc.compile(f"clusters 2\n{rules}", FORTY, **keywords)
    allowed = [n for n in range(1, 40) if problem.verify((np.arange(40) >= n) * 1).status == "feasible"]
    return allowed[0], allowed[-1]


@pytest.mark.parametrize(
    ("rules", "params", "expected"),
    [
        ("MinSize(15%)", {}, (6, 34)),
        ("MinSize(16%)", {}, (7, 33)),
        ("each cluster: 35% < size", {}, (15, 25)),
        ("let least = 15%; rule R(n) { MinSize(n) }; R(least)", {}, (6, 34)),
        ("let least = 1; MinSize(least)", {"least": "15%"}, (6, 34)),
        ("let least = 1; MinSize(least)", {"least": ".15e2%"}, (6, 34)),
        ("Sizes(25%, 75%)", {}, (10, 10)),
        ("cluster 0: size in {10%, 20%}", {}, (4, 8)),
        ("NotMoreThanCTogether(70%, g = u)", {}, (3, 7)),
        ("for v in values(g) { cluster 0: count(g = v) <= 100% and count(g = v) >= 10% }", {}, (13, 39)),
        ("MinSize(15% * 100)", {}, (15, 25)),
        ("each cluster: sum(w) >= 50%", {}, (4, 36)),
        ("each cluster: not size < 15%", {}, (6, 34)),
        ("".join(f"MinSize({n}%); MinSize({n % 5 + 1})\n" for n in range(1, 21)), {}, (8, 32)),
    ],
    ids=range(14),
)
def test_percentages(rules, params, expected):
    assert sizes_allowed(rules, params=params) == expected


@pytest.mark.parametrize(
    ("rules", "params", "line"),
    [
        ("MaxSize(0.35)", {}, "MaxSize(35%)"),
        ("each cluster: .125 <= count(g = u)", {}, "each cluster: 12.5% <= count(g = u)"),
        ("let n = 0.07\nMinSize(n)", {}, "let n = 7%"),
        ("let n = 1\nMinSize(n)", {"n": 0.3}, "30%"),
    ],
)
def test_a_fraction_of_a_row_is_refused(rules, params, line):
    with pytest.raises(kc.Error, match="bounds a number of rows") as caught:
        kc.compile(rules, FORTY, params=params)
    assert shown_lines(caught.value.diagnostics[0]) == [line]


def test_a_conflict_suggests_another_percentage():
    assert "`MinSize(50%)` would do" in str(kc.compile("clusters 2; MinSize(60%)", FORTY).check())


@pytest.mark.parametrize(
    "rules",
    [
        "rule Empty(a, b) { CL(a, b) }; Empty(u, v)",
        "rule empty(a, b) { CL(a, b) }; empty (u, v)",
        "let empty = CL(u, v); let sheet = 2; empty and k <= sheet",
        "let empty = 3; empty -1 <= k; CL(u, v)",
        "let empty = 3; empty -1 in {2}; CL(u, v)",
        "rule exact(loose, encoding) { CL(loose, encoding) }; exact(u, v)",
    ],
)
def test_the_new_words_can_still_be_names(rules):
    assert kc.compile(rules).cannot_link.tolist() == [[0, 1]]


def test_the_new_lines_are_laid_out_and_coloured():
    text = 'DATA "d.xlsx"  ID none SHEET "A"  Encoding "cp1250"\nEMPTY "NA" ,-1,+2,x  IN a ,`b c`\n'
    tidy = 'data "d.xlsx" id none sheet "A" encoding "cp1250"\nempty "NA", -1, +2, x in a, `b c`\n'
    assert format_program(Source("t", text)) == tidy
    keywords = [text for kind, text in KcLexer().get_tokens(tidy + "Empty(id, sheet)") if kind is Keyword]
    assert keywords == ["data", "id", "sheet", "encoding", "empty"]
    for mistake in ("empty - in a", 'empty "NA"', "empty NA", "empty - 1 in a"):
        with pytest.raises(kc.Error, match='it is written `empty "NA", -1 in'):
            kc.compile(mistake)


def test_a_percentage_from_the_command_line_and_cells_written_back(command, folder):
    (folder / "d.csv").write_text("x,g\n0,-\n1,u\n2,u\n3,v\n4,v\n50,-\n")
    (folder / "p.kc").write_text(
        'data "d.csv"; features x; clusters 2; let n = 1; MinSize(n); empty "-" in g'
    )
    assert command("run", "p.kc", "--set", "n=50%", "--table", "out.csv").exit_code == 0
    assert (folder / "out.csv").read_text().split()[1:] == [
        "0,-,0",
        "1,u,0",
        "2,u,0",
        "3,v,1",
        "4,v,1",
        "50,-,1",
    ]


def test_empty_lines_in_the_repl(command, folder):
    from prompt_toolkit.completion import CompleteEvent
    from prompt_toolkit.document import Document

    from knowclust.cli.invocation import Invocation
    from knowclust.cli.repl.commands import Repl
    from knowclust.cli.repl.completion import Completions

    (folder / "d.csv").write_text("g,h\n-,?\n-,?\nu,v\nu,v\n")
    repl = Repl(Invocation(None, (), "auto", (), 0, 1, None, None, False), input)
    for line in ('data "d.csv"', 'empty "-" in g', 'empty "?" in h', "TogetherBy(h); Together(filled(g))"):
        repl.enter(line)
    assert repl.problem.must_link.tolist() == [[2, 3]]
    repl.enter(":drop 2")
    assert repl.problem.verify([0, 1, 2, 2]).status == "infeasible"
    offers = {"emp": "empty", 'data "d.csv" sh': "sheet", "ApartBy(loo": "loose(", "Apart(exact(g) = u": "u"}
    for typed, offer in offers.items():
        assert [c.text for c in Completions(repl).get_completions(Document(typed), CompleteEvent())] == [
            offer
        ]


def test_answers_are_not_kept_under_positions_that_look_like_ids(folder):
    problem = kc.compile("features x; clusters 2", {"id": [5, 4, 3, 2, 1, 0], "x": X})
    assert problem.can("MaxSize(3)").answer == "possible"
    with pytest.raises(kc.Error, match="id none"):
        problem.ask(lambda a, b: True, 1, pairs="answers.csv")
    assert not (folder / "answers.csv").exists()


def test_only_blank_cells_can_be_made_the_empty_ones_among_numbers():
    cells = ["1", "1", "NA", "NA", "9", "9"]
    assert links('TogetherBy(g); empty "" in g', cells) == "01 23 45"
    assert links("TogetherBy(g); empty 9 in g", cells) == "01"


def test_an_empty_line_keeps_the_decimal_mark_and_settles_an_error_cell(folder):
    (folder / "d.csv").write_text("x;g\n1.200;u\n0,5;#N/A\n-;#N/A\n-9,0;u\n")
    rules = 'data "d.csv"; empty "-", -9 in x; empty "#N/A" in g; TogetherBy(g); Apart(x > 1000, x < 1)'
    problem = kc.compile(rules)
    assert (problem.must_link.tolist(), problem.cannot_link.tolist()) == ([[0, 3]], [[0, 1]])


@pytest.mark.parametrize("line", ['data "d.csv"', 'data "d.csv" encoding "utf-8"'])
def test_an_id_column_is_never_silently_a_feature(folder, line):
    (folder / "d.csv").write_text("Id,x\n1,0\n2,9\n300,1\n400,8\n")
    rules = "features all; clusters 2"
    with pytest.raises(kc.Error, match="would take the column `Id` as a feature") as caught:
        kc.compile(f"{line}\n{rules}")
    as_id, as_feature = shown_lines(caught.value.diagnostics[0])
    assert kc.compile(f"{as_id}\n{rules}").solve().labels.tolist() == [0, 1, 0, 1]
    assert kc.compile(f"{as_feature}\n{rules}").solve().labels.tolist() == [0, 0, 1, 1]
    assert kc.compile(f"{line}; features all except id").program.dataset.features.columns == ("x",)


@pytest.mark.parametrize("line", ["features all", "features all except y"])
def test_nor_is_that_of_a_frame(line):
    frame = {"id": [1, 2], "x": [3, 4], "y": [5, 6]}
    with pytest.raises(kc.Error, match="as a feature") as caught:
        kc.compile(line, frame)
    left_out, kept = shown_lines(caught.value.diagnostics[0])
    assert "id" not in kc.compile(left_out, frame).program.dataset.features.columns
    assert "id" in kc.compile(f"{kept}; {line}", frame).program.dataset.features.columns


CODES = ["3.1", "3.10", "8", "8", "5", "6"]


def test_the_line_that_is_shown_is_whole_and_in_the_program():
    exact, loose = shown_lines(refusal('TogetherBy(g); Apart(g = "no #1")# Rooms.', CODES))
    assert (exact, loose) == tuple(f'TogetherBy({how}(g)); Apart(g = "no #1")' for how in ("exact", "loose"))
    line = shown_lines(refusal("let c = x\nTogetherBy(c)", CODES, params={"c": "g"}))[0]
    assert compiled(f"let c = x\n{line}", CODES, params={"c": "g"}).must_link.tolist() == [[2, 3]]
    assert 'empty "-" in `g`' in refusal("let g = x; TogetherBy(`g`)", ["-"] * 6).help
    assert shown_lines(refusal("Size(0.25, .75)", CODES)) == ["Size(25%, 75%)"]


@pytest.mark.parametrize("condition", ["p.g in {exact(q.g)}", "exact(p.g) in {q.g}", "not p.g != exact(q.g)"])
def test_exact_speaks_for_both_sides_of_in(condition):
    assert links(f"for p in rows {{ for q in rows {{ {condition} implies ML(p, q) }} }}", CODES) == "23"


@pytest.mark.parametrize(("cell", "written"), [("0.001", "1e-3"), ("-9.9e9", "-9.9E+9"), ("नहीं", "नहीं")])
def test_any_number_or_word_can_be_empty(cell, written):
    assert links(f"empty {written} in g; TogetherBy(g)", [cell, cell, "1", "1", "2", "3"]) == "23"


def test_outliers_are_found_on_the_threads_asked_for(command, folder, monkeypatch):
    from knowclust.support.geometry import neighbours

    asked, find = [], neighbours.local_outlier_factor
    monkeypatch.setattr(
        neighbours, "local_outlier_factor", lambda points, threads: asked.append(threads) or find(points)
    )
    (folder / "d.csv").write_text("x\n0\n1\n2\n10\n11\n90\n")
    (folder / "p.kc").write_text('data "d.csv"; features x; clusters 2; outliers 10%')
    assert command("check", "p.kc", "--threads", 1).exit_code == 0
    kc.ConstrainedKMeans(2, rules="outliers 10%", n_jobs=1).fit(np.c_[X])
    assert asked == [1, 1]
