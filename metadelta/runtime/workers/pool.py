"""The running workers, as the controller sees them."""

import math
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ...errors import MetaDeltaError
from .cluster import Cluster, WorkerHandle, WorkerLost, grace

_LONGEST_BATCH = 10  # Times the first, which pays for warming up.
_TIMED_BATCHES = 25  # From each end.


class WorkerPool:
    """Deals workers round-robin over a cluster's places. Calls may come from any thread."""

    def __init__(
        self, cluster: Cluster, names: Sequence[str], patience: Callable[[], float]
    ) -> None:
        """`patience` gives the seconds that a call may take before its worker counts as hung."""
        places = cluster.places()
        self._cluster, self._sharers = cluster, math.ceil(len(names) / len(places))
        self.places = {name: places[index % len(places)] for index, name in enumerate(names)}
        self.patience, self.remote = patience, cluster.remote
        self.seconds_worked = dict.fromkeys(names, 0.0)
        self.seconds_to_start: float | None = None  # At best.
        self._started: dict[str, float] = {}
        self._batch_seconds: dict[str, list[float]] = defaultdict(list)
        self._links: dict[str, WorkerHandle] = {}
        self._closed, self._closing = False, threading.Lock()
        for name in names:
            self.start(name)
        # One thread a place serves its calls in the order they came, so turns are fair.
        self._turns = {place: ThreadPoolExecutor(1) for place in set(self.places.values())}

    def __enter__(self) -> "WorkerPool":
        return self

    def __exit__(self, *_: object) -> None:
        with self._closing:
            self._closed = True
        for name in list(self._links):
            self.dismiss(name)
        for turns in self._turns.values():
            turns.shutdown(wait=False)

    @property
    def names(self) -> list[str]:
        return list(self._links)

    def start(self, name: str) -> None:
        with self._closing:
            if not self._closed:
                self._batch_seconds.pop(name, None)
                self._started[name] = time.monotonic()
                self._links[name] = self._cluster.start(self.places[name], self._sharers)

    def open(self, name: str, *arguments: Any) -> None:
        place = self.places[name]
        self.call(name, "open", *arguments, place.device, place.threads)
        self.seconds_to_start = min(
            self.seconds_to_start or math.inf, time.monotonic() - self._started[name]
        )

    def call(self, name: str, method: str, *arguments: Any) -> Any:
        """Run a method of `Worker` in the worker's turn. A worker that is lost is dismissed."""
        return self._turns[self.places[name]].submit(self._call, name, method, arguments).result()

    def dismiss(self, name: str) -> None:
        if link := self._links.pop(name, None):
            link.close()

    def slowdown(self) -> float:
        """How many times as long batches take as they did at first; at least 1."""
        ratios = [
            _last_quarter_by_first(seconds)
            for name, seconds in list(self._batch_seconds.items())
            if seconds and name in self._links
        ]
        return max(1.0, statistics.median(ratios or [1.0]))

    def _call(self, name: str, method: str, arguments: tuple[Any, ...]) -> Any:
        if not (link := self._links.get(name)):
            raise WorkerLost("it was stopped earlier")
        start, timeout = time.monotonic(), max(1.0, self.patience())
        if method == "train" and (earlier := self._batch_seconds[name]):
            timeout = min(timeout, max(grace(timeout), _LONGEST_BATCH * earlier[0]))
        try:
            outcome, result = link.exchange(method, arguments, timeout)
            if outcome == "failed":
                raise WorkerLost(f"it raised an error:\n{result.strip()}")
        except WorkerLost:
            self.dismiss(name)
            raise
        self.seconds_worked[name] += time.monotonic() - start
        if method == "train":
            self._batch_seconds[name].append(time.monotonic() - start)
        if outcome == "refused":
            raise MetaDeltaError(f"Worker {name}: {result}")
        return result


def _last_quarter_by_first(seconds: list[float]) -> float:
    """Whole quarters, since a passing hitch must not end the training."""
    quarter = max(_TIMED_BATCHES, len(seconds) // 4)
    step = quarter // _TIMED_BATCHES
    return statistics.median(seconds[-quarter::step]) / statistics.median(seconds[:quarter:step])
