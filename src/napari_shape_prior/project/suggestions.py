"""What to look at next: the objects and the image from which a model would learn most."""

from dataclasses import dataclass
from math import isnan
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from ..api.images import source_of
from ..batch.confirmed import is_confirmed
from ..batch.records import Record
from ..compute.core.grid import bounds
from ..compute.core.progress import Progress, Solver
from ..compute.core.results import Object
from ..compute.core.runtime import Array
from ..compute.pipeline.resemblance import descriptor_of
from ..files.images import read_image
from .outlines import Outlines
from .project import Project

PREDICTED, MISSED, ACCEPTED, EDITED = "predicted", "missed?", "accepted", "edited"
_MAX_COMPARED = 40
"""So many images, spread over the folder, are read to find an unusual one."""


@dataclass(frozen=True, eq=False)
class Entry:
    """A row of the review list, for an object in the image with the record ``name``.

    ``doubt`` is NaN for a confirmed object. ``pixel`` (ndim,) is the middle of its box.
    """

    name: str
    state: str
    label: int
    frame: int | None
    pixel: Array
    doubt: float
    class_name: str

    @property
    def place(self) -> tuple[object, ...]:
        """What stays the same of an object when it is numbered anew."""
        return self.name, self.frame, *self.pixel.tolist()


def object_of(entry: Entry, outlines: Outlines) -> Object | None:
    """An entry's object, or the one that a newer model has put in its place."""
    for item in (*outlines.confirmed, *outlines.predicted, *outlines.missed):
        if _entry(outlines.item.record.name, item, "").place == entry.place:
            return item
    return (
        outlines.at(entry.pixel, entry.frame) if entry.name == outlines.item.record.name else None
    )


def _entry(name: str, item: Object, state: str) -> Entry:
    doubt = np.nan
    if state in (PREDICTED, MISSED):
        doubt = item.scores.get("probability", 1 - item.scores.get("fit", np.nan))
    middle = (np.sum(bounds(item.box), 0) - 1) / 2
    return Entry(name, state, item.label, item.frame, middle, doubt, item.class_name)


def _confirmed_state(item: Object) -> str:
    return EDITED if item.edited else ACCEPTED


def entries_of(outlines: Outlines) -> list[Entry]:
    name = outlines.item.record.name
    return [
        *(_entry(name, item, PREDICTED) for item in outlines.predicted),
        *(_entry(name, item, MISSED) for item in outlines.missed),
        *(_entry(name, item, _confirmed_state(item)) for item in outlines.confirmed),
    ]


def stored_entries(project: Project) -> list[Entry]:
    """Those of all images, as the last run and the user have left them."""
    names = {job.name for job in project.images}
    return [
        _entry(record.name, item, state)
        for record in project.outlined()
        if record.name in names
        for item in record.stored_result().objects
        for state in [_confirmed_state(item) if is_confirmed(item, record.accepted) else PREDICTED]
    ]


def by_doubt(entries: list[Entry]) -> list[Entry]:
    """The most doubtful first, and confirmed ones last."""
    return sorted(
        entries, key=lambda e: (e.state in (ACCEPTED, EDITED), 0 if isnan(e.doubt) else -e.doubt)
    )


def suggested_image(project: Project, current: int) -> Solver[tuple[int, str]]:
    """The index of an image with nothing confirmed, and the reason for it."""
    yield Progress("Looking for an image", 0)
    records: list[Any] = [project.folder.record(job.name) for job in project.images]
    known = [k for k, record in enumerate(records) if k == current or (record and record.corrected)]
    others = [k for k in range(len(records)) if k not in known]
    if not others:
        raise ValueError("Every image has outlines already.")
    if all(records[k] and records[k].status in ("done", "refused") for k in others):
        return max(others, key=lambda k: _doubt_of(records[k])), "the model doubts it most"
    some = [own[:: len(own) // _MAX_COMPARED + 1] for own in (known, others)]
    descriptors: dict[int, Array] = {}
    for index in [*some[0], *some[1]]:
        yield Progress("Looking for an image", len(descriptors) / sum(map(len, some)))
        job = project.images[index]
        source = source_of(read_image(job.image), project.layout_of(job.image))
        descriptors[index] = descriptor_of(source.frames[0])
    distances = cdist(*([descriptors[k] for k in own] for own in some)).min(0)
    return some[1][distances.argmax()], "it looks least like the images that you have outlined"


def _doubt_of(record: Record) -> float:
    """An image that was refused, or in which nothing was found, is wholly in doubt."""
    return 1 - float(np.mean([row.get("fit", 1) for row in record.rows] or [0]))
