"""The layers that show a project's open image and its outlines."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from napari.utils import DirectLabelColormap

from ...api.images import Layout
from ...api.showing import raster_layer
from ...compute.core.grid import bounds
from ...compute.core.results import Object
from ...compute.core.runtime import Array
from ...layers.reading import DERIVED
from ...layers.writing import (
    add_layer,
    labels_in_layer,
    marks_layer,
    pixels_layer,
    points_from_layer,
    points_in_layer,
)
from ...project.outlines import Outlines
from ...project.suggestions import Entry

_PREDICTED, _CONFIRMED, _REJECTED, _MISSED = "magenta", "lime", "darkred", "orange"
_REJECTED_LABEL = 2**24 - 1
"""For all rejected regions. No object has it, and the graphics card still tells it apart."""
_CLASS_COLOURS = ("cyan", "orange", "yellow", "dodgerblue", "white", "pink")
_GREENS = ("lime", "aquamarine", "green", "greenyellow", "lightseagreen")
"""For confirmed objects with no name, so that those which touch can be told apart."""
_SPARE_LABELS = 256
"""Labels get their colours in lots of so many, since a new colour map takes long to show."""
_FILL_OPACITY = 0.3
_MARK_SIZE = 1 / 70
"""Of the image's longer side."""
_RING_SIZE, _SEEN_OBJECTS = 1.35, 5
"""The ring around the chosen object, in its diameters; and so many of those fit in the view."""


class Canvas:
    """Predictions are lines, and confirmed objects are filled. ``painted`` hears of the brush.

    ``marked`` is the review list's entry for the object that has a ring around it.
    """

    def __init__(self, viewer: Any, painted: Callable[[], object]) -> None:
        self._viewer, self._painted = viewer, painted
        self.layers: dict[str, Any] = {}
        self.marked: Entry | None = None
        self._outlines: Outlines | None = None
        self._confirmed_labels: Array = np.empty(0)

    @property
    def outlines(self) -> Outlines:
        if self._outlines is None:
            raise ValueError("No image is open. Choose a folder of images first.")
        return self._outlines

    @property
    def is_open(self) -> bool:
        return self._outlines is not None

    def close(self) -> None:
        for layer in self.layers.values():
            if layer in self._viewer.layers:
                self._viewer.layers.remove(layer)
        self.layers, self._outlines, self.marked = {}, None, None

    def show(self, outlines: Outlines, names: Sequence[str]) -> None:
        """``names`` are those of the classes, in the order of their colours."""
        earlier = self._outlines
        is_same = earlier is not None and earlier.item.raster is outlines.item.raster
        if not (is_same and all(layer in self._viewer.layers for layer in self.layers.values())):
            self.close()
            self._add_layers(outlines)
            earlier = None
        self._outlines = outlines
        self._fill("predicted", outlines.predicted, _PREDICTED, names, outlines.item.rejected)
        # A prediction may arrive in the middle of a stroke of the brush, and must not erase it.
        if earlier is None or earlier.item is not outlines.item:
            self._confirmed_labels = self._fill("confirmed", outlines.confirmed, _CONFIRMED, names)
        self._show_marks()

    def _add_layers(self, outlines: Outlines) -> None:
        viewer, item, blank = self._viewer, outlines.item, outlines.result_of([])
        self._size = max(3.0, _MARK_SIZE * max(blank.shape[-2:]))
        looks: dict[str, Any] = {
            "predicted": {"opacity": 1.0},
            "confirmed": {"opacity": _FILL_OPACITY},
        }
        made = {"image": raster_layer(item.raster, False, Layout(**item.record.layout))}
        for name, look in looks.items():
            look |= {"name": name, "metadata": {DERIVED: True}}
            made[name] = pixels_layer(blank, blank.labels.astype(np.uint32), look, "labels")
        text = {"color": "red", "anchor": "upper_left", "size": 12}
        for name, look in (("marks", {"border_width": 0, "text": text}), ("pointer", {})):
            made[name] = marks_layer(blank, {"name": name, "size": self._size} | look)
        self.layers = {name: add_layer(viewer, layer) for name, layer in made.items()}
        self.layers["predicted"].contour = 1
        self.layers["predicted"].editable = False
        labels = [own.label for own in item.result.objects]
        self.layers["confirmed"].selected_label = max(labels, default=0) + 1
        self.layers["confirmed"].events.paint.connect(lambda _: self._painted())
        viewer.dims.current_step = tuple((steps - 1) // 2 for steps in viewer.dims.nsteps)
        viewer.layers.selection.active = self.layers["confirmed"]
        viewer.reset_view()

    def _fill(
        self,
        name: str,
        objects: Sequence[Object],
        colour: str,
        names: Sequence[str],
        rejected: Sequence[Object] = (),
    ) -> Array:
        """Show some objects in a Labels layer, and return their label image."""
        shown = [own for own in objects if not _is_landmarks(own)]
        result, layer = self.outlines.result_of(shown), self.layers[name]
        labels = result.labels.astype(np.uint32)
        for item in rejected:
            part = labels.reshape(-1, *result.shape)[item.frame or 0][item.box]
            part[item.mask & (part == 0)] = _REJECTED_LABEL
        colours: dict[int | None, str] = {
            None: colour,
            0: "transparent",
            _REJECTED_LABEL: _REJECTED,
        }
        if colour == _CONFIRMED:
            lots = {item.label // _SPARE_LABELS for item in shown} | {0}
            ready = (lot * _SPARE_LABELS + k for lot in lots for k in range(_SPARE_LABELS))
            colours |= {label: _GREENS[label % len(_GREENS)] for label in ready if label}
        for item in shown:
            if self.outlines.structures and len(names) > 1:
                colours[item.label] = _class_colour(item.label - 1)
            elif item.class_name in names:
                colours[item.label] = _class_colour(names.index(item.class_name))
        if colours != layer.metadata.get("colours"):
            layer.metadata["colours"] = colours
            layer.colormap = DirectLabelColormap(color_dict=colours)
        data = pixels_layer(result, labels, {}, "labels")[0]
        if not np.array_equal(layer.data, data):
            layer.data[...] = data  # giving the layer a new array takes several times as long
            layer.refresh(thumbnail=False, extent=False)
        return labels

    def _show_marks(self) -> None:
        """Rings on likely missed objects, and numbered landmarks."""
        outlines, layer = self.outlines, self.layers["marks"]
        marks = [(own, _middle(own), "ring", _MISSED, "?") for own in outlines.missed]
        for objects, colour in ((outlines.predicted, _PREDICTED), (outlines.confirmed, _CONFIRMED)):
            marks += [
                (own, point, "disc", colour, str(number))
                for own in filter(_is_landmarks, objects)
                for number, point in enumerate(np.array(own.points), 1)
                if np.isfinite(point).all()
            ]
        points = [self._placed(item, point[None])[0].tolist() for item, point, *_ in marks]
        looks = [list(own) for own in zip(*marks)][2:]
        if points != layer.data.tolist():
            layer.data = np.reshape(points, (-1, layer.ndim))
        if looks != layer.metadata.get("looks") and looks:
            layer.symbol, layer.face_color, layer.text.string = looks
        layer.metadata["looks"], layer.editable = looks, False

    def _placed(self, item: Object, pixels: Array) -> Array:
        return points_in_layer(self.layers["marks"], self.outlines.item.result, item, pixels)

    def located(self, world: Sequence[Sequence[float]]) -> tuple[int | None, Array]:
        """The frame of some positions in the world, and their pixels (n, ndim) in the image."""
        layer, result = self.layers["confirmed"], self.outlines.item.result
        data = np.array([layer.world_to_data(position) for position in world])
        points = points_from_layer(layer, result, data)
        frame = int(np.clip(round(points[0, 0]), 0, result.frames - 1)) if result.frames else None
        pixels = points[:, -len(result.shape) :]
        pixels[:, :-2] = np.round(pixels[:, :-2])
        return frame, np.clip(pixels, -0.49, np.array(result.shape) - 0.51)

    def strokes(self) -> list[tuple[int | None, Array, Array]]:
        """Each frame that the brush has changed, with its confirmed labels before and after."""
        result = self.outlines.item.result
        before, after = (
            labels.reshape(-1, *result.shape)
            for labels in (
                self._confirmed_labels,
                labels_in_layer(self.layers["confirmed"], result),
            )
        )
        return [
            (frame if result.frames else None, old, new.copy())
            for frame, (old, new) in enumerate(zip(before, after))
            if not np.array_equal(old, new)
        ]

    def trace(self, world: Sequence[Sequence[float]] = ()) -> None:
        """Show where the mouse has been in a gesture that is not finished."""
        layer, self.marked = self.layers["pointer"], None
        points = np.array([layer.world_to_data(position) for position in world])
        self._point(points.reshape(-1, layer.ndim), self._size / 3, "yellow")

    def _point(self, points: Array, size: float, face: str) -> None:
        layer = self.layers["pointer"]
        if len(points) or len(layer.data):
            layer.data = points
        if len(points):
            layer.size, layer.face_color, layer.border_color = size, face, "yellow"
            layer.border_width = min(self._size / 5 / size, 1)
        layer.editable = False

    def look_at(self, item: Object, entry: Entry | None = None) -> None:
        """Put a ring around an object, and bring it to the middle of the view."""
        viewer, layer, self.marked = self._viewer, self.layers["pointer"], entry
        middle = self._placed(item, _middle(item)[None])
        diameter = max(float(np.hypot(*item.mask.shape[-2:])), 4 * self._size)
        self._point(middle, _RING_SIZE * diameter, "transparent")
        world = np.array(layer.data_to_world(middle[0]))
        viewer.dims.set_point(range(viewer.dims.ndim - layer.ndim, viewer.dims.ndim), world)
        viewer.reset_view()
        zoom = max(self.outlines.item.result.shape[-2:]) / (_SEEN_OBJECTS * diameter)
        if zoom > 1:
            viewer.scene.camera.zoom *= zoom
            viewer.scene.camera.center = tuple(world[list(viewer.dims.displayed)])


def _class_colour(index: int) -> str:
    return _CLASS_COLOURS[index % len(_CLASS_COLOURS)]


def _is_landmarks(item: Object) -> bool:
    return item.points is not None and item.curve is None and item.mask.ndim == 2


def _middle(item: Object) -> Array:
    """The pixel of an object that is nearest to its centre."""
    pixels = np.argwhere(item.mask) if item.mask.any() else np.zeros((1, item.mask.ndim))
    return pixels[np.square(pixels - pixels.mean(0)).sum(1).argmin()] + bounds(item.box)[0]
