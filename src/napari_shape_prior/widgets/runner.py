"""Run one solver at a time in the background, and pass on only what the current one says."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from napari.qt.threading import GeneratorWorker

from ..compute.solving import Solver, State, advance

_PREVIEW_GAP = 0.1


def _messages(solver: Solver[Any], previews: bool) -> Iterator[tuple[str, Any]]:
    """Errors are messages too, since a worker that meets a RuntimeError would never finish."""
    due = 0.0
    try:
        while isinstance(step := advance(solver), State):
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
        self._receive = receive
        self._worker: Any = None

    @property
    def busy(self) -> bool:
        return self._worker is not None

    def start(self, solver: Solver[Any], previews: bool) -> None:
        self.cancel()
        messages = _messages(solver, previews)

        def work() -> Iterator[tuple[str, Any]]:
            yield from messages

        def deliver(message: tuple[str, Any]) -> None:
            if self._worker is worker:
                self._worker = None if message[0] in ("done", "error") else worker
                self._receive(*message)

        worker = self._worker = GeneratorWorker(work)
        worker.yielded.connect(deliver)
        worker.aborted.connect(messages.close)  # type: ignore[attr-defined]
        worker.start()

    def pause(self, paused: bool) -> None:
        if self._worker is not None:
            (self._worker.pause if paused else self._worker.resume)()

    def cancel(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.quit()
