"""Examples in which only some objects, images, slices or structures are outlined."""

import numpy as np
import pytest
from helpers import dice, disc, matched, mean_dice
from scipy import ndimage

import napari_shape_prior as nsp
from napari_shape_prior.compute.core.coverage import unlabelled_target
from napari_shape_prior.compute.core.examples import Example
from napari_shape_prior.compute.core.image import Image
from napari_shape_prior.compute.core.results import Result, objects_in
from napari_shape_prior.compute.shapes.slices import with_slices_filled
from napari_shape_prior.samples import scenes

FIELDS = [scenes.cells(seed, 192, 14) for seed in range(4)]
IMAGES, LABELS = [field.image for field in FIELDS], [field.labels for field in FIELDS]
SOME = [labels * (labels % 4 == 1) for labels in LABELS]


def found_share(model, sample):
    return (matched(nsp.segment(sample.image, model).labels, sample.labels) > 0.8).mean()


def test_an_unlabelled_pixel_follows_bayes_rule(random):
    inside = random.random(200_000) < 0.6
    outlined = inside & (random.random(len(inside)) < 0.3)
    assert unlabelled_target(0.6, 0.3) == pytest.approx(inside[~outlined].mean(), abs=0.005)
    assert unlabelled_target(0.6, 1.0) == 0


def test_a_network_learns_from_a_quarter_of_the_objects_and_from_its_own_finds(cells):
    model = nsp.train("manifold", IMAGES, SOME)
    assert "Only some objects" in model.summary
    assert "that it found itself" in model.summary
    assert found_share(model, cells) > 0.85


def test_complete_outlines_are_recognised_and_their_scores_are_saved(cell_model, tmp_path):
    assert "All objects are taken to be outlined" in cell_model.summary
    assert cell_model.scores["dice"] > 0.85
    assert f"Dice {cell_model.scores['dice']:.2f}" in cell_model.summary
    cell_model.save(tmp_path / "cells.shapeprior")
    assert nsp.load(tmp_path / "cells.shapeprior").scores == cell_model.scores


def test_one_object_in_each_image_is_no_structure_if_there_are_many_like_it(cells):
    few = [labels * (labels == 1) for labels in LABELS]
    model = nsp.train("manifold", IMAGES, few, appearance="filters")
    assert "are instances. Only some objects" in model.summary
    assert found_share(model, cells) > 0.8


def test_the_user_can_say_that_look_alikes_were_left_out_on_purpose():
    def with_stripes(sample):
        is_other = (sample.labels > 0) & (sample.labels % 4 != 1)
        return sample.image * (1 + 0.1 * is_other * np.sin(np.indices(is_other.shape)[0]))

    images, new = list(map(with_stripes, FIELDS)), scenes.cells(100, 192, 14)
    some, everything = (
        nsp.train("manifold", images, SOME, appearance="filters", outlined=outlined)
        for outlined in ("some", "all")
    )
    assert "All objects" in everything.summary
    counts = [len(nsp.segment(with_stripes(new), model).objects) for model in (some, everything)]
    assert counts[0] > counts[1] == 4


def test_images_with_no_outlines_are_not_background(cells):
    labels = [LABELS[0], *(0 * own for own in LABELS[1:])]
    model = nsp.train("manifold", IMAGES, labels, appearance="filters")
    assert "3 image(s) have no outlines" in model.summary
    assert found_share(model, cells) > 0.8


def test_strokes_teach_that_debris_is_no_object():
    def with_debris(sample):
        free = ndimage.distance_transform_edt(sample.labels == 0)
        centre = np.unravel_index(free[20:-20, 20:-20].argmax(), np.subtract(free.shape, 40))
        debris = disc(free.shape, np.add(centre, 20), 11)
        stripes = 1 + 0.25 * np.sin(np.indices(free.shape)[0])
        return np.where(
            debris, stripes * sample.image[sample.labels > 0].mean(), sample.image
        ), debris

    images, strokes = zip(*map(with_debris, FIELDS))
    image, debris = with_debris(scenes.cells(100, 192, 14))
    labels = {"cell": SOME, "background": list(strokes)}
    model = nsp.train("manifold", list(images), labels, appearance="filters")
    assert "from 16 objects" in model.summary
    result = nsp.segment(image, model)
    assert len(result.objects) >= 12
    assert (result.labels[debris] > 0).mean() < 0.2


def filled(labels, structures):
    example = Example("", Image(labels, np.ones(3)), tuple(objects_in(labels)))
    (whole,) = with_slices_filled([example], structures)
    return Result(labels.shape, whole.objects).labels, whole.coverage.slices


@pytest.mark.parametrize("axis", range(3))
def test_a_ball_and_its_shell_are_interpolated_between_slices(axis):
    shape = (48, 48, 48)
    labels = disc(shape, 24, 20).astype(np.uint8) + disc(shape, 24, 16)
    whole, slices = filled(labels * (np.indices(shape)[axis] % 4 == 1), structures=True)
    assert (slices.axis, slices.gap) == (axis, 4)
    assert dice(whole == 1, labels == 1) > 0.85
    assert dice(whole == 2, labels == 2) > 0.95
    assert filled(labels, structures=True)[1] is None


def test_objects_that_were_numbered_anew_on_each_slice_are_joined():
    shape = (30, 30, 60)
    balls = [disc(shape, (15, 15, x), 11) for x in (15, 45)]
    depth = np.indices(shape)[0]
    labels = (balls[0] * (1 + depth % 2) + balls[1] * (2 - depth % 2)) * (depth % 3 == 0)
    whole, _ = filled(labels, structures=False)
    assert whole.max() == 2
    assert matched(whole, balls[0] + 2 * balls[1]).min() > 0.93


def test_atlases_may_be_outlined_on_every_fourth_slice():
    *scans, new = (scenes.organs(seed, (32, 32, 32)) for seed in range(4))
    drawn = (np.arange(32) % 4 == 0)[:, None, None]
    model = nsp.train("atlas", [s.image for s in scans], [s.labels * drawn for s in scans])
    assert "only some slices" in model.summary
    assert mean_dice(nsp.segment(new.image, model).labels, new.labels) > 0.75


@pytest.mark.parametrize(
    ("method", "options"), [("manifold", {"appearance": "filters"}), ("asm", {}), ("atlas", {})]
)
def test_an_organ_may_be_missing_from_half_of_the_scans(method, options, organs):
    scans = [scenes.organs(seed) for seed in range(8)]
    labels = [s.labels * ((s.labels != 2) | (k % 2 == 1)) for k, s in enumerate(scans)]
    model = nsp.train(method, [s.image for s in scans], labels, **options)
    assert "structures (1, 2, 3)" in model.summary
    assert "4 image(s) lack a structure" in model.summary
    assert dice(nsp.segment(organs.image, model).labels == 2, organs.labels == 2) > 0.88


def test_labels_of_other_images_stop_training():
    with pytest.raises(ValueError, match="belong to another image"):
        nsp.train("manifold", IMAGES, LABELS[1:] + LABELS[:1])
    strangers = [scenes.cells(seed, 192, 14).labels for seed in range(10, 14)]
    with pytest.raises(ValueError, match="belong to other images"):
        nsp.train("manifold", IMAGES, strangers, appearance="filters")


def test_shifted_labels_stop_training_and_the_shift_is_named():
    with pytest.raises(ValueError, match=r"shifted.*\(-6, 7\)"):
        nsp.train("manifold", IMAGES, [np.roll(labels, (6, -7), (0, 1)) for labels in LABELS])


def test_the_example_that_disagrees_with_the_rest_is_named():
    scans = [scenes.organs(seed) for seed in range(6)]
    labels = [s.labels for s in scans]
    labels[3] = np.take([0, 1, 3, 2], labels[3])
    for method, options in [("atlas", {}), ("manifold", {"appearance": "filters"})]:
        images = [s.image for s in scans]
        model = nsp.train(method, images, labels, label_values="structures", **options)
        assert ": example 4 (" in model.summary
