"""The five kernel formulations, each posed as `DualProblems` for the one solver.

Each docstring writes out its dual as Chang and Lin do in "LIBSVM: a library for support vector machines" (2011),
with y the signs, z the regression targets, c the costs, and Q = y y' * K.
"""

from abc import ABC, abstractmethod
from typing import cast

import numpy as np

from svmd_solver.kernels import LINEAR, PRECOMPUTED, BatchKernel, Kernel
from svmd_solver.models import estimate_margin_error
from svmd_solver.options import Options
from svmd_solver.runtime import Array
from svmd_solver.solvers import Batch, DualProblems, DualSolution, Iterate, StoppingRule, solve_dual
from svmd_solver.training.backend import BatchSolution, MergedDual
from svmd_solver.training.decomposition import ProblemBatch
from svmd_solver.training.hinge_dual import create_hinge_start, merge_continuation, rescale_start, solve_hinge_dual
from svmd_table.errors import InvalidInput

_MAX_SCALE_EXPONENT = 500  # A cost that is multiplied by 2 to this power is still finite.


class Formulation(ABC):
    """Converts one type of SVM to dual problems, and their solution back."""

    variables_per_row: int = 1
    beta_sums_to_zero: bool = True  # So a linear kernel's rows may be centered.
    allows_looser_fold_tol: bool = True  # Whether the calibration folds may stop at a larger tolerance.

    def __init__(self, options: Options) -> None:
        self.options = options

    @abstractmethod
    def create_duals(self, problems: ProblemBatch, costs: Array, kernel: BatchKernel) -> DualProblems:
        """Create the dual problems. `kernel` has a row for each of their variables."""

    @abstractmethod
    def solve(
        self, duals: DualProblems, kernel: BatchKernel, start: Iterate | None, stop: StoppingRule
    ) -> DualSolution:
        """Solve the duals. `start` is the solution for other costs, from which a warm start may be derived."""

    def extract_solution(self, problems: ProblemBatch, duals: DualProblems, solution: DualSolution) -> BatchSolution:
        """Extract each row's beta and margin, and each problem's intercept: by default, its mean multiplier."""
        row_count = len(problems.rows)
        beta = solution.iterate.beta
        intercepts = solution.multipliers.sum(axis=1) / solution.multipliers.shape[1]
        margins = duals.targets - solution.iterate.gradient + duals.batch.repeat(intercepts)
        return BatchSolution(
            batch=problems.batch,
            indices=problems.rows,
            values=beta if self.variables_per_row == 1 else beta[:row_count] + beta[row_count:],
            intercepts=intercepts,
            gaps=solution.gaps,
            steps=solution.steps,
            scales=np.ones(len(intercepts)),
            margins=margins[:row_count],
            iterate=solution.iterate,
        )

    def compute_intercept_offset(self, kernel: Kernel, dual: MergedDual, intercepts: Array) -> float:
        """Compute the offset to add to the intercepts, which allows for the rounding of float32 scores."""
        return 0.0


def _compute_box_scales(batch: Batch, totals: Array, kernel: BatchKernel) -> Array:
    """Compute the power of two that scales each problem's gradients to about 1 or more. Its beta sums to `totals`.

    A nu formulation's gradients are proportional to nu, the weights and the kernel, but `tol` is not. So a problem with
    small gradients is solved in a larger box. Dividing by a power of two afterwards is exact.
    """
    # A kernel's errors are about as large as its values.
    kernel_sizes = batch.sum_per_problem(kernel.errors) / batch.sizes
    sizes = totals * np.minimum(kernel_sizes, 1.0)
    _, exponents = np.frexp(sizes)
    return np.where(sizes > 0, 2.0 ** np.clip(1 - exponents, 0, _MAX_SCALE_EXPONENT), 1.0)


def _refine_solution(
    dual: DualProblems, kernel: BatchKernel, stop: StoppingRule, solution: DualSolution, tol: float
) -> DualSolution:
    """Continue one problem to a smaller `tol`, with the remaining steps."""
    remaining = stop._replace(tol=tol, max_steps=stop.max_steps - solution.steps[0])
    refined = solve_dual(dual, kernel, remaining, solution.iterate)
    return refined._replace(steps=solution.steps + refined.steps)


class CSvc(Formulation):
    """C-support vector classification, with beta = y * alpha:

    minimize    alpha' Q alpha / 2 - sum(alpha)
    subject to  0 <= alpha <= c, and y . alpha = 0
    """

    def create_duals(self, problems: ProblemBatch, costs: Array, kernel: BatchKernel) -> DualProblems:
        signs = problems.targets
        return DualProblems.from_signed_bounds(problems.batch, targets=signs, bounds=signs * costs)

    def solve(
        self, duals: DualProblems, kernel: BatchKernel, start: Iterate | None, stop: StoppingRule
    ) -> DualSolution:
        return solve_hinge_dual(duals, kernel, stop, create_hinge_start(duals, kernel, start, stop))


class NuSvc(Formulation):
    """nu-support vector classification, with beta = y * alpha. The solution is then scaled to a margin of 1.

    minimize    alpha' Q alpha / 2
    subject to  0 <= alpha <= c, and each side's sum(alpha) = nu * sum(c) / 2
    """

    allows_looser_fold_tol = False  # Scaling would multiply the larger gap.

    _MIN_MARGIN_TO_GAP_RATIO = 20  # Scaling multiplies the gap too, so a narrower margin needs refinement.
    _TOL_DIVISOR = 30  # Each refinement divides the gap by this.
    _MIN_GAP = 1e-9  # A margin that is still narrow at this gap is rounding noise.

    def create_duals(self, problems: ProblemBatch, costs: Array, kernel: BatchKernel) -> DualProblems:
        batch = problems.batch
        signs = problems.targets
        positive = batch.sum_per_problem(costs * (signs > 0))
        negative = batch.sum_per_problem(costs * (signs < 0))
        half_total = np.minimum(self.options.nu * (positive + negative) / 2, np.minimum(positive, negative))
        box_scales = _compute_box_scales(batch, half_total, kernel)
        bounds = signs * costs * batch.repeat(box_scales)
        totals = half_total * box_scales, -half_total * box_scales
        duals = DualProblems.from_signed_bounds(batch, targets=0 * costs, bounds=bounds, totals=totals)
        return duals._replace(box_scales=box_scales)

    @staticmethod
    def _compute_margin_widths(solution: DualSolution) -> Array:
        """Compute LIBSVM's r for each problem."""
        return (solution.multipliers[:, 1] - solution.multipliers[:, 0]) / 2

    def solve(
        self, duals: DualProblems, kernel: BatchKernel, start: Iterate | None, stop: StoppingRule
    ) -> DualSolution:
        stop = stop._replace(approximate=False)
        solution = solve_dual(duals, kernel, stop, start)
        tols = np.full(len(solution.gaps), stop.tol)
        while True:
            is_narrow = self._compute_margin_widths(solution) < self._MIN_MARGIN_TO_GAP_RATIO * solution.gaps + 1e-12
            narrow = np.flatnonzero(is_narrow & (solution.gaps <= tols))
            if not len(narrow):
                return solution
            if solution.gaps[narrow].min() < self._MIN_GAP:
                raise InvalidInput(
                    f"nu={self.options.nu:g} leaves no margin, as the classes overlap more than it allows; "
                    "raise nu, or scale the features"
                )
            for problem in narrow.tolist():
                tols[problem] = solution.gaps[problem] / self._TOL_DIVISOR
                tighter_stop = stop._replace(tol=tols[problem])
                refined = solve_dual(duals.select_problem(problem), kernel, tighter_stop, solution.iterate)
                solution = merge_continuation(solution, problem, refined)

    def extract_solution(self, problems: ProblemBatch, duals: DualProblems, solution: DualSolution) -> BatchSolution:
        unscaled = super().extract_solution(problems, duals, solution)
        widths = self._compute_margin_widths(solution)
        scales = 1 / np.where(widths > 0, widths, 1.0)
        row_scales = problems.batch.repeat(scales)
        return unscaled._replace(
            values=unscaled.values * row_scales,
            margins=unscaled.margins * row_scales,
            intercepts=unscaled.intercepts * scales,
            gaps=unscaled.gaps / duals.box_scales,
            scales=scales * duals.box_scales,
        )


class EpsilonSvr(Formulation):
    """Epsilon-support vector regression. Each row has two variables, alpha and -alpha*, and beta is their sum:

    minimize    beta' K beta / 2 + epsilon * sum(alpha + alpha*) - z . beta
    subject to  0 <= alpha, alpha* <= c, and sum(beta) = 0
    """

    variables_per_row = 2

    def create_duals(self, problems: ProblemBatch, costs: Array, kernel: BatchKernel) -> DualProblems:
        epsilon = self.options.epsilon
        return DualProblems.from_signed_bounds(
            Batch.from_sizes([2 * len(costs)]),
            targets=np.concatenate([problems.targets - epsilon, problems.targets + epsilon]),
            bounds=np.concatenate([costs, -costs]),
        )

    def solve(
        self, duals: DualProblems, kernel: BatchKernel, start: Iterate | None, stop: StoppingRule
    ) -> DualSolution:
        return solve_hinge_dual(duals, kernel, stop, rescale_start(duals, start))


class NuSvr(Formulation):
    """nu-support vector regression, with the variables of `EpsilonSvr`:

    minimize    beta' K beta / 2 - z . beta
    subject to  0 <= alpha, alpha* <= c, and sum(alpha) = sum(alpha*) = nu * sum(c) / 2
    """

    variables_per_row = 2

    def create_duals(self, problems: ProblemBatch, costs: Array, kernel: BatchKernel) -> DualProblems:
        half_total = self.options.nu * problems.batch.sum_per_problem(costs) / 2
        return DualProblems.from_signed_bounds(
            Batch.from_sizes([2 * len(costs)]),
            targets=np.tile(problems.targets, 2),
            bounds=np.concatenate([costs, -costs]),
            totals=(half_total, -half_total),
        )

    @staticmethod
    def _has_canceling_variables(solution: DualSolution) -> bool:
        """Return whether any row has both a nonzero alpha and a nonzero alpha*."""
        return bool(solution.iterate.beta.reshape(2, -1).all(axis=0).any())

    @staticmethod
    def _compute_joint_gap(dual: DualProblems, solution: DualSolution) -> float:
        """Compute the KKT gap of the two groups taken as one."""
        beta, gradient, _ = solution.iterate
        top = gradient[beta < dual.hi].max(initial=-np.inf)
        bottom = gradient[beta > dual.lo].min(initial=np.inf)
        return float(max(top - bottom, 0.0))

    def solve(
        self, duals: DualProblems, kernel: BatchKernel, start: Iterate | None, stop: StoppingRule
    ) -> DualSolution:
        solution = solve_dual(duals, kernel, stop)
        # Where the tube has no width, a row's two variables may cancel. The two groups then share one multiplier,
        # and their joint gap is at most the sum of their own.
        may_refine = solution.gaps[0] <= stop.tol and self._has_canceling_variables(solution)
        if may_refine and self._compute_joint_gap(duals, solution) > stop.tol:
            solution = _refine_solution(duals, kernel, stop, solution, stop.tol / 2)
        if self._has_canceling_variables(solution):
            solution = solution._replace(gaps=np.array([self._compute_joint_gap(duals, solution)]))
        return solution


class OneClass(Formulation):
    """The one-class SVM, with beta = alpha. Only rows at their bound are outliers, and they weigh nu at most.

    minimize    alpha' K alpha / 2
    subject to  0 <= alpha <= c, and sum(alpha) = nu * sum(c)
    """

    beta_sums_to_zero = False

    _MAX_THRESHOLD_FRACTION = 0.01  # The limit on the gap and on the rounding offset, relative to the threshold.
    _MAX_REFINEMENTS = 4  # Each divides the gap by 200 or more, so these reach the limits of float64.
    _FLOAT64_ROUNDING = 2.0**-44  # A margin's error per unit of beta and of kernel error: 512 roundings.

    def create_duals(self, problems: ProblemBatch, costs: Array, kernel: BatchKernel) -> DualProblems:
        total = self.options.nu * problems.batch.sum_per_problem(costs)
        box_scales = _compute_box_scales(problems.batch, total, kernel)
        totals = (total * box_scales,)
        dual = DualProblems.from_signed_bounds(problems.batch, 0 * costs, bounds=costs * box_scales, totals=totals)
        return dual._replace(box_scales=box_scales)

    def _refine_threshold(
        self, dual: DualProblems, kernel: BatchKernel, stop: StoppingRule, solution: DualSolution
    ) -> DualSolution:
        """Refine until the gap is small relative to the threshold: a local kernel gives far rows a sum of zero."""
        tol = stop.tol
        for _ in range(self._MAX_REFINEMENTS):
            gap = solution.gaps[0]
            threshold = abs(solution.multipliers[0, 0])
            if gap > tol or gap <= self._MAX_THRESHOLD_FRACTION * threshold:
                break
            tol = self._MAX_THRESHOLD_FRACTION * max(threshold, gap) / 2
            refined = _refine_solution(dual, kernel, stop, solution, tol)
            if refined.gaps[0] < gap:
                solution = refined
        return solution

    def solve(
        self, duals: DualProblems, kernel: BatchKernel, start: Iterate | None, stop: StoppingRule
    ) -> DualSolution:
        solution = solve_dual(duals, kernel, stop)
        if self.options.family.is_local:
            solution = self._refine_threshold(duals, kernel, stop, solution)
        # The free rows lie on the boundary, but only to within the gap. The threshold includes the furthest.
        beta, gradient, error_bound = solution.iterate
        furthest = (gradient + error_bound)[beta < duals.hi].max(initial=solution.multipliers[0, 0])
        rounding = self._FLOAT64_ROUNDING * (abs(furthest) + duals.totals * np.median(kernel.errors))
        return solution._replace(multipliers=furthest + rounding)

    def extract_solution(self, problems: ProblemBatch, duals: DualProblems, solution: DualSolution) -> BatchSolution:
        scaled = super().extract_solution(problems, duals, solution)
        return scaled._replace(
            values=scaled.values / duals.box_scales,
            margins=cast(Array, scaled.margins) / duals.box_scales,
            # A margin of exactly zero would be predicted as an outlier.
            intercepts=scaled.intercepts / duals.box_scales + np.finfo(float).tiny,
            gaps=scaled.gaps / duals.box_scales,
        )

    def compute_intercept_offset(self, kernel: Kernel, dual: MergedDual, intercepts: Array) -> float:
        """Compute an offset that keeps the rows on the boundary inside it, despite float32 rounding."""
        if kernel.kind in (LINEAR, PRECOMPUTED) or not dual.beta.nnz:  # These are scored in float64.
            return 0.0
        error = estimate_margin_error(kernel, dual.vectors, dual.beta)
        if self.options.family.is_local:  # A far row's score is the intercept, which must stay below zero.
            return min(error, self._MAX_THRESHOLD_FRACTION * abs(intercepts[0]))
        return error
