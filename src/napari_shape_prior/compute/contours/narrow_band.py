"""The level set equation on a narrow band (Adalsteinsson and Sethian, 1995)::

    d phi / dt = (curvature * kappa - propagation) |grad phi| - advection . grad phi

with ``kappa = div(grad phi / |grad phi|)``. Propagation and advection are taken upwind, and the
curvature by central differences. In a geodesic contour the advection leads towards edges.
"""

from dataclasses import dataclass

import numpy as np

from ..core.interpolation import as_triples, as_volume, interpolate_flat
from ..core.runtime import Array, helper, kernel

BAND = 4.5
"""Half the width of the band, in steps of the coarsest axis."""

_MAX_TRAVEL = 2.4
"""In steps: how far the front may move before the band must be rebuilt around it."""
_ACTIVE_BAND = 3.2
"""In steps. Points further out are not updated: they only serve their neighbours' differences."""
_MAX_EXTENSION, _MIN_SQUARED_GRADIENT = 3, 0.7
"""The nearest point of the front is sought at most so many steps away, and not along a gradient
that has flattened, as it does on the medial axis."""
_CFL = 0.85
"""The time step as a share of the longest stable one (the Courant-Friedrichs-Lewy condition)."""
_MIN_SPEED = 0.2
"""The time step is chosen as if the front were at least this fast."""
_MAX_DURATION = 40
"""Of one call, in steps at unit speed."""
_RESTING_SPEED, _MAX_MOVING_SHARE = 0.09, 0.002
"""The front has converged when no more than this share of its points is faster than this."""
_BLOCKED_LEVEL = 0.01
"""In steps: how near to zero a point stays that may not change sides."""


@dataclass(frozen=True, eq=False)
class Force:
    """What moves a contour, on its grid. ``propagation`` is the outward speed, from -1 to 1.

    ``curvature`` is a length: the radius of curvature at which smoothing balances unit speed.
    The edge-stopping function ``stop``, from 0 to 1, weakens the smoothing. ``advection`` is a
    velocity, (ndim, *shape).
    """

    propagation: Array
    curvature: float
    stop: Array | None = None
    advection: Array | None = None


@dataclass(frozen=True)
class Motion:
    """How one call of ``evolve`` ended: the time it covered, and whether the front converged."""

    time: float
    converged: bool


def evolve(
    phi: Array, step: Array, force: Force, keep_topology: bool = False, duration: float = np.inf
) -> Motion:
    """Move the zero level of the float32 distance function ``phi``, in place.

    It stops on convergence, after ``duration``, or near the edge of the band. Then ``phi`` must be
    made a distance function again.
    """
    width = float(step.max())
    band = np.flatnonzero(np.abs(phi) < 0.999 * BAND * width)
    stop = np.ones((1, 1, 1), np.float32) if force.stop is None else as_volume(force.stop)
    drift = np.zeros((len(band), 3), np.float32)
    if force.advection is not None:
        drift = as_triples(-force.advection.reshape(phi.ndim, -1)[:, band].T)
    rate = np.sqrt((step**-2.0).sum()) * float(
        np.abs(force.propagation.ravel()[band]).max(initial=_MIN_SPEED)
    )
    rate += 2 * force.curvature * (step**-2.0).sum() * (phi.ndim - 1) / phi.ndim
    rate += (np.abs(drift).max(0, initial=0)[-phi.ndim :] / step).sum()
    steps = int(np.ceil(min(duration, _MAX_DURATION * width) * rate / _CFL))
    dt = min(duration, _MAX_DURATION * width) / max(steps, 1)
    taken, escaped = _evolve(
        as_volume(phi),
        band,
        as_volume(force.propagation).ravel(),
        stop.ravel(),
        drift,
        as_triples(1 / step),
        float(force.curvature),
        float(dt),
        steps,
        width,
        0.0 if np.isfinite(duration) else _RESTING_SPEED,
        keep_topology,
    )
    return Motion(taken * dt, not escaped)


@kernel
def _evolve(
    phi: Array,
    band: Array,
    propagation: Array,
    stop: Array,
    drift: Array,
    inverse_step: Array,
    curvature: float,
    dt: float,
    steps: int,
    width: float,
    resting_speed: float,
    keep_topology: bool,
) -> tuple[int, bool]:
    """Take up to ``steps`` Euler steps at the flat indices ``band`` of the volume ``phi``.

    ``drift`` (band, 3) is minus the advection. Returns the number of steps taken, and whether the
    front came near the edge of the band.
    """
    nz, ny, nx = phi.shape
    v = phi.reshape(-1)
    count = len(band)
    where = np.empty((count, 3), np.int32)
    first, change = np.empty(count, np.float32), np.empty(count, np.float32)
    for b in range(count):
        where[b, 0] = band[b] // (ny * nx)
        where[b, 1] = band[b] // nx % ny
        where[b, 2] = band[b] % nx
        first[b] = v[band[b]]
    scratch = np.empty(2 * 27, np.int8)  # a neighbourhood, and a stack for searching it
    pz, py, px = inverse_step[0], inverse_step[1], inverse_step[2]
    for taken in range(1, steps + 1):
        for b in range(count):
            i, z, y, x = band[b], where[b, 0], where[b, 1], where[b, 2]
            here = v[i]
            if abs(here) > _ACTIVE_BAND * width and abs(first[b]) > _ACTIVE_BAND * width:
                change[b] = 0
                continue
            y0, y1 = (-nx if y > 0 else 0), (nx if y < ny - 1 else 0)
            x0, x1 = (-1 if x > 0 else 0), (1 if x < nx - 1 else 0)
            by, fy = (here - v[i + y0]) * py, (v[i + y1] - here) * py
            bx, fx = (here - v[i + x0]) * px, (v[i + x1] - here) * px
            gy, gx = (by + fy) / 2, (bx + fx) / 2
            yy, xx = (fy - by) * py, (fx - bx) * px
            yx = (v[i + y1 + x1] + v[i + y0 + x0] - v[i + y1 + x0] - v[i + y0 + x1]) * py * px / 4
            bend = yy * gx * gx + xx * gy * gy - 2 * yx * gy * gx
            bz = fz = gz = 0.0
            if nz > 1:
                z0, z1 = (-ny * nx if z > 0 else 0), (ny * nx if z < nz - 1 else 0)
                bz, fz = (here - v[i + z0]) * pz, (v[i + z1] - here) * pz
                gz = (bz + fz) / 2
                zy = v[i + z1 + y1] + v[i + z0 + y0] - v[i + z1 + y0] - v[i + z0 + y1]
                zx = v[i + z1 + x1] + v[i + z0 + x0] - v[i + z1 + x0] - v[i + z0 + x1]
                bend += (fz - bz) * pz * (gy * gy + gx * gx) + (yy + xx) * gz * gz
                bend -= (zy * py * gy + zx * px * gx) * pz * gz / 2
            square = gz * gz + gy * gy + gx * gx
            # Each point takes the speed of the nearest one on the front, so phi stays a distance.
            away = min(max(here, -_MAX_EXTENSION * width), _MAX_EXTENSION * width)
            back = away / max(square, _MIN_SQUARED_GRADIENT)
            az, ay, ax = z - back * gz * pz, y - back * gy * py, x - back * gx * px
            speed = interpolate_flat(propagation, 0, nz, ny, nx, az, ay, ax)
            if speed > 0:
                upwind = max(bz, -fz, 0.0) ** 2 + max(by, -fy, 0.0) ** 2 + max(bx, -fx, 0.0) ** 2
            else:
                upwind = max(-bz, fz, 0.0) ** 2 + max(-by, fy, 0.0) ** 2 + max(-bx, fx, 0.0) ** 2
            rate = curvature * bend / (square + 1e-6) * (stop[i] if len(stop) > 1 else 1.0)
            rate -= speed * np.sqrt(upwind)
            rate += drift[b, 0] * (fz if drift[b, 0] > 0 else bz)
            rate += drift[b, 1] * (fy if drift[b, 1] > 0 else by)
            rate += drift[b, 2] * (fx if drift[b, 2] > 0 else bx)
            change[b] = dt * rate
        escaped, moving, front = False, 0, 0
        for b in range(count):
            old = v[band[b]]
            new = old + change[b]
            if (new < 0) != (old < 0):
                if keep_topology and not _is_simple(phi, where[b], scratch):
                    new = _BLOCKED_LEVEL * width if old >= 0 else -_BLOCKED_LEVEL * width
                elif abs(first[b]) > _MAX_TRAVEL * width:
                    escaped = True
            v[band[b]] = new
            if abs(new) < 0.5 * width:
                front += 1
                moving += abs(new - old) > resting_speed * dt
        if escaped or (resting_speed > 0 and moving <= _MAX_MOVING_SHARE * front):
            return taken, escaped
    return steps, False


@helper
def _is_simple(phi: Array, at: Array, scratch: Array) -> bool:
    """Whether a voxel may change sides without changing the topology (Bertrand, 1994).

    The object is connected through faces and the background through corners too. The voxel must
    touch exactly one part of each within its neighbourhood.
    """
    nz, ny, nx = phi.shape
    inside, outside, done = 1, 2, 0
    for k in range(27):
        z, y, x = at[0] + k // 9 - 1, at[1] + k // 3 % 3 - 1, at[2] + k % 3 - 1
        seen = 0 <= z < nz and 0 <= y < ny and 0 <= x < nx
        scratch[k] = inside if seen and phi[z, y, x] < 0 else outside
        corner = k // 9 != 1 and k // 3 % 3 != 1 and k % 3 != 1
        if k == 13 or (nz == 1 and k // 9 != 1) or (corner and scratch[k] == inside):
            scratch[k] = done
    parts_inside = parts_outside = 0
    for seed in range(27):
        side = scratch[seed]
        if side == done or (side == inside and abs(seed - 13) not in (1, 3, 9)):
            continue
        parts_inside += side == inside
        parts_outside += side == outside
        scratch[seed], scratch[27], top = done, seed, 28
        while top > 27:
            top -= 1
            k = scratch[top]
            for j in range(27):
                dz, dy, dx = abs(j // 9 - k // 9), abs(j // 3 % 3 - k // 3 % 3), abs(j % 3 - k % 3)
                if (
                    scratch[j] == side
                    and (dz + dy + dx if side == inside else max(dz, dy, dx)) == 1
                ):
                    scratch[j], scratch[top], top = done, j, top + 1
    return parts_inside == 1 and parts_outside == 1
