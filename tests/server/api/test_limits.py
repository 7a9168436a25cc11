"""Limits on the size and the number of requests, over gRPC and HTTP."""

import socket
import threading

import grpc
import numpy as np
import pytest

from svmd import LimitExceeded, Overloaded
from svmd.v1 import job_pb2
from svmd.v1 import service_pb2 as pb
from svmd.v1.service_pb2_grpc import SvmdServiceStub
from svmd.wire.rows import write_rows
from svmd_solver import SVC
from tests.reference import make_blobs
from tests.servers import Server, find_free_port

X, Y = make_blobs(4000, 8, spread=30.0)
LIMITS = {
    "max_upload_mb": 50,
    "max_job_mb": 200,
    "max_message_mb": 4,
    "max_queued_jobs": 2,
    "max_waiting_predictions": 4,
    "model_cache_mb": 8,
    "stall_seconds": 1,
}


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("limits") / "data", workers=0, http_port=find_free_port(), **LIMITS) as server:
        with server.connect() as client:
            client.import_model("m", SVC().fit(X, Y))
        yield server


def send_stalled_upload(server, method_name, first_request):
    """Send one message without closing the stream, and return the error's status code name and message."""
    close_stream = threading.Event()

    def generate_requests():
        yield first_request
        close_stream.wait()

    with pytest.raises(grpc.RpcError) as caught:
        getattr(SvmdServiceStub(server.open_channel()), method_name)(generate_requests(), timeout=60)
    close_stream.set()
    return caught.value.code().name, caught.value.details()


@pytest.mark.parametrize(
    ("shape", "expected_status", "flag"),
    [
        ({"rows": 10, "size_bytes": 10**8}, "RESOURCE_EXHAUSTED", "--max-upload-mb"),
        ({"rows": 10**6, "entries": 10**7}, "RESOURCE_EXHAUSTED", "--max-job-mb"),
        ({"rows": 10}, "DEADLINE_EXCEEDED", "--stall-seconds"),
    ],
)
def test_an_upload_is_checked_by_its_declared_shape(limited_server, shape, expected_status, flag):
    request = pb.TrainRequest(spec=job_pb2.JobSpec(name="m", shape=shape))
    status, message = send_stalled_upload(limited_server, "Train", request)
    assert status == expected_status
    assert flag in message


def test_an_import_is_checked_by_its_declared_size(limited_server):
    status, _ = send_stalled_upload(limited_server, "ImportModel", pb.ImportModelRequest(name="m", size_bytes=10**9))
    assert status == "RESOURCE_EXHAUSTED"


def test_a_full_queue_rejects_jobs_until_one_is_removed(limited_server):
    with limited_server.connect() as client:
        jobs = [client.submit("q", X, Y) for _ in range(2)]
        with pytest.raises(Overloaded, match="--max-queued-jobs"):
            client.submit("q", X, Y)
        for job in jobs:
            job.cancel()
        assert client.submit("q", X, Y).cancel().attempts == 0


def test_the_sdk_splits_a_batch_whose_response_exceeds_the_message_limit(limited_server):
    X_train, y_train = make_blobs(400, 1, 40)
    estimator = SVC(decision_function_shape="ovo").fit(X_train, y_train)
    X_test = np.tile(X_train, (5, 1))
    with limited_server.connect() as client:
        client.import_model("pairs", estimator)
        np.testing.assert_array_equal(client.decision_function("pairs", X_test), estimator.decision_function(X_test))
        with pytest.raises(LimitExceeded, match="larger than max"):
            client.predict("m", np.zeros((1, 10**6)))


def test_excess_predictions_are_shed_and_the_server_recovers(limited_server):
    stub = SvmdServiceStub(limited_server.open_channel())
    request = pb.PredictRequest(ref="m", raw=True)
    write_rows(request.rows, np.tile(X, (5, 1)))
    calls = [stub.Predict.future(request, timeout=120) for _ in range(60)]
    assert {call.code().name for call in calls} == {"OK", "RESOURCE_EXHAUSTED"}
    assert stub.Predict(request).version == 1


def send_raw_post(server, header, body=b""):
    """Send a prediction request whose body need not match its `header`, and return the HTTP status."""
    with socket.create_connection(("127.0.0.1", server.settings["http_port"]), timeout=30) as connection:
        connection.sendall(f"POST /v1/models/m:predict HTTP/1.1\r\nHost: localhost\r\n{header}\r\n\r\n".encode())
        connection.sendall(body)
        return int(connection.recv(100).split()[1])


def test_an_oversized_http_body_is_rejected_and_counted(limited_server):
    assert send_raw_post(limited_server, "Content-Length: 10000000000") == 413  # Before any of the body is sent.
    assert send_raw_post(limited_server, "Transfer-Encoding: chunked", b"500000\r\n" + bytes(0x500000)) == 413
    assert limited_server.fetch_metric('svmd_call_errors_total{method="Predict",reason="LIMIT_EXCEEDED"}') == 2


def test_a_stalled_http_body_times_out(limited_server):
    assert send_raw_post(limited_server, "Content-Length: 10") == 408


def test_deeply_nested_json_is_rejected(limited_server):
    status, response = limited_server.request_json("/v1/models/m:predict", b'{"rows": ' + b"[" * 3_000_000)
    assert (status, response["reason"]) == (400, "INVALID_INPUT")


def test_the_response_limit_applies_to_all_parts_of_a_large_http_body(limited_server):
    X_train, y_train = make_blobs(200, 4, 20)
    limited_server.connect().import_model("classes", SVC().fit(X_train, y_train))
    body = {"rows": np.resize(X_train, (30_000, 4)).tolist(), "scores": True}  # Over 2 MB of JSON.
    status, response = limited_server.request_json("/v1/models/classes:predict", body)
    assert (status, response["reason"]) == (413, "REPLY_TOO_LARGE")
