"""Timing a piece of work on made-up images."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

from ..config import View
from ..encoders import FrozenEncoder

_TIMING_SECONDS = 0.7
_MOST_TIMINGS = 8


def noise(count: int, size: int) -> Tensor:
    random = torch.Generator().manual_seed(0)
    return torch.randint(256, (count, 3, size, size), dtype=torch.uint8, generator=random)


def seconds(work: Callable[[], object]) -> float:
    """Time work, repeating it if it is brief. The first try pays for one-off set-up."""
    timings: list[float] = []
    while sum(timings) < _TIMING_SECONDS and len(timings) < _MOST_TIMINGS:
        start = time.perf_counter()
        work()
        timings.append(time.perf_counter() - start)
    return statistics.median(timings[1:] or timings)


def time_embedding(encoder: FrozenEncoder, image_size: int, view: View) -> float:
    """Return the seconds an image."""
    images = noise(encoder.batch_size(image_size, (view,)), image_size)
    return seconds(lambda: encoder(images, (view,))) / len(images)
