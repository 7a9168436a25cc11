"""The kernel of one fit, which creates the matrices for each batch of problems and decides which values to cache."""

import threading
import time
from typing import Any, NamedTuple, Protocol

import numpy as np

from svmd_solver.data import Samples, plan_bit_packing, to_float32
from svmd_solver.kernels.cache import (
    CachedMatrix,
    CachePolicy,
    ClassBlock,
    WorkloadEstimate,
    choose_cache_policy,
    make_stored_matrix,
)
from svmd_solver.kernels.functions import (
    LINEAR,
    Kernel,
    choose_working_dtype,
    estimate_rounding_errors,
    guard_against_cancellation,
)
from svmd_solver.kernels.locality import Locality, find_locality, make_local_matrix
from svmd_solver.kernels.matrix import (
    COMPUTED_PASSES,
    FLOPS_PER_NANOSECOND,
    LINEAR_PASSES,
    MIRROR_FLOPS,
    CompiledMatrix,
    ComputedOperands,
    KernelMatrix,
    PassCost,
    estimate_entry_flops,
)
from svmd_solver.kernels.panels import new_scratch
from svmd_solver.kernels.regions import QueryBuffer
from svmd_solver.runtime import Array, ThreadLocal, ThreadPool
from svmd_solver.runtime.simd import allocate_aligned, pad_to_vectors

# The fraction of `tol` below which a float32 pass may omit a term. The result is still verified in float64.
_NEGLIGIBLE_FRACTION = 1e-4
_TYPICAL_BETA_CHANGE = 1.0
_MIN_FLOPS_PER_SECOND = 0.4e9 * FLOPS_PER_NANOSECOND  # A conservative estimate for one core.


class BatchKernel(NamedTuple):
    """The kernel over the rows of one batch of problems."""

    working: KernelMatrix  # The matrix that the solver iterates on, in float32 if that is precise enough.
    exact: KernelMatrix  # The float64 matrix that verifies the solution. It may be the same object as `working`.
    errors: Array  # The rounding error of each row's kernel values, in machine epsilons.
    sample_indices: Array  # The sample index of each row.
    entry_flops: float  # The cost of computing one value, whether or not it is cached.
    linear_samples: Samples | None  # The samples if the kernel is linear, and otherwise None.


class KernelSource(Protocol):
    """The kernel over all the samples of a fit."""

    caches_rows: bool  # Whether each problem has a row cache, in which case a batch should hold only one problem.

    def make_batch_kernel(self, sample_indices: Array) -> BatchKernel:
        """Return the kernel whose row t is the sample `sample_indices[t]`."""


class PrecomputedSource:
    """A kernel matrix supplied by the caller. Sample t is row and column `rows[t]` of `values`."""

    caches_rows = False

    def __init__(self, values: Array, rows: Array, thread_pool: ThreadPool) -> None:
        self._errors = np.abs(values.diagonal()[rows]).astype(np.float64)
        self._rows = rows
        self._thread_pool = thread_pool
        self._stride = max(len(values), pad_to_vectors(1))
        if self._stride > len(values):
            values = np.pad(values, ((0, 0), (0, self._stride - len(values))))
        self._values = values.astype(np.float64, copy=False).ravel()

    def make_batch_kernel(self, sample_indices: Array) -> BatchKernel:
        rows = self._rows[sample_indices]
        matrix = make_stored_matrix(self._values, self._stride, rows * self._stride, rows, self._thread_pool)
        return BatchKernel(
            working=matrix,
            exact=matrix,
            errors=self._errors[sample_indices],
            sample_indices=sample_indices,
            entry_flops=0.0,
            linear_samples=None,
        )


class ComputingSource:
    """A kernel computed from float64 samples, with a cache that `concurrent_problems` problems share."""

    def __init__(
        self,
        kernel: Kernel,
        samples: Samples,
        thread_pool: ThreadPool,
        cache_bytes: int = 0,
        concurrent_problems: int = 1,
    ) -> None:
        self._kernel = kernel = guard_against_cancellation(kernel, samples.norms)
        self._thread_pool = thread_pool
        self._cache_bytes = cache_bytes
        self._concurrent_problems = concurrent_problems
        self._errors = estimate_rounding_errors(kernel, samples.norms, samples.sparse, samples.norms.max())
        self._working_dtype = choose_working_dtype(kernel, samples.norms, samples.sparse)
        self._samples: dict[type, Samples] = {np.float64: samples}
        if self._working_dtype is np.float32:
            self._samples[np.float32] = to_float32(samples, plan_bit_packing(samples))
        self._entry_flops_by_dtype = {
            dtype: estimate_entry_flops(kernel, rows) for dtype, rows in self._samples.items()
        }
        self._entry_flops = self._entry_flops_by_dtype[self._working_dtype]
        self.caches_rows = False
        self._classes: Array | None = None  # The class of each sample, if one-vs-one problems share class blocks.
        self._blocks: dict[int, ClassBlock] = {}
        self._buffers = threading.local()  # Each thread's row cache, and its `Scratch` for each dtype.
        self._full_matrix: Array | None = None
        self._locality: Locality | None = None
        self._negligible_term = 0.0
        self._query_buffers: dict[type, ThreadLocal[QueryBuffer]] = {
            np.float32: ThreadLocal(),
            np.float64: ThreadLocal(),
        }

    def skip_far_rows(self, tol: float) -> Array | None:
        """Skip pairs of distant rows if that is faster, and if so return the order that sample indices must follow."""
        self._negligible_term = _NEGLIGIBLE_FRACTION * tol
        negligible_value = self._negligible_term / _TYPICAL_BETA_CHANGE
        self._locality = find_locality(self._kernel, self._samples[np.float64], negligible_value, self._entry_flops)
        return self._locality.order if self._locality else None

    def _make_computed(self, sample_indices: Array, dtype: type) -> CompiledMatrix:
        samples = self._samples[dtype]
        entry_flops = self._entry_flops_by_dtype[dtype]

        def get_operands() -> ComputedOperands:
            scratch_by_dtype: dict[Any, Any] = vars(self._buffers)
            if dtype not in scratch_by_dtype:
                scratch_by_dtype[dtype] = new_scratch(samples)
            return ComputedOperands(
                kernel=self._kernel,
                samples=samples,
                sample_indices=sample_indices,
                mirror=entry_flops > MIRROR_FLOPS,
                scratch=scratch_by_dtype[dtype],
            )

        cost = PassCost(entry_flops=entry_flops, linear=self._kernel.kind == LINEAR)
        passes = LINEAR_PASSES if cost.linear else COMPUTED_PASSES
        return CompiledMatrix(passes, get_operands, dtype, cost, self._thread_pool)

    def configure_cache(self, workload: WorkloadEstimate, classes: Array | None) -> None:
        """Choose and set up the cache. `classes` has each sample's class if the problems are multiclass one-vs-one."""
        if self._kernel.kind == LINEAR or self._locality:
            return
        size = len(self._errors)
        itemsize = np.dtype(self._working_dtype).itemsize
        # Computing the full matrix cannot be interrupted, and skipping it does not change the model.
        seconds = self._entry_flops * size * size / 2 / (_MIN_FLOPS_PER_SECOND * self._thread_pool.size)
        has_memory = size * pad_to_vectors(size) * itemsize <= self._cache_bytes
        has_time = time.time() + seconds < self._thread_pool.deadline
        policy = choose_cache_policy(workload, size, self._entry_flops, has_memory and has_time)
        self.caches_rows = policy is CachePolicy.ROWS
        if policy is CachePolicy.FULL:
            self._compute_full_matrix(size)
        elif self.caches_rows and classes is not None:
            block_bytes = int(np.square(np.bincount(classes)).sum()) * itemsize
            if block_bytes < self._cache_bytes / 2:
                self._classes = classes
                self._cache_bytes -= block_bytes

    def _compute_full_matrix(self, size: int) -> None:
        stride = pad_to_vectors(size)
        rows = np.arange(size)
        self._full_matrix = allocate_aligned(size * stride, self._working_dtype)
        self._make_computed(rows, self._working_dtype).write_square(rows, rows * stride, self._full_matrix)
        self._full_matrix.reshape(size, stride)[:, size:] = 0

    def _make_cached(self, computed: CompiledMatrix, sample_indices: Array) -> CachedMatrix:
        size = len(sample_indices)
        capacity = self._cache_bytes // self._concurrent_problems // np.dtype(self._working_dtype).itemsize
        value_count = min(capacity, size * pad_to_vectors(size))
        if len(getattr(self._buffers, "cache", ())) <= value_count:
            self._buffers.cache = allocate_aligned(value_count + 1, self._working_dtype)
        blocks = []
        if self._classes is not None:
            classes, row_counts = np.unique(self._classes[sample_indices], return_counts=True)
            for class_index, row_count in zip(classes, row_counts, strict=True):
                blocks.append(self._blocks.setdefault(class_index, ClassBlock.allocate(row_count, self._working_dtype)))
        return CachedMatrix(computed, size, self._buffers.cache, blocks)

    def _make_local(self, sample_indices: Array, dtype: type, locality: Locality) -> CompiledMatrix:
        computed = self._make_computed(sample_indices, dtype)
        cost = computed.cost._replace(
            flop_fraction=locality.entry_flops / self._entry_flops,
            negligible_term=self._negligible_term if dtype is np.float32 else 0.0,
            skips_far_rows=True,
        )
        return make_local_matrix(computed, self._samples[np.float64], cost, self._query_buffers[dtype])

    def make_batch_kernel(self, sample_indices: Array) -> BatchKernel:
        float64_matrix = self._make_computed(sample_indices, np.float64)
        exact: KernelMatrix = float64_matrix
        working: KernelMatrix
        if self._locality is not None:
            working = exact = self._make_local(sample_indices, np.float64, self._locality)
            if self._working_dtype is np.float32:
                working = self._make_local(sample_indices, np.float32, self._locality)
        elif self._full_matrix is not None:
            stride = pad_to_vectors(len(self._errors))
            offsets = sample_indices * stride
            working = make_stored_matrix(self._full_matrix, stride, offsets, sample_indices, self._thread_pool)
        elif self._working_dtype is np.float64:
            working = exact = self._make_cached(float64_matrix, sample_indices) if self.caches_rows else float64_matrix
        else:
            float32_matrix = self._make_computed(sample_indices, np.float32)
            working = self._make_cached(float32_matrix, sample_indices) if self.caches_rows else float32_matrix
        return BatchKernel(
            working=working,
            exact=exact,
            errors=self._errors[sample_indices],
            sample_indices=sample_indices,
            entry_flops=self._entry_flops,
            linear_samples=self._samples[np.float64] if self._kernel.kind == LINEAR else None,
        )
