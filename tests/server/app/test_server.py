"""Startup errors, metrics, and graceful shutdown of a single-process server."""

import json
import signal
import socket
import threading

import psutil
import pytest

from svmd import Conflict
from svmd.v1 import service_pb2 as pb
from svmd.v1.service_pb2_grpc import SvmdServiceStub
from svmd.wire.rows import write_rows
from svmd_server.app import serve
from svmd_server.settings import Settings
from svmd_solver import SVC
from tests.reference import make_blobs
from tests.servers import Server, find_free_port, wait_until

X, Y = make_blobs(200, 8, spread=30.0)


def test_a_grpc_port_in_use_is_reported(server, tmp_path):
    second_server = Server(tmp_path / "data", port=server.settings["port"]).launch()
    assert second_server.process.wait(60) == 5
    assert f"cannot listen on {server.target}" in second_server.log.read_text()
    assert not (tmp_path / "data").exists()


def test_an_http_port_in_use_is_reported(server, tmp_path, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # `serve` would replace this process's SIGTERM handler.
    with pytest.raises(Conflict, match="--http-port"):
        serve(Settings(data_dir=tmp_path / "data", port=0, http_port=server.settings["http_port"]))


def test_metrics_count_calls_rows_and_classes(server, client, name):
    client.train(name, X, Y)
    labels = client.predict(name, X[:50])
    metrics = server.fetch_metrics()
    assert f'svmd_predicted_rows_total{{model="{name}",version="1"}} 50.0' in metrics
    assert f'svmd_predicted_classes_total{{class="1",model="{name}",version="1"}} {labels.sum()}.0' in metrics
    assert 'svmd_call_seconds_count{method="Predict"}' in metrics
    assert 'svmd_jobs_finished_total{state="succeeded"}' in metrics


def start_evaluation(server, resume_event):
    """Start an Evaluate call that sends 10 rows, and 10 more once `resume_event` is set."""
    has_started = threading.Event()

    def generate_requests():
        request = pb.EvaluateRequest(ref="m", chunk={"labels": {"integers": Y[:10]}})
        write_rows(request.chunk.rows, X[:10])
        yield request
        has_started.set()
        resume_event.wait()
        yield request

    stub = SvmdServiceStub(server.open_channel())
    call = stub.Evaluate.future(generate_requests())
    has_started.wait()
    stub.ListModels(pb.ListModelsRequest())  # A round trip on the same connection, so the server has the call.
    return call


def start_json_worker(server):
    """Send a body that is large enough to start a JSON worker, and return the worker's process."""
    server_process = psutil.Process(server.process.pid)
    children = set(server_process.children())
    assert server.request_json("/v1/models/m:predict", {"rows": X.tolist() * 40})[0] == 200
    (worker,) = (child for child in set(server_process.children()) - children if "spawn_main" in str(child.cmdline()))
    return worker


def test_sigterm_lets_grpc_and_http_calls_finish_and_stops_json_workers(tmp_path):
    with Server(tmp_path / "data", workers=0, http_port=find_free_port(), drain_seconds=60) as server:
        server.connect().import_model("m", SVC().fit(X, Y))
        json_worker = start_json_worker(server)
        resume_event = threading.Event()
        grpc_call = start_evaluation(server, resume_event)
        body = json.dumps({"rows": X[:1].tolist()}).encode()
        head = f"POST /v1/models/m:predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
        with socket.create_connection(("127.0.0.1", server.settings["http_port"]), timeout=30) as connection:
            connection.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
            assert b"100" in connection.recv(100)

            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: "draining" in server.log.read_text())
            resume_event.set()
            assert grpc_call.result().rows == 20
            connection.sendall(body)
            assert connection.recv(100).split()[1] == b"200"
        assert server.process.wait(30) == 0
        assert not json_worker.is_running()
