"""Hear clicks in the viewer, while dragging still pans."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from qtpy.QtWidgets import QCheckBox

from ..compute.shapes.polygons import Outline
from ..layers.reading import Drawing, axes_labelled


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
        began, position = np.array(event.pos), tuple(event.position)
        yield
        while event.type == "mouse_move":
            yield
        active = viewer.layers.selection.active
        editing = active is not None and active.mode != "pan_zoom"
        if (
            np.abs(np.array(event.pos) - began).max() < 4
            and viewer.dims.ndisplay == 2
            and not editing
        ):
            self._clicked_at(position)


def click_on(layer: Any, position: tuple[float, ...]) -> Drawing:
    """A position in the world, as a start in the pixels of an Image or Labels layer."""
    pixel = np.array([layer.world_to_data(position)], float)
    click = Outline("point", pixel, axes=axes_labelled(layer.axis_labels))
    return Drawing([click], name="the click")
