"""The record of a run, passed on as it grows, for live progress and the report."""

import copy
import sys
import threading
import time
from typing import Any

from torch import Tensor


class RunLog:
    """It only records: nothing in a run is decided from it.

    `logger` is the harness's, if there is one. Ours also takes the record as a `report`, and gives
    it back as `facts`, so that meta-testing adds to what meta-training recorded.
    """

    def __init__(self, logger: Any = None) -> None:
        self._logger, self._lock = logger, threading.RLock()
        self._report = getattr(logger, "report", None)
        empty: dict[str, Any] = {"workers": {}, "notes": [], "seconds": {}}
        self._record = empty | getattr(logger, "facts", {})
        self.phase, self._last_update = "starting", time.monotonic()

    def begin(self, phase: str) -> None:
        with self._lock:
            self._add_time()
            self.phase = phase
            self.update()

    def update(self, **facts: Any) -> None:
        with self._lock:
            self._add_time()
            self._record.update(facts, phase=self.phase)
            if self._report:
                self._report(copy.deepcopy(self._record))

    def worker(self, name: str, **facts: Any) -> None:
        with self._lock:
            self._record["workers"].setdefault(name, {}).update(facts)
            self.update()

    def note(self, text: str) -> None:
        with self._lock:
            if not self._report:  # Another harness keeps only what is printed.
                print(text, file=sys.stderr, flush=True)
            self.update(notes=[*self._record["notes"], text])

    def predictions(self, labels: Tensor, predicted: Tensor, loss: float | None = None) -> None:
        """Feed the harness's logger: a training batch if there is a loss, else a validation."""
        if self._logger:
            with self._lock:
                self._logger.log((None, labels), predicted.numpy(), loss, loss is not None)

    def _add_time(self) -> None:
        seconds, now = self._record["seconds"], time.monotonic()
        seconds[self.phase] = seconds.get(self.phase, 0) + now - self._last_update
        self._last_update = now
