"""The part of an image that a model looks at, on the model's scale of length and brightness."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.filters import gaussian_pyramid, pyramid_step
from ..core.grid import Box, Grid
from ..core.image import Image
from ..core.interpolation import as_triples, sample
from ..core.runtime import Array

DEPTH = 8


def normalised(image: Image, box: Box, stride: Array | None = None) -> tuple[Array, Grid]:
    """Read a box with each channel's dark at 0 and its bright at 1, and without hot pixels."""
    channels, grid = image.read(box, stride)
    for channel, (floor, dark, bright, ceiling) in zip(channels, image.intensity_range(box)):
        np.clip(channel, floor, ceiling, out=channel)
        channel -= dark
        channel /= (bright - dark) or 1
    return channels, grid


@dataclass(frozen=True, eq=False)
class Pyramid:
    """A pyramid of (channels, *shape) arrays whose first level lies on an isotropic ``grid``."""

    levels: list[Array]
    grid: Grid

    @classmethod
    def of(cls, image: Image, box: Box, step: float) -> Pyramid:
        """Read a box of an image, with cells of length ``step``."""
        return cls.on(*normalised(image, box, image.stride(step)), step)

    @classmethod
    def on(cls, channels: Array, found: Grid, step: float) -> Pyramid:
        """The scene of normalised channels that lie on any grid."""
        grid = found
        if not np.allclose(found.step, step):
            shape = tuple(int(n) + 1 for n in (found.end - found.origin) / step + 0.5)
            grid = Grid(found.origin, np.full(len(shape), step), shape)
            channels = np.array([found.resample(channel, grid) for channel in channels])
        return cls(gaussian_pyramid(channels, DEPTH), grid)

    def warped(self, matrix: Array) -> Pyramid:
        """The scene that shows at ``x`` what this one has at ``middle + matrix @ (x - middle)``."""
        offsets = self.grid.positions() - np.float32(self.middle)
        cells = self.grid.indices(offsets @ np.float32(matrix.T) + np.float32(self.middle))
        return Pyramid(
            gaussian_pyramid(np.array([sample(c, cells) for c in self.levels[0]]), DEPTH), self.grid
        )

    @property
    def middle(self) -> Array:
        return (self.grid.origin + self.grid.end) / 2

    def grid_of(self, level: int) -> Grid:
        step = self.grid.step * pyramid_step(level)
        return Grid(self.grid.origin, step, self.levels[level].shape[1:])

    @cached_property
    def packed(self) -> tuple[Array, Array]:
        """The levels as (channels, z, y, x), stacked along their first axis.

        With it comes each level's first position in there, and its extent, as (levels, 2, 3).
        """
        shapes = np.array([level.shape[1:] for level in self.levels])
        firsts = np.zeros_like(shapes)
        firsts[1:, 0] = shapes[:-1, 0].cumsum()
        stack = np.zeros((len(self.levels[0]), shapes[:, 0].sum(), *shapes[0, 1:]), np.float32)
        for level, first, shape in zip(self.levels, firsts, shapes):
            stack[:, *map(slice, first, first + shape)] = level
        return stack.reshape(len(stack), -1, *stack.shape[-2:]), as_triples(
            np.stack([firsts, shapes - 1], 1)
        )
