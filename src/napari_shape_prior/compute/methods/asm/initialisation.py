"""Initialise an active shape from the templates that the detector placed."""

from collections.abc import Sequence

import numpy as np

from ...core.runtime import Array
from ...shapes.alignment import rotation_matrices
from ...shapes.templates import Placements
from .fitting import Fitted, Fitter
from .model import AsmModel
from .pdm import pose_of

_ROTATIONS = 12
"""Tried on landmarks that may face any way. The coarsest scale closes the gaps between them."""
_SIZES = (0.88, 1.12)
"""Tried on upright landmarks, relative to the size that the detector found."""


def first_points(model: AsmModel, placements: Sequence[Placements]) -> tuple[Array, bool]:
    """The exemplars' points (points, ndim) as they were placed, and whether they are mirrored."""
    points = np.concatenate(
        [
            placed.transform(own[placed.exemplar[0]])
            for placed, own in zip(placements, model.exemplar_points)
        ]
    )
    if not model.has_outline or len(placements) > 1:
        return points, False
    return points, bool(np.linalg.det(placements[0].linear[0]) < 0)


def best_landmarks(fitter: Fitter, points: Array) -> Fitted:
    """The best of several ways to lay landmarks on what the search found, at the coarsest scale.

    The search sees only the landmarks' hull, which may fit as well when it is turned.
    """
    model = fitter.model
    mean, centre = model.points.mean, points.mean(0)
    candidates = [model.points.project(points)]
    posed = pose_of(mean, points, False)(mean) - centre
    if model.detector.classes[0].prior.max_rotation is None:
        if len(centre) == 2:
            mean_axes, own_axes = (np.linalg.eigh(np.cov(p.T))[1] for p in (mean, points))
            handedness = np.linalg.det(mean_axes) * np.linalg.det(own_axes)
            axes = own_axes * [handedness, 1] @ mean_axes.T
            size = np.sqrt(points.var(0).sum() / mean.var(0).sum())
            angles = np.arange(_ROTATIONS)[:, None] * 2 * np.pi / _ROTATIONS
            rotations = rotation_matrices(angles) @ axes * size
            candidates += list(mean @ rotations.transpose(0, 2, 1) + centre)
    else:
        candidates += [centre + posed * size for size in _SIZES]
    tried = [list(fitter.rounds(start, 0, {}, range(1)))[-1] for start in candidates]
    return max(tried, key=lambda fitted: fitted.quality)
