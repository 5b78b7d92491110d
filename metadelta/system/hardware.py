"""What is known of the machine without importing torch."""

import os
from contextlib import suppress
from typing import Literal

from .control_groups import groups_with

Precision = Literal["auto", "float32", "bfloat16", "float16", "int8"]

# The controller, and the files that hold the quota and its period, in cgroup versions 2 and 1.
_QUOTA_FILES = [("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])]


def usable_cores() -> int:
    """The cores that this process may use, within its container's quota."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for controller, files in _QUOTA_FILES:
        for folder in groups_with(files[0], controller):
            with suppress(OSError, ValueError):  # Without a quota, version 2 says "max".
                text = " ".join((folder / file).read_text() for file in files)
                quota, period = map(int, text.split())
                if quota > 0:  # Without a quota, version 1 says -1.
                    cores = min(cores, max(1, quota // period))
    return cores
