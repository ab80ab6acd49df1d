"""The classic profile model: the brightness gradient across each point, as a Gaussian."""

from dataclasses import dataclass

import numpy as np

from ...appearance.pyramid import DEPTH, Pyramid
from ...core.interpolation import sample
from ...core.runtime import Array

_ALONG = np.arange(-5, 6, dtype=np.float32)


def profiles_at(pyramid: Pyramid, positions: Array, lines: Array, sampling: float) -> Array:
    """Normalised gradients along each point's ``lines`` (points, lines, ndim), at its ``positions``
    (points, tries, ndim). An outline has one line, its normal; a landmark has one for each axis."""
    level = int(np.clip(np.log2(sampling / pyramid.grid.step[0]) + 1, 0, DEPTH))
    places = positions[:, :, None, None] + sampling * _ALONG[:, None] * lines[:, None, :, None]
    cells = pyramid.grid_of(level).indices(places)
    slopes = np.concatenate(
        [np.diff(sample(channel, cells)) for channel in pyramid.levels[level]], -1
    )
    slopes = slopes.reshape(*positions.shape[:2], -1)
    return slopes / (np.abs(slopes).sum(-1, keepdims=True) + np.float32(0.02))


@dataclass(frozen=True, eq=False)
class Profiles:
    """For each scale and point, the mean profile and the inverse of its covariance."""

    mean: Array
    precision: Array

    @classmethod
    def fit(cls, seen: Array) -> "Profiles":
        """From (specimens, scales, points, length). Specimens are few, so covariances shrink."""
        mean = seen.mean(0)
        covariance = np.einsum("nspi,nspj->spij", seen - mean, seen - mean) / len(seen)
        level = np.trace(covariance, axis1=2, axis2=3)[..., None, None] / seen.shape[3]
        shrunk = covariance + (0.3 * level + 0.05 * level.mean() + 1e-7) * np.eye(seen.shape[3])
        return cls(mean.astype(np.float32), np.linalg.inv(shrunk).astype(np.float32))

    def likelihood(self, scale: int, seen: Array) -> Array:
        """From 0 to 1, by the Mahalanobis distance of profiles (points, tries, length)."""
        off = seen - self.mean[scale][:, None]
        squares = (off @ self.precision[scale] * off).sum(-1) / seen.shape[-1]
        return (1 + squares) ** -3.0 / (1 + squares.min(1, keepdims=True)) ** -2.5
