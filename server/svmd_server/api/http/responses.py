"""Conversion of protobuf responses to JSON, the JSON Schema of the result, and merging of partial responses.

Protobuf's standard JSON mapping writes a 64-bit integer as a string, and an `Array` message as an object. Here they
are a number and a list.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import numpy as np
import orjson
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor

from svmd.v1 import service_pb2 as pb
from svmd.wire.arrays import read_array
from svmd.wire.options import read_options
from svmd_server.api.inference_protocol import read_tensor

JsonObject = dict[str, Any]  # Its values may be NumPy arrays, which orjson encodes directly.

_CHUNK_BYTES = 1 << 20


def _convert_options(message: Any) -> JsonObject:
    return {name: "inf" if value == float("inf") else value for name, value in read_options(message).items()}


# The converter and the JSON Schema of each message that is not written as an object of its fields.
_CUSTOM_MAPPINGS: dict[str, tuple[Any, JsonObject]] = {
    "Array": (lambda message: read_array(message, "").tolist(), {"type": "array", "items": {}}),
    "Options": (_convert_options, {"type": "object"}),
    "Struct": (json_format.MessageToDict, {"type": "object"}),
    "Timestamp": (lambda message: message.ToJsonString(), {"type": "string", "format": "date-time"}),
}
_JSON_TYPES: dict[int, Any] = {
    FieldDescriptor.CPPTYPE_BOOL: "boolean",
    FieldDescriptor.CPPTYPE_INT32: "integer",
    FieldDescriptor.CPPTYPE_INT64: "integer",
    FieldDescriptor.CPPTYPE_DOUBLE: ["number", "null"],  # NaN is written as null.
    FieldDescriptor.CPPTYPE_STRING: "string",
}


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _is_list(field: Any) -> bool:
    return isinstance(field.default_value, list) and not _is_map(field)


def _convert_field(field: Any, value: Any) -> Any:
    if _is_map(field):
        return dict(value)
    if _is_list(field):
        return list(map(convert_message, value) if field.message_type else value)
    return convert_message(value) if field.message_type else value


def convert_message(message: Any) -> Any:
    """Convert a protobuf message to a JSON-serializable value. Unset optional fields are omitted."""
    descriptor = message.DESCRIPTOR
    if descriptor.name in _CUSTOM_MAPPINGS:
        return _CUSTOM_MAPPINGS[descriptor.name][0](message)
    return {
        field.name: _convert_field(field, getattr(message, field.name))
        for field in descriptor.fields
        if not field.has_presence or message.HasField(field.name)
    }


def _build_field_schema(field: Any) -> JsonObject:
    if _is_map(field):
        value_field = field.message_type.fields_by_name["value"]
        return {"type": "object", "additionalProperties": _build_field_schema(value_field)}
    schema = build_schema(field.message_type) if field.message_type else {"type": _JSON_TYPES[field.cpp_type]}
    return {"type": "array", "items": schema} if _is_list(field) else schema


def build_schema(descriptor: Any) -> JsonObject:
    """Return the JSON Schema of what `convert_message` returns for messages of this descriptor."""
    if descriptor.name in _CUSTOM_MAPPINGS:
        return _CUSTOM_MAPPINGS[descriptor.name][1]
    properties = {field.name: _build_field_schema(field) for field in descriptor.fields}
    return {"title": descriptor.name, "type": "object", "properties": properties}


def convert_predict_response(data: bytes) -> JsonObject:
    """Convert a serialized PredictResponse. Scores and probabilities with several columns become a list per row."""
    response = pb.PredictResponse.FromString(data)
    labels = convert_message(response.labels)
    fields = {"name": response.name, "version": response.version, "labels": labels}
    for name in ("scores", "probabilities"):
        if response.HasField(name):
            fields["classes"] = convert_message(response.classes)
            values = read_array(getattr(response, name), name)
            fields[name] = values if len(values) == len(labels) else values.reshape(len(labels), -1)
    if response.HasField("drift"):
        fields["drift"] = convert_message(response.drift)
    return fields


def convert_explain_response(response: pb.ExplainResponse) -> JsonObject:
    contributions = read_array(response.contributions, "contributions").reshape(-1, len(response.columns))
    response.ClearField("contributions")
    return convert_message(response) | {"contributions": contributions}


def _convert_output_tensor(tensor: Any, raw: bytes) -> JsonObject:
    values = read_tensor(tensor, raw).ravel()
    data = values if values.dtype.kind in "fi" else (values > 0 if tensor.datatype == "BOOL" else values).tolist()
    return {"name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape[:], "data": data}


def convert_infer_response(response: Any) -> JsonObject:
    outputs = list(map(_convert_output_tensor, response.outputs, response.raw_output_contents, strict=True))
    fields = {"model_name": response.model_name, "model_version": response.model_version, "id": response.id}
    return fields | {"outputs": outputs}


def encode_json(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)


def merge_and_encode(merge: Callable[[list[JsonObject]], JsonObject], parts: list[JsonObject]) -> list[bytes]:
    """Merge the responses to the parts of a large request, and return the JSON in chunks. This runs in a worker."""
    data = encode_json(merge(parts))
    return [data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES)]


def _concatenate_fields(parts: list[JsonObject], names: Iterable[str]) -> JsonObject:
    """Return a copy of the first part, in which each list or array in `names` is concatenated over all parts."""
    merged = dict(parts[0])
    for name in merged.keys() & names:
        values = [part[name] for part in parts]
        merged[name] = np.concatenate(values) if isinstance(values[0], np.ndarray) else list(chain(*values))
    return merged


def merge_predictions(parts: list[JsonObject]) -> JsonObject:
    merged = _concatenate_fields(parts, ["labels", "scores", "probabilities"])
    drift_counts = Counter[str]()
    for part in parts:
        drift_counts.update(part.get("drift", {}))
    return merged | {"drift": dict(drift_counts)} if drift_counts else merged


def merge_explanations(parts: list[JsonObject]) -> JsonObject:
    first_row = 0
    for part in parts:
        for word in part["words"]:
            word["row"] += first_row
        first_row += len(part["labels"])
    return _concatenate_fields(parts, ["contributions", "base", "scores", "labels", "rivals", "words"])


def merge_inferences(parts: list[JsonObject]) -> JsonObject:
    outputs = []
    for tensors in zip(*(part["outputs"] for part in parts), strict=True):
        shape = [sum(tensor["shape"][0] for tensor in tensors), *tensors[0]["shape"][1:]]
        outputs.append(_concatenate_fields(list(tensors), ["data"]) | {"shape": shape})
    return parts[0] | {"outputs": outputs}
