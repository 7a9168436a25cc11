"""The blocking and asyncio clients. Each of their methods runs the plan of the same name in `svmd._plans`."""

import asyncio
import inspect
import re
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import suppress
from typing import Any, Concatenate, Self, TypeVar, get_args

import grpc

from svmd import _connection
from svmd._connection import MAX_LIVENESS_TIMEOUT_SECONDS, Connection, Plan
from svmd._plans import prediction, registry, training
from svmd.options import get_option_specs
from svmd.wire.results import read_job_status
from svmd_results import JobStatus

KEYWORDS_HEADING = "Keywords:"

_NO_RESPONSE_CODES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
_METHOD_CALL_IN_EXAMPLE = re.compile(r"\b(?=(?:client|job)\.\w+\()")


def _run_blocking[T](plan: Plan[T]) -> T:
    try:
        step = next(plan)
        while True:
            try:
                result = step() if callable(step) else time.sleep(step)  # type: ignore[func-returns-value]
            except BaseException as error:
                step = plan.throw(error)
            else:
                step = plan.send(result)
    except StopIteration as stop:
        return stop.value


async def _run_async[T](plan: Plan[T]) -> T:
    try:
        step = next(plan)
        while True:
            try:
                result = await (step() if callable(step) else asyncio.sleep(step))
            except BaseException as error:
                step = plan.throw(error)
            else:
                step = plan.send(result)
    except StopIteration as stop:
        return stop.value


def _copy_documentation(method: Any, plan_function: Callable[..., Any]) -> None:
    """Give `method` the name, signature and docstring of `plan_function`, for `help()` and notebooks.

    Type checkers expand `**options: Unpack[...]`, but `help()` does not, so each option is added as a parameter.
    """
    is_async = inspect.iscoroutinefunction(method)
    signature = inspect.signature(plan_function)
    receiver, *parameters = signature.parameters.values()
    docstring = inspect.cleandoc(plan_function.__doc__ or "")
    if parameters and parameters[-1].kind is inspect.Parameter.VAR_KEYWORD:
        specs = get_option_specs(*get_args(parameters.pop().annotation))
        parameters += [
            inspect.Parameter(spec.name, inspect.Parameter.KEYWORD_ONLY, default=..., annotation=spec.annotation)
            for spec in specs
        ]
        docstring += f"\n\n{KEYWORDS_HEADING}" + "".join(f"\n    {spec.name}: {spec.description}" for spec in specs)
    (result_type,) = get_args(signature.return_annotation)
    if isinstance(result_type, TypeVar):  # `submit` returns the client's own type of job.
        result_type = AsyncJob if is_async else Job
    receiver = receiver.replace(name="self", annotation=inspect.Parameter.empty)
    method.__signature__ = inspect.Signature([receiver, *parameters], return_annotation=result_type)
    method.__name__ = method.__qualname__ = plan_function.__name__
    method.__doc__ = _METHOD_CALL_IN_EXAMPLE.sub("await ", docstring) if is_async else docstring
    method.__wrapped__ = plan_function


def _as_blocking[Receiver, **P, T](
    plan_function: Callable[Concatenate[Receiver, P], Plan[T]],
) -> Callable[Concatenate[Receiver, P], T]:
    def call(self: Receiver, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _run_blocking(plan_function(self, *args, **kwargs))

    _copy_documentation(call, plan_function)
    return call


def _as_async[Receiver, **P, T](
    plan_function: Callable[Concatenate[Receiver, P], Plan[T]],
) -> Callable[Concatenate[Receiver, P], Coroutine[Any, Any, T]]:
    async def call(self: Receiver, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _run_async(plan_function(self, *args, **kwargs))

    _copy_documentation(call, plan_function)
    return call


class Job(training.JobHandle):
    """A handle to a job on the server. The job keeps running even if the handle is discarded."""

    status = _as_blocking(training.status)
    cancel = _as_blocking(training.cancel)
    wait = _as_blocking(training.wait)

    def watch(self, timeout: float | None = None) -> Iterator[JobStatus]:
        """Yield the current status and then each change, until the job finishes. It reconnects automatically.

        Example:
            >>> states = [status.state for status in job.watch()]
        """
        with training.JobWatcher(self, timeout) as watcher:
            while not watcher.finished:
                yield read_job_status(_run_blocking(watcher.read_update()))


class AsyncJob(training.JobHandle):
    """The asyncio version of `Job`."""

    status = _as_async(training.status)
    cancel = _as_async(training.cancel)
    wait = _as_async(training.wait)

    async def watch(self, timeout: float | None = None) -> AsyncIterator[JobStatus]:
        """Yield the same statuses as `Job.watch`.

        Example:
            >>> states = [status.state async for status in job.watch()]
        """
        with training.JobWatcher(self, timeout) as watcher:
            while not watcher.finished:
                yield read_job_status(await _run_async(watcher.read_update()))


def _connect_blocking(channel: grpc.Channel) -> Callable[[], bool]:
    """Connect with a health check, whatever its result. A blocking channel has no public method to get its state."""
    check: Any = channel.unary_unary("/grpc.health.v1.Health/Check")
    call = check.future(b"", wait_for_ready=True, timeout=MAX_LIVENESS_TIMEOUT_SECONDS)
    return lambda: call.done() and call.code() not in _NO_RESPONSE_CODES


class Client(Connection[Job]):
    """A thread-safe connection to svmd. A call that fails raises a `SvmdError`.

    Example:
        >>> with Client("127.0.0.1:50051") as client:
        ...     models = client.models()
    """

    _grpc_module = grpc
    _job_type = Job
    _read_stream = staticmethod(lambda stream: next(stream, None))
    _upload = staticmethod(lambda stub_method, messages, **kwargs: stub_method(messages, **kwargs))
    _connect = staticmethod(_connect_blocking)

    train = _as_blocking(training.train)
    tune = _as_blocking(training.tune)
    cross_validate = _as_blocking(training.cross_validate)
    submit = _as_blocking(training.submit)
    predict = _as_blocking(prediction.predict)
    predict_proba = _as_blocking(prediction.predict_proba)
    decision_function = _as_blocking(prediction.decision_function)
    infer = _as_blocking(prediction.infer)
    evaluate = _as_blocking(prediction.evaluate)
    explain = _as_blocking(prediction.explain)
    drift = _as_blocking(prediction.drift)
    models = _as_blocking(registry.models)
    versions = _as_blocking(registry.versions)
    describe = _as_blocking(registry.describe)
    jobs = _as_blocking(registry.jobs)
    promote = _as_blocking(registry.promote)
    set_alias = _as_blocking(registry.set_alias)
    rollback = _as_blocking(registry.rollback)
    remove_alias = _as_blocking(registry.remove_alias)
    history = _as_blocking(registry.history)
    export_model = _as_blocking(registry.export_model)
    import_model = _as_blocking(registry.import_model)
    delete = _as_blocking(registry.delete)
    prune = _as_blocking(registry.prune)
    close = _as_blocking(_connection.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()


def _connect_async(channel: grpc.aio.Channel) -> Callable[[], bool]:
    channel.get_state(try_to_connect=True)
    return lambda: channel.get_state() == grpc.ChannelConnectivity.READY


async def _write_messages(call: Any, messages: Iterator[Any]) -> None:
    """Send the messages of an upload. A failed write means that the call has ended, and its status has the reason."""
    with suppress(grpc.RpcError, grpc.aio.InternalError, asyncio.InvalidStateError):
        for message in messages:
            await call.write(message)
        await call.done_writing()


async def _upload_async(stub_method: Any, messages: Iterator[Any], **kwargs: Any) -> Any:
    """Make a client-streaming call and return its response.

    When the server rejects an upload, the pending write fails, and gRPC then replaces the server's status with
    "Internal error from Core" (grpc/grpc#36066). The writer is therefore cancelled as soon as a status arrives.
    """
    call = stub_method(**kwargs)
    writer = asyncio.create_task(_write_messages(call, messages))
    call.add_done_callback(lambda _: writer.cancel())
    try:
        await asyncio.wait([writer])
        if not writer.cancelled():
            writer.result()  # Raises if a message could not be built.
        return await call
    finally:
        call.cancel()


class AsyncClient(Connection[AsyncJob]):
    """The asyncio version of `Client`. Create it inside the event loop that will use it.

    Example:
        >>> async with AsyncClient("127.0.0.1:50051") as client:
        ...     models = await client.models()
    """

    _grpc_module = grpc.aio
    _job_type = AsyncJob
    _read_stream = staticmethod(lambda stream: stream.read())
    _upload = staticmethod(_upload_async)
    _connect = staticmethod(_connect_async)

    train = _as_async(training.train)
    tune = _as_async(training.tune)
    cross_validate = _as_async(training.cross_validate)
    submit = _as_async(training.submit)
    predict = _as_async(prediction.predict)
    predict_proba = _as_async(prediction.predict_proba)
    decision_function = _as_async(prediction.decision_function)
    infer = _as_async(prediction.infer)
    evaluate = _as_async(prediction.evaluate)
    explain = _as_async(prediction.explain)
    drift = _as_async(prediction.drift)
    models = _as_async(registry.models)
    versions = _as_async(registry.versions)
    describe = _as_async(registry.describe)
    jobs = _as_async(registry.jobs)
    promote = _as_async(registry.promote)
    set_alias = _as_async(registry.set_alias)
    rollback = _as_async(registry.rollback)
    remove_alias = _as_async(registry.remove_alias)
    history = _as_async(registry.history)
    export_model = _as_async(registry.export_model)
    import_model = _as_async(registry.import_model)
    delete = _as_async(registry.delete)
    prune = _as_async(registry.prune)
    close = _as_async(_connection.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: Any) -> None:
        await self.close()
