"""Learned appearance of landmarks: from a patch in the specimen's own frame, which one is here?"""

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


@cache
def _taps(ndim: int) -> Array:
    """Rings of places to read, with the blur of each as a pyramid level."""
    rows = [[0.0, 0, 0, 0]]
    cube = np.indices((3, 3, 3)).reshape(3, -1).T - 1.0
    cube = unit_vectors(cube[np.argsort(np.abs(cube).sum(1), kind="stable")][1:])
    for radius, count in _RINGS[ndim]:
        angles = (np.arange(count) + radius) * 2 * np.pi / count
        directions = (
            np.c_[np.zeros(count), np.sin(angles), np.cos(angles)] if ndim == 2 else cube[:count]
        )
        rows += [[*radius * direction, np.log2(max(radius / 2.2, 1))] for direction in directions]
    return np.array(rows, np.float32)


def spots_at(pyramid: Pyramid, positions: Array, rotations: Array, sampling: Array) -> Array:
    """Features at positions (n, ndim), in frames whose axes are the columns of ``rotations``."""
    ndim = positions.shape[1]
    frames = np.zeros((len(positions), 3, 3), np.float32)
    frames[:, 3 - ndim :] = as_triples(rotations.swapaxes(-1, -2))
    return patches(pyramid, positions, frames, sampling, _taps(ndim))


def spot_lesson(
    pyramid: Pyramid,
    points: Array,
    rotation: Array,
    sampling: float,
    count: int,
    random: np.random.Generator,
) -> tuple[Array, Array]:
    """Places near landmarks and anywhere about them, with which landmarks each is on."""
    ndim = points.shape[1]
    spread = sampling * random.choice([0.8, 2, 5, 12], count, p=[0.35, 0.35, 0.22, 0.08])
    positions = random.choice(points, count) + spread[:, None] * random.normal(size=(count, ndim))
    rotations = rotation @ rotation_matrices(random.normal(0, 0.1, (count, 2 * ndim - 3)))
    sampling_steps = sampling * np.exp(random.normal(0, 0.1, count))
    apart = np.linalg.norm(positions[:, None] - points, axis=2) / sampling
    return spots_at(pyramid, positions, rotations, sampling_steps), random.random(
        apart.shape
    ) < np.exp(-0.5 * (apart / 1.0) ** 2)
