"""The controller: it starts the workers, plans, supervises training and forms the ensemble."""

import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ..config import Config, Plan, WorkerConfig
from ..data.pool import (
    Class,
    LabelledImages,
    Split,
    ValidationSet,
    draw_batches,
    draw_sample,
    draw_validation,
)
from ..decoders import build_decoder
from ..devices import compute_threads, find_devices
from ..encoders import Encoder, build_encoder
from ..ensemble import Ensemble, choose_ensemble
from ..features import Features
from ..learner import Learner, Member
from ..plugins import resolve
from ..training.objectives import OBJECTIVES
from .cluster import Cluster, WorkerLost
from .coach import Coach
from .costs import MeasuredCosts
from .crew import Crew
from .data_manager import DataManager
from .journal import Journal
from .planner import Planner
from .provenance import provenance
from .timer import Workload
from .trial import try_adaptation

_LOADING_SHARE = 0.06  # Of the time, while the workers start.
_SECONDS_TO_LOAD_AN_IMAGE = 3e-4  # Assumed where there are no training images to time.


@dataclass
class Controller:
    config: Config
    workload: Workload
    cluster: Cluster
    journal: Journal
    checkpoints: Path | None = None
    # Gives an encoder its first weights. A bundle brings its own.
    first_encoder: Callable[[WorkerConfig, int], Encoder] = build_encoder

    def meta_train(self, source: Iterator[LabelledImages]) -> tuple[Learner, Config]:
        """Return the learner, and the config with the plan that repeats this run."""
        timer, given = self.journal.timer, self.config.plan
        self._check_names()
        workers = self.config.active_workers(self.workload.image_size)
        with Crew(self.cluster, list(workers), timer.left) as crew, DataManager() as data:
            with _threads(1):
                seconds = timer.left() * _LOADING_SHARE
                loaded = data.load(source, seconds, given.loaded_tasks if given else None)
                encoders = self._open(crew, workers)
                loaded()
            split = data.pool.split(self.config.seed)

            self.journal.begin("planning")
            plan = given or self._plan(crew, workers, data, split)
            members = {n: Member(workers[n], encoders[n], p.views) for n, p in plan.workers.items()}
            self._announce(crew, plan)

            validation, features = None, {}
            if plan.validation_images and split.validation:
                self.journal.begin("training")
                size = plan.validation_images, plan.validation_tasks
                validation = draw_validation(split, self.workload.shape, *size, self.config.seed)
                with _threads(1):
                    features = self._train(crew, data, plan, members, split.training, validation)

        self.journal.begin("choosing the ensemble")
        torch.set_num_threads(compute_threads())
        learner = Learner(
            members, self._ensemble(members, features, validation), self.config.decoder
        )
        learner.place(self.config.devices, self.config.precision, self.config.cache_megabytes)
        if plan.adaptation_tasks and validation:
            self.journal.begin("trying adaptation")
            try_adaptation(learner, validation, plan.adaptation_tasks, self.workload, self.journal)
        return learner, replace(self.config, plan=plan, provenance=provenance())

    def _check_names(self) -> None:
        """Before any long work."""
        build_decoder(self.config.decoder)
        build_decoder(self.config.validation.decoder)
        for worker in self.config.workers.values():
            resolve("objective", worker.training.objective, OBJECTIVES)

    def _open(self, crew: Crew, workers: dict[str, WorkerConfig]) -> dict[str, Encoder]:
        """Weights go from here to the workers, which so need neither a hub nor shared files."""
        seeds = {name: self._seed(name) for name in workers}
        for name, worker in workers.items():
            place = crew.places[name].name
            self.journal.worker(name, encoder=worker.encoder, place=place, status="starting")
        encoders = {
            name: self.first_encoder(worker, seeds[name]) for name, worker in workers.items()
        }
        for name, worker in workers.items():
            try:
                crew.open(
                    name, worker, encoders[name].state_dict(), self.config.precision, seeds[name]
                )
                self.journal.worker(name, status="ready")
            except WorkerLost as loss:
                self.journal.lost(name, loss)
        return encoders

    def _seed(self, name: str) -> int:
        return self.config.seed + zlib.crc32(name.encode())

    def _plan(
        self, crew: Crew, workers: dict[str, WorkerConfig], data: DataManager, split: Split
    ) -> Plan:
        loading = data.seconds_an_image if data.lots_loaded else _SECONDS_TO_LOAD_AN_IMAGE
        timer = self.journal.timer
        # On a cluster, processes have to start again for meta-testing.
        restart = timer.spent()["starting"] if self.cluster.remote else 0
        costs = MeasuredCosts(crew, self.journal, self.workload, self.config.decoder, loading)
        with _threads(compute_threads()):
            plan = Planner(
                workers,
                places={name: place.name for name, place in crew.places.items()},
                engines=len(self.cluster.places()),
                workload=self.workload,
                validation=self.config.validation,
                split=split,
                costs=costs,
                seconds_left=lambda: timer.left() - restart,
            ).plan()
        self.journal.update(costs=costs.summary())
        return replace(
            plan, loaded_tasks=data.lots_loaded, closing_seconds=plan.closing_seconds + restart
        )

    def _announce(self, crew: Crew, plan: Plan) -> None:
        for name, worker in plan.workers.items():
            self.journal.worker(
                name, views=", ".join(map(str, worker.views)), planned=worker.batches
            )
        for name in set(crew.names) - set(plan.workers):
            crew.dismiss(name)
            self.journal.worker(name, status="left out for time")

    def _train(
        self,
        crew: Crew,
        data: DataManager,
        plan: Plan,
        members: dict[str, Member],
        classes: list[Class],
        validation: ValidationSet,
    ) -> dict[str, Features]:
        """Leave each member with its best weights, and return their validation features."""
        timer, streams = self.journal.timer, {}
        for name, member in members.items():
            if plan.workers[name].batches:
                settings = member.config.training
                streams[name] = draw_batches(
                    classes, settings.classes, settings.images, [self._seed(name)]
                )
        data.feed(streams)
        sizes = {worker.whitening_images for worker in plan.workers.values()}
        samples = {size: draw_sample(classes, size, self.config.seed) for size in sizes if size}
        coaches = [
            Coach(
                name,
                member,
                whitening_sample=samples.get(plan.workers[name].whitening_images),
                batches=plan.workers[name].batches,
                classes=len(classes),
                next_batch=data.take,
                validation=validation,
                decoder=self.config.validation.decoder,
                balanced=self.workload.balanced,
                seconds_to_train=lambda: timer.left() - plan.closing_seconds,
                checkpoints=self.checkpoints,
                crew=crew,
                journal=self.journal,
            )
            for name, member in members.items()
        ]
        # Not waited for on an error: closing the crew ends the other coaches at once.
        threads = ThreadPoolExecutor(len(coaches), thread_name_prefix="coach")
        jobs = [threads.submit(coach.run) for coach in coaches]
        threads.shutdown(wait=False)
        for job in as_completed(jobs):
            job.result()
        members.update({coach.name: coach.member for coach in coaches})
        return {coach.name: coach.features for coach in coaches if coach.features}

    def _ensemble(
        self,
        members: dict[str, Member],
        features: dict[str, Features],
        validation: ValidationSet | None,
    ) -> Ensemble:
        # A network from scratch has to earn its place on validation.
        pretrained = {name: member for name, member in members.items() if member.config.pretrained}
        shares = {name: member.config.weight for name, member in (pretrained or members).items()}
        ensemble = Ensemble("fusion", shares)
        accuracies: dict[str, float] = {}
        if validation and len(features) > 1 and set(shares) <= set(features):
            device = find_devices(self.config.devices)[0]
            ensemble, accuracies = choose_ensemble(
                self.config.ensembles,
                shares,
                {name: part.to(device) for name, part in features.items()},
                build_decoder(self.config.decoder),
                validation.tasks,
                self.workload.balanced,
                validation.one_domain,
            )
        choice = {"chosen": ensemble.name, "shares": ensemble.shares, "candidates": accuracies}
        self.journal.update(ensemble=choice)
        return ensemble


@contextmanager
def _threads(count: int) -> Iterator[None]:
    """While the workers compute, the controller keeps out of their way."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
