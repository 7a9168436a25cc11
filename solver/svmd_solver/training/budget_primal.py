"""Minimizes a' K a / 2 + loss over an intercept and the coefficients a of some centers, whose kernel matrix is K.

The loss is the hinge or the epsilon-insensitive loss, smoothed so that Newton's method applies. A row's slack is its
distance past the margin, or outside the tube. Its loss is cost * slack^2 / (2 * width) up to a slack of `width`, and
then grows as cost * slack, so C has its usual meaning (Chapelle, "Training a support vector machine in the primal",
Neural Computation 19, 2007).

The method is nonlinear conjugate gradients with exact line searches. Each gradient uses all the rows. The
preconditioner is the Hessian of a sample, as in Falkon (Rudi, Carratino and Rosasco, NIPS 2017), so a step is close to
Newton's. A large problem starts from the solution for an eighth of its rows. The constants were tuned on the benchmark.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from svmd_solver.data import Layout, Samples
from svmd_solver.kernels import Kernel
from svmd_solver.models import Evaluator
from svmd_solver.runtime import Array, Matrix, ThreadPool, inner, nogil
from svmd_solver.runtime.simd import pad_to_vectors
from svmd_solver.solvers import StoppingRule
from svmd_table.errors import InvalidInput

_BLOCK_VALUES = 1 << 22  # Kernel values per block, or feature values if there are more: a few milliseconds.
_GRAM_BLOCKS = 8  # Blocks in memory at once. Each gives its own matrix.

_MAX_LINE_SEARCH_STEPS = 100  # Two or three are usual, but one outlier can need many bisections.
_LINE_SEARCH_TOL = 1e-2  # Relative to the step. Conjugate directions need no more.

_MAX_STEPS = 300  # A normal fit takes about ten.
_RIDGE = 1e-7  # Relative to K's diagonal. It keeps the coefs of close centers from growing to cancel each other.
_HESSIAN_ROWS = (12, 200)  # For each center: the minimum and the maximum.
_HESSIAN_ROW_FRACTION = 0.02  # The fraction of the rows that is sampled, clipped to _HESSIAN_ROWS.
_MAX_HESSIAN_DRIFT = 0.1  # The change in the margins, relative to the loss's width, that makes the Hessian stale.
_STEPS_PER_HESSIAN = 8  # The step count that makes the Hessian stale.
_SUBSAMPLE_STRIDE = 8
_MIN_ROWS_PER_CENTER_TO_SUBSAMPLE = 400
_SUBSAMPLE_TOL = 0.02  # Relative to the loss's width: about the error of a subsample's solution.


@dataclass(frozen=True)
class KernelRows:
    """The user's training rows, with the kernel, layout and type for evaluating them."""

    X: Matrix
    row_indices: Array  # Each training row's index in X.
    kernel: Kernel
    layout: Layout
    dtype: type
    pool: ThreadPool

    def get_samples(self, rows: Array, dtype: type | None = None) -> Samples:
        return self.layout.to_samples(self.X[self.row_indices[rows]], dtype or self.dtype)


def _as_coefs(values: Array) -> Matrix:
    return sparse.csr_array((values, np.arange(len(values)), [0, len(values)]), (1, len(values)))


class CenterKernel:
    """The matrix K of kernel values between training rows and centers. It is computed in blocks, and never stored.

    Its values may be float32, but are the same in every product. Sums are float64, and blocks are added in a fixed
    order. `check` is called before each block, from any thread, and may raise to cancel.
    """

    def __init__(self, source: KernelRows, centers: Array, check: Callable[[], object]) -> None:
        self._source = source
        self._check = check
        self._samples = source.get_samples(centers)
        self.centers = centers
        entries = len(self._samples.values) // max(1, len(centers))
        self._block_rows = pad_to_vectors(_BLOCK_VALUES // max(len(centers), entries, 128))

    def _map_blocks(self, function: Callable[[Samples, slice], Array], rows: Array, first: int = 0) -> list[Array]:
        def process_block(start: int) -> Array:
            self._check()
            block = slice(start, start + self._block_rows)
            return function(self._source.get_samples(rows[block]), block)

        return self._source.pool.map(process_block, range(first, len(rows), self._block_rows))

    def _create_value_evaluator(self, centers: Samples) -> Evaluator:
        return Evaluator(self._source.kernel, centers, sparse.eye_array(len(self.centers), format="csr"))

    def compute_center_matrix(self) -> Array:
        """Compute the kernel matrix of the centers, in float64."""
        exact = self._source.get_samples(self.centers, np.float64)
        return self._create_value_evaluator(exact)(exact)

    def multiply(self, rows: Array, coefs: Array) -> Array:
        """Compute K[rows] @ coefs."""
        evaluate = Evaluator(self._source.kernel, self._samples, _as_coefs(coefs))
        out = np.empty(len(rows))

        def write_block(samples: Samples, block: slice) -> Array:
            out[block] = evaluate(samples)[0]
            return out

        self._map_blocks(write_block, rows)
        return out

    def multiply_transposed(self, rows: Array, weights: Array) -> Array:
        """Compute weights @ K[rows]."""

        def multiply_block(samples: Samples, block: slice) -> Array:
            return Evaluator(self._source.kernel, samples, _as_coefs(weights[block]))(self._samples)[0]

        return sum(self._map_blocks(multiply_block, rows), np.zeros(len(self.centers)))

    def compute_gram_matrix(self, rows: Array, weights: Array) -> Array:
        """Compute A' diag(weights) A, where A is K[rows] with a last column of ones."""
        evaluate = self._create_value_evaluator(self._samples)

        def compute_block(samples: Samples, block: slice) -> Array:
            roots = np.sqrt(weights[block])
            scaled = np.empty((len(self.centers) + 1, len(roots)))
            np.multiply(evaluate(samples), roots, out=scaled[:-1])
            scaled[-1] = roots
            return scaled @ scaled.T

        total = np.zeros((len(self.centers) + 1,) * 2)
        step = _GRAM_BLOCKS * self._block_rows
        for first in range(0, len(rows), step):
            for part in self._map_blocks(compute_block, rows[: first + step], first):
                total += part
        return total


class Loss(NamedTuple):
    """The loss of some training rows. The arrays have an entry for each."""

    rows: Array
    targets: Array  # Signs, or for regression values.
    costs: Array
    is_regression: bool
    epsilon: float
    width: float

    def select_rows(self, indices: Array, factors: Array | float) -> Loss:
        """Return the loss of the rows at `indices`, with their costs multiplied by `factors`."""
        costs = self.costs[indices] * factors
        return self._replace(rows=self.rows[indices], targets=self.targets[indices], costs=costs)


@inner
def _compute_row_derivatives(loss: Loss, t: int, margin: float) -> tuple[float, float]:
    """Compute the negative first derivative and the second derivative of a row's loss by its margin."""
    error = loss.targets[t] - margin
    sign = np.sign(error) if loss.is_regression else loss.targets[t]
    slack = max(sign * error - loss.epsilon, 0.0)
    curvature = loss.costs[t] / loss.width
    return sign * curvature * min(slack, loss.width), curvature * ((slack > 0) & (slack <= loss.width))


@nogil
def _write_derivatives(loss: Loss, margins: Array, residuals: Array, curvatures: Array) -> None:
    for t in range(len(margins)):
        residuals[t], curvatures[t] = _compute_row_derivatives(loss, t, margins[t])


def compute_derivatives(loss: Loss, margins: Array) -> tuple[Array, Array]:
    """Compute each row's negative gradient and curvature."""
    residuals = np.empty(len(margins))
    curvatures = np.empty(len(margins), np.float32)
    _write_derivatives(loss, margins, residuals, curvatures)
    return residuals, curvatures


@nogil
def _search_line(loss: Loss, margins: Array, changes: Array, slope: float, curvature: float) -> float:
    """Minimize slope t + curvature t^2 / 2 + loss(margins + t changes) over t, by safeguarded Newton steps."""
    step = 1.0
    low = 0.0
    high = np.inf
    for _ in range(_MAX_LINE_SEARCH_STEPS):
        derivative = slope + step * curvature
        second_derivative = curvature
        for t in range(len(margins)):
            residual, row_curvature = _compute_row_derivatives(loss, t, margins[t] + step * changes[t])
            derivative -= residual * changes[t]
            second_derivative += row_curvature * changes[t] * changes[t]
        low, high = (step, high) if derivative < 0 else (low, step)
        next_step = step - derivative / second_derivative if derivative else step
        if abs(next_step - step) <= _LINE_SEARCH_TOL * step:
            return next_step
        step = next_step if low < next_step < high else min((low + high) / 2, 8 * step)
    return low


class PrimalResult(NamedTuple):
    """The result of `minimize_primal`."""

    weights: Array  # The coefs, and last the intercept.
    margins: Array
    margin_change: float  # The root mean square of the last step's changes to the margins, before any shortening.
    steps: int


def compute_penalty_matrix(kernel: CenterKernel) -> Array:
    """Compute the centers' kernel matrix, with a last row and column of zeros for the intercept."""
    matrix = kernel.compute_center_matrix()
    return np.pad(matrix + _RIDGE * np.diag(matrix.diagonal() + 1e-300), (0, 1))


def compute_negative_gradient(
    kernel: CenterKernel, penalty: Array, loss: Loss, weights: Array, residuals: Array
) -> Array:
    active_rows = np.flatnonzero(residuals)
    products = kernel.multiply_transposed(loss.rows[active_rows], residuals[active_rows])
    return np.append(products, residuals.sum()) - penalty @ weights


def estimate_hessian(kernel: CenterKernel, penalty: Array, loss: Loss, curvatures: Array) -> Array:
    """Estimate the Hessian on a sample. It always includes the centers' rows, so no isolated center is missed."""
    curved = np.flatnonzero(curvatures)
    min_count, max_count = (len(penalty) * rows for rows in _HESSIAN_ROWS)
    count = int(np.clip(_HESSIAN_ROW_FRACTION * len(loss.rows), min_count, max_count))
    if len(curved) <= count:
        hessian = kernel.compute_gram_matrix(loss.rows[curved], curvatures[curved].astype(float))
    else:
        totals = np.cumsum(curvatures[curved], dtype=float)
        quantiles = (np.arange(count) + np.random.default_rng(0).random(count)) * (totals[-1] / count)
        rows = np.append(loss.rows[curved[totals[:-1].searchsorted(quantiles)]], kernel.centers)
        hessian = kernel.compute_gram_matrix(rows, np.full(len(rows), totals[-1] / len(rows)))
    hessian[-1, -1] += loss.costs.mean() / loss.width  # No row may be curved, and the intercept has no penalty.
    return hessian + penalty


def compute_cholesky(hessian: Array) -> tuple[Array, bool]:
    """Compute the Cholesky factor, adding to the diagonal as much as rounding requires."""
    for jitter in (1e-13, 1e-10, 1e-6):
        try:
            return cho_factor(hessian + np.diag(jitter * hessian.diagonal()))
        except LinAlgError, ValueError:
            continue
    raise InvalidInput("the fit overflows float64: scale the features, or lower C, gamma or degree")


def _solve_subsample(kernel: CenterKernel, penalty: Array, loss: Loss, stop: StoppingRule, start: Array) -> Array:
    count = len(loss.rows) // _SUBSAMPLE_STRIDE
    indices = _SUBSAMPLE_STRIDE * np.arange(count) + np.random.default_rng(0).integers(0, _SUBSAMPLE_STRIDE, count)
    looser_stop = stop._replace(tol=max(stop.tol, _SUBSAMPLE_TOL * loss.width))
    subsample_loss = loss.select_rows(indices, _SUBSAMPLE_STRIDE)
    return minimize_primal(kernel, penalty, subsample_loss, looser_stop, start, is_warm_start=False).weights


def minimize_primal(
    kernel: CenterKernel, penalty: Array, loss: Loss, stop: StoppingRule, start: Array, is_warm_start: bool
) -> PrimalResult:
    """Iterate until a step changes the margins by at most `stop.tol`. A warm start skips the subsample."""
    weights = start
    if not is_warm_start and len(loss.rows) > _MIN_ROWS_PER_CENTER_TO_SUBSAMPLE * len(penalty):
        weights = _solve_subsample(kernel, penalty, loss, stop, start)
    margins = kernel.multiply(loss.rows, weights[:-1]) if weights[:-1].any() else np.zeros(len(loss.rows))
    margins += weights[-1]
    margin_change = change_since_hessian = np.inf
    steps = last_hessian_step = 0
    direction = last_newton = np.zeros(len(weights))
    last_gain = np.inf
    while margin_change > stop.tol and steps < min(stop.max_steps, _MAX_STEPS):
        # 1. Compute the gradient, and the Hessian if it is stale.
        residuals, curvatures = compute_derivatives(loss, margins)
        descent = compute_negative_gradient(kernel, penalty, loss, weights, residuals)
        del residuals
        if change_since_hessian > _MAX_HESSIAN_DRIFT * loss.width or steps - last_hessian_step >= _STEPS_PER_HESSIAN:
            factor = compute_cholesky(estimate_hessian(kernel, penalty, loss, curvatures))
            change_since_hessian = 0.0
            last_hessian_step = steps
            last_gain = np.inf

        # 2. Make the Newton direction conjugate to the last, by Polak and Ribière's rule.
        newton = cho_solve(factor, descent)
        direction = newton + max(0.0, descent @ (newton - last_newton) / last_gain) * direction
        if not descent @ direction > 0:
            direction = newton
        last_newton = newton
        last_gain = descent @ newton or np.inf

        # 3. Search the line.
        changes = kernel.multiply(loss.rows, direction[:-1])
        changes += direction[-1]
        penalized_direction = penalty @ direction
        step = _search_line(loss, margins, changes, weights @ penalized_direction, direction @ penalized_direction)
        weights = weights + step * direction
        # A short step means that the Hessian is inaccurate, not that the optimum is near.
        margin_change = max(step, 1.0) * float(np.sqrt(changes @ changes / len(changes)))
        changes *= step
        margins += changes
        del changes
        change_since_hessian += min(step, 1.0) * margin_change
        steps += 1
        stop.report_gap(margin_change)
    return PrimalResult(weights=weights, margins=margins, margin_change=margin_change, steps=steps)
