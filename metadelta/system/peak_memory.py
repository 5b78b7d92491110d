"""The peak memory of a process and all that it has started."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from .processes import family

_CHANGE_WORTH_MEASURING = 0.02


class PeakMemory:
    def __init__(self, root: psutil.Process, sample_seconds: float = 0.5) -> None:
        self._root, self._sample_seconds = root, sample_seconds
        self._peak = self._last_resident = 0
        self._last_sample = 0.0

    def peak(self) -> int:
        """Sample, if it is time to, and return the most bytes so far."""
        if time.monotonic() - self._last_sample >= self._sample_seconds:
            self._last_sample = time.monotonic()
            used = _total(self._root, lambda process: process.memory_info().rss)
            # The resident total counts shared pages in every process, so it is an upper bound.
            change = abs(used - self._last_resident)
            if used > self._peak and change > _CHANGE_WORTH_MEASURING * self._last_resident:
                self._last_resident = used
                if sys.platform == "linux":  # Counts shared pages once, but is slow to read.
                    used = _total(self._root, lambda process: process.memory_full_info().pss)
                self._peak = max(self._peak, used)
        return self._peak


def _total(root: psutil.Process, measure: Callable[[psutil.Process], int]) -> int:
    total = 0
    for process in family(root):
        with suppress(psutil.Error):
            total += measure(process)
    return total
