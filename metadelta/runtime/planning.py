"""Planning a run from its workers' costs: once from timings, and again from their real work."""

from dataclasses import dataclass, replace

from ..budget.costs import MeasuredCosts, Workload
from ..budget.estimate import Budget
from ..budget.planner import NoWorkerLeft, make_plan, plan_again
from ..budget.timer import Timer
from ..config import Plan
from ..data.pool import Split
from ..data.run_context import RunContext
from .data_manager import DataManager
from .workers.cluster import Cluster
from .workers.profiler import Profiler
from .workers.supervisor import Supervisor

# An image that the harness has decoded before costs about this much to hand over.
_SECONDS_TO_LOAD_A_PIXEL = 2e-8


def workload_of(context: RunContext) -> Workload:
    test = context.test
    return Workload(test.distinct_images, context.image_size, test.tasks, test.task_images)


@dataclass
class Planning:
    supervisor: Supervisor
    cluster: Cluster
    context: RunContext
    timer: Timer
    data: DataManager
    split: Split

    def first_plan(self) -> Plan:
        try:
            plan = self._plan(self.split, in_process=False)
        except NoWorkerLeft:
            plan = self._plan(replace(self.split, validation=[]), in_process=True)
        return self._finished(replace(plan, loaded_tasks=self.data.lots_loaded))

    def second_plan(self, plan: Plan) -> Plan:
        """Share out the time for training, now that validation and whitening are done."""
        pool = self.supervisor.pool
        for name, seconds in pool.seconds_per_image.items():
            self._costs.correct(name, plan.workers[name].views, seconds)
        return self._finished(plan_again(self._budget, plan, pool.names))

    def _plan(self, split: Split, in_process: bool) -> Plan:
        supervisor, workload = self.supervisor, workload_of(self.context)
        profiler = Profiler(supervisor, workload, self._loading, len(split.training), in_process)
        self._costs = MeasuredCosts(profiler.time_work, profiler.time_task)
        self._budget = Budget(
            lambda: self.timer.left() - self._restart,
            supervisor.workers,
            workload,
            self._costs,
            devices=len(self.cluster.places()),
            slots={name: slot.name for name, slot in supervisor.pool.slots.items()},
            split=split,
            validation=supervisor.config.validation,
        )
        # A budget that faults have eaten is no mistake of the user's.
        return make_plan(self._budget, may_refuse=lambda: not supervisor.has_had_losses)

    def _finished(self, plan: Plan) -> Plan:
        costs = {"loading an image": self._loading} | self._costs.summary()
        self.supervisor.run_log.update(costs=costs)
        return replace(plan, closing_seconds=plan.closing_seconds + self._restart)

    @property
    def _loading(self) -> float:
        """The harness's seconds for each image of a test task."""
        usual = _SECONDS_TO_LOAD_A_PIXEL * self.context.image_size**2
        if not self.data.lots_loaded:
            return usual
        # The training images were timed as they were first decoded.
        measured = self.data.seconds_per_image
        return min(measured, usual) if self.context.decodes_once else measured

    @property
    def _restart(self) -> float:
        """On a cluster, processes have to start again for meta-testing."""
        return max(self.supervisor.pool.seconds_to_start, default=0) if self.cluster.remote else 0
