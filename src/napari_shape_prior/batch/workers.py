"""Run the jobs of a batch here, in processes of this machine, or on a Dask cluster."""

import logging
import os
import threading
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import contextmanager

import loky
import psutil

from .job import Job, Outcome, failed, perform

type Outcomes = Generator[Outcome | None]
"""Each outcome as it comes, and None now and then while waiting, so that one can stop."""
_POLL_S = 0.2
_ATTEMPTS = 2
"""A worker may die of another program's need for memory, so its image gets a second chance."""
_MAX_SUBMITTED = 4096
"""Jobs handed to a scheduler at a time, so that its memory does not grow with the batch."""


def run(jobs: Sequence[Job], workers: int = 0, scheduler: str | None = None) -> Outcomes:
    workers = min(workers or loky.cpu_count(), len(jobs))
    if scheduler is not None:
        yield from _on_cluster(jobs, scheduler)
    elif workers > 1:
        yield from _in_processes(jobs, workers)
    else:
        yield from (perform(job, 1 if len(jobs) > 1 else None) for job in jobs)


def _leave_with(parent: int) -> None:
    """End a worker when the batch is killed, which would otherwise leave it waiting for ever."""

    def watch() -> None:
        psutil.Process(parent).wait()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _new_worker() -> loky.ProcessPoolExecutor:
    """Unlike those of multiprocessing, loky's workers do not run the user's script again."""
    return loky.ProcessPoolExecutor(
        1, initializer=_leave_with, initargs=(os.getpid(),), env={"OPENBLAS_NUM_THREADS": "1"}
    )


def _in_processes(jobs: Sequence[Job], count: int) -> Outcomes:
    """Each worker is a pool of its own, since a pool that loses one worker fails all its jobs."""
    waiting, attempts = deque(jobs), Counter[str]()
    workers = [_new_worker() for _ in range(count)]
    running: dict[int, tuple[Job, Future[Outcome]]] = {}
    try:
        while waiting or running:
            for k in range(count):
                if waiting and k not in running:
                    job = waiting.popleft()
                    attempts[job.name] += 1
                    running[k] = job, _submitted(workers[k], job)
            yield None
            wait([future for _, future in running.values()], _POLL_S, FIRST_COMPLETED)
            for k in [k for k, (_, future) in running.items() if future.done()]:
                job, future = running.pop(k)
                if future.exception() is None:
                    yield future.result()
                    continue
                workers[k].shutdown(kill_workers=True)
                workers[k] = _new_worker()
                if attempts[job.name] < _ATTEMPTS:
                    waiting.append(job)
                else:
                    yield _died(job)
    finally:
        for worker in workers:
            worker.shutdown(kill_workers=bool(running))


def _submitted(worker: loky.ProcessPoolExecutor, job: Job) -> Future[Outcome]:
    try:
        return worker.submit(perform, job, 1)
    except BrokenExecutor as error:  # it died between two jobs
        future = Future[Outcome]()
        future.set_exception(error)
        return future


def _died(job: Job) -> Outcome:
    return failed(
        job,
        "The worker died on it more than once, most likely for lack of memory. "
        "Run it again with fewer workers.",
    )


@contextmanager
def _without_client_log() -> Iterator[None]:
    """Dask's client logs tracebacks when it loses its scheduler. The batch says so in words."""
    logger = logging.getLogger("distributed.client")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _on_cluster(jobs: Sequence[Job], scheduler: str) -> Outcomes:
    from distributed import Client, KilledWorker

    try:
        client = Client(scheduler, timeout="10s", set_as_default=False)
    except OSError as error:
        raise ValueError(
            f"No Dask scheduler answers at {scheduler}. Start one with: dask scheduler"
        ) from error
    lost = ValueError(
        f"The connection to the Dask scheduler at {scheduler} was lost. The finished images are "
        "kept. Start the scheduler again, and run the batch again to do the rest."
    )
    waiting, running = deque(jobs), dict[Future[Outcome], Job]()
    with _without_client_log(), client:
        executor = client.get_executor(pure=False)
        while waiting or running:
            if client.status != "running":
                raise lost
            while waiting and len(running) < _MAX_SUBMITTED:
                job = waiting.popleft()
                try:
                    running[executor.submit(perform, job, 1)] = job
                except Exception as error:  # Dask's errors for a closed client share no class
                    raise lost from error
            yield None
            for future in wait(running, _POLL_S, FIRST_COMPLETED).done:
                job = running.pop(future)
                if future.cancelled():
                    raise lost
                cause = future.exception()
                if isinstance(cause, KilledWorker):
                    yield _died(job)
                else:
                    yield failed(job, f"Its worker failed: {cause}") if cause else future.result()
