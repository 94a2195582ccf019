"""Sources, optional rows and `tables=`, as a user meets them."""

import pickle

import numpy as np
import pytest

import knowclust as kc
from knowclust.grammar.formatter import format_program
from knowclust.grammar.source import Source

DATA = {
    "id": list("abcdef"),
    "x": [0, 1, 2, 10, 11, 90],
    "v": [1, -1, 0, 0, 0, 0],
    "wish": ["big", "big", None, "7", "7", "7"],
    "typo": ["big", "bigg", None, None, None, None],
}
VANS = {"van": ["small", "7", "big"], "seats": [1, 2, 4], "rent": [5, 6, 9], "fee": [1, None, 2]}
ANY = 'clusters any from "vans.csv" id van'


def compiled(rules):
    tables = {"vans.csv": VANS} if '"vans.csv"' in rules else None
    return kc.compile(f"features x\n{rules}", data=DATA, id="id", tables=tables)


@pytest.mark.parametrize(
    ("rules", "place", "words"),
    [
        ("clusters 2; each cluster: size <= cluster.seats", "cluster.seats", "from"),
        ("clusters 2; minimize total(cluster.rent)", "cluster.rent", "from"),
        (f"{ANY}; each cluster: size <= cluster.seat", "seat", "did you mean `seats`"),
        (f"{ANY}; each cluster: size <= cluster.fee", "cluster.fee", "empty"),
        (f'{ANY}; cluster "bigg": size <= 3', '"bigg"', "did you mean `big`"),
        (f"{ANY}; Pin(0, a)", "0", "no cluster is called `0`"),
        (f"{ANY}; for p in rows {{ Pin(p.typo, p) }}", "p.typo", "row `b`"),
        (f"{ANY}; total(cluster.rent) >= 9", "total(cluster.rent) >= 9", "<="),
        (f"{ANY}; k <= cluster.seats", "cluster.seats", "each cluster"),
        ('clusters any from "vans.csv" named van', "van", "id COLUMN"),
        ("clusters any from x > 100", "x > 100", "no cluster"),
        ("clusters 2; minimize unassigned", "unassigned", "optional"),
        ("clusters 2; unassigned <= 1", "unassigned", "optional"),
        ("clusters 2; optional rows; unassigned >= 1", "unassigned >= 1", "write `unassigned <= 1`"),
        ("clusters 2; optional rows; unassigned <= 0.2", "0.2", "20%"),
        ("clusters 2; optional rows; maximize unassigned", "unassigned", "write `minimize unassigned`"),
        ("clusters 2; optional rows; minimize unassigned(v)", "unassigned(v)", "row `b`"),
    ],
)
def test_misuse_names_the_place_and_shows_what_to_write(rules, place, words):
    with pytest.raises(kc.Error) as caught:
        compiled(rules)
    assert (caught.value.diagnostics[0].span.text, words in str(caught.value)) == (place, True), caught.value


def test_names_go_in_and_come_out():
    problem = compiled(
        f"{ANY}; MaxSize(cluster.seats); optional rows; minimize total(cluster.rent) + 3 * unassigned"
    )
    result = pickle.loads(pickle.dumps(problem)).solve()
    assert result.status == "optimal" and result.objective == 15
    checked = problem.verify(result.named_labels)
    assert checked and checked.objectives == result.objectives and checked.names == result.names
    assert result.to_frame()["cluster"].to_list() == result.named_labels.tolist()
    crowded = ["7"] * 3 + ["-1"] * 3
    assert problem.verify(crowded).violations[0].clusters == ["7"]
    assert problem.repair(crowded).moved == 1


def test_a_conflict_cites_the_rules():
    result = compiled(f"{ANY}\nMaxSize(cluster.seats)\nfor p in rows {{ Pin(p.wish, p) }}\nCL(a, f)").solve()
    assert result.status == "infeasible" and [statement.line for statement in result.conflict][-2:] == [3, 4]


def test_a_row_that_is_not_optional_must_be_placed():
    problem = compiled("clusters 2; optional x > 50; unassigned <= 1")
    result = problem.solve()
    assert result.labels.tolist() == [0, 0, 0, 1, 1, -1] and result.unassigned == 1
    assert result.measures([0, 0, 0, 1, 1, 2])["ari"] == 1
    assert not problem.verify([-1, 0, 0, 1, 1, 1])


def test_every_file_can_come_from_memory():
    source = 'data "rows.csv" id id; features x; clusters 2; pairs "links.csv"; previous "old.csv"; adjacent "edges.csv"; Connected()'
    tables = {
        "rows.csv": DATA,
        "links.csv": {"a": ["a"], "b": ["b"], "kind": ["CL"]},
        "old.csv": {"id": list("abcdef"), "cluster": list("ppqqqq")},
        "edges.csv": {"a": list("abcde"), "b": list("bcdef")},
    }
    assert kc.compile(source, tables=tables).solve().named_labels.tolist() == list("pqqqqq")
    with pytest.raises(kc.Error, match=r"did you mean `rows\.csv`"):
        kc.compile(source, tables={"row.csv": DATA})


def test_formatting_keeps_the_new_lines():
    text = f'{ANY}\noptional x > 5\ncluster "big": size <= cluster.seats\n'
    assert format_program(Source("<string>", text)) == text


@pytest.mark.parametrize("backend", ["poly", "cop-kmeans"])
def test_a_method_that_places_every_row_refuses(backend):
    with pytest.raises(kc.Error, match="optional rows"):
        compiled("clusters 2; optional rows; unassigned <= 1").solve(backend)


def test_ranked_choices_are_solved_exactly():
    from scipy.optimize import linear_sum_assignment

    rng = np.random.default_rng(0)
    ranked, places = np.argsort(rng.random((300, 20)) ** np.arange(1, 21))[:, :2], rng.integers(12, 20, 20)
    source = 'clusters any from "p.csv"; MaxSize(cluster.places); for s in rows { soft 2: Pin(s.a, s); soft: Pin(s.b, s) }'
    result = kc.compile(
        source, data={"a": ranked[:, 0], "b": ranked[:, 1]}, tables={"p.csv": {"places": places}}
    ).solve()
    worth = np.zeros((300, 20))
    np.put_along_axis(worth, ranked, [2, 1], axis=1)
    worth = worth.repeat(places, axis=1)
    assert (
        result.status == "optimal"
        and result.objective == 900 - worth[linear_sum_assignment(worth, True)].sum()
    )


@pytest.mark.parametrize(
    ("rules", "left_out"),
    [
        ("unassigned <= 6", 6),
        ("minimize sse + 100 * unassigned", 6),
        ("Balanced(); unassigned <= 6", 6),
        ("Diameter(10)", 6),
        ("Neighbour(5)", 6),
        ("MaxSize(95)", 21),
        ("Apart(x > 100)", 3),
        (
            "for p in x > 100 { CL(p, 0); CL(p, 1); CL(p, 2) }; Apart(0, 1, 2); Pin(0, 0); Pin(1, 1); Pin(2, 2)",
            6,
        ),
    ],
)
def test_the_search_finds_the_rows_to_leave_out(rules, left_out):
    x = np.r_[np.random.default_rng(0).normal(np.arange(300) % 3 * 20), 200 + 50 * np.arange(6)]
    result = kc.compile(f"features x; clusters 3; optional rows; {rules}", data={"x": x}).solve(
        "kmeans", effort=0.3
    )
    assert result.unassigned == left_out and (result.labels[300:] < 0).sum() == min(6, left_out)
