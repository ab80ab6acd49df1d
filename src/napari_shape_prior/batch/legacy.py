"""Convert a results folder of the first format, whose records held no objects.

That format had digests only of the label files. So the tables are ours if the records still
give the same bytes, and outline files are ours if they still show the measured labels.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..api.images import Layout, Source, source_of
from ..api.marks import blank
from ..compute.core.results import Object, Result
from ..files.folders import suffix_of
from ..files.images import read_image
from ..files.landmarks import read_tps
from ..files.raster import Raster, Series
from ..files.safety import write_text
from .corrections import contents_of, counterpart, read_labels, read_outline_file
from .digests import digest, input_digest
from .folder import ResultsFolder, read_json
from .objects import encoded, fingerprints, revision_of
from .records import GEOJSON, ROIS, FileState, Record, title_of
from .specimens import LANDMARKS, draft_landmarks, specimen_key
from .tables import MEASUREMENTS, draft_table

_FIELDS = {
    "image": str,
    "result": str,
    "inputs": dict,
    "written": list,
    "measured": str,
    "rows": list,
    "problems": list,
}
_SCORES = ("fit", "atypicality", "manifold_", "mode_")


def old_records(folder: ResultsFolder) -> dict[str, dict[str, Any]]:
    """What the records of the first format hold, by name."""
    documents = ((name, read_json(folder.record_path(name))) for name in folder.names())
    return {
        name: old
        for name, old in documents
        if all(isinstance(old.get(field), kind) for field, kind in _FIELDS.items())
    }


def convert(folder: ResultsFolder) -> None:
    """Rewrite each old record, and no other file. Needs the folder's lock."""
    records = old_records(folder)
    if records and MEASUREMENTS not in folder.shared_ledger():
        _claim_tables(folder, records)
    for name, old in records.items():
        with folder.locked(name):
            folder.store(_converted(folder, name, old))


def _claim_tables(folder: ResultsFolder, records: dict[str, dict[str, Any]]) -> None:
    rows = [
        {"image": title_of(Series(Path(old["image"])))} | row
        for old in records.values()
        for row in old["rows"]
    ]
    columns = list(dict.fromkeys(column for row in rows for column in row)) or ["image", "label"]
    ledger = {MEASUREMENTS: draft_table(folder, MEASUREMENTS, columns, rows).state}
    texts = {
        specimen_key(Record(name, name, old["image"])): old["landmarks"]
        for name, old in records.items()
        if old.get("landmarks")
    }
    if texts:
        ledger[LANDMARKS] = draft_landmarks(folder, texts).state
    folder.store_shared_ledger(folder.shared_ledger() | ledger)


def _converted(folder: ResultsFolder, name: str, old: dict[str, Any]) -> Record:
    labels_path = folder.path / old["result"]
    kind = "*" + old["result"][-len(suffix_of(labels_path)) :]
    record = Record(
        name,
        name,
        old["image"],
        status="done",
        problems=old["problems"],
        inputs=old["inputs"],
        accepted=old.get("accepted", []),
        corrected=bool(old.get("accepted")) or old["measured"] not in old["written"],
        has_landmarks=bool(old.get("landmarks")),
        landmarks=old.get("landmarks", ""),
        rows=old["rows"],
    )
    try:
        source = _source_of(record, labels_path)
    except ValueError as error:  # whatever files there are count as the user's
        return replace(record, status="failed", problems=[str(error)], corrected=False)
    visible: tuple[Object, ...] = ()
    with suppress(ValueError):  # the next run finds the file missing, or reports the cause
        visible = tuple(read_labels(labels_path, source).values())
    frames = len(source.frames) if source.timed else None
    shown = Result(source.frames[0].shape, visible, frames=frames)
    present = digest(labels_path)
    labels_edited = present not in (old["measured"], *old["written"])
    outlines = _outlines(folder, name, source)
    ours = _unedited(outlines, shown, labels_edited)
    result = replace(shown, objects=outlines[ours[0]]) if ours else shown
    revision = revision_of(result.objects)
    files = {
        pattern: FileState(pattern, "", contents_of(result, pattern), revision)
        for pattern in (kind, *outlines)
    }
    for pattern in ours:
        files[pattern] = replace(files[pattern], digest=digest(folder.path_of(name, pattern)))
    if not labels_edited:
        files[kind] = replace(files[kind], digest=present, edited=present not in old["written"])
    elif not ours:  # nothing is left to tell which of the outlines were changed
        files = {kind: files[kind]}
    objects = _with_scores(result.objects, old["rows"])
    record = replace(record, shape=list(result.shape), frames=frames, files=files)
    if record.has_landmarks:
        record, objects = _with_landmarks(folder, record, objects)
    return replace(record, objects=list(map(encoded, objects)))


def _source_of(record: Record, labels: Path) -> Source:
    """A record's image, or if that has moved or changed, a blank one on the grid of its labels."""
    if input_digest(Path(record.image)) == record.inputs.get("image"):
        layout = Layout(**record.layout)
        return source_of(read_image(record.series), layout, _ndim_of(record))
    shape = read_image(labels, as_labels=True).data.shape
    said = (record.layout["axes"] or "").upper()
    timed = len(shape) == 4 or "T" in said or any("frame" in row for row in record.rows)
    axes = "T" + "ZYX"[1 - len(shape) :] if timed else "ZYX"[-len(shape) :]
    return source_of(Raster(blank(shape), axes), Layout())


def _ndim_of(record: Record) -> int | None:
    """The number of spatial axes, where a model settled it. Only the rows still tell."""
    if not (record.inputs.get("model") and record.rows):
        return None
    return 3 if any(name.startswith("volume_") for name in record.rows[0]) else 2


def _outlines(folder: ResultsFolder, name: str, source: Source) -> dict[str, tuple[Object, ...]]:
    found = {}
    for pattern in (ROIS, GEOJSON):
        with suppress(ValueError):  # one that cannot be read stays as the user's
            path = folder.path_of(name, pattern)
            found[pattern] = tuple(read_outline_file(path, source).values())
    return found


def _unedited(
    outlines: dict[str, tuple[Object, ...]], shown: Result, labels_edited: bool
) -> list[str]:
    """The outline files that agree with the labels, or if those were edited, with each other."""
    if labels_edited:
        revisions = [revision_of(objects) for objects in outlines.values()]
        return list(outlines) if len(revisions) == 2 and revisions[0] == revisions[1] else []
    agreeing = [
        pattern
        for pattern, objects in outlines.items()
        if np.array_equal(replace(shown, objects=objects).labels, shown.labels)
    ]
    whole = [fingerprints(outlines[pattern]) for pattern in agreeing]
    return [pattern for pattern, prints in zip(agreeing, whole) if prints == whole[0]]


def _with_scores(objects: tuple[Object, ...], rows: list[dict[str, Any]]) -> list[Object]:
    known = {(row["label"], row.get("frame")): row for row in rows}
    found = []
    for item in objects:
        row = known.get((item.label, item.frame), {})
        scores = {name: value for name, value in row.items() if name.startswith(_SCORES)}
        found.append(replace(item, scores=scores))
    return found


def _with_landmarks(
    folder: ResultsFolder, record: Record, objects: list[Object]
) -> tuple[Record, list[Object]]:
    """The old record has its landmarks as TPS text. Each set goes to the object that it lies on."""
    draft = folder.draft(record.name, LANDMARKS, lambda path: write_text(path, record.landmarks))
    specimens = read_tps(draft.path)
    hulls = [specimen.object_in(tuple(record.shape)) for specimen in specimens]
    with_points = []
    for item in objects:
        hull = counterpart(replace(item, frame=None), hulls)
        with_points.append(replace(item, points=hull.points) if hull else item)
    return replace(record, tps_scale=specimens[0].scale), with_points
