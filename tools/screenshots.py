"""Remake the manual's pictures from the samples: ``python tools/screenshots.py``."""

import shutil
import tempfile
from pathlib import Path

import napari
from driver import Driver
from PIL import Image
from qtpy.QtCore import QEventLoop, QTimer

from napari_shape_prior.compute.shapes.polygons import rings_of
from napari_shape_prior.samples import scenes

PLUGIN = "napari-shape-prior"
ROOT = Path(__file__).parents[1]
viewer = napari.Viewer()
viewer.window.resize(1280, 760)


def wait(milliseconds=50):
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    loop.exec()


def press(panel, text=None):
    if text:
        panel.buttons[text].click()
    while panel.runner.busy:
        wait()


def begin(name, sample=None):
    for widget in list(viewer.window.dock_widgets.values()):
        viewer.window.remove_dock_widget(widget)
    if sample:
        viewer.layers.clear()
        viewer.open_sample(PLUGIN, sample)
    return viewer.window.add_plugin_dock_widget(PLUGIN, name)[1]


def shoot(name, reset=True):
    wait(300)
    if reset:
        viewer.reset_view()
    wait(700)
    picture = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)).convert("RGB")
    picture.quantize(255, dither=Image.Dither.NONE).save(
        ROOT / "docs/pictures" / f"{name}.png", optimize=True
    )


panel = begin("Manifold trainer", "crosses")
press(panel, "Train")
shoot("trainer")

panel = begin("Snake", "filament")
press(panel, "Run")
shoot("snake")

panel = begin("Active shape model", "specimens")
shoot("training")
press(panel, "Train")
press(panel, "Run")
panel.pages.setCurrentIndex(3)
panel.specimens.table.selectRow(4)
shoot("asm")
panel.pages.setCurrentIndex(2)
shoot("modes")

panel = begin("Multi-atlas fusion", "organs")
press(panel, "Train")
press(panel, "Run")
shoot("atlas")

press(begin("Manifold trainer", "cells"), "Train")
panel = begin("Level set")
press(panel, "Run")
viewer.layers[-1].contour = 1
shoot("level_set")

with tempfile.TemporaryDirectory() as scratch:
    images = shutil.copytree(ROOT / "sample_data/cells/new/images", Path(scratch) / "images")
    truth = scenes.cells(int(min(images.iterdir()).stem))
    viewer.window.remove_dock_widget(panel)
    viewer.layers.clear()
    user = Driver(viewer, (1280, 760))
    panel = user.open(images)
    for label in range(1, 8):
        user.drag(rings_of(0.5 - (truth.labels == label))[0][::3])
    user.key("T")
    user.wait_until(lambda: not panel.training.busy and not panel.training.predicting.busy)
    panel.folder.text.setText("images")
    panel.say("")
    shoot("project")
