"""The Study panel: compare the methods, and run a folder."""

from dataclasses import asdict
from typing import Any

from qtpy.QtWidgets import QLineEdit

from ..api.comparing import Comparison, comparing
from ..batch.folder import ResultsFolder
from ..batch.reports import worst_cases
from ..batch.run import batching, messages, summary
from ..batch.tables import MEASUREMENTS
from ..compute.core.options import AppearanceOptions, DeviceOptions
from ..compute.core.progress import Progress, Solver
from ..compute.methods.registry import CONTOURS, METHODS
from ..files.figures import pixels_of
from ..layers.reading import DERIVED
from .controls import Choice, PathChoice, Settings, side_by_side
from .examples import Examples
from .models import ModelPanel
from .table import Table


class StudyPanel(ModelPanel):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, none="none: follow the image")
        page = self.page("Run a folder")
        self.images = page.add(PathChoice(), "Images", "The folder of images to segment.")
        self.starts = page.add(
            PathChoice("none: the model searches"),
            "Starts",
            "A folder of clicks or outlines, named like the images.",
        )
        self.output = page.add(
            PathChoice(),
            "Results",
            "The folder for labels, outlines and measurements. "
            "A second run redoes only what changed.",
        )
        self.way = page.add(
            Choice([(name, name) for name in CONTOURS]),
            "Contours",
            "Which contours a manifold model, or no model, moves.",
        )
        self.settings = Settings(page, DeviceOptions)
        self.scheduler = self.settings.more.add(
            QLineEdit(),
            "Dask scheduler",
            "The address of a cluster. Empty uses all cores of this machine.",
        )
        running = self.button("Run", "Segment and measure every image.", self._run)
        page.add(
            side_by_side(
                running,
                self.button(
                    "Review results", "Open the Review panel on the results.", self._review
                ),
            )
        )
        page = self.page("Compare methods")
        self.examples = page.add(Examples(self))
        self.training = Settings(page, AppearanceOptions)
        page.add(
            self.button(
                "Compare",
                "Cross-validate each method on the examples. This takes a few minutes.",
                self._compare,
            )
        )
        self.table = page.add(Table(), tip="Each method's accuracy and time, the best first.")
        self.say("Choose a model and two folders, and press Run.")

    def _run(self) -> None:
        model, output = self.model, self.output.required("a folder for the results")
        settings = {
            name: value for name, value in asdict(self.settings.layout).items() if value is not None
        }
        if model is None or self.way.value in METHODS[model.method].ways:
            if (device := self.settings.options["device"]) != DeviceOptions.device:
                settings["device"] = device
            if self.way.currentIndex():
                settings["method"] = self.way.value

        def done(outcomes: list[Any]) -> None:
            table = ResultsFolder(output).latest(MEASUREMENTS).name
            where = f"The table is {table}, among the results."
            self.say(" ".join([summary(outcomes), where, *messages(outcomes)]))

        images, scheduler = (
            self.images.required("a folder of images"),
            self.scheduler.text().strip() or None,
        )
        self.start(
            batching(images, output, model, self.starts.value, settings, scheduler=scheduler), done
        )

    def _review(self) -> None:
        output = self.output.required("a folder for the results")
        _, review = self.viewer.window.add_plugin_dock_widget(
            "napari-shape-prior", "Review", tabify=True
        )
        review.parent().show()
        review.parent().raise_()
        review.folder.value = output

    def _compare(self) -> None:
        images, labels = self.examples.value
        steps = comparing(images, labels, self.training.layout, self.training.options)

        def solver() -> Solver[tuple[Comparison, Any]]:
            comparison = yield from steps
            yield Progress("Drawing the worst cases", 1)
            return comparison, pixels_of(worst_cases(comparison))

        def done(found: tuple[Comparison, Any]) -> None:
            self.table.show_columns(found[0].table)
            self.viewer.add_image(found[1], name="worst cases", rgb=True, metadata={DERIVED: True})
            self.viewer.reset_view()
            self.say(
                f"Recommended: {found[0].trials[0].name}. The new layer shows your outlines in "
                "green, and each method's worst in magenta."
            )

        self.start(solver(), done)
