"""Handlers of the RPCs that score rows: Predict, Evaluate, Explain and CheckDrift.

Each estimates its cost as a `flop_count`, from which the dispatcher selects the event loop or a thread pool.
"""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from svmd.v1 import service_pb2 as pb
from svmd.v1.data_pb2 import Chunk, Rows
from svmd.wire.arrays import read_array
from svmd.wire.rows import read_chunk, read_rows
from svmd_server.api.auth import Role, requires_role
from svmd_server.converters import to_drift_message, to_evaluate_response, to_explain_response
from svmd_server.limits import Limits
from svmd_server.registry import Caller
from svmd_server.serving import Dispatcher, LoadedModel
from svmd_solver.pipeline import StreamingDriftCheck, StreamingEvaluator, explain
from svmd_solver.preprocessing import MAX_BACKGROUND_ROWS

_BYTES_PER_EVALUATED_ROW = 100  # Four numbers, stored and then concatenated, and the metrics' temporary arrays.
_EXPLAIN_COST_FACTOR = 10 * MAX_BACKGROUND_ROWS  # Relative to predict, per row. Explain runs in NumPy, in float64.
_EXPLAIN_ROW_OVERHEAD = 4_000_000  # Multiply-adds equivalent to the 0.1 ms of Python calls for each explained row.
# The size of an ExplainResponse is estimated in floats per row: one per column, and these allowances.
_EXPLAIN_EXTRA_FLOATS = 4  # For the base value, the score and the runner-up label.
_EXPLAIN_WORD_FLOATS = 100  # For the word contributions.
_EXPLAIN_HEADER_ROWS = 2  # For the column names.
_BYTES_PER_CELL = 4  # A guess at the serialized size, between that of a short string and that of a double.


def _estimate_row_count(rows: Rows) -> int:
    """Return the row count without decoding. For a table, it is estimated from the size of the first column."""
    if row_count := rows.count or len(rows.lists) or len(rows.records):
        return row_count
    if not rows.table:
        return 0
    first_column = rows.table[0]
    return first_column.values.ByteSize() // (_BYTES_PER_CELL * max(1, first_column.vector_length))


class PredictionHandlers:
    """The RPCs that score rows with a stored model."""

    def __init__(self, dispatcher: Dispatcher, limits: Limits) -> None:
        self._dispatcher = dispatcher
        self._limits = limits

    @requires_role(Role.predict)
    async def Predict(self, request: pb.PredictRequest, caller: Caller) -> bytes:
        """Return a serialized PredictResponse.

        The dispatcher gets the decoding function rather than decoded rows, so that it can decode, score and encode in
        one place: inline, in a micro-batch, or on one thread.
        """
        row_count = _estimate_row_count(request.rows)
        return await self._dispatcher.predict(
            request.ref, row_count, request.ByteSize(), LoadedModel.decode_request, request
        )

    @requires_role(Role.predict)
    async def Evaluate(self, messages: AsyncIterator[tuple[pb.EvaluateRequest, bytes]], caller: Caller) -> Any:
        def add_chunk(evaluator: StreamingEvaluator, message: Chunk, check_cancelled: Callable[[], None]) -> None:
            chunk = read_chunk(message)
            model.check_response_size(chunk.rows.shape[0], 0, self._limits.max_pending_bytes)
            evaluator.add_chunk(chunk, check_cancelled)

        evaluator = None
        async for request, data in messages:
            if evaluator is None:
                model = await self._dispatcher.get_model(request.ref)
                evaluator = StreamingEvaluator(model.pipeline, read_array(request.positive, "positive"))
            if request.HasField("chunk"):
                flop_count = _estimate_row_count(request.chunk.rows) * model.pipeline.scorer.row_cost
                task = partial(add_chunk, evaluator, request.chunk)
                await self._dispatcher.score_on_thread(flop_count, len(data), task)
                self._limits.check_memory(evaluator.row_count * _BYTES_PER_EVALUATED_ROW)
        assert evaluator is not None  # The transport rejects an empty stream.
        return await self._dispatcher.run_short_task(
            lambda: to_evaluate_response(evaluator.compute_result(), model.name, model.number)
        )

    @requires_role(Role.predict)
    async def Explain(self, request: pb.ExplainRequest, caller: Caller) -> pb.ExplainResponse:
        request_bytes = request.ByteSize()
        model = await self._dispatcher.get_model(request.ref, request_bytes)
        pipeline = model.pipeline

        def explain_rows(check_cancelled: Callable[[], None]) -> pb.ExplainResponse:
            rows = read_rows(request.rows)
            column_count = len(pipeline.preprocessor.used_columns) or pipeline.model.width
            floats_per_row = column_count + _EXPLAIN_EXTRA_FLOATS + _EXPLAIN_WORD_FLOATS * pipeline.has_text
            model.check_response_size(
                rows.shape[0] + _EXPLAIN_HEADER_ROWS, floats_per_row, self._limits.max_message_bytes
            )
            explanation = explain(pipeline, rows, check_cancelled, hide_rare_words=not caller.can_read_training_data)
            return to_explain_response(explanation, model.name, model.number, request.raw)

        flops_per_row = pipeline.scorer.row_cost * _EXPLAIN_COST_FACTOR + _EXPLAIN_ROW_OVERHEAD
        flop_count = (1 + _estimate_row_count(request.rows)) * flops_per_row
        return await self._dispatcher.score_on_thread(flop_count, request_bytes, explain_rows, is_explanation=True)

    @requires_role(Role.predict)
    async def CheckDrift(self, messages: AsyncIterator[tuple[pb.CheckDriftRequest, bytes]], caller: Caller) -> Any:
        def add_chunk(drift_check: StreamingDriftCheck, message: Rows, check_cancelled: Callable[[], None]) -> None:
            rows = read_rows(message)
            model.check_response_size(rows.shape[0], len(model.pipeline.model.classes), self._limits.max_pending_bytes)
            drift_check.add_chunk(rows, check_cancelled)

        drift_check = None
        async for request, data in messages:
            if drift_check is None:
                model = await self._dispatcher.get_model(request.ref)
                drift_check = StreamingDriftCheck(model.pipeline)
            flop_count = _estimate_row_count(request.rows) * model.pipeline.scorer.row_cost
            await self._dispatcher.score_on_thread(flop_count, len(data), partial(add_chunk, drift_check, request.rows))
        assert drift_check is not None  # The transport rejects an empty stream.
        report = await self._dispatcher.run_short_task(lambda: to_drift_message(drift_check.compute_result()))
        return pb.CheckDriftResponse(name=model.name, version=model.number, drift=report)
