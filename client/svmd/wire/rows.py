"""Conversion of matrices and tables to and from `Rows` and `Chunk` messages, and their splitting into batches.

`write_record` and `read_record` are the fast path for one row of scalar cells. That is the most common request, and
creating an array for each cell would be most of its cost.
"""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from svmd.v1 import data_pb2 as pb
from svmd.wire.arrays import read_array, write_array
from svmd_table import (
    EXACT_INTEGER_LIMIT,
    MULTILABEL_HINT,
    Array,
    Cell,
    Csr,
    DataSet,
    Record,
    Rows,
    Table,
    as_floats,
    convert_records_to_table,
    create_table,
)
from svmd_table.errors import InvalidInput

BATCH_BYTES = 1 << 21  # Half of gRPC's default limit on the size of a message.
_MAX_BATCH_ROWS = 1 << 16  # This bounds the size of the response when rows are narrow.

_STRUCT_BY_DTYPE = {
    pb.DTYPE_FLOAT32: struct.Struct("<f"),
    pb.DTYPE_FLOAT64: struct.Struct("<d"),
    pb.DTYPE_INT32: struct.Struct("<i"),
    pb.DTYPE_INT64: struct.Struct("<q"),
}
_SCALAR_KINDS = {"number_value", "string_value", "bool_value"}
_INT32_ZERO = bytes(4)  # The dictionary index of a column's first text.


def estimate_size_bytes(rows: Rows) -> int:
    if isinstance(rows, Table):
        return sum(
            sum(map(len, column.tolist())) + column.nbytes if column.dtype == object else column.nbytes
            for column in rows.columns.values()
        )
    return rows.data.nbytes + rows.indices.nbytes + rows.indptr.nbytes if isinstance(rows, Csr) else rows.nbytes


def iter_batch_slices(rows: Rows, max_rows: int | None = None) -> Iterator[slice]:
    """Yield at least one slice of consecutive rows, each of which makes a message of about `BATCH_BYTES`."""
    row_count = rows.shape[0]
    batch_rows = max(1, BATCH_BYTES * row_count // (estimate_size_bytes(rows) + 1))
    batch_rows = min(batch_rows, _MAX_BATCH_ROWS, max_rows or _MAX_BATCH_ROWS)
    start = 0
    while start < max(1, row_count):
        stop = start + batch_rows
        if isinstance(rows, Csr):  # Sparse rows vary in length, so also limit the number of stored values.
            max_stop = int(np.searchsorted(rows.indptr, int(rows.indptr[start]) + BATCH_BYTES // 4))
            stop = max(start + 1, min(stop, max_stop))
        yield slice(start, stop)
        start = stop


def write_rows(message: pb.Rows, rows: Rows) -> None:
    if isinstance(rows, Table):
        for name, column in rows.columns.items():
            column_message = message.table.add(name=name)
            write_array(column_message.values, column)
            if column.ndim == 2:
                column_message.vector_length = column.shape[1]
        return
    message.count, message.width = rows.shape
    write_array(message.values, rows.data if isinstance(rows, Csr) else rows)
    if isinstance(rows, Csr):
        message.open_width = rows.open_width
        write_array(message.row_starts, rows.indptr)
        write_array(message.column_indices, rows.indices)


def _read_matrix(message: pb.Rows) -> Array | Csr:
    values = read_array(message.values, "values")
    row_count = message.count
    width = message.width
    if values.dtype == object:
        raise InvalidInput("a matrix must be numeric; send text in a table with named columns")
    if row_count < 0 or not 0 < width < 2**59:
        raise InvalidInput(f"invalid matrix shape: {row_count} rows and {width} columns")
    if not message.HasField("row_starts"):
        if len(values) != row_count * width:
            raise InvalidInput(f"the shape is {row_count} by {width}, but the buffer holds {len(values)} values")
        return values.reshape(row_count, width)
    indptr = read_array(message.row_starts, "row_starts")
    indices = read_array(message.column_indices, "column_indices")
    if indptr.dtype.kind != "i" or len(indptr) != row_count + 1 or indptr[0] != 0 or indptr[-1] != len(values):
        raise InvalidInput(f"row_starts must be {row_count + 1} integers, from 0 to the value count, {len(values)}")
    if (indptr[1:] < indptr[:-1]).any():
        raise InvalidInput("row_starts must be non-decreasing")
    if len(indices) != len(values) or (len(indices) and indices.dtype.kind != "i"):
        raise InvalidInput(f"column_indices must be {len(values)} integers, one for each value")
    if len(indices) and not 0 <= int(indices.min()) <= int(indices.max()) < width:
        raise InvalidInput(f"column_indices must be in the range 0 to {width - 1}")
    return Csr(values, indices if len(indices) else indptr[:0], indptr, (row_count, width), message.open_width)


def _read_value(value: Any) -> Any:
    """Convert a `google.protobuf.Value` to a Python value."""
    kind = value.WhichOneof("kind")
    if kind in (None, "null_value"):
        return None
    if kind == "list_value":
        return [_read_value(item) for item in value.list_value.values]
    if kind == "struct_value":
        return {}  # The content of a nested mapping is never used.
    return getattr(value, kind)


def _read_column(message: pb.Column) -> Array:
    description = f"column {message.name!r:.80}"
    values = read_array(message.values, description)
    length = message.vector_length
    if not length:
        return values
    if length < 0 or len(values) % length or values.dtype == object:
        raise InvalidInput(f"{description} has vector_length {length}, so it must have {length} numbers for each row")
    return as_floats(values).reshape(-1, length)


def read_rows(message: pb.Rows) -> Rows:
    set_fields = {field.name for field, _ in message.ListFields()} & {"values", "lists", "table", "records"}
    if len(set_fields) != 1:
        raise InvalidInput("rows must have exactly one of values, lists, table and records")
    if "values" in set_fields:
        return _read_matrix(message)
    if "table" in set_fields:
        return create_table((column.name, _read_column(column)) for column in message.table)
    if "records" in set_fields:
        return convert_records_to_table(
            [{name: _read_value(record.fields[name]) for name in sorted(record.fields)} for record in message.records]
        )
    lists = [[_read_value(value) for value in row.values] for row in message.lists]
    for index, row in enumerate(lists):
        if len(row) != len(lists[0]) or set(map(type, row)) != {float}:
            raise InvalidInput(f"row {index} of lists must contain only numbers, and have the same length as row 0")
    return np.array(lists)


def write_chunk(message: pb.Chunk, dataset: DataSet, batch: slice) -> None:
    """Write a batch of rows with their labels, weights and groups."""
    write_rows(message.rows, dataset.rows[batch])
    for name, values in zip(dataset._fields[1:], dataset[1:], strict=True):
        if values is not None:
            write_array(getattr(message, name), values[batch])


def read_chunk(message: pb.Chunk) -> DataSet:
    rows = read_rows(message.rows)
    per_row_arrays = {}
    for name in ("labels", "sample_weight", "groups"):
        if message.HasField(name):
            per_row_arrays[name] = values = read_array(getattr(message, name), name)
            if len(values) != rows.shape[0]:
                hint = MULTILABEL_HINT if name == "labels" and len(values) > rows.shape[0] else ""
                raise InvalidInput(f"a chunk has {rows.shape[0]} rows, but {len(values)} values in {name}{hint}")
    return DataSet(rows, **per_row_arrays)


def write_record(message: pb.Rows, record: dict[Any, Any]) -> bool:
    """Write a record. Return False, leaving `message` unusable, if it is empty or has a cell that is not a scalar."""
    fields = message.records.add().fields
    for name, cell in record.items():
        cell_type = type(cell)
        if type(name) is not str:
            return False
        if cell_type is str:
            fields[name].string_value = cell
        elif cell_type is float or (cell_type in (int, bool) and -EXACT_INTEGER_LIMIT < cell < EXACT_INTEGER_LIMIT):
            fields[name].number_value = cell
        elif cell is None:
            fields[name].null_value = 0  # type: ignore[assignment]
        else:
            return False
    return bool(record)


def _read_struct_fields(fields: Any) -> Record | None:
    cells: dict[str, Cell] = {}
    for name in fields:
        value = fields[name]
        if cell := value.number_value or value.string_value:  # This covers most cells, and is faster than WhichOneof.
            cells[name] = cell
        elif (kind := value.WhichOneof("kind")) in _SCALAR_KINDS:
            cells[name] = "" if kind == "string_value" else float(value.bool_value)
        elif kind in (None, "null_value"):
            cells[name] = None
        else:
            return None
    return Record(cells)


def _read_single_row_columns(columns: Any) -> Record | None:
    cells: dict[str, Cell] = {}
    for column in columns:
        values = column.values
        raw = values.raw
        layout = _STRUCT_BY_DTYPE.get(values.dtype)
        field_count = len(values.ListFields())
        if layout is None or len(raw) != layout.size or column.vector_length:
            return None
        if field_count == 2:  # Only dtype and raw are set.
            (number,) = layout.unpack(raw)
            if abs(number) >= EXACT_INTEGER_LIMIT:
                return None
            cells[column.name] = float(number)
        elif field_count == 3 and raw == _INT32_ZERO and values.dtype == pb.DTYPE_INT32 and values.texts:
            cells[column.name] = values.texts[0]
        else:
            return None
    return Record(cells) if len(cells) == len(columns) else None


def read_record(message: pb.Rows) -> Record | None:
    """Return the message's single row of scalar cells, or None if it must be read and validated by `read_rows`."""
    set_fields = message.ListFields()
    if len(set_fields) != 1:
        return None
    field, content = set_fields[0]
    if field.name == "records":
        return _read_struct_fields(content[0].fields) if len(content) == 1 else None
    return _read_single_row_columns(content) if field.name == "table" else None
