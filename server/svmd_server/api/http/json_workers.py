"""Worker processes that decode large JSON requests and encode large JSON responses.

orjson and NumPy hold the GIL while they convert a document, so a thread would block the event loop for seconds.
ProcessPoolExecutor would too, as it pickles a task's arguments and result in one call each. Here both are lists, and
each item is pickled separately.

The functions that a worker runs must be in modules that do not import `svmd_server.api.handlers`, which loads Numba.
"""

import asyncio
import gc
import multiprocessing
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from svmd_table.errors import Unavailable

Task = Callable[[list[Any]], Sequence[Any]]

_WORKER_COUNT = 2  # A parsed document takes over ten times its size in memory.


def _send_items(connection: Connection, items: Sequence[Any]) -> None:
    connection.send(len(items))
    for item in items:
        connection.send(item)


def _receive_items(connection: Connection) -> list[Any]:
    return [connection.recv() for _ in range(connection.recv())]


def _run_next_task(connection: Connection) -> None:
    """Respond with the task's exception, or with None and then its results."""
    task, *items = _receive_items(connection)
    try:
        response = [None, *task(items)]
    except Exception as error:
        response = [error.with_traceback(None)]
    _send_items(connection, response)


def _run_worker(connection: Connection) -> None:
    """Run tasks until the server closes the connection. This is the entry point of a worker process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the process group, and the server then drains.
    gc.freeze()
    gc.disable()  # Collections during a parse would traverse millions of live objects repeatedly.
    with suppress(EOFError, OSError):
        while True:
            _run_next_task(connection)
            gc.collect()


class _Worker:
    """The server's handle on one worker process."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, child_connection = context.Pipe()
        self.process = context.Process(target=_run_worker, args=[child_connection], name="svmd-json", daemon=True)
        with child_connection:
            self.process.start()

    def run_task(self, task: Task, items: list[Any]) -> list[Any]:
        try:
            _send_items(self._connection, [task, *items])
            error, *results = _receive_items(self._connection)
        except EOFError, OSError:
            self.process.kill()
            self.process.join()
            raise Unavailable(
                f"the JSON worker process ended with exit code {self.process.exitcode}; retry with fewer rows"
            ) from None
        if error is not None:
            raise error
        return results


class JsonWorkerPool:
    """Runs tasks in worker processes, which start on first use and are replaced if they die."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(_WORKER_COUNT, "svmd-json")
        self._thread_state = threading.local()

    def _run_in_worker(self, task: Task, items: list[Any]) -> list[Any]:
        worker: _Worker | None = getattr(self._thread_state, "worker", None)
        if worker is None or not worker.process.is_alive():
            worker = self._thread_state.worker = _Worker()
        return worker.run_task(task, items)

    async def run_task(self, task: Task, items: list[Any]) -> list[Any]:
        """Return `task(items)`. The task, each item and each result must be picklable and small."""
        return await asyncio.get_running_loop().run_in_executor(self._executor, self._run_in_worker, task, items)
