"""Regular lattices in space, and boxes of pixels.

A position is a pixel index times the spacing, so the first pixel's centre is the origin.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from .archive import Archive
from .interpolation import resample
from .runtime import Array

type Box = tuple[slice, ...]

_MAX_BROADCAST_SIZE = 600
"""NumPy broadcasts slowly along a short last axis, so more numbers are treated axis by axis."""


def bounds(box: Box) -> tuple[Array, Array]:
    """The first index of a box, and the one past its last."""
    return np.array([s.start for s in box]), np.array([s.stop for s in box])


def box_between(low: Array, high: Array, shape: tuple[int, ...]) -> Box:
    """The pixels from ``low`` up to ``high`` that lie in an image; never empty."""
    starts = [min(max(int(a), 0), n - 1) for a, n in zip(np.floor(low).tolist(), shape)]
    stops = [min(max(int(b), a + 1), n) for a, b, n in zip(starts, np.ceil(high).tolist(), shape)]
    return tuple(map(slice, starts, stops))


def enclosing(boxes: Iterable[Box]) -> Box:
    """The smallest box that holds some others."""
    return tuple(
        slice(min(span.start for span in spans), max(span.stop for span in spans))
        for spans in zip(*boxes)
    )


def pad_box(box: Box, margin: Array | float, shape: tuple[int, ...]) -> Box:
    """A box with a margin, in pixels, as far as the image allows."""
    low, high = bounds(box)
    return box_between(low - margin, high + margin, shape)


def intersection(first: Box, second: Box) -> tuple[Box, Box]:
    """The intersection of two boxes, as an index into each."""
    spans = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second)]

    def within(box: Box) -> Box:
        return tuple(slice(a - s.start, max(a, b) - s.start) for (a, b), s in zip(spans, box))

    return within(first), within(second)


def intersecting_pairs(low: Array, high: Array) -> Array:
    """The pairs (k, 2) of boxes that intersect, the lower first, from corners (n, ndim)."""
    if len(low) < 2:
        return np.empty((0, 2), int)
    pairs = KDTree((low + high) / 2).query_pairs(
        (high - low).max(), p=np.inf, output_type="ndarray"
    )
    a, b = pairs.T
    pairs = pairs[((low[a] < high[b]) & (low[b] < high[a])).all(1)]
    return pairs[np.lexsort(pairs.T[::-1])]


def connected_groups(count: int, pairs: Array) -> list[Array]:
    """The indices below ``count``, grouped so that each pair is in one group."""
    links = csr_array(
        (np.ones(len(pairs)), tuple(np.reshape(pairs, (-1, 2)).astype(int).T)), (count, count)
    )
    groups, group = connected_components(links, directed=False)
    return [np.flatnonzero(group == k) for k in range(groups)]


@dataclass(frozen=True, eq=False)
class Grid:
    """The positions ``origin + index * step`` for each index within ``shape``."""

    origin: Array
    step: Array
    shape: tuple[int, ...]

    @classmethod
    def over(cls, box: Box, spacing: Array, stride: Array | int = 1) -> Grid:
        """The centres of the blocks of ``stride`` pixels that cover a box."""
        low, high = bounds(box)
        shape = tuple((-((low - high) // stride)).tolist())
        return cls((low + (stride - 1) / 2) * spacing, stride * spacing, shape)

    def write(self, archive: Archive) -> None:
        """Store all but the shape, which is that of an array that lies on the grid."""
        archive.put(origin=self.origin, step=self.step)

    @classmethod
    def read(cls, archive: Archive, shape: tuple[int, ...]) -> Grid:
        return cls(archive.array("origin", len(shape)), archive.array("step", len(shape)), shape)

    @property
    def end(self) -> Array:
        """The last position."""
        return self.origin + (np.array(self.shape) - 1) * self.step

    @property
    def corners(self) -> Array:
        """The positions (2 ** ndim, ndim) of the outermost points."""
        return np.array(list(product(*zip(self.origin, self.end))))

    def indices(self, positions: Array) -> Array:
        """Positions (..., ndim) as fractional indices."""
        if np.size(positions) < _MAX_BROADCAST_SIZE:
            return (positions - self.origin.astype(np.float32)) / self.step.astype(np.float32)
        out = np.empty(positions.shape, np.result_type(positions, np.float32))
        for axis, (first, step) in enumerate(zip(self.origin.tolist(), self.step.tolist())):
            out[..., axis] = (positions[..., axis] - first) / step
        return out

    def around(self, low: Array, high: Array) -> Box:
        """The box of the grid points between two positions."""
        return box_between(self.indices(low), self.indices(high) + 1, self.shape)

    def part(self, box: Box) -> Grid:
        """The grid of a box of its points."""
        low, high = bounds(box)
        return Grid(self.positions(low), self.step, tuple((high - low).tolist()))

    def contains(self, positions: Array, margin: float = 1.0) -> Array:
        """Which positions lie within the grid, or less than ``margin`` steps beyond it."""
        inside = np.ones(positions.shape[:-1], bool)
        beyond = margin * self.step
        for axis, (low, high) in enumerate(zip(self.origin - beyond, self.end + beyond)):
            inside &= (positions[..., axis] > low) & (positions[..., axis] < high)
        return inside

    def positions(self, indices: Array | None = None) -> Array:
        """The positions of ``indices`` (n, ndim), or of all points as (*shape, ndim)."""
        if indices is not None:
            return self.origin + indices * self.step
        out = np.empty((*self.shape, len(self.shape)), np.float32)
        for axis, index in enumerate(np.indices(self.shape, sparse=True)):
            out[..., axis] = self.origin[axis] + index * self.step[axis]
        return out

    def resample(self, values: Array, onto: Grid) -> Array:
        """Interpolate values on this grid onto another."""
        first = (onto.origin - self.origin) / self.step
        return resample(values, first, onto.step / self.step, onto.shape)
