"""Nearest-center search and Lloyd's k-means. The results do not depend on thread count or batch size."""

import numpy as np
from scipy import sparse

from svmd_solver.data import Layout, Samples
from svmd_solver.kernels.functions import LINEAR, Kernel
from svmd_solver.kernels.panels import TILE_ROWS, Scratch, fill_tile, new_scratch, pack_panel, unpack_panel
from svmd_solver.runtime import Array, Matrix, nogil
from svmd_solver.runtime.simd import count_lanes, item, load, maximum, pad_to_vectors, splat, store, where_greater


@nogil
def _find_nearest(linear_kernel: Kernel, rows: Samples, centers: Samples, scratch: Scratch, out: Array) -> None:
    """Write the index of each row's nearest center, which is the center c that maximizes x.c - |c|^2 / 2."""
    tile = scratch.tile
    lane_count = count_lanes(tile)
    for first in range(0, len(rows.norms), lane_count):
        panel_size = min(lane_count, len(rows.norms) - first)
        for lane in range(panel_size):
            store(scratch.lane_ids, lane, first + lane)
        pack_panel(rows, panel_size, scratch)
        best = splat(tile, -np.inf)
        nearest = splat(tile, 0)
        for start in range(0, len(centers.norms), TILE_ROWS):
            count = min(TILE_ROWS, len(centers.norms) - start)
            for t in range(count):
                store(scratch.row_ids, t, start + t)
            fill_tile(linear_kernel, rows, panel_size, centers, count, scratch)
            for t in range(count):
                score = load(tile, t * lane_count) - item(centers.norms, start + t) / 2
                nearest = where_greater(score, best, start + t, nearest)
                best = maximum(score, best)
        store(out, first, nearest)
        unpack_panel(rows, panel_size, scratch)


def find_nearest_centers(rows: Samples, centers: Samples) -> Array:
    """Return the index of each row's nearest center. Both arguments must have the same layout and dtype."""
    out = np.empty(pad_to_vectors(len(rows.norms)), rows.values.dtype)
    _find_nearest(Kernel(LINEAR), rows, centers, new_scratch(rows), out)
    return out[: len(rows.norms)].astype(np.int64)


def fit_k_means(X: Matrix, layout: Layout, center_count: int, iteration_count: int, seed: int = 0) -> Matrix:
    """Return up to `center_count` centers, initialized from random rows, in X's format. Empty clusters are dropped."""
    row_count = X.shape[0]
    samples = layout.to_samples(X, np.float32)
    centers = X[np.sort(np.random.default_rng(seed).permutation(row_count)[:center_count])]
    for _ in range(iteration_count):
        labels = find_nearest_centers(samples, layout.to_samples(centers, np.float32))
        _, clusters, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        centers = sparse.csr_array(((1 / sizes[clusters]).astype(X.dtype), (clusters, np.arange(row_count)))) @ X
        if sparse.issparse(centers):
            centers.sort_indices()
    return centers
