"""How long a plan will take, and how much of the budget it leaves."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ..config import Plan, Validation, WorkerConfig
from ..data.pool import Split
from .allowances import MARGIN, SAVING_SECONDS
from .costs import Costs, Workload

# Each worker alone and the fusions decode a validation task, for this many test tasks' cost.
VALIDATION_TASK_COST = 3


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

    def spare(self, plan: Plan) -> float:
        """The seconds that the plan leaves. Below 0, it does not fit."""
        by_slot: dict[str, float] = defaultdict(float)
        for name in plan.workers:
            by_slot[self.slots.get(name, "")] += self.meta_training(plan, name)
        needed = max(by_slot.values()) + self.closing(plan)
        return (self.seconds_left() - SAVING_SECONDS) / MARGIN - needed

    def meta_training(self, plan: Plan, name: str) -> float:
        """The seconds for one worker to validate, learn its whitening and train."""
        own, validating = plan.workers[name], self.validating(plan, name)
        seconds = validating + self.image(plan, name) * own.whitening_images
        if own.batches:
            rounds = self.workers[name].training.rounds
            seconds += own.batches * self.batch(plan, name) + rounds * validating
        return seconds

    def closing(self, plan: Plan) -> float:
        """The seconds to choose the ensemble, try adaptation, and do the workload."""
        load = self.workload
        embedding = sum(self.image(plan, name) for name in plan.workers) * load.distinct_images
        tasks = load.tasks + VALIDATION_TASK_COST * plan.validation_tasks
        return embedding / self.devices + self.costs.task() * tasks + self._adapting(plan)

    def image(self, plan: Plan, name: str) -> float:
        return sum(self.costs.of("embedding", name, view) for view in plan.workers[name].views)

    def batch(self, plan: Plan, name: str) -> float:
        return self.costs.of("training", name, plan.workers[name].views[0])

    def validating(self, plan: Plan, name: str) -> float:
        decoding = self.costs.task() * plan.validation_tasks / len(self.workers)
        return self.image(plan, name) * plan.validation_images + decoding

    def _adapting(self, plan: Plan) -> float:
        seconds, tasks = 0.0, self.workload.tasks + plan.adaptation_tasks
        for name, own in plan.workers.items():
            settings = self.workers[name].adaptation
            if tasks and (settings.always or (settings.steps and plan.adaptation_tasks)):
                embedding = self.image(plan, name) * self.workload.task_images
                seconds += tasks * (self.costs.of("adaptation", name, own.views[0]) + embedding)
            if plan.adaptation_tasks:
                seconds += self.validating(plan, name)
        return seconds
