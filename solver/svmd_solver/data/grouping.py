"""Grouping of similar rows: duplicate detection, and an ordering that keeps nearby rows together.

Duplicate rows with equal labels can be trained as one row with their summed weight, without changing the optimum.
"""

import numpy as np

from svmd_solver.data.layout import FIBONACCI_MULTIPLIER
from svmd_solver.data.products import compute_dot_products
from svmd_solver.data.samples import Samples
from svmd_solver.runtime import Array, as_readonly, inner, nogil
from svmd_solver.runtime.simd import item

_SUBSAMPLE_ROWS = 48  # The rows of a k-d tree node from which its widest column is estimated.
_LEAF_ROWS = 16
_STACK_DEPTH = 64  # The smaller child is split first, so the stack never holds more than log2(rows) nodes.


@inner
def _is_same_row(samples: Samples, a: int, b: int) -> bool:
    a_start = samples.starts[a]
    b_start = samples.starts[b]
    count = samples.starts[a + 1] - samples.starts[a]
    is_equal = count == samples.starts[b + 1] - b_start
    for t in range(count if is_equal else 0):
        is_equal &= item(samples.values, a_start + t) == item(samples.values, b_start + t)
        if samples.sparse:
            is_equal &= item(samples.columns, a_start + t) == item(samples.columns, b_start + t)
    return bool(is_equal)


@nogil
def _match_duplicates(samples: Samples, codes: Array, keys: Array, table: Array, first_duplicates: Array) -> None:
    """Find each row's first duplicate through `table`, an open-addressing hash table of rows with hashes `keys`."""
    mask = len(table) - 1
    for row in range(len(first_duplicates)):
        slot = np.int64(keys[row] >> np.uint64(32)) & mask
        while table[slot] >= 0 and keys[table[slot]] != keys[row]:
            slot = (slot + 1) & mask
        candidate = table[slot]
        if candidate < 0:
            table[slot] = row
        elif codes[candidate] == codes[row] and _is_same_row(samples, candidate, row):
            first_duplicates[row] = candidate


def find_first_duplicates(samples: Samples, codes: Array) -> Array:
    """Return, for each row, the index of the first row that has the same values and the same entry in `codes`."""
    first_duplicates = np.arange(len(codes))
    projections = np.empty(len(codes))
    # Equal rows have equal projections on any vector, and unequal rows almost never do on this one.
    compute_dot_products(samples, first_duplicates, np.sin(np.arange(1.0, samples.width + 1) ** 2), projections)
    keys = (projections.view(np.uint64) + codes.astype(np.uint64)) * FIBONACCI_MULTIPLIER
    _match_duplicates(samples, codes, keys, np.full(2 << len(codes).bit_length(), -1), first_duplicates)
    return first_duplicates


@inner
def _find_widest_column(points: Array, order: Array, low: Array, high: Array) -> int:
    """Return the column with the widest range in a subsample of `order`, and write the ranges to `low` and `high`."""
    width = len(low)
    for column in range(width):
        low[column] = np.inf
        high[column] = -np.inf
    for t in range(0, len(order), 1 + len(order) // _SUBSAMPLE_ROWS):
        for column in range(width):
            value = item(points, order[t] * width + column)
            low[column] = min(low[column], value)
            high[column] = max(high[column], value)
    widest = 0
    for column in range(width):
        if high[column] - low[column] > high[widest] - low[widest]:
            widest = column
    return widest


@nogil
def _split_nodes(points: Array, order: Array, stack: Array, box: Array) -> None:
    """Split each node at the midpoint of its widest column, which quickly separates categories and outliers."""
    low = box[0]
    high = box[1]
    stack[0, 0] = 0
    stack[0, 1] = len(order)
    stack_size = 1
    while stack_size:
        stack_size -= 1
        start = stack[stack_size, 0]
        stop = stack[stack_size, 1]
        if stop - start <= _LEAF_ROWS:
            continue
        column = _find_widest_column(points, order[start:stop], low, high)
        threshold = low[column] / 2 + high[column] / 2
        middle = start
        for t in range(start, stop):  # Branchless partition: every row is swapped, but only some advance `middle`.
            row = order[t]
            order[t] = order[middle]
            order[middle] = row
            middle += item(points, row * len(low) + column) < threshold
        if middle in (start, stop):
            middle = (start + stop) // 2
        smaller_is_first = middle - start < stop - middle
        stack[stack_size + smaller_is_first, 0] = start
        stack[stack_size + smaller_is_first, 1] = middle
        stack[stack_size + 1 - smaller_is_first, 0] = middle
        stack[stack_size + 1 - smaller_is_first, 1] = stop
        stack_size += 2


def order_by_kd_tree(points: Array) -> Array:
    """Return the row indices in the order of a k-d tree's leaves. `points` is dense and within float32's range."""
    row_count, width = points.shape
    order = np.arange(row_count)
    points = as_readonly(np.ascontiguousarray(points, np.float32))
    _split_nodes(points, order, np.empty((_STACK_DEPTH, 2), np.int64), np.empty((2, width), np.float32))
    return order
