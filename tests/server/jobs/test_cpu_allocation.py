"""Under a CPU quota, jobs get only a fraction of it."""

import math
import os
import subprocess
import sys

import pytest

from svmd_server.jobs import cpu_allocation
from svmd_server.jobs.cpu_allocation import CpuAllocation, allocate_cpu
from tests.reference import make_blobs
from tests.servers import Server

NODE_CORES = set(range(8, 72))
# Runs the command `python -m svmd_cli serve ...` that follows it, as if its cgroup had a quota of 1.5 cores.
SERVE_UNDER_QUOTA = """
import sys
from svmd_cli.main import main
from svmd_server.jobs import cpu_allocation

cpu_allocation.read_cpu_quota = lambda: 1.5
del sys.argv[1:4]
main()
"""


@pytest.mark.parametrize(
    ("quota", "core_count", "duty_cycle"),
    [(0.5, 1, 0.25), (1, 1, 0.5), (1.5, 1, 0.75), (2, 1, 1), (3.5, 2, 1), (4, 3, 1), (16, 12, 1)],
)
def test_jobs_cannot_exhaust_the_quota(quota, core_count, duty_cycle):
    allocation = allocate_cpu(quota, NODE_CORES)
    assert allocation.cores <= NODE_CORES
    assert (len(allocation.cores), allocation.duty_cycle) == (core_count, duty_cycle)


@pytest.mark.parametrize("quota", [64, math.inf])
def test_quota_of_all_cores_imposes_no_restriction(quota):
    assert allocate_cpu(quota, NODE_CORES) == CpuAllocation()


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores on Linux")
def test_a_server_under_a_quota_trains_with_every_worker_thread_on_one_core(tmp_path):
    wrapper = [sys.executable, "-c", SERVE_UNDER_QUOTA]
    with Server(tmp_path / "data", wrapper=wrapper) as server, server.connect() as client:
        assert client.train("m", *make_blobs(3000, 8, spread=8.0)).version == 1
        (worker,) = server.list_workers()
        assert len(set().union(*(os.sched_getaffinity(thread.id) for thread in worker.threads()))) == 1
        assert os.sched_getaffinity(server.process.pid) == os.sched_getaffinity(0)


def test_duty_cycle_sleeps_for_the_rest_of_each_cycle():
    # This runs in a subprocess, because the timer and its signal handler are process-wide.
    program = """
import runpy, signal, sys, time

module = runpy.run_path(sys.argv[1])  # This avoids the slow import of the whole server.
CpuAllocation, limit_duty_cycle = module["CpuAllocation"], module["limit_duty_cycle"]

sleeps = []
time.sleep = sleeps.append
with limit_duty_cycle(CpuAllocation(duty_cycle=0.25)):
    cycle_seconds = signal.getitimer(signal.ITIMER_REAL)[1]
    while len(sleeps) < 3:
        signal.pause()
assert all(abs(seconds / cycle_seconds - 0.75) < 1e-3 for seconds in sleeps)
assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
"""
    subprocess.run([sys.executable, "-c", program, cpu_allocation.__file__], check=True)
