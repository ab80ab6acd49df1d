"""Apply all that a model holds to the frames of one image."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..compute.core.image import Image
from ..compute.core.options import Options
from ..compute.core.progress import Solver, as_one_step
from ..compute.core.results import Object, Result, View
from ..compute.core.runtime import Array
from ..compute.pipeline.classes import linked_parts
from ..compute.pipeline.frame import segment_frame
from ..compute.pipeline.recognition import Recogniser, in_view, segment_in_view
from ..compute.shapes.starts import Start
from ..files.models import Model


class ModelRun:
    """``pins`` (n, ndim) are in pixels. The first frame with objects settles the view for all."""

    def __init__(
        self, model: Model | None, options: Options, pins: Array, is_calibrated: bool
    ) -> None:
        self._model, self._options, self._pins = model, options, pins
        self._is_calibrated = is_calibrated
        self._view: View | None = None

    def _segment(
        self, model: Model | None, image: Image, starts: Sequence[Start] | None
    ) -> Solver[Result]:
        pins = self._pins * image.spacing if model is self._model else self._pins[:0]
        return segment_frame(model.body if model else None, image, starts, self._options, pins)

    def frame(self, image: Image, starts: Sequence[Start] | None) -> Solver[Result]:
        model, segment = self._model, partial(self._segment, self._model)
        if model and model.familiar and self._view is None:
            recogniser = Recogniser(model.familiar, segment, image, starts, self._is_calibrated)
            result = yield from recogniser.solve()
            self._view = result.view if result.objects else None
        else:
            result = yield from segment_in_view(segment, image, starts, self._view or View())
        if model is None:
            return result
        objects = model.judged(in_view(image, result.view), result.objects)
        return replace(result, objects=tuple(objects))

    def with_parts(self, frames: Sequence[Image], result: Result) -> Solver[Result]:
        """The result of all frames, with their view and with the parts of its objects."""
        view = self._view or View()
        result = replace(result, view=view, problems=(*result.problems, *_said(view)))
        model = self._model and self._model.parts
        if model is None or not result.objects:
            return result
        base = 10 ** len(str(max(item.label for item in result.objects)))
        parts: list[Object] = []
        for frame in dict.fromkeys(item.frame for item in result.objects):
            image = in_view(frames[frame or 0], view)
            found = yield from as_one_step(
                self._segment(model, image, None), "Finding the parts", 1
            )
            wholes = [item for item in result.objects if item.frame == frame]
            own = model.judged(image, linked_parts(wholes, found.objects, base))
            parts += [replace(item, frame=frame) for item in own]
        return replace(result, objects=(*result.objects, *parts))


def _said(view: View) -> list[str]:
    notes = ["Its contrast is the inverse of the examples', and was turned back."] * view.inverted
    if view.magnification != 1:
        notes.append(
            f"Its objects are about {view.magnification:.2g} times as large as the examples', "
            "and the model allowed for that."
        )
    return notes
