"""The solvers' inputs and outputs: dual problems, linear problems, their solutions, and the stopping rule."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from svmd_solver.data import Samples, combine_rows, compute_dot_products
from svmd_solver.runtime import Array


class StoppingRule(NamedTuple):
    """When a solver stops: at the tolerance, at the step limit, or when it stalls. No criterion depends on time."""

    tol: float  # The maximum KKT violation.
    max_steps: float  # Per problem. It may be infinite.
    report_gap: Callable[[float], None]  # Called periodically with the KKT gap. It may raise to cancel the fit.
    approximate: bool = (
        False  # Whether an upper bound on the gap may replace its float64 value, as in an auxiliary fit.
    )


class Batch(NamedTuple):
    """The row range of each problem in a batch.

    Small problems are concatenated in shared arrays, so that Python's overhead is paid once per batch.
    """

    starts: Array
    sizes: Array

    @staticmethod
    def from_sizes(sizes: Sequence[int] | Array) -> Batch:
        counts = np.array(sizes)
        return Batch(starts=counts.cumsum() - counts, sizes=counts)

    def sum_per_problem(self, values: Array) -> Array:
        """Return the sum of `values` over each problem's rows."""
        return np.add.reduceat(values, self.starts, axis=-1, dtype=np.float64)

    def repeat(self, values: Array) -> Array:
        """Expand one value per problem to one value per row."""
        return values.repeat(self.sizes)

    def get_slice(self, problem: int) -> slice:
        return slice(self.starts[problem], self.starts[problem] + self.sizes[problem])

    def select_problem(self, problem: int) -> Batch:
        """Return a batch of one problem that indexes the same arrays."""
        return Batch(starts=self.starts[problem : problem + 1], sizes=self.sizes[problem : problem + 1])


class DualProblems(NamedTuple):
    """A batch of problems of the form that every SVM formulation reduces to:

        maximize    targets . beta - beta . K beta / 2
        subject to  lo <= beta <= hi, and sum(beta) = total

    For a classifier, beta is LIBSVM's y * alpha. The nu formulations have two equality constraints, for two groups of
    rows: those with lo >= 0, and the others.
    """

    batch: Batch
    totals: Array  # (problems, groups)
    targets: Array  # (rows,)
    lo: Array  # (rows,)
    hi: Array  # (rows,)
    box_scales: Array | float = 1.0  # The factor by which each problem's bounds were scaled up. Solvers do not read it.

    @staticmethod
    def from_signed_bounds(batch: Batch, targets: Array, bounds: Array, totals: Sequence[Array] = ()) -> DualProblems:
        """Return problems in which each beta is between zero and its signed bound. By default, beta sums to zero."""
        return DualProblems(
            batch=batch,
            totals=np.column_stack(totals) if totals else np.zeros((len(batch.sizes), 1)),
            targets=targets,
            lo=np.minimum(bounds, 0),
            hi=np.maximum(bounds, 0),
        )

    def select_problem(self, problem: int) -> DualProblems:
        """Return a batch of one problem that shares the same arrays."""
        return self._replace(batch=self.batch.select_problem(problem), totals=self.totals[problem : problem + 1])


class Iterate(NamedTuple):
    """A point in the dual problems, with one value per row of the batch in each array."""

    beta: Array
    gradient: Array  # targets - K beta
    error_bound: Array  # A bound on the gradient's rounding error.


def initialize_iterate(problems: DualProblems, start: Iterate | None) -> Iterate:
    """Return a copy of `start`, or the iterate at beta = 0 if `start` is None."""
    if start is not None:
        return Iterate(beta=start.beta.copy(), gradient=start.gradient.copy(), error_bound=start.error_bound.copy())
    row_count = len(problems.targets)
    return Iterate(beta=np.zeros(row_count), gradient=problems.targets.copy(), error_bound=np.zeros(row_count))


class DualSolution(NamedTuple):
    """The result of solving a batch of dual problems."""

    iterate: Iterate
    # The Lagrange multiplier of each equality constraint, which is the gradient of the group's free rows.
    multipliers: Array  # (problems, groups) With one group, this is the intercept.
    gaps: Array  # (problems,) The maximum KKT violation, computed in float64.
    steps: Array  # (problems,)


class LinearProblem(NamedTuple):
    """A linear problem on a subset of the samples. A row has a loss if sign * margin is below its target margin."""

    samples: Samples
    sample_indices: Array  # The index in `samples` of each row.
    signs: Array  # +1 or -1 for each row.
    costs: Array  # The weight of each row's loss.
    target_margins: Array | float = 1.0

    def compute_slacks(self, margins: Array) -> Array:
        return self.target_margins - self.signs * margins

    def compute_weights(self, alpha: Array) -> Array:
        support = np.flatnonzero(alpha)
        return combine_rows(self.samples, self.sample_indices[support], (self.signs * alpha)[support])

    def compute_margins(self, weights: Array) -> Array:
        margins = np.empty(len(self.sample_indices))
        compute_dot_products(self.samples, self.sample_indices, weights, margins)
        return margins


class PrimalSolution(NamedTuple):
    """The result of a linear solver."""

    weights: Array
    margins: Array
    gap: float
    steps: int
