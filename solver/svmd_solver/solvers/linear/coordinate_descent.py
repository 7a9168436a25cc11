"""Dual coordinate descent for linear SVMs (Hsieh, Chang, Lin, Keerthi and Sundararajan, ICML 2008).

It approaches the optimum faster than the other solvers, but its final convergence can be very slow. It therefore runs
for a bounded number of epochs, and SMO or Newton's method continues from its result.

Joint descent solves several squared-hinge problems on the same sparse rows at once. Each problem uses one SIMD lane,
so a feature's weights for all the problems fill one cache line, and an epoch costs little more than it would for one
problem. The lanes are independent. It computes in float32, so its result is only a starting point for
`run_coordinate_descent`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from svmd_solver.data import Samples, add_row, dot
from svmd_solver.runtime import Array, nogil
from svmd_solver.runtime.simd import (
    LINE_LANES,
    allocate_aligned,
    fma,
    item,
    load_line,
    maximum,
    prefetch,
    reduce_max,
    store,
)
from svmd_solver.solvers.problems import LinearProblem, StoppingRule

# These four values were tuned on the benchmark datasets.
_OVERRELAXATION = 1.4  # The factor on each row's optimal step, which saves about a quarter of the epochs.
_SHRINK_FRACTION = 0.5  # A row at a bound is shrunk if its gradient exceeds this fraction of the last epoch's largest.
_PENALTY_FACTOR = 0.25  # The augmented Lagrangian's penalty, relative to the median squared norm.
_MAX_JOINT_EPOCHS = 60

_PREFETCH_ROWS = 6  # The prefetch distance.
_PREFETCH_ENTRIES = 24  # The prefetch distance in joint descent.
_ENTRIES_PER_CALL = 2_000_000  # Compiled code returns to Python after this many entries: a few milliseconds.
_EPOCH_OVERHEAD_ENTRIES = 20_000  # The fixed cost of an epoch, in entries.
_MAX_JOINT_WIDTH = 1 << 21  # At this many features, the weights take 128 MB per thread.
_MAX_JOINT_NORM = 1e4  # Rows with a larger squared norm are unscaled, and descent converges slowly on them.
_JOINT_COST_RANGE = (1e-12, 1e12)  # Within this range, every value stays within float32's range.

# The data that a step needs for one row, which fits in one cache line.
_ROW = np.dtype(
    [
        ("sign", "f8"),
        ("target_margin", "f8"),
        ("bound", "f8"),  # The upper bound on alpha.
        ("ridge", "f8"),  # The term that the squared hinge loss adds to the diagonal.
        ("step_size", "f8"),
        ("alpha", "f8"),
        ("sample", "i8"),
    ]
)
_STATE = np.dtype(
    [
        ("active_count", "i8"),
        ("shrink_above", "f8"),  # A row with alpha = 0 is shrunk if its gradient is above this.
        ("shrink_below", "f8"),  # A row at its upper bound is shrunk if its gradient is below this.
        ("beta_sum", "f8"),
        ("multiplier", "f8"),  # The Lagrange multiplier of sum(beta) = 0, which is the unpenalized intercept.
    ]
)


class _Descent(NamedTuple):
    rows: Array  # Of dtype _ROW.
    order: Array  # Row indices, with the active rows first.
    weights: Array
    penalty: float  # The augmented Lagrangian's penalty on sum(beta), or 0 without an unpenalized intercept.
    state: Array  # (1,) Of dtype _STATE.


@nogil
def _run_epochs(samples: Samples, descent: _Descent, target_gap: float, visit_budget: int, seed: int) -> float:
    """Run epochs in random order until about `visit_budget` rows have been visited. Return the last epoch's gap."""
    rows, order, weights, penalty, _ = descent
    state = descent.state[0]
    active_count = state.active_count
    shrink_above = state.shrink_above
    shrink_below = state.shrink_below
    beta_sum = state.beta_sum
    multiplier = state.multiplier
    random_state = np.uint64(seed)
    gap = np.inf
    while visit_budget > 0 and gap > target_gap:
        for t in range(active_count):  # A Fisher-Yates shuffle, using Knuth's MMIX generator.
            random_state = random_state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = np.int64(((random_state >> np.uint64(32)) * np.uint64(t + 1)) >> np.uint64(32))
            order[t], order[other] = order[other], order[t]
        max_gradient = 0.0
        min_gradient = 0.0
        kept_count = 0
        for t in range(active_count):
            prefetch(rows, item(order, min(t + 2 * _PREFETCH_ROWS, active_count - 1)))
            prefetch_start = item(samples.starts, rows[item(order, min(t + _PREFETCH_ROWS, active_count - 1))].sample)
            for line in range(3):
                prefetch(samples.values, prefetch_start + 8 * line)
            prefetch(samples.columns, prefetch_start)

            index = item(order, t)
            row = rows[index]
            margin = dot(samples, row.sample, weights) + multiplier + penalty * beta_sum
            gradient = row.sign * margin - row.target_margin + row.ridge * row.alpha
            if (row.alpha == 0 and gradient > shrink_above) or (row.alpha == row.bound and gradient < shrink_below):
                continue
            store(order, t, item(order, kept_count))
            store(order, kept_count, index)
            kept_count += 1
            alpha = min(max(row.alpha - gradient * row.step_size, 0.0), row.bound)
            if alpha != row.alpha:
                max_gradient = max(max_gradient, gradient)
                min_gradient = min(min_gradient, gradient)
                change = (alpha - row.alpha) * row.sign
                add_row(samples, row.sample, change, weights)
                row.alpha = alpha
                beta_sum += change
        multiplier += 0.5 * penalty * beta_sum
        visit_budget -= active_count + 1
        active_count = kept_count
        gap = max_gradient - min_gradient
        shrink_above = _SHRINK_FRACTION * max_gradient or np.inf
        shrink_below = _SHRINK_FRACTION * min_gradient or -np.inf
    state.active_count = active_count
    state.shrink_above = shrink_above
    state.shrink_below = shrink_below
    state.beta_sum = beta_sum
    state.multiplier = multiplier
    return gap


def _new_descent(problem: LinearProblem, squared: bool, free_intercept: bool) -> _Descent:
    norms = problem.samples.norms[problem.sample_indices]
    penalty = _PENALTY_FACTOR * float(np.median(norms[:: 1 + len(norms) // 64])) if free_intercept else 0.0
    ridges = 0.5 / np.maximum(problem.costs, 1e-300) if squared else 0.0
    rows = np.zeros(len(norms), _ROW)
    rows["sign"] = problem.signs
    rows["target_margin"] = problem.target_margins
    rows["bound"] = np.inf if squared else problem.costs
    rows["ridge"] = ridges
    rows["step_size"] = _OVERRELAXATION / np.maximum(norms + ridges + penalty, 1e-100)
    rows["sample"] = problem.sample_indices
    descent = _Descent(
        rows=rows,
        order=np.flatnonzero(problem.costs),
        weights=np.zeros(problem.samples.width),
        penalty=penalty,
        state=np.zeros(1, _STATE),
    )
    _unshrink(descent)
    return descent


def _unshrink(descent: _Descent) -> None:
    descent.state["active_count"] = len(descent.order)
    descent.state["shrink_above"] = np.inf
    descent.state["shrink_below"] = -np.inf


def run_coordinate_descent(
    problem: LinearProblem,
    stop: StoppingRule,
    *,
    target_gap: float,
    max_epochs: int,
    squared: bool = False,
    free_intercept: bool = False,
    start: Array | None = None,
) -> tuple[Array, Array]:
    """Return beta and the weights, once the gap is at most `target_gap` or the cost reaches `max_epochs` epochs.

    The loss is the hinge, or with `squared` the squared hinge. With `free_intercept`, an augmented Lagrangian drives
    sum(beta) to zero. Without it, `start` may give the initial alpha.
    """
    descent = _new_descent(problem, squared, free_intercept)
    alpha = descent.rows["alpha"]
    if start is not None:
        alpha[:] = start
        descent.weights[:] = problem.compute_weights(start)
    epochs_per_call = 1 + _ENTRIES_PER_CALL // (len(problem.samples.values) + _EPOCH_OVERHEAD_ENTRIES)
    for epoch in range(0, max_epochs, epochs_per_call):
        visit_budget = min(epochs_per_call, max_epochs - epoch) * len(descent.order)
        gap = _run_epochs(problem.samples, descent, target_gap, visit_budget, epoch)
        stop.report_gap(gap)
        if gap <= target_gap:
            if (
                not squared
                or compute_squared_hinge_gap(problem, alpha, problem.compute_margins(descent.weights)) <= 2 * target_gap
            ):
                break
            _unshrink(descent)
    return problem.signs * alpha, descent.weights


def compute_squared_hinge_gap(problem: LinearProblem, alpha: Array, margins: Array) -> float:
    """Return the maximum KKT violation in the dual of the squared hinge loss."""
    has_cost = problem.costs > 0
    slacks = problem.compute_slacks(margins)
    violations = slacks[has_cost] - alpha[has_cost] / (2 * problem.costs[has_cost])
    return float(np.where(alpha[has_cost] > 0, np.abs(violations), violations).max(initial=0))


class _JointDescent(NamedTuple):
    """The float32 state of joint descent. Unless noted, each array has LINE_LANES values per row."""

    signs: Array
    ridges: Array  # The term that the squared hinge loss adds to the diagonal.
    curvatures: Array  # The diagonal, including the ridge.
    step_sizes: Array  # Zero in a lane that is unused or has converged, and for a row with zero cost.
    alpha: Array
    weights: Array  # LINE_LANES values per feature.
    gaps: Array  # One value per lane: the largest gradient that a step in this epoch has removed.


@nogil
def _update_rows_jointly(samples: Samples, sample_indices: Array, order: Array, descent: _JointDescent) -> None:
    """Take one step in every lane for each row in `order`."""
    weights = descent.weights
    last_entry = len(samples.columns) - 1
    gaps = load_line(descent.gaps, 0)
    zeros = gaps - gaps
    for row in order:
        start = item(samples.starts, item(sample_indices, row))
        stop = item(samples.starts, item(sample_indices, row) + 1)
        margins = zeros
        for entry in range(start, stop):
            prefetch(weights, LINE_LANES * item(samples.columns, min(entry + _PREFETCH_ENTRIES, last_entry)))
            feature = LINE_LANES * item(samples.columns, entry)
            margins = fma(load_line(weights, feature), item(samples.values, entry), margins)

        offset = LINE_LANES * row
        signs = load_line(descent.signs, offset)
        old_alpha = load_line(descent.alpha, offset)
        gradients = signs * margins - 1 + load_line(descent.ridges, offset) * old_alpha
        new_alpha = maximum(old_alpha - gradients * load_line(descent.step_sizes, offset), zeros)
        magnitudes = maximum(new_alpha - old_alpha, old_alpha - new_alpha)
        if reduce_max(magnitudes) == 0:
            continue
        store(descent.alpha, offset, new_alpha)
        gaps = maximum(gaps, magnitudes * load_line(descent.curvatures, offset))
        changes = (new_alpha - old_alpha) * signs
        for entry in range(start, stop):
            feature = LINE_LANES * item(samples.columns, entry)
            store(weights, feature, fma(changes, item(samples.values, entry), load_line(weights, feature)))
    store(descent.gaps, 0, gaps)


def _new_joint_descent(problems: Sequence[LinearProblem]) -> _JointDescent:
    def pack_lanes(columns: Sequence[Array]) -> Array:
        values = np.zeros((len(norms), LINE_LANES), np.float32)
        values[:, : len(columns)] = np.transpose(columns)
        return values.ravel()

    samples = problems[0].samples
    norms = samples.norms[problems[0].sample_indices]
    has_cost = [problem.costs > 0 for problem in problems]
    ridges = [0.5 / np.clip(problem.costs, *_JOINT_COST_RANGE) for problem in problems]
    curvatures = [norms + ridge for ridge in ridges]
    step_sizes = [_OVERRELAXATION * mask / curvature for mask, curvature in zip(has_cost, curvatures, strict=True)]
    return _JointDescent(
        signs=pack_lanes([problem.signs for problem in problems]),
        ridges=pack_lanes(ridges),
        curvatures=pack_lanes(curvatures),
        step_sizes=pack_lanes(step_sizes),
        alpha=np.zeros(len(norms) * LINE_LANES, np.float32),
        weights=allocate_aligned(samples.width * LINE_LANES, np.float32, np.zeros),
        gaps=np.zeros(LINE_LANES, np.float32),
    )


def should_use_joint_descent(samples: Samples) -> bool:
    """Return whether joint descent is expected to speed up problems on these samples."""
    return bool(samples.sparse and samples.width <= _MAX_JOINT_WIDTH and samples.norms.max() <= _MAX_JOINT_NORM)


def run_joint_descent(problems: Sequence[LinearProblem], stop: StoppingRule, target_gap: float) -> list[Array]:
    """Return alpha for each of up to LINE_LANES problems, at a gap of about `target_gap` or at the epoch limit."""
    samples = problems[0].samples
    sample_indices = problems[0].sample_indices
    descent = _new_joint_descent(problems)
    call_count = 1 + len(samples.values) // _ENTRIES_PER_CALL
    generator = np.random.default_rng(0)
    for _ in range(_MAX_JOINT_EPOCHS):
        descent.gaps[:] = 0
        for order in np.array_split(generator.permutation(len(sample_indices)), call_count):
            _update_rows_jointly(samples, sample_indices, order, descent)
            stop.report_gap(float(descent.gaps.max()))
        is_unconverged = descent.gaps > target_gap
        if not is_unconverged.any():
            break
        descent.step_sizes.reshape(-1, LINE_LANES)[:, ~is_unconverged] = 0
    return list(descent.alpha.reshape(-1, LINE_LANES).T[: len(problems)].astype(np.float64, order="C"))
