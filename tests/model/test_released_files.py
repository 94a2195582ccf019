"""Models and sessions that release 0.1.0 wrote, against what it made of them."""

import json
import shutil
from pathlib import Path

import pytest

import knowclust as kc

RELEASED = Path(__file__).parent / "release_0_1_0"
PREDICTED = {
    "geo": [2, 1, 2, 2, 1, 0, 2, 1, 0],
    "projected": [0, 1, 2, 0, 1, 2, 0, 1, 2],
    "dropping": [0, 1, -1, 0, 1, 2, 0, -1, 2],
    "cosine": [1, 1, 1, 1, 1, 2, 0, 1, 2],
    "dbscan": [0, 1, 2, 0, 1, 2, 0, 1, -1],
    "single": [0, 1, 0, 0, 1, 0, 0, 1, 0],
    "learned": [0, 1, 2, 0, 1, 2, 0, 1, 2],
}


@pytest.mark.parametrize("kind", PREDICTED)
def test_a_model_predicts_as_it_did_and_loses_nothing_when_saved_again(kind, tmp_path):
    model = kc.load_model(RELEASED / f"{kind}.json")
    assert model.predict(RELEASED / "new.csv").tolist() == PREDICTED[kind]
    model.save(tmp_path / "again.json")
    old, new = (json.loads(path.read_text()) for path in (RELEASED / f"{kind}.json", tmp_path / "again.json"))
    assert old.pop("features").items() <= new["features"].items()
    assert old.items() <= (new | {"version": 1}).items()


def test_a_session_with_a_dot_in_its_name_keeps_its_labels(command):
    done = command("repl", RELEASED / "plan-0.05", input=":show 0\n:rules\n")
    assert done.exit_code == 0
    assert all(
        words in done.stdout for words in ("4 rows: r0, r3, r5, r6", "# Three teams of four.", "MaxSize(4)")
    )


def test_a_session_whose_table_has_moved_opens_and_gets_its_labels_back(command, folder):
    for name in ("plan-0.05", "plan-0.labels.csv"):
        shutil.copy(RELEASED / name, folder)
    shutil.copy(RELEASED / "rows.csv", folder / "moved.csv")
    waiting = command("repl", "plan-0.05", input=":rules\n")
    assert waiting.exit_code == 2 and "rows.csv" in waiting.stdout and "MaxSize(4)" in waiting.stdout
    done = command("repl", "plan-0.05", input='data "moved.csv" id name\n:show 0\n:save plan-0.05\n')
    assert done.exit_code == 0 and "4 rows: r0, r3, r5, r6" in done.stdout and "wrote" in done.stdout


def test_a_session_that_now_gets_a_message_opens_and_gets_its_labels_back(command):
    done = command("repl", RELEASED / "teams.kc", input='empty "" in team\n:show 1\n')
    assert done.exit_code == 0 and 'empty "NA" in team' in done.stdout
    assert "6 rows: r1, r3, r4, r7, r9, r10" in done.stdout
