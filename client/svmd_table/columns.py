"""Conversion of Python values to a table column, which is a NumPy array in one of three layouts.

- Numbers: a 1-D numeric array, with NaN for missing values.
- Text: a 1-D object array of `str`, with "" for missing values.
- Vectors: a 2-D float array with one vector per row. A shorter vector is padded with NaN, and a missing one is all
  NaN. A model can therefore report the row of a wrong length, and skip such a column if it does not use it.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from svmd_table.cells import EXACT_INTEGER_LIMIT, NESTED_PLACEHOLDER, add_nanoseconds, format_number

Array = NDArray[Any]

_NUMBER_TYPES = (Real, Decimal, np.bool_)
_CONTAINER_TYPES = (list, tuple, set, frozenset, Mapping, np.ndarray)
_UUID_BYTES = 16
_SECOND = np.timedelta64(1, "s")
# Lists are not vectors if padding them takes more than this factor times their total length, plus the allowance.
_MAX_PADDING_FACTOR = 4
_PADDING_ALLOWANCE = 1 << 20


def to_text_column(values: Sequence[str]) -> Array:
    column = np.empty(len(values), object)
    column[:] = values
    return column


def factorize(column: Array) -> tuple[list[Any], Array]:
    """Return the unique values in order of appearance, and each element's index among them."""
    values = column.tolist()
    indices = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return list(indices), np.fromiter(map(indices.__getitem__, values), np.int32, len(values))


def as_floats(values: Array) -> Array:
    """Convert to float32 if that is lossless for the dtype, and otherwise to float64."""
    is_narrow = values.dtype == np.float32 or values.dtype.itemsize <= 2
    return values.astype(np.float32 if is_narrow else np.float64, copy=False)


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, NumPy's masked constant, or pandas' NA or NaT."""
    if value is None or type(value).__name__ in ("NAType", "MaskedConstant"):
        return True
    # In every library, NaN and NaT are the values that are not equal to themselves.
    return isinstance(value, Real | Decimal | datetime | np.datetime64) and bool(value != value)


def to_seconds(durations: Any) -> Any:
    """Convert `timedelta64` values in any unit to seconds."""
    return durations / _SECOND


def get_nanoseconds(times: Any) -> Any:
    """Return the sub-microsecond part of `datetime64` values, from 0 to 999."""
    return times.view(np.int64) % 1000 if times.dtype == "M8[ns]" else np.zeros(times.shape, np.int64)


def format_datetime(value: datetime, nanoseconds: int) -> str:
    """Format as ISO 8601. An IANA zone name follows in brackets (RFC 9557), so that a model can apply its rules."""
    text = add_nanoseconds(datetime.isoformat(value, " "), nanoseconds)
    zone_name = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)  # zoneinfo's, or pytz's.
    return f"{text}[{zone_name}]" if zone_name and zone_name != "UTC" else text


def _to_vector(cell: Any) -> Array | None:
    """Convert a flat list of numbers to an array, with NaN for None. Return None for any other cell."""
    if not isinstance(cell, list | tuple | np.ndarray):
        return None
    try:
        vector = np.asarray(cell)
        if vector.dtype == object and vector.ndim == 1:
            vector = np.array([np.nan if value is None else value for value in vector])
    except ValueError:  # Ragged nested lists.
        return None
    return vector if vector.ndim == 1 and vector.dtype.kind in "fiu" else None


def _to_vector_column(cells: Sequence[Any]) -> Array | None:
    """Return a vector column, or None unless every cell is a list of numbers or a missing value."""
    vectors = {}
    for row, cell in enumerate(cells):
        if not is_missing(cell):
            vector = _to_vector(cell)
            if vector is None:
                return None
            vectors[row] = vector
    lengths = [len(vector) for vector in vectors.values()]
    max_length = max(lengths, default=0)
    if not max_length or max_length * len(cells) > _MAX_PADDING_FACTOR * sum(lengths) + _PADDING_ALLOWANCE:
        return None
    values = as_floats(np.concatenate([vector for vector in vectors.values() if len(vector)]))
    row_lengths = np.zeros(len(cells), np.int64)
    row_lengths[list(vectors)] = lengths
    column = np.full((len(cells), max_length), np.nan, values.dtype)
    column[np.arange(max_length) < row_lengths[:, None]] = values
    return column


def get_vector_lengths(column: Array) -> Array:
    """Return the number of values in each row of a vector column. A missing vector has length 0."""
    return column.shape[1] - np.isnan(column).sum(axis=1)


def _decode_bytes(value: bytes | bytearray) -> str:
    """Decode UTF-8. Format 16 bytes that are not printable text as a UUID, since Polars reads UUIDs as raw bytes."""
    if len(value) == _UUID_BYTES and not value.decode(errors="surrogateescape").isprintable():
        return str(UUID(bytes=bytes(value)))
    return value.decode(errors="backslashreplace")


def _to_scalar(value: Any) -> Any:
    """Convert any value to a number, a string, or None for a missing value."""
    if is_missing(value):
        return None
    if isinstance(value, str):
        return value
    if isinstance(value, timedelta | np.timedelta64):  # A pandas Timedelta keeps its nanoseconds in `asm8`.
        return to_seconds(np.timedelta64(getattr(value, "asm8", value)))
    if isinstance(value, _NUMBER_TYPES):
        return float(value) if isinstance(value, Decimal) and value.is_infinite() else value
    if isinstance(value, np.datetime64):
        return add_nanoseconds(str(value.astype("M8[us]").item()), int(get_nanoseconds(value)))
    if isinstance(value, datetime):
        return format_datetime(value, getattr(value, "nanosecond", 0))
    if isinstance(value, bytes | bytearray):
        return _decode_bytes(value)
    return NESTED_PLACEHOLDER if isinstance(value, _CONTAINER_TYPES) else str(value)


def _can_store_as_float(scalar: Any) -> bool:
    """Return whether `scalar` is missing, a float, or a number whose integer part float64 represents exactly."""
    if scalar is None or isinstance(scalar, float | np.floating):
        return True
    return not isinstance(scalar, str) and -EXACT_INTEGER_LIMIT < int(scalar) < EXACT_INTEGER_LIMIT


def _format_scalar(scalar: Any) -> str:
    if scalar is None:
        return ""
    return str(scalar) if isinstance(scalar, str | bool | np.bool_ | Decimal) else format_number(scalar)


def to_column(values: Sequence[Any]) -> Array:
    """Convert values to a numeric or vector column if all of them allow it, and otherwise to a text column.

    Integers that float64 would round make a text column.
    """
    value_types = set(map(type, values))
    if value_types == {str}:
        return to_text_column(values)
    if value_types == {float}:
        return np.array(values)
    if not value_types.isdisjoint((list, tuple, np.ndarray)) and (vectors := _to_vector_column(values)) is not None:
        return vectors
    scalars = list(map(_to_scalar, values))
    if all(map(_can_store_as_float, scalars)):
        return np.array([np.nan if scalar is None else float(scalar) for scalar in scalars])
    return to_text_column(list(map(_format_scalar, scalars)))
