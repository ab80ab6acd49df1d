"""Smoothing, and image pyramids."""

import numpy as np

from .runtime import Array, kernel

_MIN_SIGMA = 0.3
"""In pixels. A narrower Gaussian gives its neighbours less than half a percent each."""
_TRUNCATE = 2.5
"""The radius of a Gaussian kernel in standard deviations, before it is rounded up."""
_HALVED_SIGMA = 0.87
"""Halving leaves a blur of half a pixel, which this brings back to one: sqrt(1 - 0.5**2)."""


@kernel
def _convolve_rows(source: Array, weights: Array, out: Array) -> None:
    """Add the convolution of ``source`` (rows, x) along its last axis to ``out``."""
    radius, size = len(weights) // 2, source.shape[1]
    line = np.empty(size + 2 * radius, np.float32)
    for row in range(len(source)):
        for x in range(len(line)):
            line[x] = source[row, min(max(x - radius, 0), size - 1)]
        for k in range(len(weights)):
            weight, part, target = weights[k], line[k:], out[row]
            for x in range(size):
                target[x] += weight * part[x]


@kernel
def _convolve_across(source: Array, weights: Array, out: Array) -> None:
    """Add the convolution of ``source`` (blocks, y, x) along its middle axis to ``out``."""
    radius, size = len(weights) // 2, source.shape[1]
    for block in range(len(source)):
        for y in range(size):
            for k in range(len(weights)):
                weight, target = weights[k], out[block, y]
                part = source[block, min(max(y + k - radius, 0), size - 1)]
                for x in range(len(part)):
                    target[x] += weight * part[x]


def blur(values: Array, sigma: Array) -> Array:
    """A Gaussian filter over the last ``len(sigma)`` axes, in pixels, with the edge continued.

    It equals ``scipy.ndimage.gaussian_filter`` with ``mode="nearest"``, in float32.
    """
    values = np.ascontiguousarray(values, np.float32)
    for axis, width in enumerate(sigma, values.ndim - len(sigma)):
        if width < _MIN_SIGMA:
            continue
        radius = int(_TRUNCATE * width + 0.99)
        weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / width) ** 2).astype(np.float32)
        weights /= weights.sum()
        out = np.zeros_like(values)
        size = values.shape[axis]
        if axis == values.ndim - 1:
            _convolve_rows(values.reshape(-1, size), weights, out.reshape(-1, size))
        else:
            blocks = (-1, size, int(np.prod(values.shape[axis + 1 :])))
            _convolve_across(values.reshape(blocks), weights, out.reshape(blocks))
        values = out
    return values


def gaussian_pyramid(channels: Array, depth: int) -> list[Array]:
    """(channels, *shape) itself, then ``depth`` ever smoother copies.

    Copy k, counting from 1, keeps every ``2 ** (k - 1)``-th pixel and is blurred by about one
    of its own.
    """
    sigma = np.ones(channels.ndim - 1)
    halved = (slice(None), *[slice(None, None, 2)] * len(sigma))
    levels = [channels, blur(channels, sigma)]
    while len(levels) <= depth:
        levels.append(blur(levels[-1][halved], _HALVED_SIGMA * sigma))
    return levels


def pyramid_step(level: int) -> int:
    """The distance between the pixels of a pyramid level, in pixels of the first."""
    return 2 ** max(level - 1, 0)
