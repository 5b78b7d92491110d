"""What there is to do, and what each kind of work costs on this machine."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from ..config import View

Work = Literal["embedding", "training", "adaptation"]  # Of one image, one batch and one task.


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

    def summary(self) -> dict[str, float]:
        """The costs that were measured, by a name for the report."""
        named = {f"{worker}, {work}, {view}": s for (work, worker, view), s in self._known.items()}
        return {"test task": self.task()} | {k: s for k, s in named.items() if s < float("inf")}
