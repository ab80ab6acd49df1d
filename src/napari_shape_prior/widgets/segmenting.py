"""Panels that segment an Image layer."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtWidgets import QCheckBox

from ..api.measuring import review, save
from ..api.opening import opened
from ..api.segmenting import segmenting
from ..compute.core.progress import as_solver
from ..compute.core.results import Result
from ..compute.methods.registry import METHODS
from ..layers.reading import placement_of
from ..layers.writing import layers_of
from .controls import Form, LayerChoice, Settings, file_to_write, of_kind, show_row, side_by_side
from .examples import is_input
from .models import ModelPanel

_FORMATS = (
    "Measurements (*.csv);;ImageJ ROIs (*.zip);;QuPath GeoJSON (*.geojson);;Label image (*.tif)"
    ";;Names for ITK-SNAP (*.txt);;Names for FreeSurfer (*.lut);;Names for Slicer (*.ctbl)"
)
_WITH_MODEL = ("prior", "projection", "search", "device")
"""The options of contours that do nothing without a model."""


class SegmentingPanel(ModelPanel):
    """``way`` is the way of segmenting. ``shown`` are the layers of the last ``result``."""

    way: str
    needs_model = True

    def __init__(self, napari_viewer: Any, method: str) -> None:
        super().__init__(
            napari_viewer, method, "" if self.needs_model else "none: follow the image"
        )
        self.result: Result | None = None
        self.shown: list[Any] = []
        self.starts: LayerChoice | None = None
        self.pins: LayerChoice | None = None
        self.surface: QCheckBox | None = None
        self.inferred: QCheckBox | None = None
        self.job: dict[str, Any] = {}
        self._name = ""

    def is_start(self, layer: Any) -> bool:
        """Whether a layer is taken for the starts unless the user chooses another."""
        return is_input(layer) and not layer.name.startswith("pins")

    def add_segmenting(
        self, pins: bool = False, surface: bool = True, inferred: bool = True
    ) -> Form:
        page, viewer = self.page("Segment"), self.viewer
        images = LayerChoice(viewer, of_kind("Image"), "", is_input)
        self.image = page.add(images, "Image", "The image to segment.")
        self.starts = LayerChoice(
            viewer, of_kind("Points", "Shapes", "Labels"), "none: the model searches", self.is_start
        )
        page.add(
            self.starts,
            "Starts",
            "A click in each object, a rough outline, or labels. Start k becomes label k.",
        )
        clicks = self.button(
            "Add clicks",
            "Add a Points layer, to click once in each object.",
            partial(self._new, "points", "clicks"),
        )
        drawing = self.button(
            "Draw starts",
            "Add a Shapes layer, to draw around each object or along a line.",
            partial(self._new, "shapes", "starts"),
        )
        page.add(side_by_side(clicks, drawing))
        if pins:
            self.pins = LayerChoice(
                viewer, of_kind("Points"), "none", lambda layer: layer.name.startswith("pins")
            )
            pinning = self.button(
                "Add pins",
                "Add a Points layer, to click where the outline must pass.",
                partial(self._new, "points", "pins"),
                True,
            )
            self.pins.setToolTip("Points that the outlines must pass through.")
            page.add(side_by_side(self.pins, pinning), "Pins")
        self.settings = Settings(page, METHODS[self.method].ways[self.way])
        if surface:
            self.surface = self.settings.more.add(
                QCheckBox(), "Add a surface", "For a volume, add a Surface layer too."
            )
        if inferred:
            self.inferred = page.add(
                QCheckBox("Mark the inferred parts"),
                tip="With a model, add points along the parts of the outlines that are hidden.",
            )
        page.footer.add(
            side_by_side(
                self.button("Run", "Segment the image. The result comes as new layers.", self.run),
                self.button("Export", "Save the result's measurements or outlines.", self._save),
            )
        )
        for choice in (self.image, self.models):
            choice.currentIndexChanged.connect(self._show_what_applies)
        self._show_what_applies()
        return page

    def _show_what_applies(self) -> None:
        is_stack = self.image.value is not None and self.image.value.ndim > 2
        for control in filter(None, (self.settings.axes, self.surface)):
            show_row(control, is_stack)
        if not self.needs_model:
            controls = [self.settings.controls[name].native for name in _WITH_MODEL]
            for control in (*controls, self.inferred):
                show_row(control, self.model is not None)

    def _new(self, kind: str, name: str) -> None:
        image = self.image.required("Image layer")
        look = {"name": name, "ndim": image.ndim} | placement_of(image)
        if kind == "points":
            size = max(3, max(image.level_shapes[0]) / 120)
            layer = self.viewer.add_points(
                size=size, face_color="red" if name == "pins" else "yellow", **look
            )
        else:
            layer = self.viewer.add_shapes(face_color="transparent", edge_color="yellow", **look)
        layer.mode = "add" if kind == "points" else "add_polygon_lasso"
        choice = self.pins if name == "pins" else self.starts
        assert choice is not None
        choice.choose(layer)

    def inputs(self, **changes: Any) -> dict[str, Any]:
        """The arguments of ``segmenting`` as they are now; nothing done later changes them."""
        image = opened(self.image.required("Image layer"))
        model = self.required_model() if self.needs_model else self.model
        starts = None if self.starts is None or "starts" in changes else opened(self.starts.value)
        return (
            {
                "image": image,
                "model": model,
                "starts": starts,
                "way": self.way,
                "layout": self.settings.layout,
            }
            | self._changeable()
            | changes
        )

    def _changeable(self) -> dict[str, Any]:
        return {
            "pins": opened(self.pins.value) if self.pins is not None else None,
            "settings": self.settings.options,
        }

    def run(self, **changes: Any) -> None:
        self.job, self._name = (
            self.inputs(**changes),
            f"{self.image.value.name} {self.way.replace('-', ' ')}",
        )
        self.start(segmenting(**self.job), self.finished)
        self.hide_prediction(self.image.value)

    def resume(self) -> None:
        """Go on; with a changed setting or with pins, from the outlines as they stand."""
        now = self._changeable() if self.job and self._done == self.finished else {}
        if now and (now["settings"] != self.job["settings"] or now["pins"] is not None):
            standing = (
                self.previewed if self.previewed and self.previewed.objects else self.job["starts"]
            )
            self.job |= now | {"starts": standing}
            self.start(segmenting(**self.job), self.finished)
        else:
            super().resume()

    def finished(self, result: Result) -> None:
        surface = self.surface is not None and self.surface.isChecked() and len(result.shape) == 3
        inferred = self.inferred is not None and self.inferred.isChecked()
        self.result, self.shown = result, []
        if result.objects:
            self.shown = list(
                map(self.show_layer, layers_of(result, self._name, surface, inferred))
            )

        count = len(np.unique([item.label for item in result.objects]))
        found = (
            f"{count} object{'s' * (count != 1)}."
            if count
            else "The model found no object. Click one, or add examples like this image."
        )
        self.say(" ".join(result.problems if result.refused else [found, *result.problems]))

    def _save(self) -> None:
        """With whatever has been painted on the result since."""
        if (layer := self.layer_shown("Labels")) is None:
            raise ValueError("There is no result to export. Press Run first.")
        job, labels = self.job, opened(layer)

        def write() -> None:
            assert path is not None
            save(review(job["image"], labels, job["model"], **asdict(job["layout"])), path)

        if path := file_to_write(self, f"{layer.name}.csv", _FORMATS):
            self.start(as_solver("Saving", write), lambda _: self.say(f"Saved {path}."))

    def layer_shown(self, kind: str) -> Any:
        """The last result's layer of a kind, if it is still in the viewer."""
        return next(
            (
                layer
                for layer in self.shown
                if type(layer).__name__ == kind and layer in self.viewer.layers
            ),
            None,
        )
