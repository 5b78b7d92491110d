"""The fast path from uint8 images to features."""

import copy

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

# For images of 224 px. Smaller ones go in larger batches, up to a point.
_BATCH_SIZES = {"cpu": 8, "cuda": 128}
_MOST_GROWTH = 16
_VECTORS_AT_ONCE = 1024


class FrozenEncoder:
    """A copy of an encoder as it is now, laid out for speed on one device."""

    def __init__(self, encoder: Encoder, device: str | torch.device, precision: Precision) -> None:
        self._device = torch.device(device)
        # A vector's numbers can be of any size, and need all their digits.
        dtype = number_type(self._device, "float32" if encoder.inputs else precision)
        self._encoder = copy.deepcopy(encoder).eval().requires_grad_(False)
        self._encoder.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # On a CPU, autocast's conversions cost more than they save. On a GPU they are cheap, and
        # keep float16 from overflowing.
        self._autocast = dtype if self._device.type == "cuda" else torch.float32
        if self._device.type == "cpu":
            self._encoder.to(dtype)
            reuse_freed_memory()
        if self._device.type == "cpu" and dtype == torch.bfloat16:
            for module in self._encoder.modules():
                # timm's plain attention uses the bfloat16 instructions; torch's fused one is
                # half as fast.
                if hasattr(module, "fused_attn"):
                    module.fused_attn = False  # type: ignore[assignment]
        self._batch, self._threads = ShrinkingBatch(), usable_cores()

    def batch_size(self, image_side: int, views: tuple[View, ...]) -> int:
        if self._encoder.inputs:
            return _VECTORS_AT_ONCE
        side = max(self._encoder.input_side(view, image_side) for view in views)
        return max(1, int(_BATCH_SIZES[self._device.type] * min(_MOST_GROWTH, (224 / side) ** 2)))

    @torch.no_grad()
    def __call__(self, images: Tensor, views: tuple[View, ...]) -> Features:
        def embed(batch_size: int) -> Features:
            batches = (upload(batch, self._device) for batch in images.split(batch_size))
            with mixed_precision(self._device, self._autocast):
                return Features.stack([self._encoder.features(batch, views) for batch in batches])

        # torch starts a thread for each of the machine's cores, whatever a container may use.
        with thread_limit(self._threads):
            return self._batch.run(embed, self.batch_size(images.shape[-1], views)).to("cpu")
