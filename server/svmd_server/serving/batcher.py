"""Micro-batching: scores small concurrent requests in one call of the scorer, on the event loop.

A row costs several times less in a batch, because the model stays in the CPU cache and all SIMD lanes are used. Its
result is the same either way.

1. A request that arrives more than `_IDLE_SECONDS` after the previous one completed is scored immediately.
2. Any other request is queued. The queue is flushed when no request has arrived for `_IDLE_SECONDS`, or when it
   reaches `_MAX_BATCH_SIZE` requests or `MAX_INLINE_FLOPS`.
3. A flush decodes the requests and groups them by model, output options and matrix format. Each group's rows are
   stacked and scored together, and the prediction is split into one response per request.
4. If a flush finds only one request, as with a single client that sends requests back to back, the delay gained
   nothing. The next `_BYPASS_REQUEST_COUNT` requests are then scored immediately.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from svmd_server.metrics import BATCHED_CALLS
from svmd_server.serving.loaded_model import LoadedModel, ScoringRequest

# Decodes a protocol's request message. The arguments are the model, the message and the maximum response bytes.
RequestDecoder = Callable[[LoadedModel, Any, int], ScoringRequest]

MAX_INLINE_FLOPS = 20_000_000  # About 0.5 ms: the longest that scoring may block the event loop.
_MAX_BATCH_SIZE = 32  # In requests. It bounds the latency of the first.
_IDLE_SECONDS = 250e-6  # The longest wait for another request to join a batch.
_BYPASS_REQUEST_COUNT = 30  # How many requests skip the queue after a batch of one.


class _QueuedRequest(NamedTuple):
    """A request message that is queued for the next micro-batch."""

    model: LoadedModel
    decode: RequestDecoder
    message: Any
    future: asyncio.Future[Any]  # Receives the encoded response.


def predict_unbatched(
    model: LoadedModel,
    decode: RequestDecoder,
    message: Any,
    max_response_bytes: int,
    check_cancelled: Callable[[], None] | None = None,
) -> Any:
    """Decode one request message, score its rows, and return the encoded response."""
    request = decode(model, message, max_response_bytes)
    return request.encode_response(model.score(request, check_cancelled))


def _predict_batch(model: LoadedModel, requests: list[ScoringRequest]) -> list[Any]:
    """Score the stacked rows of compatible requests, and return each request's encoded response."""
    drift_counts = Counter[str]()
    for request in requests:
        if request.drift_counts:
            drift_counts.update(request.drift_counts)
    matrices = [request.X for request in requests]
    X = sparse.vstack(matrices, format="csr") if sparse.issparse(matrices[0]) else np.concatenate(matrices)
    parsed_rows = [rows for request in requests for rows in request.parsed_rows_per_request]
    prediction = model.score(requests[0]._replace(X=X, parsed_rows_per_request=parsed_rows, drift_counts=drift_counts))
    responses = []
    start = 0
    for request in requests:
        stop = start + request.X.shape[0]
        responses.append(request.encode_response(prediction.slice_rows(start, stop)))
        start = stop
    return responses


def _complete_batch(model: LoadedModel, batch: dict[asyncio.Future[Any], ScoringRequest]) -> None:
    """Set each future to its request's response or exception."""
    try:
        responses = _predict_batch(model, list(batch.values()))
    except Exception as error:
        for future, request in batch.items():
            if len(batch) == 1:
                future.set_exception(error)
            else:  # Retry separately, so that an invalid row fails only its own request.
                _complete_batch(model, {future: request})
    else:
        if len(batch) > 1:
            BATCHED_CALLS.inc(len(batch))
        for future, response in zip(batch, responses, strict=True):
            future.set_result(response)


class MicroBatcher:
    """Scores small requests on the event loop, immediately or in a batch. It is not thread-safe."""

    def __init__(self, max_response_bytes: int) -> None:
        self._max_response_bytes = max_response_bytes
        self._queue: list[_QueuedRequest] = []
        self._queued_flop_count = 0
        self._last_activity_time = 0.0  # When a request was last queued or completed.
        self._bypasses_left = 0

    async def predict(self, model: LoadedModel, decode: RequestDecoder, message: Any, flop_count: int) -> Any:
        """Return the encoded response to a request message, whose estimated scoring cost is `flop_count`."""
        if not self._queue and (self._bypasses_left or perf_counter() - self._last_activity_time > _IDLE_SECONDS):
            response = predict_unbatched(model, decode, message, self._max_response_bytes)
            self._last_activity_time = perf_counter()
            if self._bypasses_left:
                self._bypasses_left -= 1
            return response
        loop = asyncio.get_running_loop()
        if not self._queue:
            loop.call_soon(self._flush_when_idle, loop, self._queue)
        future = loop.create_future()
        self._queue.append(_QueuedRequest(model, decode, message, future))
        self._queued_flop_count += flop_count
        self._last_activity_time = perf_counter()
        if len(self._queue) >= _MAX_BATCH_SIZE or self._queued_flop_count > MAX_INLINE_FLOPS:
            self._flush()
        return await future

    def _flush_when_idle(self, loop: asyncio.AbstractEventLoop, queue: list[_QueuedRequest]) -> None:
        """Poll on each iteration of the event loop, because its timers have a resolution of only 1 ms."""
        if queue is not self._queue:  # It became full, and was already flushed.
            return
        if perf_counter() - self._last_activity_time > _IDLE_SECONDS:
            self._flush()
        else:
            loop.call_soon(self._flush_when_idle, loop, queue)

    def _flush(self) -> None:
        queue = self._queue
        self._queue = []
        self._queued_flop_count = 0
        self._bypasses_left = _BYPASS_REQUEST_COUNT if len(queue) == 1 else 0
        batches: dict[tuple[LoadedModel, object], dict[asyncio.Future[Any], ScoringRequest]] = defaultdict(dict)
        for model, decode, message, future in queue:
            if future.cancelled():
                continue
            try:
                request = decode(model, message, self._max_response_bytes)
                X = request.X
                batch_key = (request.needs_scores, request.pair_margins, type(X), X.dtype, X.shape[1])
                batches[model, batch_key][future] = request
            except Exception as error:
                future.set_exception(error)
        for (model, _), batch in batches.items():
            _complete_batch(model, batch)
        self._last_activity_time = perf_counter()
