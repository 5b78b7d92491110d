"""Cached activations of a frozen trunk, on which its tail is tuned."""

import math

import torch
from torch import Tensor

from ..config import Precision, Training, View, Views
from ..encoders import Encoder, FrozenEncoder
from ..features import Features
from ..system.devices import channels_last, free_gpu_memory, mixed_precision, number_type, upload
from ..system.memory import total_memory

_STORED_TYPE = torch.bfloat16  # It has float32's range, which transformers' activations need.
_MAX_REPLAYED = 8192
# Each set may take this share of its device's memory. On a CPU it is a share of the total, not of
# what is free, so that a run repeats.
_MEMORY_SHARE, _MAX_CPU_BYTES = 0.03, 2**30


class ActivationCache:
    """Spares a tail's training most passes through the trunk.

    It keeps the activations of named sets of images, such as the validation set, and a replay
    buffer of augmented training images. Each of these takes at most `max_bytes`.
    """

    def __init__(
        self,
        encoder: Encoder,
        settings: Training,
        view: View,
        device: torch.device,
        precision: Precision,
        max_bytes: int | None = None,
    ) -> None:
        assert encoder.tail
        self.frozen = FrozenEncoder(encoder, device, precision)
        self.tail = encoder.tail.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._settings, self._view, self._max_bytes = settings, view, max_bytes or _room(device)
        self._device, self._dtype = device, number_type(device, precision)
        self._rows_at_once = self.frozen.batch_size(view.size or 224, (view,))
        self._sets: dict[str, Tensor] = {}
        self._replay: tuple[Tensor, Tensor] | None = None  # Activations and their targets.
        self._added = 0

    @property
    def new_per_batch(self) -> int:
        """How many of a batch's images go through the trunk."""
        return math.ceil(self._settings.classes * self._settings.images / self._settings.reuse)

    def has(self, name: str) -> bool:
        return name in self._sets

    def embed(self, images: Tensor, views: Views, name: str) -> Features:
        """Return the frozen features, and keep the first view's activations if there is room."""
        if not name or len(images) * self._trunk(images[:1]).nbytes > self._max_bytes:
            return self.frozen(images, views)
        features, self._sets[name] = self.frozen.with_trunk(images, views, _STORED_TYPE)
        return features

    def of(self, images: Tensor, name: str, rows: Tensor) -> Tensor:
        """The activations of some rows of a named set, which are computed if they were not kept."""
        if self.has(name):
            return self._sets[name][upload(rows, self._device)]
        return self._trunk(images[rows])

    @torch.no_grad()
    def tuned(self, images: Tensor, name: str = "", rows: Tensor | None = None) -> Tensor:
        """The tail's present features, of shape (rows, width), of a named set of images."""
        parts = (torch.arange(len(images)) if rows is None else rows).split(self._rows_at_once)
        with mixed_precision(self._device, self._dtype):
            inputs = (channels_last(self.of(images, name, part).float()) for part in parts)
            return torch.cat([self.tail(activations) for activations in inputs])

    def add(self, activations: Tensor, targets: Tensor) -> None:
        """Put rows into the replay buffer, in place of the oldest once it is full."""
        if self._replay is None:
            batch = self._settings.classes * self._settings.images
            size = max(len(targets), batch, self._max_bytes // activations[0].nbytes)
            size = min(size, _MAX_REPLAYED)
            self._replay = (
                activations.new_empty(size, *activations.shape[1:]),
                targets.new_empty(size, *targets.shape[1:]),
            )
        size = len(self._replay[0])
        rows = torch.arange(self._added, self._added + len(targets), device=self._device) % size
        self._replay[0][rows], self._replay[1][rows] = activations, targets
        self._added += len(targets)

    def batch(
        self, images: Tensor, targets: Tensor, random: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """A training batch: these new images' activations, filled up from the replay buffer."""
        activations, settings = self._trunk(images), self._settings
        if settings.reuse > 1:
            self.add(activations, targets)
            assert self._replay
            filled = min(self._added, len(self._replay[0]))
            rows = torch.randint(filled, (len(targets) * (settings.reuse - 1),), generator=random)
            old = [part[upload(rows, self._device)] for part in self._replay]
            activations, targets = torch.cat([activations, old[0]]), torch.cat([targets, old[1]])
        if settings.tokens and activations.dim() == 3:
            activations = self._some_tokens(activations, settings.tokens, random)
        return channels_last(activations.float()), targets

    def _trunk(self, images: Tensor) -> Tensor:
        return self.frozen.trunk(images, self._view).to(_STORED_TYPE)

    def _some_tokens(self, tokens: Tensor, count: int, random: torch.Generator) -> Tensor:
        """Patch dropout (Liu et al. 2023): a step costs less, and a replayed image looks new."""
        prefix, (images, length, _) = self.tail.prefix_tokens, tokens.shape
        order = torch.rand(images, length, generator=random)
        order[:, :prefix] = torch.arange(-prefix, 0)
        kept = upload(order.argsort(1)[:, : prefix + count], self._device)
        return tokens.take_along_dim(kept[..., None], dim=1)


def _room(device: torch.device) -> int:
    if device.type == "cuda":
        return int(free_gpu_memory(device) * _MEMORY_SHARE)
    return int(min(_MAX_CPU_BYTES, total_memory() * _MEMORY_SHARE))
