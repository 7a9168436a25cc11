"""Crammer and Singer's multiclass SVM, whose loss is the hinge of the true class's score minus the best other score.

The method is dual coordinate descent, one row at a time (Keerthi, Sundararajan, Chang, Hsieh and Lin, KDD 2008). A
row's alphas sum to zero. The alpha of its true class is at most its cost, and the others are at most zero.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from svmd_solver.data import Samples, add_row, dot
from svmd_solver.runtime import Array, inner, nogil
from svmd_solver.solvers.linear.interior_point import (
    SimplexProblem,
    can_use_interior_point,
    get_dense_rows,
    solve_interior_point,
)
from svmd_solver.solvers.problems import LinearProblem, PrimalSolution, StoppingRule

_MAX_STEPS = 20_000
_VIOLATOR_SWEEPS = 20  # Sweeps over the violators in each step, before all the violations are computed again.
# If descent has not converged after this many steps, plus one step per `_WEIGHTS_PER_STEP` weights, it restarts from
# the interior-point method's solution.
_STEPS_BEFORE_RESTART = 30
_WEIGHTS_PER_STEP = 4


class _Dual(NamedTuple):
    sample_indices: Array
    codes: Array  # The class index of each row.
    costs: Array
    alphas: Array  # (rows, classes)
    weights: Array  # (classes, features)


@inner
def _find_simplex_threshold(values: Array, target_sum: float) -> float:
    """Return the t for which sum(max(values - t, 0)) is `target_sum`, by Michelot's projection onto a simplex."""
    threshold = -np.inf
    for _ in range(len(values)):
        total = 0.0
        count = 0
        for value in values:
            total += value * (value > threshold)
            count += value > threshold
        if not count or (total - target_sum) / count <= threshold:
            break
        threshold = (total - target_sum) / count
    return threshold


@nogil
def _update_rows(samples: Samples, dual: _Dual, rows: Array, values: Array) -> None:
    for row in rows:
        sample = dual.sample_indices[row]
        norm = max(samples.norms[sample], 1e-12)
        for code in range(len(values)):
            is_true_class = code == dual.codes[row]
            gradient = dot(samples, sample, dual.weights[code]) + (not is_true_class)
            values[code] = gradient + norm * (is_true_class * dual.costs[row] - dual.alphas[row, code])
        threshold = _find_simplex_threshold(values, norm * dual.costs[row])
        for code in range(len(values)):
            alpha = (code == dual.codes[row]) * dual.costs[row] - max(values[code] - threshold, 0.0) / norm
            if alpha != dual.alphas[row, code]:
                add_row(samples, sample, alpha - dual.alphas[row, code], dual.weights[code])
                dual.alphas[row, code] = alpha


def _restart_at_optimum(samples: Samples, dual: _Dual, bounds: Array, check_cancelled: Callable[[], object]) -> None:
    """Move `dual` to the interior-point solution, if one is found. An allocation is a bound minus its alpha."""
    has_cost = dual.costs > 0
    rows = get_dense_rows(samples, dual.sample_indices[has_cost])
    problem = SimplexProblem(
        rows=rows,
        penalties=np.ones(samples.width),
        base=bounds[has_cost],
        mixing=-np.eye(bounds.shape[1]),
        linear_costs=-1.0 * (bounds[has_cost] == 0),
        capacities=dual.costs[has_cost],
    )
    if (allocations := solve_interior_point(problem, check_cancelled)) is not None:
        dual.alphas[has_cost] = bounds[has_cost] - allocations
        dual.weights[:] = np.einsum("nk,nd->kd", dual.alphas[has_cost], rows)


def solve_crammer_singer(problems: list[LinearProblem], stop: StoppingRule) -> list[PrimalSolution]:
    """Solve the multiclass problem, given the one-vs-rest `problems` on the same rows.

    Each row takes its cost from the problem of its true class.
    """
    samples = problems[0].samples
    is_true_class = np.column_stack([problem.signs > 0 for problem in problems])
    bounds = is_true_class * np.column_stack([problem.costs for problem in problems])
    dual = _Dual(
        sample_indices=problems[0].sample_indices,
        codes=is_true_class.argmax(axis=1),
        costs=bounds.max(axis=1),
        alphas=np.zeros(is_true_class.shape),
        weights=np.zeros((len(problems), samples.width)),
    )
    generator = np.random.default_rng(0)
    restart_step = None
    if can_use_interior_point(samples, len(bounds), vector_count=len(problems)):
        restart_step = _STEPS_BEFORE_RESTART + dual.weights.size // _WEIGHTS_PER_STEP
    steps = 0
    while True:
        margins = list(map(problems[0].compute_margins, dual.weights))
        gradients = np.column_stack(margins) + ~is_true_class
        violations = gradients.max(axis=1) - np.where(dual.alphas < bounds, gradients, np.inf).min(axis=1)
        gap = max(float(violations.max()), 0.0)
        stop.report_gap(gap)
        if not gap > stop.tol or steps >= min(stop.max_steps, _MAX_STEPS):
            return [PrimalSolution(*pair, gap=gap, steps=steps) for pair in zip(dual.weights, margins, strict=True)]
        if steps == restart_step:
            _restart_at_optimum(samples, dual, bounds, partial(stop.report_gap, gap))
        else:
            violators = np.flatnonzero(violations > 0)
            for _ in range(_VIOLATOR_SWEEPS):
                _update_rows(samples, dual, generator.permutation(violators), np.empty(len(problems)))
        steps += 1
