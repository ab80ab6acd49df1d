"""Remake the manual's pictures from the samples: ``python tools/screenshots.py``."""

import tempfile
from pathlib import Path

import napari
from PIL import Image
from qtpy.QtCore import QEventLoop, QTimer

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
panel.modes.table.selectRow(4)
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

with tempfile.TemporaryDirectory() as results:
    panel = begin("Study")
    panel.images.value, panel.output.value = ROOT / "sample_data/cells/new/images", Path(results)
    press(panel, "Run")
    panel.images.value, panel.output.value = Path("sample_data/cells/new/images"), Path("results")
    shoot("study")
    del viewer.layers[:-2], viewer.layers[-1]
    panel = begin("Review")
    panel.folder.value = Path(results)
    press(panel)
    panel.table.selectRow(0)
    press(panel)
    panel.folder.text.setText("results")
    shoot("review", reset=False)
