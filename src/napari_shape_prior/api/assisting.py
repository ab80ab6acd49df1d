"""What a model can do for a user who corrects one frame of an image."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..compute.core.image import Image
from ..compute.core.orientation import Reorientation
from ..compute.core.progress import Solver
from ..compute.core.results import Object, Result, View
from ..compute.core.runtime import Array
from ..compute.detection.missed import likely_missed
from ..compute.detection.prior import ShapePrior
from ..compute.pipeline.views import in_view
from ..compute.shapes.starts import Start
from ..files.models import Model
from .images import fitted_to
from .running import ModelRun
from .segmenting import options_for

_FLOODED = 0.5
"""An object from a click that covers this share of its image has leaked into the background."""


def has_flooded(objects: Sequence[Object], shape: tuple[int, ...]) -> bool:
    return any(item.mask.sum() > _FLOODED * np.prod(shape) for item in objects)


class Assistant:
    """For a ``picture`` that the model sees in a known ``view``. Objects are in its pixels."""

    def __init__(self, picture: Image, model: Model | None, view: View | None = None) -> None:
        picture = fitted_to(picture, model, "this image") if model else picture
        self._turn = Reorientation.facing(picture, model.direction if model else None)
        self._picture, self._model = self._turn.image(picture), model
        self._view = view or View()

    def found(
        self, start: Object | None, pins: Array | None = None, settled: bool = False
    ) -> Solver[Result]:
        """The object at a start, or without one all objects."""
        picture, turn = self._picture, self._turn
        pins = turn.points(np.empty((0, picture.ndim)) if pins is None else pins)
        run = ModelRun(self._model, options_for(self._model, None, {}), pins, False, self._view)
        starts = None
        if start is not None:
            starts = [Start(turn.object(replace(start, frame=None)), picture.spacing, settled)]
        return turn.back.result((yield from run.frame(picture, starts)))

    def missed(self, objects: Sequence[Object], device: str) -> Solver[list[Object]]:
        """A pixel in each likely object that is none of ``objects``, for a model of instances."""
        model = self._model
        if model is None or model.structures or model.body.detector is None:
            return []
        picture, own = in_view(self._picture, self._view), list(map(self._turn.object, objects))
        found = yield from likely_missed(model.body.detector, picture, own, device)
        return list(map(self._turn.back.object, found))

    def prior_for(self, item: Object) -> ShapePrior | None:
        """That of the instances, or of the object's structure."""
        detector = self._model and self._model.body.detector
        classes = detector.classes if detector else ()
        return next((own.prior for own in classes if own.label in (0, item.label)), None)
