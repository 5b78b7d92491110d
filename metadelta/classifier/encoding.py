"""Choosing a classifier's encoders, and the size at which they see its images."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..config import Adaptation, Config, View, Views, WorkerConfig
from ..data.chunks import Shape, read_chunks, typical_side, vector_length
from ..data.images import Picture
from ..data.pool import Split
from ..data.tasks import TaskShape
from ..devices import find_devices
from ..encoders import FrozenEncoder, build_encoder
from ..encoders.vectors import VECTOR_NETWORKS
from ..ensemble import Ensemble
from ..errors import MetaDeltaError
from ..learner import Learner, Member
from ..runtime.planner import BudgetTooSmall, Planner
from ..runtime.stopwatch import time_embedding
from ..runtime.timer import Timer, Workload

_SMALLEST_SIDE, _LARGEST_SIDE = 32, 224
_MOST_ENLARGEMENT = 4  # Beyond it, an image costs much more and shows little more.
_HEAD_SHARE = 0.2  # Of the time to embed, for fitting the head.


def reading_shape(pictures: Sequence[Picture], side: int | None) -> Shape:
    if length := vector_length(pictures[0]):
        return (length,)
    side = side or int(np.clip(typical_side(pictures), _SMALLEST_SIDE, _LARGEST_SIDE))
    return 3, side, side


def new_learner(
    workers: Mapping[str, WorkerConfig], config: Config, shape: Shape, exactly: bool
) -> Learner:
    """These workers' encoders, at their best level or at exactly the images' size."""
    members, size = {}, shape[-1]
    for name, worker in workers.items():
        if len(shape) == 1 and worker.encoder not in VECTOR_NETWORKS:
            raise MetaDeltaError(
                f"The examples are vectors of {size} numbers, and {worker.encoder} takes images. "
                "Give them their height and width, or use the preset 'vectors'."
            )
        levels = ((View(size),),) if exactly else _worthwhile(worker.levels, size)
        worker = replace(worker, levels=levels, inputs=size if len(shape) == 1 else None)
        members[name] = Member(worker, build_encoder(worker, config.seed), levels[-1])
    shares = {name: member.config.weight for name, member in members.items()}
    return Learner(members, Ensemble("fusion", shares), config.decoder)


def _worthwhile(levels: tuple[Views, ...], size: int) -> tuple[Views, ...]:
    largest = size * _MOST_ENLARGEMENT
    return (levels[0], *(x for x in levels[1:] if all((v.size or 0) <= largest for v in x)))


def as_trained(learner: Learner) -> Learner:
    """A meta-trained learner's views stay as they are, since its whitening was learnt on them."""
    members = {
        name: replace(member, config=replace(member.config, levels=(member.views,)), adapts=False)
        for name, member in learner.members.items()
    }
    return Learner(members, Ensemble("fusion", learner.ensemble.shares), learner.decoder)


def within_budget(
    learner: Learner, config: Config, pictures: Sequence[Picture], shape: Shape, timer: Timer
) -> tuple[Learner, float]:
    """Keep the encoders and levels that can embed all the pictures in time, and say how long."""
    devices, size = find_devices(config.devices), shape[-1]
    start, sample = time.monotonic(), pictures[:: math.ceil(len(pictures) / 8)]
    next(read_chunks(sample, shape))
    reading = (time.monotonic() - start) / len(sample) * len(pictures)
    planner = Planner(
        {name: _frozen(member.config) for name, member in learner.members.items()},
        places=dict.fromkeys(learner.members, devices[0]),
        engines=len(devices),
        workload=Workload(0, 1, len(pictures), 0, size, TaskShape(2, 1, 0), balanced=False),
        validation=config.validation,
        split=Split([], [], one_domain=True),
        costs=_EmbeddingCosts(learner, config, size, reading),
        seconds_left=timer.left,
    )
    try:
        plan = planner.plan()
    except BudgetTooSmall as error:
        raise MetaDeltaError(
            f"The time budget is too small for {len(pictures)} images. "
            f"Add {error.seconds} s or more."
        ) from error
    members = {
        name: replace(learner.members[name], views=p.views) for name, p in plan.workers.items()
    }
    shares = {name: learner.ensemble.shares[name] for name in members}
    return Learner(members, Ensemble("fusion", shares), learner.decoder), plan.closing_seconds


def _frozen(worker: WorkerConfig) -> WorkerConfig:
    return replace(worker, pretrained=True, adaptation=Adaptation())


@dataclass
class _EmbeddingCosts:
    """With no validation data, the planner asks nothing about training."""

    learner: Learner
    config: Config
    size: int
    reading: float
    _known: dict[tuple[str, View], float] = field(default_factory=dict)

    def embedding(self, worker: str, view: View) -> float:
        if (worker, view) not in self._known:
            device, encoder = (
                find_devices(self.config.devices)[0],
                self.learner.members[worker].encoder,
            )
            frozen = FrozenEncoder(encoder, device, self.config.precision)
            self._known[worker, view] = time_embedding(frozen, self.size, view) * (1 + _HEAD_SHARE)
        return self._known[worker, view]

    def training(self, worker: str, view: View) -> float:
        return math.inf

    adaptation = training

    def task(self) -> float:
        return self.reading
