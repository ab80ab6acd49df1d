"""A trained manifold model: shapes, their appearance, and how far to trust each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..appearance.boundary import BoundaryView
from ..appearance.network import Network
from ..appearance.regions import RegionAppearance
from ..appearance.scene import Scene
from ..filters import pyramid_step
from ..grid import Grid
from ..runtime import Array
from ..search.evidence import Evidence
from ..search.search import Habits, Search
from .manifold import Manifold

USUAL_WEIGHTS = np.array([0.3, 0.5, 0.5, 2.0, 1.0, 0.0])
"""For the terms of the force, until held-out examples say otherwise."""


@dataclass(frozen=True, eq=False)
class Family:
    """One kind of object: a recurring structure with its ``label``, or instances with 0.

    ``rim`` is the depth at which a core begins. ``weights`` multiply the terms of the force.
    """

    label: int
    manifold: Manifold
    rim: float
    habits: Habits
    weights: Array
    boundary: Network | None

    @cached_property
    def search(self) -> Search:
        manifold = self.manifold
        tilt = manifold.tilt if self.habits.recurring and self.boundary else None
        return Search(manifold.templates, manifold.radii, tilt, self.habits)


@dataclass(frozen=True, eq=False)
class Sight:
    """One family's appearance in a scene: log odds for inside and core, and the boundary part."""

    family: Family
    inside: Array
    core: Array
    grid: Grid
    boundary: BoundaryView | None

    @cached_property
    def evidence(self) -> Evidence:
        inside, core = (0.5 + 0.5 * np.tanh(odds / 2) for odds in (self.inside, self.core))
        return Evidence(inside, core, self.grid, self.family.rim)


@dataclass(frozen=True, eq=False)
class ManifoldModel:
    """Lengths are in the examples' pixels. ``step`` is the finest one that appearance looks at.

    ``regions`` is None for a model trained on shapes alone.
    """

    families: tuple[Family, ...]
    regions: RegionAppearance | None
    step: float

    @property
    def context(self) -> float:
        """How much of the surroundings appearance needs to see."""
        return 40 * self.step * pyramid_step(self.regions.first if self.regions else 0)

    def look(self, scene: Scene) -> list[Sight]:
        assert self.regions is not None
        odds, grid = self.regions.log_odds(scene)
        return [
            Sight(
                family,
                inside,
                core,
                grid,
                BoundaryView(family.boundary, scene) if family.boundary else None,
            )
            for family, (inside, core) in zip(self.families, odds)
        ]
