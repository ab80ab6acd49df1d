"""Outlined images, prepared for training any kind of appearance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.grid import Box, bounds, pad_box
from ..core.image import Image
from ..core.results import Object
from ..core.runtime import Array
from ..shapes.distance import SignedDistance

_CORE_MARGIN = 0.25
"""Of the inradius: enough to part the cores of touching objects, and to leave each one a core."""


@dataclass(frozen=True, eq=False)
class Annotation:
    """An outlined object. ``linear`` takes its canonical frame to the image.

    One that is ``held_out`` is used for validation first, and only then for training.
    """

    item: Object
    shape: SignedDistance
    class_index: int
    linear: Array
    held_out: bool


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """The ``box`` of an image from which appearance is learned, and the objects in it."""

    image: Image
    box: Box
    annotations: Sequence[Annotation]

    @classmethod
    def around(
        cls, image: Image, annotations: Sequence[Annotation], margin: float
    ) -> AnnotatedImage:
        """The part within a length ``margin`` of the box of all outlines, or of the centre."""
        centre = np.array(image.shape) // 2
        spans = np.array([bounds(a.item.box) for a in annotations] or [(centre, centre)])
        box = tuple(map(slice, spans[:, 0].min(0), spans[:, 1].max(0)))
        return cls(image, pad_box(box, margin / image.spacing, image.shape), annotations)

    @property
    def volume(self) -> float:
        """Of the box, in the model's pixels."""
        low, high = bounds(self.box)
        return float(((high - low) * self.image.spacing).prod())


def core_margin(inradius: float) -> float:
    """How far below the boundary the core of an object of a given inradius begins."""
    return max(1.0, _CORE_MARGIN * inradius)
