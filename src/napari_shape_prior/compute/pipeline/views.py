"""Show a model an image as it would have looked among the examples."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Any

import numpy as np
from scipy import ndimage

from ..core.grid import Box
from ..core.image import Image
from ..core.orientation import Reorientation
from ..core.progress import Progress, Solver, map_progress
from ..core.results import Object, Result, View
from ..core.runtime import Array
from ..methods.contract import Estimator
from ..shapes.starts import Start
from .frame import segment_frame

_DEBRIS_CONTRAST, _MAX_DEBRIS_SHARE = 1 / 3, 0.1
"""What stands out from the median by this share of the greatest contrast may be debris, if it
covers no more than the second share of the image. An object has no more of it than that."""
_DEBRIS_MARGIN = 9
"""In pixels: the width of the filter that adds its blurred edge to debris."""


class _Viewed:
    """An array that is read mirrored, or with the opposite sign."""

    def __init__(self, data: Any, view: View) -> None:
        self._data, self._view, self.shape = data, view, data.shape

    def __getitem__(self, box: Box) -> Array:
        mirrored = self._view.mirrored
        there = (
            slice(size - span.stop, size - span.start) if axis in mirrored else span
            for axis, (span, size) in enumerate(zip(box, self.shape))
        )
        pixels = np.flip(np.asarray(self._data[tuple(there)], np.float32), mirrored)
        return -pixels if self._view.inverted else pixels


class _Debris:
    """What stands out most in an image's survey, whose ``patches`` are (n, channels, *shape)."""

    def __init__(self, image: Image) -> None:
        self._image, self.patches = image, np.array(image.surveyed().survey)
        self._median = np.median(self.patches, (0, *range(2, self.patches.ndim)), keepdims=True)
        contrast = self._contrast(self.patches)
        self._limit = _DEBRIS_CONTRAST * contrast.max()
        self.mask = contrast > self._limit

    def _contrast(self, patches: Array) -> Array:
        return np.abs(patches - self._median).max(1, keepdims=True)

    def ignored(self) -> Image:
        """The image with the intensity range that it would have without the debris."""
        wide = ndimage.maximum_filter(self.mask, _DEBRIS_MARGIN, axes=range(2, self.mask.ndim))
        return self._image.with_survey(list(np.where(wide, self._median, self.patches)))

    def covers(self, item: Object) -> bool:
        contrast = self._contrast(self._image.read(item.box)[0][None])[0, 0]
        return bool((contrast[item.mask] > self._limit).sum() > _MAX_DEBRIS_SHARE * item.mask.sum())


def has_debris(image: Image) -> bool:
    """Whether a few pixels stand out from others that are not all alike."""
    debris = _Debris(image)
    return bool(debris.mask.mean() <= _MAX_DEBRIS_SHARE and debris.patches.var(where=~debris.mask))


def in_view(image: Image, view: View) -> Image:
    image = _Debris(image).ignored() if view.ignores_debris else image
    data = _Viewed(image.data, view) if view.inverted or view.mirrored else image.data
    return replace(image, data=data, spacing=image.spacing / view.magnification)


def mirroring(view: View, shape: tuple[int, ...]) -> Reorientation:
    """Takes objects into a view, and also back."""
    axes = tuple(range(len(shape)))
    return Reorientation(axes, tuple(axis in view.mirrored for axis in axes), shape)


def segment_in_view(
    estimator: Estimator | None,
    image: Image,
    starts: Sequence[Start] | None,
    options: Any,
    pins: Array,
    view: View,
) -> Solver[Result]:
    """The starts, the ``pins`` (n, ndim) and the result are all in the image's own pixels."""
    seen, mirror = in_view(image, view), mirroring(view, image.shape)
    if starts is not None:
        starts = [replace(s, item=mirror.object(s.item), spacing=seen.spacing) for s in starts]

    def restate(state: Progress) -> Progress:
        preview = state.preview
        return replace(state, preview=preview and (lambda: mirror.result(preview())))

    steps = segment_frame(estimator, seen, starts, options, mirror.points(pins) * seen.spacing)
    result = replace(mirror.result((yield from map_progress(steps, restate))), view=view)
    if not view.ignores_debris or starts is not None:
        return result
    debris = _Debris(image)  # clipped as it now is, it may look like any object
    return replace(result, objects=tuple(filterfalse(debris.covers, result.objects)))
