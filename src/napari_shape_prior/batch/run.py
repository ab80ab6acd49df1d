"""Plan a batch, run it on this machine or a Dask cluster, and gather its tables."""

import json
import multiprocessing
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..files import folders
from ..files.safety import write_text
from ..files.tables import write_table
from .job import Job, Outcome, perform
from .records import digest, read_record


def plan(
    images: Path, folder: Path, model: Path | None, starts: Path | None, settings: dict[str, Any], pins: Path | None = None
) -> tuple[list[Job], list[Outcome]]:
    """A job for each image, and a failure for each that has no starts."""
    paths = folders.listed(images, folders.IMAGES)
    homes = [place for place in (images, starts) if place and place.is_dir()]
    if folder.resolve() in [home.resolve() for home in homes]:
        raise ValueError(f"The results would be mixed with the input in {folder}. Choose another folder.")
    if starts is None and model is None:
        raise ValueError("Without a model there must be starts. Give --model, --starts or both.")
    if starts is not None and starts.resolve() == images.resolve():
        paths = [path for path in paths if not folders.has_role(path)] or paths
    stem, count = Counter(folders.stem_of(path).casefold() for path in paths).most_common(1)[0]
    if count > 1:
        raise ValueError(f"Several images are named {stem}, so their results would collide. Rename one.")
    version, settings = digest(model), json.loads(json.dumps(settings))
    jobs, lone = [], []
    for path, start, pinned in zip(paths, _partners(paths, starts), _partners(paths, pins)):
        if starts is not None and start is None:
            lone.append(Outcome(path.name, "failed", (f"No file in {starts} has its name, so it has no starts.",)))
        else:
            jobs.append(Job(path.absolute(), start, pinned, folder.absolute(), model and model.absolute(), version, settings))
    return jobs, lone


def _partners(images: Sequence[Path], place: Path | None) -> Sequence[Path | None]:
    if place is None:
        return [None] * len(images)
    others = folders.listed(place, folders.IMAGES + folders.OUTLINES)
    found = others if len(images) == 1 and place.is_file() else folders.partners(images, others)
    return [path and path.absolute() for path in found]


def _leave_with_parent() -> None:
    """End a worker when the batch is killed, which would otherwise leave it waiting for ever."""
    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _executor(workers: int, scheduler: str | None) -> Iterator[tuple[Executor, int]]:
    """Where jobs run, and how many to hand over at a time."""
    if scheduler is None:
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _leave_with_parent)
        try:
            yield pool, 2 * workers
        finally:
            pool.shutdown(cancel_futures=True)
        return
    from distributed import Client

    try:
        client = Client(scheduler, timeout="10s", set_as_default=False)
    except OSError as error:
        raise ValueError(f"No Dask scheduler answers at {scheduler}. Start one with: dask scheduler") from error
    with client:
        yield client.get_executor(pure=False), 4096


def run(jobs: Sequence[Job], workers: int = 0, scheduler: str | None = None) -> Iterator[Outcome | None]:
    """Yield each outcome as it comes, and None now and then while waiting, so that one can stop."""
    workers = min(workers or cores(), len(jobs))
    if workers <= 1 and scheduler is None:
        yield from (perform(job, 1 if len(jobs) > 1 else None) for job in jobs)
        return
    waiting, running = list(jobs)[::-1], dict[Future[Outcome], Job]()
    with _executor(workers, scheduler) as (executor, most):
        while waiting or running:
            while waiting and len(running) < most:
                running[executor.submit(perform, waiting[-1], 1)] = waiting[-1]
                waiting.pop()
            yield None
            for future in wait(running, 0.2, FIRST_COMPLETED).done:
                job, error = running.pop(future), future.exception()
                yield Outcome(job.image.name, "failed", (f"Its worker died: {error}",)) if error else future.result()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def gather(folder: Path) -> None:
    """Write the tables of all results in a folder, reading one record at a time."""
    paths = sorted(folder.glob("records/*.json"), key=lambda path: folders.in_natural_order(path.name))

    def rows() -> Iterator[dict[str, Any]]:
        for record in filter(None, map(read_record, paths)):
            yield from ({"image": Path(record.image).name} | row for row in record.rows)

    if paths:
        write_table(folder / "measurements.csv", list(dict.fromkeys(name for row in rows() for name in row)), rows())
    if landmarks := "".join(record.landmarks for record in filter(None, map(read_record, paths))):
        write_text(folder / "landmarks.tps", landmarks)


def summary(outcomes: Sequence[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    words = {"done": "segmented", "unchanged": "up to date", "corrected": "kept as corrected by hand", "failed": "failed"}
    return ", ".join(f"{counts[status]} {word}" for status, word in words.items() if counts[status]) + "."
