"""What this machine can compute on, and how to use it well."""

import copy
import ctypes
import platform
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ..errors import MetaDeltaError
from .hardware import Precision, usable_cores

T = TypeVar("T")
M = TypeVar("M", bound=nn.Module)

# Only torch's own CUDA allocator has an error class for it. These are the messages of the CPU's
# allocator, oneDNN, the CUDA runtime and mps, cuBLAS and cuSOLVER, and cuDNN.
_OUT_OF_MEMORY = re.compile(
    r"can't allocate|a primitive$|out of memory|_ALLOC_FAILED|CUBLAS_STATUS_NOT_INITIALIZED"
    r"|_ALLOCATION_FAILED|unable to find an engine|Unable to find a valid cuDNN algorithm"
)
_GPU_ERROR = re.compile(r"CUDA (driver )?error|CUDA out of memory|cuDNN error|cusolver error")

# What is wrong with each GPU that this process has tried; empty for one that works.
gpu_faults: dict[str, str] = {}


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


def visible_gpus() -> list[str]:
    """With a driver that is too old for torch, cards are counted although none can be used."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [f"cuda:{index}" for index in range(count)]


def find_devices(wanted: Sequence[str] = ()) -> list[str]:
    """Check names such as "cpu", "cuda:1", "1" or "mps". None means every GPU, or else the CPU.

    A GPU that cannot compute is left out. If that leaves none of those named, they are refused.
    """
    return list(_working_devices(wanted))


def first_device(wanted: Sequence[str] = ()) -> str:
    return next(_working_devices(wanted))


def _working_devices(wanted: Sequence[str]) -> Iterator[str]:
    """Cards are tried one at a time, since trying one takes some of its memory for good."""
    names, found = list(dict.fromkeys(map(_known_device, wanted))) or visible_gpus(), False
    for name in names:
        if name.startswith("cuda") and name not in gpu_faults:
            _try_gpu(name)
        if not gpu_faults.get(name):
            found = True
            yield name
    if wanted and not found:
        faults = " ".join(gpu_faults[name] for name in names)
        raise MetaDeltaError(f"{faults} Choose another device, such as cpu.")
    if not found:
        yield "cpu"


def _known_device(name: str) -> str:
    name = name.strip().lower()
    device = {"cuda": "cuda:0"}.get(name, f"cuda:{name}" if name.isdigit() else name)
    if device == "cpu":
        return device
    present = ["cpu", *visible_gpus(), *(["mps"] if torch.backends.mps.is_available() else [])]
    if device in present:
        return device
    message = f"There is no device {name!r} here. Choose from {', '.join(present)}."
    if torch.cuda.device_count() and not torch.cuda.is_available():
        message += f" To use a GPU, update NVIDIA's driver for CUDA {torch.version.cuda}."
    raise MetaDeltaError(message)


def _try_gpu(name: str) -> None:
    gpu_faults[name] = ""
    try:
        ones = torch.ones(8, 8, device=name)
        (ones @ ones).sum().item()
    except Exception as error:  # Starting CUDA raises several kinds.
        leave_out_gpu(name, error)
    else:
        set_gpu_arithmetic()


def leave_out_gpu(name: str, error: BaseException) -> None:
    """Keep this process off a card from here on."""
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    gpu_faults[name] = f"The GPU {name} cannot be used: {cause}."
    if "no kernel image" in cause:
        gpu_faults[name] += " Install a build of torch that supports this card."
    warnings.warn(gpu_faults[name], stacklevel=2)


def is_gpu_error(error: BaseException) -> bool:
    """Whether CUDA reported it, so that the same work may succeed on another card."""
    return bool(_GPU_ERROR.search(str(error)))


def set_gpu_arithmetic() -> None:
    """Make float32 convolutions exact, in place of TF32, and the same from run to run."""
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True


def decoding_device(device: torch.device | str) -> torch.device:
    """Where a device's features are kept and decoded. mps lacks float64, and shares memory."""
    device = torch.device(device)
    return device if device.type == "cuda" else torch.device("cpu")


def free_gpu_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator for a while, and leave the user's random numbers as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def number_type(device: torch.device, precision: Precision) -> torch.dtype:
    """For "auto", the fastest type that the device computes natively.

    Training, and whatever in an int8 encoder is no linear layer, is in float32.
    """
    if precision == "int8":
        return torch.float32
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    if device.type == "mps":
        return torch.float32
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return torch.bfloat16 if native and native() else torch.float32


def mixed_precision(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    enabled = dtype != torch.float32
    return torch.autocast(device.type, dtype if enabled else None, enabled=enabled)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to a device. From pinned memory, that does not wait for the work queued on a card."""
    if device.type == "cuda" and tensor.is_cpu:
        # Pinning keeps the strides, so it refuses an expanded tensor.
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def upload(images: Tensor, device: torch.device) -> Tensor:
    """Images travel as uint8, a quarter of their size as floats."""
    return channels_last(send(images, device))


def download(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Copy tensors of one type to the CPU, and wait for their device only once."""
    if all(tensor.is_cpu for tensor in tensors):
        return list(tensors)
    joined = torch.cat([tensor.flatten() for tensor in tensors]).cpu()
    parts = joined.split([tensor.numel() for tensor in tensors])
    # A view is pickled with the whole of its storage.
    return [part.view(tensor.shape).clone() for part, tensor in zip(parts, tensors, strict=True)]


def resident_copy(module: M, device: torch.device) -> M:
    """A copy on the device, from which more can be made without an upload. A CPU needs none."""
    return module if device.type == "cpu" else copy.deepcopy(module).to(device)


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
    kinds = (torch.cuda.OutOfMemoryError, MemoryError)
    return isinstance(error, kinds) or bool(_OUT_OF_MEMORY.search(str(error)))
