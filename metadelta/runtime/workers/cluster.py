"""Where workers run and how they are reached. Here: processes on this machine."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ...system.devices import compute_threads, find_devices
from ...system.fork_server import CAN_FORK, ForkedChild, ForkServer
from ...system.processes import Child
from . import worker

_IDLE_SHARE = 0.02  # A worker that uses less of a core than this is waiting for something.
# Workers import these on first use, which takes seconds. torch's optimisers import its compiler.
_PRELOADED = ["torch._dynamo", "timm"]
# A thread pool does not survive a fork, so the server must start none. A worker sets its own
# number of threads when it opens.
_WORKER_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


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
    """A slot for each of this machine's devices, and a process for each worker."""

    remote = False

    def __init__(self, devices: Sequence[str] = ()) -> None:
        devices = find_devices(devices)
        self._places = [DeviceSlot(d, d, compute_threads(sharers=len(devices))) for d in devices]
        self._server = ForkServer(worker.__name__, "serve", _PRELOADED, _WORKER_ENVIRONMENT)

    def places(self) -> list[DeviceSlot]:
        return self._places

    def start(self, place: DeviceSlot, sharers: int) -> WorkerHandle:
        # If any library asks about CUDA while it is imported, no forked process can use a GPU.
        if place.device != "cpu":
            child = Child(worker.__name__, "serve_on_gpu", _WORKER_ENVIRONMENT)
            return _ProcessHandle(child, streams_batches=True)
        if CAN_FORK:
            return _ProcessHandle(self._server.start())
        return _ProcessHandle(Child(worker.__name__, "serve", _WORKER_ENVIRONMENT))


class _ProcessHandle:
    def __init__(self, child: Child | ForkedChild, streams_batches: bool = False) -> None:
        self._child, self._streams_batches = child, streams_batches
        self._verdict = ""

    def exchange(self, method: str, arguments: tuple[Any, ...], timeout: float) -> tuple[str, Any]:
        # Killing a hung worker also frees a send that it has stopped reading.
        answered = threading.Event()
        threading.Thread(target=self._watch, args=(answered, timeout), daemon=True).start()
        try:
            batches = []
            if method == "train" and self._streams_batches:  # As `serve_on_gpu` expects them.
                batches, arguments = arguments[0], (len(arguments[0]), *arguments[1:])
            for message in ((method, arguments), *batches):
                self._child.send(message)
            return self._child.receive()
        except (EOFError, OSError):
            status = self._child.kill()
            raise WorkerLost(self._verdict or f"its process ended with status {status}") from None
        finally:
            answered.set()

    def close(self) -> None:
        self._child.kill()

    def _watch(self, answered: threading.Event, timeout: float) -> None:
        end, window, busy = time.monotonic() + timeout, grace(timeout), self._child.cpu_seconds()
        while not answered.wait(min(window, end - time.monotonic())):
            before, busy = busy, self._child.cpu_seconds()
            if time.monotonic() >= end:
                self._verdict = f"it gave no answer in {timeout:.0f} s"
            elif abs(busy - before) < _IDLE_SHARE * window:  # An ended child lowers the sum.
                self._verdict = f"it did nothing for {window:.0f} s"
            if self._verdict:
                self._child.kill()
                return
