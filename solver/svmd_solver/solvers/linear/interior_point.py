"""An interior-point method for linear SVMs with a hinge loss and few features.

Its iteration count barely depends on the features' scales or on C, both of which can make coordinate methods very slow.
It gives those methods a starting point at the optimum, and they still decide whether the fit has converged.

Each row allocates its capacity among k choices: two for the hinge loss, or one per class for Crammer and Singer's loss.

    minimize    sum(penalties * weights^2) / 2 + sum(linear_costs * allocations)
    subject to  penalties * weights = rows' (base + allocations @ mixing),
                allocations >= 0, and each row's allocations sum to its capacity

A feature with a penalty of zero is an unpenalized intercept. The steps are Mehrotra's predictor and corrector.

Reference: Ferris and Munson, "Interior-point methods for massive support vector machines", SIAM J. Optim. 13, 2002.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from svmd_solver.data import Samples
from svmd_solver.runtime import Array, limit_blas_threads

_MAX_UNKNOWNS = 1500  # The total number of weights, over all classes.
_MAX_VALUES = 1 << 26  # The maximum size of any one array: half a gigabyte.
_MAX_ITERATIONS = 100
# The mean of allocation * slack / capacity at which the zero allocations are identifiable.
_MIN_COMPLEMENTARITY = 1e-11
_STEP_FRACTION = 0.995  # The fraction of the distance to the boundary that a step covers.
_POLISH_STEPS = 5
_POLISH_RATIO = 1e7  # The ratio of a free allocation to its slack during polishing, relative to the capacity.


class SimplexProblem(NamedTuple):
    """The problem in the module's docstring, with n rows, d features, k choices and m weight vectors."""

    rows: Array  # (n, d)
    penalties: Array  # (d,)
    base: Array  # (n, m)
    mixing: Array  # (k, m)
    linear_costs: Array  # (n, k)
    capacities: Array  # (n,) Positive and finite.


def can_use_interior_point(samples: Samples, row_count: int, vector_count: int) -> bool:
    """Return whether the method's dense arrays are small enough for `vector_count` weight vectors."""
    row_values = max(samples.width, vector_count**2)
    return samples.width * vector_count <= _MAX_UNKNOWNS and row_count * row_values <= _MAX_VALUES


def get_dense_rows(samples: Samples, sample_indices: Array) -> Array:
    rows = samples.to_matrix()[sample_indices]
    return rows.toarray() if sparse.issparse(rows) else rows


class _NewtonSystem:
    """The linearized optimality conditions at one point, reduced to the weights and factorized."""

    def __init__(self, problem: SimplexProblem, allocations: Array, weights: Array, ratios: Array) -> None:
        """Build the system. `ratios` holds each allocation divided by its slack."""
        rows, penalties, base, mixing, _, _ = self._problem = problem
        # The coupling between each pair of a row's choices. Sums over these pairs have no cancellation.
        self._couplings = ratios[:, :, None] * (ratios / ratios.sum(axis=1, keepdims=True))[:, None, :]
        self._residual = rows.T @ (base + allocations @ mixing) - penalties[:, None] * weights
        width, vector_count = weights.shape
        matrix = np.zeros((vector_count, width, vector_count, width))
        for first, second in zip(*np.triu_indices(len(mixing), 1), strict=True):
            direction = mixing[first] - mixing[second]
            block = (rows.T * self._couplings[:, first, second]) @ rows
            for left in np.flatnonzero(direction):
                for right in np.flatnonzero(direction):
                    matrix[left, :, right] += direction[left] * direction[right] * block
        matrix = matrix.reshape(weights.size, -1) + np.diag(np.tile(penalties, vector_count))
        self._factor = cho_factor(matrix + np.diag(1e-14 * matrix.diagonal()), check_finite=False)

    def _reallocate(self, costs: Array) -> Array:
        """Return the change in the allocations, which move from the choices with higher `costs` to the others."""
        return (self._couplings * (costs[:, None, :] - costs[:, :, None])).sum(axis=2)

    def solve(self, costs: Array) -> tuple[Array, Array]:
        """Return the changes in the allocations and in the weights, given each choice's marginal cost."""
        rows, _, _, mixing, _, _ = self._problem
        right_side = self._residual + rows.T @ (self._reallocate(costs) @ mixing)
        solution = cho_solve(self._factor, right_side.T.ravel(), check_finite=False)
        weight_changes = solution.reshape(mixing.shape[1], -1).T
        return self._reallocate(costs + rows @ weight_changes @ mixing.T), weight_changes


class _Point(NamedTuple):
    """An iterate, or a step from one."""

    allocations: Array
    slacks: Array  # The amount by which each choice's cost exceeds the lowest cost in its row.
    weights: Array


def _compute_costs(problem: SimplexProblem, weights: Array) -> Array:
    return problem.linear_costs + problem.rows @ weights @ problem.mixing.T


def _find_step(problem: SimplexProblem, system: _NewtonSystem, point: _Point, target: Array | float) -> _Point:
    """Return the Newton step toward `allocations * slacks = target`."""
    allocations, slacks, weights = point
    costs = _compute_costs(problem, weights) - target / allocations
    allocation_changes, weight_changes = system.solve(costs)
    return _Point(allocation_changes, (target - slacks * allocation_changes) / allocations - slacks, weight_changes)


def _advance(point: _Point, step: _Point, fraction: float) -> _Point:
    """Take the whole step, or go `fraction` of the way to the boundary if that is shorter."""
    max_rate = max((-step.allocations / point.allocations).max(), (-step.slacks / point.slacks).max(), fraction)
    return _Point(*(value + fraction / max_rate * change for value, change in zip(point, step, strict=True)))


def _measure_complementarity(problem: SimplexProblem, point: _Point) -> float:
    return float(np.mean(point.allocations * point.slacks / problem.capacities[:, None]))


def _polish(problem: SimplexProblem, point: _Point) -> Array:
    """Round the near-zero allocations to zero, and correct the others with proximal steps."""
    capacities = problem.capacities[:, None]
    allocations, slacks, weights = point
    is_free = (allocations > capacities * slacks) | (allocations == allocations.max(axis=1, keepdims=True))
    for _ in range(_POLISH_STEPS):
        allocations = allocations * is_free
        allocations = allocations / allocations.sum(axis=1, keepdims=True) * capacities
        system = _NewtonSystem(problem, allocations, weights, _POLISH_RATIO * capacities * is_free)
        allocation_changes, weight_changes = system.solve(_compute_costs(problem, weights))
        allocations = allocations + allocation_changes
        weights = weights + weight_changes
        is_free &= allocations > 0
    allocations = allocations * is_free
    return allocations / allocations.sum(axis=1, keepdims=True) * capacities


def solve_interior_point(problem: SimplexProblem, check_cancelled: Callable[[], object]) -> Array | None:
    """Return the optimal allocations, or None on a numerical failure. `check_cancelled` may raise to stop."""
    capacities = problem.capacities[:, None]
    slacks = np.full(problem.linear_costs.shape, 1 + np.abs(problem.linear_costs).max())
    allocations = np.broadcast_to(capacities / slacks.shape[1], slacks.shape)
    point = _Point(allocations, slacks, np.zeros((len(problem.penalties), problem.mixing.shape[1])))
    with limit_blas_threads(), np.errstate(all="ignore"):
        try:
            for _ in range(_MAX_ITERATIONS):
                check_cancelled()
                complementarity = _measure_complementarity(problem, point)
                if not complementarity > _MIN_COMPLEMENTARITY:
                    break
                system = _NewtonSystem(problem, point.allocations, point.weights, point.allocations / point.slacks)
                predictor = _find_step(problem, system, point, target=0.0)
                centering = (_measure_complementarity(problem, _advance(point, predictor, 1.0)) / complementarity) ** 3
                target = centering * complementarity * capacities - predictor.allocations * predictor.slacks
                point = _advance(point, _find_step(problem, system, point, target), _STEP_FRACTION)
            allocations = _polish(problem, point)
        except LinAlgError:
            return None
    return allocations if np.isfinite(allocations).all() else None
