"""The running workers, as the controller sees them."""

import math
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ...data.batches import Batch
from ...errors import MetaDeltaError
from .cluster import Cluster, DeviceSlot, WorkerHandle, WorkerLost, grace

_MAX_BATCH_SLOWDOWN = 10  # A batch may take this many times as long as the worker's first.
_TIMED_BATCHES = 25  # The slowdown compares so many batches from the start and from the end.


class WorkerPool:
    """Deals workers round-robin over a cluster's places. Calls may come from any thread."""

    def __init__(
        self, cluster: Cluster, names: Sequence[str], patience: Callable[[], float]
    ) -> None:
        """`patience` gives the seconds that a call may take before its worker counts as hung."""
        places = cluster.places()
        self._cluster, self._sharers = cluster, math.ceil(len(names) / len(places))
        self.slots = {name: places[index % len(places)] for index, name in enumerate(names)}
        self.patience, self.remote = patience, cluster.remote
        self.seconds_worked = dict.fromkeys(names, 0.0)
        self.seconds_per_image: dict[str, float] = {}  # To embed real images, at best.
        self.seconds_to_start: list[float] = []
        self._started: dict[str, float] = {}
        self._batch_seconds: dict[str, list[float]] = defaultdict(list)
        self._handles: dict[str, WorkerHandle] = {}
        self._failed_on: dict[str, set[DeviceSlot]] = defaultdict(set)
        self._closed, self._closing = False, threading.Lock()
        for name in names:
            self.start(name)
        # One thread a place serves its calls in the order they came, so turns are fair.
        self._turns = {place: ThreadPoolExecutor(1) for place in places}

    def __enter__(self) -> "WorkerPool":
        return self

    def __exit__(self, *_: object) -> None:
        with self._closing:
            self._closed = True
        for name in list(self._handles):
            self.dismiss(name)
        for turns in self._turns.values():
            turns.shutdown(wait=False)

    @property
    def names(self) -> list[str]:
        return list(self._handles)

    def start(self, name: str) -> None:
        with self._closing:
            if not self._closed:
                self._batch_seconds.pop(name, None)
                self._started[name] = time.monotonic()
                self._handles[name] = self._cluster.start(self.slots[name], self._sharers)

    def move(self, name: str) -> bool:
        """Give a stopped worker the least used card that it has not failed on, if there is one."""
        with self._closing:
            self._failed_on[name].add(self.slots[name])
            cards = [
                place
                for place in self._turns
                if place.device != "cpu" and place not in self._failed_on[name]
            ]
            if self.slots[name].device == "cpu" or not cards:
                return False
            # A card on which another worker has failed comes last.
            failed = set().union(*self._failed_on.values())
            taken = [self.slots[other] for other in self.names]
            self.slots[name] = min(cards, key=lambda card: (card in failed, taken.count(card)))
            return True

    def open(self, name: str, *arguments: Any) -> None:
        place = self.slots[name]
        self.call(name, "open", *arguments, place.device, place.threads)
        self.seconds_to_start.append(time.monotonic() - self._started[name])

    def call(self, name: str, method: str, *arguments: Any, limit: float = math.inf) -> Any:
        """Run a method of `Worker` in the worker's turn. A worker that is lost is dismissed."""
        return (
            self._turns[self.slots[name]]
            .submit(self._call, name, method, arguments, limit)
            .result()
        )

    def embedding(self, name: str, method: str, images: int, *arguments: Any) -> Any:
        """Make a call whose work is to embed so many images, and learn the worker's speed."""
        before = self.seconds_worked[name]
        result = self.call(name, method, *arguments)
        each = (self.seconds_worked[name] - before) / images
        self.seconds_per_image[name] = min(each, self.seconds_per_image.get(name, math.inf))
        return result

    def train(self, name: str, stretch: Sequence[Batch], schedule: int) -> list[float]:
        """Have a worker take a step on each batch. Steps that take far too long mean a hang."""
        earlier, before = self._batch_seconds[name], self.seconds_worked[name]
        limit = _MAX_BATCH_SLOWDOWN * earlier[0] * len(stretch) if earlier else math.inf
        losses = self.call(name, "train", stretch, schedule, limit=limit)
        earlier += [(self.seconds_worked[name] - before) / len(stretch)] * len(stretch)
        return losses

    def dismiss(self, name: str) -> None:
        if handle := self._handles.pop(name, None):
            handle.close()

    def slowdown(self) -> float:
        """How many times as long batches take as they did at first; at least 1."""
        ratios = [
            _last_quarter_by_first(seconds)
            for name, seconds in list(self._batch_seconds.items())
            if seconds and name in self._handles
        ]
        return max(1.0, statistics.median(ratios or [1.0]))

    def _call(self, name: str, method: str, arguments: tuple[Any, ...], limit: float) -> Any:
        if not (handle := self._handles.get(name)):
            raise WorkerLost("it was stopped earlier")
        start, timeout = time.monotonic(), max(1.0, self.patience())
        timeout = min(timeout, max(grace(timeout), limit))
        try:
            outcome, result = handle.exchange(method, arguments, timeout)
            if outcome == "failed":
                raise WorkerLost(f"it raised an error:\n{result.strip()}")
        except WorkerLost:
            self.dismiss(name)
            raise
        self.seconds_worked[name] += time.monotonic() - start
        if outcome == "refused":
            raise MetaDeltaError(f"Worker {name}: {result}")
        return result


def _last_quarter_by_first(seconds: list[float]) -> float:
    """Whole quarters, since a passing hitch must not end the training."""
    quarter = max(_TIMED_BATCHES, len(seconds) // 4)
    step = quarter // _TIMED_BATCHES
    return statistics.median(seconds[-quarter::step]) / statistics.median(seconds[:quarter:step])
