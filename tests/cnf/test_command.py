import json

import pytest
from click.testing import CliRunner
from pysat.formula import CNF
from pysat.solvers import Solver

import knowclust as kc
from knowclust.cli.main import kc as command
from knowclust.compiler.terms.links import SoftLinks

PROGRAM = 'points a, b, "c d", e\nclusters 3\nApart(a, b, "c d")\nML(a, e)\nsoft 2: ML(a, b)\nMaxSize(2)\n'


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.kc").write_text(PROGRAM)
    return lambda *words: CliRunner().invoke(command, ["compile", "p.kc", *words])


def test_dimacs_carries_its_map(run):
    formula = CNF(from_string=run("--to", "cnf").stdout)
    mapping = json.loads("".join(line[2:] for line in formula.comments if line.startswith("c ")))
    with Solver(name="cadical153", bootstrap_with=formula.clauses) as solver:
        assert solver.solve()
        true = set(solver.get_model())
    labels = [[row["first_variable"] + c in true for c in range(3)].index(True) for row in mapping["rows"]]
    assert kc.compile(PROGRAM).verify(labels).status == "feasible"


@pytest.mark.parametrize("form", ["pairs", "cnf", "wcnf", "cpsat"])
def test_out_holds_what_would_be_printed_and_has_a_map_beside_it(run, tmp_path, form):
    printed = json.loads(run("--to", form, "--json").stdout)
    assert json.loads(run("--to", form, "--out", "f", "--json").stdout)["map_file"] == "f.map.json"
    assert (tmp_path / "f").read_text() == printed["text"] == run("--to", form).stdout
    assert json.loads((tmp_path / "f.map.json").read_text()) == printed["map"]


def test_pairs_read_back_and_say_what_they_leave_out(run):
    assert "pairs cannot say all that these lines do: 6" in run("--to", "pairs", "--out", "pairs.csv").stderr
    before, after = kc.compile(PROGRAM), kc.compile('points a, b, "c d", e\npairs "pairs.csv"')
    assert after.must_link.tolist() == before.must_link.tolist() == [[0, 3]]
    assert after.cannot_link.tolist() == before.cannot_link.tolist() == [[0, 1], [0, 2], [1, 2]]
    assert after.model[SoftLinks].weight.tolist() == [2]


def test_the_program_is_not_written_over(run, tmp_path):
    assert run("--to", "cnf", "--out", "p.kc").exit_code == 2
    assert (tmp_path / "p.kc").read_text() == PROGRAM
