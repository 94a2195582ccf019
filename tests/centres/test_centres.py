"""What a user meets with centres at sites: mistakes in distances, conflicts, and saved models."""

import numpy as np
import pytest

import knowclust as kc

ROWS = {"id": list("pqrs"), "x": [0, 1, 10, 30], "y": [0, 0, 0, 4]}
DEPOTS = {"depots.csv": {"name": ["west", "east"], "x": [0, 12], "y": [0, 0]}}
AT = 'features x, y; clusters at "depots.csv" id name\n'


def compiled(source, **tables):
    return kc.compile(source, data=ROWS, id="id", tables=tables or DEPOTS)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b,distance\np,q,1\nq,r,-2\n", "negative.*line 3"),
        ("a,b,distance\np,q,\nq,r,2\n", "line 2"),
        ("a,b,distance\np,q,1\nq,z,2\n", "z.*line 3"),
        (",p,q,r,s\np,0,1,2,3\nq,1,0,-1,3\nr,2,1,0,3\ns,3,3,3,0\n", "negative.*line 3"),
        (",p,q,r,s\np,0,1,2,3\nq,1,0,1,3\nr,2,1,0,3\n", "square"),
    ],
)
def test_a_mistake_in_a_file_of_distances_names_its_place(tmp_path, text, words):
    (file := tmp_path / "d.csv").write_text(text)
    with pytest.raises(kc.Error, match=f"(?s){words}") as caught:
        kc.compile(f'distances "{file}"; clusters 2', data=ROWS, id="id")
    assert "d.csv" in str(caught.value)


@pytest.mark.parametrize(
    ("cells", "words"),
    [(np.zeros((4, 3)), "4 by 3"), (np.eye(4) - 1, "negative"), (np.full((4, 4), np.nan), "missing|empty")],
)
def test_so_does_one_in_an_array(cells, words):
    with pytest.raises(kc.Error, match=words):
        compiled('distances "d"; clusters 2', d=cells)


def test_a_conflict_names_the_row_that_is_out_of_reach():
    result = compiled(f"{AT}Radius(5)").solve()
    assert result.status == "infeasible" and "s is out of reach" in str(result)


def test_a_pair_that_is_not_listed_is_out_of_reach():
    listed = {"a": list("pqr"), "b": ["west", "east", "east"], "distance": [1, 2, 3]}
    result = compiled('clusters at "depots.csv" id name; distances "d"', d=listed, **DEPOTS).solve()
    assert "s is infinitely far from every centre" in str(result) and "would do" not in str(result)


def test_a_column_may_still_be_called_radius_or_distance():
    data = {"x": [0, 1, 5, 6], "radius": [1, 2, 1, 2], "distance": [3, 3, 4, 4]}
    source = "features x; clusters 2; each cluster: sum(radius) = 3 and count(distance > 3) = 1"
    assert kc.compile(source, data=data).solve().status == "optimal"


def test_radius_needs_given_centres():
    with pytest.raises(kc.Error, match="needs centres that are at given places"):
        kc.compile("features x, y; clusters 2; Radius(5)", data=ROWS)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("", "b"),
        ("metric manhattan", "a"),
        ("scale standard", "a"),
        ("scale standard; minimize distance", "b"),
    ],
)
def test_a_saved_model_sends_a_row_to_the_nearest_centre_as_the_objective_measures(tmp_path, lines, expected):
    sites = {"depots.csv": {"name": ["a", "b"], "x": [5, 3], "y": [0, 3]}}
    compiled(AT + lines, **sites).solve().save(tmp_path / "model.json")
    model = kc.load_model(tmp_path / "model.json")
    assert model.names[model.predict({"x": [0], "y": [0]})[0]] == expected


def test_a_model_cannot_be_saved_without_coordinates(tmp_path):
    result = compiled('distances "d"; clusters 2', d=1 - np.eye(4)).solve()
    with pytest.raises(kc.Error, match="places rows by their features"):
        result.save(tmp_path / "model.json")


def test_medoids_of_groups_are_found_and_proved():
    rng = np.random.default_rng(0)
    points = np.repeat(rng.random((6, 2)) * 1000, 30, axis=0) + rng.normal(size=(180, 2))
    lengths = np.abs(points[:, None] - points).sum(axis=2).round()
    result = kc.compile(
        'distances "d"; clusters 6; minimize distance', data={"w": np.ones(180)}, tables={"d": lengths}
    ).solve()
    groups = (lengths[at : at + 30, at : at + 30] for at in range(0, 180, 30))
    assert (result.status, result.objective) == ("optimal", sum(group.sum(axis=0).min() for group in groups))


def test_a_row_of_no_weight_takes_the_nearest_centre():
    data = {"x": [0, 1, 2, 10, 11, 12], "y": [0] * 6, "w": [1, 0, 0, 0, 0, 1]}
    result = kc.compile(f"{AT}weight w; CL(0, 1)", data=data, tables=DEPOTS).solve(backend="cpsat")
    assert result.labels.tolist() == [0, 1, 0, 1, 1, 1]
