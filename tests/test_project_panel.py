"""The whole job in the docked panel, with real mouse and key events."""

# ruff: noqa: F811  (fixtures are imported, and then named as arguments)

import csv
import shlex

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from driver import Driver
from helpers import matched
from qtpy.QtWidgets import QFileDialog
from results_helpers import LANDMARK_MODEL, Study
from test_panels import pytestmark, viewer  # noqa: F401

from napari_shape_prior.cli import main
from napari_shape_prior.compute.shapes.polygons import rings_of
from napari_shape_prior.files.landmarks import read_tps
from napari_shape_prior.samples import scenes

FIELDS = [scenes.cells(seed, 160, 10) for seed in range(3)]


@pytest.fixture
def images(tmp_path):
    (tmp_path / "plate").mkdir()
    for number, field in enumerate(FIELDS):
        tifffile.imwrite(tmp_path / f"plate/A{number}_wt.tif", field.image)
    return tmp_path / "plate"


@pytest.fixture
def user(viewer):
    return Driver(viewer, (1100, 600))  # a small window is drawn sooner


def outline(field, label):
    return rings_of(0.5 - (field.labels == label))[0][::6]


def test_from_nothing_to_a_table_and_on_after_reopening(user, images, viewer):
    panel, field = user.open(images), FIELDS[0]
    results = images.with_name("plate_results")
    assert not results.exists()
    for label in range(1, 7):
        user.drag(outline(field, label))
    assert matched(user.labels("confirmed"), field.labels)[:6].min() > 0.85
    assert not user.labels("predicted").any()

    panel.setup.training.controls["steps"].value = 40
    user.key("T")
    user.wait_until(lambda: user.labels("predicted").any())
    assert panel.training.busy
    user.wait_until(lambda: not panel.training.busy and not panel.training.predicting.busy)
    assert "held-out" in panel.training.label.text()
    assert matched(user.labels("predicted"), field.labels)[6:].min() > 0.75
    panel.training.is_on = False

    user.key("PgDown")
    user.wait_until(lambda: user.labels("predicted").any())
    user.key("U")
    assert len(panel.canvas.layers["pointer"].data) == 1
    user.key("Return")
    assert panel.outlining.table.columns["state"].count("accepted") == 1
    accepted = user.labels("confirmed") > 0
    user.key("D")
    wrong = np.argwhere(user.labels("predicted") == user.labels("predicted").max()).mean(0)
    user.click(wrong)

    viewer.window.remove_dock_widget(panel)
    viewer.layers.clear()
    panel = user.open(results)
    assert (panel.index, panel.model is not None) == (1, True)
    assert np.array_equal(user.labels("confirmed") > 0, accepted)
    panel.running.pattern.setText("{well}_{strain}")
    user.key("Ctrl+Return")
    rows = list(csv.DictReader((results / "measurements.csv").read_text().splitlines()))
    counts = [sum(row["well"] == f"A{k}" for row in rows) for k in range(3)]
    assert counts == [10, 9, 10]
    assert [sum(row[name] == "True" for row in rows) for name in ("accepted", "edited")] == [7, 6]
    assert not tifffile.imread(results / "A1_wt.tif")[tuple(wrong.astype(int))]
    said = CliRunner().invoke(main, shlex.split(panel.running.command.toPlainText())[1:]).output
    assert said.startswith("1 up to date, 2 kept as corrected")


def test_each_correction_takes_one_gesture_and_is_undone_across_images(user, tmp_path):
    study = Study(tmp_path).add("a", 0).add("b", 1)
    study.run()
    before, panel = study.files(), user.open(study.out)

    def count():
        return len(np.unique(user.labels("confirmed"))) - 1

    user.key("S")
    user.click((12, 8), (12, 16))
    assert count() == 2
    user.key("J")
    user.drag([(12, 8), (12, 12), (12, 16)])
    assert np.array_equal(user.labels("confirmed") > 0, study.labels("a") == 1)
    user.key("S")
    user.drag([(0, 36), (12, 36), (23, 36)])
    assert count() == 3
    user.key("W")
    user.drag([(12, 66), (12, 68), (12, 71)])
    assert user.labels("confirmed")[12, 70]
    user.key("N")
    user.click((36, 8))
    assert (bool(user.labels("confirmed")[36, 8]), bool(user.labels("confirmed")[36, 14])) == (
        False,
        True,
    )
    user.key("PgDown")
    panel.outlining.names.setCurrentText("dead")
    user.key("C")
    user.click((36, 36))
    user.key("R")
    panel.canvas.layers["confirmed"].brush_size = 3
    user.drag([(36, 40), (36, 44), (36, 48)])
    assert user.labels("confirmed")[36, 47] == user.labels("confirmed")[36, 36] == 5
    panel.project.review.write_files()
    assert [row["class"] for row in study.rows("b.tif")] == ["", "", "", "", "dead", ""]
    after = study.files()
    for key, files in (("Ctrl+Z", before), ("Ctrl+Shift+Z", after)):
        for _ in range(7):
            user.key(key)
        panel.project.review.write_files()
        assert study.files() == files
        assert panel.index == (files is after)


def test_the_review_list_sorts_and_leads_to_other_images(user, tmp_path):
    study = Study(tmp_path).add("a", 0).add("b", 1)
    study.run()
    panel = user.open(study.out)
    table = panel.outlining.table
    panel.outlining.everywhere.setChecked(True)
    table.sortByColumn(0, table.horizontalHeader().sortIndicatorOrder().DescendingOrder)
    table.selectRow(0)
    user.wait()
    assert (panel.index, panel.canvas.layers["pointer"].data.round().tolist()) == (1, [[12, 12]])
    user.key("Delete")
    assert len(table.columns["state"]) == 11
    user.key("PgDown" if panel.index == 0 else "PgUp")
    user.key("PgDown" if panel.index == 0 else "PgUp")
    user.key("Delete")  # the ring is gone, and so nothing is marked
    assert "No object is marked" in panel.status.text()
    assert len(table.columns["state"]) == 11


def test_a_saved_model_predicts_beside_the_brush_and_training_can_be_stopped(
    user, images, cell_model, tmp_path, monkeypatch
):
    cell_model.save(path := tmp_path / "cells.shapeprior")
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
    panel = user.open(images)
    panel.buttons["Use a saved model"].click()
    user.wait()
    user.wait_until(lambda: user.labels("predicted").any())
    user.labels("confirmed")[:2, :2] = 99  # as in the middle of a stroke
    panel.training.predict()
    user.wait_until(lambda: not panel.training.predicting.busy)
    assert user.labels("confirmed")[0, 0] == 99
    user.key("Shift+Return")
    user.key("T")
    assert panel.training.button.text() == "Stop training"
    user.key("T")
    assert (panel.training.busy, panel.model.summary) == (False, cell_model.summary)


def test_methods_are_compared_on_the_confirmed_outlines(user, images, monkeypatch):
    monkeypatch.setattr("napari_shape_prior.api.comparing.METHODS", {})  # nothing to train
    panel = user.open(images)
    for field in FIELDS[:2]:
        for label in (1, 2):
            user.drag(outline(field, label))
        user.key("PgDown")
    panel.setup.clicks.setChecked(True)
    panel.buttons["Compare"].click()
    user.wait()
    assert "The best from one click in each object" in panel.status.text()
    assert len(panel.setup.table.columns["method"]) == 2
    assert user.viewer.layers[-1].name == "worst cases"


def test_landmarks_are_dragged_and_saved_to_the_tps_file(user, tmp_path):
    study = Study(tmp_path, LANDMARK_MODEL).add("a", 0)
    study.run()
    panel = user.open(study.out)
    user.wait_until(lambda: not panel.training.predicting.busy)
    marks = panel.canvas.layers["marks"]
    assert list(marks.text.values) == [str(k) for k in range(1, 10)]
    for key, index, moved in (("R", 0, 1), ("W", 4, 8)):
        points = marks.data.copy()
        user.key(key)
        user.drag(points[index] + np.linspace(0, 4, 3)[:, None])
        assert np.abs(marks.data[index] - points[index] - 4).max() < 0.3
        assert (marks.data != points).any(1).sum() == moved
    shown = marks.data.copy()
    user.viewer.window.remove_dock_widget(panel)
    (specimen,) = read_tps(study.out / "landmarks.tps")
    assert specimen.pixels((64, 88)) == pytest.approx(shown, abs=0.01)


def test_a_hyperstack_is_corrected_in_its_frame(user, tmp_path):
    (tmp_path / "images").mkdir()
    movie = np.stack([[FIELDS[0].image] * 2] * 3)
    tifffile.imwrite(tmp_path / "images/a.tif", movie, imagej=True, metadata={"axes": "TCYX"})
    panel = user.open(tmp_path / "images")
    user.viewer.dims.set_point(0, 2)
    user.drag(outline(FIELDS[0], 1))
    assert [item.frame for item in panel.canvas.outlines.confirmed] == [2]
