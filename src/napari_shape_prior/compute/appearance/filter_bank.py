"""Region appearance from a bank of Gaussian derivatives and a small perceptron.

It needs no pretrained encoder and trains in seconds, but it sees less context than the network,
and cannot tell a hidden pixel from background.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from ..core.archive import Archive
from ..core.filters import pyramid_step
from ..core.grid import Box
from ..core.image import Image
from ..core.interpolation import as_triples, as_volume, bracket, resample
from ..core.progress import Progress, Solver
from ..core.runtime import Array, in_threads, kernel
from .mlp import CHUNK, MLP
from .prediction import MAX_LOGIT, Prediction
from .pyramid import Pyramid

RECIPE = "filter-bank-1"
"""Names all that gives saved weights their meaning: the normalisation, pyramid and features."""

_SCALES = 5
_CONTEXT = 40
"""The reach of the widest filter, in pixels of the finest pyramid level that is used."""
_COARSE_STRIDE = 3
_SURE_BACKGROUND, _SURE_CORE = -4, 5
"""Logits beyond which a pixel of the coarse pass is not looked at again."""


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

    def hessian_magnitude(self) -> Array:
        """How much structure each pixel shows: the places where a classifier can go wrong."""
        channels = len(self._levels[0])
        fine = sum(derived[..., 3] for derived, _ in self._maps[channels : 2 * channels])
        fine = np.reshape(fine, self._levels[1].shape[1:])
        origin = np.zeros(fine.ndim)
        return resample(fine, origin, origin + 1 / self._steps[1], self.grid.shape) ** 1.5

    def at(self, indices: Array, gain: Array | None = None, offset: Array | None = None) -> Array:
        """Features (n, f) at ``indices``, each as if the intensity were ``gain * it + offset``."""
        out = np.empty((len(indices), len(self._maps), self._width), np.float32)
        triples = as_triples(indices)
        for slot, (derived, factor) in enumerate(self._maps):
            _gather(derived, triples, factor, slot, out)
        if gain is not None and offset is not None:
            out *= gain[:, None, None]
            out[:, :, 0] += offset[:, None]
        _compress(out, len(self._levels[0]))
        return out.reshape(len(indices), -1)


@dataclass(frozen=True, eq=False)
class FilterBank:
    """The ``mlp`` gives two logits for each class: inside, then core.

    ``step`` is the pyramid's finest, in the model's pixels. See ``Features`` for the rest.
    """

    mlp: MLP
    step: float
    first: int
    oriented: bool

    @property
    def context(self) -> float:
        return _CONTEXT * self.step * pyramid_step(self.first)

    def with_intensity_range(self, image: Image, box: Box) -> Image:
        """Filters take the image's own percentiles."""
        return image

    def predict(self, image: Image, box: Box, pyramid: Pyramid, device: str) -> Solver[Prediction]:
        """A coarse pass settles the places that are clearly background or core."""
        yield Progress("Classifying the pixels", 0)
        features = Features(pyramid, self.first, self.oriented)
        shape, ndim = features.grid.shape, len(features.grid.shape)
        coarse_shape = tuple((n - 1) // _COARSE_STRIDE + 2 for n in shape)
        indices = np.indices(coarse_shape, np.float32).reshape(ndim, -1).T * _COARSE_STRIDE
        coarse = self._evaluate(features, indices).T.reshape(-1, *coarse_shape)
        unsure = ((coarse[::2] > _SURE_BACKGROUND) & (coarse[1::2] < _SURE_CORE)).any(0)
        first, step = np.zeros(ndim), np.full(ndim, 1 / _COARSE_STRIDE)
        maps = np.array([resample(values, first, step, shape) for values in coarse])
        closer: Any = np.nonzero(
            resample(ndimage.binary_dilation(unsure), first, step, shape) > 0.4
        )
        maps[(slice(None), *closer)] = self._evaluate(features, np.transpose(closer)).T
        return Prediction(features.grid, maps[::2], maps[1::2])

    def write(self, archive: Archive) -> None:
        archive.put(recipe=RECIPE, step=self.step, first=self.first, oriented=self.oriented)
        self.mlp.write(archive)

    @classmethod
    def read(cls, archive: Archive, classes: int) -> FilterBank:
        archive.check_recipe(RECIPE)
        return cls(
            MLP.read(archive, 2 * classes),
            archive.number("step"),
            archive.integer("first"),
            archive.flag("oriented"),
        )

    def _evaluate(self, features: Features, indices: Array) -> Array:
        parts = np.array_split(indices, len(indices) // CHUNK + 1)
        if not len(indices):
            return np.empty((0, len(self.mlp.biases[-1])), np.float32)
        found = in_threads(lambda part: self.mlp(features.at(part)), parts)
        return np.clip(np.concatenate(found), -MAX_LOGIT, MAX_LOGIT)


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
def _gather(maps: Array, indices: Array, factor: float, slot: int, out: Array) -> None:
    nz, ny, nx, width = maps.shape
    for i in range(len(indices)):
        z0, z1, fz = bracket(indices[i, 0] * factor, nz)
        y0, y1, fy = bracket(indices[i, 1] * factor, ny)
        x0, x1, fx = bracket(indices[i, 2] * factor, nx)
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
