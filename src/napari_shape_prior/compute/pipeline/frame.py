"""Segment one frame with any method, or with none, in tiles if it is large."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..contours import solve
from ..core.image import Image
from ..core.progress import Solver
from ..core.results import Result
from ..core.runtime import Array
from ..methods.contract import Estimator
from ..shapes.starts import Start
from .tiles import SIDE, tiled

_MANY_STARTS = 600
"""Around fewer starts, a method reads only what it needs, and tiles would gain nothing."""
_MIN_TILES = 2.5
"""An image of fewer tiles is segmented whole: their margins would cost more than they save."""


def segment_frame(
    estimator: Estimator | None,
    image: Image,
    starts: Sequence[Start] | None,
    options: Any,
    pins: Array,
) -> Solver[Result]:
    """Without an estimator, contours follow the image alone."""
    if estimator is None:
        return solve.segment(image, starts or [], options, pins)
    tiling = estimator.tiling
    if tiling and not len(pins) and (starts is None or len(starts) > _MANY_STARTS):
        pixels = np.prod(image.spacing * image.shape / tiling.step)
        if pixels > _MIN_TILES * SIDE[image.ndim] ** image.ndim:
            in_tile = partial(estimator.segment, options=options, pins=pins)
            return tiled(image, starts, in_tile, tiling.step, tiling.margin, not tiling.overlapping)
    return estimator.segment(image, starts, options, pins)
