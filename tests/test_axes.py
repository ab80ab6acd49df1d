"""Points, outlines, labels and layers meet their image by the names of their axes."""

import json
from itertools import permutations

import numpy as np
import pytest
import roifile
import tifffile
import zarr
from helpers import dice, disc, noisy
from napari.components import ViewerModel

import napari_shape_prior as nsp
from napari_shape_prior.api.gathering import gather
from napari_shape_prior.api.images import Layout
from napari_shape_prior.compute.core.axes import arranged_affine
from napari_shape_prior.compute.core.progress import finish
from napari_shape_prior.layers.writing import labels_in_layer, paint_in

PLUGIN = "napari-shape-prior"
BALL = disc((9, 30, 36), (5, 12, 20), 7, (2.5, 1, 1))
VOLUME = noisy(BALL)
readers = pytest.mark.parametrize("reader", ["napari", PLUGIN])


@pytest.fixture
def viewer():
    from napari.plugins import _initialize_plugins

    _initialize_plugins()
    return ViewerModel()


def hyperstack(folder, axes):
    """The ball in two channels, with its first axis as depth or time."""
    path = folder / "stack.ome.tif"
    tifffile.imwrite(path, np.stack([VOLUME, 2 * VOLUME], 1), metadata={"axes": axes})
    return path


def square(*plane, corner=4):
    return np.array([[*plane, corner + y, corner + x] for y, x in [(0, 0), (0, 8), (8, 8), (8, 0)]])


def outline(axes, *plane, corner=4, **fields):
    return nsp.Outline("polygon", square(*plane, corner=corner) * 1.0, axes=axes, **fields)


def planes_of(result):
    """For each label, the indices along the first axis at which it occurs."""
    labels = result.labels
    return {k: np.unique(np.nonzero(labels == k)[0]).tolist() for k in np.unique(labels)[1:]}


@readers
@pytest.mark.parametrize("axes", ["ZCYX", "TCYX"])
@pytest.mark.parametrize(("plane", "channel"), [(5, 0), (0, 1), (1, 0)])
def test_a_click_on_a_hyperstack_lands_in_its_plane(viewer, reader, axes, plane, channel, tmp_path):
    path = hyperstack(tmp_path, axes)
    (image,) = viewer.open(path, plugin=reader)
    clicks = viewer.add_points([(plane, channel, 12, 20)], axis_labels=image.axis_labels)
    clicks.save(str(tmp_path / "clicks.csv"))
    for pair in [(image, clicks), (path, tmp_path / "clicks.csv"), (path, [(plane, 12, 20)])]:
        assert np.argwhere(nsp.review(*pair).labels).tolist() == [[plane, 12, 20]]


@readers
def test_a_hyperstack_keeps_its_axes_when_the_user_scales_it(viewer, reader, tmp_path):
    (image,) = viewer.open(hyperstack(tmp_path, "ZCYX"), plugin=reader)
    image.scale = (3, 1, 0.5, 0.5)
    shapes = viewer.add_shapes([square(15, 1)], shape_type="polygon")
    table = nsp.measure(nsp.review(image, shapes))
    assert (table["centre_z_units"], table["centre_x_units"]) == ([15], [8])


@readers
@pytest.mark.parametrize("axes", ["ZCYX", "TCYX"])
def test_a_result_follows_the_sliders_and_shows_in_each_channel(viewer, reader, axes, tmp_path):
    (image,) = viewer.open(hyperstack(tmp_path, axes), plugin=reader)
    result = nsp.review(image, BALL)
    (layer,) = nsp.add_result(viewer, result)
    assert viewer.dims.nsteps == image.data.shape
    for position in [(5, 0, 12, 20), (5, 1, 12, 20), (0, 1, 12, 20)]:
        viewer.dims.set_point([0, 1], position[:2])
        assert layer.get_value(position, world=True) == BALL[position[0], 12, 20]
        assert layer._slice.image.raw.sum() == BALL[position[0]].sum()
    layer.data[...] = 0
    paint_in(layer, result.objects)
    assert np.array_equal(labels_in_layer(layer, result), BALL)
    assert np.array_equal(nsp.review(image, layer).labels, BALL)
    layer.save(str(tmp_path / "a.ome.tif"), plugin=PLUGIN)
    with tifffile.TiffFile(tmp_path / "a.ome.tif") as saved:
        assert saved.series[0].axes == axes.replace("C", "")
        assert np.array_equal(saved.asarray(), BALL)


def test_a_snake_on_a_hyperstack_runs_on_from_its_curves(viewer, tmp_path):
    (image,) = viewer.open(hyperstack(tmp_path, "TCYX"), plugin="napari")
    result = nsp.review(image, [outline("TYX", 6)])
    curves = nsp.add_result(viewer, result)[-1]
    assert np.array_equal(curves.data[0], square(6, 0))
    assert np.array_equal(nsp.review(image, curves).labels, result.labels)


@readers
def test_labels_may_be_painted_in_any_channel(viewer, reader, tmp_path):
    (image,) = viewer.open(hyperstack(tmp_path, "ZCYX"), plugin=reader)
    painted = np.zeros(image.data.shape, np.uint8)
    painted[:5, 0] = 4 * BALL[:5]
    painted[5:, 1] = 4 * BALL[5:]
    painted[0, 1, :3, :3] = 9
    layer = viewer.add_labels(painted, axis_labels=image.axis_labels)
    for labels in (layer, painted):
        assert np.array_equal(nsp.review(image, labels).labels, painted.max(1))


def test_a_stack_of_masks_is_not_taken_for_channels():
    masks = np.array([disc(centre=(48, 40)), disc(centre=(48, 56))])
    result = nsp.review(noisy(masks), masks, axes="CYX")
    assert [item.mask.sum() for item in result.objects] == [masks[0].sum()] * 2


def test_labels_that_a_file_calls_channels_are_the_frames_of_a_time_lapse(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", BALL.astype(np.uint8), imagej=True)
    assert np.array_equal(nsp.review(VOLUME, tmp_path / "a.tif", axes="TYX").labels, BALL)


@pytest.mark.parametrize(
    ("shape", "axes", "labels_shape"),
    [
        ((1, 96, 96), None, (1, 96, 96)),
        ((1, 1, 96, 96, 1), None, (96, 96)),
        ((1, 1, 1, 96, 96), "TCZYX", (1, 1, 96, 96)),
        ((1, 1, 96, 96), "YX", (96, 96)),
    ],
)
def test_axes_of_length_one_leave_a_2d_image(shape, axes, labels_shape):
    image = noisy(disc()).reshape(shape)
    click = np.where(np.array(shape) > 1, 48, 0)
    for start in ([(48, 48)], [click], disc(radius=4), disc(radius=4).reshape(shape)):
        result = nsp.level_set(image, start, axes=axes)
        assert result.labels.shape == labels_shape
        assert nsp.measure(result)["area_px2"][0] == pytest.approx(disc().sum(), rel=0.02)


@pytest.mark.parametrize("axes", ["".join(order) for order in permutations("ZYX")])
def test_any_order_of_spatial_axes_is_measured_and_exported_by_name(axes, tmp_path):
    order = ["ZYX".index(axis) for axis in axes]
    result = nsp.review(VOLUME.transpose(order), BALL.transpose(order), axes=axes)
    table = nsp.measure(result)
    assert [table[f"centre_{axis}_px"][0] for axis in "zyx"] == [5, 12, 20]
    nsp.save(result, tmp_path / "a.zip")
    assert np.array_equal(nsp.review(VOLUME, tmp_path / "a.zip").labels, BALL)
    again = nsp.review(VOLUME.transpose(order), tmp_path / "a.zip", axes=axes)
    assert np.array_equal(again.labels, result.labels)


@pytest.mark.parametrize(
    "drawn", [outline("ZYX", 3), outline("TYX", 3), outline("PYX", 3), outline("TZYX", 0, 3)]
)
@pytest.mark.parametrize("axes", ["ZYX", "TYX"])
def test_a_plane_of_a_plain_stack_is_found_under_either_name(drawn, axes):
    assert planes_of(nsp.review(VOLUME, [drawn], axes=axes)) == {1: [3]}


@pytest.mark.parametrize("suffix", [".zip", ".geojson"])
def test_outlines_keep_the_files_name_for_an_axis_that_the_user_renames(suffix, tmp_path):
    path = hyperstack(tmp_path, "ZCYX")
    nsp.save(nsp.review(path, BALL, axes="TYX"), out := tmp_path / f"a{suffix}")
    if suffix == ".zip":
        planes = [(roi.t_position - 1, roi.z_position - 1) for roi in roifile.roiread(out)]
    else:
        features = json.loads(out.read_text())["features"]
        planes = [(f["geometry"]["plane"]["t"], f["geometry"]["plane"]["z"]) for f in features]
    assert planes == [(0, z) for z in range(3, 8)]
    assert nsp.measure(nsp.review(path, out, axes="TCYX"))["frame"] == [3, 4, 5, 6, 7]
    assert planes_of(nsp.review(path, [outline("PYX", 7)], axes="TYX")) == {1: [3]}


def test_outlines_on_neighbouring_slices_are_one_object():
    drawn = [
        *(outline("ZYX", z, name="Liver") for z in (2, 1, 3)),
        *(outline("ZYX", z, corner=18, name="Spleen") for z in (2, 3)),
    ]
    result = nsp.review(VOLUME, drawn)
    assert planes_of(result) == {1: [1, 2, 3], 2: [2, 3]}
    assert nsp.measure(result)["name"] == ["Liver", "Spleen"]
    assert finish(gather([(VOLUME, drawn)], Layout(), [])).names == {1: "Liver", 2: "Spleen"}


def test_outlines_on_a_stack_without_images_are_flat_shapes_unless_numbered():
    for number, counts in [(0, [(2, 1)] * 3), (4, [(3, 1)])]:
        drawn = [outline("PYX", plane, number=number) for plane in range(3)]
        examples = finish(gather([(None, drawn)], Layout(), [])).examples
        assert [(example.image.ndim, len(example.objects)) for example in examples] == counts


def test_numbers_decide_which_outlines_are_one_object():
    drawn = [outline("ZYX", z, number=number) for z, number in [(1, 7), (2, 3), (5, 7), (6, 0)]]
    assert planes_of(nsp.review(VOLUME, drawn)) == {3: [2], 7: [1, 5], 8: [6]}


@pytest.mark.parametrize(
    ("image", "axes", "drawn", "cause"),
    [
        (VOLUME, "TYX", [outline("TYX", 9)], "has frames 0 to 8"),
        (VOLUME, "ZYX", [outline("YX")], "Give each a slice"),
        (VOLUME[0], "YX", [outline("ZYX", 1), outline("ZYX", 2)], "several slices or frames"),
        (VOLUME[0], "YX", [square(1), square(2)], "several slices or frames"),
    ],
)
def test_outlines_without_a_plane_in_the_image_are_refused(image, axes, drawn, cause):
    with pytest.raises(ValueError, match=cause):
        nsp.review(image, drawn, axes=axes)


@pytest.mark.parametrize("suffix", [".zip", ".geojson"])
@pytest.mark.parametrize("axes", ["zyx", "tyx", "tcyx"])
def test_layers_on_a_stack_are_saved_in_their_planes(viewer, suffix, axes, tmp_path):
    channel = [1] * ("c" in axes)
    squares = [square(3, *channel), square(7, *channel)]
    shapes = viewer.add_shapes(squares, shape_type="polygon", axis_labels=tuple(axes))
    shapes.save(str(tmp_path / f"a{suffix}"), plugin=PLUGIN)
    own = axes.upper().replace("C", "")
    assert planes_of(nsp.review(VOLUME, tmp_path / f"a{suffix}", axes=own)) == {1: [3], 2: [7]}
    data = np.stack([0 * BALL, 5 * BALL], 1) if channel else 5 * BALL
    viewer.add_labels(data, axis_labels=tuple(axes)).save(str(tmp_path / f"b{suffix}"), PLUGIN)
    (reopened,) = viewer.open(tmp_path / f"b{suffix}", plugin=PLUGIN)
    for outlines in (tmp_path / f"b{suffix}", reopened):
        assert np.array_equal(nsp.review(VOLUME, outlines, axes=own).labels, 5 * BALL)


def test_an_image_is_saved_with_its_channels(viewer, tmp_path):
    (image,) = viewer.open(hyperstack(tmp_path, "ZCYX"), plugin=PLUGIN)
    image.save(str(tmp_path / "a.ome.tif"), plugin=PLUGIN)
    assert np.array_equal(tifffile.imread(tmp_path / "a.ome.tif"), image.data)


def test_labels_that_overlap_across_channels_are_saved_whole(viewer, tmp_path):
    masks = np.array([disc(centre=(48, 40)), 2 * disc(centre=(48, 56))], np.uint8)
    viewer.add_labels(masks, axis_labels=tuple("cyx")).save(str(tmp_path / "a.ome.tif"), PLUGIN)
    result = nsp.review(noisy(masks), tmp_path / "a.ome.tif", axes="CYX")
    assert [item.mask.sum() for item in result.objects] == [masks[0].sum()] * 2


def test_intensity_is_measured_in_every_channel_under_its_own_number():
    image = np.array([np.full((96, 96), np.nan), noisy(disc()), 5 + 50.0 * disc()])
    result = nsp.level_set(image, [(48, 48)], axes="CYX", channels=[1])
    means = [nsp.measure(result)[f"mean_intensity_channel_{k}"][0] for k in range(3)]
    assert dice(result.labels, disc()) > 0.98
    assert means == pytest.approx([np.nan, 1, 55], rel=0.02, nan_ok=True)


def test_a_zarr_opens_with_its_labels_on_it(viewer, tmp_path):
    path = tmp_path / "a.ome.zarr"
    stack = np.stack([VOLUME, VOLUME], 1)
    viewer.add_image(stack, axis_labels=tuple("tcyx")).save(str(path), plugin=PLUGIN)
    nsp.save(nsp.review(path, BALL), tmp_path / "cells.ome.zarr")
    zarr.open_group(path / "labels", mode="w").attrs["ome"] = {"labels": ["cells"]}
    (tmp_path / "cells.ome.zarr").rename(path / "labels" / "cells")
    image, labels = viewer.open(path, plugin=PLUGIN)
    result = nsp.review(image, labels)
    assert labels.data.shape == (9, 1, 30, 36)
    assert np.array_equal(result.labels, BALL)
    assert not result.problems


def test_every_series_opens_and_a_series_left_out_is_named(viewer, tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as file:
        for seed in range(3):
            file.write(noisy(disc(), seed=seed))
    layers = viewer.open(path, plugin=PLUGIN)
    assert np.array_equal(
        [layer.data for layer in layers], [noisy(disc(), seed=k) for k in range(3)]
    )
    assert not nsp.review(layers[1], disc()).problems
    assert "3 series" in nsp.level_set(path, [(48, 48)]).problems[0]
    assert "3 series" in finish(gather([(path, disc())], Layout(), [])).notes[0]


def test_rounding_in_a_header_does_not_undo_a_rotation_within_the_slice():
    affine = np.array([[1, 1e-9, 0, 0], [0, 0.8, -0.6, 5], [0, 0.6, 0.8, 7], [0, 0, 0, 1]])
    assert np.array_equal(arranged_affine(affine, "ZYX", "YX"), affine[1:, 1:])
