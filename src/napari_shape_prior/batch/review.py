"""A review of one image's labels or of a results folder, apart from any window."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..api.images import Layout, as_raster
from ..api.measuring import measure, review
from ..api.segmenting import segmenting
from ..compute.measure import doubts
from ..compute.results import Result
from ..compute.solving import Solver
from ..files.models import Model
from ..files.tables import rows_of
from ..layers.reading import title_of
from .records import Record, records_in
from .results import keep, labels_of
from .run import gather


@dataclass(eq=False)
class Sheet:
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
    """``order`` has the sheet, label and frame for each row of the last ``table``."""

    sheets: list[Sheet]
    folder: Path | None = None
    order: list[tuple[Sheet, int, int | None]] = field(default_factory=list)

    @classmethod
    def of_labels(cls, image: Any, labels: Any, model: Model | None) -> "Review":
        image, earlier = as_raster(image), as_raster(labels, "the labels", True).result
        layout = Layout(axes=earlier.source.raster.axes if earlier and earlier.frames else None)
        found = cls([Sheet(title_of(image.name), image, layout, [])])
        found.update(found.sheets[0], labels, model)
        if not found.sheets[0].rows:
            raise ValueError("The labels are empty, so there is nothing to review.")
        return found

    @classmethod
    def of_folder(cls, folder: Path) -> "Review":
        sheets = [
            Sheet(Path(r.image).name, Path(r.image), Layout(**r.layout), r.rows, set(r.accepted), r)
            for r in records_in(folder)
        ]
        if not sheets:
            raise ValueError(
                f"There are no results in {folder}. Choose the folder that a batch wrote."
            )
        return cls(sheets, folder)

    def table(self) -> dict[str, list[Any]]:
        """Columns for all objects: the most doubtful first, and accepted ones last."""
        rows = [(sheet, row) for sheet in self.sheets for row in sheet.rows]
        doubt = doubts(
            *(
                np.array([row.get(name, np.nan) for _, row in rows], float)
                for name in ("fit", "atypicality")
            )
        )
        accepted = [row["label"] in sheet.accepted for sheet, row in rows]
        ranks = np.lexsort((-doubt, np.array(accepted))).tolist()
        self.order = [(rows[k][0], rows[k][1]["label"], rows[k][1].get("frame")) for k in ranks]
        columns: dict[str, list[Any]] = (
            {"image": [sheet.name for sheet, _, _ in self.order]} if self.folder else {}
        )
        columns["label"] = [label for _, label, _ in self.order]
        columns["doubt"] = ["accepted" if accepted[k] else float(doubt[k]) for k in ranks]
        for name in dict.fromkeys(
            ["fit", "atypicality", *(name for _, row in rows[:1] for name in row)]
        ):
            columns.setdefault(name, [rows[k][1].get(name, "") for k in ranks])
        return columns

    def open(self, sheet: Sheet) -> None:
        """Read a folder's image and its labels, and let go of the others."""
        assert self.folder is not None and sheet.record is not None
        for other in self.sheets:
            other.image, other.result = other.record and Path(other.record.image), None
        sheet.image = as_raster(sheet.image)
        sheet.result = review(
            sheet.image, labels_of(self.folder, sheet.record), **asdict(sheet.layout)
        )

    def update(
        self, sheet: Sheet, labels: Any, model: Model | None, accepted: int | None = None
    ) -> None:
        """Take corrected labels, and save them if they belong to a folder."""
        result = review(sheet.image, labels, model, **asdict(sheet.layout))
        if model is None:
            result = _with_scores(result, sheet.rows)
        sheet.accepted = (sheet.accepted | {accepted or 0}) & {
            item.label for item in result.objects
        }
        if self.folder and sheet.record:
            sheet.record = keep(self.folder, sheet.record, result, sheet.accepted, model)
            gather(self.folder)
        sheet.result, sheet.rows = (
            result,
            sheet.record.rows if sheet.record else rows_of(measure(result)),
        )

    def redo(self, sheet: Sheet, model: Model | None, click: Any) -> Solver[Result]:
        return segmenting(sheet.image, model, click, None, sheet.layout, None, {})

    def examples(self) -> list[tuple[Any, Any]]:
        """The reviewed images with their labels, as training takes them."""
        if self.folder is None:
            return [(sheet.image, sheet.result) for sheet in self.sheets]
        records = (
            sheet.record for sheet in self.sheets if sheet.record and sheet.record.is_reviewed
        )
        return [(Path(record.image), labels_of(self.folder, record)) for record in records]


def _with_scores(result: Result, rows: list[dict[str, Any]]) -> Result:
    """With no model to judge them anew, objects keep the scores that they had."""
    known = {(row["label"], row.get("frame")): row for row in rows}
    objects = []
    for item in result.objects:
        row = known.get((item.label, item.frame), {})
        scores = {
            name: value
            for name, value in row.items()
            if name.startswith(("fit", "atypicality", "manifold_", "mode_"))
        }
        objects.append(replace(item, scores=item.scores or scores))
    return replace(result, objects=tuple(objects))
