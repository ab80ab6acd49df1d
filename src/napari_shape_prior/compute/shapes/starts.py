"""Starts: a click, a rough region, or an open curve for each object."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.grid import Box, box_between
from ..core.results import Object
from ..core.runtime import Array
from .distance import SignedDistance

_MIN_DEPTH = 0.7
"""In inradii: how far inside a start its position lies, even if its centre is outside it."""


@dataclass(frozen=True, eq=False)
class Start:
    """Where to look for the object that gets ``item.label``. A click is a one-pixel region.

    ``settled`` marks a warm start: an earlier result, from which a contour continues as it is.
    """

    item: Object
    spacing: Array
    settled: bool = False

    @property
    def label(self) -> int:
        return self.item.label

    @property
    def box(self) -> Box:
        return self.item.box

    @property
    def is_click(self) -> bool:
        return self.item.mask.size == 1

    @property
    def is_open(self) -> bool:
        """Whether the start is an open curve."""
        return self.item.curve is not None and not self.item.closed

    @cached_property
    def shape(self) -> SignedDistance:
        return SignedDistance.of(self.item, self.spacing)

    @cached_property
    def position(self) -> Array:
        """A position (ndim,) well inside the start, and as central as that allows."""
        if self.is_click:
            return np.array([span.start for span in self.box]) * self.spacing
        shape = self.shape
        deep = shape.grid.positions(np.argwhere(shape.phi <= _MIN_DEPTH * shape.phi.min()))
        return deep[((deep - shape.centre) ** 2).sum(1).argmin()]


def click(label: int, pixel: Array, shape: tuple[int, ...]) -> Object:
    """The one-pixel region at a position in pixels."""
    if not (np.isfinite(pixel).all() and (pixel >= -1).all() and (pixel <= shape).all()):
        raise ValueError(
            f"Start {label} is at {tuple(np.round(pixel, 1).tolist())}, outside the image of "
            f"shape {shape}. Give positions in pixels, in the order of the image's axes."
        )
    nearest = np.floor(pixel + 0.5)
    return Object(label, box_between(nearest, nearest + 1, shape), np.ones((1,) * len(shape), bool))


def positions_of(starts: Sequence[Start]) -> Array:
    """The position of each start, as (starts, ndim)."""
    return np.array([start.position for start in starts], np.float32)
