"""What a search knows about a family of objects: its templates, poses and habits."""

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


@dataclass(frozen=True)
class Habits:
    """What the examples showed. The last three come from examples that were held out.

    recurring
        An image holds one such object, rather than any number.
    overlapping
        Objects may share pixels.
    connected
        An object is in one piece.
    quality
        That of a typical right fit.
    sure_inside, sure_outside
        When the region part is confident of an object, or of background, it is right.
    """

    recurring: bool = False
    overlapping: bool = False
    connected: bool = True
    quality: float = 1.0
    sure_inside: bool = True
    sure_outside: bool = True


@dataclass(frozen=True, eq=False)
class Search:
    """``radii`` are the smallest and largest radius, and ``max_rotation`` the largest rotation, or None."""

    templates: Templates
    radii: tuple[float, float]
    max_rotation: float | None
    habits: Habits = Habits()

    @cached_property
    def _pinned(self) -> Poses:
        return Poses.of(self.templates, self.max_rotation)

    @cached_property
    def _centred(self) -> Poses:
        return Poses.of(self.templates, self.max_rotation, centred=True)

    @cached_property
    def breadth(self) -> int:
        """How many candidates to follow: thin shapes have many more ways to lie."""
        return int(np.clip(5 / np.median(self.templates.points.inradius), 8, 40))

    @cached_property
    def least_volume(self) -> float:
        usual = np.median(self.templates.points.volume)
        return float(usual * self.radii[0] ** self.templates.ndim)

    @cached_property
    def reach(self) -> float:
        """How far an object may extend from a point in it."""
        farthest = np.linalg.norm(self.templates.points.boundary, axis=2).max(1).mean()
        return float(2 * self.radii[1] * farthest)

    def through(self, evidence: Evidence, seeds: Array) -> Placements:
        """``breadth`` placements that hold each seed, of any size that the examples had."""
        scales = np.tile(self._scales(), (len(seeds), 1))
        return self._pinned.scan(evidence, seeds, scales, self.breadth)

    def everywhere(self, evidence: Evidence, most: int) -> Placements:
        """The most typical template, upright, at the places and sizes where it is best filled."""
        grid, ndim, parts = evidence.grid, self.templates.ndim, []
        scales = self._scales(0.85)
        for scale in scales:
            step = np.full(ndim, 0.3 * scale * self.templates.points.inradius[0])
            step *= max(1, (np.prod((grid.end - grid.origin) / step) / 3000) ** (1 / ndim))
            places = Grid(
                grid.origin, step, tuple(int(n) + 1 for n in (grid.end - grid.origin) / step)
            ).positions()
            places = places.reshape(-1, ndim)
            inner = places[:, None] + np.float32(scale) * self.templates.points.interior[0, :16]
            filled = (sample(evidence.inside, grid.indices(inner)) * grid.contains(inner)).mean(1)
            best = places[np.argsort(-filled, kind="stable")[: most // len(scales)]]
            parts.append(
                self.templates.place(
                    np.zeros(len(best), int), np.tile(scale * np.eye(ndim), (len(best), 1, 1)), best
                )
            )
        return Placements.join(parts)

    def _scales(self, leeway: float = 1.0) -> Array:
        low, high = self.radii[0] * leeway, self.radii[1]
        return np.geomspace(low, high, int(np.clip(np.log(high / low) / 0.17 + 1.5, 1, 8)))

    def around(self, evidence: Evidence, shapes: Sequence[SignedDistance], keep: int) -> Placements:
        """``keep`` placements near the centre of each shape, and of about its size."""
        centres = np.array([shape.centre for shape in shapes])
        scales = np.outer([shape.radius for shape in shapes], [0.8, 0.9, 1.0, 1.11, 1.25])
        return self._centred.scan(evidence, centres, scales, keep)
