"""What this machine can compute on, and how to use it well."""

import ctypes
import platform
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..errors import MetaDeltaError
from .hardware import Precision, usable_cores

T = TypeVar("T")


def compute_threads(sharers: int = 1) -> int:
    """Threads for each of `sharers` processes that compute at once."""
    return max(1, min(torch.get_num_threads(), usable_cores() // sharers))


@contextmanager
def thread_limit(count: int) -> Iterator[None]:
    """Compute on at most so many threads for a while, and then on as many as before."""
    before = torch.get_num_threads()
    if before <= count:  # Setting the count, even to itself, empties oneDNN's caches.
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@cache
def reuse_freed_memory() -> None:
    """Left alone, glibc returns each layer's output to the kernel and faults it in again, which
    takes half of a small network's time. Let it keep up to 128 MB."""
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        mallopt(trim_threshold, 128 * 2**20)
        mallopt(mmap_threshold, 32 * 2**20)


def find_devices(wanted: Sequence[str] = ()) -> list[str]:
    """Check names such as "cpu", "cuda:1" or "1". No names means every GPU, or else the CPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    devices = []
    for name in (name.strip().lower() for name in wanted):
        device = {"cuda": "cuda:0"}.get(name, f"cuda:{name}" if name.isdigit() else name)
        if device not in ("cpu", *gpus):
            raise MetaDeltaError(
                f"There is no device {name!r} here. Choose from {', '.join(['cpu', *gpus])}."
            )
        devices.append(device)
    return list(dict.fromkeys(devices)) or gpus or ["cpu"]


def first_device(wanted: Sequence[str] = ()) -> str:
    return find_devices(wanted)[0]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator for a while, and leave the user's random numbers as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def number_type(device: torch.device, precision: Precision) -> torch.dtype:
    """For "auto", the fastest type that the device computes natively."""
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return torch.bfloat16 if native and native() else torch.float32


def mixed_precision(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    enabled = dtype != torch.float32
    return torch.autocast(device.type, dtype if enabled else None, enabled=enabled)


def upload(images: Tensor, device: torch.device) -> Tensor:
    """Images travel as uint8, a quarter of their size as floats."""
    if device.type == "cuda" and images.is_cpu:
        images = images.pin_memory().to(device, non_blocking=True)
    return channels_last(images)


def channels_last(images: Tensor) -> Tensor:
    """The layout in which convolutions are fastest. Vectors have only one."""
    return images.contiguous(memory_format=torch.channels_last) if images.dim() == 4 else images


class ShrinkingBatch:
    """Batch sizes that halve, for good, whenever the device runs out of memory."""

    def __init__(self) -> None:
        self._halvings = 0

    def size(self, usual: int) -> int:
        return max(1, usual >> self._halvings)

    def run(self, work: Callable[[int], T], usual: int) -> T:
        while True:
            try:
                return work(self.size(usual))
            except (RuntimeError, MemoryError) as error:
                if self.size(usual) == 1 or not _is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback keeps the failed attempt's tensors alive.
            self._halvings += 1
            torch.cuda.empty_cache()


def _is_out_of_memory(error: Exception) -> bool:
    """On a CPU, torch's allocator and oneDNN raise plain RuntimeErrors."""
    kinds = (torch.cuda.OutOfMemoryError, MemoryError)
    return isinstance(error, kinds) or bool(re.search("can't allocate|a primitive$", str(error)))
