"""A trained manifold model: shapes, their appearance, and how far to trust each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..appearance.boundary import BoundaryClassifier
from ..appearance.filter_bank import RegionAppearance
from ..appearance.mlp import MLP
from ..appearance.pyramid import Pyramid
from ..core.filters import pyramid_step
from ..core.grid import Grid
from ..core.runtime import Array
from ..manifold.manifold import Manifold
from .evidence import Evidence
from .search import Habits, Search

USUAL_WEIGHTS = np.array([0.3, 0.5, 0.5, 2.0, 1.0, 0.0])
"""For the terms of the force, until held-out examples say otherwise."""


@dataclass(frozen=True, eq=False)
class ObjectClass:
    """One kind of object: a recurring structure with its ``label``, or instances with 0.

    ``boundary`` is the depth at which a core begins. ``weights`` multiply the terms of the force.
    """

    label: int
    manifold: Manifold
    rim: float
    habits: Habits
    weights: Array
    boundary: MLP | None

    @cached_property
    def search(self) -> Search:
        manifold = self.manifold
        max_rotation = manifold.max_rotation if self.habits.recurring and self.boundary else None
        return Search(manifold.templates, manifold.radii, max_rotation, self.habits)


@dataclass(frozen=True, eq=False)
class Sight:
    """One family's appearance in a scene: log odds for inside and core, and the boundary part."""

    family: ObjectClass
    inside: Array
    core: Array
    grid: Grid
    boundary: BoundaryClassifier | None

    @cached_property
    def evidence(self) -> Evidence:
        inside, core = (0.5 + 0.5 * np.tanh(odds / 2) for odds in (self.inside, self.core))
        return Evidence(inside, core, self.grid, self.family.boundary)


@dataclass(frozen=True, eq=False)
class ManifoldModel:
    """Lengths are in the examples' pixels. ``step`` is the finest one that appearance looks at.

    ``regions`` is None for a model trained on shapes alone.
    """

    classes: tuple[ObjectClass, ...]
    regions: RegionAppearance | None
    step: float

    @property
    def context(self) -> float:
        """How much of the surroundings appearance needs to see."""
        return 40 * self.step * pyramid_step(self.regions.first if self.regions else 0)

    def look(self, pyramid: Pyramid) -> list[Sight]:
        assert self.regions is not None
        odds, grid = self.regions.log_odds(pyramid)
        return [
            Sight(
                family,
                inside,
                core,
                grid,
                BoundaryClassifier(family.boundary, pyramid) if family.boundary else None,
            )
            for family, (inside, core) in zip(self.classes, odds)
        ]
