"""Labels, outlines and points, from any source, as objects on the pixels of an image."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import ndimage

from ..compute.grid import box_between, corners, shared
from ..compute.results import Object, Result, objects_in
from ..compute.runtime import Array
from ..compute.shapes.polygons import Outline, covered
from ..compute.starts import click
from ..files.raster import Raster
from ..files.units import converted
from ..layers.reading import Drawing
from .images import Source, as_raster, opened


def marks_of(value: Any, shape: tuple[int, ...] | None = None) -> Raster | Drawing:
    """Open labels or outlines. A short array of coordinates is points; a list of them, polygons."""
    value = opened(value, as_labels=True)
    if isinstance(value, Drawing | Raster):
        return value
    if isinstance(value, list | tuple) and all(isinstance(part, Outline) for part in value):
        return Drawing(list(value))
    if isinstance(value, list | tuple) and all(
        np.ndim(part) == 2 and 2 <= np.shape(part)[1] <= 4 for part in value
    ):
        return Drawing(
            [Outline("polygon" if len(v) > 2 else "path", np.array(v, float)) for v in value]
        )
    if (
        shape
        and np.ndim(value) in (1, 2)
        and np.shape(value) != shape
        and 2 <= np.shape(value)[-1] <= len(shape)
    ):
        return Drawing(
            [Outline("point", point[None]) for point in np.atleast_2d(np.array(value, float))]
        )
    return as_raster(value, "the labels")


def whole_numbers(raster: Raster) -> Array:
    """Label values as integers. Colour images are refused unless they are grey or two-toned."""
    data = np.asarray(raster.data)
    if raster.axes.endswith("C"):
        colours = data[..., :3]
        data = colours.max(-1)
        if not (colours == data[..., None]).all() and len(np.unique(colours[data > 0], axis=0)) > 1:
            raise ValueError(
                f"{raster.name} is a colour picture, not a label image. Save the label values."
            )
    if data.dtype.kind == "f":
        whole = np.rint(data)
        if not (np.abs(data - whole) < 1e-3).all() or np.abs(whole).max() > 2**53:
            raise ValueError(
                f"There are fractions or NaNs in {raster.name}. Labels must be whole numbers."
            )
        data = whole.astype(np.int64)
    if data.dtype.kind == "i" and data.min() < 0:
        raise ValueError(f"There are negative values in {raster.name}. Use 0 for the background.")
    return data.astype(np.uint8 if data.dtype == bool else data.dtype.newbyteorder("="), copy=False)


def objects_on(source: Source, marks: Raster | Drawing | Result) -> list[Object]:
    """The objects that labels or outlines mark, on the pixels and frames of an image."""
    if isinstance(marks, Result):
        if marks.shape != source.frames[0].shape:
            raise ValueError(
                f"The earlier result has shape {marks.shape}, the image {source.shape}."
            )
        return [replace(item, scores={}) for item in marks.objects]
    if isinstance(marks, Drawing):
        outlines = enumerate(outlines_on(source, marks), 1)
        return [_drawn(outline, outline.number or k, source) for k, outline in outlines]
    labels, shape = whole_numbers(marks), source.shape
    stacked = labels.ndim == len(shape) + 1
    if source.timed and labels.ndim < len(shape):
        shape = shape[1:]
    matrix = _into(source, marks, len(shape))
    found = []
    for page, plane in enumerate(labels if stacked else labels[None], 1):
        plane = _carried(plane, matrix, shape, marks, source.raster)
        timed = source.timed and len(shape) == len(source.shape)
        for frame, part in enumerate(plane if timed else plane[None]):
            items = objects_in((part > 0).view(np.uint8) if stacked else part)
            frame_of = frame if source.timed else None
            found += [
                replace(item, label=page if stacked else item.label, frame=frame_of)
                for item in items
            ]
    in_place = matrix is None or np.allclose(matrix, np.eye(len(matrix)))
    return _made_whole(found, marks.result) if marks.result and in_place else found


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
                here, there = shared(old.box, other.box)
                hidden[here] &= ~other.mask[there]
        same = not hidden.any() and not (item.mask & ~old.within(item.box)).any()
        return old if same else item

    return list(map(whole, objects))


def landmarks_on(source: Source, drawing: Drawing) -> list[Object]:
    """One specimen from the points in each frame. A number that no point has is a missing one."""
    shape, outlines = source.frames[0].shape, outlines_on(source, drawing)
    frames: dict[int | None, list[Outline]] = {}
    for outline in outlines:
        frames.setdefault(round(outline.vertices[0, 0]) if source.timed else None, []).append(
            outline
        )
    count, found = max(outline.number for outline in outlines), []
    for frame, own in frames.items():
        points = np.concatenate([outline.vertices[:, -len(shape) :] for outline in own])
        numbers = np.array([outline.number for outline in own])
        if numbers.all() and len(set(numbers)) == len(points):
            placed, points = points, np.full((count, len(shape)), np.nan)
            points[numbers - 1] = placed
        found.append(replace(Object.of_points(points, shape), frame=frame))
    return found


def labels_on(source: Source, marks: Raster) -> Array:
    """A label image on the pixels of an image."""
    return _carried(
        whole_numbers(marks),
        _into(source, marks, len(source.shape)),
        source.shape,
        marks,
        source.raster,
    )


def outlines_on(source: Source, drawing: Drawing) -> list[Outline]:
    """Outlines in the pixel coordinates of an image."""
    size = len(source.shape)

    def moved(vertices: Array) -> Array:
        own = min(vertices.shape[1], size)
        vertices = vertices[:, -own:]
        if (matrix := _into(source, drawing, own)) is not None:
            vertices = np.round(vertices @ matrix[:-1, :-1].T + matrix[:-1, -1], 6)
        if own < source.frames[0].ndim:
            raise ValueError(
                f"The coordinates in {drawing.name} are {own}D, but {source.raster.name} is a "
                "volume. Give each a slice, or name the image's axes, for example axes='TYX'."
            )
        return np.pad(vertices, ((0, 0), (size - own, 0)))

    return [
        replace(o, vertices=moved(o.vertices), rings=tuple(map(moved, o.rings)))
        for o in drawing.outlines
    ]


def _into(source: Source, marks: Raster | Drawing, size: int) -> Array | None:
    """From the last ``size`` coordinates of some marks to the image's, if both are placed."""
    image = source.raster
    from_layers = image.in_viewer is not None and (
        isinstance(marks, Drawing) or bool(marks.placement)
    )
    from_scans = image.anatomical and isinstance(marks, Raster) and marks.anatomical
    own = marks.in_viewer if from_layers and isinstance(marks, Raster) else marks.affine
    theirs = image.in_viewer if from_layers else image.affine
    if own is None or theirs is None or len(own) <= size or not (from_layers or from_scans):
        return None
    own, theirs = (affine[-size - 1 :, -size - 1 :].copy() for affine in (own, theirs))
    if not from_layers and np.array_equal(np.abs(own), np.eye(size + 1)):
        return None  # the program that wrote these labels dropped the header
    own[int(source.timed and size == len(source.shape)) : -1] *= converted(
        1, marks.unit, image.unit
    )
    return np.linalg.solve(theirs, own)


def _carried(
    labels: Array, matrix: Array | None, shape: tuple[int, ...], marks: Raster, image: Raster
) -> Array:
    """Labels on the image's pixels. A file's grid may be turned or cropped, but not resampled."""
    if matrix is not None and labels.ndim == len(shape):
        slack = np.abs(matrix - np.round(matrix))[:-1] @ [*labels.shape, 1]
        same_lattice = slack.max() < 0.25 and abs(abs(np.linalg.det(np.round(matrix))) - 1) < 1e-6
        if not (same_lattice or marks.placement):
            raise ValueError(
                f"The grids of {marks.name} and {image.name} disagree in spacing, origin or "
                "direction. Resample the labels onto the image, or check that they belong to it."
            )
        matrix = np.round(matrix) if same_lattice else matrix
        if not np.array_equal(matrix, np.eye(len(matrix))) or (
            labels.shape != shape and marks.names
        ):
            moved = ndimage.affine_transform(
                labels, np.linalg.inv(matrix), output_shape=shape, order=0, mode="grid-constant"
            )
            if labels.any() and not moved.any():
                raise ValueError(
                    f"Nothing in {marks.name} overlaps {image.name}. "
                    "Check that they belong together."
                )
            return moved
    if labels.shape != shape:
        raise ValueError(
            f"The shape of {marks.name} is {labels.shape}, but that of {image.name} is {shape}. "
            "They must match; if the image has a time or channel axis, name it with axes=."
        )
    return labels


def _drawn(outline: Outline, label: int, source: Source) -> Object:
    shape, frame = source.frames[0].shape, None
    if source.timed:
        frame = int(np.clip(round(outline.vertices[0, 0]), 0, len(source.frames) - 1))
        outline = replace(
            outline, vertices=outline.vertices[:, 1:], rings=tuple(r[:, 1:] for r in outline.rings)
        )
    if not np.isfinite(outline.vertices).all():
        raise ValueError(f"Outline {label} has NaN coordinates. Remove it, or place it.")
    item = None if outline.kind == "point" else covered(outline, label, shape)
    if item is None or not item.mask.any():
        item = click(label, outline.vertices.mean(0), shape)
    return replace(item, frame=frame)


def grid_for(marks: Raster | Drawing) -> Raster:
    """A blank image that some labels or outlines would lie on, for training without images."""
    if isinstance(marks, Raster):
        shape = whole_numbers(marks).shape[marks.axes.startswith("C") :]
        return replace(
            marks,
            data=np.broadcast_to(np.uint8(0), shape),
            axes=marks.axes.replace("C", "") or "ZYX"[-len(shape) :],
        )
    if not marks.outlines:
        raise ValueError(f"There is nothing in {marks.name}. Draw some outlines first.")
    far = np.max([outline.vertices[:, -2:].max(0) for outline in marks.outlines], 0)
    shape = tuple(corners(box_between(0 * far, far + 4, (1 << 30,) * 2))[1])
    affine = None if marks.affine is None else marks.affine[-3:, -3:]
    return Raster(np.broadcast_to(np.uint8(0), shape), "YX", affine, marks.unit, name=marks.name)
