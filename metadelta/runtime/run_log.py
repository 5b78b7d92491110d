"""The record of a run, passed on as it grows, for live progress and the report."""

import copy
import sys
import threading
from collections.abc import Callable
from typing import Any

from torch import Tensor

from ..budget.timer import Timer

Report = Callable[[dict[str, Any]], None]
# The challenge logger's `log`: (images, labels), predictions, loss, whether this is training.
Log = Callable[[Any, Any, float | None, bool], None]


class RunLog:
    def __init__(self, timer: Timer, report: Report | None = None, log: Log | None = None) -> None:
        self.timer = timer
        self._report, self._log = report, log
        self._lock = threading.RLock()
        self._record: dict[str, Any] = {"workers": {}, "notes": []}

    def begin(self, phase: str) -> None:
        self.timer.begin(phase)
        self.update()

    def update(self, **facts: Any) -> None:
        with self._lock:
            self._record.update(facts, phase=self.timer.phase, seconds=self.timer.spent())
            if self._report:
                self._report(copy.deepcopy(self._record))

    def worker(self, name: str, **facts: Any) -> None:
        with self._lock:
            self._record["workers"].setdefault(name, {}).update(facts)
            self.update()

    def facts_of(self, worker: str) -> dict[str, Any]:
        return self._record["workers"][worker]

    def note(self, text: str) -> None:
        with self._lock:
            if not self._report:  # Another harness keeps only what is printed.
                print(text, file=sys.stderr, flush=True)
            self.update(notes=[*self._record["notes"], text])

    def predictions(self, labels: Tensor, predicted: Tensor, loss: float | None = None) -> None:
        """Feed the harness's logger: a training batch if there is a loss, else a validation."""
        if self._log:
            with self._lock:
                self._log((None, labels), predicted.numpy(), loss, loss is not None)
