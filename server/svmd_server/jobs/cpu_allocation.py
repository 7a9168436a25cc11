"""Limits jobs to a fraction of the CPU quota, so that the rest is available for serving.

Process priority does not help under a quota. If the machine has idle cores, low-priority threads run on them until the
quota is exhausted, and the kernel then throttles the whole cgroup, including serving, for the rest of the period.
"""

import math
import os
import random
import signal
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

from svmd_solver.runtime import read_cpu_quota

_CYCLE_SECONDS = 0.025  # A quarter of the kernel's default quota period.


class CpuAllocation(NamedTuple):
    """The CPU time that all of a server's workers share."""

    cores: frozenset[int] | None = None  # None for no restriction.
    duty_cycle: float = 1.0  # The fraction of the time in which a job runs. It is below 1 only with a single core.


def allocate_cpu(quota: float, allowed_cores: Collection[int]) -> CpuAllocation:
    """Allocate what serving leaves of `quota`. Serving gets a quarter, but at least one core, and at most half."""
    if quota >= len(allowed_cores):  # The quota can never be exhausted, so priority is sufficient.
        return CpuAllocation()
    job_quota = quota - min(quota / 2, max(1, quota / 4))
    # The choice is random, so that the servers on one machine do not all use the same cores.
    cores = random.sample(sorted(allowed_cores), max(1, math.floor(job_quota)))
    return CpuAllocation(cores=frozenset(cores), duty_cycle=min(1.0, job_quota))


def detect_cpu_allocation() -> CpuAllocation:
    """Return the allocation for this process's quota. Quotas and the affinity calls exist only on Linux."""
    quota = read_cpu_quota()
    return allocate_cpu(quota, os.sched_getaffinity(0)) if math.isfinite(quota) else CpuAllocation()


def set_process_affinity(allocation: CpuAllocation) -> None:
    """Restrict this process's current and future threads to the allocation's cores."""
    if allocation.cores is not None:
        for thread in psutil.Process().threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, allocation.cores)


@contextmanager
def limit_duty_cycle(allocation: CpuAllocation) -> Iterator[None]:
    """Inside the block, suspend the main thread for a fraction of each cycle. A single-core job runs on that thread.

    Cycles are aligned to the system's clock, so that all workers sleep at the same time.
    """
    if allocation.duty_cycle >= 1:
        yield
        return
    signal.signal(signal.SIGALRM, lambda *_: time.sleep(_CYCLE_SECONDS * (1 - allocation.duty_cycle)))
    signal.setitimer(signal.ITIMER_REAL, 2 * _CYCLE_SECONDS - time.monotonic() % _CYCLE_SECONDS, _CYCLE_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
