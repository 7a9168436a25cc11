"""Primal solvers for the squared hinge loss.

With an L2 penalty, the method is Newton's (Keerthi and DeCoste, JMLR 6, 2005), and each step is computed by conjugate
gradients. With few features, the preconditioner is the Cholesky factor of the Hessian, so one iteration gives the exact
step and the scale of the features does not matter.

With an L1 penalty, which makes the weights sparse, the method is coordinate descent with a Newton step and a line
search for each weight (Yuan, Chang, Hsieh and Lin, JMLR 11, 2010). Each sweep over all the violating features is
followed by several sweeps over those with nonzero weights.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from svmd_solver.data import Samples, add_row, combine_rows, dot
from svmd_solver.runtime import Array, inner, nogil, nogil_reducing
from svmd_solver.runtime.simd import count_lanes, fma, item, load, pad_to_vectors, store
from svmd_solver.solvers.cholesky import compute_dot, factorize, solve_in_place
from svmd_solver.solvers.problems import LinearProblem, PrimalSolution, StoppingRule

_MAX_NEWTON_STEPS = 500  # A well-conditioned fit takes tens.
_MAX_CG_ITERATIONS = 1000  # Per Newton step.
_MAX_FACTORIZATION_PASSES = 150  # The Hessian is factorized if that costs less than this many passes over the data.
_MAX_FACTORIZATION_WIDTH = 2048  # At this many features, the Hessian takes 32 MB.
_SMALL_MARGIN_CHANGE = 0.01  # The gap is measured only once a step changes no margin by more than this.
_HESSIAN_BLOCK_ROWS = 16  # The number of dense rows that are added to the Hessian at once.

_MAX_L1_STEPS = 10_000
_ACTIVE_SWEEPS = 10  # Sweeps over the nonzero weights in each L1 step.
_MAX_BACKTRACKS = 20
_ARMIJO_FRACTION = 0.01  # A step must achieve this fraction of the decrease that the slope predicts.


@nogil
def _add_hessian_product(samples: Samples, rows: Array, costs: Array, vector: Array, out: Array) -> None:
    """Compute `out += X' diag(costs) X vector`, where X is `samples[rows]`."""
    for t in range(len(rows)):
        add_row(samples, rows[t], costs[t] * dot(samples, rows[t], vector), out)


@nogil
def _add_sparse_gram(samples: Samples, rows: Array, costs: Array, upper: Array) -> None:
    """Add X' diag(costs) X to the upper triangle `upper`, where X is the sparse `samples[rows]`."""
    values = samples.values
    columns = samples.columns
    for t in range(len(rows)):
        start = samples.starts[rows[t]]
        stop = samples.starts[rows[t] + 1]
        while start < stop:
            weight = costs[t] * item(values, start)
            base = item(columns, start) * upper.shape[1]
            entry = start
            while entry < stop:
                offset = base + item(columns, entry)
                store(upper, offset, item(upper, offset) + weight * item(values, entry))
                entry += 1
            start += 1


@nogil
def _add_dense_gram(samples: Samples, rows: Array, costs: Array, upper: Array, block: Array) -> None:
    """Add X' diag(costs) X to `upper`, where X is the dense `samples[rows]`, which are copied to `block` in turn."""
    width = samples.width
    stride = upper.shape[1]
    lane_count = count_lanes(upper)
    for first in range(0, len(rows), len(block)):
        count = min(len(block), len(rows) - first)
        for t in range(count):
            start = rows[first + t] * width
            for column in range(width):
                store(block, t * stride + column, item(samples.values, start + column))
        for a in range(width):
            for b in range(a // lane_count * lane_count, width, lane_count):
                sums = load(upper, a * stride + b)
                for t in range(count):
                    sums = fma(load(block, t * stride + b), item(costs, first + t) * item(block, t * stride + a), sums)
                store(upper, a * stride + b, sums)


@nogil_reducing
def _search_line(slacks: Array, rates: Array, costs: Array, slope: float, curvature: float) -> float:
    """Return the t that minimizes slope t + curvature t^2 / 2 + sum(costs max(0, slacks - t rates)^2) / 2."""
    step = 1.0
    low = 0.0
    high = np.inf
    for _ in range(30):
        derivative = slope + step * curvature
        second_derivative = curvature
        for t in range(len(slacks)):
            rate = item(rates, t)
            cost = item(costs, t)
            slack = item(slacks, t) - step * rate
            weight = cost * rate if slack > 0 else 0.0
            derivative = derivative - weight * slack
            second_derivative = second_derivative + weight * rate
        low, high = (step, high) if derivative < 0 else (low, step)
        next_step = step - derivative / second_derivative
        if abs(next_step - step) <= 1e-3 * step:
            return next_step
        step = next_step if low < next_step < high else (low + high) / 2
    return step


def can_factorize_hessian(samples: Samples, row_count: int) -> bool:
    """Return whether the Hessian over `row_count` rows is cheap enough to build and factorize."""
    width = samples.width
    entries = len(samples.values) / len(samples.norms)
    flop_count = row_count * entries**2 / (2 if samples.sparse else 16) + width**3 / 4
    return width <= _MAX_FACTORIZATION_WIDTH and flop_count < _MAX_FACTORIZATION_PASSES * row_count * entries + 1e6


class _Hessian:
    """The matrix I + X' diag(costs) X, over the rows that have a nonzero loss."""

    def __init__(self, samples: Samples, sample_indices: Array, stop: StoppingRule) -> None:
        self._samples = samples
        self._sample_indices = sample_indices
        self._stop = stop
        self._costs = np.zeros(len(sample_indices))
        should_factorize = can_factorize_hessian(samples, len(sample_indices))
        self._matrix = np.eye(samples.width, pad_to_vectors(samples.width)) if should_factorize else None

    def _compute_preconditioner(self, costs: Array) -> Array:
        """Return the Hessian's Cholesky factor, after updating it for the changed `costs`, or else a diagonal."""
        samples = self._samples
        # This is close to the identity, because the true diagonal takes more iterations on text.
        if self._matrix is None:
            return 1 + 0.01 * combine_rows(samples._replace(values=samples.values**2), self._sample_indices, costs)
        changed = np.flatnonzero(costs != self._costs)
        if len(changed) > np.count_nonzero(costs > 0):
            self._matrix = np.eye(*self._matrix.shape)
            self._costs = 0 * costs
            changed = np.flatnonzero(costs)
        update = samples, self._sample_indices[changed], costs[changed] - self._costs[changed], self._matrix
        if samples.sparse:
            _add_sparse_gram(*update)
        else:
            _add_dense_gram(*update, np.zeros((_HESSIAN_BLOCK_ROWS, self._matrix.shape[1])))
        self._costs = costs
        ridge = 1e-14
        while True:
            upper = self._matrix.copy()
            np.fill_diagonal(upper, np.maximum(1, upper.diagonal()) * (1 + ridge))
            if factorize(upper, len(upper)) or ridge > 1e9:
                return upper
            ridge *= 100

    def solve(self, costs: Array, residual: Array, gap: float) -> Array:
        """Solve `Hessian @ step = residual` by preconditioned conjugate gradients, to an accuracy that suits `gap`."""
        accuracy = min(0.1, max(gap, 0.1 * self._stop.tol / gap))
        preconditioner = self._compute_preconditioner(costs)
        loss_rows = (costs > 0).nonzero()[0]
        rows = self._sample_indices[loss_rows]
        costs = costs[loss_rows]
        step = np.zeros_like(residual)
        direction = np.zeros_like(residual)
        previous_norm = np.inf
        initial_norm = 0.0
        for _ in range(_MAX_CG_ITERATIONS):
            preconditioned = residual / preconditioner if preconditioner.ndim == 1 else residual.copy()
            if preconditioner.ndim == 2:
                solve_in_place(preconditioner, preconditioned)
            residual_norm = compute_dot(residual, preconditioned)
            initial_norm = initial_norm or residual_norm
            if not residual_norm > accuracy**2 * initial_norm:
                break
            direction = preconditioned + residual_norm / previous_norm * direction
            product = direction.copy()
            _add_hessian_product(self._samples, rows, costs, direction, product)
            step_length = residual_norm / compute_dot(direction, product)
            previous_norm = residual_norm
            step = step + step_length * direction
            residual = residual - step_length * product
            self._stop.report_gap(gap)
        return step


def solve_squared_hinge(problem: LinearProblem, stop: StoppingRule, start: Array | None) -> PrimalSolution:
    """Minimize |w|^2 / 2 + sum(costs max(0, target_margins - signs X w)^2), from the weights `start` or from zero."""
    samples = problem.samples
    sample_indices = problem.sample_indices
    signs = problem.signs
    hessian = _Hessian(samples, sample_indices, stop)
    costs = 2 * problem.costs
    weights = np.zeros(samples.width) if start is None else start
    margins = np.zeros(len(sample_indices))
    max_change = np.inf if start is None else 0.0  # The largest change of a margin in the last step.
    steps = 0
    while True:
        # 1. Find the direction of steepest descent.
        is_last_step = steps >= min(stop.max_steps, _MAX_NEWTON_STEPS)
        is_near_optimum = is_last_step or not max_change > _SMALL_MARGIN_CHANGE
        if is_near_optimum:
            margins = problem.compute_margins(weights)
        slacks = problem.compute_slacks(margins)
        loss_rows = (slacks > 0).nonzero()[0]
        curvatures = costs * (slacks > 0)
        descent = combine_rows(samples, sample_indices[loss_rows], (curvatures * slacks * signs)[loss_rows]) - weights

        # 2. Measure the gap: the dual point that these weights imply violates its KKT conditions by X @ descent.
        gap = float(np.abs(problem.compute_margins(descent)).max()) if is_near_optimum else min(max_change, 1.0)
        if is_near_optimum and (is_last_step or not gap > stop.tol):
            return PrimalSolution(weights=weights, margins=margins, gap=gap, steps=steps)

        # 3. Take a Newton step.
        direction = hessian.solve(curvatures, descent, gap)
        margin_changes = problem.compute_margins(direction)
        max_change = float(np.abs(margin_changes).max())
        if is_near_optimum and max_change < 1e-6 * stop.tol:
            # Large features amplify the gradient's rounding error, so the step's size is the better measure.
            return PrimalSolution(weights=weights, margins=margins, gap=max_change, steps=steps)
        slope = compute_dot(weights, direction)
        step = _search_line(slacks, signs * margin_changes, costs, slope, compute_dot(direction, direction))
        weights = weights + step * direction
        margins = margins + step * margin_changes
        max_change *= step
        steps += 1


class _SignedColumns(NamedTuple):
    """The rows multiplied by their signs, in CSC form."""

    values: Array
    rows: Array
    starts: Array


@inner
def _compute_loss_change(columns: _SignedColumns, feature: int, costs: Array, slacks: Array, step: float) -> float:
    change = 0.0
    for entry in range(columns.starts[feature], columns.starts[feature + 1]):
        row = columns.rows[entry]
        violation = max(slacks[row], 0.0)
        # This form avoids cancellation when the increase is small.
        increase = max(min(slacks[row], 0.0) - step * columns.values[entry], -violation)
        change += costs[row] * increase * (2 * violation + increase)
    return change


@nogil_reducing
def _update_l1_weights(columns: _SignedColumns, features: Array, costs: Array, slacks: Array, weights: Array) -> None:
    for feature in features:
        slope = 0.0
        curvature = 1e-300
        for entry in range(columns.starts[feature], columns.starts[feature + 1]):
            row = columns.rows[entry]
            weighted_value = 2 * costs[row] * columns.values[entry] * (slacks[row] > 0)
            slope -= weighted_value * slacks[row]
            curvature += weighted_value * columns.values[entry]
        weight = weights[feature]
        unpenalized = weight - slope / curvature
        step = np.sign(unpenalized) * max(abs(unpenalized) - 1 / curvature, 0.0) - weight
        for _ in range(_MAX_BACKTRACKS if step else 0):
            keeps_sign = weight * (weight + step) > 0
            penalty_change = np.sign(weight) * step if keeps_sign else abs(weight + step) - abs(weight)
            change = penalty_change + _compute_loss_change(columns, feature, costs, slacks, step)
            if change <= _ARMIJO_FRACTION * (slope * step + penalty_change):
                weights[feature] += step
                for entry in range(columns.starts[feature], columns.starts[feature + 1]):
                    slacks[columns.rows[entry]] -= step * columns.values[entry]
                break
            step /= 2


def _compute_l1_violations(problem: LinearProblem, slacks: Array, weights: Array) -> Array:
    """Return, for each weight, the distance from zero to the objective's subdifferential."""
    descent = problem.compute_weights(2 * problem.costs * np.maximum(slacks, 0))
    return np.where(weights != 0, np.abs(descent - np.sign(weights)), np.maximum(np.abs(descent) - 1, 0))


def solve_l1(problem: LinearProblem, stop: StoppingRule, start: Array | None) -> PrimalSolution:
    """Minimize sum(|w|) + sum(costs max(0, target_margins - signs X w)^2).

    The gap is LIBLINEAR's: the sum of the violations, divided by that sum at w = 0 times the minority class's fraction.
    """
    signed = sparse.csc_array(sparse.diags_array(problem.signs) @ problem.samples.to_matrix()[problem.sample_indices])
    columns = _SignedColumns(signed.data, signed.indices.astype(np.int64), signed.indptr.astype(np.int64))
    zeros = np.zeros(problem.samples.width)
    minority_fraction = (1 - abs(problem.signs.mean())) / 2
    initial_slacks = problem.compute_slacks(np.zeros(len(problem.sample_indices)))
    gap_scale = minority_fraction * _compute_l1_violations(problem, initial_slacks, zeros).sum() or 1.0
    weights = zeros if start is None else start.copy()
    generator = np.random.default_rng(0)
    steps = 0
    while True:
        margins = problem.compute_margins(weights)
        slacks = problem.compute_slacks(margins)
        violations = _compute_l1_violations(problem, slacks, weights)
        gap = float(violations.sum() / gap_scale)
        stop.report_gap(gap)
        if not gap > stop.tol or steps >= min(stop.max_steps, _MAX_L1_STEPS):
            return PrimalSolution(weights=weights, margins=margins, gap=gap, steps=steps)
        _update_l1_weights(columns, generator.permutation(np.flatnonzero(violations)), problem.costs, slacks, weights)
        for _ in range(_ACTIVE_SWEEPS):
            _update_l1_weights(columns, generator.permutation(np.flatnonzero(weights)), problem.costs, slacks, weights)
        steps += 1
