"""Seeing one worker through its training, and keeping its best checkpoint."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..config import WorkerPlan
from ..data.batches import Batch, Class
from ..data.pool import draw_sample
from ..features import Features
from ..learner import Member
from ..training.adaptation import nearest_labels
from ..training.rounds import Rounds, train
from ..training.whitening import whiten
from .checkpoints import Checkpoints
from .validation import Validator
from .workers.cluster import WorkerLost
from .workers.supervisor import Supervisor

_LR_DECAY_AFTER_DIVERGENCE = 0.3


@dataclass(frozen=True)
class MetaTraining:
    """What the trainers of all the workers share."""

    classes: list[Class]
    validator: Validator
    supervisor: Supervisor
    checkpoints: Checkpoints
    seconds_left: Callable[[], float]


@dataclass(frozen=True)
class Best:
    """A worker's best state so far. The controller holds it, so it outlasts the worker."""

    member: Member
    batches: int = 0  # It was trained on so many.
    features: Features | None = None  # Of the validation images.
    accuracies: np.ndarray | None = None  # On the validation tasks.


class WorkerTrainer:
    """Validates, whitens and trains a worker. After a restart, it carries on from where it was."""

    def __init__(
        self, name: str, plan: WorkerPlan, best: Best, buffer: Iterator[Batch], shared: MetaTraining
    ) -> None:
        self.name, self.best = name, best
        self.batches, self.done = plan.batches, best.batches
        self._plan, self._buffer, self._shared = plan, buffer, shared
        self._settings = replace(best.member.config.training, max_batches=plan.batches)
        self._seconds_to_validate = 0.0

    def run(self) -> Best:
        supervisor = self._shared.supervisor
        with suppress(WorkerLost):
            supervisor.attempt(self.name, self._work)
            self._log(status="trained" if self.done else "frozen")
        supervisor.pool.dismiss(self.name)
        return self.best

    def learn(self, stretch: Sequence[Batch]) -> list[float]:
        self.done += len(stretch)
        losses = self._shared.supervisor.pool.train(self.name, stretch, self.batches)
        if not math.isfinite(sum(losses)):
            rate = self._settings.learning_rate * _LR_DECAY_AFTER_DIVERGENCE
            self._settings = replace(self._settings, learning_rate=rate)
            raise WorkerLost(f"its loss was {sum(losses)} at batch {self.done}")
        self._last_batch = stretch[-1]
        return losses

    def _work(self) -> None:
        shared = self._shared
        if self.best.features is None:
            self._log(status="validating")
            worked = shared.supervisor.pool.seconds_worked
            before = worked[self.name]
            self._judge(self.best.member, self._validation_features())
            self._seconds_to_validate = worked[self.name] - before
        if self._plan.whitening_images and shared.seconds_left() > 0:
            self._try_whitening()
        self._plan = replace(self._plan, whitening_images=0)
        if self.done < self._plan.batches:
            self._train()

    def _try_whitening(self) -> None:
        shared, member = self._shared, self.best.member
        assert self.best.features
        seed = shared.supervisor.config.seed
        sample = draw_sample(shared.classes, self._plan.whitening_images, seed)
        matrices = self._call("learn_whitening", sample, member.views)
        self._judge(replace(member, whitening=matrices), whiten(self.best.features, matrices))

    def _train(self) -> None:
        settings, shared, view = self._settings, self._shared, self.best.member.views[0]
        self._log(status="training")
        self._call("begin_training", settings, view, len(shared.classes), self.done)
        self.batches = self._plan.batches

        def seconds_left() -> float:
            return shared.seconds_left() - self._seconds_to_validate

        rounds = Rounds(self._end_round, settings.rounds, settings.patience)
        train(self, self._buffer, seconds_left, rounds)
        if self.done < self._plan.batches and (self.done >= self.batches or seconds_left() <= 0):
            shared.supervisor.run_log.note(
                f"Time ran out for {self.name} after {self.done} batches."
            )

    def _end_round(self, loss: float) -> bool:
        batch, member = self._last_batch, self.best.member
        features = self._call("embed", batch.images, member.views[:1]).flat()
        guesses = nearest_labels(features, batch.labels)
        self._shared.supervisor.run_log.predictions(batch.labels, guesses, loss)
        # A whitening holds only for the weights that it was learnt on.
        return self._judge(replace(member, whitening=()), self._validation_features(), loss)

    def _validation_features(self) -> Features:
        features = self._call("embed", self._shared.validator.data.images, self.best.member.views)
        if not features.are_finite():
            raise WorkerLost("its features were not numbers")
        return features

    def _judge(self, member: Member, features: Features, loss: float | None = None) -> bool:
        """Make this member the best, if it is. With a loss, its weights are still in the worker."""
        validator, before = self._shared.validator, self.best.accuracies
        accuracies = validator.accuracies(self.name, features)
        if before is None:
            kept = True
        elif member.config.pretrained:
            kept = validator.is_clear_gain(accuracies, before)
        else:  # With no pretraining to protect, later weights win unless they are clearly worse.
            kept = not validator.is_clear_gain(before, accuracies)
        if kept:
            if loss is not None:
                member.encoder.load_state_dict(state := self._call("state"))
                self._shared.checkpoints.save(self.name, state, self.done)
            self.best = Best(member, self.done, features, accuracies)
            self._log(whitened=bool(member.whitening))
        validator.record(self.name, self.done, accuracies, loss, kept)
        return kept

    def _call(self, method: str, *arguments: object) -> Any:
        return self._shared.supervisor.pool.call(self.name, method, *arguments)

    def _log(self, **facts: object) -> None:
        self._shared.supervisor.run_log.worker(self.name, **facts)
