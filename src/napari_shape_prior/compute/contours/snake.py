"""Snakes (Kass, Witkin and Terzopoulos, 1988): curves of vertices with the energy::

    sum elasticity |x[i+1] - x[i]|^2 / 2 + stiffness |x[i+1] - 2 x[i] + x[i-1]|^2 / 2 + external

The update is semi-implicit, ``x = (I + dt K)^-1 (x + dt F(x))``, so no stiffness is unstable.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import cholesky_banded

from ..core.grid import Grid
from ..core.interpolation import interpolate_flat
from ..core.options import SnakeOptions
from ..core.runtime import Array, kernel
from ..shapes.distance import crossings
from ..shapes.polygons import along, arc_lengths, distance_to, filled, rings_of, signed_area
from .contour import Contour
from .narrow_band import BAND, Force

GAP = 2.0
"""The distance between vertices, in grid steps."""

_MIN_VERTICES = 12
_DT = 0.6
"""The time step. A vertex at unit speed moves less than a pixel, so it cannot jump an edge."""
_STEPS = 12
"""Time steps between two resamplings of the curve, each of which needs a new factorisation."""
_SPARE_ROUNDS = 10
"""Resamplings beyond those that a curve needs to cross its window."""
_TOLERANCE = 0.16
"""In grid steps. A curve has converged when no vertex moves further in two time steps."""
_BANDS = 4
"""Diagonals below the main one. A ring's interleaved order doubles the two of an open curve."""
_STIFFNESS_SCALE = 4
"""In squared grid steps: at equal options, stiffness rules below this scale, elasticity above."""
_PINNED_DAMPING = 1e12
"""The damping of a pinned vertex, against 1 for the others: it does not move."""
_PIN_RADIUS, _PIN_MARGIN, _PIN_SHARPNESS = 1.5, 2, 8
"""The image's force is off within this multiple of a pin's distance from the edge, plus so many
grid steps. The last is the exponent of the transition."""
_MIN_DISTANCE = np.float32(1e-4)
"""Keeps a grid point that lies on the curve from having no sign."""


def move_snake(contour: Contour, force: Force, options: SnakeOptions, pins: Array) -> Contour:
    """Move a contour as a closed snake that passes through ``pins`` (n, 2)."""
    grid = contour.grid
    pins = np.clip(pins, grid.origin, grid.end)  # the window then widens towards them
    curve = grid.positions(rings_of(contour.phi)[0]) if contour.curve is None else contour.curve
    for pin in pins:
        force = _attenuated(force, grid, pin, curve)
    curve = relax(curve if signed_area(curve) > 0 else curve[::-1], grid, force, options, pins)
    indices = grid.indices(curve)
    band = BAND * grid.step.max()
    phi = distance_to(np.r_[indices, indices[:1]], grid.shape, grid.step, band) + _MIN_DISTANCE
    if signed_area(curve) > grid.step.prod():
        phi[filled([indices], grid.shape)] *= -1
    return replace(contour, phi=phi, curve=curve)


def _attenuated(force: Force, grid: Grid, pin: Array, curve: Array) -> Force:
    """Weaken the force near a pin that contradicts it, or the curve would form a spike."""
    edge = grid.positions(crossings(force.propagation)) if force.advection is None else curve
    gap = np.linalg.norm((edge if len(edge) else curve) - pin, axis=1).min()
    radius = _PIN_RADIUS * gap + _PIN_MARGIN * grid.step.max()
    distance = np.linalg.norm(grid.positions() - pin, axis=-1)
    weight = (1 - np.exp(-((distance / radius) ** _PIN_SHARPNESS))).astype(np.float32)
    return replace(
        force,
        propagation=force.propagation * weight,
        advection=None if force.advection is None else force.advection * weight,
    )


def relax(
    curve: Array, grid: Grid, force: Force, options: SnakeOptions, pins: Array, closed: bool = True
) -> Array:
    """Move a curve of positions (n, 2) to convergence, through the positions ``pins`` (k, 2).

    A closed curve must have a positive ``signed_area``.
    """
    pixel = float(grid.step.min())
    curve, pins = (curve - grid.origin) / pixel, (pins - grid.origin) / pixel
    advection = np.zeros((2, 1, 1), np.float32) if force.advection is None else force.advection
    propagation = np.ascontiguousarray(force.propagation, np.float32)
    to_index = pixel / grid.step
    if not closed and options.ends == "fixed":
        pins = np.r_[pins, curve[[0, -1]]]
    for _ in range(sum(grid.shape) // 2 + _SPARE_ROUNDS):
        curve, pinned = resampled(curve, closed, pins)
        order, factor, damping = _system(
            len(curve), closed, pinned, options, force.curvature / pixel
        )
        moved = _move(curve, order, factor, damping, closed, propagation, advection, to_index)
        if closed:
            curve = curve[_without_loops(curve)]
        if moved < _TOLERANCE or (closed and signed_area(curve) < 1):
            break
    return curve * pixel + grid.origin


def resampled(curve: Array, closed: bool, pins: Array) -> tuple[Array, Array]:
    """Vertices ``GAP`` apart with one on each pin, and the indices of those."""
    curve = np.array(curve, float)
    nearest = np.linalg.norm(curve[:, None] - pins, axis=2).argmin(0)
    curve[nearest] = pins
    path = np.r_[curve, curve[:1]] if closed else curve
    lengths = arc_lengths(path)
    stops = np.unique(np.r_[0, lengths[nearest], lengths[-1]])
    gap = min(GAP, lengths[-1] / _MIN_VERTICES) or 1.0
    places = [
        np.linspace(a, b, max(round((b - a) / gap), 1), False) for a, b in itertools.pairwise(stops)
    ]
    at = (
        np.concatenate([*places, [] if closed else lengths[-1:]])
        if places
        else np.zeros(_MIN_VERTICES)
    )
    return along(path, at / (lengths[-1] or 1)), np.flatnonzero(np.isin(at, lengths[nearest]))


def profile(setting: float | Sequence[float], count: int) -> Array:
    """A value for each vertex. A sequence is spread evenly from the first vertex to the last."""
    values = np.atleast_1d(setting)
    return np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(values)), values)


def _system(
    count: int, closed: bool, pinned: Array, options: SnakeOptions, curvature: float
) -> tuple[Array, Array, Array]:
    """The Cholesky factor of ``damping + dt K``, in an order of vertices that keeps it banded."""
    order = np.arange(count)
    if closed:  # 0, n-1, 1, n-2, ... brings the two ends of the ring together
        order = np.where(order % 2, count - 1 - order // 2, order // 2)
    damping = np.ones(count)
    damping[pinned] = _PINNED_DAMPING
    elasticity = profile(options.elasticity, count) * curvature / GAP**2
    stiffness = profile(options.stiffness, count) * curvature * _STIFFNESS_SCALE / GAP**4
    bands = np.zeros((_BANDS + 1, count))
    _assemble(np.argsort(order), damping, _DT * elasticity, _DT * stiffness, closed, bands)
    return (
        order,
        np.ascontiguousarray(cholesky_banded(bands, lower=True, check_finite=False)),
        damping,
    )


@kernel
def _assemble(
    slot: Array, damping: Array, elasticity: Array, stiffness: Array, closed: bool, bands: Array
) -> None:
    """Add the system's matrix to ``bands``, in LAPACK's lower form. Vertex i is row ``slot[i]``."""
    count = len(slot)
    first, second = (0.0, -1.0, 1.0), (1.0, -2.0, 1.0)  # the stencils of the two derivatives
    for i in range(count):
        bands[0, slot[i]] += damping[i]
        stretch = elasticity[i] if closed or i < count - 1 else 0.0
        bend = stiffness[i] if closed or 0 < i < count - 1 else 0.0
        for a in range(3):
            for b in range(3):
                row, column = slot[(i + a - 1) % count], slot[(i + b - 1) % count]
                if 0 <= row - column <= _BANDS:
                    value = stretch * first[a] * first[b] + bend * second[a] * second[b]
                    bands[row - column, column] += value


@kernel
def _move(
    curve: Array,
    order: Array,
    factor: Array,
    damping: Array,
    closed: bool,
    propagation: Array,
    advection: Array,
    to_index: Array,
) -> float:
    """Take ``_STEPS`` steps in place. Returns the largest move along a normal in the last two.

    ``curve`` (n, 2) is in steps of the finest axis, which ``to_index`` (2,) turns into indices.
    """
    count = len(curve)
    ny, nx = propagation.shape
    _, my, mx = advection.shape
    speeds, velocities = propagation.reshape(-1), advection.reshape(-1)
    side, normals, earlier = np.empty((count, 2)), np.empty((count, 2)), np.empty((count, 2))
    for step in range(_STEPS):
        for s in range(count):
            i = order[s]
            before = (i - 1) % count if closed else max(i - 1, 0)
            after = (i + 1) % count if closed else min(i + 1, count - 1)
            ty, tx = curve[after, 0] - curve[before, 0], curve[after, 1] - curve[before, 1]
            length = np.sqrt(ty * ty + tx * tx) + 1e-9
            ty, tx = ty / length, tx / length
            y, x = curve[i, 0] * to_index[0], curve[i, 1] * to_index[1]
            pressure = interpolate_flat(speeds, 0, 1, ny, nx, 0.0, y, x)
            across = tx * interpolate_flat(velocities, 0, 1, my, mx, 0.0, y, x)
            across -= ty * interpolate_flat(velocities, my * mx, 1, my, mx, 0.0, y, x)
            # A closed snake is pushed outwards. An open one is pushed on at its two ends.
            across += pressure if closed else 0.0
            onward = 0.0 if closed else pressure * ((i == count - 1) - (i == 0))
            side[s, 0] = damping[i] * curve[i, 0] + _DT * (across * tx + onward * ty)
            side[s, 1] = damping[i] * curve[i, 1] + _DT * (onward * tx - across * ty)
            is_end = not closed and (i == 0 or i == count - 1)
            normals[i, 0], normals[i, 1] = (ty, tx) if is_end else (tx, -ty)
            if step == _STEPS - 2:
                earlier[i, 0], earlier[i, 1] = curve[i, 0], curve[i, 1]
        for axis in range(2):
            for s in range(count):
                for k in range(1, min(_BANDS, s) + 1):
                    side[s, axis] -= factor[k, s - k] * side[s - k, axis]
                side[s, axis] /= factor[0, s]
            for s in range(count - 1, -1, -1):
                for k in range(1, min(_BANDS, count - 1 - s) + 1):
                    side[s, axis] -= factor[k, s] * side[s + k, axis]
                side[s, axis] /= factor[0, s]
                high = (propagation.shape[axis] - 0.5) / to_index[axis]
                curve[order[s], axis] = min(max(side[s, axis], -0.5 / to_index[axis]), high)
    moved = 0.0
    for i in range(count):
        dy, dx = curve[i, 0] - earlier[i, 0], curve[i, 1] - earlier[i, 1]
        moved = max(moved, abs(dy * normals[i, 0] + dx * normals[i, 1]))
    return moved


@kernel
def _without_loops(ring: Array) -> Array:
    """Which vertices to keep: where a ring crosses itself, the loop with fewer of them goes."""
    count = len(ring)
    kept, left = np.arange(count), count
    i = 0
    while i < left - 2:
        ay, ax = ring[kept[i], 0], ring[kept[i], 1]
        uy, ux = ring[kept[i + 1], 0] - ay, ring[kept[i + 1], 1] - ax
        for j in range(i + 2, left - (i == 0)):
            by, bx = ring[kept[j], 0] - ay, ring[kept[j], 1] - ax
            cy, cx = ring[kept[(j + 1) % left], 0] - ay, ring[kept[(j + 1) % left], 1] - ax
            if (uy * bx - ux * by) * (uy * cx - ux * cy) >= 0:
                continue
            vy, vx = cy - by, cx - bx
            if (vx * by - vy * bx) * (vx * (by - uy) - vy * (bx - ux)) < 0:
                inner = j - i
                if 2 * inner < left:
                    for k in range(j + 1, left):
                        kept[k - inner] = kept[k]
                    left, i = left - inner, -1
                else:
                    for k in range(inner):
                        kept[k] = kept[i + 1 + k]
                    left, i = inner, -1
                break
        i += 1
    return kept[:left]
