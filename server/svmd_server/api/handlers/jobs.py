"""Handlers of the RPCs that submit, watch, list and cancel training jobs."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from svmd.v1 import service_pb2 as pb
from svmd.v1.job_pb2 import JOB_STATE_CANCELLED, JOB_STATE_FAILED, JOB_STATE_SUCCEEDED, Job, JobSpec
from svmd_server.api.auth import Role, requires_role
from svmd_server.converters import inherit_from_version, to_training_config
from svmd_server.jobs import JobQueue, Upload
from svmd_server.limits import Limits
from svmd_server.registry import Caller, Store, check_name, check_tags, versions
from svmd_server.serving import ModelResolver
from svmd_server.settings import Settings
from svmd_table.errors import InvalidInput, Unavailable

_POLL_SECONDS = 0.25  # Changes that another replica makes are detected only by polling.
_MAX_DEADLINE_SECONDS = 1e9  # About thirty years. A longer deadline is treated as infinite.
_TERMINAL_STATES = (JOB_STATE_SUCCEEDED, JOB_STATE_FAILED, JOB_STATE_CANCELLED)


async def _run_to_completion[T](function: Callable[..., T], *args: Any) -> T:
    """Run `function` on a thread. If cancelled, wait for it first, so that its resources can be closed safely."""
    future = asyncio.get_running_loop().run_in_executor(None, function, *args)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        with suppress(Exception):
            await future
        raise


class JobHandlers:
    """The job RPCs. `on_submit` is called, from any thread, after a job is queued."""

    def __init__(self, queue: JobQueue, store: Store, resolver: ModelResolver, settings: Settings) -> None:
        self._queue = queue
        self._store = store
        self._resolver = resolver
        self._settings = settings
        self._limits = Limits(settings)
        self._active_upload_count = 0
        self._job_changed = asyncio.Event()
        self.on_submit: Callable[[], None] = lambda: None
        self.is_draining = False

    def notify_watchers(self) -> None:
        """Wake every WatchJob call. This must be called on the event loop."""
        self._job_changed.set()
        self._job_changed = asyncio.Event()

    def _refresh_if_published(self, *jobs: Job) -> None:
        """Refresh the served models if a job has a version, so that the client can predict with it immediately."""
        if any(job.HasField("version") for job in jobs):
            with suppress(Unavailable):
                self._resolver.refresh()

    def _check_admission(self, spec: JobSpec, caller: Caller) -> None:
        """Run every check that is possible before the data is read."""
        if spec.name or not spec.HasField("search"):
            check_name(spec.name)
        check_tags(spec.tags)
        if spec.HasField("deadline_seconds") and not 0 < spec.deadline_seconds < _MAX_DEADLINE_SECONDS:
            raise InvalidInput(f"the deadline is {spec.deadline_seconds} seconds, but must be above 0 and finite")
        self._limits.check_shape(spec, spec.shape)
        if not spec.like:
            config = to_training_config(spec)
            config.resolve(config.requires_table)
        if not self._queue.find_job_by_request_id(spec, caller):
            self._queue.check_capacity(self._active_upload_count - 1)

    def _submit_job(self, upload: Upload, caller: Caller) -> Job:
        """Queue a job for a complete upload. If the request is a retry, return the job that it already created."""
        fingerprint = upload.fingerprint.compute_digest()
        if existing_job := self._queue.find_job_by_request_id(upload.spec, caller, fingerprint):
            self._refresh_if_published(existing_job)
            return existing_job
        if upload.spec.like:
            base_version = versions.resolve_version(self._store.database.read, upload.spec.like).version
            inherit_from_version(upload.spec, base_version, upload.columns)
        memory_estimate = upload.finish()
        job = self._queue.submit_job(upload.spec, upload.file, caller, fingerprint, memory_estimate)
        self.on_submit()
        return job

    @requires_role(Role.train)
    async def Train(self, messages: AsyncIterator[tuple[pb.TrainRequest, bytes]], caller: Caller) -> pb.TrainResponse:
        first_request, data = await anext(messages)
        if not first_request.HasField("spec"):
            raise InvalidInput("the first message of a Train call must set spec")
        self._active_upload_count += 1
        try:
            await asyncio.to_thread(self._check_admission, first_request.spec, caller)
            upload = Upload(first_request.spec, self._limits, self._settings.data_dir)
            try:
                if first_request.HasField("chunk"):
                    await _run_to_completion(upload.add_chunk, first_request, data)
                async for request, data in messages:
                    await _run_to_completion(upload.add_chunk, request, data)
                return pb.TrainResponse(job=await _run_to_completion(self._submit_job, upload, caller))
            finally:
                await _run_to_completion(upload.close)
        finally:
            self._active_upload_count -= 1

    def _get_job(self, job_id: str) -> Job:
        job = self._queue.get_job(job_id)
        self._refresh_if_published(job)
        return job

    @requires_role(Role.train)
    def GetJob(self, request: pb.GetJobRequest, caller: Caller) -> pb.GetJobResponse:
        return pb.GetJobResponse(job=self._get_job(request.id))

    @requires_role(Role.train)
    async def WatchJob(self, request: pb.WatchJobRequest, caller: Caller) -> AsyncIterator[pb.WatchJobResponse]:
        last_sent_job = None
        while not self.is_draining:
            job_changed = self._job_changed  # Read before the job, so that no change is missed.
            job = await asyncio.to_thread(self._get_job, request.id)
            if job != last_sent_job:
                last_sent_job = job
                yield pb.WatchJobResponse(job=job)
            if job.state in _TERMINAL_STATES:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(job_changed.wait(), _POLL_SECONDS)
        raise Unavailable("the server is shutting down; the job is not cancelled")

    @requires_role(Role.train)
    def ListJobs(self, request: pb.ListJobsRequest, caller: Caller) -> pb.ListJobsResponse:
        response = self._queue.list_jobs(request)
        self._refresh_if_published(*response.jobs)
        return response

    @requires_role(Role.train)
    def CancelJob(self, request: pb.CancelJobRequest, caller: Caller) -> pb.CancelJobResponse:
        job = self._queue.cancel_job(request.id, caller)
        self._refresh_if_published(job)
        return pb.CancelJobResponse(job=job)
