"""A project's examples: what the user has confirmed, and any further folders."""

from dataclasses import replace

from ..api.gathering import Confirmed, Gathered, gather
from ..api.images import Layout, source_of
from ..api.pairing import Pairs, paired
from ..batch.confirmed import is_confirmed
from ..batch.corrections import on_axes_of
from ..batch.objects import decoded
from ..batch.records import Record
from ..batch.results import image_of
from ..compute.core.coverage import Coverage
from ..compute.core.progress import Progress, Solver
from ..compute.core.results import Object
from ..compute.detection.training import HELD_OUT_EVERY
from .project import Project

_MAX_COMPLETENESS = 0.35
"""In an image that is not finished, at most this share of the objects is taken to be confirmed.
Training estimates whether it is less. With much less, a new network learns no background."""
_FIRST_HELD_OUT = 2
"""The index of the first example that is held out. Two are needed to learn a shape."""


def examples_of(project: Project) -> Solver[Gathered]:
    yield Progress("Reading the examples", 0)
    settings = project.settings
    pairs: Pairs = []
    skipped: list[str] = []
    if settings.more_images and settings.more_labels:
        pairs, skipped = paired(*map(project.place, (settings.more_images, settings.more_labels)))
    for record in project.outlined():
        if not record.missing and (record.corrected or record.accepted):
            pairs += _pairs_of(project, record)
    if not any(not isinstance(own, Confirmed) or own.result.objects for _, own in pairs):
        raise ValueError("Nothing is confirmed yet. Click or draw a few objects, then press Train.")
    project.save_settings()
    gathered = yield from gather(pairs, Layout(**settings.layout), skipped)
    if settings.kind == "structures":
        names = {label: name for label, name in enumerate(settings.names, 1) if name}
        return replace(gathered, names=gathered.names | names)
    return gathered


def _pairs_of(project: Project, record: Record) -> Pairs:
    raster, layout = image_of(project.folder, record), project.layout_of(record.series)
    result = on_axes_of(source_of(raster, layout, len(record.shape)), record.stored_result())
    confirmed = [item for item in result.objects if is_confirmed(item, record.accepted)]
    is_complete = record.is_finished and len(confirmed) == len(result.objects)
    rejected = [replace(decoded(own), class_name="background") for own in record.rejected]
    if project.settings.kind == "instances":
        coverage = Coverage(1.0 if is_complete else _MAX_COMPLETENESS, is_complete)
    else:  # a structure that is there is outlined whole, and a missing one is unknown
        coverage, rejected = Coverage(), []
    if not (confirmed or rejected or (is_complete and coverage.is_known)):
        return []
    held_out = frozenset(item.label for item in confirmed if _is_held_out(project, record, item))
    result = replace(result, objects=(*confirmed, *rejected))
    return [(record.series, Confirmed(result, layout, coverage, held_out))]


def _is_held_out(project: Project, record: Record, item: Object) -> bool:
    """Single instances are held out, or whole images of structures. Each stays as it first was."""
    known = project.settings.examples
    key = f"{record.id}/{item.label}" if project.settings.kind == "instances" else record.id
    if key not in known:
        known.append(key)
    return known.index(key) % HELD_OUT_EVERY == _FIRST_HELD_OUT
