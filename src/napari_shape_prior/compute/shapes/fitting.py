"""Move, blend and bend placed templates until their boundaries lie where they are seen."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from ..core.runtime import Array, floats, in_threads, kernel, routine
from .alignment import rotation_matrices
from .templates import Placements

Observer: TypeAlias = Callable[[Placements, Array], tuple[Array, Array]]
"""Given fits and how far each may look: per rim point, the boundary's offset and its weight."""

TICKS = np.linspace(-1, 1, 9, dtype=np.float32)
"""Where along a normal an observer looks, as fractions of its reach."""

_INDEPENDENT_POINTS = {2: 24, 3: 80}
_NEARNESS = np.exp(-(TICKS**2))
_STRAIN = 0.08
_BLEND = 0.6


def peak(inside: Array, reach: Array, balloon: float = 0.2) -> tuple[Array, Array]:
    """The offset and weight of the boundary, where profiles fall from 1 to 0.

    ``inside`` is (fits, k, points): at ``TICKS``, and perhaps one more at each end. A profile that
    stays high or low still says which way the boundary lies, with the weight ``balloon``.
    """
    offset, weight = np.empty((2, len(inside), inside.shape[2]), np.float32)
    _peak(np.ascontiguousarray(inside, np.float32), float(balloon), offset, weight)
    return offset * floats(reach)[:, None], weight


@kernel
def _peak(inside: Array, balloon: float, offset: Array, weight: Array) -> None:
    count, last = len(TICKS), inside.shape[1] - 1
    spare, likelihood = (last + 1 - count) // 2, np.empty(len(TICKS), np.float32)
    for f in range(len(inside)):
        for p in range(inside.shape[2]):
            best, strength = 0, 0.0
            for k in range(count):
                step = max(
                    inside[f, max(k + spare - 1, 0), p] - inside[f, min(k + spare + 1, last), p], 0
                )
                likelihood[k] = step * step * _NEARNESS[k]
                if k == 0 or likelihood[k] > likelihood[best]:
                    best, strength = k, step
            moment, total = 0.0, 1e-9
            for k in range(max(best - 1, 0), min(best + 2, count)):
                moment, total = moment + likelihood[k] * TICKS[k], total + likelihood[k]
            side = 2 * inside[f, last // 2, p] - 1
            blind = balloon * max(1 - 3 * strength, 0) * side * side
            weight[f, p] = strength + blind + 1e-6
            offset[f, p] = moment / total + blind / weight[f, p] * (side - moment / total)


def refine(
    placements: Placements,
    observe: Observer,
    reaches: Iterable[Array],
    give: float = 1.0,
    batch_size: int = 0,
) -> Placements:
    """One Gauss-Newton step for each reach, which should shrink from step to step.

    Each step minimises, over the pose and the deformation::

        sum_k weight_k * cauchy(normal_k . move_k - offset_k) + |deformation / spread|^2

    The Cauchy loss lets hidden parts and attached debris go unheeded. ``give`` scales the
    spread of the bends.
    """
    table = np.array(list(reaches), np.float32).reshape(-1, len(placements))

    def batch(rows: slice) -> Placements:
        part = placements[rows]
        for reach in table[:, rows]:
            offset, weight = observe(part, reach)
            part = _step(part, offset / part.scale[:, None], weight, reach / part.scale, give)
        return part

    size = batch_size or len(placements)
    return Placements.join(
        in_threads(batch, [slice(k, k + size) for k in range(0, len(placements), size)])
    )


def _step(
    placements: Placements, offset: Array, weight: Array, reach: Array, give: float
) -> Placements:
    templates, points = placements.templates, placements.templates.points
    boundary, normals = map(
        np.ascontiguousarray, (placements.canonical_boundary, placements.canonical_normals)
    )
    count, point_count, ndim = boundary.shape
    angles, pose = 2 * ndim - 3, 3 * ndim - 2
    bend_spread = np.full(points.boundary_basis.shape[2], templates.flexibility * give + 1e-4)
    bend_spread[:ndim] = _STRAIN * give + 1e-4
    blends = placements.blend.shape[1]
    spreads = np.empty((count, pose + blends + ndim * len(bend_spread)), np.float32)
    spreads[:, :pose], spreads[:, pose + blends :] = 0.5, np.tile(bend_spread, ndim)
    spreads[:, pose : pose + blends] = _BLEND * points.blendable[placements.exemplar]
    change = np.zeros_like(spreads)
    change[:, pose:] = np.concatenate(
        [placements.blend, placements.bend.transpose(0, 2, 1).reshape(count, -1)], 1
    )
    weight = floats(weight * (_INDEPENDENT_POINTS[ndim] / point_count))
    given = (
        placements.exemplar.astype(np.int64),
        points.differences,
        points.boundary_basis,
        floats(boundary),
        floats(normals),
    )
    _solve(*given, floats(offset), weight, floats(reach / 3), spreads, change)
    move, grow, turning = (
        change[:, :ndim],
        change[:, ndim : ndim + 1],
        change[:, pose - angles : pose],
    )
    blend, bend = change[:, pose : pose + blends], change[:, pose + blends :]
    return Placements(
        templates,
        placements.exemplar,
        placements.linear
        @ (rotation_matrices(turning) * np.exp(grow)[..., None]).astype(np.float32),
        placements.shift + np.einsum("nij,nj->ni", placements.linear, move),
        placements.blend + blend,
        placements.bend + bend.reshape(count, ndim, -1).transpose(0, 2, 1),
    )


@kernel
def _solve(
    exemplar: Array,
    differences: Array,
    basis: Array,
    boundary: Array,
    normals: Array,
    offset: Array,
    weight: Array,
    noise: Array,
    spreads: Array,
    change: Array,
) -> None:
    """``change`` holds each fit's deformation on entry, and its step on return."""
    points, ndim = boundary.shape[1:]
    size, pose, terms = change.shape[1], 3 * ndim - 2, basis.shape[2]
    jacobian, rows = np.empty((size, points), np.float32), np.empty((3, points), np.float32)
    residual, robust, weighted = rows[0], rows[1], rows[2]
    system, step = np.empty((size, size), np.float64), np.empty(size, np.float64)
    for f in range(len(boundary)):
        for p in range(points):
            growth = 0.0
            for i in range(ndim):
                jacobian[i, p] = normals[f, p, i]
                growth += boundary[f, p, i] * normals[f, p, i]
                for r in range(terms):
                    jacobian[size - (ndim - i) * terms + r, p] = (
                        basis[exemplar[f], p, r] * normals[f, p, i]
                    )
            jacobian[ndim, p], residual[p] = growth, offset[f, p] / 2
            for k in range(2 * ndim - 3):  # the cross product of position and normal
                i, j = ((k + 1) % 3, (k + 2) % 3) if ndim == 3 else (0, 1)
                jacobian[ndim + 1 + k, p] = (
                    boundary[f, p, i] * normals[f, p, j] - boundary[f, p, j] * normals[f, p, i]
                )
            for k in range(differences.shape[2]):
                jacobian[pose + k, p] = -differences[exemplar[f], p, k]
        for _ in range(2):
            for p in range(points):
                robust[p] = weight[f, p] / (noise[f] * noise[f] + residual[p] * residual[p])
                residual[p] = offset[f, p]
            for i in range(size):
                total, precision = np.float32(0), 1 / spreads[f, i] ** 2
                for p in range(points):
                    weighted[p] = jacobian[i, p] * robust[p]
                    total += weighted[p] * residual[p]
                step[i] = total - precision * change[f, i]
                for j in range(i + 1):
                    total = np.float32(0)
                    for p in range(points):
                        total += weighted[p] * jacobian[j, p]
                    system[i, j] = total
                system[i, i] += precision + 1e-6 * system[i, i]
            _cholesky_solve(system, step)
            for i in range(size):
                for p in range(points):
                    residual[p] -= jacobian[i, p] * np.float32(step[i])
        for i in range(size):
            change[f, i] = step[i]


@routine
def _cholesky_solve(lower: Array, side: Array) -> None:
    """Solve in place. At this size, calling LAPACK takes longer than solving."""
    for i in range(len(side)):
        for j in range(i + 1):
            value = lower[i, j]
            for k in range(j):
                value -= lower[i, k] * lower[j, k]
            lower[i, j] = value * lower[j, j] if j < i else 1 / np.sqrt(max(value, 1e-3))
            side[i] = side[i] - lower[i, j] * side[j] if j < i else side[i] * lower[i, i]
    for i in range(len(side) - 1, -1, -1):
        side[i] *= lower[i, i]
        for j in range(i):
            side[j] -= lower[i, j] * side[i]
