"""Keeping meta-testing on time when the machine turns out slower than planned."""

import time
from collections import Counter
from dataclasses import replace

from ..learner import Learner
from .journal import Journal
from .timer import Workload

_SECONDS_OF_EVIDENCE = 5.0


class Pace:
    """Gives up adaptation, then the dearest encoders, when the rest would end late."""

    def __init__(self, learner: Learner, workload: Workload, journal: Journal) -> None:
        self._learner, self._workload, self._journal = learner, workload, journal
        self._tasks = 0
        self._earlier_images = Counter(learner.embedder.images_embedded)
        self._restart()

    def task_done(self) -> None:
        self._tasks += 1
        learner, embedder = self._learner, self._learner.embedder
        elapsed = time.monotonic() - self._since
        if elapsed < _SECONDS_OF_EVIDENCE or self._tasks >= self._workload.tasks:
            return
        a_task = (elapsed - sum(embedder.seconds.values()) + self._embedding_before) / (
            self._tasks - self._tasks_before
        )
        embedding = {name: self._embedding_to_come(name) for name in learner.ensemble.shares}
        needed = a_task * (self._workload.tasks - self._tasks) + sum(embedding.values())
        # The first tasks are a poor guide, and a late decision costs only the last tasks' accuracy.
        # So wait until what could be saved is little more than what must be.
        excess = needed - self._journal.timer.left()
        if excess <= 0:
            return
        if any(member.adapts for member in learner.members.values()):
            learner.members.update(
                {n: replace(m, adapts=False) for n, m in learner.members.items()}
            )
            self._give_up("adaptation")
        elif (
            len(embedding) > 1 and excess > (sum(embedding.values()) - min(embedding.values())) / 4
        ):
            dearest = max(embedding, key=embedding.__getitem__)
            learner.ensemble = learner.ensemble.without(dearest)
            self._give_up(dearest)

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
        self._since, self._tasks_before = time.monotonic(), self._tasks
        self._embedding_before = sum(self._learner.embedder.seconds.values())
