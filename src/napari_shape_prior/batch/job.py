"""The work for one image of a batch. It may run in another process, or on another machine."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ..api.segmenting import segment
from ..compute.core.results import Result
from ..compute.core.runtime import threads_limited
from ..files.images import read_image
from ..files.models import Model
from ..files.raster import Raster, Series
from .confirmed import with_confirmed
from .corrections import edited_files
from .digests import input_digest, pixel_digest, stamp_of
from .folder import ResultsFolder
from .records import Record, title_of
from .results import (
    has_labels,
    image_of,
    is_in_step,
    load_model,
    remeasured,
    with_edits,
    with_model,
    write_result,
)


@dataclass(frozen=True)
class Recipe:
    """What the images of a batch share. ``settings`` are the keyword arguments of ``segment``."""

    model: Path | None
    model_digest: str
    settings: dict[str, Any]
    version: str

    @property
    def inputs(self) -> dict[str, Any]:
        """Its part of a record's ``inputs``."""
        return {"model": self.model_digest, "settings": self.settings, "version": self.version}

    def load_model(self) -> Model | None:
        return load_model(self.model, self.model_digest) if self.model else None


@dataclass(frozen=True)
class Job:
    """``name`` is that of the image's record. An ``obstacle`` says why it cannot be segmented.

    ``digest`` is the file's where several jobs share one, which then is read only once for it.
    """

    image: Series
    name: str
    folder: Path
    recipe: Recipe
    starts: Path | None = None
    pins: Path | None = None
    obstacle: str = ""
    digest: str = ""
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """What became of an image. A mere note, on the batch as a whole, has no ``image``."""

    image: str
    status: Literal["done", "unchanged", "corrected", "failed", "refused", "note"]
    notes: tuple[str, ...] = ()


def perform(job: Job, threads: int | None = None) -> Outcome:
    """Bring one image's result up to date. A failure is reported, and stops nothing else."""
    try:
        with threads_limited(threads):
            return _perform(job, ResultsFolder(job.folder))
    except Exception as error:
        return failed(job, str(error) or type(error).__name__)


def failed(job: Job, problem: str) -> Outcome:
    """Take an image's rows out of the table, and keep the reason."""
    folder = ResultsFolder(job.folder)
    with suppress(ValueError, OSError), folder.locked(job.name):  # the folder may be the problem
        folder.store(replace(_record_of(job, folder), status="failed", problems=[problem]))
    return Outcome(title_of(job.image), "failed", (problem,))


def _perform(job: Job, folder: ResultsFolder) -> Outcome:
    """The lock is not held while segmenting, so the record is looked at before and after."""
    stamp = stamp_of(job.image.path)
    inputs = job.recipe.inputs | {
        "image": job.digest or input_digest(job.image.path),
        "starts": input_digest(job.starts),
        "pins": input_digest(job.pins),
    }
    if _record_of(job, folder).files:
        with folder.locked(job.name):
            if outcome := _without_segmenting(job, folder, inputs, stamp):
                return outcome
    if job.obstacle:
        raise ValueError(job.obstacle)
    try:
        raster, result = _segmented(job)
    except Exception:
        with folder.locked(job.name):
            if outcome := _without_segmenting(job, folder, inputs, stamp):
                return outcome
            if not _is_partial(folder, record := _record_of(job, folder)):
                folder.publish(record := _given_up(folder, record), [], _kinds_of(record))
        raise
    with folder.locked(job.name):
        if outcome := _without_segmenting(job, folder, inputs, stamp):
            return outcome
        record, model = _record_of(job, folder), job.recipe.load_model()
        if is_partial := _is_partial(folder, record):
            image_of(folder, record)  # it may have been replaced since the user outlined it
        else:
            record = _given_up(folder, record)
        if result.refused and not is_partial:
            record = replace(record, status="refused", problems=list(result.problems))
            folder.publish(record, [], _kinds_of(record))
            return Outcome(record.title, "refused", result.problems)
        record = _made_with(job, folder, record, inputs, stamp, raster)
        if is_partial:
            result = with_confirmed(result, record, raster, model)
        record = replace(record, problems=list(result.problems))
        record, notes = write_result(folder, record, result, model, _kinds_of(record))
    return Outcome(record.title, "done", (*record.problems, *notes))


def _is_partial(folder: ResultsFolder, record: Record) -> bool:
    return record.partial and has_labels(folder, record)


def _segmented(job: Job) -> tuple[Raster, Result]:
    raster = read_image(job.image)
    settings = {name: value for name, value in job.recipe.settings.items() if name != "surface"}
    result = segment(raster, job.recipe.load_model(), job.starts, pins=job.pins, **settings)
    return raster, result


def _record_of(job: Job, folder: ResultsFolder) -> Record:
    record = folder.record(job.name)
    if record is None or record.series != job.image:
        raise ValueError("Another run changed its record meanwhile. Run the batch again.")
    return record


def _without_segmenting(
    job: Job, folder: ResultsFolder, inputs: dict[str, Any], stamp: str
) -> Outcome | None:
    """Finish with a result that is corrected or up to date. None if there is no such result."""
    record = _record_of(job, folder)
    if not has_labels(folder, record):
        return None
    same_inputs = record.status == "done" and record.inputs == inputs
    if not (same_inputs or record.is_finished or edited_files(folder, record)):
        return None
    notes: list[str] = []
    is_converted = not record.pixels  # from the first format, which had fewer columns
    if is_converted or not (same_inputs and is_in_step(folder, record)):
        raster = image_of(folder, record)
        record = with_edits(folder, record, raster)
        if record.inputs["model"] != inputs["model"]:
            record = replace(record, objects=[item | {"scores": {}} for item in record.objects])
        if record.status != "done":
            record = replace(record, problems=[])
        record = _made_with(job, folder, record, inputs, stamp, raster)
        record, notes = remeasured(folder, record, raster, job.recipe.load_model())
    elif (record.stamp, record.model) != (stamp, _model_path(job, folder)):
        folder.store(replace(record, stamp=stamp, model=_model_path(job, folder)))
    status: Any = "corrected" if record.corrected else "unchanged"
    return Outcome(record.title, status, (*record.problems, *notes))


def _model_path(job: Job, folder: ResultsFolder) -> str:
    return folder.relative(job.recipe.model) if job.recipe.model else ""


def _made_with(
    job: Job,
    folder: ResultsFolder,
    record: Record,
    inputs: dict[str, Any],
    stamp: str,
    raster: Raster,
) -> Record:
    model, pixels = _model_path(job, folder), pixel_digest(raster)
    record = replace(record, inputs=inputs, stamp=stamp, pixels=pixels, model=model)
    return with_model(record, job.recipe.load_model())


def _given_up(folder: ResultsFolder, record: Record) -> Record:
    """A record without its result. Files that the user edited stay, but are no longer its own."""
    changed = folder.changed(record.name, record.files)
    files = folder.settled(record.name, record.files)
    ours = {key: state for key, state in files.items() if not state.edited and key not in changed}
    return Record(
        record.name,
        record.id,
        record.image,
        record.series_index,
        record.series_name,
        files=ours,
        metadata=record.metadata,
    )


def _kinds_of(record: Record) -> set[str]:
    return {state.kind for state in record.files.values()}
