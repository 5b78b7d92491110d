"""Turning the time that is left into accuracy.

Time goes, in this order, to: answering every task with the cheapest encoder; the other encoders,
cheapest first; validation; networks that are useless until trained; higher resolutions and more
views; whitening; adaptation to each task; and fine-tuning. Where training and test classes come
from one domain, whitening gains far more, and comes straight after validation.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from ..config import Plan, Validation, View, WorkerConfig, WorkerPlan
from ..data.pool import Split
from ..errors import MetaDeltaError
from .timer import Workload

_MARGIN = 1.15  # For a machine that runs slower later than when it was measured.
_SAVING_SECONDS = 3.0
_VALIDATION_IMAGE_SHARE = 0.12  # Of the number of test images.
_FEWEST_VALIDATION_IMAGES = 300
_VALIDATION_TASK_SHARE = 0.04  # Of the time.
_FEWEST_VALIDATION_TASKS = 24
_DECODINGS_A_VALIDATION_TASK = 3  # Each worker alone and the fusions, in test tasks' worth.
_SCRATCH_SHARE = 0.55  # Of the spare time, beside pretrained workers.
_ADAPTATION_TASKS = 24
_WHITENING_SHARE = 0.4  # Of the spare time.
_FEWEST_WHITENING_IMAGES = 300


class Costs(Protocol):
    """All in seconds. The work of a lost worker costs infinity."""

    def embedding(self, worker: str, view: View) -> float:
        """One image."""

    def training(self, worker: str, view: View) -> float:
        """One batch."""

    def adaptation(self, worker: str, view: View) -> float:
        """One task."""

    def task(self) -> float:
        """One test task whose images have been embedded before."""


class NoWorkerLeft(MetaDeltaError):
    def __init__(self) -> None:
        super().__init__("Every encoder failed; the messages above say why.")


class BudgetTooSmall(MetaDeltaError):
    def __init__(self, tasks: int, seconds: int) -> None:
        super().__init__(
            f"The time budget is too small to answer {tasks} tasks here, even with the cheapest "
            f"encoder alone. Add {seconds} s or more, or ask for fewer tasks."
        )
        self.seconds = seconds


@dataclass
class Planner:
    workers: Mapping[str, WorkerConfig]
    places: Mapping[str, str]  # Workers in the same place take turns.
    engines: int  # How many devices share the embedding of test images.
    workload: Workload
    validation: Validation
    split: Split
    costs: Costs
    seconds_left: Callable[[], float]  # Measuring takes time too.
    # A budget that faults have eaten is no mistake of the user's, and the run must do what it can.
    may_refuse: Callable[[], bool] = lambda: True

    _views: dict[str, tuple[View, ...]] = field(default_factory=dict)
    _batches: dict[str, int] = field(default_factory=dict)
    _whitening: dict[str, int] = field(default_factory=dict)
    _adapting: list[str] = field(default_factory=list)
    _validation_images: int = 0
    _validation_tasks: int = 0

    def plan(self) -> Plan:
        scratch = [name for name, worker in self.workers.items() if not worker.pretrained]
        pretrained = [name for name in self.workers if name not in scratch]
        # A network from scratch is of use only once trained, so all but one wait for their share.
        self._admit(pretrained or scratch, all_that_fit=bool(pretrained))
        if self._make_room_for_validation():
            if self.split.one_domain:
                self._whiten()
            self._train_from_scratch(scratch, share=_SCRATCH_SHARE if pretrained else 1)
        self._raise_levels()
        if self._validation_images:
            self._whiten()
            self._adapt()
            self._fine_tune([name for name in pretrained if name in self._views])
        return Plan(
            workers={
                name: WorkerPlan(
                    self._views[name], self._whitening.get(name, 0), self._batches.get(name, 0)
                )
                for name in self.workers
                if name in self._views
            },
            validation_images=self._validation_images,
            validation_tasks=self._validation_tasks,
            adaptation_tasks=_ADAPTATION_TASKS if self._adapting else 0,
            closing_seconds=round(self._closing() * (1 + _MARGIN) / 2 + _SAVING_SECONDS, 1),
        )

    def _admit(self, names: list[str], all_that_fit: bool) -> None:
        prices = {name: self._image(name, self.workers[name].levels[0]) for name in names}
        cheapest, *others = sorted(names, key=prices.__getitem__)
        self._views = {cheapest: self.workers[cheapest].levels[0]}
        if not math.isfinite(self._closing()):
            raise NoWorkerLeft
        # Better to try with no margin than to refuse what may well fit.
        shortfall = self._closing() + _SAVING_SECONDS - self.seconds_left()
        if shortfall > 0 and self.may_refuse():
            raise BudgetTooSmall(self.workload.tasks, math.ceil(shortfall * 1.3 + 5))
        for name in others if all_that_fit else []:
            self._try_views(name, self.workers[name].levels[0])

    def _make_room_for_validation(self) -> bool:
        wanted = max(
            _FEWEST_VALIDATION_IMAGES, _VALIDATION_IMAGE_SHARE * self.workload.distinct_images
        )
        self._validation_images = int(
            min(wanted, self.validation.max_images, self.split.validation_images)
        )
        affordable = _VALIDATION_TASK_SHARE * self.seconds_left() / self._validation_task()
        tasks = max(_FEWEST_VALIDATION_TASKS, affordable)
        self._validation_tasks = int(min(tasks, self.validation.max_tasks))
        if not self._validation_images or self._spare() < 0:
            self._validation_images = self._validation_tasks = 0
        return self._validation_images > 0

    def _whiten(self) -> None:
        names = [name for name in self._views if self.workers[name].pretrained]
        if names and not self._whitening:
            affordable = _WHITENING_SHARE * self._spare() / sum(map(self._image, names))
            for name in names:
                images = min(
                    affordable, self.workers[name].whitening_images, self.split.training_images
                )
                if images >= _FEWEST_WHITENING_IMAGES:
                    self._whitening[name] = int(images)

    def _train_from_scratch(self, names: list[str], share: float) -> None:
        """Admit each that can get enough batches, and leave the earlier ones theirs."""
        admitted = [name for name in names if name in self._views]
        self._share_out(admitted, self._spare() * share)
        for name in [name for name in names if name not in admitted]:
            before, self._batches = self._batches, {}
            if self._try_views(name, self.workers[name].levels[0]):
                self._share_out([*before, name], self._spare() * share)
            if len(self._batches) <= len(before):
                self._views.pop(name, None)
                self._batches = before

    def _raise_levels(self) -> None:
        climbing = list(self._views)
        for level in range(1, max(len(worker.levels) for worker in self.workers.values())):
            climbing = [
                name
                for name in climbing
                if level < len(self.workers[name].levels)
                and self._try_views(name, self.workers[name].levels[level])
            ]

    def _adapt(self) -> None:
        """All the workers that can adapt do so, or none."""
        settings = {name: self.workers[name].adaptation for name in self._views}
        names = [name for name, each in settings.items() if each.steps and not each.always]
        embedding = sum(self._image(name) for name in names) * self.workload.task_images
        if embedding * self.workload.tasks < self._spare():
            self._adapting = names
            if self._spare() < 0:
                self._adapting = []

    def _fine_tune(self, names: list[str]) -> None:
        spare = self._spare()

        def forward_passes(name: str) -> float:
            settings = self.workers[name].training
            images = settings.classes * settings.images * (4 if settings.rotation else 1)
            return self.costs.embedding(name, self._views[name][0]) * images * settings.min_batches

        # Do not spend time on measuring what cannot fit.
        self._share_out([name for name in names if forward_passes(name) < spare], spare)

    def _share_out(self, names: list[str], seconds: float) -> None:
        """Split each place's time evenly among those of its workers that can use their share."""
        before = self.seconds_left()
        prices = {
            name: self._batch(name) for name in names if self.workers[name].training.max_batches
        }
        seconds -= before - self.seconds_left()
        for place in {self.places[name] for name in prices}:
            sharers = sorted((n for n in prices if self.places[n] == place), key=prices.__getitem__)
            while sharers:
                batches = {n: self._batches_within(n, seconds / len(sharers)) for n in sharers}
                if all(batches.values()):
                    self._batches |= batches
                    break
                sharers.pop()

    def _batches_within(self, name: str, seconds: float) -> int:
        settings = self.workers[name].training
        affordable = (seconds - settings.rounds * self._validating(name)) / self._batch(name)
        if not affordable >= min(settings.min_batches, settings.max_batches):
            return 0
        return int(min(affordable, settings.max_batches))

    def _try_views(self, name: str, views: tuple[View, ...]) -> bool:
        before = dict(self._views)
        self._views[name] = views
        if not self._spare() >= 0:
            self._views = before
        return self._views is not before

    def _spare(self) -> float:
        by_place = dict.fromkeys(self.places.values(), 0.0)
        for name in self._views:
            whitening = self._image(name) * self._whitening.get(name, 0)
            by_place[self.places[name]] += self._validating(name) + whitening
            if batches := self._batches.get(name):
                rounds = self.workers[name].training.rounds
                training = batches * self._batch(name) + rounds * self._validating(name)
                by_place[self.places[name]] += training
        needed = max(by_place.values()) + self._closing()
        return (self.seconds_left() - _SAVING_SECONDS) / _MARGIN - needed

    def _closing(self) -> float:
        """Choosing the ensemble, trying adaptation, and meta-testing."""
        load = self.workload
        embedding = sum(map(self._image, self._views)) * load.distinct_images / self.engines
        adapting = sum(
            self.costs.adaptation(name, self._views[name][0]) + self._image(name) * load.task_images
            for name in self._views
            if name in self._adapting or self.workers[name].adaptation.always
        )
        trial = sum(map(self._validating, self._views)) if self._adapting else 0
        return (
            embedding
            + self.costs.task() * load.tasks
            + self._validation_task() * self._validation_tasks
            + adapting * (load.tasks + _ADAPTATION_TASKS * bool(self._adapting))
            + trial
        )

    def _image(self, name: str, views: tuple[View, ...] = ()) -> float:
        return sum(self.costs.embedding(name, view) for view in views or self._views[name])

    def _batch(self, name: str) -> float:
        return self.costs.training(name, self._views[name][0])

    def _validating(self, name: str) -> float:
        decoding = self.costs.task() * self._validation_tasks / len(self.workers)
        return self._image(name) * self._validation_images + decoding

    def _validation_task(self) -> float:
        return self.costs.task() * _DECODINGS_A_VALIDATION_TASK
