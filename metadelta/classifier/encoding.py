"""Choosing a classifier's encoders, and the size at which they see its images."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..config import Config, View, Views
from ..data.images import Picture
from ..data.pool import Split
from ..data.tasks import TaskShape
from ..devices import find_devices
from ..encoders import FrozenEncoder, build_encoder
from ..ensemble import Ensemble
from ..errors import MetaDeltaError
from ..learner import Learner, Member
from ..runtime.planner import BudgetTooSmall, Planner
from ..runtime.stopwatch import time_embedding
from ..runtime.timer import Timer, Workload
from .inputs import read_chunks, typical_side

_SMALLEST_SIDE, _LARGEST_SIDE = 32, 224
_MOST_ENLARGEMENT = 4  # Beyond it, an image costs more and shows no more.
_HEAD_SHARE = 0.2  # Of the time to embed, for fitting the head.


def reading_size(pictures: Sequence[Picture]) -> int:
    return int(np.clip(typical_side(pictures), _SMALLEST_SIDE, _LARGEST_SIDE))


def pretrained_learner(config: Config, size: int, exactly: bool) -> Learner:
    """The config's pretrained encoders, at their best level or at exactly this size."""
    members = {}
    for name, worker in config.active_workers(size).items():
        if worker.pretrained:
            levels = ((View(size),),) if exactly else _worthwhile(worker.levels, size)
            worker = replace(worker, levels=levels)
            members[name] = Member(worker, build_encoder(worker, config.seed), worker.levels[-1])
    if not members:
        raise MetaDeltaError("The config has no pretrained worker. Start from a saved learner.")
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
    learner: Learner, config: Config, pictures: Sequence[Picture], size: int, timer: Timer
) -> Learner:
    """Keep the encoders and levels with which all the pictures can be embedded in time."""
    devices = find_devices(config.devices)
    start, sample = time.monotonic(), pictures[:: math.ceil(len(pictures) / 8)]
    next(read_chunks(sample, size))
    reading = (time.monotonic() - start) / len(sample) * len(pictures)
    planner = Planner(
        {name: replace(member.config, pretrained=True) for name, member in learner.members.items()},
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
    return Learner(members, Ensemble("fusion", shares), learner.decoder)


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
