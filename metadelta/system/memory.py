"""How much memory there is, within the container's limit if there is one."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

if sys.platform == "linux":
    import resource

CONTROL_GROUPS = Path("/sys/fs/cgroup")

_SMALLEST_RESERVE, _RESERVE_DIVISOR = 200 * 2**20, 25
_LEAST_GROWTH = 150 * 2**20

# Folder, limit, use, and the key in memory.stat of the page cache: versions 2 and 1.
_LAYOUTS = [
    ("", "memory.max", "memory.current", "{}_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_{}_file"),
]


def total_memory() -> int:
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _limits())])


def spare_memory() -> int:
    """What can be taken while still leaving a reserve. Below 0, memory is short."""
    return _free_memory() - max(_SMALLEST_RESERVE, total_memory() // _RESERVE_DIVISOR)


@contextmanager
def limited_growth() -> Iterator[None]:
    """Make this process's allocations fail beyond what is spare, before the kernel kills it."""
    if sys.platform != "linux":
        yield
        return
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    wanted = psutil.Process().memory_info().data + max(_LEAST_GROWTH, spare_memory())
    limit = wanted if soft == resource.RLIM_INFINITY else min(wanted, soft)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def _free_memory() -> int:
    """What can still be taken before the kernel kills something."""
    return min(
        [psutil.virtual_memory().available, *(max(0, most - used) for most, used in _limits())]
    )


def _limits() -> Iterator[tuple[int, int]]:
    """Each limit on this process, with what is used of it. Limits on a parent group count too."""
    groups = {Path()}
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[2].lstrip("/"))
            groups |= {own, *own.parents}
    for root, limit_file, use_file, cache_key in _LAYOUTS:
        for folder in (CONTROL_GROUPS / root / group for group in groups):
            with suppress(OSError, ValueError, KeyError):  # No such group, or "max".
                limit, used = (int((folder / name).read_text()) for name in (limit_file, use_file))
                facts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cache = sum(int(facts[cache_key.format(kind)]) for kind in ("active", "inactive"))
                yield limit, used - cache
