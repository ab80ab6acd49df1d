"""Bring one image's rows and files in line with its objects. The caller holds the image's lock."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ..api.images import Layout, Source, source_of
from ..api.measuring import measure, records_of, review, save, save_image
from ..api.morphometrics import Morphometrics
from ..api.overlays import save_overlay
from ..compute.core.results import Result
from ..files.folders import result_suffix
from ..files.images import read_image
from ..files.landmarks import tps_text
from ..files.models import Model, load
from ..files.raster import Raster
from ..files.tables import rows_of
from .corrections import contents_of, edited_files, on_axes_of, with_file_edits
from .digests import digest, input_digest, pixel_digest
from .folder import ResultsFolder
from .objects import encoded, key_of, revision_of
from .records import GEOJSON, OVERLAY, ROIS, SURFACES, Record, is_labels

_MORPHOMETRICS = ("centroid_size_", "mode_", "procrustes_")


def has_labels(folder: ResultsFolder, record: Record) -> bool:
    """Whether a record's result stands. Deleting the label file gives it up."""
    return any(is_labels(s.kind) for s in folder.settled(record.name, record.files).values())


def is_in_step(folder: ResultsFolder, record: Record) -> bool:
    """Whether a record's rows and files all show its objects."""
    kinds = {state.kind for state in folder.settled(record.name, record.files).values()}
    return (
        record.measured
        and kinds >= {record.labels_kind, ROIS, GEOJSON, OVERLAY}
        and not any(state.incoming for state in record.files.values())
        and not edited_files(folder, record)
    )


def shows_same_image(record: Record, raster: Raster) -> bool:
    """Whether an image is the one on which a record's objects were found."""
    assert raster.path is not None
    if record.pixels == pixel_digest(raster):
        return True
    return record.inputs.get("image") == input_digest(raster.path)


def image_of(folder: ResultsFolder, record: Record) -> Raster:
    """Read a record's image, and check that the objects belong to it."""
    if not Path(record.image).exists():
        raise ValueError(
            f"{record.title} is no longer in {Path(record.image).parent}. Put it back, or run "
            "the batch on its new folder."
        )
    raster = read_image(record.series)
    if not shows_same_image(record, raster):
        corrected = record.corrected or edited_files(folder, record)
        cure = f"move {record.result} out of the results folder and " if corrected else ""
        raise ValueError(
            f"{record.title} now holds another image than the one that {record.result} belongs "
            f"to. Put the earlier image back, or {cure}run the batch again."
        )
    return raster


def source_for(record: Record, raster: Raster, model: Model | None = None) -> Source:
    """A record's image, as the run that made the record saw it."""
    known_ndim = len(record.shape) if record.inputs["model"] else None
    source = source_of(raster, Layout(**record.layout), model.ndim if model else known_ndim)
    names = {int(label): name for label, name in record.names.items()}
    return replace(source.with_names(names), tps_scale=record.tps_scale)


def with_model(record: Record, model: Model | None) -> Record:
    """A record with what its files need to know of the model."""
    if model is None:
        return record
    names = _with_text_keys(model.names) or record.names
    has_landmarks = record.has_landmarks or model.body.gives_landmarks
    return replace(
        record,
        names=names,
        tps_scale=model.tps_scale,
        has_landmarks=has_landmarks,
        model_summary=model.summary,
    )


def _with_text_keys(names: Mapping[int, str]) -> dict[str, str]:
    return {str(label): name for label, name in names.items()}


def with_edits(folder: ResultsFolder, record: Record, raster: Raster) -> Record:
    """Take in what the user has changed in a record's files, and store that at once."""
    if not edited_files(folder, record):
        return record
    return folder.store(with_file_edits(folder, record, source_for(record, raster)))


def remeasured(
    folder: ResultsFolder, record: Record, raster: Raster, model: Model | None
) -> tuple[Record, list[str]]:
    """Score a record's objects that have no scores, measure all, and write the files."""
    result = on_axes_of(source_for(record, raster, model), record.stored_result())
    return write_result(folder, record, scored(result, raster, model, record.layout), model)


def scored(result: Result, image: Any, model: Model | None, layout: dict[str, Any]) -> Result:
    """Let a model score the objects that have no scores. The others keep theirs."""
    unscored = tuple(item for item in result.objects if not item.scores and item.mask.any())
    if model is None or not unscored:
        return result
    judged = review(image, replace(result, objects=unscored), model, **layout).objects
    new = {key_of(item): item for item in judged}
    pairs = ((old, new.get(key_of(old), old)) for old in result.objects)
    objects = [
        replace(old, scores=own.scores, class_name=old.class_name or own.class_name)
        for old, own in pairs
    ]
    return replace(result, objects=tuple(objects))


def write_result(
    folder: ResultsFolder,
    record: Record,
    result: Result,
    model: Model | None,
    obsolete: Collection[str] = (),
) -> tuple[Record, list[str]]:
    """Make a result the record's, with its rows and files. Returns as ``ResultsFolder.publish``."""
    name, revision = record.name, revision_of(result.objects)
    suffix = result_suffix(Path(record.image))
    drafts = [
        folder.draft(name, kind, partial(save, result), contents_of(result, kind), revision)
        for kind in (ROIS, GEOJSON, record.labels_kind if record.corrected else f"*{suffix}")
    ]
    drafts.append(folder.draft(name, OVERLAY, partial(save_overlay, result)))
    if len(result.shape) == 3 and record.settings.get("surface"):
        drafts.append(folder.draft(name, SURFACES, partial(save, result)))
    for title, values in result.maps.items():
        write = partial(save_image, result, values=values)
        drafts.append(folder.draft(name, f"{title}/*{suffix}", write))
    record = replace(
        record,
        status="done",
        shape=[int(size) for size in result.shape],
        frames=result.frames,
        magnification=result.view.magnification,
        inverted=result.view.inverted,
        mirrored=list(result.view.mirrored),
        ignores_debris=result.view.ignores_debris,
        names=_with_text_keys(result.source.raster.names),
        objects=list(map(encoded, result.objects)),
        rows=_rows(record, result, model),
        landmarks=tps_text(records_of(result, record.title)) if record.has_landmarks else "",
        measured=True,
    )
    return folder.publish(record, drafts, {*obsolete, SURFACES})


def _rows(record: Record, result: Result, model: Model | None) -> list[dict[str, Any]]:
    """The measurements of each object, and for landmarks their morphometrics."""
    rows = rows_of(measure(result))
    if not record.has_landmarks:
        return rows
    if model is None or not model.body.gives_landmarks:
        return _with_earlier_morphometrics(rows, record.rows)
    picture, morphometrics = result.source.frames[0], Morphometrics(model)
    for row, item in zip(rows, (item for item in result.objects if item.mask.any())):
        points: Any = item.points
        complete = points is not None and np.isfinite(points).all()
        if complete and np.shape(points) == morphometrics.mean.shape:
            lengths = points * picture.spacing * (picture.pixel or 1)
            row |= morphometrics.row(lengths, picture.length_unit)
    return rows


def _with_earlier_morphometrics(
    rows: list[dict[str, Any]], earlier: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Without the model, an object that still has its scores keeps its morphometrics too."""
    known = {(row["label"], row.get("frame")): row for row in earlier}
    found = []
    for row in rows:
        old = known.get((row["label"], row.get("frame")), {})
        kept = {name: value for name, value in old.items() if name.startswith(_MORPHOMETRICS)}
        found.append(row | kept if np.isfinite(row.get("fit", np.nan)) else row)
    return found


def model_of(folder: ResultsFolder, record: Record) -> Model | None:
    """The model that a record was made with, if its file is still there."""
    path = folder.path / record.model
    if record.model and path.is_file() and digest(path) == record.inputs["model"]:
        return load_model(path, record.inputs["model"])
    return None


@lru_cache(maxsize=1)
def load_model(path: Path, expected_digest: str) -> Model:
    if digest(path) != expected_digest:
        raise ValueError(f"The model {path} changed during the batch. Run it again.")
    return load(path)
