"""`Samples`, the representation of dense, sparse and bit-packed rows that compiled code reads.

Binary columns, such as one-hot features, can be packed as 32 bits per float32 word. The kernels then count common bits
instead of multiplying. In a packed row, the numeric columns come first and the words last.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from svmd_solver.runtime import Array, Matrix, as_readonly, nogil, nogil_reducing, trailing_zeros
from svmd_solver.runtime.simd import HAS_POPCOUNT, count_lanes, item, load, mask_nonzero, store

# Costs in flops, which here means float32 multiply-adds.
WORD_FLOPS = 3 if HAS_POPCOUNT else 8  # Counting the bits of one word.
SPARSE_ENTRY_FLOPS = 2.5  # One entry of a sparse dot product.
_SPARSE_ROW_FLOPS = 16  # The fixed overhead of a sparse dot product.

_NO_COLUMNS = np.empty(0, np.int32)


class Samples(NamedTuple):
    """A matrix in CSR form. A dense matrix stores every entry, and so has no `columns`."""

    values: Array  # (entries,) float32 or float64, in row-major order.
    columns: Array  # (entries,) int32, ascending within a row; empty if dense.
    starts: Array  # (rows + 1,) int64: the index in `values` at which each row starts.
    norms: Array  # (rows,) float64: the squared norm of each row.
    width: int  # The number of columns.
    sparse: bool
    word_count: int = 0  # The number of values at the end of a dense row that are words of 32 binary columns.

    def to_matrix(self) -> Matrix:
        """Return a dense array or a CSR array that shares the samples' memory."""
        shape = len(self.norms), self.width
        if self.sparse:
            # With int64 starts, SciPy would copy the columns to int64.
            starts = self.starts.astype(sparse.get_index_dtype(maxval=len(self.values)))
            return sparse.csr_array((self.values, self.columns, starts), shape)
        return self.values.reshape(shape)


def remap_columns(X: Matrix, columns: Array, width: int) -> Matrix:
    """Return a CSR array with `width` columns, in which X's column c becomes column `columns[c]`."""
    X = sparse.csr_array(X)
    return sparse.csr_array((X.data, columns[X.indices], X.indptr), (X.shape[0], width))


@nogil_reducing
def _compute_squared_norms(values: Array, starts: Array, norms: Array) -> None:
    for row in range(len(norms)):
        norm = 0.0
        for entry in range(starts[row], starts[row + 1]):
            value = np.float64(item(values, entry))
            norm += value * value
        norms[row] = norm


def _make_samples(values: Array, columns: Array | None, starts: Array, width: int) -> Samples:
    norms = np.empty(len(starts) - 1)
    _compute_squared_norms(values, starts, norms)
    return Samples(
        values=values,
        columns=_NO_COLUMNS if columns is None else columns,
        starts=starts,
        norms=norms,
        width=width,
        sparse=columns is not None,
    )


@nogil
def _subtract_center(X: Array, center: Array, values: Array) -> None:
    row_count, width = X.shape
    for row in range(row_count):
        for column in range(width):
            store(values, row * width + column, item(X, row * width + column) - item(center, column))


def make_dense_samples(X: Matrix, center: Array, dtype: DTypeLike) -> Samples:
    """Return `X - center` as dense samples, rounded once to `dtype`."""
    in_place = False
    if sparse.issparse(X):
        X = X.toarray()
        in_place = X.dtype == dtype  # The dense copy can be overwritten.
    values = X.ravel() if in_place else np.empty(X.size, dtype)
    if not in_place or center.any():
        _subtract_center(as_readonly(X), center, values)
    return _make_samples(values, None, np.arange(len(X) + 1) * X.shape[1], X.shape[1])


@nogil
def _copy_nonzeros(X: Array, values: Array, columns: Array, starts: Array) -> None:
    """Write dense X in CSR form, testing one vector of values at a time. `mask` has a bit for each candidate lane."""
    row_count, width = X.shape
    count = 0
    for row in range(row_count):
        for first in range(0, width, count_lanes(X)):
            offset = row * width + first
            remaining = min(count_lanes(X), width - first)
            mask = mask_nonzero(load(X, offset)) if offset + count_lanes(X) <= X.size else -1
            mask &= (1 << remaining) - 1 if remaining < 64 else -1
            while mask:
                lane = trailing_zeros(mask)
                store(values, count, item(X, offset + lane))
                store(columns, count, first + lane)
                count = count + (item(X, offset + lane) != 0)
                mask = mask & (mask - 1)
        starts[row + 1] = count


def make_sparse_samples(X: Matrix, dtype: DTypeLike) -> Samples:
    """Return the nonzero entries of X as sparse samples, rounded once to `dtype`."""
    if sparse.issparse(X):
        with np.errstate(over="ignore"):
            return _make_samples(
                np.require(X.data, dtype, ["C", "W"]),
                np.require(X.indices, np.int32, ["C", "W"]),
                X.indptr.astype(np.int64),
                X.shape[1],
            )
    # Pages after the last nonzero entry are never written, so they use no physical memory.
    values = np.empty(X.size + 1, dtype)
    columns = np.empty(X.size + 1, np.int32)
    starts = np.zeros(len(X) + 1, np.int64)
    _copy_nonzeros(as_readonly(X), values, columns, starts)
    for array in (values, columns):
        array.resize(starts[-1], refcheck=False)
    return _make_samples(values, columns, starts, X.shape[1])


@nogil
def _mark_numeric_columns(samples: Samples, is_numeric: Array) -> None:
    for entry in range(len(samples.values)):
        if item(samples.values, entry) not in (0, 1):
            store(is_numeric, item(samples.columns, entry), 1)


@nogil
def _pack_rows(samples: Samples, positions: Array, values: Array, words: Array, norms: Array) -> None:
    width = values.shape[1]
    for row in range(len(norms)):
        for entry in range(samples.starts[row], samples.starts[row + 1]):
            value = item(samples.values, entry)
            position = item(positions, item(samples.columns, entry))
            if position < 0:
                store(values, row * width + ~position, value)
            elif value == 1:
                offset = row * width + (position >> 5)
                store(words, offset, item(words, offset) | 1 << (position & 31))
            elif value != 0:
                norms[row] = np.inf


class BitPlan(NamedTuple):
    """The position of each column in a packed row of `width` values, of which the last `word_count` hold bits."""

    positions: Array  # The bit index of a binary column, or the bitwise complement of a numeric column's index.
    width: int
    word_count: int

    def pack(self, samples: Samples) -> Samples:
        """Pack sparse rows. A row whose value in a binary column is neither 0 nor 1 gets an infinite norm."""
        values = np.zeros((len(samples.norms), self.width), np.float32)
        norms = samples.norms.copy()
        _pack_rows(samples, self.positions, values, values.view(np.int32), norms)
        starts = np.arange(len(norms) + 1) * self.width
        return Samples(
            values=values.ravel(),
            columns=_NO_COLUMNS,
            starts=starts,
            norms=norms,
            width=self.width,
            sparse=False,
            word_count=self.word_count,
        )


def plan_bit_packing(samples: Samples) -> BitPlan | None:
    """Return a plan for packing float64 rows, or None unless packed rows would be faster than sparse rows."""
    sparse_flops = SPARSE_ENTRY_FLOPS * len(samples.values) / max(1, len(samples.norms)) + _SPARSE_ROW_FLOPS
    if not samples.sparse or WORD_FLOPS * samples.width / 32 > sparse_flops:
        return None
    flags = np.zeros(samples.width, np.uint8)
    _mark_numeric_columns(samples, flags)
    is_numeric = flags > 0
    numeric_count = int(is_numeric.sum())
    word_count = -(-(samples.width - numeric_count) // 32)
    if numeric_count + WORD_FLOPS * word_count > sparse_flops:
        return None
    positions = np.where(is_numeric, -is_numeric.cumsum(), 32 * numeric_count + (~is_numeric).cumsum() - 1)
    return BitPlan(positions=positions, width=numeric_count + word_count, word_count=word_count)


def to_float32(samples: Samples, plan: BitPlan | None) -> Samples:
    """Convert float64 samples to float32, and pack them if `plan` is given."""
    return plan.pack(samples) if plan else samples._replace(values=samples.values.astype(np.float32))
