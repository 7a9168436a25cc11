"""The backend whose model has at most `max_support_vectors`, which all its problems share.

A few training rows are chosen as centers. On those the model is linear, so budget_primal.py solves its primal problem
directly, in time linear in the row count.

The centers are selected greedily, on a sample of the rows (Keerthi, Chapelle and DeCoste, JMLR 7, 2006). Each stage
draws candidates from the rows that have a loss, adds those that lower the objective most given the centers so far, and
refits the model. The constants were tuned on the benchmark.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from svmd_solver.data import choose_layout
from svmd_solver.kernels import choose_working_dtype, get_allowed_centering, guard_against_cancellation
from svmd_solver.options import Options
from svmd_solver.runtime import Array, ThreadPool, limit_blas_threads
from svmd_solver.solvers import Batch, StoppingRule
from svmd_solver.training.backend import BatchSolution, MergedDual, ModelParameters, Solve, TrainingBackend
from svmd_solver.training.budget_primal import (
    CenterKernel,
    KernelRows,
    Loss,
    compute_cholesky,
    compute_derivatives,
    compute_negative_gradient,
    compute_penalty_matrix,
    estimate_hessian,
    minimize_primal,
)
from svmd_solver.training.decomposition import PreparedData, ProblemBatch
from svmd_solver.training.kernel_backend import resolve_kernel
from svmd_table.errors import InvalidInput

_STAGE_FRACTIONS = (0.06, 0.15, 0.3, 0.5, 0.75, 1.0)  # The fraction of the centers after each stage.
_CANDIDATES_PER_CENTER = (1.5, 24.0)  # The minimum and the maximum.
_DEFAULT_CANDIDATE_COUNT = 1000  # Per stage, clipped to _CANDIDATES_PER_CENTER.
_STAGE_STEPS = 4.0
_STAGE_TOL = 0.05  # Relative to the loss's width.
_MIN_CURVATURE_FRACTION = 1e-11  # A candidate with at most this fraction of its curvature left is redundant.
_MIN_WIDTH_FRACTION = 1e-3  # Relative to a regression's initial width.

MAX_CENTERS = 5000  # Per problem. The Hessian then takes 200 MB, and the time is cubic in this count.
_PROBED_VALUES = 1 << 23  # The number of values from which gamma="scale" is computed.
_HINGE_WIDTH = 1.0
# The sample on which centers are chosen.
_MIN_SAMPLE_SIZE = 60_000
_SAMPLE_ROWS_PER_CENTER = 60


class _Centers(NamedTuple):
    """The training rows that are centers, and the smoothing width for the loss."""

    rows: Array
    width: float


def _select_best_candidates(hessian: Array, descent: Array, selected: Array, count: int) -> list[int]:
    """Select up to `count` indices outside `selected`, by forward selection on the objective's quadratic model.

    A candidate gains descent^2 / curvature, with the selected ones projected out of both. This is a Cholesky
    factorization that pivots on that gain.
    """
    upper, _ = compute_cholesky(hessian[np.ix_(selected, selected)])
    factor = np.zeros((len(selected) + count, len(hessian)))
    factor[: len(selected)] = solve_triangular(upper, hessian[selected], trans="T")
    descent = descent - solve_triangular(upper, descent[selected], trans="T") @ factor[: len(selected)]
    curvatures = hessian.diagonal() - np.square(factor).sum(axis=0)
    curvatures[selected] = 0
    chosen: list[int] = []
    for row in range(len(selected), len(factor)):
        is_new = curvatures > _MIN_CURVATURE_FRACTION * hessian.diagonal()
        if not is_new.any():
            break
        best = int(np.argmax(np.where(is_new, descent**2 / np.where(is_new, curvatures, 1), -1)))
        root = np.sqrt(curvatures[best])
        factor[row] = (hessian[best] - factor[:row, best] @ factor[:row]) / root
        descent = descent - factor[row] * (descent[best] / root)
        curvatures = curvatures - factor[row] ** 2
        curvatures[best] = 0
        chosen.append(best)
    return chosen


def _sample_candidates(loss: Loss, residuals: Array, eligible: Array, new_count: int) -> Array:
    """Sample rows in proportion to their residuals. Rows with none are used if there are too few."""
    count = int(np.clip(_DEFAULT_CANDIDATE_COUNT, *np.multiply(_CANDIDATES_PER_CENTER, new_count)))
    sampling_weights = np.abs(residuals[eligible]) + 1e-9 * loss.costs.max()
    keys = np.random.default_rng(new_count).exponential(size=len(sampling_weights)) / sampling_weights
    return loss.rows[eligible][np.argsort(keys)[:count]]


def _estimate_regression_width(loss: Loss, margins: Array, first_width: float) -> float:
    """Return the median slack, which gives a close fit about the same gradients as the exact loss does."""
    slacks = np.abs(loss.targets - margins) - loss.epsilon
    slacks = slacks[slacks > 0]
    return max(float(np.median(slacks)), _MIN_WIDTH_FRACTION * first_width) if len(slacks) else loss.width


def _select_centers(
    source: KernelRows, loss: Loss, eligible: Array, count: int, check: Callable[[], object]
) -> _Centers:
    """Select up to `count` of the loss's rows, from those that are `eligible`."""
    first_width = loss.width
    centers = np.empty(0, np.int64)
    weights = np.array([np.median(loss.targets) if loss.is_regression else 0.0])
    margins = np.full(len(loss.rows), weights[0])
    for size in np.unique(np.ceil(np.multiply(_STAGE_FRACTIONS, count)).astype(int)):
        new_count = size - len(centers)
        residuals, curvatures = compute_derivatives(loss, margins)
        candidates = _sample_candidates(loss, residuals, eligible & ~np.isin(loss.rows, centers), new_count)
        if not len(candidates):
            break
        kernel = CenterKernel(source, np.append(centers, candidates), check)
        penalty = compute_penalty_matrix(kernel)
        weights = np.insert(weights, -1, np.zeros(len(candidates)))
        chosen = _select_best_candidates(
            hessian=estimate_hessian(kernel, penalty, loss, curvatures),
            descent=compute_negative_gradient(kernel, penalty, loss, weights, residuals),
            selected=np.append(np.arange(len(centers)), len(penalty) - 1),
            count=new_count,
        )
        kept = np.array([*range(len(centers)), *chosen, len(penalty) - 1])
        centers = kernel.centers[kept[:-1]]
        if size == count or not chosen:
            break
        stop = StoppingRule(tol=_STAGE_TOL * loss.width, max_steps=_STAGE_STEPS, report_gap=lambda _: None)
        kernel = CenterKernel(source, centers, check)
        weights, margins, _, _ = minimize_primal(
            kernel, penalty[np.ix_(kept, kept)], loss, stop, weights[kept], is_warm_start=True
        )
        if loss.is_regression:
            loss = loss._replace(width=_estimate_regression_width(loss, margins, first_width))
    return _Centers(rows=centers if len(centers) else loss.rows[eligible][:1], width=loss.width)


def _create_kernel_rows(prepared: PreparedData, options: Options, pool: ThreadPool) -> KernelRows:
    X = prepared.data.X
    layout = choose_layout(X, get_allowed_centering(options.family.kind))
    probed = layout.to_samples(X[prepared.rows[:: 1 + X.size // _PROBED_VALUES]], np.float64)
    kernel = resolve_kernel(options, probed, layout, prepared.width, prepared.data.is_table)
    kernel = guard_against_cancellation(kernel, probed.norms)
    values = X.data if sparse.issparse(X) else X
    max_magnitude = max(-float(values.min(initial=0)), float(values.max(initial=0)))  # It may lie outside the probe.
    dtype = choose_working_dtype(kernel, np.append(probed.norms, max_magnitude**2), probed.sparse)
    return KernelRows(X=X, row_indices=prepared.rows, kernel=kernel, layout=layout, dtype=dtype, pool=pool)


class BudgetedBackend(TrainingBackend):
    """A `TrainingBackend` on a few centers. As in an exact model, a pair of classes uses only their vectors."""

    def __init__(self, prepared: PreparedData, options: Options, pool: ThreadPool) -> None:
        self._prepared = prepared
        self._options = options
        self._source = _create_kernel_rows(prepared, options, pool)
        self._is_ovo = prepared.class_count > 2 and options.multiclass == "ovo"
        self._budget = min(options.budget, MAX_CENTERS * prepared.class_count // 2 if self._is_ovo else MAX_CENTERS)
        if prepared.class_count > max(2, self._budget):
            raise InvalidInput(
                f"max_support_vectors is {self._budget}, but {prepared.class_count} classes need one each"
            )
        self._centers: _Centers | None = None
        self._selection_lock = threading.Lock()

    def _sample_rows(self, is_positive: Array, center_count: int) -> tuple[Array, Array]:
        """Sample training rows, half of them positive if possible. Return the rows and their costs."""
        prepared = self._prepared
        rng = np.random.default_rng(self._options.random_state)
        sample_size = max(_MIN_SAMPLE_SIZE, _SAMPLE_ROWS_PER_CENTER * center_count)
        minority, majority = sorted((np.flatnonzero(is_positive), np.flatnonzero(~is_positive)), key=len)
        counts = [min(len(minority), sample_size // 2)]
        counts.append(min(len(majority), sample_size - counts[0]))
        minority_rows = rng.choice(minority, counts[0], replace=False)
        rows = np.append(minority_rows, rng.choice(majority, counts[1], replace=False))
        sampling_factors = np.repeat([len(minority) / max(1, counts[0]), len(majority) / counts[1]], counts)
        weights = prepared.weights[rows] * prepared.data.targets.class_weights[prepared.codes[rows]]
        return rows, self._options.C * weights * sampling_factors / sampling_factors.mean()

    def _select_all_centers(self, check: Callable[[], object]) -> _Centers:
        """Select the centers. With more than two classes, each class gets an equal number, by a one-vs-rest fit."""
        prepared = self._prepared
        options = self._options
        if options.is_regression:
            rows, costs = self._sample_rows(np.zeros(len(prepared.rows), bool), self._budget)
            values = prepared.values[rows]
            deviations = np.abs(values - np.median(values))  # Their median is robust to outliers.
            spread = 1.5 * float(np.median(deviations[deviations > 0])) if deviations.any() else 1.0
            loss = Loss(rows, targets=values, costs=costs, is_regression=True, epsilon=options.epsilon, width=spread)
            return _select_centers(self._source, loss, np.ones(len(rows), bool), self._budget, check)
        positives = range(prepared.class_count) if prepared.class_count > 2 else [1]
        class_centers: list[Array] = []
        for class_index, positive in enumerate(positives):
            count = (self._budget - sum(map(len, class_centers))) // (len(positives) - class_index)
            rows, costs = self._sample_rows(prepared.codes == positive, count)
            signs = np.where(prepared.codes[rows] == positive, 1.0, -1.0)
            loss = Loss(rows=rows, targets=signs, costs=costs, is_regression=False, epsilon=0.0, width=_HINGE_WIDTH)
            is_eligible = (signs > 0) | (len(positives) == 1)
            class_centers.append(_select_centers(self._source, loss, is_eligible, count, check).rows)
        return _Centers(rows=np.concatenate(class_centers), width=_HINGE_WIDTH)

    def _get_centers(self, problem: ProblemBatch, check: Callable[[], object]) -> _Centers:
        with self._selection_lock:
            self._centers = self._centers or self._select_all_centers(check)
        rows = np.sort(self._centers.rows)
        if self._is_ovo:
            codes = self._prepared.codes
            rows = rows[np.isin(codes[rows], codes[problem.rows[[0, -1]]])]
        return self._centers._replace(rows=rows)

    def create_solver(self, problems: ProblemBatch) -> Solve:
        options = self._options

        def solve(costs: Array, start: BatchSolution | None, stop: StoppingRule) -> BatchSolution:
            last_change = 0.0

            def report(change: float | None = None) -> None:
                nonlocal last_change
                if change is not None:
                    last_change = change
                stop.report_gap(last_change)

            with limit_blas_threads():
                centers = self._get_centers(problems, report)
                loss = Loss(
                    rows=problems.rows,
                    targets=problems.targets,
                    costs=costs,
                    is_regression=options.is_regression,
                    epsilon=options.epsilon if options.is_regression else 0.0,
                    width=centers.width,
                )
                kernel = CenterKernel(self._source, centers.rows, report)
                weights = np.append(start.values, start.intercepts) if start else np.zeros(len(centers.rows) + 1)
                if options.is_regression and not start:
                    weights[-1] = np.median(problems.targets)
                penalty = compute_penalty_matrix(kernel)
                primal = minimize_primal(kernel, penalty, loss, stop._replace(report_gap=report), weights, bool(start))
            return BatchSolution(
                batch=Batch.from_sizes([len(centers.rows)]),
                indices=centers.rows,
                values=primal.weights[:-1],
                intercepts=primal.weights[-1:],
                gaps=np.array([primal.margin_change]),
                steps=np.array([primal.steps]),
                scales=np.ones(1),
                margins=primal.margins,
            )

        return solve

    def assemble(self, solution: BatchSolution, C: float) -> ModelParameters:
        prepared = self._prepared
        centers, columns = np.unique(solution.indices, return_inverse=True)
        dual = MergedDual(  # As if the centers were the only training rows.
            beta=solution.to_matrix(columns, len(centers)),
            vectors=prepared.data.X[prepared.rows[centers]],
            vector_rows=np.arange(len(centers)),
            rows=prepared.rows[centers],
            first_duplicates=np.arange(len(centers)),
            codes=prepared.codes[centers],
            bounds=np.full(len(centers), np.inf),
            scales=solution.scales,
        )
        return ModelParameters(
            kernel=self._source.kernel._replace(differences=False),
            vectors=dual.vectors,
            coefs=dual.beta,
            intercepts=solution.intercepts,
            dual=dual,
        )
