"""Outlined examples: what every method trains on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from .coverage import Coverage
from .grid import bounds
from .image import Image
from .results import Object, objects_in, without_overlap

_STRAY_PIXELS = 20
_STRAY_FRACTION = 0.02
"""A part of a mask is a slip of the brush, or noise, if it has both fewer pixels than the first
and less than this fraction of those of the largest part. Small cells and one-pixel seeds stay."""
_MIN_MAIN_FRACTION = 0.1
"""A main part of an object has at least this fraction of the pixels of its largest part."""
_MIN_OWN_FRACTION = 0.98
"""An object that keeps less of its pixels when overlaps are resolved really does overlap."""


@dataclass(frozen=True, eq=False)
class Example:
    """The objects outlined in one image. Without ``has_image``, ``image`` is only their grid.

    ``scale`` is the pixel size that a landmark file states. It serves only to report sizes.
    ``is_numbered`` says that each label is known to be one object, as in a reviewed result.
    ``held_out`` has the labels of the objects to validate on, unless training is to choose them.
    """

    name: str
    image: Image
    objects: tuple[Object, ...]
    has_image: bool = True
    scale: float = np.nan
    is_numbered: bool = False
    coverage: Coverage = field(default_factory=Coverage)
    held_out: frozenset[int] | None = None


def connected_parts(item: Object) -> list[Object]:
    """The parts of an object that do not touch, not even at a corner, in reading order."""
    parts, count = ndimage.label(item.mask, np.ones((3,) * item.mask.ndim))
    if count == 1:
        return [item]
    first = bounds(item.box)[0]
    return [
        replace(part.moved(first), label=item.label, frame=item.frame, class_name=item.class_name)
        for part in objects_in(parts)
    ]


def main_parts(item: Object) -> list[Object]:
    """The main parts of an object: those with at least a tenth of the pixels of its largest."""
    parts = connected_parts(item)
    largest = max((part.mask.sum() for part in parts), default=0)
    return [part for part in parts if part.mask.sum() >= _MIN_MAIN_FRACTION * largest]


def separate_objects(item: Object) -> list[Object]:
    """The objects that one value marks: its connected parts, without stray pixels."""
    parts = connected_parts(item)
    largest = max((part.mask.sum() for part in parts), default=0)
    min_pixels = min(_STRAY_PIXELS, _STRAY_FRACTION * largest)
    return [part for part in parts if part.mask.sum() >= min_pixels]


def objects_overlap(examples: Sequence[Example]) -> bool:
    """Whether any outlined objects share more than a sliver."""
    for example in examples:
        for before, after in zip(example.objects, without_overlap(list(example.objects))):
            if after.mask.sum() < _MIN_OWN_FRACTION * before.mask.sum():
                return True
    return False
