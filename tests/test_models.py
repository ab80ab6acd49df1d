"""Segmenting with a trained manifold, and the file that holds any model."""

import json
import zipfile

import numpy as np
import pytest
from helpers import MODELS, dice, disc, mean_dice
from scipy import ndimage

import napari_shape_prior as nsp
from napari_shape_prior.compute.pipeline import tiles
from napari_shape_prior.samples import scenes


def matched(labels, truth):
    """The Dice of each true object with the found one that covers most of it."""
    return np.array(
        [
            dice(truth == k, labels == max(np.bincount(labels[truth == k]).argmax(), 1))
            for k in range(1, truth.max() + 1)
        ]
    )


@pytest.mark.parametrize("options", [{}, {"method": "snake"}, {"projection": "paper"}], ids=str)
def test_a_model_outlines_touching_and_fading_cells(cell_model, cells, options):
    result = nsp.segment(cells.image, cell_model, cells.points, **options)
    plain = nsp.level_set(cells.image, cells.points)
    assert 1 - mean_dice(result.labels, cells.labels) < 0.5 * (
        1 - mean_dice(plain.labels, cells.labels)
    )
    assert {"fit", "atypicality", "manifold_1"} <= result.table.keys()


def test_objects_are_found_without_starts_and_debris_is_not(cell_model, cells):
    image = cells.image.copy()
    far = np.argwhere(ndimage.distance_transform_edt(cells.labels == 0) > 15)
    for place in far[:: len(far) // 4]:
        image[disc(image.shape, place, 3)] = image.max()
    result = nsp.segment(image, cell_model)
    assert len(result.objects) == cells.labels.max()
    assert matched(result.labels, cells.labels).min() > 0.8


def test_a_clear_abnormal_object_keeps_its_outline_and_is_atypical(cell_model):
    sample = scenes.cells(100, count=4)
    centre = np.unravel_index(
        ndimage.distance_transform_edt(np.pad(sample.labels[1:-1, 1:-1] == 0, 1)).argmax(),
        (256, 256),
    )
    y, x = np.indices((256, 256)) - np.reshape(centre, (2, 1, 1))
    star = np.hypot(y, x) < 20 + 8 * np.cos(3 * np.arctan2(y, x))
    image = sample.image + 80 * ndimage.gaussian_filter(star.astype(float), 0.9)
    result = nsp.segment(image, cell_model, np.r_[sample.points, [centre]])
    assert dice(result.labels == 5, star) > 0.93
    assert result.table["atypicality"][4] > max(1, *result.table["atypicality"][:4])


def test_tiled_and_untiled_runs_find_the_same_objects(cell_model, monkeypatch):
    image = scenes.cells(7, 480, 60).image
    whole = nsp.segment(image, cell_model)
    monkeypatch.setitem(tiles.SIDE, 2, 192)
    tiled = nsp.segment(image, cell_model)
    assert len(tiled.objects) == len(whole.objects)
    assert matched(tiled.labels, whole.labels).min() > 0.9


def test_training_says_what_label_values_mean(cell_model, organ_models):
    assert "are instances" in cell_model.summary
    assert "recurring structures (1, 2, 3)" in organ_models["manifold"].summary
    labels = [scenes.organs(seed).labels for seed in range(3)]
    assert not nsp.train("manifold", None, labels, label_values="instances").structures


def test_a_model_refuses_images_that_it_cannot_apply_to(cell_model, cells, random):
    with pytest.raises(ValueError, match="channel"):
        nsp.segment(random.random((64, 64, 3)), cell_model)
    with pytest.raises(ValueError, match="axes="):
        nsp.segment(random.random((9, 64, 64)), cell_model)


@pytest.mark.parametrize("method", ["manifold", "asm", "atlas"])
def test_a_saved_model_gives_the_same_result(method, organ_models, organs, tmp_path):
    organ_models[method].save(tmp_path / "m.shapeprior")
    assert np.array_equal(
        *(
            nsp.segment(organs.image, m).labels
            for m in (organ_models[method], tmp_path / "m.shapeprior")
        )
    )


@pytest.mark.parametrize("name", ["manifold", "asm", "landmarks", "atlas"])
def test_models_of_format_1_open_and_give_their_recorded_results(name):
    with np.load(MODELS / "format_1" / f"{name}.npz") as recorded:
        result = nsp.segment(recorded["image"], MODELS / "format_1" / f"{name}.shapeprior")
        assert mean_dice(result.labels, recorded["labels"]) > 0.98


def test_truncated_foreign_and_newer_files_each_get_their_message(tmp_path):
    source, path = MODELS / "format_1" / "atlas.shapeprior", tmp_path / "m.shapeprior"
    for content, cause in (
        (source.read_bytes()[:-100], "truncated"),
        (b"II*\0 a picture", "not a shape-prior model"),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=cause):
            nsp.load(path)
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        new.writestr("model.json", json.dumps(json.loads(old.read("model.json")) | {"format": 2}))
    with pytest.raises(ValueError, match="newer version"):
        nsp.load(path)


def test_a_pickle_in_a_model_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    with (
        zipfile.ZipFile(MODELS / "format_1" / "atlas.shapeprior") as old,
        zipfile.ZipFile(tmp_path / "m", "w") as new,
    ):
        new.writestr("model.json", old.read("model.json"))
        with new.open("0.npy", "w") as file:
            np.save(file, np.array([Trap()]))
    with pytest.raises(ValueError, match="damaged"):
        nsp.load(tmp_path / "m")
    assert not (tmp_path / "ran").exists()


def test_a_model_never_replaces_another_kind_of_file(cell_model, tmp_path):
    (tmp_path / "a.tif").write_bytes(b"precious")
    with pytest.raises(ValueError, match="not a model"):
        cell_model.save(tmp_path / "a.tif")
