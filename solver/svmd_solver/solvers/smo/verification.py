"""Verification of the KKT gap in float64, without recomputing every gradient.

Each row has a bound on its gradient's rounding error. Only the rows that could be g_max or g_min within that bound are
recomputed, and the recomputed values are also used to check the bounds.
"""

import numpy as np

from svmd_solver.runtime import Array, inner
from svmd_solver.runtime.simd import item, store
from svmd_solver.solvers.smo.state import ActiveSet, BatchRows, SolverState, get_group

_SAFETY_FACTOR = 4  # The ratio of a gradient's error bound to its measured error.
_FLOAT64_ERROR = 2.0**-50  # The maximum difference between two float64 sums of a gradient, per unit summed.

# The values of `measure_gap`'s `error_sign`: the number of error bounds by which g_max and g_min are moved inward.
LOWER_BOUND = 1.0
AS_COMPUTED = 0.0
UPPER_BOUND = -1.0


@inner
def update_error_bounds(batch: BatchRows, state: SolverState, roundoff: float, negligible_term: float) -> None:
    """Add the possible error of the gradient updates since the last call to each row's error bound.

    Rounding errors accumulate as a random walk. Omitted terms, each below `negligible_term`, accumulate linearly.
    """
    floor = _SAFETY_FACTOR * roundoff + negligible_term * state.term_count
    state.term_count = 0
    rate = _SAFETY_FACTOR * roundoff * np.sqrt(state.squared_steps)
    state.squared_steps = 0
    for row in range(state.start, state.stop):
        rate += _FLOAT64_ERROR * abs(item(batch.beta, row))
    for row in range(state.start, state.stop):
        error = item(batch.errors, row) * rate + _FLOAT64_ERROR * abs(item(batch.targets, row)) + floor
        store(batch.error_bound, row, item(batch.error_bound, row) + error)


@inner
def restore_totals(batch: BatchRows, state: SolverState, groups: Array) -> None:
    """Remove the rounding drift in each group's sum of beta from the row with the most slack, and widen the bounds.

    With a linear kernel, the gap of a beta that violates its equality constraint depends on the position of the origin.
    """
    for group in range(len(groups)):
        excess = -groups[group].total
        compensation = 0.0  # The rounding error of the additions to `excess`, by Knuth's two-sum.
        max_slack_row = 0
        max_slack = 0.0
        for row in range(state.start, state.stop):
            beta = item(batch.beta, row)
            if beta != 0 and get_group(item(batch.lo, row), groups) == group:
                new_excess = excess + beta
                added = new_excess - excess
                compensation += (excess - (new_excess - added)) + (beta - added)
                excess = new_excess
                slack = min(beta - item(batch.lo, row), item(batch.hi, row) - beta)
                if slack > max_slack:
                    max_slack_row = row
                    max_slack = slack
        excess += compensation
        if 0 < 2 * abs(excess) < max_slack:
            store(batch.beta, max_slack_row, item(batch.beta, max_slack_row) - excess)
            for row in range(state.start, state.stop):
                error = _SAFETY_FACTOR * abs(excess) * item(batch.errors, row)
                store(batch.error_bound, row, item(batch.error_bound, row) + error)


@inner
def measure_gap(batch: BatchRows, state: SolverState, groups: Array, error_sign: float) -> float:
    """Set each group's g_max and g_min, and return the largest gap, or with `error_sign` a bound on it."""
    gap = 0.0
    for group in range(len(groups)):
        g_max = -np.inf
        g_min = np.inf
        for row in range(state.start, state.stop):
            beta = item(batch.beta, row)
            gradient = item(batch.gradient, row)
            allowance = error_sign * item(batch.error_bound, row)
            in_group = get_group(item(batch.lo, row), groups) == group
            g_max = max(g_max, gradient - allowance if in_group & (beta < item(batch.hi, row)) else -np.inf)
            g_min = min(g_min, gradient + allowance if in_group & (beta > item(batch.lo, row)) else np.inf)
        groups[group].g_max = g_max
        groups[group].g_min = g_min
        gap = max(gap, g_max - g_min)
    return gap


@inner
def activate_uncertain_rows(
    batch: BatchRows, active: ActiveSet, state: SolverState, groups: Array, margin: float
) -> None:
    """Set up a pass that recomputes the rows that could be g_max or g_min, or be within a nonzero `margin` of the gap.

    Their gradients are reset to their targets, and every row with a nonzero beta is listed as changed by that amount.
    """
    count = 0
    moved_count = 0
    for row in range(state.start, state.stop):
        beta = item(batch.beta, row)
        gradient = item(batch.gradient, row)
        error_bound = item(batch.error_bound, row)
        group = groups[get_group(item(batch.lo, row), groups)]
        g_max = min(group.g_max, group.g_min) - margin if margin else group.g_max
        g_min = max(group.g_max, group.g_min) + margin if margin else group.g_min
        may_be_max = (beta < item(batch.hi, row)) & (gradient + error_bound >= g_max)
        may_be_min = (beta > item(batch.lo, row)) & (gradient - error_bound <= g_min)
        # Branchless compaction: every row is written, but only some advance the count.
        store(active.rows, count, row)
        store(active.gradient, count, item(batch.targets, row))
        count += (may_be_max | may_be_min) & (error_bound > 0)
        store(active.moved, moved_count, row)
        store(active.changes, moved_count, beta)
        moved_count += beta != 0
    state.active_count = count
    state.moved_count = moved_count


@inner
def store_exact_gradients(batch: BatchRows, active: ActiveSet, state: SolverState) -> bool:
    """Store the recomputed gradients. If the error bounds were too low, increase them and return False."""
    error_ratio = 0.0
    for t in range(state.active_count):
        row = item(active.rows, t)
        exact = item(active.gradient, t)
        error = abs(exact - item(batch.gradient, row))
        error_ratio = max(error_ratio, _SAFETY_FACTOR * error / item(batch.error_bound, row))
        store(batch.gradient, row, exact)
        store(batch.error_bound, row, 0.0)
    if error_ratio > 1:
        for row in range(state.start, state.stop):
            store(batch.error_bound, row, item(batch.error_bound, row) * 2 * error_ratio)
        return False
    return True


@inner
def compute_multipliers(batch: BatchRows, state: SolverState, groups: Array) -> None:
    """Set each group's multiplier to the mean gradient of its free rows, as LIBSVM does for rho."""
    for index in range(len(groups)):
        group = groups[index]
        gradient_sum = 0.0
        count = 0
        for row in range(state.start, state.stop):
            lo = item(batch.lo, row)
            beta = item(batch.beta, row)
            is_free = (lo < beta) & (beta < item(batch.hi, row)) & (get_group(lo, groups) == index)
            gradient_sum += item(batch.gradient, row) * is_free
            count += is_free
        if not count:  # With no free rows, any value between g_max and g_min is optimal.
            for end in (group.g_max, group.g_min):
                if abs(end) < np.inf:
                    gradient_sum += end
                    count += 1
        group.multiplier = gradient_sum / count
