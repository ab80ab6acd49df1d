"""How long each panel takes to open, and the longest that the window stalls during a run."""

import time

import napari
import numpy as np
from common import row, timed
from qtpy.QtCore import QEventLoop, QTimer

PLUGIN = "napari-shape-prior"
SESSIONS = [
    (
        "cells",
        [
            ("Manifold trainer", "Train"),
            ("Level set", "Run"),
            ("Snake", "Run"),
        ],
    ),
    ("specimens", [("Active shape model", "Train"), ("Active shape model", "Run")]),
    ("organs", [("Multi-atlas fusion", "Train"), ("Multi-atlas fusion", "Run")]),
    ("lobed", [("Level set", "Run")]),
]


def stalls(panel, button):
    """The gaps between the ticks of a timer, from a press until the result is shown."""
    ticks, loop, timer = [time.perf_counter()], QEventLoop(), QTimer()
    timer.timeout.connect(
        lambda: (ticks.append(time.perf_counter()), panel.runner.busy or loop.quit())
    )
    panel.buttons[button].click()
    timer.start(5)
    loop.exec()
    return np.diff(ticks)


def main(setup):
    viewer, panels = napari.Viewer(), {}
    for name in (
        "Level set",
        "Manifold trainer",
        "Snake",
        "Active shape model",
        "Multi-atlas fusion",
        "Segment a folder",
    ):
        (_, panels[name]), seconds = timed(
            viewer.window.add_plugin_dock_widget, PLUGIN, name, tabify=True
        )
        row(f"opening {name}", s=seconds)
    for sample, steps in SESSIONS:
        viewer.layers.clear()
        viewer.open_sample(PLUGIN, sample)
        pause = QEventLoop()
        QTimer.singleShot(1000, pause.quit)
        pause.exec()
        for name, button in steps:
            gaps = stalls(panels[name], button)
            row(
                f"{sample}, {name}, {button}",
                s=gaps.sum(),
                longest_stall_s=gaps[:-1].max(initial=0),
                adding_the_result_s=gaps[-1],
            )
    viewer.close()
