"""Kernel values between a panel of samples and a few rows, computed in the L1 cache.

A panel holds one sample in each SIMD lane, with one vector per feature. It is packed just before use, which costs about
as much as evaluating a few rows and avoids a second copy of the data. A sparse panel holds only the features that its
samples use: `slots` maps each column to the offset of its vector, or of a vector of zeros.

A tile holds the results: one vector of kernel values for each of up to TILE_ROWS rows.
"""

from typing import Any, NamedTuple

import numpy as np

from svmd_solver.data import Samples
from svmd_solver.kernels.functions import (
    CANCELLATION_RATIO,
    TANIMOTO,
    Kernel,
    apply_kernel,
    compute_tanimoto,
    is_distance_kernel,
)
from svmd_solver.runtime import Array, inline_always, inner
from svmd_solver.runtime.simd import (
    HAS_LANE_POPCOUNT,
    MAX_LANES,
    MAX_POPCOUNT_WORDS,
    allocate_aligned,
    count_bits,
    count_lanes,
    fma,
    get_block_size,
    item,
    load,
    load_wide,
    maximum,
    reduce_max,
    splat,
    store,
    sum_byte_counts,
    transpose,
    widen,
)

TILE_ROWS = 48  # 12 KB of kernel values, and few enough terms to sum accurately in float32.
_UNROLLED_ROWS = 6  # The number of dense rows whose sums are kept in registers together.
ROW_ID_COUNT = TILE_ROWS + _UNROLLED_ROWS  # The unrolled loops write a few ids past the end of a tile.


class Scratch(NamedTuple):
    """One thread's buffers for computing tiles."""

    panel: Array  # (features + 1) vectors.
    norms: Array  # One vector: the squared norms of the panel's samples.
    tile: Array  # TILE_ROWS vectors.
    sums: Array  # One vector.
    lane_ids: Array  # The indices of the panel's samples.
    lane_starts: Array  # The index at which the values of each of those samples start.
    row_ids: Array  # The indices of the tile's rows.
    slots: Array  # (width,) int32, all zero between panels.
    weights: Array  # (2 * width,) float64, all zero between passes: the linear kernel's weight vector for `add_rows`.


def new_scratch(samples: Samples, existing: Scratch | None = None) -> Scratch:
    """Return buffers that are large enough for any panel of `samples`, reusing `existing` if it is."""
    dtype = samples.values.dtype
    width = samples.width
    feature_count = min(width, len(samples.values)) if samples.sparse else width
    if existing is not None and len(existing.panel) > feature_count * MAX_LANES:
        return existing
    vectors = allocate_aligned((feature_count + 3 + TILE_ROWS) * MAX_LANES, dtype)
    tile_end = TILE_ROWS * MAX_LANES
    return Scratch(
        tile=vectors[:tile_end],
        sums=vectors[tile_end : tile_end + MAX_LANES],
        norms=vectors[tile_end + MAX_LANES : tile_end + 2 * MAX_LANES],
        panel=vectors[tile_end + 2 * MAX_LANES :],
        lane_ids=np.zeros(MAX_LANES, np.int64),
        lane_starts=np.zeros(MAX_LANES, np.int64),
        row_ids=np.zeros(ROW_ID_COUNT, np.int64),
        slots=np.zeros(width, np.int32),
        weights=np.zeros(2 * width),
    )


@inner
def add_lanes(out: Array, offset: int, vector: Any, count: int, buffer: Array) -> None:
    """Add the first `count` lanes of `vector` to float64 `out` at `offset`. `buffer` holds one vector of its dtype."""
    if count == count_lanes(buffer):
        store(out, offset, load_wide(out, offset, buffer) + widen(vector))
    else:
        store(buffer, 0, vector)
        for lane in range(count):
            store(out, offset + lane, item(out, offset + lane) + item(buffer, lane))


@inner
def pack_panel(samples: Samples, count: int, scratch: Scratch) -> None:
    """Pack the first `count` samples in `scratch.lane_ids`, padded with zeros. Call `unpack_panel` after use."""
    panel = scratch.panel
    slots = scratch.slots
    lane_count = count_lanes(scratch.panel)
    zero = splat(panel, 0)
    next_slot = lane_count
    store(scratch.norms, 0, zero)
    store(panel, 0, zero)
    if count < lane_count and not samples.sparse:
        for column in range(samples.width):
            store(panel, column * lane_count, zero)
    block_size = get_block_size(panel)
    starts = scratch.lane_starts
    # The number of lanes that are copied by transposing whole blocks.
    block_lanes = 0 if samples.sparse or samples.width < block_size else count // block_size * block_size
    for lane in range(count):
        row = item(scratch.lane_ids, lane)
        start = item(samples.starts, row)
        stop = item(samples.starts, row + 1)
        store(scratch.norms, lane, item(samples.norms, row))
        if samples.sparse:
            for entry in range(start, stop):
                column = item(samples.columns, entry)
                if item(slots, column) == 0:
                    store(slots, column, next_slot)
                    store(panel, next_slot, zero)
                    next_slot += lane_count
                store(panel, item(slots, column) + lane, item(samples.values, entry))
        elif lane < block_lanes:
            store(starts, lane, start)
        else:
            offset = lane
            while start < stop:  # LLVM would compile a `for` loop to slow scatter instructions.
                store(panel, offset, item(samples.values, start))
                start = start + 1
                offset = offset + lane_count
    for lane in range(0, block_lanes, block_size):
        for column in range(0, samples.width, block_size):
            first = min(column, samples.width - block_size)
            transpose(samples.values, (first, starts, lane), panel, (first * lane_count + lane, lane_count))


@inner
def unpack_panel(samples: Samples, count: int, scratch: Scratch) -> None:
    """Reset `scratch.slots` to zero."""
    if samples.sparse:
        for lane in range(count):
            row = item(scratch.lane_ids, lane)
            for entry in range(item(samples.starts, row), item(samples.starts, row + 1)):
                store(scratch.slots, item(samples.columns, entry), 0)


@inline_always
def _add_bit_counts(sums: Any, x: Array, width: int, words: int, starts: Any, panel: Array, use_xor: bool) -> Any:
    """Add to the sums of six rows the number of bits in each row's AND, or with `use_xor` its XOR, with the panel."""
    s0, s1, s2, s3, s4, s5 = sums
    r0, r1, r2, r3, r4, r5 = starts
    for first in range(width - words, width, MAX_POPCOUNT_WORDS):
        zero = splat(panel, 0)
        c0, c1, c2, c3, c4, c5 = sums if HAS_LANE_POPCOUNT else (zero, zero, zero, zero, zero, zero)
        for k in range(first, min(first + MAX_POPCOUNT_WORDS, width)):
            p = load(panel, k * count_lanes(panel))
            c0, c1 = count_bits(c0, p, item(x, r0 + k), use_xor), count_bits(c1, p, item(x, r1 + k), use_xor)
            c2, c3 = count_bits(c2, p, item(x, r2 + k), use_xor), count_bits(c3, p, item(x, r3 + k), use_xor)
            c4, c5 = count_bits(c4, p, item(x, r4 + k), use_xor), count_bits(c5, p, item(x, r5 + k), use_xor)
        if HAS_LANE_POPCOUNT:  # A second set of sums would not fit in the registers.
            return c0, c1, c2, c3, c4, c5
        s0, s1, s2 = s0 + sum_byte_counts(c0), s1 + sum_byte_counts(c1), s2 + sum_byte_counts(c2)
        s3, s4, s5 = s3 + sum_byte_counts(c3), s4 + sum_byte_counts(c4), s5 + sum_byte_counts(c5)
    return s0, s1, s2, s3, s4, s5


@inner
def fill_dense_tile(
    x: Array, width: int, words: int, count: int, panel: Array, ids: Array, tile: Array, differences: bool
) -> None:
    """Write each row's dot products with the panel to the tile, or with `differences` its squared distances.

    `x`, `width` and `words` are the `values`, `width` and `word_count` of dense `Samples`. The loop is unrolled by hand
    over six rows, r0 to r5, so that their sums, s0 to s5, stay in registers.
    """
    step = count_lanes(panel)
    numeric_count = width - words
    for padding in range(count, count + _UNROLLED_ROWS):
        ids[padding] = ids[0]
    for t in range(0, count, _UNROLLED_ROWS):
        r0, r1, r2 = item(ids, t) * width, item(ids, t + 1) * width, item(ids, t + 2) * width
        r3, r4, r5 = item(ids, t + 3) * width, item(ids, t + 4) * width, item(ids, t + 5) * width
        s0 = s1 = s2 = s3 = s4 = s5 = splat(panel, 0)
        if differences:
            for k in range(numeric_count):
                p = load(panel, k * step)
                d0, d1, d2 = p - item(x, r0 + k), p - item(x, r1 + k), p - item(x, r2 + k)
                s0, s1, s2 = fma(d0, d0, s0), fma(d1, d1, s1), fma(d2, d2, s2)
                d3, d4, d5 = p - item(x, r3 + k), p - item(x, r4 + k), p - item(x, r5 + k)
                s3, s4, s5 = fma(d3, d3, s3), fma(d4, d4, s4), fma(d5, d5, s5)
            s0, s1, s2, s3, s4, s5 = _add_bit_counts(
                (s0, s1, s2, s3, s4, s5), x, width, words, (r0, r1, r2, r3, r4, r5), panel, True
            )
        else:
            for k in range(numeric_count):
                p = load(panel, k * step)
                s0, s1, s2 = fma(p, item(x, r0 + k), s0), fma(p, item(x, r1 + k), s1), fma(p, item(x, r2 + k), s2)
                s3, s4, s5 = fma(p, item(x, r3 + k), s3), fma(p, item(x, r4 + k), s4), fma(p, item(x, r5 + k), s5)
            s0, s1, s2, s3, s4, s5 = _add_bit_counts(
                (s0, s1, s2, s3, s4, s5), x, width, words, (r0, r1, r2, r3, r4, r5), panel, False
            )
        store(tile, t * step, s0)
        store(tile, (t + 1) * step, s1)
        store(tile, (t + 2) * step, s2)
        store(tile, (t + 3) * step, s3)
        store(tile, (t + 4) * step, s4)
        store(tile, (t + 5) * step, s5)


@inner
def _fill_sparse_tile(rows: Samples, count: int, panel: Array, ids: Array, tile: Array, slots: Array) -> None:
    """Write each row's dot products with the panel to the tile."""
    lane_count = count_lanes(panel)
    x = rows.values
    columns = rows.columns
    store(ids, count, item(ids, count - 1))
    for t in range(0, count, 2):  # Two rows are interleaved to hide the latency of the multiply-adds.
        a = item(rows.starts, item(ids, t))
        a_stop = item(rows.starts, item(ids, t) + 1)
        b = item(rows.starts, item(ids, t + 1))
        b_stop = item(rows.starts, item(ids, t + 1) + 1)
        a_sums = b_sums = splat(panel, 0)
        for _ in range(min(a_stop - a, b_stop - b)):
            a_sums = fma(load(panel, item(slots, item(columns, a))), item(x, a), a_sums)
            b_sums = fma(load(panel, item(slots, item(columns, b))), item(x, b), b_sums)
            a = a + 1
            b = b + 1
        is_b_longer = int(b < b_stop)
        store(tile, (t + 1 - is_b_longer) * lane_count, a_sums if is_b_longer else b_sums)
        sums = b_sums if is_b_longer else a_sums
        for entry in range(b if is_b_longer else a, b_stop if is_b_longer else a_stop):
            sums = fma(load(panel, item(slots, item(columns, entry))), item(x, entry), sums)
        store(tile, (t + is_b_longer) * lane_count, sums)


@inner
def _compute_sparse_distance(left: Samples, a: int, right: Samples, b: int) -> float:
    """Return the squared distance between two sparse rows, computed from their differences."""
    i = left.starts[a]
    i_stop = left.starts[a + 1]
    j = right.starts[b]
    j_stop = right.starts[b + 1]
    distance = 0.0
    while i < i_stop or j < j_stop:
        left_column = item(left.columns, i) if i < i_stop else left.width
        right_column = item(right.columns, j) if j < j_stop else left.width
        x = item(left.values, i) if left_column <= right_column else 0.0
        y = item(right.values, j) if right_column <= left_column else 0.0
        distance += (x - y) * (x - y)
        i = i + (left_column <= right_column)
        j = j + (right_column <= left_column)
    return distance


@inner
def fill_tile(kernel: Kernel, packed: Samples, panel_size: int, rows: Samples, count: int, scratch: Scratch) -> None:
    """Write the kernel values between the panel and the first `count` rows in `scratch.row_ids` to the tile.

    The panel holds `panel_size` samples of `packed`.
    """
    tile = scratch.tile
    ids = scratch.row_ids
    step = count_lanes(scratch.tile)
    if rows.sparse:
        _fill_sparse_tile(rows, count, scratch.panel, ids, tile, scratch.slots)
    else:
        fill_dense_tile(rows.values, rows.width, rows.word_count, count, scratch.panel, ids, tile, kernel.differences)
    if is_distance_kernel(kernel.kind) and (rows.sparse or not kernel.differences):
        for t in range(count):
            norms = load(scratch.norms, 0) + item(rows.norms, item(ids, t))
            distances = maximum(fma(load(tile, t * step), -2, norms), 0)
            store(tile, t * step, distances)
            if kernel.differences and reduce_max(norms * CANCELLATION_RATIO - distances) > 0:
                for lane in range(panel_size):
                    if tile[t * step + lane] < CANCELLATION_RATIO * (scratch.norms[lane] + rows.norms[ids[t]]):
                        tile[t * step + lane] = _compute_sparse_distance(packed, scratch.lane_ids[lane], rows, ids[t])
    if kernel.kind == TANIMOTO:
        for t in range(count):
            norms = load(scratch.norms, 0) + item(rows.norms, item(ids, t))
            store(tile, t * step, compute_tanimoto(load(tile, t * step), norms))
    else:
        apply_kernel(kernel, tile, count)
