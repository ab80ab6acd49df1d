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
"""The distance between vertices, in cells."""

_DT = 0.6
_STEPS = 12
_BANDS = 4


def move_snake(contour: Contour, force: Force, options: SnakeOptions, pins: Array) -> Contour:
    """Move a contour as a closed snake that passes through ``pins`` (n, 2)."""
    grid = contour.grid
    pins = np.clip(pins, grid.origin, grid.end)  # the window then widens towards them
    curve = grid.positions(rings_of(contour.phi)[0]) if contour.curve is None else contour.curve
    for pin in pins:
        force = _hushed(force, grid, pin, curve)
    curve = relax(curve if signed_area(curve) > 0 else curve[::-1], grid, force, options, pins)
    cells, band = grid.indices(curve), BAND * grid.step.max()
    phi = distance_to(np.r_[cells, cells[:1]], grid.shape, grid.step, band) + np.float32(1e-4)
    if signed_area(curve) > grid.step.prod():
        phi[filled([cells], grid.shape)] *= -1
    return replace(contour, phi=phi, curve=curve)


def _hushed(force: Force, grid: Grid, pin: Array, curve: Array) -> Force:
    """The image has no say near a pin that contradicts it, or the curve would form a spike."""
    edge = grid.positions(crossings(force.propagation)) if force.advection is None else curve
    reach = (
        1.5 * np.linalg.norm((edge if len(edge) else curve) - pin, axis=1).min()
        + 2 * grid.step.max()
    )
    say = (1 - np.exp(-((np.linalg.norm(grid.positions() - pin, axis=-1) / reach) ** 8))).astype(
        np.float32
    )
    return replace(
        force,
        propagation=force.propagation * say,
        advection=None if force.advection is None else force.advection * say,
    )


def relax(
    curve: Array, grid: Grid, force: Force, options: SnakeOptions, pins: Array, closed: bool = True
) -> Array:
    """Move a curve until it rests. A closed one must have a positive ``signed_area``."""
    cell = float(grid.step.min())
    curve, pins = (curve - grid.origin) / cell, (pins - grid.origin) / cell
    advection = np.zeros((2, 1, 1), np.float32) if force.advection is None else force.advection
    propagation, per = np.ascontiguousarray(force.propagation, np.float32), cell / grid.step
    if not closed and options.ends == "fixed":
        pins = np.r_[pins, curve[[0, -1]]]
    for _ in range(sum(grid.shape) // 2 + 10):
        curve, pinned = respaced(curve, closed, pins)
        order, factor, inertia = _system(
            len(curve), closed, pinned, options, force.curvature / cell
        )
        moved = _move(curve, order, factor, inertia, closed, propagation, advection, per)
        if closed:
            curve = curve[_untangle(curve)]
        if moved < 0.02 or (closed and signed_area(curve) < 1):
            break
    return curve * cell + grid.origin


def respaced(curve: Array, closed: bool, pins: Array) -> tuple[Array, Array]:
    """Vertices ``GAP`` apart with one on each pin, and the indices of those."""
    curve = np.array(curve, float)
    nearest = np.linalg.norm(curve[:, None] - pins, axis=2).argmin(0)
    curve[nearest] = pins
    path = np.r_[curve, curve[:1]] if closed else curve
    lengths = arc_lengths(path)
    stops = np.unique(np.r_[0, lengths[nearest], lengths[-1]])
    gap = min(GAP, lengths[-1] / 12) or 1.0
    places = [
        np.linspace(a, b, max(round((b - a) / gap), 1), False) for a, b in itertools.pairwise(stops)
    ]
    at = np.concatenate([*places, [] if closed else lengths[-1:]]) if places else np.zeros(12)
    return along(path, at / (lengths[-1] or 1)), np.flatnonzero(np.isin(at, lengths[nearest]))


def profile(setting: float | Sequence[float], count: int) -> Array:
    """A value for each vertex. A sequence is spread evenly from the first vertex to the last."""
    values = np.atleast_1d(setting)
    return np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(values)), values)


def _system(
    count: int, closed: bool, pinned: Array, options: SnakeOptions, curvature: float
) -> tuple[Array, Array, Array]:
    """The Cholesky factor of ``inertia + dt K``, in an order of vertices that keeps it banded."""
    order = np.arange(count)
    if closed:  # 0, n-1, 1, n-2, ... brings the two ends of the ring together
        order = np.where(order % 2, count - 1 - order // 2, order // 2)
    inertia = np.ones(count)
    inertia[pinned] = 1e12
    elasticity = profile(options.elasticity, count) * curvature / GAP**2
    stiffness = profile(options.stiffness, count) * curvature * 4 / GAP**4
    bands = np.zeros((_BANDS + 1, count))
    _assemble(np.argsort(order), inertia, _DT * elasticity, _DT * stiffness, closed, bands)
    return (
        order,
        np.ascontiguousarray(cholesky_banded(bands, lower=True, check_finite=False)),
        inertia,
    )


@kernel
def _assemble(
    slot: Array, inertia: Array, elasticity: Array, stiffness: Array, closed: bool, bands: Array
) -> None:
    count, first, second = len(slot), (0.0, -1.0, 1.0), (1.0, -2.0, 1.0)
    for i in range(count):
        bands[0, slot[i]] += inertia[i]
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
    inertia: Array,
    closed: bool,
    propagation: Array,
    advection: Array,
    per: Array,
) -> float:
    """Take some steps in place. Returns how far the curve moved across itself in the last two."""
    count, (ny, nx), (_, my, mx) = len(curve), propagation.shape, advection.shape
    pushes, pulls = propagation.reshape(-1), advection.reshape(-1)
    side, normals, earlier = np.empty((count, 2)), np.empty((count, 2)), np.empty((count, 2))
    for step in range(_STEPS):
        for s in range(count):
            i = order[s]
            before = (i - 1) % count if closed else max(i - 1, 0)
            after = (i + 1) % count if closed else min(i + 1, count - 1)
            ty, tx = curve[after, 0] - curve[before, 0], curve[after, 1] - curve[before, 1]
            length = np.sqrt(ty * ty + tx * tx) + 1e-9
            ty, tx = ty / length, tx / length
            y, x = curve[i, 0] * per[0], curve[i, 1] * per[1]
            pressure = interpolate_flat(pushes, 0, 1, ny, nx, 0.0, y, x)
            across = tx * interpolate_flat(pulls, 0, 1, my, mx, 0.0, y, x)
            across -= ty * interpolate_flat(pulls, my * mx, 1, my, mx, 0.0, y, x)
            # A closed snake is pushed outwards. An open one is pushed on at its two ends.
            across += pressure if closed else 0.0
            onward = 0.0 if closed else pressure * ((i == count - 1) - (i == 0))
            side[s, 0] = inertia[i] * curve[i, 0] + _DT * (across * tx + onward * ty)
            side[s, 1] = inertia[i] * curve[i, 1] + _DT * (onward * tx - across * ty)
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
                high = (propagation.shape[axis] - 0.5) / per[axis]
                curve[order[s], axis] = min(max(side[s, axis], -0.5 / per[axis]), high)
    moved = 0.0
    for i in range(count):
        dy, dx = curve[i, 0] - earlier[i, 0], curve[i, 1] - earlier[i, 1]
        moved = max(moved, abs(dy * normals[i, 0] + dx * normals[i, 1]) / 8)
    return moved


@kernel
def _untangle(ring: Array) -> Array:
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
