"""Seeing one worker through its training, and keeping its best checkpoint."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from ..config import DecoderConfig
from ..data.pool import Batch, ValidationSet
from ..encoders.weights import save_weights
from ..ensemble import is_clear_gain, task_accuracies
from ..features import Features
from ..learner import Member
from ..training.whitening import whiten
from .cluster import WorkerLost
from .crew import Crew
from .journal import Journal


@dataclass
class Coach:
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
    checkpoints: Path | None
    crew: Crew
    journal: Journal

    features: Features | None = None  # Of the validation images, by the best weights.
    _accuracies: np.ndarray | None = None
    _curve: list[dict[str, object]] = field(default_factory=list)
    _done: int = 0

    def run(self) -> None:
        worked = self.crew.seconds_worked[self.name]
        try:
            self.journal.worker(self.name, status="validating")
            self._validate(loss=None)
            seconds_to_validate = self.crew.seconds_worked[self.name] - worked
            if self.whitening_sample and self.features and self.seconds_to_train() > 0:
                self._try_whitening(self.whitening_sample, self.features)
            if self.batches:
                self._train(seconds_to_validate)
            self.journal.worker(self.name, status="trained" if self._done else "frozen")
        except WorkerLost as loss:
            self.journal.lost(self.name, loss)
        finally:
            self.crew.dismiss(self.name)

    def _train(self, seconds_to_validate: float) -> None:
        settings = self.member.config.training
        self.journal.worker(self.name, status="training")
        self.crew.call(
            self.name, "begin_training", self.member.views[0], self.classes, self.batches
        )
        fruitless = 0
        for end in np.linspace(0, self.batches, min(settings.rounds, self.batches) + 1)[1:]:
            losses = []
            while self._done < round(end) and self.seconds_to_train() > seconds_to_validate:
                batch = self.next_batch(self.name)
                losses.append(self.crew.call(self.name, "train", batch))
                self._done += 1
                if not math.isfinite(losses[-1]):
                    raise WorkerLost(f"its loss was {losses[-1]} at batch {self._done}")
            if not losses:
                self.journal.note(f"Time ran out for {self.name} after {self._done} batches.")
                return
            self._log_batch(batch, losses[-1])
            fruitless = 0 if self._validate(float(np.mean(losses))) else fruitless + 1
            if fruitless == settings.patience:
                return

    def _validate(self, loss: float | None) -> bool:
        """Return whether the worker's present weights became the best."""
        features = self.crew.call(self.name, "embed", self.validation.images, self.member.views)
        if (kept := self._judge(features, loss)) and self._done:
            self._keep(self.crew.call(self.name, "state"))
        return kept

    def _try_whitening(self, sample: Batch, features: Features) -> None:
        matrices = self.crew.call(self.name, "learn_whitening", sample, self.member.views)
        if self._judge(whiten(features, matrices), loss=None):
            self.member = replace(self.member, whitening=matrices)
            self.journal.worker(self.name, whitened=True)

    def _judge(self, features: Features, loss: float | None) -> bool:
        tasks = self.validation.tasks
        answers = self.crew.call(self.name, "decode", features, tasks, self.decoder, self.balanced)
        accuracies = task_accuracies(answers, tasks)
        accuracy, kept = float(accuracies.mean()), self._is_better(accuracies)
        if kept:
            self.features, self._accuracies = features, accuracies
            self.journal.worker(self.name, accuracy=accuracy, checkpoint=self._done)
        self._curve.append(
            {"batches": self._done, "accuracy": accuracy, "loss": loss, "kept": kept}
        )
        self.journal.worker(self.name, curve=self._curve, batches=self._done)
        self.journal.predictions(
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
        self.journal.worker(self.name, whitened=False)
        if self.checkpoints:
            save_weights(state, self.checkpoints / f"{self.name}.safetensors")

    def _log_batch(self, batch: Batch, loss: float) -> None:
        """Objectives need not classify, so an image is predicted by its nearest other."""
        unit = F.normalize(
            self.crew.call(self.name, "embed", batch.images, self.member.views[:1]).flat()
        )
        nearest = (unit @ unit.T).fill_diagonal_(-2).argmax(1)
        self.journal.predictions(batch.labels, batch.labels[nearest], loss)
