"""Join what the user has confirmed in an image with what a model predicts for the rest."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import count

import numpy as np
from scipy import ndimage

from ..compute.core.results import Object, Result, containers, overlapping_between, union
from ..files.models import Model
from ..files.raster import Raster
from .corrections import on_axes_of
from .objects import decoded
from .records import Record
from .results import scored

_COVERED = 0.6
"""A prediction is one of the user's objects if these cover this share of it."""
_MIN_THICKNESS = 0.5
"""What is left of a prediction beside a confirmed object must keep this share of its thickness."""


def is_confirmed(item: Object, accepted: Collection[int]) -> bool:
    return item.edited or item.label in accepted


def beside(
    predicted: Sequence[Object],
    confirmed: Sequence[Object],
    rejected: Sequence[Object],
    structures: bool,
) -> list[Object]:
    """The predictions that the user's objects and rejected regions leave standing.

    One that has swallowed a confirmed object keeps its other part. Objects of different classes
    may lie one within the other.
    """
    users = [*confirmed, *rejected]
    if structures:
        known = {(item.label, item.frame) for item in confirmed}
        predicted = [item for item in predicted if (item.label, item.frame) not in known]
    met: dict[Object, list[Object]] = defaultdict(list)
    for first, second, _ in overlapping_between(predicted, users):
        item, other = predicted[first], users[second]
        if item.frame == other.frame and not _are_nested(item, other):
            met[item].append(other)
    left = (_remainder(item, met[item]) if item in met else item for item in predicted)
    return [item for item in left if item is not None]


def _are_nested(first: Object, second: Object) -> bool:
    if not (first.class_name and second.class_name and containers([first, second])):
        return False
    smaller, larger = sorted(item.mask.sum() for item in (first, second))
    return bool(smaller < _COVERED * larger)


def _remainder(item: Object, others: Sequence[Object]) -> Object | None:
    covered = union(others).within(item.box) & item.mask
    if covered.sum() > _COVERED * item.mask.sum():
        return None
    if all((item.within(o.box) & o.mask).sum() < _COVERED * o.mask.sum() for o in others):
        return item
    rest = replace(item, mask=item.mask & ~covered, curve=None).largest_part().cropped()
    return rest if _thickness(rest) >= _MIN_THICKNESS * _thickness(item) else None


def _thickness(item: Object) -> float:
    return float(ndimage.distance_transform_edt(np.pad(item.mask, 1)).max())


def numbered_around(objects: Sequence[Object], others: Sequence[Object]) -> list[Object]:
    """Objects with labels that the others do not have. Those whose label is free keep it."""
    taken, own = {item.label for item in others} | {0}, {item.label for item in objects}
    free = (label for label in count(1) if label not in taken and label not in own)
    labels = dict(zip(sorted(own & taken), free))
    return [replace(o, label=labels[o.label]) if o.label in labels else o for o in objects]


def with_confirmed(result: Result, record: Record, raster: Raster, model: Model | None) -> Result:
    """A new result for a record's image, with the record's confirmed objects in it."""
    stored = on_axes_of(result.source, record.stored_result()).objects
    own = [replace(item, scores={}) for item in stored if is_confirmed(item, record.accepted)]
    structures = model is not None and model.structures
    others = beside(result.objects, own, list(map(decoded, record.rejected)), structures)
    objects = [*own, *(others if structures else numbered_around(others, own))]
    objects.sort(key=lambda item: (item.frame or 0, item.label))
    joined = replace(result, objects=tuple(objects), refused=False)
    return scored(joined, raster, model, record.layout)
