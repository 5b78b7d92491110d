"""Timing a piece of work on made-up data."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..config import View
from ..decoders import Decoder
from ..encoders import FrozenEncoder
from ..features import Features

_TIMING_SECONDS = 0.4
_MAX_TIMINGS = 8


def noise(count: int, size: int) -> Tensor:
    random = torch.Generator().manual_seed(0)
    return torch.randint(256, (count, 3, size, size), dtype=torch.uint8, generator=random)


def seconds(work: Callable[[], object]) -> float:
    """Time work twice, or more often if it is brief. The first try pays for one-off set-up."""
    timings: list[float] = []
    while len(timings) < 2 or (sum(timings) < _TIMING_SECONDS and len(timings) < _MAX_TIMINGS):
        start = time.perf_counter()
        work()
        timings.append(time.perf_counter() - start)
    return statistics.median_low(timings[1:])


def time_embedding(encoder: FrozenEncoder, image_size: int, view: View) -> float:
    """Return the seconds for one image."""
    images = noise(encoder.timing_batch_size(image_size, view), image_size)
    return seconds(lambda: encoder(images, (view,))) / len(images)


def time_decoding(decoder: Decoder, widths: Sequence[int], images: int, device: str) -> float:
    """Return the seconds for one task of so many images, with feature blocks of these widths."""
    images, random = max(8, images), torch.Generator().manual_seed(0)
    cached = Features.of(*(torch.randn(images, width, generator=random) for width in widths))
    shown = images // 3
    labels = torch.arange(shown, device=device) % max(2, images // 30)

    def decode() -> None:
        # Gathering the rows stands in for reading them from the cache.
        features = cached[torch.arange(images)].to(device)
        decoder(features[:shown], labels, features[shown:], True).cpu()

    return seconds(decode)
