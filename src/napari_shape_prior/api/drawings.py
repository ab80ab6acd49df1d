"""Points and outlines on the planes and pixels of an image, and the objects that they mark."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..compute.core.axes import UNUSED, arranged_points, shared_axes, without
from ..compute.core.orientation import Reorientation
from ..compute.core.results import Object, best_overlaps, union
from ..compute.core.runtime import Array
from ..compute.shapes.polygons import Outline, covered
from ..compute.shapes.starts import click
from ..files.outlines import plane_at
from ..layers.reading import Drawing, LayerRaster
from .alignment import viewer_matrix
from .images import Source


def mapped(outline: Outline, change: Callable[[Array], Array], axes: str) -> Outline:
    """An outline with a function applied to each of its rings, whose columns are then ``axes``."""
    rings = tuple(map(change, outline.rings))
    return replace(outline, vertices=change(outline.vertices), rings=rings, axes=axes)


def with_axes(outline: Outline, axes: str) -> Outline:
    """An outline with other columns. A new one is 0."""
    return mapped(outline, lambda ring: arranged_points(ring, outline.axes, axes), axes)


def outlines_on(source: Source, drawing: Drawing) -> list[Outline]:
    """Outlines in the pixels of an image, along its object axes. The default frame is the first."""
    outlines = _with_image_axes(source, drawing)
    if any(not set(source.spatial_axes) <= set(outline.axes) for outline in outlines):
        raise ValueError(
            f"The coordinates in {drawing.name} are 2D, but {source.raster.name} is a volume. "
            "Give each a slice, or name the image's axes, for example axes='TYX'."
        )
    if outlines and drawing.affine is not None and isinstance(source.raster, LayerRaster):
        own = outlines[0].axes
        axes = shared_axes(source.object_axes, own)
        matrix = viewer_matrix(source, drawing.affine, drawing.unit, own, axes)

        def to_pixels(ring: Array) -> Array:
            # Rounding keeps vertices that were drawn on pixel centres exactly there.
            return np.round(ring @ matrix[:-1, :-1].T + matrix[:-1, -1], 6)

        outlines = [mapped(with_axes(outline, axes), to_pixels, axes) for outline in outlines]
    return [with_axes(outline, source.object_axes) for outline in outlines]


def _with_image_axes(source: Source, drawing: Drawing) -> list[Outline]:
    """The outlines of a drawing, with their columns named by the letters of the image."""
    outlines = [_without_stack_index(source, outline) for outline in drawing.outlines]
    letters = _image_letters(source, [outline for outline in outlines if outline.axes])
    unnamed = defaultdict(list)
    for outline in outlines:
        if not outline.axes:
            unnamed[outline.vertices.shape[1]].append(outline.vertices)
    by_count = {
        count: _unnamed_axes(source, np.concatenate(rings), in_pixels=drawing.affine is None)
        for count, rings in unnamed.items()
    }
    found = []
    ignored = defaultdict(set)
    for outline in outlines:
        own = "".join(letters.get(axis, UNUSED) for axis in outline.axes)
        axes = own or by_count[outline.vertices.shape[1]]
        found.append(replace(outline, axes=axes))
        for column, axis in enumerate(axes):
            if axis == UNUSED and outline.axes[column : column + 1] != "C":
                ignored[outline.axes[column] if own else column].add(outline.vertices[0, column])
    # napari shows an image at every position of the sliders that it lacks, so a layer may vary.
    if drawing.affine is None and any(len(positions) > 1 for positions in ignored.values()):
        raise ValueError(
            f"The outlines in {drawing.name} lie in several slices or frames, along an axis that "
            f"{source.raster.name} lacks. Use the stack that they were drawn on, or name its axes."
        )
    return found


def _without_stack_index(source: Source, outline: Outline) -> Outline:
    """Turn ImageJ's flat stack index into a frame, a slice and a channel of the image's file."""
    if "P" not in outline.axes:
        return outline
    index = round(outline.vertices[0, outline.axes.index("P")])
    plane = plane_at(index, source.raster.data.shape, source.file_axes)
    offset = [plane.get(axis, 0) for axis in "TZCYX"]
    return mapped(with_axes(outline, "TZCYX"), lambda ring: ring + offset, "TZCYX")


def _image_letters(source: Source, outlines: Sequence[Outline]) -> dict[str, str]:
    """The image's letter for each letter of some outlines that it has an axis for.

    ImageJ and QuPath name axes as the image's file does. Where the file does not say, one of them
    may count as slices what the other counts as frames.
    """
    letters = {
        own: axis
        for own, axis in zip(source.file_axes, source.axes)
        if axis in source.object_axes + "C"
    }
    present = {axis for outline in outlines for axis in outline.axes}
    used = {axis for o in outlines for axis, value in zip(o.axes, o.vertices[0]) if value}
    for spare in without("TZ", "".join(letters)):
        for own, axis in list(letters.items()):
            is_free = own not in used if spare in used else own not in present
            if axis in "TZ" and spare in present and is_free:
                letters[spare] = letters.pop(own)
                break
    return letters


def _unnamed_axes(source: Source, points: Array, in_pixels: bool) -> str:
    """The axes of bare coordinates (n, columns): the image's own, or those without its channels.

    Where several orders have that many columns, the first counts that puts all in the image.
    """
    count = points.shape[1]
    forms = [
        source.axes,
        source.display.axes,
        without(source.axes, "C"),
        source.raster.axes,
        source.object_axes,
        source.spatial_axes,
        shared_axes("C", source.axes) + source.raster.axes,
        "YX",
        source.display.axes.rjust(count, UNUSED),
    ]
    if not in_pixels:
        forms.insert(0, source.display.axes.rjust(count, UNUSED))
    forms = [form for form in forms if len(form) == count]
    if not forms:
        raise ValueError(
            f"Positions have {count} coordinates, but {source.raster.name} has the axes "
            f"{source.axes}. Give one coordinate for each, with or without the channel."
        )

    def is_inside(axes: str) -> bool:
        sizes = [source.sizes.get(axis, np.inf) for axis in axes]
        return bool((points < np.subtract(sizes, 0.5)).all())

    return next(filter(is_inside, forms), forms[0]) if in_pixels else forms[0]


def drawn_objects(source: Source, drawing: Drawing) -> tuple[list[Object], dict[int, str]]:
    """The objects that outlines mark, and the names of their labels.

    Outlines with one number are one object. Those without are numbered in their order, and a
    polygon that continues one of the same name in the slice before belongs to its object.
    """
    outlines = outlines_on(source, drawing)
    parts = [_drawn(outline, index + 1, source) for index, outline in enumerate(outlines)]
    first_parts = _first_parts(source, outlines, parts)
    top = max((outline.number for outline in outlines), default=0)
    in_gaps = _numbers_in_gaps(source, outlines, parts, first_parts)
    fresh: dict[int, int] = {}
    names = {}
    grouped = defaultdict(list)
    for outline, part, first in zip(outlines, parts, first_parts):
        number = outline.number or in_gaps.get(first)
        label = number or fresh.setdefault(first, top + len(fresh) + 1)
        grouped[label, part.frame].append(replace(part, label=label))
        if outline.name:
            names[label] = outline.name
    objects = [
        own[0] if len(own) == 1 else replace(union(own), curve=None) for own in grouped.values()
    ]
    return objects, names


def _first_parts(source: Source, outlines: list[Outline], parts: list[Object]) -> list[int]:
    """For each outline, the index of the one with which its object begins, in the lowest slice."""
    first = list(range(len(parts)))
    if "Z" not in source.spatial_axes:
        return first
    depth = source.spatial_axes.index("Z")
    slices = defaultdict(list)
    for index, (outline, part) in enumerate(zip(outlines, parts)):
        if outline.kind == "polygon" and not outline.number and part.mask.shape[depth] == 1:
            slices[part.box[depth].start, part.frame or 0, outline.name].append(index)
    one_slice = np.eye(3, dtype=int)[depth]
    for (z, frame, name), here in sorted(slices.items()):
        below = slices.get((z - 1, frame, name), [])
        raised = [parts[index].moved(one_slice) for index in below]
        for own, earlier in best_overlaps(raised, [parts[index] for index in here]).items():
            first[here[own]] = first[below[earlier]]
    return first


def _numbers_in_gaps(
    source: Source, outlines: list[Outline], parts: list[Object], first_parts: list[int]
) -> dict[int, int]:
    """For each first part whose polygons fill a gap in a numbered object, that object's number.

    This is what becomes of a slice whose outline the user deletes and draws again.
    """
    if "Z" not in source.spatial_axes:
        return {}
    numbered, unnumbered = defaultdict(list), defaultdict(list)
    for outline, part, first in zip(outlines, parts, first_parts):
        if outline.number:
            numbered[outline.number, part.frame].append(replace(part, label=outline.number))
        elif outline.kind == "polygon":
            unnumbered[first].append(part)
    if not (numbered and unnumbered):
        return {}
    depth = source.spatial_axes.index("Z")
    objects = [union(own) for own in numbered.values()]
    fillings = {first: union(own) for first, own in unnumbered.items()}
    return {
        first: item.label
        for first, filling in fillings.items()
        for item in objects
        if item.frame == filling.frame and _fills_gap(filling, item, depth)
    }


def _fills_gap(filling: Object, item: Object, depth: int) -> bool:
    """Whether an object lies just below and just above ``filling``, but not in its place."""
    box = list(filling.box)
    box[depth] = slice(box[depth].start - 1, box[depth].stop + 1)
    slices = np.moveaxis(item.within(tuple(box)), depth, 0)
    footprint = filling.mask.any(depth)
    below, *between, above = ((plane & footprint).any() for plane in slices)
    return bool(below and above and not any(between))


def _frame_of(outline: Outline, source: Source) -> int | None:
    if not source.timed:
        return None
    frame = round(outline.vertices[0, 0])
    if not 0 <= frame < len(source.frames):
        raise ValueError(
            f"An outline lies in frame {frame}, but {source.raster.name} has frames 0 to "
            f"{len(source.frames) - 1}. Check that they belong together."
        )
    return frame


def _drawn(outline: Outline, label: int, source: Source) -> Object:
    """The pixels of one outline. A point, or an outline around no pixel, is a click."""
    if not np.isfinite(outline.vertices).all():
        raise ValueError(f"Outline {label} has NaN coordinates. Remove it, or place it.")
    frame = _frame_of(outline, source)
    shape = source.frames[0].shape
    outline = with_axes(outline, source.spatial_axes)
    item = None
    if outline.kind != "point":
        # In a volume, the axis along which the outline does not extend must come first.
        across = np.ptp(outline.vertices, axis=0).argmin() if len(shape) == 3 else 0
        order = (int(across), *(k for k in range(len(shape)) if k != across))
        turn = Reorientation(order, (False,) * len(shape), shape)
        item = turn.back.object(covered(mapped(outline, turn.points, ""), label, turn.back.shape))
    if item is None or not item.mask.any():
        item = click(label, outline.vertices.mean(0), shape)
    return replace(item, frame=frame)


def landmarks_on(source: Source, drawing: Drawing) -> list[Object]:
    """One specimen from the points in each frame. A number that no point has is a missing one."""
    shape = source.frames[0].shape
    outlines = outlines_on(source, drawing)
    frames = defaultdict(list)
    for outline in outlines:
        frames[_frame_of(outline, source)].append(with_axes(outline, source.spatial_axes))
    count = max(outline.number for outline in outlines)
    found = []
    for frame, own in frames.items():
        points = np.concatenate([outline.vertices for outline in own])
        numbers = np.array([outline.number for outline in own])
        if numbers.all() and len(set(numbers)) == len(points):
            numbered = np.full((count, len(shape)), np.nan)
            numbered[numbers - 1] = points
            points = numbered
        found.append(replace(Object.of_points(points, shape), frame=frame))
    return found
