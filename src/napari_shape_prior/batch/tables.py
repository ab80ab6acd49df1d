"""The tables of a results folder, gathered from its records."""

import json
from collections.abc import Iterable, Sequence
from functools import partial
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from ..files.tables import write_table
from .folder import SHARED, Draft, ResultsFolder
from .records import Record
from .report import ReportPage
from .specimens import LANDMARKS, draft_landmarks, specimen_key

MEASUREMENTS = "measurements.csv"
IMAGES = "images.csv"
REPORT = "report.html"
_SIZES = ("area_", "volume_")
_SUMMARIES: dict[str, Any] = {"total": np.sum, "mean": np.mean, "median": np.median, "sd": np.std}
"""Of the sizes of an image's objects."""


def draft_table(
    folder: ResultsFolder, kind: str, columns: Sequence[str], rows: Iterable[dict[str, Any]]
) -> Draft:
    return folder.draft(SHARED, kind, partial(write_table, names=columns, rows=rows))


def image_row(title: str, objects: int, status: str, problems: Sequence[str]) -> dict[str, Any]:
    return {"image": title, "objects": objects, "status": status, "problem": " ".join(problems)}


def status_of(record: Record) -> str:
    if record.status != "done":
        return record.status
    if not record.is_segmented:
        return "partly outlined" if record.rows else "waiting"
    return "corrected" if record.corrected else "segmented" if record.rows else "empty"


def _object_rows(record: Record) -> list[dict[str, Any]]:
    """A record's rows of measurements, with the user's columns and what the user did to each."""
    edited = {(item["label"], item["frame"]) for item in record.objects if item.get("edited")}
    return [
        {"image": record.title, **record.metadata, **row}
        | {
            "accepted": row["label"] in record.accepted,
            "edited": (row["label"], row.get("frame")) in edited,
        }
        for row in record.rows
    ]


def _image_row_of(record: Record, rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    row = image_row(record.title, _count(rows), status_of(record), record.problems)
    if not rows:
        return record.metadata | row
    classes = sorted({own.get("class", "") for own in rows} - {""})
    row |= {f"objects_{k}": _count(own for own in rows if own.get("class") == k) for k in classes}
    for name in ("touches_border", "accepted", "edited"):
        row[f"objects_{name.removeprefix('touches_')}"] = _count(r for r in rows if r.get(name))
    size = next(name for name in rows[0] if name.startswith(_SIZES) and name not in record.metadata)
    sizes = [own[size] for own in rows]
    row |= {f"{name}_{size}": float(statistic(sizes)) for name, statistic in _SUMMARIES.items()}
    if fits := [fit for own in rows if np.isfinite(fit := own.get("fit", np.nan))]:
        row["mean_fit"] = float(np.mean(fits))
    return record.metadata | row | {"magnification": record.view.magnification}


def _count(rows: Iterable[dict[str, Any]]) -> int:
    """An object of a time-lapse counts once."""
    return len({row["label"] for row in rows})


def write_tables(folder: ResultsFolder, unrecorded: Sequence[dict[str, Any]] = ()) -> list[str]:
    """Write the shared files, and say which went beside the user's. Needs the folder's lock.

    ``unrecorded`` are the rows in ``images.csv`` of inputs for which no record could be written.
    """
    # Each record is read once, since another run may change it. Rows wait on disk, not in memory.
    columns, given = dict.fromkeys(["image", "label"]), dict.fromkeys(["image"])
    images, landmarks, report = [], {}, ReportPage(folder)
    with TemporaryFile("w+", encoding="ascii") as spool:
        for record in (record for record in folder.records() if not record.missing):
            rows = _object_rows(record) if record.is_listed else []
            images.append(_image_row_of(record, rows))
            report.add(record, images[-1], rows)
            given |= dict.fromkeys(record.metadata)
            if record.is_listed and record.landmarks:
                landmarks[specimen_key(record)] = record.landmarks
            for row in rows:
                columns |= dict.fromkeys(row)
                print(json.dumps(row), file=spool)
        spool.seek(0)
        drafts = [draft_table(folder, MEASUREMENTS, list(given | columns), map(json.loads, spool))]
    images += unrecorded
    names = [*given, "objects", "status", *(name for row in images for name in row)]
    names = [name for name in dict.fromkeys(names) if name != "problem"]
    drafts.append(draft_table(folder, IMAGES, [*names, "problem"], images))
    drafts.append(folder.draft(SHARED, REPORT, partial(report.write, images=images)))
    if landmarks:
        drafts.append(draft_landmarks(folder, landmarks))
    return folder.publish_shared(drafts, obsolete=[LANDMARKS])
