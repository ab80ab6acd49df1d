"""The intensity scale on which the network sees an image."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.filters import blur
from ..core.grid import Box, bounds, box_between
from ..core.image import Image
from ..core.runtime import Array

_BLOCK = 36
"""The side of the blocks whose contrast is surveyed, in network pixels: an object fits in one."""
_SURVEYED_SIDE = {2: 1024, 3: 192}
"""In network pixels. An area this wide is surveyed, however small the box that is asked for."""
_EMPTY_CONTRAST, _NOISE_CONTRAST = 2.0, 10.0
"""A block is empty if its contrast is under both multiples: of the lower quartile of contrasts, and
of the pixel noise. The second keeps an image that is filled evenly from counting as empty."""
_CLEAR_CONTRAST, _DEBRIS_CONTRAST = 4.0, 5.0
"""A block clearly shows something from the first multiple of that quartile on. Beyond the
second multiple of the median of those, it shows debris."""
_MAX_WEIGHT_QUANTILE = 0.85
"""Blocks count by their contrast, but none more than this quantile, or debris would decide."""
_MAX_EXCESS = 2.5
"""In typical ranges. Intensities further out are clipped, or their blur would swamp objects."""
_GAIN, _OFFSET = 4.0, 1.5
"""Bring the range from 0 to 1 to that of the photographs that the encoder was trained on."""
_LINEAR_RANGE = 2.0
"""Beyond this, intensities are compressed, so that debris cannot drive the network far off."""


def typical_range(patches: Sequence[Array], step: Array) -> tuple[float, float]:
    """The dark and the bright intensity of a typical block that shows something.

    ``patches`` are of one channel, with pixels of ``step`` (ndim,) network pixels. Unlike
    percentiles, this hardly depends on how much of the image is empty, margin or debris.
    """
    lows, highs, noise = [], [], []
    for patch in map(_without_margins, patches):
        counts = np.clip(np.round(step * patch.shape / _BLOCK), 1, patch.shape).astype(int)
        sides = patch.shape // counts
        smooth = blur(patch, np.maximum(1 / step, 1))
        noise.append(np.median(np.abs(patch - smooth).ravel()[:: patch.size // 20_000 | 1]))
        blocks = smooth[tuple(map(slice, counts * sides))].reshape(np.c_[counts, sides].ravel())
        within = tuple(range(1, 2 * patch.ndim, 2))
        lows.append(blocks.min(within).ravel())
        highs.append(blocks.max(within).ravel())
    low, high = np.concatenate(lows), np.concatenate(highs)
    contrast = high - low
    if not contrast.any():
        return float(low[0]), float(low[0]) + 1
    quartile = np.quantile(contrast, 0.25)
    empty = min(_EMPTY_CONTRAST * quartile, _NOISE_CONTRAST * np.median(noise))
    weights = np.maximum(contrast - empty, 0) if contrast.max() > empty else contrast
    if len(clear := contrast[contrast > _CLEAR_CONTRAST * quartile]):
        weights = np.where(contrast > _DEBRIS_CONTRAST * np.median(clear), 0, weights)
    weights = np.minimum(
        weights, np.quantile(weights[weights > 0], _MAX_WEIGHT_QUANTILE, method="lower")
    )
    dark, bright, span = np.quantile(
        [low, high, contrast], 0.5, 1, weights=weights, method="inverted_cdf"
    )
    return float(dark), float(max(bright, dark + span / 2))


def _without_margins(patch: Array) -> Array:
    """A patch without the rows and columns of one value that stitching leaves around it."""
    for axis in [*range(patch.ndim)] * 2:
        others = tuple(a for a in range(patch.ndim) if a != axis)
        if len(varied := np.flatnonzero(np.ptp(patch, others))):
            patch = patch[(*[slice(None)] * axis, slice(varied[0], varied[-1] + 1))]
    return patch


def with_typical_range(image: Image, box: Box, step: float) -> Image:
    """The image with each channel's typical range, in a wide area around a box, fixed for it.

    ``step`` is the length of a network pixel.
    """
    patches, patch_step = image.survey, image.spacing
    if not patches:
        low, high = bounds(box)
        half = np.maximum(high - low, _SURVEYED_SIDE[image.ndim] * step / image.spacing)
        area = box_between((low + high) / 2 - half, (low + high) / 2 + half, image.shape)
        channels, grid = image.read(area, image.stride(step))
        patches, patch_step = (channels,), grid.step
    ranges = image.intensity_range(box).copy()
    for number, (floor, _, _, ceiling) in enumerate(ranges):
        surveyed = [np.clip(patch[number], floor, ceiling) for patch in patches]
        dark, bright = typical_range(surveyed, patch_step / step)
        beyond = _MAX_EXCESS * (bright - dark)
        ranges[number] = max(floor, dark - beyond), dark, bright, min(ceiling, bright + beyond)
    return replace(image, fixed_intensity_range=ranges)


def as_network_input(intensities: Array) -> Array:
    """Normalised intensities, compressed beyond their usual range and scaled for the encoder."""
    linear = np.clip(intensities, 1 - _LINEAR_RANGE, _LINEAR_RANGE)
    return (linear + np.tanh(intensities - linear)) * np.float32(_GAIN) - np.float32(_OFFSET)
