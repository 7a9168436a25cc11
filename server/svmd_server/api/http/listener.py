"""The HTTP server, which adds authorization, body limits, metrics and error statuses to each route's handler."""

import asyncio
import inspect
import logging
import re
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from aiohttp import web
from google.protobuf import message_factory

from svmd_server.api.auth import Authenticator
from svmd_server.api.http.body_processor import BodyProcessor, Handler, RawBody
from svmd_server.api.http.requests import InferBody
from svmd_server.api.http.responses import encode_json
from svmd_server.api.http.routes import ROUTES, Route, build_openapi_document
from svmd_server.failures import to_service_error
from svmd_server.limits import MB, Limits
from svmd_server.metrics import CALL_ERRORS, CALL_SECONDS
from svmd_server.registry import Caller
from svmd_server.serving import Dispatcher
from svmd_server.settings import Settings, is_dual_stack_wildcard
from svmd_table import errors

Endpoint = Callable[[web.Request], Awaitable[web.Response]]

_ANONYMOUS_CALLER = Caller(name="", is_admin=False)
_LOOPBACK_HOSTS = r"localhost|127(\.\d+){3}|\[::1\]"
_UNSIGNED_INTEGER = re.compile("[0-9]{1,9}")
_JSON_LENGTH_HEADER = "Inference-Header-Content-Length"  # If set, binary inputs follow that many bytes of JSON.
_LISTEN_BACKLOG = 128
_DRAIN_POLL_SECONDS = 0.01
_SHUTDOWN_TIMEOUT_SECONDS = 0.5  # After the drain, for responses to be sent.

# An error gets the status of the first class that it is an instance of.
_ERROR_STATUSES = {
    errors.InvalidInput: HTTPStatus.BAD_REQUEST,
    errors.Unauthenticated: HTTPStatus.UNAUTHORIZED,
    errors.PermissionDenied: HTTPStatus.FORBIDDEN,
    errors.NotFound: HTTPStatus.NOT_FOUND,
    errors.DeadlineExceeded: HTTPStatus.REQUEST_TIMEOUT,
    errors.Conflict: HTTPStatus.CONFLICT,
    errors.Overloaded: HTTPStatus.TOO_MANY_REQUESTS,
    errors.ReplyTooLarge: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    errors.LimitExceeded: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    errors.Unavailable: HTTPStatus.SERVICE_UNAVAILABLE,
    errors.SvmdError: HTTPStatus.INTERNAL_SERVER_ERROR,
}


def _make_response(encoded_json: bytes, status: int = HTTPStatus.OK) -> web.Response:
    return web.Response(body=encoded_json, status=status, content_type="application/json")


def _make_error_response(rpc_name: str, exception: Exception) -> web.Response:
    """Count the error in the metrics, and return a response with its message, reason, row and column."""
    error = to_service_error(exception)
    CALL_ERRORS.labels(rpc_name, error.reason).inc()
    fields: dict[str, Any] = {"error": str(error).encode(errors="replace").decode(), "reason": error.reason}
    if error.location is not None:
        fields |= {"row": error.location.row, "column": error.location.column}
    status = next(status for error_class, status in _ERROR_STATUSES.items() if isinstance(error, error_class))
    response = _make_response(encode_json(fields), status)
    if isinstance(error, errors.Unauthenticated):
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _parse_unsigned_integer(name: str, text: str) -> int:
    if not _UNSIGNED_INTEGER.fullmatch(text):
        raise errors.InvalidInput(f"{name} is {text!r:.40}, but must be an integer from 0 to 999,999,999")
    return int(text)


def _build_request_from_url(route: Route, http_request: web.Request) -> Any:
    fields: dict[str, Any] = dict(http_request.match_info)
    if route.is_paged:
        fields["page_size"] = _parse_unsigned_integer("page_size", http_request.query.get("page_size", "0"))
        fields["page_token"] = http_request.query.get("page_token", "")
    return message_factory.GetMessageClass(route.rpc_descriptor.input_type)(**fields)


def _reject_unknown_path(http_request: web.Request) -> None:
    raise errors.NotFound(
        f"there is no route {http_request.method:.20} {http_request.path!r:.200}; /openapi.json lists the paths"
    )


async def _reject_method(allowed_methods: list[str], http_request: web.Request) -> web.Response:
    message = f"this path accepts {' or '.join(allowed_methods)}, not {http_request.method:.20}"
    response = _make_error_response("other", errors.InvalidInput(message))
    response.set_status(HTTPStatus.METHOD_NOT_ALLOWED)
    response.headers["Allow"] = ", ".join(allowed_methods)
    return response


def _add_route(app: web.Application, method: str, path: str, endpoint: Endpoint) -> None:
    """Add an endpoint to `app`. A GET route also accepts HEAD, and any other method gets status 405."""
    allowed_methods = ["GET", "HEAD"] if method == "GET" else [method]
    resource = app.router.add_resource(path)
    for allowed_method in allowed_methods:
        resource.add_route(allowed_method, endpoint)
    resource.add_route("*", partial(_reject_method, allowed_methods))


def _create_tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(settings.tls_cert, settings.tls_key)
    if settings.tls_client_ca:
        context.load_verify_locations(settings.tls_client_ca)
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # An intermediate CA is a trust anchor, as in gRPC.
    return context


class HttpListener:
    """Serves `ROUTES`, the OpenAPI document and the health probes. `handlers` maps each RPC's name to its handler."""

    def __init__(
        self,
        settings: Settings,
        limits: Limits,
        authenticator: Authenticator,
        handlers: dict[str, Any],
        dispatcher: Dispatcher,
    ) -> None:
        self._settings = settings
        self._limits = limits
        self._authenticator = authenticator
        self._body_processor = BodyProcessor(dispatcher, limits.max_message_bytes)
        self._allowed_hosts = re.compile(rf"({_LOOPBACK_HOSTS}|{re.escape(settings.host)})(:\d+)?", re.IGNORECASE)
        self._buffered_bytes = 0  # Of the bodies of all requests in progress.
        self._active_request_count = 0
        self._is_draining = False

        app = web.Application()
        for route in ROUTES:
            _add_route(app, route.http_method, route.path, self._make_rpc_endpoint(route, handlers[route.rpc_name]))
        openapi_document = build_openapi_document()
        _add_route(app, "GET", "/openapi.json", self._make_public_endpoint(lambda _: openapi_document))
        _add_route(app, "GET", "/livez", self._make_public_endpoint(lambda _: {"live": True}))
        _add_route(app, "GET", "/readyz", self._make_public_endpoint(self._check_readiness))
        app.router.add_route("*", "/{rest:.*}", self._make_public_endpoint(_reject_unknown_path))
        logging.getLogger("aiohttp").setLevel(logging.CRITICAL)  # It would log malformed requests, with their tokens.
        self._runner = web.AppRunner(
            app,
            access_log=None,
            auto_decompress=False,
            handler_cancellation=True,
            keepalive_timeout=settings.stall_seconds,  # This timer runs until a request's headers are complete.
            shutdown_timeout=_SHUTDOWN_TIMEOUT_SECONDS,
        )

    def _make_rpc_endpoint(self, route: Route, handler: Any) -> Endpoint:
        latency = CALL_SECONDS.labels(route.rpc_name)
        is_blocking = not inspect.iscoroutinefunction(handler)

        async def handle_request(http_request: web.Request) -> web.Response:
            start_time = time.perf_counter()
            self._active_request_count += 1
            try:
                if not self._authenticator.requires_token:
                    self._reject_browser_request(http_request)
                header = http_request.headers.get("Authorization", "").encode(errors="replace").decode()
                caller = _ANONYMOUS_CALLER if route.is_public else self._authenticator.authorize(header, handler.role)
                if route.body_class:
                    return await self._handle_post(route, lambda request: handler(request, caller), http_request)
                request = _build_request_from_url(route, http_request)
                call = asyncio.to_thread(handler, request, caller) if is_blocking else handler(request, caller)
                response = await call
                # The Open Inference Protocol reports "not ready" with a 4xx status.
                status = HTTPStatus.OK if getattr(response, "ready", True) else HTTPStatus.BAD_REQUEST
                return _make_response(encode_json(route.convert_response(response)), status)
            except Exception as error:
                return _make_error_response(route.rpc_name, error)
            finally:
                self._active_request_count -= 1
                latency.observe(time.perf_counter() - start_time)

        return handle_request

    def _make_public_endpoint(self, get_json: Callable[[web.Request], Any]) -> Endpoint:
        """Return an endpoint that requires no token and calls no RPC handler."""

        async def handle_request(http_request: web.Request) -> web.Response:
            try:
                if not self._authenticator.requires_token:
                    self._reject_browser_request(http_request)
                return _make_response(encode_json(get_json(http_request)))
            except Exception as error:
                return _make_error_response("other", error)

        return handle_request

    def _reject_browser_request(self, http_request: web.Request) -> None:
        """Protect a server without tokens from web pages, which can reach loopback through the user's browser.

        A browser marks a page's requests with Origin or Sec-Fetch-Site. After DNS rebinding it may send neither, but
        the Host header is then the page's domain.
        """
        headers = http_request.headers
        if "Origin" in headers or headers.get("Sec-Fetch-Site", "none") != "none":
            raise errors.PermissionDenied("requests from web pages are rejected unless the server has --token-file")
        if not self._allowed_hosts.fullmatch(headers.get("Host", "localhost")):
            raise errors.PermissionDenied("the Host header must be localhost unless the server has --token-file")

    def _check_body_size(self, size: int) -> None:
        if size > self._limits.max_message_bytes:
            limit = f"{self._limits.max_message_bytes / MB:,.0f} MB (--max-message-mb)"
            raise errors.LimitExceeded(f"the body exceeds the limit of {limit}; send fewer rows per request")

    async def _read_chunk(self, http_request: web.Request) -> bytes:
        timeout = self._settings.stall_seconds
        try:
            async with asyncio.timeout(timeout):
                return await http_request.content.readany()
        except TimeoutError:
            raise errors.DeadlineExceeded(f"no data was received for {timeout:g} seconds (--stall-seconds)") from None
        except web.RequestPayloadError:
            raise errors.InvalidInput("the body is truncated, or its chunked encoding is malformed") from None

    async def _handle_post(self, route: Route, handler: Handler, http_request: web.Request) -> web.Response:
        """Read and process the body. It counts toward the process's buffer limit until its response is ready."""
        headers = http_request.headers
        self._check_body_size(http_request.content_length or 0)
        if headers.get("Content-Encoding", "identity") != "identity":
            raise errors.InvalidInput("Content-Encoding is not supported; send uncompressed JSON")
        chunks = [http_request.content.read_nowait()]
        size = len(chunks[0])
        self._buffered_bytes += size
        try:
            while not http_request.content.at_eof():
                chunks.append(await self._read_chunk(http_request))
                size += len(chunks[-1])
                self._buffered_bytes += len(chunks[-1])
                self._check_body_size(size)
                if self._buffered_bytes > max(self._limits.max_pending_bytes, size):
                    raise errors.Overloaded("too many large requests are in progress; try again later")
            json_length = size
            if route.body_class is InferBody and _JSON_LENGTH_HEADER in headers:
                json_length = _parse_unsigned_integer(_JSON_LENGTH_HEADER, headers[_JSON_LENGTH_HEADER])
            body = RawBody(chunks, size, json_length)
            return _make_response(await self._body_processor.process(route, handler, body, http_request.match_info))
        finally:
            self._buffered_bytes -= size

    def _check_readiness(self, _: web.Request) -> dict[str, bool]:
        if self._is_draining:
            raise errors.Unavailable("the server is draining")
        return {"ready": True}

    async def start(self) -> None:
        settings = self._settings
        await self._runner.setup()
        assert self._runner.server is not None
        tls_context = _create_tls_context(settings)
        try:
            self._server = await asyncio.get_running_loop().create_server(
                self._runner.server,
                host=None if is_dual_stack_wildcard(settings.host) else settings.host.strip("[]"),
                port=settings.http_port,
                backlog=_LISTEN_BACKLOG,
                reuse_port=settings.processes > 1,
                ssl=tls_context,
                ssl_handshake_timeout=settings.stall_seconds if tls_context else None,
            )
        except OSError as error:
            message = f"HTTP port {settings.http_port}: {error.strerror}; set another port with --http-port"
            raise errors.Conflict(message) from None

    def report_draining(self) -> None:
        """Make all later readiness probes fail."""
        self._is_draining = True

    async def stop(self) -> None:
        """Stop accepting connections, and wait up to `drain_seconds` for the requests in progress."""
        self._server.close()
        with suppress(TimeoutError):  # aiohttp's shutdown would drop the rest of a body that is still being received.
            async with asyncio.timeout(self._settings.drain_seconds):
                while self._active_request_count:
                    await asyncio.sleep(_DRAIN_POLL_SECONDS)
        await self._runner.cleanup()
