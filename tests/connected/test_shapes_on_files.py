"""Tables with shapes: reading each format, adjacency by borders, and writing the shapes back."""

import json

import geopandas as gpd
import numpy as np
import pytest
import shapely
from click.testing import CliRunner

import knowclust as kc
from knowclust.cli.main import kc as command
from knowclust.compiler.terms.pieces import Pieces


def squares(crs="EPSG:32633", scale=1.0):
    """Two rows of three."""
    x, y = np.divmod(np.arange(6), 2)
    shapes = shapely.box(x * scale, y * scale, (x + 1) * scale, (y + 1) * scale)
    columns = {"name": list("abcdef"), "pop": gpd.pd.array([1, 2, 3, None, 5, 6], "Int64")}
    return gpd.GeoDataFrame(columns, geometry=shapes, crs=crs)


def graph_of(text, frame):
    return kc.compile(f"{text}; Connected()", data=frame).model[Pieces].graph[0]


def test_a_corner_is_a_touch_but_no_border():
    assert len(graph_of("clusters 2", squares()).a) == len(graph_of("adjacent borders", squares()).a) == 7
    touching = graph_of("adjacent touching", squares(scale=2.0))
    assert sorted(touching.lengths) == [0] * 4 + [2] * 7
    assert sorted(touching.steps) == pytest.approx([2] * 7 + [8**0.5] * 4)


def test_degrees_are_measured_in_kilometres():
    frame = squares("EPSG:4326", 0.01)
    assert graph_of("features geometry", frame).lengths == pytest.approx(1.11195, rel=1e-4)
    assert kc.compile("features geometry", data=frame).model.metric.kind == "geo"
    across = shapely.MultiPolygon([shapely.box(179, 0, 180, 1), shapely.box(-180, 0, -179, 1)])
    frame.loc[0, "geometry"] = across
    assert kc.compile("features geometry", data=frame).program.dataset.cells[0].tolist() == [0.5, 180]


@pytest.mark.parametrize("ending", [".geojson", ".gpkg", ".shp", ".parquet"])
def test_each_format_is_read_and_written_with_its_shapes(tmp_path, ending):
    frame, source, out = squares(scale=1 / 3), tmp_path / f"in{ending}", tmp_path / f"out{ending}"
    frame.to_parquet(source) if ending == ".parquet" else frame.to_file(source)
    (tmp_path / "p.kc").write_text(
        f'data "{source.name}" id name\nfeatures geometry\nclusters 3\nConnected()\nMaxSize(2)'
    )
    done = CliRunner().invoke(
        command, ["run", str(tmp_path / "p.kc"), "--table", str(out), "--backend", "sat"]
    )
    assert done.exit_code == 0, done.output
    written = (gpd.read_parquet if ending == ".parquet" else gpd.read_file)(out)
    assert (
        written.crs == frame.crs
        and written.geometry.normalize().geom_equals_exact(frame.geometry.normalize(), 1e-14).all()
    )
    assert written["pop"].isna().tolist() == frame["pop"].isna().tolist()
    assert set(written.dissolve("cluster").geom_type) == {"Polygon"} and written["cluster"].nunique() == 3


def test_a_saved_model_places_new_shapes(tmp_path):
    result = kc.compile("features geometry; clusters 6", data=squares()).solve()
    result.save(tmp_path / "model.json")
    assert (
        kc.load_model(tmp_path / "model.json").predict(squares()[::-1]).tolist()
        == result.labels[::-1].tolist()
    )


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        (
            {"type": "Polygon", "coordinates": [[[0, 0], [1, 1], [1, 0], [0, 1], [0, 0]]]},
            "broken shape .Self-inter",
        ),
        ({"type": "Polygon", "coordinates": [[[0, 0], [1, 1], [1, 0]]]}, "broken shape"),
        ({"type": "Point", "coordinates": [0, 0]}, "not a polygon"),
        (None, "a shape is missing"),
    ],
)
def test_a_broken_shape_is_named_by_its_row(tmp_path, shape, words):
    collection = json.loads(squares("EPSG:4326").to_json())
    collection["features"][2]["geometry"] = shape
    (tmp_path / "map.geojson").write_text(json.dumps(collection))
    with pytest.raises(kc.Error, match=f"{words}.*row `c`"):
        kc.compile(f'data "{tmp_path}/map.geojson" id name; Connected()')


def test_what_is_not_its_format_or_has_no_shapes_is_refused(tmp_path):
    (tmp_path / "map.gpkg").write_text("<OGRVRTDataSource/>")
    with pytest.raises(kc.Error, match=r"is not a \.gpkg file"):
        kc.compile(f'data "{tmp_path}/map.gpkg"')
    with pytest.raises(kc.Error, match="has no shapes"):
        kc.compile("adjacent borders", data={"x": [1, 2]})
