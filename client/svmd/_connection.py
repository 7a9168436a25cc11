"""Channels, deadlines and retries, shared by both clients.

The SDK's logic is written once, as generators called plans, which perform no I/O. A plan yields steps. A step is either
a function to call or a number of seconds to sleep, and the plan receives its result. `Client` blocks on each step, and
`AsyncClient` awaits it.
"""

import ipaddress
import itertools
import json
import math
import os
import random
import threading
import time
import uuid
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from svmd.v1.data_pb2 import Place
from svmd.v1.service_pb2_grpc import SvmdServiceStub
from svmd.wire import MIN_KEEPALIVE_MS
from svmd.wire.errors import LOCATION_KEY, REASON_KEY, create_error
from svmd_table.errors import InvalidInput, SvmdError, Unavailable

type Plan[T] = Generator[Callable[[], Any] | float, Any, T]
# Starts connecting a channel, and returns a function that tests whether the channel is connected.
type ConnectFunction = Callable[[Any], Callable[[], bool]]

DEFAULT_TARGET = "127.0.0.1:50051"
MAX_LIVENESS_TIMEOUT_SECONDS = 10.0

_SLOW_LINK_PING_TIMEOUT_SECONDS = 60.0  # gRPC's default. It allows for a ping that is queued behind an upload.
_MIN_UPLOAD_BYTES_PER_SECOND = 1e6  # The lowest bandwidth that an upload's deadline allows for.
_INITIAL_BACKOFF_SECONDS = 0.02
_MAX_BACKOFF_SECONDS = 1.0
_MAX_BACKOFF_EXPONENT = 6  # Large enough to reach _MAX_BACKOFF_SECONDS.
_STATIC_TARGET_SCHEMES = ("unix:", "unix-abstract:", "ipv4:", "ipv6:")  # gRPC targets that need no DNS resolution.


@dataclass(frozen=True)
class TLS:
    """Paths of PEM files. Without `ca`, gRPC's public roots are trusted. `cert` and `key` are for mutual TLS."""

    ca: str | Path | None = None
    cert: str | Path | None = None
    key: str | Path | None = None


def _compute_liveness_timeout(retry_for: float) -> float:
    """Return the keepalive interval in seconds, which is also the timeout for a ping and for a new connection.

    Detecting an unresponsive server takes up to three such timeouts, which leaves a quarter of `retry_for` for another
    server. Without retries a timeout fails the call, so the maximum is used.
    """
    if retry_for <= 0:
        return MAX_LIVENESS_TIMEOUT_SECONDS
    return min(max(retry_for / 4, MIN_KEEPALIVE_MS / 1000), MAX_LIVENESS_TIMEOUT_SECONDS)


def _build_channel_options(liveness_timeout: float, ping_timeout: float) -> list[tuple[str, Any]]:
    """Build the options for a group of channels that share their connections. Timeouts are in seconds."""
    ping_timeout_ms = int(1000 * ping_timeout)
    liveness_timeout_ms = int(1000 * liveness_timeout)
    return [
        ("grpc.max_receive_message_length", -1),
        ("grpc.enable_http_proxy", 0),  # Otherwise http_proxy would also apply to localhost.
        ("grpc.keepalive_time_ms", liveness_timeout_ms),
        ("grpc.keepalive_timeout_ms", ping_timeout_ms),
        ("grpc.http2.ping_timeout_ms", ping_timeout_ms),  # The same setting, in newer releases of gRPC.
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.min_reconnect_backoff_ms", liveness_timeout_ms),  # Despite its name, this is the connect timeout.
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1000),
        ("grpc.dns_min_time_between_resolutions_ms", 500),  # After a lost connection. The default is 30 s.
        ("grpc.service_config", json.dumps({"loadBalancingConfig": [{"round_robin": {}}]})),
        # Channels share a connection only if all their options are equal, so this keeps clients separate.
        ("svmd.client", uuid.uuid4().hex),
    ]


def _is_dns_name(target: str) -> bool:
    """Return whether the target is a host name, whose addresses can change."""
    if target.startswith(_STATIC_TARGET_SCHEMES):
        return False
    host = target.rpartition("/")[2].rsplit(":", 1)[0].strip("[]")
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host != "localhost"
    return False


class Channel:
    """A gRPC channel, its stub, and the objects that have a call open on it."""

    def __init__(self, grpc_channel: Any) -> None:
        self.grpc_channel = grpc_channel
        self.stub = SvmdServiceStub(grpc_channel)  # type: ignore[no-untyped-call]
        self.active_calls: set[object] = set()


class _PendingChannel(NamedTuple):
    """A replacement channel that is still resolving its name or connecting."""

    channel: Channel
    is_ready: Callable[[], bool]


class _Endpoint:
    """The current channel to one target, with periodic DNS refresh.

    gRPC resolves a name again only when it loses a connection, so it never discovers an added replica. While calls are
    being made to a host name, this class opens a new channel every `refresh_interval` seconds and switches to it once
    it is ready. No call waits for that, and connections to addresses that are still listed stay open.
    """

    def __init__(
        self, target: str, open_channel: Callable[[str], Any], connect: ConnectFunction, refresh_interval: float
    ) -> None:
        self._open_channel = partial(open_channel, target)
        self._connect = connect
        self._refresh_interval = refresh_interval
        self.channel = Channel(self._open_channel())
        self._pending: _PendingChannel | None = None
        self._retired: list[Channel] = []
        self._next_refresh_time = time.monotonic() + refresh_interval if _is_dns_name(target) else math.inf
        self._lock = threading.Lock()

    def needs_refresh(self) -> bool:
        return self._pending is not None or time.monotonic() > self._next_refresh_time

    def refresh(self) -> list[Channel]:
        """Advance the switch to a new channel. Return the channels that the caller must close."""
        with self._lock:
            is_due = time.monotonic() > self._next_refresh_time
            unused: list[Channel] = []
            if is_due:
                # A channel is closed only in a later refresh than it is retired in: a thread may be about to use it.
                unused = [channel for channel in self._retired if not channel.active_calls]
                self._retired = [channel for channel in self._retired if channel not in unused]
            if self._pending and self._pending.is_ready():
                self._retired.append(self.channel)
                self.channel = self._pending.channel
                self._pending = None
            if is_due:
                if self._pending:
                    unused.append(self._pending.channel)
                channel = Channel(self._open_channel())
                self._pending = _PendingChannel(channel, self._connect(channel.grpc_channel))
                self._next_refresh_time = time.monotonic() + self._refresh_interval
            return unused

    def stop(self) -> list[Channel]:
        """Stop refreshing. Return all channels, which the caller must close."""
        with self._lock:
            self._next_refresh_time = math.inf
            if self._pending:
                self._retired.append(self._pending.channel)
                self._pending = None
            return [self.channel, *self._retired]


class Connection[JobType = Any]:
    """The base class of both clients: the channels to the servers, and the plans that make and retry an RPC."""

    # Each client supplies these, for blocking or asyncio gRPC.
    _grpc_module: Any
    _job_type: Callable[[str, Connection], JobType]
    _read_stream: Callable[[Any], Any]  # Returns the next message of a stream, or a false value at its end.
    _upload: Callable[..., Any]  # Makes a client-streaming call, given the stub's method and its arguments.
    _connect: ConnectFunction

    def __init__(
        self,
        target: str | None = None,
        token: str | None = None,
        *,
        tls: TLS | bool = False,
        timeout: float = 60.0,
        retry_for: float = 10.0,
        progress: bool | None = None,
    ) -> None:
        """Create a client. It connects on the first call.

        target: "host:port", or a comma-separated list of them to balance calls across. Default: SVMD_SERVER.
        token: a bearer token. Default: SVMD_TOKEN.
        tls: True to trust the public root certificates, or a `TLS` with PEM files.
        timeout: the timeout of each call, in seconds. An upload gets one more second per megabyte.
        retry_for: how long to retry a call while no server is reachable, in seconds. Within this time, the client
            skips an unresponsive server and discovers the new addresses of a host name.
        progress: whether to show a progress bar on stderr while waiting for a job. Default: if stderr is a terminal.
        """
        self.target = target or os.environ.get("SVMD_SERVER") or DEFAULT_TARGET
        self.timeout = timeout
        self.retry_for = retry_for
        self.progress = progress
        token = (token or os.environ.get("SVMD_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidInput("the token must be one line of ASCII")
        self._metadata = (("authorization", f"Bearer {token}"),) if token else None
        open_channel = self._grpc_module.insecure_channel
        if tls:
            files = TLS() if tls is True else tls
            pems = (None if path is None else Path(path).read_bytes() for path in (files.ca, files.key, files.cert))
            open_channel = partial(self._grpc_module.secure_channel, credentials=grpc.ssl_channel_credentials(*pems))
        liveness_timeout = _compute_liveness_timeout(retry_for)

        def create_endpoints(ping_timeout: float) -> list[_Endpoint]:
            opener = partial(open_channel, options=_build_channel_options(liveness_timeout, ping_timeout))
            return [_Endpoint(name.strip(), opener, self._connect, liveness_timeout) for name in self.target.split(",")]

        self._endpoints = create_endpoints(liveness_timeout)
        # Used once a call has failed on every target: its pings may have been queued behind its data on a slow link.
        self._slow_link_endpoints = create_endpoints(_SLOW_LINK_PING_TIMEOUT_SECONDS)
        self._round_robin_counter = itertools.count()

    def job(self, id: str) -> JobType:
        """Return a handle to an existing job, which any client may have submitted.

        Example:
            >>> same_job = client.job(job.id)
        """
        return self._job_type(id, self)

    def _convert_error(self, rpc_error: Any) -> SvmdError:
        trailers = dict(tuple(rpc_error.trailing_metadata() or ()))
        reason = trailers.get(REASON_KEY, "")
        code = rpc_error.code()
        details = rpc_error.details()
        # A server that is shutting down cancels its unfinished calls.
        if not reason and code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            return Unavailable(f"no svmd server is reachable at {self.target}; `svmd serve` starts one ({details})")
        location = Place.FromString(trailers[LOCATION_KEY]) if LOCATION_KEY in trailers else None
        return create_error(reason, details or code.name, code, location)

    def _retry[T](self, attempt: Callable[[Channel], Plan[T]]) -> Plan[T]:
        """Run `attempt` on each target in turn. Every RPC is idempotent: it is a read, or it has a request ID."""
        first_index = next(self._round_robin_counter)
        failure_count = 0
        first_failure_time = 0.0
        while True:
            endpoints = self._endpoints if failure_count < len(self._endpoints) else self._slow_link_endpoints
            endpoint = endpoints[(first_index + failure_count) % len(endpoints)]
            if endpoint.needs_refresh():
                for unused in endpoint.refresh():
                    yield unused.grpc_channel.close
            channel = endpoint.channel
            channel.active_calls.add(attempt)
            try:
                return (yield from attempt(channel))
            except grpc.RpcError as rpc_error:
                error = self._convert_error(rpc_error)
            finally:
                channel.active_calls.discard(attempt)
            if not isinstance(error, Unavailable):
                raise error
            failure_count += 1
            first_failure_time = first_failure_time or time.monotonic()
            if failure_count % len(endpoints) == 0:  # Every target has been tried.
                if time.monotonic() - first_failure_time >= self.retry_for:
                    raise error
                # Older releases of gRPC finish connecting only while a call is waiting, so keep one during the backoff.
                probes = [self._connect(fallback.channel.grpc_channel) for fallback in self._slow_link_endpoints]
                backoff = _INITIAL_BACKOFF_SECONDS * 2.0 ** min(failure_count, _MAX_BACKOFF_EXPONENT)
                yield min(_MAX_BACKOFF_SECONDS, backoff) * random.uniform(0.5, 1)
                del probes

    def _prepare_call(self, channel: Channel, method: str, request: Any, timeout: float | None) -> Callable[[], Any]:
        """Return the step that makes an RPC. `request` is a message or, for an upload, a generator function."""
        stub_method = getattr(channel.stub, method)
        if callable(request):
            return partial(self._upload, stub_method, request(), timeout=timeout, metadata=self._metadata)
        return partial(stub_method, request, timeout=timeout, metadata=self._metadata)

    def _call(self, method: str, request: Any, size_bytes: int = 0) -> Plan[Any]:
        """Make an RPC with retries, and return its response. An upload's `size_bytes` extends the timeout."""
        timeout = self.timeout + size_bytes / _MIN_UPLOAD_BYTES_PER_SECOND

        def make_attempt(channel: Channel) -> Plan[Any]:
            return (yield self._prepare_call(channel, method, request, timeout))

        return self._retry(make_attempt)


def close(client: Connection, /) -> Plan[None]:
    """Close the connections, as leaving a `with` block does. Submitted jobs keep running.

    Example:
        >>> client.close()
    """
    for endpoint in (*client._endpoints, *client._slow_link_endpoints):
        for channel in endpoint.stop():
            yield channel.grpc_channel.close
