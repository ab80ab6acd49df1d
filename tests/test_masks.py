"""What the values of a mask mean, to training, starts and review alike."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import MODELS, dice, disc, noisy
from PIL import Image
from scipy import ndimage

import napari_shape_prior as nsp
from napari_shape_prior.api.gathering import gather
from napari_shape_prior.api.images import Layout
from napari_shape_prior.compute.core.label_values import as_instances, names_structures
from napari_shape_prior.compute.core.progress import finish

CELLS = [disc(centre=(12, 80), radius=4), disc(centre=(30, 24), radius=14), disc(centre=(68, 64))]
MASK = np.any(CELLS, 0)
WHITE = MASK * np.uint8(255)
INSTANCES = sum(number * cell for number, cell in enumerate(CELLS, 1)).astype(np.uint8)
IMAGE = noisy(MASK)


def examples_of(*pairs):
    return finish(gather(pairs, Layout(), [])).examples


def assert_gives_the_cells(labels):
    assert np.array_equal(nsp.review(IMAGE, labels).labels, INSTANCES)
    (example,) = as_instances(examples_of((IMAGE, labels)))
    assert [item.mask.sum() for item in example.objects] == [cell.sum() for cell in CELLS]


def confluent(count):
    seeds = np.random.default_rng(count).uniform(0, 96, (count, 2, 1, 1))
    return np.linalg.norm(np.indices((96, 96)) - seeds, axis=1).argmin(0) + 1


@pytest.mark.parametrize("mask", [MASK, WHITE, MASK * 1.0, MASK * np.uint16(65535)])
def test_a_binary_mask_is_its_separate_objects(mask):
    assert_gives_the_cells(mask)


def test_each_seed_of_a_binary_mask_is_a_start():
    seeds = np.zeros_like(WHITE)
    seeds[30, 24] = seeds[68, 64] = 255
    labels = nsp.level_set(IMAGE, seeds).labels
    assert min(dice(labels == 1, CELLS[1]), dice(labels == 2, CELLS[2])) > 0.95


def test_a_stray_pixel_is_no_object():
    assert_gives_the_cells(MASK | disc(centre=(90, 5), radius=1))


def test_objects_of_a_binary_time_lapse_keep_their_numbers():
    movie = np.array([CELLS[2], MASK, np.roll(MASK, 2, 1)])
    labels = nsp.review(noisy(movie), movie, axes="TYX").labels
    assert labels[:, 68, 64].tolist() == [1, 1, 1]
    assert labels[:, 30, 24].tolist() == [0, 3, 3]


def test_a_structure_in_two_parts_stays_one():
    lungs = (disc(centre=(48, 24), radius=16) | disc(centre=(48, 70), radius=18)) * np.uint8(255)
    examples = examples_of(*[(IMAGE, np.roll(lungs, shift, 0)) for shift in range(3)])
    assert names_structures(examples)
    assert [item.label for item in examples[0].objects] == [255]
    model = replace(nsp.load(MODELS / "format_1/atlas.shapeprior"), channels=0)
    assert np.array_equal(nsp.review(IMAGE, lungs, model).labels, lungs)


@pytest.mark.parametrize("suffix", [".tif", ".png", ".nii.gz", ".nrrd", ".zip", ".geojson"])
def test_a_saved_object_in_two_parts_reads_back_as_one(suffix, tmp_path):
    both = nsp.review(IMAGE, np.array([0, 3, 7, 7])[INSTANCES])
    result = replace(both, objects=both.objects[1:])
    nsp.save(result, tmp_path / f"a{suffix}")
    assert np.array_equal(nsp.review(IMAGE, tmp_path / f"a{suffix}").labels, result.labels)
    assert len(as_instances(examples_of((IMAGE, result)))[0].objects) == 1


@pytest.mark.parametrize("quality", [40, 75, 100])
@pytest.mark.parametrize("colour", [(1, 1, 1), (1, 0, 0)])
def test_jpeg_ringing_is_cleaned(quality, colour, tmp_path):
    Image.fromarray(WHITE[..., None] * np.uint8(colour)).save(tmp_path / "a.jpg", quality=quality)
    labels = nsp.review(IMAGE, tmp_path / "a.jpg").labels
    assert labels.max() == 3
    assert (labels != INSTANCES).sum() < 10


@pytest.mark.parametrize("labels", [INSTANCES, INSTANCES * 80])
def test_a_jpeg_of_several_labels_is_refused(labels, tmp_path):
    Image.fromarray(labels).save(tmp_path / "a.jpg")
    with pytest.raises(ValueError, match=r"a\.jpg is a JPEG.*PNG or TIFF"):
        nsp.review(IMAGE, tmp_path / "a.jpg")


@pytest.mark.parametrize("size", [70, 150])
@pytest.mark.parametrize("kernel", ["BOX", "BILINEAR", "LANCZOS"])
def test_a_resized_rim_is_cleaned(size, kernel):
    mask = np.array(Image.fromarray(WHITE).resize((size, size), Image.Resampling[kernel]))
    labels = nsp.review(noisy(mask), mask).labels
    assert labels.max() == 3
    assert np.array_equal(labels > 0, mask > 127)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (ndimage.zoom(INSTANCES * 9, 1.5, order=1)[:96, :96], "nearest-neighbour"),
        (ndimage.gaussian_filter(WHITE, 3), "probability map"),
        (ndimage.gaussian_filter(MASK * 1.0, 1), "probability map"),
        ((IMAGE * 100 + 60).astype(np.uint8), "no labels"),
        (255 - WHITE, "inverted"),
        (1 + (ndimage.morphological_gradient(confluent(30), 3) > 0), "background a class"),
        (np.eye(4, 3, -1, np.uint8)[INSTANCES] * 255, "colour picture"),
        (np.array([INSTANCES, INSTANCES[::-1]]), "several labels"),
    ],
    ids=["resized", "8-bit", "float", "image", "inverted", "class", "colours", "two maps"],
)
def test_what_is_no_label_image_is_refused_with_the_cause(labels, cause):
    for use in (nsp.review, nsp.level_set, lambda *pair: examples_of(pair)):
        with pytest.raises(ValueError, match=cause):
            use(IMAGE, labels)


@pytest.mark.parametrize(
    "picture",
    [
        np.dstack([0 * WHITE] * 3 + [WHITE]),
        np.dstack([0 * WHITE + 255, ndimage.gaussian_filter(WHITE, 0.5)]),
        np.dstack([np.where(MASK, INSTANCES, 99), WHITE]),
        np.dstack([WHITE] * 3 + [0 * WHITE + 255]),
    ],
    ids=["black ink", "anti-aliased", "labels on transparent", "opaque"],
)
def test_alpha_is_read_with_the_mask(picture, tmp_path):
    Image.fromarray(picture).save(tmp_path / "a.png")
    assert_gives_the_cells(tmp_path / "a.png")


@pytest.mark.parametrize("labels", [1 + MASK, 2 - MASK, np.where(MASK, INSTANCES, 255)])
def test_a_background_class_is_background(labels):
    assert_gives_the_cells(labels)


@pytest.mark.parametrize("count", [2, 4, 9, 60])
def test_confluent_objects_need_no_background(count):
    assert np.array_equal(nsp.review(IMAGE, confluent(count)).labels, confluent(count))


def test_a_confluent_cell_may_enclose_another():
    cells = confluent(9)
    largest = np.bincount(np.r_[cells[[0, -1]].ravel(), cells[:, [0, -1]].ravel()]).argmax()
    depth = ndimage.distance_transform_edt(np.pad(cells == largest, 1))[1:-1, 1:-1]
    cells[depth > depth.max() - 3] = 10
    assert np.array_equal(nsp.review(IMAGE, cells).labels, cells)


@pytest.mark.parametrize(
    "mask",
    [
        disc(centre=(48, 48), radius=62),
        disc(centre=(48, 48), radius=56) & ~disc(centre=(48, 48), radius=30),
        ~disc(centre=(0, 0), radius=30),
        ndimage.morphological_gradient(confluent(30), 3) > 0,
    ],
    ids=["disc", "ring", "all but a corner", "membranes"],
)
def test_an_object_along_the_border_is_not_inverted(mask):
    assert np.array_equal(nsp.review(IMAGE, mask).labels > 0, mask)


@pytest.mark.parametrize(
    "centres", [[(0, 48)], [(y, x) for y in range(0, 97, 32) for x in range(0, 97, 32)]]
)
def test_an_inverted_mask_of_objects_on_the_border_is_refused(centres):
    mask = np.any([disc(centre=centre, radius=13) for centre in centres], 0)
    assert len(nsp.review(IMAGE, mask).objects) == len(centres)
    with pytest.raises(ValueError, match="inverted"):
        nsp.review(IMAGE, ~mask)


@pytest.mark.parametrize("size", [60, 144])
@pytest.mark.parametrize("values", [(0, 0, 1, 2), (0, 1, 2, 3)])
def test_a_few_classes_that_were_interpolated_are_refused(values, size):
    classes = Image.fromarray(np.uint8(values)[INSTANCES])
    nearest = np.array(classes.resize((size, size), Image.Resampling.NEAREST))
    assert np.array_equal(nsp.review(nearest, nearest).labels, nearest)
    with pytest.raises(ValueError, match="nearest-neighbour"):
        nsp.review(nearest, np.array(classes.resize((size, size), Image.Resampling.BILINEAR)))


def test_confluent_cells_with_lines_between_them_are_not_inverted():
    cells = ndimage.morphological_gradient(confluent(9), 3) == 0
    assert len(nsp.review(IMAGE, cells).objects) == 9


def test_a_thin_class_around_objects_is_kept():
    labels = np.where(MASK, INSTANCES + 100, ndimage.binary_dilation(MASK))
    assert np.array_equal(nsp.review(IMAGE, labels).labels, labels)
