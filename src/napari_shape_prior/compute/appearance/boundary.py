"""Boundary appearance: seen along a contour's normal, is a point inside that object?

The region part cannot tell whose pixel it sees, nor find an edge between two like textures.
This part knows which way is out, how large the object is, and which part of the shape is near.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import expit

from ..core.interpolation import as_triples, interpolate_batch, split_positions, unit_vectors
from ..core.runtime import Array, floats, in_threads, kernel
from ..shapes.distance import SignedDistance
from ..shapes.fitting import TICKS, peak
from ..shapes.templates import Placements
from .filter_bank import LIMIT
from .mlp import CHUNK, MLP
from .pyramid import DEPTH, Pyramid

_LINES = {0: (0, 1, 2, 3, 5, 8, 12, 18, 27), 2: (0, 1.5, 3, 6), 5: (0, 2, 5, 9), 12: (0, 4, 10)}
"""Where the image is read: for each distance to the side, the distances along the normal."""


_GAP = 6
"""Between the rim points that refinement asks, in grains."""


def sampling_step(depth: Array) -> Array:
    """The unit of length for the boundary of objects of given depths: a pixel, or more."""
    return np.maximum(depth / 32, 1.0)


@dataclass(frozen=True, eq=False)
class Probes:
    """Points near a boundary, each with its outward normal and the object's grain.

    ``place`` is the nearest point of the shape and its normal, in the canonical frame.
    """

    positions: Array
    normals: Array
    sampling: Array
    place: Array

    def __getitem__(self, rows: slice) -> "Probes":
        return Probes(
            self.positions[rows], self.normals[rows], self.sampling[rows], self.place[rows]
        )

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


def describe(pyramid: Pyramid, probes: Probes, mirror: Array | None = None) -> Array:
    """Features (n, f): the patch around each probe, in its own frame and contrast."""
    ndim = probes.positions.shape[1]
    normals = as_triples(probes.normals)
    frames = np.zeros((len(normals), 3, 3), np.float32)
    frames[:, 0] = normals
    if ndim == 2:
        frames[:, 1, 1], frames[:, 1, 2] = normals[:, 2], -normals[:, 1]
    else:
        frames[:, 1] = unit_vectors(np.cross(normals, floats([0.8, 0.48, 0.36])))
        frames[:, 2] = np.cross(normals, frames[:, 1])
    if mirror is not None:
        frames[mirror, 1] *= -1
    out = patches(pyramid, probes.positions, frames, probes.sampling, _taps(ndim), 3 * ndim)
    out[:, -3 * ndim : -2 * ndim], out[:, -2 * ndim :] = probes.normals, probes.place
    return out


def patches(
    pyramid: Pyramid, positions: Array, frames: Array, sampling: Array, taps: Array, spare: int = 0
) -> Array:
    """Per channel: the image at ``taps`` along the rows of ``frames``, its mean and its contrast.

    ``spare`` more columns are left for the caller to fill.
    """
    channels, cells = len(pyramid.levels[0]), as_triples(pyramid.grid.indices(positions))
    out = np.empty((len(cells), channels * (len(taps) + 2) + spare), np.float32)
    stack, layout = pyramid.packed
    sampling, columns = floats(sampling / pyramid.grid.step[0]), np.ascontiguousarray(taps.T)
    _patches(
        stack.ravel(),
        np.array(stack.shape[1:]),
        layout,
        columns,
        cells,
        frames,
        sampling,
        channels,
        out,
    )
    return out


@dataclass(frozen=True, eq=False)
class BoundaryClassifier:
    """One family's boundary network, looking at one scene."""

    network: MLP
    pyramid: Pyramid

    def log_odds(self, probes: Probes) -> Array:
        """For each probe, the log odds that it lies inside the object."""
        parts = [probes[k : k + CHUNK] for k in range(0, len(probes.sampling), CHUNK)]
        found = in_threads(lambda part: self.network(describe(self.pyramid, part))[:, 0], parts)
        return np.clip(np.concatenate([np.empty(0, np.float32), *found]), -LIMIT, LIMIT)

    def _profiles(self, placements: Placements, offsets: Array, points: int | None = None) -> Array:
        """The probability of being inside, at ``offsets`` (fits, k) along the first rim normals."""
        count, ndim = offsets.shape[1], placements.templates.ndim
        boundary, normals = placements.boundary[:, :points], placements.normals[:, :points]
        moves = offsets.astype(np.float32)[:, None, :, None] * normals[:, :, None]
        place = np.concatenate([placements.canonical_boundary, placements.canonical_normals], 2)[
            :, :points
        ]
        probes = Probes(
            (boundary[:, :, None] + moves).reshape(-1, ndim),
            normals.reshape(-1, ndim).repeat(count, 0),
            sampling_step(placements.inradius).repeat(moves[0, ..., 0].size),
            place.reshape(-1, 2 * ndim).repeat(count, 0),
        )
        return expit(self.log_odds(probes)).reshape(moves.shape[:-1])

    def _enough(self, placements: Placements) -> int:
        """How many of the rim's points to ask. Those a few grains apart see much the same."""
        count = placements.boundary.shape[1]
        if placements.templates.ndim == 3:
            return count
        length = float(
            np.mean(
                2.5 * placements.volume / placements.inradius / sampling_step(placements.inradius)
            )
        )
        return int(np.clip(length / _GAP, 16, count))

    def observe(self, placements: Placements, reach: Array) -> tuple[Array, Array]:
        """Look along each normal for the place where inside turns to outside."""
        points = self._enough(placements)
        inside = self._profiles(placements, TICKS * reach[:, None], points)
        offset, weight = np.zeros((2, *placements.boundary.shape[:2]), np.float32)
        offset[:, :points], weight[:, :points] = peak(inside.swapaxes(1, 2), reach)
        weight *= weight.shape[1] / points
        return offset, weight * self.pyramid.grid.contains(placements.boundary)

    def promise(self, placements: Placements) -> Array:
        """A quick, lenient ``sharpness``, for fits that have not been refined."""
        inside = self._profiles(
            placements, 0.2 * placements.inradius[:, None] * [-1, 1], 8 * placements.templates.ndim
        )
        return (inside[..., 0] - inside[..., 1]).mean(1)

    def sharpness(self, placements: Placements) -> Array:
        """Per fit, from 0 to 1, how surely its rim has inside on one side, outside on the other."""
        inside = self._profiles(
            placements, sampling_step(placements.inradius)[:, None] * [-1.5, 1.5]
        )
        seen = self.pyramid.grid.contains(placements.boundary)
        return ((inside[..., 0] - inside[..., 1]) * seen).sum(1) / np.maximum(seen.sum(1), 1)

    def sharpness_of(self, shapes: Sequence[SignedDistance], placements: Placements) -> Array:
        """The same for the rims of any shapes, each of which stands for the object of a fit."""
        parts = []
        for row, (shape, sampling) in enumerate(zip(shapes, sampling_step(placements.inradius))):
            boundary = shape.boundary[:: len(shape.boundary) // (40 * shape.phi.ndim) + 1]
            seen = self.pyramid.grid.contains(boundary - 1.5) & self.pyramid.grid.contains(
                boundary + 1.5
            )
            boundary = boundary[seen] if seen.any() else boundary
            normals = shape.normals(boundary)
            sides = boundary[:, None] + sampling * floats([[-1.5], [1.5]]) * normals[:, None]
            parts.append(_across(placements, row, sides, normals))
        inside = expit(self.log_odds(Probes.join(parts))).reshape(-1, 2)
        sizes = np.array([len(part.sampling) // 2 for part in parts])
        return np.add.reduceat(inside[:, 0] - inside[:, 1], sizes.cumsum() - sizes) / sizes

    def across(self, fit: Placements, positions: Array, normals: Array) -> Array:
        """The probability of being inside, at positions (points, k, ndim) along rim normals."""
        return expit(self.log_odds(_across(fit, 0, positions, normals))).reshape(
            positions.shape[:2]
        )


def _across(placements: Placements, row: int, positions: Array, normals: Array) -> Probes:
    count, ndim = positions.shape[1:]
    place = place_on(placements, row, positions.mean(1), normals).repeat(count, 0)
    sampling = np.full(len(place), sampling_step(placements.inradius[row]))
    return Probes(positions.reshape(-1, ndim), normals.repeat(count, 0), sampling, place)


def place_on(placements: Placements, row: int, positions: Array, normals: Array) -> Array:
    """Points of one fit's boundary, and their normals, in the canonical frame."""
    turn = placements.linear[row] / placements.scale[row]
    return np.concatenate(
        [(positions - placements.shift[row]) @ turn / placements.scale[row], normals @ turn], 1
    )


@kernel
def _patches(
    flat: Array,
    size: Array,
    layout: Array,
    taps: Array,
    cells: Array,
    frames: Array,
    sampling: Array,
    channels: int,
    out: Array,
) -> None:
    count, seen = taps.shape[1], np.float32(-1)
    at, corner = np.empty((3, count), np.float32), np.empty(count, np.int64)
    level_of = np.empty((7, count), np.float32)  # for each tap: its level's start, extent and scale
    for i in range(len(cells)):
        if sampling[i] != seen:
            seen, coarseness = sampling[i], np.log2(sampling[i]) + 0.5
            for k in range(count):
                level = min(max(int(coarseness + taps[3, k]), 0), DEPTH)
                level_of[6, k] = 1 / (1 << max(level - 1, 0))
                for j in range(6):
                    level_of[j, k] = layout[level, j // 3, j % 3]
        for axis in range(0 if size[0] > 1 else 1, 3):
            middle = cells[i, axis]
            a, b, c = (
                seen * frames[i, 0, axis],
                seen * frames[i, 1, axis],
                seen * frames[i, 2, axis],
            )
            for k in range(count):
                place = (middle + a * taps[0, k] + b * taps[1, k] + c * taps[2, k]) * level_of[6, k]
                at[axis, k] = level_of[axis, k] + min(
                    max(place, np.float32(0)), level_of[3 + axis, k]
                )
        split_positions(at, count, size, corner)
        for channel in range(channels):
            patch = out[i, channel * (count + 2) :]
            interpolate_batch(
                flat, channel * size[0] * size[1] * size[2], at, count, size, corner, patch
            )
            total = squares = np.float32(0)
            for k in range(count):
                total += patch[k]
                squares += patch[k] * patch[k]
            mean = total / np.float32(count)
            contrast = np.float32(np.sqrt(max(squares / count - mean * mean, 0.0)) + 0.02)
            for k in range(count):
                patch[k] = (patch[k] - mean) / contrast
            patch[count], patch[count + 1] = mean, np.log(contrast)
