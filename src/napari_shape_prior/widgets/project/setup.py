"""The page with a project's settings, and with the comparison of methods."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtWidgets import QCheckBox, QFileDialog

from ...api.comparing import Comparison, comparing
from ...batch.comparison import worst_cases
from ...compute.core.options import AppearanceOptions, DeviceOptions
from ...compute.core.progress import Progress, Solver, as_solver
from ...compute.methods.registry import METHODS
from ...files.figures import pixels_of
from ...files.models import Model, load
from ...layers.reading import DERIVED
from ...project.examples import examples_of
from ..controls import Page, PathChoice, Settings
from ..models import MODEL_FILES
from ..table import Table

if TYPE_CHECKING:
    from .panel import ProjectPanel


class Setup:
    def __init__(self, panel: ProjectPanel, page: Page) -> None:
        self._panel = panel
        self.training = Settings(page, AppearanceOptions)
        self.training.axes.activated.connect(lambda: panel.guarded(self._store))
        for box in (self.training.spacing, self.training.channels):
            box.editingFinished.connect(lambda: panel.guarded(self._store))
        page.add(
            panel.button("Use a saved model", "Take a model file as this project's.", self._load)
        )
        more = page.folded("Outlines that you have already")
        self.images = more.add(PathChoice(), "Images", "A folder of images that were outlined.")
        self.labels = more.add(
            PathChoice(),
            "Outlines",
            "Their label images, ROIs or TPS file. Training uses them too.",
        )
        for choice in (self.images, self.labels):
            choice.changed.connect(lambda: panel.guarded(self._store))
        compare = page.folded("Compare methods")
        self.clicks = compare.add(
            QCheckBox("With a click in each object"), tip="Tick this if you will give starts."
        )
        compare.add(
            panel.button(
                "Compare",
                "Cross-validate each method on the examples. This takes minutes.",
                self._compare,
            )
        )
        self.table = compare.add(Table(), tip="Each method's accuracy and time, the best first.")

    def restore(self) -> None:
        project, controls = self._panel.project, self.training
        settings = project.settings
        axes = settings.layout.get("axes")
        if axes not in controls.axes.values:
            controls.axes.values.append(axes)
            controls.axes.addItem(axes)
        controls.axes.value = axes
        for box, name in ((controls.spacing, "spacing"), (controls.channels, "channels")):
            box.setText(str(settings.layout.get(name, "")).strip("[]"))
        for choice, own in (
            (self.images, settings.more_images),
            (self.labels, settings.more_labels),
        ):
            choice.text.setText(own and str(project.place(own)))

    def _store(self) -> None:
        project = self._panel.project
        settings, earlier = project.settings, project.settings.layout
        settings.layout = {k: v for k, v in asdict(self.training.layout).items() if v is not None}
        settings.more_images, settings.more_labels = (
            project.relative(choice.value) for choice in (self.images, self.labels)
        )
        project.save_settings()
        if settings.layout != earlier:
            self._panel.go_to(self._panel.index)
        self._panel.running.show_command()

    def device_for(self, model: Model | None) -> dict[str, Any]:
        """The option for segmenting, unless it is the default or the model's method has none."""
        device = self.training.options["device"]
        way = next(iter(METHODS[model.method].ways.values())) if model else DeviceOptions
        is_other = device != DeviceOptions.device and issubclass(way, DeviceOptions)
        return {"device": device} if is_other else {}

    def _load(self) -> None:
        panel, project = self._panel, self._panel.project
        if path := QFileDialog.getOpenFileName(panel, "Open a model", "", MODEL_FILES)[0]:
            panel.training.stop()
            panel.start(
                as_solver("Loading", lambda: project.adopt(load(Path(path)))),
                lambda _: panel.restore(project),
            )

    def _compare(self) -> None:
        panel = self._panel
        steps = comparing(
            examples_of(panel.project), self.clicks.isChecked(), self.training.options
        )

        def solver() -> Solver[tuple[Comparison, Any]]:
            comparison = yield from steps
            yield Progress("Drawing the worst cases", 1)
            return comparison, pixels_of(worst_cases(comparison))

        def done(found: tuple[Comparison, Any]) -> None:
            comparison, picture = found
            self.table.show_columns(comparison.table)
            panel.viewer.add_image(picture, name="worst cases", rgb=True, metadata={DERIVED: True})
            panel.viewer.reset_view()
            panel.say(
                f"The best {comparison.condition} is: {comparison.trials[0].name}. The new layer "
                "shows your outlines in green, and each method's worst in magenta."
            )

        panel.start(solver(), done)
