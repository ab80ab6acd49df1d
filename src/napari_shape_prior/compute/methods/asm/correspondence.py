"""Corresponding points on masks, by registering one template to each."""

import numpy as np

from ...core.runtime import Array, in_threads
from ...registration.dense import register_dense
from ...registration.texture import Level, pyramid_steps
from ...registration.transforms import Affine
from ...shapes.distance import SignedDistance, reinitialise
from ...shapes.templates import Templates
from .mesh import mesh_of, onto_boundary, smoothing_matrix

_MIN_KEPT_VOLUME = 0.93
"""A mean shape that keeps less of the examples' volume has lost a thin part."""
_COARSEST_POINTS = 8
"""Grid points across the coarsest level of the registration."""
_SATURATION = 4
"""In steps of a level. Distances saturate there, so that only the boundary is registered."""
_STIFFNESS = 1.2
_SMOOTHING_ROUNDS = 3
"""Points that ran together spread out again, as their displacements are smoothed."""


def corresponding(templates: Templates) -> tuple[Array, Array]:
    """Points (examples, points, ndim) on each example in the canonical frame, and their faces.

    The template is the mean shape, or the most typical example where averaging erases parts.
    """
    fields, grid = templates.fields, templates.grid
    mean = fields.mean(0)
    if (mean < 0).sum() < _MIN_KEPT_VOLUME * (fields < 0).sum() / len(fields):
        mean = fields[templates.exemplars[0]]
    template = SignedDistance(reinitialise(mean, grid.step), grid)
    points, faces = mesh_of(template)
    steps = pyramid_steps(grid, fields[0].size, _COARSEST_POINTS)
    smooth = smoothing_matrix(faces, len(points))

    def pyramid(field: Array) -> list[Level]:
        return [
            Level(np.tanh(field / np.float32(_SATURATION * step)), grid).coarser(step)
            for step in steps
        ]

    fixed = pyramid(template.phi)
    identity = Affine.identity(templates.ndim)

    def warped_points(field: Array) -> Array:
        shape = SignedDistance(field, grid)
        moved = onto_boundary(
            shape, register_dense(fixed, pyramid(field), identity, _STIFFNESS)[0](points)
        )
        for _ in range(_SMOOTHING_ROUNDS):
            moved = onto_boundary(shape, points + smooth @ (moved - points))
        return moved

    return np.array(in_threads(warped_points, fields)), faces
