"""The backends that solve a `Formulation` by SMO, on computed or precomputed kernel values."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import sparse

from svmd_solver.data import (
    KAHAN_THRESHOLD,
    Centering,
    Layout,
    Samples,
    choose_layout,
    combine_rows_compensated,
    compute_entry_variance,
    compute_mean_column_variance,
    find_first_duplicates,
    remap_columns,
)
from svmd_solver.kernels import (
    LINEAR,
    MIN_LOCAL_ROWS,
    PRECOMPUTED,
    ComputingSource,
    Kernel,
    KernelSource,
    PrecomputedSource,
    WorkloadEstimate,
    get_allowed_centering,
    is_distance_kernel,
)
from svmd_solver.models import MARGIN_ERROR, REST, ClassPair
from svmd_solver.options import Options
from svmd_solver.runtime import Array, Matrix, ThreadPool, compute_cache_bytes
from svmd_solver.solvers import Batch, DualProblems, StoppingRule, solve_dual
from svmd_solver.training.backend import BatchSolution, MergedDual, ModelParameters, Solve, TrainingBackend
from svmd_solver.training.decomposition import PreparedData, ProblemBatch, compute_costs, estimate_row_fraction
from svmd_solver.training.formulations import Formulation

_PROBED_PAIRS = 4
_PROBED_ROWS = 160  # Per pair.
_PROBE_STOP = StoppingRule(tol=0.1, max_steps=4.0 * _PROBED_ROWS, report_gap=lambda gap: None, approximate=True)
# The support vector count grows as a power of the row count, from this exponent up to 1 if all rows are vectors.
_MIN_GROWTH_EXPONENT = 0.25

# Sparse weights are kept at up to this many times the size of the support vectors. They score much faster, and
# their size is estimated as if no two vectors shared a column.
MAX_SPARSE_WEIGHTS_RATIO = 4
_MAX_OFFSET_ERROR = MARGIN_ERROR / 10  # The largest error that the features' offsets may add to a margin.

_ROW_BYTES = 500  # The memory for each row, here and in the solver.


def _sample_pair_rows(codes: Array, pair: ClassPair) -> Array:
    rows = np.arange(len(codes)) if pair[1] == REST else np.flatnonzero((codes == pair[0]) | (codes == pair[1]))
    return rows[:: -(-len(rows) // _PROBED_ROWS)]


def _estimate_support_count(
    source: KernelSource, codes: Array, pairs: Sequence[ClassPair], row_count: float, C: float
) -> float:
    """Estimate the support vector count of a problem with `row_count` rows, from rough fits to a few pairs' samples."""
    probed_pairs = [pairs[index] for index in np.random.default_rng(0).permutation(len(pairs))[:_PROBED_PAIRS]]
    rows_by_pair = [_sample_pair_rows(codes, pair) for pair in probed_pairs]
    rows = np.concatenate(rows_by_pair)
    batch = Batch.from_sizes([len(pair_rows) for pair_rows in rows_by_pair])
    signs = np.where(codes[rows] == batch.repeat(np.array(probed_pairs)[:, 0]), 1.0, -1.0)
    problems = DualProblems.from_signed_bounds(batch, targets=signs, bounds=C * signs)
    solution = solve_dual(problems, source.make_batch_kernel(rows), _PROBE_STOP)
    support_fraction = float(np.mean(solution.iterate.beta != 0))
    sample_size = len(rows) / len(probed_pairs)
    exponent = _MIN_GROWTH_EXPONENT + (1 - _MIN_GROWTH_EXPONENT) * support_fraction
    return float(support_fraction * sample_size * (row_count / sample_size) ** exponent)


def _compute_weights(samples: Samples, dual: MergedDual) -> Matrix:
    """Compute each problem's weight vector, in the layout of `samples`."""
    beta = dual.beta
    weights = beta @ samples.to_matrix()[dual.vector_rows]
    for problem in np.flatnonzero(abs(beta) @ samples.norms[dual.vector_rows] > KAHAN_THRESHOLD):
        segment = slice(beta.indptr[problem], beta.indptr[problem + 1])
        vector = combine_rows_compensated(samples, dual.vector_rows[beta.indices[segment]], beta.data[segment])
        if samples.sparse:
            entries = slice(weights.indptr[problem], weights.indptr[problem + 1])
            weights.data[entries] = vector[weights.indices[entries]]
        else:
            weights[problem] = vector
    return weights


def _should_use_weights(samples: Samples, center: Array, dual: MergedDual) -> bool:
    """Return whether weight vectors are smaller than support vectors, or are the only accurate form."""
    lengths = np.diff(samples.starts)[dual.vector_rows]
    weights_size = np.minimum(abs(dual.beta).sign() @ lengths, samples.width).sum()
    vectors_size = lengths.sum() + dual.beta.nnz
    if weights_size <= vectors_size * (MAX_SPARSE_WEIGHTS_RATIO if samples.sparse else 1):
        return True
    # Each vector's product with a row that lies near the center rounds on its own, and these errors add in squares.
    squares = dual.beta.power(2) @ samples.norms[dual.vector_rows]
    error = np.finfo(float).eps * np.sqrt(squares.max()) * np.linalg.norm(center)
    return bool(error > _MAX_OFFSET_ERROR)


def _multiply(rows: Matrix, vector: Array) -> Array:
    """Compute rows @ vector without BLAS, whose rounding depends on its thread count."""
    return rows @ vector if sparse.issparse(rows) else (rows * vector).sum(axis=1)


def _to_linear_form(parameters: ModelParameters, dual: MergedDual, samples: Samples, layout: Layout) -> ModelParameters:
    """Convert a linear kernel's model to the smaller of weight vectors and support vectors, for uncentered rows."""
    width = dual.vectors.shape[1]
    if _should_use_weights(samples, layout.center, dual):
        weights = _compute_weights(samples, dual)
        intercepts = parameters.intercepts - _multiply(weights, layout.center)
        return parameters._replace(vectors=layout.restore_columns(weights, width), coefs=None, intercepts=intercepts)
    if layout.center.any():
        # Beta sums to zero, so centered vectors give the same weights, and no product holds an offset's square.
        vectors = samples.to_matrix()[dual.vector_rows]
        intercepts = parameters.intercepts - dual.beta @ _multiply(vectors, layout.center)
        return parameters._replace(vectors=layout.restore_columns(vectors, width), intercepts=intercepts)
    return parameters


def resolve_kernel(options: Options, samples: Samples, layout: Layout, width: int, is_table: bool) -> Kernel:
    """Create the kernel, with gamma resolved for these rows."""
    if options.gamma != "scale":
        variance = 1.0
    elif is_table and is_distance_kernel(options.family.kind):  # Offsets change no distance.
        variance = compute_mean_column_variance(samples, width)
    else:
        variance = compute_entry_variance(samples, layout.center, width)
    return options.create_kernel(width, variance)


class _DualBackend(TrainingBackend):
    """The base class of the backends that solve a dual problem."""

    first_duplicates: Array

    def __init__(
        self,
        formulation: Formulation,
        prepared: PreparedData,
        kernel: Kernel,
        source: KernelSource,
        first_duplicates: Array,
    ) -> None:
        self._formulation = formulation
        self._prepared = prepared
        self._kernel = kernel
        self._source = source
        self.first_duplicates = first_duplicates
        self.supports_batches = not source.caches_rows

    def create_solver(self, problems: ProblemBatch) -> Solve:
        formulation = self._formulation
        kernel = self._source.make_batch_kernel(np.concatenate([problems.rows] * formulation.variables_per_row))

        def solve(costs: Array, start: BatchSolution | None, stop: StoppingRule) -> BatchSolution:
            duals = formulation.create_duals(problems, costs, kernel)
            solution = formulation.solve(duals, kernel, start.iterate if start else None, stop)
            return formulation.extract_solution(problems, duals, solution)

        return solve

    def get_fold_tolerance(self, tol: float) -> float:
        return super().get_fold_tolerance(tol) if self._formulation.allows_looser_fold_tol else tol

    def _create_merged_dual(self, solution: BatchSolution, C: float) -> MergedDual:
        prepared = self._prepared
        is_support = np.bincount(solution.indices, minlength=len(prepared.rows)) > 0
        vector_rows = is_support.nonzero()[0]
        precomputed = self._kernel.kind == PRECOMPUTED
        beta = solution.to_matrix((is_support.cumsum() - 1)[solution.indices], len(vector_rows))
        return MergedDual(
            beta=beta if self.order is None else beta.sorted_indices(),
            vectors=np.empty((len(vector_rows), 0)) if precomputed else prepared.data.X[prepared.rows[vector_rows]],
            vector_rows=vector_rows,
            rows=prepared.rows,
            first_duplicates=self.first_duplicates,
            codes=prepared.codes,
            bounds=compute_costs(prepared.weights * prepared.data.targets.class_weights[prepared.codes], C),
            scales=solution.scales,
        )


class PrecomputedBackend(_DualBackend):
    """A `TrainingBackend` for a precomputed kernel. Its model has a weight for each training row."""

    def __init__(self, formulation: Formulation, prepared: PreparedData, pool: ThreadPool) -> None:
        source = PrecomputedSource(prepared.data.X, prepared.rows, pool)
        super().__init__(formulation, prepared, Kernel(PRECOMPUTED), source, np.arange(len(prepared.rows)))

    def assemble(self, solution: BatchSolution, C: float) -> ModelParameters:
        dual = self._create_merged_dual(solution, C)
        weights = remap_columns(dual.beta, self._prepared.rows[dual.vector_rows], self._prepared.width)
        return ModelParameters(self._kernel, vectors=weights, coefs=None, intercepts=solution.intercepts, dual=dual)


class KernelBackend(_DualBackend):
    """A `TrainingBackend` that computes kernel values from the rows."""

    def __init__(
        self,
        formulation: Formulation,
        prepared: PreparedData,
        options: Options,
        pool: ThreadPool,
        pairs: Sequence[ClassPair],
        fit_count: int,
    ) -> None:
        X = prepared.get_features()
        kind = options.family.kind
        can_center = formulation.beta_sums_to_zero or kind != LINEAR
        self._layout = choose_layout(X, get_allowed_centering(kind) if can_center else Centering.NONE)
        self._samples = samples = self._layout.to_samples(X, np.float64)
        kernel = resolve_kernel(options, samples, self._layout, prepared.width, prepared.data.is_table)

        other_bytes = samples.values.nbytes + _ROW_BYTES * len(prepared.rows)  # cache_size limits the whole fit.
        cache_bytes = max(0, compute_cache_bytes(options.cache_size) - other_bytes)
        source = ComputingSource(kernel, samples, pool, cache_bytes, concurrent_problems=min(pool.size, len(pairs)))
        mean_row_count = len(prepared.rows) * estimate_row_fraction(pairs, prepared.class_count)
        if mean_row_count >= MIN_LOCAL_ROWS:
            self.order = source.skip_far_rows(options.tol)
        estimate_support = partial(_estimate_support_count, source, prepared.codes, pairs, mean_row_count, options.C)
        workload = WorkloadEstimate(
            problem_count=len(pairs),
            mean_row_count=mean_row_count * formulation.variables_per_row,
            fit_count=fit_count,
            calibrated=options.probability,
            estimate_support_count=estimate_support if options.is_classification else None,
        )
        source.configure_cache(workload, prepared.codes if mean_row_count < len(prepared.rows) else None)
        first_duplicates = find_first_duplicates(samples, prepared.values.view(np.int64))
        super().__init__(formulation, prepared, kernel, source, first_duplicates)

    def assemble(self, solution: BatchSolution, C: float) -> ModelParameters:
        dual = self._create_merged_dual(solution, C)
        intercepts = solution.intercepts
        if offset := self._formulation.compute_intercept_offset(self._kernel, dual, intercepts):
            intercepts = intercepts + offset
        vectors = dual.vectors
        if self._layout.sparse and not sparse.issparse(vectors):  # A smaller file, and a faster load.
            vectors = self._samples.to_matrix()[dual.vector_rows]
        parameters = ModelParameters(self._kernel, vectors=vectors, coefs=dual.beta, intercepts=intercepts, dual=dual)
        if self._kernel.kind == LINEAR:
            return _to_linear_form(parameters, dual, self._samples, self._layout)
        return parameters
