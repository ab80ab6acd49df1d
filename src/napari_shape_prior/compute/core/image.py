"""An image as the methods see it: read piece by piece, as floats, whatever its type or size."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from .grid import Box, Grid, bounds, box_between
from .runtime import Array

_SLAB_PIXELS = 1 << 22
"""So many pixels are read at once, which bounds the memory that a strided read takes."""
_SURVEY_PIXELS = 1 << 20
"""An intensity range comes from at least so many pixels on each side of a box's centre."""
_PATCHES_ACROSS, _PATCH_SIDE = {2: 8, 3: 4}, {2: 384, 3: 48}
"""The patches that stand for a large image: their number and their pixels along each axis."""
_PERCENTILES, _PERCENTILE_SAMPLES = (0.5, 99.7), 50_000
"""The dark and the bright intensity, and about how many pixels they are estimated from."""
_MAX_RANGE_RATIO = 3
"""An extreme lies at most so many times as far from one percentile as the other percentile does."""


@dataclass(frozen=True, eq=False)
class Image:
    """A 2D or 3D image. ``data`` may be lazy, and may have channels on one more, last, axis.

    ``spacing`` is relative: one stands for ``pixel``, a length in ``unit``. Without a
    calibration ``pixel`` is None. So no computation depends on the unit of length.
    The columns of ``direction`` are where the axes point in the body, if that is known.
    A part of a large image has the whole one's ``fixed_intensity_range``, and the patches of it,
    each (channels, *shape), from which that was estimated, as its ``survey``.
    """

    data: Any
    spacing: Array
    pixel: float | None = None
    unit: str = ""
    direction: Array | None = None
    fixed_intensity_range: Array | None = None
    survey: tuple[Array, ...] = ()

    @property
    def ndim(self) -> int:
        return len(self.spacing)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape[: self.ndim])

    @property
    def channels(self) -> int:
        return int(self.data.shape[-1]) if len(self.data.shape) > self.ndim else 1

    @property
    def box(self) -> Box:
        return tuple(slice(0, n) for n in self.shape)

    def measured_in(self, pixel: float | None) -> Image:
        """The same image with ``pixel`` as length one. An unknown size is taken to be equal."""
        if pixel is None or self.pixel is None:
            return self
        return replace(self, spacing=rounded(self.spacing * self.pixel / pixel), pixel=pixel)

    def around(self, low: Array, high: Array) -> Box:
        """The pixels between two positions."""
        return box_between(low / self.spacing, high / self.spacing + 1, self.shape)

    def stride(self, length: float) -> Array:
        """How many whole pixels, at least one, fit in a length along each axis."""
        return np.maximum(length / self.spacing + 1e-6, 1).astype(int)

    def read(self, box: Box, stride: Array | None = None) -> tuple[Array, Grid]:
        """The means of blocks of ``stride`` pixels as (channels, *shape), and where they lie."""
        stride = np.ones(self.ndim, int) if stride is None else stride
        grid = Grid.over(box, self.spacing, stride)
        out = np.empty((self.channels, *grid.shape), np.float32)
        rows = max(1, _SLAB_PIXELS // int(np.prod(grid.shape[1:]) * stride.prod()))
        for row in range(0, grid.shape[0], rows):
            first = box[0].start + row * stride[0]
            slab = (slice(first, min(first + rows * stride[0], box[0].stop)), *box[1:])
            out[:, row : row + rows] = _block_means(self._pixels(slab), stride)
        return out, grid

    def _pixels(self, box: Box) -> Array:
        pixels = np.asarray(self.data[box], np.float32)
        if not np.isfinite(pixels).all():
            raise ValueError(
                "The image has NaN or infinite pixels. Replace them first, for example with "
                "numpy.nan_to_num(image, nan=background)."
            )
        return np.moveaxis(pixels, -1, 0) if pixels.ndim > self.ndim else pixels[None]

    @property
    def length_unit(self) -> str:
        """What to call lengths in ``pixel``'s unit."""
        return self.unit or ("units" if self.pixel else "px")

    def intensity_range(self, box: Box) -> Array:
        """The intensity range in a wide area around a box: (channels, 4).

        The columns are the minimum, a dark and a bright percentile, and the maximum. The extremes
        leave out lone pixels. The percentiles are widened if objects are too sparse to reach them.
        """
        if self.fixed_intensity_range is not None:
            return self.fixed_intensity_range
        low, high = bounds(box)
        half = np.maximum((high - low) / 2, _SURVEY_PIXELS ** (1 / self.ndim))
        area = box_between((low + high) / 2 - half, (low + high) / 2 + half, self.shape)
        size = np.prod(np.diff(bounds(area), axis=0), dtype=float)
        coarseness = max(1, int((size / _SURVEY_PIXELS / 4) ** (1 / self.ndim)))
        return _intensity_range([self.read(area, np.full(self.ndim, coarseness))[0]])

    def surveyed(self) -> Image:
        """The image with one intensity range for all its parts, from patches spread over it."""
        if self.survey:
            return self
        count, side = _PATCHES_ACROSS[self.ndim], _PATCH_SIDE[self.ndim]
        firsts = [
            np.linspace(0, max(n - side, 0), min(count, -(-n // side))).astype(int)
            for n in self.shape
        ]
        boxes = (
            box_between(np.array(low), np.add(low, side), self.shape) for low in product(*firsts)
        )
        return self.with_survey([self.read(box)[0] for box in boxes])

    def with_survey(self, patches: list[Array]) -> Image:
        """The image with the intensity range of some patches, each (channels, *shape)."""
        ranges = _intensity_range(patches)
        span = ranges[:, 2] - ranges[:, 1]  # the patches may have missed the extremes
        ranges[:, 0], ranges[:, 3] = ranges[:, 0] - span, ranges[:, 3] + span
        return replace(self, fixed_intensity_range=ranges, survey=tuple(patches))


def _intensity_range(patches: list[Array]) -> Array:
    """The (channels, 4) intensity range of patches, each (channels, *shape)."""
    ranges = []
    for parts in zip(*patches):
        minima, maxima = zip(*map(robust_range, parts))
        minimum, maximum = min(minima), max(maxima)
        subsample = np.concatenate(
            [part.ravel()[:: part.size * len(parts) // _PERCENTILE_SAMPLES | 1] for part in parts]
        )
        dark, bright = np.percentile(np.clip(subsample, minimum, maximum), _PERCENTILES)
        dark = min(dark, bright - (bright - minimum) / _MAX_RANGE_RATIO)
        bright = max(bright, dark + (maximum - dark) / _MAX_RANGE_RATIO)
        ranges.append((minimum, dark, bright, maximum))
    if all(minimum >= maximum for minimum, _, _, maximum in ranges):
        raise ValueError(
            "The image is constant, so it shows no object. Check that the right image or "
            "channel is chosen."
        )
    return np.array(ranges, np.float32)


def rounded(spacing: Array) -> Array:
    """Drop the digits by which headers, and the same length in two units, differ."""
    return np.array([float(f"{length:.5g}") for length in spacing])


def robust_range(values: Array) -> tuple[float, float]:
    """The lowest and highest values that fill two pixels along every axis, as no hot one does."""
    low = high = values
    for axis in np.flatnonzero(np.array(values.shape) > 1):
        head, tail = ((slice(None),) * axis + (part,) for part in (slice(-1), slice(1, None)))
        low, high = np.maximum(low[head], low[tail]), np.minimum(high[head], high[tail])
    return float(low.min()), max(float(low.min()), float(high.max()))


def _block_means(pixels: Array, stride: Array) -> Array:
    """Average (channels, *shape) over blocks. A block that the edge cuts repeats the last pixel."""
    for axis, size in enumerate(stride, 1):
        if size > 1:
            index = np.arange(0, pixels.shape[axis], size)
            last = pixels.shape[axis] - 1
            total = pixels.take(index, axis)
            for k in range(1, size):
                total += pixels.take(np.minimum(index + k, last), axis)
            pixels = total / np.float32(size)
    return pixels
