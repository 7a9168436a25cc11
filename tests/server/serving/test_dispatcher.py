"""Micro-batching of small requests, and time slicing of long tasks."""

import asyncio
import threading
from concurrent.futures import CancelledError

import pytest
from prometheus_client import REGISTRY
from scipy import sparse

from svmd.v1 import service_pb2 as pb
from svmd.wire.rows import write_rows
from svmd_server.limits import Limits
from svmd_server.serving import Dispatcher, LoadedModel
from svmd_server.serving.batcher import MicroBatcher, predict_unbatched
from svmd_server.serving.dispatcher import RoundRobinScheduler
from svmd_server.settings import Settings
from svmd_solver import SVC
from svmd_table import as_rows
from tests.reference import make_blobs

X, Y = make_blobs(150, 4, 3, density=0.8)
REQUEST_COUNT = 64  # Two full batches.
MAX_RESPONSE_BYTES = 1 << 20
LONG_TASK_FLOPS = 10**15


def create_request(rows):
    request = pb.PredictRequest(scores=True, probabilities=True)
    write_rows(request.rows, as_rows(rows))
    return request


@pytest.mark.parametrize("rows", [X, sparse.csr_array(X)], ids=["dense", "sparse"])
def test_each_request_in_a_batch_gets_its_own_response_or_error(rows, monkeypatch):
    monkeypatch.setattr("svmd_server.serving.batcher.perf_counter", lambda: 0.0)  # Every request is then queued.
    model = LoadedModel.from_bytes(SVC(probability=True).fit(X, Y).to_bytes())
    requests = [create_request(rows[start : start + 1 + start % 3]) for start in range(REQUEST_COUNT)]
    expected = [
        predict_unbatched(model, LoadedModel.decode_request, request, MAX_RESPONSE_BYTES) for request in requests
    ]
    requests[-1] = create_request(rows[:1] * float("nan"))
    initial_batched_count = REGISTRY.get_sample_value("svmd_batched_calls_total")

    async def predict_concurrently():
        batcher = MicroBatcher(MAX_RESPONSE_BYTES)
        calls = (batcher.predict(model, LoadedModel.decode_request, request, flop_count=0) for request in requests)
        return await asyncio.gather(*calls, return_exceptions=True)

    *responses, error = asyncio.run(predict_concurrently())
    assert responses == expected[:-1]
    assert "NaN at row 0" in str(error)
    assert REGISTRY.get_sample_value("svmd_batched_calls_total") - initial_batched_count >= REQUEST_COUNT / 2


@pytest.mark.parametrize(("task_count", "is_explanation"), [(4, False), (40, True)])
def test_long_task_finishes_while_earlier_tasks_run(monkeypatch, task_count, is_explanation):
    monkeypatch.setattr("svmd_server.serving.dispatcher.count_available_threads", lambda: 2)
    last_task_finished = threading.Event()

    def wait_for_last_task(check_cancelled):
        while not last_task_finished.wait(0.001):
            check_cancelled()

    async def run_tasks():
        dispatcher = Dispatcher(None, Limits(Settings()), 256)
        earlier_tasks = [
            dispatcher.score_on_thread(LONG_TASK_FLOPS, 0, wait_for_last_task, is_explanation)
            for _ in range(task_count)
        ]
        last_task = dispatcher.score_on_thread(LONG_TASK_FLOPS, 0, lambda check_cancelled: last_task_finished.set())
        async with asyncio.timeout(60):
            await asyncio.gather(*earlier_tasks, last_task)

    asyncio.run(run_tasks())
    assert last_task_finished.is_set()


def test_cancelled_task_releases_its_slot():
    def raise_cancelled():
        raise CancelledError

    scheduler = RoundRobinScheduler(1)
    with pytest.raises(CancelledError):
        scheduler.run_task(lambda check_cancelled: check_cancelled(), raise_cancelled)
    assert scheduler.run_task(lambda check_cancelled: "result", lambda: None) == "result"
