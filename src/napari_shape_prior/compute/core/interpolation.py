"""Linear interpolation. Kernels see every array as a volume; a 2D one has a single plane."""

from typing import Any

import numpy as np

from .runtime import Array, helper, kernel, routine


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


BATCH = 256
"""Points that kernels interpolate together."""


@helper
def bracket(position: float, size: int) -> tuple[int, int, Any]:
    """The indices on each side of a position, clamped to an axis, and the weight of the second."""
    clamped = min(max(np.float32(position), np.float32(0)), np.float32(size - 1))
    low = min(max(int(clamped), 0), size - 1)
    return low, min(low + 1, size - 1), clamped - np.float32(low)


@helper
def _bilinear(flat: Array, corner: Any, down: Any, right: Any, fy: Any, fx: Any) -> Any:
    a, b = flat[np.uint64(corner)], flat[np.uint64(corner + right)]
    c, d = flat[np.uint64(corner + down)], flat[np.uint64(corner + down + right)]
    top = a + fx * (b - a)
    return top + fy * (c + fx * (d - c) - top)


@helper
def interpolate_flat(
    flat: Array, offset: int, nz: int, ny: int, nx: int, z: float, y: float, x: float
) -> Any:
    """Read one point of a volume that is stored in ``flat`` from ``offset`` on."""
    y0, y1, fy = bracket(y, ny)
    x0, x1, fx = bracket(x, nx)
    corner, down = offset + y0 * nx + x0, (y1 - y0) * nx
    if nz == 1:
        return _bilinear(flat, corner, down, x1 - x0, fy, fx)
    z0, z1, fz = bracket(z, nz)
    near = _bilinear(flat, corner + z0 * ny * nx, down, x1 - x0, fy, fx)
    return near + fz * (_bilinear(flat, corner + z1 * ny * nx, down, x1 - x0, fy, fx) - near)


@routine
def split_positions(at: Array, count: int, size: Array, corner: Array) -> None:
    """Split positions (3, n) into flat indices, and fractions that replace them.

    ``size`` (3,) is the volume's shape. Kept apart from ``interpolate_batch``, this is vectorised.
    """
    for i in range(count):
        corner[i] = 0
    for axis in range(3):
        length = size[axis]
        if length <= 1:
            continue
        last = np.float32(length - 1)
        before = np.int32(length - 2)
        for i in range(count):
            clamped = min(max(at[axis, i], np.float32(0)), last)
            low = min(max(np.int32(clamped), np.int32(0)), before)
            at[axis, i] = clamped - np.float32(low)
            corner[i] = corner[i] * length + low


@routine
def interpolate_batch(
    flat: Array, offset: int, at: Array, count: int, size: Array, corner: Array, out: Array
) -> None:
    """Read the points from ``split_positions`` in a volume that starts at ``flat[offset]``."""
    right, down, plane = min(size[2] - 1, 1), size[2] * min(size[1] - 1, 1), size[1] * size[2]
    for i in range(count):
        out[i] = _bilinear(flat, offset + corner[i], down, right, at[1, i], at[2, i])
    if size[0] <= 1:
        return
    for i in range(count):
        far = _bilinear(flat, offset + corner[i] + plane, down, right, at[1, i], at[2, i])
        out[i] += at[0, i] * (far - out[i])


@kernel
def _sample(flat: Array, size: Array, points: Array, out: Array) -> None:
    at, corner = np.empty((3, BATCH), np.float32), np.empty(BATCH, np.int64)
    ndim = points.shape[1]
    for first in range(0, len(points), BATCH):
        count, part = min(BATCH, len(points) - first), points[first:]
        for axis in range(ndim):
            for i in range(count):
                at[3 - ndim + axis, i] = part[i, axis]
        split_positions(at, count, size, corner)
        interpolate_batch(flat, 0, at, count, size, corner, out[first:])


def sample(array: Array, points: Array) -> Array:
    """Values at ``points`` (..., ndim), which are indices. Beyond the array its edge continues."""
    volume = as_volume(array)
    rows = np.ascontiguousarray(points, np.float32).reshape(-1, array.ndim)
    out = np.empty(len(rows), np.float32)
    _sample(volume.ravel(), np.array(volume.shape), rows, out)
    return out.reshape(points.shape[:-1])


@kernel
def _sample_lines(
    flat: Array, size: Array, points: Array, directions: Array, offsets: Array, out: Array
) -> None:
    count, ndim = points.shape[1:]
    at, corner = np.empty((3, count), np.float32), np.empty(count, np.int64)
    for row in range(len(points)):
        for k in range(offsets.shape[1]):
            for axis in range(ndim):
                for i in range(count):
                    at[3 - ndim + axis, i] = (
                        points[row, i, axis] + offsets[row, k] * directions[row, i, axis]
                    )
            split_positions(at, count, size, corner)
            interpolate_batch(flat, 0, at, count, size, corner, out[row, k])


def sample_lines(array: Array, points: Array, directions: Array, offsets: Array) -> Array:
    """Values (rows, k, n) at ``offsets`` (rows, k) along lines from ``points`` (rows, n, ndim)."""
    volume = as_volume(array)
    out = np.empty((*offsets.shape, points.shape[1]), np.float32)
    points, directions, offsets = (
        np.ascontiguousarray(part, np.float32) for part in (points, directions, offsets)
    )
    _sample_lines(volume.ravel(), np.array(volume.shape), points, directions, offsets, out)
    return out


def gradient_at(array: Array, points: Array) -> Array:
    """The gradient at ``points`` (n, ndim), per pixel, by central differences."""
    steps = np.eye(array.ndim, dtype=np.float32)
    return (sample(array, points[:, None] + steps) - sample(array, points[:, None] - steps)) / 2


def unit_vectors(vectors: Array) -> Array:
    """Scale vectors, along the last axis, to length one. Zero stays zero."""
    return vectors / np.sqrt(np.einsum("...i,...i->...", vectors, vectors) + 1e-20)[..., None]


@kernel
def _resample(flat: Array, size: Array, first: Array, step: Array, out: Array) -> None:
    count = out.shape[2]
    at, corner = np.empty((3, count), np.float32), np.empty(count, np.int64)
    for z in range(out.shape[0]):
        for y in range(out.shape[1]):
            for x in range(count):
                at[0, x] = first[0] + z * step[0]
                at[1, x] = first[1] + y * step[1]
                at[2, x] = first[2] + x * step[2]
            split_positions(at, count, size, corner)
            interpolate_batch(flat, 0, at, count, size, corner, out[z, y])


def resample(array: Array, first: Array, step: Array, shape: tuple[int, ...]) -> Array:
    """Values on the lattice ``first + index * step``, which are indices into ``array``."""
    volume = as_volume(array)
    out = np.empty(shape, np.float32)
    _resample(
        volume.ravel(), np.array(volume.shape), as_triples(first), as_triples(step), as_volume(out)
    )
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


def farthest_points(points: Array, count: int, first: int = 0) -> Array:
    """Farthest-point sampling (Gonzalez, 1985): ``count`` indices into ``points`` (n, ndim).

    Each point is the farthest from those before it, so any prefix is evenly spread too.
    """
    chosen = np.full(count, first, np.int64)
    _farthest(np.ascontiguousarray(points, np.float32), np.full(len(points), 1e30), chosen)
    return chosen
