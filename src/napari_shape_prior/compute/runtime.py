"""How work runs: compiled kernels, threads, and solvers as generators of states."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numba
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

if TYPE_CHECKING:
    from .results import Result

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])
Array: TypeAlias = NDArray[Any]

_threads: ContextVar[int | None] = ContextVar("threads", default=None)
_FAST = {"contract", "reassoc", "arcp", "nsz"}


def kernel(function: Function) -> Function:
    """Compile a serial kernel that releases the GIL.

    Numba's own parallel loops can abort a process in which napari also runs one.
    """
    compiled: Any = numba.njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy")
    return compiled(function)


def helper(function: Function) -> Function:
    """Compile a small function into the kernels that call it."""
    compiled: Any = numba.njit(fastmath=_FAST, error_model="numpy", forceinline=True, _nrt=False)
    return compiled(function)


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def serial_blas() -> AbstractContextManager[Any]:
    """Keep BLAS on one thread: our matrices are small, and sums then repeat exactly."""
    return _libraries().limit(limits=1, user_api="blas")


@contextmanager
def threads_limited(count: int | None) -> Iterator[None]:
    """Let ``in_threads`` use so many threads, as when each core has a process of its own."""
    token = _threads.set(count)
    try:
        yield
    finally:
        _threads.reset(token)


def in_threads(function: Callable[..., T], *columns: Iterable[Any]) -> list[T]:
    """Map over all cores, keeping the order. Calls within those threads start no more."""
    rows = list(zip(*columns))
    count = min(len(rows), _threads.get() or os.cpu_count() or 1)
    if count < 2:
        return [function(*row) for row in rows]
    with ThreadPoolExecutor(count, initializer=_threads.set, initargs=(1,)) as pool:
        return list(pool.map(lambda row: function(*row), rows))


@dataclass(frozen=True)
class State:
    """Where a solver stands. ``preview`` builds the outlines so far, for those who watch."""

    stage: str
    fraction: float
    preview: "Callable[[], Result] | None" = None


Solver: TypeAlias = Generator[State, None, T]


def advance(solver: Solver[T]) -> State | tuple[T]:
    """Take one step: the next state, or the finished value in a tuple."""
    with serial_blas():
        try:
            return next(solver)
        except StopIteration as end:
            return (end.value,)


def finish(solver: Solver[T], watch: Callable[[State], object] | None = None) -> T:
    """Run a solver to its end, showing each state to ``watch``."""
    while isinstance(step := advance(solver), State):
        if watch:
            watch(step)
    return step[0]


def relay(solver: Solver[T], change: Callable[[State], State]) -> Solver[T]:
    """Run a solver as one part of a larger one, restating its states."""
    while True:
        try:
            state = next(solver)
        except StopIteration as end:
            return end.value
        yield change(state)


def part_of(solver: Solver[T], low: float, high: float) -> Solver[T]:
    """Run a solver as the stretch from ``low`` to ``high`` of a larger one's progress."""
    return relay(solver, lambda state: replace(state, fraction=low + (high - low) * state.fraction))
