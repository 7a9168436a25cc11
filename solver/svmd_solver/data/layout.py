"""The choice between a dense and a sparse layout, by the data's density and regardless of its container type.

The unused columns of a very wide sparse matrix are dropped, so that time and memory are proportional to its entries.
The used columns are renumbered through a hash table.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from svmd_solver.data.samples import Samples, make_dense_samples, make_sparse_samples, remap_columns
from svmd_solver.runtime import Array, Matrix, as_readonly, inline_reducing, nogil
from svmd_solver.runtime.simd import item, store

FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # For Fibonacci hashing.

_MIN_DENSITY = 0.35  # The density at which sparse and dense dot products take about the same time.
_MAX_WIDTH = 1 << 20  # Above this width, unused columns are always dropped.
_MAX_HYPERSPARSE_WIDTH = 1 << 14  # The same, if there are fewer entries than columns, as with hashed features.
_SUBSAMPLE_ROWS = 63  # Enough to estimate a density and a median, at a negligible cost even for a small fit.


@inline_reducing
def _find_slot(column: int, used_columns: Array, slots: Array) -> int:
    """Return the hash table slot that holds `column`, or else the empty slot where it would be inserted."""
    mask = len(slots) - 1
    hash32 = np.uint64(column) * FIBONACCI_MULTIPLIER >> np.uint64(32)
    slot = np.int64(hash32 * np.uint64(len(slots)) >> np.uint64(32))
    while item(slots, slot) >= 0 and item(used_columns, item(slots, slot)) != column:
        slot = (slot + 1) & mask
    return int(slot)


@nogil
def _fill_slots(used_columns: Array, slots: Array) -> None:
    for position in range(len(used_columns)):
        store(slots, _find_slot(item(used_columns, position), used_columns, slots), position)


def _build_column_table(used_columns: Array) -> Array:
    """Build an open-addressing hash table of each column's index in `used_columns`. An empty slot holds -1."""
    slots = np.full(4 << len(used_columns).bit_length(), -1, np.int32)
    _fill_slots(as_readonly(used_columns), slots)
    return slots


@nogil
def _copy_used_columns(
    csr_arrays: tuple[Array, ...], used_columns: Array, slots: Array, values: Array, columns: Array, starts: Array
) -> None:
    old_values, old_columns, old_starts = csr_arrays
    count = 0
    for row in range(len(starts) - 1):
        dropped_norm = 0.0
        for entry in range(old_starts[row], old_starts[row + 1]):
            value = item(old_values, entry)
            position = item(slots, _find_slot(item(old_columns, entry), used_columns, slots))
            store(values, count, value)
            store(columns, count, position)
            count = count + (position >= 0)
            dropped_norm = dropped_norm + (value * value if position < 0 else 0.0)
        if dropped_norm:
            values[count] = np.sqrt(dropped_norm)
            columns[count] = len(used_columns)
            count = count + 1
        starts[row + 1] = count


def _select_columns(X: Matrix, used_columns: Array, slots: Array) -> tuple[Array, Array, Array]:
    """Return the CSR arrays of X's `used_columns`, plus a last column that holds the norm of the dropped entries."""
    csr_arrays = (
        as_readonly(np.ascontiguousarray(X.data, np.float64)),
        as_readonly(np.ascontiguousarray(X.indices, np.int64)),
        as_readonly(np.ascontiguousarray(X.indptr, np.int64)),
    )
    values = np.empty(X.nnz)
    columns = np.empty(X.nnz, np.int32)
    starts = np.zeros(X.shape[0] + 1, np.int64)
    _copy_used_columns(csr_arrays, as_readonly(used_columns), as_readonly(slots), values, columns, starts)
    index_dtype = np.int32 if X.nnz < 2**31 else np.int64  # With int64 starts, SciPy would copy the columns to int64.
    return values[: starts[-1]], columns[: starts[-1]], starts.astype(index_dtype)


class Centering(Enum):
    """Which data may be centered. Centering prevents large offsets from causing cancellation in a kernel."""

    NONE = auto()
    DENSE_ROWS = auto()
    FULL_COLUMNS = auto()  # Dense rows, and also those columns of sparse rows that have no zeros.


@dataclass(frozen=True)
class Layout:
    """How a matrix is converted to `Samples`. Both arguments of a kernel must have the same layout."""

    sparse: bool
    center: Array  # Subtracted from every row.
    used_columns: Array | None = None  # The columns that are kept. None keeps all.

    def select_columns(self, X: Matrix) -> Matrix:
        """Keep the used columns, and merge the others into one last column that preserves each row's norm."""
        if self.used_columns is None:
            return X
        X = X.tocsr() if sparse.issparse(X) else sparse.csr_array(X)
        return sparse.csr_array(
            _select_columns(X, self.used_columns, self._slots), (X.shape[0], len(self.used_columns) + 1)
        )

    @cached_property
    def _slots(self) -> Array:
        return _build_column_table(cast(Array, self.used_columns))

    def restore_columns(self, X: Matrix, width: int) -> Matrix:
        """Invert `select_columns`, for rows that are zero in the merged column."""
        return X if self.used_columns is None else remap_columns(X, self.used_columns, width)

    def to_samples(self, X: Matrix, dtype: DTypeLike) -> Samples:
        if not self.sparse:
            return make_dense_samples(X, self.center, dtype)
        X = self.select_columns(X)
        if self.center.any():
            X = sparse.csr_array(X, dtype=np.float64, copy=True)
            X.data -= self.center[X.indices]
        return make_sparse_samples(X, dtype)


def _compute_medians(rows: Array) -> Array:
    """Return each column's upper median, which is one of its values, so that centered integers remain integers."""
    return np.sort(rows, axis=0)[len(rows) // 2].astype(np.float64)


def _is_dense(X: Matrix, subsample: Matrix) -> bool:
    row_count, width = X.shape
    nonzero_count = np.count_nonzero(subsample.data if sparse.issparse(X) else subsample)
    is_subsample_dense = nonzero_count >= _MIN_DENSITY * subsample.shape[0] * width
    # A sparse matrix's `size` is its number of entries. It detects a subsample that hit only the few dense rows.
    return bool(row_count and is_subsample_dense and X.size >= _MIN_DENSITY / 2 * row_count * width)


def _center_full_columns(layout: Layout, X: Matrix, subsample: Matrix) -> None:
    """Set the layout's center for the columns without zeros, which can be centered without adding entries."""
    subsample = sparse.csr_array(layout.select_columns(subsample))
    full_columns = np.flatnonzero(np.bincount(subsample.indices) == subsample.shape[0])
    if len(full_columns):
        columns = sparse.csr_array(layout.select_columns(X)[:, full_columns]).toarray()
        layout.center[full_columns] = _compute_medians(columns) * columns.all(axis=0)


def _subsample_rows(X: Matrix) -> Matrix:
    return X[:: max(1, X.shape[0] // _SUBSAMPLE_ROWS)]


def make_dense_layout(X: Matrix) -> Layout:
    """Return a dense layout that centers the rows."""
    subsample = _subsample_rows(X)
    return Layout(sparse=False, center=_compute_medians(subsample.toarray() if sparse.issparse(X) else subsample))


def choose_layout(X: Matrix, centering: Centering = Centering.NONE) -> Layout:
    """Return the layout in which dot products of rows like X's are fastest."""
    row_count, width = X.shape
    subsample = _subsample_rows(X)
    if _is_dense(X, subsample):
        if centering is Centering.NONE:
            return Layout(sparse=False, center=np.zeros(width))
        return make_dense_layout(X)
    if sparse.issparse(X) and width > min(_MAX_WIDTH, max(_MAX_HYPERSPARSE_WIDTH, X.nnz)):
        used_columns = np.unique(X.indices).astype(np.int64)
        layout = Layout(sparse=True, center=np.zeros(len(used_columns) + 1), used_columns=used_columns)
    else:
        layout = Layout(sparse=True, center=np.zeros(width))
    if centering is Centering.FULL_COLUMNS and row_count:
        _center_full_columns(layout, X, subsample)
    return layout
