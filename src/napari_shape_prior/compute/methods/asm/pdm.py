"""The point distribution model (Cootes et al., 1995).

Generalised Procrustes analysis (Gower, 1975) aligns the specimens, and probabilistic PCA (Tipping
and Bishop, 1999) describes their variation.
"""

from dataclasses import dataclass

import numpy as np

from ...core.runtime import Array
from ...registration.transforms import Affine, similarity_between

_KEPT_VARIANCE = 0.995
_MAX_PROCRUSTES_ROUNDS, _PROCRUSTES_TOLERANCE = 50, 1e-10
_MIN_NOISE = 1e-14
"""A variance, which keeps the precision finite when the modes explain everything."""
_MAX_DEVIATIONS = 3
"""Plain projection bounds each mode's weight by so many of its standard deviations."""
_PROJECTION_ROUNDS, _COMPLETION_ROUNDS = 10, 20
"""Pose and shape are estimated in turn so many times."""


def centroid_size(points: Array) -> Array:
    """The root of the summed squared distances from the centroid, of (..., points, ndim)."""
    return np.sqrt(((points - points.mean(-2, keepdims=True)) ** 2).sum((-2, -1)))


def aligned_to(points: Array, mean: Array) -> Array:
    """Points centred, scaled to centroid size one, and turned to lie closest to a mean."""
    unit = (points - points.mean(0)) / centroid_size(points)
    return similarity_between(unit, mean - mean.mean(0), scaled=False)(unit)


def procrustes(specimens: Array) -> Array:
    """The Procrustes coordinates of (specimens, points, ndim). Their mean faces as they do."""
    aligned, mean = specimens, specimens[0]
    for _ in range(_MAX_PROCRUSTES_ROUNDS):
        aligned = np.array([aligned_to(points, mean) for points in specimens])
        mean, before = aligned.mean(0), mean
        if np.abs(mean - before).max() < _PROCRUSTES_TOLERANCE:
            break
    centred = specimens - specimens.mean(1, keepdims=True)
    facing = similarity_between(
        mean, (centred / centroid_size(centred)[:, None, None]).mean(0), scaled=False
    )
    return aligned @ facing.linear.T


@dataclass(frozen=True, eq=False)
class PointModel:
    """Shapes as ``mean + sum_k weight_k components[k]``, plus noise of variance ``noise``.

    ``components`` (modes, points, ndim) are orthonormal, and ``variances`` are their weights'.
    """

    mean: Array
    components: Array
    variances: Array
    noise: float

    @classmethod
    def fit(cls, aligned: Array, modes: int = 0) -> PointModel:
        """PCA of aligned shapes. Zero ``modes`` means as many as hold nearly all the variance."""
        mean = aligned.mean(0)
        _, singular, directions = np.linalg.svd(
            (aligned - mean).reshape(len(aligned), -1), full_matrices=False
        )
        variances = singular**2 / max(len(aligned) - 1, 1)
        enough = int(np.searchsorted(variances.cumsum(), _KEPT_VARIANCE * variances.sum())) + 1
        count = max(min(modes or enough, len(aligned) - 1, mean.size - 1), 1)
        largest = directions[np.arange(len(directions)), np.abs(directions).argmax(1)]
        directions *= np.sign(largest)[:, None]
        noise = max(float(variances[count:].sum()) / (mean.size - count), _MIN_NOISE)
        return cls(
            mean,
            directions[:count].reshape(count, *mean.shape),
            np.maximum(variances[:count], 2 * noise),
            noise,
        )

    @property
    def loadings(self) -> Array:
        """The W of probabilistic PCA, whose latent variables have unit variance."""
        return self.components * np.sqrt(self.variances - self.noise)[:, None, None]

    def weights(self, aligned: Array) -> Array:
        """The weights (..., modes) of aligned shapes (..., points, ndim)."""
        return np.tensordot(aligned - self.mean, self.components, ([-2, -1], [1, 2]))

    def shape(self, weights: Array) -> Array:
        """The shapes (..., points, ndim) with the given weights (..., k) of the first k modes."""
        return self.mean + np.tensordot(weights, self.components[: weights.shape[-1]], 1)

    def project(self, points: Array) -> Array:
        """Plain projection: align, bound each weight by 3 sqrt(variance), and go back."""
        shape = self.mean
        bound = _MAX_DEVIATIONS * np.sqrt(self.variances)
        for _ in range(_PROJECTION_ROUNDS):
            pose = similarity_between(shape, points)
            shape = self.shape(np.clip(self.weights(pose.inverse(points)), -bound, bound))
        return similarity_between(shape, points)(shape)

    def complete(self, points: Array) -> Array:
        """Fill in the points that are NaN with their posterior mean, in the pose of the others."""
        known = np.asarray(~np.isnan(points).any(1))
        if known.sum() < points.shape[1]:
            raise ValueError(
                f"Only {known.sum()} landmarks are placed. Place at least {points.shape[1]}."
            )
        shape = self.mean
        observed = np.nan_to_num(points)
        precision = known[:, None, None] * np.eye(points.shape[1]) / self.noise
        for _ in range(1 if known.all() else _COMPLETION_ROUNDS):
            pose = similarity_between(shape[known], points[known])
            shape = posed_posterior(
                self.mean, self.loadings, shape, pose.inverse(observed), precision
            )
        return np.where(known[:, None], points, pose(shape))


def posterior(loadings: Array, offsets: Array, precision: Array) -> tuple[Array, Array]:
    """The mean and precision of ``z ~ N(0, I)``, given noisy ``offsets = loadings . z``.

    ``precision`` (points, ndim, ndim) is that of each point's noise; zero for a missing point.
    With ``P`` those blocks, the precision is ``A = I + W' P W``, and the mean ``A^-1 W' P y``.
    """
    flat = loadings.reshape(len(loadings), -1)
    weighted = (loadings.transpose(1, 0, 2) @ precision).transpose(1, 0, 2).reshape(flat.shape)
    system = np.eye(len(flat)) + weighted @ flat.T
    return np.linalg.solve(system, weighted @ offsets.ravel()), system


def posed_posterior(
    mean: Array, loadings: Array, now: Array, observed: Array, precision: Array
) -> Array:
    """The most probable shape, when small changes in the pose of the shape ``now`` are free too."""
    count, ndim = mean.shape
    moves = [np.tile(axis, (count, 1)) / np.sqrt(count) for axis in np.eye(ndim)] + [now]
    for i, j in zip(*np.triu_indices(ndim, 1)):
        moves.append(np.zeros_like(now))
        moves[-1][:, i], moves[-1][:, j] = -now[:, j], now[:, i]
    basis = np.concatenate([loadings, moves])
    return mean + np.tensordot(posterior(basis, observed - mean, precision)[0], basis, 1)


def mirrored(points: Array) -> Array:
    return points * np.r_[np.ones(points.shape[-1] - 1), -1]


def pose_of(mean: Array, points: Array, mirror: bool) -> Affine:
    """The similarity from a mean to some points, with a reflection if ``mirror``."""
    if not mirror:
        return similarity_between(mean, points)
    pose = similarity_between(mirrored(mean), points)
    return Affine(mirrored(pose.linear), pose.shift)
