"""Threads for one fit or prediction, across problems and inside one compiled pass over the data.

Numba's threading layers abort on concurrent use or need a library that a default installation lacks, so this module
runs `nogil` functions on Python threads. Results never depend on which thread processed which chunk.

Threads divide a pass through an array of atomic work counters. Any number of threads may run

    start = enter_pass(work_counters, chunk_size)
    while start < size:
        ...  # Process the items from start to start + chunk_size.
        start = claim_chunk(work_counters, chunk_size)
    leave_pass(work_counters)

with the same counters. A leader thread that runs many short passes keeps worker threads spinning between them: it
calls `open_pass` and `close_pass` around each pass, and the workers call `wait_for_pass`.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from typing import Any

import numba
import numpy as np
from threadpoolctl import ThreadpoolController

from svmd_solver.runtime.jit import Array, inner, nogil
from svmd_solver.runtime.resources import count_available_threads
from svmd_solver.runtime.simd import fetch_add
from svmd_table.errors import DeadlineExceeded

# The indices of the work counters, which are a cache line apart.
_NEXT_CHUNK = 0  # The start of the next unclaimed chunk.
_ACTIVE_THREADS = 8  # The number of threads inside the pass.
_GENERATION = 16  # Odd during a pass, and negative after `stop_workers`.
_MAX_SPINS = 20_000  # About 100 microseconds, which is longer than a worker needs to finish its last chunk.
_MAX_YIELDS = 50_000  # Tens of milliseconds, so that workers exit if Ctrl-C has stopped their leader.
_yield_cpu = numba.types.ExternalFunction("SwitchToThread" if os.name == "nt" else "sched_yield", numba.int32())


def new_work_counters() -> Array:
    return np.zeros(_GENERATION + 1, np.int64)


@inner
def enter_pass(work_counters: Array, chunk_size: int) -> int:
    """Join a parallel pass, and return the start of this thread's first chunk."""
    fetch_add(work_counters, _ACTIVE_THREADS, 1)
    return fetch_add(work_counters, _NEXT_CHUNK, chunk_size)


@inner
def claim_chunk(work_counters: Array, chunk_size: int) -> int:
    """Return the start of this thread's next chunk."""
    return fetch_add(work_counters, _NEXT_CHUNK, chunk_size)


@inner
def leave_pass(work_counters: Array) -> None:
    fetch_add(work_counters, _ACTIVE_THREADS, -1)


@inner
def open_pass(work_counters: Array) -> None:
    """Admit the workers that are in `wait_for_pass` to a new pass."""
    work_counters[_NEXT_CHUNK] = 0
    fetch_add(work_counters, _GENERATION, 1)


@inner
def close_pass(work_counters: Array) -> None:
    """Stop admitting workers, and wait for those inside the pass to leave it."""
    fetch_add(work_counters, _GENERATION, 1)
    while fetch_add(work_counters, _ACTIVE_THREADS, 0):
        _yield_cpu()


@inner
def stop_workers(work_counters: Array) -> None:
    fetch_add(work_counters, _GENERATION, -(1 << 60))


@inner
def wait_for_pass(work_counters: Array, last_generation: int) -> int:
    """Enter the next pass and return its generation, or 0 if stopped. This spins, since waking from sleep is slow."""
    for _ in range(_MAX_YIELDS):
        generation = fetch_add(work_counters, _GENERATION, 0)
        if generation < 0:
            break
        if generation % 2 and generation != last_generation:
            fetch_add(work_counters, _ACTIVE_THREADS, 1)
            if fetch_add(work_counters, _GENERATION, 0) == generation:
                return generation
            leave_pass(work_counters)
        _yield_cpu()
    return 0


@nogil
def _spin_until_idle(work_counters: Array) -> bool:
    """Spin briefly, and return whether every thread has left the pass."""
    spins = 0
    while spins < _MAX_SPINS and fetch_add(work_counters, _ACTIVE_THREADS, 0):
        spins += 1
    return spins < _MAX_SPINS


@cache
def _get_executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(2 * (os.cpu_count() or 1), "svmd")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_executor.cache_clear)


def _start_thread(task: Callable[[], object]) -> Future[Any]:
    """Run `task` on a new thread. If none can start, the future stays pending, like that of a queued task."""
    future: Future[Any] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)

    with suppress(RuntimeError):  # Python is shutting down, or the system cannot create another thread.
        threading.Thread(target=run, name="svmd").start()
    return future


def _start_worker(task: Callable[[], object]) -> Future[Any]:
    """Run `task` on the executor, or on a new thread: Python shuts down executors when the main thread ends."""
    try:
        return _get_executor().submit(task)
    except RuntimeError:
        # An executor that only failed to add a thread has queued the task, and must not run it a second time.
        _get_executor().shutdown(wait=False, cancel_futures=True)
        _get_executor.cache_clear()
    return _start_thread(task)


def _join_workers(workers: list[Future[Any]]) -> None:
    """Wait for the workers that have started, and cancel the others."""
    started = [worker for worker in workers if not worker.cancel()]
    wait(started)
    for worker in started:
        worker.result()


class ThreadPool:
    """Up to `n_jobs` threads, including the caller's. As in joblib, -1 means all cores, -2 all but one, and so on.

    Its methods raise DeadlineExceeded once `time.time()` is past `deadline`.
    """

    def __init__(self, n_jobs: int | None = None, deadline: float = math.inf) -> None:
        self.deadline = deadline
        n_jobs = n_jobs or -1
        self.size = min(n_jobs, os.cpu_count() or 1) if n_jobs > 0 else max(1, count_available_threads() + 1 + n_jobs)
        self._mapping_threads: list[None] = []  # One entry for each thread that is inside `map`.
        self._has_failed = False

    def check(self) -> None:
        """Raise an exception if another thread has failed or been interrupted, or if the deadline has passed."""
        if self._has_failed:
            raise CancelledError
        if time.time() > self.deadline:
            raise DeadlineExceeded

    def run_pass(
        self, run: Callable[[Array], object], max_threads: int, run_worker: Callable[[Array], object] | None = None
    ) -> None:
        """Call `run(work_counters)` on this thread and on idle threads, up to `max_threads` in total.

        The other threads call `run_worker` instead, if it is given. A worker that starts late finds no chunk left.
        """
        self.check()
        work_counters = new_work_counters()
        thread_count = min(max_threads, self.size // max(1, len(self._mapping_threads)))
        workers = [_start_worker(partial(run_worker or run, work_counters)) for _ in range(thread_count - 1)]
        run(work_counters)
        if workers and not _spin_until_idle(work_counters):
            _join_workers(workers)

    def map[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Apply `function` to each item in parallel. The first exception, or Ctrl-C, stops every thread."""
        if min(len(items), self.size) < 2:
            return [function(item) for item in items]
        results: list[Any] = [None] * len(items)
        errors: list[BaseException] = []
        queue = iter(range(len(items)))

        def process_queue() -> None:
            self._mapping_threads.append(None)
            try:
                for index in queue:
                    self.check()
                    results[index] = function(items[index])
            except BaseException as error:
                errors.append(error)
                self._has_failed = True
            self._mapping_threads.pop()

        workers = [_start_worker(process_queue) for _ in range(min(len(items), self.size) - 1)]
        try:
            process_queue()
            _join_workers(workers)
        except BaseException:
            self._has_failed = True
            raise
        if errors:
            raise errors[0]
        return results


class ThreadLocal[Value](threading.local):
    """A value that each thread creates on first use. A pickled copy starts empty."""

    value: Value | None = None

    def get(self, factory: Callable[[], Value]) -> Value:
        if self.value is None:
            self.value = factory()
        return self.value

    def __reduce__(self) -> tuple[Any, ...]:
        return ThreadLocal, ()


_blas_lock = threading.Lock()
_blas_users: list[None] = []
_blas_limit = ExitStack()


@cache
def _find_blas_libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  threadpoolctl finds SciPy's BLAS only once it is loaded.

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread inside the block, so that rounding does not depend on a thread count.

    The limit applies to the whole process, so it is lifted when the last concurrent user exits its block.
    """
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(_find_blas_libraries().limit(limits=1))
        _blas_users.append(None)
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users.pop()
            if not _blas_users:
                _blas_limit.close()
