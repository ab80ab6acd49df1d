"""The command line, batches, measurements and review."""

import csv
import shutil
import subprocess
import sys
import time

import nibabel
import numpy as np
import psutil
import pytest
import tifffile
from click.testing import CliRunner
from helpers import SAMPLE_DATA, cross_with_a_hidden_part, disc, mean_dice, noisy
from PIL import Image
from scipy import ndimage

import napari_shape_prior as nsp
from napari_shape_prior.batch.run import batching
from napari_shape_prior.cli import main
from napari_shape_prior.compute.core.progress import finish
from napari_shape_prior.compute.shapes.polygons import distance_to
from napari_shape_prior.files.landmarks import read_tps
from napari_shape_prior.samples import scenes
from napari_shape_prior.samples.folder import write_samples

CELLS = SAMPLE_DATA / "cells" / "new"


def command(*words, status=0):
    done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output


def contents(folder):
    return {p.name: p.read_bytes() for p in folder.iterdir() if p.is_file()}


@pytest.fixture
def model_file(cell_model, tmp_path):
    cell_model.save(tmp_path / "cells.shapeprior")
    return tmp_path / "cells.shapeprior"


def test_help_imports_nothing_heavy():
    code = (
        "import sys, napari_shape_prior.cli; print({'numpy', 'numba', 'napari'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
    assert "--stiffness" in command("segment", "--help")


def test_the_demo_needs_no_qt(tmp_path):
    code = "import sys; sys.modules['qtpy'] = None; from napari_shape_prior.cli import main; main()"
    subprocess.run([sys.executable, "-c", code, "demo", "-o", tmp_path], check=True)
    assert mean_dice(tifffile.imread(tmp_path / "demo_labels.tif"), scenes.cells(100).labels) > 0.95
    assert len(list(tmp_path.glob("*.png"))) == 2


def test_the_sample_files_are_those_that_the_samples_write(tmp_path):
    write_samples(tmp_path)
    assert {p.relative_to(tmp_path) for p in tmp_path.rglob("*.*")} == {
        p.relative_to(SAMPLE_DATA) for p in SAMPLE_DATA.glob("*/**/*.*")
    }


def test_landmarks_go_from_tps_to_tps(tmp_path):
    fish = SAMPLE_DATA / "fish"
    scaled = (fish / "train/landmarks.tps").read_text().replace("ID=", "SCALE=0.02\nID=")
    (tmp_path / "scaled.tps").write_text(scaled)
    assert "Saved" in command(
        "train", "asm", fish / "train/images", tmp_path / "scaled.tps", "-o", tmp_path / "m"
    )
    command("morphometrics", tmp_path / "m", "-o", tmp_path / "specimens.csv")
    first = next(csv.DictReader((tmp_path / "specimens.csv").read_text().splitlines()))
    assert float(first["centroid_size_tps_units"]) == pytest.approx(
        0.02 * float(first["centroid_size_px"])
    )
    command(
        "segment",
        fish / "new/images",
        "--model",
        tmp_path / "m",
        "-o",
        tmp_path / "out",
        "--workers",
        1,
    )
    for ours, true in zip(
        read_tps(tmp_path / "out/landmarks.tps"), read_tps(fish / "new/landmarks.tps"), strict=True
    ):
        assert (ours.image, ours.scale) == (true.image, 0.02)
        assert np.linalg.norm(ours.points - true.points, axis=1).mean() < 2
    assert "procrustes_x9" in (tmp_path / "out/measurements.csv").read_text()


def test_a_scan_gets_its_uncertainty_and_surfaces(tmp_path):
    organs, model = SAMPLE_DATA / "organs", tmp_path / "m"
    command(
        "train",
        "atlas",
        organs / "train/images",
        organs / "train/labels",
        "-o",
        model,
        "--no-learn-correction",
    )
    command("segment", organs / "new/images", "--model", model, "-o", tmp_path, "--surface")
    assert 0.3 < nibabel.load(tmp_path / "uncertainty/100.nii.gz").get_fdata().max() < 1
    lines = (tmp_path / "outlines/100.obj").read_text().splitlines()
    vertices = np.loadtxt([line[2:] for line in lines if line[0] == "v"])
    voxels = np.argwhere(nibabel.load(tmp_path / "100.nii.gz").get_fdata())
    assert np.abs(vertices.max(0) - 2 * voxels.max(0)).max() < 2


def test_a_mask_is_projected(cell_model, model_file, cells, tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif",
        np.uint8((cells.labels == 1) & ~disc(cells.image.shape, cells.points[0], 4)),
    )
    command("project", model_file, tmp_path / "a.tif", "-o", tmp_path / "b.tif")
    assert mean_dice(tifffile.imread(tmp_path / "b.tif"), cells.labels == 1) > 0.93


def test_a_second_run_redoes_only_what_changed_and_keeps_corrections(model_file, tmp_path):
    images, out = shutil.copytree(CELLS / "images", tmp_path / "images"), tmp_path / "out"
    words = (
        "segment",
        images,
        "--model",
        model_file,
        "--starts",
        CELLS / "starts",
        "-o",
        out,
        "--workers",
        1,
    )
    assert "2 segmented" in command(*words)
    assert (
        mean_dice(tifffile.imread(out / "100.tif"), np.array(Image.open(CELLS / "labels/100.png")))
        > 0.95
    )
    assert "2 up to date" in command(*words)
    Image.fromarray(np.array(Image.open(images / "101.png")) + 1).save(images / "101.png")
    assert "1 segmented, 1 up to date" in command(*words)
    corrected = tifffile.imread(out / "100.tif")
    corrected[corrected > 3] = 0
    tifffile.imwrite(out / "100.tif", corrected)
    assert "1 segmented, 1 kept as corrected" in command(*words, "--smoothing", 2)
    assert np.array_equal(tifffile.imread(out / "100.tif"), corrected)
    assert [
        row["image"] for row in csv.DictReader((out / "measurements.csv").read_text().splitlines())
    ].count("100.png") == 3


def test_a_results_folder_keeps_the_inferred_share(crosses, tmp_path):
    image, whole, _ = cross_with_a_hidden_part()
    image, starts = np.hstack([noisy(whole), image]), np.uint8(np.hstack([whole, 2 * whole]))
    for name, pixels in (("images", image), ("starts", starts)):
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "a.tif", pixels)
    crosses.model.save(tmp_path / "m")
    expected, out = nsp.segment(image, crosses, starts).table["inferred"], tmp_path / "out"
    assert expected[0] < 0.02 < expected[1]

    def stored():
        words = "--model", tmp_path / "m", "--starts", tmp_path / "starts", "-o", out
        command("segment", tmp_path / "images", *words)
        rows = csv.DictReader((out / "measurements.csv").read_text().splitlines())
        return [float(row["inferred"]) for row in rows]

    assert stored() == pytest.approx(expected, abs=1e-3)
    labels = tifffile.imread(out / "a.tif")
    tifffile.imwrite(out / "a.tif", labels * (labels != 1))
    assert stored() == pytest.approx(expected[1:], abs=1e-3)


def test_a_broken_file_is_named_and_the_rest_are_done(model_file, tmp_path):
    images = shutil.copytree(CELLS / "images", tmp_path / "images")
    for name in ("broken.tif", "notes.txt", "._100.png"):
        (images / name).write_text("no image")
    said = command("segment", images, "--model", model_file, "-o", tmp_path / "out", status=1)
    assert "broken.tif" in said
    assert "2 segmented, 1 failed" in said


def test_a_mistake_is_said_once_and_nothing_is_overwritten(tmp_path):
    said = command(
        "segment", CELLS / "images", "--model", CELLS / "images/100.png", "-o", tmp_path, status=1
    )
    assert said.count("not a shape-prior model") == 1
    (tmp_path / "100.tif").write_text("mine")
    assert "no earlier run wrote it" in command(
        "segment",
        CELLS / "images",
        "--starts",
        CELLS / "starts",
        "-o",
        tmp_path,
        "--workers",
        1,
        status=1,
    )
    assert (tmp_path / "100.tif").read_text() == "mine"


@pytest.fixture
def study(model_file, tmp_path):
    """A folder of images, and the results of an undisturbed run."""
    (images := tmp_path / "images").mkdir()
    for seed in range(10):
        tifffile.imwrite(images / f"{seed}.tif", scenes.cells(seed + 20, count=8).image)
    finish(batching(images, tmp_path / "calm", model_file, None, {}, workers=1))
    return images, contents(tmp_path / "calm")


def wait_for_a_result(folder):
    """A label file appears just before its record, so only a second one shows that it is done."""
    for _ in range(12_000):
        if len(list(folder.glob("*.tif"))) > 1:
            return
        time.sleep(0.01)
    raise TimeoutError


def test_a_killed_batch_resumes_to_the_same_results(study, model_file, tmp_path):
    words = ["segment", study[0], "--model", model_file, "-o", tmp_path / "out"]
    batch = psutil.Popen([sys.executable, "-m", "napari_shape_prior", *map(str, words)])
    wait_for_a_result(tmp_path / "out")
    for process in [*batch.children(recursive=True), batch]:
        process.kill()
    assert len(list((tmp_path / "out").glob("*.tif"))) < 10
    assert "up to date" in command(*words, "--workers", 1)
    assert contents(tmp_path / "out") == study[1]
    assert not list((tmp_path / "out").glob("records/.staging/*/"))


def test_a_cluster_that_loses_a_worker_gives_the_same_results(study, model_file, tmp_path):
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        words = [
            "segment",
            study[0],
            "--model",
            model_file,
            "-o",
            tmp_path / "out",
            "--scheduler",
            cluster.scheduler_address,
        ]
        batch = subprocess.Popen([sys.executable, "-m", "napari_shape_prior", *map(str, words)])
        wait_for_a_result(tmp_path / "out")
        psutil.Process(cluster.workers[0].pid).kill()
        assert batch.wait(200) == 0
    assert contents(tmp_path / "out") == study[1]


def test_with_clicks_compare_tries_contours_with_no_model(cells, monkeypatch):
    monkeypatch.setattr("napari_shape_prior.api.comparing.METHODS", {})
    comparison = nsp.compare([cells.image] * 2, [cells.labels] * 2, clicks=True)
    assert set(comparison.table["method"]) == {"level-set, no model", "snake, no model"}
    assert "from one click in each object" in str(comparison)


def test_compare_recommends_a_model_for_touching_cells(tmp_path):
    for part in ("images", "labels"):
        (tmp_path / part).mkdir()
        for seed in range(2):
            shutil.copy(SAMPLE_DATA / "cells/train" / part / f"00{seed}.png", tmp_path / part)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/comparison.csv").write_text("mine")
    said = command(
        "compare",
        tmp_path / "images",
        tmp_path / "labels",
        "-o",
        tmp_path / "out",
        "--appearance",
        "filters",
    )
    assert "with no clicks" in said
    assert "no model" not in said
    assert (tmp_path / "out/worst_cases.png").exists()
    assert (tmp_path / "out/comparison.csv").read_text() == "mine"
    assert len((tmp_path / "out/comparison.new.csv").read_text().splitlines()) == 4


def test_measurements_match_closed_forms():
    angles = np.linspace(0, np.pi, 99)
    worm = (
        distance_to(
            np.c_[20 + 60 * np.sin(angles), 80 + 60 * np.cos(angles)], (200, 160), np.ones(2), 9
        )
        < 5
    )
    labels = worm + 2 * disc((200, 160), (150, 80), 30)
    table = nsp.measure(nsp.review(np.dstack([labels, 10 * labels]), labels, spacing=0.5))
    assert table["midline_length_units"][0] == pytest.approx((60 * np.pi + 10) / 2, rel=0.02)
    assert table["area_units2"][1] == pytest.approx(np.pi * 15**2, rel=0.01)
    assert table["perimeter_units"][1] == pytest.approx(np.pi * 30, rel=0.02)
    assert table["mean_intensity_channel_1"] == [10, 20]
    ball = disc((50, 50, 50), 25, 18)
    assert nsp.measure(nsp.review(noisy(ball), ball))["surface_px2"][0] == pytest.approx(
        4 * np.pi * 18**2, rel=0.03
    )


def test_planted_wrong_outlines_come_first(cell_model):
    fields = [scenes.cells(seed) for seed in range(30, 40)]
    image = np.vstack([field.image for field in fields])
    labels = np.vstack(
        [(field.labels + 24 * k) * (field.labels > 0) for k, field in enumerate(fields)]
    )
    wrong = range(5, 205, 20)
    for k, label in enumerate(wrong):
        mask = labels == label
        halved = mask & (np.indices(mask.shape)[0] < np.argwhere(mask)[:, 0].mean())
        spoilt = [
            np.roll(mask, 7, 0),
            halved,
            ndimage.binary_dilation(mask, iterations=5),
            ndimage.binary_erosion(mask, iterations=3),
        ][k % 4]
        labels[mask] = 0
        labels[spoilt & (labels == 0)] = label
    table = nsp.measure(nsp.review(image, labels, cell_model))
    assert len(set(np.array(table["label"])[np.argsort(table["doubt"])[-20:]]) & set(wrong)) >= 8
