"""What all panels share: pages of controls above, and progress, Cancel and a message below."""

import logging
from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QEvent, QSize, Qt
from qtpy.QtWidgets import (
    QApplication,
    QLabel,
    QProgressBar,
    QPushButton,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

from ..compute.core.progress import Solver
from ..compute.core.results import Result
from ..files.tables import printable
from ..layers.reading import DERIVED
from ..layers.writing import LayerData, add_layer, pixels_layer, renew
from .controls import Form, Page, side_by_side
from .runner import Runner


def raise_error(error: Exception) -> None:
    raise error


class Panel(QWidget):
    """``status`` always says what happened last. ``buttons`` holds each button by its text."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.runner = Runner(lambda kind, value: self.guarded(self._receive, kind, value))
        self.buttons: dict[str, QPushButton] = {}
        self.previewed: Result | None = None
        self._done: Callable[[Any], object] = print
        self._preview: Any = None
        self.top, self.pages = Form(), QTabWidget()
        self.pages.setTabBarAutoHide(True)
        self.progress = QProgressBar()
        self.progress.setToolTip("How far the work has come.")
        self.status = QLabel()
        self.status.setTextFormat(Qt.TextFormat.PlainText)
        self.status.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.status.setWordWrap(True)
        self._pause = self.button(
            "Pause",
            "Hold the work. Change a setting, and it goes on with that.",
            self._toggle,
            True,
        )
        self._pause.setCheckable(True)
        cancel = self.button("Cancel", "Stop the work, and add nothing.", self.cancel, True)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 4, 4, 4)
        layout.addWidget(self.top)
        layout.addWidget(self.pages, 1)
        self._working = side_by_side(self.progress, self._pause, cancel)
        layout.addWidget(self._working)
        layout.addWidget(self.status)
        self._show_busy()
        if application := QApplication.instance():
            application.aboutToQuit.connect(self.leave)

    def sizeHint(self) -> QSize:
        return QSize(370, 640)

    def page(self, title: str) -> Page:
        page = Page()
        self.pages.addTab(page.frame, title)
        return page

    def button(
        self, text: str, tip: str, action: Callable[[], object], while_busy: bool = False
    ) -> QPushButton:
        def pressed() -> None:
            if self.runner.busy and not while_busy:
                self.say("Still working. Wait, or press Cancel.")
            else:
                self.guarded(action)

        button = self.buttons[text] = QPushButton(text)
        button.setToolTip(tip)
        button.clicked.connect(pressed)
        return button

    def guarded(self, action: Callable[..., object], *arguments: Any) -> None:
        """Whatever goes wrong becomes a message, and the panel stays usable."""
        try:
            action(*arguments)
        except (ValueError, TypeError, OSError) as error:
            self.say(str(error))
        except Exception as error:
            logging.getLogger(__name__).exception("Unexpected failure")
            self.say(f"Failed unexpectedly, with {type(error).__name__}: {error}")

    def say(self, text: str) -> None:
        text = printable(text)
        self.status.setText(text if len(text) < 500 else text[:500] + " …")

    def start(
        self, solver: Solver[Any], done: Callable[[Any], object], previews: bool = True
    ) -> None:
        self._done, self.previewed = done, None
        self._watch_window()
        self.runner.start(solver, previews)
        self.say("Starting. The first run after installing also compiles, which takes a while.")
        self._show_busy()

    def cancel(self) -> None:
        self.runner.cancel()
        self._finish()
        self.say("Cancelled.")

    def resume(self) -> None:
        self.runner.pause(False)

    def _toggle(self) -> None:
        if self._pause.isChecked():
            self.runner.pause(True)
            self._pause.setText("Resume")
        else:
            self._pause.setText("Pause")
            self.resume()

    def _receive(self, kind: str, value: Any) -> None:
        if kind == "state":
            self.progress.setValue(round(100 * value.fraction))
            self.say(f"{value.stage} …")
        elif kind == "preview":
            self._show_preview(value)
        else:
            self.guarded(raise_error if kind == "error" else self._done, value)
            self._finish()
            self.idle()

    def idle(self) -> None:
        """Start whatever has been waiting for a run to end."""

    def _show_preview(self, result: Result) -> None:
        self.previewed = result
        attributes = {"name": "moving outlines", "metadata": {DERIVED: True}}
        layer = pixels_layer(result, result.labels, attributes, "labels")
        if self._preview is None:
            self._preview = add_layer(self.viewer, layer)
            self._preview.editable = False
        elif self._preview in self.viewer.layers:
            self._preview.data = layer[0]

    def show_layer(self, new: LayerData) -> Any:
        """Add a layer. Labels take over the preview's, which spares the window a long stall."""
        layer = self._preview
        if new[2] != "labels" or layer is None or layer not in self.viewer.layers:
            return add_layer(self.viewer, new)
        self._preview = None
        layer.metadata.clear()
        renew(layer, new)
        layer.name, layer.visible, layer.editable = new[1]["name"], new[1]["visible"], True
        self.viewer.layers.move(self.viewer.layers.index(layer), len(self.viewer.layers))
        return layer

    def _finish(self) -> None:
        preview, self._preview = self._preview, None
        if preview is not None and preview in self.viewer.layers:
            self.viewer.layers.remove(preview)
        self._show_busy()

    def _show_busy(self) -> None:
        self.progress.reset()
        self._working.setVisible(self.runner.busy)
        self._pause.setChecked(False)
        self._pause.setText("Pause")
        for name in ("Pause", "Cancel"):
            self.buttons[name].setEnabled(self.runner.busy)

    def leave(self) -> None:
        """Stop whatever reaches beyond the panel, because it is being closed."""
        if self.runner.busy:
            self.cancel()

    def _watch_window(self) -> None:
        """A panel gets no event of its own when the viewer's window closes."""
        window: Any = self
        while window.parent() is not None:
            window = window.parent()
        if window is not self:
            window.installEventFilter(self)

    def eventFilter(self, watched: Any, event: Any) -> bool:
        # Spontaneous ones are a request that may be refused, and a window being minimised.
        if event.type() in (QEvent.Type.Close, QEvent.Type.Hide) and not event.spontaneous():
            self.leave()
        return False

    def event(self, event: Any) -> bool:
        undocked = event.type() == QEvent.Type.ParentChange and self.parent() is None
        if undocked or event.type() == QEvent.Type.Close:
            self.leave()
        return super().event(event)
