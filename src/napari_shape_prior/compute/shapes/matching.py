"""Fit templates to outlines that are already known: sketches, basins and moving contours."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from ..core.runtime import Array
from .alignment import angle_of
from .distance import SignedDistance
from .fitting import refine
from .templates import Placements, Templates


def fit_outlines(
    placements: Placements, shapes: Sequence[SignedDistance], reaches: Sequence[float]
) -> Placements:
    """Refine each fit towards the boundary of its shape, heeding ``reaches`` of its depth."""

    def observe(now: Placements, _: Array) -> tuple[Array, Array]:
        offset = -np.array([shape.at(boundary) for shape, boundary in zip(shapes, now.boundary)])
        return offset, np.ones_like(offset)

    return refine(
        placements,
        observe,
        [np.maximum(r * placements.inradius, 0.02 * placements.scale) for r in reaches],
    )


def match_templates(
    templates: Templates, shapes: Sequence[SignedDistance], max_rotation: float | None
) -> Placements:
    """For each shape, the coarse template that lies closest once their principal axes agree."""
    ndim, count = templates.ndim, templates.coarse
    flips = np.array(list(product((1, -1), repeat=ndim)))[:, None, None]
    theirs = np.linalg.eigh([np.cov(shape.interior.T, ddof=0) for shape in shapes])[1]
    boundary = templates.points.boundary[:count, :24]
    ours = np.linalg.eigh(np.einsum("tpi,tpj->tij", boundary, boundary))[1]
    exemplars, linears = [], []
    for shape, axes in zip(shapes, theirs):
        rotations = (axes * flips) @ ours.transpose(0, 2, 1)
        if max_rotation is not None:
            allowed = (np.linalg.det(rotations) > 0) & (angle_of(rotations) < max_rotation + 0.2)
            rotations[~allowed] = np.eye(ndim)
        linear = (shape.radius * rotations).astype(np.float32)
        apart = (shape.at(boundary @ linear.swapaxes(2, 3) + np.float32(shape.centre)) ** 2).sum(2)
        flip, exemplar = divmod(int(apart.argmin()), count)
        exemplars.append(exemplar)
        linears.append(linear[flip, exemplar])
    centres = np.array([shape.centre for shape in shapes])
    placed = templates.place(np.array(exemplars), np.array(linears), centres)
    return fit_outlines(placed, shapes, (1.0, 0.5, 0.3))
