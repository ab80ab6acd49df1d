"""The page that runs a project's folder, and leads to its tables."""

from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QLabel, QLineEdit, QPlainTextEdit, QSizePolicy

from ...batch.job import Outcome
from ...batch.run import messages, summary
from ...batch.tables import MEASUREMENTS, REPORT
from ...compute.methods.registry import CONTOURS, METHODS
from ..controls import Choice, Page, PathChoice, side_by_side

if TYPE_CHECKING:
    from .panel import ProjectPanel

_COMMAND_HEIGHT = 110


class Running:
    """``is_waiting`` says that the folder is to be run once training has ended."""

    def __init__(self, panel: ProjectPanel, page: Page) -> None:
        self._panel, self.is_waiting = panel, False
        self.results = page.add(
            PathChoice("beside the images"),
            "Results",
            "The project's folder, with its outlines, model and tables.",
        )
        self.results.changed.connect(lambda: panel.guarded(panel.open, self.results.value))
        self.pattern = page.add(
            QLineEdit(), "File names", "Each {field} becomes a column. A star stands for anything."
        )
        self.pattern.setPlaceholderText("optional: {plate}_{well}_*")
        self.table = page.add(
            PathChoice("optional", "Tables (*.csv *.tsv *.txt)"),
            "Your table",
            "More columns, or a pixel_size, for each image or each well.",
        )
        more = page.folded("More settings")
        self.starts = more.add(
            PathChoice("none: the model searches"),
            "Starts",
            "A folder of clicks or outlines, named like the images.",
        )
        self.way = more.add(
            Choice([(name, name) for name in CONTOURS]),
            "Contours",
            "Which contours a manifold model, or no model, moves.",
        )
        self.scheduler = more.add(
            QLineEdit(), "Dask scheduler", "The address of a cluster. Empty uses this machine."
        )
        page.add(QLabel("The same from the command line:"))
        self.command = page.add(QPlainTextEdit(), tip="This command does the same as Run folder.")
        self.command.setReadOnly(True)
        self.command.setFixedHeight(_COMMAND_HEIGHT)
        self.command.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        for signal in (
            self.pattern.editingFinished, self.table.changed, self.starts.changed,
            self.way.activated, self.scheduler.editingFinished,
        ):  # fmt: skip
            signal.connect(lambda *_: panel.guarded(self._store))
        page.add(
            side_by_side(
                panel.button(
                    "Open report",
                    "Show overlays and distributions in your browser.",
                    lambda: self._show(REPORT),
                ),
                panel.button(
                    "Open table",
                    "Show the measurements of all objects.",
                    lambda: self._show(MEASUREMENTS),
                ),
            )
        )
        page.footer.add(
            panel.action(
                "Run folder",
                "Ctrl+Return",
                "Segment and measure every image. What you have confirmed stays.",
                self.run,
            )
        )

    def restore(self) -> None:
        project = self._panel.project
        table = project.settings.table
        self.results.text.setText(str(project.folder.path))
        self.pattern.setText(project.settings.pattern)
        self.table.text.setText(table and str(project.place(table)))
        self.show_command()

    def _store(self) -> None:
        project = self._panel.project
        project.settings.pattern = self.pattern.text().strip()
        project.settings.table = project.relative(self.table.value)
        project.save_settings()
        self.show_command()

    def _arguments(self) -> tuple[Any, dict[str, Any], str | None]:
        model = self._panel.project.model
        options = self._panel.setup.device_for(model)
        if self.way.currentIndex() and (not model or self.way.value in METHODS[model.method].ways):
            options["method"] = self.way.value
        return self.starts.value, options, self.scheduler.text().strip() or None

    def show_command(self) -> None:
        self.command.setPlainText(self._panel.project.command(*self._arguments()))

    def run(self) -> None:
        panel, project = self._panel, self._panel.project
        if panel.runner.busy:
            raise ValueError("Still working. Wait, or press Cancel.")
        self._store()
        if not (project.model or self.starts.value or panel.training.busy):
            panel.training.start()
        self.is_waiting = panel.training.busy
        if self.is_waiting:
            panel.say("The folder will be run as soon as training has ended.")
        else:
            panel.training.is_on = False  # the model must stay as it is during the run
            panel.start(project.running(*self._arguments()), self._ran)

    def _ran(self, outcomes: list[Outcome]) -> None:
        panel = self._panel
        where = f"The table is {panel.project.folder.latest(MEASUREMENTS)}."
        said = " ".join([summary(outcomes), where, *messages(outcomes)])
        panel.go_to(panel.index)
        panel.then(panel.outlining.list_again)
        panel.then(lambda: panel.say(said))

    def _show(self, kind: str) -> None:
        if not (path := self._panel.project.folder.latest(kind)).is_file():
            raise ValueError("There are no results yet. Press Run folder first.")
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(path)))
