"""A parallel map over forked processes, for work that holds the GIL."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any

from lidrec.errors import LidrecError
from lidrec.utils.threads import get_thread_count

_QUEUED_ITEMS_PER_PROCESS = 64  # keeps the other processes busy during one slow item

_worker_function: Callable[[int], Any]  # set only in workers


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def bind_worker_to_parent() -> None:
    """Leave Ctrl-C to the parent, and end this worker process when the parent ends, even by SIGKILL."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _initialize_worker(function: Callable[[int], Any]) -> None:
    global _worker_function
    _worker_function = function
    os.environ["LIDREC_THREADS"] = "1"
    bind_worker_to_parent()


def _call_worker_function(index: int) -> Any:
    return _worker_function(index)


def stream_in_processes[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], process_count: int = 0
) -> Generator[Result]:
    """Like `map`. The default `process_count` is the number of threads that the job may use.

    Workers inherit `function` and `items` through fork, so only the results must be picklable. Changes to
    objects in a worker are lost. Outside Linux, where system libraries are not fork-safe, it runs serially.
    """
    process_count = min(process_count or get_thread_count(), len(items))
    if process_count <= 1 or sys.platform != "linux":
        yield from map(function, items)
        return
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(
        process_count, context, _initialize_worker, (lambda index: function(items[index]),)
    )
    try:
        yield from pool.map(
            _call_worker_function, range(len(items)), buffersize=_QUEUED_ITEMS_PER_PROCESS * process_count
        )
    except BrokenExecutor:
        raise LidrecError("A worker process was killed, probably for lack of memory. Lower --nj.") from None
    finally:
        pool.terminate_workers()


def map_in_processes[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return the results of `stream_in_processes` as a list."""
    return list(stream_in_processes(function, items))
