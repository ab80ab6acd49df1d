"""The changes that Review makes to an image's objects, and how they are saved and undone."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..api.measuring import save
from ..compute.core.results import Object, Result, union
from ..files.models import Model
from .corrections import counterpart, reshaped, with_objects
from .folder import ResultsFolder
from .objects import fingerprint, fingerprints, key_of, revision_of
from .records import Record
from .results import image_of, is_in_step, model_of, remeasured, with_edits


@dataclass(frozen=True, eq=False)
class Change:
    """Some objects ``before`` and ``after`` a correction, and those that the user ``accepted``.

    ``withdrawn`` objects are accepted no longer. ``uncorrected`` is the revision of objects at
    which the image counts as merely segmented again, once nothing in it is accepted.
    """

    before: Sequence[Object] = ()
    after: Sequence[Object] = ()
    accepted: Sequence[Object] = ()
    withdrawn: Sequence[Object] = ()
    uncorrected: str = ""

    def __bool__(self) -> bool:
        return bool(self.before or self.after or self.accepted or self.withdrawn)

    @classmethod
    def between(cls, before: Sequence[Object], after: Sequence[Object]) -> Change:
        old, new = fingerprints(before), fingerprints(after)
        keys = {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
        return cls(
            [item for item in before if key_of(item) in keys],
            [item for item in after if key_of(item) in keys],
        )


def applied(
    change: Change, objects: Sequence[Object], accepted: Collection[int]
) -> tuple[list[Object], set[int], Change]:
    """The objects and accepted labels after a change, and the change that undoes it.

    An object is accepted only if it is still as the user saw it.
    """
    changed = _with_strokes(change, objects)
    prints = fingerprints(changed)
    unseen = {o.label for o in change.accepted if prints.get(key_of(o)) != fingerprint(o)}
    labels = {*accepted} | ({item.label for item in change.accepted} - unseen)
    labels -= {item.label for item in change.withdrawn}
    labels &= {item.label for item in changed}
    inverse = replace(
        Change.between(changed, objects),
        accepted=[item for item in objects if item.label in accepted and item.label not in labels],
        withdrawn=[item for item in changed if item.label in labels and item.label not in accepted],
    )
    return changed, labels, inverse


def _with_strokes(change: Change, present: Sequence[Object]) -> list[Object]:
    """The present objects with a change, in the order of frames and labels.

    They differ from those that the user saw if a run or another program changed them meanwhile.
    The pixels that were added and erased then go to the object in the same place.
    """
    before = {key_of(item): item for item in change.before}
    after = {key_of(item): item for item in change.after}
    objects = {key_of(item): item for item in present}
    targets = {key: counterpart(item, present) for key, item in before.items()}
    for gone in filter(None, targets.values()):
        objects.pop(key_of(gone), None)
    top = max((item.label for item in (*present, *change.after)), default=0)
    for key, new in after.items():
        if target := targets.get(key):
            new = reshaped(target, _with_same_strokes(before[key], new, target))
        taken = objects.get(key_of(new))
        if taken and not counterpart(new, [taken]):
            top += 1
            new = replace(new, label=top)
        if new.mask.any():
            objects[key_of(new)] = new
    return sorted(objects.values(), key=lambda item: (item.frame or 0, item.label))


def _with_same_strokes(old: Object, new: Object, target: Object) -> Object:
    if fingerprint(target) == fingerprint(old):
        return replace(new, label=target.label)
    box = union([old, new, target]).box
    was, now = old.within(box), new.within(box)
    mask = np.where(was == now, target.within(box), now)
    return Object(target.label, box, mask, frame=target.frame).cropped()


def save_change(
    folder: ResultsFolder, record: Record, change: Change, model: Model | None
) -> tuple[Record, Change, list[str]]:
    """Make a change to what is on disk now. Needs the image's lock.

    Returns the new record, the change that undoes this one, and messages. ``model`` scores the
    changed objects if the batch's own is no longer there.
    """
    raster = image_of(folder, record)
    record = with_edits(folder, record, raster)
    present = record.stored_result().objects
    objects, accepted, inverse = applied(change, present, record.accepted)
    if inverse and not record.corrected:
        inverse = replace(inverse, uncorrected=revision_of(present))
    reshapes = bool(inverse.before or inverse.after)
    if reshapes:
        record = folder.taken_over(with_objects(record, objects), record.labels_kind)
    as_segmented = (
        change.uncorrected == revision_of(objects)
        and not accepted
        and not any(state.edited for state in record.files.values())
    )
    corrected = (record.corrected or bool(inverse)) and not as_segmented
    record = replace(record, accepted=sorted(accepted), corrected=corrected)
    if is_in_step(folder, record):
        return folder.store(record), inverse, []
    record, notes = remeasured(folder, record, raster, model_of(folder, record) or model)
    return record, inverse, notes


class Rescued(ValueError):
    """A correction could not be saved as such, but its labels are in a file of their own."""


def rescue(folder: ResultsFolder, record: Record, painted: Result, cause: Exception) -> Rescued:
    """Keep painted labels that could not be saved as a correction, and say where they are."""
    with folder.locked(record.name):
        path = folder.back_up(record.name, record.result, partial(save, painted))
    return Rescued(f"{cause} The labels as you painted them are kept in {path}.")
