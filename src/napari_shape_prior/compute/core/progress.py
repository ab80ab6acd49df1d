"""Solvers are generators that yield their progress and return a result. These run them."""

import sys
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from threadpoolctl import ThreadpoolController

if TYPE_CHECKING:
    from .results import Result


@lru_cache(maxsize=1)
def _libraries(loaded: tuple[bool, ...]) -> ThreadpoolController:
    """Looking for them is slow, so it is repeated only when one more may have been loaded."""
    return ThreadpoolController()


def serial_blas() -> AbstractContextManager[Any]:
    """Keep BLAS on one thread: our matrices are small, and sums then repeat exactly."""
    return _libraries(tuple(name in sys.modules for name in ("numpy", "scipy.linalg"))).limit(
        limits=1, user_api="blas"
    )


@dataclass(frozen=True)
class Progress:
    """Where a solver stands. ``preview`` builds the outlines so far, for those who watch.

    In training, ``interim`` builds a usable model from what has been learned so far. It must be
    called before the solver goes on.
    """

    stage: str
    fraction: float
    preview: Callable[[], Result] | None = None
    interim: Callable[[], Any] | None = None


type Solver[T] = Generator[Progress, None, T]


def advance[T](solver: Solver[T]) -> Progress | tuple[T]:
    """Take one step: the next progress report, or the finished value in a tuple."""
    with serial_blas():
        try:
            return next(solver)
        except StopIteration as end:
            return (end.value,)


def finish[T](solver: Solver[T], watch: Callable[[Progress], object] | None = None) -> T:
    """Run a solver to its end, showing its progress to ``watch``."""
    while isinstance(step := advance(solver), Progress):
        if watch:
            watch(step)
    return step[0]


def map_progress[T](solver: Solver[T], change: Callable[[Progress], Progress]) -> Solver[T]:
    """Run a solver as one part of a larger one, mapping its progress with ``change``."""
    while True:
        try:
            progress = next(solver)
        except StopIteration as end:
            return end.value
        yield change(progress)


def map_interim[T](solver: Solver[T], change: Callable[[Any], Any] | None) -> Solver[T]:
    """Run a solver, passing its interim models through ``change``. None withholds them."""

    def restate(progress: Progress) -> Progress:
        if change is None or (interim := progress.interim) is None:
            return replace(progress, interim=None)
        return replace(progress, interim=lambda: change(interim()))

    return map_progress(solver, restate)


def subtask[T](solver: Solver[T], low: float, high: float) -> Solver[T]:
    """Run a solver as the stretch from ``low`` to ``high`` of a larger one's progress."""
    return map_progress(
        solver, lambda progress: replace(progress, fraction=low + (high - low) * progress.fraction)
    )


def as_solver[T](stage: str, function: Callable[[], T]) -> Solver[T]:
    """A plain function as a solver of one step."""
    yield Progress(stage, 0)
    return function()


def as_one_step[T](solver: Solver[T], stage: str, fraction: float) -> Solver[T]:
    """Run a solver as one step of a larger one, which can still be cancelled within that step."""
    return map_progress(solver, lambda _: Progress(stage, fraction))
