"""Labels, outlines and points, from any source, as objects on the pixels of an image."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..compute.core.axes import arranged, arranged_affine, shared_axes
from ..compute.core.grid import intersection
from ..compute.core.results import Object, Result, objects_in, union
from ..compute.core.runtime import Array
from ..compute.shapes.polygons import Outline
from ..files.raster import Raster
from ..layers.reading import Drawing, LayerRaster
from .alignment import label_axes, matrix_onto, resampled
from .drawings import drawn_objects, with_axes
from .images import Source
from .masks import (
    as_separate_objects,
    has_colours,
    holds_one_mask_each,
    is_verbatim,
    label_values,
    without_background_class,
    without_blending,
)
from .opening import as_raster, opened

_COORDINATE_COUNTS = range(2, len("TCZYX") + 1)
_MARGIN = 4
"""The pixels beyond the last outline in a blank image, so that its border cuts no shape."""


def marks_of(value: Any, shape: tuple[int, ...] | None = None) -> Raster | Drawing:
    """Open labels or outlines. A list of arrays of coordinates is polygons.

    Given the ``shape`` of the image, one such array is points.
    """
    value = opened(value, as_labels=True)
    if isinstance(value, Drawing | Raster):
        return value
    if isinstance(value, list | tuple) and all(isinstance(part, Outline) for part in value):
        return Drawing(list(value))
    if isinstance(value, list | tuple) and all(
        np.ndim(part) == 2 and np.shape(part)[1] in _COORDINATE_COUNTS for part in value
    ):
        return Drawing(
            [Outline("polygon" if len(v) > 2 else "path", np.array(v, float)) for v in value]
        )
    if (
        shape
        and np.ndim(value) in (1, 2)
        and np.shape(value) != shape
        and np.shape(value)[-1] in _COORDINATE_COUNTS
    ):
        return Drawing(
            [Outline("point", point[None]) for point in np.atleast_2d(np.array(value, float))]
        )
    return as_raster(value, "the labels")


def objects_on(
    source: Source, marks: Raster | Drawing | Result, structures: bool = False
) -> list[Object]:
    """The objects that labels or outlines mark, on the pixels and frames of an image.

    A mask with a single value is as many objects as it has connected parts, unless the values
    name ``structures``.
    """
    return named_objects_on(source, marks, structures)[0]


def named_objects_on(
    source: Source, marks: Raster | Drawing | Result, structures: bool = False
) -> tuple[list[Object], dict[int, str]]:
    """What ``objects_on`` gives, and the names of the labels."""
    if isinstance(marks, Drawing):
        return drawn_objects(source, marks)
    if isinstance(marks, Raster):
        return _labelled_objects(source, marks, structures), dict(marks.names)
    if marks.shape != source.frames[0].shape:
        raise ValueError(f"The earlier result has shape {marks.shape}, the image {source.shape}.")
    names = dict(marks.source.raster.names) if marks.source else {}
    return [replace(item, scores={}) for item in marks.objects], names


def _planes_on(source: Source, labels: Raster, clean: bool) -> tuple[Array, Array]:
    """Label values as (planes, frames, *spatial) on an image, and the matrix that put them there.

    The planes are those of any axis that a label image for it does not have.
    """
    axes = label_axes(source, labels)
    matrix = matrix_onto(source, labels, axes)
    found = label_values(replace(labels, axes=axes))
    own = shared_axes(source.object_axes, axes)
    planes = arranged(found.data, found.axes, "C" + own)
    if clean:
        planes = np.array([without_blending(plane, labels) for plane in planes])
    shape = tuple(source.sizes[axis] for axis in own)
    moved = np.array([resampled(plane, matrix, shape) for plane in planes])
    if planes.any() and not moved.any():
        raise ValueError(
            f"Nothing in {labels.name} overlaps {source.raster.name}. "
            "Check that they belong together."
        )
    if clean:
        moved = np.array([without_background_class(plane, labels.name) for plane in moved])
    return arranged(moved, "C" + own, "CT" + source.spatial_axes), matrix


def _labelled_objects(source: Source, labels: Raster, structures: bool) -> list[Object]:
    planes, matrix = _planes_on(source, labels, clean=not is_verbatim(labels))
    are_channels = len(planes) == source.sizes.get("C")
    is_painted = isinstance(labels, LayerRaster) and labels.path is None
    if is_painted and (are_channels or "C" in labels.axes):
        is_stack = False
    else:
        is_stack = holds_one_mask_each(planes, labels, are_channels)
    parts = defaultdict(list)
    for number, plane in enumerate(planes, 1):
        for frame, values in enumerate(plane):
            for item in objects_in((values > 0).view(np.uint8) if is_stack else values):
                label = number if is_stack else item.label
                parts[frame, label].append(
                    replace(item, label=label, frame=frame if source.timed else None)
                )
    objects = [union(parts[key]) for key in sorted(parts)]
    if labels.result and np.array_equal(matrix, np.eye(len(matrix))):
        return _made_whole(objects, labels.result)
    if is_stack or structures or is_verbatim(labels):
        return objects
    return as_separate_objects(objects)


def _made_whole(objects: list[Object], result: Result) -> list[Object]:
    """Objects that nobody has painted on since a result gave them, as that result has them."""
    known = {(item.label, item.frame): item for item in result.objects}

    def whole(item: Object) -> Object:
        old = known.get((item.label, item.frame))
        if old is None:
            return item
        # All that the label image lacks of the whole mask must lie under other objects.
        hidden = old.mask & ~item.within(old.box)
        for other in result.objects if hidden.any() else ():
            if other is not old and other.frame == old.frame:
                here, there = intersection(old.box, other.box)
                hidden[here] &= ~other.mask[there]
        same = not hidden.any() and not (item.mask & ~old.within(item.box)).any()
        return old if same else item

    return list(map(whole, objects))


def labels_on(source: Source, labels: Raster) -> Array:
    """A label image, with its values as they are, along the object axes of an image."""
    planes = _planes_on(source, labels, clean=False)[0]
    return arranged(planes.max(0), "T" + source.spatial_axes, source.object_axes)


def blank(shape: Sequence[int]) -> Array:
    """An image of zeros that takes no memory."""
    return np.broadcast_to(np.uint8(0), tuple(shape))


def grid_for(marks: Raster | Drawing) -> Raster:
    """A blank image that some labels or outlines would lie on, for when there is no image."""
    if isinstance(marks, Drawing):
        return _grid_around(marks)
    shape, axes = marks.data.shape, marks.axes
    if not axes and len(shape) <= len("ZYX"):
        axes = "ZYX"[-len(shape) :]
    if has_colours(marks):
        shape, axes = shape[:-1], axes[:-1]
    elif "C" in axes:
        shape = tuple(1 if axis == "C" else size for axis, size in zip(axes, shape))
    return replace(marks, data=blank(shape), axes=axes)


def _grid_around(drawing: Drawing) -> Raster:
    """It has each axis along which an outline lies beyond the first plane. Unnamed ones are ZYX."""
    if not drawing.outlines:
        raise ValueError(f"There is nothing in {drawing.name}. Draw some outlines first.")
    outlines = [
        replace(o, axes=o.axes.replace("P", "Z") or "ZYX"[-o.vertices.shape[1] :])
        for o in drawing.outlines
    ]
    if any(len(outline.axes) != outline.vertices.shape[1] for outline in outlines):
        raise ValueError(
            f"The outlines in {drawing.name} have more than three axes, without names. Open "
            "their image, or label the layer's axes with t, c, z, y and x."
        )
    placed = [with_axes(outline, "TZCYX") for outline in outlines]
    farthest = [ring.max(0) for outline in placed for ring in (outline.vertices, *outline.rings)]
    last = dict(zip("TZCYX", np.ceil(np.max(farthest, 0)).astype(int).tolist()))
    axes = "".join(axis for axis in "TZC" if last[axis] > 0) + "YX"
    shape = [max(last[axis], 0) + (_MARGIN if axis in "YX" else 1) for axis in axes]
    affine = drawing.affine
    if affine is not None:
        affine = arranged_affine(affine, outlines[0].axes, axes.replace("C", ""))
    return Raster(blank(shape), axes, affine, drawing.unit, name=drawing.name)
