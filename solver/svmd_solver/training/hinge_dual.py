"""Solves the dual of a hinge loss: warm starts, and recovery from ill-conditioning (unscaled features or a huge C).

SMO gets a step limit that is enough for any well-conditioned problem. Past it, a problem with a linear kernel restarts
from an interior-point solution. Any other continues, unless its coefficients show that it cannot converge.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from svmd_solver.data import Samples, combine_rows_compensated, compute_dot_products
from svmd_solver.kernels import BatchKernel
from svmd_solver.runtime import Array
from svmd_solver.solvers import (
    DualProblems,
    DualSolution,
    Iterate,
    LinearProblem,
    SimplexProblem,
    StoppingRule,
    can_use_interior_point,
    get_dense_rows,
    initialize_iterate,
    run_coordinate_descent,
    solve_dual,
    solve_interior_point,
)

_MIN_DESCENT_ROWS = 1000  # SMO alone is as fast on fewer rows.
# Coordinate descent switches to SMO at this gap, or after this many passes. Measured on the benchmark's sets.
_DESCENT_GAP = 0.02
_DESCENT_PASSES = 20
_SCALE_EPSILON = 1e-15  # Added to a factor, so that rounding leaves no row just short of its bound.

# Steps for a linear kernel: about the time that the interior-point method takes.
_LINEAR_BASE_STEPS = 10_000
_LINEAR_STEPS_PER_ROW = 6
_SQUARED_WIDTH_PER_STEP = 300
# Steps for other kernels: a few seconds, where a step costs the row count plus _STEP_COST.
_KERNEL_COST_LIMIT = 10**10
_STEP_COST = 1000
_KERNEL_STEPS_PER_ROW = 20
# The largest term of a margin, relative to the targets' range. SMO's steps grow in proportion to it, without bound.
_MAX_TERM_RATIO = 1e6


def rescale_start(problems: DualProblems, start: Iterate | None) -> Iterate | None:
    """Scale the solution for a smaller C by the factor that best fits each problem's larger box."""
    if start is None:
        return None
    batch = problems.batch
    targets = problems.targets
    with np.errstate(divide="ignore", invalid="ignore"):
        bounds = np.where(start.beta > 0, problems.hi, problems.lo)
        largest_factors = np.fmin.reduceat(np.abs(bounds / start.beta), batch.starts)
        if not (largest_factors > 1).any():
            return start
        curvatures = batch.sum_per_problem((targets - start.gradient) * start.beta)
        best_factors = batch.sum_per_problem(targets * start.beta) / curvatures
        factors = np.where(curvatures > 0, np.minimum(largest_factors, best_factors), 1.0)
    is_growing = batch.repeat(factors > 1)
    factors = np.where(is_growing, batch.repeat(factors), 1.0)
    return Iterate(
        beta=start.beta * factors * (1 + _SCALE_EPSILON * is_growing),
        gradient=np.where(is_growing, targets + factors * (start.gradient - targets), start.gradient),
        error_bound=start.error_bound * factors,
    )


def create_hinge_start(
    problems: DualProblems, kernel: BatchKernel, start: Iterate | None, stop: StoppingRule
) -> Iterate | None:
    """Create a warm start. With a linear kernel, coordinate descent gets close to the optimum.

    An unbounded last row is not data: it absorbs sum(beta), for a problem with no free intercept.
    """
    start = rescale_start(problems, start)
    if kernel.linear_samples is None or stop.max_steps < _DESCENT_PASSES * problems.batch.sizes.max():
        return start
    iterate = initialize_iterate(problems, start)
    for index in np.flatnonzero(problems.batch.sizes >= _MIN_DESCENT_ROWS).tolist():
        rows = problems.batch.get_slice(index)
        targets = problems.targets[rows]
        signs = np.where(problems.hi[rows] > 0, 1.0, -1.0)
        costs = problems.hi[rows] - problems.lo[rows]
        free_intercept = problems.hi[rows][-1] == 0 or problems.lo[rows][-1] == 0
        if not free_intercept:
            costs[-1] = 0
        if costs.max() == np.inf:
            continue
        problem = LinearProblem(
            samples=kernel.linear_samples,
            sample_indices=kernel.sample_indices[rows],
            signs=signs,
            costs=costs,
            target_margins=signs * targets,
        )
        beta, weights = run_coordinate_descent(
            problem, stop, target_gap=_DESCENT_GAP, max_epochs=_DESCENT_PASSES, free_intercept=free_intercept
        )
        if not free_intercept:
            beta[-1] = -beta.sum()
        iterate.beta[rows] = beta
        iterate.gradient[rows] = targets - problem.compute_margins(weights)
        iterate.error_bound[rows] = 0
    return iterate


def _solve_by_interior_point(
    problem: DualProblems, samples: Samples, sample_indices: Array, iterate: Iterate, check: Callable[[], object]
) -> None:
    """Move one problem's part of `iterate` to its optimum, if the method finds that. Its beta must sum to zero.

    An unbounded last row is not data: it absorbs sum(beta), for a problem with no free intercept.
    """
    rows = problem.batch.get_slice(0)
    targets, lower, upper = problem.targets[rows], problem.lo[rows], problem.hi[rows]
    indices = sample_indices[rows]
    has_intercept = not (lower[-1] == -np.inf and upper[-1] == np.inf)
    is_movable = lower < upper
    is_movable[-1] &= has_intercept
    capacities = (upper - lower)[is_movable]
    if not np.isfinite(capacities).all():
        return
    features = get_dense_rows(samples, indices[is_movable])
    simplex_problem = SimplexProblem(  # The two slacks are beta - lower and upper - beta.
        rows=np.column_stack([features, np.full(len(features), float(has_intercept))]),
        penalties=np.append(np.ones(samples.width), float(not has_intercept)),
        base=lower[is_movable, None],
        mixing=np.array([[1.0], [0.0]]),
        linear_costs=np.outer(-targets[is_movable], [1.0, 0.0]),
        capacities=capacities,
    )
    if (slacks := solve_interior_point(simplex_problem, check)) is None:
        return
    beta = np.zeros(len(indices))
    beta[is_movable] = np.where(slacks[:, 1] == 0, upper[is_movable], lower[is_movable] + slacks[:, 0])
    if not has_intercept:
        beta[-1] = -beta.sum()
    margins = np.empty(len(indices))
    compute_dot_products(samples, indices, combine_rows_compensated(samples, indices, beta), margins)
    iterate.beta[rows] = beta
    iterate.gradient[rows] = targets - margins
    iterate.error_bound[rows] = 0


def _is_diverging(problem: DualProblems, kernel: BatchKernel, beta: Array) -> bool:
    rows = problem.batch.get_slice(0)
    largest_term = np.abs(beta[rows]).max() * np.median(kernel.errors[rows])  # Errors are about the values' size.
    return bool(largest_term > _MAX_TERM_RATIO * np.ptp(problem.targets[rows]))


def merge_continuation(solution: DualSolution, index: int, continuation: DualSolution) -> DualSolution:
    """Update a batch's solution with the result of continuing its problem `index` alone."""
    solution.multipliers[index] = continuation.multipliers[0]
    solution.gaps[index] = continuation.gaps[0]
    solution.steps[index] += continuation.steps[0]
    return solution._replace(iterate=continuation.iterate)


def solve_hinge_dual(
    problems: DualProblems, kernel: BatchKernel, stop: StoppingRule, start: Iterate | None
) -> DualSolution:
    """Solve problems whose beta sums to zero. If `stop` has a step limit, a diverging problem runs up to it."""
    row_count = int(problems.batch.sizes.max())
    samples = kernel.linear_samples
    if samples is not None and can_use_interior_point(samples, row_count, vector_count=1):
        steps_per_row = _LINEAR_STEPS_PER_ROW + samples.width**2 // _SQUARED_WIDTH_PER_STEP
        step_limit = _LINEAR_BASE_STEPS + steps_per_row * row_count
    else:
        samples = None
        step_limit = _KERNEL_COST_LIMIT // (row_count + _STEP_COST) + _KERNEL_STEPS_PER_ROW * row_count
    solution = solve_dual(problems, kernel, stop._replace(max_steps=min(stop.max_steps, step_limit)), start)
    if stop.max_steps <= step_limit:
        return solution
    for index in np.flatnonzero((solution.steps >= step_limit) & (solution.gaps > stop.tol)).tolist():
        problem = problems.select_problem(index)
        if samples is not None:
            check = partial(stop.report_gap, solution.gaps[index])
            _solve_by_interior_point(problem, samples, kernel.sample_indices, solution.iterate, check)
        elif stop.max_steps == np.inf and _is_diverging(problem, kernel, solution.iterate.beta):
            continue
        remaining = stop._replace(max_steps=stop.max_steps - step_limit)
        solution = merge_continuation(solution, index, solve_dual(problem, kernel, remaining, solution.iterate))
    return solution
