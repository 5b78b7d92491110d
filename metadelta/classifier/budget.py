"""Fitting a classifier's encoders, and their sizes, into a time budget."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..budget.planner import BudgetTooSmall, Planner
from ..budget.timer import Timer, Workload
from ..budget.timing import time_embedding
from ..config import Adaptation, Config, View
from ..data.io.chunks import Shape, read_chunks
from ..data.io.images import Picture
from ..data.pool import Split
from ..data.tasks import TaskShape
from ..encoders import FrozenEncoder
from ..errors import MetaDeltaError
from ..learner import Learner, Member
from ..system.devices import find_devices, first_device

_HEAD_SHARE = 0.2  # Of the time to embed, for fitting the head.
_TIMED_PICTURES = 8


def within_budget(
    learner: Learner,
    config: Config,
    pictures: Sequence[Picture],
    shape: Shape,
    timer: Timer,
    share: float,
) -> tuple[Learner, float]:
    """Keep the encoders and levels that embed all the pictures in a share of the time left.

    Also return the seconds to keep back for that.
    """
    devices, size = find_devices(config.devices), shape[-1]
    start, sample = time.monotonic(), pictures[:: math.ceil(len(pictures) / _TIMED_PICTURES)]
    next(read_chunks(sample, shape))
    reading = (time.monotonic() - start) / len(sample) * len(pictures)
    # To the planner, this is a run of one task with no training.
    workload = Workload(
        deadline=0,
        tasks=1,
        distinct_images=len(pictures),
        task_images=0,
        image_size=size,
        shape=TaskShape(ways=2, shots=1, queries=0),
        balanced=False,
    )
    planner = Planner(
        {
            name: replace(member.config, pretrained=True, adaptation=Adaptation())
            for name, member in learner.members.items()
        },
        places=dict.fromkeys(learner.members, devices[0]),
        engines=len(devices),
        workload=workload,
        validation=config.validation,
        split=Split([], [], one_domain=True),
        costs=_EmbeddingCosts(learner, config, size, reading),
        seconds_left=lambda: timer.left() * share,
    )
    try:
        try:
            plan = planner.plan()
        except BudgetTooSmall:  # Embedding comes first, and training gets whatever is left.
            plan = replace(planner, seconds_left=timer.left).plan()
    except BudgetTooSmall as error:
        raise MetaDeltaError(
            f"The time budget is too small for {len(pictures)} images. "
            f"Add {error.seconds} s or more."
        ) from error
    members = {n: replace(learner.members[n], views=p.views) for n, p in plan.workers.items()}
    return Learner.fused(members, learner.decoder, learner.ensemble.shares), plan.closing_seconds


def seconds_per_image(member: Member, view: View, side: int, config: Config) -> float:
    """To embed it, and for its share of fitting the head."""
    frozen = FrozenEncoder(member.encoder, first_device(config.devices), config.precision)
    return time_embedding(frozen, side, view) * (1 + _HEAD_SHARE)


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
            member = self.learner.members[worker]
            self._known[worker, view] = seconds_per_image(member, view, self.size, self.config)
        return self._known[worker, view]

    def training(self, worker: str, view: View) -> float:
        return math.inf

    adaptation = training

    def task(self) -> float:
        return self.reading
