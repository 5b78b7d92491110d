"""Simulated GPUs: tensors that live on the CPU, but bear a device's name and keep its rules.

They show that every tensor is on the right device, and how often the host would wait for a card.
They show neither speed nor 16-bit rounding: all arithmetic is the CPU's, in float32.
"""

import json
import os
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

CPU = torch.device("cpu")

# On a card these wait for it: the host needs a value, the size of the result, or an error code.
WAITING = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"),
    *("nonzero", "argwhere", "unique", "unique_consecutive", "bincount", "masked_select"),
    *("linalg_cholesky", "cholesky_inverse", "cholesky_solve", "linalg_inv", "linalg_solve"),
    *("linalg_svd", "linalg_eigh", "svd_lowrank"),
}
# These read no element, so their tensors may be anywhere.
HARMLESS = {
    *("__set__", "__len__", "dim", "size", "numel", "is_floating_point", "is_complex", "stride"),
    *("_has_compatible_shallow_copy_type", "_parse_to", "requires_grad_", "register_hook"),
}


@dataclass
class Cards:
    """`with Cards(4, broken=2).installed():` gives this process four cards, like T4s."""

    count: int = 1
    broken: int | None = None  # Every operation on this card fails.
    short: int | None = None  # This card has no room for a tensor of more than `short_bytes`.
    short_bytes: int = 2**20
    gigabytes: int = 16
    old_driver: bool = False
    mps: bool = False

    def __post_init__(self):
        self.counts = Counter()

    def environment(self):
        """With these variables, a Python process and all that it starts have these cards."""
        path = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        return {"SIMULATED_CARDS": json.dumps(asdict(self)), "PYTHONPATH": os.pathsep.join(path)}

    @contextmanager
    def installed(self):
        memory = self.gigabytes * 2**30
        run, reduce = threading.Thread.run, Tensor.__reduce_ex__
        group = torch._C._group_tensors_by_device_and_dtype

        def name_of(device=0):
            if self.old_driver:
                raise RuntimeError("The NVIDIA driver on your system is too old")
            return "Simulated card"

        def run_with_cards(thread):  # Torch's modes belong to one thread.
            with _Rules(self):
                run(thread)

        def reduce_on_host(tensor, protocol):
            assert tensor.is_cpu, "A pickled GPU tensor needs that GPU wherever it is opened."
            return reduce(tensor, protocol)

        def group_by_card(lists, with_indices=False):
            groups = group(lists, with_indices).items()
            return {(own[0][0][0].device, dtype): own for (_, dtype), own in groups}

        cuda = {
            "is_available": lambda: self.count > 0 and not self.old_driver,
            "device_count": lambda: self.count,
            "current_device": lambda: 0,
            "set_device": lambda device: None,
            "synchronize": lambda device=None: self.counts.update(["synchronisations"]),
            "get_device_name": name_of,
            "get_device_capability": lambda device=0: (7, 5),
            "get_device_properties": lambda device=0: SimpleNamespace(total_memory=memory),
            "mem_get_info": lambda device=0: (memory, memory),
            "is_bf16_supported": lambda *_, **__: True,
            "is_current_stream_capturing": lambda: False,
        }
        with ExitStack() as stack:
            for change in (
                patch.multiple(torch.cuda, **cuda),
                patch.object(torch.backends.mps, "is_available", cache(lambda: self.mps)),
                patch.object(torch.accelerator, "is_available", lambda: False),
                patch.object(torch._C, "_group_tensors_by_device_and_dtype", group_by_card),
                patch.object(Tensor, "__reduce_ex__", reduce_on_host),
                patch.object(threading.Thread, "run", run_with_cards),
                _Rules(self),
            ):
                stack.enter_context(change)
            yield self

    @contextmanager
    def counting(self):
        """Yield the counts of this thread's launches, and of all copies and synchronisations.

        A launch is one of torch's operations that is not a view. A copy goes between devices.
        """
        self.counts = Counter()
        with _Launches(self.counts):
            yield self.counts
        self.counts = Counter()


_now = threading.local()  # Its `on_card` says whether a card's operation is running.


def _home(tensor):
    """The tag is on the storage, so views share it."""
    return getattr(tensor.untyped_storage(), "simulated_device", CPU)


def _tensors(value):
    if isinstance(value, Tensor):
        return [value]
    return [t for each in value for t in _tensors(each)] if isinstance(value, list | tuple) else []


def _named(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    return torch.device(device.type, device.index or 0) if device.type in ("cuda", "mps") else CPU


class _Launches(TorchDispatchMode):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if getattr(_now, "on_card", False) and not operation.is_view:
            self.counts["launches"] += 1
        return operation(*args, **kwargs or {})


class _Rules(TorchFunctionMode):
    def __init__(self, cards):
        super().__init__()
        self.cards = cards

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name in HARMLESS:
            return function(*args, **kwargs)
        if name == "__get__":
            return self._property(function, args[0])
        if name in ("to", "cpu", "cuda"):
            return self._move(name, args[0], args[1:], kwargs)
        if name == "pin_memory":
            if not self.cards.count or _home(args[0]) != CPU:
                raise RuntimeError("Only CUDA pins memory, and only the host's.")
            return args[0].clone()
        if kwargs.get("device") is not None and (device := _named(kwargs["device"])) != CPU:
            if name in ("tensor", "as_tensor"):
                return self._move("to", function(*args, **kwargs | {"device": CPU}), [device], {})
            return self._run(device, function, args, kwargs | {"device": CPU})
        tensors = _tensors([args, list(kwargs.values())])
        if not (devices := set(map(_home, tensors)) - {CPU}):
            return function(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {devices.pop()} device type tensor to numpy.")
        if name in ("__getitem__", "__setitem__", "copy_"):
            return self._index_or_copy(function, args, kwargs)
        self._require_one_device(name, tensors)
        if name == "new_tensor":
            self._count_copy(waits=True)
        if name in WAITING or (name == "where" and len(args) == 1):
            self.cards.counts["synchronisations"] += 1
        return self._run(devices.pop(), function, args, kwargs)

    def _property(self, getter, tensor):
        name = getter.__self__.__name__ if hasattr(getter.__self__, "__name__") else ""
        if name not in ("device", "is_cpu", "is_cuda", "is_mps", "grad") or _home(tensor) == CPU:
            return getter(tensor)
        if name == "grad":
            return self._tagged(getter(tensor), _home(tensor))
        return _home(tensor) if name == "device" else name == f"is_{_home(tensor).type}"

    def _move(self, name, tensor, args, kwargs):
        source, dtype = _home(tensor), kwargs.get("dtype")
        target = {"to": kwargs.get("device") or source, "cpu": CPU, "cuda": "cuda"}[name]
        flags = [each for each in args if isinstance(each, bool)]
        for each in args:
            if isinstance(each, Tensor):
                target, dtype = _home(each), each.dtype
            elif isinstance(each, torch.dtype):
                dtype = each
            elif each is not None and not isinstance(each, bool):
                target = each
        target = _named(target)
        if target != source:
            is_queued = kwargs.get("non_blocking", any(flags[:1])) or CPU not in (source, target)
            self._count_copy(waits=not is_queued)
            self._require_working(source)
            self.cards.counts["uploaded_bytes"] += tensor.nbytes if source == CPU else 0
        options = {
            "dtype": dtype or tensor.dtype,
            "copy": target != source or kwargs.get("copy", False),
            "memory_format": kwargs.get("memory_format", torch.preserve_format),
        }
        return self._run(target, tensor.to, [], options)

    def _index_or_copy(self, function, args, kwargs):
        name, (tensor, key, *value) = function.__name__, args
        device, keys = _home(tensor), key if isinstance(key, tuple) else (key,)
        if name == "copy_":
            keys, value = (), [key]
        indices = [torch.as_tensor(k) for k in keys if isinstance(k, Tensor | np.ndarray | list)]
        for index in indices:
            if _home(index) not in (CPU, device):
                raise RuntimeError("indices should be either on cpu or on the same device")
            if _home(index) != device and index.dim():
                self._count_copy(waits=True)
            elif device != CPU and index.dtype == torch.bool:
                self.cards.counts["synchronisations"] += 1
        if indices:
            self._require_one_device(name, [tensor, *_tensors(value)])
        elif any(_home(each) != device for each in _tensors(value)):
            self._count_copy(waits=True)
        return self._run(device, function, args, kwargs)

    def _run(self, device, function, args, kwargs):
        if device == CPU:
            return function(*args, **kwargs)
        self._require_working(device)
        if kwargs.get("generator"):
            raise RuntimeError(f"Expected a '{device.type}' generator but found 'cpu'")
        _now.on_card = True
        try:
            return self._tagged(function(*args, **kwargs), device)
        finally:
            _now.on_card = False

    def _tagged(self, result, device):
        for tensor in _tensors(result):
            if device.type == "mps" and tensor.dtype == torch.float64:
                raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
            if device.index == self.cards.short and tensor.nbytes > self.cards.short_bytes:
                raise torch.cuda.OutOfMemoryError("CUDA out of memory.")
            tensor.untyped_storage().simulated_device = device
        return result

    def _count_copy(self, waits):
        self.cards.counts.update(copies=1, synchronisations=int(waits))

    def _require_working(self, device):
        if device.type == "cuda" and device.index >= self.cards.count:
            raise RuntimeError("CUDA error: invalid device ordinal")
        if device.type == "cuda" and device.index == self.cards.broken:
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")

    @staticmethod
    def _require_one_device(name, tensors):
        """A single number on the CPU may join any operation."""
        devices = {str(_home(each)) for each in tensors if each.dim() or _home(each) != CPU}
        if len(devices) > 1:
            raise RuntimeError(f"Expected all tensors on the same device in {name}: {devices}")
