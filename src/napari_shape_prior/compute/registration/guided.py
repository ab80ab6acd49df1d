"""Find a pose from guides: maps that say where each class of structures probably is."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ..core.runtime import Array
from ..shapes.alignment import orientations
from .linear import best_refined
from .texture import Level
from .transforms import Affine, warp

_ROTATION_STEP = {2: 0.2, 3: 0.5}
_POINTS = 150
"""Of each class. Rotations are ranked by the probability that these land on."""
_REFINED_ROTATIONS = 4
_MIN_PART = 0.2
"""Of the largest part of the structures. Smaller ones may be false finds, and are passed over."""
_SCALES = (0.55, 1.8)
"""For the first scale along each axis. Beyond them, too much or too little has been found."""


def register_by_guides(
    fixed: Sequence[Level], moving: Sequence[Level]
) -> tuple[Affine, float] | None:
    """The affine transform between two pyramids with guides, and the correlation of their images.

    The structures' centres and sizes are brought together, and all rotations are tried around
    them. The best few, and no rotation, are refined. None if the moving guides show nothing.
    """
    first, other = fixed[-1], moving[-1]
    rotations = orientations(first.values.ndim, _ROTATION_STEP[first.values.ndim])
    rotations = rotations[np.linalg.det(rotations) > 0]
    points = [_spread(first.grid.positions(np.argwhere(g > g.max() / 2))) for g in first.guides]
    starts: list[Affine] = []
    centre, covariance = _bodies(first)[0]
    for place, spread in _bodies(other):
        turned = np.einsum("rij,jk,rik->ri", rotations, covariance, rotations)
        linear = np.clip(np.sqrt(spread.diagonal() / turned), *_SCALES)[..., None] * rotations
        scores = sum(
            warp(guide, other.grid, (own - centre) @ linear.swapaxes(1, 2) + place).mean(1)
            for own, guide in zip(points, other.guides)
            if len(own)
        )
        best = {0, *np.argsort(scores)[-_REFINED_ROTATIONS:].tolist()}
        starts += [Affine(linear[k], place - linear[k] @ centre) for k in sorted(best)]
    return best_refined(fixed, moving, "affine", starts) if starts else None


def _spread(points: Array) -> Array:
    return points[:: len(points) // _POINTS + 1]


def _bodies(level: Level) -> list[tuple[Array, Array]]:
    """The centre and covariance of the structures' large parts, and of the largest of several."""
    total = np.sum(level.guides, 0)
    parts, count = ndimage.label(total > min(total.max(), 1) / 2)
    if not count:
        return []
    sizes = np.bincount(parts.ravel())
    sizes[0] = 0
    large, bodies = sizes >= _MIN_PART * sizes.max(), []
    for chosen in (large, sizes == sizes.max())[: 1 + (large.sum() > 1)]:
        positions = level.grid.positions(np.argwhere(chosen[parts]))
        within_pixel = np.diag(level.grid.step**2 / 12)
        bodies.append((positions.mean(0), np.cov(positions.T, ddof=0) + within_pixel))
    return bodies
