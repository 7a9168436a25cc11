"""The durable job queue. A server holds a lease on each job that it runs, and only the holder can report a result."""

import time
import uuid
from collections.abc import Callable
from typing import IO, Any

import sqlalchemy as sa
import structlog

from svmd.v1 import service_pb2 as pb
from svmd.v1.data_pb2 import Place
from svmd.v1.job_pb2 import (
    JOB_STATE_CANCELLED,
    JOB_STATE_FAILED,
    JOB_STATE_QUEUED,
    JOB_STATE_RUNNING,
    JOB_STATE_SUCCEEDED,
    Job,
    JobSpec,
    JobState,
    Progress,
)
from svmd.wire.options import read_options
from svmd_server.jobs.messages import JobClaim, MemoryEstimate
from svmd_server.limits import Limits
from svmd_server.metrics import JOBS, JOBS_FINISHED
from svmd_server.registry import (
    Caller,
    RequestIdentity,
    StatementRunner,
    Store,
    WriteTransaction,
    check_id,
    check_name,
    versions,
)
from svmd_server.registry import jobs_table as jobs
from svmd_server.settings import Settings
from svmd_table.errors import (
    Conflict,
    DeadlineExceeded,
    JobCancelled,
    JobFailed,
    NotFound,
    Overloaded,
    PermissionDenied,
    StorageFull,
    SvmdError,
    Unavailable,
)

log = structlog.get_logger()
_MAX_ATTEMPTS = 3
_ACTIVE_STATES = (JOB_STATE_QUEUED, JOB_STATE_RUNNING)


def _format_state(state: int) -> str:
    return JobState.Name(state).removeprefix("JOB_STATE_").lower()


def _read_job_row(execute: StatementRunner, job_id: str) -> Any:
    rows = list(execute(sa.select(jobs).where(jobs.c.id == check_id(job_id, "a job's id"))))
    if not rows:
        raise NotFound(f"there is no job {job_id}")
    return rows[0]


def _read_leased_row(transaction: WriteTransaction, claim: JobClaim) -> Any:
    """Return the job's row, or None if `claim` no longer holds its lease."""
    row = _read_job_row(transaction.execute, claim.id)
    return row if row.lease == claim.lease else None


class JobQueue:
    """One server's interface to the `jobs` table. Leases and deadlines use the database's clock."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._database = store.database
        self._settings = settings
        self._local_leases: set[str] = set()  # The leases of the attempts that this server is running.
        self._grace_period_end = 0.0  # This server expires no lease before this time.monotonic() value.

    def get_job(self, job_id: str) -> Job:
        return Job.FromString(_read_job_row(self._database.read, job_id).info)

    def list_jobs(self, request: pb.ListJobsRequest) -> pb.ListJobsResponse:
        """Return one page of jobs, newest first, without their search reports and version details."""
        query = sa.select(jobs.c.clock, jobs.c.info)
        query = query.where(jobs.c.name == check_name(request.name)) if request.name else query
        rows, token = self._database.read_page(query, jobs.c.clock, request, descending=True)
        response = pb.ListJobsResponse(jobs=[Job.FromString(row.info) for row in rows], next_page_token=token)
        for job in response.jobs:
            job.ClearField("search")
            if job.HasField("version"):
                job.version.CopyFrom(type(job.version)(name=job.name, version=job.version.version))
        return response

    def find_job_by_request_id(self, spec: JobSpec, caller: Caller, fingerprint: str | None = None) -> Job | None:
        """Return the job that `spec.request_id` already created. Raises `Conflict` if that was a different request.

        Computing the `fingerprint` requires all of the request's data. Without it, only the specs are compared.
        """
        identity = RequestIdentity(spec.request_id, fingerprint)
        response = self._database.find_stored_response(pb.TrainResponse, caller, identity)
        if not response:
            return None
        row = _read_job_row(self._database.read, response.job.id)
        stored = JobSpec.FromString(row.spec)  # Its shape is filled in, as are the options inherited through `like`.
        stored_options = read_options(stored.options)
        options = (stored_options if spec.like else {}) | read_options(spec.options)
        comparisons = {
            "model": (spec.name, spec.like) == (stored.name, stored.like),
            "shape": spec.shape.rows in (0, stored.shape.rows) and spec.shape.width in (0, stored.shape.width),
            "choice of columns": bool(spec.like) or spec.columns == stored.columns,
            "goal": bool(spec.like) or (spec.goal, spec.time) == (stored.goal, stored.time),
            "set of options": spec.search == stored.search and options == stored_options,
        }
        for description, is_equal in comparisons.items():
            if not is_equal:
                raise Conflict(f"this request_id has already created the job {row.id}, for another {description}")
        return Job.FromString(row.info)

    def check_capacity(self, upload_count: int, transaction: WriteTransaction | None = None) -> None:
        """Raise `Overloaded` if the queued jobs, plus `upload_count` uploads in progress, fill the queue."""
        execute = transaction.execute if transaction else self._database.read
        ((queued_count,),) = execute(sa.select(sa.func.count()).where(jobs.c.state == JOB_STATE_QUEUED))
        capacity = self._settings.max_queued_jobs
        if queued_count + upload_count >= capacity:
            raise Overloaded(f"{capacity} jobs are already queued (--max-queued-jobs); try again later")

    def submit_job(
        self, spec: JobSpec, upload: bytes | IO[bytes], caller: Caller, fingerprint: str, estimate: MemoryEstimate
    ) -> Job:
        """Store `upload` in the blob store, and queue its job."""

        def insert_job(transaction: WriteTransaction) -> pb.TrainResponse:
            self.check_capacity(0, transaction)
            job = Job(id=uuid.uuid4().hex[:20], name=spec.name, state=JOB_STATE_QUEUED, submitter=caller.name)
            job.create_time.GetCurrentTime()
            transaction.execute(
                jobs.insert().values(
                    id=job.id,
                    clock=transaction.clock,
                    name=job.name,
                    state=job.state,
                    spec=spec.SerializeToString(),
                    info=job.SerializeToString(),
                    blob=upload_key,
                    memory_estimate=estimate._asdict(),
                    deadline=transaction.now + spec.deadline_seconds if spec.deadline_seconds else None,
                )
            )
            self._store.commit_blob(transaction, upload_key)
            log.info("job queued", job=job.id, model=job.name, submitter=caller.name)
            return pb.TrainResponse(job=job)

        identity = RequestIdentity(spec.request_id, fingerprint)
        with self._store.stage_blob(upload, "upload") as upload_key:
            return self._database.run_idempotent(pb.TrainResponse, caller, identity, insert_job).job

    def _save_job(self, transaction: WriteTransaction, job: Job, lease: str | None = None) -> None:
        lease_ends = transaction.now + self._settings.lease_seconds
        update = jobs.update().where(jobs.c.id == job.id)
        transaction.execute(
            update.values(state=job.state, info=job.SerializeToString(), lease=lease, lease_ends=lease_ends)
        )

    def _finalize_job(self, transaction: WriteTransaction, row: Any, job: Job, error: SvmdError | None) -> None:
        """Move the job to the terminal state that `error` implies, and discard its upload."""
        job.state = JOB_STATE_SUCCEEDED
        if error:
            job.state = JOB_STATE_CANCELLED if isinstance(error, JobCancelled) else JOB_STATE_FAILED
            job.error_reason = error.reason
            job.error_message = str(error)
            if error.location is not None:
                job.error_place.CopyFrom(Place(**error.location._asdict()))
        job.finish_time.GetCurrentTime()
        self._save_job(transaction, job)
        transaction.execute(jobs.update().where(jobs.c.id == job.id).values(blob=None))
        self._store.discard_blobs(transaction, [row.blob])
        state = _format_state(job.state)
        JOBS_FINISHED.labels(state).inc()
        log.info(f"job {state}", job=job.id, model=job.name, version=job.version.version, reason=job.error_reason)

    def cancel_job(self, job_id: str, caller: Caller) -> Job:
        with self._database.write() as transaction:
            row = _read_job_row(transaction.execute, job_id)
            job = Job.FromString(row.info)
            if not caller.is_admin and caller.name != job.submitter:
                raise PermissionDenied("only an admin token may cancel another token's job")
            if job.state in _ACTIVE_STATES:
                self._finalize_job(transaction, row, job, JobCancelled(f"job {job.id} was cancelled"))
        return job

    def _requeue_or_fail(self, transaction: WriteTransaction, row: Any, job: Job, cause: str) -> None:
        if job.attempts >= _MAX_ATTEMPTS:
            error = JobFailed(f"the job was attempted {job.attempts} times; in the last attempt, {cause}")
            self._finalize_job(transaction, row, job, error)
        else:
            job.state = JOB_STATE_QUEUED
            job.ClearField("progress")
            self._save_job(transaction, job)
            log.warning("job queued again", job=job.id, cause=cause)

    def _count_active_jobs(self) -> int:
        """Return the number of queued and running jobs, and update their gauges."""
        query = sa.select(jobs.c.state, sa.func.count()).where(jobs.c.state.in_(_ACTIVE_STATES)).group_by(jobs.c.state)
        counts = dict(self._database.read(query))
        for state in _ACTIVE_STATES:
            JOBS.labels(_format_state(state)).set(counts.get(state, 0))
        return sum(counts.values())

    def _select_expired_jobs(self, now: float | sa.ColumnElement[float]) -> Any:
        """Return the query for active jobs whose deadline or lease has expired."""
        # This server's attempts are known to be alive, even if it was paused and could not renew their leases.
        is_remote = jobs.c.lease.not_in(list(self._local_leases))
        has_expired_lease = (jobs.c.state == JOB_STATE_RUNNING) & (jobs.c.lease_ends < now) & is_remote
        return sa.select(jobs).where(jobs.c.state.in_(_ACTIVE_STATES), has_expired_lease | (jobs.c.deadline < now))

    def _update_expired_jobs(self, transaction: WriteTransaction) -> None:
        for row in transaction.execute(self._select_expired_jobs(transaction.now)).all():
            job = Job.FromString(row.info)
            if row.deadline and row.deadline < transaction.now:
                error = DeadlineExceeded(f"job {job.id} did not finish by its deadline")
                self._finalize_job(transaction, row, job, error)
            elif time.monotonic() >= self._grace_period_end:
                self._requeue_or_fail(transaction, row, job, "its server stopped")

    def expire_jobs(self) -> None:
        """Fail the jobs that are past their deadline, and requeue those whose lease has expired."""
        try:
            if self._count_active_jobs() and self._database.read(self._select_expired_jobs(self._database.now)):
                with self._database.write() as transaction:
                    self._update_expired_jobs(transaction)
        except Unavailable, StorageFull:
            # The other servers cannot renew their leases either, so they get a grace period after the outage.
            self._grace_period_end = time.monotonic() + self._settings.lease_seconds
            raise

    def _read_estimate(self, row: Any) -> MemoryEstimate:
        if row.memory_estimate is None:  # Such a job reserves the whole limit, so that it runs alone.
            return MemoryEstimate.from_peak(Limits(self._settings).max_job_bytes)
        return MemoryEstimate(**row.memory_estimate)

    def claim_job(self, can_admit: Callable[[int], bool]) -> JobClaim | None:
        """Claim the oldest queued job if `can_admit` accepts its peak memory. Later jobs do not overtake it.

        The jobs of one model run sequentially, so its versions are numbered in submission order.
        """
        running = sa.select(jobs.c.name).where(jobs.c.state == JOB_STATE_RUNNING, jobs.c.name != "").correlate(None)
        query = (
            sa.select(jobs)
            .where(jobs.c.state == JOB_STATE_QUEUED, jobs.c.name.not_in(running))
            .order_by(jobs.c.clock)
            .limit(1)
        )
        if not any(can_admit(self._read_estimate(row).peak_bytes) for row in self._database.read(query)):
            return None
        lease = f"{uuid.uuid4().hex}.model"
        self._local_leases.add(lease)  # Before the row is updated, because the process may be paused at any point.
        claim = None
        try:
            claim = self._acquire_lease(query, lease, can_admit)
        finally:
            if claim is None:
                self._local_leases.discard(lease)
        return claim

    def _acquire_lease(self, query: Any, lease: str, can_admit: Callable[[int], bool]) -> JobClaim | None:
        with self._database.write() as transaction:
            row = transaction.execute(query).first()
            if row is None or not can_admit(self._read_estimate(row).peak_bytes):
                return None
            job = Job.FromString(row.info)
            job.state = JOB_STATE_RUNNING
            job.attempts += 1
            self._save_job(transaction, job, lease)
            self._store.reserve_blob(transaction, lease)
        log.info("job started", job=job.id)
        return JobClaim(row.id, lease, row.spec, row.blob, self._read_estimate(row))

    def drop_claim(self, claim: JobClaim) -> None:
        """Record that this server has stopped working on `claim`. If it has no outcome, its lease will expire."""
        self._local_leases.discard(claim.lease)
        self._store.cancel_reservation(claim.lease)

    def renew_lease(self, claim: JobClaim, progress: Progress) -> bool:
        """Extend the lease and store `progress`. Return False if the job was cancelled, timed out or reassigned."""
        with self._database.write() as transaction:
            if (row := _read_leased_row(transaction, claim)) is None:
                return False
            job = Job.FromString(row.info)
            job.progress.CopyFrom(progress)
            self._save_job(transaction, job, claim.lease)
            self._store.reserve_blob(transaction, claim.lease)
        return True

    def release_job(self, claim: JobClaim, cause: str, counts_as_attempt: bool) -> None:
        """Return an interrupted job to the queue, or fail it if it has no attempts left."""
        with self._database.write() as transaction:
            if (row := _read_leased_row(transaction, claim)) is None:
                return
            job = Job.FromString(row.info)
            if not counts_as_attempt:
                job.attempts -= 1
            self._requeue_or_fail(transaction, row, job, cause)

    def _publish_version(self, transaction: WriteTransaction, job: Job, claim: JobClaim) -> None:
        job.version.name = job.name
        job.version.submitter = job.submitter
        job.version.job_id = job.id
        # The blob's grace period may have ended, but a running job's model is never collected.
        self._store.reserve_blob(transaction, claim.lease)
        versions.publish_version(self._store, transaction, job.version, claim.lease)

    def finish_job(self, claim: JobClaim, result: Job | SvmdError) -> None:
        """Record the job's error or result. If the result has a version, publish it in the same transaction."""
        with self._database.write() as transaction:
            if (row := _read_leased_row(transaction, claim)) is None:
                return
            job = Job.FromString(row.info)
            if isinstance(result, SvmdError):
                self._finalize_job(transaction, row, job, result)
                return
            job.MergeFrom(result)
            if job.HasField("version"):
                self._publish_version(transaction, job, claim)
            self._finalize_job(transaction, row, job, None)
