"""A user's gestures on landmarks: place the next one, or move one."""

from dataclasses import replace

import numpy as np

from ..api.assisting import Assistant
from ..batch.changes import Change
from ..compute.core.progress import Solver
from ..compute.core.results import Object
from ..compute.core.runtime import Array
from ..files.models import Model
from .outlines import Outlines


def specimens(outlines: Outlines, frame: int | None) -> list[Object]:
    shown = [*outlines.confirmed, *outlines.predicted]
    return [item for item in shown if item.points is not None and item.frame == frame]


def _with_points(
    outlines: Outlines, old: Object | None, points: Array, frame: int | None
) -> Change:
    label, semilandmarks = (old.label, old.semilandmarks) if old else (1, ())
    new = Object.of_points(points, outlines.item.result.shape, label, semilandmarks)
    return outlines.change([old] if old else [], [replace(new, frame=frame, edited=True)])


def placed(outlines: Outlines, frame: int | None, pixel: Array) -> Change:
    """Add the next landmark to the image's specimen."""
    item = next(iter(specimens(outlines, frame)), None)
    points = np.empty((0, len(pixel))) if item is None or item.points is None else item.points
    if item in outlines.predicted or (item and item.semilandmarks):
        raise ValueError("The model has placed the landmarks. Drag those that are wrong.")
    return _with_points(outlines, item, np.r_[points, [pixel]], frame)


def nearest(outlines: Outlines, frame: int | None, pixel: Array) -> tuple[Object, int]:
    """The specimen with the landmark that is nearest to a position, and that landmark's index."""
    spacing = outlines.picture(frame).spacing
    found = [
        (float(distance), number, item)
        for item in specimens(outlines, frame)
        for number, distance in enumerate(np.linalg.norm((item.points - pixel) * spacing, axis=1))
        if np.isfinite(distance)
    ]
    if not found:
        raise ValueError("There are no landmarks here yet. Click to place them, in their order.")
    _, number, item = min(found, key=lambda entry: entry[0])
    return item, number


def moved(
    outlines: Outlines, item: Object, targets: dict[int, Array], model: Model | None
) -> Solver[Change]:
    """Put some landmarks, by their index, at new places. With a ``model``, the rest follow."""
    assert item.points is not None
    points, pinned = item.points.copy(), list(targets)
    points[pinned] = list(targets.values())
    if model is not None:
        assistant = Assistant(outlines.picture(item.frame), model, outlines.view)
        result = yield from assistant.found(replace(item, points=points), points[pinned], True)
        fitted = result.objects[0].points if result.objects else None
        if fitted is not None and fitted.shape == points.shape:
            points = np.where(np.isin(np.arange(len(points)), pinned)[:, None], points, fitted)
    return _with_points(outlines, item, points, item.frame)
