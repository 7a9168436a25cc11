"""Trains a model: decomposes the training set, solves each batch of problems, calibrates, and assembles the result."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from svmd_solver.inputs import TrainingSet
from svmd_solver.models import ClassPair, Decision, Model, list_class_pairs
from svmd_solver.options import Options
from svmd_solver.runtime import Array, ThreadPool
from svmd_solver.solvers import StoppingRule
from svmd_solver.training.backend import BatchSolution, MergedDual, TrainingBackend
from svmd_solver.training.budget_backend import BudgetedBackend
from svmd_solver.training.calibration import CalibrationFolds
from svmd_solver.training.decomposition import Decomposition, PreparedData, compute_costs
from svmd_solver.training.formulations import CSvc, EpsilonSvr, Formulation, NuSvc, NuSvr, OneClass
from svmd_solver.training.kernel_backend import KernelBackend, PrecomputedBackend
from svmd_solver.training.linear_backend import LinearBackend
from svmd_table.errors import InvalidInput

# linear_svc and linear_svr use LinearBackend, which needs no formulation.
_FORMULATIONS: dict[str, Callable[[Options], Formulation]] = {
    "svc": CSvc,
    "nu_svc": NuSvc,
    "svr": EpsilonSvr,
    "nu_svr": NuSvr,
    "one_class": OneClass,
}

# With a budget, the exact model is tried first if there are few rows per vector, or if the kernel matrix is cheap.
_EXACT_ROWS_PER_VECTOR = 10
_MAX_EXACT_COST = 3e10  # In multiply-adds: about a second.
_VALUE_COST = 32  # The multiply-adds of one kernel value, excluding its dot product.


class Progress(NamedTuple):
    """The progress of a fit or a search."""

    done: int  # Problems, or a search's fits.
    total: int
    kkt_gap: float


ProgressCallback = Callable[[Progress], object]  # Called often, from any thread. It may raise to stop the work.


@dataclass(frozen=True)
class Fit:
    """A trained model, with the solver's step counts and dual solution."""

    model: Model
    steps: Array  # For each problem.
    dual: MergedDual | None  # None for a linear backend.

    @property
    def converged(self) -> bool:
        return self.model.kkt_gap <= self.model.options.tol

    def describe_nonconvergence(self, how_to_scale: str = "scale the features") -> str:
        """Describe why the solver did not converge, and what to try."""
        options = self.model.options
        measure = "a last step" if self.model.budgeted else "a KKT gap"
        state = f"with {measure} of {self.model.kkt_gap:.3g}, above tol={options.tol:g}"
        if 0 <= options.max_iter <= self.steps.max():
            return f"the solver did not converge: it reached max_iter={options.max_iter} {state}; raise max_iter"
        return f"the solver did not converge: it stalled {state}; {how_to_scale}, or lower C, gamma or degree"


def _create_backend(
    prepared: PreparedData, options: Options, pool: ThreadPool, pairs: Sequence[ClassPair], fit_count: int
) -> TrainingBackend:
    if options.is_liblinear_algorithm:
        return LinearBackend(prepared, options, pool)
    if options.budget:
        return BudgetedBackend(prepared, options, pool)
    formulation = _FORMULATIONS[options.algorithm](options)
    if options.is_precomputed:
        return PrecomputedBackend(formulation, prepared, pool)
    return KernelBackend(formulation, prepared, options, pool, pairs, fit_count)


def _check_overflow(solution: BatchSolution) -> BatchSolution:
    if not np.isfinite(cast(Array, solution.margins).sum()):
        raise InvalidInput("the fit overflows float64: scale the features, or lower C, gamma or degree")
    return solution


class Trainer:
    """A training set prepared for fitting, with one C or several in turn.

    `fit_count` is the number of calls of `solve`, each warm-started from the last, or 0 if it only assembles. `pairs`
    selects the problems, and defaults to all. Solving raises DeadlineExceeded once `time.time()` passes `deadline`.
    """

    def __init__(
        self,
        data: TrainingSet,
        options: Options,
        fit_count: int = 1,
        pairs: Sequence[ClassPair] | None = None,
        deadline: float = np.inf,
    ) -> None:
        prepared = PreparedData.from_training_set(data)
        self.pairs = pairs or list_class_pairs(prepared.class_count, options.multiclass)
        self._options = options
        self._classes = data.targets.classes
        self._decision = Decision.from_class_weights(data.targets.class_weights) if options.probability else Decision()
        self._pool = ThreadPool(options.n_jobs, deadline)
        self._backend = _create_backend(prepared, options, self._pool, self.pairs, fit_count)
        self._decomposition = Decomposition(prepared, options, self._backend.first_duplicates, self._backend.order)
        self._calibration = None
        if options.probability:
            self._calibration = CalibrationFolds(prepared, self._backend.first_duplicates, options.random_state)
        self._keeps_starts = fit_count > 1
        self._starts: dict[ClassPair, BatchSolution] = {}  # By the batch's first pair.

    def _solve_batch(self, pairs: Sequence[ClassPair], C: float, stop: StoppingRule) -> BatchSolution:
        problems = self._decomposition.create_problems(pairs)
        solve = self._backend.create_solver(problems)
        solution = solve(compute_costs(problems.weights * problems.class_weights, C), self._starts.get(pairs[0]), stop)
        _check_overflow(solution)
        if self._keeps_starts:
            self._starts[pairs[0]] = solution
        if self._calibration is None:
            return solution.compact()

        fold_stop = stop._replace(tol=self._backend.get_fold_tolerance(stop.tol), approximate=True)

        def solve_fold(weights: Array) -> BatchSolution:
            return _check_overflow(solve(compute_costs(weights, C), solution, fold_stop))

        has_not_stalled = (solution.gaps <= stop.tol) | (stop.max_steps < np.inf)  # Or its folds would stall too.
        return self._calibration.add_sigmoids(solution.compact(), problems, solve_fold, has_not_stalled)

    def _choose_batch_size(self) -> int:
        thread_count = self._pool.size
        if self._options.is_crammer_singer:
            return len(self.pairs)
        if self._backend.supports_batches:
            return self._decomposition.choose_batch_size(self.pairs, thread_count)
        batches_per_thread = math.ceil(len(self.pairs) / (self._backend.max_joint_problems * thread_count))
        return math.ceil(len(self.pairs) / (batches_per_thread * thread_count))

    def solve(self, C: float, report: ProgressCallback | None = None, approximate: bool = False) -> BatchSolution:
        """Solve every problem, and return the compact solution. `approximate` is as in `StoppingRule`."""
        solved_pairs: list[ClassPair] = []  # A list, as threads can extend one without a lock.

        def report_gap(gap: float) -> None:
            self._pool.check()
            if report:
                report(Progress(done=len(solved_pairs), total=len(self.pairs), kkt_gap=float(gap)))

        def solve_batch(first: int) -> BatchSolution:
            pairs = self.pairs[first : first + batch_size]
            solution = self._solve_batch(pairs, C, stop)
            solved_pairs.extend(pairs)
            report_gap(solution.gaps[-1])
            return solution

        max_steps = np.inf if self._options.max_iter < 0 else self._options.max_iter
        stop = StoppingRule(tol=self._options.tol, max_steps=max_steps, report_gap=report_gap, approximate=approximate)
        batch_size = self._choose_batch_size()
        return BatchSolution.join(self._pool.map(solve_batch, range(0, len(self.pairs), batch_size)))

    def _build_fit(self, solution: BatchSolution, C: float) -> Fit:
        parameters = self._backend.assemble(solution, C)
        model = Model(
            options=self._options if self._options.C == C else self._options.model_copy(update={"C": C}),
            kernel=parameters.kernel,
            classes=self._classes,
            vectors=parameters.vectors,
            coefs=parameters.coefs,
            intercepts=parameters.intercepts,
            sigmoids=solution.sigmoids,
            kkt_gap=float(solution.gaps.max()),
            decision=self._decision,
            budgeted=bool(self._options.budget),
        )
        return Fit(model=model, steps=solution.steps.copy(), dual=parameters.dual)

    def assemble(self, solution: BatchSolution, C: float) -> Fit:
        """Build the fit from the solution of every problem for this C."""
        fit = self._build_fit(solution, C)
        if self._calibration is None or not solution.folds:
            return fit
        fold_models = (self._build_fit(fold, C).model for fold in solution.folds)
        return replace(fit, model=replace(fit.model, correction=self._calibration.fit_correction(fold_models)))


def should_try_exact(data: TrainingSet, options: Options) -> bool:
    """Return whether to fit the exact model. With a budget, it is kept only if it has few enough support vectors."""
    row_count = int(np.count_nonzero(data.targets.weights))
    cost = row_count**2 * (_VALUE_COST + data.X.size / data.X.shape[0])
    return not options.budget or row_count <= _EXACT_ROWS_PER_VECTOR * options.budget or cost <= _MAX_EXACT_COST


def train_path(
    data: TrainingSet,
    options: Options,
    costs: Sequence[float],
    report: ProgressCallback | None,
    approximate: bool = False,
    deadline: float = np.inf,
) -> Iterator[Fit]:
    """Yield a fit for each C in `costs`, each warm-started from the last. `Trainer` describes the other parameters."""
    trainers: dict[int, Trainer] = {}
    exact_options = options.model_copy(update={"max_support_vectors": None}) if options.budget else options

    def fit_with_budget(budget: int, C: float) -> Fit:
        if budget not in trainers:
            trainers[budget] = Trainer(data, options if budget else exact_options, len(costs), deadline=deadline)
        return trainers[budget].assemble(trainers[budget].solve(C, report, approximate), C)

    for C in costs:
        if not options.budget or not should_try_exact(data, options):
            yield fit_with_budget(options.budget, C)
        elif (exact := fit_with_budget(0, C)).converged and exact.model.vectors.shape[0] <= options.budget:
            yield replace(exact, model=replace(exact.model, options=options.model_copy(update={"C": C})))
        else:
            yield fit_with_budget(options.budget, C)


def train(data: TrainingSet, options: Options, report: ProgressCallback | None = None) -> Fit:
    """Fit one model, on this process's threads."""
    return next(train_path(data, options, [options.C], report))
