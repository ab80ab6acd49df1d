"""Images made comparable: a pyramid of local contrast, which gain and bias leave alone."""

from dataclasses import dataclass

import numpy as np

from ..core.filters import blur
from ..core.grid import Grid
from ..core.runtime import Array


@dataclass(frozen=True, eq=False)
class Level:
    values: Array
    grid: Grid

    def coarser(self, cell: float) -> "Level":
        """The level with cells of about a given length, where they are not larger already."""
        grid = self.grid
        step = np.maximum(grid.step, cell)
        if np.allclose(step, grid.step):
            return self
        shape = tuple(int(n) + 1 for n in (grid.end - grid.origin) / step + 1e-3)
        spare = grid.end - grid.origin - (np.array(shape) - 1) * step
        coarse = Grid(grid.origin + spare / 2, step, shape)
        smooth = blur(self.values, 0.5 * np.sqrt(np.maximum((step / grid.step) ** 2 - 1, 0)))
        return Level(grid.resample(smooth, coarse), coarse)

    def contrast(self) -> "Level":
        """Each value less the local mean, over the local spread."""
        sigma = 3 * self.grid.step.min() / self.grid.step
        centred = self.values - blur(self.values, sigma)
        variance = blur(centred**2, sigma)
        floor = np.float32(0.1 * variance.mean() + 1e-12)
        return Level(centred / np.sqrt(variance + floor), self.grid)


def cells_for(grid: Grid, most: int, fewest: int = 10) -> list[float]:
    """Cell lengths, coarse to fine: from ``fewest`` cells across to ``most`` cells in all."""
    extent = grid.step * grid.shape
    finest = max(float(grid.step.min()), float(extent.prod() / most) ** (1 / len(extent)))
    across = float(extent.prod()) ** (1 / len(extent)) / finest
    return [finest * 2**k for k in range(max(int(np.log2(across / fewest)), 0), -1, -1)]


def textures(level: Level, cells: list[float]) -> list[Level]:
    """The local contrast of an image at each of some cell lengths, given coarse to fine."""
    levels = [level.coarser(cells[-1])]
    for cell in cells[-2::-1]:
        levels.append(levels[-1].coarser(cell))
    return [level.contrast() for level in levels[::-1]]


def correlation(first: Array, second: Array) -> float:
    a, b = first.ravel() - first.mean(), second.ravel() - second.mean()
    return float(a @ b / (np.sqrt((a @ a) * (b @ b)) + 1e-12))
