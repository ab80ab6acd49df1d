"""Linear interpolation. Kernels see every array as a volume; a 2D one has a single plane."""

import numpy as np

from .runtime import Array, helper, kernel


def as_volume(array: Array) -> Array:
    """View a 2D or 3D array as a contiguous float32 volume."""
    array = np.ascontiguousarray(array, np.float32)
    return array[None] if array.ndim == 2 else array


def as_triples(points: Array, fill: float = 0.0) -> Array:
    """Give 2D coordinates, along the last axis, a leading z."""
    points = np.asarray(points)
    out = np.full((*points.shape[:-1], 3), fill, np.float32)
    out[..., 3 - points.shape[-1] :] = points
    return out


@helper
def bracket(position: float, size: int) -> tuple[int, int, float]:
    """The cells on each side of a position, clamped to an axis, and the weight of the second."""
    clamped = min(max(position, 0.0), size - 1.0)
    low = int(clamped)
    return low, min(low + 1, size - 1), clamped - low


@helper
def interpolate_flat(
    flat: Array, offset: int, nz: int, ny: int, nx: int, z: float, y: float, x: float
) -> float:
    """Read a volume that is stored in ``flat`` from ``offset`` on."""
    y0, y1, fy = bracket(y, ny)
    x0, x1, fx = bracket(x, nx)
    z0, z1, fz = bracket(z, nz) if nz > 1 else (0, 0, 0.0)
    total = 0.0
    for side in range(2 if fz > 0 else 1):
        plane = offset + (z1 if side else z0) * ny * nx
        upper, lower = plane + y0 * nx, plane + y1 * nx
        a, b = flat[np.uint64(upper + x0)], flat[np.uint64(upper + x1)]
        c, d = flat[np.uint64(lower + x0)], flat[np.uint64(lower + x1)]
        top, bottom = a + fx * (b - a), c + fx * (d - c)
        total += (top + fy * (bottom - top)) * (fz if side else 1 - fz)
    return total


@kernel
def _sample(flat: Array, nz: int, ny: int, nx: int, points: Array, out: Array) -> None:
    last = points.shape[1] - 1
    for i in range(len(points)):
        z = points[i, 0] if last == 2 else 0.0
        out[i] = interpolate_flat(flat, 0, nz, ny, nx, z, points[i, last - 1], points[i, last])


def sample(array: Array, points: Array) -> Array:
    """Values at ``points`` (..., ndim), in cells. Beyond the array its edge continues."""
    volume = as_volume(array)
    rows = np.ascontiguousarray(points, np.float32).reshape(-1, array.ndim)
    out = np.empty(len(rows), np.float32)
    nz, ny, nx = volume.shape
    _sample(volume.ravel(), nz, ny, nx, rows, out)
    return out.reshape(points.shape[:-1])


def slope(array: Array, points: Array) -> Array:
    """The gradient at ``points`` (n, ndim), per cell, by central differences."""
    steps = np.eye(array.ndim, dtype=np.float32)
    return (sample(array, points[:, None] + steps) - sample(array, points[:, None] - steps)) / 2


def unit(vectors: Array) -> Array:
    """Scale vectors, along the last axis, to length one. Zero stays zero."""
    return vectors / np.sqrt(np.einsum("...i,...i->...", vectors, vectors) + 1e-20)[..., None]


@kernel
def _resample(
    flat: Array, nz: int, ny: int, nx: int, first: Array, step: Array, out: Array
) -> None:
    for z in range(out.shape[0]):
        for y in range(out.shape[1]):
            at_z, at_y = first[0] + z * step[0], first[1] + y * step[1]
            for x in range(out.shape[2]):
                at_x = first[2] + x * step[2]
                out[z, y, x] = interpolate_flat(flat, 0, nz, ny, nx, at_z, at_y, at_x)


def resample(array: Array, first: Array, step: Array, shape: tuple[int, ...]) -> Array:
    """Values on the lattice ``first + index * step``, in cells of ``array``."""
    volume, out = as_volume(array), np.empty(shape, np.float32)
    nz, ny, nx = volume.shape
    _resample(volume.ravel(), nz, ny, nx, as_triples(first), as_triples(step), as_volume(out))
    return out


@kernel
def _farthest(points: Array, gaps: Array, chosen: Array) -> None:
    for k in range(1, len(chosen)):
        best = 0
        for i in range(len(points)):
            gap = 0.0
            for axis in range(points.shape[1]):
                gap += (points[i, axis] - points[chosen[k - 1], axis]) ** 2
            gaps[i] = min(gaps[i], gap)
            if gaps[i] > gaps[best]:
                best = i
        chosen[k] = best


def spread(points: Array, count: int, first: int = 0) -> Array:
    """Indices of ``count`` points, each the farthest from those before: any prefix is even."""
    chosen = np.full(count, first, np.int64)
    _farthest(np.ascontiguousarray(points, np.float32), np.full(len(points), 1e30), chosen)
    return chosen
