"""Conversion of pandas, Polars, Arrow and NumPy frames to table columns. Equal data gives equal cells from each.

The libraries are recognized by duck typing, and not imported. Narwhals (2.31) would not remove the special cases: it
rejects Arrow record batches, gives ordinals for periods, and its `to_list` drops Polars' nanoseconds. Converting one
row of 20 columns through it also took 3.8 times as long from pandas, and 1.9 times as long from Arrow.
"""

import json
from collections.abc import Mapping
from typing import Any
from uuid import UUID

import numpy as np

from svmd_table.cells import EXACT_INTEGER_LIMIT, NESTED_PLACEHOLDER
from svmd_table.columns import (
    Array,
    as_floats,
    factorize,
    format_datetime,
    get_nanoseconds,
    is_missing,
    to_column,
    to_seconds,
)
from svmd_table.errors import InvalidInput

_PERIOD_EXTENSION = "pandas.period"  # The names of Arrow extension types.
_UUID_EXTENSION = "arrow.uuid"

_EPOCH_YEAR = 1970
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_WEEK_ZERO_END = -4  # The Sunday that ends the week with ordinal 0, in days since the epoch.
# Maps a pandas frequency, by its current or its deprecated name, to the NumPy units of its ordinals and of its text.
_PERIOD_UNITS = {
    **dict.fromkeys(("Y", "A"), ("Y", "Y")),
    "M": ("M", "M"),
    "D": ("D", "D"),
    **dict.fromkeys(("h", "H"), ("h", "m")),
    **dict.fromkeys(("min", "T"), ("m", "m")),
    **dict.fromkeys(("s", "S"), ("s", "s")),
    **dict.fromkeys(("ms", "L"), ("ms", "ms")),
    **dict.fromkeys(("us", "U"), ("us", "us")),
    **dict.fromkeys(("ns", "N"), ("ns", "ns")),
}


def format_period(ordinal: int, frequency: str) -> str:
    """Format a period as pandas does: "2024-03", "2024Q1" or "2024-03-04/2024-03-10".

    Arrow, Polars and Parquet store only the `ordinal` and the `frequency`.
    """
    name, _, anchor = frequency.lstrip("0123456789").partition("-")
    if name == "Q":
        years, quarter = divmod(ordinal, 4)
        return f"{_EPOCH_YEAR + years}Q{quarter + 1}"
    if name == "W":
        end = np.datetime64(7 * ordinal + _WEEK_ZERO_END + _WEEKDAYS.index(anchor or "SUN"), "D")
        return f"{end - np.timedelta64(6, 'D')}/{end}"
    if name not in _PERIOD_UNITS:
        raise InvalidInput(f"the period frequency {frequency!r:.40} is not supported; convert to text or dates")
    ordinal_unit, text_unit = _PERIOD_UNITS[name]
    return str(np.array(ordinal).astype(f"M8[{ordinal_unit}]").astype(f"M8[{text_unit}]")).replace("T", " ")


def _format_periods(ordinals: list[int | None], frequency: str) -> list[str | None]:
    formatted = {ordinal: None if ordinal is None else format_period(ordinal, frequency) for ordinal in set(ordinals)}
    return [formatted[ordinal] for ordinal in ordinals]


def _is_arrow(X: Any) -> bool:
    return hasattr(X, "column_names") and hasattr(X, "schema")


def is_frame(X: Any) -> bool:
    """Return whether X has named columns: a data frame, a mapping or a structured array."""
    if isinstance(X, np.ndarray):
        return X.dtype.names is not None
    return isinstance(X, Mapping) or hasattr(X, "columns")


def _get_period_frequency(field: Any) -> str | None:
    """Return the frequency of an Arrow field of periods. The type is only metadata until pandas has registered it."""
    if getattr(field.type, "extension_name", None) == _PERIOD_EXTENSION:
        return str(field.type.freq)
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == _PERIOD_EXTENSION.encode():
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return None


def _unwrap_arrow_column(field: Any, column: Any) -> Any:
    if frequency := _get_period_frequency(field):
        return _format_periods(column.to_pylist(), frequency)
    if hasattr(field.type, "index_type"):  # A dictionary array, whose nulls the conversion to NumPy would lose.
        return column.cast(field.type.value_type)
    return column


def _unwrap_polars_series(series: Any) -> Any:
    if hasattr(series.dtype, "ext_name") and series.dtype.ext_name() == _PERIOD_EXTENSION:
        return _format_periods(series.to_list(), json.loads(series.dtype.ext_metadata())["freq"])
    if hasattr(series.dtype, "fields"):  # A struct, which NumPy would turn into a vector of its fields.
        return [None if is_null else NESTED_PLACEHOLDER for is_null in series.is_null()]
    has_non_numeric_items = hasattr(series.dtype, "inner") and not series.dtype.inner.is_numeric()
    if has_non_numeric_items or str(series.dtype).endswith("Int128"):  # NumPy has no 128-bit integers.
        return series.to_list()
    return series


def _unwrap_series(values: Any) -> Any:
    """Convert a series of any library to a list if NumPy would misinterpret its type, and otherwise return it."""
    if hasattr(getattr(values, "dtype", None), "is_nested"):
        return _unwrap_polars_series(values)
    arrow_type = getattr(getattr(values, "dtype", None), "pyarrow_dtype", None) or getattr(values, "type", None)
    if getattr(arrow_type, "extension_name", None) == _UUID_EXTENSION:
        return [UUID(bytes=value) if isinstance(value, bytes) else value for value in _to_list(values)]
    return values


def get_frame_columns(X: Any) -> list[tuple[str, Any]]:
    """Return the name and the values of each column. The values are a list, or the library's own series."""
    if isinstance(X, np.ndarray):
        return [(name, X[name]) for name in X.dtype.names or ()]
    if _is_arrow(X):
        index_names = (X.schema.pandas_metadata or {}).get("index_columns", ())  # A pandas index is not a column.
        return [
            (field.name, _unwrap_series(_unwrap_arrow_column(field, column)))
            for field, column in zip(X.schema, X.columns, strict=True)
            if field.name not in index_names
        ]
    if hasattr(X, "items"):
        return [(str(name), _unwrap_series(values)) for name, values in X.items()]
    return [(str(name), _unwrap_polars_series(X[name])) for name in X.columns]


def _to_list(values: Any) -> list[Any]:
    """Convert a series to Python objects, preserving large integers and time zones."""
    if hasattr(values, "to_pylist"):
        arrow_type = values.type
        if getattr(arrow_type, "tz", None) and arrow_type.unit == "ns":
            import pyarrow

            # Without pandas, `to_pylist` raises an error instead of truncating nanoseconds.
            values = values.cast(pyarrow.timestamp("us", arrow_type.tz), safe=False)
        return list(values.to_pylist())
    return list(values.to_list() if hasattr(values, "to_list") else values)


def _has_time_zone(values: Any) -> bool:
    dtype = getattr(values, "dtype", None) or values.type
    return bool(getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None))


def _convert_array_like(values: Any) -> Array:
    """Convert a series through NumPy, which is much faster than converting each value."""
    array = np.asarray(values)
    kind = array.dtype.kind
    if array.ndim == 2 and kind in "fiu" and array.shape[1]:
        return as_floats(array)
    if array.ndim != 1:
        return to_column(list(array))
    if kind in "fu" and (np.abs(array, dtype=np.float64) >= EXACT_INTEGER_LIMIT).any():
        return to_column(_to_list(values))  # `np.asarray` rounds nullable integers to floats.
    if kind in "fiub":
        return array
    if kind == "m":
        return to_seconds(array)
    if kind != "M":
        return to_column(array.tolist())
    if _has_time_zone(values):
        pairs = zip(_to_list(values), get_nanoseconds(array).tolist(), strict=True)
        return to_column([None if is_missing(time) else format_datetime(time, nanos) for time, nanos in pairs])
    if get_nanoseconds(array[~np.isnat(array)]).any():
        return to_column(list(array))
    times, indices = factorize(array if array.dtype == "M8[D]" else array.astype("M8[us]"))
    return to_column(times)[indices]


def as_column(name: str, values: Any) -> Array:
    """Convert a series of any library, or a list, to a table column."""
    if isinstance(values, Mapping):
        raise InvalidInput(f'column {name!r:.80} is a mapping; from pandas, pass the frame or its to_dict("list")')
    if isinstance(values, str) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        raise InvalidInput("X must hold rows; for a single row, wrap it in a list")
    if has_mask(values) or not hasattr(values, "__array__"):
        return to_column(list(values))
    return _convert_array_like(values)


def has_mask(values: Any) -> bool:
    """Return whether `values` is a masked array with any masked element. `np.asarray` would discard the mask."""
    return isinstance(values, np.ndarray) and type(values) is not np.ndarray and bool(np.ma.is_masked(values))


def _is_categorical_dtype(dtype: Any) -> bool:
    return str(dtype).lower().startswith(("categor", "enum", "dictionary"))


def is_categorical(values: Any) -> bool:
    """Return whether a series, an array or a one-column frame has its library's categorical dtype."""
    if hasattr(type(values), "columns"):
        return bool(get_categorical_columns(values))
    return _is_categorical_dtype(values.dtype if hasattr(values, "dtype") else getattr(values, "type", None))


def get_categorical_columns(X: Any) -> list[str]:
    """Return the names of the columns that have a categorical dtype."""
    if _is_arrow(X):  # Parquet keeps the dictionary type only for strings. pandas' metadata lists the other columns.
        metadata = (X.schema.pandas_metadata or {}).get("columns", ())
        names = {column.get("field_name") for column in metadata if column.get("pandas_type") == "categorical"}
        return [field.name for field in X.schema if hasattr(field.type, "index_type") or field.name in names]
    if isinstance(X, Mapping):
        return [str(name) for name, values in X.items() if is_categorical(values)]
    if not (hasattr(X, "dtypes") and hasattr(X, "columns")):
        return []
    return [str(name) for name, dtype in zip(X.columns, X.dtypes, strict=True) if _is_categorical_dtype(dtype)]
