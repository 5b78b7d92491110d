"""The versions and hardware behind a run."""

import platform
from typing import Any

import numpy
import psutil
import timm
import torch

from .. import __version__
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
            "gpus": [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())],
        },
    }
