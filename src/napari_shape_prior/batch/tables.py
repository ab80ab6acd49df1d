"""The tables of a results folder, gathered from its records."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from ..compute.core.runtime import Array
from ..compute.pipeline.measure import doubts
from ..files.tables import write_table
from .folder import SHARED, Draft, ResultsFolder
from .records import Record
from .specimens import LANDMARKS, draft_landmarks, specimen_key

MEASUREMENTS = "measurements.csv"
IMAGES = "images.csv"


def scores_in(row: dict[str, Any]) -> tuple[float, float]:
    return row.get("fit", np.nan), row.get("atypicality", np.nan)


def doubts_of(scores: Sequence[tuple[float, float]]) -> Array:
    """How far each object's fit and atypicality stand out among all that are given."""
    return doubts(*np.array(scores, float).reshape(-1, 2).T)


def draft_table(
    folder: ResultsFolder, kind: str, columns: Sequence[str], rows: Iterable[dict[str, Any]]
) -> Draft:
    return folder.draft(SHARED, kind, partial(write_table, names=columns, rows=rows))


def image_row(title: str, objects: int, status: str, problems: Sequence[str]) -> dict[str, Any]:
    return {"image": title, "objects": objects, "status": status, "problem": " ".join(problems)}


def _image_row_of(record: Record) -> dict[str, Any]:
    if record.status != "done":
        return image_row(record.title, 0, record.status, record.problems)
    objects = len({row["label"] for row in record.rows})
    status = "corrected" if record.corrected else "segmented" if objects else "empty"
    return image_row(record.title, objects, status, record.problems)


def write_tables(folder: ResultsFolder, unrecorded: Sequence[dict[str, Any]] = ()) -> list[str]:
    """Write the shared files, and say which went beside the user's. Needs the folder's lock.

    ``unrecorded`` are the rows in ``images.csv`` of inputs for which no record could be written.
    """
    # Each record is read once, since another run may change it. Rows wait on disk, not in memory.
    columns = dict.fromkeys(["image", "label"])
    images, scores, landmarks = [], [], {}
    with TemporaryFile("w+", encoding="ascii") as spool:
        for record in folder.records():
            if not record.missing:
                images.append(_image_row_of(record))
            if not record.is_listed:
                continue
            if record.landmarks:
                landmarks[specimen_key(record)] = record.landmarks
            for row in record.rows:
                columns |= dict.fromkeys(row)
                scores.append(scores_in(row))
                print(json.dumps({"image": record.title} | row), file=spool)
        spool.seek(0)
        rows = _with_doubts(map(json.loads, spool), doubts_of(scores))
        drafts = [draft_table(folder, MEASUREMENTS, list(columns), rows)]
    image_columns = ["image", "objects", "status", "problem"]
    drafts.append(draft_table(folder, IMAGES, image_columns, [*images, *unrecorded]))
    if landmarks:
        drafts.append(draft_landmarks(folder, landmarks))
    return folder.publish_shared(drafts, obsolete=[LANDMARKS])


def _with_doubts(rows: Iterable[dict[str, Any]], doubt: Array) -> Iterator[dict[str, Any]]:
    for row, value in zip(rows, doubt.tolist()):
        yield row | {"doubt": value} if "doubt" in row else row
