"""Plan a batch, run it on this machine or a Dask cluster, and gather its tables."""

import json
import os
import threading
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import loky
import psutil

from ..compute.solving import Solver, State
from ..files import folders
from ..files.safety import sweep, write_text
from ..files.tables import write_table
from .job import Job, Outcome, perform
from .records import digest, records_in

if TYPE_CHECKING:
    from ..files.models import Model


def batching(
    images: Path,
    folder: Path,
    model: "Path | Model | None",
    starts: Path | None,
    settings: dict[str, Any],
    pins: Path | None = None,
    workers: int = 0,
    scheduler: str | None = None,
) -> Solver[list[Outcome]]:
    """Bring a results folder up to date. A model that is no file yet is saved among its records."""
    yield State("Listing the images", 0)
    if model is not None and not isinstance(model, Path):
        model.save(folder / "records" / "model.shapeprior")
        model = folder / "records" / "model.shapeprior"
    jobs, outcomes = plan(images, folder, model, starts, settings, pins)
    count = len(jobs) + len(outcomes)
    sweep(folder)
    try:
        with closing(run(jobs, workers, scheduler)) as running:
            for outcome in running:
                if outcome and outcome.status == "unusable":
                    raise ValueError(outcome.notes[0])
                outcomes += [outcome] if outcome else []
                yield State(f"{len(outcomes)} of {count} images", len(outcomes) / count)
    finally:
        gather(folder)
    return outcomes


def plan(
    images: Path,
    folder: Path,
    model: Path | None,
    starts: Path | None,
    settings: dict[str, Any],
    pins: Path | None = None,
) -> tuple[list[Job], list[Outcome]]:
    """A job for each image, and a failure for each that has no starts."""
    paths = folders.listed(images, folders.IMAGES)
    homes = [place for place in (images, starts) if place and place.is_dir()]
    if folder.resolve() in [home.resolve() for home in homes]:
        raise ValueError(
            f"The results would be mixed with the input in {folder}. Choose another folder."
        )
    if starts is None and model is None:
        raise ValueError("Without a model there must be starts. Give --model, --starts or both.")
    if starts is not None and starts.resolve() == images.resolve():
        paths = [path for path in paths if not folders.has_role(path)] or paths
    stem, count = Counter(folders.stem_of(path).casefold() for path in paths).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"Several images are named {stem}, so their results would collide. Rename one."
        )
    version, settings = digest(model), json.loads(json.dumps(settings))
    jobs, lone = [], []
    for path, start, pinned in zip(paths, _partners(paths, starts), _partners(paths, pins)):
        if starts is not None and start is None:
            lone.append(
                Outcome(
                    path.name,
                    "failed",
                    (f"No file in {starts} has its name, so it has no starts.",),
                )
            )
        else:
            jobs.append(
                Job(
                    path.absolute(),
                    start,
                    pinned,
                    folder.absolute(),
                    model and model.absolute(),
                    version,
                    settings,
                )
            )
    return jobs, lone


def _partners(images: Sequence[Path], place: Path | None) -> Sequence[Path | None]:
    if place is None:
        return [None] * len(images)
    others = folders.listed(place, folders.IMAGES + folders.OUTLINES)
    found = others if len(images) == 1 and place.is_file() else folders.partners(images, others)
    return [path and path.absolute() for path in found]


def _leave_with(parent: int) -> None:
    """End a worker when the batch is killed, which would otherwise leave it waiting for ever."""

    def watch() -> None:
        psutil.Process(parent).wait()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _executor(workers: int, scheduler: str | None) -> Iterator[tuple[Executor, int]]:
    """Where jobs run, and how many to hand over at a time."""
    if scheduler is None:
        # Unlike those of multiprocessing, loky's workers do not run the user's script again.
        pool = loky.ProcessPoolExecutor(
            workers,
            initializer=_leave_with,
            initargs=(os.getpid(),),
            env={"OPENBLAS_NUM_THREADS": "1"},
        )
        try:
            yield pool, 2 * workers
        except BaseException:
            pool.shutdown(kill_workers=True)
            raise
        pool.shutdown()
        return
    from distributed import Client

    try:
        client = Client(scheduler, timeout="10s", set_as_default=False)
    except OSError as error:
        raise ValueError(
            f"No Dask scheduler answers at {scheduler}. Start one with: dask scheduler"
        ) from error
    with client:
        yield client.get_executor(pure=False), 4096


def run(
    jobs: Sequence[Job], workers: int = 0, scheduler: str | None = None
) -> Generator[Outcome | None, None, None]:
    """Yield each outcome as it comes, and None now and then while waiting, so that one can stop."""
    workers = min(workers or loky.cpu_count(), len(jobs))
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
                yield (
                    Outcome(job.image.name, "failed", (f"Its worker died: {error}",))
                    if error
                    else future.result()
                )


def gather(folder: Path) -> None:
    """Write the tables of all results in a folder, reading one record at a time."""

    def rows() -> Iterator[dict[str, Any]]:
        for record in records_in(folder):
            yield from ({"image": Path(record.image).name} | row for row in record.rows)

    if any(records_in(folder)):
        write_table(
            folder / "measurements.csv",
            list(dict.fromkeys(name for row in rows() for name in row)) or ["image", "label"],
            rows(),
        )
    if landmarks := "".join(record.landmarks for record in records_in(folder)):
        write_text(folder / "landmarks.tps", landmarks)


def summary(outcomes: Sequence[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    words = {
        "done": "segmented",
        "unchanged": "up to date",
        "corrected": "kept as corrected by hand",
        "failed": "failed",
    }
    return (
        ", ".join(f"{counts[status]} {word}" for status, word in words.items() if counts[status])
        + "."
    )
