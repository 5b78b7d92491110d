"""What each kind of work costs on this machine, measured when the planner first asks."""

import time
from dataclasses import replace
from typing import Any

import torch

from ..budget.timer import Workload
from ..config import DecoderConfig, View
from ..decoders import build_decoder
from ..features import Features
from ..system.devices import first_device
from .workers.cluster import WorkerLost
from .workers.supervisor import Supervisor


class MeasuredCosts:
    def __init__(
        self,
        supervisor: Supervisor,
        workload: Workload,
        decoder: DecoderConfig,
        seconds_to_load_an_image: float,
    ) -> None:
        self._supervisor, self._workload = supervisor, workload
        self._decoder = build_decoder(decoder)
        self._loading = seconds_to_load_an_image
        self._samples: dict[str, Features] = {}
        self._known: dict[tuple[str, str, View], float] = {}
        self._decoding: float | None = None
        self.in_process = False  # With no worker left, the controller times the encoders itself.

    def embedding(self, worker: str, view: View) -> float:
        return self._measure(worker, "embedding", view)

    def training(self, worker: str, view: View) -> float:
        return self._measure(worker, "training", view)

    def adaptation(self, worker: str, view: View) -> float:
        return self._measure(worker, "adaptation", view)

    def task(self) -> float:
        if self._decoding is None:
            self._decoding = min(self._time_decoding() for _ in range(3))
        return self._decoding + self._loading * self._workload.task_images

    def summary(self) -> dict[str, float]:
        measured = {
            f"{worker}, {work}, {view}": s for (worker, work, view), s in self._known.items()
        }
        return {"loading an image": self._loading, "test task": self.task(), **measured}

    def _measure(self, worker: str, work: str, view: View) -> float:
        key = worker, work, replace(view, flip=False)
        if key not in self._known:
            try:
                result = self._call(worker, f"time_{work}", self._workload.image_size, view)
            except WorkerLost:
                return float("inf")
            if work == "embedding":
                result, self._samples[worker] = result
            self._known[key] = result
        return self._known[key]

    def _call(self, worker: str, method: str, *arguments: object) -> Any:
        supervisor = self._supervisor
        # Members answer test tasks in this process, so they can do that with no worker.
        if method != "time_training" and (self.in_process or worker not in supervisor.pool.places):
            return supervisor.call_here(worker, method, *arguments)
        return supervisor.attempt(worker, lambda: supervisor.pool.call(worker, method, *arguments))

    def _time_decoding(self) -> float:
        images = max(8, self._workload.task_images)
        widths = [width for sample in self._samples.values() for width in sample.widths] or [1]
        device = first_device(self._supervisor.config.devices)
        random = torch.Generator().manual_seed(0)
        features = Features.of(*(torch.randn(images, width, generator=random) for width in widths))
        shown = images // 3
        labels = torch.arange(shown, device=device) % max(2, images // 30)
        start = time.perf_counter()
        # Gathering the rows stands in for reading them from the cache.
        features = features[torch.arange(images)].to(device)
        self._decoder(features[:shown], labels, features[shown:], self._workload.balanced).cpu()
        return time.perf_counter() - start
