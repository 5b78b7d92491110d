"""Keeping workers at work: opening them, and starting again those that are lost."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from ...config import Config, WorkerConfig
from ...encoders import Encoder
from ...system.devices import first_device, gpu_faults, is_gpu_error
from ...system.memory import spare_memory
from ..run_log import RunLog
from .cluster import WorkerLost
from .pool import WorkerPool
from .worker import Worker

T = TypeVar("T")

WORKER_BYTES = 600 * 2**20  # The libraries, and a small encoder at work.

_MAX_RESTARTS = 2
_USUAL_START_SECONDS = 3  # Until one has been timed.
_START_UPS_IN_HAND = 2  # A restart must leave as long again for work.


@dataclass
class Supervisor:
    """The encoders are the controller's own copies, and always hold the best weights so far."""

    pool: WorkerPool
    run_log: RunLog
    config: Config
    workers: Mapping[str, WorkerConfig]
    encoders: Mapping[str, Encoder]

    has_had_losses: bool = False
    lost: set[str] = field(default_factory=set)  # These are not restarted again.
    _restarts: Counter[str] = field(default_factory=Counter)
    _open: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        for fault in filter(None, gpu_faults.values()):
            self.run_log.note(fault)

    def attempt(self, name: str, work: Callable[[], T]) -> T:
        """Do some work that calls on a worker, and again after each restart.

        Raises WorkerLost once the worker is left out.
        """
        while name in self.pool.names:
            try:
                if name not in self._open:
                    state, seed = self.encoders[name].state_dict(), self.config.seed_of(name)
                    self.pool.open(name, self.workers[name], state, self.config.precision, seed)
                    self._open.add(name)
                return work()
            except WorkerLost as loss:
                self.pool.dismiss(name)
                self._open.discard(name)
                self.has_had_losses = True
                self._restart(name, loss)
        raise WorkerLost("it is left out")

    def call_here(self, name: str, method: str, *arguments: object) -> Any:
        """Run a method of `Worker` in this process, for when no worker's is left."""
        worker, state = Worker(), self.encoders[name].state_dict()
        device, precision = first_device(self.config.devices), self.config.precision
        opening = self.workers[name], state, precision, 0, device, torch.get_num_threads()
        for call in (("open", opening), (method, arguments)):
            outcome, result = worker.handle(*call)
            if outcome != "done":
                self.run_log.note(f"The encoder of {name} cannot run: {result}")
                raise WorkerLost(result)
        return result

    def _restart(self, name: str, loss: WorkerLost) -> None:
        if self._restarts[name] == _MAX_RESTARTS:
            obstacle = f"{_MAX_RESTARTS} restarts did not help"
        elif self.pool.patience() < _START_UPS_IN_HAND * min(
            self.pool.seconds_to_start, default=_USUAL_START_SECONDS
        ):
            obstacle = "there is no time to restart it"
        elif not self.pool.remote and spare_memory() < WORKER_BYTES:
            obstacle = "there is no memory to restart it"
        else:
            obstacle = ""
        outcome = f"is left out, as {obstacle}" if obstacle else "restarts from its best weights"
        # A bad card may also just hang or crash its process, so a second loss moves a worker too.
        if not obstacle and (is_gpu_error(loss) or self._restarts[name]) and self.pool.move(name):
            outcome += f", on {self.pool.slots[name].name}"
            self.run_log.worker(name, place=self.pool.slots[name].name)
        self.run_log.note(
            f"Worker {name} was lost while {self.run_log.phase}: {loss}\n{name} {outcome}."
        )
        if obstacle:
            self.lost.add(name)
            self.run_log.worker(name, status="lost")
            return
        self._restarts[name] += 1
        self.run_log.worker(name, status="restarting", restarts=self._restarts[name])
        self.pool.start(name)
