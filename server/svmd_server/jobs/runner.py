"""Claims queued jobs, and supervises each one in a worker process."""

import multiprocessing
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from svmd.v1.job_pb2 import Job, Progress
from svmd_server.failures import to_service_error
from svmd_server.jobs import worker
from svmd_server.jobs.cpu_allocation import CpuAllocation, detect_cpu_allocation
from svmd_server.jobs.memory_limits import MemoryBudget
from svmd_server.jobs.messages import CancelRequest, JobClaim
from svmd_server.jobs.queue import JobQueue
from svmd_server.limits import Limits
from svmd_server.metrics import JOB_SECONDS
from svmd_server.registry import Store
from svmd_server.serving import ModelResolver
from svmd_server.settings import Settings
from svmd_table.errors import LimitExceeded, StorageFull, SvmdError, Unavailable

_HEARTBEAT_SECONDS = 0.2  # The interval between lease renewals: a fifth of the minimum lease duration.
_CANCEL_TIMEOUT_SECONDS = 0.5  # A worker that takes longer to cancel its job is killed.
_OUTAGE_BACKOFF_SECONDS = 1  # The delay before requeuing a job after an outage, which prevents a busy loop.


class _Interruption(NamedTuple):
    """The outcome of an attempt that ended without a result."""

    cause: str
    counts_as_attempt: bool  # True if the job itself may have caused the interruption.


_Outcome = Job | SvmdError | _Interruption


class _WorkerProcess:
    """A worker process, and the pipe to it."""

    def __init__(self, settings: Settings, store: Store, cpu_allocation: CpuAllocation) -> None:
        context = multiprocessing.get_context("spawn")  # A fork after gRPC has started would hang.
        self.pipe, child_pipe = context.Pipe()
        self.process = context.Process(
            target=worker.main, args=(child_pipe, settings, store.blob_location, cpu_allocation), name="svmd-worker"
        )
        self.process.start()
        child_pipe.close()

    def kill(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def cancel_job(self) -> None:
        """Cancel the current job, and kill the process if it does not confirm in time."""
        deadline = time.monotonic() + _CANCEL_TIMEOUT_SECONDS
        self.pipe.send(CancelRequest())
        while self.pipe.poll(max(0, deadline - time.monotonic())):
            if not isinstance(self.pipe.recv(), Progress):
                return
        self.kill()


class JobRunner:
    """Runs up to `--workers` jobs concurrently, in queue order, while their memory fits in `--max-job-mb`.

    `on_job_change` is called, from any thread, whenever a job's database row may have changed.
    """

    def __init__(
        self,
        queue: JobQueue,
        store: Store,
        resolver: ModelResolver,
        settings: Settings,
        on_job_change: Callable[[], object],
    ) -> None:
        self._queue = queue
        self._store = store
        self._settings = settings
        self._on_job_change = on_job_change
        self._resolver = resolver
        self._limits = Limits(settings)
        self._memory_budget = MemoryBudget(
            self._limits.max_job_bytes, settings.workers, resolver.cache.get_overflow_bytes
        )
        self._cpu_allocation = detect_cpu_allocation()
        self._wake_event = threading.Event()
        self._stop_event = threading.Event()
        self._idle_workers = [self._start_worker()] if settings.workers else []  # More are started on demand.
        self._job_threads: list[threading.Thread] = []
        self._worker_slots = threading.Semaphore(settings.workers)
        self._claim_thread = threading.Thread(target=self._claim_jobs, name="svmd-claims")
        self._claim_thread.start()

    def wake(self) -> None:
        """Poll the queue immediately."""
        self._wake_event.set()

    def stop(self) -> None:
        """Requeue the running jobs, and kill the workers."""
        self._stop_event.set()
        self._wake_event.set()
        self._claim_thread.join()
        for thread in self._job_threads:
            thread.join()
        for process in self._idle_workers:
            process.kill()

    def _claim_jobs(self) -> None:
        while not self._stop_event.is_set():
            self._wake_event.clear()
            if not self._start_next_job():
                self._wake_event.wait(_HEARTBEAT_SECONDS)

    def _start_next_job(self) -> bool:
        """Start a job on a new thread. Return False if no worker is free, or no job can be claimed."""
        if not self._worker_slots.acquire(blocking=False):
            return False
        try:
            claim = self._queue.claim_job(self._memory_budget.can_admit)
        except Exception as error:
            to_service_error(error)  # This logs the error, unless it is an expected one such as an outage.
            claim = None
        if claim is None:
            self._worker_slots.release()
            return False
        spare_bytes = self._memory_budget.reserve(claim.lease, claim.estimate) - claim.estimate.fit_bytes
        thread = threading.Thread(target=self._run_job, args=[claim._replace(spare_bytes=spare_bytes)])
        self._job_threads = [*filter(threading.Thread.is_alive, self._job_threads), thread]
        thread.start()
        return True

    def _start_worker(self) -> _WorkerProcess:
        return _WorkerProcess(self._settings, self._store, self._cpu_allocation)

    def _acquire_worker(self) -> _WorkerProcess:
        """Return an idle worker that is still alive, or start a new one."""
        with suppress(IndexError):
            while not (process := self._idle_workers.pop()).process.is_alive():
                process.kill()
            return process
        return self._start_worker()

    def _try_renew_lease(self, claim: JobClaim, progress: Progress) -> bool:
        """Renew the lease, and return whether the job should continue."""
        try:
            return self._queue.renew_lease(claim, progress)
        except Unavailable, StorageFull:
            return True  # The job continues during an outage. If its lease expires, its result is discarded.

    def _supervise_worker(self, claim: JobClaim, process: _WorkerProcess, progress: Progress) -> _Outcome:
        """Send the job to the worker, then renew its lease and update `progress` in place until it ends."""
        process.pipe.send(claim)
        next_heartbeat = time.monotonic() + _HEARTBEAT_SECONDS
        while not self._stop_event.is_set():
            if process.pipe.poll(max(0, next_heartbeat - time.monotonic())):
                message = process.pipe.recv()
                if not isinstance(message, Progress):
                    return message
                progress.CopyFrom(message)
            if time.monotonic() >= next_heartbeat:
                if not self._try_renew_lease(claim, progress):
                    break
                self._on_job_change()
                next_heartbeat = time.monotonic() + _HEARTBEAT_SECONDS
        process.cancel_job()
        return _Interruption("its server stopped", counts_as_attempt=False)

    def _run_attempt(self, claim: JobClaim, progress: Progress) -> _Outcome:
        try:
            # The server that queued the job may have a higher limit than this one.
            self._limits.check_memory(claim.estimate.min_peak_bytes)
        except LimitExceeded as error:
            return error
        process = self._acquire_worker()
        try:
            outcome = self._supervise_worker(claim, process, progress)
        except EOFError, OSError:
            process.kill()
            cause = f"its worker died (exit code {process.process.exitcode}), possibly for lack of memory"
            return _Interruption(cause, counts_as_attempt=True)
        self._idle_workers.append(process)
        if isinstance(outcome, Unavailable):
            self._stop_event.wait(_OUTAGE_BACKOFF_SECONDS)
            return _Interruption(str(outcome), counts_as_attempt=False)
        return outcome

    def _record_outcome(self, claim: JobClaim, outcome: _Outcome, progress: Progress) -> None:
        if isinstance(outcome, _Interruption):
            self._queue.release_job(claim, outcome.cause, outcome.counts_as_attempt)
            return
        if isinstance(outcome, Job):
            outcome.progress.CopyFrom(progress)
        self._queue.finish_job(claim, outcome)

    def _record_outcome_with_retries(self, claim: JobClaim, outcome: _Outcome, progress: Progress) -> None:
        """Record the outcome. During an outage, retry until the server stops or loses the lease."""
        while True:
            with suppress(Unavailable, StorageFull):
                self._record_outcome(claim, outcome, progress)
                return
            if self._stop_event.wait(_HEARTBEAT_SECONDS) or not self._try_renew_lease(claim, progress):
                return

    def _run_job(self, claim: JobClaim) -> None:
        start_time = time.monotonic()
        progress = Progress()
        try:
            outcome = self._run_attempt(claim, progress)
            self._record_outcome_with_retries(claim, outcome, progress)
            self._on_job_change()
            if isinstance(outcome, Job) and not self._stop_event.is_set():
                self._resolver.refresh()  # This loads the new version while the job's memory is still reserved.
        except Exception as error:
            to_service_error(error)  # This logs the error. The lease will expire, and the job will be retried.
        finally:
            self._on_job_change()
            self._memory_budget.release(claim.lease)
            self._worker_slots.release()
            self._wake_event.set()
            JOB_SECONDS.observe(time.monotonic() - start_time)
            self._queue.drop_claim(claim)
