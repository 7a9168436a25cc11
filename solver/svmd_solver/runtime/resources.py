"""The CPUs and memory that this process may use, including the limits of Linux control groups. See cgroups(7)."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numba
import psutil

_PROC_SELF = Path("/proc/self")
_UNIFIED = ""  # The controller list of the version 2 hierarchy in /proc/self/cgroup.
_MEGABYTE = 2**20


def _read_group_path(process_directory: Path, controller: str) -> Path:
    """Return the path of the process's group in the hierarchy of `controller`."""
    for line in (process_directory / "cgroup").read_text(errors="replace").splitlines():
        _, controllers, group_path = line.split(":", 2)
        if controller in controllers.split(","):
            return Path(group_path)
    return Path("/")


def _find_group_directories(process_directory: Path, controller: str) -> Iterator[Path]:
    """Yield the directories of the process's group and of its ancestors, since the limits of all of them apply."""
    if not (process_directory / "cgroup").exists():
        return
    group_path = _read_group_path(process_directory, controller)
    filesystem = "cgroup2" if controller == _UNIFIED else "cgroup"
    for line in (process_directory / "mountinfo").read_text(errors="replace").splitlines():
        mount_fields, _, source_fields = line.partition(" - ")  # proc_pid_mountinfo(5) lists the fields.
        if source_fields.startswith(f"{filesystem} "):
            mount_root, mount_point = mount_fields.split()[3:5]  # A container may mount only its own subtree.
            relative_path = group_path.relative_to(mount_root) if group_path.is_relative_to(mount_root) else Path()
            yield from (mount_point / level for level in (relative_path, *relative_path.parents))


def read_memory_limits(process_directory: Path = _PROC_SELF) -> list[int]:
    """Return every memory limit, in bytes, on the process whose directory under /proc is `process_directory`."""
    limits = []
    for controller, file_name in (("memory", "memory.limit_in_bytes"), (_UNIFIED, "memory.max")):
        for directory in _find_group_directories(process_directory, controller):
            with suppress(OSError, ValueError):  # A group with no limit has no file, or one that reads "max".
                limits.append(int((directory / file_name).read_text()))
    return limits


def read_cpu_quota(process_directory: Path = _PROC_SELF) -> float:
    """Return the lowest CPU quota on the process, in cores, or infinity if no group has one."""
    quotas = []
    for controller, file_names in (("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]), (_UNIFIED, ["cpu.max"])):
        for directory in _find_group_directories(process_directory, controller):
            with suppress(OSError, ValueError):  # A group with no quota has no file, or one that reads "max" or -1.
                runtime, period = (int(word) for name in file_names for word in (directory / name).read_text().split())
                if runtime > 0:
                    quotas.append(runtime / period)
    return min(quotas, default=math.inf)


@cache
def count_available_threads() -> int:
    """Return the number of cores that this process may use, given its affinity, CPU quota and NUMBA_NUM_THREADS."""
    from joblib import cpu_count

    # joblib reads only the root cgroup's quota, and so misses those of systemd units and other nested groups.
    return math.ceil(min(cpu_count(), read_cpu_quota(), numba.config.NUMBA_NUM_THREADS))


@cache
def get_memory_limit() -> int:
    """Return the machine's memory in bytes, or the lowest cgroup memory limit on this process if that is less."""
    return min([psutil.virtual_memory().total, *read_memory_limits()])


class MemoryShare(NamedTuple):
    """A memory limit, and the maximum number of concurrent fits that share it."""

    limit_bytes: int
    fit_count: int
    total_cache_bytes: int | None = None  # For the kernel caches of all the fits. The default is half of the limit.


_memory_share: ContextVar[MemoryShare] = ContextVar("memory share")


@contextmanager
def use_memory_share(share: MemoryShare) -> Iterator[None]:
    """Make the fits that this thread starts inside the block size their kernel caches from `share`."""
    token = _memory_share.set(share)
    try:
        yield
    finally:
        _memory_share.reset(token)


def compute_cache_bytes(cache_size: float | None) -> int:
    """Return the size of one fit's kernel cache: `cache_size` megabytes, or by default a quarter of the memory.

    Together, the caches of the fits in the current `MemoryShare` never exceed its `total_cache_bytes`.
    """
    share = _memory_share.get(MemoryShare(limit_bytes=get_memory_limit(), fit_count=1))
    requested_bytes = share.limit_bytes // 4 if cache_size is None else cache_size * _MEGABYTE
    total_bytes = share.limit_bytes // 2 if share.total_cache_bytes is None else share.total_cache_bytes
    return int(min(requested_bytes, total_bytes // share.fit_count))
