"""Handlers of the Open Inference Protocol's RPCs, and the mapping of a model's inputs and outputs to its tensors."""

import asyncio
from functools import partial
from typing import Any

import numpy as np

from svmd_server.api.auth import Role, requires_role
from svmd_server.api.inference_protocol import (
    RESPONSE_CLASSES,
    add_output,
    format_ref,
    get_output_datatype,
    read_tensor,
)
from svmd_server.converters import SVMD_VERSION
from svmd_server.registry import Caller, Database, versions
from svmd_server.serving import Dispatcher, LoadedModel, ScoringRequest
from svmd_solver.models import Model, Prediction
from svmd_solver.pipeline import Pipeline
from svmd_solver.preprocessing import Column
from svmd_table import Array, Rows, as_floats, create_table
from svmd_table.errors import DataLoss, InvalidInput, NotFound

_VARIABLE_SIZE = -1  # The protocol's size for a variable dimension, which here is the row count.


def _describe_column(column: Column) -> dict[str, Any]:
    shape = [_VARIABLE_SIZE, len(column.get_numeric_inputs())] if column.cell_type == "vectors" else [_VARIABLE_SIZE]
    return {"name": column.name, "datatype": "BYTES" if column.cell_type == "texts" else "FP64", "shape": shape}


def _describe_inputs(pipeline: Pipeline) -> list[dict[str, Any]]:
    if not pipeline.encoder.takes_table:
        return [{"name": "input", "datatype": "FP64", "shape": [_VARIABLE_SIZE, pipeline.model.width]}]
    return list(map(_describe_column, pipeline.preprocessor.used_columns))


def _describe_outputs(model: Model) -> list[dict[str, Any]]:
    class_count = len(model.classes)
    score_shape = [_VARIABLE_SIZE]
    if class_count > 2:
        score_shape.append(len(model.intercepts) if model.options.decision_function_shape == "ovo" else class_count)
    outputs = [
        {"name": "label", "datatype": get_output_datatype(model.classes), "shape": [_VARIABLE_SIZE]},
        {"name": "scores", "datatype": "FP64", "shape": score_shape},
    ]
    if model.sigmoids is not None:
        outputs.append({"name": "probabilities", "datatype": "FP64", "shape": [_VARIABLE_SIZE, class_count]})
    return outputs


def _to_table_column(model: LoadedModel, values: Array) -> Array:
    """Convert an input tensor to a column of shape (n_rows,), or (n_rows, vector_length) for vectors."""
    if values.size == len(values):
        return values.ravel()
    if values.ndim != 2 or values.dtype == object or not values.size:
        raise InvalidInput(f"{model.ref} takes a table: send one input per column, with one value per row")
    return as_floats(values)


def _read_rows(model: LoadedModel, request: Any) -> Rows:
    raw_contents = request.raw_input_contents or [None] * len(request.inputs)
    if len(raw_contents) != len(request.inputs):
        raise InvalidInput(f"there are {len(request.inputs)} inputs, but {len(raw_contents)} raw_input_contents")
    arrays = [read_tensor(tensor, raw) for tensor, raw in zip(request.inputs, raw_contents, strict=True)]
    if model.pipeline.encoder.takes_table:
        inputs = zip(request.inputs, arrays, strict=True)
        return create_table((tensor.name, _to_table_column(model, values)) for tensor, values in inputs)
    if len(arrays) != 1 or arrays[0].ndim > 2 or arrays[0].dtype == object:
        raise InvalidInput(f"{model.ref} takes one numeric input, of shape [rows, {model.pipeline.model.width}]")
    return np.atleast_2d(arrays[0])


def _encode_response(model: LoadedModel, request: Any, output_names: list[str], prediction: Prediction) -> Any:
    response = RESPONSE_CLASSES["ModelInfer"](model_name=model.name, model_version=str(model.number), id=request.id)
    for name in output_names:
        values = model.pipeline.model.decode_labels(prediction.y_pred) if name == "label" else getattr(prediction, name)
        add_output(response, name, values, raw=bool(request.raw_input_contents))
    return response


def _decode_request(model: LoadedModel, request: Any, max_response_bytes: int) -> ScoringRequest:
    """Validate a ModelInferRequest, and convert it for scoring. If it names no outputs, all are returned."""
    output_names = list(dict.fromkeys(output.name for output in request.outputs))
    if not output_names:
        output_names = [output["name"] for output in _describe_outputs(model.pipeline.model)]
    if unknown_names := set(output_names) - {"label", "scores", "probabilities"}:
        raise InvalidInput(f"unknown output {min(unknown_names)!r:.80}; expected label, scores or probabilities")
    return model.prepare_request(
        _read_rows(model, request),
        max_response_bytes,
        scores="scores" in output_names,
        probabilities="probabilities" in output_names,
        decision_function_shape="",
        encode_response=partial(_encode_response, model, request, output_names),
    )


class InferenceHandlers:
    """The RPCs of the Open Inference Protocol. The server clears `is_ready` when it starts to drain."""

    def __init__(self, dispatcher: Dispatcher, database: Database) -> None:
        self._dispatcher = dispatcher
        self._database = database
        self.is_ready = True

    @requires_role(Role.predict)
    async def ServerLive(self, request: Any, caller: Caller) -> Any:
        return RESPONSE_CLASSES["ServerLive"](live=True)

    @requires_role(Role.predict)
    async def ServerReady(self, request: Any, caller: Caller) -> Any:
        return RESPONSE_CLASSES["ServerReady"](ready=self.is_ready)

    @requires_role(Role.predict)
    async def ServerMetadata(self, request: Any, caller: Caller) -> Any:
        return RESPONSE_CLASSES["ServerMetadata"](name="svmd", version=SVMD_VERSION)

    @requires_role(Role.predict)
    async def ModelReady(self, request: Any, caller: Caller) -> Any:
        try:
            await self._dispatcher.get_model(format_ref(request.name, request.version))
        except NotFound, DataLoss:
            return RESPONSE_CLASSES["ModelReady"](ready=False)
        return RESPONSE_CLASSES["ModelReady"](ready=True)

    @requires_role(Role.predict)
    async def ModelMetadata(self, request: Any, caller: Caller) -> Any:
        model = await self._dispatcher.get_model(format_ref(request.name, request.version))
        version_numbers = await asyncio.to_thread(versions.list_version_numbers, self._database.read, model.name)
        return RESPONSE_CLASSES["ModelMetadata"](
            name=model.name,
            versions=map(str, version_numbers),
            platform="svmd",
            inputs=_describe_inputs(model.pipeline),
            outputs=_describe_outputs(model.pipeline.model),
        )

    @requires_role(Role.predict)
    async def ModelInfer(self, request: Any, caller: Caller) -> Any:
        row_count = request.inputs[0].shape[0] if request.inputs and request.inputs[0].shape else 0
        ref = format_ref(request.model_name, request.model_version)
        return await self._dispatcher.predict(ref, row_count, request.ByteSize(), _decode_request, request)
