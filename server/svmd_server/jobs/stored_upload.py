"""The file format of an upload in the blob store, and the concatenation of its chunks into one data set.

The file has one of two layouts, followed by the SHA-256 of all preceding bytes:

- The TrainRequest messages as they were received, each prefixed by its length.
- For a dense float matrix: `_MATRIX_MAGIC`; the values as one C-contiguous array, which a worker can memory-map; the
  length-prefixed messages, with a single column of zeros in place of those values; and a `_MATRIX_FOOTER`. If the dtype
  changes between chunks, the values from that chunk on stay in their messages.
"""

import hashlib
import shutil
import struct
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

import numpy as np
from scipy import sparse

from svmd.v1 import service_pb2 as pb
from svmd.wire.rows import read_chunk, write_chunk
from svmd_solver.pipeline import to_solver_rows
from svmd_solver.preprocessing import get_missing_mask, merge_equivalent_labels
from svmd_table import EXACT_INTEGER_LIMIT, Array, Csr, DataSet, Table, format_number, to_text_column
from svmd_table.errors import DataLoss, InvalidInput

_LENGTH_BYTES = 8
_DIGEST_BYTES = hashlib.sha256().digest_size
# Read as a length prefix, this exceeds any message's length. The padding aligns the values to a cache line.
_MATRIX_MAGIC = b"svmd matrix".ljust(64, b"\xff")
_MATRIX_FOOTER = struct.Struct("<qqc")  # The array's row count, column count and NumPy dtype character.
# A padded vector column may have this many times the number of values received, plus the allowance.
_MAX_PADDING_FACTOR = 16
_PADDING_ALLOWANCE = 1 << 24


def _add_length_prefix(message: bytes) -> tuple[bytes, bytes]:
    return len(message).to_bytes(_LENGTH_BYTES, "little"), message


class UploadWriter:
    """Writes an upload to `file`. In the matrix layout, it buffers the messages in a `create_temporary_file()`."""

    def __init__(self, file: IO[bytes], create_temporary_file: Callable[[], IO[bytes]]) -> None:
        self._file = file
        self._create_temporary_file = create_temporary_file
        self._checksum = hashlib.sha256()
        # The remaining attributes are for the matrix layout.
        self._message_buffer: IO[bytes] | None = None
        self._row_count = 0  # The number of rows in the contiguous array.
        self._column_count = 0
        self._dtype_char = ""
        self.is_mappable = False  # Whether all rows are in the contiguous array.

    def write(self, *buffers: Any) -> None:
        for buffer in buffers:
            self._file.write(buffer)
            self._checksum.update(buffer)

    def add_chunk(self, chunk: DataSet, serialized_request: bytes) -> None:
        """Append a request. `chunk` is its decoded content."""
        rows = chunk.rows
        if not self._file.tell() and isinstance(rows, np.ndarray) and rows.dtype.char in "fd":
            self._message_buffer = self._create_temporary_file()
            self._column_count = rows.shape[1]
            self._dtype_char = rows.dtype.char
            self.is_mappable = True
            self.write(_MATRIX_MAGIC)
        if self._message_buffer is None:
            self.write(*_add_length_prefix(serialized_request))
            return
        self.is_mappable &= rows.dtype.char == self._dtype_char
        if self.is_mappable:
            self.write(rows.ravel().data)
            self._row_count += len(rows)
            request = pb.TrainRequest()
            write_chunk(request.chunk, chunk._replace(rows=np.zeros((len(rows), 1), bool)), slice(None))
            serialized_request = request.SerializeToString()
        self._message_buffer.writelines(_add_length_prefix(serialized_request))

    def finish(self) -> None:
        """Complete the file, and seek to its start."""
        if self._message_buffer is not None:
            self._message_buffer.seek(0)
            shutil.copyfileobj(self._message_buffer, self)
            self.write(_MATRIX_FOOTER.pack(self._row_count, self._column_count, self._dtype_char.encode()))
        self._file.write(self._checksum.digest())
        self._file.seek(0)


def _concatenate_row_values(arrays: list[Any], field_name: str) -> Array | None:
    """Concatenate a field with one value per row, such as the labels. Return None if the chunks lack the field."""
    if arrays[0] is None:
        return None
    arrays = [array for array in arrays if len(array)] or arrays
    if len({array.dtype.kind for array in arrays}) > 1:
        raise InvalidInput(f"the type of {field_name} differs between chunks")
    values = np.concatenate(arrays)
    return merge_equivalent_labels(values) if values.dtype == object else values


def _pad_vectors(array: Array, length: int) -> Array:
    """Pad `array` with NaN to shape (n_rows, length). A 1-D array contains only missing values."""
    if array.ndim == 1:
        return np.full((len(array), length), np.nan, np.float32)
    if array.shape[1] == length:
        return array
    return np.pad(array, [(0, 0), (0, length - array.shape[1])], constant_values=np.nan)


def _concatenate_vectors(name: str, arrays: list[Array]) -> Array:
    """Concatenate a vector column. A chunk may have only missing values, or shorter vectors than the others."""
    length = max(array.shape[1] for array in arrays if array.ndim > 1)
    padded_size = length * sum(map(len, arrays))
    has_scalars = any(array.ndim == 1 and not get_missing_mask(array).all() for array in arrays)
    if has_scalars or padded_size > _MAX_PADDING_FACTOR * sum(array.size for array in arrays) + _PADDING_ALLOWANCE:
        raise InvalidInput(f"column {name!r:.80} holds vectors of {length} numbers in one chunk, but not in another")
    return np.concatenate([_pad_vectors(array, length) for array in arrays])


def _format_as_strings(array: Array) -> Array:
    return array if array.dtype == object else to_text_column(list(map(format_number, array.tolist())))


def _concatenate_column(name: str, arrays: list[Array]) -> Array:
    """Concatenate a column, as strings if any chunk has strings, or if float64 would round its integers."""
    if any(array.ndim > 1 for array in arrays):
        return _concatenate_vectors(name, arrays)
    kinds = {array.dtype.kind for array in arrays}
    has_large_integers = any(
        array.dtype.kind == "i" and (np.abs(array) >= EXACT_INTEGER_LIMIT).any() for array in arrays
    )
    if "O" in kinds or (has_large_integers and "f" in kinds):
        arrays = list(map(_format_as_strings, arrays))
    return np.concatenate(arrays)


def _concatenate_rows(chunks: list[Any]) -> Any:
    first = chunks[0]
    if first is None:
        return None
    if isinstance(first, Table):
        return Table(
            {name: _concatenate_column(name, [chunk.columns[name] for chunk in chunks]) for name in first.columns}
        )
    if isinstance(first, Csr):
        return sparse.vstack([to_solver_rows(chunk) for chunk in chunks], format="csr")
    return np.concatenate(chunks)


def join_chunks(chunks: list[DataSet]) -> DataSet:
    """Concatenate chunks that have the same fields. `rows` may be None in all of them."""
    return DataSet(
        rows=_concatenate_rows([chunk.rows for chunk in chunks]),
        labels=_concatenate_row_values([chunk.labels for chunk in chunks], "labels"),
        sample_weight=_concatenate_row_values([chunk.sample_weight for chunk in chunks], "sample_weight"),
        groups=_concatenate_row_values([chunk.groups for chunk in chunks], "groups"),
    )


def _iter_chunks(messages: memoryview) -> Iterator[DataSet]:
    stop = 0
    while stop < len(messages):
        start = stop + _LENGTH_BYTES
        stop = start + int.from_bytes(messages[stop:start], "little")
        yield read_chunk(pb.TrainRequest.FromString(messages[start:stop]).chunk)  # type: ignore[arg-type]


def _decode_upload(body: memoryview) -> DataSet:
    offset = len(_MATRIX_MAGIC)
    if body[:offset] != _MATRIX_MAGIC:
        return join_chunks(list(_iter_chunks(body)))
    row_count, column_count, dtype_char = _MATRIX_FOOTER.unpack(body[-_MATRIX_FOOTER.size :])
    X = np.frombuffer(body, dtype_char.decode(), row_count * column_count, offset).reshape(row_count, column_count)
    chunks = list(_iter_chunks(body[offset + X.nbytes : -_MATRIX_FOOTER.size]))
    ends = np.cumsum([len(chunk.rows) for chunk in chunks])
    remainder = [chunk.rows for chunk, end in zip(chunks, ends, strict=True) if end > row_count and len(chunk.rows)]
    data = join_chunks([chunk._replace(rows=None) for chunk in chunks])
    return data._replace(rows=np.concatenate([X, *remainder]) if remainder else X)


def _list_row_arrays(rows: Any) -> list[Array]:
    if isinstance(rows, Table):
        return [np.array(list(rows.columns), object), *rows.columns.values()]
    if isinstance(rows, np.ndarray):
        return [rows]
    return [rows.data, rows.indices.astype(np.int64), rows.indptr.astype(np.int64)]


def _compute_data_hash(data: DataSet) -> str:
    """Return the value of `Version.data_hash`, which does not depend on the chunk boundaries."""
    digest = hashlib.sha256(repr(data.rows.shape).encode())
    for array in [*_list_row_arrays(data.rows), data.labels, data.sample_weight, data.groups]:
        if array is None:
            digest.update(b"-")
        else:
            digest.update(array.dtype.str.encode())
            digest.update(repr(array.tolist()).encode() if array.dtype == object else array.ravel().data)
    return digest.hexdigest()


def read_upload(blob: memoryview, hash_pool: ThreadPoolExecutor) -> tuple[DataSet, Future[str]]:
    """Verify and decode a stored upload. Return the data, and a future of its `Version.data_hash`.

    Hashing takes longer than decoding, so the checksum and the data hash are computed concurrently, in `hash_pool`.
    """
    body = blob[:-_DIGEST_BYTES]
    checksum = hash_pool.submit(hashlib.sha256, body)
    try:
        data = _decode_upload(body)
        return data, hash_pool.submit(_compute_data_hash, data)
    finally:
        if checksum.result().digest() != blob[-_DIGEST_BYTES:]:
            raise DataLoss("the stored upload is damaged; submit the job again")
