"""Apply all that a model holds to the frames of one image."""

from collections.abc import Sequence
from dataclasses import replace

from ..compute.core.image import Image
from ..compute.core.options import Options
from ..compute.core.progress import Solver, as_one_step
from ..compute.core.results import Object, Result, View
from ..compute.core.runtime import Array
from ..compute.pipeline.classes import linked_parts
from ..compute.pipeline.recognition import Recogniser
from ..compute.pipeline.views import segment_in_view
from ..compute.shapes.starts import Start
from ..files.models import Model


class ModelRun:
    """``pins`` (n, ndim) are in pixels. Unless a ``view`` is given, the first frame with objects
    settles it for all."""

    def __init__(
        self,
        model: Model | None,
        options: Options,
        pins: Array,
        is_calibrated: bool,
        view: View | None = None,
    ) -> None:
        self._model, self._options, self._pins = model, options, pins
        self._is_calibrated = is_calibrated
        self._view = view

    def frame(self, image: Image, starts: Sequence[Start] | None) -> Solver[Result]:
        model, job = self._model, (image, starts, self._options, self._pins)
        if model and model.familiar and self._view is None:
            recogniser = Recogniser(model.body, model.familiar, *job, self._is_calibrated)
            result = yield from recogniser.solve()
            self._view = result.view if result.objects else None
        else:
            body = model.body if model else None
            result = yield from segment_in_view(body, *job, self._view or View())
        if model is None:
            return result
        return replace(result, objects=tuple(model.judged(image, result.objects, result.view)))

    def with_parts(self, frames: Sequence[Image], result: Result) -> Solver[Result]:
        """The result of all frames, with their view and with the parts of its objects."""
        view = self._view or View()
        result = replace(result, view=view, problems=(*result.problems, *_notes_on(view)))
        model = self._model and self._model.parts
        if model is None or not result.objects:
            return result
        base = 10 ** len(str(max(item.label for item in result.objects)))
        parts: list[Object] = []
        for frame in dict.fromkeys(item.frame for item in result.objects):
            image = frames[frame or 0]
            steps = segment_in_view(model.body, image, None, self._options, self._pins[:0], view)
            found = yield from as_one_step(steps, "Finding the parts", 1)
            wholes = [item for item in result.objects if item.frame == frame]
            own = model.judged(image, linked_parts(wholes, found.objects, base), view)
            parts += [replace(item, frame=frame) for item in own]
        return replace(result, objects=(*result.objects, *parts))


def _notes_on(view: View) -> list[str]:
    differences = {
        f"has objects about {view.magnification:.2g} times as large": view.magnification != 1,
        "has inverted contrast": view.inverted,
        "is mirrored": bool(view.mirrored),
        "has debris of far more contrast than the objects": view.ignores_debris,
    }
    return [
        f"Compared with the examples, the image {difference}. The model allowed for that."
        for difference, holds in differences.items()
        if holds
    ]
