"""The peak memory of this process and all that it has started."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

_SAMPLE_SECONDS = 0.5
_WORTH_A_LOOK = 1.02


class MemoryGauge:
    def __init__(self) -> None:
        self._peak = self._rough_peak = 0
        self._last_sample = 0.0

    def peak(self) -> int:
        """Sample, if it is time to, and return the most bytes so far."""
        if time.monotonic() - self._last_sample >= _SAMPLE_SECONDS:
            self._last_sample = time.monotonic()
            used = _total(lambda process: process.memory_info().rss)
            if used > self._rough_peak * _WORTH_A_LOOK:
                self._rough_peak = used
                if sys.platform == "linux":  # Counts shared pages once, but is slow to read.
                    used = _total(lambda process: process.memory_full_info().pss)
                self._peak = max(self._peak, used)
        return self._peak


def _total(measure: Callable[[psutil.Process], int]) -> int:
    total, this = 0, psutil.Process()
    for process in (this, *this.children(recursive=True)):
        with suppress(psutil.Error):
            total += measure(process)
    return total
