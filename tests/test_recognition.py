"""Images that differ from the examples are segmented rightly, or refused with the cause."""

import csv

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from helpers import disc, matched, mean_dice
from skimage.transform import rescale

import napari_shape_prior as nsp
from napari_shape_prior.cli import main
from napari_shape_prior.samples import scenes

METHODS = ["manifold", "asm", "atlas"]


def found_share(labels, truth):
    return (matched(labels, truth) > 0.8).mean()


@pytest.mark.parametrize("factor", [0.5, 1, 2])
def test_the_magnification_is_estimated_and_reported(cell_model, cells, factor):
    result = nsp.segment(rescale(cells.image, factor), cell_model)
    assert result.view.magnification == pytest.approx(factor, rel=0.2)
    assert any("times as large" in problem for problem in result.problems) == (factor != 1)
    assert found_share(result.labels, rescale(cells.labels, factor, order=0)) > 0.85


def test_inverted_contrast_is_turned_back(cell_model, cells):
    result = nsp.segment(cells.image.max() - cells.image, cell_model)
    assert result.view.inverted
    assert found_share(result.labels, cells.labels) > 0.9


def test_margins_scale_bars_and_specks_change_nothing(cell_model, cells):
    image = np.pad(cells.image, ((0, 30), (0, 0)), "reflect")
    image[256:] = cells.image[cells.labels == 0][: 30 * 256].reshape(30, 256)
    image[272:277, 10:70], image[262:280, 200:218] = image.max(), 4095
    result = nsp.segment(np.pad(image, ((0, 0), (0, 20))), cell_model)
    assert len(result.objects) == len(nsp.segment(cells.image, cell_model).objects)
    assert found_share(result.labels[:256, :256], cells.labels) > 0.9


def test_a_bright_speck_does_not_hide_a_few_objects(cell_model):
    few = scenes.cells(7, 96, 3)
    image = np.pad(few.image.astype(float), ((0, 0), (0, 400)))
    image[:, 96:] = np.resize(few.image[few.labels == 0], (96, 400))
    for x in (144, 290, 430):
        image[disc(image.shape, (48, x), 20)] = 12 * np.ptp(few.image)
    result = nsp.segment(image, cell_model)
    assert result.view.ignores_debris
    assert found_share(result.labels[:, :96], few.labels) == 1


def test_an_empty_field_is_no_error(cell_model, random):
    result = nsp.segment(random.normal(110, 4, (160, 160)), cell_model)
    assert (result.objects, result.problems, result.refused) == ((), (), False)


@pytest.mark.parametrize("method", METHODS)
def test_a_structure_is_not_found_in_other_images(organ_models, method, random):
    for image in (random.normal(200, 10, (128, 128)), scenes.cells(3, 128, 6).image):
        result = nsp.segment(image, organ_models[method])
        assert result.refused
        assert not result.objects
        assert "refused" in result.problems[0]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("axes", [(0,), (0, 1)])
def test_a_flipped_scan_is_labelled_rightly(organ_models, organs, method, axes):
    result = nsp.segment(np.flip(organs.image, axes), organ_models[method])
    assert mean_dice(result.labels, np.flip(organs.labels, axes)) > 0.8


@pytest.mark.parametrize("method", METHODS)
def test_fit_estimates_the_overlap_in_every_method(organ_models, organs, method):
    result = nsp.segment(organs.image, organ_models[method])
    table = nsp.measure(result)
    for label, fit, doubt in zip(table["label"], table["fit"], table["doubt"]):
        found, true = result.labels == label, organs.labels == label
        assert fit == pytest.approx((found & true).sum() / (found | true).sum(), abs=0.08)
        assert doubt == 1 - fit


def test_a_refused_image_has_no_label_file_and_no_rows(organ_models, organs, tmp_path):
    (tmp_path / "images").mkdir()
    tifffile.imwrite(tmp_path / "images/cells.tif", scenes.cells(3, 128, 6).image)
    tifffile.imwrite(tmp_path / "images/scan.tif", organs.image)
    organ_models["manifold"].save(tmp_path / "m.shapeprior")
    command = "segment {0}/images --model {0}/m.shapeprior -o {0}/out --workers 1"
    ran = CliRunner().invoke(main, [word.format(tmp_path) for word in command.split()])
    assert ran.exit_code == 1
    assert "1 segmented, 1 refused" in ran.output

    def rows(name):
        return list(csv.DictReader((tmp_path / "out" / name).read_text("utf-8-sig").splitlines()))

    assert [path.name for path in (tmp_path / "out").glob("*.tif")] == ["scan.tif"]
    assert {row["image"] for row in rows("measurements.csv")} == {"scan.tif"}
    assert [(row["status"], row["magnification"]) for row in rows("images.csv")] == [
        ("refused", ""),
        ("segmented", "1"),
    ]
