"""The fast path from uint8 images to features."""

import copy
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from ..config import Precision, View
from ..features import Features
from ..system.devices import (
    ShrinkingBatch,
    mixed_precision,
    number_type,
    reuse_freed_memory,
    thread_limit,
    upload,
)
from ..system.hardware import usable_cores
from .encoder import Encoder
from .folding import folded_copy
from .int8 import quantise, uses_int8

T = TypeVar("T")

# These are for images of 224 px. Smaller ones go in larger batches, up to a point. On a CPU, a
# larger batch would make maps of over 32 MB, whose memory glibc does not reuse.
_BATCH_SIZES = {"cpu": 6, "mps": 32}
_GPU_BYTES_PER_IMAGE, _GPU_BATCH_RANGE = 128 * 2**20, (16, 512)  # A card is shared by workers.
_MAX_GROWTH = 16
_VECTORS_AT_ONCE = 1024


def usual_batch_size(device: torch.device) -> int:
    """How many images of 224 px an encoder takes at once."""
    if device.type != "cuda":
        return _BATCH_SIZES[device.type]
    least, most = _GPU_BATCH_RANGE
    fitting = torch.cuda.get_device_properties(device).total_memory // _GPU_BYTES_PER_IMAGE
    return min(most, max(least, fitting // least * least))


class FrozenEncoder:
    """A copy of an encoder as it is now, laid out for speed on one device."""

    def __init__(self, encoder: Encoder, device: str | torch.device, precision: Precision) -> None:
        self._device = torch.device(device)
        # A vector's numbers can be of any size, and need all their digits.
        precision = "float32" if encoder.inputs else precision
        dtype = number_type(self._device, precision)
        if self._device.type == "cpu":
            self._encoder = folded_copy(encoder)
        else:
            self._encoder = copy.deepcopy(encoder).eval().requires_grad_(False)
        self._encoder.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # On a CPU, autocast's conversions cost more than they save. On a GPU they are cheap, and
        # keep float16 from overflowing.
        self._autocast = dtype if self._device.type != "cpu" else torch.float32
        if self._device.type == "cpu":
            self._encoder.to(dtype)
            reuse_freed_memory()
        if self._device.type == "cpu" and dtype == torch.bfloat16:
            for module in self._encoder.modules():
                # timm's plain attention uses the bfloat16 instructions; torch's fused one is
                # half as fast.
                if hasattr(module, "fused_attn"):
                    module.fused_attn = False  # type: ignore[assignment]
        if uses_int8(self._device, precision):
            quantise(self._encoder)
        self._batch, self._threads = ShrinkingBatch(), usable_cores()

    def batch_size(self, image_side: int, views: tuple[View, ...]) -> int:
        if self._encoder.inputs:
            return _VECTORS_AT_ONCE
        side = max(self._encoder.input_side(view, image_side) for view in views)
        return max(1, int(usual_batch_size(self._device) * min(_MAX_GROWTH, (224 / side) ** 2)))

    def timing_batch_size(self, image_side: int, view: View) -> int:
        """The fewest images that show the speed. A CPU is as fast on a part of a batch."""
        size = self.batch_size(image_side, (view,))
        return max(1, size // 2) if self._device.type == "cpu" else size

    def __call__(self, images: Tensor, views: tuple[View, ...]) -> Features:
        """The features of uint8 images, of shape (images, 3, side, side), on the CPU."""
        return self.on_device(images, views).to("cpu")

    def on_device(self, images: Tensor, views: tuple[View, ...]) -> Features:
        """The same features, left on the device without waiting for it."""
        parts = self._in_batches(lambda batch: self._encoder.features(batch, views), images, views)
        return Features.stack(parts)

    def trunk(self, images: Tensor, view: View) -> Tensor:
        """The activations that the encoder's tail reads. They stay on the device."""
        return torch.cat(self._in_batches(lambda x: self._encoder.trunk(x, view), images, (view,)))

    @torch.no_grad()
    def tail(self, activations: Tensor) -> Tensor:
        """The tail's features of what `trunk` gave."""
        assert self._encoder.tail
        with mixed_precision(self._device, self._autocast):
            return self._encoder.tail(activations)

    def with_trunk(
        self, images: Tensor, views: tuple[View, ...], dtype: torch.dtype
    ) -> tuple[Features, Tensor]:
        """The features, and from the same pass the first view's activations as `dtype`."""

        def both(batch: Tensor) -> tuple[Features, Tensor]:
            assert self._encoder.tail
            with self._encoder.tail.tapping(self._encoder.network) as tapped:
                features = self._encoder.features(batch, views)
            return features, tapped[0].to(dtype)

        features, activations = zip(*self._in_batches(both, images, views), strict=True)
        return Features.stack(features).to("cpu"), torch.cat(activations)

    @torch.no_grad()
    def _in_batches(
        self, work: Callable[[Tensor], T], images: Tensor, views: tuple[View, ...]
    ) -> list[T]:
        def run(batch_size: int) -> list[T]:
            with mixed_precision(self._device, self._autocast):
                return [work(upload(batch, self._device)) for batch in images.split(batch_size)]

        # torch starts a thread for each of the machine's cores, whatever a container may use.
        with thread_limit(self._threads):
            return self._batch.run(run, self.batch_size(images.shape[-1], views))
