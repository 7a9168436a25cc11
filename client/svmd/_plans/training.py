"""The client methods that submit training jobs, and the methods of a job handle."""

import sys
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, Unpack

import grpc
import numpy as np

from svmd._connection import Channel, Connection, Plan
from svmd.options import GoalOptions, SearchOptions, TrainOptions, TuneOptions
from svmd.v1 import job_pb2
from svmd.v1 import service_pb2 as pb
from svmd.v1.model_pb2 import Goal
from svmd.wire.errors import create_error
from svmd.wire.options import convert_tags, write_options
from svmd.wire.results import read_job_status, read_search_report, read_version, write_positive_class
from svmd.wire.rows import estimate_size_bytes, iter_batch_slices, write_chunk
from svmd_results import JobStatus, SearchReport, Version
from svmd_table import Csr, Table, as_data_set, get_categorical_columns, is_categorical, normalize_column_name
from svmd_table.errors import DeadlineExceeded, InvalidInput, Unavailable

_BYTES_PER_LABEL = 8  # An int64 or a float64.
_METRICS_WITH_POSITIVE_CLASS = ("f1", "roc_auc")  # A search accepts `positive` only with these.
_THRESHOLD_OPTIONS = {"threshold", "min_precision", "min_recall"}
_COLUMN_TYPE_OPTIONS = ("ignore", "categorical", "numeric", "times", "text")
_PROGRESS_BAR_WIDTH = 24  # In characters, so that the whole line fits a narrow terminal.


@dataclass(frozen=True)
class JobHandle:
    """The base class of `Job` and `AsyncJob`."""

    id: str
    _client: Connection = field(repr=False)


def _build_search(
    grid: Mapping[str, Sequence[Any]] | None = None,
    kernels: Sequence[str] | None = None,
    metric: str | None = None,
    positive: Any = None,
    folds: int | None = None,
    time_budget: float | None = None,
) -> job_pb2.Search:
    search = job_pb2.Search(fill_grid=grid is None, metric=metric, folds=folds, time_budget_seconds=time_budget)
    kernels = kernels.tolist() if isinstance(kernels, np.ndarray) else kernels
    axes = dict(grid or {})
    if kernels:
        axes["kernel"] = kernels
    for name, values in axes.items():
        values = [values] if np.isscalar(values) else list(values)
        if any(isinstance(value, Mapping) for value in values):
            raise InvalidInput(f"grid values must be numbers, strings or None, but {name} has a mapping")
        search.grid[name].extend(value.item() if isinstance(value, np.generic) else value for value in values)
    write_positive_class(search, positive)
    return search


def _build_goal(positive: Any = None, **fields: Any) -> Goal:
    goal = Goal(**fields)
    write_positive_class(goal, positive)
    return goal


def _pop_options(options_type: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Remove the keys of the TypedDict `options_type` from `options`, and return those whose value is not None."""
    popped = {name: options.pop(name, None) for name in options_type.__annotations__}
    return {name: value for name, value in popped.items() if value is not None}


def _split_search_and_goal(search: Mapping[str, Any], goal: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Divide the options of a job that searches: the search gets the metric, and the goal gets any threshold."""
    threshold_options = {name: value for name, value in goal.items() if name in _THRESHOLD_OPTIONS}
    search_options = {name: value for name, value in goal.items() if name not in threshold_options} | dict(search)
    if not threshold_options:
        return search_options, {}
    positive = search_options.get("positive")
    if search_options.get("metric") not in _METRICS_WITH_POSITIVE_CLASS:
        search_options["positive"] = None
    return search_options, threshold_options | {"positive": positive}


def _submit_job(
    client: Connection,
    name: str,
    X: Any,
    y: Any,
    /,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    tags: Mapping[str, str] | None = None,
    deadline: float | None = None,
    request_id: str | None = None,
    like: str | None = None,
    time: str | None = None,
    search: Mapping[str, Any] | None = None,
    **options: Any,
) -> Plan[JobHandle]:
    dataset = as_data_set(X, y, sample_weight, groups)
    rows = dataset.rows
    row_count, column_count = rows.shape
    size_bytes = estimate_size_bytes(rows)
    shape = job_pb2.Shape(
        rows=row_count,
        width=column_count,
        entries=len(rows.data) if isinstance(rows, Csr) else row_count * column_count,
        size_bytes=size_bytes + _BYTES_PER_LABEL * row_count,
    )
    columns_by_type = {}
    for column_type in _COLUMN_TYPE_OPTIONS:
        columns = options.pop(column_type, ())
        columns_by_type[column_type] = [columns] if isinstance(columns, str) else list(map(str, columns))
    categorical_dtype_columns = get_categorical_columns(X)
    declared = [column for column in categorical_dtype_columns if isinstance(rows, Table) and column in rows.columns]
    if not like:  # With `like`, the server adds them after the column types that it inherits.
        assigned_keys = {normalize_column_name(column) for columns in columns_by_type.values() for column in columns}
        columns_by_type["categorical"] += [
            column for column in declared if normalize_column_name(column) not in assigned_keys
        ]
    goal = _pop_options(GoalOptions, options)
    try:
        if search is not None:
            search, goal = _split_search_and_goal(search, goal)
        spec = job_pb2.JobSpec(
            name=name,
            search=None if search is None else _build_search(**search),
            goal=_build_goal(**goal) if goal else None,
            time=time,
            columns=columns_by_type,
            like=like,
            declared_categorical=declared if like else None,
            categorical_labels=y in categorical_dtype_columns if isinstance(y, str) else is_categorical(y),
            tags=convert_tags(tags),
            request_id=request_id or uuid.uuid4().hex,
            deadline_seconds=deadline,
            shape=shape,
        )
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"an argument has the wrong type: {error}") from None
    write_options(spec.options, options)

    def generate_requests() -> Iterator[pb.TrainRequest]:
        yield pb.TrainRequest(spec=spec)
        for batch in iter_batch_slices(rows):
            request = pb.TrainRequest()
            write_chunk(request.chunk, dataset, batch)
            yield request

    response = yield from client._call("Train", generate_requests, size_bytes)
    return JobHandle(response.job.id, client)


def train(client: Connection, /, name: str, X: Any, y: Any = None, **options: Unpack[TrainOptions]) -> Plan[Version]:
    """Train a new version of the model `name`, and wait for it.

    X: a matrix (array, nested list, SciPy sparse) or a table (data frame, list of dicts, dict of columns).
    y: the target of each row or, for a table, the name of the target column. one_class does not need it.

    Example:
        >>> version = client.train("iris", X, y, C=10, probability=True)
    """
    job = yield from _submit_job(client, name, X, y, **options)
    return (yield from wait(job))


def tune(client: Connection, /, name: str, X: Any, y: Any = None, **options: Unpack[TuneOptions]) -> Plan[Version]:
    """Search for hyperparameters by cross-validation, then refit the best candidate as a new version.

    The version's `search` has the scores. Without `grid`, the search covers whichever of C, gamma and scale are not
    specified. For a table, it tries more candidates than `train` does.

    X, y: as in `train`.

    Example:
        >>> version = client.tune("iris", X, y, grid={"C": [1, 10, 100]})
    """
    job_options: dict[str, Any] = dict(options)
    search = _pop_options(SearchOptions, job_options)
    job = yield from _submit_job(client, name, X, y, search=search, **job_options)
    return (yield from wait(job))


def cross_validate(client: Connection, /, X: Any, y: Any = None, **options: Unpack[TuneOptions]) -> Plan[SearchReport]:
    """Evaluate these options, or a `grid` of them, by cross-validation. No model is stored.

    X, y: as in `train`.

    Example:
        >>> report = client.cross_validate(X, y, C=10, folds=3)
    """
    job_options: dict[str, Any] = dict(options)
    search = _pop_options(SearchOptions, job_options)
    search["grid"] = search.get("grid") or {}
    job = yield from _submit_job(client, "", X, y, search=search, **job_options)
    return read_search_report((yield from _wait_for_success(job)).search)


def submit[JobType](
    client: Connection[JobType], /, name: str, X: Any, y: Any = None, **options: Unpack[TrainOptions]
) -> Plan[JobType]:
    """Upload the data and queue a job that trains a new version of the model `name`, without waiting for it.

    X, y: as in `train`.

    Example:
        >>> job = client.submit("iris", X, y, deadline=600)
        >>> version = job.wait()
    """
    job = yield from _submit_job(client, name, X, y, **options)
    return client.job(job.id)


class JobWatcher:
    """Reads a job's updates from a WatchJob stream, and opens a new stream if the connection is lost."""

    def __init__(self, job: JobHandle, timeout: float | None) -> None:
        self._client = job._client
        self._job_id = job.id
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._stream: Any = None
        self._channel: Channel | None = None
        self.finished = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._close_stream()

    def read_update(self) -> Plan[job_pb2.Job]:
        try:
            response = yield from self._read_response()
        except DeadlineExceeded:
            raise DeadlineExceeded(
                f"job {self._job_id} did not finish within the timeout; it is still queued or running on the server"
            ) from None
        self.finished = response.job.state >= job_pb2.JOB_STATE_SUCCEEDED
        return response.job

    def _read_response(self) -> Plan[Any]:
        response = None
        if self._channel is not None:
            try:
                response = yield partial(self._client._read_stream, self._stream)
            except grpc.RpcError as rpc_error:
                error = self._client._convert_error(rpc_error)
                if not isinstance(error, Unavailable):
                    raise error from None
        while not response:
            response = yield from self._client._retry(self._open_stream)
        return response

    def _open_stream(self, channel: Channel) -> Plan[Any]:
        """Open a new stream, and return its first response."""
        self._close_stream()
        timeout = None if self._deadline is None else max(0.001, self._deadline - time.monotonic())
        self._stream = self._client._prepare_call(channel, "WatchJob", pb.WatchJobRequest(id=self._job_id), timeout)()
        self._channel = channel
        channel.active_calls.add(self)
        return (yield partial(self._client._read_stream, self._stream))

    def _close_stream(self) -> None:
        if self._channel is not None:
            self._stream.cancel()
            self._channel.active_calls.discard(self)
            self._stream = self._channel = None


def _draw_progress_bar(status: JobStatus) -> None:
    bar = "#" * (_PROGRESS_BAR_WIDTH * status.done // max(1, status.total))
    kkt_gap = f"  KKT gap {status.kkt_gap:.2g}" if status.kkt_gap else ""
    line = f"{status.stage or status.state:<10}[{bar:<{_PROGRESS_BAR_WIDTH}}] {status.done}/{status.total}{kkt_gap}"
    print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)


def _wait_for_success(job: JobHandle, timeout: float | None = None) -> Plan[job_pb2.Job]:
    """Return the job's message once it has succeeded, or raise its error."""
    show_progress = job._client.progress
    if show_progress is None:
        show_progress = bool(sys.stderr and sys.stderr.isatty())
    try:
        with JobWatcher(job, timeout) as watcher:
            while not watcher.finished:
                message = yield from watcher.read_update()
                if show_progress:
                    _draw_progress_bar(read_job_status(message))
    finally:
        if show_progress:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    if message.state != job_pb2.JOB_STATE_SUCCEEDED:
        location = message.error_place if message.HasField("error_place") else None
        raise create_error(message.error_reason, message.error_message, location=location)
    return message


def status(job: JobHandle, /) -> Plan[JobStatus]:
    """Return the job's current state and progress.

    Example:
        >>> status = job.status()
    """
    return read_job_status((yield from job._client._call("GetJob", pb.GetJobRequest(id=job.id))).job)


def cancel(job: JobHandle, /) -> Plan[JobStatus]:
    """Cancel the job, unless it has already finished.

    Example:
        >>> status = job.cancel()
    """
    return read_job_status((yield from job._client._call("CancelJob", pb.CancelJobRequest(id=job.id))).job)


def wait(job: JobHandle, /, timeout: float | None = None) -> Plan[Version]:
    """Wait for the job to finish, and return the new version.

    Raises the job's error if it failed or was cancelled, or `DeadlineExceeded` after `timeout` seconds.

    Example:
        >>> version = job.wait(timeout=60)
    """
    message = yield from _wait_for_success(job, timeout)
    if not message.HasField("version"):
        raise InvalidInput(f"job {job.id} is a cross-validation, so it created no version")
    return read_version(message.version)
