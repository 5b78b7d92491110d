"""The versions and hardware behind a run."""

import platform
from typing import Any

import numpy
import psutil
import timm
import torch

from .. import __version__
from .devices import gpu_faults, visible_gpus
from .hardware import usable_cores


def provenance() -> dict[str, Any]:
    libraries = {library.__name__: str(library.__version__) for library in (torch, timm, numpy)}
    return {
        "versions": {"metadelta": __version__, "python": platform.python_version(), **libraries},
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "instructions": torch.backends.cpu.get_cpu_capability(),
            "cores": usable_cores(),
            "memory_gigabytes": round(psutil.virtual_memory().total / 2**30, 1),
            "gpus": list(map(_gpu_name, visible_gpus())),
            **_gpu_settings(),
        },
    }


def _gpu_name(device: str) -> str:
    try:
        return gpu_faults.get(device) or torch.cuda.get_device_name(device)
    except (RuntimeError, torch.cuda.DeferredCudaCallError):
        return f"The GPU {device} does not answer."


def _gpu_settings() -> dict[str, Any]:
    """What decides a card's rounding, if this process has computed on one."""
    if all(gpu_faults.values()):
        return {}
    cudnn = torch.backends.cudnn
    return {
        "cuda": torch.version.cuda,
        "tf32": cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32,
        "deterministic_convolutions": cudnn.deterministic and not cudnn.benchmark,
    }
