"""The file that holds any model: every released format opens whole, and bad files are explained."""

import io
import json
import re
import zipfile
from copy import deepcopy

import numpy as np
import pytest
from helpers import MODELS, matched, mean_dice

import napari_shape_prior as nsp
from napari_shape_prior.files.migrations import from_format_1
from napari_shape_prior.files.models import FORMAT
from napari_shape_prior.samples import scenes

RECORDED = sorted(MODELS.glob("format_*/*.shapeprior"))
FORMAT_1 = MODELS / "format_1"
DROPPED_FROM_FORMAT_1 = {
    "body/families/manifold/templates/grid/shape": "it is that of the fields",
    "body/library/atlases/grid/shape": "it is that of the image",
    "body/library/template/grid/shape": "it is that of the image",
    "body/families/habits/recurring": "it is whether the label is not 0",
    "body/families/manifold/linear": "only training needs the examples' poses",
}


def contents(path):
    """A file's header, and its arrays by the names of their entries."""
    with zipfile.ZipFile(path) as zipped:
        names = [name for name in zipped.namelist() if name.endswith(".npy")]
        arrays = {name: np.load(io.BytesIO(zipped.read(name))) for name in names}
        return json.loads(zipped.read("model.json")), arrays


def written(path, header, arrays):
    with zipfile.ZipFile(path, "w") as zipped:
        zipped.writestr("model.json", json.dumps(header))
        for name, array in arrays.items():
            with zipped.open(name, "w") as file:
                np.save(file, array)
    return path


def differing(first, second):
    """The names whose values differ between two flat mappings."""

    def same(a, b):
        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
            return a is b or np.array_equal(a, b, equal_nan=True)
        return np.array_equal(a, b)

    return {name for name in first | second if not same(first.get(name), second.get(name))}


def leaves(node, keys=()):
    """The keys that lead to each value of a nested header."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from leaves(node[key], (*keys, key))
    elif node is not None:
        yield keys


def test_there_is_a_recorded_model_of_each_kind():
    kinds = {"manifold", "instances", "colour", "volume", "shapes", "asm", "landmarks", "atlas"}
    for folder in MODELS.glob("format_*"):
        assert {path.stem for path in folder.glob("*.shapeprior")} >= kinds


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_recorded_model_keeps_its_accuracy_and_can_be_saved_again(path, tmp_path):
    recorded, model = dict(np.load(path.with_suffix(".npz"))), nsp.load(path)
    model.save(tmp_path / "again.shapeprior")
    assert contents(tmp_path / "again.shapeprior")[0]["format"] == FORMAT
    result, again = (
        nsp.segment(recorded["image"], one, recorded.get("starts"))
        for one in (model, tmp_path / "again.shapeprior")
    )
    assert np.array_equal(again.labels, result.labels)
    assert again.table == result.table

    if model.body.gives_landmarks:  # its mask is the hull of the landmarks
        hull = nsp.Object.of_points(scenes.fish(100, result.shape).points, result.shape)
        recorded["truth"] = hull.within(tuple(slice(0, n) for n in result.shape))

    def accuracy(labels):
        truth = recorded.get("truth", recorded["labels"])
        return mean_dice(labels, truth) if model.structures else matched(labels, truth).mean()

    assert accuracy(result.labels) >= accuracy(recorded["labels"]) - 0.01
    assert len(result.objects) == len(np.unique(recorded["labels"])) - 1


def test_every_value_of_format_1_is_migrated_or_known_to_be_dropped():
    """A value is migrated if a change to it changes the migration's result."""
    seen, used = set(), set()
    for path in FORMAT_1.glob("*.shapeprior"):
        header, arrays = contents(path)
        migrated = from_format_1(header["model"], arrays)
        for keys in set(leaves(header["model"])) - {("method",)}:
            parent = model = deepcopy(header["model"])
            for key in keys[:-1]:
                parent = parent[key]
            value, changed_arrays = parent[keys[-1]], arrays
            if value in arrays:
                changed_arrays = arrays | {value: np.nan_to_num(arrays[value]) + 1}
            elif isinstance(value, bool):
                parent[keys[-1]] = not value
            else:
                parent[keys[-1]] = value + ("x" if isinstance(value, str) else 1)
            name = "/".join(key for key in keys if isinstance(key, str) and key != "finder")
            seen.add(name)
            if differing(from_format_1(model, changed_arrays), migrated):
                used.add(name)
    assert seen - used == DROPPED_FROM_FORMAT_1.keys()


@pytest.mark.parametrize("path", sorted(FORMAT_1.glob("*.shapeprior")), ids=lambda path: path.stem)
def test_every_migrated_value_is_read_and_written_again(path, tmp_path):
    header, arrays = contents(path)
    migrated = from_format_1(header["model"], arrays)
    nsp.load(path).save(tmp_path / "m")
    header, arrays = contents(tmp_path / "m")
    saved = header | {name.removesuffix(".npy"): array for name, array in arrays.items()}
    assert differing(saved, migrated) == {"kind", "format", "version"}


def test_the_calibration_and_names_of_format_1_are_kept(tmp_path):
    header, arrays = contents(FORMAT_1 / "atlas.shapeprior")
    names = {1: "left/lung", 2: "0.npy", 3: "cœur"}
    header["model"] |= {"pixel": 0.5, "unit": "mm", "tps_scale": 0.02, "names": names}
    header["model"]["direction"] = "99.npy"
    direction = np.array([[0.0, -1.0], [1.0, 0.0]])
    old = nsp.load(written(tmp_path / "old", header, arrays | {"99.npy": direction}))
    old.save(tmp_path / "new")
    for model in (old, nsp.load(tmp_path / "new")):
        assert (model.pixel, model.unit, model.tps_scale, model.names) == (0.5, "mm", 0.02, names)
        assert np.array_equal(model.direction, direction)


@pytest.fixture(params=["network", "instances", "landmarks", "atlas"])
def saved(request, tmp_path):
    """The contents of a model of each kind in the present format."""
    if request.param == "network":
        model = request.getfixturevalue("cell_model")
    else:
        model = nsp.load(FORMAT_1 / f"{request.param}.shapeprior")
    model.save(tmp_path / "saved")
    return contents(tmp_path / "saved")


def test_each_missing_or_misshapen_array_is_named(saved, tmp_path):
    header, arrays = saved
    # The network's layers are many, and alike.
    layers = [name for name in arrays if "appearance/weights/" in name]
    unnoticed = []
    for name in sorted(arrays.keys() - layers) + layers[::10]:
        others = {other: array for other, array in arrays.items() if other != name}
        spoilt = {"missing": others, "misshapen": others | {name: arrays[name][None]}}
        for how, own in spoilt.items():
            try:
                nsp.load(written(tmp_path / "m", header, own))
            except ValueError as error:
                assert re.search(r"damaged: \S+ is missing or invalid. Copy it again", str(error))
            else:
                unnoticed.append(f"{name} {how}")
    assert not unnoticed


def test_an_unknown_recipe_or_method_asks_for_an_upgrade(saved, tmp_path):
    header, arrays = saved
    recipes = [name for name in header if name.endswith("recipe")]
    assert recipes
    for name in recipes:
        with pytest.raises(ValueError, match=r"of the kind 'hologram-7'.*Upgrade"):
            nsp.load(written(tmp_path / "m", header | {name: "hologram-7"}, arrays))
    with pytest.raises(ValueError, match=r"newer version.*Upgrade"):
        nsp.load(written(tmp_path / "m", header | {"method": "hologram"}, arrays))


def test_an_array_that_format_1_lacks_is_damage(tmp_path):
    header, arrays = contents(FORMAT_1 / "manifold.shapeprior")
    for name in arrays.keys() - {header["model"]["body"]["families"][0]["manifold"]["linear"]}:
        others = {other: array for other, array in arrays.items() if other != name}
        with pytest.raises(ValueError, match="damaged"):
            nsp.load(written(tmp_path / "m", header, others))


def test_truncated_foreign_and_newer_files_each_get_their_message(tmp_path):
    source, path = FORMAT_1 / "atlas.shapeprior", tmp_path / "m.shapeprior"
    for content, cause in (
        (source.read_bytes()[:-100], "truncated"),
        (b"II*\0 a picture", "not a shape-prior model"),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=cause):
            nsp.load(path)
    with pytest.raises(ValueError, match="newer version"):
        nsp.load(written(path, contents(source)[0] | {"format": FORMAT + 1}, {}))


def test_a_pickle_in_a_model_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    header, _ = contents(FORMAT_1 / "atlas.shapeprior")
    with pytest.raises(ValueError, match="damaged"):
        nsp.load(written(tmp_path / "m", header, {"0.npy": np.array([Trap()])}))
    assert not (tmp_path / "ran").exists()


def test_a_model_never_replaces_another_kind_of_file(tmp_path):
    (tmp_path / "a.tif").write_bytes(b"precious")
    with pytest.raises(ValueError, match="not a model"):
        nsp.load(FORMAT_1 / "atlas.shapeprior").save(tmp_path / "a.tif")
    assert (tmp_path / "a.tif").read_bytes() == b"precious"
