"""The clock of a run, and the work that must be done before it runs out."""

import time
from collections import defaultdict
from dataclasses import dataclass

from ..data.tasks import TaskShape


@dataclass(frozen=True)
class Workload:
    """What meta-testing will ask of the learner."""

    deadline: float  # By `time.time()`; the last task must be answered by then.
    tasks: int
    distinct_images: int
    task_images: int  # In a typical task, support and queries together.
    image_size: int
    shape: TaskShape
    balanced: bool


class Timer:
    """Counts down to a deadline, and adds up the time spent in each phase."""

    def __init__(self, deadline: float) -> None:
        self._phase_start = time.monotonic()
        self._deadline = self._phase_start + deadline - time.time()
        self._spent: dict[str, float] = defaultdict(float)
        self.phase = "starting"

    @classmethod
    def of(cls, seconds: float) -> "Timer":
        return cls(time.time() + seconds)

    def reserve(self, seconds: float) -> None:
        """Bring the deadline forward, for work that must come after it."""
        self._deadline -= seconds

    def left(self) -> float:
        return self._deadline - time.monotonic()

    def begin(self, phase: str) -> None:
        now = time.monotonic()
        self._spent[self.phase] += now - self._phase_start
        self.phase, self._phase_start = phase, now

    def spent(self) -> dict[str, float]:
        current = self._spent.get(self.phase, 0) + time.monotonic() - self._phase_start
        return {**self._spent, self.phase: current}
