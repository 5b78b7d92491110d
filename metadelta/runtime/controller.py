"""The controller: it starts the workers, plans, supervises training and forms the ensemble."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import torch

from ..budget.planner import NoWorkerLeft, Planner
from ..budget.timer import Workload
from ..config import Config, Plan, WorkerConfig
from ..config.plugins import resolve
from ..data.batches import Class, draw_batches
from ..data.pool import LabelledImages, Split, ValidationSet, draw_sample, draw_validation
from ..decoders import build_decoder
from ..encoders import Encoder, build_encoder
from ..features import Features
from ..learner import Learner, Member
from ..system.devices import compute_threads
from ..system.memory import spare_memory
from ..system.provenance import provenance
from ..training.objectives import OBJECTIVES
from .checkpoints import Checkpoints
from .costs import MeasuredCosts
from .data_manager import DataManager
from .meta_ensemble import Trials
from .run_log import RunLog
from .worker_trainer import WorkerTrainer
from .workers.cluster import Cluster, WorkerLost
from .workers.pool import WorkerPool
from .workers.supervisor import WORKER_BYTES, Supervisor

_LOADING_SHARE = 0.06  # Of the time, while the workers start.
_LATE_SHARE = 0.8  # With less than this of the plan's closing time left, trials are skipped.
_SECONDS_TO_LOAD_AN_IMAGE = 3e-4  # Assumed where there are no training images to time.


@dataclass
class Controller:
    config: Config
    workload: Workload
    cluster: Cluster
    run_log: RunLog
    checkpoints: Checkpoints
    # Gives an encoder its first weights. A bundle brings its own.
    first_encoder: Callable[[WorkerConfig, int], Encoder] = build_encoder

    def meta_train(self, source: Iterator[LabelledImages]) -> tuple[Learner, Config]:
        """Return the learner, and the config with the plan that repeats this run."""
        timer, earlier = self.run_log.timer, self.checkpoints.earlier_plan()
        self._check_names()
        given = earlier or self.config.plan
        workers = replace(self.config, plan=given).active_workers(self.workload.image_size)
        with (
            WorkerPool(
                self.cluster,
                self._fitting_in_memory(workers),
                lambda: _early_patience(timer.left()),
            ) as pool,
            DataManager() as data,
        ):
            with _threads(1):
                seconds = timer.left() * _LOADING_SHARE
                loaded = data.load(source, seconds, given.loaded_tasks if given else None)
                encoders = self._first_encoders(pool, workers)
                done = {n: self.checkpoints.restore(n, encoders[n]) for n in workers if earlier}
                supervisor = Supervisor(pool, self.run_log, self.config, workers, encoders)
                self._open(supervisor)
                loaded()
            split = data.pool.split(self.config.seed)

            self.run_log.begin("planning")
            plan = given or self._plan(supervisor, data, split)
            self.checkpoints.save_plan(plan)
            self._announce(pool, plan)
            members = {
                n: Member(workers[n], encoders[n], p.views, adapts=workers[n].adaptation.always)
                for n, p in plan.workers.items()
            }

            validation, features = None, {}
            if (
                plan.validation_images
                and split.validation
                and pool.names
                and not self._is_late(plan)
            ):
                self.run_log.begin("training")
                size = plan.validation_images, plan.validation_tasks
                validation = draw_validation(split, self.workload.shape, *size, self.config.seed)
                with _threads(1):
                    features = self._train(
                        supervisor, data, plan, members, split.training, validation, done
                    )
            self._admit_if_untrained(members)

        torch.set_num_threads(compute_threads())
        if plan.validation_images and self._is_late(plan):
            self.run_log.note("To end on time, the encoders are fused without trying other ways.")
            validation = None
        trials = Trials(self.config, self.workload, self.run_log, validation)
        learner = Learner(members, trials.ensemble(members, features), self.config.decoder)
        learner = learner.on(
            self.config.devices, self.config.precision, self.config.cache_megabytes
        )
        learner = trials.adaptation(learner, plan.adaptation_tasks)
        return learner, replace(self.config, plan=plan, provenance=provenance())

    def _is_late(self, plan: Plan) -> bool:
        return self.run_log.timer.left() < _LATE_SHARE * plan.closing_seconds

    def _check_names(self) -> None:
        """Before any long work."""
        build_decoder(self.config.decoder)
        build_decoder(self.config.validation.decoder)
        for worker in self.config.workers.values():
            resolve("objective", worker.training.objective, OBJECTIVES)
            resolve("objective", worker.adaptation.objective, OBJECTIVES)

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
            place = pool.places[name].name if name in pool.places else ""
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
        timer, places = self.run_log.timer, supervisor.pool.places
        # On a cluster, processes have to start again for meta-testing.
        restart = timer.spent()["starting"] if self.cluster.remote else 0
        costs = MeasuredCosts(supervisor, self.workload, self.config.decoder, loading)

        def plan_for(split: Split) -> Plan:
            return Planner(
                supervisor.workers,
                places={n: places[n].name if n in places else "" for n in supervisor.workers},
                engines=len(self.cluster.places()),
                workload=self.workload,
                validation=self.config.validation,
                split=split,
                costs=costs,
                seconds_left=lambda: timer.left() - restart,
                may_refuse=lambda: not supervisor.has_had_losses,
            ).plan()

        with _threads(compute_threads()):
            try:
                plan = plan_for(split)
            except NoWorkerLeft:
                costs.in_process = True
                plan = plan_for(replace(split, validation=[]))
        self.run_log.update(costs=costs.summary())
        return replace(
            plan, loaded_tasks=data.lots_loaded, closing_seconds=plan.closing_seconds + restart
        )

    def _announce(self, pool: WorkerPool, plan: Plan) -> None:
        for name, worker in plan.workers.items():
            self.run_log.worker(
                name, views=", ".join(map(str, worker.views)), planned=worker.batches
            )
        for name in set(pool.names) - set(plan.workers):
            pool.dismiss(name)
            self.run_log.worker(name, status="left out for time")

    def _train(
        self,
        supervisor: Supervisor,
        data: DataManager,
        plan: Plan,
        members: dict[str, Member],
        classes: list[Class],
        validation: ValidationSet,
        done: dict[str, int],
    ) -> dict[str, Features]:
        """Leave each member with its best weights, and return their validation features."""
        timer, pool, streams = self.run_log.timer, supervisor.pool, {}
        for name in pool.names:
            if plan.workers[name].batches:
                settings, seed = members[name].config.training, [self.config.seed_of(name)]
                seed += [done[name]] if done.get(name) else []
                streams[name] = draw_batches(classes, settings.classes, settings.images, seed)
        data.feed(streams)
        sizes = {worker.whitening_images for worker in plan.workers.values()}
        samples = {size: draw_sample(classes, size, self.config.seed) for size in sizes if size}
        # No call may eat far into meta-testing's time, and a slower machine needs more of that.
        pool.patience = lambda: timer.left() - _LATE_SHARE * plan.closing_seconds
        coaches = [
            WorkerTrainer(
                name,
                members[name],
                whitening_sample=samples.get(plan.workers[name].whitening_images),
                batches=plan.workers[name].batches,
                classes=len(classes),
                next_batch=data.take,
                validation=validation,
                decoder=self.config.validation.decoder,
                balanced=self.workload.balanced,
                seconds_to_train=lambda: timer.left() - plan.closing_seconds * pool.slowdown(),
                checkpoints=self.checkpoints,
                supervisor=supervisor,
                run_log=self.run_log,
                done=done.get(name, 0),
            )
            for name in members
            if name in pool.names
        ]
        # Not waited for on an error: closing the pool ends the other coaches at once.
        threads = ThreadPoolExecutor(len(coaches), thread_name_prefix="coach")
        jobs = [threads.submit(coach.run) for coach in coaches]
        threads.shutdown(wait=False)
        for job in as_completed(jobs):
            job.result()
        members.update({coach.name: coach.member for coach in coaches})
        return {coach.name: coach.features for coach in coaches if coach.features}

    def _admit_if_untrained(self, members: dict[str, Member]) -> None:
        facts = [self.run_log.facts_of(name) for name in members]
        if any(worker.get("checkpoint") for worker in facts):
            return
        if not any(member.config.pretrained for member in members.values()):
            self.run_log.note("No network could be trained, so random weights answer.")
        elif all(worker["status"] in ("lost", "no memory to train") for worker in facts):
            self.run_log.note("No worker could train, so the pretrained encoders answer.")


def _early_patience(seconds_left: float) -> float:
    """For one call, until the plan says what is spare. Starting takes seconds on any budget."""
    return max(0.4 * seconds_left, min(10, 0.6 * seconds_left))


@contextmanager
def _threads(count: int) -> Iterator[None]:
    """While the workers compute, the controller keeps out of their way."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
