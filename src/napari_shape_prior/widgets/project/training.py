"""Train a project's model in the background, and show its predictions on the open image."""

from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QLabel

from ...api.assisting import Assistant
from ...api.segmenting import segmenting
from ...compute.core.progress import Progress, Solver, as_solver
from ...compute.core.results import Object, Result
from ...files.models import Model
from ...project.learning import learning
from ..controls import Form
from .task import Task

if TYPE_CHECKING:
    from .panel import ProjectPanel

_HOW_TO_BEGIN = {
    "instances": "Outline five or more objects, then press Train.",
    "structures": "Name and outline each structure in three or more images, then press Train. "
    "In a volume, every third slice is enough.",
    "landmarks": "Place the landmarks in four or more images, then press Train.",
}
_QUIET_MS = 400
"""Training begins anew when no further correction has come for so long."""


class Training:
    """``model`` is the newest, and may still be learning. While ``is_on``, corrections retrain."""

    def __init__(self, panel: ProjectPanel, form: Form) -> None:
        self._panel = panel
        self.model: Model | None = None
        self.is_on = False
        self.learning = Task(panel, self._ended, self._watch)
        self.predicting = Task(panel, self.give_way)
        self._loading = Task(panel)
        self._score = ""
        self.button = panel.action(
            "Train",
            "T",
            "Learn from the confirmed outlines, and again after each correction.",
            self._toggle,
        )
        self.label = QLabel()
        self.label.setWordWrap(True)
        form.add(self.label)
        form.add(self.button)
        self._timer = QTimer(panel)
        self._timer.setSingleShot(True)
        self._timer.setInterval(_QUIET_MS)
        self._timer.timeout.connect(lambda: panel.guarded(self._start))

    @property
    def busy(self) -> bool:
        return self.learning.busy or self._timer.isActive()

    def restore(self) -> None:
        """Take the model of a project that has been opened, and get ready to train."""
        project = self._panel.project
        self.model = project.model or project.interim
        self._score = _scored(self.model.scores) if self.model else ""
        self._say("" if self.model else _HOW_TO_BEGIN[project.settings.kind])
        self._loading.run(as_solver("Loading PyTorch", _import_for_training), id)

    def _toggle(self) -> None:
        if not self.busy:
            self.start()
            return
        self.stop()
        self.restore()
        self.predict()
        self._panel.say("Training has stopped. Press Train to go on.")

    def start(self) -> None:
        if self._panel.runner.busy:
            raise ValueError("Still working. Wait, or press Cancel.")
        self._start()
        self.is_on = True

    def _start(self) -> None:
        panel = self._panel
        self.learning.run(learning(panel.project, panel.setup.training.options), self._learned)
        self._say("Starting.")

    def corrected(self) -> None:
        if self.is_on:
            self.learning.cancel()
            self._timer.start()

    def give_way(self) -> None:
        """Training pauses for all that the user waits for, which is then several times as quick."""
        is_acting = self._panel.acting.busy or self._panel.outlining.tools.is_pressed
        self.learning.pause(is_acting or self.predicting.busy)

    def stop(self) -> None:
        self.is_on = False
        self._timer.stop()
        for task in (self.learning, self.predicting, self._loading):
            task.cancel()

    def _say(self, text: str) -> None:
        self.label.setText(" ".join(filter(None, [text, self._score])))
        self.label.setVisible(bool(self.label.text()))
        self.button.setText("Stop training" if self.busy else "Train")

    def _watch(self, state: Progress) -> None:
        if state.interim:
            interim = state.interim()
            self.model, self._score = interim.model, _scored(interim.scores) or self._score
            self.predict()
        self._say(f"{state.stage}, {state.fraction:.0%}.")

    def _learned(self, message: str) -> None:
        self.restore()
        self.predict()
        self._panel.say(message)

    def _ended(self) -> None:
        self._say("")
        self._panel.trained()

    def predict(self) -> None:
        """Segment the open image with the newest model."""
        panel, model = self._panel, self.model
        self.predicting.cancel()
        record = panel.canvas.outlines.item.record if panel.canvas.is_open else None
        # Objects that were found from the user's starts are no worse than a model's own.
        if model is None or record is None or record.is_finished or record.inputs.get("starts"):
            self.give_way()
            return
        item, device = panel.canvas.outlines.item, panel.setup.training.options["device"]
        layout = panel.project.layout_of(item.record.series)
        steps = segmenting(
            item.raster, model, None, None, layout, None, panel.setup.device_for(model)
        )

        def hints(result: Result) -> Solver[list[Object]]:
            if result.frames:
                return []
            assistant = Assistant(result.source.frames[0], model, result.view)
            return (yield from assistant.missed(result.objects, device))

        def predicted(result: Result) -> None:
            panel.draw(replace(panel.canvas.outlines, latest=result, hints=()))
            if result.refused:
                panel.say(" ".join(result.problems))
            self.predicting.run(
                hints(result), lambda found: panel.draw(replace(panel.canvas.outlines, hints=found))
            )

        self.predicting.run(steps, predicted)
        self.give_way()


def _import_for_training() -> None:
    """This takes seconds, which would otherwise pass after the user has pressed Train."""
    import_module("napari_shape_prior.compute.appearance.network_training")


def _scored(scores: Any) -> str:
    if "landmark_error_px" in scores:
        return f"Held-out landmarks are off by {scores['landmark_error_px']:.1f} pixels."
    if not scores:
        return ""
    return (
        f"On {scores['objects']:.0f} held-out object(s): Dice {scores['dice']:.2f}, "
        f"{scores['found']:.0%} found."
    )
