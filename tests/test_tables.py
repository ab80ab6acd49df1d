"""The tables, overlays and report of a results folder, and the user's own columns in them."""

import base64
import io
import re

import numpy as np
import PIL.Image
import pytest
import tifffile
from click.testing import CliRunner
from helpers import disc
from results_helpers import Study, edit_labels
from skimage.measure import regionprops

import napari_shape_prior as nsp
from napari_shape_prior.cli import main


def measured(labels, image=None, **layout):
    table = nsp.measure(nsp.review(labels + 0.0 if image is None else image, labels, **layout))
    return {name: values[0] for name, values in table.items()}


@pytest.mark.parametrize("spacing", [(0.5, 0.5), (1.0, 0.5)])
def test_an_oblique_ellipse_has_its_known_measures(spacing):
    y, x = (np.indices((160, 260)).T * spacing - 40 * np.array([1, 1.6])).T
    mask = np.hypot((0.8 * x + 0.6 * y) / 40, (0.8 * y - 0.6 * x) / 20) < 1
    row = measured(mask.astype(np.uint8), spacing=f"{spacing[0]}, {spacing[1]} µm")
    expected = {
        "major_axis_um": 80,
        "minor_axis_um": 40,
        "feret_max_um": 80,
        "feret_min_um": 40,
        "eccentricity": 0.75**0.5,
        "ellipse_circumference_um": 193.77,
        "circularity": 0.841,
        "solidity": 1,
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=0.05)
    assert row["touches_border"] is False


def test_a_rod_has_its_width_and_a_volume_agrees_with_scikit_image():
    rod = np.zeros((30, 30, 70), np.uint8)
    rod[:, :, :60] = disc((30, 30), 15, 6)[..., None]
    row, (region,) = measured(rod), regionprops(rod)
    assert (row["width_px"], row["touches_border"]) == (pytest.approx(11, abs=0.6), True)
    assert row["major_axis_px"] == pytest.approx(region.axis_major_length)
    assert row["minor_axis_px"] == pytest.approx(region.axis_minor_length)
    assert row["feret_max_px"] == pytest.approx(region.feret_diameter_max, rel=0.02)
    assert row["solidity"] == pytest.approx(region.solidity, abs=0.06)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (1, 1, 1), (1, 4, 4)])
def test_a_speck_or_a_flat_object_is_measured(shape):
    row = measured(np.pad(np.ones(shape, np.uint8), 5))
    assert np.isfinite(list(row.values())).all()


def test_intensities_are_measured_in_every_channel(random):
    mask, image = disc((40, 40), 20, 9), random.integers(0, 250, (40, 40, 2), np.uint8)
    row, values = measured(mask.astype(np.uint8), image), image[mask][:, 1].astype(float)
    names = "mean", "median", "sd", "min", "max", "total"
    expected = values.mean(), np.median(values), values.std(), min(values), max(values), sum(values)
    assert [row[f"{name}_intensity_channel_1"] for name in names] == pytest.approx(expected)


def test_a_unit_replaces_that_of_the_file(tmp_path):
    mask = disc((40, 40), 20, 9).astype(np.uint8)
    tifffile.imwrite(path := tmp_path / "a.tif", mask, imagej=True, metadata={"unit": "mm"})
    assert measured(mask, path, spacing="500nm")["area_nm2"] == mask.sum() * 500**2
    with pytest.raises(ValueError, match="is no unit of length"):
        measured(mask, spacing="2 furlongs")


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path).add("p1_A01_s1", 0).add("p1_B02_s1", 1)


def run(study, *flags):
    words = ["segment", study.images, "--starts", study.starts, "-o", study.out, "--workers", 1]
    return CliRunner().invoke(main, list(map(str, [*words, *flags])))


@pytest.mark.parametrize(
    "text",
    [
        "Well,dose,pixel_size\nA1,=1+1,0.5um\nB2,007,2 um\n",
        "\ufeffWell;dose;pixel size (µm);\r\nA01;=1+1;0,5;\r\nb02; 007;2;\r\n;;;\r\n",
        "image\tdose\tpixel_size_um\np1_A01_s1.tif\t=1+1\t0.5\np1_B02_s1\t007\t2 x 2\n",
    ],
)
def test_names_and_a_table_give_columns_and_pixel_sizes(study, tmp_path, text):
    (tmp_path / "plate.csv").write_text(text, "utf-8", newline="")
    ran = run(study, "--names", "{plate}_{well}_*", "--table", tmp_path / "plate.csv")
    assert ran.exit_code == 0, ran.output
    edit_labels(study.out / "p1_B02_s1.tif", 1, side=3)
    run(study, "--names", "{plate}_{well}_*", "--table", tmp_path / "plate.csv")
    rows, images = study.rows(), study.rows(table="images.csv")
    assert list(rows[0])[:5] == ["image", "plate", "well", "dose", "label"]
    assert [(row["well"], row["dose"]) for row in images] == [("A01", "'=1+1"), ("B02", "007")]
    assert float(rows[0]["area_um2"]) == (study.labels("p1_A01_s1") == 1).sum() / 4
    assert [row["area_um2"] for row in rows if row["edited"] == "True"] == ["36"]
    areas = list(study.areas("p1_B02_s1.tif").values())
    assert float(images[1]["median_area_um2"]) == np.median(areas)
    assert (images[1]["objects"], images[1]["objects_edited"]) == ("6", "1")


@pytest.mark.parametrize(
    ("pattern", "text", "cause"),
    [
        ("{plate}-{well}", "", "does not fit"),
        ("{a}_{a}", "", "different names"),
        ("", "dose\n1\n", "no column named image"),
        ("", "image,dose\np1_A01_s1,1\n", "no row for p1_B02_s1"),
        ("", "image,dose\np1_A01_s1,1\np1_A01_s1,2\n", "two different rows"),
        ("", "image,pixel_size\np1_A01_s1,0,5\n", "column with no name"),
    ],
)
def test_a_pattern_or_table_that_does_not_fit_stops_the_run(study, tmp_path, pattern, text, cause):
    (tmp_path / "plate.csv").write_text(text)
    ran = run(study, "--names", pattern, *["--table", tmp_path / "plate.csv"] * bool(text))
    assert cause in ran.output
    assert not study.out.exists()


def test_the_report_holds_overlays_problems_and_settings_as_text(study):
    (study.images / "x&y.tif").write_text("broken")
    run(study, "--smoothing", 2)
    page = (study.out / "report.html").read_text("utf-8")
    assert "<th>x&amp;y.tif</th><td>failed" in page
    assert "<th>smoothing</th><td>2.0" in page
    assert "area_px2</figcaption>" in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    pictures = [base64.b64decode(own.removeprefix("data:image/jpeg;base64,")) for own in sources]
    assert pictures == [path.read_bytes() for path in sorted(study.out.glob("overlays/*"))]
    overlay = PIL.Image.open(io.BytesIO(pictures[0]))
    coloured = np.argwhere(np.ptp(np.asarray(overlay), axis=2) > 60) * 72 / overlay.width
    inside = np.argwhere(study.labels("p1_A01_s1"))
    assert coloured.min(0) == pytest.approx(inside.min(0), abs=0.5)
    assert coloured.max(0) == pytest.approx(inside.max(0) + 1, abs=0.5)
