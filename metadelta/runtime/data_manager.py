"""The controller's thread that loads the meta-training data and keeps each worker supplied."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from ..data.batches import Batch
from ..data.pool import LabelledImages, Pool
from ..system.memory import spare_memory, total_memory
from ..training.rounds import MAX_STRETCH_BATCHES

BUFFER_BATCHES = 4  # At first. The buffer of a worker that empties it grows to hold a stretch.

_MEMORY_SHARE, _SPARE_SHARE = 0.1, 0.2  # The most for the pool: of all, and of what is spare.
_MAX_BUFFER_BYTES = 64 * 2**20
_ROOMY_BYTES = 500 * 2**20
_BARREN_LOTS = 30  # After so many in a row with no new image, there are hardly any left.


class DataManager:
    def __init__(self) -> None:
        self.pool = Pool()
        self.lots_loaded = 0
        self.seconds_per_image = math.inf  # To draw, convert and fingerprint it, at best.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="data-manager")
        self._changed = threading.Condition()
        self._streams: dict[str, Iterator[Batch]] = {}
        self._buffers: dict[str, deque[Batch]] = {}
        self._error: BaseException | None = None
        self._capacities: dict[str, int] = {}
        self._closed = False

    def __enter__(self) -> "DataManager":
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.shutdown(wait=False)

    def load(
        self, source: Iterator[LabelledImages], seconds: float, lots: int | None = None
    ) -> Callable[[], None]:
        """Begin to fill the pool, and return a function that waits for it.

        Loading ends after exactly `lots` if given, or else when new images, memory or time run out.
        """
        return self._thread.submit(self._load, source, time.monotonic() + seconds, lots).result

    def feed(self, streams: Mapping[str, Iterator[Batch]]) -> None:
        """Begin to keep a bounded buffer full for each worker, from its own stream."""
        self._streams = dict(streams)
        self._buffers = {name: deque() for name in streams}
        capacity = BUFFER_BATCHES if spare_memory() > _ROOMY_BYTES else 1
        self._capacities = dict.fromkeys(streams, capacity)
        self._thread.submit(self._feed)

    def buffer(self, name: str) -> Iterator[Batch]:
        """A worker's batches, without end."""
        while True:
            was_empty = not self._buffers[name]
            batch, capacity = self.take(name), self._capacities[name]
            if was_empty and BUFFER_BATCHES <= capacity < MAX_STRETCH_BATCHES:
                fitting = _MAX_BUFFER_BYTES // batch.images.nbytes
                self._capacities[name] = max(capacity, min(capacity + 1, fitting))
            yield batch

    def take(self, name: str) -> Batch:
        """The next batch from a worker's buffer."""
        with self._changed:
            self._changed.wait_for(lambda: self._buffers[name] or self._error or self._closed)
            if not self._buffers[name]:
                raise self._error or RuntimeError("The data manager has stopped.")
            self._changed.notify_all()
            return self._buffers[name].popleft()

    def _load(self, source: Iterator[LabelledImages], until: float, lots: int | None) -> None:
        barren, room = 0, min(total_memory() * _MEMORY_SHARE, spare_memory() * _SPARE_SHARE)
        while self.lots_loaded != lots and not self._closed:
            start = time.monotonic()
            if (lot := next(source, None)) is None:
                return
            barren = 0 if self.pool.add(lot) else barren + 1
            self.lots_loaded += 1
            now = time.monotonic()
            self.seconds_per_image = min(self.seconds_per_image, (now - start) / len(lot.images))
            if lots is None and (barren >= _BARREN_LOTS or self.pool.bytes > room or now > until):
                return

    def _feed(self) -> None:
        try:
            # A full buffer is passed over, never waited for: a slow worker holds up no other.
            while name := self._hungriest():
                batch = next(self._streams[name])
                with self._changed:
                    self._buffers[name].append(batch)
                    self._changed.notify_all()
        except BaseException as error:  # Raised again in whoever takes next.
            with self._changed:
                self._error = error
                self._changed.notify_all()

    def _hungriest(self) -> str | None:
        with self._changed:
            while self._buffers and not self._closed:
                fill = {n: len(own) / self._capacities[n] for n, own in self._buffers.items()}
                if fill[name := min(fill, key=fill.__getitem__)] < 1:
                    return name
                self._changed.wait()
        return None
