"""Review of a results folder in a real viewer: no stroke is lost, and Delete can be undone."""

# ruff: noqa: F811  (fixtures are imported, and then named as arguments)

import numpy as np
import pytest
import tifffile
from qtpy.QtWidgets import QApplication
from results_helpers import STARTS, Study, discs, edit_labels
from test_panels import dock, press, pytestmark, viewer  # noqa: F401

from napari_shape_prior.samples import scenes


@pytest.fixture
def study(tmp_path):
    found = Study(tmp_path).add("a", 0).add("b", 1)
    found.run()
    return found


@pytest.fixture
def panel(study, dock, press):
    found = dock("Review")
    found.folder.value = study.out
    press(found)
    return found


@pytest.fixture
def choose(panel, press):
    def choose(name, label):
        places = [(sheet.name, own) for sheet, own, _ in panel.review.order]
        panel.table.selectRow(places.index((name, label)))
        press(panel)
        return panel.layers[1]

    return choose


def stroke(layer, label):
    """Paint four pixels in a corner."""
    pixels = np.indices((1,) * (layer.ndim - 2) + (2, 2))
    layer.data_setitem(tuple(pixels.reshape(layer.ndim, -1)), label)


def test_strokes_are_saved_on_changing_image_and_delete_is_undone_from_there(
    study, panel, choose, press, viewer
):
    areas = study.areas("a.tif")
    stroke(choose("a.tif", 1), 1)
    choose("b.tif", 2)
    assert (panel.sheet.name, len(viewer.layers)) == ("b.tif", 2)
    assert study.areas("a.tif")[1] == areas[1] + 4
    before = study.files()
    press(panel, "Delete")
    assert (panel.sheet.name, 2 in study.labels("b")) == ("a.tif", False)
    assert "Object 2 in b.tif" in press(panel, "Undo")
    assert study.files() == before
    assert np.array_equal(panel.layers[1].data, study.labels("b"))
    choose("a.tif", 1)
    press(panel, "Undo")
    assert study.areas("a.tif") == areas
    assert np.array_equal(panel.layers[1].data, study.labels("a"))


@pytest.mark.parametrize("how", ["panel", "layer", "window", "application"])
def test_a_stroke_is_saved_on_closing(study, panel, choose, viewer, how):
    layer = choose("a.tif", 1)
    stroke(layer, 9)
    {
        "panel": lambda: viewer.window.remove_dock_widget(panel),
        "layer": lambda: viewer.layers.remove(layer),
        "window": lambda: panel.window().hide(),
        "application": lambda: QApplication.instance().aboutToQuit.emit(),
    }[how]()
    assert study.areas("a.tif")[9] == (study.labels("a") == 9).sum() == 4


def test_review_shows_what_another_program_or_run_changed(study, panel, choose, press):
    layer = choose("a.tif", 1)
    edit_labels(study.out / "a.tif", 3, side=4)
    press(panel, "Accept")
    assert study.areas("a.tif")[3] == (layer.data == 3).sum() == 16
    image = np.stack([[discs(2), 2 * discs(2)]] * 2)
    tifffile.imwrite(study.images / "c.tif", image, imagej=True, metadata={"axes": "TCYX"})
    (study.starts / "c.csv").write_text(STARTS)
    study.run()
    assert "24 objects" in press(panel, "Refresh")
    stroke(choose("c.tif", 1), 9)
    press(panel, "Delete")
    assert (study.areas("c.tif")[9], 1 in study.labels("c")) == (4, False)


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
