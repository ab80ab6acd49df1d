"""The page of the Active shape model panel that shows the model's modes."""

from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QSlider

from ..api.morphometrics import Morphometrics
from ..files import figures
from .controls import Form
from .models import ModelPanel
from .plot import Plot

_TICKS = 10
"""Of a slider, for one standard deviation."""


class Modes:
    """``points`` is the shape that the sliders describe."""

    def __init__(self, panel: ModelPanel) -> None:
        page = panel.page("Modes")
        self.view = page.add(
            Plot(200), tip="The mean shape in grey, and that of the sliders in blue."
        )
        page.add(
            panel.button("Mean shape", "Put all sliders back.", lambda: self.slide_to([]), True)
        )
        self._rows = page.add(Form())
        self.sliders: list[QSlider] = []
        self.points: Any = None
        self._shapes: Morphometrics | None = None

    def show(self, shapes: Morphometrics) -> None:
        self._shapes = shapes
        while self.sliders:
            self._rows.rows.removeRow(self.sliders.pop())
        for number, share in enumerate(shapes.shares, 1):
            slider = QSlider(Qt.Orientation.Horizontal)
            slider.setRange(-3 * _TICKS, 3 * _TICKS)
            slider.valueChanged.connect(self._slid)
            self.sliders.append(
                self._rows.add(
                    slider,
                    f"Mode {number}: {share:.1%}",
                    "From -3 to 3 standard deviations. The label has its share of the variance.",
                )
            )
        self._slid()

    def slide_to(self, deviations: Any) -> None:
        for slider, value in zip(self.sliders, [*deviations, *[0] * len(self.sliders)]):
            slider.blockSignals(True)
            slider.setValue(round(_TICKS * value))
            slider.blockSignals(False)
        self._slid()

    def _slid(self) -> None:
        if shapes := self._shapes:
            self.points = shapes.shape([slider.value() / _TICKS for slider in self.sliders])
            figures.draw_points(
                self.view.cleared(), shapes.mean, [(self.points, "C0")], shapes.faces
            )
