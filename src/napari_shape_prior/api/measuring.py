"""From a result, or any labels, to a table of measurements and to files."""

from dataclasses import replace
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any

from ..compute.core.image import Image
from ..compute.core.orientation import Reorientation
from ..compute.core.progress import serial_blas
from ..compute.core.results import Object, Result, View
from ..compute.core.runtime import Array
from ..compute.pipeline import measure as measures
from ..compute.pipeline.views import in_view, mirroring
from ..files.folders import suffix_of
from ..files.images import write_image
from ..files.label_tables import LABEL_TABLES, write_label_table
from ..files.landmarks import Record, write_tps
from ..files.models import Model
from ..files.raster import Raster
from ..files.tables import rows_of, write_table
from .exporting import save_geojson, save_rois, save_surfaces
from .images import Layout, Source, fitted_to, source_of
from .marks import marks_of, named_objects_on
from .segmenting import as_model


def review(image: Any, labels: Any, model: Any = None, **layout: Any) -> Result:
    """Take labels from anywhere as a result, and let a model score each object.

    ``measure`` then gives each object's ``doubt``. ``layout`` is as for ``segment``. A mask with a
    single value is its separate objects, unless the model is one of structures.
    """
    model = as_model(model)
    source = source_of(image, Layout(**layout), model and model.ndim)
    marks = labels if isinstance(labels, Result) else marks_of(labels, source.shape)
    objects, names = named_objects_on(source, marks, model is not None and model.structures)
    if isinstance(marks, Result):
        objects = list(marks.objects)  # with their scores
    view = marks.view if isinstance(marks, Result) else View()
    if model and model.parts:
        objects = [replace(o, class_name=o.class_name or names.get(o.label, "")) for o in objects]
    if model and model.channels:
        objects = _scored(source, model, objects, view)
    frames = len(source.frames) if source.timed else None
    notes = source.raster.notes + (marks.notes if isinstance(marks, Raster) else ())
    source = source.with_names(dict(model.names) if model and model.names else names)
    return Result(source.frames[0].shape, tuple(objects), notes, frames, source=source, view=view)


def _scored(source: Source, model: Model, objects: list[Object], view: View) -> list[Object]:
    reorientation = Reorientation.facing(source.frames[0], model.direction)
    scored: list[Object] = []
    for frame, image in enumerate(source.frames):
        if own := [reorientation.object(item) for item in objects if (item.frame or 0) == frame]:
            seen = reorientation.image(fitted_to(image, model, source.raster.name))
            with serial_blas():
                scored += map(reorientation.back.object, _judged(model, seen, own, view))
    return scored


def _judged(model: Model, image: Image, objects: list[Object], view: View) -> list[Object]:
    """The model of the parts judges those of its classes. What a method cannot score stays."""
    parts = [item for item in objects if model.parts and item.class_name in model.parts.classes]
    mirror = mirroring(view, image.shape)
    wholes = [mirror.object(item) for item in objects if item not in parts]
    found = model.body.score(in_view(image, view), wholes) if wholes else []
    is_new = [new is not old for old, new in zip(wholes, found)]
    found = list(map(mirror.object, found))
    fresh = iter(model.judged(image, list(compress(found, is_new)), view))
    judged = [next(fresh) if new else item for item, new in zip(found, is_new)]
    return judged + (_judged(model.parts, image, parts, view) if model.parts and parts else [])


def measure(result: Result) -> dict[str, list[Any]]:
    """Columns with a row for each object, from its whole mask. Their names state the units.

    Intensity is measured in every channel of the image, whichever were segmented.
    """
    source = result.source
    names = source.raster.names
    objects = []
    for item in result.objects:
        if item.mask.any():
            picture = source.all_channels[item.frame or 0]
            values = measures.measure(picture, item, source.spatial_axes)
            objects.append(replace(item, scores=values | dict(item.scores)))
    table = replace(result, objects=tuple(objects)).table
    if names and "class" not in table:
        table["name"] = [names.get(item.label, "") for item in objects]
    if "fit" in table:
        table["doubt"] = [1 - fit for fit in table["fit"]]
    return table


def records_of(result: Result, image: str) -> list[Record]:
    """The landmarks of each object, as a TPS file has them."""
    picture = result.source.frames[0]
    pixel = picture.pixel or result.source.tps_scale
    scale = {"SCALE": repr(pixel)} if pixel and picture.spacing.max() == 1 else {}
    found = [item for item in result.objects if item.points is not None]
    stem = image.rsplit(".", 1)[0]
    records = []
    for k, item in enumerate(found, 1):
        notes = {"IMAGE": image, "ID": stem + f"_{k}" * (len(found) > 1)} | scale
        landmarks, *curves = item.landmarks_and_curves()
        records.append(Record.at(landmarks, result.shape, notes, curves))
    return records


def save(result: Result, path: str | PathLike[str]) -> None:
    """Write a result in the format that the suffix names.

    An image format gets the labels, with the input's geometry; ``.csv`` the measurements; ``.zip``
    ImageJ ROIs and ``.geojson`` QuPath annotations of the whole masks; ``.tps`` the landmarks;
    ``.obj`` the surfaces of a volume's objects; and ``.txt``, ``.lut`` or ``.ctbl`` the labels'
    names, for ITK-SNAP, FreeSurfer or Slicer.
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
        save_rois(result, path)
    elif suffix == ".geojson":
        save_geojson(result, path)
    elif suffix == ".obj":
        save_surfaces(result, path)
    elif suffix in LABEL_TABLES:
        write_label_table(path, {item.label: "" for item in result.objects} | dict(raster.names))
    elif suffix == ".tps":
        if not (records := records_of(result, raster.path.name if raster.path else raster.name)):
            raise ValueError("This result has no landmarks. Only an active shape model gives them.")
        write_tps(path, records)
    else:
        write_image(path, result.labels, replace(raster, verbatim=True))


def save_image(result: Result, path: Path, values: Array) -> None:
    """Write one of a result's maps with the geometry of its image."""
    source = result.source
    write_image(path, values.reshape(source.shape), replace(source.raster, verbatim=False))
