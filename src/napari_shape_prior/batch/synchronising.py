"""Bring the records and tables of a results folder in line with what is on disk now."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from . import legacy
from .corrections import edited_files
from .folder import ResultsFolder
from .records import Record
from .results import has_labels, image_of, is_in_step, model_of, remeasured, with_edits
from .specimens import edited_landmark_files, take_landmark_edits
from .tables import write_tables


def recover(folder: ResultsFolder) -> list[str]:
    """Make the records whole, and give them the TPS file's edits. Needs the folder's lock."""
    legacy.convert(folder)
    for name in [record.name for record in folder.records() if record.renamed_from]:
        with folder.locked(name):
            if record := folder.record(name):
                folder.finish_renaming(record)
    return take_landmark_edits(folder)


def is_synchronised(folder: ResultsFolder) -> bool:
    """Whether ``synchronise`` has nothing to take in. This writes nothing, not even a lock."""
    if legacy.old_records(folder) or edited_landmark_files(folder):
        return False
    return not any(record.renamed_from or _lags(folder, record) for record in folder.records())


def synchronise(
    folder: ResultsFolder, unrecorded: Sequence[dict[str, Any]] = (), read_files: bool = True
) -> list[str]:
    """Take in the user's edits, and write the tables. Returns messages for the user.

    Without ``read_files``, the label and outline files are not searched for edits, which in a
    large folder would hold up each correction. ``unrecorded`` is for ``write_tables``.
    """
    with folder.locked():
        notes = recover(folder)
        for record in folder.records():
            if (read_files or not record.measured) and _lags(folder, record):
                with folder.locked(record.name):
                    notes += [f"{record.title}: {note}" for note in _catch_up(folder, record.name)]
        return notes + write_tables(folder, unrecorded)


def _lags(folder: ResultsFolder, record: Record) -> bool:
    return record.is_listed and has_labels(folder, record) and not is_in_step(folder, record)


def _catch_up(folder: ResultsFolder, name: str) -> list[str]:
    """A result whose edits cannot be taken in leaves the tables, since its rows are outdated."""
    record = folder.record(name)
    if record is None or not record.is_listed:
        return []
    try:
        raster = image_of(folder, record)
        record = with_edits(folder, record, raster)
        return remeasured(folder, record, raster, model_of(folder, record))[1]
    except (ValueError, OSError) as error:
        if edited_files(folder, record) or not record.measured:
            folder.store(replace(record, status="failed", problems=[str(error)]))
        return [str(error)]
