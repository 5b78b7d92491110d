"""Which members' tails a fit can afford to tune on its examples, and for how long."""

import math
from collections.abc import Mapping
from dataclasses import replace

from torch import Tensor

from ..config import Adaptation
from ..encoders.tail import TUNED
from ..features import Features
from ..learner import Learner, Member
from ..training.loop import MAX_IMPRINTED

_MIN_SHOTS = 10  # With fewer examples in a typical class, the frozen features are as good.
_EPOCHS = 40
# In units of the time to embed one image: a training batch, and a tail's part of an image.
_BATCH_COST, _TAIL_COST = 50, 0.4


def has_enough_for_tails(labels: Tensor) -> bool:
    return bool(labels.bincount().median() >= _MIN_SHOTS)


def can_tune(member: Member) -> bool:
    training = member.config.training
    return bool(training.tuned_weight and training.max_batches and not member.encoder.tail)


def with_untrained_tail(member: Member, examples: int) -> Member:
    """The member with a tail that is set to train on so many examples."""
    training = member.config.training
    steps = math.ceil(_EPOCHS * examples / (training.classes * training.images))
    steps = min(training.max_batches, max(training.min_batches, steps))
    config = replace(member.config, adaptation=Adaptation(steps, always=True, layers="tail"))
    return replace(member, config=config).with_tail(training)


def without_tails(learner: Learner, features: Features) -> Features:
    """The learner's fused features, as they would be if no member had a tail."""
    frozen = [(row, name) for row, (name, block) in enumerate(learner.blocks()) if block != TUNED]
    shares = learner.ensemble.shares
    parts = [features.only([row for row, owner in frozen if owner == name]) for name in shares]
    return Features.fuse(parts, list(shares.values()))


def training_seconds(
    members: Mapping[str, Member],
    seconds_per_image: Mapping[str, float],
    images: int,
    folds: int,
    seconds: float,
) -> dict[str, float]:
    """The time for each tail that fits, cheapest first. Every fold trains and embeds once more."""
    shares: dict[str, float] = {}
    least: dict[str, float] = {}
    for name in sorted(members, key=seconds_per_image.__getitem__):
        each, batches = seconds_per_image[name], members[name].config.training.min_batches
        least[name] = each * (min(images, MAX_IMPRINTED) * (1 + _TAIL_COST) + batches * _BATCH_COST)
        seconds -= each * images * (_TAIL_COST + folds * (1 + _TAIL_COST))
        if (factor := seconds / (1 + folds) / sum(least.values())) < 1:
            break
        shares = {name: factor * own for name, own in least.items()}
    return shares
