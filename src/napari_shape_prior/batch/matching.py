"""Decide which record of a results folder belongs to which input, before a run begins.

A result belongs to one image. That image may have moved, been copied or been renamed, and is
then known by its contents. Another image of the same name neither replaces nor inherits it.
The caller holds the folder's lock.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

from ..files.images import read_image
from .digests import input_digest, stamp_of
from .folder import ResultsFolder
from .job import Job
from .records import Record, title_of
from .results import has_labels, shows_same_image

type DigestOf = Callable[[Path], str]


@dataclass
class Plan:
    """The jobs that have a record, those that could get none with the reason, and messages."""

    jobs: list[Job] = field(default_factory=list)
    unrecorded: list[tuple[Job, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def match(folder: ResultsFolder, jobs: Sequence[Job]) -> Plan:
    """Give each job its record, and take what is outdated or missing out of the tables."""
    results = {r.name: _without_objects(r) for r in folder.records() if has_labels(folder, r)}
    jobs = with_known_spelling(jobs, folder.names())
    check_owners(folder, jobs, results)
    plan = Plan()
    digest_of = cache(input_digest)  # a plate's file is read once, not for each of its wells
    _follow_renamed(folder, jobs, results, digest_of, plan.notes)
    for job in jobs:
        try:
            with folder.locked(job.name):
                _claim(folder, job, digest_of, plan.notes)
            plan.jobs.append(job)
        except OSError as error:
            plan.unrecorded.append((job, f"Its results cannot be written: {error.strerror}."))
    plan.notes += _check_others(folder, jobs, digest_of)
    return plan


def _without_objects(record: Record) -> Record:
    files = {key: replace(state, contents={}) for key, state in record.files.items()}
    return replace(record, rows=[], objects=[], rejected=[], files=files)


def with_known_spelling(jobs: Sequence[Job], names: Sequence[str]) -> list[Job]:
    """Names that differ only in case would be the same files on Windows and macOS."""
    known = {name.casefold(): name for name in names}
    return [replace(job, name=known.get(job.name.casefold(), job.name)) for job in jobs]


def check_owners(folder: ResultsFolder, jobs: Sequence[Job], results: dict[str, Record]) -> None:
    """Refuse the whole run, since a table of parts of two plates would be of no use."""
    for job in jobs:
        record = results.get(job.name)
        if record and not _belongs_to(record, job):
            raise ValueError(
                f"{folder.path / record.result} is the result of {record.image}, and "
                f"{job.image.path} is another image of that name. Choose another results "
                "folder for it. Nothing was segmented."
            )


def _belongs_to(record: Record, job: Job) -> bool:
    earlier, path = Path(record.image), job.image.path
    if earlier == path or (earlier.parent == path.parent and not earlier.exists()):
        return True  # whether it still shows the same is for its job to see
    try:
        return shows_same_image(record, read_image(job.image))
    except ValueError:
        return False


def _has_changed(record: Record, digest_of: DigestOf) -> bool:
    """Whether a record's image is missing, or no longer the file that it was."""
    path = Path(record.image)
    if not path.exists():
        return True
    return stamp_of(path) != record.stamp and digest_of(path) != record.inputs.get("image")


def _follow_renamed(
    folder: ResultsFolder,
    jobs: Sequence[Job],
    results: dict[str, Record],
    digest_of: DigestOf,
    notes: list[str],
) -> None:
    """Give the result of an image that is gone to a new input with the very same contents."""
    if all(job.name in results for job in jobs):
        return
    names = {(job.image.path, job.image.index): job.name for job in jobs}
    orphans = {
        (record.inputs.get("image"), record.series_index): record.name
        for record in sorted(results.values(), key=lambda record: record.corrected)
        if _has_changed(record, digest_of)
        or names.get((Path(record.image), record.series_index), record.name) != record.name
    }
    by_name = {job.name: job for job in jobs}
    waiting = [job for job in jobs if job.name not in results]
    while waiting and orphans:
        job = waiting.pop()
        old = orphans.pop((job.digest or digest_of(job.image.path), job.image.index), None)
        if old is None or (folder.record_path(job.name).exists() and not folder.record(job.name)):
            continue
        with folder.locked(old), folder.locked(job.name):
            record = folder.record(old)
            if record is None or not folder.rename(record, job.name):
                continue
        notes.append(f"{record.title} is now {title_of(job.image)}, and its results follow it.")
        if old in by_name:  # its name is free for the image that has it now
            waiting.append(by_name[old])


def _claim(folder: ResultsFolder, job: Job, digest_of: DigestOf, notes: list[str]) -> None:
    record, path = folder.record(job.name), folder.record_path(job.name)
    if record is None and path.exists():
        copy = folder.back_up_file(job.name, path)
        notes.append(f"The record of {title_of(job.image)} is damaged. It was moved to {copy}.")
    image = job.image
    place: dict[str, Any] = {
        "image": str(image.path),
        "series_index": image.index,
        "series_name": image.name,
        "metadata": job.metadata,
    }
    if record is None:
        folder.store(Record(job.name, uuid4().hex, **place))
        return
    claimed = replace(record, missing=False, relative=folder.relative(image.path), **place)
    if claimed.title != record.title:
        claimed = replace(claimed, measured=False)  # the landmarks name their image
    if claimed.status == "done" and (
        not _is_made_by(record, job) or _has_changed(claimed, digest_of)
    ):
        claimed = replace(claimed, status="waiting", problems=[])
    if claimed != record:
        folder.store(claimed)


def _is_made_by(record: Record, job: Job) -> bool:
    return all(record.inputs.get(name) == value for name, value in job.recipe.inputs.items())


def _check_others(folder: ResultsFolder, jobs: Sequence[Job], digest_of: DigestOf) -> list[str]:
    """Results of earlier runs on other images stay in the tables while those images do."""
    names, paths = {job.name for job in jobs}, {job.image.path for job in jobs}
    gone, changed, different, damaged = [], [], [], []
    for name in folder.names():
        if name in names:
            continue
        with folder.locked(name):
            if (record := folder.record(name)) is None:
                damaged.append(name)
                continue
            path = Path(record.image)
            checked = replace(record, missing=path in paths or not path.exists())
            if checked.missing and record.is_listed:
                gone.append(record.title)
            elif checked.is_listed and _has_changed(record, digest_of):
                changed.append(record.title)
                checked = replace(checked, status="waiting", problems=["The image has changed."])
            elif checked.is_listed and not _is_made_by(record, jobs[0]):
                different.append(record.title)
            if checked != record:
                folder.store(checked)
    findings = (
        (gone, "are gone, so their rows left the tables. Their files stay"),
        (changed, "have changed, so their rows left the tables. Run them again"),
        (damaged, "have a damaged record, so they are not in the tables. Run them again"),
        (different, "are in the tables too, but were run with another model or other settings"),
    )
    return [f"These earlier images {text}: {_some(found)}." for found, text in findings if found]


def _some(titles: Sequence[str], limit: int = 5) -> str:
    more = f" and {len(titles) - limit} more" if len(titles) > limit else ""
    return ", ".join(titles[:limit]) + more
