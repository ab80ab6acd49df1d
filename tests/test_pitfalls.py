"""Input that trips up tools of this kind, through every method that it can reach."""

from functools import partial

import dask.array
import nibabel
import numpy as np
import pytest
from helpers import dice, disc, mean_dice, noisy, ring
from hypothesis import given
from hypothesis import strategies as st
from napari.components import ViewerModel
from scipy import ndimage

import napari_shape_prior as nsp
from napari_shape_prior.compute.shapes.polygons import distance_to
from napari_shape_prior.samples import scenes

contours = pytest.mark.parametrize("run", [nsp.level_set, nsp.snake])
METHODS = ["level set", "snake", "level set with a model", "snake with a model", "asm", "atlas"]


@pytest.fixture(scope="module", params=METHODS)
def case(request, organ_models, organs):
    """A way to segment that takes an image, the sample that it suits, and its plain result."""
    name, sample = request.param, organs
    if name in organ_models:
        run = partial(nsp.segment, model=organ_models[name])
    elif "model" in name:
        run = partial(
            nsp.snake if "snake" in name else nsp.level_set, model=organ_models["manifold"]
        )
    else:
        sample = scenes.lobed((128, 128), noise=0.1)
        run = partial(nsp.snake if "snake" in name else nsp.level_set, start=sample.points)
    image = np.round((sample.image - sample.image.min()) / np.ptp(sample.image) * 255).astype(
        np.uint8
    )
    plain = run(image).labels
    assert mean_dice(plain, sample.labels) > 0.95
    return run, image, plain


@given(
    kind=st.sampled_from(["<u2", ">u2", ">i4", "<f4", ">f8"]),
    gain=st.sampled_from([1, 16, 1 / 255, 1e-9, 1e9]),
    offset=st.sampled_from([0, 1000, -1000]),
    layout=st.sampled_from(
        [np.asfortranarray, lambda a: a.repeat(2, 1)[:, ::2], lambda a: a[::-1].copy()[::-1]]
    ),
)
def test_type_byte_order_layout_and_scale_change_nothing(case, kind, gain, offset, layout):
    run, image, plain = case
    gain, offset = (
        (gain, offset * gain) if "f" in kind else (16, abs(offset) if "u" in kind else offset)
    )
    stored = layout((image.astype(float) * gain + offset).astype(kind))
    before = stored.copy()
    assert mean_dice(run(stored).labels, plain) > 0.995
    assert np.array_equal(stored, before)


def test_hot_pixels_change_nothing(case):
    run, image, plain = case
    hot = image.astype(np.uint16)
    hot[[5, 60, 100], [9, 50, 80]] = 65535
    assert mean_dice(run(hot).labels, plain) > 0.985


def test_uneven_lighting_is_no_harm(case):
    run, image, plain = case
    assert (
        mean_dice(
            run(image * np.linspace(0.8, 1.2, 128) + np.linspace(0, 25, 128)[:, None]).labels, plain
        )
        > 0.96
    )


@pytest.mark.parametrize("alpha", [False, True])
def test_grey_saved_as_colour_is_grey(case, alpha):
    run, image, plain = case
    assert np.array_equal(
        run(np.dstack([image] * 3 + [np.full_like(image, 255)] * alpha)).labels, plain
    )


def test_results_repeat_whatever_the_thread_count(case):
    from napari_shape_prior.compute.core.runtime import threads_limited

    run, image, plain = case
    with threads_limited(1):
        assert np.array_equal(run(image).labels, plain)


def test_lazy_and_multiscale_layers_are_read_at_full_resolution(case):
    run, image, plain = case
    levels = [dask.array.from_array(image[::k, ::k], chunks=50) for k in (1, 2)]
    assert np.array_equal(run(ViewerModel().add_image(levels, multiscale=True)).labels, plain)


def test_frames_are_segmented_one_by_one_with_stable_labels(case):
    run, image, plain = case
    labels = run(np.array([np.roll(image, 2 * t, 1) for t in range(3)]), axes="TYX").labels
    assert all(mean_dice(labels[t], np.roll(plain, 2 * t, 1)) > 0.95 for t in range(3))


def test_a_result_lies_on_its_layer(case):
    run, image, _ = case
    viewer = ViewerModel()
    source = viewer.add_image(
        image, translate=(5, -7), rotate=30, affine=[[1, 0, 3], [0, 1, 4], [0, 0, 1]]
    )
    for layer in nsp.add_result(viewer, run(source)):
        assert np.allclose(layer.data_to_world((11, 22)), source.data_to_world((11, 22)))


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (3.0, "constant")])
def test_an_image_with_nothing_to_see_is_refused(case, value, cause):
    with pytest.raises(ValueError, match=cause):
        case[0](np.full((128, 128), value))


@contours
@given(length=st.sampled_from([1e-9, 1e-3, 0.37, 1e6]))
def test_the_unit_of_length_changes_nothing(run, length):
    image = noisy(disc((48, 96), (24, 48), 20, (2, 1)), 0.2)
    assert np.array_equal(*(run(image, [(24, 48)], spacing=(2 * k, k)).labels for k in (1, length)))


@pytest.mark.parametrize("method", ["manifold", "asm", "atlas"])
def test_models_apply_to_another_pixel_size(method, organ_models, organs):
    from dataclasses import replace

    model = replace(organ_models[method], pixel=2e-6)
    fine = nsp.segment(
        ndimage.zoom(organs.image, 2, order=1, grid_mode=True, mode="nearest"), model, spacing=1e-6
    )
    assert mean_dice(fine.labels, organs.labels.repeat(2, 0).repeat(2, 1)) > 0.94


@contours
def test_dark_and_coloured_objects_are_found(run):
    colour = np.dstack(
        [noisy(disc(), seed=1), noisy(1 - disc(), seed=2), noisy(0 * disc(), seed=3)]
    )
    for image in (noisy(1.0 - disc()), colour):
        assert dice(run(image, [(48, 48)]).labels, disc()) > 0.97


@contours
@pytest.mark.parametrize("winding", [1, -1])
@pytest.mark.parametrize("half", [6, 32])
def test_any_polygon_gives_the_same_outline(run, winding, half):
    square = 48 + half * np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]])[::winding]
    assert dice(run(noisy(disc()), [square]).labels, disc()) > 0.98


@contours
def test_touching_discs_are_two_objects(run):
    left, right = disc(centre=(48, 31), radius=18), disc(centre=(48, 65), radius=18)
    labels = run(noisy(left | right), [(44, 28), (50, 60)]).labels
    assert min(dice(labels == 1, left), dice(labels == 2, right)) > 0.95


def test_a_ring_keeps_its_hole():
    mask = disc(radius=30) & ~disc(radius=14)
    assert dice(nsp.level_set(noisy(mask), [(48, 70)]).labels, mask) > 0.98


@contours
def test_a_thin_spike_survives(run):
    mask = disc()
    mask[47:50, 48:90] = True
    assert run(noisy(mask, 0.05), [(48, 48)]).labels[48, 86]


@contours
def test_an_object_is_followed_to_the_border(run):
    mask = disc(centre=(48, 6))
    labels = run(noisy(mask), [(48, 10)]).labels
    assert dice(labels, mask) > 0.97
    assert labels[48, 0]


def test_a_model_follows_an_object_to_the_border(cell_model, cells):
    row = int(cells.points[0, 0]) - 3
    labels = nsp.segment(cells.image[row:], cell_model, cells.points[:1] - [row, 0]).labels
    assert dice(labels, cells.labels[row:] == 1) > 0.85


def test_cut_objects_are_not_learned_as_shapes():
    labels = sum(k * disc((96, 240), (y, 40 * k), 14) for k, y in enumerate([48, 48, 0, 48, 95], 1))
    assert len(nsp.ShapeManifold(nsp.train("manifold", None, labels)).coordinates) == 3


def test_an_anisotropic_ball_is_a_ball_of_the_right_volume():
    ball = disc((20, 64, 64), (10, 32, 32), 20, (4, 1, 1))
    result = nsp.level_set(noisy(ball), [(10, 32, 32)], spacing=(4, 1, 1))
    assert dice(result.labels, ball) > 0.97
    assert nsp.measure(result)["volume_units3"][0] == pytest.approx(4 / 3 * np.pi * 20**3, rel=0.04)


@contours
@pytest.mark.parametrize("kind", ["points", "shapes", "labels"])
def test_starts_on_a_layer_of_another_scale_and_unit_land_on_the_object(run, kind):
    viewer, mask = ViewerModel(), disc(centre=(30, 60))
    image = viewer.add_image(
        noisy(mask), scale=(0.5, 0.5), translate=(10, 20), rotate=25, units=("um", "um")
    )
    where = np.array(image.data_to_world((30, 60))) * 1000 / 400
    data = {
        "points": [where],
        "shapes": [ring(where, 5)],
        "labels": disc((200, 200), where, 5).astype(int),
    }[kind]
    look = {"shape_type": "polygon"} if kind == "shapes" else {}
    starts = getattr(viewer, f"add_{kind}")(data, scale=(400, 400), units=("nm", "nm"), **look)
    assert dice(run(image, starts).labels, mask) > 0.97


def rods(seed, count=3):
    random, masks = np.random.default_rng(seed), []
    for angle in random.uniform(0, 3) + np.arange(count) * np.pi / count:
        line = random.uniform(50, 110, 2) + np.outer([-36, 36], [np.sin(angle), np.cos(angle)])
        masks.append(distance_to(line, (160, 160), np.ones(2), 9) < 4.5)
    return noisy(ndimage.gaussian_filter(np.sum(masks, 0) ** 0.5, 0.7), seed=seed), np.array(masks)


def test_objects_that_cross_stay_whole():
    model = nsp.train("manifold", *map(list, zip(*map(rods, range(8)))))
    for clicked in (True, False):
        scores, kept = [], []
        for image, masks in map(rods, range(21, 27)):
            clear = [ndimage.binary_erosion(m & (masks.sum(0) == 1), iterations=2) for m in masks]
            starts = np.array([np.argwhere(m)[20] for m in clear]) if clicked else None
            wholes = [
                o.within((slice(0, 160),) * 2) for o in nsp.segment(image, model, starts).objects
            ]
            scores += [max(dice(whole, mask) for whole in wholes) for mask in masks]
            kept.append((np.sum(wholes, 0) > 1)[masks.sum(0) > 1].mean())
        assert np.mean(scores) > 0.95
        assert np.mean(kept) > 0.7  # of the pixels that two rods share


@contours
@pytest.mark.parametrize("value", [255, 70_000, 2**40, 7.0])
def test_label_values_are_kept(run, value):
    assert set(np.unique(run(noisy(disc()), disc(radius=5) * value).labels)) == {0, value}


@pytest.mark.parametrize("method", ["majority", "staple"])
def test_fusion_invents_no_value_and_breaks_ties_alike(method):
    votes = [disc() * 10.0, disc() * 3_000_000.0]
    for order in (votes, votes[::-1]):
        assert set(np.unique(nsp.fuse_labels(order, method).labels)) == {0, 10}


def test_a_small_object_in_a_large_image_reads_only_its_surroundings():
    class Counted:
        shape, dtype, read = (20_000, 20_000), np.dtype("f4"), 0

        def __getitem__(self, box):
            y, x = np.ogrid[box]
            Counted.read += y.size * x.size
            return noisy(np.hypot(y - 9000, x - 9000) < 20)

    result = nsp.level_set(
        dask.array.from_array(Counted(), chunks=256, name="large", meta=np.empty((0, 0), "f4")),
        [(9000, 9000)],
    )
    assert result.objects[0].mask.sum() == pytest.approx(np.pi * 400, rel=0.05)
    assert Counted.read < 2_000_000


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder, affine = tmp_path_factory.mktemp("scans"), np.diag([1.5, 1.5, 2, 1])
    for seed in (*range(6), 100):
        sample = scenes.organs(seed, (30, 40, 40))
        for name, data, rounding in (
            ("", sample.image, 0),
            ("_seg", sample.labels * np.uint8(40), 1e-5),
        ):
            nibabel.save(
                nibabel.Nifti1Image(data.T, affine + rounding * np.eye(4, k=3)),
                folder / f"{seed}{name}.nii.gz",
            )
    return folder


@pytest.mark.parametrize("method", ["manifold", "asm", "atlas"])
@pytest.mark.usefixtures("with_filters")
def test_a_volume_gives_the_same_anatomy_however_it_is_stored(method, scans, tmp_path):
    model = nsp.train(
        method, *([scans / f"{seed}{name}.nii.gz" for seed in range(6)] for name in ("", "_seg"))
    )
    ras, found = nibabel.load(scans / "100.nii.gz"), []
    tilt = np.eye(4)
    tilt[:2, :2] = [[0.98, -0.199], [0.199, 0.98]]
    stored = [
        ras,
        ras.as_reoriented([[0, -1], [1, -1], [2, 1]]),
        ras.as_reoriented([[2, 1], [0, -1], [1, 1]]),
    ]
    for image in (*stored, nibabel.Nifti1Image(ras.get_fdata(), tilt @ ras.affine)):
        nibabel.save(image, tmp_path / "in.nii.gz")
        nsp.save(nsp.segment(tmp_path / "in.nii.gz", model), tmp_path / "out.nii.gz")
        written = nibabel.load(tmp_path / "out.nii.gz")
        assert np.allclose(written.affine, image.affine)
        found.append(nibabel.as_closest_canonical(written).get_fdata())
    assert mean_dice(found[0], nibabel.load(scans / "100_seg.nii.gz").get_fdata()) > 0.88
    assert all(mean_dice(other, found[0]) > 0.99 for other in found[1:])


@contours
@pytest.mark.parametrize(
    "start", [np.zeros((96, 96), int), np.empty((0, 2)), []], ids=["labels", "points", "list"]
)
def test_empty_starts_are_refused(run, start):
    with pytest.raises(ValueError, match="starts are empty"):
        run(noisy(disc()), start)


@contours
def test_misplaced_starts_are_refused(run):
    with pytest.raises(ValueError, match="outside the image"):
        run(noisy(disc()), [(48, 200)])
    with pytest.raises(ValueError, match="must match"):
        run(noisy(disc()), disc((90, 90)))
