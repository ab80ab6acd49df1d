"""How work runs: compiled kernels and threads."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import loky
import numba
import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

_threads: ContextVar[int | None] = ContextVar("threads", default=None)
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz", "nnan"}
"""LLVM's fast-math flags, without the one that assumes that nothing is infinite."""
_MIN_THREADED_PIXELS = 20_000
"""A call on fewer pixels spends most of its time in the interpreter, which threads share."""


def floats(values: Any) -> Array:
    """Anything as an array of float32, the type in which images and kernels work."""
    return np.asarray(values, np.float32)


def _cached_jit[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile on first use, and keep the code on disk if Numba has a folder that it may write to.

    A read-only install with no home folder has none, and compiles anew in each process.
    """
    jit: Any = partial(numba.njit, function, fastmath=_FAST_MATH, error_model="numpy", **options)
    try:
        return jit(cache=True)
    except RuntimeError:
        return jit(cache=False)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a serial kernel that releases the GIL.

    Numba's own parallel loops can abort a process in which napari also runs one.
    """
    return _cached_jit(function, nogil=True)


def routine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a loop that kernels call, once for all of them."""
    return _cached_jit(function)


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a small function into the kernels that call it."""
    options: dict[str, Any] = {"forceinline": True}
    compiled: Any = numba.njit(fastmath=_FAST_MATH, error_model="numpy", **options)
    return compiled(function)


@contextmanager
def threads_limited(count: int | None) -> Iterator[None]:
    """Let ``in_threads`` use so many threads, as when each core has a process of its own."""
    token = _threads.set(count)
    try:
        yield
    finally:
        _threads.reset(token)


@cache
def cores() -> int:
    """Those that this process may use, which in a container are fewer than the machine has."""
    return int(loky.cpu_count())


def thread_count() -> int:
    """How many threads the calling code may use."""
    return _threads.get() or cores()


def in_threads[T](
    function: Callable[..., T], *columns: Iterable[Any], pixels: float = np.inf
) -> list[T]:
    """Map over all cores, keeping the order. Calls within those threads start no more.

    ``pixels`` is about how many pixels each call works on. Small calls run in the calling thread.
    """
    rows = list(zip(*columns))
    count = min(len(rows), thread_count())
    if count < 2 or pixels < _MIN_THREADED_PIXELS:
        return [function(*row) for row in rows]
    with ThreadPoolExecutor(count, initializer=_threads.set, initargs=(1,)) as pool:
        return list(pool.map(lambda row: function(*row), rows))
