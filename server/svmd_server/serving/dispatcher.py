"""Decides where a prediction runs, from its request size and its estimated cost in multiply-adds (`flop_count`).

- A small request runs on the event loop, through `MicroBatcher`, since a thread handoff would cost more.
- A short task, of up to about 50 ms, runs in a thread pool of its own, so it never queues behind a long one.
- Long tasks run in another pool and share the cores in time slices, so none waits for the whole of an earlier one.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from time import monotonic
from typing import Any

from svmd_server.limits import Limits
from svmd_server.serving.batcher import MAX_INLINE_FLOPS, MicroBatcher, RequestDecoder, predict_unbatched
from svmd_server.serving.loaded_model import LoadedModel
from svmd_server.serving.resolver import ModelResolver
from svmd_solver.runtime import count_available_threads
from svmd_table.errors import Overloaded

type Task[T] = Callable[[Callable[[], None]], T]  # It calls its argument periodically, which raises to cancel it.

_MAX_INLINE_BYTES = 1 << 15  # Decoding a larger request would block the event loop for too long.
_MAX_SHORT_TASK_FLOPS = 100 * MAX_INLINE_FLOPS
_MAX_SHORT_TASK_BYTES = 1 << 20
_FLOPS_PER_TEXT_BYTE = 4000  # The measured cost of tokenization and TF-IDF weighting.
_MIN_LONG_TASK_THREADS = 8  # Each running task holds its memory, even between its time slices.
_LOADING_THREADS = 4  # Loading mostly waits for the blob store.
_TIME_SLICE_SECONDS = 0.05


class _CancellationToken:
    """Tells a task on a thread that its RPC no longer needs the result."""

    is_cancelled = False

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise CancelledError


class RoundRobinScheduler:
    """Lets `slot_count` threads run at a time. The others wait for a slot in first-in, first-out order."""

    def __init__(self, slot_count: int) -> None:
        self._lock = threading.Lock()
        self._free_slot_count = slot_count
        self._waiters: deque[threading.Event] = deque()

    def _acquire_slot(self) -> None:
        """Wait for a slot. Unlike `threading.Semaphore`, a thread that just released one cannot overtake a waiter."""
        with self._lock:
            if self._free_slot_count:
                self._free_slot_count -= 1
                return
            waiter = threading.Event()
            self._waiters.append(waiter)
        waiter.wait()

    def _release_slot(self) -> None:
        with self._lock:
            if self._waiters:
                self._waiters.popleft().set()
            else:
                self._free_slot_count += 1

    def run_task[T](self, task: Task[T], check_cancelled: Callable[[], None]) -> T:
        """Run `task` on this thread, in a slot, and return its result.

        The task's periodic callback yields the slot if its time slice has expired, then calls `check_cancelled`. The
        task's helper threads may use the callback too, but they hold no slot and are never suspended.
        """
        thread_id = threading.get_ident()
        self._acquire_slot()
        slice_end = monotonic() + _TIME_SLICE_SECONDS

        def yield_slot_if_expired() -> None:
            nonlocal slice_end
            if monotonic() >= slice_end and threading.get_ident() == thread_id:
                self._release_slot()
                self._acquire_slot()
                slice_end = monotonic() + _TIME_SLICE_SECONDS
            check_cancelled()

        try:
            check_cancelled()
            return task(yield_slot_if_expired)
        finally:
            self._release_slot()


class Dispatcher:
    """Runs the predictions of one process. It raises Overloaded when too many tasks are pending on its threads."""

    def __init__(self, resolver: ModelResolver, limits: Limits, max_pending_tasks: int) -> None:
        self._resolver = resolver
        self._limits = limits
        self._max_pending_tasks = max_pending_tasks
        self._short_task_pool = ThreadPoolExecutor(count_available_threads(), "svmd-score-short")
        long_thread_count = max(_MIN_LONG_TASK_THREADS, 2 * count_available_threads())
        self._long_task_pool = ThreadPoolExecutor(long_thread_count, "svmd-score-long")
        # An explanation may take minutes, so explanations must not be able to occupy the threads of predictions.
        self._explanation_pool = ThreadPoolExecutor(long_thread_count, "svmd-explain")
        self._loading_pool = ThreadPoolExecutor(_LOADING_THREADS, "svmd-load")
        self._scheduler = RoundRobinScheduler(count_available_threads())
        self._batcher = MicroBatcher(limits.max_message_bytes)
        self._pending_task_count = 0
        self._pending_bytes = 0

    async def predict(self, ref: str, row_count: int, request_bytes: int, decode: RequestDecoder, message: Any) -> Any:
        """Return the encoded response to a request message. `decode` runs wherever the rows are scored."""
        model = self._resolver.get_cached(ref) or await self.get_model(ref, request_bytes)
        flop_count = row_count * model.pipeline.scorer.row_cost
        if model.pipeline.has_text:
            flop_count += request_bytes * _FLOPS_PER_TEXT_BYTE
        if request_bytes < _MAX_INLINE_BYTES and flop_count < MAX_INLINE_FLOPS:
            return await self._batcher.predict(model, decode, message, flop_count)
        task = partial(predict_unbatched, model, decode, message, self._limits.max_message_bytes)
        return await self.score_on_thread(flop_count, request_bytes, task)

    async def get_model(self, ref: str, request_bytes: int = 0) -> LoadedModel:
        """Return the version that `ref` resolves to, loading it on a thread if necessary."""
        if model := self._resolver.get_cached(ref):
            return model
        return await self._run_in_pool(self._loading_pool, request_bytes, partial(self._resolver.get, ref))

    async def score_on_thread[T](
        self, flop_count: int, request_bytes: int, task: Task[T], is_explanation: bool = False
    ) -> T:
        """Run `task` as a short or a long task. It stops if the RPC is cancelled, times out or outlasts a shutdown."""
        token = _CancellationToken()
        try:
            if flop_count < _MAX_SHORT_TASK_FLOPS and request_bytes < _MAX_SHORT_TASK_BYTES:
                return await self.run_short_task(partial(task, token.raise_if_cancelled), request_bytes)
            pool = self._explanation_pool if is_explanation else self._long_task_pool
            run_in_time_slices = partial(self._scheduler.run_task, task, token.raise_if_cancelled)
            return await self._run_in_pool(pool, request_bytes, run_in_time_slices)
        finally:
            token.is_cancelled = True

    async def run_short_task[T](self, function: Callable[[], T], request_bytes: int = 0) -> T:
        """Run `function` in the thread pool for short tasks."""
        return await self._run_in_pool(self._short_task_pool, request_bytes, function)

    async def _run_in_pool[T](self, pool: ThreadPoolExecutor, request_bytes: int, function: Callable[[], T]) -> T:
        has_too_many_tasks = self._pending_task_count >= self._max_pending_tasks
        if has_too_many_tasks or self._pending_bytes + request_bytes > self._limits.max_pending_bytes:
            raise Overloaded("too many predictions are waiting (--max-waiting-predictions); try again later")
        self._pending_task_count += 1
        self._pending_bytes += request_bytes
        try:
            return await asyncio.get_running_loop().run_in_executor(pool, function)
        finally:
            self._pending_task_count -= 1
            self._pending_bytes -= request_bytes
