"""The controller: it starts the workers, plans, supervises training and forms the ensemble."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from ..budget.timer import Timer
from ..config import Config, Plan, WorkerConfig, WorkerPlan
from ..config.plugins import resolve
from ..data.pool import LabelledImages, Split, ValidationSet, draw_validation
from ..data.protocols import PROTOCOLS
from ..data.run_context import RunContext
from ..decoders import build_decoder
from ..encoders import Encoder, build_encoder
from ..encoders.tail import TUNED
from ..learner import Learner, Member
from ..system.devices import thread_limit
from ..system.memory import spare_memory
from ..system.provenance import provenance
from ..training.objectives import OBJECTIVES
from .checkpoints import Checkpoints
from .data_manager import DataManager
from .meta_ensemble import MetaEnsemble
from .meta_training import train_workers
from .outcome import Outcome
from .planning import Planning
from .run_log import RunLog
from .validation import Validator
from .worker_trainer import Shared
from .workers.cluster import Cluster, WorkerLost
from .workers.pool import WorkerPool
from .workers.supervisor import WORKER_BYTES, Supervisor

_LOADING_SHARE = 0.06  # Training data is loaded for this share of the time, while workers start.
_LATE_SHARE = 0.8  # With less than this of the plan's closing time left, validation is skipped.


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
        workers = {name: _without_tail(worker) for name, worker in workers.items()}
        if all(place.device.startswith("cuda") for place in self.cluster.places()):
            workers = {name: worker.on_gpu() for name, worker in workers.items()}
        pool = WorkerPool(self.cluster, self._fitting_in_memory(workers), self._early_patience)
        with pool, DataManager() as data:
            # While the workers compute, the controller keeps out of their way.
            with thread_limit(1):
                seconds = self.timer.left() * _LOADING_SHARE
                loaded = data.load(source, seconds, given.loaded_tasks if given else None)
                encoders = self._first_encoders(pool, workers)
                in_place = [n for n in workers if earlier and not workers[n].training.tuned_weight]
                done = {name: self.checkpoints.restore(name, encoders[name]) for name in in_place}
                supervisor = Supervisor(pool, self.run_log, config, workers, encoders)
                self._open(supervisor)
                loaded()
            split = data.pool.split(config.seed)

            self.run_log.begin("planning")
            planning = Planning(supervisor, self.cluster, self.context, self.timer, data, split)
            plan = self._announced(pool, given or planning.first_plan())
            outcomes = {}
            for name, own in plan.workers.items():
                adapts = workers[name].adaptation.always
                member = Member(workers[name], encoders[name], own.views, adapts=adapts)
                outcomes[name] = Outcome(member, done.get(name, 0))
                if earlier and own.batches and name not in in_place:
                    self._restore_tail(name, outcomes[name], own)

            validation = self._validation_set(plan, split) if pool.names else None
            if validation:
                self.run_log.begin("training")
                # No call may eat far into the time for meta-testing.
                closing, decoder = plan.closing_seconds, config.validation.decoder
                pool.patience = lambda: self.timer.left() - _LATE_SHARE * closing
                balanced = self.context.balanced_queries
                validator = Validator(validation, decoder, balanced, pool, self.run_log)
                shared = Shared(split.training, validator, supervisor, self.checkpoints)

                def replan(plan: Plan) -> Plan:
                    return plan if given else self._announced(pool, planning.second_plan(plan))

                with thread_limit(1):
                    plan = train_workers(plan, outcomes, shared, data, self.timer, replan)
            self._admit_if_untrained(outcomes, supervisor)

        if plan.validation_images and self._is_late(plan):
            self.run_log.note("To end on time, the encoders are fused without trying other ways.")
            validation = None
        ensemble = MetaEnsemble(config, self.context.balanced_queries, self.run_log, validation)
        learner = ensemble.learner(outcomes, plan.adaptation_tasks)
        return learner, replace(config, plan=plan, provenance=provenance())

    def _is_late(self, plan: Plan) -> bool:
        return self.timer.left() < _LATE_SHARE * plan.closing_seconds

    def _early_patience(self) -> float:
        """How long a call may take before there is a plan. Starting takes seconds on any budget."""
        left = self.timer.left()
        return max(0.4 * left, min(10, 0.6 * left))

    def _fitting_in_memory(self, workers: dict[str, WorkerConfig]) -> list[str]:
        """The workers that fit, where the controller needs as much memory as one of them."""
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

    def _restore_tail(self, name: str, outcome: Outcome, plan: WorkerPlan) -> None:
        with_tail = outcome.member.with_tail(plan.training(outcome.member.config))
        if batches := self.checkpoints.restore(name, with_tail.encoder.trained_part):
            outcome.with_tail, outcome.batches = with_tail, batches

    def _announced(self, pool: WorkerPool, plan: Plan) -> Plan:
        self.checkpoints.save_plan(plan)
        for name, own in plan.workers.items():
            self.run_log.worker(name, views=", ".join(map(str, own.views)), planned=own.batches)
        for name in set(pool.names) - set(plan.workers):
            pool.dismiss(name)
            self.run_log.worker(name, status="left out for time")
        return plan

    def _validation_set(self, plan: Plan, split: Split) -> ValidationSet | None:
        if not (plan.validation_images and split.validation) or self._is_late(plan):
            return None
        shape, size = PROTOCOLS[self.context.protocol].shape, plan.validation_images
        return draw_validation(split, shape, size, plan.validation_tasks, self.config.seed)

    def _admit_if_untrained(self, outcomes: dict[str, Outcome], supervisor: Supervisor) -> None:
        if any(each.batches for each in outcomes.values()):
            return
        if not any(each.member.config.pretrained for each in outcomes.values()):
            self.run_log.note("No network could be trained, so random weights answer.")
        elif all(name in supervisor.lost or name not in supervisor.pool.slots for name in outcomes):
            self.run_log.note("No worker could train, so the pretrained encoders answer.")


def _without_tail(worker: WorkerConfig) -> WorkerConfig:
    """The config of a learner that was tested names its tails, which a run has yet to train."""
    return replace(worker, blocks={k: weight for k, weight in worker.blocks.items() if k != TUNED})


def _check_names(config: Config) -> None:
    """Refuse an unknown decoder or objective before any long work."""
    build_decoder(config.decoder)
    build_decoder(config.validation.decoder)
    for worker in config.workers.values():
        resolve("objective", worker.training.objective, OBJECTIVES)
        resolve("objective", worker.adaptation.objective, OBJECTIVES)
