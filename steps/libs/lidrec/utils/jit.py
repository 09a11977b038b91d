"""Compilation of loops with numba, and safe use of its disk cache by concurrent jobs.

numba caches a function as an index and one numbered data file per signature, and writes the index first,
without a lock. Two writers can therefore pick the same number for different signatures, and a reader can load
the data file of an older source. A file lock prevents the first, and a digest in the file names the second.
"""

import contextlib
import functools
import hashlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event

from lidrec.utils.locks import acquire_file_lock

# Sums may be reordered, which lets them vectorize. Infinities and NaN keep their meaning.
_FAST_MATH_FLAGS = {"nsz", "arcp", "contract", "afn", "reassoc"}
_cached_kernels: set[object] = set()


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.compiler_lock_depth = 0
        self.file_locks = contextlib.ExitStack()


class _CacheWriteLock(event.Listener):
    """Holds a file lock from the end of a kernel's compilation until numba releases its compiler lock.

    numba writes the cache in that interval. Compiling and loading stay parallel across jobs.
    """

    def __init__(self) -> None:
        self._state = _ThreadState()

    def on_start(self, started_event: event.Event) -> None:
        if started_event.kind == "numba:compiler_lock":
            self._state.compiler_lock_depth += 1

    def on_end(self, ended_event: event.Event) -> None:
        state = self._state
        if ended_event.kind == "numba:compiler_lock":
            state.compiler_lock_depth -= 1
            if state.compiler_lock_depth <= 0:
                state.file_locks.close()
        elif (kernel := ended_event.data["dispatcher"]) in _cached_kernels:
            state.file_locks.close()  # a second lock on the same file would deadlock
            with contextlib.suppress(OSError):  # the lock file may belong to another user
                state.file_locks.enter_context(acquire_file_lock(Path(kernel.stats.cache_path, "numba.lock")))


_cache_write_lock = _CacheWriteLock()
event.register("numba:compile", _cache_write_lock)
event.register("numba:compiler_lock", _cache_write_lock)


@functools.cache
def _compute_source_digest(path: str) -> str:
    return hashlib.sha256(numba.__version__.encode() + Path(path).read_bytes()).hexdigest()[:8]


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use. It releases the GIL, and is cached if any directory is writable."""
    compile_function = functools.partial(
        numba.njit, nogil=True, fastmath=_FAST_MATH_FLAGS, error_model="numpy"
    )
    try:
        # numba names the cache files after the function.
        function.__qualname__ += "_" + _compute_source_digest(function.__code__.co_filename)
        kernel = compile_function(cache=True)(function)
    except OSError, RuntimeError:  # no source file, or no writable cache directory
        return cast(Function, compile_function(cache=False)(function))
    _cached_kernels.add(kernel)
    return cast(Function, kernel)


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that kernels call. A nested kernel would round differently once it is cached."""
    return cast(Function, numba.njit(inline="always")(function))


def _return_zero() -> int:
    return 0


@functools.cache
def initialize_compiler() -> None:
    """Perform numba's one-time initialization, which the first call of a kernel would otherwise trigger."""
    compile_kernel(_return_zero)()
