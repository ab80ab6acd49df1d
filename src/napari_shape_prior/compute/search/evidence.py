"""Maps that say where objects are, and how well a placed shape agrees with them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ..filters import blur
from ..grid import Grid
from ..runtime import Array
from ..sampling import sample, sample_lines
from ..shapes.distance import Shape
from ..shapes.templates import Fits
from .refine import TICKS, peak, refine


@dataclass(frozen=True, eq=False)
class Evidence:
    """The probability that a cell is ``inside`` an object, and that it is in an object's ``core``.

    A core lies deeper than ``rim``. Touching objects have one inside but separate cores.
    """

    inside: Array
    core: Array
    grid: Grid
    rim: float

    @classmethod
    def of(cls, shape: Shape) -> "Evidence":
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
        return both + 2 * blur(both, 1 * self.rim / self.grid.step)

    def _profiles(self, fits: Fits, offsets: Array) -> Array:
        """The mean of both maps at ``offsets`` (fits, k) along each normal, the core's set in."""
        normals = fits.normals / np.float32(self.grid.step)
        cells = self.grid.cells(fits.rim)
        both = sample_lines(self.inside, cells, normals, offsets)
        both += sample_lines(self.core, cells, normals, offsets - self.rim)
        return both / 2

    def observe(self, fits: Fits, reach: Array, press: float) -> tuple[Array, Array]:
        """Look along each normal for the step down from object to background."""
        tick = TICKS[1] - TICKS[0]
        offsets = np.r_[TICKS[0] - tick, TICKS, TICKS[-1] + tick] * reach[:, None]
        offset, weight = peak(self._profiles(fits, offsets), reach, press)
        return offset, weight * self.grid.holds(fits.rim)

    def attract(
        self, fits: Fits, fractions: Iterable[float], give: float = 1.0, press: float = 0.2
    ) -> Fits:
        """Refine fits, looking as far as each of ``fractions`` of their thickness in turn."""
        thickness = np.minimum(1.3 * fits.depth, 0.4 * fits.scale)
        reaches = [np.maximum(f * thickness, 2 * self.grid.step.min()) for f in fractions]
        return refine(fits, partial(self.observe, press=press), reaches, give * 1, 96)

    def agreement(self, fits: Fits) -> tuple[Array, Array]:
        """Per fit, from 0 to 1: how filled it is, and how sharp its boundary."""
        seen, rim_seen = self.grid.holds(fits.inner), self.grid.holds(fits.rim)
        cells = self.grid.cells(fits.inner)
        filled = (sample(self.inside, cells) + sample(self.core, cells)) / 2
        half = np.maximum(0.25 * fits.depth, 1.2 * self.grid.step.min())
        sharp = np.diff(self._profiles(fits, half[:, None] * [1, -1]), axis=1)[:, 0]
        return (
            (filled * seen).sum(1) / np.maximum(seen.sum(1), 1),
            (sharp * rim_seen).sum(1) / np.maximum(rim_seen.sum(1), 1),
        )
