"""The kernel matrix interface that the solvers use, its cost model, and the matrix that computes values on demand.

A matrix has two operations, each a pass over its rows: `write_square` and `subtract`. When Python calls them, they use
every idle thread and can be interrupted. Compiled code calls them through `CompiledKernelOps`, with identical rounding.

Costs are in flops, which here means float32 multiply-adds. Arithmetic gets faster with the CPU's vector width and
memory access does not, so memory costs are specified in nanoseconds and converted to flops.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba.extending import register_jitable

from svmd_solver.data import SPARSE_ENTRY_FLOPS, WORD_FLOPS, Samples, add_rows, dot
from svmd_solver.kernels.functions import Kernel
from svmd_solver.kernels.panels import TILE_ROWS, Scratch, add_lanes, fill_tile, pack_panel, unpack_panel
from svmd_solver.kernels.regions import MAX_QUERIES
from svmd_solver.runtime import (
    Array,
    ThreadPool,
    claim_chunk,
    enter_pass,
    get_function_address,
    inner,
    leave_pass,
    new_work_counters,
    nogil,
)
from svmd_solver.runtime.simd import (
    REGISTER_LANES,
    count_lanes,
    fma,
    get_block_size,
    item,
    load,
    pad_to_vectors,
    prefetch,
    splat,
    store,
    transpose,
)

FLOPS_PER_NANOSECOND = 3 * REGISTER_LANES  # For one core: about half the peak of two vector instructions per cycle.
FUNCTION_FLOPS = 24  # Applying the kernel function to one value.
READ_FLOPS = 0.5 * FLOPS_PER_NANOSECOND  # Reading a value from main memory.
MIRROR_FLOPS = 1.3 * FLOPS_PER_NANOSECOND  # Copying a value to its transposed position.
WRITE_FLOPS = 1.0 * FLOPS_PER_NANOSECOND  # Writing a value to newly allocated memory.
MIN_THREAD_FLOPS = 80_000 * FLOPS_PER_NANOSECOND  # A smaller task is not worth waking another thread for.
_FLOPS_PER_CALL = 1e8 * FLOPS_PER_NANOSECOND  # Longer passes are split into calls, so that they can be interrupted.
_SCALAR_SLOWDOWN = 16  # The cost of a scalar loop relative to a vectorized loop.
_MAX_L1_PANEL_WIDTH = 2000  # A wider sparse panel does not fit in the L1 cache, and costs twice as much.

_LINEAR_CHUNK_SIZE = 1024  # The number of dot products that a thread claims at once.
_MAX_UNPREFETCHED_COLUMNS = 1024  # A wider output is in main memory rather than in the CPU cache, so it is prefetched.
# A thread claims a span of columns that is long enough to amortize packing a panel, and if dense fits in the L2 cache.
_MAX_SPAN_TILES = 48
_MIN_SPAN_TILES = 4
_SPAN_VALUES = 80_000


class PassCost(NamedTuple):
    """The cost of a matrix's passes, and the properties that affect how a solver calls them."""

    entry_flops: float  # The cost of one kernel value.
    linear: bool = False  # `subtract` uses the weight vector, and computes no kernel values.
    cached: bool = False  # Compiled code would bypass the cache, so Python must run both passes.
    skips_far_rows: bool = False  # `subtract` skips distant pairs, and takes at most `MAX_QUERIES` rows per call.
    flop_fraction: float = 1.0  # The cost of `subtract`, as a fraction of the cost of computing every value.
    negligible_term: float = 0.0  # `subtract` may omit any term that is smaller than this.


def estimate_entry_flops(kernel: Kernel, samples: Samples) -> float:
    """Estimate the cost of computing one kernel value."""
    entries = len(samples.values) / len(samples.norms)
    if samples.sparse:
        product_flops = entries * SPARSE_ENTRY_FLOPS * (2 if samples.width > _MAX_L1_PANEL_WIDTH else 1)
    else:
        numeric_flops = 2 if kernel.differences else 1
        product_flops = (entries - samples.word_count) * numeric_flops + samples.word_count * WORD_FLOPS
    return (FUNCTION_FLOPS + product_flops) * samples.values.itemsize / 4


@register_jitable
def estimate_subtract_flops(cost: PassCost, target_count: int, row_count: int) -> float:
    """Estimate the cost of one `subtract` pass."""
    if cost.linear:
        return _SCALAR_SLOWDOWN * cost.entry_flops * (target_count + row_count)
    return cost.flop_fraction * cost.entry_flops * target_count * row_count


class CompiledKernelOps(NamedTuple):
    """The passes of a matrix, for compiled code to call on one thread."""

    operands: Any  # The first argument of both passes.
    cost: PassCost
    write_rows: int  # The address of the pass that writes a square submatrix, or 0 if it was not requested.
    subtract: int  # The address of the subtraction pass.


class KernelMatrix(Protocol):
    """The kernel matrix K over the rows of a batch of problems. Its values are computed, stored or cached."""

    dtype: type
    cost: PassCost
    thread_pool: ThreadPool

    def write_square(self, rows: Array, offsets: Array, out: Array) -> None:
        """Write the square submatrix `out[offsets[t] + c] = K[rows[t], rows[c]]`."""

    def subtract(self, targets: Array, rows: Array, weights: Array, out: Array) -> None:
        """Compute `out -= K[targets][:, rows] @ weights`."""

    def compile_ops(self, with_squares: bool) -> CompiledKernelOps:
        """Return the passes for the calling thread. The square pass is compiled only if `with_squares` is true."""


class Passes(NamedTuple):
    """The two compiled passes of one kind of matrix."""

    write_rows: Callable[..., None]
    subtract: Callable[..., None]


class CompiledMatrix:
    """A `KernelMatrix` that runs compiled passes. `get_operands()` returns the calling thread's operands for them."""

    def __init__(
        self, passes: Passes, get_operands: Callable[[], Any], dtype: type, cost: PassCost, thread_pool: ThreadPool
    ) -> None:
        self._passes = passes
        self.get_operands = get_operands
        self.dtype = dtype
        self.cost = cost
        self.thread_pool = thread_pool

    def _run(self, function: Callable[..., None], flop_count: float, *arguments: Array) -> None:
        thread_count = 1 + int(flop_count // MIN_THREAD_FLOPS)
        self.thread_pool.run_pass(lambda counters: function(self.get_operands(), *arguments, counters), thread_count)

    def compile_ops(self, with_squares: bool) -> CompiledKernelOps:
        operands = self.get_operands()
        # Only the types of these arrays matter.
        counters = rows = new_work_counters()
        weights = np.empty(0)
        out: Array = np.empty(0, self.dtype)
        write_rows = 0
        if with_squares:
            write_rows = get_function_address(self._passes.write_rows, operands, rows, rows, rows, out, counters)
        subtract = get_function_address(self._passes.subtract, operands, rows, rows, weights, weights, counters)
        return CompiledKernelOps(operands=operands, cost=self.cost, write_rows=write_rows, subtract=subtract)

    def write_square(self, rows: Array, offsets: Array, out: Array) -> None:
        self._run(self._passes.write_rows, self.cost.entry_flops * len(rows) ** 2 / 2, rows, rows[:0], offsets, out)

    def subtract(self, targets: Array, rows: Array, weights: Array, out: Array) -> None:
        if self.cost.linear:
            chunk_size = max(1, len(rows))
        elif self.cost.skips_far_rows:
            chunk_size = MAX_QUERIES
        else:  # Chunks are whole tiles, so that the sums round as they would in a single call.
            tile_flops = estimate_subtract_flops(self.cost, len(targets), TILE_ROWS)
            chunk_size = max(1, int(_FLOPS_PER_CALL // (tile_flops + 1))) * TILE_ROWS
        for start in range(0, len(rows), chunk_size):
            chunk = rows[start : start + chunk_size]
            flop_count = estimate_subtract_flops(self.cost, len(targets), len(chunk))
            self._run(self._passes.subtract, flop_count, targets, chunk, weights[start:], out)

    def write_rows(self, rows: Array, columns: Array, offsets: Array, out: Array) -> None:
        """Write `out[offsets[t] + c] = K[rows[t], columns[c]]`. Only a computed matrix supports this."""
        row_flops = self.cost.entry_flops * len(columns)
        chunk_size = pad_to_vectors(1 + int(_FLOPS_PER_CALL // row_flops))
        for start in range(0, len(rows), chunk_size):
            chunk = rows[start : start + chunk_size]
            self._run(self._passes.write_rows, row_flops * len(chunk), chunk, columns, offsets[start:], out)


class ComputedOperands(NamedTuple):
    """One thread's inputs for computing kernel values on demand, without storing them in main memory."""

    kernel: Kernel
    samples: Samples
    sample_indices: Array  # The index in `samples` of each row of the matrix.
    mirror: bool  # Whether copying a value to its transposed position is cheaper than computing it again.
    scratch: Scratch


@inner
def _gather_ids(sample_indices: Array, rows: Array, start: int, count: int, ids: Array) -> int:
    """Write the sample indices of up to `count` rows from `rows[start:]` to `ids`, and return how many there are."""
    count = min(count, len(rows) - start)
    for t in range(count):
        store(ids, t, item(sample_indices, item(rows, start + t)))
    return count


@inner
def _write_transposed(
    tile: Array, panel_size: int, count: int, offsets: Array, first: int, start: int, out: Array
) -> None:
    """Write the tile's value for each lane and row t to `out[offsets[first + lane] + start + t]`."""
    lane_count = count_lanes(tile)
    block_size = get_block_size(tile)
    block_lanes = panel_size // block_size * block_size
    block_rows = count // block_size * block_size
    for lane in range(0, block_lanes, block_size):
        for t in range(0, block_rows, block_size):
            transpose(tile, (t * lane_count + lane, lane_count), out, (start + t, offsets, first + lane))
    for lane in range(0 if block_rows < count else block_lanes, panel_size):
        offset = item(offsets, first + lane) + start
        t = block_rows if lane < block_lanes else 0
        while t < count:
            store(out, offset + t, item(tile, t * lane_count + lane))
            t += 1


@inner
def _prefetch_block(out: Array, offsets: Array, row: int, row_count: int, column: int, column_count: int) -> None:
    """Prefetch a rectangular block of `out` from main memory, while its values are being computed."""
    for t in range(row, row + row_count):
        for offset in range(column, column + column_count, get_block_size(out)):
            prefetch(out, item(offsets, t) + offset)


@nogil
def _write_rows(
    operands: ComputedOperands, rows: Array, columns: Array, offsets: Array, out: Array, work_counters: Array
) -> None:
    """Write `out[offsets[t] + c] = K[rows[t], columns[c]]`.

    If `columns` is empty, write the square submatrix over `rows`, in whole vectors. Only `rows` are packed into panels,
    because there are few of them. This relies on every kernel being exactly symmetric.
    """
    samples = operands.samples
    scratch = operands.scratch
    tile = scratch.tile
    width = samples.width
    lane_count = count_lanes(out)
    is_square = len(columns) == 0
    columns = rows if is_square else columns
    should_prefetch = len(columns) > _MAX_UNPREFETCHED_COLUMNS
    tile_count = _MAX_SPAN_TILES if samples.sparse else max(_MIN_SPAN_TILES, _SPAN_VALUES // (width * TILE_ROWS))
    span = min(tile_count, _MAX_SPAN_TILES) * TILE_ROWS
    panel_count = -(-len(rows) // lane_count)
    chunk = enter_pass(work_counters, 1)
    while chunk < panel_count * -(-len(columns) // span):
        first = chunk % panel_count * lane_count
        begin = chunk // panel_count * span
        end = min(begin + span, len(columns))
        if is_square and operands.mirror:
            begin = max(begin, first)
        max_size = lane_count if begin < end else 0
        panel_size = _gather_ids(operands.sample_indices, rows, first, max_size, scratch.lane_ids)
        if panel_size:
            pack_panel(samples, panel_size, scratch)
        for start in range(begin, end, TILE_ROWS):
            count = _gather_ids(operands.sample_indices, columns, start, min(TILE_ROWS, end - start), scratch.row_ids)
            if should_prefetch:
                _prefetch_block(out, offsets, first, panel_size, start, count)
                _prefetch_block(out, offsets, start, count if is_square else 0, first, lane_count)
            fill_tile(operands.kernel, samples, panel_size, samples, count, scratch)
            for t in range(count if is_square else 0):
                store(out, item(offsets, start + t) + first, load(tile, t * lane_count))
            if operands.mirror or not is_square:
                _write_transposed(tile, panel_size, count, offsets, first, start, out)
        unpack_panel(samples, panel_size, scratch)
        chunk = claim_chunk(work_counters, 1)
    leave_pass(work_counters)


@nogil
def _subtract_linear(
    operands: ComputedOperands, targets: Array, rows: Array, weights: Array, out: Array, work_counters: Array
) -> None:
    """Compute `_subtract` for the linear kernel, through a weight vector that is reset to zero afterward."""
    samples = operands.samples
    sample_indices = operands.sample_indices
    vector = operands.scratch.weights
    first = enter_pass(work_counters, _LINEAR_CHUNK_SIZE)
    if first < len(targets):
        used_kahan = add_rows(samples, sample_indices, rows, weights, vector)
        while first < len(targets):
            for t in range(first, min(first + _LINEAR_CHUNK_SIZE, len(targets))):
                out[t] -= dot(samples, item(sample_indices, item(targets, t)), vector)
            first = claim_chunk(work_counters, _LINEAR_CHUNK_SIZE)
        for row in rows:
            start = samples.starts[sample_indices[row]]
            stop = samples.starts[sample_indices[row] + 1]
            for entry in range(start, stop):
                store(vector, item(samples.columns, entry) if samples.sparse else entry - start, 0.0)
            if used_kahan:
                for entry in range(start, stop):
                    column = item(samples.columns, entry) if samples.sparse else entry - start
                    store(vector, samples.width + column, 0.0)
    leave_pass(work_counters)


@nogil
def _subtract(
    operands: ComputedOperands, targets: Array, rows: Array, weights: Array, out: Array, work_counters: Array
) -> None:
    """Compute `out -= K[targets][:, rows] @ weights`, summing in the samples' dtype within a tile, then in float64."""
    samples = operands.samples
    scratch = operands.scratch
    tile = scratch.tile
    lane_count = count_lanes(scratch.tile)
    first = enter_pass(work_counters, lane_count)
    while first < len(targets):
        panel_size = _gather_ids(operands.sample_indices, targets, first, lane_count, scratch.lane_ids)
        pack_panel(samples, panel_size, scratch)
        for start in range(0, len(rows), TILE_ROWS):
            count = _gather_ids(operands.sample_indices, rows, start, TILE_ROWS, scratch.row_ids)
            fill_tile(operands.kernel, samples, panel_size, samples, count, scratch)
            sums = splat(tile, 0)
            for t in range(count):
                sums = fma(load(tile, t * lane_count), item(weights, start + t), sums)
            add_lanes(out, first, 0 - sums, panel_size, scratch.sums)
        unpack_panel(samples, panel_size, scratch)
        first = claim_chunk(work_counters, lane_count)
    leave_pass(work_counters)


COMPUTED_PASSES = Passes(write_rows=_write_rows, subtract=_subtract)
LINEAR_PASSES = Passes(write_rows=_write_rows, subtract=_subtract_linear)
