"""The Multi-atlas fusion panel."""

from typing import Any

from ..api.fusing import Fusion
from ..compute.core.results import Result
from ..compute.core.runtime import Array
from ..layers.reading import DERIVED
from ..layers.writing import add_layer, pixels_layer
from .controls import Choice, side_by_side
from .segmenting import SegmentingPanel


class AtlasPanel(SegmentingPanel):
    way = "atlas"

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, "atlas")
        self.add_training()
        page = self.add_segmenting(pins=True, inferred=False)
        self.atlases, self.values = Choice(), Choice()
        self.atlases.setToolTip(
            "The atlases of the last run, each with how well it registered, from 0 to 1."
        )
        self.values.setToolTip("The labels of the last run.")
        page.add(
            side_by_side(
                self.atlases,
                self.button(
                    "Show atlas", "Lay this warped atlas over the image.", self._show_atlas
                ),
            )
        )
        page.add(
            side_by_side(
                self.values,
                self.button(
                    "Show probability",
                    "Add this label's probability as a layer.",
                    self._show_probability,
                ),
            )
        )
        self.say("Choose labelled scans and press Train, or load a model.")

    def is_start(self, layer: Any) -> bool:
        """Starts only mend a bad result, so the user must ask for them."""
        return False

    def finished(self, result: Result) -> None:
        super().finished(result)
        fits = result.atlas_fits if isinstance(result, Fusion) else {}
        self.atlases.offer([(f"{name} (fit {fit:.2f})", name) for name, fit in fits.items()])
        names = result.source.raster.names
        self.values.offer(
            [
                (names.get(v, f"label {v}"), v)
                for v in sorted({item.label for item in result.objects})
            ]
        )

    def _fusion(self) -> Fusion:
        if not isinstance(self.result, Fusion):
            raise ValueError("Press Run first, on a single image.")
        return self.result

    def _show_atlas(self) -> None:
        fusion, name = self._fusion(), self.atlases.value
        image, labels = fusion.warped(name)
        look = {"name": f"{name} warped", "colormap": "green", "opacity": 0.5}
        self._add(image, look, "image")
        self._add(labels, {"name": f"{name} warped labels"}, "labels").contour = 1

    def _add(self, values: Array, look: dict[str, Any], kind: str) -> Any:
        attributes = look | {"metadata": {DERIVED: True}}
        return add_layer(self.viewer, pixels_layer(self._fusion(), values, attributes, kind))

    def _show_probability(self) -> None:
        probability = self._fusion().probability(self.values.value)
        look = {
            "name": f"{self.values.currentText()} probability",
            "colormap": "magma",
            "blending": "additive",
            "contrast_limits": (0, 1),
        }
        self._add(probability, look, "image")
