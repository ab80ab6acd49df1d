"""QuPath's GeoJSON, landmark files, napari's CSV and meshes."""

import json

import numpy as np
import pytest
import shapely
from helpers import disc, noisy

import napari_shape_prior as nsp
from napari_shape_prior.compute.core.results import objects_in
from napari_shape_prior.compute.shapes.distance import surface_of
from napari_shape_prior.files.landmarks import read_tps, write_tps
from napari_shape_prior.files.meshes import write_obj
from napari_shape_prior.files.outlines import read_outlines, write_geojson


def square(low, high, **more):
    ring = [[low, low], [high, low], [high, high], [low, high], [low, low]]
    return {"type": "Polygon", "coordinates": [ring], **more}


def feature(geometry, **properties):
    return {"type": "Feature", "geometry": geometry, "properties": properties}


@pytest.fixture
def exported(tmp_path):
    def export(*features):
        document = {"type": "FeatureCollection", "features": features}
        (tmp_path / "a.geojson").write_text(json.dumps(document))
        return tmp_path / "a.geojson"

    return export


@pytest.mark.parametrize("axes", ["ZYX", "TYX"])
@pytest.mark.parametrize("key", ["z", "t"])
def test_a_feature_without_a_plane_is_in_the_first(axes, key, exported):
    plane = {"c": -1, "z": 0, "t": 0} | {key: 5}
    path = exported(feature(square(4, 12)), feature(square(4, 8, plane=plane)))
    labels = nsp.review(np.zeros((7, 16, 16)), path, axes=axes).labels
    assert (labels > 0).sum((1, 2)).tolist() == [64, 0, 0, 0, 0, 16, 0]


@pytest.mark.parametrize(
    ("classification", "name"),
    [
        (None, ""),
        ("Tumor", "Tumor"),
        ({"name": "Tumor", "colorRGB": -3670016}, "Tumor"),
        ({"names": ["Tumor", "Positive"], "color": [200, 0, 0]}, "Tumor: Positive"),
    ],
)
def test_every_form_of_classification_is_a_name(classification, name, exported):
    (outline,) = read_outlines(exported(feature(square(4, 12), classification=classification)))
    assert outline.name == name


def test_cells_collections_and_children_are_one_object_each(exported):
    cell = feature(square(1, 9), objectType="cell") | {"nucleusGeometry": square(3, 5)}
    line = {"type": "LineString", "coordinates": [[0, 0], [30, 0]]}
    overlapping = {
        "type": "GeometryCollection",
        "geometries": [square(10, 20), square(15, 25), line],
    }
    root = feature({}, objectType="root", childObjects=[cell, feature(overlapping)])
    empty = feature({"type": "Polygon", "coordinates": []})
    found = nsp.review(np.zeros((32, 32)), exported(root, feature(None), empty))
    assert [item.mask.sum() for item in found.objects] == [64, 175]


def test_another_library_reads_our_geojson(tmp_path):
    rings = disc(radius=30) ^ disc(radius=22) ^ disc(radius=14) ^ disc(radius=6)
    labels = rings + 7 * (disc(centre=(10, 10), radius=5) | disc(centre=(85, 92), radius=6))
    write_geojson(tmp_path / "a.geojson", objects_in(labels), {1: "Wall", 7: "Tumor: Positive"})
    features = json.loads((tmp_path / "a.geojson").read_text())["features"]
    y, x = np.indices(labels.shape) + 0.5
    for one in features:
        geometry = shapely.geometry.shape(one["geometry"])
        assert geometry.is_valid
        inside = shapely.contains_xy(geometry, x, y)
        assert np.array_equal(inside, labels == int(one["properties"]["name"]))
    classes = [one["properties"]["classification"] for one in features]
    assert classes == [{"name": "Wall"}, {"names": ["Tumor", "Positive"]}]


TPS = "LM=3\n10.5 20\n-1 -1\n30 40\nIMAGE=a 1.png\nID=7\nSCALE=0.25\n"
CSV = "index,axis-0,axis-1\n0,10.5,20\n1,30,40\n"
SAVED_OTHERWISE = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "title": lambda text: "My points, second try\n" + text,
    "case": lambda text: text.swapcase(),
    "tabs": lambda text: text.replace(",", "\t").replace("0 ", "0\t"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".5", ",5").replace(".25", ",25"),
}


@pytest.mark.parametrize("change", SAVED_OTHERWISE.values(), ids=list(SAVED_OTHERWISE))
def test_text_files_read_alike_however_they_were_saved(change, tmp_path):
    (tmp_path / "a.tps").write_bytes(change(TPS).encode())
    (tmp_path / "a.csv").write_bytes(change(CSV).encode())
    (record,) = read_tps(tmp_path / "a.tps")
    expected = [[79, 10.5], [np.nan, np.nan], [59, 30]]
    assert np.array_equal(record.pixels((100, 50)), expected, equal_nan=True)
    assert (record.image.lower(), record.scale) == ("a 1.png", 0.25)
    points = [outline.vertices.tolist() for outline in read_outlines(tmp_path / "a.csv")]
    assert points == [[[10.5, 20]], [[30, 40]]]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "index,axis-0,axis-1\n0,10,5,20\n", "line 2 has more cells"),
        ("a.csv", "index,axis-0,axis-1\n0,1,2\nTotal,1,2\n", "line 3 has 'Total' where an index"),
        ("a.csv", "x,y\n1,2\n", "no columns axis-0"),
        ("a.csv", "index,vertex-index,axis-0,axis-1\n0,0,1,2\n", "need the columns"),
        ("a.csv", "index,shape-type,axis-0,axis-1\n0,path,1,2\n1,path,1,2\n", "Sort the rows"),
        ("a.pts", "version: 1\nn_points: 2\n{\n1 2\n}", "announces 2"),
        ("a.geojson", '{"type": "Feature"}', "no coordinates"),
        ("a.geojson", '{"type":\n"Feature",}', "line 2 is not JSON"),
        ("a.tps", "LM=0\nIMAGE=a.png\n", "neither landmarks nor curves"),
        ("a.tps", "LM=0\nCURVES=1\nPOINTS=2\n1 2\n", "line 3 announces 2 points, and 1"),
        ("a.tps", "LM=1\n1 2\n3 4\n", "line 3 holds a point beyond"),
    ],
)
def test_an_ambiguous_file_names_its_cause(name, text, cause, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        (read_tps if name == "a.tps" else read_outlines)(tmp_path / name)


CURVES = "CURVES=2\nPOINTS=2\n3 4\n5 6\nPOINTS=1\n7 8\nIMAGE=a.png\n"


def test_a_file_may_have_curves_alone(tmp_path):
    (tmp_path / "a.tps").write_text(f"LM=0\n{CURVES}LM=0\nIMAGE=b.png\n")
    traced, blank = read_tps(tmp_path / "a.tps")
    item = traced.object_in((10, 10))
    assert (item.points.tolist(), item.semilandmarks) == ([[5, 3], [3, 5], [1, 7]], (2, 1))
    assert (blank.image, blank.points.shape) == ("b.png", (0, 2))


def test_curves_beside_landmarks_are_kept_apart_and_written_back(tmp_path):
    (tmp_path / "a.tps").write_text(f"LM=1\n1 2\n{CURVES}")
    write_tps(tmp_path / "b.tps", read_tps(tmp_path / "a.tps"))
    (record,) = read_tps(tmp_path / "b.tps")
    assert record.points.tolist() == [[1, 2]]
    assert [curve.tolist() for curve in record.curves] == [[[3, 4], [5, 6]], [[7, 8]]]


def test_a_pts_file_of_another_program_opens(formats):
    assert len(read_outlines(formats / "pts" / "tongue.pts")) == 19


def volume_in(path):
    """By the divergence theorem, which gives a negative volume if the faces point inwards."""
    rows = [line.split() for line in path.read_text().splitlines()]
    vertices = np.array([row[1:] for row in rows if row[0] == "v"], float)
    faces = np.array([row[1:] for row in rows if row[0] == "f"], int) - 1
    return np.linalg.det(vertices[faces]).sum() / 6


BALL = disc((20, 20, 20), 10, 8)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)])
@pytest.mark.parametrize("scale", [(2, 1, 1), (2, -1, 1), (2, -1, -1)])
def test_a_surface_faces_outwards_under_any_affine(order, scale, tmp_path):
    affine = np.diag([*scale, 1.0])[[*order, 3]]
    affine[:3, 3] = 300, -200, 100
    (shell,) = objects_in((BALL & ~disc(BALL.shape, 10, 4)).view(np.uint8))
    write_obj(tmp_path / "a.obj", [(name, *surface_of(shell)) for name in "ab"], affine)
    assert volume_in(tmp_path / "a.obj") == pytest.approx(2 * 2 * shell.mask.sum(), rel=0.05)


def test_a_saved_surface_has_its_objects_volume(tmp_path):
    nsp.save(nsp.review(noisy(BALL), BALL), tmp_path / "a.obj")
    assert volume_in(tmp_path / "a.obj") == pytest.approx(BALL.sum(), rel=0.05)
