"""Keeping meta-testing on time when the machine turns out slower than planned."""

import statistics
from collections import Counter, defaultdict, deque
from dataclasses import replace

from ..learner import Learner
from .journal import Journal
from .timer import Workload

_FEWEST_TASKS = 20  # Or a quarter of them, before their speed is trusted.
_RECENT_TASKS = 20
_HURRIED_TASK_SECONDS = 0.01
_MARGIN = 1.3


class Pace:
    """When the rest would end late, gives up adaptation, then resolution, then encoders."""

    def __init__(self, learner: Learner, workload: Workload, journal: Journal) -> None:
        self._learner, self._workload, self._journal = learner, workload, journal
        self._tasks = 0
        self._earlier_images = Counter(learner.embedder.images_embedded)
        # Total images and seconds, after each of the last tasks that had new images.
        self._totals: dict[str, deque[tuple[int, float]]] = defaultdict(
            lambda: deque(maxlen=_RECENT_TASKS)
        )
        self._between: deque[float] = deque(maxlen=5 * _RECENT_TASKS)  # The harness's own seconds.
        self._own: deque[float] = deque(maxlen=_RECENT_TASKS)
        self._restart()
        self._left = journal.timer.left()

    def must_hurry(self) -> bool:
        """Call before a task: whether the time left only just covers handing the rest in."""
        left = self._journal.timer.left()
        if self._tasks:
            self._between.append(self._left - left)
        self._left = left
        handing_in = statistics.fmean(self._between or [0]) * _MARGIN + _HURRIED_TASK_SECONDS
        to_come = self._workload.tasks - self._tasks
        return to_come > 0 and left < handing_in * to_come + _MARGIN * max(self._own, default=0)

    def task_done(self) -> None:
        self._tasks += 1
        self._own.append(self._left - (left := self._journal.timer.left()))
        self._left, learner = left, self._learner
        for name in learner.ensemble.shares:
            totals = learner.embedder.images_embedded[name], learner.embedder.seconds[name]
            if totals not in self._totals[name]:
                self._totals[name].append(totals)
        if self._tasks == 1:  # It paid for saving, loading and warming up.
            self._restart()
        timed, to_come = self._tasks - self._tasks_before, self._workload.tasks - self._tasks
        if timed < min(_FEWEST_TASKS, max(1, self._workload.tasks // 4)) or to_come <= 0:
            return
        embedding = {name: self._embedding_to_come(name) for name in learner.ensemble.shares}
        other_work = (self._other_work() - self._work_before) / timed * to_come
        if (excess := other_work + sum(embedding.values()) - left) > 0:
            self._save(excess, embedding)

    def _save(self, excess: float, embedding: dict[str, float]) -> None:
        learner, members = self._learner, self._learner.members
        lowerable = [n for n in embedding if members[n].views != members[n].config.levels[0]]
        if any(member.adapts for member in members.values()):
            members.update({name: replace(m, adapts=False) for name, m in members.items()})
            self._give_up("adaptation")
        # A small excess may be noise. Wait until it is a real part of what can still be saved.
        elif lowerable and excess > sum(embedding.values()) / 8:
            name = max(lowerable, key=embedding.__getitem__)
            members[name] = replace(members[name], views=members[name].config.levels[0])
            learner.embedder.forget(name)
            self._totals[name] = deque([self._totals[name][-1]], _RECENT_TASKS)
            self._give_up(f"the higher resolution of {name}")
        elif (
            len(embedding) > 1 and excess > (sum(embedding.values()) - min(embedding.values())) / 4
        ):
            dearest = max(embedding, key=embedding.__getitem__)
            learner.ensemble = learner.ensemble.without(dearest)
            self._give_up(dearest)

    def _other_work(self) -> float:
        """A clock that stands still while new images are embedded."""
        return -self._journal.timer.left() - sum(self._learner.embedder.seconds.values())

    def _embedding_to_come(self, name: str) -> float:
        """At the speed of the latest images."""
        totals = self._totals[name]
        (first, began), (last, ended) = totals[0] if len(totals) > 1 else (0, 0.0), totals[-1]
        to_come = max(0, self._workload.distinct_images - last + self._earlier_images[name])
        return to_come * (ended - began) / max(1, last - first)

    def _give_up(self, what: str) -> None:
        self._journal.note(
            f"To end on time, the tasks after number {self._tasks} go without {what}."
        )
        self._restart()

    def _restart(self) -> None:
        self._work_before, self._tasks_before = self._other_work(), self._tasks
