"""The interface that runs a job's independent tasks: on local threads, or on a cluster."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

import numpy as np

from svmd_solver.inputs import TrainingSet
from svmd_solver.models import ClassPair
from svmd_solver.options import Options
from svmd_solver.runtime import ThreadPool
from svmd_solver.training.backend import BatchSolution
from svmd_solver.training.fit import Fit, Progress, ProgressCallback, Trainer, should_try_exact, train

# Its arguments are the data that all tasks share, its own item, a progress callback, and a thread count.
Task = Callable[[Any, Any, ProgressCallback, int], Any]


class Executor(Protocol):
    """Runs a job's tasks."""

    def map(self, task: Task, shared: Any, items: Sequence[Any], report: ProgressCallback) -> list[Any]:
        """Run `task` on each item. `report` receives the total progress."""

    def train(self, data: TrainingSet, options: Options, report: ProgressCallback) -> Fit:
        """Fit one model."""


class ThreadExecutor:
    """An `Executor` that uses this process's threads."""

    def __init__(self, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs

    def map(self, task: Task, shared: Any, items: Sequence[Any], report: ProgressCallback) -> list[Any]:
        pool = ThreadPool(self._n_jobs)
        done_counts = [0] * len(items)

        def run(index: int) -> Any:
            def report_sum(progress: Progress) -> None:
                pool.check()
                done_counts[index] = progress.done
                report(progress._replace(done=sum(done_counts)))

            return task(shared, items[index], report_sum, max(1, pool.size // len(items)))

        return pool.map(run, range(len(items)))

    def train(self, data: TrainingSet, options: Options, report: ProgressCallback) -> Fit:
        return train(data, options, report)


def _solve_pairs(
    shared: tuple[TrainingSet, Options], pairs: list[ClassPair], report: ProgressCallback, n_jobs: int
) -> BatchSolution:
    data, options = shared
    return Trainer(data, options.model_copy(update={"n_jobs": n_jobs}), pairs=pairs).solve(options.C, report)


def _train(shared: tuple[TrainingSet, Options], _: None, report: ProgressCallback, n_jobs: int) -> Fit:
    data, options = shared
    return train(data, options.model_copy(update={"n_jobs": n_jobs}), report)


def train_in_parts(
    executor: Executor, part_count: int, data: TrainingSet, options: Options, report: ProgressCallback
) -> Fit:
    """Train as `train` does, with the problems divided among up to `part_count` tasks that share no memory."""
    is_small_budget = options.budget and should_try_exact(data, options)  # One task then decides which model is kept.
    if is_small_budget or options.is_crammer_singer:
        return cast(Fit, executor.map(_train, (data, options), [None], report)[0])
    trainer = Trainer(data, options, fit_count=0)
    total = len(trainer.pairs)
    # Neighboring problems share a class, and so kernel values.
    index_groups = np.array_split(range(total), min(total, part_count))
    pair_groups = [trainer.pairs[indices[0] : indices[-1] + 1] for indices in index_groups]
    solutions = executor.map(
        _solve_pairs, (data, options), pair_groups, lambda progress: report(progress._replace(total=total))
    )
    return trainer.assemble(BatchSolution.join(solutions), options.C)
