"""The profile model of Cootes et al. (1995): the gradient across each point, as a Gaussian."""

from dataclasses import dataclass

import numpy as np

from ...appearance.pyramid import DEPTH, Pyramid
from ...core.interpolation import sample
from ...core.runtime import Array

_ALONG = np.arange(-5, 6, dtype=np.float32)
"""The samples of a profile, in sampling steps."""
_MIN_CONTRAST = np.float32(0.02)
"""Of the intensity range. A flatter profile is not scaled up, since it is noise."""
_POINT_SHRINKAGE, _GLOBAL_SHRINKAGE = 0.3, 0.05
"""The shares of a point's own mean variance, and of that of all points, on the diagonal."""
_TAIL_EXPONENT, _BEST_EXPONENT = -3.0, -2.5
"""The likelihood has heavy tails, and is divided by most of that of the point's best match. So a
point that matches nothing well still has a preferred position, with a low weight."""


def profiles_at(pyramid: Pyramid, positions: Array, lines: Array, sampling: float) -> Array:
    """Normalised gradients (points, k, length) at k ``positions`` a point, (points, k, ndim).

    They run along each point's ``lines`` (points, lines, ndim): an outline has one, its normal,
    and a landmark has one for each axis. ``sampling`` is the length between two samples.
    """
    level = int(np.clip(np.log2(sampling / pyramid.grid.step[0]) + 1, 0, DEPTH))
    places = positions[:, :, None, None] + sampling * _ALONG[:, None] * lines[:, None, :, None]
    indices = pyramid.grid_of(level).indices(places)
    gradients = np.concatenate(
        [np.diff(sample(channel, indices)) for channel in pyramid.levels[level]], -1
    )
    gradients = gradients.reshape(*positions.shape[:2], -1)
    return gradients / (np.abs(gradients).sum(-1, keepdims=True) + _MIN_CONTRAST)


@dataclass(frozen=True, eq=False)
class Profiles:
    """For each scale and point, the mean profile and the inverse of its covariance."""

    mean: Array
    precision: Array

    @classmethod
    def fit(cls, profiles: Array) -> Profiles:
        """From (specimens, scales, points, length). Specimens are few, so covariances shrink."""
        mean = profiles.mean(0)
        covariance = np.einsum("nspi,nspj->spij", profiles - mean, profiles - mean) / len(profiles)
        length = profiles.shape[3]
        variance = np.trace(covariance, axis1=2, axis2=3)[..., None, None] / length
        ridge = _POINT_SHRINKAGE * variance + _GLOBAL_SHRINKAGE * variance.mean() + 1e-7
        shrunk = covariance + ridge * np.eye(length)
        return cls(mean.astype(np.float32), np.linalg.inv(shrunk).astype(np.float32))

    def likelihood(self, scale: int, profiles: Array) -> Array:
        """From 0 to 1, by the Mahalanobis distance of profiles (points, k, length)."""
        off = profiles - self.mean[scale][:, None]
        squares = (off @ self.precision[scale] * off).sum(-1) / profiles.shape[-1]
        best = squares.min(1, keepdims=True)
        return (1 + squares) ** _TAIL_EXPONENT / (1 + best) ** _BEST_EXPONENT
