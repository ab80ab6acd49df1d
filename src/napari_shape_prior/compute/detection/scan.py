"""Try every coarse template in every pose around a position, at a few dozen points each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.grid import intersection
from ..core.interpolation import as_triples, as_volume, farthest_points
from ..core.runtime import Array, floats, in_threads, kernel
from ..shapes.alignment import orientations
from ..shapes.templates import Placements, Templates
from .evidence import Evidence

_POINTS = 24
_EARLY_POINTS = 8
_FULL = 120
"""What a point earns at most."""
_MAX_POSES = {2: 400_000, 3: 600_000}


@dataclass(frozen=True, eq=False)
class Poses:
    """The poses to try. One of each template's ``references`` (templates, k, ndim) goes on the seed."""

    templates: Templates
    rotations: Array
    references: Array

    @classmethod
    def of(cls, templates: Templates, max_rotation: float | None, centred: bool = False) -> "Poses":
        """Poses as fine as the shapes are thin. A seed is anywhere inside, or near the centre."""
        points, ndim = templates.points, templates.ndim
        depth = float(np.median(points.inradius))
        step = float(
            np.clip(depth / np.linalg.norm(points.boundary, axis=2).max(1).mean(), 0.1, 0.5)
        )
        if centred:
            ticks = np.linspace(-0.3, 0.3, 5 if ndim == 2 and depth < 0.6 else 3)
            near = np.stack(np.meshgrid(*[ticks] * ndim), -1).reshape(-1, ndim)
            references = np.tile(near, (templates.coarse, 1, 1))
        else:
            count = int(np.clip(np.median(points.volume) / (0.9 * depth) ** ndim, 16, 32))
            references = points.interior[: templates.coarse, :count]
        limit = None if max_rotation is None else max_rotation + 0.2
        step = step if max_rotation is None else min(step, 0.25)
        while (
            len(rotations := orientations(ndim, step, limit)) * references[..., 0].size
            > _MAX_POSES[ndim]
        ):
            step *= 1.1
        return cls(templates, rotations.astype(np.float32), references.astype(np.float32))

    @cached_property
    def _turned(self) -> Array:
        """(templates, rotations, 3, points): interior points, rim points, then references."""
        points, count = self.templates.points, len(self.references)
        parts = [
            points.interior[:count, :_POINTS],
            points.boundary[:count, :_POINTS],
            self.references,
        ]
        turned = as_triples(np.concatenate(parts, 1)[:, None] @ self.rotations.transpose(0, 2, 1))
        return np.ascontiguousarray(turned.swapaxes(2, 3))

    @cached_property
    def _span(self) -> Array:
        """How far along each axis a point may lie from a pin, at unit size."""
        return 2 * np.abs(self._turned).max((0, 1, 3))

    def scan(self, evidence: Evidence, seeds: Array, scales: Array, keep: int) -> Placements:
        """The ``keep`` best, unlike placements for each seed, at its ``scales`` (seeds, k)."""
        ndim, points = self.templates.ndim, self.templates.points
        cells = as_triples(evidence.grid.indices(seeds) + 0.5).astype(int)
        per_cell = as_triples(1 / evidence.grid.step)
        turned, volumes = self._turned, points.volume[: len(self.references), None, None]

        def around(seed: Array, cell: Array, sizes: Array) -> Placements:
            scores = np.empty((*turned.shape[:2], len(sizes)), np.float32)
            references = np.empty(scores.shape, np.int64)
            reach = np.ceil(self._span * sizes.max() * per_cell).astype(int) + (per_cell > 0)
            maps = _surroundings(evidence, cell - reach, cell + reach + 1)
            strides = np.array(maps.strides)
            _scan(
                maps.ravel(),
                int(reach @ strides[1:]),
                strides,
                per_cell,
                turned,
                floats(sizes),
                scores,
                references,
            )
            scores = (scores - min(0.0, scores.max() - 0.3)) * (volumes * sizes**ndim) ** 0.5
            count = min(6 * keep, scores.size)
            best = np.argpartition(-scores.ravel(), count - 1)[:count]
            best = best[np.argsort(-scores.ravel()[best], kind="stable")]
            exemplar, rotation, size = np.unravel_index(best, scores.shape)
            linear = self.rotations[rotation] * sizes[size, None, None]
            reference = self.references[exemplar, references.ravel()[best]]
            placements = self.templates.place(
                exemplar, linear, seed - np.einsum("nij,nj->ni", linear, reference)
            )
            return placements[farthest_points(extent(placements), keep)]

        return Placements.join(
            in_threads(
                around,
                seeds,
                cells,
                scales,
                cells=turned[:, :, 0, 0].size * self.references.shape[1] * scales.shape[1] / 4,
            )
        )


def _surroundings(evidence: Evidence, low: Array, high: Array) -> Array:
    """In a box, as bytes: what an interior point earns, and a rim point; 0 beyond the scene."""
    inside, core = as_volume(evidence.inside), as_volume(evidence.core)
    there, here = intersection(
        tuple(map(slice, low, high)), tuple(slice(0, n) for n in inside.shape)
    )
    maps = np.zeros((2, *(high - low)), np.int8)
    maps[0][there], maps[1][there] = (
        _FULL * (inside[here] + core[here] - 1),
        _FULL * (0.5 - 1.5 * core[here]),
    )
    return maps


def extent(placements: Placements) -> Array:
    """How far each fit reaches along the axes and diagonals: a cheap way to tell fits apart."""
    ndim = placements.templates.ndim
    directions = np.indices((3,) * ndim, np.float32).reshape(ndim, -1).T - 1
    return (directions @ placements.interior.transpose(0, 2, 1)).max(2)


@kernel
def _scan(
    maps: Array,
    seed: int,
    strides: Array,
    per_cell: Array,
    turned: Array,
    sizes: Array,
    scores: Array,
    references: Array,
) -> None:
    """Most poses are dropped after four points, and most others after ``_EARLY_POINTS``."""
    count, best_early = turned.shape[3], -_EARLY_POINTS * _FULL
    at = np.empty(count, np.int64)
    for t in range(turned.shape[0]):
        for r in range(turned.shape[1]):
            for s in range(len(sizes)):
                for k in range(count):
                    at[k] = 0
                for axis in range(0 if per_cell[0] else 1, 3):
                    scale, stride = sizes[s] * per_cell[axis], strides[axis + 1]
                    for k in range(count):
                        at[k] += np.int32(np.rint(turned[t, r, axis, k] * scale)) * stride
                best, references[t, r, s] = -2 * _POINTS * _FULL, 0
                a, b, c, d = at[0], at[1], at[2], at[3]
                for reference in range(2 * _POINTS, count):
                    base = seed - at[reference]
                    total = maps[np.uint64(base + a)] + maps[np.uint64(base + b)]
                    total += maps[np.uint64(base + c)] + maps[np.uint64(base + d)]
                    if total + _FULL * 4 < best_early - _FULL * 2.5:
                        continue
                    for k in range(4, _EARLY_POINTS):
                        total += maps[np.uint64(base + at[k])]
                    if total < best_early - _FULL * 5:
                        continue
                    best_early = max(best_early, total)
                    for k in range(_EARLY_POINTS, _POINTS):
                        total += maps[np.uint64(base + at[k])]
                    for k in range(_POINTS, 2 * _POINTS):
                        total += maps[np.uint64(base + strides[0] + at[k])]
                    if total > best:
                        best, references[t, r, s] = total, reference - 2 * _POINTS
                scores[t, r, s] = best / (_POINTS * _FULL)
