"""Maps that say where objects are, and how well a placed shape agrees with them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ..core.filters import blur
from ..core.grid import Grid
from ..core.interpolation import sample, sample_lines
from ..core.runtime import Array
from ..shapes.distance import SignedDistance
from ..shapes.fitting import TICKS, peak, refine
from ..shapes.templates import Placements


@dataclass(frozen=True, eq=False)
class Evidence:
    """The probability that a cell is ``inside`` an object, and that it is in an object's ``core``.

    A core lies deeper than ``boundary``. Touching objects have one inside but separate cores.
    """

    inside: Array
    core: Array
    grid: Grid
    rim: float

    @classmethod
    def of(cls, shape: SignedDistance) -> "Evidence":
        """The evidence that a mask gives for itself."""
        step = shape.grid.step
        margin = np.ceil(shape.radius / step).astype(int)
        size = tuple(shape.phi.shape + 2 * margin)
        grid = Grid(shape.grid.origin - margin * step, step, size)
        phi = np.pad(shape.phi, np.c_[margin, margin], "edge")
        inside = np.clip(0.5 - phi / (2 * step.min()), 0, 1).astype(np.float32)
        return cls(inside, inside, grid, 0.0)

    @cached_property
    def height(self) -> Array:
        """A relief whose valleys are the rims, and the necks where two cores run together."""
        both = self.inside + self.core
        return both + 2 * blur(both, 1 * self.boundary / self.grid.step)

    def _profiles(self, placements: Placements, offsets: Array) -> Array:
        """The mean of both maps at ``offsets`` (fits, k) along each normal, the core's set in."""
        normals = placements.normals / np.float32(self.grid.step)
        cells = self.grid.indices(placements.boundary)
        both = sample_lines(self.inside, cells, normals, offsets)
        both += sample_lines(self.core, cells, normals, offsets - self.boundary)
        return both / 2

    def observe(self, placements: Placements, reach: Array, press: float) -> tuple[Array, Array]:
        """Look along each normal for the step down from object to background."""
        tick = TICKS[1] - TICKS[0]
        offsets = np.r_[TICKS[0] - tick, TICKS, TICKS[-1] + tick] * reach[:, None]
        offset, weight = peak(self._profiles(placements, offsets), reach, press)
        return offset, weight * self.grid.contains(placements.boundary)

    def attract(
        self,
        placements: Placements,
        fractions: Iterable[float],
        give: float = 1.0,
        press: float = 0.2,
    ) -> Placements:
        """Refine fits, looking as far as each of ``fractions`` of their thickness in turn."""
        thickness = np.minimum(1.3 * placements.inradius, 0.4 * placements.scale)
        reaches = [np.maximum(f * thickness, 2 * self.grid.step.min()) for f in fractions]
        return refine(placements, partial(self.observe, press=press), reaches, give * 1, 96)

    def agreement(self, placements: Placements) -> tuple[Array, Array]:
        """Per fit, from 0 to 1: how filled it is, and how sharp its boundary."""
        seen, rim_seen = (
            self.grid.contains(placements.interior),
            self.grid.contains(placements.boundary),
        )
        cells = self.grid.indices(placements.interior)
        filled = (sample(self.inside, cells) + sample(self.core, cells)) / 2
        half = np.maximum(0.25 * placements.inradius, 1.2 * self.grid.step.min())
        sharp = np.diff(self._profiles(placements, half[:, None] * [1, -1]), axis=1)[:, 0]
        return (
            (filled * seen).sum(1) / np.maximum(seen.sum(1), 1),
            (sharp * rim_seen).sum(1) / np.maximum(rim_seen.sum(1), 1),
        )
