"""Specimens to compare with those of an active shape model, and the groups that they are in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from ..compute.core.results import Result
from ..compute.core.runtime import Array
from ..compute.methods.asm.model import AsmModel
from ..compute.methods.asm.pdm import centroid_size
from ..compute.methods.asm.semilandmarks import resampled
from ..files.folders import stem_of
from ..files.landmarks import read_tps
from ..files.tables import IMAGE_COLUMNS, read_table
from ..files.units import converted

_NAME_COLUMNS = ("specimen", *IMAGE_COLUMNS, "id")
_PLACE_IN_IMAGE = re.compile(r"( frame \d+)?( object \d+)?$")
"""What a specimen's name has beyond that of its image."""


@dataclass(frozen=True, eq=False)
class Specimen:
    """``aligned`` (points, ndim) are its Procrustes coordinates.

    ``size`` is its centroid size in pixels, and ``scale`` the length of a pixel, or NaN.
    """

    name: str
    aligned: Array
    size: float
    scale: float
    is_new: bool = True


def _specimen(model: AsmModel, name: str, points: Array, scale: float | None) -> Specimen:
    if points.shape != model.points.mean.shape:
        raise ValueError(
            f"{name} has {len(points)} points in {points.shape[1]}D, and the model has "
            f"{len(model.points.mean)}. Give specimens with the model's own points."
        )
    points = model.points.complete(points) if np.isnan(points).any() else points
    aligned = model.aligned_shape(points, model.is_mirrored(points))
    return Specimen(name, aligned, float(centroid_size(points)), scale or np.nan)


def specimens_in_file(model: AsmModel, path: Path) -> list[Specimen]:
    """Those of a TPS file, or of the one in a results folder."""
    found = []
    for number, record in enumerate(read_tps(path / "landmarks.tps" if path.is_dir() else path), 1):
        if np.isfinite(record.all_points).any():
            name, ndim = record.image or f"specimen {number}", record.points.shape[1]
            item = resampled(
                name, record.object_in((1,) * ndim), model.semilandmarks, np.ones(ndim)
            )
            found.append(_specimen(model, name, np.asarray(item.points), record.scale))
    return found


def specimens_in_result(model: AsmModel, result: Result, unit: str) -> list[Specimen]:
    """The structures that share a model are one specimen in each frame that has them all.

    Their scale is in the model's ``unit``.
    """
    raster, picture = result.source.raster, result.source.frames[0]
    image = raster.path.name if raster.path else raster.name or "image"
    shared, found = len(model.detector.classes) > 1, []
    fitted = [item for item in result.objects if item.points is not None]
    for (frame, label), items in groupby(fitted, lambda o: (o.frame, 0 if shared else o.label)):
        name = image + f" frame {frame}" * (frame is not None)
        name += f" object {label}" * (label > 0 and not model.detector.classes[0].is_structure)
        parts = [np.asarray(item.points) * picture.spacing for item in items]
        if len(parts) == len(model.detector.classes):
            pixel = picture.pixel and converted(picture.pixel, picture.unit, unit)
            scale = pixel or result.source.tps_scale
            found.append(_specimen(model, name, np.concatenate(parts), scale))
    return found


def image_of(specimen: str) -> str:
    return _PLACE_IN_IMAGE.sub("", specimen)


def groupings(table: Path) -> list[str]:
    """The columns of a table that could say which group a specimen is in."""
    return [name for name in read_table(table)[0] if name.casefold() not in _NAME_COLUMNS]


def groups_in(table: Path, column: str, specimens: Sequence[str]) -> list[str]:
    """Each specimen's value in a column, or "" if no row names it or its image."""
    rows = read_table(table)
    key = next((name for name in rows[0] if name.casefold() in _NAME_COLUMNS), None)
    if key is None:
        raise ValueError(f"{table.name} has no column named specimen or image. Add one.")
    if column not in rows[0]:
        raise ValueError(
            f"{table.name} has no column {column!r}. Choose one of: {', '.join(groupings(table))}."
        )
    by_name: dict[str, str] = {}
    for row in rows:
        if by_name.setdefault(row[key].casefold(), row[column]) != row[column]:
            raise ValueError(f"{table.name} puts {row[key]} in two groups. Correct one row.")
    groups = []
    for name in map(str.casefold, specimens):
        names = name, image_of(name), stem_of(Path(image_of(name)))
        groups.append(next((by_name[own] for own in names if own in by_name), ""))
    if not any(groups):
        raise ValueError(
            f"No row of {table.name} names a specimen, such as {specimens[0]}. "
            f"Check its column {key!r}."
        )
    return groups
