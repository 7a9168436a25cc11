"""Admission, kernel caches, parallel fits and model sizes all stay within --max-job-mb."""

import os

import numpy as np
import pytest

from svmd import LimitExceeded
from svmd_server import limits
from svmd_server.jobs.memory_limits import MemoryBudget, MemoryLimitedExecutor, ModelSizeGuard
from svmd_server.jobs.messages import MemoryEstimate
from svmd_server.limits import MB, Limits
from svmd_server.settings import Settings
from svmd_solver.inputs import create_training_set
from svmd_solver.options import parse_options
from svmd_solver.runtime import compute_cache_bytes
from svmd_solver.training import ThreadExecutor, kernel_backend
from tests.reference import make_blobs
from tests.registries import Registry

FIT_BYTES = 4_000_000
ROW_BYTES = 800_000
ESTIMATE = MemoryEstimate.from_peak(10**7)._replace(search_fit_bytes=FIT_BYTES, solver_row_bytes=ROW_BYTES)


def create_estimate(fit_mb, kernel_matrix_mb=10**6):
    return MemoryEstimate(fit_mb * MB, fit_mb * MB, fit_mb * MB, kernel_matrix_bytes=kernel_matrix_mb * MB)


def create_budget(overflow_bytes=0):
    return MemoryBudget(1000 * MB, worker_count=2, get_model_overflow=lambda: overflow_bytes)


def test_job_stays_queued_until_enough_memory_is_free(tmp_path):
    registry = Registry(data_dir=tmp_path)
    budget = create_budget()
    jobs = [registry.submit_job(f"m{index}", memory_bytes=size * MB) for index, size in enumerate([600, 600, 1])]

    def start_next_job():
        claim = registry.queue.claim_job(budget.can_admit)
        if claim:
            budget.reserve(claim.lease, claim.estimate)
        return claim

    first = start_next_job()
    assert (first.id, start_next_job()) == (jobs[0].id, None)  # The small job does not overtake the second.
    budget.release(first.lease)
    assert [start_next_job().id, start_next_job().id] == [jobs[1].id, jobs[2].id]


def test_spare_memory_leaves_other_workers_their_share_and_stays_within_the_budget():
    budget = create_budget()
    assert budget.reserve("first", create_estimate(100)) == 500 * MB
    assert budget.reserve("second", create_estimate(450)) == 500 * MB
    assert not budget.can_admit(1)
    assert create_budget().reserve("linear", create_estimate(100, kernel_matrix_mb=0)) < 101 * MB


def test_a_job_whose_worst_case_is_over_the_limit_runs_alone():
    budget = create_budget()
    assert budget.reserve("first", create_estimate(100)._replace(peak_bytes=5000 * MB)) == 1000 * MB
    assert not budget.can_admit(1)


def test_a_model_over_the_cache_limit_takes_memory_from_jobs():
    budget = create_budget(overflow_bytes=500 * MB)
    budget.reserve("first", create_estimate(100, kernel_matrix_mb=0))
    assert (budget.can_admit(300 * MB), budget.can_admit(450 * MB)) == (True, False)


def test_sum_of_default_limits_fits_in_memory(monkeypatch):
    monkeypatch.setattr(limits, "get_memory_limit", lambda: 4096 * MB)
    defaults = Limits(Settings())
    assert 2000 * MB < defaults.max_job_bytes <= 4096 * MB - defaults.model_cache_bytes - 3 * 250 * MB


def test_server_fails_a_queued_job_that_exceeds_its_limit(server, client, name):
    registry = Registry(data_dir=server.data_directory)  # This stands in for a server with a higher limit.
    job = registry.submit_job(name, memory_bytes=Limits(Settings()).max_job_bytes + MB)
    with pytest.raises(LimitExceeded, match="--max-job-mb"):
        client.job(job.id).wait()


def ignore_progress(_progress):
    pass


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two threads")
@pytest.mark.parametrize("cache_size", [None, 1e9])
@pytest.mark.parametrize(
    ("spare_bytes", "expected"),
    [(FIT_BYTES - 1, (FIT_BYTES - 1 + ROW_BYTES, 2)), (3 * FIT_BYTES, ((2 * FIT_BYTES + ROW_BYTES) // 2, 1))],
    ids=["one fit on two threads", "two fits on one thread each"],
)
def test_parallel_fits_and_their_caches_share_the_spare_memory(cache_size, spare_bytes, expected):
    def get_resources(_shared, _item, _report, thread_count):
        return compute_cache_bytes(cache_size), thread_count

    executor = MemoryLimitedExecutor(2, ESTIMATE, spare_bytes)
    assert set(executor.map(get_resources, None, range(8), ignore_progress)) == {expected}


def test_the_final_fit_has_all_the_spare_memory(monkeypatch):
    sizes = []

    def record_cache_bytes(cache_size):
        sizes.append(compute_cache_bytes(cache_size))
        return sizes[-1]

    monkeypatch.setattr(kernel_backend, "compute_cache_bytes", record_cache_bytes)
    options = parse_options({})
    MemoryLimitedExecutor(1, ESTIMATE, 1_000_000).train(
        create_training_set(*make_blobs(), None, options), options, ignore_progress
    )
    assert sizes == [1_000_000 + ROW_BYTES]


def test_model_with_too_many_support_vectors_is_rejected():
    X = np.random.default_rng(0).standard_normal((1000, 100))
    options = parse_options({})
    data = create_training_set(X, np.arange(len(X)) % 2, None, options)

    def train_within(max_job_mb):
        estimate = MemoryEstimate.from_peak(MB)._replace(retained_bytes=10 * MB)
        guard = ModelSizeGuard(ThreadExecutor(1), estimate, Limits(Settings(max_job_mb=max_job_mb)))
        return guard.train(data, options, ignore_progress)

    assert train_within(max_job_mb=15).converged
    with pytest.raises(LimitExceeded, match=r"support vectors .* set max_support_vectors"):
        train_within(max_job_mb=12)
