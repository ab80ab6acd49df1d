"""The pages of the Active shape model panel that show the model: its modes and its specimens."""

from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QSlider

from ..api.morphometrics import Morphometrics
from ..api.readers import read_layers
from ..compute.core.progress import as_solver
from ..files import figures
from ..layers.writing import add_layer
from .controls import Choice, Form, file_to_write, side_by_side
from .models import EXAMPLE_IMAGES, ModelPanel
from .plot import Plot
from .table import Table

_TICKS = 10
"""Of a slider, for one standard deviation."""


class Modes:
    """``points`` is the shape that the sliders describe."""

    def __init__(self, panel: ModelPanel) -> None:
        self.panel = panel
        page = panel.page("Modes")
        self.view = page.add(
            Plot(200), tip="The mean shape in grey, and that of the sliders in blue."
        )
        page.add(
            panel.button("Mean shape", "Put all sliders back.", lambda: self.slide_to([]), True)
        )
        self._rows = page.add(Form())
        self.sliders: list[QSlider] = []
        page = panel.page("Specimens")
        self.across, self.up = Choice(), Choice()
        for choice, way in ((self.across, "across"), (self.up, "upwards")):
            choice.setToolTip(f"What is plotted {way}.")
            choice.currentIndexChanged.connect(self._scatter)
        page.add(side_by_side(self.across, self.up), "Plot")
        self.plot = page.add(
            Plot(210, self._nearest), tip="Each dot is a specimen. Click one to see it."
        )
        self.table = page.add(
            Table(self._chosen),
            tip="The specimens. Choose one to mark it in the plot and show its shape.",
        )
        opening = panel.button("Open specimen", "Open the chosen specimen's image.", self._open)
        page.add(
            side_by_side(
                opening,
                panel.button(
                    "Export tables",
                    "Save this table, the model's quality and the Procrustes coordinates as TPS.",
                    self._export,
                ),
            )
        )
        self.points: Any = None
        self._shown: Any = None
        self._columns: dict[str, list[Any]] = {}
        panel.pages.currentChanged.connect(self._fill)
        panel.models.currentIndexChanged.connect(self._fill)

    @property
    def _model(self) -> Morphometrics:
        return Morphometrics(self.panel.required_model())

    def _fill(self) -> None:
        if self.panel.model in (None, self._shown) or self.panel.pages.currentIndex() < 2:
            return
        self._shown, model = self.panel.model, self._model
        while self.sliders:
            self._rows.rows.removeRow(self.sliders.pop())
        for number, share in enumerate(model.shares, 1):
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
        self._columns = {
            name: values for name, values in model.table().items() if "procrustes" not in name
        }
        self.table.show_columns(self._columns)
        names = [name for name in self._columns if "mode" in name] + [
            name for name in self._columns if "size" in name
        ]
        for choice, first in ((self.across, 0), (self.up, 1)):
            choice.offer([(name, name) for name in names])
            choice.value = names[first]
        self._slid()
        self._scatter()

    def slide_to(self, deviations: Any) -> None:
        for slider, value in zip(self.sliders, [*deviations, *[0] * len(self.sliders)]):
            slider.blockSignals(True)
            slider.setValue(round(_TICKS * value))
            slider.blockSignals(False)
        self._slid()

    def _slid(self) -> None:
        if self.panel.model is not None:
            model = self._model
            self.points = model.shape([slider.value() / _TICKS for slider in self.sliders])
            figures.draw_points(self.view.cleared(), model.mean, self.points, model.faces)

    def _plotted(self) -> Any:
        return np.array([self._columns[choice.value] for choice in (self.across, self.up)]).T

    def _scatter(self) -> None:
        if self.across.value in self._columns and self.up.value in self._columns:
            axes, places = self.plot.cleared(left=0.16, bottom=0.12), self._plotted()
            axes.plot(*places.T, "o", markersize=4)
            if self.table.row is not None:
                axes.plot(*places[self.table.row], "ro")

    def _nearest(self, axes: Any, x: float, y: float) -> None:
        places = self._plotted()
        self.table.selectRow(
            int(
                np.linalg.norm(
                    (places - (x, y)) / (np.ptp(places, axis=0) + 1e-12), axis=1
                ).argmin()
            )
        )

    def _chosen(self, row: int) -> None:
        if self.panel.model is not None:
            scores = [values[row] for name, values in self._columns.items() if "mode" in name]
            self.slide_to(scores / np.sqrt(self._model.variances))
            self._scatter()
            self.panel.say(self._columns["specimen"][row])

    def _open(self) -> None:
        self.panel.required_model()
        images = self.panel.models.value.metadata.get(EXAMPLE_IMAGES)
        if self.table.row is None or images is None:
            raise ValueError("Choose a specimen of a model that was trained in this window.")
        viewer, name = (
            self.panel.viewer,
            self._columns["specimen"][self.table.row].split(" object ")[0],
        )
        for image in images:
            if isinstance(image, Path) and image.name == name:
                add_layer(viewer, read_layers(str(image))[0])
            for layer in viewer.layers:
                if layer.name in (name, name.rpartition(" frame ")[0]):
                    layer.visible, viewer.layers.selection.active = True, layer
                    if (frame := name.rpartition(" frame ")[2]).isdecimal():
                        viewer.dims.set_current_step(viewer.dims.ndim - layer.ndim, int(frame))

    def _export(self) -> None:
        model = self._model
        if path := file_to_write(self.panel, "morphometrics.csv", "CSV (*.csv)"):
            saving = as_solver("Measuring the model", lambda: model.save(path))
            self.panel.start(
                saving,
                lambda paths: self.panel.say(
                    f"Saved {', '.join(p.name for p in paths)} in {path.parent}."
                ),
            )
