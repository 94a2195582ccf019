"""The `adjacent` lines, and the reader of pair tables."""

from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import linprog

import knowclust as kc
from knowclust.compiler.program import top_scope
from knowclust.compiler.settings.adjacency import adjacency_of
from knowclust.compiler.settings.outline import Outline


def graph_of(text, data):
    program = kc.compile(text, data=data).program
    scope = top_scope(program.inputs, program.table)
    scope.context.features = program.dataset.metric_for
    lines = Outline.of(program.inputs.statements).adjacent_lines
    return adjacency_of(lines, program.dataset, scope, program.inputs.statements[0].span)


def edges_of(text, data):
    graph = graph_of(text, data)
    return set(zip(graph.a.tolist(), graph.b.tolist(), strict=True))


def sharing_a_border(points, on_sphere=False):
    """By a linear program for each pair: some place is equally near both, and strictly farther from all others."""
    found, d = set(), points.shape[1]
    squares = np.zeros(len(points)) if on_sphere else np.square(points).sum(axis=1)
    for a, b in combinations(range(len(points)), 2):
        others = [c for c in range(len(points)) if (points[c] != points[[a, b]]).any(axis=1).all()]
        rows = [[*(2 * (points[c] - points[a])), 1] for c in others] + [[*-points[a], 1]] * on_sphere
        limits = [squares[c] - squares[a] for c in others] + [0] * on_sphere
        bounds = [(-1, 1) if on_sphere else (None, None)] * d + [(None, 1)]
        equal = [[*(2 * (points[b] - points[a])), 0]], [squares[b] - squares[a]]
        if -linprog([0] * d + [-1], rows or None, limits or None, *equal, bounds).fun > 1e-7:
            found.add((a, b))
    return found


@pytest.mark.parametrize("seed", range(8))
def test_voronoi_neighbours_share_a_stretch_of_border(seed):
    rng = np.random.default_rng(seed)
    points = rng.integers(0, 4, (int(rng.integers(2, 11)), 2)) * [1.0, seed > 0]
    turn = np.array([[0.6, 0.8], [-0.8, 0.6]])
    expected = sharing_a_border(points)
    for moved in (points, points @ turn * 0.1 + 5e5):
        assert edges_of("features x, y", {"x": moved[:, 0], "y": moved[:, 1]}) == expected


@pytest.mark.parametrize(("seed", "step"), list(enumerate([4, 5, 10, 25, 40, 40, 5, 40])))
def test_voronoi_on_the_sphere_looks_no_farther_than_a_quarter_turn(seed, step):
    rng = np.random.default_rng(seed)
    lat, lon = rng.integers(-2, 3, 9) * step, rng.integers(0, 4, 9) * 2 * step + 100
    lat, lon = (lat * 0 + 30, lon) if seed == 6 else (lat, lon * 0) if seed == 7 else (lat, lon)
    north, east = np.radians(lat), np.radians(lon)
    points = np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
    assert edges_of("features geo(lat, lon)", {"lat": lat, "lon": lon}) == sharing_a_border(points, True)


def test_houses_a_metre_apart_keep_their_neighbours_on_the_sphere():
    row, column = np.divmod(np.arange(36), 6)
    edges = edges_of("features geo(lat, lon)", {"lat": 44 + row * 1e-5, "lon": -72 + column * 1e-5})
    grid = {
        (a, b)
        for a, b in combinations(range(36), 2)
        if abs(row[a] - row[b]) + abs(column[a] - column[b]) == 1
    }
    assert grid <= edges and all(row[a] == row[b] == 5 for a, b in edges - grid)


def test_lines_add_up_and_lengths_are_kept(tmp_path):
    (tmp_path / "ferries.csv").write_text("a,b,length\nD,a,7\na,d,9\nb,b,1\n")
    data = {"name": list("abcd"), "x": [0, 1, 10, 12], "y": [0, 0, 0, 0]}
    graph = graph_of(
        f'data "x.csv" id name; features x\nadjacent nearest(1, x, y)\nadjacent "{tmp_path}/ferries.csv"',
        data,
    )
    assert list(zip(graph.a, graph.b, graph.lengths, strict=True)) == [(0, 1, 1), (0, 3, 7), (2, 3, 2)]


def test_edges_of_dropped_rows_are_dropped(tmp_path):
    (tmp_path / "e.csv").write_text("a,b\n0,1\n1,2\n3,2\n")
    assert edges_of(f'features x; missing drop; adjacent "{tmp_path}/e.csv"', {"x": [0, None, 2, 3]}) == {
        (1, 2)
    }


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a,b\n0,1\n1,7\n", "there is no row `7`, named in e.csv, line 3"),
        ("a,b\n0,1\n1,\n", "column `b` is empty at e.csv, line 3"),
        ("a,b,length\n0,1,2\n1,2,-1\n", "a length is negative: e.csv, line 3"),
        ("a,b,length\n0,1,\n1,2,1\n", "a length is missing: e.csv, line 2"),
        ("a,b,lenght\n0,1,1\n", "call the column `length`"),
        ("from,to\n0,1\n", "no column `a`"),
    ],
)
def test_a_bad_edge_is_named_by_its_line(tmp_path, content, words):
    (tmp_path / "e.csv").write_text(content)
    with pytest.raises(kc.Error, match=words):
        kc.compile(f'features x; adjacent "{tmp_path}/e.csv"', data={"x": [0, 1, 2]})


def test_adjacent_is_a_keyword_only_before_a_value():
    data = {"x": [0, 1, 2]}
    assert kc.compile(
        "features x; rule Adjacent(a, b) { ML(a, b) }; Adjacent(0, 1); let adjacent = 2; clusters adjacent",
        data=data,
    )
    with pytest.raises(kc.Error, match="did you mean `voronoi`"):
        kc.compile("features x; adjacent vornoi", data=data)
    with pytest.raises(kc.Error, match="need two coordinates"):
        kc.compile("features x; adjacent voronoi", data=data)
