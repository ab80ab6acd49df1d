"""Run one solver at a time in the background, and pass on only what the current one says."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

from napari.qt.threading import GeneratorWorker
from qtpy.QtCore import QThreadPool

from ..compute.core.progress import Progress, Solver, advance

_PREVIEW_GAP = 0.1
_MIN_THREADS = 16


def _messages(solver: Solver[Any], previews: bool) -> Generator[tuple[str, Any]]:
    """Errors are messages too, since a worker that meets a RuntimeError would never finish."""
    due = 0.0
    try:
        while isinstance(step := advance(solver), Progress):
            yield "state", step
            if previews and step.preview and (began := time.monotonic()) > due:
                result = step.preview()
                result.labels  # noqa: B018, painted here rather than in the window's thread
                due = time.monotonic() + max(_PREVIEW_GAP, 4 * (time.monotonic() - began))
                yield "preview", result
        yield "done", step[0]
    except Exception as error:
        yield "error", error
    finally:
        solver.close()


class Runner:
    """``receive`` gets each message in the window's thread: its kind, and its value."""

    def __init__(self, receive: Callable[[str, Any], None]) -> None:
        # Paused work holds on to its thread, and Qt allows only one for each core.
        pool: Any = QThreadPool.globalInstance()
        pool.setMaxThreadCount(max(_MIN_THREADS, pool.maxThreadCount()))
        self._receive = receive
        self._worker: Any = None
        self._going = threading.Event()
        self._held: list[tuple[str, Any]] = []

    @property
    def busy(self) -> bool:
        return self._worker is not None

    def start(self, solver: Solver[Any], previews: bool) -> None:
        self.cancel()
        messages = _messages(solver, previews)

        going = self._going = threading.Event()
        going.set()

        def work() -> Iterator[tuple[str, Any] | None]:
            with closing(messages):
                for message in messages:
                    yield message
                    while self._worker is worker and not going.wait(0.05):
                        yield None  # napari can then end the worker when it closes
                    if self._worker is not worker:
                        return

        def deliver(message: tuple[str, Any] | None) -> None:
            if message and self._worker is worker:
                self._held.append(message)
                self._pass_on()

        worker = self._worker = GeneratorWorker(work)
        worker.yielded.connect(deliver)
        worker.start()

    def _pass_on(self) -> None:
        while self._held and self._going.is_set():
            kind, value = self._held.pop(0)
            if kind in ("done", "error"):
                self._worker = None
            self._receive(kind, value)

    def pause(self, paused: bool) -> None:
        """While paused, even a result that was already on its way is held back."""
        if self._worker is not None:
            (self._going.clear if paused else self._going.set)()
            self._pass_on()

    def cancel(self) -> None:
        """The work stops at its next step, and nothing more is heard of it."""
        self._worker = None
        self._held.clear()
