"""Patch classifiers: given a patch in the specimen's own frame, which landmark is here?

They play the part of the patch experts in a constrained local model (Cristinacce and Cootes, 2006).
"""

from functools import cache

import numpy as np

from ...appearance.boundary import patches
from ...appearance.pyramid import Pyramid
from ...core.interpolation import as_triples, unit_vectors
from ...core.runtime import Array
from ...shapes.alignment import rotation_matrices

_RINGS = {
    2: ((1, 6), (2, 10), (3.3, 14), (5, 16), (7.5, 16), (11, 16), (16, 12)),
    3: ((1, 6), (2.2, 18), (4, 26), (7, 26), (11, 14)),
}
"""The stencil: the radius of each ring, in sampling steps, and its number of samples."""
_SHARP_RADIUS = 2.2
"""Beyond it, the blur of a sample grows with its radius, as the gaps between samples do."""
_OFFSET_SIGMAS, _OFFSET_SHARES = (0.8, 2, 5, 12), (0.35, 0.35, 0.22, 0.08)
"""In sampling steps: how far training patches lie from a landmark, and how often."""
_ROTATION_JITTER, _SCALE_JITTER = 0.1, 0.1
"""The errors of pose that training imitates, in radians and in the logarithm of the size."""


@cache
def _stencil(ndim: int) -> Array:
    """The samples of a patch as (n, 4): an offset in z, y and x, and a blur as a pyramid level."""
    rows = [[0.0, 0, 0, 0]]
    cube = np.indices((3, 3, 3)).reshape(3, -1).T - 1.0
    cube = unit_vectors(cube[np.argsort(np.abs(cube).sum(1), kind="stable")][1:])
    for radius, count in _RINGS[ndim]:
        angles = (np.arange(count) + radius) * 2 * np.pi / count
        directions = (
            np.c_[np.zeros(count), np.sin(angles), np.cos(angles)] if ndim == 2 else cube[:count]
        )
        rows += [
            [*radius * direction, np.log2(max(radius / _SHARP_RADIUS, 1))]
            for direction in directions
        ]
    return np.array(rows, np.float32)


def patch_features(pyramid: Pyramid, positions: Array, rotations: Array, sampling: Array) -> Array:
    """Features at positions (n, ndim), in frames whose axes are the columns of ``rotations``."""
    ndim = positions.shape[1]
    frames = np.zeros((len(positions), 3, 3), np.float32)
    frames[:, 3 - ndim :] = as_triples(rotations.swapaxes(-1, -2))
    return patches(pyramid, positions, frames, sampling, _stencil(ndim))


def patch_samples(
    pyramid: Pyramid,
    points: Array,
    rotation: Array,
    sampling: float,
    count: int,
    random: np.random.Generator,
) -> tuple[Array, Array]:
    """Features of ``count`` patches around landmarks, and which each is on, (count, landmarks).

    A patch counts as on a landmark with a probability that falls off over one sampling step.
    """
    ndim = points.shape[1]
    sigma = sampling * random.choice(_OFFSET_SIGMAS, count, p=_OFFSET_SHARES)
    positions = random.choice(points, count) + sigma[:, None] * random.normal(size=(count, ndim))
    rotations = rotation @ rotation_matrices(
        random.normal(0, _ROTATION_JITTER, (count, 2 * ndim - 3))
    )
    sampling_steps = sampling * np.exp(random.normal(0, _SCALE_JITTER, count))
    distances = np.linalg.norm(positions[:, None] - points, axis=2) / sampling
    is_on = random.random(distances.shape) < np.exp(-0.5 * distances**2)
    return patch_features(pyramid, positions, rotations, sampling_steps), is_on
