"""The changes that a user makes to an image's objects, and how they are saved and undone."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..api.measuring import save
from ..compute.core.results import Object, Result, union
from ..files.raster import Raster
from .corrections import counterpart, reshaped, with_objects
from .folder import ResultsFolder
from .objects import encoded, fingerprint, fingerprints, key_of, revision_of
from .records import Record
from .results import has_labels, remeasured, with_edits


@dataclass(frozen=True, eq=False)
class Change:
    """Some objects ``before`` and ``after`` a correction, and those that the user ``accepted``.

    ``withdrawn`` objects are accepted no longer. ``uncorrected`` is the revision of objects at
    which the image counts as merely segmented again, once nothing in it is accepted. Regions are
    ``rejected`` as holding no object, or ``restored``. A change that ``finishes`` an image makes
    all of it the user's; False takes that back, and None leaves it as it is.
    """

    before: Sequence[Object] = ()
    after: Sequence[Object] = ()
    accepted: Sequence[Object] = ()
    withdrawn: Sequence[Object] = ()
    uncorrected: str = ""
    rejected: Sequence[Object] = ()
    restored: Sequence[Object] = ()
    finishes: bool | None = None

    def __bool__(self) -> bool:
        return bool(self.objects) or self.finishes is not None

    @property
    def objects(self) -> list[Object]:
        """All that it touches, those that remain first."""
        kinds = self.after, self.accepted, self.withdrawn, self.before, self.rejected, self.restored
        return [item for kind in kinds for item in kind]

    @classmethod
    def between(cls, before: Sequence[Object], after: Sequence[Object]) -> Change:
        old, new = _states(before), _states(after)
        keys = {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
        return cls(
            [item for item in before if key_of(item) in keys],
            [item for item in after if key_of(item) in keys],
        )


def _states(objects: Sequence[Object]) -> dict[str, tuple[object, ...]]:
    """All that a user can change of each object, by its key."""
    return {
        key_of(o): (fingerprint(o), o.class_name, o.edited, o.points is None or o.points.tobytes())
        for o in objects
        if o.mask.any()
    }


def applied(
    change: Change, objects: Sequence[Object], accepted: Collection[int]
) -> tuple[list[Object], set[int], Change]:
    """The objects and accepted labels after a change, and the change that undoes it.

    An object is accepted only if it is still as the user saw it.
    """
    changed = _with_strokes(change, objects)
    wanted = set(map(key_of, change.accepted))
    prints = fingerprints(item for item in changed if key_of(item) in wanted)
    unseen = {o.label for o in change.accepted if prints.get(key_of(o)) != fingerprint(o)}
    labels = {*accepted} | ({item.label for item in change.accepted} - unseen)
    labels -= {item.label for item in change.withdrawn}
    labels &= {item.label for item in changed}
    inverse = replace(
        Change.between(*(_only_in(*pair) for pair in ((changed, objects), (objects, changed)))),
        accepted=[item for item in objects if item.label in accepted and item.label not in labels],
        withdrawn=[item for item in changed if item.label in labels and item.label not in accepted],
    )
    return changed, labels, inverse


def _only_in(objects: Sequence[Object], others: Sequence[Object]) -> list[Object]:
    """Leaving out the very same objects spares the time of comparing them."""
    shared = set(others)
    return [item for item in objects if item not in shared]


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
    return Object(
        target.label, box, mask, frame=target.frame, class_name=new.class_name, edited=new.edited
    ).cropped()


def save_change(
    folder: ResultsFolder, record: Record, raster: Raster, change: Change
) -> tuple[Record, Change]:
    """Make a change to what is on disk now. Needs the image's lock.

    Returns the new record, and the change that undoes this one. Only the record is written, which
    is quick. Its rows and files follow when the folder is next synchronised.
    """
    record = with_edits(folder, record, raster)
    present, was_finished = record.stored_result().objects, record.is_finished
    objects, accepted, inverse = applied(change, present, record.accepted)
    is_finished = was_finished if change.finishes is None else change.finishes
    inverse = replace(
        inverse,
        rejected=change.restored,
        restored=change.rejected,
        finishes=None if is_finished == was_finished else was_finished,
    )
    if not inverse:
        return record, inverse
    if not record.corrected:
        inverse = replace(inverse, uncorrected=revision_of(present))
    if inverse.before or inverse.after:
        record = folder.taken_over(with_objects(record, objects), record.labels_kind)
    rejected = [item for item in record.rejected if item not in map(encoded, change.restored)]
    rejected += map(encoded, change.rejected)
    as_segmented = (
        change.uncorrected
        and change.uncorrected == revision_of(objects)
        and not (accepted or rejected or any(state.edited for state in record.files.values()))
    )
    record = replace(
        record,
        status="done",
        accepted=sorted(accepted),
        rejected=rejected,
        corrected=not as_segmented,
        partial=not (as_segmented or is_finished),
        measured=False,
    )
    # A record with no label file counts as given up, so the first change writes all files.
    if has_labels(folder, record):
        return folder.store(record), inverse
    return remeasured(folder, record, raster, None)[0], inverse


class Rescued(ValueError):
    """A correction could not be saved as such, but its labels are in a file of their own."""


def rescue(folder: ResultsFolder, record: Record, painted: Result, cause: Exception) -> Rescued:
    """Keep painted labels that could not be saved as a correction, and say where they are."""
    with folder.locked(record.name):
        path = folder.back_up(record.name, record.result, partial(save, painted))
    return Rescued(f"{cause} The labels as you painted them are kept in {path}.")
