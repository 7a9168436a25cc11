"""Computes a model's margins to within `MARGIN_ERROR` of float64, in float32 where that is accurate enough.

A margin's float32 error is taken as proportional to the row's `estimate_rounding_errors`, which grow with its norm. The
factor comes from an analytic bound if that is small enough, and is otherwise measured on some support vectors.
"""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from svmd_solver.data import BitPlan, Layout, Samples, choose_layout, plan_bit_packing, to_float32
from svmd_solver.kernels import (
    FLOAT32_RANGE,
    RBF,
    Kernel,
    estimate_rounding_errors,
    fits_float32,
    get_min_float32_norm,
)
from svmd_solver.models.evaluators import (
    MAX_SMALL_BATCH_ROWS,
    MAX_TRUNCATION_ERROR,
    Evaluator,
    LocalEvaluator,
    SupportVectors,
    TiledCoefs,
    split_into_tiles,
)
from svmd_solver.runtime import Array, Matrix

MARGIN_ERROR = 1e-3  # The maximum difference between a margin and its float64 value.
_PROBE_COUNT = 128  # Support vectors on which the error is measured.
_SAFETY_FACTOR = 3  # The assumed error, relative to the largest error among the probes.
_PROBE_SCALE = 0.9  # Turns a probe's integers into values that have rounding errors.
_NORM_RATIOS = 2.0 ** np.arange(-8, 20, 0.25)  # The squared norms to test, relative to the largest vector's.

# Costs in multiply-adds.
_VECTOR_COST = 16  # One kernel function, excluding its dot product.
_COEFFICIENT_COST = 4
_SCALAR_COST = 16  # One multiply-add without SIMD.

# Sparse weights are made dense, which is faster, if their size is then at most the ratio times nnz, plus the allowance.
_MAX_DENSE_SIZE_RATIO = 8
_DENSE_SIZE_ALLOWANCE = 1 << 19


class Float32Plan(NamedTuple):
    """How to score rows in float32, and for which rows that is accurate enough."""

    kernel: Kernel
    layout: Layout
    bits: BitPlan | None
    evaluator: Evaluator | LocalEvaluator
    max_norm: float = -1.0  # The largest squared norm for which float32 is accurate enough.

    def to_samples(self, X: Matrix) -> Samples:
        if self.bits:
            return self.bits.pack(self.layout.to_samples(X, np.float64))
        return self.layout.to_samples(X, np.float32)

    def is_accurate(self, norms: Array) -> Array:
        """Return for each of these squared norms whether float32 is accurate enough."""
        is_in_range = norms <= self.max_norm
        minimum = get_min_float32_norm(self.kernel)
        return is_in_range & (norms >= minimum) if minimum else is_in_range

    def estimate_rounding_errors(self, norms: Array, max_norm: float) -> Array:
        return estimate_rounding_errors(self.kernel, norms, self.layout.sparse and not self.bits, max_norm)


def _measure_error_rate(
    plan: Float32Plan, vectors: SupportVectors, exact: Evaluator | LocalEvaluator, errors: Array
) -> float:
    """Measure the largest margin error per unit of `errors`, on support vectors from across its range."""
    probes = np.unique(np.argsort(errors)[np.linspace(0, len(errors) - 1, _PROBE_COUNT).astype(int)])
    # Support vectors can understate the error, because small integers add up without rounding.
    rows = vectors.matrix[probes].astype(np.float64)
    values = rows.data if sparse.issparse(rows) else rows
    values *= np.where((values == 1) & bool(plan.bits), 1, _PROBE_SCALE)
    differences = np.abs(plan.evaluator(plan.to_samples(rows)) - exact(vectors.layout.to_samples(rows, np.float64)))
    return float(np.max(differences.max(axis=0) / np.maximum(errors[probes], 1e-300)))


def _compute_term_norm(vectors: SupportVectors) -> float:
    """Compute the largest norm of a margin's terms. Far vectors' terms are tiny, and so are their rounding errors."""
    if vectors.far is None:
        return vectors.compute_max_coef_norm()
    # A term's square is that of its coef, times the kernel with twice the gamma.
    squared = vectors.kernel._replace(gamma=2 * vectors.kernel.gamma)
    squares = LocalEvaluator(replace(vectors, kernel=squared, coefs=vectors.coefs * vectors.coefs), np.float32)
    probes = vectors.matrix[:: 1 + vectors.matrix.shape[0] // _PROBE_COUNT]
    return float(np.sqrt(squares(vectors.layout.to_samples(probes, np.float32)).max()))


def _find_max_accurate_norm(plan: Float32Plan, vectors: SupportVectors, exact: Evaluator | LocalEvaluator) -> float:
    coef_norm = vectors.compute_max_coef_norm()
    tolerance = MARGIN_ERROR - MAX_TRUNCATION_ERROR if vectors.far else MARGIN_ERROR
    errors = plan.estimate_rounding_errors(vectors.samples.norms, vectors.max_norm)
    error_per_unit = vectors.compute_error_bound(coef_norm)
    if error_per_unit * errors.max() > tolerance:
        minimum = 2.0**-24 * _compute_term_norm(vectors)
        error_per_unit = max(_SAFETY_FACTOR * _measure_error_rate(plan, vectors, exact, errors), minimum)
    norms = vectors.max_norm * _NORM_RATIOS
    is_accurate = error_per_unit * plan.estimate_rounding_errors(norms, vectors.max_norm) <= tolerance
    return float(norms[is_accurate & (norms < FLOAT32_RANGE)].max(initial=-1))


def _create_float32_plan(
    vectors: SupportVectors, terms: TiledCoefs | None, exact: Evaluator | LocalEvaluator
) -> Float32Plan | None:
    """Create the fastest plan that is accurate for 95% of the support vectors, or for half; otherwise return None."""
    kernel = vectors.kernel
    coefs = vectors.coefs
    norms = vectors.samples.norms
    errors = estimate_rounding_errors(kernel, norms, vectors.layout.sparse, vectors.max_norm)
    if not fits_float32(kernel, norms, errors):
        return None
    bits = plan_bit_packing(vectors.samples)
    samples = to_float32(vectors.samples, bits)
    candidates = [kernel]
    if kernel.kind == RBF and not (kernel.differences or samples.sparse):
        candidates.append(kernel._replace(differences=True))  # More accurate, and still faster than float64.
    sorted_norms = np.sort(norms)
    for candidate in candidates:
        evaluator = Evaluator(candidate, samples, coefs, terms) if terms else LocalEvaluator(vectors, np.float32)
        plan = Float32Plan(kernel=candidate, layout=vectors.layout, bits=bits, evaluator=evaluator)
        plan = plan._replace(max_norm=_find_max_accurate_norm(plan, vectors, exact))
        if plan.max_norm >= sorted_norms[len(sorted_norms) * 19 // 20]:
            break
    return plan if plan.max_norm >= sorted_norms[len(sorted_norms) // 2] else None


def estimate_margin_error(kernel: Kernel, matrix: Matrix, coefs: Matrix) -> float:
    """Bound the scoring error of one problem's margin, for rows whose norm is within that of its vectors."""
    vectors = SupportVectors.create(kernel, matrix, coefs)
    errors = estimate_rounding_errors(vectors.kernel, vectors.samples.norms, vectors.layout.sparse, vectors.max_norm)
    # Coefs of one sign also add up the roundings of kernel values that repeat, as with binary columns.
    coef_norm = np.linalg.norm(coefs.data) + abs(coefs.data.sum()) / 16
    return min(vectors.compute_error_bound(float(coef_norm)) * float(errors.max()), MARGIN_ERROR)


class KernelMargins:
    """Evaluates coefs @ k(vectors, X): in float32 for each row whose error allows, else in float64."""

    def __init__(self, kernel: Kernel, matrix: Matrix, coefs: Matrix) -> None:
        vectors = SupportVectors.create(kernel, matrix, coefs.sorted_indices())
        samples = vectors.samples
        terms = None if vectors.far else split_into_tiles(vectors.coefs)
        self._width = matrix.shape[1]
        self._layout = vectors.layout
        self._exact = (
            Evaluator(vectors.kernel, samples, vectors.coefs, terms) if terms else LocalEvaluator(vectors, np.float64)
        )
        self._float32 = _create_float32_plan(vectors, terms, self._exact)
        self._vector_cost = len(samples.values) / max(1, len(samples.norms)) + _VECTOR_COST
        self.skips_far_vectors = vectors.far is not None
        if vectors.far:
            self.row_cost = int(vectors.far.locality.entry_flops * coefs.nnz)
        else:
            self.row_cost = self.estimate_row_cost(cast(TiledCoefs, terms))

    def estimate_row_cost(self, terms: TiledCoefs) -> int:
        """Estimate the cost of one row, in multiply-adds."""
        return int(self._vector_cost * len(terms.vectors)) + _COEFFICIENT_COST * len(terms.weights)

    def warm(self) -> None:
        """Compile the code for small and large batches of both floating-point types."""
        for dtype, row_count in ((np.float32, 0), (np.float64, 0), (np.float64, MAX_SMALL_BATCH_ROWS + 1)):
            X = sparse.csr_array((row_count, self._width), dtype=dtype)
            if self._layout.used_columns is None and not (row_count and self._layout.sparse):
                X = X.toarray()
            self._compute_in_float64(X)
            self(X)

    def _compute_in_float64(self, X: Matrix, terms: TiledCoefs | None = None) -> Array:
        return self._exact(self._layout.to_samples(X, np.float64), terms)

    def __call__(self, X: Matrix, terms: TiledCoefs | None = None) -> Array:
        """Return margins of shape (problems, rows), for all problems or for those in `terms`."""
        plan = self._float32
        if plan is None:
            return self._compute_in_float64(X, terms)
        queries = plan.to_samples(X)
        margins = plan.evaluator(queries, terms)
        is_accurate = plan.is_accurate(queries.norms)
        if not is_accurate.all():
            inaccurate_rows = np.flatnonzero(~is_accurate)
            margins[:, inaccurate_rows] = self._compute_in_float64(X[inaccurate_rows], terms)
        return margins


class LinearMargins:
    """Evaluates weights @ X', in float64."""

    def __init__(self, weights: Matrix) -> None:
        self._layout = choose_layout(weights)
        weights = self._layout.select_columns(weights)
        self.row_cost = _SCALAR_COST * weights.size
        max_dense_size = _MAX_DENSE_SIZE_RATIO * weights.size + _DENSE_SIZE_ALLOWANCE
        if sparse.issparse(weights) and np.prod(weights.shape) <= max_dense_size:
            weights = weights.toarray()
        self._weights = weights
        self._transposed_weights = weights.T.tocsr() if sparse.issparse(weights) else weights.T.copy()

    def warm(self) -> None:
        """Do nothing, as there is no compiled code."""

    def __call__(self, X: Matrix) -> Array:
        """Return margins of shape (problems, rows)."""
        X = self._layout.select_columns(X)
        if sparse.issparse(X) or sparse.issparse(self._weights):
            margins = (X @ self._transposed_weights).T
            return np.ascontiguousarray(margins.toarray() if sparse.issparse(margins) else margins)
        # A matrix product would round a row differently in batches of different sizes.
        return np.ascontiguousarray(np.vecdot(X.astype(np.float64, copy=False), self._weights[:, None]))
