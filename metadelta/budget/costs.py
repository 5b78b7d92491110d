"""What there is to do, and what each kind of work costs on this machine."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from ..config import View, Views

# Embedding and a tail are costed by the image, training by the batch, and adaptation by the task.
Work = Literal["embedding", "tail", "training", "deep_training", "adaptation"]

_BY_THE_IMAGE = ("embedding", "tail")
_FAR_LOWER = 0.85  # A second timing below this share of the first shows that to be noise.


@dataclass(frozen=True)
class Workload:
    """What a learner will be asked for: images to embed and, in a challenge, tasks to answer."""

    distinct_images: int
    image_size: int
    tasks: int = 0
    task_images: int = 0  # In a typical task, support and queries together.


class Costs(Protocol):
    """Costs in seconds. The work of a lost worker costs infinity."""

    def of(self, work: Work, worker: str, view: View) -> float: ...

    def task(self) -> float:
        """The cost of one test task whose images have been embedded before."""

    def time_again(self, seconds: float) -> bool:
        """Spend up to so long on checking the costs. Return whether one was far too high."""


@dataclass
class MeasuredCosts:
    """Measures each cost when it is first asked for."""

    time_work: Callable[[Work, str, View], float]
    time_task: Callable[[], float] = lambda: 0.0
    _known: dict[tuple[Work, str, View], float] = field(default_factory=dict)
    _task: float | None = None

    def of(self, work: Work, worker: str, view: View) -> float:
        key = work, worker, replace(view, flip=False)
        if key not in self._known:
            self._known[key] = self.time_work(*key)
        return self._known[key]

    def task(self) -> float:
        if self._task is None:
            self._task = self.time_task()
        return self._task

    def time_again(self, seconds: float) -> bool:
        """Noise only ever adds time, so the lower of two timings is kept. The dearest go first."""
        end, task = time.monotonic() + seconds, self.task()
        self._task = min(task, self.time_task())
        was_wrong = self._task < task * _FAR_LOWER
        embedding = [key for key in self._known if key[0] in _BY_THE_IMAGE]
        for key in sorted(embedding, key=self._known.__getitem__, reverse=True):
            if time.monotonic() < end and (before := self._known[key]) < math.inf:
                self._known[key] = min(before, self.time_work(*key))
                was_wrong |= self._known[key] < before * _FAR_LOWER
        return was_wrong

    def correct(self, worker: str, views: Views, seconds_per_image: float) -> None:
        """Scale a worker's costs for an image by how its real work compared with its timings."""
        factor = seconds_per_image / sum(self.of("embedding", worker, view) for view in views)
        for key in [key for key in self._known if key[1] == worker and key[0] in _BY_THE_IMAGE]:
            self._known[key] *= factor

    def summary(self) -> dict[str, float]:
        """The costs that were measured, by a name for the report."""
        named = {f"{worker}, {work}, {view}": s for (work, worker, view), s in self._known.items()}
        return {"test task": self.task()} | {k: s for k, s in named.items() if s < math.inf}
