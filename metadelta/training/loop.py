"""The one training loop."""

import math
import time
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from ..config import Precision, Training, View
from ..data.pixels import to_floats
from ..data.pool import Batch
from ..devices import ShrinkingBatch, mixed_precision, number_type, upload
from ..encoders import Encoder
from ..plugins import resolve
from .augment import augment
from .objectives import OBJECTIVES, Objective

_FEWEST_STEPS = 200
_WARM_UP_SHARE = 0.1


class Trainer:
    """Trains an encoder in place, a batch a call, over a schedule of `batches` batches.

    Only `modules` learn; by default they are the stages that the settings name. Pretrained layers
    should not `update_statistics`: on unfamiliar images, new batch-norm statistics wreck their
    features faster than a short training can mend them.
    """

    def __init__(
        self,
        encoder: Encoder,
        settings: Training,
        *,
        view: View,
        classes: int,
        batches: int,
        device: torch.device,
        precision: Precision,
        seed: int,
        modules: Sequence[nn.Module] | None = None,
        update_statistics: bool = True,
        objective: Objective | None = None,
    ) -> None:
        self._encoder = encoder.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._settings, self._view = settings, view
        self._batches, self._done = batches, 0
        self._accumulate = max(1, min(settings.accumulate, batches // _FEWEST_STEPS))
        self._device, self._dtype = device, number_type(device, precision)
        self._random = torch.Generator().manual_seed(seed)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._dtype == torch.float16)
        self._chunk: ShrinkingBatch | None = None

        modules = encoder.last_stages(settings.stages) if modules is None else modules
        encoder.eval().requires_grad_(False)
        with torch.no_grad():
            width = encoder(torch.zeros(1, 3, 32, 32, device=device), view)["final"].shape[1]
        for module in modules:
            module.training = update_statistics
        weights = [p.requires_grad_() for module in modules for p in module.parameters(False)]
        if objective is None:
            objective = resolve("objective", settings.objective, OBJECTIVES)(
                width, classes, settings
            )
        self._objective = objective.to(device)
        heads = list(self._objective.parameters())
        self._parameters = weights + heads
        self._rates = (settings.learning_rate, settings.head_learning_rate)
        self._optimiser = torch.optim.Adam([{"params": weights}, {"params": heads}])

    def step(self, batch: Batch) -> float:
        """Learn from one batch of uint8 images, and return its loss."""
        images = to_floats(upload(batch.images, self._device))
        images = augment(images, self._settings.augmentation, self._random)
        images, targets = self._objective.prepare(
            images, batch.labels.to(self._device), self._random
        )
        images = images.contiguous(memory_format=torch.channels_last)
        self._chunk = self._chunk or ShrinkingBatch(len(images))
        loss = self._chunk.run(lambda size: self._backward(images, targets, size))
        self._done += 1
        if self._done % self._accumulate == 0:
            self._update()
        return loss

    def run(self, batches: Iterator[Batch], seconds: float = math.inf) -> None:
        """Take all the steps. If time is short the schedule shrinks, so that it still runs out."""
        start, planned = time.monotonic(), self._batches
        while self._done < self._batches:
            self.step(next(batches))
            if self._done > 1:
                self._batches = int(min(planned, self._done * seconds / (time.monotonic() - start)))

    def _backward(self, images: Tensor, targets: Tensor, chunk_size: int) -> float:
        total = torch.zeros((), device=self._device)
        try:
            for chunk, wanted in zip(
                images.split(chunk_size), targets.split(chunk_size), strict=True
            ):
                with mixed_precision(self._device, self._dtype):
                    features = self._encoder(chunk, self._view)["final"]
                loss = self._objective(features, wanted) * len(chunk) / len(images)
                self._scaler.scale(loss / self._accumulate).backward()
                total += loss.detach()
        except torch.cuda.OutOfMemoryError:
            self._optimiser.zero_grad()  # The retry must not count part of this batch twice.
            raise
        return total.item()

    def _update(self) -> None:
        factor = rate_factor(self._settings.schedule, (self._done - 0.5) / self._batches)
        for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * factor
        self._scaler.unscale_(self._optimiser)
        nn.utils.clip_grad_norm_(self._parameters, self._settings.clip)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()


def rate_factor(schedule: str, progress: float) -> float:
    """The share of the full learning rate, `progress` of the way through training."""
    if schedule == "constant":
        return 1.0
    if progress < _WARM_UP_SHARE:
        return progress / _WARM_UP_SHARE
    return (1 + math.cos(math.pi * (progress - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE))) / 2
