"""Both clients discover replicas that move or are added, and skip those that are unresponsive."""

import asyncio
import sys
import threading
import time
from contextlib import contextmanager

import psutil
import pytest

from svmd import AsyncClient, Client, DeadlineExceeded
from svmd_solver import SVC
from tests.client.dns_server import DnsServer
from tests.reference import make_blobs
from tests.servers import Server, find_free_port, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has many loopback addresses")

X, Y = make_blobs(20)
A = "127.0.0.2"
B = "127.0.0.3"
UNUSED_ADDRESS = "127.0.0.4"
RETRY_FOR = 4
# This allows for a busy machine, and is still shorter than gRPC's default timeouts of 20 and 30 seconds.
TIMEOUT = 3 * RETRY_FOR
FINISHED_WATCH_METRIC = 'svmd_call_seconds_count{method="WatchJob"}'


@pytest.fixture(scope="module")
def port():
    return find_free_port()


@pytest.fixture(scope="module")
def servers(tmp_path_factory, port):
    """Two servers on the same port, keyed by address. Each has one model, named after its address."""
    directory = tmp_path_factory.mktemp("replicas")
    with (
        Server(directory / "a", host=A, port=port, workers=0) as a,
        Server(directory / "b", host=B, port=port, workers=0) as b,
    ):
        a.connect().import_model(A, SVC().fit(X, Y))
        b.connect().import_model(B, SVC().fit(X, Y))
        yield {A: a, B: b}


@pytest.fixture
def dns(servers):
    with DnsServer() as server:
        yield server


@pytest.fixture(params=[Client, AsyncClient])
def connect(request):
    """A context manager for a target. It yields a function that makes one call and returns the server's address."""

    @contextmanager
    def connect_blocking(target):
        with Client(target, retry_for=RETRY_FOR, timeout=TIMEOUT) as client:
            yield lambda: client.models()[0].name

    @contextmanager
    def connect_async(target):
        async def create_client():
            return AsyncClient(target, retry_for=RETRY_FOR, timeout=TIMEOUT)

        with asyncio.Runner() as runner:
            client = runner.run(create_client())
            yield lambda: runner.run(client.models())[0].name
            runner.run(client.close())

    return connect_blocking if request.param is Client else connect_async


def can_reach_both(call):
    return {call() for _ in range(4)} == {A, B}


def test_an_added_replica_receives_calls(dns, port, connect):
    dns.addresses = [A]
    with connect(dns.get_target(port)) as call:
        assert call() == A
        dns.addresses = [A, B]
        wait_until(lambda: can_reach_both(call), TIMEOUT)
        dns.addresses = [B]
        wait_until(lambda: {call() for _ in range(4)} == {B}, TIMEOUT)


@pytest.mark.parametrize("initial_addresses", [[UNUSED_ADDRESS], []], ids=["old address", "no address"])
def test_a_retrying_call_discovers_a_moved_replica(dns, port, connect, initial_addresses):
    dns.addresses = initial_addresses
    threading.Timer(0.5, setattr, [dns, "addresses", [B]]).start()
    with connect(dns.get_target(port)) as call:
        assert call() == B


@pytest.mark.parametrize("is_target_list", [True, False], ids=["several targets", "one name"])
def test_an_unresponsive_replica_is_skipped(servers, dns, port, connect, is_target_list):
    dns.addresses = [A, B]
    target = f"{A}:{port},{B}:{port}" if is_target_list else dns.get_target(port)
    with connect(target) as call_connected, connect(target) as call_new:
        wait_until(lambda: can_reach_both(call_connected))
        with servers[A].suspend():
            assert [call_connected() for _ in range(4)] == [B] * 4
            assert [call_new() for _ in range(4)] == [B] * 4
        wait_until(lambda: can_reach_both(call_connected), TIMEOUT)


def test_dns_refresh_interrupts_no_call(servers, dns, port):
    def get_connections():
        sockets = psutil.Process().net_connections()
        return {sock.laddr for sock in sockets if sock.raddr == (A, port) and sock.status == psutil.CONN_ESTABLISHED}

    dns.addresses = [A]
    with Client(dns.get_target(port), retry_for=RETRY_FOR) as client:
        job = client.submit(A, X, Y)
        states = job.watch()
        assert next(states).state == "queued"
        initial_connections = get_connections()
        watch_count = servers[A].fetch_metric(FINISHED_WATCH_METRIC)
        for addresses in ([A], []):  # With [], the name stops resolving while the replica keeps server.
            dns.addresses = addresses
            deadline = time.monotonic() + RETRY_FOR / 2 + 0.5
            while time.monotonic() < deadline:
                client.models()
                time.sleep(0.02)
        assert get_connections() <= initial_connections
        assert servers[A].fetch_metric(FINISHED_WATCH_METRIC) == watch_count  # No stream has ended.
        job.cancel()
        assert next(states).state == "cancelled"


def test_the_server_allows_keepalive_pings_on_an_idle_stream(servers):
    with servers[B].connect(retry_for=0.1) as client:
        job = client.submit(B, X, Y)
        watch_count = servers[B].fetch_metric(FINISHED_WATCH_METRIC)
        with pytest.raises(DeadlineExceeded):
            job.wait(timeout=6)
        wait_until(lambda: servers[B].fetch_metric(FINISHED_WATCH_METRIC) > watch_count)
        assert servers[B].fetch_metric(FINISHED_WATCH_METRIC) == watch_count + 1
