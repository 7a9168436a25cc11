"""Memory limits and CPU quotas are read from every layout of Linux control groups."""

import math
from functools import partial
from typing import NamedTuple

import pytest

from svmd_solver.runtime import resources
from svmd_solver.runtime.resources import read_cpu_quota, read_memory_limits

GIB = 1 << 30
UNLIMITED_V1 = 9223372036854771712
V1 = "cgroup cgroup rw,memory"
V1_CPU = "cgroup cgroup rw,cpu,cpuacct"
V2 = "cgroup2 cgroup2 rw"


class CgroupLayout(NamedTuple):
    """The cgroup files that a process sees."""

    cgroup: str  # The text of /proc/self/cgroup.
    filesystem: str
    mount_root: str
    files: dict[str, object]


MEMORY_LAYOUTS = {  # In each, the lowest limit is 1 GiB.
    "v2 container": CgroupLayout("0::/", V2, "/", {"memory.max": GIB}),
    "v2 service": CgroupLayout("0::/a.slice/b.service", V2, "/", {"a.slice/b.service/memory.max": GIB}),
    "v2 limit on a parent": CgroupLayout("0::/a/b/c", V2, "/", {"a/memory.max": GIB, "a/b/memory.max": "max"}),
    "v2 sibling with a lower limit": CgroupLayout("0::/a", V2, "/", {"a/memory.max": GIB, "b/memory.max": 1}),
    "v1 batch job": CgroupLayout(
        "5:cpu,cpuacct:/other\n4:memory:/job/step:1\n0::/",
        V1,
        "/",
        {"job/memory.limit_in_bytes": GIB, "job/step:1/memory.limit_in_bytes": UNLIMITED_V1},
    ),
    "v1 container": CgroupLayout("4:memory:/docker/id", V1, "/docker/id", {"memory.limit_in_bytes": GIB}),
    "v1 group in a container": CgroupLayout(
        "4:memory:/docker/id/inner",
        V1,
        "/docker/id",
        {"memory.limit_in_bytes": 2 * GIB, "inner/memory.limit_in_bytes": GIB},
    ),
}
CPU_LAYOUTS = {  # In each, the lowest quota is 1.5 cores.
    "v2 container": CgroupLayout("0::/", V2, "/", {"cpu.max": "150000 100000"}),
    "v2 CPUQuota= of a service": CgroupLayout(
        "0::/system.slice/svmd.service",
        V2,
        "/",
        {"system.slice/cpu.max": "max 100000", "system.slice/svmd.service/cpu.max": "15000 10000"},
    ),
    "v2 quota on a parent": CgroupLayout(
        "0::/a/b", V2, "/", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "400000 100000", "c/cpu.max": "1 100000"}
    ),
    "v1 nested group": CgroupLayout(
        "5:cpu,cpuacct:/job/step\n4:memory:/other",
        V1_CPU,
        "/",
        {
            "job/cpu.cfs_quota_us": 150000,
            "job/cpu.cfs_period_us": 100000,
            "job/step/cpu.cfs_quota_us": -1,
            "job/step/cpu.cfs_period_us": 100000,
        },
    ),
}


def write_layout(process_directory, layout):
    mount = process_directory / "groups"
    for name, limit in layout.files.items():
        (mount / name).parent.mkdir(parents=True, exist_ok=True)
        (mount / name).write_text(f"{limit}\n")
    (process_directory / "cgroup").write_text(f"{layout.cgroup}\n")
    (process_directory / "mountinfo").write_text(
        "25 1 8:1 / / rw,relatime - ext4 /dev/sda1 rw\n"
        f"40 36 0:36 {layout.mount_root} {mount} rw,relatime shared:9 - {layout.filesystem}\n"
    )


@pytest.mark.parametrize("layout", MEMORY_LAYOUTS.values(), ids=MEMORY_LAYOUTS)
def test_the_lowest_memory_limit_applies(tmp_path, layout):
    write_layout(tmp_path, layout)
    assert min(read_memory_limits(tmp_path)) == GIB
    assert read_cpu_quota(tmp_path) == math.inf


@pytest.mark.parametrize("layout", CPU_LAYOUTS.values(), ids=CPU_LAYOUTS)
def test_the_lowest_cpu_quota_sets_the_thread_count(tmp_path, monkeypatch, layout):
    write_layout(tmp_path, layout)
    assert read_cpu_quota(tmp_path) == 1.5
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 64)
    monkeypatch.setattr(resources, "read_cpu_quota", partial(read_cpu_quota, tmp_path))
    assert resources.count_available_threads.__wrapped__() == 2


def test_a_system_without_control_groups_has_no_limit(tmp_path):
    assert (read_memory_limits(tmp_path), read_cpu_quota(tmp_path)) == ([], math.inf)
