"""Work that goes on in the background, beside a panel's main work."""

from collections.abc import Callable
from typing import Any

from ...compute.core.progress import Progress, Solver
from ..panel import Panel, raise_error
from ..runner import Runner


class Task(Runner):
    """Errors become the panel's message. ``ended`` is called after a result and after an error."""

    def __init__(
        self,
        panel: Panel,
        ended: Callable[[], object] = lambda: None,
        watch: Callable[[Progress], object] = id,
    ) -> None:
        super().__init__(self._hear)
        self._panel, self._ended, self._watch = panel, ended, watch
        self._done: Callable[[Any], object] = id

    def run(self, solver: Solver[Any], done: Callable[[Any], object]) -> None:
        """In place of any work that is still going on."""
        self._done = done
        self.start(solver, previews=False)

    def _hear(self, kind: str, value: Any) -> None:
        if kind == "state":
            self._panel.guarded(self._watch, value)
        else:
            self._panel.guarded(raise_error if kind == "error" else self._done, value)
            self._panel.guarded(self._ended)
