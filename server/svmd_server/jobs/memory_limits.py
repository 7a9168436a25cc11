"""Enforcement of --max-job-mb: admission in the server, and limits on caches and model size in the worker."""

from collections.abc import Callable, Sequence
from typing import Any

from svmd_server.jobs.memory_estimate import SCORER_BYTES
from svmd_server.jobs.messages import MemoryEstimate
from svmd_server.limits import MB, Limits
from svmd_solver.inputs import TrainingSet
from svmd_solver.options import Options
from svmd_solver.runtime import MemoryShare, ThreadPool, count_available_threads, get_memory_limit, use_memory_share
from svmd_solver.training import Executor, Fit, ProgressCallback, Task, ThreadExecutor
from svmd_table.errors import LimitExceeded

# The fraction of the budget that is offered as spare memory to a job that needs more than a worker's equal share.
_MIN_SPARE_FRACTION = 1 / 8


class MemoryBudget:
    """The memory reservations of running jobs, whose sum never exceeds `capacity`. Only one thread may reserve.

    `get_model_overflow` returns the bytes by which the model cache exceeds its limit, as it may for one large model.
    """

    def __init__(self, capacity: int, worker_count: int, get_model_overflow: Callable[[], int]) -> None:
        self.capacity = capacity
        self._worker_count = worker_count
        self._get_model_overflow = get_model_overflow
        self._reservations: dict[str, int] = {}

    def _get_free_bytes(self) -> int:
        return self.capacity - self._get_model_overflow() - sum(self._reservations.copy().values())

    def can_admit(self, required_bytes: int) -> bool:
        """Return whether a job fits in the free memory. If no job is running, any job is admitted."""
        return not self._reservations or required_bytes <= self._get_free_bytes()

    def reserve(self, key: str, estimate: MemoryEstimate) -> int:
        """Reserve a job's peak memory and some spare memory, and return the total.

        Spare memory is for kernel caches and parallel fits, which only affect speed. It is limited by the free memory
        and by the worker's equal share of the capacity.
        """
        required_bytes = min(estimate.peak_bytes, self.capacity)
        useful_bytes = count_available_threads() * (estimate.kernel_matrix_bytes + estimate.search_fit_bytes)
        equal_share = self.capacity // self._worker_count
        fair_bytes = max(equal_share - estimate.fit_bytes, int(self.capacity * _MIN_SPARE_FRACTION))
        requested_bytes = estimate.fit_bytes + min(useful_bytes, fair_bytes)
        self._reservations[key] = max(required_bytes, min(requested_bytes, self._get_free_bytes()))
        return self._reservations[key]

    def release(self, key: str) -> None:
        del self._reservations[key]


class MemoryLimitedExecutor:
    """A thread-based `Executor` that keeps kernel caches and additional parallel fits within `spare_bytes`."""

    def __init__(self, n_jobs: int | None, estimate: MemoryEstimate, spare_bytes: int) -> None:
        self._thread_count = ThreadPool(n_jobs).size
        self._search_fit_bytes = estimate.search_fit_bytes
        self._spare_bytes = spare_bytes
        # The solver counts its copy of the rows against its cache size, but `fit_bytes` already includes that copy.
        self._row_bytes = estimate.solver_row_bytes

    def _create_share(self, fit_count: int) -> MemoryShare:
        cache_bytes = self._spare_bytes + self._row_bytes - (fit_count - 1) * self._search_fit_bytes
        return MemoryShare(limit_bytes=get_memory_limit(), fit_count=fit_count, total_cache_bytes=cache_bytes)

    def map(self, task: Task, shared: Any, items: Sequence[Any], report: ProgressCallback) -> list[Any]:
        # The job's estimate covers one fit. The others need spare memory.
        fit_count = max(1, min(self._thread_count, len(items), 1 + self._spare_bytes // self._search_fit_bytes))
        share = self._create_share(fit_count)

        def run_task(shared: Any, item: Any, report: ProgressCallback, _n_jobs: int) -> Any:
            with use_memory_share(share):
                return task(shared, item, report, self._thread_count // fit_count)

        return ThreadExecutor(fit_count).map(run_task, shared, items, report)

    def train(self, data: TrainingSet, options: Options, report: ProgressCallback) -> Fit:
        with use_memory_share(self._create_share(fit_count=1)):
            return ThreadExecutor(self._thread_count).train(data, options, report)


class ModelSizeGuard:
    """An `Executor` wrapper that rejects a fitted model that is too large to save and load.

    Admission cannot check this, because the number of support vectors is known only after the fit.
    """

    def __init__(self, executor: Executor, estimate: MemoryEstimate, limits: Limits) -> None:
        self._executor = executor
        self._max_model_bytes = min(
            limits.max_job_bytes - estimate.retained_bytes, limits.max_job_bytes // limits.serving_process_count
        )

    def map(self, task: Task, shared: Any, items: Sequence[Any], report: ProgressCallback) -> list[Any]:
        return self._executor.map(task, shared, items, report)

    def train(self, data: TrainingSet, options: Options, report: ProgressCallback) -> Fit:
        fit = self._executor.train(data, options, report)
        model = fit.model
        model_bytes = 0 if model.coefs is None else SCORER_BYTES * (model.vectors.size + model.coefs.size)
        if model_bytes > self._max_model_bytes:
            raise LimitExceeded(
                f"the model has {model.vectors.shape[0]:,} support vectors and needs about {model_bytes / MB:,.0f} MB "
                f"of memory, but the job has {self._max_model_bytes / MB:,.0f} MB left; "
                "set max_support_vectors, or raise --max-job-mb"
            )
        return fit
