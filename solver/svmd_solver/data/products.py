"""Dot products of `Samples` with a dense vector, and weighted sums of rows. Rounding never depends on thread count."""

import numpy as np

from svmd_solver.data.samples import Samples
from svmd_solver.runtime import Array, inline_reducing, inner, nogil
from svmd_solver.runtime.simd import item, store

# A weighted sum of rows needs Kahan summation if sum(|weight| |row|^2) is above this. At this size, naive summation of
# 1,000 rows can change a margin by 1e-8, which is significant at the smallest tolerances in use.
KAHAN_THRESHOLD = 1e7


@inline_reducing
def dot(samples: Samples, row: int, vector: Array) -> float:
    """Return `samples[row] @ vector`."""
    start = item(samples.starts, row)
    stop = item(samples.starts, row + 1)
    result = 0.0
    if samples.sparse:
        odd_sum = 0.0  # Unrolled by hand, because LLVM's gathers are slower than scalar loads on short rows.
        while start + 1 < stop:
            result += item(samples.values, start) * item(vector, item(samples.columns, start))
            odd_sum += item(samples.values, start + 1) * item(vector, item(samples.columns, start + 1))
            start += 2
        if start < stop:
            result += item(samples.values, start) * item(vector, item(samples.columns, start))
        return result + odd_sum
    for column in range(stop - start):
        result += item(samples.values, start + column) * item(vector, column)
    return result


@inline_reducing
def add_row(samples: Samples, row: int, weight: float, vector: Array) -> None:
    """Compute `vector += weight * samples[row]`."""
    start = item(samples.starts, row)
    stop = item(samples.starts, row + 1)
    if samples.sparse:
        for entry in range(start, stop):
            column = item(samples.columns, entry)
            store(vector, column, item(vector, column) + weight * item(samples.values, entry))
    else:
        for column in range(stop - start):
            store(vector, column, item(vector, column) + weight * item(samples.values, start + column))


@nogil
def compute_dot_products(samples: Samples, rows: Array, vector: Array, out: Array) -> None:
    """Compute `out = samples[rows] @ vector`."""
    for t in range(len(rows)):
        out[t] = dot(samples, item(rows, t), vector)


@inner
def _add_row_compensated(samples: Samples, row: int, weight: float, vector: Array) -> None:
    """Compute `add_row` by Kahan summation. The second half of `vector` holds the compensation terms."""
    start = item(samples.starts, row)
    for entry in range(start, item(samples.starts, row + 1)):
        column = item(samples.columns, entry) if samples.sparse else entry - start
        before = item(vector, column)
        term = weight * item(samples.values, entry) - item(vector, samples.width + column)
        after = before + term
        store(vector, column, after)
        store(vector, samples.width + column, (after - before) - term)


@inner
def add_rows(samples: Samples, sample_indices: Array, rows: Array, weights: Array, vector: Array) -> bool:
    """Compute `vector[:width] += weights @ samples[sample_indices[rows]]`.

    Return whether Kahan summation was used, which writes to `vector[width:]`.
    """
    magnitude = 0.0
    for t in range(len(rows)):
        magnitude += abs(item(weights, t)) * item(samples.norms, item(sample_indices, item(rows, t)))
    needs_kahan = magnitude > KAHAN_THRESHOLD
    for t in range(len(rows)):
        if needs_kahan:
            _add_row_compensated(samples, item(sample_indices, item(rows, t)), item(weights, t), vector)
        else:
            add_row(samples, item(sample_indices, item(rows, t)), item(weights, t), vector)
    return needs_kahan


@nogil
def _accumulate_rows(samples: Samples, rows: Array, weights: Array, vector: Array) -> None:
    for t in range(len(rows)):
        add_row(samples, item(rows, t), item(weights, t), vector)


def combine_rows(samples: Samples, rows: Array, weights: Array) -> Array:
    """Return `weights @ samples[rows]`."""
    vector = np.zeros(samples.width)
    _accumulate_rows(samples, rows, weights, vector)
    return vector


@nogil
def _accumulate_rows_compensated(samples: Samples, rows: Array, weights: Array, vector: Array) -> None:
    for t in range(len(rows)):
        _add_row_compensated(samples, item(rows, t), item(weights, t), vector)


def combine_rows_compensated(samples: Samples, rows: Array, weights: Array) -> Array:
    """Return `weights @ samples[rows]`, computed by Kahan summation."""
    vector = np.zeros(2 * samples.width)
    _accumulate_rows_compensated(samples, rows, weights, vector)
    return vector[: samples.width]


def compute_entry_variance(samples: Samples, center: Array, width: int) -> float:
    """Return the variance of all entries of X, which has `width` columns, given `samples` that hold `X - center`."""
    row_count = len(samples.norms)
    sums = combine_rows(samples, np.arange(row_count), np.ones(row_count))
    shifts = center - (sums.sum() / row_count + center.sum()) / width
    squares = samples.norms.sum() + 2 * (shifts * sums).sum() + row_count * np.square(shifts).sum()
    dropped_columns = width - len(center)
    return float(squares + row_count * dropped_columns * shifts[-1] ** 2) / (row_count * width)


def compute_mean_column_variance(samples: Samples, width: int) -> float:
    """Return the mean of the variances of X's `width` columns. It does not depend on how `samples` is centered."""
    row_count = len(samples.norms)
    means = combine_rows(samples, np.arange(row_count), np.ones(row_count)) / row_count
    return max(0.0, float(samples.norms.mean() - np.square(means).sum())) / width
