"""Computes a kernel model's margins in one floating-point type.

`Evaluator` computes each kernel value once, for all problems. The values may be float32, but each margin is one float64
sum in support vector order. `LocalEvaluator` skips far support vectors, with the bound that `svmd_solver.kernels`
derives; which ones it skips depends only on the row. So a row's margins never depend on the batch that it is in.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from svmd_solver.data import Centering, Layout, Samples, choose_layout, make_dense_layout
from svmd_solver.kernels import (
    CELL_ROWS,
    MAX_QUERIES,
    MIN_LOCAL_ROWS,
    REGION_ROWS,
    TILE_ROWS,
    Kernel,
    Locality,
    QueryBuffer,
    Regions,
    Scratch,
    compute_cutoff_distance,
    estimate_entry_flops,
    fill_near_tile,
    fill_tile,
    find_locality,
    find_near_queries,
    guard_against_cancellation,
    is_distance_kernel,
    new_query_buffer,
    new_regions,
    new_scratch,
    pack_panel,
    pack_region,
    unpack_panel,
    write_by_column,
)
from svmd_solver.runtime import Array, Matrix, ThreadLocal, nogil
from svmd_solver.runtime.simd import (
    MAX_LANES,
    VECTOR_BYTES,
    allocate_aligned,
    count_lanes,
    fma,
    item,
    load,
    load_wide,
    reduce_sum,
    splat,
    store,
    widen,
)

MAX_TRUNCATION_ERROR = 1e-4  # The limit on the sum of the omitted terms of any margin.

MAX_SMALL_BATCH_ROWS = 6  # Up to this many rows are scored with the support vectors in the lanes. Measured.
_MAX_PACKED_SIZE_RATIO = 12  # Sparse vectors are packed too, if the dense form is at most this many times as large.


class FarVectors(NamedTuple):
    """Selects the vectors that a margin omits: those whose kernel value is below `negligible_value`."""

    locality: Locality
    negligible_value: float


@dataclass(frozen=True)
class SupportVectors:
    """A kernel model's vectors and coefficients, laid out for scoring in float64."""

    kernel: Kernel
    matrix: Matrix  # The model's vectors, unconverted.
    layout: Layout
    samples: Samples
    coefs: Matrix
    far: FarVectors | None = None

    @staticmethod
    def create(kernel: Kernel, matrix: Matrix, coefs: Matrix) -> SupportVectors:
        layout = choose_layout(matrix, Centering.DENSE_ROWS if is_distance_kernel(kernel.kind) else Centering.NONE)
        samples = layout.to_samples(matrix, np.float64)
        kernel = guard_against_cancellation(kernel, samples.norms)
        vectors = SupportVectors(kernel=kernel, matrix=matrix, layout=layout, samples=samples, coefs=coefs)
        if layout.used_columns is not None or coefs.nnz < MIN_LOCAL_ROWS * coefs.shape[0]:
            return vectors
        # The omitted terms sum to at most sum(|coefs|) * negligible_value, which is also kept under float32's rounding.
        max_error = min(MAX_TRUNCATION_ERROR, 2.0**-24 * vectors.compute_max_coef_norm())
        negligible_value = max_error / abs(coefs).sum(axis=1).max()
        # The cost per coefficient, given that all problems share each kernel value.
        exhaustive_cost = estimate_entry_flops(kernel, samples) / 2 * len(samples.norms) / coefs.nnz
        if locality := find_locality(kernel, samples, negligible_value, exhaustive_cost):
            layout = make_dense_layout(matrix)
            return replace(
                vectors,
                kernel=kernel._replace(differences=True),
                layout=layout,
                samples=layout.to_samples(matrix, np.float64),
                far=FarVectors(locality=locality, negligible_value=negligible_value),
            )
        return vectors

    def compute_max_coef_norm(self) -> float:
        """Compute the largest norm of any problem's coefficients."""
        return float(np.sqrt((self.coefs * self.coefs).sum(axis=1).max()))

    @property
    def max_norm(self) -> float:
        """The largest squared norm."""
        return float(self.samples.norms.max(initial=0))

    def compute_error_bound(self, coef_norm: float) -> float:
        """Bound a margin's float32 error, per unit of a row's `estimate_rounding_errors`.

        `coef_norm` is the norm of a problem's coefs. Errors measure 1 to 3 times 2^-24 of it, and more in long sums.
        """
        entries_per_vector = len(self.samples.values) / max(1, len(self.samples.norms))
        return 2.0**-20 * coef_norm * (1 + entries_per_vector / 256)


class TiledCoefs(NamedTuple):
    """The coefficients, grouped into one run for each tile of support vectors and each problem that uses it."""

    vectors: Array  # The vectors that have a coefficient, in tile order.
    problem_count: int
    tiles: Array  # (tiles + 1,) The index of each tile's first run.
    problems: Array  # (runs,)
    runs: Array  # (runs + 1,) The index of each run's first entry.
    tile_offsets: Array  # (entries,) The support vector's index in its tile.
    weights: Array  # (entries,)


def split_into_tiles(coefs: Matrix) -> TiledCoefs:
    entries = coefs.tocoo()
    problem_count = coefs.shape[0]
    is_used = np.bincount(entries.col, minlength=coefs.shape[1]) > 0
    vector_count = int(is_used.sum())
    tiles, offsets = np.divmod((is_used.cumsum() - 1)[entries.col], TILE_ROWS)
    short_tiles = tiles.astype(np.min_scalar_type(vector_count // TILE_ROWS))  # Short keys sort by radix.
    order = np.argsort(short_tiles, kind="stable")
    keys = (tiles * problem_count + entries.row)[order]
    runs = np.flatnonzero(np.diff(keys, prepend=-1))
    return TiledCoefs(
        vectors=np.flatnonzero(is_used),
        problem_count=problem_count,
        tiles=np.searchsorted(keys[runs] // problem_count, np.arange(-(-vector_count // TILE_ROWS) + 1)),
        problems=keys[runs] % problem_count,
        runs=np.append(runs, len(keys)),
        tile_offsets=offsets[order].astype(np.uint8),
        weights=entries.data[order],
    )


@nogil
def _score_large_batch(
    kernel: Kernel, queries: Samples, vectors: Samples, terms: TiledCoefs, scratch: Scratch, out: Array
) -> None:
    """Add the margins to `out`, with one query in each lane. `out` is (problems, rows), padded to whole vectors."""
    tile = scratch.tile
    lane_count = count_lanes(scratch.tile)
    row_count = len(queries.norms)
    for first in range(0, row_count, lane_count):
        panel_size = min(lane_count, row_count - first)
        for lane in range(panel_size):
            store(scratch.lane_ids, lane, first + lane)
        pack_panel(queries, panel_size, scratch)
        for tile_index in range(len(terms.tiles) - 1):
            count = min(TILE_ROWS, len(terms.vectors) - tile_index * TILE_ROWS)
            for t in range(count):
                store(scratch.row_ids, t, item(terms.vectors, tile_index * TILE_ROWS + t))
            fill_tile(kernel, queries, panel_size, vectors, count, scratch)
            for run in range(item(terms.tiles, tile_index), item(terms.tiles, tile_index + 1)):
                offset = item(terms.problems, run) * out.shape[1] + first
                sums = load_wide(out, offset, tile)
                for entry in range(item(terms.runs, run), item(terms.runs, run + 1)):
                    values = widen(load(tile, item(terms.tile_offsets, entry) * lane_count))
                    sums = fma(values, item(terms.weights, entry), sums)
                store(out, offset, sums)
        unpack_panel(queries, panel_size, scratch)


class _PackedVectors(NamedTuple):
    """The support vectors as panels with all their columns, and the coefficients in CSR form."""

    vectors: Samples
    panels: Array
    slots: Array  # Each column's offset in a panel.
    norms: Array
    starts: Array
    columns: Array
    weights: Array


@nogil
def _score_small_batch(
    kernel: Kernel, queries: Samples, packed: _PackedVectors, buffers: Scratch, values: Array, out: Array
) -> None:
    """Write the margins to `out`, with a support vector in each lane, so that one row leaves no lane idle."""
    lane_count = count_lanes(buffers.tile)
    row_count = len(queries.norms)
    padded_count = len(packed.norms)
    for t in range(row_count):
        store(buffers.row_ids, t, t)
    for first in range(0, padded_count, lane_count):
        scratch = Scratch(
            panel=packed.panels[first * queries.width :],
            norms=packed.norms[first:],
            tile=buffers.tile,
            sums=buffers.sums,
            lane_ids=buffers.lane_ids,
            lane_starts=buffers.lane_starts,
            row_ids=buffers.row_ids,
            slots=packed.slots,
            weights=buffers.weights,
        )
        panel_size = min(lane_count, len(packed.vectors.norms) - first)
        for lane in range(panel_size if kernel.differences and queries.sparse else 0):
            store(buffers.lane_ids, lane, first + lane)
        fill_tile(kernel, packed.vectors, panel_size, queries, row_count, scratch)
        for t in range(row_count):
            store(values, t * padded_count + first, load(buffers.tile, t * lane_count))
    for t in range(row_count):
        for problem in range(len(out)):
            total = 0.0
            for entry in range(item(packed.starts, problem), item(packed.starts, problem + 1)):
                value = item(values, t * padded_count + item(packed.columns, entry))
                total = fma(item(packed.weights, entry), value, total)
            store(out, problem * row_count + t, total)


class Evaluator:
    """Computes coefs @ k(vectors, queries), with kernel values in the float type of `vectors`."""

    def __init__(self, kernel: Kernel, vectors: Samples, coefs: Matrix, terms: TiledCoefs | None = None) -> None:
        self._kernel = kernel
        self._vectors = vectors
        self._coefs = coefs
        self._terms = terms or split_into_tiles(coefs)
        self._is_worth_packing = len(vectors.norms) * vectors.width <= _MAX_PACKED_SIZE_RATIO * len(vectors.values)
        self._scratch: ThreadLocal[Scratch] = ThreadLocal()

    @cached_property
    def _packed(self) -> _PackedVectors:
        vectors = self._vectors
        coefs = self._coefs
        dtype = self._vectors.values.dtype
        lane_count = VECTOR_BYTES // dtype.itemsize
        padding = -len(vectors.norms) % lane_count
        rows = np.pad(vectors.to_matrix().toarray() if vectors.sparse else vectors.to_matrix(), ((0, padding), (0, 0)))
        panels = allocate_aligned(rows.size, dtype)
        panels.reshape(-1, vectors.width, lane_count)[:] = rows.reshape(-1, lane_count, vectors.width).mT
        norms = np.pad(vectors.norms, (0, padding)).astype(dtype)
        return _PackedVectors(
            vectors=vectors,
            panels=panels,
            slots=np.arange(vectors.width, dtype=np.int32) * lane_count,
            norms=norms,
            starts=coefs.indptr.astype(np.int64),
            columns=coefs.indices.astype(np.int32),
            weights=coefs.data,
        )

    def __call__(self, queries: Samples, terms: TiledCoefs | None = None) -> Array:
        """Return margins of shape (problems, rows), for all problems or for those in `terms`."""
        row_count = len(queries.norms)
        scratch = self._scratch.value = new_scratch(queries, self._scratch.value)
        if row_count <= MAX_SMALL_BATCH_ROWS and self._is_worth_packing and terms is None:
            packed = self._packed
            out = np.empty((self._terms.problem_count, row_count))
            values = np.empty(row_count * len(packed.norms), packed.norms.dtype)
            _score_small_batch(self._kernel, queries, packed, scratch, values, out)
            return out
        terms = terms or self._terms
        out = np.zeros((terms.problem_count, -(-row_count // MAX_LANES) * MAX_LANES))
        _score_large_batch(self._kernel, queries, self._vectors, terms, scratch, out)
        return np.ascontiguousarray(out[:, :row_count])


class _RegionCoefs(NamedTuple):
    """Each problem's support vectors and coefficients, packed into regions."""

    regions: Regions
    problems: Array  # (regions,)
    sizes: Array  # (regions,) The number of vectors in each region.
    coefs: Array  # (regions, REGION_ROWS)


@nogil
def _pack_regions(vectors: Samples, vector_indices: Array, offsets: Array, terms: _RegionCoefs, staged: Array) -> None:
    for region in range(len(terms.sizes)):
        write_by_column(vectors, vector_indices[region], offsets[: terms.sizes[region]], staged)
        pack_region(terms.regions, region, staged, terms.sizes[region])


@nogil
def _score_near_vectors(
    kernel: Kernel,
    queries: Samples,
    rows: Array,
    terms: _RegionCoefs,
    query_buffer: QueryBuffer,
    sums: Array,
    out: Array,
) -> None:
    """Add the margins to `out`. `rows` is a range from 0, and `sums` has a vector of zeros for each buffered query."""
    tile = query_buffer.tile
    lane_count = count_lanes(tile)
    for offset in range(0, len(rows), MAX_QUERIES):
        count = min(MAX_QUERIES, len(rows) - offset)
        write_by_column(queries, rows, rows[offset : offset + count], query_buffer.by_column)
        for region in range(len(terms.sizes)):
            near_count = find_near_queries(terms.regions, region, query_buffer, count)
            for first in range(0, terms.sizes[region] if near_count else 0, lane_count):
                coefs = load(terms.coefs, region * REGION_ROWS + first)
                for start in range(0, item(query_buffer.cell_counts, first // CELL_ROWS), TILE_ROWS):
                    for t in range(fill_near_tile(kernel, terms.regions, region, first, query_buffer, start)):
                        index = item(query_buffer.tile_positions, t) * lane_count
                        store(sums, index, fma(load(tile, t * lane_count), coefs, load(sums, index)))
            for t in range(near_count):
                row = offset + item(query_buffer.near_queries, t)
                out[terms.problems[region], row] += reduce_sum(widen(load(sums, t * lane_count)))
                store(sums, t * lane_count, splat(sums, 0))


class LocalEvaluator:
    """Computes coefs @ k(vectors, queries) in `dtype`, without the terms of far vectors."""

    def __init__(self, vectors: SupportVectors, dtype: type) -> None:
        locality, negligible_value = cast(FarVectors, vectors.far)
        coefs = vectors.coefs
        samples = vectors.samples
        self._kernel = vectors.kernel
        self._cutoff_distance = compute_cutoff_distance(vectors.kernel, negligible_value)
        self._problem_count = coefs.shape[0]
        self._buffers: ThreadLocal[tuple[QueryBuffer, Array]] = ThreadLocal()

        ordered = coefs[:, locality.order].sorted_indices()
        counts = -(-np.diff(ordered.indptr) // REGION_ROWS)
        problems = np.repeat(np.arange(self._problem_count), counts)
        region_ranks = np.arange(len(problems)) - (counts.cumsum() - counts)[problems]  # Within the region's problem.
        starts = ordered.indptr[problems] + REGION_ROWS * region_ranks
        sizes = np.minimum(ordered.indptr[problems + 1] - starts, REGION_ROWS)
        offsets = np.arange(REGION_ROWS)
        entries = np.minimum(starts[:, None] + offsets, ordered.nnz - 1)
        self._terms = _RegionCoefs(
            regions=new_regions(entries.size, samples.width, dtype),
            problems=problems,
            sizes=sizes,
            coefs=np.where(offsets < sizes[:, None], ordered.data[entries], 0).astype(dtype),
        )
        staged = new_query_buffer(samples.width, dtype).staged
        _pack_regions(samples, locality.order[ordered.indices[entries]], offsets, self._terms, staged)

    def _create_buffers(self) -> tuple[QueryBuffer, Array]:
        regions = self._terms.regions
        query_buffer = new_query_buffer(regions.columns.shape[1], regions.panels.dtype.type)
        query_buffer.cutoff_distances[:] = self._cutoff_distance
        return query_buffer, allocate_aligned(MAX_QUERIES * MAX_LANES, regions.panels.dtype, np.zeros)

    def __call__(self, queries: Samples, terms: object = None) -> Array:
        """Return margins of shape (problems, rows), always for all problems."""
        rows = np.arange(len(queries.norms))
        out = np.zeros((self._problem_count, len(rows)))
        _score_near_vectors(self._kernel, queries, rows, self._terms, *self._buffers.get(self._create_buffers), out)
        return out
