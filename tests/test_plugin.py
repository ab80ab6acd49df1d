"""Every contribution of the manifest, through napari."""

import shutil

import nibabel
import numpy as np
import pytest
import tifffile
from helpers import MODELS, SAMPLE_DATA, disc, noisy
from napari.components import ViewerModel
from npe2 import PluginManifest
from npe2.manifest.utils import import_python_name

import napari_shape_prior as nsp
from napari_shape_prior.api.readers import read_layers
from napari_shape_prior.files.images import read_image
from napari_shape_prior.files.landmarks import read_tps
from napari_shape_prior.layers.reading import affine_of
from napari_shape_prior.layers.writing import add_layer

PLUGIN = "napari-shape-prior"
CONTRIBUTIONS = PluginManifest.from_distribution(PLUGIN).contributions


@pytest.fixture
def viewer():
    from napari.plugins import _initialize_plugins

    _initialize_plugins()
    return ViewerModel()


def test_every_command_exists_and_every_menu_is_napari_s():
    from napari._app_model.constants import MenuId

    assert all(
        callable(import_python_name(command.python_name)) for command in CONTRIBUTIONS.commands
    )
    assert set(CONTRIBUTIONS.menus) <= set(MenuId.contributables())


@pytest.mark.parametrize("key", [sample.key for sample in CONTRIBUTIONS.sample_data])
def test_each_sample_opens(viewer, key):
    assert len(viewer.open_sample(PLUGIN, key)) >= 2


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_ordinary_pictures_keep_napari_s_own_reader(viewer, suffix, tmp_path):
    viewer.add_image(disc().astype(np.uint8)).save(str(tmp_path / f"a{suffix}"))
    assert viewer.open(tmp_path / f"a{suffix}", plugin=None)[0].source.reader_plugin == "napari"


def test_a_calibrated_tiff_that_napari_opened_is_measured_in_its_units(viewer, tmp_path):
    ball = disc((20, 64, 64), (10, 32, 32), 20, (4, 1, 1))
    tifffile.imwrite(
        tmp_path / "a.tif",
        noisy(ball),
        imagej=True,
        resolution=(2, 2),
        metadata={"unit": "um", "spacing": 2, "axes": "ZYX"},
    )
    for image in (
        viewer.open(tmp_path / "a.tif")[0],
        add_layer(viewer, read_layers(str(tmp_path / "a.tif"))[0]),
    ):
        result = nsp.level_set(
            image, viewer.add_points([(10, 32, 32)], scale=image.scale, units=image.units)
        )
        assert nsp.measure(result)["volume_um3"][0] == pytest.approx(4 / 3 * np.pi * 1000, rel=0.04)
        assert np.array_equal(nsp.add_result(viewer, result)[0].scale, image.scale)


@pytest.mark.parametrize(
    "suffix", [".nii.gz", ".nrrd", ".mha", ".seg.nrrd", ".ome.tif", ".ome.zarr"]
)
def test_a_scan_goes_through_the_viewer_with_its_geometry(viewer, suffix, tmp_path):
    path = SAMPLE_DATA / "organs/new/images/100.nii.gz"
    (image,) = viewer.open(path, plugin=PLUGIN)
    (labels,) = viewer.open(SAMPLE_DATA / "organs/new/labels/100.nii.gz", plugin=PLUGIN)
    (layer,) = nsp.add_result(viewer, nsp.review(image, labels))
    layer.save(str(tmp_path / f"a{suffix}"), plugin=PLUGIN)
    (back,) = viewer.open(tmp_path / f"a{suffix}", plugin=PLUGIN)
    assert np.array_equal(np.asarray(back.data), labels.data)
    assert np.allclose(back.scale, 2)
    if suffix == ".nii.gz":
        assert np.allclose(nibabel.load(tmp_path / "a.nii.gz").affine, nibabel.load(path).affine)


@pytest.mark.parametrize("suffix", [".zip", ".geojson"])
def test_outlines_go_out_and_come_back_in_the_pixels_of_a_scaled_image(viewer, suffix, tmp_path):
    donut = disc(radius=30) & ~disc(radius=10)
    image = viewer.add_image(noisy(donut), scale=(0.3, 0.3))
    viewer.add_labels(donut, scale=(0.3, 0.3)).save(str(tmp_path / f"a{suffix}"), plugin=PLUGIN)
    (shapes,) = viewer.open(tmp_path / f"a{suffix}", plugin=PLUGIN)
    assert np.array_equal(nsp.review(image, shapes).labels, donut)
    shapes.save(str(tmp_path / f"b{suffix}"), plugin=PLUGIN)
    assert np.array_equal(nsp.review(image, tmp_path / f"b{suffix}").labels, donut)


def test_a_tps_file_opens_on_its_images(viewer, tmp_path):
    from napari_shape_prior.samples import scenes

    images, points = viewer.open(SAMPLE_DATA / "fish/new/landmarks.tps", plugin=PLUGIN)
    assert len(images.data) == 2
    assert np.allclose(points.data[9:, 1:], scenes.fish(101).points, atol=1e-4)
    with pytest.raises(ValueError, match="is not beside"):
        read_layers(str(shutil.copy(SAMPLE_DATA / "fish/new/landmarks.tps", tmp_path)))


def test_fitted_points_are_saved_as_tps(viewer, fish_model, tmp_path):
    result = nsp.segment(SAMPLE_DATA / "fish/new/images/100.png", fish_model)
    nsp.add_result(viewer, result)[-1].save(str(tmp_path / "a.tps"), plugin=PLUGIN)
    assert np.allclose(
        read_tps(tmp_path / "a.tps")[0].pixels(result.shape), result.objects[0].points, atol=1e-4
    )


def test_a_model_opens_as_a_layer_and_saves_again(viewer, tmp_path):
    (layer,) = viewer.open(MODELS / "format_1/atlas.shapeprior", plugin=PLUGIN)
    layer.save(str(tmp_path / "a.shapeprior"), plugin=PLUGIN)
    nsp.load(MODELS / "format_1/atlas.shapeprior").save(tmp_path / "b.shapeprior")
    assert (tmp_path / "a.shapeprior").read_bytes() == (tmp_path / "b.shapeprior").read_bytes()


def test_other_programs_files_open_in_the_viewer(viewer, formats):
    for path in formats.glob("*/*"):
        if path.suffix in (
            ".roi",
            ".tif",
            ".tiff",
            ".mha",
            ".mhd",
            ".nii",
            ".gz",
            ".nrrd",
            ".nhdr",
            ".pts",
        ):
            layer = add_layer(ViewerModel(), read_layers(str(path))[0])
            if (
                path.suffix not in (".roi", ".pts")
                and (affine := read_image(path).affine) is not None
            ):
                spacing = np.linalg.norm(affine[:-1, :-1], axis=0)
                shown = np.linalg.norm(affine_of(layer)[:-1, :-1], axis=0)[-len(spacing) :]
                assert np.allclose(shown, spacing, atol=1e-4), path.name
