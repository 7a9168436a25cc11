"""The backend of LinearSVC and LinearSVR.

As in LIBLINEAR, the intercept is the weight of a constant last feature, and is regularized.
"""

import math
from collections.abc import Callable
from typing import cast

import numpy as np
from scipy import sparse

from svmd_solver.data import Samples, choose_layout, combine_rows, find_first_duplicates
from svmd_solver.kernels import LINEAR, ComputingSource, Kernel
from svmd_solver.options import Options
from svmd_solver.runtime import Array, Matrix, ThreadPool
from svmd_solver.runtime.simd import LINE_LANES
from svmd_solver.solvers import (
    Batch,
    DualProblems,
    Iterate,
    LinearProblem,
    PrimalSolution,
    StoppingRule,
    can_factorize_hessian,
    compute_squared_hinge_gap,
    run_coordinate_descent,
    run_joint_descent,
    should_use_joint_descent,
    solve_crammer_singer,
    solve_l1,
    solve_squared_hinge,
)
from svmd_solver.training.backend import BatchSolution, ModelParameters, Solve, TrainingBackend
from svmd_solver.training.decomposition import PreparedData, ProblemBatch
from svmd_solver.training.hinge_dual import create_hinge_start, solve_hinge_dual

_HINGE_TOL_DIVISOR = 15  # The primal objective's error is proportional to the gap, so SMO uses a smaller tol.
_MIN_JOINT_CLASSES = 5  # A joint pass costs about as much as a few single ones, which also shrink.
_DESCENT_PASSES = 100  # On the squared hinge, before Newton's method takes over. Measured on the benchmark's text.
# Conjugate gradients are slow if a row's cost times its squared norm exceeds this, so descent gets more passes.
_ILL_CONDITIONING_THRESHOLD = 1000
_LONG_DESCENT_PASSES = 1000

_SolverFactory = Callable[[LinearProblem, ThreadPool], Solve]  # The problem's costs come with each solve.
_JointMethod = Callable[[list[LinearProblem], StoppingRule], list[PrimalSolution]]


def _append_intercept_column(X: Matrix, value: float) -> Matrix:
    """Append the intercept's constant feature to X, and a last row of zeros for the hinge loss."""
    row_count, width = X.shape
    if not sparse.issparse(X):
        extended = np.zeros((row_count + 1, width + 1))
        extended[:-1, :-1] = X
        extended[:-1, -1] = value
        return extended
    column = np.full(row_count, value), np.zeros(row_count, np.int32), np.arange(row_count + 1, dtype=np.int32)
    X = sparse.hstack([X, sparse.csr_array(column)])
    X.resize(row_count + 1, width + 1)
    return X


def _to_batch_solution(solution: PrimalSolution, iterate: Iterate | None = None) -> BatchSolution:
    return BatchSolution(
        batch=Batch.from_sizes([len(solution.weights)]),
        indices=np.arange(len(solution.weights)),
        values=solution.weights,
        intercepts=np.zeros(1),
        gaps=np.array([solution.gap]),
        steps=np.array([solution.steps]),
        scales=np.ones(1),
        margins=solution.margins,
        iterate=iterate,
    )


def _create_hinge_solver(problem: LinearProblem, pool: ThreadPool) -> Solve:
    """Solve by SMO. This dual has no equality constraint, so the unbounded row of zeros absorbs SMO's.

    As in LIBLINEAR, `max_steps` counts passes, of one SMO step for each row.
    """
    samples = problem.samples
    indices = np.append(problem.sample_indices, len(samples.norms) - 1)
    targets = np.append(problem.signs * problem.target_margins, 0.0)
    kernel = ComputingSource(Kernel(LINEAR), samples, pool).make_batch_kernel(indices)

    def solve(costs: Array, start: BatchSolution | None, stop: StoppingRule) -> BatchSolution:
        bounds = np.append(problem.signs * costs, 0.0)
        dual = DualProblems.from_signed_bounds(Batch.from_sizes([len(indices)]), targets=targets, bounds=bounds)
        dual.lo[-1] = -np.inf
        dual.hi[-1] = np.inf
        stop = stop._replace(max_steps=stop.max_steps * len(indices))
        warm_start = create_hinge_start(dual, kernel, start.iterate if start else None, stop)
        tighter_stop = stop._replace(tol=stop.tol / _HINGE_TOL_DIVISOR)
        iterate, _, gaps, steps = solve_hinge_dual(dual, kernel, tighter_stop, warm_start)
        solution = PrimalSolution(
            weights=combine_rows(samples, indices, iterate.beta),
            margins=(targets - iterate.gradient)[:-1],
            gap=gaps[0],
            steps=math.ceil(steps[0] / len(indices)),
        )
        return _to_batch_solution(solution, iterate)

    return solve


def _evaluate_descent(problem: LinearProblem, alpha: Array, weights: Array) -> PrimalSolution:
    margins = problem.compute_margins(weights)
    gap = compute_squared_hinge_gap(problem, alpha, margins)
    return PrimalSolution(weights=weights, margins=margins, gap=gap, steps=1)


def _solve_by_descent_then_newton(
    problem: LinearProblem, stop: StoppingRule, alpha: Array | None = None
) -> PrimalSolution:
    is_ill_conditioned = (
        np.mean(problem.costs * problem.samples.norms[problem.sample_indices]) > _ILL_CONDITIONING_THRESHOLD
    )
    passes = _LONG_DESCENT_PASSES if is_ill_conditioned else _DESCENT_PASSES
    beta, weights = run_coordinate_descent(
        problem, stop, target_gap=stop.tol / 4, max_epochs=passes, squared=True, start=alpha
    )
    solution = _evaluate_descent(problem, problem.signs * beta, weights)
    return solution if solution.gap <= stop.tol else solve_squared_hinge(problem, stop, weights)


def _create_squared_hinge_solver(problem: LinearProblem, pool: ThreadPool) -> Solve:
    """Solve by Newton's method, after coordinate descent if the Hessian is too large to factor."""

    def solve(costs: Array, start: BatchSolution | None, stop: StoppingRule) -> BatchSolution:
        weighted = problem._replace(costs=costs)
        if not can_factorize_hessian(problem.samples, len(costs)) and stop.max_steps >= _DESCENT_PASSES:
            return _to_batch_solution(_solve_by_descent_then_newton(weighted, stop))
        return _to_batch_solution(solve_squared_hinge(weighted, stop, start.values if start else None))

    return solve


def _create_l1_solver(problem: LinearProblem, pool: ThreadPool) -> Solve:
    def solve(costs: Array, start: BatchSolution | None, stop: StoppingRule) -> BatchSolution:
        return _to_batch_solution(solve_l1(problem._replace(costs=costs), stop, start.values if start else None))

    return solve


def _create_regression_solver(
    create_solver: _SolverFactory, problem: LinearProblem, epsilon: float, pool: ThreadPool
) -> Solve:
    """Solve a regression on `problem.target_margins`. Each row appears twice, once for each side of the tube."""
    row_count = len(problem.sample_indices)
    signs = np.repeat([1.0, -1.0], row_count)
    two_sided = problem._replace(
        sample_indices=np.tile(problem.sample_indices, 2),
        signs=signs,
        target_margins=signs * np.tile(problem.target_margins, 2) - epsilon,
    )
    solve_two_sided = create_solver(two_sided, pool)

    def solve(costs: Array, start: BatchSolution | None, stop: StoppingRule) -> BatchSolution:
        solution = solve_two_sided(np.tile(costs, 2), start, stop)
        return solution._replace(margins=cast(Array, solution.margins)[:row_count])

    return solve


def _solve_squared_hinge_jointly(problems: list[LinearProblem], stop: StoppingRule) -> list[PrimalSolution]:
    """Run coordinate descent on all classes together, then finish each unconverged class alone."""

    def finish(problem: LinearProblem, alpha: Array) -> PrimalSolution:
        solution = _evaluate_descent(problem, alpha, problem.compute_weights(alpha))
        return solution if solution.gap <= stop.tol else _solve_by_descent_then_newton(problem, stop, alpha)

    return list(map(finish, problems, run_joint_descent(problems, stop, target_gap=stop.tol), strict=True))


def _solve_crammer_singer_problems(problems: list[LinearProblem], stop: StoppingRule) -> list[PrimalSolution]:
    """For two classes there is one problem, whose weights are the difference of the two classes' weights."""
    if len(problems) > 1:
        return solve_crammer_singer(problems, stop)
    first, second = solve_crammer_singer([problems[0]._replace(signs=-problems[0].signs), problems[0]], stop)
    return [second._replace(weights=second.weights - first.weights, margins=second.margins - first.margins)]


def _create_joint_solver(samples: Samples, problems: ProblemBatch, method: _JointMethod) -> Solve:
    """Solve one-vs-rest problems together, with `method`."""
    spans = [problems.batch.get_slice(problem) for problem in range(len(problems.batch.sizes))]

    def solve(costs: Array, start: BatchSolution | None, stop: StoppingRule) -> BatchSolution:
        linear_problems = [
            LinearProblem(samples, sample_indices=problems.rows[span], signs=problems.targets[span], costs=costs[span])
            for span in spans
        ]
        solutions = method(linear_problems, stop)
        joined = BatchSolution.join([_to_batch_solution(solution).compact() for solution in solutions])
        return joined._replace(margins=np.concatenate([solution.margins for solution in solutions]))

    return solve


def _select_solver_factory(options: Options) -> _SolverFactory:
    if options.penalty == "l1":
        return _create_l1_solver
    return _create_squared_hinge_solver if options.has_squared_loss else _create_hinge_solver


class LinearBackend(TrainingBackend):
    """A `TrainingBackend` that maintains the weight vector."""

    def __init__(self, prepared: PreparedData, options: Options, pool: ThreadPool) -> None:
        self._width = prepared.width
        self._options = options
        self._pool = pool
        constant = options.intercept_scaling if options.fit_intercept else 0.0
        X = _append_intercept_column(prepared.get_features(), constant)
        self._layout = choose_layout(X)
        self._samples = self._layout.to_samples(X, np.float64)
        if can_factorize_hessian(self._samples, len(prepared.rows)):
            self.first_duplicates = find_first_duplicates(self._samples, prepared.values.view(np.int64))
        else:  # Such data is solved by coordinate descent, which merging duplicates slows.
            has_many_problems = options.multiclass == "ovr" and prepared.class_count >= _MIN_JOINT_CLASSES
            allows_descent = not 0 <= options.max_iter < _DESCENT_PASSES
            uses_descent = allows_descent and _select_solver_factory(options) is _create_squared_hinge_solver
            if has_many_problems and uses_descent and should_use_joint_descent(self._samples):
                self.max_joint_problems = LINE_LANES

    def create_solver(self, problems: ProblemBatch) -> Solve:
        options = self._options
        if options.is_crammer_singer:
            return _create_joint_solver(self._samples, problems, _solve_crammer_singer_problems)
        if self.max_joint_problems > 1:
            return _create_joint_solver(self._samples, problems, _solve_squared_hinge_jointly)
        problem = LinearProblem(self._samples, sample_indices=problems.rows, signs=problems.targets, costs=np.empty(0))
        if options.is_regression:
            problem = problem._replace(target_margins=problems.targets)
            return _create_regression_solver(_select_solver_factory(options), problem, options.epsilon, self._pool)
        return _select_solver_factory(options)(problem, self._pool)

    def assemble(self, solution: BatchSolution, C: float) -> ModelParameters:
        weights = solution.to_matrix(solution.indices, self._samples.width)
        if self._layout.used_columns is None:
            weights = weights.toarray()
            constant_weights = weights[:, self._width]
        else:
            weights = self._layout.restore_columns(weights, self._width + 1)
            constant_weights = weights[:, self._width :].toarray()[:, 0]
        return ModelParameters(
            kernel=Kernel(LINEAR),
            vectors=weights[:, : self._width],
            coefs=None,
            intercepts=constant_weights * self._options.intercept_scaling,
        )
