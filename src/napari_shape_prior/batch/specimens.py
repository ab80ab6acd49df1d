"""The TPS file that all images share, and the corrections that the user makes in it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..compute.core.results import Object
from ..files.landmarks import Record as Specimen
from ..files.landmarks import read_tps, tps_text
from ..files.safety import write_text
from .corrections import with_objects
from .digests import digest, digest_of_text
from .folder import SHARED, Draft, ResultsFolder
from .records import FileState, Record

LANDMARKS = "landmarks.tps"
_SAME_POINT_PX = 1e-3
"""Landmarks nearer than this differ only by the decimals that a program keeps."""


def specimen_key(record: Record) -> str:
    """The record's id, which finds it after a renaming, and the IMAGE that the file gives."""
    return f"{record.id}/{record.title}"


def _digest(specimens: Sequence[Specimen]) -> str:
    """Of the points alone, to two decimals, since tpsDig rewrites the rest."""
    return digest_of_text(tps_text([Specimen(np.round(s.all_points, 2) + 0.0) for s in specimens]))


def _by_image(specimens: Iterable[Specimen]) -> dict[str, list[Specimen]]:
    found: dict[str, list[Specimen]] = {}
    for specimen in specimens:
        found.setdefault(specimen.notes.get("IMAGE", ""), []).append(specimen)
    return found


def _revision(specimens: Sequence[Specimen]) -> str:
    images = _by_image(specimens)
    return digest_of_text(repr([(k, _digest(v), v[0].scale) for k, v in sorted(images.items())]))


def draft_landmarks(folder: ResultsFolder, texts: dict[str, str]) -> Draft:
    """The TPS file, from the text for each image's ``specimen_key``."""
    draft = folder.draft(SHARED, LANDMARKS, lambda path: write_text(path, "".join(texts.values())))
    specimens = read_tps(draft.path)
    images = _by_image(specimens)
    contents = {key: _digest(_specimens_of(key, images)) for key in texts}
    return replace(
        draft, state=replace(draft.state, contents=contents, revision=_revision(specimens))
    )


def _specimens_of(key: str, images: dict[str, list[Specimen]]) -> list[Specimen]:
    title = key.split("/", 1)[1].strip()
    return images.get(title) or [
        specimen
        for own in images.values()
        for specimen in own
        if specimen.image.casefold() == title.casefold()
    ]


def edited_landmark_files(folder: ResultsFolder) -> list[str]:
    ledger = folder.shared_ledger()
    return folder.changed(SHARED, {key: s for key, s in ledger.items() if s.kind == LANDMARKS})


def take_landmark_edits(folder: ResultsFolder) -> list[str]:
    """Put the landmarks that the user edited into their records. Needs the folder's lock.

    Returns a message for each file that cannot be read.
    """
    ledger = folder.settled(SHARED, folder.shared_ledger())
    notes = []
    for pattern in edited_landmark_files(folder):
        try:
            ledger[pattern] = _take_edits(folder, pattern, ledger[pattern])
        except ValueError as error:
            notes.append(f"{error} No correction in it counts until it is repaired.")
        folder.store_shared_ledger(ledger)
    return notes


def _take_edits(folder: ResultsFolder, pattern: str, state: FileState) -> FileState:
    seen = digest(folder.path / pattern)
    # A specimen without landmarks counts as deleted.
    specimens = [s for s in read_tps(folder.path / pattern) if np.isfinite(s.all_points).any()]
    images = _by_image(specimens)
    found = {key: _specimens_of(key, images) for key in state.contents}
    strays = set(specimens).difference(*found.values())
    is_lost = any(not own and state.contents[key] != _digest([]) for key, own in found.items())
    if strays and is_lost:  # the lost specimens may be these, rather than deleted ones
        raise ValueError(
            f"In {pattern}, the specimen {min(s.image for s in strays)!r} names no image of the "
            "results. Give each specimen the IMAGE= line that it had."
        )
    names = {record.id: record.name for record in folder.records()}
    contents = {}
    for key, own in found.items():
        contents[key] = _digest(own)
        name = names.get(key.split("/", 1)[0])
        if contents[key] != state.contents[key] and name is not None:
            with folder.locked(name):
                if (record := folder.record(name)) and record.shape:
                    folder.store(with_objects(record, objects_at(record, own)))
    return FileState(LANDMARKS, seen, contents, _revision(specimens), edited=True)


def objects_at(record: Record, specimens: Sequence[Specimen]) -> list[Object]:
    """A record's objects with the landmarks of some specimens. Those that match none are gone."""
    result = record.stored_result()
    if any(specimen.points.shape[1] != len(result.shape) for specimen in specimens):
        raise ValueError(
            f"The landmarks of {record.title} in {LANDMARKS} are not {len(result.shape)}D."
        )
    objects = [item for item in result.objects if item.points is None]
    unmatched = [item for item in result.objects if item.points is not None]
    moved = []
    for read in (specimen.object_in(result.shape) for specimen in specimens):
        same = next((item for item in unmatched if _distance(item, read) < _SAME_POINT_PX), None)
        if same:
            unmatched.remove(same)
            objects.append(same)
        else:
            moved.append(read)
    top = max((item.label for item in result.objects), default=0)
    for read in moved:
        nearest = min(unmatched, key=lambda item: _distance(item, read), default=None)
        if nearest:
            unmatched.remove(nearest)
            label, frame = nearest.label, nearest.frame
        else:
            top += 1
            label, frame = top, 0 if result.frames else None
        objects.append(replace(read, label=label, frame=frame, edited=True))
    return objects


def _distance(item: Object, other: Object) -> float:
    """The largest shift of a landmark, in pixels; infinite if another set of them is present."""
    assert item.points is not None
    assert other.points is not None
    if not np.array_equal(np.isnan(item.points), np.isnan(other.points)):
        return np.inf
    return float(np.nanmax(np.abs(item.points - other.points)))
