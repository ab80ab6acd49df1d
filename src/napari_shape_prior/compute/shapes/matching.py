"""Fit templates to outlines that are already known: drawn starts, proposals and contours."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from ..core.runtime import Array
from .alignment import angle_of
from .distance import SignedDistance
from .fitting import refine
from .templates import Placements, Templates

type Weighting = Callable[[Array], Array]
"""For positions (..., ndim), how much an outline counts there, from 0 to 1."""

ROTATION_SLACK = 0.2
"""In radians: how much further than any example an upright shape may be turned."""
FIRST_REACHES = (1.0, 0.5, 0.3)
"""In inradii: for a template that has only been placed roughly."""
_MIN_REACH = 0.02
"""Of a shape's radius, so that very thin shapes can still move."""
_COMPARED_POINTS = 24
"""Boundary points of a template that are enough to rank the templates."""


def fit_outlines(
    placements: Placements,
    shapes: Sequence[SignedDistance],
    reaches: Sequence[float],
    weighting: Weighting | None = None,
    bend_scale: float = 1.0,
) -> Placements:
    """Refine each placement towards the boundary of its shape, one step for each of ``reaches``.

    Differences larger than a reach, in inradii, are largely ignored.
    For ``bend_scale`` see ``refine``.
    """

    def observe(now: Placements, _: Array) -> tuple[Array, Array]:
        offset = -np.array([shape.at(boundary) for shape, boundary in zip(shapes, now.boundary)])
        return offset, np.ones_like(offset) if weighting is None else weighting(now.boundary)

    lengths = [np.maximum(r * placements.inradius, _MIN_REACH * placements.scale) for r in reaches]
    return refine(placements, observe, lengths, bend_scale)


def match_templates(
    templates: Templates,
    shapes: Sequence[SignedDistance],
    max_rotation: float | None,
    weighting: Weighting | None = None,
) -> Placements:
    """For each shape, the coarse template that lies closest once their principal axes agree."""
    ndim, count = templates.ndim, templates.coarse
    flips = np.array(list(product((1, -1), repeat=ndim)))[:, None, None]
    shape_axes = np.linalg.eigh([np.cov(shape.interior.T, ddof=0) for shape in shapes])[1]
    boundary = templates.points.boundary[:count, :_COMPARED_POINTS]
    template_axes = np.linalg.eigh(np.einsum("tpi,tpj->tij", boundary, boundary))[1]
    exemplars, linears = [], []
    for shape, axes in zip(shapes, shape_axes):
        rotations = (axes * flips) @ template_axes.transpose(0, 2, 1)
        if max_rotation is not None:
            proper = np.linalg.det(rotations) > 0
            allowed = proper & (angle_of(rotations) < max_rotation + ROTATION_SLACK)
            rotations[~allowed] = np.eye(ndim)
        linear = (shape.radius * rotations).astype(np.float32)
        misfit = (shape.at(boundary @ linear.swapaxes(2, 3) + np.float32(shape.centre)) ** 2).sum(2)
        flip, exemplar = divmod(int(misfit.argmin()), count)
        exemplars.append(exemplar)
        linears.append(linear[flip, exemplar])
    centres = np.array([shape.centre for shape in shapes])
    placed = templates.place(np.array(exemplars), np.array(linears), centres)
    return fit_outlines(placed, shapes, FIRST_REACHES, weighting)
