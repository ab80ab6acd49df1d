"""Merge the user's corrections, from files or from the panel, into the objects of an image.

Each edited version is compared with the version that it was made from, and only the objects
that differ are taken. So corrections from several programs add up.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from ..api.images import Source
from ..api.marks import objects_on
from ..compute.core.axes import spacing_of
from ..compute.core.examples import separate_objects
from ..compute.core.results import Object, Result, best_overlaps
from ..compute.core.runtime import Array
from ..files.images import read_image
from ..files.outlines import read_outlines
from ..layers.reading import Drawing
from .digests import digest
from .folder import ResultsFolder
from .objects import (
    encoded,
    fingerprint,
    fingerprints,
    key_of,
    objects_of_labels,
    revision_of,
    visible_objects,
)
from .records import GEOJSON, ROIS, FileState, Record, is_labels

_UNNUMBERED = "new "
"""Begins the key of an outline that was drawn in another program, and so has no label yet."""


def edited_files(folder: ResultsFolder, record: Record) -> list[str]:
    """The label and outline files that have changed since we last saw them."""
    editable = {
        pattern: state
        for pattern, state in record.files.items()
        if is_labels(state.kind) or state.kind in (ROIS, GEOJSON)
    }
    return folder.changed(record.name, editable)


def contents_of(result: Result, kind: str) -> dict[str, str]:
    """The fingerprints of what a label file, or a file of outlines, would hold of a result."""
    return fingerprints(visible_objects(result) if is_labels(kind) else result.objects)


def read_labels(path: Path, source: Source) -> dict[str, Object]:
    """The objects in one of our label files, by key."""
    labels = read_image(path, as_labels=True)
    image = source.raster
    if labels.anatomical and image.anatomical and _same_directions(labels.affine, image.affine):
        labels = replace(labels, affine=image.affine)  # it may date from another --spacing
    return {key_of(item): item for item in objects_on(source, replace(labels, verbatim=True))}


def _with_earlier_labels(found: dict[str, Object], earlier: Result) -> dict[str, Object]:
    """Where labels were saved as a binary mask, give each part the label that it had.

    Such a mask has a single value, which is the label of none of the several earlier objects.
    """
    values = {item.label for item in found.values()}
    labels = {item.label for item in earlier.objects}
    if len(values) != 1 or len(labels) < 2 or values <= labels:
        return found
    frames = {item.frame: separate_objects(item) for item in found.values()}
    if max(map(len, frames.values())) == 1:
        return found
    free_labels = count(max(labels) + 1)
    objects = []
    for frame, parts in frames.items():
        before = [item for item in earlier.objects if item.frame == frame]
        matches = best_overlaps(before, parts)
        for k, part in enumerate(parts):
            label = before[matches[k]].label if k in matches else next(free_labels)
            objects.append(replace(part, label=label))
    return {key_of(item): item for item in objects}


def _same_directions(first: Array | None, second: Array | None) -> bool:
    if first is None or second is None or first.shape != second.shape:
        return False
    directions = [a[:-1, :-1] / spacing_of(a) for a in (first, second)]
    return np.allclose(directions[0], directions[1], atol=1e-3)


def read_outline_file(path: Path, source: Source) -> dict[str, Object]:
    """The objects in a RoiSet or GeoJSON file, by key."""
    outlines = read_outlines(path)
    top = max((outline.number for outline in outlines), default=0)
    return {
        key_of(item) if item.label <= top else _unnumbered_key(item): replace(item, curve=None)
        for item in objects_on(source, Drawing(outlines, name=path.name))
    }


def _unnumbered_key(item: Object) -> str:
    return f"{_UNNUMBERED}{fingerprint(item)}/{item.frame or 0}"


def with_file_edits(folder: ResultsFolder, record: Record, source: Source) -> Record:
    """A record with the edits that its label and outline files have had, marked as corrected."""
    files = folder.settled(record.name, record.files)
    before = result = on_axes_of(source, record.stored_result())
    problems = record.problems if record.corrected else []
    patterns = edited_files(folder, record)
    for pattern in patterns:
        state, path = files[pattern], folder.path_of(record.name, pattern)
        if not record.corrected:  # what the user saw and saved outranks any later segmentation
            contents, revision = contents_of(before, state.kind), revision_of(before.objects)
            state = replace(state, contents=contents, revision=revision, aliases={})
        seen = digest(path)
        if is_labels(state.kind):
            found = _with_earlier_labels(read_labels(path, source), result)
        else:
            found = read_outline_file(path, source)
        result, state, conflicts = _merged(result, state, found)
        files[pattern] = replace(state, digest=seen, edited=True)
        if conflicts:
            copy = folder.back_up_file(record.name, folder.path / record.result)
            problems = [
                *problems,
                f"Object {', '.join(map(str, conflicts))} was corrected twice. The outline in "
                f"{path.name} is the later one, and counts. The earlier labels are in {copy}.",
            ]
    if not patterns:
        return replace(record, files=files)
    record = replace(record, shape=list(result.shape), frames=result.frames)
    return replace(with_objects(record, result.objects), files=files, problems=problems)


def with_objects(record: Record, objects: Iterable[Object]) -> Record:
    """A record with corrected objects, which are still to be measured."""
    objects = sorted(objects, key=lambda item: (item.frame or 0, item.label))
    accepted = sorted({item.label for item in objects} & set(record.accepted))
    stored = list(map(encoded, objects))
    return replace(
        record, objects=stored, accepted=accepted, corrected=True, partial=False, measured=False
    )


def _merged(
    result: Result, state: FileState, found: dict[str, Object]
) -> tuple[Result, FileState, list[int]]:
    """Apply the difference between a file's last known ``state`` and what is ``found`` in it.

    Also returns the file's new state, and the labels of objects that had been corrected
    elsewhere in another way.
    """
    ours = contents_of(result, state.kind)
    contents = {key: fingerprint(item) for key, item in found.items()}
    objects = {key_of(item): item for item in result.objects}
    aliases, conflicts, renumbered = dict(state.aliases), [], False
    for key in sorted(contents.keys() | state.contents.keys()):
        old, new = state.contents.get(key), contents.get(key)
        if old == new:
            continue
        if old is None and key.startswith(_UNNUMBERED):
            aliases[key] = _free_label(objects.values(), found)
        elif old is None and key in objects and not _overlap(objects[key], found[key]):
            # Two programs gave the same new label to two objects.
            aliases[key] = _free_label(objects.values(), found)
            renumbered = True
        own_key = f"{aliases[key]}/{key.split('/')[1]}" if key in aliases else key
        if ours.get(own_key) not in (old, new, None):
            conflicts.append(objects[own_key].label)
        if new is None:
            objects.pop(own_key, None)
        elif ours.get(own_key) != new:
            item = replace(found[key], label=aliases.get(key, found[key].label), edited=True)
            objects[own_key] = reshaped(objects.get(own_key), item)
    merged = replace(result, objects=tuple(objects.values()))
    shows_all = state.revision == revision_of(result.objects) and not renumbered
    revision = revision_of(merged.objects) if shows_all else ""
    return merged, replace(state, contents=contents, revision=revision, aliases=aliases), conflicts


def _free_label(objects: Iterable[Object], found: dict[str, Object]) -> int:
    numbered = [item for key, item in found.items() if not key.startswith(_UNNUMBERED)]
    return 1 + max((item.label for item in (*objects, *numbered)), default=0)


def _overlap(first: Object, second: Object) -> int:
    """The number of pixels that two objects share."""
    return int((first.mask & second.within(first.box)).sum()) if first.frame == second.frame else 0


def reshaped(old: Object | None, new: Object) -> Object:
    """An object with a corrected mask keeps its landmarks, which are corrected on their own."""
    return new if old is None or new.points is not None else replace(new, points=old.points)


def counterpart(item: Object, objects: Sequence[Object]) -> Object | None:
    """The object that is the same as ``item``, or else shares more than half of the smaller."""
    for other in objects:
        if key_of(other) == key_of(item) and fingerprint(other) == fingerprint(item):
            return other
    best = max(objects, key=lambda other: _overlap(item, other), default=None)
    if best is None or 2 * _overlap(item, best) <= min(item.mask.sum(), best.mask.sum()):
        return None
    return best


def on_axes_of(source: Source, result: Result) -> Result:
    """Stored objects on an image whose axes may have been named otherwise since."""
    frames = len(source.frames) if source.timed else None
    if (result.shape, result.frames) == (source.frames[0].shape, frames):
        return replace(result, source=source)
    if result.labels.squeeze().shape != tuple(size for size in source.shape if size > 1):
        raise ValueError(
            f"Its corrected labels have the shape {result.labels.shape}, but with these axes the "
            f"image has {source.shape}. Give the earlier axes, or move the label file away."
        )
    objects = objects_of_labels(result.labels, source.frames[0].shape, source.timed)
    return Result(source.frames[0].shape, tuple(objects), frames=frames, source=source)
