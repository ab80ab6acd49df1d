"""Boundary appearance: seen along a contour's normal, is a point inside that object?

The region part cannot tell whose pixel it sees, nor find an edge between two like textures.
This part knows which way is out, how large the object is, and which part of the shape is near.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import expit

from ..runtime import Array, floats, in_threads, kernel
from ..sampling import as_triples, interpolate_flat, unit
from ..search.refine import TICKS, peak
from ..shapes.distance import Shape
from ..shapes.templates import Fits
from .network import CHUNK, Network
from .regions import LIMIT
from .scene import DEPTH, Scene

_LINES = {0: (0, 1, 2, 3, 5, 8, 12, 18, 27), 2: (0, 1.5, 3, 6), 5: (0, 2, 5, 9), 12: (0, 4, 10)}
"""Where the image is read: for each distance to the side, the distances along the normal."""


def grain_of(depth: Array) -> Array:
    """The unit of length for the boundary of objects of given depths: a pixel, or more."""
    return np.maximum(depth / 32, 1.0)


@dataclass(frozen=True, eq=False)
class Probes:
    """Points near a boundary, each with its outward normal and the object's grain.

    ``place`` is the nearest point of the shape and its normal, in the canonical frame.
    """

    positions: Array
    normals: Array
    grain: Array
    place: Array

    def __getitem__(self, rows: slice) -> "Probes":
        return Probes(self.positions[rows], self.normals[rows], self.grain[rows], self.place[rows])

    @staticmethod
    def join(parts: list["Probes"]) -> "Probes":
        return Probes(*map(np.concatenate, zip(*(vars(part).values() for part in parts))))


@cache
def _taps(ndim: int) -> Array:
    """Rows of: along the normal, along each tangent, and the blur as a pyramid level."""
    rows = []
    for aside, alongs in _LINES.items():
        if ndim == 3 and aside == 12:
            continue
        sides = {(aside, 0), (-aside, 0)} | ({(0, aside), (0, -aside)} if ndim == 3 else set())
        for along in sorted({sign * distance for distance in alongs for sign in (-1, 1)}):
            blur = np.log2(max(np.hypot(along, 0.7 * aside) / 2.2, 1))
            rows += [(along, *side, blur) for side in sorted(sides)]
    return np.array(rows, np.float32)


def describe(scene: Scene, probes: Probes, mirror: Array | None = None) -> Array:
    """Features (n, f): the patch around each probe, in its own frame and contrast."""
    ndim = probes.positions.shape[1]
    normals = as_triples(probes.normals)
    first = unit(np.cross(normals, floats([1, 0, 0] if ndim == 2 else [0.8, 0.48, 0.36])))
    frames = np.stack([normals, first, np.cross(normals, first)], 1).astype(np.float32)
    if mirror is not None:
        frames[mirror, 1] *= -1
    out = patches(scene, probes.positions, frames, probes.grain, _taps(ndim), 3 * ndim)
    out[:, -3 * ndim : -2 * ndim], out[:, -2 * ndim :] = probes.normals, probes.place
    return out


def patches(
    scene: Scene, positions: Array, frames: Array, grain: Array, taps: Array, spare: int = 0
) -> Array:
    """Per channel: the image at ``taps`` along the rows of ``frames``, its mean and its contrast.

    ``spare`` more columns are left for the caller to fill.
    """
    channels, cells = len(scene.levels[0]), as_triples(scene.grid.cells(positions))
    out = np.empty((len(cells), channels * (len(taps) + 2) + spare), np.float32)
    _patches(*scene.packed, channels, taps, cells, frames, floats(grain / scene.grid.step[0]), out)
    return out


@dataclass(frozen=True, eq=False)
class BoundaryView:
    """One family's boundary network, looking at one scene."""

    network: Network
    scene: Scene

    def log_odds(self, probes: Probes) -> Array:
        """For each probe, the log odds that it lies inside the object."""
        parts = [probes[k : k + CHUNK] for k in range(0, len(probes.grain), CHUNK)]
        found = in_threads(lambda part: self.network(describe(self.scene, part))[:, 0], parts)
        return np.clip(np.concatenate([np.empty(0, np.float32), *found]), -LIMIT, LIMIT)

    def _profiles(self, fits: Fits, offsets: Array, points: int | None = None) -> Array:
        """The probability of being inside, at ``offsets`` (fits, k) along the first rim normals."""
        count, ndim = offsets.shape[1], fits.templates.ndim
        rim, normals = fits.rim[:, :points], fits.normals[:, :points]
        moves = offsets.astype(np.float32)[:, None, :, None] * normals[:, :, None]
        place = np.concatenate([fits.canonical_rim, fits.canonical_normals], 2)[:, :points]
        probes = Probes(
            (rim[:, :, None] + moves).reshape(-1, ndim),
            normals.reshape(-1, ndim).repeat(count, 0),
            grain_of(fits.depth).repeat(moves[0, ..., 0].size),
            place.reshape(-1, 2 * ndim).repeat(count, 0),
        )
        return expit(self.log_odds(probes)).reshape(moves.shape[:-1])

    def observe(self, fits: Fits, reach: Array) -> tuple[Array, Array]:
        """Look along each normal for the place where inside turns to outside."""
        inside = self._profiles(fits, TICKS * reach[:, None])
        padded = np.concatenate([inside[..., :1], inside, inside[..., -1:]], 2)
        offset, weight = peak(padded, reach)
        return offset, weight * self.scene.grid.holds(fits.rim)

    def promise(self, fits: Fits) -> Array:
        """A quick, lenient ``sharpness``, for fits that have not been refined."""
        inside = self._profiles(fits, 0.2 * fits.depth[:, None] * [-1, 1], 8 * fits.templates.ndim)
        return (inside[..., 0] - inside[..., 1]).mean(1)

    def sharpness(self, fits: Fits) -> Array:
        """Per fit, from 0 to 1, how surely its rim has inside on one side, outside on the other."""
        inside = self._profiles(fits, grain_of(fits.depth)[:, None] * [-1.5, 1.5])
        seen = self.scene.grid.holds(fits.rim)
        return ((inside[..., 0] - inside[..., 1]) * seen).sum(1) / np.maximum(seen.sum(1), 1)

    def sharpness_of(self, shapes: Sequence[Shape], fits: Fits) -> Array:
        """The same for the rims of any shapes, each of which stands for the object of a fit."""
        parts = []
        for row, (shape, grain) in enumerate(zip(shapes, grain_of(fits.depth))):
            rim = shape.rim[:: len(shape.rim) // (40 * shape.phi.ndim) + 1]
            seen = self.scene.grid.holds(rim - 1.5) & self.scene.grid.holds(rim + 1.5)
            rim = rim[seen] if seen.any() else rim
            normals = shape.normals(rim)
            sides = rim[:, None] + grain * floats([[-1.5], [1.5]]) * normals[:, None]
            parts.append(_across(fits, row, sides, normals))
        inside = expit(self.log_odds(Probes.join(parts))).reshape(-1, 2)
        sizes = np.array([len(part.grain) // 2 for part in parts])
        return np.add.reduceat(inside[:, 0] - inside[:, 1], sizes.cumsum() - sizes) / sizes

    def across(self, fit: Fits, positions: Array, normals: Array) -> Array:
        """The probability of being inside, at positions (points, k, ndim) along rim normals."""
        return expit(self.log_odds(_across(fit, 0, positions, normals))).reshape(
            positions.shape[:2]
        )


def _across(fits: Fits, row: int, positions: Array, normals: Array) -> Probes:
    count, ndim = positions.shape[1:]
    place = place_on(fits, row, positions.mean(1), normals).repeat(count, 0)
    grain = np.full(len(place), grain_of(fits.depth[row]))
    return Probes(positions.reshape(-1, ndim), normals.repeat(count, 0), grain, place)


def place_on(fits: Fits, row: int, positions: Array, normals: Array) -> Array:
    """Points of one fit's boundary, and their normals, in the canonical frame."""
    turn = fits.linear[row] / fits.scale[row]
    return np.concatenate(
        [(positions - fits.shift[row]) @ turn / fits.scale[row], normals @ turn], 1
    )


@kernel
def _patches(
    flat: Array,
    layout: Array,
    channels: int,
    taps: Array,
    cells: Array,
    frames: Array,
    grain: Array,
    out: Array,
) -> None:
    count = len(taps)
    for i in range(len(cells)):
        g, f = grain[i], frames[i]
        coarseness = np.log2(g) + 0.5
        for k in range(count):
            level = min(max(int(coarseness + taps[k, 3]), 0), DEPTH)
            shrink = 1 / (1 << max(level - 1, 0))
            a, b, c = g * taps[k, 0], g * taps[k, 1], g * taps[k, 2]
            z = (cells[i, 0] + a * f[0, 0] + b * f[1, 0] + c * f[2, 0]) * shrink
            y = (cells[i, 1] + a * f[0, 1] + b * f[1, 1] + c * f[2, 1]) * shrink
            x = (cells[i, 2] + a * f[0, 2] + b * f[1, 2] + c * f[2, 2]) * shrink
            nz, ny, nx = layout[level, 1], layout[level, 2], layout[level, 3]
            for channel in range(channels):
                offset = layout[level, 0] + channel * nz * ny * nx
                value = interpolate_flat(flat, offset, nz, ny, nx, z, y, x)
                out[i, channel * (count + 2) + k] = value
        for channel in range(channels):
            patch = out[i, channel * (count + 2) :]
            total = squares = 0.0
            for k in range(count):
                total += patch[k]
                squares += patch[k] * patch[k]
            mean = total / count
            contrast = np.sqrt(max(squares / count - mean * mean, 0.0)) + 0.02
            for k in range(count):
                patch[k] = (patch[k] - mean) / contrast
            patch[count], patch[count + 1] = mean, np.log(contrast)
