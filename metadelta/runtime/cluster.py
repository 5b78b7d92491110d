"""Where workers run and how they are reached. Here: processes on this machine."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ..devices import compute_threads, find_devices
from ..processes import Child
from . import worker


class WorkerLost(Exception):
    """A worker died, hung or raised. The run can go on without it."""


@dataclass(frozen=True)
class Place:
    """A device. Its workers take turns on it, so compute threads never outnumber cores."""

    name: str
    device: str
    threads: int


class Link(Protocol):
    def exchange(self, method: str, arguments: tuple[Any, ...], timeout: float) -> tuple[str, Any]:
        """Pass a call to `Worker.handle` and return its answer, or raise WorkerLost."""

    def close(self) -> None: ...


class Cluster(Protocol):
    remote: bool

    def places(self) -> list[Place]: ...

    def start(self, place: Place, sharers: int) -> Link:
        """Start one of the `sharers` workers of a place, without waiting for it."""


class LocalCluster:
    remote = False

    def __init__(self, devices: Sequence[str] = ()) -> None:
        devices = find_devices(devices)
        self._places = [Place(d, d, compute_threads(sharers=len(devices))) for d in devices]

    def places(self) -> list[Place]:
        return self._places

    def start(self, place: Place, sharers: int) -> Link:
        return _ProcessLink(place.threads)


class _ProcessLink:
    def __init__(self, threads: int) -> None:
        limits = {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
        self._child = Child(worker.__name__, "serve", env=limits)

    def exchange(self, method: str, arguments: tuple[Any, ...], timeout: float) -> tuple[str, Any]:
        # Killing a hung worker also frees a send that it has stopped reading.
        alarm = threading.Timer(timeout, self._child.kill)
        alarm.daemon, start = True, time.monotonic()
        alarm.start()
        try:
            self._child.send((method, arguments))
            return self._child.receive()
        except (EOFError, OSError):
            if time.monotonic() - start >= timeout:
                raise WorkerLost(f"it gave no answer in {timeout:.0f} s") from None
            raise WorkerLost(f"its process ended with status {self._child.kill()}") from None
        finally:
            alarm.cancel()

    def close(self) -> None:
        self._child.kill()
