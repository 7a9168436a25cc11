"""The worker process. It is reused between jobs, runs one at a time at low priority, and exits with its server."""

import gc
import os
import queue
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from svmd.v1 import job_pb2
from svmd.wire.results import write_search_report
from svmd_server import logs
from svmd_server.converters import to_training_config, to_version_message
from svmd_server.failures import to_service_error
from svmd_server.jobs.cpu_allocation import CpuAllocation, limit_duty_cycle, set_process_affinity
from svmd_server.jobs.memory_limits import MemoryLimitedExecutor, ModelSizeGuard
from svmd_server.jobs.messages import CancelRequest, JobClaim
from svmd_server.jobs.stored_upload import read_upload
from svmd_server.limits import Limits
from svmd_server.registry import BlobStore, compute_file_digest, open_blob_store
from svmd_server.serving import trim_heap
from svmd_server.settings import Settings
from svmd_solver.pipeline import STAGE_START, ProgressCallback, cross_validate_pipeline, train_pipeline
from svmd_solver.runtime import on_first_compilation
from svmd_solver.training import Executor, Progress, warm_training
from svmd_table.errors import JobCancelled, SvmdError

_HASHING_THREADS = ThreadPoolExecutor(2, "svmd-hash")  # One for an upload's checksum, and one for its data_hash.
_REPORT_INTERVAL_SECONDS = 0.1  # Half the interval at which the server stores a job's progress.
_NICENESS = 10  # The default of nice(1).


def _execute_job(
    claim: JobClaim, blobs: BlobStore, create_executor: Callable[[int | None], Executor], on_progress: ProgressCallback
) -> job_pb2.Job:
    """Read the upload, train or cross-validate, and store the model file. Return a `Job` with only its result fields.

    `create_executor` receives the job's `n_jobs`.
    """
    start_time = time.monotonic()
    on_progress("loading", STAGE_START)
    (X, y, sample_weight, groups), data_hash = read_upload(blobs.get(claim.upload_key, mapped=True), _HASHING_THREADS)
    spec = job_pb2.JobSpec.FromString(claim.spec)
    config = to_training_config(spec)
    executor = create_executor(config.options.get("n_jobs"))

    if not spec.name:  # The job only cross-validates.
        job = job_pb2.Job()
        report = cross_validate_pipeline(
            X, y, config, executor, on_progress, sample_weight=sample_weight, groups=groups
        )
        write_search_report(job.search, report)
        return job

    result = train_pipeline(X, y, config, executor, on_progress, sample_weight=sample_weight, groups=groups)
    blobs.put(claim.lease, result.model_file)
    version = to_version_message(result.model, result.preprocessor, len(result.model_file), result.info)
    version.file_digest = compute_file_digest(result.model_file)
    version.tags.update(spec.tags)
    version.time = spec.time
    if spec.goal.ListFields():
        version.goal.CopyFrom(spec.goal)
    version.data_hash = data_hash.result()
    version.train_seconds = time.monotonic() - start_time
    return job_pb2.Job(version=version)


class _Worker:
    """Runs the jobs that it receives through `pipe`, and sends back their progress and results."""

    def __init__(self, pipe: Connection, settings: Settings, blob_location: Path | str) -> None:
        self._pipe = pipe
        self._settings = settings
        self._blobs = open_blob_store(blob_location)
        self._claims: queue.SimpleQueue[JobClaim] = queue.SimpleQueue()
        self._is_cancelled = False
        self._send_lock = threading.Lock()
        self._reported_stage = ""
        self._next_report_time = 0.0
        self._dask_executor: Executor | None = None

    def receive_messages(self) -> None:
        """Handle the server's messages, and exit the process when the pipe closes."""
        with suppress(EOFError, OSError):
            while True:
                message = self._pipe.recv()
                self._is_cancelled = isinstance(message, CancelRequest)
                if isinstance(message, JobClaim):
                    self._claims.put(message)
        os._exit(0)

    def _report_progress(self, stage: str, progress: Progress) -> None:
        if self._is_cancelled:
            raise JobCancelled
        if stage != self._reported_stage or time.monotonic() > self._next_report_time:
            with self._send_lock:
                self._reported_stage = stage
                self._next_report_time = time.monotonic() + _REPORT_INTERVAL_SECONDS
                self._pipe.send(job_pb2.Progress(stage=stage, **progress._asdict()))

    def _get_executor(self, claim: JobClaim, n_jobs: int | None) -> Executor:
        if self._settings.scheduler is None:
            return MemoryLimitedExecutor(n_jobs, claim.estimate, claim.spare_bytes)
        from svmd_server.jobs.dask_executor import DaskExecutor  # Dask is an optional dependency.

        self._dask_executor = self._dask_executor or DaskExecutor(self._settings.scheduler)
        return self._dask_executor

    def _run_job(self, claim: JobClaim) -> job_pb2.Job | SvmdError:
        def create_executor(n_jobs: int | None) -> Executor:
            return ModelSizeGuard(self._get_executor(claim, n_jobs), claim.estimate, Limits(self._settings))

        try:
            return _execute_job(claim, self._blobs, create_executor, self._report_progress)
        except Exception as error:
            return to_service_error(error).with_traceback(None)

    def run_forever(self, cpu_allocation: CpuAllocation) -> None:
        while True:
            claim = self._claims.get()
            with limit_duty_cycle(cpu_allocation):
                result = self._run_job(claim)
            gc.collect()  # The job's memory must be free before the server loads its model, or starts another job.
            trim_heap()
            with self._send_lock:
                self._pipe.send(result)


def main(pipe: Connection, settings: Settings, blob_location: Path | str, cpu_allocation: CpuAllocation) -> None:
    """Run the worker process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The server requeues the job, then kills this process.
    set_process_affinity(cpu_allocation)
    logs.configure(settings.log_level)
    on_first_compilation(lambda: logs.log_compilation("training"))
    with suppress(OSError):  # Make Linux's out-of-memory killer choose this process instead of the server.
        Path("/proc/self/oom_score_adj").write_text("1000")
    worker = _Worker(pipe, settings, blob_location)
    threading.Thread(target=worker.receive_messages, daemon=True).start()
    if settings.scheduler is None:
        warm_training()
    gc.freeze()  # Otherwise an occasional full collection would add 50 ms to a job.
    os.nice(_NICENESS)  # Only after compilation, which would starve on a busy machine. New threads inherit it.
    worker.run_forever(cpu_allocation)
