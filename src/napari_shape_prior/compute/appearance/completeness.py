"""Estimate what share of the objects in the examples was outlined.

Early in training, a classifier cannot yet tell an outlined object from an unlabelled one of the
same look. Of the pixels that it is surest of, the outlined share is then the completeness of the
outlines.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ..core.grid import Grid
from ..core.progress import Solver
from ..core.runtime import Array
from .annotations import AnnotatedImage
from .prediction import Appearance
from .pyramid import Pyramid

COMPLETE = 0.7
"""From this estimate on, the outlines are complete. Some debris always looks like an object."""
UNLABELLED_IMAGE = 0.2
"""The most completeness that an image with no outlines gets. Its debris is then still learned."""
_CAUTION, _ASSUMED_RANGE = 0.8, (0.05, 0.5)
"""Training assumes somewhat less than the estimate. With too much, it trains objects away."""
_MIN_IMAGES, _MAX_PIXELS = 2, 2_000_000
"""Images are looked at until there are so many, and they hold so many of the pyramid's pixels."""
_MAX_REGION = 2
"""An unlabelled region counts as at most so many objects. A larger one is a wall or a shadow."""


def assumed_completeness(share: float) -> float:
    """For outlines that are partial, given what ``outlined_share`` estimated."""
    return float(np.clip(_CAUTION * share, *_ASSUMED_RANGE))


def outlined_share(
    appearance: Appearance,
    images: Sequence[AnnotatedImage],
    step: float,
    margin: float,
    device: str,
) -> Solver[float]:
    """For instances. ``step`` is the pyramid's, and ``margin`` the depth at which a core begins."""
    maps: list[tuple[Array, Array]] = []
    pixels, objects = 0.0, 0
    # What was held out cannot have been learned by heart.
    by_trust = sorted(images, key=lambda one: not all(a.held_out for a in one.annotations))
    for one in (one for one in by_trust if one.annotations):
        if pixels > _MAX_PIXELS and len(maps) >= _MIN_IMAGES:
            break
        pyramid = Pyramid.of(one.image, one.box, step)
        prediction = yield from appearance.predict(one.image, one.box, pyramid, device)
        maps.append((prediction.core[0], _distance_to_outlines(one, prediction.grid, margin)))
        pixels += one.volume / step**one.image.ndim
        objects += len(one.annotations)
    cores = np.concatenate([logits[phi < -margin] for logits, phi in maps])
    if not len(cores):
        return 1.0
    threshold = np.median(cores)
    outlined, unlabelled = (cores >= threshold).sum(), 0
    for logits, phi in maps:
        regions = ndimage.label((logits >= threshold) & np.isinf(phi))[0]
        sizes = np.bincount(regions.ravel())[1:]
        unlabelled += np.minimum(sizes, _MAX_REGION * outlined / objects).sum()
    return float(outlined / (outlined + unlabelled))


def _distance_to_outlines(one: AnnotatedImage, grid: Grid, reach: float) -> Array:
    """The signed distance to the nearest outlined object on a grid; infinite beyond ``reach``."""
    phi = np.full(grid.shape, np.inf, np.float32)
    for annotation in one.annotations:
        boundary = annotation.shape.boundary
        box = grid.around(boundary.min(0) - reach, boundary.max(0) + reach)
        np.minimum(phi[box], annotation.shape.at(grid.part(box).positions()), out=phi[box])
    return np.where(phi < reach, phi, np.inf)
