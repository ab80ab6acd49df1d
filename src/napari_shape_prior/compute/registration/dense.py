"""Demons registration (Thirion, 1998), with small steps that are composed, so as not to fold."""

from collections.abc import Sequence

import numpy as np

from ..core.filters import blur
from ..core.grid import Grid
from ..core.interpolation import as_triples, as_volume, interpolate_flat
from ..core.runtime import Array, kernel
from .texture import Level, correlation
from .transforms import Affine, Deformation, warp

_MAX_STEP = 0.45
"""In steps of the displacement's grid. Under half a step, one update cannot fold."""
_COARSE_ITERATIONS, _FINEST_ITERATIONS = 16, 12
_STEP_GAIN = np.float32(2)
"""Over-relaxation, since smoothing shortens every update."""
_DAMPING = np.float32(0.1)
"""Of the mean squared gradient. It keeps updates small where the images are flat."""
_FIELD_SIGMA = 0.6
"""The blur of the displacement after each update, relative to that of the update."""
_MIN_JACOBIAN, _UNFOLDING_SIGMA = 0.05, 0.7
"""A displacement that compresses any volume further is blurred, by so many steps at a time."""
_MIN_OVERLAP = 0.2
"""Of the fixed image. With less, the correlation means nothing and is given as zero."""


def register_dense(
    fixed: Sequence[Level], moving: Sequence[Level], affine: Affine, stiffness: float = 1.0
) -> tuple[Deformation, float]:
    """Refine an affine transform between two pyramids, and give the correlation that it reaches.

    Each step is ``G * (r g) / G * |g|^2``, with ``r`` the difference of the images, ``g`` the mean
    of their gradients and ``G`` a Gaussian. It is composed with the displacement so far, which is
    then smoothed a little. Both are smooth, so they are kept on every other grid point.
    Any guides add their own ``r g`` and ``|g|^2``. The correlation is that of the images alone.
    ``stiffness`` is the sigma of ``G``, in steps of that coarser grid.
    """
    ndim = fixed[0].values.ndim
    field, coarse = None, fixed[0].grid
    for depth, (fixed_level, moving_level) in enumerate(zip(fixed, moving)):
        grid = fixed_level.grid
        half = Grid(
            grid.origin + grid.step / 2, 2 * grid.step, tuple((n + 1) // 2 for n in grid.shape)
        )
        if field is None:
            field = np.zeros((ndim, *half.shape), np.float32)
        else:
            field = np.array([coarse.resample(d, half) for d in field])
        coarse = half
        unit_sigma = half.step.min() / half.step
        into = Affine(
            affine.linear * grid.step / moving_level.grid.step[:, None],
            moving_level.grid.indices(affine(grid.origin)),
        )
        matrix = np.zeros((3, 4), np.float32)
        matrix[3 - ndim :, 3 - ndim :] = into.matrix[:-1]
        pairs = [
            list(map(as_volume, own)) for own in zip(fixed_level.channels, moving_level.channels)
        ]
        inverse_step = as_triples(1 / grid.step)
        warped = np.empty_like(pairs[0][0])
        sums = np.empty((ndim + 1, *as_volume(field[0]).shape), np.float32)
        flow = field.reshape(ndim, *sums.shape[1:])
        for _ in range(_FINEST_ITERATIONS if depth == len(fixed) - 1 else _COARSE_ITERATIONS):
            sums[:] = 0
            for target, source in pairs:
                _warp(target, source, flow, matrix, inverse_step, warped)
                _forces(target, warped, inverse_step, sums)
            smooth = blur(sums, stiffness * unit_sigma)
            squared_gradient = smooth[ndim] + _DAMPING * smooth[ndim].mean() + np.float32(1e-12)
            step = smooth[:ndim] * _STEP_GAIN / squared_gradient
            composed = np.empty_like(flow)
            _compose(flow, step, inverse_step / 2, composed)
            flow = blur(composed, _FIELD_SIGMA * stiffness * unit_sigma)
        field = flow.reshape(field.shape)
    assert field is not None
    while min_jacobian(field, coarse.step) < _MIN_JACOBIAN:
        field = blur(field, np.full(ndim, _UNFOLDING_SIGMA))
    deformation = Deformation(affine, field, coarse)
    positions = deformation(fixed[-1].grid.positions()[(slice(None, None, 2),) * ndim])
    overlap = moving[-1].grid.contains(positions)
    if overlap.mean() <= _MIN_OVERLAP:
        return deformation, 0.0
    fixed_values = fixed[-1].values[(slice(None, None, 2),) * ndim][overlap]
    moving_values = warp(moving[-1].values, moving[-1].grid, positions[overlap])
    return deformation, correlation(fixed_values, moving_values)


def min_jacobian(field: Array, step: Array) -> float:
    """The smallest factor by which a displacement changes volume, by both one-sided differences."""
    ndim = len(field)
    least = 1.0
    for side in (slice(-1), slice(1, None)):
        rows = []
        for axis in range(ndim):
            others = (slice(None), *(slice(None) if k == axis else side for k in range(ndim)))
            rows.append(np.diff(field[others], axis=axis + 1) / np.float32(step[axis]))
            rows[-1][axis] += 1
        if ndim == 2:
            volume = rows[0][0] * rows[1][1] - rows[0][1] * rows[1][0]
        else:
            volume = (rows[0] * np.cross(rows[1], rows[2], axis=0)).sum(0)
        least = min(least, float(volume.min(initial=1)))
    return least


@kernel
def _warp(
    target: Array, source: Array, flow: Array, matrix: Array, inverse_step: Array, out: Array
) -> None:
    """Read the source through the flow and the matrix. Beyond the source, copy the target."""
    ndim, hz, hy, hx = flow.shape
    sz, sy, sx = source.shape
    values = source.reshape(-1)
    line = np.zeros((3, hx + 2), np.float32)
    for z in range(out.shape[0]):
        z0, z1 = z // 2, min(max(z // 2 + 2 * (z % 2) - 1, 0), hz - 1)
        for y in range(out.shape[1]):
            y0, y1 = y // 2, min(max(y // 2 + 2 * (y % 2) - 1, 0), hy - 1)
            # A pixel lies a quarter of the way between two points of the flow's grid.
            for axis in range(3 - ndim, 3):
                f, row = flow[axis - 3 + ndim], line[axis]
                for x in range(hx):
                    mixed = 9 * f[z0, y0, x] + 3 * (f[z1, y0, x] + f[z0, y1, x]) + f[z1, y1, x]
                    row[x + 1] = mixed * inverse_step[axis] / 16
                row[0], row[hx + 1] = row[1], row[hx]
            for x in range(out.shape[2]):
                x0, x1 = x // 2 + 1, x // 2 + 2 * (x % 2)
                a = z + 0.75 * line[0, x0] + 0.25 * line[0, x1]
                b = y + 0.75 * line[1, x0] + 0.25 * line[1, x1]
                c = x + 0.75 * line[2, x0] + 0.25 * line[2, x1]
                u = matrix[0, 0] * a + matrix[0, 1] * b + matrix[0, 2] * c + matrix[0, 3]
                v = matrix[1, 0] * a + matrix[1, 1] * b + matrix[1, 2] * c + matrix[1, 3]
                w = matrix[2, 0] * a + matrix[2, 1] * b + matrix[2, 2] * c + matrix[2, 3]
                beyond = min(max(-u, u - sz + 1, -v, v - sy + 1, -w, w - sx + 1, 0.0), 1.0)
                value = interpolate_flat(values, 0, sz, sy, sx, u, v, w)
                out[z, y, x] = value + beyond * (target[z, y, x] - value)


@kernel
def _forces(target: Array, warped: Array, inverse_step: Array, sums: Array) -> None:
    """Add up ``r g``, and last ``|g|^2``, over blocks of two pixels a side."""
    nz, ny, nx = target.shape
    last = len(sums) - 1
    for z in range(nz):
        z0, z1 = max(z - 1, 0), min(z + 1, nz - 1)
        for y in range(ny):
            y0, y1 = max(y - 1, 0), min(y + 1, ny - 1)
            for x in range(nx):
                x0, x1 = max(x - 1, 0), min(x + 1, nx - 1)
                dz = target[z1, y, x] + warped[z1, y, x] - target[z0, y, x] - warped[z0, y, x]
                dy = target[z, y1, x] + warped[z, y1, x] - target[z, y0, x] - warped[z, y0, x]
                dx = target[z, y, x1] + warped[z, y, x1] - target[z, y, x0] - warped[z, y, x0]
                gz = dz * inverse_step[0] / 4
                gy = dy * inverse_step[1] / 4
                gx = dx * inverse_step[2] / 4
                r = target[z, y, x] - warped[z, y, x]
                if last == 3:
                    sums[0, z // 2, y // 2, x // 2] += r * gz
                sums[last - 2, z // 2, y // 2, x // 2] += r * gy
                sums[last - 1, z // 2, y // 2, x // 2] += r * gx
                sums[last, z // 2, y // 2, x // 2] += gz * gz + gy * gy + gx * gx


@kernel
def _compose(flow: Array, step: Array, inverse_step: Array, out: Array) -> None:
    """``out(x) = step(x) + flow(x + step(x))``, with the step cut to ``_MAX_STEP``."""
    ndim, nz, ny, nx = flow.shape
    values = flow.reshape(-1)
    for z in range(nz):
        for y in range(ny):
            for x in range(nx):
                a = step[0, z, y, x] * inverse_step[0] if ndim == 3 else 0.0
                b, c = (
                    step[ndim - 2, z, y, x] * inverse_step[1],
                    step[ndim - 1, z, y, x] * inverse_step[2],
                )
                cut = _MAX_STEP / max(np.sqrt(a * a + b * b + c * c), _MAX_STEP)
                u, v, w = z + cut * a, y + cut * b, x + cut * c
                for axis in range(ndim):
                    there = interpolate_flat(values, axis * nz * ny * nx, nz, ny, nx, u, v, w)
                    out[axis, z, y, x] = cut * step[axis, z, y, x] + there
