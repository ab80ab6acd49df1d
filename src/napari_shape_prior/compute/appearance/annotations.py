"""Outlined images, prepared for training any kind of appearance."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..core.coverage import Coverage
from ..core.grid import Box, bounds, pad_box
from ..core.image import Image
from ..core.results import Object
from ..core.runtime import Array
from ..shapes.distance import SignedDistance

_CORE_MARGIN = 0.25
"""Of the inradius: enough to part the cores of touching objects, and to leave each one a core."""
_RIM = 1.5
"""In core margins: wide enough to teach where an outlined object ends."""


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
    coverage: Coverage = field(default_factory=Coverage)

    def within(self, margin: float) -> AnnotatedImage:
        """The part within a length ``margin`` of all that is marked, or of the centre."""
        image, background = self.image, self.coverage.background
        marked = [a.item for a in self.annotations] + ([background] if background else [])
        centre = np.array(image.shape) // 2
        spans = np.array([bounds(item.box) for item in marked] or [(centre, centre)])
        box = tuple(map(slice, spans[:, 0].min(0), spans[:, 1].max(0)))
        return replace(self, box=pad_box(box, margin / image.spacing, image.shape))

    @property
    def volume(self) -> float:
        """Of the box, in the model's pixels."""
        low, high = bounds(self.box)
        return float(((high - low) * self.image.spacing).prod())


def core_margin(inradius: float) -> float:
    """How far below the boundary the core of an object of a given inradius begins."""
    return max(1.0, _CORE_MARGIN * inradius)


def known_rim(core_margin: float) -> float:
    """How far around an outlined object the pixels are taken to be in no other, unlabelled one."""
    return _RIM * core_margin
