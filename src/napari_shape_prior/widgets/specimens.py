"""The page of the Active shape model panel that compares specimens: examples, and new ones."""

from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtWidgets import QFileDialog

from ..api.morphometrics import Morphometrics
from ..api.readers import read_layers
from ..api.specimens import groupings, image_of
from ..compute.core.progress import as_solver
from ..compute.core.results import Result
from ..files import figures
from ..files.models import Model
from ..layers.writing import add_layer
from .controls import Choice, file_to_write, show_row, side_by_side
from .models import EXAMPLE_IMAGES, ModelPanel
from .modes import Modes
from .plot import Plot
from .table import Table

_FIRST_PAGE = 2
"""That of the modes. The pages before it show no plot, and need not wait for one."""
_MAX_TICKS = 5
"""More would overlap in a narrow panel."""
_MAX_LEGEND = 10
"""Groups. Matplotlib has so many colours."""


class Specimens:
    """Choosing a specimen moves the sliders of the ``modes`` to its shape."""

    def __init__(self, panel: ModelPanel, modes: Modes) -> None:
        self.panel, self.modes = panel, modes
        page = panel.page("Specimens")
        self.across, self.up, self.group = Choice(), Choice(), Choice()
        for choice, way in ((self.across, "across"), (self.up, "upwards")):
            choice.setToolTip(f"What is plotted {way}.")
            choice.currentIndexChanged.connect(self._scatter)
        page.add(side_by_side(self.across, self.up))
        page.add(self.group, "Colour by", "A column of your table of groups.")
        self.plot = page.add(
            Plot(210, self._nearest),
            tip="A dot is an example, and a triangle a new specimen. Click one to see it.",
        )
        self.means = page.add(Plot(140), tip="Each group's mean shape, over that of the model.")
        self.table = page.add(
            Table(self._chosen),
            tip="The specimens. Choose one to mark it in the plot and show its shape.",
        )
        for buttons in (
            (
                ("Add specimens", "Add those of a TPS file, such as a batch's.", self._ask_to_add),
                ("Load groups", "Open a table with a row for each image.", self._ask_for_groups),
            ),
            (
                ("Open specimen", "Open the chosen specimen's image.", self._open),
                ("Export tables", "Save this table, the quality, and the shapes.", self._export),
            ),
        ):
            page.footer.add(side_by_side(*(panel.button(*own) for own in buttons)))
        show_row(self.group, False)
        show_row(self.means, False)
        self._shapes: Morphometrics | None = None
        self._shown: Morphometrics | None = None
        self._columns: dict[str, list[Any]] = {}
        self.group.activated.connect(lambda: panel.guarded(self._regroup))
        panel.pages.currentChanged.connect(self._fill)
        panel.models.currentIndexChanged.connect(self._fill)

    def _of(self, model: Model) -> Morphometrics:
        """What was added goes when another model is chosen."""
        if self._shapes is None or self._shapes.model is not model:
            self._shapes = Morphometrics(model)
        return self._shapes

    @property
    def shapes(self) -> Morphometrics:
        return self._of(self.panel.required_model())

    def include(self, model: Model, source: Result | Path) -> None:
        self._take(self._of(model).including(source))

    def load_groups(self, table: Path) -> None:
        if not (columns := groupings(table)):
            raise ValueError(f"{table.name} has no column of groups. Add one.")
        self._take(self.shapes.grouped(table, columns[0]))
        self.group.offer([(name, (table, name)) for name in columns])
        self.group.setCurrentIndex(0)

    def _regroup(self) -> None:
        self._take(self.shapes.grouped(*self.group.value))

    def _take(self, shapes: Morphometrics) -> None:
        shapes.group_means()  # a table that does not suit is refused before anything changes
        self._shapes = shapes
        self._fill()

    def _ask_to_add(self) -> None:
        model = self.panel.required_model()
        if path := QFileDialog.getOpenFileName(self.panel, "Add specimens", "", "TPS (*.tps)")[0]:
            self.include(model, Path(path))

    def _ask_for_groups(self) -> None:
        kinds = "Tables (*.csv *.tsv *.txt)"
        if path := QFileDialog.getOpenFileName(self.panel, "Load groups", "", kinds)[0]:
            self.load_groups(Path(path))

    def _fill(self) -> None:
        if self.panel.model is None or self.panel.pages.currentIndex() < _FIRST_PAGE:
            return
        before, shapes = self._shown, self.shapes
        if shapes is before:
            return
        self._shown = shapes
        self._columns = {k: v for k, v in shapes.table().items() if "procrustes" not in k}
        self.table.show_columns(self._columns)
        if before is None or before.model is not shapes.model:
            self.modes.show(shapes)
            names = [name for word in ("mode", "size") for name in self._columns if word in name]
            for choice, first in ((self.across, 0), (self.up, 1)):
                choice.offer([(name, name) for name in names])
                choice.value = names[first]
        means = shapes.group_means()
        show_row(self.group, bool(means))
        show_row(self.means, bool(means))
        if means:
            coloured = [(mean, f"C{k}") for k, mean in enumerate(means.values())]
            figures.draw_points(self.means.cleared(), shapes.mean, coloured, shapes.faces)
        self._scatter()

    def _plotted(self) -> Any:
        return np.array([self._columns[choice.value] for choice in (self.across, self.up)]).T

    def _scatter(self) -> None:
        if self.across.value not in self._columns or self.up.value not in self._columns:
            return
        axes, places = self.plot.cleared(left=0.16, bottom=0.12), self._plotted()
        axes.locator_params(nbins=_MAX_TICKS)
        groups = np.array(self._columns.get("group", [""] * len(places)))
        is_new = np.array(self._columns.get("new", [False] * len(places)))
        named = sorted(set(groups.tolist()) - {""})
        colours = {name: f"C{k}" for k, name in enumerate(named)} | {"": "0.6" if named else "C0"}
        dots = []
        for name, colour in colours.items():
            dots += axes.plot(*places[(groups == name) & ~is_new].T, "o", color=colour, ms=4)
            axes.plot(*places[(groups == name) & is_new].T, "^", color=colour, mec="k", ms=6)
        if 0 < len(named) <= _MAX_LEGEND:
            for text in axes.legend(dots[:-1], named, fontsize=8).get_texts():
                text.set_parse_math(False)
        if self.table.row is not None:
            axes.plot(*places[self.table.row], "o", mec="red", mfc="none", mew=2, ms=11)

    def _nearest(self, axes: Any, x: float, y: float) -> None:
        places = self._plotted()
        offsets = (places - (x, y)) / (np.nanmax(places, 0) - np.nanmin(places, 0) + 1e-12)
        self.table.choose(int(np.nanargmin(np.linalg.norm(offsets, axis=1))))

    def _chosen(self, row: int) -> None:
        if self._shown is not None:
            scores = [values[row] for name, values in self._columns.items() if "mode" in name]
            self.modes.slide_to(scores / np.sqrt(self._shown.variances))
            self._scatter()
            self.panel.say(self._columns["specimen"][row])

    def _open(self) -> None:
        self.panel.required_model()
        viewer, images = self.panel.viewer, self.panel.models.value.metadata.get(EXAMPLE_IMAGES)
        if self.table.row is None or images is None:
            raise ValueError("Choose a specimen of a model that was trained in this window.")
        name = self._columns["specimen"][self.table.row]
        for image in images:
            if isinstance(image, Path) and image.name == image_of(name):
                add_layer(viewer, read_layers(str(image))[0])
        frame = name.split(" object ")[0].rpartition(" frame ")[2]
        for layer in viewer.layers:
            if layer.name == image_of(name):
                layer.visible, viewer.layers.selection.active = True, layer
                if frame.isdecimal():
                    viewer.dims.set_current_step(viewer.dims.ndim - layer.ndim, int(frame))

    def _export(self) -> None:
        shapes = self.shapes
        if path := file_to_write(self.panel, "morphometrics.csv", "CSV (*.csv)"):
            saving = as_solver("Measuring the model", lambda: shapes.save(path))
            self.panel.start(
                saving,
                lambda paths: self.panel.say(
                    f"Saved {', '.join(p.name for p in paths)} in {path.parent}."
                ),
            )
