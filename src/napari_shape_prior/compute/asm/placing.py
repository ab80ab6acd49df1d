"""From what the shared search found to the first points of an active shape."""

from collections.abc import Sequence

import numpy as np

from ..appearance.scene import Scene
from ..runtime import Array
from ..shapes.pose import turn
from ..shapes.templates import Fits
from .fitting import Fitted, Fitter
from .model import AsmModel
from .pdm import pose_of


def first_points(model: AsmModel, fits: Sequence[Fits]) -> tuple[Array, bool]:
    """The anchors' points as the search placed them, and whether they are a mirror image."""
    points = np.concatenate(
        [fit.carry(own[fit.anchor[0]]) for fit, own in zip(fits, model.anchored)]
    )
    if not model.has_outline or len(fits) > 1:
        return points, False
    return points, bool(np.linalg.det(fits[0].linear[0]) < 0)


def best_landmarks(
    model: AsmModel, scene: Scene, fits: list[Fits], points: Array, learned: bool
) -> Fitted:
    """The best of several ways to lay landmarks on what the search found, at the coarsest scale.

    The search sees only the landmarks' hull, which may fit as well when it is turned.
    """
    mean, centre = model.points.mean, points.mean(0)
    fitter = Fitter(model, scene, fits, False, learned)
    begun = [model.points.project(points)]
    posed = pose_of(mean, points, False)(mean) - centre
    if model.finder.families[0].manifold.tilt is None:
        if len(centre) == 2:
            own = np.linalg.eigh(np.cov(mean.T))[1], np.linalg.eigh(np.cov(points.T))[1]
            axes = own[1] * [np.linalg.det(own[0]) * np.linalg.det(own[1]), 1] @ own[0].T
            size = np.sqrt(points.var(0).sum() / mean.var(0).sum())
            rotations = turn(np.arange(12)[:, None] * np.pi / 6) @ axes * size
            begun += list(mean @ rotations.transpose(0, 2, 1) + centre)
    else:
        begun += [centre + posed * size for size in (0.88, 1.12)]
    tried = [list(fitter.rounds(start, 0, {}, range(1)))[-1] for start in begun]
    return max(tried, key=lambda fitted: fitted.quality)
