"""Move, blend and bend placed templates until their boundaries lie where they are observed.

The parameters of a placement, in the order of the Jacobian's rows, are: the translation (ndim),
the logarithm of the scale (1), the rotation (1 in 2D, 3 in 3D), the blend with each neighbour,
and the bend's coefficients for one axis after the other. Lengths are in the canonical frame, whose
unit is the radius of the shape.
"""

from collections.abc import Callable, Iterable

import numpy as np

from ..core.runtime import Array, floats, in_threads, kernel, routine
from .alignment import rotation_matrices
from .templates import Placements

type Observer = Callable[[Placements, Array], tuple[Array, Array]]
"""Given placements and their search radii: the boundary's offset along each normal, and the
weight of that observation, both (placements, points)."""

NORMAL_OFFSETS = np.linspace(-1, 1, 9, dtype=np.float32)
"""The offsets along a normal at which an observer samples, as fractions of the search radius."""

_INDEPENDENT_POINTS = {2: 24, 3: 80}
"""How many independent observations a boundary is worth: neighbouring points err together."""
_NEARNESS = np.exp(-(NORMAL_OFFSETS**2))
"""Of two equally strong edges, the nearer is preferred."""
_CLEAR_EDGE = 3
"""An edge with a strength above the inverse of this switches the balloon off."""
_POSE_SIGMA = 0.5
"""The prior standard deviation of one step of the pose. It only damps the step."""
_STRAIN_SIGMA = 0.08
"""The prior standard deviation of the linear part of a bend: its stretch and shear."""
_BLEND_SIGMA = 0.6
"""The prior standard deviation of the weight of a neighbour."""
_MIN_SIGMA = 1e-4
"""Keeps the precision of a bend finite when none is allowed."""
_REACH_IN_NOISE = 3
"""The search radius, in multiples of the scale of the Cauchy loss."""
_REWEIGHTINGS = 2
"""Rounds of iteratively reweighted least squares in each step."""
_DAMPING, _MIN_PIVOT = 1e-6, 1e-3
"""These keep the normal equations positive definite, although they are summed in float32."""


def peak(inside: Array, reach: Array, balloon: float = 0.2) -> tuple[Array, Array]:
    """The offset and weight (rows, points) of the boundary, where profiles fall from 1 to 0.

    ``inside`` is (rows, k, points): probabilities at ``NORMAL_OFFSETS``, and perhaps one more at
    each end.
    ``reach`` (rows,) is the search radius, in whose unit the offset is. A profile that stays high
    or low still says which way the boundary lies, with the weight ``balloon``.
    """
    offset, weight = np.empty((2, len(inside), inside.shape[2]), np.float32)
    _peak(np.ascontiguousarray(inside, np.float32), float(balloon), offset, weight)
    return offset * floats(reach)[:, None], weight


@kernel
def _peak(inside: Array, balloon: float, offset: Array, weight: Array) -> None:
    count = len(NORMAL_OFFSETS)
    last = inside.shape[1] - 1
    spare = (last + 1 - count) // 2
    likelihood = np.empty(count, np.float32)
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
                moment, total = moment + likelihood[k] * NORMAL_OFFSETS[k], total + likelihood[k]
            side = 2 * inside[f, last // 2, p] - 1
            balloon_weight = balloon * max(1 - _CLEAR_EDGE * strength, 0) * side * side
            weight[f, p] = strength + balloon_weight + 1e-6
            offset[f, p] = moment / total + balloon_weight / weight[f, p] * (side - moment / total)


def refine(
    placements: Placements,
    observe: Observer,
    reaches: Iterable[Array],
    bend_scale: float = 1.0,
    batch_size: int = 0,
) -> Placements:
    """One Gauss-Newton step for each search radius, which should shrink from step to step.

    Each step minimises, over the pose and the deformation::

        sum_k weight_k * cauchy(normal_k . move_k - offset_k) + |deformation / sigma|^2

    The Cauchy loss discounts hidden parts and attached debris. Each of ``reaches`` is
    (placements,), in the unit of positions. ``bend_scale`` scales the prior standard deviation
    of the bends. With a ``batch_size``, batches of that many placements run in threads.
    """
    table = np.array(list(reaches), np.float32).reshape(-1, len(placements))

    def batch(rows: slice) -> Placements:
        part = placements[rows]
        for reach in table[:, rows]:
            offset, weight = observe(part, reach)
            part = _step(part, offset / part.scale[:, None], weight, reach / part.scale, bend_scale)
        return part

    size = batch_size or len(placements)
    return Placements.join(
        in_threads(batch, [slice(k, k + size) for k in range(0, len(placements), size)])
    )


def _step(
    placements: Placements, offset: Array, weight: Array, reach: Array, bend_scale: float
) -> Placements:
    """One step. ``offset`` (placements, points) and ``reach`` are in the canonical frame."""
    points = placements.templates.points
    boundary = floats(np.ascontiguousarray(placements.canonical_boundary))
    normals = floats(np.ascontiguousarray(placements.canonical_normals))
    count, point_count, ndim = boundary.shape
    bend = placements.bend.transpose(0, 2, 1).reshape(count, -1)
    # The pose is measured from where it is now, and the deformation from none.
    pose = np.zeros((count, 3 * ndim - 2))
    change = np.ascontiguousarray(np.concatenate([pose, placements.blend, bend], 1), np.float32)
    _solve(
        placements.exemplar.astype(np.int64),
        points.differences,
        points.boundary_basis,
        boundary,
        normals,
        floats(offset),
        floats(weight * (_INDEPENDENT_POINTS[ndim] / point_count)),
        floats(reach / _REACH_IN_NOISE),
        _prior_sigmas(placements, bend_scale),
        change,
    )
    return _changed(placements, change)


def _prior_sigmas(placements: Placements, bend_scale: float) -> Array:
    """The prior standard deviation of each parameter, as (placements, parameters)."""
    templates, count = placements.templates, len(placements)
    pose = np.full((count, 3 * templates.ndim - 2), _POSE_SIGMA)
    blend = _BLEND_SIGMA * templates.points.blendable[placements.exemplar]
    bend = np.full(placements.bend.shape[1], templates.flexibility * bend_scale + _MIN_SIGMA)
    bend[: templates.ndim] = _STRAIN_SIGMA * bend_scale + _MIN_SIGMA
    sigmas = np.concatenate([pose, blend, np.tile(bend, (count, templates.ndim))], 1)
    return np.ascontiguousarray(sigmas, np.float32)


def _changed(placements: Placements, change: Array) -> Placements:
    """The placements after a ``change`` (placements, parameters)."""
    count, ndim = len(placements), placements.templates.ndim
    ends = np.cumsum([ndim, 1, 2 * ndim - 3, placements.blend.shape[1]])
    translation, log_scale, rotation, blend, bend = np.split(change, ends, axis=1)
    return Placements(
        placements.templates,
        placements.exemplar,
        placements.linear
        @ (rotation_matrices(rotation) * np.exp(log_scale)[..., None]).astype(np.float32),
        placements.shift + np.einsum("nij,nj->ni", placements.linear, translation),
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
    sigmas: Array,
    change: Array,
) -> None:
    """Solve each placement's normal equations, by iteratively reweighted least squares.

    ``change`` (placements, parameters) holds the deformation on entry, and the step on return.
    ``noise`` (placements,) is the scale of the Cauchy loss.
    """
    points = boundary.shape[1]
    size = change.shape[1]
    jacobian = np.empty((size, points), np.float32)
    rows = np.empty((3, points), np.float32)
    residual, robust, weighted = rows[0], rows[1], rows[2]
    system = np.empty((size, size), np.float64)
    step = np.empty(size, np.float64)
    for f in range(len(boundary)):
        _jacobian(differences[exemplar[f]], basis[exemplar[f]], boundary[f], normals[f], jacobian)
        for p in range(points):
            residual[p] = offset[f, p] / 2  # a first guess: the step explains half of each offset
        for _ in range(_REWEIGHTINGS):
            for p in range(points):
                robust[p] = weight[f, p] / (noise[f] * noise[f] + residual[p] * residual[p])
                residual[p] = offset[f, p]
            for i in range(size):
                total = np.float32(0)
                precision = 1 / sigmas[f, i] ** 2
                for p in range(points):
                    weighted[p] = jacobian[i, p] * robust[p]
                    total += weighted[p] * residual[p]
                step[i] = total - precision * change[f, i]
                for j in range(i + 1):
                    total = np.float32(0)
                    for p in range(points):
                        total += weighted[p] * jacobian[j, p]
                    system[i, j] = total
                system[i, i] += precision + _DAMPING * system[i, i]
            _cholesky_solve(system, step)
            for i in range(size):
                for p in range(points):
                    residual[p] -= jacobian[i, p] * np.float32(step[i])
        for i in range(size):
            change[f, i] = step[i]


@routine
def _jacobian(
    differences: Array, basis: Array, boundary: Array, normals: Array, out: Array
) -> None:
    """How far each parameter moves each boundary point along its normal: (parameters, points).

    ``differences`` is (points, neighbours) and ``basis`` (points, terms). The rows of the blend
    take the normals to be those of the exemplar, which holds exactly only without a bend.
    """
    points, ndim = boundary.shape
    first_blend = 3 * ndim - 2
    first_bend = first_blend + differences.shape[1]
    terms = basis.shape[1]
    for p in range(points):
        growth = 0.0
        for i in range(ndim):
            out[i, p] = normals[p, i]
            growth += boundary[p, i] * normals[p, i]
            for r in range(terms):
                out[first_bend + i * terms + r, p] = basis[p, r] * normals[p, i]
        out[ndim, p] = growth
        for k in range(2 * ndim - 3):  # the cross product of position and normal
            i, j = ((k + 1) % 3, (k + 2) % 3) if ndim == 3 else (0, 1)
            out[ndim + 1 + k, p] = boundary[p, i] * normals[p, j] - boundary[p, j] * normals[p, i]
        for k in range(differences.shape[1]):
            out[first_blend + k, p] = -differences[p, k]


@routine
def _cholesky_solve(lower: Array, side: Array) -> None:
    """Replace ``side`` (n,) by the solution of a symmetric positive definite system.

    Only the lower triangle of ``lower`` (n, n) is read. It becomes the Cholesky factor, with its
    diagonal inverted. At this size, calling LAPACK takes longer than solving.
    """
    for i in range(len(side)):
        for j in range(i + 1):
            value = lower[i, j]
            for k in range(j):
                value -= lower[i, k] * lower[j, k]
            lower[i, j] = value * lower[j, j] if j < i else 1 / np.sqrt(max(value, _MIN_PIVOT))
            side[i] = side[i] - lower[i, j] * side[j] if j < i else side[i] * lower[i, i]
    for i in range(len(side) - 1, -1, -1):
        side[i] *= lower[i, i]
        for j in range(i):
            side[j] -= lower[i, j] * side[i]
