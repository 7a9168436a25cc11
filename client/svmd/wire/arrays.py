"""Conversion between flat NumPy arrays and `Array` messages. Text is an object array of str."""

from typing import Any

import numpy as np

from svmd.v1 import data_pb2 as pb
from svmd_table import Array, factorize, to_text_column
from svmd_table.errors import InvalidInput

_NUMPY_DTYPES: dict[int, np.dtype[Any]] = {
    pb.DTYPE_FLOAT32: np.dtype("<f4"),
    pb.DTYPE_FLOAT64: np.dtype("<f8"),
    pb.DTYPE_INT32: np.dtype("<i4"),
    pb.DTYPE_INT64: np.dtype("<i8"),
    pb.DTYPE_BOOL: np.dtype("?"),
}
_WIRE_DTYPES: dict[np.dtype[Any], Any] = {dtype: wire_dtype for wire_dtype, dtype in _NUMPY_DTYPES.items()}
_FIELD_BY_DTYPE_KIND = {"f": "numbers", "i": "integers", "u": "integers", "b": "booleans", "O": "texts", "U": "texts"}


def write_array(message: pb.Array, values: Array, raw: bool = True) -> None:
    """Write `values` as a raw buffer or, if `raw` is false, as a repeated field. Raw text is dictionary-encoded."""
    if raw and (wire_dtype := _WIRE_DTYPES.get(values.dtype)):
        message.dtype = wire_dtype
        message.raw = values.tobytes()
    elif not raw:
        getattr(message, _FIELD_BY_DTYPE_KIND[values.dtype.kind]).extend(values.ravel().tolist())
        message.SetInParent()
    elif values.dtype.kind in "OU":
        dictionary, indices = factorize(values)
        message.texts.extend(dictionary)
        write_array(message, indices)
    else:
        write_array(message, values.astype("<f8" if values.dtype.kind == "f" else "<i8"))


def read_raw(message: pb.Array, field_name: str) -> Array:
    """Return a view of the raw buffer, or the texts that it indexes. `field_name` is used in error messages."""
    dtype = _NUMPY_DTYPES.get(message.dtype)
    raw = message.raw
    if dtype is None:
        raise InvalidInput(f"{field_name} has a raw buffer, but no known dtype")
    if len(raw) % dtype.itemsize:
        raise InvalidInput(f"{field_name} has {len(raw)} bytes, which is not a whole number of {dtype.name} values")
    values = np.frombuffer(raw, dtype) if dtype.kind != "b" else np.frombuffer(raw, np.uint8) > 0
    if dtype.kind != "i" or not (dictionary := message.texts):
        return values
    if len(values) and not 0 <= values.min() <= values.max() < len(dictionary):
        raise InvalidInput(f"{field_name} has an index that is out of range for its {len(dictionary)} texts")
    return to_text_column(dictionary[:])[values]


def read_array(message: pb.Array, field_name: str) -> Array:
    """Return the values from the raw buffer or from one repeated field. `field_name` is used in error messages."""
    set_fields = [name for name in ("numbers", "integers", "booleans", "texts") if getattr(message, name)]
    if message.dtype or message.raw:
        if not set_fields or (set_fields == ["texts"] and message.dtype in (pb.DTYPE_INT32, pb.DTYPE_INT64)):
            return read_raw(message, field_name)
    elif len(set_fields) <= 1:
        values = getattr(message, set_fields[0])[:] if set_fields else []
        return to_text_column(values) if set_fields == ["texts"] else np.array(values)
    raise InvalidInput(f"{field_name} has values in more than one of raw, numbers, integers, booleans and texts")
