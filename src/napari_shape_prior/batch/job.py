"""The work for one image of a batch. It may run in another process, or on another machine."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..files.folders import result_suffix, stem_of
from .records import Record, digest, read_record, record_path

if TYPE_CHECKING:
    from ..files.models import Model


@dataclass(frozen=True)
class Job:
    """``settings`` are the keyword arguments of ``segment``; ``version`` is the model's digest."""

    image: Path
    starts: Path | None
    pins: Path | None
    folder: Path
    model: Path | None
    version: str
    settings: dict[str, Any]

    @property
    def output(self) -> Path:
        return self.folder / (stem_of(self.image) + result_suffix(self.image))

    @property
    def record(self) -> Path:
        return record_path(self.folder, stem_of(self.image))


@dataclass(frozen=True)
class Outcome:
    """``status`` is done, unchanged, corrected, failed or unusable."""

    image: str
    status: str
    notes: tuple[str, ...] = ()


class Unusable(ValueError):
    """The model or the settings are wrong, so no image of the batch can succeed."""


def perform(job: Job, threads: int | None = None) -> Outcome:
    """Bring one image's result up to date. A failure is reported, and stops nothing else."""
    try:
        return _perform(job, threads)
    except Unusable as error:
        return Outcome(job.image.name, "unusable", (str(error),))
    except Exception as error:
        return Outcome(job.image.name, "failed", (str(error) or type(error).__name__,))


def _perform(job: Job, threads: int | None) -> Outcome:
    from importlib.metadata import version

    inputs = {
        "image": digest(job.image),
        "starts": digest(job.starts),
        "pins": digest(job.pins),
        "model": job.version,
    }
    made_with = inputs | {"settings": job.settings, "version": version("napari-shape-prior")}
    before, present = read_record(job.record), digest(job.output)
    if present and before is None:
        raise ValueError(
            f"{job.output} exists, and no earlier run wrote it. Move it, or choose another folder."
        )
    by_hand = before is not None and present and (present not in before.written or before.accepted)
    if before and present == before.measured and (by_hand or before.inputs == made_with):
        return Outcome(
            job.image.name, "corrected" if by_hand else "unchanged", tuple(before.problems)
        )

    from ..api.measuring import records_of, review, save
    from ..api.segmenting import options_for, segment
    from ..compute.runtime import threads_limited
    from ..files.landmarks import tps_text
    from ..files.safety import replacing
    from .results import exported, labels_of

    settings = dict(job.settings)
    surface = settings.pop("surface", False)
    try:
        model = _loaded(job.model, job.version) if job.model else None
        own = {
            k: v for k, v in settings.items() if k not in ("method", "spacing", "axes", "channels")
        }
        options_for(model, job.settings.get("method"), own)
    except (ValueError, TypeError) as error:
        raise Unusable(error) from error
    with threads_limited(threads):
        if before and by_hand:
            layout = before.layout
            labels = labels_of(job.folder, before)
            rows = exported(
                job.folder, job.image, review(job.image, labels, model, **layout), model, surface
            )
            replace(before, measured=present, rows=rows, problems=[]).write(job.record)
            return Outcome(job.image.name, "corrected")
        result = segment(job.image, model, job.starts, pins=job.pins, **settings)
        rows = exported(job.folder, job.image, result, model, surface)
    given = model and model.method == "asm" and not model.body.has_outline
    landmarks = tps_text(records_of(result, job.image.name)) if given else ""
    # The record goes first, and knows both files: an interrupt then never looks like a correction.
    with replacing(job.output) as temporary:
        save(result, temporary)
        new = digest(temporary)
        names = str(job.image), job.output.name
        Record(
            *names, made_with, [new, present], new, rows, list(result.problems), landmarks
        ).write(job.record)
    return Outcome(job.image.name, "done", result.problems)


@lru_cache(maxsize=1)
def _loaded(path: Path, version: str) -> "Model":
    from ..files.models import load

    if digest(path) != version:
        raise ValueError(f"The model {path} changed during the batch. Run it again.")
    return load(path)
