"""The tables of a results folder, gathered from its records."""

import json
from collections.abc import Iterable, Sequence
from functools import partial
from tempfile import TemporaryFile
from typing import Any

from ..files.tables import write_table
from .folder import SHARED, Draft, ResultsFolder
from .records import Record
from .specimens import LANDMARKS, draft_landmarks, specimen_key

MEASUREMENTS = "measurements.csv"
IMAGES = "images.csv"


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
    row = image_row(record.title, objects, status, record.problems)
    return row | {"magnification": record.view.magnification} if objects else row


def write_tables(folder: ResultsFolder, unrecorded: Sequence[dict[str, Any]] = ()) -> list[str]:
    """Write the shared files, and say which went beside the user's. Needs the folder's lock.

    ``unrecorded`` are the rows in ``images.csv`` of inputs for which no record could be written.
    """
    # Each record is read once, since another run may change it. Rows wait on disk, not in memory.
    columns = dict.fromkeys(["image", "label"])
    images, landmarks = [], {}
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
                print(json.dumps({"image": record.title} | row), file=spool)
        spool.seek(0)
        drafts = [draft_table(folder, MEASUREMENTS, list(columns), map(json.loads, spool))]
    image_columns = ["image", "objects", "status", "magnification", "problem"]
    drafts.append(draft_table(folder, IMAGES, image_columns, [*images, *unrecorded]))
    if landmarks:
        drafts.append(draft_landmarks(folder, landmarks))
    return folder.publish_shared(drafts, obsolete=[LANDMARKS])
