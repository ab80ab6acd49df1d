"""Gather examples from arrays, layers or folders, and train a model on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..compute.core.examples import Example, as_instances, names_structures
from ..compute.core.image import Image
from ..compute.core.options import TrainingOptions
from ..compute.core.orientation import Reorientation
from ..compute.core.progress import Progress, Solver, finish
from ..compute.core.results import Object, Result
from ..compute.methods.registry import method_named
from ..files.encoder import read_encoder
from ..files.landmarks import Record
from ..files.models import Model
from ..files.raster import Raster, Series
from ..files.units import converted
from ..layers.reading import Drawing, title_of
from .drawings import landmarks_on
from .images import Layout, Source, source_of
from .marks import grid_for, marks_of, named_objects_on
from .masks import is_ours
from .opening import as_raster
from .pairing import paired


@dataclass(frozen=True, eq=False)
class Gathered:
    """Examples on one scale and facing one way, and the names of their label values.

    ``skipped`` are the files without a partner. ``notes`` say what was left out of the others.
    """

    examples: list[Example]
    names: dict[int, str]
    skipped: list[str]
    notes: list[str] = field(default_factory=list)


def train(
    method: str,
    images: Any,
    labels: Any,
    *,
    spacing: Sequence[float] | float | None = None,
    axes: str | None = None,
    channels: Sequence[int] | int | None = None,
    **options: Any,
) -> Model:
    """Learn a model from outlined examples.

    Parameters
    ----------
    method
        ``"manifold"``, ``"asm"`` or ``"atlas"``.
    images
        A folder, or a list of arrays, layers or files, or a single one. None trains a manifold on
        shapes alone.
    labels
        The same for their labels: label images, stacks with one mask for each object, outlines,
        or landmarks. A TPS file names its own images.
    spacing, axes, channels
        What the images do not say themselves, as for ``segment``.
    **options
        The method's training options.
    """
    return finish(
        training(method, *paired(images, labels), Layout(spacing, axes, channels), options)
    )


def training(
    method: str,
    pairs: Sequence[tuple[Any, Any]],
    skipped: list[str],
    layout: Layout,
    settings: dict[str, Any],
) -> Solver[Model]:
    """``train`` as a solver, for what ``paired`` gave."""
    options = method_named(method).training.of(settings)
    return (yield from learn(method, (yield from gather(pairs, layout, skipped)), options))


def learn(method: str, gathered: Gathered, options: TrainingOptions) -> Solver[Model]:
    examples = gathered.examples
    structures = options.label_values == "structures"
    if options.label_values == "auto":
        structures = not method_named(method).learns_instances or names_structures(examples)
    if not structures:
        examples = as_instances(examples)
    body = yield from method_named(method).estimator.train(
        examples, structures, options, read_encoder
    )
    first = examples[0].image
    values = sorted({item.label for example in examples for item in example.objects})
    meaning = (
        f"name recurring structures ({', '.join(map(str, values))})"
        if structures
        else "are instances"
    )
    summary = (
        f"{first.ndim}D {method} model from {sum(len(e.objects) for e in examples)} objects in "
        f"{len(examples)} "
        f"{'images' if examples[0].has_image else 'label images, with no appearance'}. "
        f"Label values {meaning}."
    )
    if gathered.skipped:
        summary += f" Left out, as unpaired or unreadable: {', '.join(gathered.skipped)}."
    summary = " ".join([summary, *gathered.notes])
    channels = first.channels * examples[0].has_image
    names = gathered.names if structures else {}
    spacing = tuple(first.spacing.tolist())
    scale = examples[0].scale if all(e.scale == examples[0].scale for e in examples) else None
    return Model(
        method,
        body,
        spacing,
        first.pixel,
        first.unit,
        first.direction,
        channels,
        structures,
        summary,
        names,
        scale,
    )


def gather(
    pairs: Sequence[tuple[Any, Any]], layout: Layout, skipped: list[str]
) -> Solver[Gathered]:
    examples: list[Example] = []
    names: dict[int, str] = {}
    notes: list[str] = []
    for number, (image, labels) in enumerate(pairs):
        yield Progress("Reading the examples", 0)
        name = _name(image, labels, number)
        examples += _examples(name, image, labels, layout, names, notes)
    if not any(example.objects for example in examples):
        raise ValueError("The labels are empty. Outline some objects first.")
    return Gathered(_alike(examples), names, skipped, list(dict.fromkeys(notes)))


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
    name: str, image: Any, labels: Any, layout: Layout, names: dict[int, str], notes: list[str]
) -> Iterator[Example]:
    """One example for each outlined frame. ``names`` and ``notes`` are added to."""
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
    objects = _objects(source, marks, names)
    notes += [note for read in (raster, marks) if isinstance(read, Raster) for note in read.notes]
    scale = marks.scale if isinstance(marks, Record) and marks.scale else np.nan
    is_numbered = isinstance(marks, Result) or (isinstance(marks, Raster) and is_ours(marks))
    for frame, picture in enumerate(source.frames):
        own = tuple(item for item in objects if (item.frame or 0) == frame)
        if own or not source.timed:  # frames that nobody outlined say nothing
            title = f"{name} frame {frame}" if source.timed else name
            yield Example(title, picture, own, raster is not None, scale, is_numbered)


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
        return [Object.of_points(marks.pixels(shape), shape)]
    if (
        isinstance(marks, Drawing)
        and marks.outlines
        and all(o.kind != "polygon" for o in marks.outlines)
    ):
        return landmarks_on(source, marks)
    # Whether one value is a structure or many objects shows only across all the examples.
    objects, own = named_objects_on(source, marks, structures=True)
    # A name is that of a structure if no frame has it twice. Otherwise it is a class.
    in_frames = [(own[item.label], item.frame) for item in objects if item.label in own]
    if len(set(in_frames)) < len(in_frames):
        return objects
    if isinstance(marks, Drawing) and len(in_frames) < len(objects):
        return objects
    values = {name: value for value, name in names.items()}
    for value, name in own.items():
        if name not in values:
            values[name] = value if value not in names else max(*names, *own) + 1
            names[values[name]] = name
    return [
        replace(item, label=values.get(own.get(item.label, ""), item.label)) for item in objects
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
        alike.append(
            replace(
                example,
                image=turn.image(picture),
                objects=tuple(map(turn.object, example.objects)),
            )
        )
    return alike
