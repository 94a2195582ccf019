import os
import sys
from pathlib import Path

import numpy as np
import pexpect
import polars as pl
import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document as Typed

from knowclust.cli.invocation import Invocation
from knowclust.cli.repl.commands import Repl
from knowclust.cli.repl.completion import Completions
from knowclust.cli.repl.document import Document
from knowclust.limits import budgeted

START = 'data "d.csv" id name\nfeatures x\nclusters 2\n'


@pytest.fixture
def script(command, folder):
    (folder / "d.csv").write_text(
        "name,x,home kind\nana,0,Flat\nbo,1,Flat\ncy,3,Farm house\ndi,10,Flat\ned,11,Flat\n"
    )
    return lambda text, *arguments: command("repl", *arguments, input=text)


def test_the_triangle_through_a_real_terminal(command, folder):
    environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    terminal = pexpect.spawn(
        sys.executable,
        ["-m", "knowclust", "repl"],
        env=environment,
        encoding="utf-8",
        timeout=120,
        dimensions=(40, 140),
    )

    def enter(keys, *expected):
        terminal.expect("kc>")
        terminal.send(keys)
        for words in expected:
            terminal.expect_exact(words)

    try:
        enter("clusters 2\r", "no rows yet")
        enter("CL(a,\rb)\r", "feasible")
        enter("CL(b, c)\r", "feasible")
        enter("CL(a, c)\r", "infeasible", "odd cycle", "`clusters 3` would do")
        enter("half a thought\x03", "nothing is lost")
        enter(":undo\r", "removed `CL(a, c)`", "feasible")
        enter(":solve\r", "2 clusters of 3 rows")
        enter(":save work.kc\r", "wrote work.kc and work.labels.csv")
        enter("\x04")
        terminal.expect(pexpect.EOF)
    finally:
        terminal.close()
    assert terminal.exitstatus == 0
    assert command("run", "work.kc", "--out", "again.csv").exit_code == 0
    assert (
        (folder / "again.csv").read_text()
        == (folder / "work.labels.csv").read_text()
        == "id,cluster\na,0\nb,1\nc,0\n"
    )
    assert "CL(b, c)" in (folder / ".state/knowclust/history").read_text()


def test_a_new_rule_repairs_the_clustering_and_a_mistake_loses_nothing(script):
    done = script(
        START
        + ":solve\nML(cy, dii)\n:frob\n:drop 9\nML(cy, di)\n:show 1\nCL(cy, di)\n:drop 5\n:show 1\n:rules\n"
    )
    assert done.exit_code == 2
    assert all(
        words in done.stdout
        for words in ("did you mean `di`", "no command `:frob`", "no statement on line 9")
    )
    assert "moved 1 row, the fewest possible: cy" in done.stdout
    assert done.stdout.count("3 rows: cy, di, ed") == 2
    assert done.stdout.endswith("4 ML(cy, di)\n")


def test_questions_about_rules(script):
    done = script(
        START
        + "CL(ana, bo); CL(bo, cy)\n:can ML(ana, cy)\n:can CL(ana, cy)\n:can ML(ana, di)\n:k\n:solve\n:why ana cy\n:why di, ed\n"
    )
    assert done.exit_code == 0
    answers = [
        line.split(",")[0]
        for line in done.stdout.splitlines()
        if line.startswith(("forced", "impossible", "possible"))
    ]
    assert answers == ["forced", "impossible", "possible"]
    assert "2 to 5" in done.stdout or "2..5" in done.stdout
    assert "ana and cy are together, and the rules force it" in done.stdout
    assert "di and ed are together by choice, not by rule: parting them moves 1 row" in done.stdout


def test_split_merge_ask_and_plot(script, folder):
    done = script(
        START
        + ":solve\n:split 0\n:save three\n:merge 0 2\n:plot\n:plot p.svg\n:ask 1\ndifferent\n:save two\n:help dbscan\n:help\n"
    )
    assert done.exit_code == 0, done.stdout
    assert "clusters 3" in (folder / "three.kc").read_text()
    assert pl.read_csv("three.labels.csv")["cluster"].to_list() == [0, 0, 2, 1, 1]
    assert "clusters 2\nCL(" in (folder / "two.kc").read_text()
    assert "<svg" in (folder / "p.svg").read_text()
    assert all(words in done.stdout for words in ("across: x", "eps", ":undo"))


def test_a_saved_session_runs_from_any_folder_and_replaces_no_stranger(script, command, folder):
    (folder / "out").mkdir()
    (folder / "p.kc").write_text(f"# Mine.\n{START}let most = 9\nMaxSize(most)  # Why.\n")
    (folder / "other.kc").write_text("points 3\n")
    done = script(":solve\n:save out/s.kc\n:save other.kc\n:save d.csv replace\n", "p.kc", "--set", "most=3")
    assert all(words in done.stdout for words in ("other.kc exists already", "will not be written over"))
    assert (folder / "other.kc").read_text() == "points 3\n"
    assert all(
        words in (folder / "out/s.kc").read_text()
        for words in ("# Mine.", '"../d.csv"', "# Why.", "let most = 3")
    )
    assert command("verify", "out/s.kc", "--labels", "out/s.labels.csv").exit_code == 0


def test_format_1_opens_whole(script):
    done = script(":show 1\n:rules\n", Path(__file__).parent / "saved_format_1" / "tables.kc")
    assert all(words in done.stdout for words in ("2 rows: ana, cy", "# Who sits with whom.", "CL(ana, bo)"))


def test_a_later_setting_replaces_an_earlier_one():
    document = Document("clusters 2; ML(a, b)  # Kept.\nlet d = 1  # Goes.\n").adding("clusters 3\nlet d = 2")
    assert document.text == "ML(a, b)  # Kept.\nclusters 3\nlet d = 2\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("Diam", ["Diameter("]), (":so", [":solve"]), ("Apart(hom", ["`home kind`"]), ("Apart(`home kind` = f", ['"Farm house"', "Flat"]),
     ("ML(ana, b", ["bo"]), (":why e", ["ed"]), (":solve mp", ["mpck-means"]), ('data "d', [".csv"])],
)  # fmt: skip
def test_completion(script, typed, offered):
    repl = Repl(Invocation(None, (), "auto", (), 0, 1, None, None, False), input)
    repl.enter(START)
    assert [c.text for c in Completions(repl).get_completions(Typed(typed), CompleteEvent())] == offered


def test_a_numbered_rule_after_a_cluster_was_dissolved(script, folder):
    rules = "clusters 3\n:solve\nTogether(ana, bo, cy); Together(di, ed); clusters 2\nPin(1, di)\n:save s\n"
    assert script(START + rules).exit_code == 0
    assert pl.read_csv(folder / "s.labels.csv")["cluster"].to_list() == [0, 0, 0, 1, 1]


def test_undo_is_offered_only_for_the_statement_at_fault(script):
    said = script("ML(a, b)\nCL(a, b)\nCL(a, c)\n").stdout
    assert said.count("`:undo` takes that back") == said.count("it was so before") == 1


def test_a_block_may_open_on_the_next_line_and_ids_may_hold_quotes(script):
    done = script("rule R(a)\n{ CL(a, \"O'Neil\") }\nR(bo)\n:why bo, O'Neil\n")
    assert done.exit_code == 0
    assert "bo and O'Neil must be apart" in done.stdout


def test_a_session_opens_without_its_labels_and_spares_those_of_others(script, folder):
    script(START + ":solve\n:save s\n")
    (folder / "s.labels.csv").unlink()
    assert "the saved labels are left out" in script(":load s\n").stdout
    (folder / "p.kc").write_text(START)
    (folder / "p.labels.csv").write_text("mine")
    assert "exists already" in script(":solve\n:save p.kc\n:solve self=1\n", "p.kc").stdout
    assert (folder / "p.labels.csv").read_text() == "mine"


def test_undo_reaches_every_earlier_state_but_holds_few_compiled_programs(script):
    repl = Repl(Invocation(None, (), "auto", (), 0, 1, None, None, False), input)
    lines = [
        *START.splitlines(),
        ":solve",
        "CL(ana, bo)",
        "ML(ana, bo)",
        ":drop 5",
        "outliers 20%",
        "clusters 3",
    ]
    seen = []
    for line in [*lines, ":solve", "MinSize(1)", "MaxSize(9)", "MaxSize(8)"]:
        seen.append(repl.session.state)
        repl.enter(line)
    assert sum(hasattr(state, "problem") for state in repl.session.earlier) == 2
    for was in reversed(seen):
        repl.enter(":undo")
        now = repl.session.state
        assert (now.document, now.problem.program.n) == (was.document, was.problem.program.n)
        assert np.array_equal(now.labels, was.labels) and (now.result is None) == (was.result is None)


def test_noise_is_still_noise_after_saving_and_loading(script, folder):
    script(
        'data "d.csv" id name\nfeatures x\n:solve dbscan eps=1.5 min_samples=2\n:save a\n:load a\n:save b\n'
    )
    assert pl.read_csv(folder / "b.labels.csv")["cluster"].to_list() == [0, 0, -1, 1, 1]


def test_a_plot_shows_noise_as_dots(script):
    done = script('data "d.csv" id name\nfeatures x\n:solve dbscan eps=1.5 min_samples=2\n:plot\n')
    *picture, key = done.stdout.splitlines()[-23:]
    assert sorted("".join(picture).replace(" ", "")) == list(".0011") and key.endswith("a dot is noise")


def test_a_split_cannot_break_an_imported_clusters_line(script, folder):
    (folder / "base.kc").write_text(START)
    done = script('import "base.kc"\n:solve\n:split 0\n:save work.kc\n')
    assert "that would break `clusters 2` in base.kc" in done.stdout
    assert pl.read_csv("work.labels.csv")["cluster"].to_list() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("line", [":split 0", ":ask 0"])
def test_edits_and_questions_keep_to_the_sessions_limits(script, monkeypatch, line):
    efforts = []

    def noting(seed=0, effort=1, *more, **named):
        efforts.append(effort)
        return budgeted(seed, effort, *more, **named)

    for module in ("ask", "edits"):
        monkeypatch.setattr(f"knowclust.feedback.{module}.budgeted", noting)
    assert script(f"{START}:solve\n{line}\n", "--effort", "2").exit_code == 0
    assert set(efforts) == {2}


def test_clusters_of_a_source_are_carried_by_name(script, folder):
    (folder / "vans.csv").write_text("van,seats\nbike,1\ncar,3\nbus,4\n")
    lines = (
        'clusters 2 from "vans.csv" id van\nPin(bus, ed)\n:solve\nPin(car, ana)\noptional rows\nMaxSize(3)\n'
    )
    said = script(START + lines + ":undo\n:undo\n:undo\nPin(car, ana)\n:why ana ed\n:save s\n")
    assert said.exit_code == 0, said.output
    assert pl.read_csv(folder / "s.labels.csv")["cluster"].to_list() == ["car"] * 3 + ["bus"] * 2


def test_the_sites_may_change_to_a_file_with_other_names(script, folder):
    (folder / "old.csv").write_text("site,x\nwest,0\neast,10\n")
    (folder / "new.csv").write_text("site,x\nport,1\nhill,11\n")
    lines = 'clusters at "old.csv" id site\n:solve\nclusters at "new.csv" id site\n:solve\n'
    done = script(START + lines)
    assert done.exit_code == 0 and "error" not in done.output
    assert done.output.index("west") < done.output.index("hill")
