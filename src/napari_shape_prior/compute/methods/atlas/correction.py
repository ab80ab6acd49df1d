"""Learn and correct the systematic errors of fusion (Wang et al., 2011).

For a pixel near a label's boundary, a classifier sees the image along the normal, the label's
probabilities along it, which label it is, and where in the template it lies.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from scipy.special import expit

from ...appearance.boundary import Probes, describe, sampling_step
from ...appearance.mlp import CHUNK, MLP
from ...appearance.pyramid import Pyramid
from ...core.filters import blur
from ...core.grid import Grid, bounds
from ...core.interpolation import gradient_at, sample, unit_vectors
from ...core.runtime import Array, floats, in_threads
from ...registration.transforms import Affine
from .posteriors import LabelPosteriors

RECIPE = "atlas-1"
"""Names the normalisation of the atlases, and the features of the correction."""

_ALONG = floats([-4, -2, -1, 1, 2, 4])
"""In sampling steps along the normal: where the label's probability is read."""
_MAX_LABELS = 64
"""The length of the one-hot code of a label. Further labels share its entries."""
_BAND_SIGMA, _BAND_RANGE = 1.3, (0.04, 0.96)
"""The band is where the probability, blurred by so many sampling steps, lies within this range."""
_NORMAL_JITTER, _SCALE_JITTER, _PLACE_JITTER = 0.15, 0.08, 0.05
"""Augmentation: standard deviations for a unit normal, a log step and a place in the template."""
_MAX_REPEATS = 4
"""A pixel is drawn about so many times at most, each time with other jitter."""


class BoundaryBand:
    """The pixels around one label's boundary that are open to correction."""

    def __init__(
        self,
        pyramid: Pyramid,
        posteriors: LabelPosteriors,
        index: int,
        grid: Grid,
        to_template: Affine,
        count: int,
    ) -> None:
        self.box, values = posteriors.parts[index]
        self._pyramid = pyramid
        self._index = index
        self._count = count
        self._to_template = to_template
        self._grid = grid.part(self.box)
        self._values = values.astype(np.float32)
        inside = self._values > 0.5
        edge = inside ^ ndimage.binary_erosion(inside, border_value=1)
        radius = inside.ndim * inside.sum() * grid.step.min() / max(edge.sum(), 1)  # as of a ball
        self._sampling = float(sampling_step(np.array(radius)))
        sigma = _BAND_SIGMA * self._sampling * grid.step.min() / grid.step
        self._smooth = blur(self._values, sigma)
        low, high = _BAND_RANGE
        self.pixels = np.argwhere(((self._smooth > low) & (self._smooth < high)) | edge)

    def features(self, pixels: Array, random: np.random.Generator | None = None) -> Array:
        """With ``random``, the features are augmented, for training."""
        pixels = pixels.astype(np.float32)
        grid = self._grid
        normals = unit_vectors(-gradient_at(self._smooth, pixels) / np.float32(grid.step))
        sampling = np.full(len(pixels), self._sampling)
        positions = grid.positions(pixels)
        place = np.c_[self._to_template(positions), normals]
        along = (
            pixels[:, None]
            + _ALONG[:, None] * np.float32(self._sampling / grid.step) * normals[:, None]
        )
        probabilities = np.c_[
            sample(self._values, pixels), sample(self._smooth, pixels), sample(self._values, along)
        ]
        if random:
            normals = unit_vectors(normals + random.normal(0, _NORMAL_JITTER, normals.shape))
            sampling *= np.exp(random.normal(0, _SCALE_JITTER, len(pixels)))
            place += random.normal(0, _PLACE_JITTER, place.shape)
        one_hot = np.zeros((len(pixels), min(self._count, _MAX_LABELS)), np.float32)
        one_hot[:, self._index % one_hot.shape[1]] = 1
        return np.c_[
            describe(self._pyramid, Probes(positions, normals, sampling, place)),
            probabilities,
            one_hot,
        ]


def boundary_bands(
    pyramid: Pyramid, posteriors: LabelPosteriors, grid: Grid, to_template: Affine, count: int
) -> Iterator[tuple[int, BoundaryBand]]:
    for index in posteriors.parts:
        band = BoundaryBand(pyramid, posteriors, index, grid, to_template, count)
        if len(band.pixels):
            yield index, band


def training_samples(
    band: BoundaryBand, truth: Array, max_count: int, random: np.random.Generator
) -> tuple[Array, Array]:
    """Features and classes for some pixels of a band, given where the label truly is."""
    pixels = random.choice(band.pixels, min(max_count, _MAX_REPEATS * len(band.pixels)))
    return band.features(pixels, random), truth[tuple((pixels + bounds(band.box)[0]).T)]


def corrected(
    network: MLP,
    weight: float,
    posteriors: LabelPosteriors,
    found: Iterator[tuple[int, BoundaryBand]],
) -> LabelPosteriors:
    """Move each probability near a boundary the share ``weight`` of the way to the network's."""
    parts = dict(posteriors.parts)
    for index, band in found:
        chunks = np.array_split(band.pixels, len(band.pixels) // CHUNK + 1)
        logits = np.concatenate(
            in_threads(lambda pixels, b=band: network(b.features(pixels))[:, 0], chunks)
        )
        values, pixels = parts[index][1].copy(), tuple(band.pixels.T)
        values[pixels] += weight * (expit(logits) - values[pixels])
        parts[index] = band.box, values
    total = np.zeros(posteriors.shape, np.float32)
    for box, values in parts.values():
        total[box] += values
    scaled = {
        k: (box, (v / np.maximum(total[box], 1)).astype(np.float16))
        for k, (box, v) in parts.items()
    }
    return LabelPosteriors(posteriors.shape, scaled)
