"""The one training loop."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..config import Precision, Schedule, Training, View
from ..config.plugins import resolve
from ..data.batches import Batch
from ..data.pixels import to_floats
from ..encoders import Encoder
from ..encoders.weights import group, grouped
from ..system.devices import ShrinkingBatch, channels_last, mixed_precision, number_type, upload
from .activations import ActivationCache
from .augment import augment
from .objectives import OBJECTIVES, Objective
from .rounds import Rounds, train

_CPU = torch.device("cpu")
MAX_IMPRINTED = 300  # A tail's heads start from the features of so many images.

_MIN_STEPS = 200
_WARM_UP_SHARE = 0.1
_DROPS, _DROP_FACTOR = (0.3, 0.6, 0.8), 0.2  # Epochs 60, 120 and 160 of 200.


class Trainer:
    """Trains an encoder in place, over a schedule of `batches` batches.

    With a `cache`, only the encoder's tail learns, from the trunk's activations. Otherwise only
    `modules` learn; by default they are the stages that the settings name. Pretrained layers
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
        cache: ActivationCache | None = None,
    ) -> None:
        trained = cache.tail if cache else encoder
        self._encoder = trained.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._cache = cache
        if encoder.inputs:
            settings = replace(settings, rotation=0, augmentation=None)
            precision = "float32"
        self._settings, self._view = settings, view
        self.batches, self.done = batches, 0
        self._accumulate = max(1, min(settings.accumulate, batches // _MIN_STEPS))
        self._device, self._dtype = device, number_type(device, precision)
        self._random = torch.Generator().manual_seed(seed)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._dtype == torch.float16)
        self._chunk = ShrinkingBatch()

        if modules is None:
            modules = list(trained.modules()) if cache else encoder.last_stages(settings.stages)
        trained.eval().requires_grad_(False)
        with torch.no_grad():
            blank = torch.zeros(1, *encoder.input_shape(32), device=device)
            width = (cache.tuned(blank) if cache else self._features(blank)).shape[1]
        for module in modules:
            module.training = update_statistics
        weights = [p.requires_grad_() for module in modules for p in module.parameters(False)]
        if objective is None:
            objective = resolve("objective", settings.objective, OBJECTIVES)(
                width, classes, settings
            )
        self.objective = objective.to(device)
        heads = list(self.objective.parameters())
        self._parameters = weights + heads
        self._rates = (settings.learning_rate, settings.head_learning_rate)
        self._optimiser = _optimiser([{"params": weights}, {"params": heads}], settings, device)

    def learn(self, stretch: Iterable[Batch]) -> list[float]:
        """Take a step on each batch of uint8 images. Only reading the losses waits for a card."""
        return torch.stack([self._step(batch) for batch in stretch]).tolist()

    def run(
        self, batches: Iterator[Batch], seconds: float = math.inf, rounds: Rounds | None = None
    ) -> None:
        """Run the whole schedule, or one that is shrunk to end within `seconds`."""
        end = time.monotonic() + seconds
        train(self, batches, lambda: end - time.monotonic(), rounds)

    def start_from(self, sample: Batch, name: str) -> None:
        """Set the heads, and fill the replay buffer, from a set that the cache knows by name."""
        assert self._cache
        labels, order = sample.labels, torch.randperm(len(sample.labels), generator=self._random)
        few = order[:MAX_IMPRINTED]
        features = self._cache.tuned(sample.images, name, few)
        self.objective.start_from(features, upload(labels[few], self._device))
        if self._settings.reuse > 1 and self._cache.has(name):
            for rows in order.split(self._cache.new_per_batch):
                targets = self.objective.targets_of(upload(labels[rows], self._device))
                self._cache.add(self._cache.of(sample.images, name, rows), targets)

    def state(self) -> dict[str, Tensor]:
        """All that `restore` needs to carry on from this step."""
        moments = {
            f"{index}.{name}": value
            for index, part in self._optimiser.state_dict()["state"].items()
            for name, value in part.items()
        }
        progress = {"done": torch.tensor(self.done), "random": self._random.get_state()}
        return grouped(
            {
                "encoder": self._encoder.state_dict(),
                "objective": self.objective.state_dict(),
                "optimiser": moments,
                "progress": progress,
            }
        )

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._encoder.load_state_dict(group(state, "encoder"))
        self.objective.load_state_dict(group(state, "objective"))
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in group(state, "optimiser").items():
            index, name = key.split(".")
            if value.dim():  # Files are row-major, and fused steps need the weights' own layout.
                value = torch.empty_like(self._parameters[int(index)]).copy_(value)
            moments.setdefault(int(index), {})[name] = value
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        self.done = int(state["progress/done"])
        self._random.set_state(state["progress/random"])

    def _features(self, inputs: Tensor) -> Tensor:
        return self._encoder(inputs) if self._cache else self._encoder(inputs, self._view)["final"]

    def _step(self, batch: Batch) -> Tensor:
        if self._cache:
            order = torch.randperm(len(batch.labels), generator=self._random)
            batch = batch[order[: self._cache.new_per_batch]]
        images = to_floats(upload(batch.images, self._device))
        if self._settings.augmentation:
            images = augment(images, self._settings.augmentation, self._random)
        labels = upload(batch.labels, _CPU if self.objective.reads_labels else self._device)
        images, targets = self.objective.prepare(images, labels, self._random)
        targets = upload(targets, self._device)
        if self._cache:
            images, targets = self._cache.batch(images, targets, self._random)
        loss = self._chunk.run(partial(self._backward, channels_last(images), targets), len(images))
        self.done += 1
        if self.done % self._accumulate == 0:
            self._update()
        return loss

    def _backward(self, images: Tensor, targets: Tensor, chunk_size: int) -> Tensor:
        total = torch.zeros((), device=self._device)
        try:
            for chunk, wanted in zip(
                images.split(chunk_size), targets.split(chunk_size), strict=True
            ):
                with mixed_precision(self._device, self._dtype):
                    features = self._features(chunk)
                loss = self.objective(features, wanted) * len(chunk) / len(images)
                self._scaler.scale(loss / self._accumulate).backward()
                total += loss.detach()
        except (RuntimeError, MemoryError):
            self._optimiser.zero_grad()  # A retry must not count part of this batch twice.
            raise
        return total

    def _update(self) -> None:
        factor = rate_factor(self._settings.schedule, (self.done - 0.5) / self.batches)
        for part, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
            part["lr"] = rate * factor
        self._scaler.unscale_(self._optimiser)
        nn.utils.clip_grad_norm_(self._parameters, self._settings.clip)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()


def _optimiser(
    groups: list[dict[str, Any]], settings: Training, device: torch.device
) -> torch.optim.Optimizer:
    momentum, decay = settings.momentum, settings.weight_decay
    if settings.optimiser == "sgd":
        # With float16, only a fused step skips an overflow without waiting for the card.
        fused = device.type == "cuda" or None
        return torch.optim.SGD(
            groups, momentum=momentum, weight_decay=decay, nesterov=momentum > 0, fused=fused
        )
    return torch.optim.AdamW(groups, betas=(momentum, 0.999), weight_decay=decay, fused=True)


def rate_factor(schedule: Schedule, progress: float) -> float:
    """The share of the full learning rate, `progress` of the way through training."""
    if schedule == "constant":
        return 1.0
    if schedule == "steps":
        return _DROP_FACTOR ** sum(progress >= drop for drop in _DROPS)
    if progress < _WARM_UP_SHARE:
        return progress / _WARM_UP_SHARE
    return (1 + math.cos(math.pi * (progress - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE))) / 2
