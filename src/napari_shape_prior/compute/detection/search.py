"""The space that the shape search covers: a class's templates, in all their poses and sizes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.grid import Grid
from ..core.interpolation import sample
from ..core.runtime import Array
from ..shapes.distance import SignedDistance
from ..shapes.templates import Placements, Templates
from .evidence import Evidence
from .scan import Poses

_SCALE_STEP, _MAX_SCALES = 0.17, 8
"""The logarithm of the ratio between sizes that are tried. Refinement closes such a gap."""
_BREADTH, _BREADTH_RANGE = 5, (8, 40)
"""Placements that are refined for each seed, for each time that the inradius fits in the radius."""
_SIZES_AROUND = (0.8, 0.9, 1.0, 1.11, 1.25)
_WINDOW_STEP, _MAX_WINDOWS = 0.3, 3000
"""Sliding windows lie this fraction of an inradius apart, unless there would be too many."""
_WINDOW_POINTS = 16
_SMALLEST_WINDOW = 0.85
"""Of the smallest example. A structure that is sought anywhere may be a little smaller."""


@dataclass(frozen=True, eq=False)
class Search:
    """``radii`` are the smallest and largest. Without a ``max_rotation``, any pose is tried."""

    templates: Templates
    radii: tuple[float, float]
    max_rotation: float | None

    @cached_property
    def _through_points(self) -> Poses:
        return Poses.of(self.templates, self.max_rotation)

    @cached_property
    def _centred(self) -> Poses:
        return Poses.of(self.templates, self.max_rotation, centred=True)

    @cached_property
    def breadth(self) -> int:
        """How many placements to follow: thin shapes have many more ways to lie."""
        return int(np.clip(_BREADTH / np.median(self.templates.points.inradius), *_BREADTH_RANGE))

    @cached_property
    def typical_volume(self) -> float:
        radius = np.sqrt(self.radii[0] * self.radii[1])
        return float(np.median(self.templates.points.volume) * radius**self.templates.ndim)

    @cached_property
    def reach(self) -> float:
        """How far an object may extend from a point in it."""
        farthest = np.linalg.norm(self.templates.points.boundary, axis=2).max(1).mean()
        return float(2 * self.radii[1] * farthest)

    def through(self, evidence: Evidence, seeds: Array) -> Placements:
        """``breadth`` placements that hold each seed, of any size that the examples had."""
        scales = np.tile(self._scales(), (len(seeds), 1))
        return self._through_points.scan(evidence, seeds, scales, self.breadth)

    def around(self, evidence: Evidence, shapes: Sequence[SignedDistance], keep: int) -> Placements:
        """``keep`` placements near the centre of each shape, and of about its size."""
        centres = np.array([shape.centre for shape in shapes])
        scales = np.outer([shape.radius for shape in shapes], _SIZES_AROUND)
        return self._centred.scan(evidence, centres, scales, keep)

    def everywhere(self, evidence: Evidence, count: int) -> Placements:
        """The most typical template, upright, at the places and sizes where it is best filled."""
        grid, ndim, points = evidence.grid, self.templates.ndim, self.templates.points
        scales, extent, parts = self._scales(_SMALLEST_WINDOW), grid.end - grid.origin, []
        for scale in scales:
            step = np.full(ndim, _WINDOW_STEP * scale * points.inradius[0])
            step *= max(1, (np.prod(extent / step) / _MAX_WINDOWS) ** (1 / ndim))
            shape = tuple(int(n) + 1 for n in extent / step)
            centres = Grid(grid.origin, step, shape).positions().reshape(-1, ndim)
            interior = centres[:, None] + np.float32(scale) * points.interior[0, :_WINDOW_POINTS]
            filled = sample(evidence.inside, grid.indices(interior)) * grid.contains(interior)
            best = centres[np.argsort(-filled.mean(1), kind="stable")[: count // len(scales)]]
            linear = np.tile(scale * np.eye(ndim), (len(best), 1, 1))
            parts.append(self.templates.place(np.zeros(len(best), int), linear, best))
        return Placements.join(parts)

    def _scales(self, smallest: float = 1.0) -> Array:
        low, high = self.radii[0] * smallest, self.radii[1]
        count = np.clip(np.log(high / low) / _SCALE_STEP + 1.5, 1, _MAX_SCALES)
        return np.geomspace(low, high, int(count))
