"""A parallel map that forks one process per item, for libraries whose global state cannot be reset.

The standard pools do not fit: `ProcessPoolExecutor` cannot combine `max_tasks_per_child` with fork, and
`multiprocessing.Pool` hangs if a worker dies.
"""

import multiprocessing
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from lidrec.errors import LidrecError
from lidrec.utils.process_pool import bind_worker_to_parent
from lidrec.utils.threads import get_thread_count


def _run_task(function: Callable[[Any], Any], item: Any, connection: Connection) -> None:
    bind_worker_to_parent()
    try:
        connection.send((function(item), None))
    except Exception as error:
        error.add_note(traceback.format_exc())
        connection.send((None, error))


class _WorkerProcess:
    def __init__(self, function: Callable[[Any], Any], item: Any) -> None:
        context = multiprocessing.get_context("fork")
        self._connection, worker_connection = context.Pipe(duplex=False)
        self._process = context.Process(
            target=_run_task, args=(function, item, worker_connection), daemon=True
        )
        with worker_connection:
            self._process.start()

    def receive_result(self) -> Any:
        try:
            result, error = self._connection.recv()
        except EOFError:
            self._process.join()
            raise LidrecError(f"A worker process failed with exit code {self._process.exitcode}.") from None
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()


def map_in_fresh_processes[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function` of each item, in order, computed on the job's cores.

    Every call starts from this process's state, so results do not depend on the core count. Results must be
    picklable. Import what `function` needs beforehand, or each worker imports it again.
    """
    pending_items = deque(items)
    workers: deque[_WorkerProcess] = deque()
    try:
        while pending_items or workers:
            while pending_items and len(workers) < get_thread_count():
                workers.append(_WorkerProcess(function, pending_items.popleft()))
            result = workers[0].receive_result()
            workers.popleft().close()
            yield result
    finally:
        for worker in workers:
            worker.close()
