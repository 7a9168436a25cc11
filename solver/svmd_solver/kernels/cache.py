"""Kernel matrices whose values are read from memory, and the choice of which values to cache."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from svmd_solver.kernels.matrix import (
    FLOPS_PER_NANOSECOND,
    READ_FLOPS,
    WRITE_FLOPS,
    CompiledKernelOps,
    CompiledMatrix,
    PassCost,
    Passes,
)
from svmd_solver.kernels.panels import TILE_ROWS
from svmd_solver.runtime import Array, ThreadPool, as_readonly, claim_chunk, enter_pass, leave_pass, nogil
from svmd_solver.runtime.simd import count_lanes, fma, item, load, pad_to_vectors, splat, store

_CHUNK_SIZE = 2048  # The number of targets that a thread claims at once: enough for hardware prefetching to work.
_ABSENT = -1
_EXPECTED_REUSES = 2  # The number of times that a cached value is assumed to be used.

# Caching whole rows is not worthwhile for cheaper values, because shrinking leaves most of each row unused.
_MIN_CACHED_FLOPS = 4.5 * FLOPS_PER_NANOSECOND
# How one problem uses its matrix, as measured on the benchmark datasets.
_USES_PER_VALUE = 4  # Uses of the kernel value between a row and a support vector.
_CALIBRATED_USES_PER_VALUE = 10  # The same, including the cross-validation folds for probability calibration.
_CACHED_ROWS_PER_SUPPORT_VECTOR = 1.3  # The solver also visits rows that do not become support vectors.
_PYTHON_OVERHEAD_FLOPS = 5e6 * FLOPS_PER_NANOSECOND  # Spent outside compiled code if rows are cached.
_SMALL_FIT_FLOPS = 5e6 * FLOPS_PER_NANOSECOND  # Below this, estimating the support vector count is not worthwhile.
_DEFAULT_SUPPORT_FRACTION = 0.4


class WorkloadEstimate(NamedTuple):
    """The problems that will be solved with one kernel."""

    problem_count: int
    mean_row_count: float  # Per problem.
    fit_count: int  # The number of consecutive fits of each problem, each with a new matrix.
    calibrated: bool
    estimate_support_count: Callable[[], float] | None  # Returns the approximate number of support vectors per problem.


class CachePolicy(Enum):
    """Which kernel values are kept in memory. The fitted model is the same with every policy."""

    NONE = auto()
    ROWS = auto()  # Each problem caches the rows whose beta changes.
    FULL = auto()  # The whole matrix is computed in advance, once for each pair of samples.


def choose_cache_policy(
    workload: WorkloadEstimate, sample_count: int, entry_flops: float, can_store_all: bool
) -> CachePolicy:
    """Return the policy with the lowest estimated cost, given that computing one value costs `entry_flops`."""
    solve_count = workload.problem_count * workload.fit_count
    full_flops = sample_count**2 * (entry_flops / 2 + WRITE_FLOPS)
    uses = _CALIBRATED_USES_PER_VALUE if workload.calibrated else _USES_PER_VALUE
    support_count = _DEFAULT_SUPPORT_FRACTION * workload.mean_row_count
    max_saving = solve_count * workload.mean_row_count**2 * uses * (entry_flops - READ_FLOPS) - full_flops
    if can_store_all and workload.estimate_support_count and min(max_saving, full_flops) > _SMALL_FIT_FLOPS:
        support_count = workload.estimate_support_count()
    value_count = solve_count * workload.mean_row_count * support_count
    read_flops = value_count * uses * READ_FLOPS
    costs = {CachePolicy.NONE: value_count * uses * entry_flops}
    if entry_flops > _MIN_CACHED_FLOPS:
        fill_flops = value_count * _CACHED_ROWS_PER_SUPPORT_VECTOR * (entry_flops + WRITE_FLOPS)
        costs[CachePolicy.ROWS] = fill_flops + read_flops + solve_count * _PYTHON_OVERHEAD_FLOPS
    if can_store_all:
        costs[CachePolicy.FULL] = full_flops + read_flops + _SMALL_FIT_FLOPS / 4
    return min(costs, key=costs.__getitem__)


class StoredOperands(NamedTuple):
    """One thread's inputs for reading kernel values that are precomputed or cached."""

    values: Array  # Flat and read-only.
    stride: int  # The length of a stored row: at least one vector.
    offsets: Array  # The index in `values` at which each row of the matrix starts.
    columns: Array  # The index of each column of the matrix within a stored row.
    sums: Array  # A thread-local buffer of one vector.


@nogil
def _write_rows(
    operands: StoredOperands, rows: Array, _: Array, offsets: Array, out: Array, work_counters: Array
) -> None:
    """Write `out[offsets[t] + c] = K[rows[t], rows[c]]`. It may write up to one vector past the end of each row."""
    values = operands.values
    columns = operands.columns
    lane_count = count_lanes(out)
    first = enter_pass(work_counters, TILE_ROWS)
    while first < len(rows):
        last = min(first + TILE_ROWS, len(rows))
        c = 0
        while c < len(rows):  # Columns are consecutive when the submatrix holds whole classes.
            column = item(columns, item(rows, c))
            span = 1
            while c + span < len(rows) and span < lane_count and item(columns, item(rows, c + span)) == column + span:
                span += 1
            copies_vector = span > 2 and column + lane_count <= operands.stride
            t = first
            while t < last:
                source = item(operands.offsets, item(rows, t)) + column
                target = item(offsets, t) + c
                if copies_vector:
                    store(out, target, load(values, source))
                else:
                    store(out, target, item(values, source))
                t += 1
            c += span if copies_vector else 1
        first = claim_chunk(work_counters, TILE_ROWS)
    leave_pass(work_counters)


@nogil
def _subtract(
    operands: StoredOperands, targets: Array, rows: Array, weights: Array, out: Array, work_counters: Array
) -> None:
    """Compute `out -= K[targets][:, rows] @ weights`, with the same rounding as a computed matrix."""
    values = operands.values
    columns = operands.columns
    lane_count = count_lanes(operands.values)
    first = enter_pass(work_counters, _CHUNK_SIZE)
    while first < len(targets):
        last = min(first + _CHUNK_SIZE, len(targets))
        for start in range(0, len(rows), TILE_ROWS):
            target = first
            while target < last:  # Sum one vector of adjacent columns, then update every target inside that window.
                window = min(item(columns, item(targets, target)), operands.stride - lane_count)
                sums = splat(values, 0)
                for t in range(start, min(start + TILE_ROWS, len(rows))):
                    sums = fma(load(values, item(operands.offsets, item(rows, t)) + window), item(weights, t), sums)
                store(operands.sums, 0, sums)
                while target < last:
                    lane = item(columns, item(targets, target)) - window
                    if not 0 <= lane < lane_count:
                        break
                    store(out, target, item(out, target) - item(operands.sums, lane))
                    target += 1
        first = claim_chunk(work_counters, _CHUNK_SIZE)
    leave_pass(work_counters)


def make_stored_matrix(
    values: Array, stride: int, offsets: Array, columns: Array, thread_pool: ThreadPool
) -> CompiledMatrix:
    """Return the matrix with `K[a, b] = values[offsets[a] + columns[b]]`."""
    values = as_readonly(values)

    def get_operands() -> StoredOperands:
        sums = np.empty(pad_to_vectors(1), values.dtype)
        return StoredOperands(values=values, stride=stride, offsets=offsets, columns=columns, sums=sums)

    passes = Passes(write_rows=_write_rows, subtract=_subtract)
    return CompiledMatrix(passes, get_operands, values.dtype.type, PassCost(entry_flops=READ_FLOPS), thread_pool)


class ClassBlock(NamedTuple):
    """The kernel values among the rows of one class, shared by all the one-vs-one problems that include the class.

    Several threads may fill a row concurrently. They write identical values, so no lock is needed.
    """

    values: Array  # (rows, rows)
    is_filled: Array  # (rows,)

    @staticmethod
    def allocate(size: int, dtype: type) -> ClassBlock:
        return ClassBlock(values=np.empty((size, size), dtype), is_filled=np.zeros(size, np.bool_))


class CachedMatrix:
    """A `KernelMatrix` with a least-recently-used cache, in `memory`, of whole rows of the `computed` matrix.

    If `blocks` is not empty, the matrix's rows are the rows of those classes, in the same order.
    """

    def __init__(self, computed: CompiledMatrix, size: int, memory: Array, blocks: Sequence[ClassBlock]) -> None:
        self.dtype = computed.dtype
        self.cost = computed.cost._replace(cached=True)
        self.thread_pool = computed.thread_pool
        self._computed = computed
        self._size = size
        self._stride = pad_to_vectors(size)
        self._memory = memory
        self._blocks = blocks
        self._offsets = np.full(size, _ABSENT)  # The index in `memory` at which each row starts.
        self._slot_rows = np.full(min(size, len(memory) // self._stride), _ABSENT)  # The row in each slot.
        self._last_used = np.zeros(len(self._slot_rows), np.int64)
        self._clock = 0
        self._stored = make_stored_matrix(memory, self._stride, self._offsets, np.arange(size), self.thread_pool)

    def compile_ops(self, with_squares: bool) -> CompiledKernelOps:
        return self._computed.compile_ops(with_squares)._replace(cost=self.cost)

    def _fill_slots(self, rows: Array, slots: Array) -> None:
        if not self._blocks:
            self._computed.write_rows(rows, np.arange(self._size), slots * self._stride, self._memory)
        by_slot = self._memory[: len(self._slot_rows) * self._stride].reshape(-1, self._stride)
        start = 0
        for block in self._blocks:
            stop = start + len(block.values)
            in_block = (start <= rows) & (rows < stop)
            is_filled = in_block & block.is_filled.take(rows - start, mode="clip")
            offsets = slots[~is_filled] * self._stride + start
            self._computed.write_rows(rows[~is_filled], np.arange(start, stop), offsets, self._memory)
            by_slot[slots[is_filled], start:stop] = block.values[rows[is_filled] - start]
            is_new = in_block & ~is_filled
            block.values[rows[is_new] - start] = by_slot[slots[is_new], start:stop]
            block.is_filled[rows[is_new] - start] = True
            start = stop

    def _load_rows(self, rows: Array) -> None:
        """Compute the given rows that are not cached, evicting the least recently used rows."""
        self._clock += 1
        offsets = self._offsets[rows]
        self._last_used[offsets[offsets != _ABSENT] // self._stride] = self._clock
        missing = rows[offsets == _ABSENT]
        if len(missing):
            slots = np.argsort(self._last_used, kind="stable")[: len(missing)]
            evicted = self._slot_rows[slots]
            self._offsets[evicted[evicted != _ABSENT]] = _ABSENT
            self._slot_rows[slots] = missing
            self._last_used[slots] = self._clock
            self._offsets[missing] = slots * self._stride
            self._fill_slots(missing, slots)

    def _should_cache(self, rows: Array, column_count: int) -> bool:
        """Return whether to cache the rows. After shrinking, computing only the required columns can be cheaper."""
        missing_count = np.count_nonzero(self._offsets[rows] == _ABSENT)
        is_cheaper = missing_count * self._size <= _EXPECTED_REUSES * len(rows) * column_count
        return bool(is_cheaper and len(rows) <= len(self._slot_rows))

    def _select_matrix(self, rows: Array, column_count: int) -> CompiledMatrix:
        """Return the matrix from which to read `column_count` columns of the rows, and cache them if worthwhile."""
        if not self._should_cache(rows, column_count):
            return self._computed
        self._load_rows(rows)
        return self._stored

    def write_square(self, rows: Array, offsets: Array, out: Array) -> None:
        self._select_matrix(rows, len(rows)).write_square(rows, offsets, out)

    def subtract(self, targets: Array, rows: Array, weights: Array, out: Array) -> None:
        self._select_matrix(rows, len(targets)).subtract(targets, rows, weights, out)
