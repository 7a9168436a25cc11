"""Transformation of input rows into a model's feature matrix, using the fitted preprocessing state.

`Encoder` handles both matrices and tables. For a table it uses `TableEncoder`, which works in two stages: each column
encodes its cells into a batch, and then the batch is imputed, scaled, weighted and concatenated. `RecordReader` is a
fast path for the first stage on a single record.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from svmd_solver.inputs import as_matrix
from svmd_solver.preprocessing.base import Column, EncodedBatch, EncodeFunction, InputOffsets
from svmd_solver.preprocessing.numeric import MAX_MAGNITUDE, NumericColumn, get_missing_mask, parse_numbers
from svmd_solver.preprocessing.preprocessor import Preprocessor
from svmd_solver.preprocessing.scaling import Scaler
from svmd_solver.preprocessing.text import TextColumn
from svmd_solver.runtime import Matrix, nogil
from svmd_table import Array, Cell, ColumnLookup, Record, Table, to_column
from svmd_table.errors import InvalidInput

# The output is sparse if it exceeds both limits. Below the second, a dense matrix is faster to build.
_MAX_DENSE_CATEGORIES = 64
_MAX_DENSE_CATEGORY_CELLS = 1 << 13

# These bound the memory that requests can make a model's record cache hold.
_CACHED_CELLS_PER_CATEGORY = 2  # For variants of its text.
_EXTRA_CACHED_CELLS = 8  # In each column, for missing and unseen values.
_MAX_CACHED_CELL_LENGTH = 100  # In characters.
_MAX_CACHED_CELL_BYTES = 1000  # Including the cell's encoding.

_EncodedCategory = tuple[list[int], Counter[str]]  # The `category_indices` entry and the `drift` of a one-row batch.


def find_cells(table: Table, lookup: ColumnLookup, name: str) -> Array:
    """Return the cells of the column that `lookup` matches to `name`. Raise InvalidInput if there is none."""
    match = lookup.find(name)
    if match is None:
        raise InvalidInput(
            f"the model needs the column {name!r:.80}; the table has {', '.join(table.columns) or 'none':.400}"
        )
    return table.columns[match]


def find_all_missing_rows(table: Table, columns: list[Column]) -> Array:
    """Return the indices of the rows in which all of `columns` are missing."""
    lookup = ColumnLookup(table.columns)
    rows = np.arange(table.shape[0])
    for column in columns:
        parse = column.parse_cell if isinstance(column, NumericColumn) else None
        rows = rows[get_missing_mask(find_cells(table, lookup, column.name)[rows], parse)]
    return rows


def _compute_range_limits(lows: Array, highs: Array) -> tuple[Array, Array]:
    """Return the limits beyond which a value is out of range: one to two training ranges past each extreme.

    They are multiples of a power of two near the range, so a client that searches for them does not learn the extremes.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        ranges = np.where(highs > lows, highs - lows, np.where(highs != 0, np.abs(highs) / 2, 0.5))
        steps = 2 ** np.floor(np.log2(ranges))
        return np.floor((lows - ranges) / steps) * steps, np.ceil((highs + ranges) / steps) * steps  # NaN is no limit.


@nogil
def _count_drift_values(numbers: Array, inputs: Array, lower_limits: Array, upper_limits: Array) -> tuple[int, int]:
    """Count the missing and the out-of-range values in `numbers[:, inputs]`."""
    missing_count = 0
    out_of_range_count = 0
    for row in range(len(numbers)):
        for index in range(len(inputs)):
            x = numbers[row, inputs[index]]
            missing_count += np.isnan(x)
            out_of_range_count += (x < lower_limits[index]) | (x > upper_limits[index])
    return missing_count, out_of_range_count


@nogil
def _write_one_hot(category_indices: Array, offset: int, weights: Array, X: Array) -> None:
    for column in range(len(category_indices)):
        for row in range(len(X)):
            if category_indices[column, row] >= 0:
                feature = offset + category_indices[column, row]
                X[row, feature] = weights[feature]


class _ColumnEncoder(NamedTuple):
    column: Column
    offsets: InputOffsets
    encode: EncodeFunction


class TableEncoder:
    """Transforms tables into features, in this order: numeric, one-hot, and TF-IDF."""

    def __init__(self, preprocessor: Preprocessor) -> None:
        self._columns = preprocessor.used_columns
        self.column_encoders: list[_ColumnEncoder] = []
        self.input_count = 0
        sparse_width = 0
        for column in self._columns:
            offsets = InputOffsets(numeric=self.input_count, sparse=sparse_width)
            self.column_encoders.append(_ColumnEncoder(column, offsets, column.create_encoder(offsets)))
            self.input_count += len(column.get_numeric_inputs())
            sparse_width += column.count_sparse_features()
        text_width = sum(column.count_sparse_features() for column in self._columns if isinstance(column, TextColumn))
        self.has_text = any(isinstance(column, TextColumn) for column in self._columns)
        self._rejects_empty_rows = preprocessor.refuses_empty_rows

        self._ramps = preprocessor.ramps
        self._scaler = Scaler(preprocessor.scaling, self.input_count) if preprocessor.scaling else None
        self._dtype = np.float32 if self._ramps else np.float64
        self._numeric_width = len(self._ramps.sources) if self._ramps else self.input_count
        self._category_width = sparse_width - text_width
        self.text_offset = self._numeric_width + self._category_width  # The index of the first TF-IDF feature.
        self.width = self.text_offset + text_width
        self._weights = np.ones(self.text_offset) if preprocessor.weights is None else preprocessor.weights
        if len(self._weights) != self.text_offset or (self._ramps and (self._ramps.sources >= self.input_count).any()):
            raise ValueError("the weights or ramps do not match the columns")

        inputs, input_to_column = preprocessor.get_numeric_inputs()
        self._fill_values = np.array([numeric_input.fill for numeric_input in inputs])
        self._monitored_inputs = np.unique(input_to_column, return_index=True)[1]  # The first input of each column.
        lows = np.array([inputs[index].low for index in self._monitored_inputs])
        highs = np.array([inputs[index].high for index in self._monitored_inputs])
        self._range_limits = _compute_range_limits(lows, highs)

    def check_batch(self, batch: EncodedBatch, get_table: Callable[[], Table]) -> None:
        """Count the missing and out-of-range numbers in `batch`, and reject a row in which all columns are missing."""
        if self.input_count:
            missing, out_of_range = _count_drift_values(batch.numbers, self._monitored_inputs, *self._range_limits)
            if missing or out_of_range:
                batch.drift.update(gaps=missing, out_of_range=out_of_range)
        if self._rejects_empty_rows and batch.drift.get("gaps", 0) >= len(self._columns):
            rows = find_all_missing_rows(get_table(), self._columns)
            if len(rows):
                advice = f"; provide at least one of {', '.join(column.name for column in self._columns):.400}"
                raise InvalidInput.from_row(int(rows[0]), "all input columns are missing", advice)

    def read(self, table: Table, drift: Counter[str]) -> EncodedBatch:
        """Encode each column of `table` into a new batch, adding to the counts in `drift`."""
        lookup = ColumnLookup(table.columns)
        batch = EncodedBatch(np.empty((table.shape[0], self.input_count)), [], [], drift)
        for column, _, encode in self.column_encoders:
            encode(find_cells(table, lookup, column.name), batch)
        self.check_batch(batch, lambda: table)
        return batch

    def _build_numeric_features(self, batch: EncodedBatch, width: int) -> Array:
        """Return a dense matrix of `width` columns that has the numeric features first, and zeros after them."""
        X = np.zeros((len(batch.numbers), width), self._dtype)
        if self._ramps:
            self._ramps.transform_into(batch.numbers, self._weights, X)
        else:
            numbers = np.where(np.isnan(batch.numbers), self._fill_values, batch.numbers)
            numbers = self._scaler(numbers) if self._scaler else numbers
            np.multiply(numbers, self._weights[: self._numeric_width], out=X[:, : self._numeric_width])
        return X

    def build_non_text_features(self, batch: EncodedBatch) -> Matrix:
        """Return the numeric and one-hot features of a batch."""
        row_count = len(batch.numbers)
        category_indices = np.array(batch.category_indices, np.int64).reshape(len(batch.category_indices), row_count)
        cell_count = row_count * self._category_width
        if self._category_width <= _MAX_DENSE_CATEGORIES or cell_count <= _MAX_DENSE_CATEGORY_CELLS:
            X = self._build_numeric_features(batch, self.text_offset)
            _write_one_hot(category_indices, self._numeric_width, self._weights, X)
            return X
        is_active = category_indices.T >= 0
        indices = category_indices.T[is_active]
        data = self._weights[self._numeric_width + indices].astype(self._dtype)
        indptr = np.append(0, is_active.sum(axis=1).cumsum())
        one_hot = sparse.csr_array((data, indices, indptr), (row_count, self._category_width))
        numeric = sparse.csr_array(self._build_numeric_features(batch, self._numeric_width))
        return sparse.hstack([numeric, one_hot], "csr")

    def build_features(self, batch: EncodedBatch) -> Matrix:
        """Return all features of a batch, with shape (n_rows, width)."""
        X = self.build_non_text_features(batch)
        if not batch.encoded_texts:
            return X
        parts = [sparse.csr_array(tuple(text.tfidf), (len(batch.numbers), text.width)) for text in batch.encoded_texts]
        if self.text_offset:
            parts.insert(0, sparse.csr_array(X))
        return parts[0] if len(parts) == 1 else sparse.hstack(parts, "csr")


def _get_cache_capacity(encoder: _ColumnEncoder) -> int:
    return _CACHED_CELLS_PER_CATEGORY * encoder.column.count_sparse_features() + _EXTRA_CACHED_CELLS


def _encode_and_cache(encoder: _ColumnEncoder, cell: Cell, cache: dict[Cell, _EncodedCategory]) -> _EncodedCategory:
    batch = EncodedBatch(np.empty((1, 0)), [], [], Counter())
    encoder.encode(to_column([cell]), batch)
    encoded = [int(batch.category_indices[0][0])], batch.drift
    if len(cache) >= _get_cache_capacity(encoder):
        cache.clear()  # Otherwise unseen values could permanently displace the frequent ones.
    if len(str(cell)) <= _MAX_CACHED_CELL_LENGTH and cell == cell:  # NaN would never be found again.
        cache[cell] = encoded
    return encoded


class RecordReader:
    """A fast equivalent of `TableEncoder.read` for one record. It copies numbers directly, and caches categories."""

    def __init__(self, table_encoder: TableEncoder) -> None:
        self._table_encoder = table_encoder
        encoders = table_encoder.column_encoders
        self._names = {encoder.column.name for encoder in encoders}
        numeric = [encoder for encoder in encoders if encoder.column.kind == "numeric"]
        self._numeric_names = [encoder.column.name for encoder in numeric]
        self._numeric_indices = np.array([encoder.offsets.numeric for encoder in numeric], np.intp)
        self._categorical: list[tuple[str, _ColumnEncoder, dict[Cell, _EncodedCategory]]] = [
            (encoder.column.name, encoder, {}) for encoder in encoders if encoder.column.kind == "categorical"
        ]
        self._others = [encoder for encoder in encoders if encoder.column.kind not in ("numeric", "categorical")]
        cache_capacity = sum(_get_cache_capacity(encoder) for _, encoder, _ in self._categorical)
        self.max_bytes = _MAX_CACHED_CELL_BYTES * cache_capacity

    def _try_fast_path(self, cells: dict[str, Cell], drift: Counter[str]) -> EncodedBatch | None:
        """Return None if a column has no exact name match, or a numeric cell is a string or is too large."""
        if not cells.keys() >= self._names:
            return None
        numbers = [cells[name] for name in self._numeric_names]
        for number in numbers:
            if number is not None and (isinstance(number, str) or abs(number) > MAX_MAGNITUDE):
                return None
        batch = EncodedBatch(np.empty((1, self._table_encoder.input_count)), [], [], drift)
        if numbers:
            batch.numbers[0, self._numeric_indices] = numbers  # None becomes NaN.
        for name, encoder, cache in self._categorical:
            indices, cell_drift = cache.get(cells[name]) or _encode_and_cache(encoder, cells[name], cache)
            batch.category_indices.append(indices)
            if cell_drift:
                drift.update(cell_drift)
        for encoder in self._others:
            encoder.encode(to_column([cells[encoder.column.name]]), batch)
        return batch

    def read(self, record: Record, drift: Counter[str]) -> EncodedBatch:
        batch = self._try_fast_path(record.cells, drift)
        if batch is None:
            return self._table_encoder.read(record.to_table(), drift)
        self._table_encoder.check_batch(batch, record.to_table)
        return batch


class Encoder:
    """Transforms a matrix or a table into a model's features. `width` is used only for a matrix model."""

    def __init__(self, preprocessor: Preprocessor, width: int) -> None:
        self.takes_table = preprocessor.columns is not None
        self.names = preprocessor.names
        if self.names and (self.takes_table or len(self.names) != width):
            raise ValueError("the column names do not match the model's width")
        self.table = TableEncoder(preprocessor) if self.takes_table else None
        self.width = self.table.width if self.table else width
        scaling = preprocessor.scaling
        self.matrix_scaler = Scaler(scaling, width) if scaling and not self.takes_table else None

    def transform_without_matrix_scaler(self, rows: Any, drift: Counter[str] | None = None) -> Matrix:
        """Apply every step except `matrix_scaler`, which may densify sparse rows and is best applied in chunks.

        Missing, unseen and out-of-range values of a table are counted in `drift`.
        """
        if self.table:
            return self.table.build_features(self.table.read(rows, Counter() if drift is None else drift))
        if isinstance(rows, Table):
            lookup = ColumnLookup(rows.columns)
            columns = [parse_numbers(name, find_cells(rows, lookup, name), lenient=False) for name in self.names]
            return np.column_stack(columns)
        return rows

    def __call__(self, rows: Any) -> Matrix:
        X = self.transform_without_matrix_scaler(rows)
        return self.matrix_scaler(as_matrix(X)) if self.matrix_scaler else X
