"""The panel Segment a folder: it opens a project, steps through its images, and saves changes."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QApplication, QLineEdit, QPushButton

from ...batch.changes import Change
from ...batch.records import title_of
from ...batch.review import ReviewItem
from ...compute.core.progress import Solver, as_solver
from ...files.models import Model
from ...project.outlines import Outlines
from ...project.project import Project
from ...project.suggestions import suggested_image
from ..controls import Choice, PathChoice, side_by_side
from ..panel import Panel
from .canvas import Canvas
from .outlining import Outlining
from .running import Running
from .setup import Setup
from .task import Task
from .tools import TOOLS
from .training import Training

_WRITING_DELAY_MS = 3000
"""A change is saved at once. The label files and tables follow when the user pauses so long."""
_ARROW_WIDTH = 28


class ProjectPanel(Panel):
    """``index`` is that of the open image. The user's actions are done one by one."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self._project: Project | None = None
        self.index = 0
        self._waiting: deque[Callable[[], object]] = deque()
        self._shortcuts: list[QShortcut] = []
        self._is_acting = False
        self.acting, self.writing = Task(self, self._go_on), Task(self)
        self._unwritten = QTimer(self)
        self._unwritten.setSingleShot(True)
        self._unwritten.setInterval(_WRITING_DELAY_MS)
        self._unwritten.timeout.connect(self._write_files)
        self.canvas = Canvas(self.viewer, lambda: self.guarded(self.outlining.painted))
        self._add_navigation()
        page = self.page("Outline")
        self.outlining, self.training = Outlining(self, page), Training(self, page.footer)
        self.running = Running(self, self.page("Run"))
        self.setup = Setup(self, self.page("Settings"))
        for key in {tool.key for tool in TOOLS}:
            self._bind(key, partial(self.outlining.tools.take_by_key, key))
        self._set_open(False)
        self.say("Choose a folder of images, or the results folder of earlier work.")

    def _add_navigation(self) -> None:
        self.folder = self.top.add(
            PathChoice(), "Folder", "A folder of images, or the results folder of earlier work."
        )
        self.folder.changed.connect(lambda: self.guarded(self.open))
        self.images = Choice()
        self.images.setToolTip("The image that is shown.")
        self.images.activated.connect(lambda index: self.then(partial(self.go_to, index)))
        before = self.action("◀", "PgUp", "The image before.", partial(self._step, -1))
        after = self.action("▶", "PgDown", "The next image.", partial(self._step, 1))
        for arrow in (before, after):
            arrow.setFixedWidth(_ARROW_WIDTH)
        suggest = self.action(
            "Suggest", "I", "Go to the image that would teach most.", self._suggest
        )
        self._navigation = self.top.add(side_by_side(before, self.images, after, suggest))
        self._navigation.layout().setStretch(1, 1)

    def action(self, text: str, key: str, tip: str, action: Callable[[], object]) -> QPushButton:
        """A button with a key, whose action waits its turn."""
        self._bind(key, partial(self.then, action))
        return self.button(text, f"{tip} Key: {key}.", partial(self.then, action), while_busy=True)

    def _bind(self, key: str, action: Callable[[], object]) -> None:
        """The key works anywhere in the window, while the panel is in sight."""

        def pressed() -> None:
            box = QApplication.focusWidget()
            if key == "Return" and isinstance(
                box := getattr(box, "lineEdit", lambda: box)(), QLineEdit
            ):
                box.clearFocus()  # which ends the editing
            else:
                self.guarded(action)

        shortcut = QShortcut(QKeySequence(key), self)
        shortcut.activated.connect(pressed)
        self._shortcuts.append(shortcut)

    def _set_open(self, is_open: bool) -> None:
        for control in (self._navigation, *self._shortcuts):
            control.setEnabled(is_open)
        self.pages.widget(0).setEnabled(is_open)  # type: ignore[union-attr]
        self.outlining.tools.listen(is_open)

    @property
    def project(self) -> Project:
        if self._project is None:
            raise ValueError("Choose a folder of images first.")
        return self._project

    @property
    def model(self) -> Model | None:
        return self.training.model

    @property
    def busy(self) -> bool:
        """Whether an action of the user's is unfinished. Training and predicting do not count."""
        return self.runner.busy or self.acting.busy or bool(self._waiting)

    def then(self, action: Callable[[], object]) -> None:
        """Do something once all earlier actions are done."""
        self._waiting.append(action)
        self._go_on()

    def _go_on(self) -> None:
        if self._is_acting:
            return
        self._is_acting = True
        while self._waiting and not self.acting.busy:
            self.guarded(self._waiting.popleft())
        self._is_acting = False
        self.training.give_way()

    def open(self, results: Path | None = None) -> None:
        """Open the chosen folder. ``results`` is where the project of its images is to be."""
        chosen, earlier = self.folder.value, self._project
        if chosen is None:
            return
        if (
            earlier
            and results is None
            and chosen.resolve() in (earlier.folder.path, earlier.image_folder)
        ):
            return
        if earlier and results is not None:
            if results.resolve() == earlier.folder.path:
                return
            chosen = earlier.image_folder if chosen.resolve() == earlier.folder.path else chosen
        self._close()
        self.canvas.close()
        self.say("Opening the folder …")
        self._watch_window()
        self.acting.run(as_solver("Opening", lambda: Project(chosen, results)), self.restore)

    def restore(self, project: Project) -> None:
        """Show a project as it was left."""
        self._project = project
        self.images.offer([(title_of(job.image), job) for job in project.images])
        for part in (self.outlining, self.setup, self.training, self.running):
            part.restore()
        self._set_open(True)
        said = [f"{len(project.images)} image(s). Your work is saved in {project.folder.path}."]
        said += project.review.notes
        self.go_to(project.index_of(project.settings.current), lambda: self.say(" ".join(said)))

    def _step(self, by: int) -> None:
        if not 0 <= self.index + by < len(self.project.images):
            raise ValueError(f"This is the {'last' if by > 0 else 'first'} image.")
        self.go_to(self.index + by)

    def _suggest(self) -> None:
        def found(suggestion: tuple[int, str]) -> None:
            self.go_to(suggestion[0], lambda: self.say(f"Try this image: {suggestion[1]}."))

        self.acting.run(suggested_image(self.project, self.index), found)

    def go_to(self, index: int, then: Callable[[], object] = lambda: None) -> None:
        """An image that cannot be read is passed over, with a message, by the next step."""
        project, self.index = self.project, index
        self.images.setCurrentIndex(index)
        self.training.predicting.cancel()
        self.canvas.close()

        def opened(item: ReviewItem) -> None:
            self.say(" ".join(item.record.problems))
            self.show_item(item)
            then()

        self.acting.run(as_solver("Opening", lambda: project.open(index)), opened)

    def show_item(self, item: ReviewItem) -> None:
        """Show an image as it has been saved. Another image gets new predictions."""
        project, canvas = self.project, self.canvas
        structures = project.settings.kind != "instances"
        if canvas.is_open and canvas.outlines.item.record.id == item.record.id:
            self.draw(replace(canvas.outlines, item=item, structures=structures))
            return
        self.index = project.index_of(item.record.name)
        self.images.setCurrentIndex(self.index)
        self.draw(Outlines(item, structures))
        self.outlining.tools.take(self.outlining.tools.tool)
        project.settings.current = item.record.name
        if project.folder.path.is_dir():  # merely looking at a folder leaves nothing behind
            project.save_settings()
        self.training.predict()

    def draw(self, outlines: Outlines) -> None:
        self.canvas.show(outlines, self.project.settings.names)
        self.outlining.list_objects()

    def change(self, make: Callable[[], Change | Solver[Change]]) -> None:
        """Work out a change when its turn has come, in the background if need be, and save it."""

        def begin() -> None:
            made = make()
            if isinstance(made, Change):
                self._save(made)
            else:
                self.acting.run(made, self._save)

        self.then(begin)

    def _save(self, change: Change) -> None:
        project, item = self.project, self.canvas.outlines.item
        self.show_item(project.review.apply(item, change))
        if not item.record.corrected:
            project.save_settings()
        self.outlining.paint_next(next(iter(change.accepted), None))
        count = len(self.canvas.outlines.confirmed)
        self._changed(" ".join([f"{count} confirmed in this image.", *project.review.notes]))

    def undo(self, again: bool = False) -> None:
        review, canvas = self.project.review, self.canvas
        earlier = canvas.outlines.item if canvas.is_open else None
        item, change = (review.redo if again else review.undo)(earlier)
        self.show_item(item)
        if change.objects and (earlier is None or earlier.record.id != item.record.id):
            canvas.look_at(change.objects[0])
        self._changed(f"{'Redone' if again else 'Undone'}, in {item.record.title}.")

    def _changed(self, message: str) -> None:
        self.say(message)
        self._unwritten.start()
        self.training.corrected()

    def _write_files(self) -> None:
        if self.writing.busy:
            self._unwritten.start()
        else:
            steps = as_solver("Writing", self.project.review.write_files)
            self.writing.run(steps, lambda notes: self.say(" ".join(notes) or self.status.text()))

    def trained(self) -> None:
        """Training has ended, with a model or with an error."""
        was_waiting, self.running.is_waiting = self.running.is_waiting, False
        if was_waiting and self.project.model:
            self.running.run()

    def _close(self) -> None:
        self._waiting.clear()
        self.acting.cancel()
        self.training.stop()
        self.running.is_waiting = False
        self._set_open(False)
        if self._unwritten.isActive() or self.writing.busy:
            self._unwritten.stop()
            self.writing.cancel()
            self.guarded(self.project.review.write_files)
        self._project = None

    def leave(self) -> None:
        super().leave()
        self._close()
        for layer in self.canvas.layers.values():  # strokes would no longer be saved
            layer.editable = False
