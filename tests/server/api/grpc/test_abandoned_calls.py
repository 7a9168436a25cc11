"""A call that is rejected, cancelled or timed out leaves no running computation, temporary file, job or version."""

import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
import numpy as np
import psutil
import pytest
from tritonclient.grpc import service_pb2 as inference_pb2
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from svmd.v1 import service_pb2 as pb
from svmd.v1.service_pb2_grpc import SvmdServiceStub
from svmd.wire.arrays import write_array
from svmd.wire.rows import write_rows
from svmd_solver import SVC
from tests.reference import make_blobs
from tests.servers import Server, wait_until

X, Y = make_blobs(40, 2)
MANY_ROWS = np.zeros((3_000_000, 2), np.float32)  # Minutes of work for the slow model, on one thread.
ONE_THREAD = {"NUMBA_NUM_THREADS": "1"}
CALL_COUNT = 2  # One is running, and the other is waiting for a time slice.
TIMEOUT_SECONDS = 20  # Much longer than a small call takes, and much shorter than the slow model takes.


@pytest.fixture(scope="module")
def single_thread_server(tmp_path_factory):
    # With a tiny C, the fit is fast and nearly every row is a support vector, which makes prediction slow.
    slow_model = SVC(kernel="laplacian", C=1e-4, tol=0.1).fit(*make_blobs(20_000, 2, spread=30.0))
    assert len(slow_model.support_) > 19_000
    data_directory = tmp_path_factory.mktemp("abandoned") / "data"
    with Server(data_directory, ONE_THREAD, workers=0, stall_seconds=3, drain_seconds=0.5, max_upload_mb=30) as server:
        with server.connect() as client:
            client.import_model("slow", slow_model)
            client.import_model("quick", SVC().fit(X, Y))
        yield server
        assert "Traceback" not in server.log.read_text()


def start_predict(channel, timeout=None):
    request = pb.PredictRequest(ref="slow", raw=True)
    write_rows(request.rows, MANY_ROWS)
    return SvmdServiceStub(channel).Predict.future(request, timeout)


def start_evaluate(channel, timeout=None):
    request = pb.EvaluateRequest(ref="slow")
    write_rows(request.chunk.rows, MANY_ROWS)
    write_array(request.chunk.labels, np.zeros(len(MANY_ROWS), np.int32), True)
    return SvmdServiceStub(channel).Evaluate.future(iter([request]), timeout)


def start_model_infer(channel, timeout=None):
    request = inference_pb2.ModelInferRequest(model_name="slow", outputs=[{"name": "label"}])
    request.inputs.add(name="input", datatype="FP32", shape=MANY_ROWS.shape)
    request.raw_input_contents.append(MANY_ROWS.tobytes())
    return GRPCInferenceServiceStub(channel).ModelInfer.future(request, timeout)


def wait_until_scoring(server):
    process = psutil.Process(server.process.pid)
    initial_seconds = process.cpu_times().user
    wait_until(lambda: process.cpu_times().user > initial_seconds + 0.5)


def wait_until_idle(server):
    process = psutil.Process(server.process.pid)
    wait_until(lambda: process.cpu_percent(interval=0.2) < 5, TIMEOUT_SECONDS)


def assert_scoring_stopped(server):
    """Assert that the server becomes idle, and can then serve another large prediction."""
    wait_until_idle(server)
    request = pb.PredictRequest(ref="quick", raw=True)
    write_rows(request.rows, MANY_ROWS[:500_000])
    with server.open_channel() as channel:
        assert SvmdServiceStub(channel).Predict(request, TIMEOUT_SECONDS).version == 1


@pytest.mark.parametrize("start_call", [start_predict, start_evaluate, start_model_infer])
def test_large_predictions_stop_when_cancelled(single_thread_server, start_call):
    with single_thread_server.open_channel() as channel:
        calls = [start_call(channel) for _ in range(CALL_COUNT)]
        wait_until_scoring(single_thread_server)
        assert all(call.cancel() for call in calls)
        assert_scoring_stopped(single_thread_server)


def test_large_predictions_stop_when_they_time_out(single_thread_server):
    with single_thread_server.open_channel() as channel:
        calls = [start_predict(channel, timeout=2) for _ in range(CALL_COUNT)]
        assert {call.code() for call in calls} == {grpc.StatusCode.DEADLINE_EXCEEDED}
        assert_scoring_stopped(single_thread_server)


def test_short_calls_do_not_wait_behind_long_ones(single_thread_server):
    with (
        single_thread_server.open_channel() as channel,
        single_thread_server.connect(timeout=TIMEOUT_SECONDS) as client,
    ):
        calls = [start_predict(channel) for _ in range(CALL_COUNT + 1)]
        wait_until_scoring(single_thread_server)
        assert len(client.predict("slow", X[:1])) == 1
        assert len(client.predict("quick", np.zeros((5000, 2)))) == 5000
        assert client.evaluate("quick", X, Y).rows == len(X)
        assert all(call.cancel() for call in calls)


@contextmanager
def open_upload(method, first_requests, later_requests=()):
    """Yield a call that never closes its stream, and an event that makes it send `later_requests`."""
    resume_event = threading.Event()
    close_event = threading.Event()

    def generate_requests():
        yield from first_requests
        resume_event.wait()
        yield from later_requests
        close_event.wait()

    try:
        yield method.future(generate_requests()), resume_event
    finally:
        resume_event.set()
        close_event.set()


def make_chunk_request(rows):
    request = pb.TrainRequest(chunk={"labels": {"integers": np.arange(len(rows)) % 2}})
    write_rows(request.chunk.rows, rows)
    return request


def list_spool_files(server):
    """Return the unlinked files in the data directory that the server still has open."""
    paths = []
    for link in Path(f"/proc/{server.process.pid}/fd").iterdir():
        with suppress(OSError):
            paths.append(str(link.readlink()))
    return [path for path in paths if path.startswith(str(server.data_directory)) and path.endswith("(deleted)")]


TWO_MB_MATRIX = np.ones((256, 1024))


@pytest.mark.skipif(not psutil.LINUX, reason="it reads /proc")
@pytest.mark.parametrize(
    ("later_requests", "status"),
    [
        pytest.param([make_chunk_request(TWO_MB_MATRIX * np.nan)], "INVALID_ARGUMENT", id="rejected"),
        pytest.param([make_chunk_request(TWO_MB_MATRIX)] * 10, "RESOURCE_EXHAUSTED", id="oversized"),
        pytest.param([], "DEADLINE_EXCEEDED", id="stalled"),
        pytest.param([], "CANCELLED", id="cancelled"),
    ],
)
def test_an_upload_frees_its_spool_file_when_its_call_ends(single_thread_server, later_requests, status):
    first_requests = [
        pb.TrainRequest(spec={"name": "spooled", "shape": {"rows": 10_000}}),
        *[make_chunk_request(TWO_MB_MATRIX)] * 10,
    ]
    with (
        single_thread_server.open_channel() as channel,
        open_upload(SvmdServiceStub(channel).Train, first_requests, later_requests) as (call, resume_event),
    ):
        wait_until(lambda: list_spool_files(single_thread_server))
        resume_event.set()
        if status == "CANCELLED":
            call.cancel()
            wait_until(lambda: not list_spool_files(single_thread_server), 5)
        assert call.code().name == status
        assert not list_spool_files(single_thread_server)


@pytest.mark.parametrize("method", ["Train", "ImportModel"])
def test_an_upload_cancelled_before_its_stream_closes_stores_nothing(single_thread_server, name, method):
    if method == "Train":
        request = make_chunk_request(X)
        request.spec.name = name
    else:
        request = pb.ImportModelRequest(name=name, data=SVC().fit(X, Y).to_bytes())
    with single_thread_server.open_channel() as channel, single_thread_server.connect() as client:
        upload = getattr(SvmdServiceStub(channel), method)
        for _ in range(40):
            with open_upload(upload, [request]) as (call, _):
                time.sleep(0.02)  # Let the server read the message, and wait for the next.
                call.cancel()
        upload(iter([request]))  # The same message, in a stream that closes.
        assert len(client.jobs(name) if method == "Train" else client.versions(name)) == 1


def test_sigterm_does_not_wait_for_a_large_prediction(single_thread_server):
    """This test stops the module's server, so it must be the last."""
    with single_thread_server.open_channel() as channel:
        call = start_predict(channel)
        wait_until_scoring(single_thread_server)
        single_thread_server.process.terminate()
        assert single_thread_server.process.wait(TIMEOUT_SECONDS) == 0
        assert call.code() != grpc.StatusCode.OK
