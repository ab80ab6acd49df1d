"""The kernel that gives the signed distance to placed templates. ``templates`` defines them."""

import numpy as np

from ..core.interpolation import interpolate_batch, split_positions
from ..core.runtime import Array, kernel

BASIS_WIDTH = 1.3
"""Of a radial function, in radii of the shape. Wide functions cannot imitate local damage."""
_MAX_INVERSION_ROUNDS, _INVERSION_TOLERANCE = 12, 0.3
"""A bend is inverted to this fraction of a step of the canonical grid."""
_BATCH = 128
"""Points that the kernel treats together, so that its loops are vectorised."""


@kernel
def template_distance(
    rows: Array,
    points: Array,
    out: Array,
    flat: Array,
    size: Array,
    origin: Array,
    step: float,
    members: Array,
    weights: Array,
    control_points: Array,
    bend: Array,
    inverse: Array,
    shift: Array,
    scale: Array,
) -> None:
    """Map ``points`` (rows, n, 3) into the canonical frame, and read the blended fields there."""
    goal = np.empty((3, _BATCH), np.float32)
    at = np.empty((3, _BATCH), np.float32)
    error = np.empty((3, _BATCH), np.float32)
    corner = np.empty(_BATCH, np.int64)
    values = np.empty(_BATCH, np.float32)
    one = np.float32(1)
    inverse_square_width = np.float32(BASIS_WIDTH**-2)
    for i in range(len(rows)):
        f = rows[i]
        for first in range(0, points.shape[1], _BATCH):
            count = min(_BATCH, points.shape[1] - first)
            part = points[i, first:]
            total = out[i, first:]
            for a in range(3):
                for p in range(count):
                    place = inverse[f, a, 0] * (part[p, 0] - shift[f, 0]) + inverse[f, a, 1] * (
                        part[p, 1] - shift[f, 1]
                    )
                    at[a, p] = goal[a, p] = place + inverse[f, a, 2] * (part[p, 2] - shift[f, 2])
            for _ in range(_MAX_INVERSION_ROUNDS):  # undo the bend by fixed-point iteration
                for a in range(3):
                    u, v, w = bend[f, 0, a], bend[f, 1, a], bend[f, 2, a]
                    for p in range(count):
                        error[a, p] = (
                            at[a, p] - goal[a, p] + at[0, p] * u + at[1, p] * v + at[2, p] * w
                        )
                for r in range(control_points.shape[1]):
                    u, v, w = (
                        control_points[f, r, 0],
                        control_points[f, r, 1],
                        control_points[f, r, 2],
                    )
                    for p in range(count):
                        dz, dy, dx = at[0, p] - u, at[1, p] - v, at[2, p] - w
                        below = one + (dz * dz + dy * dy + dx * dx) * inverse_square_width
                        values[p] = one / (below * below)
                    for a in range(0 if size[0] > 1 else 1, 3):
                        u = bend[f, 3 + r, a]
                        for p in range(count):
                            error[a, p] += values[p] * u
                unconverged = 0
                for a in range(3):
                    for p in range(count):
                        at[a, p] -= error[a, p]
                        unconverged += abs(error[a, p]) > _INVERSION_TOLERANCE * step
                if not unconverged:
                    break
            for p in range(count):
                values[p] = 0
            for a in range(3):
                u, v = origin[a], np.float32(size[a] - 1)
                for p in range(count):
                    at[a, p] = (at[a, p] - u) / np.float32(step)
                    values[p] = max(values[p], -at[a, p], at[a, p] - v)
            for p in range(count):  # beyond the grid, the distance goes on growing
                total[p] = values[p] * step * scale[f]
            split_positions(at, count, size, corner)
            for j in range(members.shape[1]):
                start = members[f, j] * size[0] * size[1] * size[2]
                interpolate_batch(flat, start, at, count, size, corner, values)
                for p in range(count):
                    total[p] += weights[f, j] * values[p]
