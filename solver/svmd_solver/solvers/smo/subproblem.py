"""Optimization of one working set: SMO steps, and Newton steps if the kernel matrix is too ill-conditioned for SMO.

SMO uses the second-order pair selection of Fan, Chen and Lin (JMLR 6, 2005).

The Newton steps form an active-set method on the free rows (Nocedal and Wright, "Numerical Optimization", section
16.5). The Cholesky factor of their kernel matrix gives the direction. A row that reaches its bound is removed from the
factor by a rank-one update, and the step is repeated.
"""

from typing import NamedTuple

import numpy as np

from svmd_solver.runtime import Array, as_variable, inner, nogil
from svmd_solver.runtime.simd import (
    count_lanes,
    fma,
    iota,
    item,
    load,
    maximum,
    minimum,
    reduce_max,
    splat,
    store,
    where_greater,
)
from svmd_solver.solvers.cholesky import add_scaled, compute_dot, factorize, remove_row, solve_in_place
from svmd_solver.solvers.smo.state import MASK_STRIDE, SolverState, WorkingSet, get_epsilon, get_group, set_masks

_MAX_STEPS_PER_ROW = 12  # A working set that needs more SMO steps is ill-conditioned, and Newton steps are faster.
_SNAP_FRACTION = 1 - 1e-14  # A step this close to a bound goes exactly to it, so that the row does not count as free.
_MAX_ALTERNATIONS = 4  # Between Newton steps and SMO, before another working set is selected.
_RIDGE_EPSILONS = 16  # In rounding errors of the diagonal: enough to factorize a singular kernel matrix.
_MIN_FREE_ROWS = 3  # With two rows, an SMO step is already a Newton step.
_REMOVED = -1


@nogil
def optimize_pairs(working: WorkingSet, state: SolverState, groups: Array) -> bool:
    """Take SMO steps until the working set reaches its target gap. Return False if that takes too many steps.

    Each step increases beta[i] and decreases beta[j]. Its gradient update is fused into the next step's first loop.
    """
    K = working.kernel
    size = state.working_count
    zero = splat(K, 0)
    for t in range(size):
        store(working.diagonal, t, item(K, item(working.offsets, t) + t))
    limit = min(state.step_limit, state.steps + _MAX_STEPS_PER_ROW * size)
    row_i = 0
    row_j = 0
    step = 0.0
    mask_start = 0  # The start of the current group's section of the masks.
    converged_groups = 0
    while True:
        mask_start = (len(groups) - 1) * MASK_STRIDE - mask_start  # Two groups alternate.

        # 1. Update the gradient, and choose i: the row with the highest gradient whose beta can increase.
        best = splat(K, -np.inf)
        best_rows = zero
        g_min = splat(K, np.inf)
        for t in range(0, size, count_lanes(K)):
            gradient = fma(load(K, row_j + t) - load(K, row_i + t), step, load(working.gradient, t))
            store(working.gradient, t, gradient)
            upward = gradient + load(working.up, mask_start + t)
            best_rows = where_greater(upward, best, iota(K) + t, best_rows)
            best = maximum(upward, best)
            g_min = minimum(gradient + load(working.down, mask_start + t), g_min)
        g_max = reduce_max(best)
        if not g_max + reduce_max(zero - g_min) > state.working_target_gap:
            step = 0.0
            converged_groups += 1
            if converged_groups == len(groups):
                return True
            continue
        converged_groups = 0
        if state.steps >= limit:
            return bool(state.steps >= state.step_limit)
        i = int(reduce_max(where_greater(g_max, best, zero, best_rows)))
        row_i = item(working.offsets, i)
        K_ii = item(working.diagonal, i)

        # 2. Choose j: the row whose beta can decrease with the largest gain, slope^2 / curvature.
        # It replaces a curvature that is zero or, with the sigmoid kernel, negative.
        min_curvature = get_epsilon(K) * abs(K_ii) + 1e-30
        best = splat(K, -1)
        best_rows = zero
        for t in range(0, size, count_lanes(K)):
            slopes = g_max - (load(working.gradient, t) + load(working.down, mask_start + t))
            curvatures = maximum(fma(load(K, row_i + t), -2, load(working.diagonal, t) + K_ii), min_curvature)
            gains = where_greater(slopes, zero, slopes * slopes / curvatures, -1)
            best_rows = where_greater(gains, best, iota(K) + t, best_rows)
            best = maximum(gains, best)
        j = int(reduce_max(where_greater(reduce_max(best), best, zero, best_rows)))
        row_j = item(working.offsets, j)

        # 3. Step to the pair's optimum, clipped to its bounds.
        beta_i = item(working.beta, i)
        beta_j = item(working.beta, j)
        slack_i = item(working.hi, i) - beta_i
        slack_j = beta_j - item(working.lo, j)
        curvature = max(np.float64(K_ii) + item(working.diagonal, j) - 2 * item(K, row_i + j), min_curvature)
        step = min((g_max - item(working.gradient, j)) / curvature, min(slack_i, slack_j))
        store(working.beta, i, item(working.hi, i) if step >= slack_i * _SNAP_FRACTION else beta_i + step)
        store(working.beta, j, item(working.lo, j) if step >= slack_j * _SNAP_FRACTION else beta_j - step)
        set_masks(working, i, groups)
        set_masks(working, j, groups)
        state.steps += 1


class NewtonFactor(NamedTuple):
    """The buffers for Newton steps. All except `kernel_direction` are indexed by position among the free rows."""

    upper: Array  # (capacity, capacity) U, with U'U = K + ridge. A removed row is a row of the identity matrix.
    free: Array  # Positions in the working set, or _REMOVED.
    direction: Array
    kernel_direction: Array  # K @ direction, over the whole working set.
    normals: Array  # (2, capacity) The normal vector of each equality constraint: 1 for the group's rows.
    solved_normals: Array  # (2, capacity) The inverse of K times each normal vector.


def new_newton_factor(capacity: int) -> NewtonFactor:
    return NewtonFactor(
        upper=np.zeros((capacity, capacity)),
        free=np.zeros(capacity, np.int64),
        direction=np.zeros(capacity),
        kernel_direction=np.zeros(capacity),
        normals=np.zeros((2, capacity)),
        solved_normals=np.zeros((2, capacity)),
    )


@inner
def _factorize_free_rows(working: WorkingSet, factor: NewtonFactor, count: int) -> bool:
    upper = factor.upper
    free = factor.free
    max_diagonal = 0.0
    for a in range(count):
        max_diagonal = max(max_diagonal, abs(working.diagonal[free[a]]))
    for a in range(count):
        for b in range(a, count):
            upper[a, b] = item(working.kernel, working.offsets[free[a]] + item(free, b))
        scale = abs(upper[a, a]) + 1e-6 * max_diagonal  # An all-zero row also needs a ridge.
        upper[a, a] += _RIDGE_EPSILONS * get_epsilon(working.kernel) * np.sqrt(count) * scale
    return factorize(upper, count)


@inner
def _make_orthogonal(x: Array, normal: Array, direction: Array) -> None:
    """Add a multiple of `direction` to x, so that x is orthogonal to `normal`."""
    for _ in range(2):  # The second iteration removes the first one's cancellation error.
        add_scaled(x, -compute_dot(normal, x) / compute_dot(normal, direction), direction)


@inner
def _find_direction(working: WorkingSet, factor: NewtonFactor, count: int, groups: Array) -> None:
    """Compute the Newton direction that preserves each group's sum of beta."""
    free = factor.free
    direction = factor.direction[:count]
    for a in range(count):
        direction[a] = working.gradient[free[a]] if free[a] != _REMOVED else 0.0
    solve_in_place(factor.upper, direction)
    previous = -1
    for group in range(len(groups)):
        normal = factor.normals[group, :count]
        solved = factor.solved_normals[group, :count]
        for a in range(count):
            normal[a] = solved[a] = free[a] != _REMOVED and get_group(working.lo[free[a]], groups) == group
        if compute_dot(normal, normal) > 0:
            solve_in_place(factor.upper, solved)
            if previous >= 0:
                _make_orthogonal(solved, factor.normals[previous, :count], factor.solved_normals[previous, :count])
            _make_orthogonal(direction, normal, solved)
            previous = group
    for group in range(len(groups)):  # With a singular K, one group's projection leaves an error in the other.
        normal = factor.normals[group, :count]
        if compute_dot(normal, normal) > 0:
            _make_orthogonal(direction, normal, normal)


@nogil
def _take_newton_steps(working: WorkingSet, size: int, groups: Array, factor: NewtonFactor) -> None:
    free = factor.free
    direction = factor.direction
    kernel_direction = factor.kernel_direction[:size]
    count = as_variable(0)
    for t in range(size):
        free[count] = t
        count += working.lo[t] < working.beta[t] < working.hi[t]
    if count < _MIN_FREE_ROWS or not _factorize_free_rows(working, factor, count):
        return
    for _ in range(count - len(groups)):
        # 1. Find the direction, and the first row to reach a bound along it.
        _find_direction(working, factor, count, groups)
        for t in range(size):
            kernel_direction[t] = 0
        max_step = np.inf
        blocking = 0
        for a in range(count):
            if direction[a] != 0:
                t = free[a]
                add_scaled(kernel_direction, direction[a], working.kernel[working.offsets[t] :])
                bound = working.hi[t] if direction[a] > 0 else working.lo[t]
                step_to_bound = (bound - working.beta[t]) / direction[a]
                if step_to_bound < max_step:
                    max_step = step_to_bound
                    blocking = a

        # 2. Do an exact line search.
        slope = 0.0
        curvature = 0.0
        for a in range(count):
            if direction[a] != 0:
                slope += direction[a] * working.gradient[free[a]]
                curvature += direction[a] * kernel_direction[free[a]]
        step = min(slope / curvature, max_step) if curvature > 0 else max_step
        if not (slope > 0 and step < np.inf):
            return

        # 3. Take the step. If a bound blocked it, continue without that row.
        for t in range(size):
            working.gradient[t] -= step * kernel_direction[t]
        for a in range(count):
            if direction[a] != 0:
                t = free[a]
                working.beta[t] = min(max(working.beta[t] + step * direction[a], working.lo[t]), working.hi[t])
                if a == blocking and step == max_step:
                    working.beta[t] = working.hi[t] if direction[a] > 0 else working.lo[t]
                set_masks(working, t, groups)
        if step < max_step:
            return
        remove_row(factor.upper, blocking, count)
        free[blocking] = _REMOVED


def optimize_with_newton(working: WorkingSet, state: SolverState, groups: Array, factor: NewtonFactor) -> None:
    """Alternate Newton steps, which optimize the free rows, with SMO, which moves other rows off their bounds."""
    for _ in range(_MAX_ALTERNATIONS):
        _take_newton_steps(working, state["working_count"], groups, factor)
        if optimize_pairs(working, state, groups):
            return
