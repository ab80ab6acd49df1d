"""Each panel, docked in a real viewer."""

import csv
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import SAMPLE_DATA, cross_with_a_hidden_part, dice, disc, mean_dice, noisy
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractSpinBox,
    QComboBox,
    QLineEdit,
    QSlider,
    QTabBar,
    QTableView,
    QWidget,
)

import napari_shape_prior as nsp
from napari_shape_prior.layers.writing import add_layer, model_layer
from napari_shape_prior.samples import scenes

pytestmark = pytest.mark.skipif(
    sys.platform == "linux" and not (os.environ.get("DISPLAY") or shutil.which("Xvfb")),
    reason="needs a display or Xvfb",
)

PLUGIN = "napari-shape-prior"
PANELS = [
    "Segment a folder",
    "Manifold trainer",
    "Snake",
    "Level set",
    "Active shape model",
    "Multi-atlas fusion",
]
RUNNING = {
    "Snake": "manifold",
    "Level set": "manifold",
    "Active shape model": "asm",
    "Multi-atlas fusion": "atlas",
}


@pytest.fixture
def viewer(qtbot):
    import napari

    viewer = napari.Viewer()
    yield viewer
    viewer.close()


@pytest.fixture
def dock(viewer):
    return lambda name: viewer.window.add_plugin_dock_widget(PLUGIN, name)[1]


@pytest.fixture
def press(qtbot):
    def press(panel, text=None):
        if text:
            panel.buttons[text].click()
        qtbot.waitUntil(lambda: not getattr(panel, "busy", panel.runner.busy), timeout=180_000)
        assert "unexpectedly" not in panel.status.text()
        return panel.status.text()

    return press


@pytest.fixture
def saving_to(monkeypatch):
    from qtpy.QtWidgets import QFileDialog

    def answer(path):
        monkeypatch.setattr(QFileDialog, "exec", lambda _: True)
        monkeypatch.setattr(QFileDialog, "selectedFiles", lambda _: [str(path)])

    return answer


def click_at(viewer, qtbot, world):
    from qtpy.QtCore import QPoint

    viewer.scene.camera.center = world
    canvas = next(
        w
        for w in viewer.window._qt_window.findChildren(QWidget)
        if type(w).__name__ == "CanvasBackendDesktop"
    )
    qtbot.wait(400)  # or two clicks would make a double one
    qtbot.mouseClick(
        canvas, Qt.MouseButton.LeftButton, pos=QPoint(canvas.width() // 2, canvas.height() // 2)
    )


@pytest.mark.parametrize("name", PANELS)
def test_a_panel_with_no_layers_explains_itself(name, dock, press, monkeypatch):
    from qtpy.QtWidgets import QFileDialog

    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (__file__, ""))
    panel = dock(name)
    for text in panel.buttons.keys() - {"Pause", "Cancel", "Clear", "Mean shape"}:
        panel.say("")
        assert press(panel, text) or not panel.buttons[text].isEnabled(), text
    assert panel.minimumSizeHint().height() < 500
    assert panel.minimumSizeHint().width() < 420
    for control in panel.findChildren(
        (QAbstractButton, QComboBox, QAbstractSpinBox, QLineEdit, QSlider, QTableView)
    ):
        inner = isinstance(control.parent(), QTabBar | QTableView)
        assert inner or control.toolTip() or control.parent().toolTip(), control


def test_train_on_crosses_explore_repair_save_and_load(
    viewer, dock, press, saving_to, tmp_path, qtbot
):
    from napari_shape_prior.samples import shapes

    viewer.open_sample(PLUGIN, "crosses")
    panel = dock("Manifold trainer")
    assert "150 objects" in press(panel, "Train")
    first, canvas = panel.shape, panel.embedding.canvas
    qtbot.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=canvas.rect().center())
    assert dice(panel.shape, first) < 0.95
    press(panel, "Project")
    assert dice(viewer.layers[-1].data, shapes.crosses(1, seed=1)[0]) > 0.92
    saving_to(tmp_path / "a.shapeprior")
    press(panel, "Save")
    panel.load(tmp_path / "a.shapeprior")
    assert "150 objects" in press(panel)


@pytest.mark.usefixtures("with_filters")
def test_train_from_folders_then_outline_cells(viewer, dock, press, cells):
    trainer = dock("Manifold trainer")
    trainer.examples.images_folder.value = SAMPLE_DATA / "cells/train/images"
    trainer.examples.labels_folder.value = SAMPLE_DATA / "cells/train/labels"
    press(trainer, "Train")
    assert viewer.layers["prediction"].data.max() >= 20
    viewer.open_sample(PLUGIN, "cells")
    added = []
    viewer.layers.events.inserted.connect(lambda event: added.append(event.value.name))
    assert press(dock("Level set"), "Run") == "24 objects."
    assert not viewer.layers["prediction"].visible
    assert (added, viewer.layers[-1].name) == (["moving outlines"], "cells level set")
    assert mean_dice(viewer.layers[-1].data, cells.labels) > 0.95
    assert viewer.layers[-1].features["fit"][24] > 0.5


@pytest.mark.usefixtures("with_filters")
def test_a_model_stays_if_trying_it_on_an_example_fails(viewer, dock, press, monkeypatch):
    def fail(*_):
        raise ValueError("No memory.")

    monkeypatch.setattr("napari_shape_prior.widgets.models.segmenting", fail)
    field = scenes.cells(0, 96, 3)
    viewer.add_image(field.image)
    viewer.add_labels(field.labels)
    trainer = dock("Manifold trainer")
    assert press(trainer, "Train").endswith("It was not tried on an image: No memory.")
    assert trainer.model.summary in trainer.status.text()


def test_the_inferred_parts_come_as_points_on_a_scaled_image(viewer, dock, press, crosses):
    image, whole, hidden = cross_with_a_hidden_part()
    add_layer(viewer, model_layer(crosses.model, "model"))
    place = {"scale": (2, 2), "translate": (30, 0)}
    viewer.add_image(image, name="cross", **place)
    start = viewer.add_labels(whole, **place)
    panel = dock("Level set")
    press(panel, "Run")
    assert panel.layer_shown("Points") is None
    panel.inferred.setChecked(True)
    press(panel, "Run")
    points = panel.layer_shown("Points")
    assert points.name == "cross level set inferred"
    world = np.array([points.data_to_world(point) for point in points.data])
    assert np.median(np.linalg.norm((world - (30, 0)) / 2 - hidden, axis=1)) < 9
    assert set(points.features["label"]) == {1}
    assert panel.starts.value is start
    assert points not in dock("Manifold trainer").examples.labels.values


def test_opening_the_panels_does_not_import_torch():
    code = (
        "import sys, napari; viewer = napari.Viewer(show=False)\n"
        f"for name in {PANELS}: viewer.window.add_plugin_dock_widget({PLUGIN!r}, name)\n"
        "print('torch' in sys.modules); viewer.close()"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_each_click_outlines_one_object(viewer, dock, press, cell_model, cells, qtbot):
    add_layer(viewer, model_layer(cell_model, "model"))
    viewer.add_image(cells.image, scale=(2, 2), translate=(30, 0))
    panel = dock("Level set")
    panel.clicking.setChecked(True)
    for k in range(3):
        click_at(viewer, qtbot, cells.points[k] * 2 + (30, 0))
        assert press(panel) == f"Outlined object {k + 1}."
    assert mean_dice(viewer.layers[-1].data, cells.labels * (cells.labels < 4)) > 0.92
    assert len(viewer.layers[-1].features) == 4


def test_a_hyperstack_is_clicked_painted_and_saved_in_its_planes(viewer, dock, press, tmp_path):
    ball = disc((9, 40, 40), (5, 20, 20), 9, (3, 1, 1))
    stack = np.stack([noisy(ball), noisy(ball, seed=1)], 1)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    (image,) = viewer.open(tmp_path / "a.tif", plugin="napari")
    panel = dock("Level set")
    panel.click((5, 1, 20, 20))
    assert press(panel) == "Outlined object 1."
    assert dice(viewer.layers[-1].data[:, 0], ball) > 0.95
    painted = viewer.add_labels(np.stack([0 * ball, 3 * ball], 1))
    for name in ("b.zip", "b.ome.tif"):
        painted.save(str(tmp_path / name), plugin=PLUGIN)
        (reopened,) = viewer.open(tmp_path / name, plugin=PLUGIN)
        assert np.array_equal(nsp.review(image, reopened).labels, 3 * ball)
    assert viewer.dims.nsteps[:2] == (9, 2)
    drawn = viewer.add_shapes([[(7, 1, 4, 4), (7, 1, 4, 9), (7, 1, 9, 9)]], shape_type="polygon")
    drawn.save(str(tmp_path / "c.zip"), plugin=PLUGIN)
    assert nsp.measure(nsp.review(image, tmp_path / "c.zip"))["centre_z_px"] == [7]


def test_a_models_layer_disturbs_neither_units_nor_the_view(viewer, dock, cell_model):
    dock("Level set").add_model(cell_model)
    viewer.add_image(np.zeros((21, 30, 30)), units=("mm",) * 3)
    assert viewer.layers.extent.units is not None
    assert viewer.dims.current_step[0] == 10


def test_a_volume_gets_a_surface(viewer, dock, press):
    viewer.open_sample(PLUGIN, "lobed")
    panel = dock("Level set")
    panel.surface.setChecked(True)
    press(panel, "Run")
    assert [type(layer).__name__ for layer in viewer.layers[-2:]] == ["Labels", "Surface"]


def test_a_snake_is_pinned_and_run_on(viewer, dock, press):
    viewer.add_image(noisy(disc()))
    panel = dock("Snake")
    press(panel, "Add clicks")
    viewer.layers[-1].add([48, 48])
    press(panel, "Run")
    first = viewer.layers[-2]
    first.paint((5, 5), 9)
    press(panel, "Add pins")
    viewer.layers[-1].add([48, 74])
    press(panel, "Run on")
    assert np.linalg.norm(viewer.layers[-1].data[0] - [48, 74], axis=1).min() < 0.01
    assert first.data[5, 5] == 9


def test_pause_change_a_setting_and_resume(viewer, dock, press, qtbot):
    viewer.add_image(np.array([noisy(disc(), seed=t) for t in range(40)]))
    viewer.add_points([(0, 48, 48)])
    panel = dock("Level set")
    panel.settings.axes.value = "TYX"
    viewer.layers.events.inserted.connect(
        lambda event: (
            event.value.name == "moving outlines"
            and panel.job["settings"]["smoothing"] == 1
            and panel.buttons["Pause"].click()
        )
    )
    panel.buttons["Run"].click()
    qtbot.waitUntil(
        lambda: panel.buttons["Pause"].isChecked() or not panel.runner.busy, timeout=60_000
    )
    qtbot.wait(300)
    assert panel.runner.busy, panel.status.text()
    panel.settings.controls["smoothing"].value = 3
    press(panel, "Pause")
    assert panel.job["settings"]["smoothing"] == 3
    assert dice(viewer.layers[-1].data, np.tile(disc(), (40, 1, 1))) > 0.97


@pytest.mark.usefixtures("with_filters")
def test_fit_landmarks_drag_one_and_export(viewer, dock, press, saving_to, tmp_path):
    viewer.open_sample(PLUGIN, "specimens")
    panel = dock("Active shape model")
    assert "24 objects" in press(panel, "Train")
    press(panel, "Run")
    points = viewer.layers[-1]
    assert np.linalg.norm(points.data - scenes.fish(100).points, axis=1).mean() < 1.5
    before = points.data.copy()
    points.data = before + (np.arange(9) == 2)[:, None] * [-8, 0]
    assert press(panel) == "1 pinned."
    assert np.allclose(points.data[2], before[2] + [-8, 0], atol=1e-3)
    assert np.abs(points.data - before)[[1, 3]].max() > 0.05
    saving_to(tmp_path / "a.tps")
    press(panel, "Export TPS")
    assert (tmp_path / "a.tps").read_text().startswith("LM=9")
    panel.pages.setCurrentIndex(2)
    mean = panel.modes.points
    panel.modes.sliders[0].setValue(20)
    assert np.abs(panel.modes.points - mean).max() > 0.01
    panel.specimens.table.selectRow(5)
    press(panel, "Open specimen")
    assert viewer.dims.current_step[0] == 5
    names = panel.specimens.table.columns["specimen"]
    assert panel.specimens.table.columns["new"] == [False] * 24 + [True]
    rows = [f"{name},{'$ab'[k % 3]}" for k, name in enumerate(names)]
    (tmp_path / "groups.csv").write_text("\n".join(["specimen,site", *rows]))
    panel.specimens.load_groups(tmp_path / "groups.csv")
    legend = panel.specimens.plot.canvas.figure.axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["$", "a", "b"]
    assert len(panel.specimens.means.canvas.figure.axes[0].lines) == 4


@pytest.mark.usefixtures("with_filters")
def test_atlases_from_layers_label_a_scan(viewer, dock, press, organs):
    viewer.open_sample(PLUGIN, "organs")
    panel = dock("Multi-atlas fusion")
    press(panel, "Train")
    assert press(panel, "Run") == "3 objects."
    assert mean_dice(viewer.layers[-1].data, organs.labels) > 0.95
    press(panel, "Show atlas")
    assert mean_dice(viewer.layers[-1].data, organs.labels) > 0.85
    press(panel, "Show probability")
    assert dice(viewer.layers[-1].data > 0.5, organs.labels == 1) > 0.95


@pytest.mark.parametrize("name", RUNNING)
def test_a_panel_survives_misuse(name, viewer, dock, press, organ_models, organs, qtbot):
    add_layer(viewer, model_layer(organ_models[RUNNING[name]], "model"))
    panel = dock(name)
    wrong = viewer.add_image(np.zeros((5, 30, 30)))
    assert "axes=" in press(panel, "Run")
    viewer.layers.remove(wrong)
    image = viewer.add_image(organs.image)
    for text in ("Run", "Cancel"):
        panel.buttons[text].click()
    qtbot.wait(500)
    assert (panel.status.text(), len(viewer.layers)) == ("Cancelled.", 2)
    for text in ("Run", "Run"):
        panel.buttons[text].click()
    assert "Still working" in panel.status.text()
    viewer.layers.remove(image)
    assert press(panel).startswith("3 objects.")
    (labels,) = (layer for layer in viewer.layers if type(layer).__name__ == "Labels")
    assert mean_dice(labels.data, organs.labels) > 0.95
    viewer.add_image(organs.image)
    count = len(viewer.layers)
    panel.buttons["Run"].click()
    viewer.window.remove_dock_widget(panel)
    qtbot.wait(700)
    assert len(viewer.layers) == count


@pytest.mark.usefixtures("with_filters")
def test_a_result_is_exported_with_what_was_painted(viewer, dock, press, saving_to, tmp_path):
    viewer.add_image(noisy(disc((64, 64), 32, 14)))
    viewer.add_points([[32, 32]])
    panel = dock("Level set")
    press(panel, "Run")
    viewer.layers[-1].data_setitem(tuple(np.indices((3, 3)).reshape(2, -1)), 2)
    saving_to(tmp_path / "a.csv")
    press(panel, "Export")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert (len(rows), rows[1]["area_px2"]) == (2, "9")


def test_a_click_that_floods_or_paints_nothing_says_so(viewer, dock, press):
    viewer.add_image(noisy(disc((96, 96), 30, 12), 0.02))
    panel = dock("Level set")
    said = [press(panel, panel.click(at)) for at in [(30, 30), (31, 29), (70, 70)]]
    assert said[0].startswith("Outlined object 1")
    assert "painted nothing" in said[1]
    assert "found no object" in said[2]
    viewer.add_image(noisy(disc((96, 96), 48, 44), 0.02))
    assert "floods" in press(panel, panel.click((48, 48)))
    assert (viewer.layers[-2].data > 0).mean() < 0.1


def test_two_panels_keep_their_main_buttons_in_sight(viewer, dock, qtbot):
    viewer.window.resize(1440, 900)
    panels = {"Train": dock("Manifold trainer"), "Run": dock("Level set")}
    qtbot.wait(100)
    for name, panel in panels.items():
        button = panel.buttons[name]
        assert button.visibleRegion().boundingRect() == button.rect()
        assert button.mapTo(panel.window(), button.rect().bottomLeft()).y() < 900


def test_the_demo_opens_on_a_result(cell_model, cells, press):
    from napari_shape_prior.samples.demo import Demo
    from napari_shape_prior.widgets.demo import show

    viewer = show(Demo(cells, cell_model, nsp.segment(cells.image, cell_model, cells.points)))
    assert (
        press(viewer.window.add_plugin_dock_widget(PLUGIN, "Level set")[1], "Run") == "24 objects."
    )
    viewer.close()


@pytest.mark.parametrize(
    "script", sorted((Path(__file__).parents[1] / "examples").glob("*.py")), ids=lambda p: p.stem
)
@pytest.mark.usefixtures("with_filters")
def test_a_scripted_session_runs(script, qtbot):
    session = runpy.run_path(str(script))
    assert session["result"].objects
    assert any(
        np.array_equal(layer.data, session["result"].labels)
        for layer in session["viewer"].layers
        if type(layer).__name__ == "Labels"
    )
    session["viewer"].close()


def test_closing_the_viewer_cancels_a_run(qtbot, press):
    import napari

    own, cells = napari.Viewer(), scenes.cells(100, 128, 6)
    own.add_image(cells.image)
    own.add_points(cells.points)
    panel = own.window.add_plugin_dock_widget("napari-shape-prior", "Level set")[1]
    panel.buttons["Run"].click()
    runner = panel.runner
    assert runner.busy
    own.close()
    assert not runner.busy
