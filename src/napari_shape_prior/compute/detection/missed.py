"""Places where a detector sees something of an object, though none was outlined."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.special import expit

from ..core.image import Image
from ..core.progress import Solver
from ..core.results import Object, Result, objects_in
from ..shapes.starts import click
from .detector import predict
from .model import Detector
from .proposals import MIN_CORE

_MIN_PROBABILITY = 0.1
"""Of being in an object's core. Edges of objects that were found stay below it."""
_MAX_PIXELS = 30_000_000
"""A larger image would not fit in memory at once, and is not searched."""


def likely_missed(
    detector: Detector, image: Image, objects: Sequence[Object], device: str
) -> Solver[list[Object]]:
    """The most probable pixel of each, with that ``probability`` as its score."""
    if detector.appearance is None or np.prod(image.shape) > _MAX_PIXELS:
        return []
    (maps,) = yield from predict(detector, image, image.box, device)
    grid, core = maps.prediction.grid, expit(maps.prediction.core[0])
    outlined = Result(image.shape, tuple(objects)).labels > 0
    found = []
    for region in objects_in(ndimage.label(core > _MIN_PROBABILITY)[0]):
        pixels = grid.part(region.box).positions()[region.mask] / image.spacing
        pixels = np.clip(np.round(pixels), 0, np.array(image.shape) - 1).astype(int)
        free = ~outlined[tuple(pixels.T)]
        is_large = free.sum() * grid.step.prod() > MIN_CORE * maps.object_class.min_volume
        if is_large and free.mean() > 0.5:
            probability = core[region.box][region.mask] * free
            place = click(0, pixels[probability.argmax()], image.shape)
            found.append(
                Object(0, place.box, place.mask, {"probability": float(probability.max())})
            )
    return found
