"""Smoothing, and image pyramids."""

import numpy as np

from .runtime import Array, kernel


@kernel
def _convolve_rows(source: Array, taps: Array, out: Array) -> None:
    reach, size = len(taps) // 2, source.shape[1]
    line = np.empty(size + 2 * reach, np.float32)
    for row in range(len(source)):
        for x in range(len(line)):
            line[x] = source[row, min(max(x - reach, 0), size - 1)]
        for k in range(len(taps)):
            tap, part, target = taps[k], line[k:], out[row]
            for x in range(size):
                target[x] += tap * part[x]


@kernel
def _convolve_across(source: Array, taps: Array, out: Array) -> None:
    reach, size = len(taps) // 2, source.shape[1]
    for block in range(len(source)):
        for y in range(size):
            for k in range(len(taps)):
                tap, target = taps[k], out[block, y]
                part = source[block, min(max(y + k - reach, 0), size - 1)]
                for x in range(len(part)):
                    target[x] += tap * part[x]


def blur(values: Array, sigma: Array) -> Array:
    """A Gaussian filter over the last ``len(sigma)`` axes, in cells, with the edge continued.

    It is ``scipy.ndimage.gaussian_filter`` in float32, which is several times faster.
    """
    values = np.ascontiguousarray(values, np.float32)
    for axis, width in enumerate(sigma, values.ndim - len(sigma)):
        if width < 0.3:
            continue
        reach = int(2.5 * width + 0.99)
        taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2).astype(np.float32)
        taps /= taps.sum()
        out, size = np.zeros_like(values), values.shape[axis]
        if axis == values.ndim - 1:
            _convolve_rows(values.reshape(-1, size), taps, out.reshape(-1, size))
        else:
            blocks = (-1, size, int(np.prod(values.shape[axis + 1 :])))
            _convolve_across(values.reshape(blocks), taps, out.reshape(blocks))
        values = out
    return values


def gaussian_pyramid(channels: Array, depth: int) -> list[Array]:
    """(channels, *shape) itself, then ``depth`` ever smoother copies.

    Copy k, counting from 1, keeps every ``2 ** (k - 1)``-th cell and is blurred by about one
    of its own.
    """
    sigma = np.ones(channels.ndim - 1)
    halved = (slice(None), *[slice(None, None, 2)] * len(sigma))
    levels = [channels, blur(channels, sigma)]
    while len(levels) <= depth:
        levels.append(blur(levels[-1][halved], 0.87 * sigma))
    return levels


def pyramid_step(level: int) -> int:
    """The distance between the cells of a pyramid level, in cells of the first."""
    return 2 ** max(level - 1, 0)
