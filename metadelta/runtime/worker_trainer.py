"""Seeing one worker through its training, and keeping its best checkpoint."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..config import Training, WorkerPlan
from ..data.batches import Batch, Class
from ..data.pool import draw_sample
from ..features import Features
from ..training.adaptation import nearest_labels
from ..training.rounds import Rounds, train
from .checkpoints import Checkpoints
from .outcome import Outcome
from .validation import Validator
from .workers.cluster import WorkerLost
from .workers.supervisor import Supervisor

_LR_DECAY_AFTER_DIVERGENCE = 0.3
_MIN_SAMPLE_IMAGES = 200  # With no whitening, a tail's heads start from a sample of this size.


@dataclass(frozen=True)
class Shared:
    """What the trainers of all the workers have in common."""

    classes: list[Class]
    validator: Validator
    supervisor: Supervisor
    checkpoints: Checkpoints


class WorkerTrainer:
    """Validates, whitens and trains a worker. After a restart, it carries on from where it was."""

    def __init__(self, name: str, plan: WorkerPlan, outcome: Outcome, shared: Shared) -> None:
        self.name, self.plan, self.outcome, self._shared = name, plan, outcome, shared
        self.batches, self.done = plan.batches, outcome.batches
        self._rate_factor = 1.0
        self._best_accuracies: np.ndarray | None = None

    def prepare(self) -> None:
        """Validate the encoder as it is, and learn its whitening."""
        with suppress(WorkerLost):
            self._shared.supervisor.attempt(self.name, self._prepare)

    def train(self, buffer: Iterator[Batch], seconds_left: Callable[[], float]) -> None:
        """Train on the planned batches, or on those that there is time for; then end the worker."""
        supervisor = self._shared.supervisor
        with suppress(WorkerLost):
            supervisor.attempt(self.name, lambda: self._train(buffer, seconds_left))
            self._log(status="trained" if self.done else "frozen")
        supervisor.pool.dismiss(self.name)

    def learn(self, stretch: Sequence[Batch]) -> list[float]:
        self.done += len(stretch)
        losses = self._shared.supervisor.pool.train(self.name, stretch, self.batches)
        if not math.isfinite(sum(losses)):
            self._rate_factor *= _LR_DECAY_AFTER_DIVERGENCE
            raise WorkerLost(f"its loss was {sum(losses)} at batch {self.done}")
        self._last_batch = stretch[-1]
        return losses

    @property
    def _settings(self) -> Training:
        settings = self.plan.training(self.outcome.member.config)
        return replace(settings, learning_rate=settings.learning_rate * self._rate_factor)

    @property
    def _has_tail(self) -> bool:
        return bool(self.plan.batches and self._settings.tuned_weight)

    def _prepare(self) -> None:
        outcome, validator, views = self.outcome, self._shared.validator, self.plan.views
        self._log(status="validating")
        if self._has_tail:  # The passes below then fill its cache.
            self._call("use_tail", self._settings, views[0], None)
        if outcome.features is None:
            features = self._validation_features(by_tail=False)
            accuracies = validator.accuracies(self.name, features)
            validator.record(self.name, outcome.batches, accuracies, loss=None, kept=True)
            outcome.features = outcome.first_features = features
            self._best_accuracies = None if self._has_tail else accuracies
        if self.plan.whitening_images:
            sample, pool = self._sample(), self._shared.supervisor.pool
            count = len(sample.labels)
            outcome.whitening = pool.embedding(self.name, "learn_whitening", count, sample, views)
        self._log(status="waiting")

    def _train(self, buffer: Iterator[Batch], seconds_left: Callable[[], float]) -> None:
        settings, outcome, view = self._settings, self.outcome, self.plan.views[0]
        if self._has_tail:
            best = outcome.with_tail and outcome.with_tail.encoder.trained_part.state_dict()
            self._call("use_tail", settings, view, best)
        if self.done < self.plan.batches:
            self._log(status="training")
            sample = self._sample() if self._has_tail else None
            classes, self.batches = len(self._shared.classes), self.plan.batches
            self._call("begin_training", settings, view, classes, self.done, sample)
            rounds = Rounds(self._end_round, settings.rounds, settings.patience)
            train(self, buffer, seconds_left, rounds)
            if self.done < self.plan.batches and (self.done >= self.batches or seconds_left() <= 0):
                note = f"Time ran out for {self.name} after {self.done} batches."
                self._shared.supervisor.run_log.note(note)
        if outcome.with_tail:
            self._finish_tail(outcome.with_tail.encoder.trained_part.state_dict())

    def _end_round(self, loss: float) -> bool:
        """Keep the worker's present weights, if they are the best."""
        validator, before = self._shared.validator, self._best_accuracies
        features = self._validation_features(by_tail=self._has_tail)
        self._log_batch(self._last_batch, loss)
        accuracies = validator.accuracies(self.name, features)
        if before is None:
            kept = True
        elif self.outcome.member.config.pretrained and not self._has_tail:
            kept = validator.is_clear_gain(accuracies, before)
        else:  # With no pretraining to protect, later weights win unless they are clearly worse.
            kept = not validator.is_clear_gain(before, accuracies)
        if kept:
            self._keep(features)
            self._best_accuracies = accuracies
        validator.record(self.name, self.done, accuracies, loss, kept)
        return kept

    def _keep(self, features: Features) -> None:
        outcome, state = self.outcome, self._call("state")
        if self._has_tail:
            outcome.with_tail = outcome.with_tail or outcome.member.with_tail(self._settings)
            outcome.tail_features = features
        else:  # A whitening holds only for the weights that it was learnt on.
            outcome.features, outcome.whitening = features, ()
        (outcome.with_tail or outcome.member).encoder.trained_part.load_state_dict(state)
        outcome.batches = self.done
        self._shared.checkpoints.save(self.name, state, self.done)

    def _finish_tail(self, best: dict[str, Any]) -> None:
        outcome = self.outcome
        self._call("use_tail", self._settings, self.plan.views[0], best)
        if outcome.tail_features is None:  # The tail came from a checkpoint.
            outcome.tail_features = self._validation_features(by_tail=True)
        if outcome.whitening:
            outcome.whitening += self._call("learn_tail_whitening", self._sample())

    def _validation_features(self, by_tail: bool) -> Features:
        images, pool = self._shared.validator.data.images, self._shared.supervisor.pool
        if by_tail:
            features = self._call("embed_by_tail", images, "validation")
        else:
            arguments = images, self.plan.views, "validation"
            features = pool.embedding(self.name, "embed", len(images), *arguments)
        if not features.are_finite():
            raise WorkerLost("its features were not numbers")
        return features

    def _log_batch(self, batch: Batch, loss: float) -> None:
        if self._has_tail:
            features = self._call("embed_by_tail", batch.images)
        else:
            features = self._call("embed", batch.images, self.plan.views[:1])
        guesses = nearest_labels(features.flat(), batch.labels)
        self._shared.supervisor.run_log.predictions(batch.labels, guesses, loss)

    def _sample(self) -> Batch:
        seed = self._shared.supervisor.config.seed
        images = self.plan.whitening_images or _MIN_SAMPLE_IMAGES
        return draw_sample(self._shared.classes, images, seed)

    def _call(self, method: str, *arguments: object) -> Any:
        return self._shared.supervisor.pool.call(self.name, method, *arguments)

    def _log(self, **facts: object) -> None:
        self._shared.supervisor.run_log.worker(self.name, **facts)
