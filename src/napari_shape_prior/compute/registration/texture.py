"""Images made comparable: a pyramid of local contrast, which gain and bias leave alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.filters import blur
from ..core.grid import Grid
from ..core.runtime import Array

_CONTRAST_SIGMA = 3
"""In steps of a level: the neighbourhood of the local mean and variance."""
_MIN_VARIANCE = 0.1
"""Of the mean local variance. It keeps the noise in flat regions from being amplified."""
_GUIDE_GAIN = np.float32(3)
"""A structure's boundary then counts about as much as a strong edge in the local contrast."""


@dataclass(frozen=True, eq=False)
class Level:
    """One level of a pyramid: a single-channel image on a grid.

    ``guides`` are maps on the same grid, from 0 to 1, that a registration matches beside the image
    if both levels have them. Each is the probability of one class of structures.
    """

    values: Array
    grid: Grid
    guides: Sequence[Array] = ()

    @property
    def channels(self) -> list[Array]:
        """What a registration matches."""
        return [self.values, *(_GUIDE_GAIN * guide for guide in self.guides)]

    def coarser(self, length: float) -> Level:
        """The level with a step of about a given length, where it is not longer already."""
        grid = self.grid
        step = np.maximum(grid.step, length)
        if np.allclose(step, grid.step):
            return self
        shape = tuple(int(n) + 1 for n in (grid.end - grid.origin) / step + 1e-3)
        spare = grid.end - grid.origin - (np.array(shape) - 1) * step
        coarse = Grid(grid.origin + spare / 2, step, shape)
        values, *guides = (reduced(own, grid, coarse) for own in (self.values, *self.guides))
        return Level(values, coarse, guides)

    def contrast(self) -> Level:
        """Each value less the local mean, over the local standard deviation."""
        sigma = _CONTRAST_SIGMA * self.grid.step.min() / self.grid.step
        centred = self.values - blur(self.values, sigma)
        variance = blur(centred**2, sigma)
        floor = np.float32(_MIN_VARIANCE * variance.mean() + 1e-12)
        return replace(self, values=centred / np.sqrt(variance + floor))


def reduced(values: Array, grid: Grid, onto: Grid) -> Array:
    """Values on another grid, blurred first where that is coarser."""
    smooth = blur(values, 0.5 * np.sqrt(np.maximum((onto.step / grid.step) ** 2 - 1, 0)))
    return grid.resample(smooth, onto)


def pyramid_steps(grid: Grid, max_points: int, min_across: int = 10) -> list[float]:
    """A pyramid's steps, coarse to fine: from ``min_across`` points a side to ``max_points``."""
    extent = grid.step * grid.shape
    finest = max(float(grid.step.min()), float(extent.prod() / max_points) ** (1 / len(extent)))
    across = float(extent.prod()) ** (1 / len(extent)) / finest
    return [finest * 2**k for k in range(max(int(np.log2(across / min_across)), 0), -1, -1)]


def contrast_pyramid(level: Level, steps: list[float]) -> list[Level]:
    """The local contrast of an image at each of some grid steps, given coarse to fine."""
    levels = [level.coarser(steps[-1])]
    for length in steps[-2::-1]:
        levels.append(levels[-1].coarser(length))
    return [level.contrast() for level in levels[::-1]]


def correlation(first: Array, second: Array) -> float:
    """The normalised cross-correlation of two arrays, from -1 to 1."""
    a, b = first.ravel() - first.mean(), second.ravel() - second.mean()
    return float(a @ b / (np.sqrt((a @ a) * (b @ b)) + 1e-12))
