"""The controller: it starts the workers, plans, supervises training and forms the ensemble."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, replace

from ..budget.costs import MeasuredCosts, Workload
from ..budget.estimate import Budget
from ..budget.planner import NoWorkerLeft, make_plan
from ..budget.timer import Timer
from ..config import Config, Plan, WorkerConfig
from ..config.plugins import resolve
from ..data.batches import draw_batches
from ..data.pool import LabelledImages, Split, ValidationSet, draw_validation
from ..data.protocols import PROTOCOLS
from ..data.run_context import RunContext
from ..decoders import build_decoder
from ..encoders import Encoder, build_encoder
from ..learner import Learner, Member
from ..system.devices import thread_limit
from ..system.memory import spare_memory
from ..system.provenance import provenance
from ..training.objectives import OBJECTIVES
from .checkpoints import Checkpoints
from .data_manager import DataManager
from .meta_ensemble import MetaEnsemble
from .run_log import RunLog
from .validation import Validator
from .worker_trainer import Best, MetaTraining, WorkerTrainer
from .workers.cluster import Cluster, WorkerLost
from .workers.pool import WorkerPool
from .workers.profiler import Profiler
from .workers.supervisor import WORKER_BYTES, Supervisor

_LOADING_SHARE = 0.06  # Training data is loaded for this share of the time, while workers start.
_LATE_SHARE = 0.8  # With less than this of the plan's closing time left, validation is skipped.
_SECONDS_TO_LOAD_AN_IMAGE = 3e-4  # This is assumed where there are no training images to time.


def workload_of(context: RunContext) -> Workload:
    test = context.test
    return Workload(test.distinct_images, context.image_size, test.tasks, test.task_images)


@dataclass(frozen=True)
class Controller:
    config: Config
    context: RunContext
    timer: Timer
    cluster: Cluster
    run_log: RunLog
    checkpoints: Checkpoints
    # Gives an encoder its first weights. A bundle brings its own.
    first_encoder: Callable[[WorkerConfig, int], Encoder] = build_encoder

    def meta_train(self, source: Iterator[LabelledImages]) -> tuple[Learner, Config]:
        """Return the learner, and the config with the plan that repeats this run."""
        config, earlier = self.config, self.checkpoints.earlier_plan()
        _check_names(config)
        given = earlier or config.plan
        workers = replace(config, plan=given).active_workers(self.context.image_size)
        pool = WorkerPool(self.cluster, self._fitting_in_memory(workers), self._early_patience)
        with pool, DataManager() as data:
            # While the workers compute, the controller keeps out of their way.
            with thread_limit(1):
                seconds = self.timer.left() * _LOADING_SHARE
                loaded = data.load(source, seconds, given.loaded_tasks if given else None)
                encoders = self._first_encoders(pool, workers)
                done = {n: self.checkpoints.restore(n, encoders[n]) for n in workers if earlier}
                supervisor = Supervisor(pool, self.run_log, config, workers, encoders)
                self._open(supervisor)
                loaded()
            split = data.pool.split(config.seed)

            self.run_log.begin("planning")
            plan = given or self._plan(supervisor, data, split)
            self._announce(pool, plan)
            best = {}
            for name, own in plan.workers.items():
                adapts = workers[name].adaptation.always
                member = Member(workers[name], encoders[name], own.views, adapts=adapts)
                best[name] = Best(member, done.get(name, 0))

            validation = self._validation_set(plan, split) if pool.names else None
            if validation:
                self.run_log.begin("training")
                with thread_limit(1):
                    best |= self._train(supervisor, data, plan, best, split, validation)
            self._admit_if_untrained(best, supervisor)

        if plan.validation_images and self._is_late(plan):
            self.run_log.note("To end on time, the encoders are fused without trying other ways.")
            validation = None
        ensemble = MetaEnsemble(config, self.context.balanced_queries, self.run_log, validation)
        learner = ensemble.learner(best, plan.adaptation_tasks)
        return learner, replace(config, plan=plan, provenance=provenance())

    def _is_late(self, plan: Plan) -> bool:
        return self.timer.left() < _LATE_SHARE * plan.closing_seconds

    def _early_patience(self) -> float:
        """How long a call may take before there is a plan. Starting takes seconds on any budget."""
        left = self.timer.left()
        return max(0.4 * left, min(10, 0.6 * left))

    def _fitting_in_memory(self, workers: dict[str, WorkerConfig]) -> list[str]:
        """One worker's worth is kept for the data and the encoders' copies."""
        room = len(workers) if self.cluster.remote else max(0, spare_memory() // WORKER_BYTES - 1)
        if left_out := list(workers)[room:]:
            self.run_log.note(f"Memory is short, so no worker starts for {', '.join(left_out)}.")
        return list(workers)[:room]

    def _first_encoders(
        self, pool: WorkerPool, workers: dict[str, WorkerConfig]
    ) -> dict[str, Encoder]:
        """Weights go from here to the workers, which so need neither a hub nor shared files."""
        for name, worker in workers.items():
            place = pool.slots[name].name if name in pool.slots else ""
            status = "starting" if place else "no memory to train"
            self.run_log.worker(name, encoder=worker.encoder, place=place, status=status)
        return {n: self.first_encoder(w, self.config.seed_of(n)) for n, w in workers.items()}

    def _open(self, supervisor: Supervisor) -> None:
        for name in supervisor.pool.names:
            with suppress(WorkerLost):
                supervisor.attempt(name, lambda: None)
                self.run_log.worker(name, status="ready")

    def _plan(self, supervisor: Supervisor, data: DataManager, split: Split) -> Plan:
        loading = data.seconds_per_image if data.lots_loaded else _SECONDS_TO_LOAD_AN_IMAGE
        pool, workload = supervisor.pool, workload_of(self.context)
        # On a cluster, processes have to start again for meta-testing.
        restart = max(pool.seconds_to_start, default=0) if self.cluster.remote else 0

        def plan_for(split: Split, in_process: bool) -> Plan:
            profiler = Profiler(supervisor, workload, loading, in_process)
            costs = MeasuredCosts(profiler.time_work, profiler.time_task)
            budget = Budget(
                lambda: self.timer.left() - restart,
                supervisor.workers,
                workload,
                costs,
                devices=len(self.cluster.places()),
                slots={name: slot.name for name, slot in pool.slots.items()},
                split=split,
                validation=self.config.validation,
            )
            # A budget that faults have eaten is no mistake of the user's.
            plan = make_plan(budget, may_refuse=lambda: not supervisor.has_had_losses)
            self.run_log.update(costs={"loading an image": loading} | costs.summary())
            return plan

        try:
            plan = plan_for(split, in_process=False)
        except NoWorkerLeft:
            plan = plan_for(replace(split, validation=[]), in_process=True)
        closing = plan.closing_seconds + restart
        return replace(plan, loaded_tasks=data.lots_loaded, closing_seconds=closing)

    def _announce(self, pool: WorkerPool, plan: Plan) -> None:
        self.checkpoints.save_plan(plan)
        for name, own in plan.workers.items():
            self.run_log.worker(name, views=", ".join(map(str, own.views)), planned=own.batches)
        for name in set(pool.names) - set(plan.workers):
            pool.dismiss(name)
            self.run_log.worker(name, status="left out for time")

    def _validation_set(self, plan: Plan, split: Split) -> ValidationSet | None:
        if not (plan.validation_images and split.validation) or self._is_late(plan):
            return None
        shape, size = PROTOCOLS[self.context.protocol].shape, plan.validation_images
        return draw_validation(split, shape, size, plan.validation_tasks, self.config.seed)

    def _train(
        self,
        supervisor: Supervisor,
        data: DataManager,
        plan: Plan,
        best: dict[str, Best],
        split: Split,
        validation: ValidationSet,
    ) -> dict[str, Best]:
        """Train every worker at once, each from a thread of its own."""
        pool, config, streams = supervisor.pool, self.config, {}
        for name in pool.names:
            if plan.workers[name].batches:
                settings, done = supervisor.workers[name].training, best[name].batches
                seed = [config.seed_of(name), done] if done else [config.seed_of(name)]
                streams[name] = draw_batches(
                    split.training, settings.classes, settings.images, seed
                )
        data.feed(streams)
        # No call may eat far into meta-testing's time, and a slower machine needs more of that.
        pool.patience = lambda: self.timer.left() - _LATE_SHARE * plan.closing_seconds
        balanced = self.context.balanced_queries
        shared = MetaTraining(
            split.training,
            Validator(validation, config.validation.decoder, balanced, pool, self.run_log),
            supervisor,
            self.checkpoints,
            lambda: self.timer.left() - plan.closing_seconds * pool.slowdown(),
        )
        trainers = [
            WorkerTrainer(name, plan.workers[name], best[name], data.buffer(name), shared)
            for name in best
            if name in pool.names
        ]
        # An error does not wait for the other threads: closing the pool ends them at once.
        threads = ThreadPoolExecutor(len(trainers), thread_name_prefix="trainer")
        jobs = {threads.submit(trainer.run): trainer.name for trainer in trainers}
        threads.shutdown(wait=False)
        return {jobs[job]: job.result() for job in as_completed(jobs)}

    def _admit_if_untrained(self, best: dict[str, Best], supervisor: Supervisor) -> None:
        if any(each.batches for each in best.values()):
            return
        if not any(each.member.config.pretrained for each in best.values()):
            self.run_log.note("No network could be trained, so random weights answer.")
        elif all(name in supervisor.lost or name not in supervisor.pool.slots for name in best):
            self.run_log.note("No worker could train, so the pretrained encoders answer.")


def _check_names(config: Config) -> None:
    """Refuse an unknown decoder or objective before any long work."""
    build_decoder(config.decoder)
    build_decoder(config.validation.decoder)
    for worker in config.workers.values():
        resolve("objective", worker.training.objective, OBJECTIVES)
        resolve("objective", worker.adaptation.objective, OBJECTIVES)
