"""From what the shared search found to the first points of an active shape."""

from collections.abc import Sequence

import numpy as np

from ...appearance.pyramid import Pyramid
from ...core.runtime import Array
from ...shapes.alignment import rotation_matrices
from ...shapes.templates import Placements
from .fitting import Fitted, Fitter
from .model import AsmModel
from .pdm import pose_of


def first_points(model: AsmModel, placements: Sequence[Placements]) -> tuple[Array, bool]:
    """The anchors' points as the search placed them, and whether they are a mirror image."""
    points = np.concatenate(
        [fit.transform(own[fit.exemplar[0]]) for fit, own in zip(placements, model.anchored)]
    )
    if not model.has_outline or len(placements) > 1:
        return points, False
    return points, bool(np.linalg.det(placements[0].linear[0]) < 0)


def best_landmarks(
    model: AsmModel, pyramid: Pyramid, placements: list[Placements], points: Array, learned: bool
) -> Fitted:
    """The best of several ways to lay landmarks on what the search found, at the coarsest scale.

    The search sees only the landmarks' hull, which may fit as well when it is turned.
    """
    mean, centre = model.points.mean, points.mean(0)
    fitter = Fitter(model, pyramid, placements, False, learned)
    begun = [model.points.project(points)]
    posed = pose_of(mean, points, False)(mean) - centre
    if model.detector.classes[0].prior.max_rotation is None:
        if len(centre) == 2:
            own = np.linalg.eigh(np.cov(mean.T))[1], np.linalg.eigh(np.cov(points.T))[1]
            axes = own[1] * [np.linalg.det(own[0]) * np.linalg.det(own[1]), 1] @ own[0].T
            size = np.sqrt(points.var(0).sum() / mean.var(0).sum())
            rotations = rotation_matrices(np.arange(12)[:, None] * np.pi / 6) @ axes * size
            begun += list(mean @ rotations.transpose(0, 2, 1) + centre)
    else:
        begun += [centre + posed * size for size in (0.88, 1.12)]
    tried = [list(fitter.rounds(start, 0, {}, range(1)))[-1] for start in begun]
    return max(tried, key=lambda fitted: fitted.quality)
