"""The Level set panel."""

from dataclasses import replace
from typing import Any

from ..api.assisting import has_flooded
from ..api.segmenting import segmenting
from ..compute.core.results import Result
from ..layers.writing import add_layer, labels_layer, paint_in
from .clicking import ClickMode, click_on
from .segmenting import SegmentingPanel


class LevelSetPanel(SegmentingPanel):
    way, needs_model = "level-set", False

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, "manifold")
        page = self.add_segmenting()
        self.clicking = ClickMode(
            self.viewer,
            "Outline one object with each click",
            lambda at: self.guarded(self.click, at),
        )
        page.add(
            self.clicking, tip="Each click in the image adds the object there to one Labels layer."
        )
        self._waiting: list[tuple[Any, dict[str, Any]]] = []
        self._clicked: tuple[Any, Any] = None, None
        self.say(
            "Choose an image and starts, and press Run. A model from the Manifold trainer helps."
        )

    def click(self, position: tuple[float, ...]) -> None:
        """Outline the object at a position in the world. Quick clicks wait their turn."""
        image = self.image.required("Image layer")
        self._waiting.append((image, self.inputs(starts=click_on(image, position))))
        self.idle()

    def idle(self) -> None:
        if self._waiting and not self.runner.busy:
            image, job = self._waiting.pop(0)
            self.start(segmenting(**job), lambda result: self._paint(image, result), previews=False)

    def _paint(self, image: Any, result: Result) -> None:
        if has_flooded(result.objects, result.shape):
            raise ValueError(
                "That click floods the image, so nothing was painted. Click nearer the middle of "
                "the object, or draw a start around it."
            )
        source, layer = self._clicked
        if source is not image or layer not in self.viewer.layers:
            blank = labels_layer(replace(result, objects=()), f"{image.name} clicked")
            layer = add_layer(self.viewer, blank)
            self._clicked = image, layer
        label = int(max(layer.features["index"].max(), layer.data.max())) + 1
        paint_in(layer, [replace(item, label=label) for item in result.objects])
        said = f"Outlined object {label}."
        if not (layer.data == label).any():
            said = "That click painted nothing: the object there has been outlined already."
        self.say(" ".join([said, *result.problems]))

    def cancel(self) -> None:
        self._waiting.clear()
        super().cancel()

    def leave(self) -> None:
        self.clicking.setChecked(False)
        super().leave()
