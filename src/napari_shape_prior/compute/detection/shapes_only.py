"""Appearance for a model that was trained without images: the region term of each start."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ..appearance.prediction import Prediction
from ..contours.classic import grow_starts, region_speed
from ..contours.contour import Contour, Window
from ..core.grid import Box
from ..core.image import Image
from ..core.options import ContourOptions
from ..core.runtime import Array
from ..shapes.starts import Start
from .model import Detector

_LOGIT = 4
"""Of a pixel that looks just like the start. It is low, as nothing here can tell a hidden part
from background, and the prior must be able to overrule it."""
_PIXELS_PER_MARGIN = 8
"""Images are reduced until a core margin has no more."""


def contrast_prediction(
    image: Image, box: Box, detector: Detector, starts: Sequence[Start], options: ContourOptions
) -> Prediction:
    """Logits from how much each place looks like the nearest start, and unlike its background."""
    image.intensity_range(box)
    finest = min(own.core_margin for own in detector.classes) / _PIXELS_PER_MARGIN
    window = Window(image, box, image.stride(finest))
    grid, reach = window.grid, max(own.search.reach for own in detector.classes)
    logits, nearest = (
        np.full(grid.shape, -_LOGIT, np.float32),
        np.full(grid.shape, np.inf, np.float32),
    )
    for grown in grow_starts(image, starts, options.force, compete=True):
        start, growth = grown.start, grown.growth
        wide = reach + (0 if start.is_click else 2 * start.shape.radius)
        part = grid.around(start.position - wide, start.position + wide)
        there = grid.part(part)
        apart = np.linalg.norm(there.positions() - start.position, axis=-1)
        if growth and not growth.intensity:
            likeness: Array = 2 * growth.window.grid.resample(growth.region, there) - 1
        else:
            near = Window(image, image.around(there.origin, there.end), window.stride)
            if start.is_click:
                ball = np.linalg.norm(near.grid.positions() - start.position, axis=-1)
                contour = Contour(start.label, near, ball - 2 * grid.step.max())
            else:
                contour = Contour.around(start.item, near)
            likeness = near.grid.resample(
                region_speed(near.read(), contour, growth.intensity if growth else None, False)[0],
                there,
            )
        logits[part] = np.where(
            apart < nearest[part], _LOGIT * np.clip(likeness, -1, 1), logits[part]
        )
        np.minimum(nearest[part], apart, out=nearest[part])
    cores = [
        ndimage.minimum_filter(
            logits, 2 * np.round(0.8 * own.core_margin / grid.step).astype(int) + 1
        )
        for own in detector.classes
    ]
    return Prediction(grid, np.array([logits] * len(cores)), np.array(cores))
