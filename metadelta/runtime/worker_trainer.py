"""Seeing one worker through its training, and keeping its best checkpoint."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from ..config import DecoderConfig
from ..data.batches import Batch
from ..data.pool import ValidationSet
from ..ensemble import is_clear_gain, task_accuracies
from ..features import Features
from ..learner import Member
from ..training.adaptation import nearest_labels
from ..training.whitening import whiten
from .checkpoints import Checkpoints
from .run_log import RunLog
from .workers.cluster import WorkerLost
from .workers.supervisor import Supervisor

_LAST_STRETCH = 0.25  # Of the time to train.
_LR_DECAY_AFTER_DIVERGENCE = 0.3  # For the learning rate, after it has made the loss diverge.


@dataclass
class WorkerTrainer:
    """The best weights so far are always in `member`, so they outlast the worker."""

    name: str
    member: Member
    whitening_sample: Batch | None
    batches: int
    classes: int
    next_batch: Callable[[str], Batch]
    validation: ValidationSet
    decoder: DecoderConfig
    balanced: bool
    seconds_to_train: Callable[[], float]
    checkpoints: Checkpoints
    supervisor: Supervisor
    run_log: RunLog
    done: int = 0  # Batches so far.

    features: Features | None = None  # Of the validation images, by the best weights.
    _accuracies: np.ndarray | None = None
    _curve: list[dict[str, object]] = field(default_factory=list)
    _seconds_to_validate: float = 0
    _rate_share: float = 1

    def run(self) -> None:
        with suppress(WorkerLost):
            self.supervisor.attempt(self.name, self._work)
            self.run_log.worker(self.name, status="trained" if self.done else "frozen")
        self.supervisor.pool.dismiss(self.name)

    def _work(self) -> None:
        """After a restart, this carries on from where it was."""
        if self.features is None:
            self.run_log.worker(self.name, status="validating")
            worked = self.supervisor.pool.seconds_worked
            before = worked[self.name]
            self._validate(loss=None)
            self._seconds_to_validate = worked[self.name] - before
        if self.whitening_sample and self.features and self.seconds_to_train() > 0:
            self._try_whitening(self.whitening_sample, self.features)
        self.whitening_sample = None
        if self.done < self.batches:
            self._train()

    def _train(self) -> None:
        settings = self.member.config.training
        rate = settings.learning_rate * self._rate_share
        course = replace(settings, learning_rate=rate, max_batches=self.batches)
        self.run_log.worker(self.name, status="training")
        self._call("begin_training", course, self.member.views[0], self.classes, self.done)
        ends = np.linspace(0, self.batches, min(settings.rounds, self.batches) + 1).round()
        rounds_without_gain, allowance = 0, self._seconds_left()
        for end in ends[ends > self.done]:
            losses = []
            while self.done < end and (left := self._seconds_left()) > 0:
                batch = self.next_batch(self.name)
                losses.append(self._step(batch, time_share_left=left / max(left, allowance)))
            if not losses:
                break
            self._log_batch(batch, losses[-1])
            rounds_without_gain = (
                0 if self._validate(float(np.mean(losses))) else rounds_without_gain + 1
            )
            if rounds_without_gain == settings.patience:
                return
        if self.done < self.batches:
            self.run_log.note(f"Time ran out for {self.name} after {self.done} batches.")

    def _step(self, batch: Batch, time_share_left: float) -> float:
        # Near the end of its time, a worker that is behind runs down its schedule by the clock.
        hurry = max(1e-9, 1 - time_share_left / _LAST_STRETCH)
        self.done += 1
        loss = self._call("train", batch, min(self.batches, math.ceil(self.done / hurry)))
        if not math.isfinite(loss):
            self._rate_share *= _LR_DECAY_AFTER_DIVERGENCE
            raise WorkerLost(f"its loss was {loss} at batch {self.done}")
        return loss

    def _seconds_left(self) -> float:
        return self.seconds_to_train() - self._seconds_to_validate

    def _call(self, method: str, *arguments: object) -> Any:
        return self.supervisor.pool.call(self.name, method, *arguments)

    def _validate(self, loss: float | None) -> bool:
        """Return whether the worker's present weights became the best."""
        features = self._call("embed", self.validation.images, self.member.views)
        if not features.are_finite():
            raise WorkerLost("its features were not numbers")
        return self._judge(features, loss)

    def _try_whitening(self, sample: Batch, features: Features) -> None:
        matrices = self._call("learn_whitening", sample, self.member.views)
        if self._judge(whiten(features, matrices), loss=None):
            self.member = replace(self.member, whitening=matrices)
            self.run_log.worker(self.name, whitened=True)

    def _judge(self, features: Features, loss: float | None) -> bool:
        tasks = self.validation.tasks
        answers = self._call("decode", features, tasks, self.decoder, self.balanced)
        accuracies = task_accuracies(answers, tasks)
        accuracy, kept = float(accuracies.mean()), self._is_better(accuracies)
        if kept:
            if loss is not None:
                self._keep(self._call("state"))
            self.features, self._accuracies = features, accuracies
            self.run_log.worker(self.name, accuracy=accuracy, checkpoint=self.done)
        self._curve.append({"batches": self.done, "accuracy": accuracy, "loss": loss, "kept": kept})
        self.run_log.worker(self.name, curve=self._curve, batches=self.done)
        self.run_log.predictions(
            torch.from_numpy(np.concatenate([task.query_labels for task in tasks])),
            torch.cat([answer.argmax(1) for answer in answers]),
        )
        return kept

    def _is_better(self, accuracies: np.ndarray) -> bool:
        if self._accuracies is None:
            return True
        if self.member.config.pretrained:
            return is_clear_gain(accuracies, self._accuracies, self.validation.tasks)
        # With no pretraining to protect, later weights win unless they are clearly worse.
        return not is_clear_gain(self._accuracies, accuracies, self.validation.tasks)

    def _keep(self, state: dict[str, torch.Tensor]) -> None:
        self.member.encoder.load_state_dict(state)
        self.member = replace(self.member, whitening=())  # It was learnt for the old weights.
        self.run_log.worker(self.name, whitened=False)
        self.checkpoints.save(self.name, state, self.done)

    def _log_batch(self, batch: Batch, loss: float) -> None:
        features = self._call("embed", batch.images, self.member.views[:1])
        self.run_log.predictions(batch.labels, nearest_labels(features.flat(), batch.labels), loss)
