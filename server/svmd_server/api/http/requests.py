"""JSON request bodies: their schemas, their validation, and their conversion to protobuf requests."""

import json
import math
import re
from itertools import chain
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from svmd.v1 import service_pb2 as pb
from svmd.v1.data_pb2 import Rows
from svmd.wire.rows import write_record, write_rows
from svmd_server.api.inference_protocol import DATATYPES, ModelInferRequest, add_input, read_tensor
from svmd_table import EXACT_INTEGER_LIMIT, Array, Table, convert_records_to_table, to_column, to_text_column
from svmd_table.errors import InvalidInput

_NUMBER_TYPES = {int, float, bool}
_PART_BYTES = 1 << 18  # The approximate size of each part of a large body.
_MAX_TENSOR_DIMENSIONS = 8
_LONG_INTEGER_VALUE = re.compile(rb":\s*-?[0-9]{19}")  # It may be outside the 64-bit range.
_NON_FINITE_NUMBER = re.compile(r"(?:nan|inf(?:inity)?)\b", re.IGNORECASE)
_Size = Annotated[int, Field(ge=0, lt=2**62)]


class Body(BaseModel):
    """A JSON request body. Its long lists are typed `Any`, and are validated when they are converted to arrays."""

    model_config = ConfigDict(strict=True, extra="forbid")

    def split(self, body_bytes: int, takes_table: bool) -> list[BodyPart]:
        """Validate the rows, convert them to arrays, and split them among smaller bodies.

        `body_bytes` is the size as sent. `takes_table` is whether the model takes a table, rather than a matrix.
        """
        raise NotImplementedError


class BodyPart(NamedTuple):
    """A body that has some of the rows of a large one, and their range in it."""

    body: Body
    rows: slice


def _split_rows(row_count: int, body_bytes: int) -> list[slice]:
    step = math.ceil(row_count * _PART_BYTES / body_bytes)
    return [slice(start, min(start + step, row_count)) for start in range(0, row_count, step)]


def _make_array_field(description: str, **schema: Any) -> Any:
    """Return an optional array field. Its default is a factory, so that the JSON Schema does not list null."""
    return Field(default_factory=lambda: None, description=description, json_schema_extra={"type": "array", **schema})


def _decode_json(data: bytes) -> Any:
    """Decode JSON with exact integers. orjson rejects nesting deeper than 1,024 levels."""
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        if token := _NON_FINITE_NUMBER.match(error.doc, error.pos):
            raise InvalidInput(
                f"the body is not valid JSON: it has {token[0]} at line {error.lineno} column {error.colno}, "
                "and JSON has only finite numbers; send null for a missing value in a table"
            ) from None
        raise InvalidInput(f"the body is not valid JSON: {error}") from None
    if _LONG_INTEGER_VALUE.search(data):  # orjson rounds an integer outside the 64-bit range to a float.
        del value
        return json.loads(data)
    return value


def parse_body[B: Body](body_class: type[B], data: bytes) -> B:
    try:
        return body_class.model_validate(_decode_json(data))
    except ValidationError as exception:
        error = exception.errors(include_input=False)[0]
        field_names = ", ".join(body_class.model_fields)
        if not error["loc"]:
            raise InvalidInput(f"the body must be an object, with fields among {field_names}") from None
        if error["type"] == "extra_forbidden":
            raise InvalidInput(f"{error['loc'][0]!r:.80} is not one of the fields {field_names}") from None
        raise InvalidInput(f"the field {'.'.join(map(str, error['loc']))!r:.80} is invalid: {error['msg']}") from None


def split_body(body_class: type[Body], takes_table: bool, chunks: list[bytes]) -> list[BodyPart]:
    """Parse a large body from its chunks, and split it. This runs in a JSON worker process."""
    data = b"".join(chunks)
    chunks.clear()
    return parse_body(body_class, data).split(len(data), takes_table)


def _to_matrix(rows: list[Any]) -> Array:
    if set(map(type, rows)) == {list} and set(map(type, chain.from_iterable(rows))) <= _NUMBER_TYPES:
        if len(set(map(len, rows))) == 1:
            return np.array(rows, np.float64)
        width = len(rows[0])
        index = next(index for index, row in enumerate(rows) if len(row) != width)
        raise InvalidInput.from_row(index, f"the first row has {width} numbers, but there are {len(rows[index])}")
    index = next(index for index, row in enumerate(rows) if type(row) is not list or {*map(type, row)} - _NUMBER_TYPES)
    raise InvalidInput.from_row(
        index, '"rows" has an item that is not a list of numbers', "; a matrix cannot contain strings or null"
    )


class RowsBody(Body):
    """The input rows, as either a matrix or a table."""

    rows: Any = _make_array_field(
        "A matrix: a list of numbers for each row.", items={"type": "array", "items": {"type": "number"}}
    )
    records: Any = _make_array_field(
        "A table: an object for each row. A null is a missing value. Each column that the model uses must occur in "
        "at least one record.",
        items={"type": "object"},
    )

    def _read_rows(self) -> Array | Table:
        if isinstance(self.rows, np.ndarray | Table):  # Already converted by `split`.
            return self.rows
        values = self.records if self.rows is None else self.rows
        if type(values) is not list or not values or (self.rows is not None and self.records is not None):
            raise InvalidInput('the body needs either "rows" or "records", as a list that is not empty')
        if self.records is None:
            return _to_matrix(values)
        if set(map(type, values)) != {dict}:
            raise InvalidInput('each item of "records" must be an object; send a matrix as "rows"')
        if not any(values):
            raise InvalidInput('"records" has no columns; send each input column, with null for a missing value')
        return convert_records_to_table(values)

    def write_rows(self, message: Rows) -> None:
        records = self.records
        is_one_record = self.rows is None and type(records) is list and len(records) == 1 and type(records[0]) is dict
        if not (is_one_record and write_record(message, records[0])):
            message.Clear()
            write_rows(message, self._read_rows())

    def split(self, body_bytes: int, takes_table: bool) -> list[BodyPart]:
        converted = self._read_rows()
        return [
            BodyPart(self.model_copy(update={"rows": converted[rows], "records": None}), rows)
            for rows in _split_rows(converted.shape[0], body_bytes)
        ]


class PredictBody(RowsBody):
    scores: bool = Field(False, description="Whether to return decision function scores too.")
    probabilities: bool = Field(False, description="Whether to return class probabilities too.")
    decision_function_shape: str = Field("", description='"ovr" or "ovo". It overrides the model\'s option.')


def build_predict_request(body: PredictBody, ref: str) -> pb.PredictRequest:
    request = pb.PredictRequest(
        ref=ref,
        scores=body.scores,
        probabilities=body.probabilities,
        decision_function_shape=body.decision_function_shape,
        raw=True,
    )
    body.write_rows(request.rows)
    return request


def build_explain_request(body: RowsBody, ref: str) -> pb.ExplainRequest:
    request = pb.ExplainRequest(ref=ref, raw=True)
    body.write_rows(request.rows)
    return request


def build_drift_request(body: RowsBody, ref: str) -> pb.CheckDriftRequest:
    request = pb.CheckDriftRequest(ref=ref)
    body.write_rows(request.rows)
    return request


class _Extensible(Body):
    """An object of the Open Inference Protocol. Unknown fields are ignored, because clients add extensions."""

    model_config = ConfigDict(extra="ignore")


class _Parameters(_Extensible):
    binary_data_size: _Size | None = None


class _Output(_Extensible):
    name: str


class _Input(_Extensible):
    name: str
    datatype: Literal[*DATATYPES]  # type: ignore[valid-type]
    shape: list[_Size] = Field(max_length=_MAX_TENSOR_DIMENSIONS)
    data: Any = _make_array_field(
        "The values: flat in row-major order, or nested as `shape` is. A null is a missing value."
    )
    parameters: _Parameters | None = None

    def _make_error(self, problem: str) -> InvalidInput:
        return InvalidInput(f"the data of input {self.name!r:.80} {problem}")

    def _flatten(self) -> list[Any]:
        values = self.data
        if type(values) is not list:
            raise self._make_error("must be a list")
        if values and type(values[0]) is list:
            values = [values]
            for size in self.shape:
                if set(map(type, values)) != {list} or set(map(len, values)) != {size}:
                    raise self._make_error(f"is nested, but not as its shape {self.shape} is")
                values = list(chain.from_iterable(values))
        if len(values) != math.prod(self.shape):
            raise self._make_error(f"has {len(values)} values, but its shape is {self.shape}")
        return values

    def _read_integers(self, values: list[Any], types: set[type]) -> Array:
        """Convert to the datatype's dtype. With a null, convert to float64, or to strings if that would round."""
        dtype = np.dtype(DATATYPES[self.datatype].dtype)
        low, high = (0, 1) if self.datatype == "BOOL" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        present = [value for value in values if value is not None] if type(None) in types else values
        has_inexact_float = float in types and any(
            type(value) is float and (value % 1 or abs(value) >= EXACT_INTEGER_LIMIT) for value in present
        )
        if has_inexact_float or min(present, default=0) < low or max(present, default=0) > high:
            raise self._make_error(f"must be integers from {low} to {high}, as its datatype is {self.datatype}")
        return np.array(values, dtype) if present is values else to_column(values)

    def read_values(self) -> Array:
        """Return `data` as a flat array. Floats are float64, with NaN for null; strings have "" for null."""
        if isinstance(self.data, np.ndarray):  # A binary input, or already converted by `InferBody.split`.
            return self.data
        values = self._flatten()
        types = set(map(type, values))
        if list in types:
            raise self._make_error(f"is nested, but not as its shape {self.shape} is")
        if self.datatype == "BYTES":
            if not types <= {str, type(None)}:
                raise self._make_error("must be a list of strings")
            return to_text_column([value or "" for value in values])
        if not types <= {*_NUMBER_TYPES, type(None)}:
            raise self._make_error("must be a list of numbers")
        return np.array(values, np.float64) if self.datatype.startswith("FP") else self._read_integers(values, types)

    def slice_rows(self, rows: slice) -> Self:
        """Return a copy that has only `rows`. `data` must already be a flat array."""
        values = self.data.reshape(self.shape)[rows]
        return self.model_copy(update={"data": values.ravel(), "shape": list(values.shape)})


class InferBody(_Extensible):
    """A ModelInfer request of the Open Inference Protocol."""

    id: str | None = None
    inputs: list[_Input]
    outputs: list[_Output] | None = None

    def split(self, body_bytes: int, takes_table: bool) -> list[BodyPart]:
        inputs = [tensor.model_copy(update={"data": tensor.read_values()}) for tensor in self.inputs]
        min_dimensions = 1 if takes_table else 2  # For a matrix model, a one-dimensional input is a single row.
        have_rows = all(len(tensor.shape) >= min_dimensions and tensor.data.size for tensor in inputs)
        if not have_rows or len({tensor.shape[0] for tensor in inputs}) != 1:  # One row, or the handler rejects it.
            return [BodyPart(self.model_copy(update={"inputs": inputs}), slice(0, 1))]
        return [
            BodyPart(self.model_copy(update={"inputs": [tensor.slice_rows(rows) for tensor in inputs]}), rows)
            for rows in _split_rows(inputs[0].shape[0], body_bytes)
        ]


def parse_binary_body(chunks: list[bytes], json_length: int) -> InferBody:
    """Parse the first `json_length` bytes, and read the values of each binary input from the bytes that follow."""
    data = b"".join(chunks)
    body = parse_body(InferBody, data[:json_length])
    start = json_length
    for tensor in body.inputs:
        if tensor.parameters and (size := tensor.parameters.binary_data_size) is not None:
            tensor.data = read_tensor(tensor, memoryview(data)[start : start + size]).ravel()
            start += size
    return body


def build_infer_request(body: InferBody, name: str, version: str = "") -> Any:
    outputs = [{"name": output.name} for output in body.outputs or ()]
    request = ModelInferRequest(model_name=name, model_version=version, id=body.id, outputs=outputs)
    for tensor in body.inputs:
        add_input(request, tensor.name, tensor.shape, tensor.read_values())
    return request
