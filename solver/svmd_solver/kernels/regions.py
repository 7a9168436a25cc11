"""Kernel values between nearby rows only, for kernels that decay with distance.

Rows in k-d tree order are packed into regions of 16 cells of 64 rows. Every region and every cell has a bounding box.
Each query row has a cutoff: the squared distance beyond which its kernel values are negligible.

The error bound: for a query x and any row p in a box, |x_c - p_c| >= max(low_c - x_c, x_c - high_c, 0) in each column
c. So |x - p|^2 is at least the sum D of the squares of those terms, and k(x, p) <= k(D). A box with D >= cutoff is
skipped, so each omitted term w * k(x, p) is at most |w| * k(cutoff).

The columns that are constant within a region add the same amount to a query's squared distance from each of its rows.
That amount is computed once, and its square root replaces them as one last column, in which the region's rows are 0.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from svmd_solver.data import Samples
from svmd_solver.kernels.functions import RBF, Kernel, apply_kernel
from svmd_solver.kernels.panels import ROW_ID_COUNT, TILE_ROWS, fill_dense_tile
from svmd_solver.runtime import Array, as_variable, inner, trailing_zeros
from svmd_solver.runtime.simd import (
    LINE_LANES,
    MAX_LANES,
    allocate_aligned,
    count_lanes,
    fma,
    item,
    load,
    load_line,
    mask_nonzero,
    maximum,
    minimum,
    reduce_max,
    splat,
    store,
    where_greater,
)

CELL_ROWS = 64  # A whole number of vectors on any CPU.
REGION_CELLS = LINE_LANES  # One vector operation compares a query with the boxes of all the cells in a region.
REGION_ROWS = REGION_CELLS * CELL_ROWS
MAX_QUERIES = REGION_ROWS
_STRIDE = REGION_ROWS + LINE_LANES  # The length of a column. The padding maps columns to different CPU cache sets.
_CUTOFF_MARGIN = 1.001  # A factor on each cutoff that far exceeds the rounding error of a distance.


class Regions(NamedTuple):
    """Rows packed into regions. The first axis of each array is the region."""

    columns: Array  # (regions, width) The columns that vary within the region, followed by the constant columns.
    varying_counts: Array  # (regions,) The number of columns that vary.
    low: Array  # (regions, width) The region's bounding box, in the order of `columns`.
    high: Array
    cell_low: Array  # (regions, width * REGION_CELLS) The cells' bounding boxes: one vector per varying column.
    cell_high: Array
    panels: Array  # (regions, (width + 1) * REGION_ROWS) Consecutive panels of the varying columns and the last column.


def new_regions(row_count: int, width: int, dtype: type) -> Regions:
    region_count = -(-row_count // REGION_ROWS)
    return Regions(
        columns=np.zeros((region_count, width), np.int64),
        varying_counts=np.zeros(region_count, np.int64),
        low=np.zeros((region_count, width), dtype),
        high=np.zeros((region_count, width), dtype),
        cell_low=np.zeros((region_count, width * REGION_CELLS), dtype),
        cell_high=np.zeros((region_count, width * REGION_CELLS), dtype),
        panels=allocate_aligned(region_count * (width + 1) * REGION_ROWS, dtype, np.zeros).reshape(region_count, -1),
    )


class QueryBuffer(NamedTuple):
    """One thread's buffers for a batch of query rows, and for those of them that are near the current region."""

    by_column: Array  # The queries' values, in column-major order.
    cutoff_distances: Array  # Each query's cutoff, as a squared distance.
    box_distances: Array  # Each query's squared distance from the region's bounding box.
    constant_distances: Array  # The part of that distance that is due to the constant columns.
    near_queries: Array  # The indices of the queries that are near the region.
    near_rows: Array  # The values of those queries in the panels' columns, in row-major order.
    cell_queries: (
        Array  # (REGION_CELLS, queries) The positions in `near_queries` of the queries that are near each cell.
    )
    cell_counts: Array  # (REGION_CELLS,) The number of queries that are near each cell.
    tile: Array  # Kernel values: one vector for each of up to TILE_ROWS queries.
    tile_positions: Array  # The positions in `near_queries` of the tile's queries.
    staged: Array  # A region's rows in column-major order, as the input of `pack_region`.


def new_query_buffer(width: int, dtype: type) -> QueryBuffer:
    cutoffs, box_distances, constant_distances = allocate_aligned(3 * _STRIDE, dtype, np.zeros).reshape(3, -1)
    return QueryBuffer(
        by_column=allocate_aligned(width * _STRIDE, dtype, np.zeros),
        cutoff_distances=cutoffs,
        box_distances=box_distances,
        constant_distances=constant_distances,
        near_queries=np.empty(MAX_QUERIES, np.int64),
        near_rows=np.empty(MAX_QUERIES * (width + 1), dtype),
        cell_queries=np.empty((REGION_CELLS, MAX_QUERIES), np.int16),
        cell_counts=np.empty(REGION_CELLS, np.int64),
        tile=allocate_aligned(TILE_ROWS * MAX_LANES, dtype),
        tile_positions=np.zeros(ROW_ID_COUNT, np.int64),
        staged=allocate_aligned(width * _STRIDE, dtype),
    )


@register_jitable
def compute_cutoff_distance(kernel: Kernel, value: float) -> float:
    """Return the squared distance beyond which the kernel is below `value`."""
    exponent = max(0.0, -math.log(value)) / kernel.gamma
    return _CUTOFF_MARGIN * (exponent if kernel.kind == RBF else exponent * exponent)


@inner
def write_by_column(samples: Samples, sample_indices: Array, rows: Array, out: Array) -> None:
    """Write `samples[sample_indices[rows]]` in column-major order to `out`, a `by_column` or `staged` buffer."""
    if samples.sparse:
        for column in range(samples.width):
            for t in range(0, len(rows), count_lanes(out)):
                store(out, column * _STRIDE + t, splat(out, 0))
    for t in range(len(rows)):
        start = item(samples.starts, item(sample_indices, item(rows, t)))
        stop = item(samples.starts, item(sample_indices, item(rows, t)) + 1)
        entry = start
        while entry < stop:  # LLVM would compile a `for` loop to slow scatter instructions.
            column = item(samples.columns, entry) if samples.sparse else entry - start
            store(out, column * _STRIDE + t, item(samples.values, entry))
            entry += 1


@inner
def _find_range(values: Array, start: int, stop: int) -> tuple[float, float]:
    low = splat(values, np.inf)
    high = splat(values, -np.inf)
    for offset in range(start, stop, count_lanes(values)):
        low = minimum(load(values, offset), low)
        high = maximum(load(values, offset), high)
    return -reduce_max(0 - low), reduce_max(high)


@inner
def pack_region(regions: Regions, region: int, staged: Array, row_count: int) -> None:
    """Pack the first `row_count` rows of `staged` into a region. The last row is repeated to fill its cell."""
    width = regions.columns.shape[1]
    padded_count = -(-row_count // CELL_ROWS) * CELL_ROWS
    varying_count = 0
    for column in range(width):
        start = column * _STRIDE
        for t in range(row_count, padded_count):
            store(staged, start + t, item(staged, start + row_count - 1))
        low, high = _find_range(staged, start, start + padded_count)
        position = varying_count if low < high else width - 1 - (column - varying_count)
        regions.columns[region, position] = column
        regions.low[region, position] = low
        regions.high[region, position] = high
        varying_count += low < high
    regions.varying_counts[region] = varying_count

    lane_count = count_lanes(staged)
    panels = regions.panels[region]
    for position in range(varying_count):
        start = regions.columns[region, position] * _STRIDE
        for cell in range(REGION_CELLS):  # An empty cell gets an empty range, which is beyond every cutoff.
            low, high = _find_range(staged, start + cell * CELL_ROWS, start + min((cell + 1) * CELL_ROWS, padded_count))
            regions.cell_low[region, position * REGION_CELLS + cell] = low
            regions.cell_high[region, position * REGION_CELLS + cell] = high
        for t in range(0, padded_count, lane_count):
            store(panels, t * (varying_count + 1) + position * lane_count, load(staged, start + t))
    for t in range(0, padded_count, lane_count):
        store(panels, t * (varying_count + 1) + varying_count * lane_count, splat(panels, 0))


@inner
def _compute_box_distances(regions: Regions, region: int, queries: QueryBuffer, count: int) -> None:
    """Compute `box_distances` and `constant_distances` for the first `count` queries."""
    by_column = queries.by_column
    columns = regions.columns[region]
    low = regions.low[region]
    high = regions.high[region]
    varying_count = regions.varying_counts[region]
    for t in range(0, count, count_lanes(by_column)):
        distances = other_sum = splat(by_column, 0)
        for position in range(varying_count, len(columns)):
            deltas = load(by_column, item(columns, position) * _STRIDE + t) - item(low, position)
            # Two alternating sums hide the latency of the multiply-adds.
            distances, other_sum = other_sum, fma(deltas, deltas, distances)
        distances = distances + other_sum
        store(queries.constant_distances, t, distances)
        if reduce_max(load(queries.cutoff_distances, t) - distances) > 0:
            for position in range(varying_count):
                x = load(by_column, item(columns, position) * _STRIDE + t)
                deltas = x - minimum(maximum(x, item(low, position)), item(high, position))
                distances = fma(deltas, deltas, distances)
        store(queries.box_distances, t, distances)


@inner
def _add_near_query(regions: Regions, region: int, queries: QueryBuffer, query: int, near_position: int) -> None:
    """Store a query at `near_position`, and add that position to the list of each cell within its cutoff."""
    varying_count = regions.varying_counts[region]
    columns = regions.columns[region]
    cell_low = regions.cell_low[region]
    cell_high = regions.cell_high[region]
    constant_distance = item(queries.constant_distances, query)
    store(queries.near_queries, near_position, query)
    store(queries.near_rows, near_position * (varying_count + 1) + varying_count, np.sqrt(constant_distance))
    # This broadcasts `constant_distance` to LINE_LANES lanes.
    distances = where_greater(load_line(queries.cutoff_distances, 0), np.inf, 0, constant_distance)
    for position in range(varying_count):
        x = item(queries.by_column, item(columns, position) * _STRIDE + query)
        store(queries.near_rows, near_position * (varying_count + 1) + position, x)
        offset = position * REGION_CELLS
        deltas = x - minimum(maximum(x, load_line(cell_low, offset)), load_line(cell_high, offset))
        distances = fma(deltas, deltas, distances)
    cell_mask = mask_nonzero(where_greater(item(queries.cutoff_distances, query), distances, 1, 0))
    while cell_mask:
        cell = trailing_zeros(cell_mask)
        store(queries.cell_queries, cell * MAX_QUERIES + item(queries.cell_counts, cell), near_position)
        store(queries.cell_counts, cell, item(queries.cell_counts, cell) + 1)
        cell_mask &= cell_mask - 1


@inner
def find_near_queries(regions: Regions, region: int, queries: QueryBuffer, count: int) -> int:
    """List which of the first `count` queries are near a region and near each of its cells, and return how many."""
    _compute_box_distances(regions, region, queries, count)
    for cell in range(REGION_CELLS):
        store(queries.cell_counts, cell, 0)
    near_count = 0
    for first in range(0, count, count_lanes(queries.box_distances)):
        mask = mask_nonzero(
            where_greater(load(queries.cutoff_distances, first), load(queries.box_distances, first), 1, 0)
        )
        while mask and first + trailing_zeros(mask) < count:
            _add_near_query(regions, region, queries, first + trailing_zeros(mask), near_count)
            near_count += 1
            mask &= mask - 1
    return near_count


@inner
def fill_near_tile(kernel: Kernel, regions: Regions, region: int, first: int, queries: QueryBuffer, start: int) -> int:
    """Compute the kernel values between the panel at a region's row `first` and the queries near that row's cell.

    The tile receives up to TILE_ROWS of those queries, starting from position `start`. Return their number.
    """
    cell = first // CELL_ROWS
    count = min(TILE_ROWS, item(queries.cell_counts, cell) - start)
    for t in range(count):
        store(queries.tile_positions, t, item(queries.cell_queries, cell * MAX_QUERIES + start + t))
    width = regions.varying_counts[region] + 1
    panel = regions.panels[region, first * width :]
    fill_dense_tile(queries.near_rows, width, as_variable(0), count, panel, queries.tile_positions, queries.tile, True)
    apply_kernel(kernel, queries.tile, count)
    return count
