"""Where workers run and how they are reached. Here: processes on this machine."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import psutil

from ...system.devices import compute_threads, find_devices
from ...system.processes import Child
from . import worker

_IDLE_SHARE = 0.02  # A worker that uses less of a core than this is waiting for something.


def grace(seconds_left: float) -> float:
    """How long to bear with a worker that shows no sign of progress."""
    return min(120, max(4, seconds_left / 20))


class WorkerLost(Exception):
    """A worker died, hung or raised. The run can go on without it."""


@dataclass(frozen=True)
class DeviceSlot:
    """A device. Its workers take turns on it, so compute threads never outnumber cores."""

    name: str
    device: str
    threads: int


class WorkerHandle(Protocol):
    def exchange(self, method: str, arguments: tuple[Any, ...], timeout: float) -> tuple[str, Any]:
        """Pass a call to `Worker.handle` and return its answer, or raise WorkerLost."""

    def close(self) -> None: ...


class Cluster(Protocol):
    remote: bool

    def places(self) -> list[DeviceSlot]: ...

    def start(self, place: DeviceSlot, sharers: int) -> WorkerHandle:
        """Start one of the `sharers` workers of a place, without waiting for it."""


class LocalCluster:
    remote = False

    def __init__(self, devices: Sequence[str] = ()) -> None:
        devices = find_devices(devices)
        self._places = [DeviceSlot(d, d, compute_threads(sharers=len(devices))) for d in devices]

    def places(self) -> list[DeviceSlot]:
        return self._places

    def start(self, place: DeviceSlot, sharers: int) -> WorkerHandle:
        return _ProcessHandle(place.threads)


class _ProcessHandle:
    def __init__(self, threads: int) -> None:
        limits = {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
        self._child = Child(worker.__name__, "serve", env=limits)
        self._verdict = ""

    def exchange(self, method: str, arguments: tuple[Any, ...], timeout: float) -> tuple[str, Any]:
        # Killing a hung worker also frees a send that it has stopped reading.
        answered = threading.Event()
        threading.Thread(target=self._watch, args=(answered, timeout), daemon=True).start()
        try:
            self._child.send((method, arguments))
            return self._child.receive()
        except (EOFError, OSError):
            status = self._child.kill()
            raise WorkerLost(self._verdict or f"its process ended with status {status}") from None
        finally:
            answered.set()

    def close(self) -> None:
        self._child.kill()

    def _watch(self, answered: threading.Event, timeout: float) -> None:
        end, window, busy = time.monotonic() + timeout, grace(timeout), self._processor_seconds()
        while not answered.wait(min(window, end - time.monotonic())):
            before, busy = busy, self._processor_seconds()
            if time.monotonic() >= end:
                self._verdict = f"it gave no answer in {timeout:.0f} s"
            elif busy - before < _IDLE_SHARE * window:
                self._verdict = f"it did nothing for {window:.0f} s"
            if self._verdict:
                self._child.kill()
                return

    def _processor_seconds(self) -> float:
        with suppress(psutil.Error):
            return sum(self._child.process.cpu_times()[:2])
        return 0
