"""Scoring features on the validation tasks, and the workers' learning curves."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ..config import DecoderConfig
from ..data.pool import ValidationSet
from ..ensemble import is_clear_gain, task_accuracies
from ..features import Features
from .run_log import RunLog
from .workers.pool import WorkerPool


@dataclass
class Validator:
    """Each worker embeds and decodes the validation set itself, on its own device."""

    data: ValidationSet
    decoder: DecoderConfig
    balanced: bool
    pool: WorkerPool
    run_log: RunLog
    _curves: dict[str, list[dict[str, object]]] = field(default_factory=lambda: defaultdict(list))

    def accuracies(self, name: str, features: Features) -> np.ndarray:
        """The accuracy on each task, of these features of the validation images."""
        tasks = self.data.tasks
        answers: list[Tensor] = self.pool.call(
            name, "decode", features, tasks, self.decoder, self.balanced
        )
        truth = torch.from_numpy(np.concatenate([task.query_labels for task in tasks]))
        self.run_log.predictions(truth, torch.cat([answer.argmax(1) for answer in answers]))
        return task_accuracies(answers, tasks)

    def is_clear_gain(self, new: np.ndarray, old: np.ndarray) -> bool:
        return is_clear_gain(new, old, self.data.datasets)

    def record(
        self, name: str, batches: int, accuracies: np.ndarray, loss: float | None, kept: bool
    ) -> None:
        """Add a point to a worker's learning curve."""
        point = {"batches": batches, "accuracy": float(accuracies.mean())}
        self._curves[name].append(point | {"loss": loss, "kept": kept})
        best = {"accuracy": point["accuracy"], "checkpoint": batches} if kept else {}
        self.run_log.worker(name, curve=self._curves[name], batches=batches, **best)
