"""The Snake panel."""

from typing import Any

from ..api.opening import opened
from .segmenting import SegmentingPanel


class SnakePanel(SegmentingPanel):
    way, needs_model = "snake", False

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, "manifold")
        page = self.add_segmenting(pins=True, surface=False)
        page.add(
            self.button(
                "Run on",
                "Go on from the last curves as you edited them, through any pins.",
                self._run_on,
            )
        )
        self.say("Click in each object, or draw around it or along a line, and press Run.")

    def _run_on(self) -> None:
        if (curves := self.layer_shown("Shapes")) is None:
            raise ValueError("There are no curves to go on from. Press Run first.")
        self.run(starts=opened(curves), settings=self.settings.options | {"begin": "as-drawn"})
