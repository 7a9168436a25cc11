"""The gRPC transport, which adds authorization, request parsing, metrics and error statuses to each handler."""

import asyncio
import inspect
import itertools
import time
from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2
from grpc_status import rpc_status

from svmd.v1.data_pb2 import Place
from svmd.wire import MIN_KEEPALIVE_MS
from svmd.wire.errors import LOCATION_KEY, REASON_KEY, get_status_code
from svmd_server.api.auth import Authenticator, Role, requires_role
from svmd_server.api.handlers import SERVICES, collect_handlers
from svmd_server.api.inference_protocol import INFERENCE_POOL
from svmd_server.failures import to_service_error
from svmd_server.limits import Limits
from svmd_server.metrics import CALL_ERRORS, CALL_SECONDS
from svmd_server.registry import Caller
from svmd_server.settings import Settings, format_address
from svmd_table.errors import Conflict, DeadlineExceeded, InvalidInput

AUTHENTICATED_SERVICES = [*SERVICES, reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]]
_HEALTH_SERVICE = health_pb2.DESCRIPTOR.services_by_name["Health"]
_KEEPALIVE_MS = 60_000  # The interval between pings to an idle client, which detect dead connections.
# An error's message and column name are each sent twice in the metadata, escaped, and clients reject over 8 KB.
_MAX_ERROR_MESSAGE_BYTES = 1200
_MAX_COLUMN_NAME_LENGTH = 128


def _parse_request(request_class: Any, data: bytes | None) -> Any:
    try:
        return request_class.FromString(data or b"")
    except DecodeError:
        raise InvalidInput(f"the request is not a valid {request_class.DESCRIPTOR.name} message") from None


async def _read_stream(request_class: Any, context: Any, stall_seconds: float) -> AsyncIterator[tuple[Any, bytes]]:
    """Yield each message of a client-streaming call, with its serialized bytes."""
    for message_count in itertools.count():
        try:
            async with asyncio.timeout(stall_seconds):
                data = await context.read()
        except TimeoutError:
            raise DeadlineExceeded(f"no message was received for {stall_seconds:g} seconds (--stall-seconds)") from None
        if data is grpc.aio.EOF:
            if not message_count:
                raise InvalidInput("the request stream is empty")
            return
        yield _parse_request(request_class, data), data


async def _read_upload(request_class: Any, context: Any, stall_seconds: float) -> AsyncIterator[tuple[Any, bytes]]:
    """Yield the same as `_read_stream`, but raise CancelledError if the stream was aborted rather than closed.

    gRPC reports both as EOF, and cancels the handler only later. Sending the response headers distinguishes them,
    because it fails on an aborted stream.
    """
    async for message in _read_stream(request_class, context, stall_seconds):
        yield message
    try:
        await context.send_initial_metadata(())
    except grpc.aio.InternalError:
        raise asyncio.CancelledError from None


def _to_header_value(message: str) -> str:
    """Truncate an error message, and make it a valid HTTP/2 header value.

    HTTP/2 forbids a leading or trailing space (RFC 9113, 8.2.1). gRPC escapes all other whitespace, and Node drops
    such a header. A leading space is replaced rather than stripped, because an error's location has character offsets.
    """
    text = message.encode(errors="replace")[:_MAX_ERROR_MESSAGE_BYTES].decode(errors="ignore").rstrip(" ")
    return "\N{NO-BREAK SPACE}" + text[1:] if text.startswith(" ") else text


async def _abort_call(context: Any, method_name: str, exception: Exception) -> None:
    """Count the error in the metrics, and end the call with its status code, reason, row and column."""
    error = to_service_error(exception)
    CALL_ERRORS.labels(method_name, error.reason).inc()
    status = status_pb2.Status(code=get_status_code(error).value[0], message=_to_header_value(str(error)))
    error_info = error_details_pb2.ErrorInfo(reason=error.reason, domain="svmd")
    svmd_trailers: list[tuple[str, str | bytes]] = [(REASON_KEY, error.reason)]
    if error.location is not None:
        location = Place(**error.location._asdict())
        location.column = location.column[:_MAX_COLUMN_NAME_LENGTH]
        error_info.metadata.update(row=str(location.row), column=location.column)
        svmd_trailers.append((LOCATION_KEY, location.SerializeToString()))
    status.details.add().Pack(error_info)
    code, details, trailers = rpc_status.to_status(status)
    await context.abort(code, details, (*trailers, *svmd_trailers))


def _get_authorization_header(context: Any) -> str:
    return next((value for key, value in context.invocation_metadata() if key == "authorization"), "")


def _serialize_response(response: Any) -> bytes:
    return response if isinstance(response, bytes) else response.SerializeToString()


def _wrap_handler(method: Any, handler: Any, authenticator: Authenticator, stall_seconds: float) -> Any:
    """Return a `grpc.RpcMethodHandler` that serves the method descriptor `method` by calling `handler`."""
    request_class = message_factory.GetMessageClass(method.input_type)
    role = handler.role
    is_upload = method.client_streaming
    is_blocking = not inspect.iscoroutinefunction(handler)
    latency = CALL_SECONDS.labels(method.name)

    async def send_response(data: Any, context: Any) -> Any:
        start_time = time.perf_counter()
        try:
            header = _get_authorization_header(context) if authenticator.requires_token else ""
            caller = authenticator.authorize(header, role)
            if is_upload:
                request = _read_upload(request_class, context, stall_seconds)
            else:
                request = _parse_request(request_class, data)
            if is_blocking:
                return await asyncio.to_thread(handler, request, caller)
            return await handler(request, caller)
        except Exception as error:
            await _abort_call(context, method.name, error)
        finally:
            latency.observe(time.perf_counter() - start_time)

    async def stream_responses(data: Any, context: Any) -> AsyncIterator[Any]:
        with latency.time():
            try:
                caller = authenticator.authorize(_get_authorization_header(context), role)
                if is_upload:
                    request = _read_stream(request_class, context, stall_seconds)
                else:
                    request = _parse_request(request_class, data)
                async for response in handler(request, caller):
                    yield response
            except Exception as error:
                await _abort_call(context, method.name, error)

    wrap: Any
    if method.server_streaming:
        wrap = grpc.stream_stream_rpc_method_handler if is_upload else grpc.unary_stream_rpc_method_handler
        return wrap(stream_responses, response_serializer=_serialize_response)
    wrap = grpc.stream_unary_rpc_method_handler if is_upload else grpc.unary_unary_rpc_method_handler
    return wrap(send_response, response_serializer=_serialize_response)


def _add_to_inference_pool(file: Any) -> None:
    """Copy a file descriptor and its dependencies into `INFERENCE_POOL`, because reflection reads a single pool."""
    for dependency in file.dependencies:
        _add_to_inference_pool(dependency)
    INFERENCE_POOL.Add(descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb))


class _ReflectionHandlers:
    """Server reflection for `services`. Unlike gRPC's stock servicer, it requires a token."""

    def __init__(self, services: list[Any]) -> None:
        for service in services:
            _add_to_inference_pool(service.file)
        self._servicer = reflection.aio.ReflectionServicer([service.full_name for service in services], INFERENCE_POOL)

    @requires_role(Role.predict)
    def ServerReflectionInfo(self, messages: AsyncIterator[tuple[Any, bytes]], caller: Caller) -> Any:
        return self._servicer.ServerReflectionInfo((message async for message, _ in messages), None)


def _create_server(settings: Settings, limits: Limits) -> Any:
    """Return a gRPC server that is bound to its port."""
    options = {
        "grpc.so_reuseport": int(settings.processes > 1),
        "grpc.max_receive_message_length": limits.max_message_bytes,
        "grpc.keepalive_time_ms": _KEEPALIVE_MS,
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.min_ping_interval_without_data_ms": MIN_KEEPALIVE_MS // 3,  # Allows for network jitter.
    }
    server = grpc.aio.server(options=list(options.items()))
    address = format_address(settings.host, settings.port)
    try:
        if settings.tls_cert and settings.tls_key:
            client_ca = settings.tls_client_ca.read_bytes() if settings.tls_client_ca else None
            key_pair = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
            server.add_secure_port(address, grpc.ssl_server_credentials([key_pair], client_ca, client_ca is not None))
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        cause = "the port is in use"
        if settings.tls_cert:
            cause += ", or the TLS files are not a matching PEM pair"
        raise Conflict(f"cannot listen on {address}: {cause}") from None
    return server


class GrpcListener:
    """Serves svmd's API, the Open Inference Protocol, reflection and health checks on one port.

    `handlers` maps the name of each RPC in `SERVICES` to its handler.
    """

    def __init__(
        self, settings: Settings, limits: Limits, authenticator: Authenticator, handlers: dict[str, Any]
    ) -> None:
        self._server = _create_server(settings, limits)
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        handlers = handlers | collect_handlers(_ReflectionHandlers([*AUTHENTICATED_SERVICES, _HEALTH_SERVICE]))
        for service in AUTHENTICATED_SERVICES:
            methods = {
                method.name: _wrap_handler(method, handlers[method.name], authenticator, settings.stall_seconds)
                for method in service.methods
            }
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.full_name, methods)])

    async def start(self) -> None:
        for service in AUTHENTICATED_SERVICES:
            await self._health.set(service.full_name, health_pb2.HealthCheckResponse.SERVING)
        await self._server.start()

    async def report_draining(self) -> None:
        """Make all later health checks report NOT_SERVING."""
        await self._health.enter_graceful_shutdown()

    async def stop(self, drain_seconds: float) -> None:
        """Reject new calls, and wait up to `drain_seconds` for those in progress."""
        await self._server.stop(drain_seconds)
