"""An earlier clustering: its names and numbers, its new and retired rows, and repair."""

import numpy as np
import pandas as pd
import pytest

import knowclust as kc

X = [0, 1, 2, 10, 11, 12, 20, 21]


def carried(old, rules):
    result = kc.compile(f"features x; previous old; {rules}", data={"x": X, "old": old}).solve()
    return result.labels.tolist(), result.names


def test_old_numbers_are_kept_where_they_can_be():
    old = [2, 2, 2, 0, 0, None, 1, 1]
    assert carried(old, "clusters 3") == ([2, 2, 2, 0, 0, 0, 1, 1], ["0", "1", "2"])
    assert carried([3, 3, 3, 1, 1, -1, 2, 2], "clusters 3") == ([0, 0, 0, 1, 1, 1, 2, 2], ["3", "1", "2"])
    assert carried([2, 2, 2, 0, 0, 0, 1, 1], "clusters 2; minimize moved") == (
        [1, 1, 1, 0, 0, 0, 0, 0],
        ["0", "2"],
    )


def test_a_new_cluster_gets_a_name_of_its_own():
    assert carried(list("wwwee") + [None] * 3, "clusters 3; moved <= 0") == (
        [1, 1, 1, 0, 0, 0, 2, 2],
        ["e", "w", "2"],
    )


def test_two_ways_of_counting_need_every_cluster_to_stay():
    old, rules = [0, 0, 0, 1, 1, 1, 2, 2], "moved <= 1; minimize moved(x); MaxSize(3); ML(2, 6)"
    assert carried(old, f"clusters 3; {rules}")[0] == [0, 0, 2, 1, 1, 1, 2, 2]
    with pytest.raises(kc.Error, match="write `clusters 3`"):
        carried(old, f"clusters 2..3; {rules}")


def test_balancing_starts_from_the_previous_clustering():
    data = {"load": np.arange(200) % 7 + 1, "old": np.arange(200) * 4 // 210}
    result = kc.compile("clusters 4; previous old; minimize range(sum(load))", data=data).solve()
    assert result.status == "optimal" and result.moved < 50


def test_the_example(examples):
    result = kc.load(examples / "territories" / "territories.kc").solve(effort=0.2)
    assert 0 < result.moved <= 0.15 * len(result.labels) and "North-east" in result.names
    assert result.changed_rows == (20, 12)


def test_given_labels_go_by_name():
    problem = kc.compile("previous old; moved <= 1", data={"old": list("nnnsss")})
    assert problem.verify(list("nnssss")) and problem.verify([1, 1, 1, 0, 0, 0])
    assert problem.verify(list("sssnnn")).violations[0].message == "moved is 6"
    for labels, names in ((list("nnssss"), ["n", "s"]), ([1, 1, 0, 0, 0, 0], ["s", "n"])):
        result = problem.verify(labels)
        assert (result.names, result.moved_rows.tolist()) == (names, [2])


@pytest.fixture
def next_year(folder):
    """Row `gone` has left, and `g` is new."""
    (folder / "rows.csv").write_text("shop,x\na,0\nb,1\nc,2\nd,3\ne,11\ng,12\n")
    (folder / "old.csv").write_text("shop,cluster\ngone,east\ne,east\nd,west\nc,west\nb,west\na,west\n")
    (folder / "rules.kc").write_text('data "rows.csv" id shop\nfeatures x\nclusters 2\nMaxSize(3)\n')
    (folder / "p.kc").write_text('import "rules.kc"\nprevious "old.csv"\nminimize moved then sse\n')
    return folder


@pytest.mark.parametrize("words", [["run", "p.kc"], ["repair", "rules.kc", "--labels", "old.csv"]])
def test_new_and_retired_rows(next_year, command, words):
    found = command(*words, "--out", "new.csv", "--json").json
    assert (found["moved_rows"], found["new_rows"], found["retired_rows"]) == (["d"], 1, 1)
    assert pd.read_csv(next_year / "new.csv")["cluster"].tolist() == ["west"] * 3 + ["east"] * 3
    assert "1 new row, 1 retired id" in command(*words).stdout
    assert command("verify", "p.kc", "--labels", "new.csv", "--json").json["objective"] == 1


def test_the_earlier_file_is_an_input(next_year, command):
    assert "is an input" in command("run", "p.kc", "--out", "old.csv").stderr
    (next_year / "old.csv").write_text("shop,cluster\nA1,0\nA2,1\n")
    assert "no row has the id `A1`" in command("run", "p.kc").stderr


def test_the_repl_and_the_report(next_year, command):
    done = command("repl", "p.kc", input=":solve\nCL(a, b)\nmoved <= 0\n")
    assert "east" in done.stdout and "infeasible" in done.stdout and "`moved <= 1` would do" in done.stdout
    kc.load(next_year / "p.kc").solve().write_report(next_year / "r.html")
    assert "1 retired id" in (next_year / "r.html").read_text()


def test_the_repl_knows_clusters_by_name(next_year, command):
    command("repl", "p.kc", input=":solve\n:save s\n")
    done = command("repl", "s.kc", input=":show EAST\n:show 0\n:merge east west\n")
    assert "3 rows: d, e, g" in done.stdout and "there is no cluster `0`" in done.stdout + done.stderr
    assert "clusters east and west cannot be merged" in done.stdout + done.stderr


def test_too_few_moves_are_explained():
    data = {"x": np.arange(60.0), "old": [0] * 30 + [1] * 20 + [2] * 7 + [None] * 3}
    rules = "features x; clusters 3; previous old; MinSize(18); let changes = 2.5%; moved <= changes"
    result = kc.compile(rules, data=data).check(effort=0.2)
    assert "at least 7 rows must move" in str(result) and "`moved <= 8` would do" in str(result)
    assert result.explanation.minimal


def test_a_way_out_keeps_a_percentage():
    problem = kc.compile("clusters 2; BalancedBy(w, 10%)", data={"w": [1, 3]})
    assert "`BalancedBy(w, 50%)` would do" in str(problem.check())


def test_repair_takes_labels_by_id(next_year):
    problem, old = kc.load(next_year / "rules.kc"), {"gone": 7, "e": 7, "d": 4, "c": 4, "b": 4, "a": 4}
    for given in (old, pd.Series(old).rename_axis("shop"), [4, 4, 4, 4, 7, None]):
        result = problem.repair(given)
        assert result.labels.tolist() == [4, 4, 4, 7, 7, 7] and result.moved == 1 and result.details["least"]


@pytest.fixture(scope="module")
def grown():
    """Last year's clusters of rows whose loads have since changed."""
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 600))
    data = {"x": x, "y": y, "load": rng.integers(1, 9, 600) + (x < 0.3) * 3}
    old = kc.compile("features x, y; clusters 6", data=data).solve(effort=0.1).labels
    return data | {
        "old": np.where(np.arange(600) % 50, old, np.nan)
    }, "features x, y; clusters 6; BalancedBy(load, 5%)"


def test_more_moves_than_a_repair_needs_buy_a_lower_sum_of_squares(grown):
    data, rules = grown
    repaired = kc.compile(rules, data=data).repair(data["old"], effort=0.2)
    fewest = kc.compile(f"{rules}; previous old; minimize moved", data=data).solve(effort=0.2)
    freer = kc.compile(f"{rules}; previous old; moved <= {2 * repaired.moved}", data=data).solve(effort=0.2)
    assert fewest.objective == fewest.moved <= repaired.moved < freer.moved <= 2 * repaired.moved
    assert freer.sse < fewest.sse <= repaired.sse


def test_a_price_on_moves_with_fewer_clusters_than_before(grown):
    data, _ = grown
    problem = kc.compile("features x, y; clusters 4; previous old; minimize sse + 0.01 * moved", data=data)
    fewest = kc.compile("features x, y; clusters 4; previous old; minimize moved", data=data).solve(
        effort=0.2
    )
    result = problem.solve(effort=0.2)
    assert result.moved >= fewest.moved and result.objective < problem.verify(fewest.labels).objective


def test_a_bound_on_moves_is_decided_as_a_repair_is(grown):
    data, rules = grown
    details = kc.compile(rules, data=data).repair(data["old"], effort=0.2).details
    for most, status in ((details["moved"], "feasible"), (details["at_least"] - 1, "infeasible")):
        assert (
            kc.compile(f"{rules}; previous old; moved <= {most}", data=data).check(effort=0.2).status
            == status
        )


def test_many_rows_get_one_descent_from_where_they_were(grown):
    from knowclust.backends.search.solve import search
    from knowclust.backends.search.tuning import Tuning
    from knowclust.compiler.model.clustering import Clustering
    from knowclust.support.budget import Budget

    data, rules = grown
    for source in ("features x, y; clusters 6", rules, f"{rules}; moved <= 20%"):
        model = kc.compile(f"{source}; previous old", data=data).model
        found = search(model, Budget(tunings=(Tuning(one_descent_items=100),)))
        assert found.feasible and model.previous.value(Clustering(found.labels, 6)) <= 150
