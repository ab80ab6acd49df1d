"""Hear clicks in the viewer, while dragging still pans."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from qtpy.QtWidgets import QCheckBox

from ..compute.core.runtime import Array
from ..compute.shapes.polygons import Outline
from ..layers.reading import Drawing, axes_labelled

_CLICK_PIXELS = 4
"""On the screen. A mouse that moves further has made a stroke."""


def is_free_press(viewer: Any, event: Any) -> bool:
    """Whether it is the left button, in a slice, and no tool of napari's own has a use for it."""
    active = viewer.layers.selection.active
    is_editing = active is not None and active.mode != "pan_zoom"
    return event.button == 1 and viewer.dims.ndisplay == 2 and not is_editing


def has_moved(event: Any, began: Array) -> bool:
    """Whether the mouse is too far from where it was pressed for that to be a click."""
    return bool(np.abs(np.array(event.pos) - began).max() >= _CLICK_PIXELS)


class ClickMode(QCheckBox):
    """While checked, it calls ``clicked_at`` with each click's position in the world."""

    def __init__(
        self, viewer: Any, text: str, clicked_at: Callable[[tuple[float, ...]], None]
    ) -> None:
        super().__init__(text)
        self._viewer, self._clicked_at = viewer, clicked_at
        self.toggled.connect(self._listen)

    def _listen(self, on: bool) -> None:
        callbacks = self._viewer.mouse_drag_callbacks
        if not on:
            callbacks.remove(self._pressed)
            return
        callbacks.append(self._pressed)
        if (layer := self._viewer.layers.selection.active) is not None:
            layer.mode = "pan_zoom"

    def _pressed(self, viewer: Any, event: Any) -> Iterator[None]:
        if not is_free_press(viewer, event):
            return
        began, position = np.array(event.pos), tuple(event.position)
        yield
        while event.type == "mouse_move":
            yield
        if not has_moved(event, began):
            self._clicked_at(position)


def click_on(layer: Any, position: tuple[float, ...]) -> Drawing:
    """A position in the world, as a start in the pixels of an Image or Labels layer."""
    pixel = np.array([layer.world_to_data(position)], float)
    click = Outline("point", pixel, axes=axes_labelled(layer.axis_labels))
    return Drawing([click], name="the click")
