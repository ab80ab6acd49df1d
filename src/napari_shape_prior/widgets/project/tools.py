"""The tools of the panel, and how the mouse turns into their clicks and strokes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtWidgets import QButtonGroup, QGridLayout, QPushButton, QWidget

from ..clicking import has_moved, is_free_press
from .canvas import Canvas

if TYPE_CHECKING:
    from .panel import ProjectPanel

type Positions = list[tuple[float, ...]]

_COLUMNS = 3


@dataclass(frozen=True)
class Tool:
    """It suits some ``kinds`` of project. Unless it takes ``strokes``, a drag pans."""

    name: str
    key: str
    help: str
    kinds: tuple[str, ...] = ("instances", "structures")
    clicks: int = 1
    strokes: bool = False


_ALL = ("instances", "structures", "landmarks")
TOOLS = (
    Tool(
        "Add",
        "A",
        "Click an object to outline it, or to accept its prediction. Or draw around it.",
        strokes=True,
    ),
    Tool("Place", "A", "Click each landmark, in the same order in every image.", ("landmarks",)),
    Tool("Delete", "D", "Click an outline that is no object.", _ALL),
    Tool("Split", "S", "Click once in each part, or draw a line across.", ("instances",), 2, True),
    Tool(
        "Merge", "J", "Click both objects, or drag from one to the other.", ("instances",), 2, True
    ),
    Tool("Not here", "N", "Click a part that does not belong to its object, or click debris."),
    Tool("Drag edge", "W", "Drag an outline to where it should be.", clicks=0, strokes=True),
    Tool(
        "Drag all",
        "W",
        "Drag a landmark. The model moves the others with it.",
        ("landmarks",),
        0,
        True,
    ),
    Tool("Drag one", "R", "Drag a landmark. The others stay.", ("landmarks",), 0, True),
    Tool("Set class", "C", "Choose or type a name below, then click objects."),
    Tool(
        "Brush",
        "R",
        "Paint or erase confirmed objects, with napari's controls on the left.",
        clicks=0,
    ),
    Tool("Pan", "Esc", "Drag to move the image. The wheel zooms with every tool.", _ALL, 0),
)


class Toolbox(QWidget):
    """``used`` gets the tool, the positions in the world, and whether they are a stroke.

    ``chosen`` gets each tool that the user takes.
    """

    def __init__(
        self,
        panel: ProjectPanel,
        canvas: Canvas,
        used: Callable[[Tool, Positions, bool], object],
        chosen: Callable[[Tool], object],
    ) -> None:
        super().__init__()
        self._panel, self._canvas, self._used, self._chosen = panel, canvas, used, chosen
        self.tool, self.is_pressed = TOOLS[0], False
        self.clicks: Positions = []
        self.buttons: dict[Tool, QPushButton] = {}
        self._grid, group = QGridLayout(self), QButtonGroup(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setSpacing(3)
        for tool in TOOLS:
            button = self.buttons[tool] = QPushButton(f"{tool.name} ({tool.key})", self)
            button.setCheckable(True)
            button.setToolTip(tool.help)
            button.clicked.connect(lambda _, tool=tool: self.take(tool))
            group.addButton(button)
        self.offered: list[Tool] = []

    def offer(self, kind: str) -> None:
        """Show the tools that suit a kind of project, and take the first."""
        self.offered = [tool for tool in TOOLS if kind in tool.kinds]
        for tool, button in self.buttons.items():
            self._grid.removeWidget(button)
            button.setVisible(tool in self.offered)
        for number, tool in enumerate(self.offered):
            self._grid.addWidget(self.buttons[tool], *divmod(number, _COLUMNS))
        self.take(self.offered[0])

    def take(self, tool: Tool) -> None:
        self.tool, self.clicks = tool, []
        self.buttons[tool].setChecked(True)
        self._chosen(tool)

    def take_by_key(self, key: str) -> None:
        for tool in self.offered:
            if tool.key == key:
                self.take(tool)

    def listen(self, is_on: bool) -> None:
        callbacks = self._panel.viewer.mouse_drag_callbacks
        if is_on != (self._pressed in callbacks):
            (callbacks.append if is_on else callbacks.remove)(self._pressed)

    def _pressed(self, viewer: Any, event: Any) -> Iterator[None]:
        tool, camera = self.tool, viewer.scene.camera
        is_in_use = self._canvas.is_open and not self._panel.visibleRegion().isEmpty()
        if not (is_in_use and is_free_press(viewer, event)):
            return
        began, path, is_stroke = np.array(event.pos), [tuple(event.position)], False
        could_pan, camera.mouse_pan = camera.mouse_pan, camera.mouse_pan and not tool.strokes
        try:
            self._set_pressed(True)
            yield
            while event.type == "mouse_move":
                path.append(tuple(event.position))
                is_stroke |= has_moved(event, began)
                if is_stroke and tool.strokes:
                    self._canvas.trace(path)
                yield
            self._released(tool, [*path, tuple(event.position)], is_stroke)
        finally:
            camera.mouse_pan = could_pan
            self._set_pressed(False)

    def _set_pressed(self, is_pressed: bool) -> None:
        self.is_pressed = is_pressed
        self._panel.training.give_way()

    def _released(self, tool: Tool, path: Positions, is_stroke: bool) -> None:
        if is_stroke and tool.strokes:
            self.clicks = []
            self._used(tool, path, True)
        elif tool.clicks and not is_stroke:
            self.clicks.append(path[0])
            if len(self.clicks) < tool.clicks:
                self._canvas.trace(self.clicks)
            else:
                clicks, self.clicks = self.clicks, []
                self._used(tool, clicks, False)
