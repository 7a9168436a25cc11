"""An `Executor` that distributes a job's tasks over a Dask cluster. It runs in the job's worker process."""

import pickle
import time
import uuid
import warnings
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import distributed

from svmd_solver.inputs import TrainingSet
from svmd_solver.options import Options
from svmd_solver.runtime import MemoryShare, get_memory_limit, use_memory_share
from svmd_solver.training import Fit, Progress, ProgressCallback, Task, train_in_parts
from svmd_table.errors import JobFailed, Unavailable

_REPORT_INTERVAL_SECONDS = 0.2  # The interval at which the server stores a job's progress.
_CONNECT_TIMEOUT_SECONDS = 5
# Dask's default `distributed.worker.memory.target`: the fraction of its memory limit at which a worker starts to spill
# data to disk. Dask pauses the worker at 0.8, and kills it at 0.95.
_USABLE_MEMORY_FRACTION = 0.6


class _SharedData(NamedTuple):
    """The input that all tasks of a job share, and the future of its copy on the cluster."""

    value: Any
    future: Any


def _compute_memory_share(worker: Any) -> MemoryShare:
    """Divide a Dask worker's memory among its threads, each of which may be running a fit of any job."""
    limit = min(get_memory_limit(), worker.memory_manager.memory_limit or get_memory_limit())
    return MemoryShare(limit_bytes=int(limit * _USABLE_MEMORY_FRACTION), fit_count=worker.state.nthreads)


def _run_task(task: Task, shared: Any, pickled_item: bytes, topic: str, thread_count: int) -> Any:
    """Run `task` on a Dask worker, and publish its progress as events on `topic`."""
    worker = distributed.get_worker()
    key = worker.get_current_task()
    next_report_time = time.monotonic() + _REPORT_INTERVAL_SECONDS

    def report_progress(progress: Progress) -> None:
        nonlocal next_report_time
        # Dask cannot interrupt a running task. It only marks the task as cancelled.
        if worker.state.tasks[key].state == "cancelled":
            raise CancelledError
        if time.monotonic() > next_report_time:
            next_report_time = time.monotonic() + _REPORT_INTERVAL_SECONDS
            worker.log_event(topic, {"key": key, "done": progress.done, "kkt_gap": progress.kkt_gap})

    with use_memory_share(_compute_memory_share(worker)):
        return task(shared, pickle.loads(pickled_item), report_progress, min(thread_count, worker.state.nthreads))


class DaskExecutor:
    """Runs the tasks of one job at a time on the workers of the Dask scheduler at `address`."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._topic = f"svmd-{uuid.uuid4().hex}"
        self._client: Any = None
        self._shared_data: _SharedData | None = None
        self._task_progress: dict[str, Progress] = {}  # The latest progress of each task, by its Dask key.

    def _on_progress_event(self, event: tuple[float, dict[str, Any]]) -> None:
        _time, message = event
        self._task_progress[message["key"]] = Progress(done=message["done"], total=0, kkt_gap=message["kkt_gap"])

    def _get_client(self) -> Any:
        """Return the Dask client, after connecting or reconnecting if necessary."""
        if self._client is None or self._client.status != "running":
            self._shared_data = None
            try:
                self._client = distributed.Client(self._address, timeout=_CONNECT_TIMEOUT_SECONDS)
            except OSError:
                raise Unavailable(f"the Dask scheduler at {self._address} cannot be reached") from None
            self._client.subscribe_topic(self._topic, self._on_progress_event)
        return self._client

    def _count_threads(self) -> int:
        return max(1, sum(self._get_client().nthreads().values()))

    def _upload_shared_data(self, client: Any, value: Any) -> Any:
        """Return the future of a copy of `value` on the cluster. It is uploaded once for all rounds of a search."""
        if self._shared_data is None or self._shared_data.value is not value:
            # Unlike scattered data, a task's result can be recomputed if the workers that hold it die.
            with warnings.catch_warnings(action="ignore"):
                future = client.submit(pickle.loads, pickle.dumps(value, protocol=5), pure=False)
            self._shared_data = _SharedData(value, future)
        return self._shared_data.future

    def _aggregate_progress(self, futures: list[Any]) -> Progress:
        updates = [update for future in futures if (update := self._task_progress.get(future.key))]
        kkt_gap = max((update.kkt_gap for update in updates), default=0.0)
        return Progress(done=sum(update.done for update in updates), total=0, kkt_gap=kkt_gap)

    def _run_tasks(self, task: Task, shared: Any, items: Sequence[Any], report: ProgressCallback) -> list[Any]:
        threads_per_task = max(1, self._count_threads() // len(items))
        client = self._get_client()
        submit_task = partial(client.submit, _run_task, task, self._upload_shared_data(client, shared), pure=False)
        futures = [
            submit_task(pickle.dumps(item), self._topic, threads_per_task, priority=-index)
            for index, item in enumerate(items)
        ]
        try:
            while not all(future.done() for future in futures):
                report(self._aggregate_progress(futures))
                with suppress(TimeoutError):
                    distributed.wait(futures, _REPORT_INTERVAL_SECONDS)
            return client.gather(futures)
        except BaseException:
            self._shared_data = None
            client.cancel(futures)
            raise
        finally:
            self._task_progress.clear()

    def map(self, task: Task, shared: Any, items: Sequence[Any], report: ProgressCallback) -> list[Any]:
        try:
            return self._run_tasks(task, shared, items, report) if items else []
        except distributed.KilledWorker:
            raise JobFailed("the job's Dask workers died repeatedly, possibly for lack of memory") from None
        except (OSError, CancelledError) as error:  # A restarted scheduler has no state, so the job must be retried.
            self._client = None
            raise Unavailable(f"the connection to the Dask scheduler was lost ({type(error).__name__})") from None

    def train(self, data: TrainingSet, options: Options, report: ProgressCallback) -> Fit:
        try:
            return train_in_parts(self, self._count_threads(), data, options, report)
        finally:
            self._shared_data = None
