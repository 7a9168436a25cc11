"""The messages of the Open Inference Protocol (KServe v2), and conversion between its tensors and NumPy arrays.

A tensor's values are sent either as raw bytes, or as typed contents: a repeated field that depends on the datatype.
"""

import math
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from svmd_table import Array, to_text_column
from svmd_table.errors import InvalidInput

_DESCRIPTORS = descriptor_pb2.FileDescriptorSet.FromString((files(__package__) / "inference.binpb").read_bytes())

# A private pool, because tritonclient and other packages register the same message names in the default pool.
INFERENCE_POOL: Any = descriptor_pool.DescriptorPool()
INFERENCE_POOL.Add(_DESCRIPTORS.file[0])
INFERENCE_SERVICE = INFERENCE_POOL.FindServiceByName("inference.GRPCInferenceService")

RESPONSE_CLASSES: dict[str, Any] = {
    method.name: message_factory.GetMessageClass(method.output_type) for method in INFERENCE_SERVICE.methods
}
ModelInferRequest: Any = message_factory.GetMessageClass(INFERENCE_SERVICE.methods_by_name["ModelInfer"].input_type)


class _Datatype(NamedTuple):
    """The two encodings of one of the protocol's datatypes."""

    dtype: str  # The NumPy dtype of raw values.
    field: str  # The field that holds typed contents.


DATATYPES = {
    "BOOL": _Datatype(dtype="u1", field="bool_contents"),
    "INT8": _Datatype(dtype="<i1", field="int_contents"),
    "INT16": _Datatype(dtype="<i2", field="int_contents"),
    "INT32": _Datatype(dtype="<i4", field="int_contents"),
    "INT64": _Datatype(dtype="<i8", field="int64_contents"),
    "UINT8": _Datatype(dtype="<u1", field="uint_contents"),
    "UINT16": _Datatype(dtype="<u2", field="uint_contents"),
    "UINT32": _Datatype(dtype="<u4", field="uint_contents"),
    "UINT64": _Datatype(dtype="<u8", field="uint64_contents"),
    "FP16": _Datatype(dtype="<f2", field="fp32_contents"),
    "FP32": _Datatype(dtype="<f4", field="fp32_contents"),
    "FP64": _Datatype(dtype="<f8", field="fp64_contents"),
    "BYTES": _Datatype(dtype="O", field="bytes_contents"),
}
_DATATYPE_BY_DTYPE = {np.dtype(datatype.dtype): name for name, datatype in DATATYPES.items() if name != "BOOL"}
_DATATYPE_BY_DTYPE_KIND = {"b": "BOOL", "i": "INT64", "f": "FP64", "O": "BYTES"}
_LENGTH_PREFIX_BYTES = 4  # Each element of a raw BYTES tensor is preceded by its length.


def format_ref(name: str, version: str) -> str:
    """Convert the protocol's model name and version to an svmd model reference. `version` may be an alias."""
    if not version:
        return name
    if version.isdigit() or version == "latest":
        return f"{name}:{version}"
    return f"{name}@{version}"


def get_output_datatype(values: Array) -> str:
    return _DATATYPE_BY_DTYPE_KIND[values.dtype.kind]


def _split_length_prefixed(raw: bytes | memoryview) -> list[bytes | memoryview]:
    elements = []
    stop = 0
    while stop < len(raw):
        start = stop + _LENGTH_PREFIX_BYTES
        stop = start + int.from_bytes(raw[stop:start], "little")
        elements.append(raw[start:stop])
    if stop != len(raw):
        raise ValueError("its last element is truncated")
    return elements


def _read_flat_values(tensor: Any, raw: bytes | memoryview | None, datatype: _Datatype) -> Array:
    if tensor.datatype == "BYTES":
        elements = tensor.contents.bytes_contents if raw is None else _split_length_prefixed(raw)
        return to_text_column([str(element, "utf-8") for element in elements])
    if raw is None:
        is_float = np.dtype(datatype.dtype).kind == "f"  # FP16 contents are float32 values, which must not be rounded.
        return np.array(getattr(tensor.contents, datatype.field)[:], np.float64 if is_float else datatype.dtype)
    return np.frombuffer(raw, datatype.dtype)


def read_tensor(tensor: Any, raw: bytes | memoryview | None) -> Array:
    """Return a tensor as an array of its shape. The values come from `raw`, or if that is None, from its contents."""
    datatype = DATATYPES.get(tensor.datatype)
    if datatype is None:
        raise InvalidInput(f"input {tensor.name!r:.80} has the unknown datatype {tensor.datatype!r:.20}")
    try:
        values = _read_flat_values(tensor, raw, datatype)
        if min(tensor.shape, default=-1) < 0 or math.prod(tensor.shape) != len(values):
            raise ValueError(f"its shape is {tensor.shape[:8]}, but it has {len(values)} values")
        return values.reshape(tensor.shape[:])
    except (ValueError, OverflowError) as error:
        raise InvalidInput(f"input {tensor.name!r:.80} is malformed: {error!s:.200}") from None


def _encode_raw(values: Array) -> bytes:
    if values.dtype != object:
        return values.tobytes()
    elements = map(str.encode, values.tolist())
    return b"".join(len(element).to_bytes(_LENGTH_PREFIX_BYTES, "little") + element for element in elements)


def add_input(request: Any, name: str, shape: list[int], values: Array) -> None:
    """Add a raw tensor to a ModelInferRequest. `values` is flat, and its dtype determines the datatype."""
    request.inputs.add(name=name, datatype=_DATATYPE_BY_DTYPE[values.dtype], shape=shape)
    request.raw_input_contents.append(_encode_raw(values))


def add_output(response: Any, name: str, values: Array, raw: bool) -> None:
    """Add a tensor to a ModelInferResponse, as raw bytes if `raw` is true, and otherwise as typed contents."""
    output = response.outputs.add(name=name, datatype=get_output_datatype(values), shape=values.shape)
    if raw:
        response.raw_output_contents.append(_encode_raw(values))
    elif values.dtype == object:
        output.contents.bytes_contents.extend(map(str.encode, values.tolist()))
    else:
        getattr(output.contents, DATATYPES[output.datatype].field).extend(values.ravel().tolist())
