"""Work the panel Segment a folder as a user does: with the mouse, and with keys."""

import time

import numpy as np
from qtpy.QtCore import QPoint, Qt
from qtpy.QtGui import QKeySequence
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QWidget

TIMEOUT_S = 300
LEFT = Qt.MouseButton.LeftButton


class Driver:
    """Positions are (y, x) in the pixels of the slice that is shown.

    ``seconds`` has, for each gesture, the time from its last mouse event to its result.
    """

    def __init__(self, viewer, size=(1440, 900)):
        self.viewer, self.seconds = viewer, []
        self.window = viewer.window._qt_window
        viewer.window.resize(*size)
        children = self.window.findChildren(QWidget)
        self.canvas = next(w for w in children if type(w).__name__ == "CanvasBackendDesktop")

    def open(self, folder):
        dock = self.viewer.window.add_plugin_dock_widget
        self.panel = dock("napari-shape-prior", "Segment a folder")[1]
        self.window.activateWindow()
        self.wait_until(self.window.isActiveWindow)
        self.panel.folder.value = folder
        self.wait()
        return self.panel

    def wait_until(self, condition):
        began = time.monotonic()
        while not condition():
            assert time.monotonic() < began + TIMEOUT_S, self.panel.status.text()
            QApplication.processEvents()
            time.sleep(0.002)

    def wait(self):
        self.wait_until(lambda: not self.panel.busy)
        assert "unexpectedly" not in self.panel.status.text()

    def labels(self, name):
        return self.panel.canvas.layers[name].data

    def key(self, key):
        self.canvas.setFocus()
        QTest.keySequence(self.canvas, QKeySequence(key))
        self.wait()

    def _on_screen(self, pixels):
        layer, camera = self.panel.canvas.layers["confirmed"], self.viewer.scene.camera
        self.viewer.reset_view()
        QApplication.processEvents()
        others = [0] * (layer.ndim - 2)
        world = np.array([layer.data_to_world([*others, *pixel])[-2:] for pixel in pixels])
        middle = np.array([self.canvas.height(), self.canvas.width()]) / 2
        places = np.round((world - camera.center[-2:]) * camera.zoom + middle).astype(int)
        return [QPoint(x, y) for y, x in places.tolist()]

    def drag(self, pixels):
        first, *others = self._on_screen(pixels)
        QTest.mousePress(self.canvas, LEFT, pos=first)
        for place in others:
            time.sleep(0.011)  # the canvas drops moves that come sooner
            QTest.mouseMove(self.canvas, place)
            QApplication.processEvents()
        began = time.perf_counter()
        QTest.mouseRelease(self.canvas, LEFT, pos=[first, *others][-1])
        self.wait()
        self.seconds.append(time.perf_counter() - began)

    def click(self, *pixels):
        for pixel in pixels:
            self.drag([pixel])
