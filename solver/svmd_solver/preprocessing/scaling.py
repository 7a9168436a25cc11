"""Standard and min-max scaling of dense and sparse matrices."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy import sparse

from svmd_solver.preprocessing.base import FloatArray, IntegerArray
from svmd_solver.runtime import Matrix
from svmd_table import Array

Scale = Literal["none", "auto", "standard", "minmax"]

_MAX_RANGE_RATIO = 10  # A column with 10 times another's range contributes 100 times as much to a squared distance.
_MIN_PIXEL_COLUMNS = 32  # A matrix with at least this many columns may consist of pixels or similar features.
_MIN_SPREAD = 1e-140  # The squared inverse of a smaller spread comes close to overflowing float64.


class _ColumnStatistics(NamedTuple):
    """The minimum, range, weighted mean and weighted standard deviation of each column."""

    columns: Array | None  # For a sparse matrix, the non-empty columns, to which the other fields refer.
    low: Array
    range: Array
    mean: Array
    std: Array


def _compute_dense_statistics(X: Array, weights: Array) -> _ColumnStatistics:
    low = X.min(axis=0).astype(np.float64)
    mean = np.einsum("i,ij->j", weights, X)
    variance = np.einsum("i,ij->j", weights, (X - mean) ** 2)
    return _ColumnStatistics(columns=None, low=low, range=X.max(axis=0) - low, mean=mean, std=np.sqrt(variance))


def _compute_sparse_statistics(X: Matrix, weights: Array) -> _ColumnStatistics:
    columns, inverse = np.unique(X.indices, return_inverse=True)
    values = X.data.astype(np.float64)
    entry_weights = np.repeat(weights, np.diff(X.indptr))
    has_zeros = np.bincount(inverse) < X.shape[0]
    low = np.where(has_zeros, 0, np.inf)
    high = -low
    np.minimum.at(low, inverse, values)
    np.maximum.at(high, inverse, values)
    mean = np.bincount(inverse, entry_weights * values)
    spans_zero = (low <= 0) & (high >= 0)
    zero_weights = np.where(spans_zero, np.maximum(0, 1 - np.bincount(inverse, entry_weights)), 0.0)
    variance = np.bincount(inverse, entry_weights * (values - mean[inverse]) ** 2) + zero_weights * mean**2
    return _ColumnStatistics(columns=columns, low=low, range=high - low, mean=mean, std=np.sqrt(variance))


def compute_column_ranges(X: Matrix) -> Array:
    """Return each column's maximum minus its minimum. The empty columns of a sparse matrix are omitted."""
    return _compute_sparse_statistics(X, np.ones(X.shape[0])).range if sparse.issparse(X) else np.ptp(X, axis=0)


def needs_scaling(column_ranges: Array) -> bool:
    """Return whether the ranges differ by more than a factor of `_MAX_RANGE_RATIO`."""
    column_ranges = np.sort(column_ranges[column_ranges > 0])
    if not len(column_ranges):
        return False
    # Among many columns, such as pixels, the narrowest quarter may be nearly constant without harm.
    reference_index = len(column_ranges) // 4 if len(column_ranges) >= _MIN_PIXEL_COLUMNS else 0
    return bool(column_ranges[-1] > _MAX_RANGE_RATIO * column_ranges[reference_index])


class Scaling(BaseModel):
    """The stored parameters of the transformation (value - shift) * factor.

    If `columns` is set, it is sorted, only those columns are multiplied, and `shift` is empty.
    """

    shift: FloatArray
    factor: FloatArray
    columns: IntegerArray | None = None


def fit_scaling(X: Matrix, sample_weight: Array, scale: Literal["standard", "minmax"]) -> Scaling:
    """Fit the scaling. A sparse matrix is not shifted, so that it stays sparse."""
    compute_statistics = _compute_sparse_statistics if sparse.issparse(X) else _compute_dense_statistics
    statistics = compute_statistics(X, sample_weight / sample_weight.sum())
    shift, spread = (statistics.mean, statistics.std) if scale == "standard" else (statistics.low, statistics.range)
    factor = 1 / np.where((statistics.range > 0) & (spread > _MIN_SPREAD), spread, 1.0)
    if statistics.columns is None:
        return Scaling.model_construct(shift=shift, factor=factor)
    return Scaling.model_construct(shift=np.empty(0), factor=factor, columns=statistics.columns.astype(np.int64))


def merge_group_factors(scaling: Scaling, group_ids: Array) -> Scaling:
    """Give the columns of each group one factor: the inverse of the root mean square of their spreads."""
    group_sizes = np.bincount(group_ids)[group_ids]
    merged = (np.bincount(group_ids, scaling.factor**-2.0)[group_ids] / group_sizes) ** -0.5
    return Scaling.model_construct(shift=scaling.shift, factor=np.where(group_sizes > 1, merged, scaling.factor))


class Scaler:
    """Applies a `Scaling` to matrices of `width` columns. Sparse input stays sparse unless a shift is nonzero."""

    def __init__(self, scaling: Scaling, width: int) -> None:
        self._shift = scaling.shift
        self._factor = scaling.factor
        self._width = width
        self._columns = np.arange(len(self._factor)) if scaling.columns is None else scaling.columns
        self.shifts = bool(self._shift.any())
        if scaling.columns is None:
            is_valid = len(self._shift) == len(self._factor) == width
        else:
            is_sorted = bool((np.diff(self._columns) > 0).all())
            is_valid = is_sorted and not len(self._shift) and len(self._factor) == len(self._columns)
        if not is_valid:
            raise ValueError("the scaling does not match the model's width")

    def _get_factors(self, columns: Array) -> Array:
        if not len(self._columns):
            return np.ones(len(columns))
        indices = np.minimum(np.searchsorted(self._columns, columns), len(self._columns) - 1)
        return np.where(self._columns[indices] == columns, self._factor[indices], 1.0)

    def __call__(self, X: Matrix) -> Matrix:
        with np.errstate(over="ignore", invalid="ignore"):
            if sparse.issparse(X) and not self.shifts:
                return sparse.csr_array((X.data * self._get_factors(X.indices), X.indices, X.indptr), X.shape)
            X = X.toarray() if sparse.issparse(X) else X
            if len(self._shift):
                return (X - self._shift) * self._factor
            return X * self._get_factors(np.arange(self._width))
