"""Move, blend and bend placed templates until their boundaries lie where they are seen."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from ..runtime import Array, in_threads
from ..shapes.pose import turn
from ..shapes.templates import Fits

Observer: TypeAlias = Callable[[Fits, Array], tuple[Array, Array]]
"""Given fits and how far each may look: per rim point, the boundary's offset and its weight."""

TICKS = np.linspace(-1, 1, 9, dtype=np.float32)
"""Where along a normal an observer looks, as fractions of its reach."""

_INDEPENDENT_POINTS = {2: 24, 3: 80}
_STRAIN = 0.08
_BLEND = 0.6


def peak(inside: Array, reach: Array, press: float = 0.2) -> tuple[Array, Array]:
    """The offset and weight of the boundary, where profiles fall from 1 to 0.

    ``inside`` is (fits, points, k): at ``TICKS`` and one more at each end. A profile that stays
    high or low still says which way the boundary lies, with the weight ``press``.
    """
    steps = inside[..., :-2] - inside[..., 2:]
    likelihood = np.maximum(steps, 0) ** 2 * np.exp(-(TICKS**2))
    best = likelihood.argmax(2)
    likelihood *= np.abs(np.arange(len(TICKS), dtype=np.int8) - best[..., None].astype(np.int8)) < 2
    offset = likelihood @ TICKS / (likelihood @ np.ones_like(TICKS) + 1e-9)
    strength = np.take_along_axis(steps, best[..., None], 2)[..., 0]
    side = 2 * inside[..., len(TICKS) // 2 + 1] - 1
    blind = press * np.clip(1 - 3 * strength, 0, 1) * side**2
    weight = np.maximum(strength, 0) + blind + 1e-6
    return (offset + blind / weight * (side - offset)) * reach[:, None], weight


def refine(
    fits: Fits, observe: Observer, reaches: Iterable[Array], give: float = 1.0, batch_size: int = 0
) -> Fits:
    """One Gauss-Newton step for each reach, which should shrink from step to step.

    Each step minimises, over the pose and the deformation::

        sum_k weight_k * cauchy(normal_k . move_k - offset_k) + |deformation / spread|^2

    The Cauchy loss lets hidden parts and attached debris go unheeded. ``give`` scales the
    spread of the bends.
    """
    table = np.array(list(reaches), np.float32).reshape(-1, len(fits))

    def batch(rows: slice) -> Fits:
        part = fits[rows]
        for reach in table[:, rows]:
            offset, weight = observe(part, reach)
            part = _step(part, offset / part.scale[:, None], weight, reach / part.scale, give)
        return part

    size = batch_size or len(fits)
    return Fits.join(in_threads(batch, [slice(k, k + size) for k in range(0, len(fits), size)]))


def _step(fits: Fits, offset: Array, weight: Array, reach: Array, give: float) -> Fits:
    templates, anatomy = fits.templates, fits.templates.anatomy
    rim, normals = fits.canonical_rim, fits.canonical_normals
    count, points, ndim = rim.shape
    if ndim == 2:
        spin = rim[..., :1] * normals[..., 1:] - rim[..., 1:] * normals[..., :1]
    else:
        spin = np.cross(rim, normals)
    differences = anatomy.differences[fits.anchor]
    basis = anatomy.rim_basis[fits.anchor]
    growth = np.einsum("npi,npi->np", rim, normals)[..., None]
    bending = [basis * normals[..., [axis]] for axis in range(ndim)]
    jacobian = np.concatenate([normals, growth, spin, -differences, *bending], 2)

    # A neighbour that lies more than half a thickness away is blended in only that far.
    farthest = np.abs(anatomy.differences).max(1) + 1e-6
    blend_spread = _BLEND * np.minimum(1, 0.5 * anatomy.depth[:, None] / farthest)[fits.anchor]
    bend_spread = np.full(basis.shape[2], templates.flexibility * give + 1e-4)
    bend_spread[:ndim] = _STRAIN * give + 1e-4
    pose = ndim + 1 + spin.shape[2]
    spreads = [np.full((count, pose), 0.5), blend_spread, np.tile(bend_spread, (count, ndim))]
    precision = np.concatenate(spreads, 1) ** -2
    now = [np.zeros((count, pose)), fits.blend, fits.bend.transpose(0, 2, 1).reshape(count, -1)]
    pull = precision * np.concatenate(now, 1)

    noise = reach[:, None] / 3
    weight = weight * (_INDEPENDENT_POINTS[ndim] / points) / noise**2
    residual, diagonal = offset / 2, np.arange(precision.shape[1])
    for _ in range(2):
        robust = (weight / (1 + (residual / noise) ** 2)).astype(np.float32)
        weighted = (jacobian * robust[..., None]).transpose(0, 2, 1)
        system = (weighted @ jacobian).astype(np.float64)
        system[:, diagonal, diagonal] += precision
        change = np.linalg.solve(system, weighted @ offset[..., None] - pull[..., None])
        change = change.astype(np.float32)
        residual = offset - (jacobian @ change)[..., 0]

    ends = np.cumsum([ndim, 1, spin.shape[2], fits.blend.shape[1]])
    move, grow, angles, blend, bend = np.split(change[..., 0], ends, 1)
    return Fits(
        templates,
        fits.anchor,
        fits.linear @ (turn(angles) * np.exp(grow)[..., None]).astype(np.float32),
        fits.shift + np.einsum("nij,nj->ni", fits.linear, move),
        fits.blend + blend,
        fits.bend + bend.reshape(count, ndim, -1).transpose(0, 2, 1),
    )
