import copy
import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.sparse import csr_array

import knowclust as kc
from knowclust.cli.main import kc as command

HERE = Path(__file__).parent
GLASS = HERE.parents[1] / "examples" / "glass"
RNG = np.random.default_rng(0)
X = (RNG.normal(size=(300, 4)) + 6 * np.eye(4)[np.arange(300) % 3]) * [1, 2, 3, 4]
TEXTS = {
    "t": [
        "red apple pie",
        "apple pie crust",
        "red apple crust",
        "fast car race",
        "car race track",
        "fast car",
    ]
}
PLACES = {"lat": [0, 1, 0, 50, 51], "lon": [179.5, -179.5, 179, 0, 1]}
CASES = [
    ("clusters 3", X, "auto", {}),
    ("clusters 3; scale standard; reduce 2; outliers 10%", X, "cop-kmeans", {}),
    ("clusters 3; scale minmax; metric cosine", X.astype(np.float32), "cop-kmeans", {}),
    ("clusters 3; scale standard; reduce 2", csr_array(X), "cop-kmeans", {}),
    ("clusters 5", X, "mpck-means", {}),
    ("clusters 5", X, "mpck-means", {"matrix": "full"}),
    ("clusters 5", X, "lofiwkm", {}),
    ("clusters 5", X, "single", {}),
    ("", X, "dbscan", {"eps": 3.2, "min_samples": 2}),
    ("", X, "dbscan", {"eps": 1e-9}),
    ("features text(t); clusters 2", TEXTS, "auto", {}),
    ("features text(t)", TEXTS, "dbscan", {"eps": 0.7, "min_samples": 2}),
    ("features text(t); reduce 2; clusters 2", TEXTS, "auto", {}),
    ("features geo(lat, lon); clusters 2", PLACES, "auto", {}),
]


def saved(result, folder):
    result.save(folder / "model.json")
    return kc.load_model(folder / "model.json")


@pytest.mark.parametrize(("source", "data", "backend", "options"), CASES)
def test_a_saved_model_gives_the_clustered_rows_their_labels(source, data, backend, options, tmp_path):
    result = kc.compile(source, data=data).solve(backend, **options)
    model = saved(result, tmp_path)
    labels, kept = model.predict(data), (result.labels >= 0) | (backend == "dbscan")
    assert np.array_equal(labels[kept], result.labels[kept]) and model.clusters == result.clusters
    for row in range(5):
        alone = (
            {name: cells[row : row + 1] for name, cells in data.items()}
            if isinstance(data, dict)
            else data[[row]]
        )
        assert model.predict(alone).tolist() == [labels[row]]


def test_rows_on_a_boundary_fall_the_same_way_in_any_batch():
    data = np.random.default_rng(1).normal(size=(200, 40))
    result = kc.compile("clusters 2; reduce 9", data=data).solve("cop-kmeans")
    model, (one, other) = kc.Model.of(result), (data[result.labels == c].mean(axis=0) for c in range(2))
    rows = (one + other) / 2 + np.random.default_rng(2).normal(size=(101, 40)) * 1e-15
    together = model.predict(rows).tolist()
    assert len(set(together)) == 2 and together == [model.predict(row[None])[0] for row in rows]


def test_sparse_and_dense_rows_are_placed_alike():
    for data in (X, csr_array(X)):
        result = kc.compile("clusters 3; scale minmax", data=data).solve("cop-kmeans")
        for rows in (X, csr_array(X)):
            assert np.array_equal(kc.Model.of(result).predict(rows), result.labels)


def test_size_limits_do_not_bind_a_batch():
    result = kc.compile("clusters 2; MinSize(3)", data=[0, 1, 2, 10, 11, 12]).solve()
    assert kc.Model.of(result).predict([9]).tolist() == [1]


def test_given_cluster_numbers_are_kept():
    assert kc.Model.of(kc.compile("", data=[0, 1, 10]).verify([7, 7, 3])).predict([2, 8]).tolist() == [7, 3]


def test_empty_cells_go_by_the_programs_policy(tmp_path):
    def model(policy):
        return saved(
            kc.compile(f"features x; clusters 2; missing {policy}", data={"x": [0, 9, 10, 11]}).solve(),
            tmp_path,
        )

    new = {"x": [None, 1]}
    assert model("mean").predict(new).tolist() == [1, 0] and model("drop").predict(new).tolist() == [-1, 0]
    assert model("drop").predict({"x": [np.nan]}).tolist() == [-1] and not len(
        model("drop").predict({"x": []})
    )
    with pytest.raises(kc.Error, match="empty feature cell: row `0`"):
        model("error").predict(new)


def test_a_text_with_no_known_word_is_left_out():
    model = kc.Model.of(kc.compile("features text(t); clusters 2", data=TEXTS).solve())
    assert model.predict({"t": ["zebra", "a race car, a zebra"]}).tolist() == [-1, 1]


def test_columns_go_by_name_or_by_position():
    model = kc.Model.of(kc.compile("features a, b; clusters 2", data={"a": [0, 9], "b": [9, 0]}).solve())
    assert model.predict({"c": ["x"], "B": [1], "a": [8]}).tolist() == model.predict([[8, 1]]).tolist() == [1]
    for wrong in ({"a": [1]}, [[1, 2, 3]], [1, 2], {"a": ["one"], "b": [1]}, [[np.inf, 0]]):
        with pytest.raises(kc.Error):
            model.predict(wrong)


@pytest.mark.parametrize("source", ["points 3; clusters 2", "points 3; clusters 4"])
def test_what_has_no_model(source, tmp_path):
    with pytest.raises(kc.Error):
        kc.compile(source).check().save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def test_version_1_always_loads():
    assert kc.load_model(HERE / "version1-columns.json").predict(GLASS / "new.csv").tolist() == [0, 1, 2]
    texts = {"t": ["apple pie", "race car", "pie race", "zebra"]}
    assert kc.load_model(HERE / "version1-text.json").predict(texts).tolist() == [0, 1, -1, -1]


def places_in(value, path=()):
    yield path
    keys = value if isinstance(value, dict) else range(len(value))[:1] if isinstance(value, list) else ()
    for key in keys:
        yield from places_in(value[key], (*path, key))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("name", "rows"), [("columns", np.ones((2, 9))), ("text", TEXTS)])
def test_any_damaged_field_gives_an_error_or_a_working_model(name, rows, tmp_path):
    whole, file = json.loads((HERE / f"version1-{name}.json").read_text()), tmp_path / "model.json"
    refused, gone = 0, object()
    for path in list(places_in(whole))[1:]:
        for wrong in (
            gone,
            None,
            True,
            -1,
            0,
            2.5,
            1e308,
            10**30,
            np.nan,
            "x",
            "geo",
            [],
            [[]],
            [1],
            ["a"],
            {},
        ):
            holder = damaged = copy.deepcopy(whole)
            for key in path[:-1]:
                holder = holder[key]
            holder[path[-1]] = wrong
            if wrong is gone:
                del holder[path[-1]]
            file.write_text(json.dumps(damaged))
            try:
                assert kc.load_model(file).predict(rows).dtype == np.int64
            except kc.Error:
                refused += 1
    assert refused > 350


def test_other_files_are_not_models(tmp_path):
    whole, file = (HERE / "version1-columns.json").read_bytes(), tmp_path / "model.json"
    cut_short = (whole[:n] for n in range(1, len(whole) - 1, 37))
    for content in (b"", b"[{}]", b"\x80\x04{", b"a,b\n1,2", b'{"a":' * 100_000, *cut_short):
        file.write_bytes(content)
        with pytest.raises(kc.Error, match="not a model"):
            kc.load_model(file)
    file.write_bytes(whole.replace(b'"version": 1', b'"version": 99'))
    for path, said in (
        (file, "upgrade"),
        (tmp_path, "cannot read"),
        (tmp_path / "none", "cannot read"),
        (3, "path"),
    ):
        with pytest.raises(kc.Error, match=said):
            kc.load_model(path)


def run(*words):
    return CliRunner().invoke(command, list(map(str, words)))


def test_the_glass_example(tmp_path):
    model, out = tmp_path / "glass.json", tmp_path / "labels.csv"
    told = json.loads(run("run", GLASS / "glass.kc", "--save", model, "--out", out, "--json").stdout)
    labels = dict(line.split(",") for line in out.read_text().split()[1:])
    assert told["clusters"] == 3 and len(labels) == 214 and list(labels.values()).count("-1") == 214 - 171
    placed = json.loads(run("predict", model, GLASS / "new.csv", "--json", "--out", out).stdout)
    kinds = [line.rpartition(",")[2] for line in (GLASS / "glass.csv").read_text().split()[1:]]
    found = {(label, kind) for label, kind in zip(labels.values(), kinds, strict=True) if label != "-1"}
    assert found == {("0", "window"), ("1", "container"), ("2", "headlamp")}
    assert placed["labels"] == [0, 1, 2]
    assert out.read_text() == "fragment,cluster\nn1,0\nn2,1\nn3,2\n"
    assert run("predict", model, GLASS / "new.csv").stdout.split()[:4] == ["fragment", "cluster", "n1", "0"]


def test_the_command_without_ids_and_with_mistakes(tmp_path):
    model, rows = HERE / "version1-text.json", tmp_path / "new.csv"
    rows.write_text("t,other\napple pie,1\n")
    assert run("predict", model, rows).stdout.split() == ["id", "cluster", "0", "0"]
    for words in ((model, rows, "--out", rows), (rows, model), (model, GLASS / "new.csv")):
        ended = run("predict", *words)
        assert ended.exit_code == 2 and ended.stderr.startswith("error: ")


def test_half_a_character_in_a_term_is_damage(tmp_path):
    entries = json.loads((Path(__file__).parent / "version1-text.json").read_text())
    entries["features"]["terms"][0] = "\ud800"
    (tmp_path / "m").write_text(json.dumps(entries))
    with pytest.raises(kc.Error, match="`terms` is missing or wrong"):
        kc.load_model(tmp_path / "m")
