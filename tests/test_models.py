"""Segmenting with a trained manifold."""

import numpy as np
import pytest
from helpers import dice, disc, matched, mean_dice
from scipy import ndimage

import napari_shape_prior as nsp
from napari_shape_prior.compute.pipeline import tiles
from napari_shape_prior.samples import scenes


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "snake"}, {"projection": "paper"}, {"method": "snake", "projection": "paper"}],
    ids=str,
)
def test_a_model_outlines_touching_and_fading_cells(cell_model, cells, options):
    result = nsp.segment(cells.image, cell_model, cells.points, **options)
    plain = nsp.level_set(cells.image, cells.points)
    assert 1 - mean_dice(result.labels, cells.labels) < 0.5 * (
        1 - mean_dice(plain.labels, cells.labels)
    )
    assert {"fit", "inferred", "atypicality", "manifold_1"} <= result.table.keys()


def test_objects_are_found_without_starts_and_debris_is_not(cell_model, cells):
    image = cells.image.copy()
    far = np.argwhere(ndimage.distance_transform_edt(cells.labels == 0) > 15)
    for place in far[:: len(far) // 4]:
        image[disc(image.shape, place, 3)] = image.max()
    result = nsp.segment(image, cell_model)
    assert len(result.objects) == cells.labels.max()
    assert matched(result.labels, cells.labels).min() > 0.8


@pytest.mark.parametrize("flaw", ["black columns", "white columns", "a corner", "a speck"])
def test_margins_and_specks_cost_no_object(cell_model, cells, flaw):
    image = {
        "black columns": np.pad(cells.image, [(0, 0), (0, 4)]),
        "white columns": np.pad(cells.image, [(0, 0), (0, 4)], constant_values=4095),
        "a corner": np.pad(cells.image, (0, 20)),
        "a speck": np.where(disc(cells.image.shape, (9, 9), 4), 60_000, cells.image),
    }[flaw]
    assert matched(nsp.segment(image, cell_model).labels[:256, :256], cells.labels).min() > 0.8


def test_a_clear_abnormal_object_keeps_its_outline_and_is_atypical(full_cell_model):
    sample = scenes.cells(100, count=4)
    centre = np.unravel_index(
        ndimage.distance_transform_edt(np.pad(sample.labels[1:-1, 1:-1] == 0, 1)).argmax(),
        (256, 256),
    )
    y, x = np.indices((256, 256)) - np.reshape(centre, (2, 1, 1))
    star = np.hypot(y, x) < 20 + 8 * np.cos(3 * np.arctan2(y, x))
    for brightness in (60, 80, 110):
        image = sample.image + brightness * ndimage.gaussian_filter(star.astype(float), 0.9)
        result = nsp.segment(image, full_cell_model, np.r_[sample.points, [centre]])
        assert dice(result.labels == 5, star) > 0.93
        assert result.table["atypicality"][4] > max(1, *result.table["atypicality"][:4])
        found = nsp.segment(image, full_cell_model).labels
        assert dice(found == found[centre], star) > 0.93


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


def test_a_saved_network_gives_the_same_result(cell_model, cells, tmp_path):
    cell_model.save(tmp_path / "m.shapeprior")
    first, second = (nsp.segment(cells.image, m) for m in (cell_model, tmp_path / "m.shapeprior"))
    assert np.array_equal(first.labels, second.labels)
    assert first.table == second.table
