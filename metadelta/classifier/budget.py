"""Fitting a classifier's encoders, and their sizes, into a time budget."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from ..budget.allowances import HEAD_SHARE
from ..budget.costs import MeasuredCosts, Workload
from ..budget.estimate import Budget
from ..budget.planner import make_plan
from ..budget.timer import Timer
from ..budget.timing import time_embedding
from ..config import Config, View
from ..data.io.chunks import Shape, read_chunks
from ..data.io.images import Picture
from ..encoders import FrozenEncoder
from ..learner import Learner, Member
from ..system.devices import find_devices, first_device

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
    start, sample = time.monotonic(), pictures[:: math.ceil(len(pictures) / _TIMED_PICTURES)]
    next(read_chunks(sample, shape))
    reading = (time.monotonic() - start) / len(sample) * len(pictures)
    members, side = learner.members, shape[-1]
    budget = Budget(
        lambda: timer.left() * share - reading,
        {name: replace(member.config, pretrained=True) for name, member in members.items()},
        Workload(len(pictures), side),
        MeasuredCosts(lambda _, name, view: seconds_per_image(members[name], view, side, config)),
        devices=len(find_devices(config.devices)),
    )
    plan = make_plan(budget, may_refuse=lambda: False)
    if budget.spare(plan) < 0:  # Embedding comes first, and training gets whatever is left.
        plan = make_plan(replace(budget, seconds_left=lambda: timer.left() - reading))
    kept = {name: replace(members[name], views=own.views) for name, own in plan.workers.items()}
    return Learner.fused(
        kept, learner.decoder, learner.ensemble.shares
    ), plan.closing_seconds + reading


def seconds_per_image(member: Member, view: View, side: int, config: Config) -> float:
    """The time to embed an image, with its share of fitting the head."""
    frozen = FrozenEncoder(member.encoder, first_device(config.devices), config.precision)
    return time_embedding(frozen, side, view) * (1 + HEAD_SHARE)
