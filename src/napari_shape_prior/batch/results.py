"""The files that a results folder holds for one image: written, opened again, and corrected."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..api.images import Layout, source_of
from ..api.marks import grid_for, objects_on
from ..api.measuring import measure, save
from ..api.morphometrics import Morphometrics
from ..compute.results import Object, Result, united
from ..files.folders import result_suffix, stem_of
from ..files.images import read_image, write_image
from ..files.models import Model
from ..files.outlines import read_outlines
from ..files.raster import Raster
from ..files.tables import rows_of
from ..layers.reading import Drawing
from .records import Record, digest, record_path


def _rois(folder: Path, image: Path) -> Path:
    return folder / "outlines" / f"{stem_of(image)}_RoiSet.zip"


def exported(
    folder: Path, image: Path, result: Result, model: Model | None, surface: bool
) -> list[dict[str, Any]]:
    """Write the whole masks as outlines, and any maps, and return the measurements."""
    save(result, _rois(folder, image))
    save(result, folder / "outlines" / f"{stem_of(image)}.geojson")
    if len(result.shape) == 3 and surface:
        save(result, folder / "outlines" / f"{stem_of(image)}.obj")
    for name, values in result.maps.items():
        write_image(
            folder / name / (stem_of(image) + result_suffix(image)), values, result.source.raster
        )
    rows, picture = rows_of(measure(result)), result.source.frames[0]
    if model and model.method == "asm" and not model.body.has_outline:
        for row, item in zip(rows, result.objects):
            if item.points is not None:
                points = item.points * picture.spacing * (picture.pixel or 1)
                row |= Morphometrics(model).row(points, picture.length_unit)
    return rows


def labels_of(folder: Path, record: Record) -> Raster:
    """The label file of a record as it is now, with the whole masks that were exported for it."""
    labels, rois = (
        read_image(folder / record.result, as_labels=True),
        _rois(folder, Path(record.image)),
    )
    if not rois.exists():
        return labels
    source, outlines = source_of(grid_for(labels), Layout()), read_outlines(rois)
    planes: dict[tuple[int, int | None], list[Object]] = {}
    for outline, item in zip(outlines, objects_on(source, Drawing(outlines))):
        if (label := outline.name.split("-")[0]).isdecimal():
            planes.setdefault((int(label), item.frame), []).append(
                replace(item, label=int(label), curve=None)
            )
    frames = len(source.frames) if source.timed else None
    return replace(
        labels,
        result=Result(source.frames[0].shape, tuple(map(united, planes.values())), frames=frames),
    )


def keep(
    folder: Path, record: Record, result: Result, accepted: set[int], model: Model | None
) -> Record:
    """Save a reviewed result. Later runs leave it as it is."""
    image, output = Path(record.image), folder / record.result
    if not np.array_equal(read_image(output, as_labels=True).data, result.labels):
        save(result, output)
    rows = exported(folder, image, result, model, "surface" in record.inputs["settings"])
    record = replace(record, measured=digest(output), rows=rows, accepted=sorted(accepted))
    record.write(record_path(folder, stem_of(image)))
    return record
