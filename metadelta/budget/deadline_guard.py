"""Keeping meta-testing on time when the machine turns out slower than planned."""

import math
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean, median

from ..learner import Learner
from .costs import Workload
from .timer import Timer

_MIN_TASKS = 20  # The speed is trusted after so many tasks, or after a quarter of them.
_RECENT_TASKS = 100
_STRETCHES = 30  # Embedding is timed over a thirtieth of the images, as small lots are slow.
_HURRIED_TASK_SECONDS = 0.01
_MARGIN = 1.3
_HANG_SLOWDOWN, _MIN_HANG_SECONDS, _MAX_HANG_SECONDS = 10, 10.0, 86_400.0


class DeadlineGuard:
    """When the rest would end late, gives up adaptation, then resolution, then encoders."""

    def __init__(
        self, learner: Learner, workload: Workload, timer: Timer, note: Callable[[str], None]
    ) -> None:
        self.learner = learner  # It is exchanged for a cheaper one whenever something is given up.
        self._workload, self._timer, self._note = workload, timer, note
        self._tasks, self._wait_until = 0, min(_MIN_TASKS, max(2, workload.tasks // 4))
        self._earlier_images = Counter(learner.embedder.images_embedded)
        self._left, self._embedded = timer.left(), self._embedding_seconds()
        self._own: deque[float] = deque([0.0], maxlen=3)  # Their median passes over one stall.
        self._between: deque[float] = deque(maxlen=_RECENT_TASKS)  # The harness's own seconds.
        self._decoding: deque[float] = deque(maxlen=_RECENT_TASKS)  # Our own, less embedding.
        self._slowest = 0.0  # The longest that a task has taken apart from embedding.
        self._marks: dict[str, tuple[int, float]] = {}  # Images and seconds, as a stretch began.
        self._seconds_per_image: dict[str, float] = {}

    def must_hurry(self) -> bool:
        """Call before a task: whether the time left only just covers handing the rest in."""
        between = self._lap()
        if self._tasks:  # Before the first, the learner was saved and loaded.
            self._between.append(between)
        to_come = self._workload.tasks - self._tasks
        typical = fmean if len(self._between) >= _MIN_TASKS else min
        handing_in = typical(self._between or [0.0]) * _MARGIN + _HURRIED_TASK_SECONDS
        return to_come > 0 and self._left < handing_in * to_come + median(self._own)

    def hang_seconds(self, images: int) -> float:
        """How long a task of so many images may take before it counts as hung."""
        embedder = self.learner.embedder
        # The speed is unknown before the first task, and with adaptation it differs for each.
        if not self._slowest or any(member.adapts for member in self.learner.members.values()):
            share = min(0.95, max(0.5, 2 * images / max(1, self._workload.distinct_images)))
            return max(_MIN_HANG_SECONDS, min(self._left * share, _MAX_HANG_SECONDS))
        each = sum(
            embedder.seconds[n] / max(1, embedder.images_embedded[n]) for n in self.learner.members
        )
        return max(_MIN_HANG_SECONDS, _HANG_SLOWDOWN * (each * images + self._slowest))

    def task_done(self, hurried: bool) -> None:
        self._tasks += 1
        seconds = self._lap()
        if hurried:
            return
        self._own.append(seconds)
        before, self._embedded = self._embedded, self._embedding_seconds()
        self._slowest = max(self._slowest, seconds - (self._embedded - before), 1e-3)
        if self._tasks > 1:  # The first paid for warming up.
            self._decoding.append(seconds - (self._embedded - before))
        names = self.learner.ensemble.shares
        for name in names:
            self._time_stretch(name)
        if self._wait_until <= self._tasks < self._workload.tasks:
            embedding = {name: self._embedding_to_come(name) for name in names}
            a_task = fmean(self._between) + fmean(self._decoding)
            needed = a_task * (self._workload.tasks - self._tasks) + sum(embedding.values())
            if (excess := needed + seconds - self._left) > 0:
                self._save(excess, embedding)

    def _save(self, excess: float, embedding: dict[str, float]) -> None:
        learner, members = self.learner, self.learner.members
        # A new resolution empties the cache, which pays only while many images are still unseen.
        lowerable = [
            name
            for name in embedding
            if members[name].views != members[name].config.levels[0]
            and self._images_to_come(name) > self._workload.distinct_images / 4
        ]
        savable = sum(embedding.values()) - min(embedding.values())
        if any(member.adapts for member in members.values()):
            adapting = {n: replace(m, adapts=False) for n, m in members.items() if m.adapts}
            self.learner = learner.with_members(adapting)
            self._decoding.clear()
            self._give_up("adaptation")
        # A small excess may be noise. Wait until it is a real part of what can still be saved.
        elif lowerable and excess > sum(embedding.values()) / 8:
            name = max(lowerable, key=embedding.__getitem__)
            # A whitening holds only for the views that it was learnt on.
            lowered = replace(members[name], views=members[name].config.levels[0], whitening=())
            self.learner = learner.with_members({name: lowered})
            self._marks[name] = self._totals(name)
            # The cost is taken to halve, until it has been timed at the new size.
            self._seconds_per_image[name] = embedding[name] / self._images_to_come(name) / 2
            self._give_up(f"the higher resolution of {name}")
        elif len(embedding) > 1 and excess > savable / 4:
            dearest = max(embedding, key=embedding.__getitem__)
            self.learner = learner.without(dearest)
            self._give_up(dearest)

    def _lap(self) -> float:
        before, self._left = self._left, self._timer.left()
        return before - self._left if math.isfinite(before) else 0

    def _embedding_seconds(self) -> float:
        return sum(self.learner.embedder.seconds.values())

    def _totals(self, name: str) -> tuple[int, float]:
        return self.learner.embedder.images_embedded[name], self.learner.embedder.seconds[name]

    def _time_stretch(self, name: str) -> None:
        images, seconds = self._totals(name)
        images_before, seconds_before = self._marks.get(name, (0, 0.0))
        if images - images_before >= max(1, self._workload.distinct_images / _STRETCHES):
            self._seconds_per_image[name] = (seconds - seconds_before) / (images - images_before)
            self._marks[name] = images, seconds

    def _images_to_come(self, name: str) -> float:
        embedder, load = self.learner.embedder, self._workload
        seen = embedder.images_embedded[name] - self._earlier_images[name]
        unseen = max(0, load.distinct_images - seen)
        if embedder.has_overflowed(self.learner.members[name]):
            return max(unseen, seen / self._tasks * (load.tasks - self._tasks))
        return unseen

    def _embedding_to_come(self, name: str) -> float:
        images, seconds = self._totals(name)
        each = self._seconds_per_image.get(name, seconds / max(1, images))
        return each * self._images_to_come(name)

    def _give_up(self, what: str) -> None:
        self._note(f"To end on time, the tasks after number {self._tasks} go without {what}.")
        self._wait_until = self._tasks + 1 + self._workload.tasks // _STRETCHES
