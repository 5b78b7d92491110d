"""A container's limits, in both versions of control groups."""

import os

import pytest

from metadelta.system import control_groups
from metadelta.system.hardware import usable_cores
from metadelta.system.memory import spare_memory, total_memory


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes the files of a group. This process is in `pod/job`, on a machine with 16 cores."""
    (tmp_path / "cgroup").write_text("4:memory:/pod/job\n1:cpu,cpuacct:/pod/job\n0::/pod/job\n")
    monkeypatch.setattr(control_groups, "ROOT", tmp_path)
    monkeypatch.setattr(control_groups, "MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)

    def write(folder, files):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (tmp_path / folder / name).write_text(f"{content}\n")

    control_groups.groups_with.cache_clear()
    yield write
    control_groups.groups_with.cache_clear()


@pytest.mark.parametrize("group", [".", "pod", "pod/job"])
@pytest.mark.parametrize(
    ("controller", "limit", "use", "prefix"),
    [
        (".", "memory.max", "memory.current", ""),
        ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_a_containers_limit_counts_but_its_page_cache_does_not(
    write, group, controller, limit, use, prefix
):
    stat = f"{prefix}active_file {100 << 20}\n{prefix}inactive_file {200 << 20}"
    write(f"{controller}/{group}", {limit: 1000 << 20, use: 900 << 20, "memory.stat": stat})
    assert (total_memory(), spare_memory()) == (1000 << 20, 200 << 20)
    write(f"{controller}/{group}", {limit: 900 << 20, use: 950 << 20})
    assert (total_memory(), spare_memory()) == (900 << 20, 50 << 20)


@pytest.mark.parametrize(
    ("folder", "files", "cores"),
    [
        (".", {"cpu.max": "350000 100000"}, 3),
        ("pod", {"cpu.max": "50000 100000"}, 1),
        ("pod/job", {"cpu.max": "max 100000"}, 16),
        ("cpu", {"cpu.cfs_quota_us": 200000, "cpu.cfs_period_us": 50000}, 4),
        ("cpu/pod/job", {"cpu.cfs_quota_us": 200000, "cpu.cfs_period_us": 100000}, 2),
        ("cpu", {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100000}, 16),
        ("cpu/other", {"cpu.cfs_quota_us": 100000, "cpu.cfs_period_us": 100000}, 16),
    ],
)
def test_a_containers_cpu_quota_limits_the_cores(write, folder, files, cores):
    write(folder, files)
    assert usable_cores() == cores
