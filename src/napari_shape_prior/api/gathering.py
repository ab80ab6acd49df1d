"""Gather outlined examples from arrays, layers or files, on one scale and facing one way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..compute.core.coverage import Coverage
from ..compute.core.examples import Example
from ..compute.core.image import Image
from ..compute.core.label_values import UNCLASSIFIED
from ..compute.core.orientation import Reorientation
from ..compute.core.progress import Progress, Solver
from ..compute.core.results import Object, Result, union
from ..files.landmarks import Record
from ..files.raster import Raster, Series
from ..files.units import converted
from ..layers.reading import Drawing, title_of
from .drawings import landmarks_on
from .images import Layout, Source, source_of
from .marks import grid_for, marks_of, named_objects_on, objects_on
from .masks import is_ours
from .opening import as_raster

BACKGROUND_NAMES = frozenset({"background", "debris", "ignore"})
"""Outlines and strokes so named mark what is no object. The last is QuPath's ``Ignore*``."""


@dataclass(frozen=True, eq=False)
class Gathered:
    """Examples on one scale and facing one way, and the names of their label values.

    ``skipped`` are the files without a partner. ``notes`` say what was left out of the others.
    """

    examples: list[Example]
    names: dict[int, str]
    skipped: list[str]
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Confirmed:
    """In place of an image's labels: a ``result`` that holds what a user has confirmed in it.

    The image has its own ``layout``. The rest is as in ``Example``.
    """

    result: Result
    layout: Layout
    coverage: Coverage
    held_out: frozenset[int]


def gather(
    pairs: Sequence[tuple[Any, Any]], layout: Layout, skipped: list[str]
) -> Solver[Gathered]:
    examples: list[Example] = []
    names: dict[int, str] = {}
    notes: list[str] = []
    for number, (image, labels) in enumerate(pairs):
        yield Progress("Reading the examples", 0)
        name = _name(image, labels, number)
        if isinstance(labels, dict):
            examples += _examples_by_class(name, image, labels, layout, notes)
        elif isinstance(labels, Confirmed):
            examples += (
                replace(
                    example,
                    coverage=replace(labels.coverage, background=example.coverage.background),
                    held_out=labels.held_out,
                )
                for example in _examples(name, image, labels.result, labels.layout, names, notes)
            )
        else:
            examples += _examples(name, image, labels, layout, names, notes)
    if not any(example.objects for example in examples):
        raise ValueError("The labels are empty. Outline some objects first.")
    return Gathered(
        _alike(_with_class_names(examples, names)), names, skipped, list(dict.fromkeys(notes))
    )


def _name(image: Any, labels: Any, number: int) -> str:
    for value in (image, labels):
        if isinstance(value, str | PathLike):
            return Path(value).name
        if isinstance(value, Series):
            return f"{value.path.name} {value.name}".rstrip()
        if isinstance(value, Raster | Drawing):
            return title_of(value.name)

    return f"example {number + 1}"


def _examples(
    name: str,
    image: Any,
    labels: Any,
    layout: Layout,
    names: dict[int, str],
    notes: list[str],
    class_name: str = "",
) -> Iterator[Example]:
    """One example for each outlined frame. ``names`` and ``notes`` are added to.

    With a ``class_name``, all the objects are of that class.
    """
    raster = None if image is None else as_raster(image, name)
    marks = (
        labels
        if isinstance(labels, Record | Result)
        else marks_of(labels, tuple(raster.data.shape) if raster else None)
    )
    if raster is None:
        if isinstance(marks, Record | Result):
            raise ValueError("Landmarks need their images. Give those too.")
        source = _source_without_image(marks, layout)
    else:
        if isinstance(marks, Result) and marks.frames:
            layout = replace(layout, axes=marks.source.axes)
        fewer = isinstance(marks, Raster) and len(marks.data.shape) < len(raster.data.shape)
        source = source_of(raster, layout, len(raster.data.shape) - 1 if fewer else None)
    if class_name and not isinstance(marks, Record):
        objects = [replace(item, class_name=class_name) for item in objects_on(source, marks)]
    else:
        objects = _objects(source, marks, names)
    notes += [note for read in (raster, marks) if isinstance(read, Raster) for note in read.notes]
    scale = marks.scale if isinstance(marks, Record) and marks.scale else np.nan
    is_numbered = isinstance(marks, Result) or (isinstance(marks, Raster) and is_ours(marks))
    for frame, picture in enumerate(source.frames):
        own = tuple(item for item in objects if (item.frame or 0) == frame)
        if own or not source.timed:  # frames that nobody outlined say nothing
            title = f"{name} frame {frame}" if source.timed else name
            example = Example(title, picture, own, raster is not None, scale, is_numbered)
            yield example if class_name else _without_strokes(example)


def _examples_by_class(
    name: str, image: Any, labels: dict[str, Any], layout: Layout, notes: list[str]
) -> Iterator[Example]:
    """One example for each outlined frame, from labels that each show one class."""
    found: dict[str, Example] = {}
    for class_name, own in labels.items():
        for example in _examples(name, image, own, layout, {}, notes, str(class_name)):
            before = found.get(example.name, replace(example, objects=()))
            found[example.name] = replace(before, objects=before.objects + example.objects)
    return map(_without_strokes, found.values())


def _is_background(name: str) -> bool:
    return name.lower().rstrip("*") in BACKGROUND_NAMES


def _without_strokes(example: Example) -> Example:
    """Take what is named as background out of the objects, and into what is known besides."""
    strokes = [item for item in example.objects if _is_background(item.class_name)]
    if not strokes:
        return example
    objects = tuple(item for item in example.objects if item not in strokes)
    return replace(example, objects=objects, coverage=Coverage(background=union(strokes)))


def _source_without_image(marks: Raster | Drawing, layout: Layout) -> Source:
    """Outlines on a stack are 2D shapes, unless their numbers or the user's axes make volumes."""
    grid = grid_for(marks)
    is_flat = isinstance(marks, Drawing) and not any(outline.number for outline in marks.outlines)
    if is_flat and not layout.axes and "T" not in grid.axes:
        layout = replace(layout, axes=grid.axes.replace("Z", "T"))
    return source_of(grid, layout)


def _objects(source: Source, marks: Any, names: dict[int, str]) -> list[Object]:
    """The outlined objects. Named segments get the same value in every example."""
    shape = source.frames[0].shape
    if isinstance(marks, Record):
        return [marks.object_in(shape)]
    if (
        isinstance(marks, Drawing)
        and marks.outlines
        and all(o.kind != "polygon" and not _is_background(o.name) for o in marks.outlines)
    ):
        return landmarks_on(source, marks)
    # Whether one value is a structure or many objects shows only across all the examples.
    objects, own = named_objects_on(source, marks, structures=True)
    strokes = [
        replace(o, class_name=own[o.label]) for o in objects if _is_background(own.get(o.label, ""))
    ]
    own = {label: name for label, name in own.items() if not _is_background(name)}
    labels = {item.label for item in strokes}
    objects = [item for item in objects if item.label not in labels]
    return strokes + _with_names(objects, own, isinstance(marks, Drawing), names)


def _with_names(
    objects: list[Object], own: dict[int, str], are_drawn: bool, names: dict[int, str]
) -> list[Object]:
    """A name is that of a structure if no frame has it twice. Otherwise it is a class."""
    in_frames = [(own[item.label], item.frame) for item in objects if item.label in own]
    if len(set(in_frames)) < len(in_frames) or (are_drawn and len(in_frames) < len(objects)):
        return [replace(item, class_name=own.get(item.label, "")) for item in objects]
    values = {name: value for value, name in names.items()}
    for value, name in own.items():
        if name not in values:
            values[name] = value if value not in names else max(*names, *own) + 1
            names[values[name]] = name
    return [
        replace(item, label=values.get(own.get(item.label, ""), item.label)) for item in objects
    ]


def _with_class_names(examples: list[Example], names: dict[int, str]) -> list[Example]:
    """If some images show that names are classes, so are the names and values in the others."""
    classes = {item.class_name for example in examples for item in example.objects} - {""}
    if not classes:
        return examples

    def named(item: Object, by_label: bool) -> Object:
        value = str(item.label) if str(item.label) in classes else ""
        name = names.get(item.label, value) if by_label else item.class_name
        return replace(item, class_name=name or UNCLASSIFIED)

    unnamed = (not any(item.class_name for item in example.objects) for example in examples)
    return [
        replace(example, objects=tuple(named(item, by_label) for item in example.objects))
        for example, by_label in zip(examples, unnamed)
    ]


def _alike(examples: list[Example]) -> list[Example]:
    """Measure all examples in one pixel size, and turn them to face the way of the first."""
    first = examples[0].image
    for example in examples:
        if (example.image.ndim, example.image.channels) != (first.ndim, first.channels):
            raise ValueError(
                f"{example.name} is {example.image.ndim}D with {example.image.channels} "
                "channel(s), but "
                f"{examples[0].name} is {first.ndim}D with {first.channels}. "
                "Train on images of one kind."
            )
    unit = next((e.image.unit for e in examples if e.image.unit), "")
    sizes = [p.pixel and converted(p.pixel, p.unit, unit) for p in (e.image for e in examples)]
    known = sorted(size for size in sizes if size)
    pixel = known[len(known) // 2] if known else None
    alike = []
    for example, size in zip(examples, sizes):
        picture: Image = replace(example.image, pixel=size or pixel, unit=unit).measured_in(pixel)
        turn = Reorientation.facing(picture, first.direction)
        strokes = example.coverage.background
        alike.append(
            replace(
                example,
                image=turn.image(picture),
                objects=tuple(map(turn.object, example.objects)),
                coverage=replace(example.coverage, background=strokes and turn.object(strokes)),
            )
        )
    return alike
