"""Fit templates to outlines that are already known: sketches, basins and moving contours."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from ..runtime import Array
from ..shapes.distance import Shape
from ..shapes.pose import angle_of
from ..shapes.templates import Fits, Templates
from .refine import refine


def fit_outlines(fits: Fits, shapes: Sequence[Shape], reaches: Sequence[float]) -> Fits:
    """Refine each fit towards the boundary of its shape, heeding ``reaches`` of its depth."""

    def observe(now: Fits, _: Array) -> tuple[Array, Array]:
        offset = -np.array([shape.at(rim) for shape, rim in zip(shapes, now.rim)])
        return offset, np.ones_like(offset)

    return refine(fits, observe, [np.maximum(r * fits.depth, 0.02 * fits.scale) for r in reaches])


def likest(templates: Templates, shapes: Sequence[Shape], tilt: float | None) -> Fits:
    """For each shape, the coarse template that lies closest once their principal axes agree."""
    ndim, count = templates.ndim, templates.coarse
    flips = np.array(list(product((1, -1), repeat=ndim)))[:, None, None]
    theirs = np.linalg.eigh([np.cov(shape.interior.T, ddof=0) for shape in shapes])[1]
    rim = templates.anatomy.rim[:count, :24]
    ours = np.linalg.eigh(np.einsum("tpi,tpj->tij", rim, rim))[1]
    anchors, linears = [], []
    for shape, axes in zip(shapes, theirs):
        rotations = (axes * flips) @ ours.transpose(0, 2, 1)
        if tilt is not None:
            allowed = (np.linalg.det(rotations) > 0) & (angle_of(rotations) < tilt + 0.2)
            rotations[~allowed] = np.eye(ndim)
        linear = (shape.radius * rotations).astype(np.float32)
        apart = (shape.at(rim @ linear.swapaxes(2, 3) + np.float32(shape.centre)) ** 2).sum(2)
        flip, anchor = divmod(int(apart.argmin()), count)
        anchors.append(anchor)
        linears.append(linear[flip, anchor])
    centres = np.array([shape.centre for shape in shapes])
    placed = templates.place(np.array(anchors), np.array(linears), centres)
    return fit_outlines(placed, shapes, (1.0, 0.5, 0.3))
