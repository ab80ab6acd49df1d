"""A moving outline: a distance function on a grid of its own, within a box of the image."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core.grid import Box, Grid, bounds, pad_box
from ..core.image import Image
from ..core.results import Object
from ..core.runtime import Array
from ..shapes.distance import SignedDistance, mask_to_level_set, reinitialise
from .narrow_band import BAND

_MIN_WIDENING, _WIDENING = 8, 0.3
"""A window grows by this fraction of its size, so that it seldom has to, and by so many steps."""
_SLAB_ROWS = 32
"""A mask is resampled so many rows at a time: a float for each voxel may not fit in memory."""


@dataclass(frozen=True, eq=False)
class Window:
    """A box of an image, seen in blocks of ``stride`` pixels."""

    image: Image
    box: Box
    stride: Array

    @cached_property
    def grid(self) -> Grid:
        return Grid.over(self.box, self.image.spacing, self.stride)

    def read(self) -> Array:
        """The pixels, as (channels, *shape)."""
        return self.image.read(self.box, self.stride)[0]

    def widened(self, steps: float) -> Window:
        """The window with a margin of so many ``steps`` of its coarsest axis.

        The margin is of whole blocks, so that the old grid points stay where they are.
        """
        margin = np.ceil(steps * self.grid.step.max() / self.grid.step).astype(int) * self.stride
        low, high = bounds(self.box)
        before = np.minimum(margin, low // self.stride * self.stride)
        box = pad_box(
            tuple(map(slice, (low - before).tolist(), (high + margin).tolist())),
            0,
            self.image.shape,
        )
        return replace(self, box=box)

    def reaches_border(self, inside: Array, steps: int = 2) -> bool:
        """Whether a mask comes within ``steps`` of a side beyond which the image goes on."""
        for axis, (span, size) in enumerate(zip(self.box, self.image.shape)):
            along = np.moveaxis(inside, axis, 0)
            if span.start >= self.stride[axis] and along[:steps].any():
                return True
            if span.stop < size and along[-steps:].any():
                return True
        return False


@dataclass(frozen=True, eq=False)
class Contour:
    """``phi`` is the signed distance on the window's grid, exact within the narrow band.

    A snake also has its ``curve``, as positions (n, 2).
    """

    label: int
    window: Window
    phi: Array
    curve: Array | None = None

    @classmethod
    def at_zero(cls, label: int, window: Window, level: Array) -> Contour:
        """The contour where any function on the window's grid is zero."""
        step = window.grid.step
        return cls(label, window, reinitialise(level, step, BAND * step.max()))

    @classmethod
    def around(cls, item: Object, window: Window) -> Contour:
        """The contour of a mask."""
        mask = item.within(window.box)
        if window.stride.max() == 1:
            return cls.at_zero(item.label, window, mask_to_level_set(mask))
        whole = Image(mask, window.image.spacing)
        cover = whole.read(whole.box, window.stride)[0][0]
        return cls.at_zero(item.label, window, min(0.5, cover.max() / 2) - cover)

    @property
    def grid(self) -> Grid:
        return self.window.grid

    @cached_property
    def shape(self) -> SignedDistance:
        return SignedDistance(self.phi, self.grid)

    @cached_property
    def is_empty(self) -> bool:
        return bool(self.phi.min() >= 0)

    def with_margin(self) -> Contour:
        """The same contour, in a wider window if it has come near the side of its own."""
        if not self.window.reaches_border(self.phi < 0):
            return self
        window = self.window.widened(max(_MIN_WIDENING, _WIDENING * max(self.phi.shape)))
        moved = Contour.at_zero(self.label, window, self.shape.at(window.grid.positions()))
        return replace(moved, curve=self.curve)

    def to_object(self) -> Object:
        """The pixels inside."""
        window = self.window
        if window.stride.max() == 1:
            mask = self.phi < 0
        else:
            pixels = Grid.over(window.box, window.image.spacing)
            mask = np.empty(pixels.shape, bool)
            for row in range(0, len(mask), _SLAB_ROWS):
                origin = pixels.positions(np.eye(mask.ndim)[0] * row)
                slab = Grid(origin, pixels.step, mask[row : row + _SLAB_ROWS].shape)
                mask[row : row + _SLAB_ROWS] = self.grid.resample(self.phi, slab) < 0
        curve = None if self.curve is None else self.curve / window.image.spacing
        return Object(self.label, window.box, mask, curve=curve).cropped()
