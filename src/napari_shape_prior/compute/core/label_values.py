"""What the values of label images mean: recurring structures, classes of objects, or nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from .examples import Example, main_parts, separate_objects
from .grid import bounds
from .results import Object, union
from .runtime import Array

UNCLASSIFIED = "unclassified"
"""The class of outlines that have no name, among others that have."""
_MIN_PRESENCE = 0.6
"""Structures recur: this share of all pairs of an image and a label value must occur."""
_MIN_ACCURACY, _ABOVE_CHANCE = 0.8, 0.25
"""A value is recognised from the first accuracy on. The second is the share of the way from chance
to certainty that form alone must go, if places decide."""
_MIN_PAIRED_PARTS = 1.8
"""One value with two parts in nearly every image marks a paired structure, such as the lungs."""
_MIN_CLASS_PARTS = 1.5
"""Values mark classes if they have, on average, more main parts than this in an image."""
_MAX_CROP_SIDE = {2: 128, 3: 48}
"""In pixels. No camera or scanner takes a whole image this small."""
_MIN_ALIGNMENT = 0.5
"""A cosine. Long axes that lie within about 30 degrees of the others' face one way."""
_MIN_DEVIATION = 0.02
"""Of a descriptor among the objects of one value. It keeps two examples from seeming exact."""
_PIXEL_MOMENT = 0.1
"""About the variance within one pixel, so that a line has a finite elongation."""


def meaning_of(examples: Sequence[Example]) -> str:
    """``"structures"``, ``"classes"`` or ``"instances"``."""
    annotated = [example for example in examples if example.objects]
    counts = [Counter(item.class_name for item in example.objects) for example in annotated]
    if len(set().union(*counts)) > 1:
        is_once = all(count == 1 for own in counts for count in own.values())
        return "structures" if is_once else "classes"
    if _mark_many_objects(annotated):
        return "classes"
    return "structures" if names_structures(annotated) else "instances"


def _mark_many_objects(examples: Sequence[Example]) -> bool:
    """Whether each of several values marks separate objects, other than a constant pair."""
    if len({item.label for example in examples for item in example.objects}) < 2:
        return False
    parts = [len(main_parts(item)) for e in examples if not e.is_numbered for item in e.objects]
    return bool(parts and np.mean(parts) > _MIN_CLASS_PARTS and np.quantile(parts, 0.75) > 2)


def as_instances(examples: Sequence[Example]) -> list[Example]:
    """Split each value that marks many objects, as that of a 0/255 mask or of a class does."""
    many = _mark_many_objects([e for e in examples if e.objects])
    return [
        _split(example)
        if not example.is_numbered and (many or len(example.objects) == 1)
        else example
        for example in examples
    ]


def as_classes(examples: Sequence[Example], names: dict[int, str]) -> list[Example]:
    """Separate objects with a ``class_name``. If they have none, it is their value or its name."""

    def named(item: Object) -> Object:
        return replace(item, class_name=item.class_name or names.get(item.label, str(item.label)))

    return [_split(replace(e, objects=tuple(map(named, e.objects)))) for e in examples]


def as_structures(
    examples: Sequence[Example], names: dict[int, str]
) -> tuple[list[Example], dict[int, str]]:
    """Examples with one object for each structure, and the names of their values.

    If all objects have a class, each class becomes a structure.
    """
    classes = dict.fromkeys(item.class_name for example in examples for item in example.objects)
    if "" in classes or UNCLASSIFIED in classes:
        return list(examples), names
    names = dict(enumerate(classes, 1))

    def joined(objects: Sequence[Object]) -> Iterator[Object]:
        for value, name in names.items():
            if own := [item for item in objects if item.class_name == name]:
                yield replace(union(own), label=value, class_name="")

    return [replace(e, objects=tuple(joined(e.objects))) for e in examples], names


def _split(example: Example) -> Example:
    parts = (part for item in example.objects for part in separate_objects(item))
    return replace(example, objects=tuple(parts))


def names_structures(examples: Sequence[Example]) -> bool:
    """Whether label values name recurring structures, rather than arbitrary instances.

    They do if the values of a held-out image can be told from its objects' size and form, or with
    their places too. Places alone do not settle it for three or more like objects, which labelling
    tools number in reading order: these must also differ somewhat.
    """
    annotated = [example for example in examples if example.objects]
    counts = Counter(item.label for example in annotated for item in example.objects)
    if len(annotated) < 2 or sum(counts.values()) < _MIN_PRESENCE * len(counts) * len(annotated):
        return False
    if any(item.points is not None for example in annotated for item in example.objects):
        return True
    if len(counts) == 1:  # one structure, unless the value marks a varying number of objects
        parts = [len(main_parts(item)) for example in annotated for item in example.objects]
        is_single = np.median(parts) == 1 and not _are_crops_of_instances(annotated)
        return bool(is_single or (max(parts) == 2 and np.mean(parts) > _MIN_PAIRED_PARTS))
    values = np.array([item.label for example in annotated for item in example.objects])
    images = np.repeat(range(len(annotated)), [len(example.objects) for example in annotated])
    forms, places = map(np.concatenate, zip(*map(_region_descriptors, annotated)))
    by_form, chance = _held_out_accuracy(forms, values, images), 1 / len(counts)
    differs = by_form > chance + _ABOVE_CHANCE * (1 - chance)
    by_both = _held_out_accuracy(np.c_[forms, places], values, images)
    return max(by_form, by_both if differs or len(counts) < 3 else 0) >= _MIN_ACCURACY


def _are_crops_of_instances(examples: Sequence[Example]) -> bool:
    """Whether single objects lie in images too small to be whole fields, and face every way."""
    if any(max(e.image.shape) > _MAX_CROP_SIDE[e.image.ndim] for e in examples):
        return False
    tensors = []
    for example in examples:
        moments = np.cov((np.argwhere(example.objects[0].mask) * example.image.spacing).T, ddof=0)
        tensors.append(moments / (moments.trace() or 1) - np.eye(len(moments)) / len(moments))
    # How far the direction of a held-out object agrees with that of the others.
    others = np.sum(tensors, 0) - tensors
    lengths = np.linalg.norm(tensors, axis=(1, 2)) * np.linalg.norm(others, axis=(1, 2))
    return bool((others * tensors).sum() < _MIN_ALIGNMENT * lengths.sum())


def _held_out_accuracy(descriptors: Array, values: Array, images: Array) -> float:
    """The share of objects that lie nearest to the mean of their own value in the other images."""
    kinds, kind = np.unique(values, return_inverse=True)
    members = kind == np.arange(len(kinds))[:, None]
    means = members @ descriptors / members.sum(1, keepdims=True)
    scaled = descriptors / np.maximum((descriptors - means[kind]).std(0), _MIN_DEVIATION)
    right = 0
    for image in np.unique(images):
        others, own = members & (images != image), images == image
        centres = others @ scaled / np.maximum(others.sum(1, keepdims=True), 1)
        distances = np.square(scaled[own, None] - centres).sum(2)
        right += (np.where(others.any(1), distances, np.inf).argmin(1) == kind[own]).sum()
    return right / len(values)


def _region_descriptors(example: Example) -> tuple[Array, Array]:
    """Per object: the logarithms of its size, relative size, elongation and filling; and its place.

    The filling is the share of its moment ellipsoid that it fills, which is low for a ring.
    Places are given both relative to the other objects and as fractions of the image.
    """
    descriptors, centres, image = [], [], example.image
    for item in example.objects:
        positions = (np.argwhere(item.mask) + bounds(item.box)[0]) * image.spacing
        moments = np.linalg.eigvalsh(np.cov(positions.T, ddof=0)) + _PIXEL_MOMENT
        size = np.log(len(positions) * image.spacing.prod())
        descriptors.append(
            [size, size, np.log(moments[-1] / moments[0]), size - np.log(moments).sum() / 2]
        )
        centres.append(positions.mean(0))
    forms: Array = np.array(descriptors)
    forms[:, 1] -= forms[:, 1].mean()
    places = centres / (image.spacing * image.shape)
    return forms, np.c_[places - places.mean(0), places]
