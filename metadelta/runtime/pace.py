"""Keeping meta-testing on time when the machine turns out slower than planned."""

from collections import Counter
from dataclasses import replace

from ..learner import Learner
from .journal import Journal
from .timer import Workload

_FEWEST_TASKS = 20  # Or a quarter of them, before their speed is trusted.


class Pace:
    """Gives up adaptation, then the dearest encoders, when the rest would end late."""

    def __init__(self, learner: Learner, workload: Workload, journal: Journal) -> None:
        self._learner, self._workload, self._journal = learner, workload, journal
        self._tasks = 0
        self._earlier_images = Counter(learner.embedder.images_embedded)
        self._restart()

    def task_done(self) -> None:
        self._tasks += 1
        if self._tasks == 1:  # It paid for saving, loading and warming up.
            self._restart()
        timed, to_come = self._tasks - self._tasks_before, self._workload.tasks - self._tasks
        if timed < min(_FEWEST_TASKS, max(1, self._workload.tasks // 4)) or to_come <= 0:
            return
        learner = self._learner
        embedding = {name: self._embedding_to_come(name) for name in learner.ensemble.shares}
        needed = (self._other_work() - self._work_before) / timed * to_come + sum(
            embedding.values()
        )
        excess = needed - self._journal.timer.left()
        if excess <= 0:
            return
        # A small excess may be noise. Wait until it is a real part of what can still be saved.
        savable = sum(embedding.values()) - min(embedding.values())
        if any(member.adapts for member in learner.members.values()):
            learner.members.update(
                {n: replace(m, adapts=False) for n, m in learner.members.items()}
            )
            self._give_up("adaptation")
        elif len(embedding) > 1 and excess > savable / 4:
            dearest = max(embedding, key=embedding.__getitem__)
            learner.ensemble = learner.ensemble.without(dearest)
            self._give_up(dearest)

    def _other_work(self) -> float:
        """A clock that stands still while new images are embedded."""
        return -self._journal.timer.left() - sum(self._learner.embedder.seconds.values())

    def _embedding_to_come(self, name: str) -> float:
        embedder = self._learner.embedder
        seen = embedder.images_embedded[name] - self._earlier_images[name]
        to_come = max(0, self._workload.distinct_images - seen)
        return to_come * embedder.seconds[name] / max(1, embedder.images_embedded[name])

    def _give_up(self, what: str) -> None:
        self._journal.note(
            f"To end on time, the tasks after number {self._tasks} go without {what}."
        )
        self._restart()

    def _restart(self) -> None:
        self._work_before, self._tasks_before = self._other_work(), self._tasks
