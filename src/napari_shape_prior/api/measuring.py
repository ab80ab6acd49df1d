"""From a result, or any labels, to a table of measurements and to files."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..compute import measure as measures
from ..compute.methods import METHODS
from ..compute.orientation import Turn
from ..compute.results import Result
from ..compute.shapes.distance import surface_of
from ..compute.solving import serial_blas
from ..files.folders import suffix_of
from ..files.images import write_image
from ..files.landmarks import Record, write_tps
from ..files.meshes import write_obj
from ..files.outlines import write_geojson, write_rois
from ..files.raster import Raster
from ..files.tables import rows_of, write_table
from .images import Layout, fitted_to, source_of
from .marks import marks_of, objects_on
from .segmenting import as_model


def review(image: Any, labels: Any, model: Any = None, **layout: Any) -> Result:
    """Take labels from anywhere as a result, and let a model score each object.

    ``measure`` then gives each object's ``doubt``. ``layout`` is as for ``segment``.
    """
    model = as_model(model)
    source = source_of(image, Layout(**layout), model and model.ndim)
    objects = (
        list(labels.objects) if isinstance(labels, Result) else objects_on(source, marks_of(labels))
    )
    judge = getattr(METHODS[model.method].code, "judge", None) if model and model.channels else None
    if model and judge:
        turn, unjudged, objects = Turn.facing(source.frames[0], model.direction), objects, []
        for frame, picture in enumerate(source.frames):
            own = [turn.object(item) for item in unjudged if (item.frame or 0) == frame]
            with serial_blas():
                found = (
                    judge(
                        turn.picture(fitted_to(picture, model, source.raster.name)), model.body, own
                    )
                    if own
                    else []
                )
            objects += map(turn.back.object, found)
    frames = len(source.frames) if source.timed else None
    if model and model.names:
        source = replace(source, raster=replace(source.raster, names=model.names))
    return Result(source.frames[0].shape, tuple(objects), frames=frames, source=source)


def measure(result: Result) -> dict[str, list[Any]]:
    """Columns with a row for each object, from its whole mask. Their names state the units."""
    frames, names = result.source.frames, result.source.raster.names
    objects = [
        replace(item, scores=measures.measure(frames[item.frame or 0], item) | dict(item.scores))
        for item in result.objects
        if item.mask.any()
    ]
    table = replace(result, objects=tuple(objects)).table
    if names:
        table["name"] = [names.get(item.label, "") for item in objects]
    if "fit" in table:
        table["doubt"] = measures.doubts(
            table["fit"], table.get("atypicality", np.zeros(len(objects)))
        ).tolist()
    return table


def records_of(result: Result, image: str) -> list[Record]:
    """The landmarks of each object, as a TPS file has them."""
    picture = result.source.frames[0]
    pixel = picture.pixel or result.source.tps_scale
    scale = {"SCALE": repr(pixel)} if pixel and picture.spacing.max() == 1 else {}
    found = [item for item in result.objects if item.points is not None]
    stem = image.rsplit(".", 1)[0]
    return [
        Record.at(
            item.points,
            result.shape,
            {"IMAGE": image, "ID": stem + f"_{k}" * (len(found) > 1)} | scale,
        )
        for k, item in enumerate(found, 1)
        if item.points is not None
    ]


def save(result: Result, path: str | PathLike[str]) -> None:
    """Write a result in the format that the suffix names.

    An image format gets the labels, with the input's geometry; ``.csv`` the measurements; ``.zip``
    ImageJ ROIs and ``.geojson`` QuPath annotations of the whole masks; ``.tps`` the landmarks;
    ``.obj`` the surfaces of a volume's objects.
    """
    path, raster = Path(path), result.source.raster if result.source else Raster(None)
    suffix = suffix_of(path)
    if raster.path and path.exists() and path.samefile(raster.path):
        raise ValueError(
            f"{path} is the image that was segmented. Save the result under another name."
        )
    if suffix == ".csv":
        table = measure(result)
        write_table(path, list(table), rows_of(table))
    elif suffix == ".zip":
        write_rois(path, result.objects)
    elif suffix == ".geojson":
        write_geojson(path, result.objects)
    elif suffix == ".obj":
        write_obj(
            path, [(str(item.label), *surface_of(item)) for item in result.objects], raster.affine
        )
    elif suffix == ".tps":
        if not (records := records_of(result, raster.path.name if raster.path else raster.name)):
            raise ValueError("This result has no landmarks. Only an active shape model gives them.")
        write_tps(path, records)
    else:
        write_image(path, result.labels, raster)
