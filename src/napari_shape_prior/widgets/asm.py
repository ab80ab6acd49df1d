"""The Active shape model panel."""

from typing import Any

import numpy as np

from ..api.measuring import save
from ..api.segmenting import segmenting
from ..compute.core.results import Result
from ..layers.reading import RESULT
from ..layers.writing import labels_in_layer, layers_of, points_in_layer, renew, with_points
from .controls import file_to_write, side_by_side
from .modes import Modes
from .segmenting import SegmentingPanel
from .specimens import Specimens


def _is_painted(layer: Any) -> bool:
    result = layer.metadata[RESULT]
    return not np.array_equal(labels_in_layer(layer, result), result.labels)


class AsmPanel(SegmentingPanel):
    """``pinned`` are the indices of the fitted points that the user has dragged."""

    way = "asm"

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, "asm")
        self.add_training()
        page = self.add_segmenting()
        release = self.button(
            "Release pins",
            "Dragging a fitted point pins it. This frees them all, and fits again.",
            self._release,
        )
        page.add(
            side_by_side(
                release,
                self.button("Export TPS", "Save the fitted points as a TPS file.", self._export),
            )
        )
        self.modes = Modes(self)
        self.specimens = Specimens(self, self.modes)
        self.pinned: set[int] = set()
        self._stale = False
        self.say("Choose examples with masks or landmarks and press Train, or load a model.")

    def finished(self, result: Result) -> None:
        super().finished(result)
        self.pinned.clear()
        self.specimens.include(self.job["model"], result)
        if (points := self.layer_shown("Points")) is not None:
            points.events.data.connect(self._dragged)
            points.mode = "select"
            self.say(f"{self.status.text()} Drag a point to pin it; the rest follow.")

    def _dragged(self, event: Any) -> None:
        layer = self.layer_shown("Points")
        if event.action == "changed" and event.source is layer and self.result is not None:
            known = np.concatenate([
                points_in_layer(layer, self.result, item, item.points)
                for item in self.result.objects
                if item.points is not None
            ])  # fmt: skip
            if (
                len(known) == len(layer.data)
                and (moved := np.flatnonzero((layer.data != known).any(1))).size
            ):
                self.pinned.update(moved.tolist())
                self._stale = True
                self.guarded(self.idle)

    def _as_edited(self) -> Result:
        if (layer := self.layer_shown("Points")) is None or self.result is None:
            raise ValueError("There are no fitted points. Press Run first.")
        return with_points(self.result, layer.data)

    def idle(self) -> None:
        if self._stale and not self.runner.busy:
            self._stale, standing = False, self._as_edited()
            pins = self.layer_shown("Points").data[sorted(self.pinned)]
            self.job |= {"starts": standing, "pins": pins}
            self.start(segmenting(**self.job), self._followed, previews=False)

    def _release(self) -> None:
        self.pinned.clear()
        self._stale = True
        self.idle()

    def _followed(self, result: Result) -> None:
        if self._stale or self.layer_shown("Points") is None:
            return  # another point was dragged meanwhile, or the layer is gone
        self.result = result
        self.specimens.include(self.job["model"], result)
        for new in layers_of(result, ""):
            layer = self.layer_shown(new[2].capitalize())
            if layer is not None and not (new[2] == "labels" and _is_painted(layer)):
                renew(layer, new)
        self.layer_shown("Points").face_color = [
            "red" if k in self.pinned else "yellow"
            for k in range(len(self.layer_shown("Points").data))
        ]
        self.say(f"{len(self.pinned)} pinned.")

    def _export(self) -> None:
        result = self._as_edited()
        if path := file_to_write(self, "landmarks.tps", "TPS (*.tps)"):
            save(result, path)
            self.say(f"Saved {path}.")
