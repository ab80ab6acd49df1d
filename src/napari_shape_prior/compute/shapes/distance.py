"""Signed distance functions, negative inside, by fast marching (Sethian, 1996)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import skfmm
from skimage.measure import marching_cubes

from ..core.filters import blur
from ..core.grid import Grid, bounds
from ..core.image import Image
from ..core.interpolation import as_triples, gradient_at, sample, unit_vectors
from ..core.results import Object
from ..core.runtime import Array, floats, kernel

_MIN_DISTANCE = 1e-4
"""No grid point lies exactly on the boundary, so each has a sign."""
_MASK_SIGMA = 0.8
"""In pixels: the blur that takes the stairs out of a mask's boundary."""
_MIN_LEVEL = 0.05
"""How far from zero a blurred mask stays, so that thin parts and gaps survive the blur."""
_MARGIN = 3
"""Grid points around a mask: enough for central differences on its boundary."""
_MAX_INTERIOR_POINTS = {2: 4000, 3: 12_000}
"""About so many grid points describe a shape. A larger mask is averaged over blocks."""
_MAX_BOUNDARY_POINTS = {2: 500, 3: 2000}
"""So many points stand for a boundary when distances are measured to it."""


def reinitialise(phi: Array, step: Array, band: float = 0.0) -> Array:
    """The signed distance to the zero level of ``phi``, on a grid with ``step`` (ndim,).

    With ``band``, a length, it is computed that far and clipped beyond.
    """
    inside = phi < 0
    far = band or float(np.linalg.norm(phi.shape * step))
    if inside.all() or not inside.any():
        return np.where(inside, -far, far).astype(np.float32)
    nonzero = np.ascontiguousarray(np.where(phi == 0, 1e-6, phi), np.float64)
    found = skfmm.distance(nonzero, dx=step, narrow=band, order=2)
    distance = floats(np.minimum(np.maximum(np.abs(np.ma.filled(found, far)), _MIN_DISTANCE), far))
    return np.where(inside, -distance, distance)


def mask_to_level_set(mask: Array) -> Array:
    """A function that is negative exactly on a mask, whose zero level has no pixel stairs."""
    smooth = 0.5 - blur(mask, np.full(mask.ndim, _MASK_SIGMA))
    return np.where(mask, np.minimum(smooth, -_MIN_LEVEL), np.maximum(smooth, _MIN_LEVEL))


def surface_of(item: Object) -> tuple[Array, Array]:
    """The vertices (n, 3), in voxels, and the triangles (m, 3) of an object's surface."""
    if item.mask.ndim != 3:
        raise ValueError("A surface needs objects in a 3D image.")
    vertices, faces, _, _ = marching_cubes(mask_to_level_set(np.pad(item.mask, 2)), 0)
    return vertices - 2 + bounds(item.box)[0], faces


def crossings(phi: Array) -> Array:
    """Where the zero level cuts the edges of the grid, as fractional indices (n, ndim)."""
    found = []
    for axis in range(phi.ndim):
        before = phi[(slice(None),) * axis + (slice(-1),)]
        after = phi[(slice(None),) * axis + (slice(1, None),)]
        cut = np.nonzero((before < 0) != (after < 0))
        points = np.transpose(cut).astype(np.float32)
        points[:, axis] += before[cut] / (before[cut] - after[cut])
        found.append(points)
    return np.concatenate(found)


@dataclass(frozen=True, eq=False)
class SignedDistance:
    """A signed distance function on a grid that holds the whole shape."""

    phi: Array
    grid: Grid

    @classmethod
    def of(cls, item: Object, spacing: Array, exact: bool = True) -> SignedDistance:
        """The shape of a mask. A large one is taken at a lower resolution.

        Unless ``exact``, only the sign and the zero level of ``phi`` are right, which is quicker.
        """

        mask = np.zeros([n + 2 * _MARGIN for n in item.mask.shape], bool)
        mask[(slice(_MARGIN, -_MARGIN),) * mask.ndim] = item.mask
        volume = item.mask.sum() * spacing.prod()
        step = (volume / _MAX_INTERIOR_POINTS[mask.ndim]) ** (1 / mask.ndim)
        stride = Image(mask, spacing).stride(step)
        if stride.max() > 1:
            padded = Image(np.pad(item.mask, np.outer(_MARGIN * stride, [1, 1])), spacing)
            cover, grid = padded.read(padded.box, stride)
            level = min(0.5, cover.max() / 2) - cover[0]
        else:
            level = mask_to_level_set(mask)
            grid = Grid(np.zeros(mask.ndim), spacing, mask.shape)
        origin = grid.origin + (bounds(item.box)[0] - _MARGIN * stride) * spacing
        phi = reinitialise(level, grid.step) if exact else level
        return cls(phi, Grid(origin, grid.step, grid.shape))

    def at(self, positions: Array) -> Array:
        """The distance at any positions (..., ndim), continued beyond the grid."""
        indices = np.ascontiguousarray(self.grid.indices(positions), np.float32)
        found = sample(self.phi, indices)
        _add_beyond(
            indices.reshape(-1, self.phi.ndim),
            np.array(self.phi.shape),
            floats(self.grid.step),
            found.reshape(-1),
        )
        return found

    def exact_at(self, positions: Array) -> Array:
        """The signed distance at positions (n, ndim), measured to points of the boundary."""
        boundary = self.boundary[:: len(self.boundary) // _MAX_BOUNDARY_POINTS[self.phi.ndim] + 1]
        squares = np.full(len(positions), 1e30, np.float32)
        _nearest(np.ascontiguousarray(as_triples(positions).T), as_triples(boundary), squares)
        return np.copysign(np.sqrt(squares), sample(self.phi, self.grid.indices(positions)))

    def normals(self, positions: Array) -> Array:
        """Outward unit normals at positions (n, ndim)."""
        return unit_vectors(gradient_at(self.phi, self.grid.indices(positions)) / self.grid.step)

    @cached_property
    def boundary(self) -> Array:
        """Positions (n, ndim) on the boundary."""
        return self.grid.positions(crossings(self.phi))

    @cached_property
    def interior(self) -> Array:
        """The positions of the grid points inside, (n, ndim)."""
        return self.grid.positions(np.argwhere(self.phi < 0))

    @cached_property
    def centre(self) -> Array:
        return self.interior.mean(0)

    @cached_property
    def radius(self) -> float:
        """The root mean square distance from the centre: the unit of the canonical frame."""
        return float(np.sqrt(self.interior.var(0).sum() + (self.grid.step**2).sum() / 12))

    @property
    def volume(self) -> float:
        return len(self.interior) * float(self.grid.step.prod())

    @cached_property
    def inradius(self) -> float:
        """The radius of the largest ball inside."""
        return float(-self.phi.min())

    @property
    def innermost(self) -> Array:
        """The position farthest from the boundary."""
        return self.grid.positions(np.array(np.unravel_index(self.phi.argmin(), self.phi.shape)))


@kernel
def _add_beyond(indices: Array, size: Array, step: Array, distance: Array) -> None:
    """Add to each ``distance`` how far its point of ``indices`` (n, ndim) lies outside the grid."""
    for i in range(len(indices)):
        square = 0.0
        for axis in range(len(size)):
            square += (
                max(-indices[i, axis], indices[i, axis] - size[axis] + 1, 0.0) * step[axis]
            ) ** 2
        distance[i] += np.sqrt(square)


@kernel
def _nearest(queries: Array, points: Array, squares: Array) -> None:
    """Lower ``squares`` (n,) to each query's squared distance from the nearest of ``points``.

    ``points`` is (m, 3). ``queries`` is (3, n), so that the inner loop is vectorised.
    """
    for k in range(len(points)):
        z, y, x = points[k, 0], points[k, 1], points[k, 2]
        for i in range(len(squares)):
            dz, dy, dx = queries[0, i] - z, queries[1, i] - y, queries[2, i] - x
            squares[i] = min(squares[i], dz * dz + dy * dy + dx * dx)
