"""How much memory there is, within the container's limit if there is one."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from .control_groups import groups_with

if sys.platform == "linux":
    import resource

_SMALLEST_RESERVE, _RESERVE_DIVISOR = 200 * 2**20, 25
_LEAST_GROWTH = 150 * 2**20

# The controller, the files of the limit and the use, and the page cache's keys in memory.stat,
# in cgroup versions 2 and 1.
_LAYOUTS = [
    ("", "memory.max", "memory.current", "{}_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_{}_file"),
]


def total_memory() -> int:
    return _total_and_free()[0]


def spare_memory() -> int:
    """What can be taken while still leaving a reserve. Below 0, memory is short."""
    total, free = _total_and_free()
    return free - max(_SMALLEST_RESERVE, total // _RESERVE_DIVISOR)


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


def _total_and_free() -> tuple[int, int]:
    """Bytes in all, and those that can still be taken before the kernel kills something."""
    machine = psutil.virtual_memory()
    total, free = machine.total, machine.available
    for controller, limit_file, use_file, cache_key in _LAYOUTS:
        for folder in groups_with(limit_file, controller):
            with suppress(OSError, ValueError, KeyError):  # Without a limit, version 2 says "max".
                limit = int((folder / limit_file).read_bytes())
                if limit >= machine.total:  # It cannot bind, and memory.stat is slow to read.
                    continue
                facts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cache = sum(int(facts[cache_key.format(kind)]) for kind in ("active", "inactive"))
                used = int((folder / use_file).read_bytes()) - cache
                total, free = min(total, limit), min(free, max(0, limit - used))
    return total, free
