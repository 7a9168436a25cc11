"""On Dask, kernel caches are sized by the worker's memory limit."""

import distributed
import pytest

from svmd_server.jobs.dask_executor import DaskExecutor
from svmd_solver.runtime import compute_cache_bytes
from tests.servers import find_free_port

MEMORY_LIMIT_BYTES = 1 << 30
THREAD_COUNT = 3


@pytest.fixture(scope="module")
def executor(cluster):
    address = f"tcp://127.0.0.1:{find_free_port()}"
    flags = ["--nthreads", THREAD_COUNT, "--memory-limit", MEMORY_LIMIT_BYTES, "--no-nanny"]
    cluster.start_dask(address, "limited-scheduler", ["limited-worker"], flags)
    with distributed.Client(address, timeout=120) as client:
        client.wait_for_workers(1, timeout=120)
    yield DaskExecutor(address)
    distributed.default_client().close()  # The executor's client would otherwise wait for the scheduler.
    cluster.stop("limited-worker")
    cluster.stop("limited-scheduler")


@pytest.mark.parametrize("cache_size", [None, 100_000])
def test_the_fits_on_a_worker_share_its_limit(executor, cache_size):
    sizes = executor.map(
        lambda size, *_: compute_cache_bytes(size), cache_size, range(THREAD_COUNT), lambda _progress: None
    )
    assert MEMORY_LIMIT_BYTES / 10 < sum(sizes) < MEMORY_LIMIT_BYTES / 3
