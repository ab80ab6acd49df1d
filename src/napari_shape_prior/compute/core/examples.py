"""Outlined examples: what every method trains on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from .grid import bounds
from .image import Image
from .results import Object, objects_in, without_overlap
from .runtime import Array

_DISTINCT, _DIFFERENT, _SAME_PLACE = 0.3, 0.5, 0.2
"""The shares of a descriptor's variance that may remain among the objects of one label value."""
_STRAY_PIXELS = 20
_STRAY_FRACTION = 0.02
"""A part of a mask is a slip of the brush, or noise, if it has both fewer pixels than the first
and less than this fraction of those of the largest part. Small cells and one-pixel seeds stay."""
_MIN_MAIN_FRACTION = 0.1
"""A main part of an object has at least this fraction of the pixels of its largest part."""
_MIN_OWN_FRACTION = 0.98
"""An object that keeps less of its pixels when overlaps are resolved really does overlap."""
_MIN_PRESENCE = 0.9
"""Structures recur: this share of all pairs of an image and a label value must occur."""
_MIN_PAIRED_PARTS = 1.8
"""One value with two parts in nearly every image marks a paired structure, such as the lungs."""
_MIN_VARIANCE = 1e-4
"""Added to variances, so that a descriptor that never varies tells nothing."""
_PIXEL_MOMENT = 0.1
"""About the variance within one pixel, so that a line has a finite elongation."""


@dataclass(frozen=True, eq=False)
class Example:
    """The objects outlined in one image. Without ``has_image``, ``image`` is only their grid.

    ``scale`` is the pixel size that a landmark file states. It serves only to report sizes.
    ``is_numbered`` says that each label is known to be one object, as in a reviewed result.
    """

    name: str
    image: Image
    objects: tuple[Object, ...]
    has_image: bool = True
    scale: float = np.nan
    is_numbered: bool = False


def connected_parts(item: Object) -> list[Object]:
    """The parts of an object that do not touch, not even at a corner, in reading order."""
    parts, count = ndimage.label(item.mask, np.ones((3,) * item.mask.ndim))
    if count == 1:
        return [item]
    first = bounds(item.box)[0]
    return [
        replace(part.moved(first), label=item.label, frame=item.frame) for part in objects_in(parts)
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


def as_instances(examples: Sequence[Example]) -> list[Example]:
    """Split the objects of images in which one value marks them all, as in a 0/255 mask."""
    return [
        replace(example, objects=tuple(separate_objects(example.objects[0])))
        if len(example.objects) == 1 and not example.is_numbered
        else example
        for example in examples
    ]


def objects_overlap(examples: Sequence[Example]) -> bool:
    """Whether any outlined objects share more than a sliver."""
    for example in examples:
        for before, after in zip(example.objects, without_overlap(list(example.objects))):
            if after.mask.sum() < _MIN_OWN_FRACTION * before.mask.sum():
                return True
    return False


def names_structures(examples: Sequence[Example]) -> bool:
    """Whether label values name recurring structures, rather than arbitrary instances.

    They do when nearly every image has the same values, and each value has a size or form of its
    own, or keeps its place among the others. Places alone do not settle it for three or more like
    objects, which labelling tools number in reading order: these must also differ somewhat.
    """
    annotated = [example for example in examples if example.objects]
    counts = Counter(item.label for example in annotated for item in example.objects)
    if len(annotated) < 2 or sum(counts.values()) < _MIN_PRESENCE * len(counts) * len(annotated):
        return False
    if any(item.points is not None for example in annotated for item in example.objects):
        return True
    if len(counts) == 1:  # one structure, unless the value marks a varying number of objects
        parts = [len(main_parts(item)) for example in annotated for item in example.objects]
        return bool(
            np.median(parts) == 1 or (max(parts) == 2 and np.mean(parts) > _MIN_PAIRED_PARTS)
        )
    values = np.array([item.label for example in annotated for item in example.objects])
    descriptors, places = map(np.concatenate, zip(*map(_region_descriptors, annotated)))
    within, total = _variances(descriptors, values)
    if (within < _DISTINCT * total).any():
        return True
    differs = (within < _DIFFERENT * total).any()
    within, total = _variances(places, values)
    return bool(within.sum() < _SAME_PLACE * total.sum() and (differs or len(counts) < 3))


def _variances(rows: Array, values: Array) -> tuple[Array, Array]:
    """Of each column: among the rows that have the same value, and among all."""
    groups = [rows[values == value] for value in np.unique(values)]
    within = np.sum([group.var(0) * len(group) for group in groups], 0) / (len(rows) - len(groups))
    return within + _MIN_VARIANCE, rows.var(0, ddof=1) + _MIN_VARIANCE


def _region_descriptors(example: Example) -> tuple[Array, Array]:
    """Per object: the logarithms of its relative size, elongation and filling; and its place.

    The filling is the share of its moment ellipsoid that it fills, which is low for a ring.
    Places are relative to the other objects.
    """
    descriptors, places = [], []
    for item in example.objects:
        positions = (np.argwhere(item.mask) + bounds(item.box)[0]) * example.image.spacing
        moments = np.linalg.eigvalsh(np.cov(positions.T, ddof=0)) + _PIXEL_MOMENT
        size = np.log(len(positions))
        descriptors.append(
            [size, np.log(moments[-1] / moments[0]), size - np.log(moments).sum() / 2]
        )
        places.append(positions.mean(0))
    relative: Array = np.array(descriptors)
    relative[:, [0, 2]] -= relative[:, [0, 2]].mean(0)
    return relative, places - np.mean(places, 0)
