"""Readers for the formats that store typed values: Parquet, JSON records and NumPy arrays.

Their columns are converted exactly as the SDK converts an Arrow table, a list of records or an array.
"""

import io
import json
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from svmd import InvalidInput
from svmd_cli.output import print_note
from svmd_cli.readers.dataset import Dataset, FileFormat, ReadOptions
from svmd_cli.readers.labels import LabelColumnContext, find_label_column
from svmd_cli.readers.tables import from_typed_table
from svmd_table import (
    Array,
    Table,
    as_labels,
    as_rows,
    convert_records_to_table,
    create_table,
    get_categorical_columns,
    normalize_column_name,
)

type Record = dict[str, Any]

_UNNAMED_INDEX_PREFIX = "__index_level_"
_JSON_ADVICE = "svmd reads one complete object per line, or one array of objects"

# Parquet and JSON files store a Spark ML vector as a record with these fields.
_SPARK_FIELD_NAMES = frozenset({"type", "size", "indices", "values"})
_SPARK_SPARSE = 0
_SPARK_DENSE = 1
_MAX_DENSE_VALUES = 1 << 28  # 2 GiB of float64.


def _is_spark_vector(cell: Any) -> bool:
    if not isinstance(cell, dict) or not cell.keys() <= _SPARK_FIELD_NAMES or not isinstance(cell.get("values"), list):
        return False
    # In JSON, a dense vector has no `size` and no `indices`.
    is_sparse = isinstance(cell.get("size"), int) and isinstance(cell.get("indices"), list)
    return cell.get("type") == _SPARK_DENSE or (cell.get("type") == _SPARK_SPARSE and is_sparse)


def _contains_spark_vectors(cells: Sequence[Any]) -> bool:
    """Return whether every cell is a Spark ML vector or None, and at least one is a vector."""
    return all(cell is None or _is_spark_vector(cell) for cell in cells) and any(cells)


def _get_vector_length(cell: Record) -> int:
    return len(cell["values"]) if cell["type"] == _SPARK_DENSE else int(cell["size"])


def _fill_vector_row(row: Array, cell: Record) -> None:
    vector = row[: _get_vector_length(cell)]
    indices = range(len(vector)) if cell["type"] == _SPARK_DENSE else cell["indices"]
    if len(indices) != len(cell["values"]) or min(indices, default=0) < 0:
        raise ValueError("its indices do not match its values")
    vector[:] = 0
    vector[list(indices)] = cell["values"]


def _convert_spark_vectors(cells: Sequence[Record | None], column_name: str) -> Array:
    """Return a dense vector column of shape (len(cells), max length). A None cell becomes a row of NaN."""
    width = max((_get_vector_length(cell) for cell in cells if cell), default=0)
    if len(cells) * width > _MAX_DENSE_VALUES:
        raise InvalidInput(
            f"the column {column_name!r:.80} contains {len(cells):,} Spark ML vectors of length {width:,}, too many "
            'values for a dense column; save them as sparse rows, with write.format("libsvm")'
        )
    column = np.full((len(cells), max(width, 1)), np.nan)
    for index, cell in enumerate(cells):
        try:
            if cell:
                _fill_vector_row(column[index], cell)
        except (ValueError, TypeError, IndexError) as error:
            raise InvalidInput(
                f"the column {column_name!r:.80} has an invalid Spark ML vector in row {index + 1}: {error}"
            ) from None
    return column


def _is_vector_type(data_type: pa.DataType) -> bool:
    is_list = pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type)
    return bool(is_list and (pa.types.is_floating(data_type.value_type) or pa.types.is_integer(data_type.value_type)))


def _exceeds_nanosecond_range(times: pa.ChunkedArray) -> bool:
    try:
        times.cast(pa.timestamp("ns", times.type.tz))
    except pa.ArrowInvalid:
        return True
    return False


def _read_arrow_table(content: bytes, widen_int96: bool) -> pa.Table:
    """Read a Parquet file. With `widen_int96`, INT96 times that overflow int64 nanoseconds are read in microseconds."""
    import pyarrow.parquet as pq  # The other formats do not need it.

    file = pq.ParquetFile(pa.BufferReader(content))
    table = file.read()
    int96_names = [column.path for column in file.schema if column.physical_type == "INT96"]
    if not (widen_int96 and int96_names):
        return table
    wide_table = pq.ParquetFile(pa.BufferReader(content), coerce_int96_timestamp_unit="us").read(int96_names)
    for index, name in enumerate(table.column_names):
        if name in int96_names and _exceeds_nanosecond_range(wide_table[name]):
            wide_type = pa.timestamp("us", table[name].type.tz)
            table = table.set_column(index, name, wide_table[name].cast(wide_type))
    return table


def _drop_pandas_index(table: pa.Table, file_format: FileFormat, options: ReadOptions) -> pa.Table:
    """Drop the index levels of a saved data frame, except those that a flag or the model names."""
    label_name = file_format.label or options.label_name or ""
    requested_names = [label_name, *options.feature_names, *options.text_columns, *options.referenced_columns]
    requested_keys = set(map(normalize_column_name, requested_names))
    index_names = (table.schema.pandas_metadata or {}).get("index_columns", ())  # A RangeIndex is a dict here.
    dropped = [
        name for name in table.column_names if name in index_names and normalize_column_name(name) not in requested_keys
    ]
    for name in dropped:
        if options.is_training and not name.startswith(_UNNAMED_INDEX_PREFIX):
            print_note(
                f"dropped the pandas index {name!r:.80}; to use it, name it in --categorical, --numeric or --times"
            )
    return table.drop_columns(dropped)


def _cast_uuids_to_bytes(table: pa.Table) -> pa.Table:
    for index, field in enumerate(table.schema):
        if getattr(field.type, "extension_name", None) == "arrow.uuid":
            table = table.set_column(index, field.name, table.column(index).cast(field.type.storage_type))
    return table


def _cast_times_to_storage_types(table: pa.Table) -> pa.Table:
    """Cast durations and pandas periods to their stored integers, and timezone-aware timestamps to naive UTC."""
    columns = []
    for column in table.columns:
        data_type = column.type
        if pa.types.is_duration(data_type) or getattr(data_type, "extension_name", None) == "pandas.period":
            data_type = pa.int64()
        elif pa.types.is_timestamp(data_type):
            data_type = pa.timestamp(data_type.unit)
        columns.append(column.cast(data_type))
    return pa.Table.from_arrays(columns, names=table.column_names)  # Drops the metadata, which also marks periods.


def _convert_columns(table: pa.Table, label_name: str | None, options: ReadOptions) -> Iterator[tuple[str, Array]]:
    """Yield the converted columns. Nested ones are dropped, except vectors and the labels (validated later)."""
    # Without the pandas metadata, a requested index level is an ordinary column.
    table = table.replace_schema_metadata()
    for index, field in enumerate(table.schema):
        data_type = getattr(field.type, "storage_type", field.type)
        has_spark_fields = pa.types.is_struct(data_type) and {child.name for child in data_type} == _SPARK_FIELD_NAMES
        cells = table.column(index).to_pylist() if has_spark_fields and options.can_be_feature(field.name) else []
        if _contains_spark_vectors(cells):
            yield field.name, _convert_spark_vectors(cells, field.name)
        elif not pa.types.is_nested(data_type) or _is_vector_type(data_type) or field.name == label_name:
            yield from cast(Table, as_rows(table.select([index]))).columns.items()
        else:
            print_note(f"dropped the column {field.name!r:.80}, which contains lists or records")


def read_parquet(content: bytes, file_format: FileFormat, options: ReadOptions) -> Dataset:
    """Read a Parquet file, dropping its pandas index and its columns of records or non-numeric lists."""
    needs_stored_values = options.is_for_model_before(3)
    try:
        table = _read_arrow_table(content, widen_int96=not needs_stored_values)
    except (pa.ArrowException, OSError) as error:
        raise InvalidInput(f"the Parquet file is truncated or corrupt: {error!s:.200}") from None
    table = _drop_pandas_index(table, file_format, options)
    if options.is_for_model_before(2):
        table = _cast_times_to_storage_types(table)
    if needs_stored_values:
        table = _cast_uuids_to_bytes(table)
    label_name = find_label_column(LabelColumnContext(table.column_names, options, file_format.label))
    converted = create_table(_convert_columns(table, label_name, options))
    categorical_columns = tuple(name for name in get_categorical_columns(table) if name in converted.columns)
    return from_typed_table(converted, file_format, options, categorical_columns)


def _parse_json(text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line_number = first_line + error.lineno - 1
        raise InvalidInput(
            f"line {line_number} is not JSON, at character {error.colno} ({error.msg}); {_JSON_ADVICE}"
        ) from None
    except (ValueError, RecursionError) as error:  # An integer with thousands of digits, or very deep nesting.
        raise InvalidInput(f"line {first_line} cannot be parsed: {error}") from None


def _check_json_objects(values: dict[int, Any], unit: str) -> None:
    """Reject values that are not objects. The keys are 1-based positions, and `unit` is "line" or "array item"."""
    for position, value in values.items():
        if not isinstance(value, dict):
            raise InvalidInput(f"{unit} {position} is JSON, but not an object; {_JSON_ADVICE}")


def _reject_wrapped_table(records: list[Record]) -> None:
    """Reject a whole table inside one object, as in `{"data": [...]}` or pandas' default `to_json`."""
    if len(records) != 1:
        return
    for key, value in records[0].items():
        if isinstance(value, list | dict):
            raise InvalidInput(
                f"the file is a single JSON object, with the rows or a column nested under {key!r:.80}; "
                f'{_JSON_ADVICE}, as pandas writes with to_json(orient="records")'
            )


def _build_records_table(records: list[Record], options: ReadOptions) -> Table:
    columns = convert_records_to_table(records).columns
    for name, column in columns.items():
        cells = [record.get(name) for record in records]
        if all(isinstance(cell, bool) for cell in cells):  # Boolean labels must keep their type.
            columns[name] = column.astype(bool)
        elif _contains_spark_vectors(cells) and options.can_be_feature(name):
            columns[name] = _convert_spark_vectors(cells, name)
    return Table(columns)


def read_json_records(text: str, file_format: FileFormat, options: ReadOptions) -> Dataset:
    """Read JSON Lines or an array of objects, with one column per key. A null or absent key is a missing value."""
    if text.lstrip().startswith("["):
        records = _parse_json(text, first_line=1)
        _check_json_objects(dict(enumerate(records, 1)), "array item")
        line_numbers = None
    else:
        # Only \n ends a line, because a JSON string may contain the other Unicode line separators unescaped.
        lines = enumerate(text.split("\n"), 1)
        by_line = {line_number: _parse_json(line, line_number) for line_number, line in lines if line.strip()}
        _check_json_objects(by_line, "line")
        records = list(by_line.values())
        line_numbers = np.array(list(by_line))
        if options.is_training:
            _reject_wrapped_table(records)
    return from_typed_table(_build_records_table(records, options), file_format, options, line_numbers=line_numbers)


def _from_array(array: Array, file_format: FileFormat, options: ReadOptions) -> Dataset:
    """Read a structured array as a table, and any other as a matrix in which --label may select a column."""
    if array.dtype.names:
        table = cast(Table, as_rows({name: array[name] for name in array.dtype.names}))
        return from_typed_table(table, file_format, options)
    X = cast(Array, as_rows(array))
    if not file_format.label:
        return Dataset(X)
    names = [f"column{position}" for position in range(1, X.shape[1] + 1)]
    label_index = names.index(cast(str, find_label_column(LabelColumnContext(names, options, file_format.label))))
    return Dataset(np.delete(X, label_index, axis=1), X[:, label_index])


def read_numpy(content: bytes, file_format: FileFormat, options: ReadOptions) -> Dataset:
    """Read an .npy file, or an .npz archive with the array X and optionally y."""
    loaded = np.load(io.BytesIO(content), allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return _from_array(loaded, file_format, options)
    names = {name.lower(): name for name in loaded.files}
    if "x" not in names:
        raise InvalidInput(
            "the file is a zip archive with no array X: an .npz file needs X and, for training, y; "
            "extract a zipped table first, and save an Excel file as CSV"
        )
    if "y" not in names:
        return _from_array(loaded[names["x"]], file_format, options)
    return Dataset(as_rows(loaded[names["x"]]), as_labels(loaded[names["y"]], "y"))
