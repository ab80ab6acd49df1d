"""Corresponding points on masks, by registering one template to each."""

import numpy as np

from ...core.runtime import Array, in_threads
from ...registration.dense import register_dense
from ...registration.texture import Level, cells_for
from ...registration.transforms import Affine
from ...shapes.distance import SignedDistance, reinitialise
from ...shapes.templates import Templates
from .mesh import averaging, mesh_of, onto


def corresponding(templates: Templates) -> tuple[Array, Array]:
    """Points (examples, points, ndim) on each example in the canonical frame, and their faces.

    The template is the mean shape, or the most typical example where averaging erases parts.
    """
    fields, grid = templates.fields, templates.grid
    mean = fields.mean(0)
    if (mean < 0).sum() < 0.93 * (fields < 0).sum() / len(fields):
        mean = fields[templates.exemplars[0]]
    template = SignedDistance(reinitialise(mean, grid.step), grid)
    points, faces = mesh_of(template)
    cells, smooth = cells_for(grid, fields[0].size, 8), averaging(faces, len(points))

    def pyramid(field: Array) -> list[Level]:
        return [Level(np.tanh(field / np.float32(4 * cell)), grid).coarser(cell) for cell in cells]

    fixed, still = pyramid(template.phi), Affine(np.eye(templates.ndim), np.zeros(templates.ndim))

    def carry(field: Array) -> Array:
        shape = SignedDistance(field, grid)
        moved = onto(shape, register_dense(fixed, pyramid(field), still, 1.2)[0](points))
        for _ in range(3):  # points that ran together spread out again
            moved = onto(shape, points + smooth @ (moved - points))
        return moved

    return np.array(in_threads(carry, fields)), faces
