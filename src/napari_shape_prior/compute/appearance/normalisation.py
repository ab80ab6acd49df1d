"""The intensity scale on which the network sees an image."""

from collections.abc import Sequence

import numpy as np

from ..core.filters import blur
from ..core.grid import Box, Grid, bounds, box_between
from ..core.image import Image
from ..core.runtime import Array

_BLOCK = 36
"""The side of the blocks whose contrast is surveyed, in network pixels: an object fits in one."""
_SURVEYED_SIDE = {2: 1024, 3: 192}
"""In network pixels. An area this wide is surveyed, however small the box that is asked for."""
_EMPTY_CONTRAST = 1.5
"""A block with less than this multiple of the lower quartile of contrasts counts as empty."""
_EMPTY_WEIGHT = 0.01
"""Empty blocks still count a little, for an image that is filled evenly."""
_GAIN, _OFFSET = 4.0, 1.5
"""Bring the range from 0 to 1 to that of the photographs that the encoder was trained on."""
_LINEAR_RANGE = 2.0
"""Beyond this, intensities are compressed, so that debris cannot drive the network far off."""


def typical_range(patches: Sequence[Array], step: Array) -> tuple[float, float]:
    """The dark and the bright intensity of a typical block that shows something.

    ``patches`` are of one channel, with pixels of ``step`` (ndim,) network pixels. Unlike
    percentiles, this hardly depends on how much of the image is empty, margin or debris.
    """
    lows, highs = [], []
    for patch in patches:
        counts = np.clip(np.round(step * patch.shape / _BLOCK), 1, patch.shape).astype(int)
        sides = patch.shape // counts
        smooth = blur(patch, 1 / step)[tuple(map(slice, counts * sides))]
        blocks, within = smooth.reshape(np.c_[counts, sides].ravel()), range(1, 2 * patch.ndim, 2)
        lows.append(blocks.min(tuple(within)).ravel())
        highs.append(blocks.max(tuple(within)).ravel())
    low, high = np.concatenate(lows), np.concatenate(highs)
    contrast = high - low
    if not contrast.any():
        return float(low[0]), float(low[0]) + 1
    excess = np.maximum(contrast - _EMPTY_CONTRAST * np.quantile(contrast, 0.25), 0)
    weights = excess + _EMPTY_WEIGHT * contrast
    dark, bright = np.quantile([low, high], 0.5, 1, weights=weights, method="inverted_cdf")
    return float(dark), float(max(bright, dark + np.median(contrast[contrast > 0])))


def read_normalised(image: Image, box: Box, step: float) -> tuple[Array, Grid]:
    """A box as (channels, *shape), with each typical range from 0 to 1, and no hot pixels.

    ``step`` is the length of a network pixel. The result's pixels are at most that long, unless
    the image's are.
    """
    stride = image.stride(step)
    channels, grid = image.read(box, stride)
    if image.survey:
        patches, patch_step = image.survey, image.spacing
    else:
        low, high = bounds(box)
        half = np.maximum(high - low, _SURVEYED_SIDE[image.ndim] * step / image.spacing)
        area = box_between((low + high) / 2 - half, (low + high) / 2 + half, image.shape)
        patches = (channels.copy() if area == box else image.read(area, stride)[0],)
        patch_step = grid.step
    for number, (floor, _, _, ceiling) in enumerate(image.levels(box)):
        surveyed = [np.clip(patch[number], floor, ceiling) for patch in patches]
        dark, bright = typical_range(surveyed, patch_step / step)
        channels[number] = (np.clip(channels[number], floor, ceiling) - dark) / (bright - dark)
    return channels, grid


def as_network_input(intensities: Array) -> Array:
    """Normalised intensities, compressed beyond their usual range and scaled for the encoder."""
    linear = np.clip(intensities, 1 - _LINEAR_RANGE, _LINEAR_RANGE)
    return (linear + np.tanh(intensities - linear)) * np.float32(_GAIN) - np.float32(_OFFSET)
