"""How long a plan will take, and how much of the budget it leaves."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ..config import Plan, Validation, View, WorkerConfig
from ..data.pool import Split
from ..training.loop import MAX_IMPRINTED
from ..training.whitening import TAIL_WHITENING_IMAGES
from .allowances import MARGIN, SAVING_SECONDS
from .costs import Costs, Work, Workload

# Choosing the ensemble decodes a validation task many times, for this many test tasks' cost.
VALIDATION_TASK_COST = 5


@dataclass(frozen=True)
class Budget:
    """The time that is left, and all that decides what a plan will cost."""

    seconds_left: Callable[[], float]  # A function, since measuring takes time too.
    workers: Mapping[str, WorkerConfig]
    workload: Workload
    costs: Costs
    devices: int = 1  # They share the embedding of the workload's images.
    slots: Mapping[str, str] = field(default_factory=dict)  # Workers of one slot take turns.
    split: Split = field(default_factory=lambda: Split([], [], one_domain=True))
    validation: Validation = field(default_factory=Validation)
    views_are_settled: bool = False

    def spare(self, plan: Plan) -> float:
        """The seconds that the plan leaves. Below 0, it does not fit."""
        by_slot: dict[str, float] = defaultdict(float)
        for name in plan.workers:
            seconds = self.training(plan, name) + self.preparing(plan, name)
            by_slot[self.slots.get(name, "")] += seconds
        needed = max(by_slot.values()) + self.closing(plan)
        return (self.seconds_left() - SAVING_SECONDS) / MARGIN - needed

    def preparing(self, plan: Plan, name: str) -> float:
        """The seconds for one worker's first validation and its whitening."""
        images = plan.validation_images + plan.workers[name].whitening_images
        return self.image(plan, name) * images + self._decoding(plan)

    def training(self, plan: Plan, name: str) -> float:
        """The seconds for one worker's batches and the validations between them."""
        if not (batches := plan.workers[name].batches):
            return 0
        rounds = (self.workers[name].training.rounds - 1) * self._validating(plan, name)
        imprinting = self._tail(plan, name) * min(MAX_IMPRINTED, self.split.training_images)
        return imprinting + batches * self.batch(plan, name) + rounds + self.finishing(plan, name)

    def finishing(self, plan: Plan, name: str) -> float:
        """The seconds after a worker's last batch: to validate, and to whiten a tail."""
        images = min(plan.workers[name].whitening_images, TAIL_WHITENING_IMAGES)
        return self._validating(plan, name) + self._tail(plan, name) * images

    def closing(self, plan: Plan) -> float:
        """The seconds to choose the ensemble, try adaptation, and do the workload."""
        load = self.workload
        image = sum(
            self.image(plan, name) + self._tail(plan, name) * len(own.views)
            for name, own in plan.workers.items()
        )
        tasks = load.tasks + VALIDATION_TASK_COST * plan.validation_tasks
        embedding = image * load.distinct_images / self.devices
        return embedding + self.costs.task() * tasks + self._adapting(plan)

    def image(self, plan: Plan, name: str) -> float:
        """The seconds for an image's frozen features."""
        return sum(self.costs.of("embedding", name, view) for view in plan.workers[name].views)

    def batch(self, plan: Plan, name: str) -> float:
        own = plan.workers[name]
        return self._scaled("deep_training" if own.deep else "training", name, own.views[0])

    def _tail(self, plan: Plan, name: str) -> float:
        own = plan.workers[name]
        if not (own.batches and self.workers[name].training.tuned_weight):
            return 0
        return self._scaled("embedding" if own.deep else "tail", name, own.views[0])

    def _scaled(self, work: Work, name: str, view: View) -> float:
        """Timing takes time, so until a view is settled its costs follow from the first level's."""
        if self.views_are_settled:
            return self.costs.of(work, name, view)
        first = self.workers[name].levels[0][0]
        growth = self.costs.of("embedding", name, view) / self.costs.of("embedding", name, first)
        return self.costs.of(work, name, first) * growth

    def _validating(self, plan: Plan, name: str) -> float:
        image = self._tail(plan, name) or self.image(plan, name)
        return image * plan.validation_images + self._decoding(plan)

    def _decoding(self, plan: Plan) -> float:
        return self.costs.task() * plan.validation_tasks / len(self.workers) / 2

    def _adapting(self, plan: Plan) -> float:
        seconds, tasks = 0.0, self.workload.tasks + plan.adaptation_tasks
        for name, own in plan.workers.items():
            settings = self.workers[name].adaptation
            if tasks and (settings.always or (settings.steps and plan.adaptation_tasks)):
                embedding = self.image(plan, name) * self.workload.task_images
                seconds += tasks * (self.costs.of("adaptation", name, own.views[0]) + embedding)
            if plan.adaptation_tasks:
                seconds += self.image(plan, name) * plan.validation_images
        return seconds
