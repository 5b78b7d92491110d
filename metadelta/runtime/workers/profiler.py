"""Timing each kind of work where it will be done."""

import math
from dataclasses import dataclass, field
from typing import Any

from ...budget.costs import Work, Workload
from ...budget.timing import time_decoding
from ...config import View
from ...decoders import build_decoder
from ...system.devices import decoding_device, first_device
from .cluster import WorkerLost
from .supervisor import Supervisor


@dataclass
class Profiler:
    supervisor: Supervisor
    workload: Workload
    seconds_to_load_an_image: float
    classes: int  # The number of training classes.
    in_process: bool = False  # With no worker left, the controller times the encoders itself.
    _widths: dict[str, list[int]] = field(default_factory=dict)

    def time_work(self, work: Work, name: str, view: View) -> float:
        supervisor, classes = self.supervisor, [self.classes] if "training" in work else []
        call: tuple[Any, ...] = name, f"time_{work}", self.workload.image_size, view, *classes
        try:
            # Members answer test tasks in this process, so they can do that with no worker.
            if "training" not in work and (self.in_process or name not in supervisor.pool.slots):
                result = supervisor.call_here(*call)
            else:
                result = supervisor.attempt(name, lambda: supervisor.pool.call(*call))
        except WorkerLost:
            return math.inf
        if work == "embedding":
            result, self._widths[name] = result
        return result

    def time_task(self) -> float:
        config, images = self.supervisor.config, self.workload.task_images
        widths = [width for own in self._widths.values() for width in own] or [1]
        decoder = build_decoder(config.decoder)
        device = str(decoding_device(first_device(config.devices)))
        return (
            time_decoding(decoder, widths, images, device) + self.seconds_to_load_an_image * images
        )
