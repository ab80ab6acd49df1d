"""Outlines and surfaces as points joined by faces: segments in 2D and triangles in 3D."""

import itertools

import numpy as np
from scipy.sparse import csr_array
from skimage.measure import marching_cubes

from ...core.grid import Grid
from ...core.interpolation import unit_vectors
from ...core.runtime import Array, kernel
from ...shapes.distance import SignedDistance
from ...shapes.polygons import along, arc_lengths, filled, rings_of

_POINTS = {2: 80, 3: 700}
"""About so many points describe a compact shape."""
_COMPACT_PERIMETER = 16
"""In inradii. A longer outline gets more points, by the root of the ratio."""
_MIN_RING_POINTS = 6
"""A ring that would get fewer is a speck or a pinhole, and is left out."""
_GRID_MARGIN = 1.5
"""In steps, so that the surface is closed."""
_SMOOTHING_ROUNDS = 5
"""Of Laplacian smoothing, which evens the triangles out."""
_PROJECTION_ROUNDS = 3
_RAY_OFFSET = np.array([1.3e-5, 2.9e-5, 0])
"""In voxels. It keeps rays off the edges, where two triangles would both count."""


def mesh_of(shape: SignedDistance) -> tuple[Array, Array]:
    """Evenly spread points (n, ndim) on a boundary, and faces (m, ndim) whose normals point out."""
    if shape.phi.ndim == 2:
        rings = [shape.grid.positions(np.r_[ring, ring[:1]]) for ring in rings_of(shape.phi)]
        lengths = np.array([arc_lengths(ring)[-1] for ring in rings])
        total = _POINTS[2] * max(1.0, lengths.sum() / shape.inradius / _COMPACT_PERIMETER) ** 0.5
        counts = np.round(total * lengths / lengths.sum()).astype(int)
        rings = [
            along(ring, np.arange(n) / n) for ring, n in zip(rings, counts) if n >= _MIN_RING_POINTS
        ]
        firsts = np.cumsum([0] + [len(ring) for ring in rings])
        points = np.concatenate(rings)
        faces = np.concatenate(
            [
                np.c_[np.arange(a, b), np.roll(np.arange(a, b), -1)]
                for a, b in itertools.pairwise(firsts)
            ]
        )
    else:
        step = shape.grid.step * np.sqrt(len(shape.boundary) / _POINTS[3])
        low, high = (
            shape.boundary.min(0) - _GRID_MARGIN * step,
            shape.boundary.max(0) + _GRID_MARGIN * step,
        )
        grid = Grid(low, step, tuple(int(n) + 2 for n in (high - low) / step))
        vertices, faces, _, _ = marching_cubes(
            shape.at(grid.positions()), 0, allow_degenerate=False
        )
        points = grid.positions(vertices)
        for _ in range(_SMOOTHING_ROUNDS):
            points = onto_boundary(shape, smoothing_matrix(faces, len(points)) @ points)
    outward = (normals_of(points, faces) * shape.normals(points)).sum() > 0
    return points, (faces if outward else faces[:, ::-1]).astype(np.int64)


def onto_boundary(shape: SignedDistance, points: Array) -> Array:
    """Move points to the nearest place on a shape's boundary."""
    for _ in range(_PROJECTION_ROUNDS):
        points = points - shape.at(points)[:, None] * shape.normals(points)
    return points


def normals_of(points: Array, faces: Array) -> Array:
    """Unit normals at the points: the mean of their faces', by area."""
    first = points[faces[:, 1]] - points[faces[:, 0]]
    if points.shape[1] == 2:
        face_normals = first[:, ::-1] * [1, -1]
    else:
        face_normals = np.cross(first, points[faces[:, 2]] - points[faces[:, 0]])
    sums = [
        np.bincount(faces.ravel(), c.repeat(faces.shape[1]), len(points)) for c in face_normals.T
    ]
    return unit_vectors(np.transpose(sums))


def smoothing_matrix(faces: Array, count: int) -> csr_array:
    """The matrix that replaces each point's value by the mean over its faces."""
    rows, columns = faces.repeat(faces.shape[1], 1).ravel(), np.tile(faces, faces.shape[1]).ravel()
    return csr_array((1 / np.bincount(rows)[rows], (rows, columns)), (count, count))


def rings_in(faces: Array) -> list[slice]:
    """The runs of points that make up each closed outline."""
    return [slice(min(a, b), max(a, b) + 1) for a, b in faces.tolist() if abs(a - b) > 1]


def enclosed(vertices: Array, faces: Array, shape: tuple[int, ...]) -> Array:
    """The mask inside a closed outline or surface, whose ``vertices`` (n, ndim) are in pixels."""
    if len(shape) == 2:
        return filled([vertices[ring] for ring in rings_in(faces)], shape)
    winding = np.zeros((*shape[:2], shape[2] + 1), np.int16)
    _cast_rays(np.ascontiguousarray(vertices[faces], np.float64) + _RAY_OFFSET, winding)
    depth = winding[..., :-1].cumsum(2)
    return depth * np.sign(depth.sum()) > 0


@kernel
def _cast_rays(triangles: Array, winding: Array) -> None:
    """Note where, and in which direction, each ray along x passes through a triangle."""
    for t in triangles:
        uz, uy, vz, vy = t[1, 0] - t[0, 0], t[1, 1] - t[0, 1], t[2, 0] - t[0, 0], t[2, 1] - t[0, 1]
        area = uz * vy - uy * vz
        top, bottom = min(t[0, 0], t[1, 0], t[2, 0]), max(t[0, 0], t[1, 0], t[2, 0])
        left, right = min(t[0, 1], t[1, 1], t[2, 1]), max(t[0, 1], t[1, 1], t[2, 1])
        for z in range(max(int(np.ceil(top)), 0), min(int(bottom) + 1, winding.shape[0])):
            for y in range(max(int(np.ceil(left)), 0), min(int(right) + 1, winding.shape[1])):
                a = ((z - t[0, 0]) * vy - (y - t[0, 1]) * vz) / area
                b = (uz * (y - t[0, 1]) - uy * (z - t[0, 0])) / area
                if a >= 0 and b >= 0 and a + b <= 1:
                    x = t[0, 2] + a * (t[1, 2] - t[0, 2]) + b * (t[2, 2] - t[0, 2])
                    column = min(max(int(np.ceil(x)), 0), winding.shape[2] - 1)
                    winding[z, y, column] += 1 if area > 0 else -1
