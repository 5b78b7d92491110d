"""Tiny encoders and a decoder that break on cue, for the soak benchmark and the tests.

A run finds its cues in `faults.json`, in the current folder: {"a": [kind, phase, times], ...}.
With `times` null, the fault comes every time.
"""

import json
import os
import signal
import sys
import time
import traceback
from functools import partial
from itertools import count
from pathlib import Path
from types import CodeType
from typing import Any

import torch
from torch import Tensor, nn

from metadelta.decoders.kernel import self_training
from metadelta.features import Features
from metadelta.runtime.workers.worker import serve

CUES = "faults.json"
FULL_DISK_BYTES = 2**18  # The largest file that a full disk takes.
_BATCHES_BEFORE_A_FAULT = 6
_GREED_BYTES = 100 * 2**20  # For each image of a batch.


class Flaky(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.batches = name, 0
        self.layers = nn.Sequential(nn.Conv2d(3, 16, 5), nn.ReLU(), nn.AdaptiveAvgPool2d(4))
        # Makes the weights larger than any other file of a run, so a full disk stops only them.
        self.register_buffer("padding", torch.zeros(FULL_DISK_BYTES))
        if _in_worker():
            _strike(name, "starting")

    def forward(self, images: Tensor) -> Tensor:
        phase = "validating" if _in_worker() else "meta-testing"
        if _called_from("time_embedding", "time_training", "__init__"):
            phase = "planning"
        elif torch.is_grad_enabled():
            self.batches += 1
            phase = "training" if self.batches > _BATCHES_BEFORE_A_FAULT else "warming up"
        return self.layers(images) * _strike(self.name, phase, len(images))


a, b, c, d = (partial(Flaky, name) for name in "abcd")


def decoder(support: Features, labels: Tensor, query: Features, balanced: bool) -> Tensor:
    if _called_from("choose_ensemble"):
        _strike("decoder", "ensembling")
    return self_training(support, labels, query, balanced)


def config(names: str, batches: int, **settings: Any) -> dict[str, Any]:
    training = {"classes": 4, "min_batches": 4, "max_batches": batches, "patience": None}
    worker = {"levels": [[{"size": 16}], [{"size": 24}]], "training": training}
    return {
        "workers": {name: worker | {"encoder": f"{__name__}:{name}"} for name in names},
        "decoder": {"name": f"{__name__}:decoder"},
        "validation": {"max_tasks": 8},
        **settings,
    }


def _strike(name: str, phase: str, images: int = 0) -> float:
    """Cause the fault that is due, if any, and return a factor for the encoder's output."""
    kind, when, times = json.loads(Path(CUES).read_text()).get(name, [None] * 3)
    if when != phase:
        return 1
    marker = next(path for n in count() if not (path := Path(f"{name}.{n}.struck")).exists())
    if times is not None:
        if int(marker.suffixes[0][1:]) >= times:
            return 1
        marker.touch()
    match kind:
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "raise":
            raise RuntimeError(f"{name} broke on cue")
        case "hang":
            time.sleep(3600)
        case "spin":
            while True:
                pass
        case "greed":
            torch.ones(images, _GREED_BYTES, dtype=torch.uint8)
    return float("nan") if kind == "nan" else 1


def _in_worker() -> bool:
    return serve.__code__ in _callers()


def _called_from(*functions: str) -> bool:
    return any(code.co_name in functions for code in _callers())


def _callers() -> list[CodeType]:
    """The stack, up to a worker's entry. Above that are the frames of the process that forked."""
    codes = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
    return codes[: codes.index(serve.__code__) + 1] if serve.__code__ in codes else codes
