"""Segment one image, with or without a model."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from ..compute.core.options import Options
from ..compute.core.orientation import Reorientation
from ..compute.core.progress import Progress, Solver, finish, map_progress
from ..compute.core.results import Result, containers
from ..compute.core.runtime import Array
from ..compute.methods.registry import CONTOURS, METHODS
from ..compute.pipeline.timelapse import segment_timelapse
from ..compute.shapes.starts import Start
from ..files.models import Model, load
from ..layers.reading import Drawing
from .drawings import outlines_on, with_axes
from .images import Layout, Source, fitted_to, source_of
from .marks import marks_of, named_objects_on
from .opening import opened
from .running import ModelRun


def segment(
    image: Any,
    model: Model | str | PathLike[str] | None = None,
    starts: Any = None,
    *,
    method: str | None = None,
    spacing: Sequence[float] | float | str | None = None,
    axes: str | None = None,
    channels: Sequence[int] | int | None = None,
    pins: Any = None,
    **options: Any,
) -> Result:
    """Segment an image.

    Parameters
    ----------
    image
        An array (NumPy, Dask or Zarr), an Image layer or a file.
    model
        A trained model or its file. Without one, the contours follow the image alone.
    starts
        A label array, points as (n, ndim), a list of polygons, a Points, Shapes or Labels layer,
        or a file. Start k becomes label k, and so does part k of a mask with a single value.
        An earlier result is run on from where it stopped.
        Without starts, a model finds the objects itself.
    method
        ``"level-set"`` or ``"snake"``, for a manifold model or none.
    spacing
        The pixel size along each spatial axis, in place of the file's or layer's. As a text it may
        end in a unit, such as ``"0.065um"``.
    axes
        One of T, C, Z, Y and X for each axis, such as ``"TYX"`` for a time-lapse.
    channels
        The indices of the channels to segment. ``measure`` gives the intensity of all.
    pins
        Points through which snakes or the outlines of atlases must pass, or at which the nearest
        landmarks are held.
    **options
        The method's options.

    Raises
    ------
    ValueError
        If the input is wrong, or no start gave an object. Starts that fail beside others that
        succeed are listed in the result's ``problems``. Without starts, an image that the model
        refuses is no error: the result has no objects, is ``refused``, and names the cause there.
    """
    return finish(
        segmenting(image, model, starts, method, Layout(spacing, axes, channels), pins, options)
    )


def level_set(image: Any, start: Any = None, *, model: Any = None, **options: Any) -> Result:
    """Outline objects with level sets, in 2D, 3D or time. The arguments are as for ``segment``."""
    return segment(image, model, start, method="level-set", **options)


def snake(image: Any, start: Any = None, *, model: Any = None, **options: Any) -> Result:
    """Outline objects, or follow lines, with snakes. The arguments are those of ``segment``."""
    return segment(image, model, start, method="snake", **options)


def as_model(model: Any) -> Model | None:
    if isinstance(model, str | PathLike):
        return load(model)
    model = getattr(model, "model", model)  # a ShapeManifold holds one
    if model is not None and not isinstance(model, Model):
        raise TypeError(
            f"A {type(model).__name__} is no model. Use what train() or load() returned."
        )
    return model


def options_for(model: Model | None, way: str | None, settings: dict[str, Any]) -> Options:
    ways = METHODS[model.method].ways if model else CONTOURS
    if way is not None and way not in ways:
        whose = f"A {model.method} model" if model else "Segmenting without a model"
        raise ValueError(f"{whose} runs {' or '.join(ways)}, not {way!r}.")
    return ways[way or next(iter(ways))].of(settings)


def segmenting(
    image: Any,
    model: Any,
    starts: Any,
    way: str | None,
    layout: Layout,
    pins: Any,
    settings: dict[str, Any],
) -> Solver[Result]:
    """``segment`` as a solver. The input is read and checked at once."""
    model = as_model(model)
    options = options_for(model, way, settings)
    if starts is None and model is None:
        raise ValueError("Without a model there must be starts. Click or outline each object.")
    source = source_of(image, layout, model and model.ndim)
    frames = [
        fitted_to(frame, model, source.raster.name) if model else frame for frame in source.frames
    ]
    turn = Reorientation.facing(frames[0], model and model.direction)
    frames = [turn.image(frame) for frame in frames]
    starts = (
        starts if starts is None or isinstance(starts, Result) else marks_of(starts, source.shape)
    )
    pinned = turn.points(_pins(source, pins))
    is_calibrated = bool(model and model.pixel and source.frames[0].pixel)

    structures = model is not None and model.structures
    names = dict(model.names) if model else {}

    run = ModelRun(model, options, pinned, is_calibrated)

    def placed(result: Result) -> Result:
        classes = {item.label: item.class_name for item in result.objects if item.class_name}
        result = replace(
            turn.back.result(result),
            problems=(*result.problems, *source.raster.notes),
            source=replace(
                source.with_names(classes or names), tps_scale=model.tps_scale if model else None
            ),
        )
        if result.details is None:
            return result
        from .fusing import Fusion

        flips = tuple(flip != (k in result.view.mirrored) for k, flip in enumerate(turn.flips))
        return Fusion.of(result, replace(turn, flips=flips).back)

    def restate(state: Progress) -> Progress:
        preview = state.preview
        return replace(state, preview=preview and (lambda: placed(preview())))

    def solver() -> Solver[Result]:
        begun = None
        if starts is not None:
            settled = isinstance(starts, Result)
            objects, own_names = named_objects_on(source, starts, structures)
            names.update({} if names else own_names)
            parts = containers(objects) if model and model.parts else {}
            objects = [item for k, item in enumerate(objects) if k not in parts]
            begun = [Start(turn.object(item), frames[0].spacing, settled) for item in objects]
            if not begun:
                raise ValueError("The starts are empty. Click or outline at least one object.")
        steps = (
            segment_timelapse(frames, begun, run.frame, not structures)
            if source.timed
            else run.frame(frames[0], begun)
        )
        result = yield from map_progress(steps, restate)
        if begun and not result.objects:
            raise ValueError(" ".join(result.problems[:3]))
        return placed((yield from run.with_parts(frames, result)))

    return solver()


def _pins(source: Source, pins: Any) -> Array:
    ndim = source.frames[0].ndim
    marks = (
        Drawing([])
        if pins is None or not np.size(pins := opened(pins, True))
        else marks_of(pins, source.shape)
    )
    if not isinstance(marks, Drawing):
        raise TypeError("Give pins as points: an array of shape (n, ndim), or a Points layer.")
    pinned = (with_axes(outline, source.spatial_axes) for outline in outlines_on(source, marks))
    return np.concatenate([np.empty((0, ndim)), *(outline.vertices for outline in pinned)])
