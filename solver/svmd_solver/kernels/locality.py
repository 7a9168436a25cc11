"""A kernel matrix that skips pairs of distant rows, and the test of whether that is faster.

regions.py derives the bound on the omitted terms.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from svmd_solver.data import Samples, order_by_kd_tree
from svmd_solver.kernels.functions import FLOAT32_RANGE, Kernel, is_distance_kernel
from svmd_solver.kernels.matrix import FUNCTION_FLOPS, CompiledMatrix, ComputedOperands, PassCost, Passes
from svmd_solver.kernels.panels import TILE_ROWS, add_lanes
from svmd_solver.kernels.regions import (
    CELL_ROWS,
    REGION_ROWS,
    QueryBuffer,
    Regions,
    compute_cutoff_distance,
    fill_near_tile,
    find_near_queries,
    new_query_buffer,
    new_regions,
    pack_region,
    write_by_column,
)
from svmd_solver.runtime import (
    Array,
    Matrix,
    ThreadLocal,
    call_by_address,
    claim_chunk,
    enter_pass,
    inner,
    leave_pass,
    nogil,
)
from svmd_solver.runtime.simd import count_lanes, fma, item, load, splat, store

MIN_LOCAL_ROWS = 2000  # Fewer rows make too few cells.
_MAX_WIDTH = 128  # With more columns, a bounding box is rarely far from any row.
_MAX_NEAR_FRACTION = 0.35  # If a larger fraction of row pairs is within the cutoff, bounding boxes are not tried.
_SAMPLED_QUERIES = 32
_SAMPLED_CELLS = 96
_SAMPLED_REGIONS = 8
_BOX_TEST_FLOPS = 0.02  # The cost of the bounding box tests, per pair of rows and per column.
_MAX_COST_RATIO = 0.7  # Skipping must cost less than this fraction of the cost of computing every value.
_MIN_KERNEL_VALUE = 2.0**-50  # Smaller values are always omitted. Verification allows this much for float64 rounding.


class Locality(NamedTuple):
    """A row order that keeps nearby rows together, and the estimated cost of a pass in that order."""

    order: Array
    entry_flops: float  # The mean cost per pair of rows, including the skipped pairs.


def _to_dense(rows: Matrix) -> Array:
    return np.asarray(rows.toarray() if sparse.issparse(rows) else rows)


def _sample_indices(row_count: int, count: int) -> Array:
    return np.random.default_rng(count).integers(0, row_count, count)


def _sample_runs(points: Array, order: Array, length: int, count: int) -> Array:
    """Return a random sample of the cells or regions that the rows would form, with shape (count, length, width)."""
    return points[order[(_sample_indices(len(order) // length, count) * length)[:, None] + np.arange(length)]]


def find_locality(kernel: Kernel, samples: Samples, negligible_value: float, entry_flops: float) -> Locality | None:
    """Estimate from a sample whether skipping the kernel values below `negligible_value` is worthwhile.

    Return None unless the cost per value would be well below `entry_flops`, the cost without skipping.
    """
    row_count = len(samples.norms)
    if (
        row_count < MIN_LOCAL_ROWS
        or samples.width > _MAX_WIDTH
        or not (is_distance_kernel(kernel.kind) and kernel.gamma)
    ):
        return None
    cutoff_distance = compute_cutoff_distance(kernel, negligible_value)
    # The middle term is an upper bound on every squared distance.
    if not cutoff_distance < 4 * samples.norms.max() < FLOAT32_RANGE:
        return None
    matrix = samples.to_matrix()
    queries = _to_dense(matrix[_sample_indices(row_count, _SAMPLED_QUERIES)])
    deltas = queries[:, None] - _to_dense(matrix[_sample_indices(row_count, _SAMPLED_CELLS)])
    if np.mean(np.vecdot(deltas, deltas) < cutoff_distance) > _MAX_NEAR_FRACTION:
        return None

    points = _to_dense(matrix.astype(np.float32))
    order = order_by_kd_tree(points)
    cells = _sample_runs(points, order, CELL_ROWS, _SAMPLED_CELLS)
    deltas = queries[:, None] - np.clip(queries[:, None], cells.min(axis=1), cells.max(axis=1))
    near_fraction = np.mean(np.vecdot(deltas, deltas) < cutoff_distance)
    regions = _sample_runs(points, order, min(row_count, REGION_ROWS), _SAMPLED_REGIONS)
    varying_count = np.count_nonzero(np.ptp(regions, axis=1)) / _SAMPLED_REGIONS
    local_flops = near_fraction * (FUNCTION_FLOPS + 2 * (varying_count + 1)) + _BOX_TEST_FLOPS * samples.width
    return (
        Locality(order=order, entry_flops=float(local_flops)) if local_flops < _MAX_COST_RATIO * entry_flops else None
    )


class LocalOperands(NamedTuple):
    """One thread's inputs for subtracting the kernel values of nearby rows."""

    computed: ComputedOperands
    write_rows: int  # The address of the computed matrix's pass for square submatrices, which omits no values.
    samples: Samples  # In float64, and therefore not bit-packed.
    negligible_term: float  # Terms smaller than this may be omitted.
    packed_targets: Array  # The targets that `regions` holds. All threads share this and `regions`.
    regions: Regions
    queries: QueryBuffer


@inner
def _pack_if_changed(operands: LocalOperands, region: int, targets: Array) -> None:
    """Pack `targets` into a region, unless it already holds them. Most passes have the same targets as the last."""
    packed_targets = operands.packed_targets[region]
    has_changed = len(targets) < REGION_ROWS and packed_targets[len(targets)] >= 0
    for t in range(len(targets)):
        has_changed |= item(packed_targets, t) != item(targets, t)
    if has_changed:
        for t in range(REGION_ROWS):
            store(packed_targets, t, item(targets, t) if t < len(targets) else -1)
        write_by_column(operands.samples, operands.computed.sample_indices, targets, operands.queries.staged)
        pack_region(operands.regions, region, operands.queries.staged, len(targets))


@nogil
def _subtract(
    operands: LocalOperands, targets: Array, rows: Array, weights: Array, out: Array, work_counters: Array
) -> None:
    """Compute `out -= K[targets][:, rows] @ weights` without the negligible terms, for at most `MOST_VISITORS` rows."""
    kernel = operands.computed.kernel
    queries = operands.queries
    tile = queries.tile
    lane_count = count_lanes(tile)
    region = enter_pass(work_counters, 1)
    if region * REGION_ROWS < len(targets):
        write_by_column(operands.samples, operands.computed.sample_indices, rows, queries.by_column)
        for t in range(len(rows)):
            min_value = max(operands.negligible_term / abs(weights[t]), _MIN_KERNEL_VALUE)
            store(queries.cutoff_distances, t, compute_cutoff_distance(kernel, min_value))
    while region * REGION_ROWS < len(targets):
        offset = region * REGION_ROWS
        size = min(REGION_ROWS, len(targets) - offset)
        _pack_if_changed(operands, region, targets[offset : offset + size])
        for first in range(
            0, size if find_near_queries(operands.regions, region, queries, len(rows)) else 0, lane_count
        ):
            for start in range(0, item(queries.cell_counts, first // CELL_ROWS), TILE_ROWS):
                sums = splat(tile, 0)
                for t in range(fill_near_tile(kernel, operands.regions, region, first, queries, start)):
                    query = item(queries.near_queries, item(queries.tile_positions, t))
                    sums = fma(load(tile, t * lane_count), item(weights, query), sums)
                add_lanes(out, offset + first, 0 - sums, min(lane_count, size - first), operands.computed.scratch.sums)
        region = claim_chunk(work_counters, 1)
    leave_pass(work_counters)


@nogil
def _write_rows(
    operands: LocalOperands, rows: Array, columns: Array, offsets: Array, out: Array, work_counters: Array
) -> None:
    call_by_address(operands.write_rows, (operands.computed, rows, columns, offsets, out, work_counters))


def make_local_matrix(
    computed: CompiledMatrix, samples: Samples, cost: PassCost, query_buffers: ThreadLocal[QueryBuffer]
) -> CompiledMatrix:
    """Return a version of `computed` that skips distant pairs. Its rows must be in k-d tree order."""
    row_count = len(computed.get_operands().sample_indices)
    regions = new_regions(row_count, samples.width, computed.dtype)
    packed_targets = np.full((len(regions.varying_counts), REGION_ROWS), -1, np.int32)

    thread_operands: ThreadLocal[LocalOperands] = ThreadLocal()

    def make_operands() -> LocalOperands:
        ops = computed.compile_ops(with_squares=True)
        return LocalOperands(
            computed=ops.operands,
            write_rows=ops.write_rows,
            samples=samples,
            negligible_term=cost.negligible_term,
            packed_targets=packed_targets,
            regions=regions,
            queries=query_buffers.get(lambda: new_query_buffer(samples.width, computed.dtype)),
        )

    passes = Passes(write_rows=_write_rows, subtract=_subtract)
    get_operands = partial(thread_operands.get, make_operands)
    return CompiledMatrix(passes, get_operands, computed.dtype, cost, computed.thread_pool)
