"""Open the images of a results folder, and save, undo and redo changes to their objects."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any
from uuid import uuid4

from ..api.images import Layout
from ..compute.core.results import Object, Result
from ..files.images import read_image
from ..files.raster import Raster, Series
from .changes import Change, applied, rescue, save_change
from .digests import input_digest, pixel_digest, stamp_of
from .folder import ResultsFolder
from .objects import decoded
from .records import Record
from .results import has_labels, image_of, source_for, with_edits
from .synchronising import is_synchronised, synchronise


@dataclass(frozen=True, eq=False)
class ReviewItem:
    """An image with its objects and ``rejected`` regions, as its ``record`` had them.

    ``raster`` is the image as its file was at a ``stamp``.
    """

    record: Record
    raster: Raster
    stamp: str
    result: Result
    rejected: list[Object]

    @classmethod
    def of(cls, record: Record, raster: Raster, stamp: str) -> ReviewItem:
        result = replace(record.stored_result(), source=source_for(record, raster))
        return cls(record, raster, stamp, result, list(map(decoded, record.rejected)))


type Step = tuple[Record, Change]
"""A change, and the record, without its contents, of the image that it is for."""


@dataclass(eq=False)
class Review:
    """``undoable`` and ``redoable`` have the next step last. ``notes`` are for the user."""

    folder: ResultsFolder
    undoable: list[Step] = field(default_factory=list)
    redoable: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def reload(self) -> None:
        """Take in the edits that other programs have made, and finish what a killed one left."""
        self.notes = [] if is_synchronised(self.folder) else synchronise(self.folder)

    def write_files(self) -> list[str]:
        """Bring the label files, outlines and tables in line with the changes. Returns messages."""
        return synchronise(self.folder, read_files=False)

    def open(self, known: Record) -> ReviewItem:
        """An image that has a result, as it is now."""
        with self.folder.locked(self._current(known).name):
            record = self._current(known)
            stamp = stamp_of(record.series.path)
            raster = image_of(self.folder, record)
            return ReviewItem.of(with_edits(self.folder, record, raster), raster, stamp)

    def open_blank(self, name: str, image: Series, layout: Layout) -> ReviewItem:
        """An image that has no result yet. Nothing is written until it is changed."""
        stamp, raster = stamp_of(image.path), read_image(image)
        settings = {key: value for key, value in asdict(layout).items() if value is not None}
        inputs = {"model": "", "settings": settings, "image": input_digest(image.path)}
        earlier: Any = self.folder.record(name)
        record = Record(
            name,
            earlier.id if earlier else uuid4().hex,
            str(image.path),
            image.index,
            image.name,
            inputs=inputs,
            pixels=pixel_digest(raster),
            stamp=stamp,
            metadata=earlier.metadata if earlier else {},
            files=self.folder.settled(name, earlier.files) if earlier else {},
        )
        source = source_for(record, raster)
        shape, frames = source.frames[0].shape, len(source.frames) if source.timed else None
        return ReviewItem.of(replace(record, shape=list(shape), frames=frames), raster, stamp)

    def _current(self, known: Record) -> Record:
        """A record as it is on disk, where a run may have renamed it."""
        record = self.folder.record(known.name)
        if record is None or record.id != known.id:
            record = next((own for own in self.folder.records() if own.id == known.id), None)
        if record is None or not record.shape:
            raise ValueError(f"The result for {known.title} is gone. Open the folder again.")
        return record

    def apply(self, item: ReviewItem, change: Change) -> ReviewItem:
        """Save a change that was made on an item, and return the item as it is then."""
        try:
            changed, inverse = self._saved(item, change)
        except (ValueError, OSError) as error:
            if not change.after:
                raise
            objects = tuple(applied(change, item.result.objects, ())[0])
            painted = replace(item.result, objects=objects)
            raise rescue(self.folder, item.record, painted, error) from error
        if inverse:
            self.undoable.append(_step(changed, inverse))
            self.redoable.clear()
        self.notes = [
            f"Object {label} has changed on disk, in {item.record.title}, so it was not accepted."
            for label in sorted({own.label for own in change.accepted} - {*changed.record.accepted})
        ]
        return changed

    def undo(self, item: ReviewItem | None = None) -> tuple[ReviewItem, Change]:
        """Take back the last change, in whichever image. ``item`` is the one that is open."""
        return self._replay(item, self.undoable, self.redoable, "undo")

    def redo(self, item: ReviewItem | None = None) -> tuple[ReviewItem, Change]:
        return self._replay(item, self.redoable, self.undoable, "redo")

    def _replay(
        self, item: ReviewItem | None, steps: list[Step], opposite: list[Step], verb: str
    ) -> tuple[ReviewItem, Change]:
        if not steps:
            raise ValueError(f"There is nothing to {verb}.")
        known, change = steps[-1]
        item = item if item and item.record.id == known.id else self.open(known)
        item, inverse = self._saved(item, change)
        steps.pop()
        opposite.append(_step(item, inverse))
        return item, change

    def _saved(self, item: ReviewItem, change: Change) -> tuple[ReviewItem, Change]:
        folder, seen = self.folder, item.record
        is_blank = not has_labels(folder, seen)
        name = seen.name if is_blank and not seen.objects else self._current(seen).name
        with folder.locked(name):
            record = folder.record(name)
            if record is None or not has_labels(folder, record):
                record = replace(seen, id=record.id if record else seen.id)
            raster, stamp = item.raster, stamp_of(record.series.path)
            if (stamp, record.pixels) != (item.stamp, seen.pixels):
                raster = image_of(folder, record)
            is_same = raster is item.raster or pixel_digest(raster) == pixel_digest(item.raster)
            if not is_same or (record.shape, record.frames) != (seen.shape, seen.frames):
                raise ValueError(f"{seen.title} has changed since it was opened. Open it again.")
            record, inverse = save_change(folder, record, raster, change)
        return ReviewItem.of(record, raster, stamp), inverse


def _step(item: ReviewItem, change: Change) -> Step:
    record = item.record
    return Record(
        record.name, record.id, record.image, record.series_index, record.series_name
    ), change
