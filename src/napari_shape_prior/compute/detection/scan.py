"""Try every coarse template in every pose around a position, at a few dozen points each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.grid import intersection
from ..core.interpolation import as_triples, as_volume, farthest_points
from ..core.runtime import Array, floats, in_threads, kernel
from ..shapes.alignment import orientations
from ..shapes.matching import ROTATION_SLACK
from ..shapes.templates import Placements, Templates
from .evidence import Evidence

_POINTS = 24
"""A pose is scored at so many interior points, and at as many boundary points."""
_FULL = 120
"""The highest score of one point. Scores are signed bytes, so that the maps stay in the cache."""
_EARLY_POINTS = 8
_FIRST_SLACK, _EARLY_SLACK = 2.5, 5
"""In full scores: how far a pose may lag behind the best one after four points, and after
``_EARLY_POINTS``, before it is rejected."""
_CORE_PENALTY = 1.5
"""A boundary point scores half of ``_FULL``, less this many times ``_FULL`` in an object's core."""
_MAX_POSES = {2: 400_000, 3: 600_000}
"""For each seed and size. The rotations get coarser, by ``_COARSENING``, until they are so few."""
_COARSENING = 1.1
_ROTATION_STEP_RANGE = (0.1, 0.5)
"""In radians. Within it, a step moves the tip of a shape by one inradius."""
_MAX_UPRIGHT_STEP = 0.25
"""In radians: upright shapes have few rotations, which can therefore be fine."""
_CENTRE_OFFSET = 0.3
"""In radii: how far, along each axis, a seed near the centre may be from it."""
_THIN = 0.6
"""In radii: a 2D shape with a smaller inradius is tried at five offsets an axis, not three."""
_REFERENCE_GAP, _REFERENCE_COUNT_RANGE = 0.9, (16, 32)
"""Reference points lie about this many inradii apart in a template's interior."""
_MIN_BEST_SCORE = 0.3
"""Scores are raised until the best is this, since weighting by size needs a positive score."""
_SHORTLIST = 6
"""For each placement that is kept, so many of the best are compared for variety."""


@dataclass(frozen=True, eq=False)
class Poses:
    """The poses to try: ``rotations`` (n, ndim, ndim), about each of a template's ``references``.

    These are (templates, k, ndim), in the canonical frame. A pose puts one of them on the seed.
    """

    templates: Templates
    rotations: Array
    references: Array

    @classmethod
    def of(cls, templates: Templates, max_rotation: float | None, centred: bool = False) -> Poses:
        """Poses as fine as the shapes are thin. A seed is anywhere inside, or near the centre."""
        points, ndim = templates.points, templates.ndim
        inradius = float(np.median(points.inradius))
        if centred:
            count = 5 if ndim == 2 and inradius < _THIN else 3
            ticks = np.linspace(-_CENTRE_OFFSET, _CENTRE_OFFSET, count)
            near = np.stack(np.meshgrid(*[ticks] * ndim), -1).reshape(-1, ndim)
            references = np.tile(near, (templates.coarse, 1, 1))
        else:
            needed = np.median(points.volume) / (_REFERENCE_GAP * inradius) ** ndim
            count = int(np.clip(needed, *_REFERENCE_COUNT_RANGE))
            references = points.interior[: templates.coarse, :count]
        tip = np.linalg.norm(points.boundary, axis=2).max(1).mean()
        step = float(np.clip(inradius / tip, *_ROTATION_STEP_RANGE))
        limit = None
        if max_rotation is not None:
            limit = max_rotation + ROTATION_SLACK
            step = min(step, _MAX_UPRIGHT_STEP)
        rotations = orientations(ndim, step, limit)
        while len(rotations) * references[..., 0].size > _MAX_POSES[ndim]:
            step *= _COARSENING
            rotations = orientations(ndim, step, limit)
        return cls(templates, rotations.astype(np.float32), references.astype(np.float32))

    @cached_property
    def _rotated(self) -> Array:
        """(templates, rotations, 3, points): interior points, boundary points, then references."""
        points, count = self.templates.points, len(self.references)
        parts = [
            points.interior[:count, :_POINTS],
            points.boundary[:count, :_POINTS],
            self.references,
        ]
        rotated = as_triples(np.concatenate(parts, 1)[:, None] @ self.rotations.transpose(0, 2, 1))
        return np.ascontiguousarray(rotated.swapaxes(2, 3))

    @cached_property
    def _span(self) -> Array:
        """How far along each axis a point may lie from a reference point, at unit size."""
        return 2 * np.abs(self._rotated).max((0, 1, 3))

    def scan(self, evidence: Evidence, seeds: Array, scales: Array, keep: int) -> Placements:
        """The ``keep`` best, distinct placements for each seed, at its ``scales`` (seeds, k)."""
        ndim, points = self.templates.ndim, self.templates.points
        indices = as_triples(evidence.grid.indices(seeds) + 0.5).astype(int)
        inverse_step = as_triples(1 / evidence.grid.step)
        rotated = self._rotated
        volumes = points.volume[: len(self.references), None, None]

        def around(seed: Array, index: Array, sizes: Array) -> Placements:
            scores = np.empty((*rotated.shape[:2], len(sizes)), np.float32)
            references = np.empty(scores.shape, np.int64)
            reach = np.ceil(self._span * sizes.max() * inverse_step).astype(int) + (
                inverse_step > 0
            )
            maps = _surroundings(evidence, index - reach, index + reach + 1)
            strides = np.array(maps.strides)
            _scan(
                maps.ravel(),
                int(reach @ strides[1:]),
                strides,
                inverse_step,
                rotated,
                floats(sizes),
                scores,
                references,
            )
            scores = (scores - min(0.0, float(scores.max()) - _MIN_BEST_SCORE)) * (
                volumes * sizes**ndim
            ) ** 0.5
            count = min(_SHORTLIST * keep, scores.size)
            best = np.argpartition(-scores.ravel(), count - 1)[:count]
            best = best[np.argsort(-scores.ravel()[best], kind="stable")]
            exemplar, rotation, size = np.unravel_index(best, scores.shape)
            linear = self.rotations[rotation] * sizes[size, None, None]
            reference = self.references[exemplar, references.ravel()[best]]
            placements = self.templates.place(
                exemplar, linear, seed - np.einsum("nij,nj->ni", linear, reference)
            )
            return placements[farthest_points(extent(placements), keep)]

        # Four poses take about as long as one pixel does in other work.
        work = rotated[:, :, 0, 0].size * self.references.shape[1] * scales.shape[1] / 4
        return Placements.join(in_threads(around, seeds, indices, scales, pixels=work))


def _surroundings(evidence: Evidence, low: Array, high: Array) -> Array:
    """The scores of an interior and of a boundary point in a box: (2, z, y, x), 0 off the grid."""
    inside, core = as_volume(evidence.inside), as_volume(evidence.core)
    there, here = intersection(
        tuple(map(slice, low, high)), tuple(slice(0, n) for n in inside.shape)
    )
    maps = np.zeros((2, *(high - low)), np.int8)
    maps[0][there] = _FULL * (inside[here] + core[here] - 1)
    maps[1][there] = _FULL * (0.5 - _CORE_PENALTY * core[here])
    return maps


def extent(placements: Placements) -> Array:
    """The support function along the axes and diagonals, (n, 3**ndim): it tells poses apart."""
    ndim = placements.templates.ndim
    directions = np.indices((3,) * ndim, np.float32).reshape(ndim, -1).T - 1
    return (directions @ placements.interior.transpose(0, 2, 1)).max(2)


@kernel
def _scan(
    maps: Array,
    seed: int,
    strides: Array,
    inverse_step: Array,
    rotated: Array,
    sizes: Array,
    scores: Array,
    references: Array,
) -> None:
    """Fill ``scores`` (templates, rotations, sizes) with the best over the reference points.

    ``references`` gets the index of that point. ``seed`` is an index into the flat ``maps``.
    Most poses are rejected after four points, and most others after ``_EARLY_POINTS``.
    """
    count = rotated.shape[3]
    best_early = -_EARLY_POINTS * _FULL
    at = np.empty(count, np.int64)
    for t in range(rotated.shape[0]):
        for r in range(rotated.shape[1]):
            for s in range(len(sizes)):
                for k in range(count):
                    at[k] = 0
                for axis in range(0 if inverse_step[0] else 1, 3):
                    scale, stride = sizes[s] * inverse_step[axis], strides[axis + 1]
                    for k in range(count):
                        at[k] += np.int32(np.rint(rotated[t, r, axis, k] * scale)) * stride
                best, references[t, r, s] = -2 * _POINTS * _FULL, 0
                a, b, c, d = at[0], at[1], at[2], at[3]
                for reference in range(2 * _POINTS, count):
                    base = seed - at[reference]
                    total = maps[np.uint64(base + a)] + maps[np.uint64(base + b)]
                    total += maps[np.uint64(base + c)] + maps[np.uint64(base + d)]
                    if total + _FULL * 4 < best_early - _FULL * _FIRST_SLACK:
                        continue
                    for k in range(4, _EARLY_POINTS):
                        total += maps[np.uint64(base + at[k])]
                    if total < best_early - _FULL * _EARLY_SLACK:
                        continue
                    best_early = max(best_early, total)
                    for k in range(_EARLY_POINTS, _POINTS):
                        total += maps[np.uint64(base + at[k])]
                    for k in range(_POINTS, 2 * _POINTS):
                        total += maps[np.uint64(base + strides[0] + at[k])]
                    if total > best:
                        best, references[t, r, s] = total, reference - 2 * _POINTS
                scores[t, r, s] = best / (_POINTS * _FULL)
