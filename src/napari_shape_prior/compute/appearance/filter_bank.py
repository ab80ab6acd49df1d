"""Region appearance: from the look of a cell and its surroundings, is it in an object?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from ..core.filters import pyramid_step
from ..core.grid import Grid
from ..core.interpolation import as_triples, as_volume, bracket, resample
from ..core.runtime import Array, in_threads, kernel
from .mlp import CHUNK, MLP
from .pyramid import Pyramid

_SCALES = 5
_GLANCE = 3
LIMIT = 8.0
"""No log odds count for more than this."""


class Features:
    """Brightness and its derivatives at five scales, from pyramid level ``first`` up.

    They do not change when the image turns, unless ``oriented``: then the derivatives along the
    axes, and the brightness some way off along each, are added.
    """

    def __init__(self, pyramid: Pyramid, first: int, oriented: bool) -> None:
        self.grid = pyramid.grid_of(first)
        self._levels = pyramid.levels[first : first + _SCALES]
        self._steps = [pyramid_step(first + k) / pyramid_step(first) for k in range(_SCALES)]
        ndim = len(self.grid.shape)
        width = ndim + 3 + oriented * (ndim + ndim * (ndim + 1) // 2 + 2 * ndim)
        self._maps = []
        for level, step in zip(self._levels, self._steps):
            for channel in map(as_volume, level):
                derived = np.empty((*channel.shape, width), np.float32)
                _describe(channel, ndim, derived)
                self._maps.append((derived, 1 / step))
        self._width = width

    def busyness(self) -> Array:
        """How much structure each cell shows: the places where a classifier can go wrong."""
        channels = len(self._levels[0])
        fine = sum(derived[..., 3] for derived, _ in self._maps[channels : 2 * channels])
        fine = np.reshape(fine, self._levels[1].shape[1:])
        origin = np.zeros(fine.ndim)
        return resample(fine, origin, origin + 1 / self._steps[1], self.grid.shape) ** 1.5

    def at(self, cells: Array, gain: Array | None = None, lift: Array | None = None) -> Array:
        """Features (n, f) at ``cells``, as if each row's brightness were ``gain * it + lift``."""
        out = np.empty((len(cells), len(self._maps), self._width), np.float32)
        triples = as_triples(cells)
        for slot, (derived, factor) in enumerate(self._maps):
            _gather(derived, triples, factor, slot, out)
        if gain is not None and lift is not None:
            out *= gain[:, None, None]
            out[:, :, 0] += lift[:, None]
        _compress(out, len(self._levels[0]))
        return out.reshape(len(cells), -1)


@dataclass(frozen=True, eq=False)
class RegionAppearance:
    """Tells, for each family of objects, which cells are inside one and which in a core."""

    network: MLP
    first: int
    oriented: bool

    def log_odds(self, pyramid: Pyramid) -> tuple[Array, Grid]:
        """Maps as (families, 2, *shape), and their grid.

        A glance at every third cell settles the places that are clearly background or core.
        """
        features = Features(pyramid, self.first, self.oriented)
        shape, ndim = features.grid.shape, len(features.grid.shape)
        few = tuple((n - 1) // _GLANCE + 2 for n in shape)
        cells = np.indices(few, np.float32).reshape(ndim, -1).T * _GLANCE
        glance = self._evaluate(features, cells).T.reshape(-1, *few)
        unsure = ((glance[::2] > -4) & (glance[1::2] < 5)).any(0)
        first, step = np.zeros(ndim), np.full(ndim, 1 / _GLANCE)
        maps = np.array([resample(values, first, step, shape) for values in glance])
        closer: Any = np.nonzero(
            resample(ndimage.binary_dilation(unsure), first, step, shape) > 0.4
        )
        maps[(slice(None), *closer)] = self._evaluate(features, np.transpose(closer)).T
        return maps.reshape(-1, 2, *shape), features.grid

    def _evaluate(self, features: Features, cells: Array) -> Array:
        parts = np.array_split(cells, len(cells) // CHUNK + 1)
        if not len(cells):
            return np.empty((0, len(self.network.biases[-1])), np.float32)
        found = in_threads(lambda part: self.network(features.at(part)), parts)
        return np.clip(np.concatenate(found), -LIMIT, LIMIT)


@kernel
def _describe(v: Array, ndim: int, out: Array) -> None:
    nz, ny, nx = v.shape
    for z in range(nz):
        z0, z1 = max(z - 1, 0), min(z + 1, nz - 1)
        for y in range(ny):
            y0, y1 = max(y - 1, 0), min(y + 1, ny - 1)
            for x in range(nx):
                x0, x1 = max(x - 1, 0), min(x + 1, nx - 1)
                here = v[z, y, x]
                gy, gx = (v[z, y1, x] - v[z, y0, x]) / 2, (v[z, y, x1] - v[z, y, x0]) / 2
                yy, xx = v[z, y1, x] + v[z, y0, x] - 2 * here, v[z, y, x1] + v[z, y, x0] - 2 * here
                yx = (v[z, y1, x1] + v[z, y0, x0] - v[z, y1, x0] - v[z, y0, x1]) / 4
                gz = zz = zy = zx = 0.0
                if ndim == 3:
                    gz, zz = (v[z1, y, x] - v[z0, y, x]) / 2, v[z1, y, x] + v[z0, y, x] - 2 * here
                    zy = (v[z1, y1, x] + v[z0, y0, x] - v[z1, y0, x] - v[z0, y1, x]) / 4
                    zx = (v[z1, y, x1] + v[z0, y, x0] - v[z1, y, x0] - v[z0, y, x1]) / 4
                steep, mean = gz * gz + gy * gy + gx * gx, (zz + yy + xx) / ndim
                a, b, c = (zz - mean if ndim == 3 else 0.0), yy - mean, xx - mean
                uneven = a * a + b * b + c * c + 2 * (zy * zy + zx * zx + yx * yx)
                along = a * gz * gz + b * gy * gy + c * gx * gx
                along += 2 * (zy * gz * gy + zx * gz * gx + yx * gy * gx)
                out[z, y, x, 0], out[z, y, x, 1], out[z, y, x, 2] = here, np.sqrt(steep), mean
                out[z, y, x, 3], out[z, y, x, 4] = np.sqrt(uneven), along / (steep + 1e-6)
                if ndim == 3:  # tells a sheet from a tube
                    det = a * (b * c - yx * yx) - zy * (zy * c - yx * zx) + zx * (zy * yx - b * zx)
                    out[z, y, x, 5] = det / (uneven + 1e-8)
                if out.shape[3] > ndim + 3:
                    o = out[z, y, x, ndim + 3 :]
                    o[0], o[1], o[2], o[3], o[4] = gy, gx, yy, xx, yx
                    o[5], o[6] = v[z, max(y - 3, 0), x] - here, v[z, min(y + 3, ny - 1), x] - here
                    o[7], o[8] = v[z, y, max(x - 3, 0)] - here, v[z, y, min(x + 3, nx - 1)] - here
                    if ndim == 3:
                        o[9], o[10], o[11], o[12] = gz, zz, zy, zx
                        o[13] = v[max(z - 3, 0), y, x] - here
                        o[14] = v[min(z + 3, nz - 1), y, x] - here


@kernel
def _gather(maps: Array, cells: Array, factor: float, slot: int, out: Array) -> None:
    nz, ny, nx, width = maps.shape
    for i in range(len(cells)):
        z0, z1, fz = bracket(cells[i, 0] * factor, nz)
        y0, y1, fy = bracket(cells[i, 1] * factor, ny)
        x0, x1, fx = bracket(cells[i, 2] * factor, nx)
        a, b, c, d = (1 - fy) * (1 - fx), (1 - fy) * fx, fy * (1 - fx), fy * fx
        for k in range(width):
            value = a * maps[z0, y0, x0, k] + b * maps[z0, y0, x1, k]
            value += c * maps[z0, y1, x0, k] + d * maps[z0, y1, x1, k]
            if fz > 0:
                far = a * maps[z1, y0, x0, k] + b * maps[z1, y0, x1, k]
                value += fz * (far + c * maps[z1, y1, x0, k] + d * maps[z1, y1, x1, k] - value)
            out[i, slot, k] = value


@kernel
def _compress(features: Array, channels: int) -> None:
    """Take each brightness relative to the next scale's, then even out faint and bright."""
    for i in range(len(features)):
        for slot in range(features.shape[1] - channels):
            if slot // channels != 1:
                features[i, slot, 0] -= features[i, slot + channels, 0]
    flat = features.reshape(-1)
    for i in range(len(flat)):
        flat[i] /= np.sqrt(abs(flat[i]) + np.float32(0.01))
