"""Keeping meta-testing on time when the machine turns out slower than planned."""

from collections import Counter, defaultdict, deque
from dataclasses import replace
from statistics import fmean

from ..learner import Learner
from .journal import Journal
from .timer import Workload

_FEWEST_TASKS = 20  # Or a quarter of them, before their speed is trusted.
_TASKS_TO_SETTLE = 3  # After giving something up.
_RECENT_TASKS = 100  # Tasks differ in size, so their cost is a mean of many;
_RECENT_EMBEDDINGS = 6  # images do not.
_HURRIED_TASK_SECONDS = 0.01
_MARGIN = 1.3


class Pace:
    """When the rest would end late, gives up adaptation, then resolution, then encoders."""

    def __init__(self, learner: Learner, workload: Workload, journal: Journal) -> None:
        self._learner, self._workload, self._journal = learner, workload, journal
        self._tasks, self._wait_until = 0, min(_FEWEST_TASKS, max(2, workload.tasks // 4))
        self._earlier_images = Counter(learner.embedder.images_embedded)
        self._left, self._embedded = journal.timer.left(), self._embedding_seconds()
        self._last_task = 0.0
        self._between: deque[float] = deque(maxlen=_RECENT_TASKS)  # The harness's own seconds.
        self._decoding: deque[float] = deque(maxlen=_RECENT_TASKS)  # Ours, apart from embedding.
        # Total images and seconds, after each of the last tasks that had new images.
        self._totals: dict[str, deque[tuple[int, float]]] = defaultdict(
            lambda: deque(maxlen=_RECENT_EMBEDDINGS)
        )

    def must_hurry(self) -> bool:
        """Call before a task: whether the time left only just covers handing the rest in."""
        between = self._lap()
        if self._tasks:  # Before the first, the learner was saved and loaded.
            self._between.append(between)
        to_come = self._workload.tasks - self._tasks
        handing_in = fmean(self._between or [0]) * _MARGIN + _HURRIED_TASK_SECONDS
        return to_come > 0 and self._left < handing_in * to_come + self._last_task

    def task_done(self, hurried: bool) -> None:
        self._tasks += 1
        seconds, embedder = self._lap(), self._learner.embedder
        if hurried:
            return
        self._last_task, before, self._embedded = seconds, self._embedded, self._embedding_seconds()
        if self._tasks > 1:  # The first paid for warming up.
            self._decoding.append(seconds - (self._embedded - before))
        names = self._learner.ensemble.shares
        for name in names:
            totals = embedder.images_embedded[name], embedder.seconds[name]
            if totals not in self._totals[name]:
                self._totals[name].append(totals)
        if self._wait_until <= self._tasks < self._workload.tasks:
            embedding = {name: self._embedding_to_come(name) for name in names}
            a_task = fmean(self._between) + fmean(self._decoding)
            needed = a_task * (self._workload.tasks - self._tasks) + sum(embedding.values())
            if (excess := needed + seconds - self._left) > 0:
                self._save(excess, embedding)

    def _save(self, excess: float, embedding: dict[str, float]) -> None:
        learner, members = self._learner, self._learner.members
        lowerable = [n for n in embedding if members[n].views != members[n].config.levels[0]]
        savable = sum(embedding.values()) - min(embedding.values())
        if any(member.adapts for member in members.values()):
            members.update({name: replace(m, adapts=False) for name, m in members.items()})
            self._decoding.clear()
            self._give_up("adaptation")
        # A small excess may be noise. Wait until it is a real part of what can still be saved.
        elif lowerable and excess > sum(embedding.values()) / 8:
            name = max(lowerable, key=embedding.__getitem__)
            members[name] = replace(members[name], views=members[name].config.levels[0])
            learner.embedder.forget(name)
            self._totals[name] = deque([self._totals[name][-1]], _RECENT_EMBEDDINGS)
            self._give_up(f"the higher resolution of {name}")
        elif len(embedding) > 1 and excess > savable / 4:
            dearest = max(embedding, key=embedding.__getitem__)
            learner.ensemble = learner.ensemble.without(dearest)
            self._give_up(dearest)

    def _lap(self) -> float:
        before, self._left = self._left, self._journal.timer.left()
        return before - self._left

    def _embedding_seconds(self) -> float:
        return sum(self._learner.embedder.seconds.values())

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
        self._wait_until = self._tasks + _TASKS_TO_SETTLE
