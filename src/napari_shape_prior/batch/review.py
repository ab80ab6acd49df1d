"""A review of one image's labels or of a results folder, apart from any window."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..api.images import Layout
from ..api.marks import objects_on
from ..api.measuring import measure, review
from ..api.opening import as_raster
from ..api.segmenting import segmenting
from ..compute.core.progress import Solver
from ..compute.core.results import Object, Result
from ..files.models import Model
from ..files.raster import Raster
from ..files.tables import rows_of
from ..layers.reading import title_of
from .changes import Change, applied, rescue, save_change
from .digests import pixel_digest
from .folder import ResultsFolder
from .objects import key_of, visible_objects
from .records import Record
from .results import has_labels, image_of, is_in_step, scored, source_for
from .synchronising import is_synchronised, synchronise


@dataclass(eq=False)
class ReviewItem:
    """One image under review. A folder's has a ``record``, and a ``result`` while it is open."""

    name: str
    image: Any
    layout: Layout
    rows: list[dict[str, Any]]
    accepted: set[int] = field(default_factory=set)
    record: Record | None = None
    result: Result | None = None


@dataclass(eq=False)
class Review:
    """``order`` has the sheet, label and frame for each row of the last ``table``.

    ``history`` has the changes that would undo each action, the latest last. ``notes`` are
    messages for the user from the last action.
    """

    sheets: list[ReviewItem]
    folder: ResultsFolder | None = None
    order: list[tuple[ReviewItem, int, int | None]] = field(default_factory=list)
    history: list[tuple[ReviewItem, Change]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of_labels(cls, image: Any, labels: Any, model: Model | None) -> Review:
        image, earlier = as_raster(image), as_raster(labels, "the labels", True).result
        layout = Layout(axes=earlier.source.axes if earlier and earlier.frames else None)
        result = review(image, labels, model, **asdict(layout))
        if not (rows := rows_of(measure(result))):
            raise ValueError("The labels are empty, so there is nothing to review.")
        return cls([ReviewItem(title_of(image.name), image, layout, rows, result=result)])

    @classmethod
    def of_folder(cls, path: Path) -> Review:
        found = cls([], ResultsFolder(path))
        found.reload()
        if not found.sheets:
            cause = f"There are no results in {path}. Choose the folder that a batch wrote."
            raise ValueError(" ".join([cause, *found.notes]))
        return found

    def reload(self) -> None:
        """List what the folder holds now, with the edits that other programs have made."""
        assert self.folder is not None
        self.notes = [] if is_synchronised(self.folder) else synchronise(self.folder)
        self.read_records()

    def read_records(self) -> None:
        """List what runs and reviews have recorded, which is quick."""
        assert self.folder is not None
        known = {sheet.record.id: sheet for sheet in self.sheets if sheet.record}
        sheets = []
        for record in self.folder.records():
            if record.is_listed and has_labels(self.folder, record):
                sheet = known.get(record.id) or ReviewItem(record.title, None, Layout(), [])
                sheet.name, sheet.rows = record.title, record.rows
                sheet.accepted = set(record.accepted)
                sheet.record = replace(record, objects=[])  # they are read when it is opened
                sheets.append(sheet)
        self.sheets = sheets

    def table(self) -> dict[str, list[Any]]:
        """Columns for all objects: the most doubtful first, and accepted ones last."""
        rows = [(sheet, row) for sheet in self.sheets for row in sheet.rows]
        doubt = 1 - np.array([row.get("fit", np.nan) for _, row in rows], float)
        accepted = [row["label"] in sheet.accepted for sheet, row in rows]
        ranks = np.lexsort((-doubt, np.array(accepted))).tolist()
        self.order = [(rows[k][0], rows[k][1]["label"], rows[k][1].get("frame")) for k in ranks]
        columns: dict[str, list[Any]] = (
            {"image": [sheet.name for sheet, _, _ in self.order]} if self.folder else {}
        )
        columns["label"] = [label for _, label, _ in self.order]
        columns["doubt"] = [float(doubt[k]) for k in ranks]
        columns["accepted"] = ["yes" if accepted[k] else "" for k in ranks]
        firsts = (name for sheet in self.sheets for row in sheet.rows[:1] for name in row)
        for name in dict.fromkeys(["fit", "atypicality", *firsts]):
            columns.setdefault(name, [rows[k][1].get(name, "") for k in ranks])
        return columns

    def open(self, sheet: ReviewItem) -> None:
        """Read a folder's image and its objects as they are now, and let go of the others."""
        assert self.folder is not None
        record = self._record_of(sheet)
        if not is_in_step(self.folder, record):
            self.reload()
            record = self._record_of(sheet)
        raster = image_of(self.folder, record)
        if record.status in ("failed", "refused"):
            raise ValueError(" ".join([f"{record.title}:", *record.problems]))
        for other in self.sheets:
            other.image = other.result = None
        self._show(sheet, record, raster)

    def _show(self, sheet: ReviewItem, record: Record, raster: Raster) -> None:
        sheet.image, sheet.layout = raster, Layout(**record.layout)
        sheet.result = replace(record.stored_result(), source=source_for(record, raster))

    def _record_of(self, sheet: ReviewItem) -> Record:
        """A sheet's record as it is on disk, where a run may have renamed it."""
        assert self.folder is not None and sheet.record is not None
        record = self.folder.record(sheet.record.name)
        if record is None or record.id != sheet.record.id:
            record = next((r for r in self.folder.records() if r.id == sheet.record.id), None)
        if record is None or not record.shape:
            raise ValueError(f"The result for {sheet.name} is gone. Run the batch again.")
        return record

    def update(
        self,
        sheet: ReviewItem,
        labels: Any,
        model: Model | None,
        accepted: int | None = None,
        shown: Result | None = None,
    ) -> Result:
        """Take what was painted in some labels, and save it if they belong to a folder.

        ``shown`` is the result that they were painted on, by default the sheet's. Objects that
        were not painted on keep their whole masks, scores and landmarks. Returns what the labels
        show, which lacks any changes that were made on disk meanwhile.
        """
        shown = shown or sheet.result
        assert shown is not None
        painted = replace(shown, objects=tuple(painted_objects(shown, labels)))
        change = Change.between(shown.objects, painted.objects)
        change = replace(change, accepted=[o for o in painted.objects if o.label == accepted])
        try:
            inverse = self._apply(sheet, shown, change, model)
        except (ValueError, OSError) as error:
            if self.folder and sheet.record and (change.before or change.after):
                raise rescue(self.folder, sheet.record, painted, error) from error
            raise
        if inverse:
            self.history.append((sheet, inverse))
        if change.accepted and accepted not in sheet.accepted:
            self.notes.append(
                f"Object {accepted} has changed on disk, in {sheet.name}, so it was not accepted."
            )
        return painted

    def undo(self, model: Model | None) -> tuple[ReviewItem, Object]:
        """Take back the last action. Returns its sheet, now open, and an object that it touched."""
        if not self.history:
            raise ValueError("There is nothing to undo.")
        sheet, change = self.history[-1]
        if self.folder:
            self.open(sheet)
        assert sheet.result is not None
        self._apply(sheet, sheet.result, change, model)
        self.history.pop()
        return sheet, [*change.after, *change.before, *change.withdrawn][0]

    def _apply(
        self, sheet: ReviewItem, shown: Result, change: Change, model: Model | None
    ) -> Change:
        """Returns the change that undoes this one."""
        if self.folder is None:
            assert sheet.result is not None
            objects, sheet.accepted, inverse = applied(change, sheet.result.objects, sheet.accepted)
            result = replace(sheet.result, objects=tuple(objects))
            sheet.result = scored(result, sheet.image, model, asdict(sheet.layout))
            sheet.rows, self.notes = rows_of(measure(sheet.result)), []
            return inverse
        with self.folder.locked(self._record_of(sheet).name):
            record = self._record_of(sheet)
            raster = image_of(self.folder, record)
            if not _is_on(shown, raster, record):
                raise ValueError(f"{sheet.name} has changed since it was opened. Open it again.")
            record, inverse, notes = save_change(self.folder, record, change, model)
        self._show(sheet, record, raster)
        self.notes = notes + synchronise(self.folder, read_files=False)
        self.read_records()
        return inverse

    def redo(self, sheet: ReviewItem, model: Model | None, click: Any) -> Solver[Result]:
        return segmenting(sheet.image, model, click, None, sheet.layout, None, {})

    def examples(self) -> list[tuple[Any, Any]]:
        """The reviewed images with their objects, as training takes them."""
        if self.folder is None:
            return [(sheet.image, sheet.result) for sheet in self.sheets]
        self.reload()
        records = (self._record_of(s) for s in self.sheets if s.record and s.record.corrected)
        return [
            (record.series if record.series_name else Path(record.image), record.stored_result())
            for record in records
        ]


def _is_on(shown: Result, raster: Raster, record: Record) -> bool:
    """Whether a result lies on the same pixels, with the same axes, as a record's objects."""
    same_axes = (list(shown.shape), shown.frames) == (record.shape, record.frames)
    return same_axes and pixel_digest(shown.source.raster) == pixel_digest(raster)


def _compared(shown: Result, labels: Raster) -> Change:
    """The objects whose visible pixels differ between a result and a label image."""
    visible = objects_on(shown.source, replace(labels, result=None, verbatim=True))
    return Change.between(visible_objects(shown), visible)


def painted_objects(shown: Result, labels: Any) -> list[Object]:
    """The objects in a result, or in a label image that was painted on ``shown``."""
    if isinstance(labels, Result):
        return list(labels.objects)
    labels = as_raster(labels, "the labels", True)
    change = _compared(shown, labels)
    touched = set(map(key_of, (*change.before, *change.after)))
    whole = objects_on(shown.source, labels) if labels.result else change.after
    untouched = [item for item in shown.objects if key_of(item) not in touched]
    return untouched + [item for item in whole if key_of(item) in touched]


def outdated_labels(result: Result, labels: Raster) -> set[int]:
    """The labels of the objects that a label image does not show as a result has them."""
    change = _compared(result, labels)
    return {item.label for item in (*change.before, *change.after)}
