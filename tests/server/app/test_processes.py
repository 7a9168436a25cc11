"""A server with several serving processes."""

import json
import socket

import numpy as np
import psutil
import pytest

from svmd import NotFound
from svmd_solver import SVC
from tests.reference import make_blobs
from tests.servers import Server, find_free_port, wait_until

X, Y = make_blobs(400, 8, spread=30.0)
CONNECTION_COUNT = 24  # The operating system assigns each connection to one of the processes.


@pytest.fixture(scope="module")
def two_process_server(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("processes") / "data"
    with Server(data_directory, processes=2, workers=1, http_port=find_free_port(), drain_seconds=0) as server:
        yield server


def find_second_process(server):
    metrics_port = server.settings["metrics_port"] + 1
    (process,) = (
        child
        for child in psutil.Process(server.process.pid).children()
        if any(connection.laddr.port == metrics_port for connection in child.net_connections())
    )
    return process


def get_served_version(client, ref):
    try:
        return client.infer(ref, X[:1]).version
    except NotFound:
        return None


def test_an_acknowledged_write_is_visible_to_every_process(two_process_server, name):
    clients = [two_process_server.connect() for _ in range(CONNECTION_COUNT)]
    estimator = SVC().fit(X, Y)

    def get_served_versions(ref):
        return {get_served_version(client, ref) for client in clients}

    for writer in clients[:4]:
        first = writer.train(name, X, Y)
        assert get_served_versions(name) == {first.version}
        second = writer.import_model(name, estimator)
        assert get_served_versions(name) == {second.version}
        writer.promote(first.ref)
        assert get_served_versions(name) == {first.version}
        writer.promote(second.ref)
        assert get_served_versions(name) == {second.version}
        writer.rollback(name)
        assert get_served_versions(name) == {first.version}
        writer.remove_alias(name, "prod")
        assert get_served_versions(name) == {second.version}
        writer.delete(second.ref)
        assert get_served_versions(second.ref) == {None}
        assert get_served_versions(name) == {first.version}
        writer.delete(name)
        assert get_served_versions(name) == {None}


def test_the_processes_share_the_ports_and_one_copy_of_a_model(two_process_server, name):
    server = two_process_server
    estimator = SVC().fit(X, Y)
    server.connect().import_model(name, estimator)
    for _ in range(CONNECTION_COUNT):
        with server.connect() as client:
            np.testing.assert_array_equal(client.predict(name, X), estimator.predict(X))
        assert server.request_json("/v1/models")[0] == 200
    row_counts = [
        server.fetch_metric(f'svmd_predicted_rows_total{{model="{name}",version="1"}}', rank) for rank in (0, 1)
    ]
    assert min(row_counts) > 0
    assert sum(row_counts) == CONNECTION_COUNT * len(X)
    assert all(server.fetch_metric('svmd_call_seconds_count{method="ListModels"}', rank) > 0 for rank in (0, 1))

    def get_mapped_files(process):
        return {mapping.path for mapping in process.memory_maps() if "/mapped/" in mapping.path}

    assert get_mapped_files(psutil.Process(server.process.pid)) & get_mapped_files(find_second_process(server))


def test_a_process_that_dies_is_restarted_with_backoff(two_process_server, name):
    server = two_process_server

    def read_exit_events():
        return [json.loads(line) for line in server.log.read_text().splitlines() if "a serving process died" in line]

    server.connect().import_model(name, SVC().fit(X, Y))
    find_second_process(server).kill()
    (kill_event,) = wait_until(read_exit_events)
    assert kill_event["cause"] == "exit code -9"
    with socket.create_server(("127.0.0.1", server.settings["metrics_port"] + 1)):  # Makes the first restart fail.
        wait_until(lambda: len(read_exit_events()) == 2, 180)
    assert 0 < kill_event["in_seconds"] < read_exit_events()[1]["in_seconds"]
    assert "set another port with --metrics-port" in server.log.read_text()

    wait_until(lambda: server.log.read_text().count('"ready"') == 3, 180)
    for _ in range(CONNECTION_COUNT):
        with server.connect() as client:
            client.predict(name, X[:1])
    assert server.fetch_metric(f'svmd_predicted_rows_total{{model="{name}",version="1"}}', rank=1) > 0


def test_shutdown_kills_an_unresponsive_process(two_process_server):
    """This test stops the module's server, so it must be the last."""
    suspended_process = find_second_process(two_process_server)
    suspended_process.suspend()
    assert two_process_server.stop() == 0
    assert not suspended_process.is_running()
